"""Passages, their vectors, and the queue of those that wait for the encoder."""

import json
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import and_, bindparam, delete, or_, select, type_coerce, update

from afterword.storage.addresses import address_range
from afterword.storage.columns import PackedTerms, among, microseconds
from afterword.storage.prepared import Prepared
from afterword.storage.rows import (
    PACKED_NUMBERS,
    PackedPassage,
    PassageRow,
    SearchedRow,
    UnencodedRow,
    select_for,
)
from afterword.storage.schema import DERIVED_TABLES, passages, unencoded, vectors
from afterword.storage.transaction import Transaction, own

_REMEMBERED_REMOVALS = 16
# Few enough that their rows are freed before the garbage collector starts, which halves a load.
_PAGE = 300
_DELETE = [
    delete(table).where(own(table), table.c.address.between(bindparam("low"), bindparam("high")))
    for table in DERIVED_TABLES
]
_WAITING = Prepared(
    select_for(UnencodedRow, unencoded)
    .where(own(unencoded), unencoded.c.version > bindparam("after"))
    .where(unencoded.c.version < bindparam("before"))
    .order_by(unencoded.c.version.desc())
    .limit(bindparam("count"))
)
_STILL_WAITING = Prepared(
    select(unencoded.c.address, unencoded.c.version).where(
        own(unencoded), among(unencoded.c.address, "addresses")
    )
)
_DEQUEUE = Prepared(
    delete(unencoded).where(own(unencoded), among(unencoded.c.address, "addresses"))
)
_SET_SIGNS = Prepared(
    update(passages).where(own(passages), passages.c.address == bindparam("target"))
)
_NUMBERS = [passages.c[name] for name in PACKED_NUMBERS[:-1]]
_CANDIDATES = (
    select(*_NUMBERS, type_coerce(passages.c.terms, PackedTerms), *vectors.c["vector", "tokens"])
    .outerjoin_from(passages, vectors, and_(own(vectors), vectors.c.address == passages.c.address))
    .where(own(passages), among(passages.c.address, "addresses"))
    .order_by(passages.c.address)
)
_WITHOUT_TOKENS = Prepared(
    _CANDIDATES.with_only_columns(*_NUMBERS, passages.c.terms, vectors.c.vector)
)
_PACKED = Prepared(_CANDIDATES)
_PACK = struct.Struct(f"<{len(PACKED_NUMBERS)}q").pack
_CHANGED = Prepared(
    select_for(SearchedRow, passages, terms=type_coerce(passages.c.terms, PackedTerms))
    .where(own(passages), passages.c.version >= bindparam("version"))
    .where(or_(*(passages.c[name] > bindparam(name) for name in ("version", "address"))))
    .order_by(passages.c.version, passages.c.address)
    .limit(bindparam("count"))
)


def add(transaction: Transaction, rows: list[dict[str, Any]]) -> None:
    """Store passages, and queue those that were not encoded beforehand.

    Each row has the columns of the table `passages`, and the `text` to encode.
    """
    state = transaction.state
    queue, ready = [], []
    for row in rows:
        row["version"], text = state.next_version(), row.pop("text")
        if known := transaction.encoded.get(text):
            ready.append(_vectors_row({**known, "address": row["address"]}))
        else:
            queue.append({"address": row["address"], "version": row["version"], "text": text})
        row["signs"] = known["signs"] if known else None
    transaction.insert(passages, rows)
    transaction.insert(vectors, ready)
    transaction.insert(unencoded, queue)
    state.passages += len(rows)
    state.unencoded += len(queue)
    transaction.has_queued |= bool(queue)


def _vectors_row(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in ("address", "vector", "tokens")}


def set_time(transaction: Transaction, serial: int, at: datetime) -> None:
    of_serial = passages.c.address.between(*address_range(serial, serial))
    change = {"at": microseconds(at), "version": transaction.state.next_version()}
    transaction.update(passages, change, of_serial)


def remove(transaction: Transaction, first_serial: int, last_serial: int) -> None:
    low, high = address_range(first_serial, last_serial)
    gone, _, dequeued = (transaction.run(one, low=low, high=high).rowcount for one in _DELETE)
    transaction.state.passages -= gone
    transaction.state.unencoded -= dequeued
    transaction.state.removals += 1
    recent = [*json.loads(transaction.state.last_removed), [low, high]][-_REMEMBERED_REMOVALS:]
    transaction.state.last_removed = json.dumps(recent, separators=(",", ":"))


def remove_all(transaction: Transaction) -> None:
    for table in DERIVED_TABLES:
        transaction.delete(table)
    state = transaction.state
    state.start_again()
    state.encoder = None
    state.passages = state.unencoded = 0


def waiting(transaction: Transaction, after: int, before: int, count: int) -> list[UnencodedRow]:
    """Unencoded passages between two versions, newest first."""
    return transaction.rows(UnencodedRow, _WAITING, after=after, before=before, count=count)


def store_vectors(transaction: Transaction, rows: Sequence[Mapping[str, Any]]) -> None:
    """Store the vectors of passages that were waiting for the encoder.

    A passage that was changed, removed or encoded by another process meanwhile is skipped.
    """
    found = transaction.run(_STILL_WAITING, addresses=[row["address"] for row in rows])
    current = set(found)
    rows = [row for row in reversed(rows) if (row["address"], row["version"]) in current]
    transaction.insert(vectors, list(map(_vectors_row, rows)))
    state = transaction.state
    changes = [
        {"target": row["address"], "signs": row["signs"], "version": state.next_version()}
        for row in rows
    ]
    transaction.run_each(_SET_SIGNS, changes)
    transaction.run(_DEQUEUE, addresses=[row["address"] for row in rows])
    state.unencoded -= len(rows)


def changed(transaction: Transaction, after: int) -> Iterator[Sequence[SearchedRow]]:
    """Yield pages of the passages that were added or changed after a version."""
    last = {"version": after, "address": 2**63 - 1}
    while page := transaction.rows(SearchedRow, _CHANGED, count=_PAGE, **last):
        yield page
        if len(page) < _PAGE:
            return
        last = {"version": page[-1].version, "address": page[-1].address}


def every_address(transaction: Transaction) -> list[int]:
    return list(transaction.run(select(passages.c.address).where(own(passages))).scalars())


def candidates(transaction: Transaction, addresses: Iterable[int]) -> list[PassageRow]:
    """Load these passages in order, without their tokens. Unknown addresses are left out."""
    return transaction.rows(PassageRow, _WITHOUT_TOKENS, addresses=addresses)


def packed(transaction: Transaction, addresses: Iterable[int]) -> dict[int, PackedPassage]:
    """Load what the ranker needs of these passages, by address and in order."""
    return {
        row[0]: (_PACK(*row[:-3], len(row[-3]) // 4), row[-3], row[-2] or b"", row[-1] or b"")
        for row in transaction.run(_PACKED, addresses=addresses)
    }
