"""Markers that a memory was forgotten. They hold a hash of its id and none of its text."""

import hashlib
import json
from collections.abc import Iterable
from itertools import islice

from sqlalchemy import bindparam, select

from afterword.storage.schema import forgotten
from afterword.storage.transaction import Transaction, own

_ALL = select(forgotten.c.marker).where(own(forgotten))
_AMONG = _ALL.where(forgotten.c.marker.in_(bindparam("markers", expanding=True)))


def marker(id: str, thread: str | None = None) -> bytes:
    return hashlib.sha256(json.dumps([thread, id]).encode()).digest()[:16]


def present(transaction: Transaction, markers: Iterable[bytes]) -> set[bytes]:
    found: set[bytes] = set()
    remaining = iter(markers)
    while page := list(islice(remaining, 500)):
        found.update(transaction.run(_AMONG, markers=page).scalars())
    return found


def add(transaction: Transaction, markers: Iterable[bytes]) -> None:
    new = set(markers)
    transaction.insert(forgotten, [{"marker": one} for one in new - present(transaction, new)])


def every(transaction: Transaction) -> list[bytes]:
    return sorted(transaction.run(_ALL).scalars())
