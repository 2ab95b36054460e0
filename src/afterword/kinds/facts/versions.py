"""Writes each change to a fact as a version, so that it can be undone."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from afterword.errors import InvalidInputError
from afterword.recall.indexing import Document, index
from afterword.records import FactAction
from afterword.storage.rows import FactRow
from afterword.storage.tables import facts, passages
from afterword.storage.transaction import Transaction

_TIMES = ("valid_from", "valid_until")
# The columns that a first version sets.
FIELDS = ("text", "key", "line", "replaces", *_TIMES, "pinned", "metadata", "state")
# The columns that a version may also set, with the value that they have until one does.
OPTIONAL_FIELDS = {"perhaps_replaces": None}


@dataclass(frozen=True, slots=True)
class Cause:
    """Who made a change, and from which messages."""

    by: str
    # The serials of the messages behind the change, with the words cited from each.
    sources: Mapping[int, str | None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Step:
    """One change to a fact: the fields it sets, and a time of saying that it adds or undoes."""

    action: FactAction
    fields: Mapping[str, Any]
    said_at: datetime | None = None
    unsaid_at: datetime | None = None
    undoes: int | None = None


def digest(text: str) -> bytes:
    """Hash a fact's text, so that repeats can be found.

    Spacing, a full stop and an opening capital are ignored. Other capitals count, since the text
    may hold a password.
    """
    words = " ".join(text.split()).rstrip(".")
    words = words[:1].lower() + words[1:]
    return hashlib.sha256(words.encode(errors="surrogatepass")).digest()[:16]


def _in_utc(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat()


def load_fields(stored: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(stored)
    return fields | {
        name: datetime.fromisoformat(fields[name]) for name in _TIMES if fields.get(name)
    }


def create(
    transaction: Transaction, id: str, step: Step, cause: Cause, now: datetime | None = None
) -> int:
    assert step.said_at is not None
    fields, now = step.fields, now or datetime.now(UTC)
    check_bounds(fields)
    serial = transaction.state.next_serial()
    row = {"serial": serial, "id": id, "digest": digest(fields["text"]), "stored_at": now}
    facts.add(transaction, {**fields, **row, "at": step.said_at, "said": [step.said_at]})
    index(transaction, [Document(serial, "fact", fields["text"], step.said_at)])
    _record(transaction, serial, step, cause, now)
    return serial


def apply(
    transaction: Transaction, row: FactRow, step: Step, cause: Cause, now: datetime | None = None
) -> None:
    after = {**row._asdict(), **step.fields}
    check_bounds(after)
    said = list(row.said)
    if step.said_at is not None:
        said = sorted([*said, step.said_at])
    if step.unsaid_at in said and len(said) > 1:
        said.remove(step.unsaid_at)
    derived = {"said": said, "at": said[-1], "digest": digest(after["text"])}
    facts.change(transaction, row.serial, {**step.fields, **derived})
    if after["text"] != row.text:
        passages.remove(transaction, row.serial, row.serial)
        index(transaction, [Document(row.serial, "fact", after["text"], said[-1])])
    elif said[-1] != row.at:
        passages.set_time(transaction, row.serial, said[-1])
    _record(transaction, row.serial, step, cause, now or datetime.now(UTC))


def changed(row: FactRow, wanted: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in wanted.items() if getattr(row, name) != value}


def check_bounds(fields: Mapping[str, Any]) -> None:
    start, end = fields["valid_from"], fields["valid_until"]
    if start and end and start >= end:
        raise InvalidInputError(
            f"`valid_until` ({end.isoformat()}) must be later than `valid_from` "
            f"({start.isoformat()}). It is exclusive: for one day, give the next day."
        )


def _record(transaction: Transaction, serial: int, step: Step, cause: Cause, now: datetime) -> None:
    row = {
        "serial": serial,
        "action": step.action,
        "actor": cause.by,
        "stored_at": now,
        "said_at": step.said_at,
        "unsaid_at": step.unsaid_at,
        "undoes": step.undoes,
        "fields": json.dumps(dict(step.fields), ensure_ascii=False, default=_in_utc),
    }
    facts.add_change(transaction, row, cause.sources)
