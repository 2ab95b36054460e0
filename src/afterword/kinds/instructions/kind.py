"""Instructions, as one kind of memory among the others."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, get_args, get_type_hints

from afterword.base import validation
from afterword.errors import InvalidInputError
from afterword.kinds.instructions import feedback, versions
from afterword.kinds.kind import (
    Kind,
    Parsed,
    Record,
    Removal,
    Tally,
    Target,
    instant,
    objects,
    sources_in,
    sources_of,
)
from afterword.records import InstructionVersion, Reference, Source
from afterword.storage import schema
from afterword.storage.database import Database
from afterword.storage.rows import InstructionRow
from afterword.storage.tables import instructions, markers, threads
from afterword.storage.transaction import Transaction

_COPIED = ("id", "status", "action", "cause", "stored_at")
_LAYER_LISTS = ("rules", "locked", "learned", "hidden")


@dataclass(frozen=True, slots=True)
class ParsedPart:
    """One part of the instructions: each version's row, and the messages that its model read."""

    name: str
    versions: tuple[tuple[dict[str, Any], tuple[Source, ...]], ...]

    @property
    def characters(self) -> int:
        return 0


def _record(transaction: Transaction, row: InstructionRow) -> Record:
    first, last = row.first_read, row.last_read
    return {
        **{key: getattr(row, key) for key in _COPIED},
        **{key: json.loads(getattr(row, key)) for key in ("layer", "removed", "added")},
        "by": row.actor,
        "sources": sources_of(transaction, range(first, last + 1) if first and last else ()),
    }


def _texts(holder: Any, key: str) -> list[str]:
    found = holder.get(key) if isinstance(holder, dict) else None
    if not isinstance(found, list) or not all(isinstance(one, str) for one in found):
        raise InvalidInputError(f"A version of instructions needs a list of texts in '{key}'.")
    return found


def _version(record: Record) -> tuple[Record, tuple[Source, ...]]:
    for key in ("status", "action"):
        validation.one_of(record.get(key), get_args(get_type_hints(InstructionVersion)[key]), key)
    layer: Record = {key: _texts(record.get("layer"), key) for key in _LAYER_LISTS}
    layer["replaces_default"] = bool(record["layer"].get("replaces_default"))
    cause = record.get("cause")
    row = {
        "id": validation.name(record.get("id"), "An id"),
        "status": record["status"],
        "action": record["action"],
        "actor": validation.name(record.get("by"), "'by'"),
        "cause": None if cause is None else validation.text(cause, "A cause"),
        "stored_at": instant(record, "stored_at"),
        "layer": json.dumps(layer, ensure_ascii=False),
        "removed": json.dumps(_texts(record, "removed"), ensure_ascii=False),
        "added": json.dumps(_texts(record, "added"), ensure_ascii=False),
    }
    return row, sources_in(record)


def _restore(transaction: Transaction, part: ParsedPart) -> bool:
    """Store an imported part. Return False, and change nothing, if the scope has versions of it."""
    if instructions.latest(transaction, part.name, applied=False):
        return False
    forgotten = []
    for number, (row, sources) in enumerate(part.versions, 1):
        serials = threads.cited(transaction, sources)
        span = {"first_read": min(serials, default=None), "last_read": max(serials, default=None)}
        instructions.add(transaction, {**row, **span, "name": part.name, "version": number})
        if markers.was_forgotten(transaction, row["id"], sources):
            forgotten.append(number)
    for row_stored in instructions.versions(transaction, part.name):
        if row_stored.version in forgotten:
            versions.purge(transaction, row_stored)
    return True


class InstructionKind(Kind):
    name = "instructions"
    tables: ClassVar = {
        schema.instructions: ("layer", "removed", "added"),
        schema.feedback: ("body",),
    }
    record_types = ("instructions",)
    parsed_types = (ParsedPart,)

    def find(self, transaction: Transaction, target: Target) -> InstructionRow | None:
        return instructions.by_id(transaction, target.id) if target.is_bare else None

    def remove(self, transaction: Transaction, removal: Removal) -> int:
        rows = {row.id: row for row in removal.named.get(self.name, ())}
        for first, last in removal.stretches:
            feedback.withdraw(transaction, first, last)
            if removal.takes_derived:
                rows |= {row.id: row for row in instructions.that_read(transaction, first, last)}
        for row in rows.values():
            removal.note(transaction, Reference(kind="instructions", id=row.id))
            versions.purge(transaction, row)
        return len(rows)

    def export(self, transaction: Transaction) -> Iterator[Record]:
        for name in sorted(instructions.names(transaction)):
            listed = [_record(transaction, row) for row in instructions.versions(transaction, name)]
            yield {"type": "instructions", "name": name, "versions": listed}

    def parse(self, record: Record, held: list[Any]) -> Parsed:
        name = validation.name(record.get("name"), "The name of instructions")
        return ParsedPart(name, tuple(map(_version, objects(record, "versions"))))

    def restore(
        self, database: Database, transaction: Transaction, batch: Sequence[Any], tally: Tally
    ) -> None:
        for part in batch:
            tally.count(self.name, _restore(transaction, part))
