"""Facts, as one kind of memory among the others."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, get_args

from sqlalchemy import Table

from afterword.base import validation
from afterword.errors import InvalidInputError
from afterword.kinds.facts import notes, refusals, remembering, versions
from afterword.kinds.facts.refusals import ParsedRefusal
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.facts.versions import Cause, Step
from afterword.kinds.kind import (
    MEND,
    Kind,
    Parsed,
    Record,
    Removal,
    Tally,
    Target,
    instant,
    objects,
    sources_in,
)
from afterword.recall.indexing import Document
from afterword.records import FactAction, Reference, Source
from afterword.storage import schema
from afterword.storage.addresses import nth_arrival
from afterword.storage.database import Database
from afterword.storage.rows import FactRow
from afterword.storage.tables import facts, markers, passages, threads
from afterword.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class ParsedChange:
    step: Step
    by: str
    stored_at: datetime
    sources: tuple[Source, ...]


@dataclass(frozen=True, slots=True)
class ParsedFact:
    """An exported fact, as the changes that made it."""

    id: str
    changes: tuple[ParsedChange, ...]

    @property
    def characters(self) -> int:
        return sum(len(one.step.fields.get("text", "")) for one in self.changes)


def _records(transaction: Transaction, rows: Sequence[FactRow]) -> Iterator[Record]:
    serials = [row.serial for row in rows]
    cited, changes = defaultdict(list), defaultdict(list)
    for source in facts.sources(transaction, serials):
        cited[source.serial, source.version].append(
            {"thread": source.thread, "id": source.id, "quote": source.quote}
        )
    for change in facts.changes(transaction, serials):
        fields = versions.load_fields(change.fields)
        if "metadata" in fields:
            fields["metadata"] = validation.loaded_metadata(fields["metadata"])
        record = {
            "action": change.action,
            "by": change.actor,
            "stored_at": change.stored_at,
            "said_at": change.said_at,
            "unsaid_at": change.unsaid_at,
            "undoes": change.undoes,
            "set": fields,
            "sources": cited.get((change.serial, change.version)),
        }
        changes[change.serial].append({name: value for name, value in record.items() if value})
    for row in rows:
        yield {"type": "fact", "id": row.id, "text": row.text, "changes": changes[row.serial]}


def _read(record: Record) -> ParsedFact:
    numbered = enumerate(objects(record, "changes"), 1)
    changes = tuple(_change(one, version) for version, one in numbered)
    first = changes[0].step if changes else None
    if not (first and first.said_at and set(first.fields) >= set(versions.FIELDS)):
        raise InvalidInputError("A fact's first change must set every field, and have 'said_at'.")
    state: Record = {}
    for change in changes:
        state |= change.step.fields
        versions.check_bounds(state)
    if state["text"] != record.get("text"):
        raise InvalidInputError("A fact's text must be the one that its changes lead to.")
    return ParsedFact(validation.name(record.get("id"), "A fact's id"), changes)


def _change(record: Record, version: int) -> ParsedChange:
    action, given, undoes = record.get("action"), record.get("set", {}), record.get("undoes")
    if action not in get_args(FactAction) or (action == "add") != (version == 1):
        raise InvalidInputError(
            f"Change {version} cannot have the action {validation.shown(action)}."
        )
    if not isinstance(given, dict) or undoes not in (None, *range(1, version if undoes else 1)):
        raise InvalidInputError(f"Change {version} has a malformed 'set' or 'undoes'.")
    said_at, unsaid_at = (
        instant(record, name) if record.get(name) else None for name in ("said_at", "unsaid_at")
    )
    fields = {name: _field(given, name) for name in given}
    step = Step(record["action"], fields, said_at, unsaid_at, undoes)
    sources, by = sources_in(record), validation.name(record.get("by"), "'by'")
    return ParsedChange(step, by, instant(record, "stored_at"), sources)


def _field(given: Record, name: str) -> Any:
    value = given[name]
    if name == "text":
        return validation.text(value, "A fact")
    if name == "line" or (name in ("key", "replaces", "perhaps_replaces") and value is not None):
        return validation.name(value, f"'{name}'")
    if name in ("valid_from", "valid_until") and value is not None:
        return instant(given, name)
    if name == "metadata":
        return validation.metadata(value)
    allowed = {"pinned": (False, True), "state": ("active", "retired", "proposed")}
    is_field = name in versions.FIELDS or name in versions.OPTIONAL_FIELDS
    if not is_field or value not in allowed.get(name, (None,)):
        raise InvalidInputError(
            f"A fact cannot have {validation.shown(value)} as its {validation.shown(name)}."
        )
    return value


def _restore(transaction: Transaction, fact: ParsedFact) -> bool:
    """Store an exported fact. Returns False, and changes nothing, if the scope has it."""
    if facts.by_id(transaction, fact.id):
        return False
    for change in fact.changes:
        cause = Cause(change.by, threads.cited(transaction, change.sources))
        if row := facts.by_id(transaction, fact.id):
            versions.apply(transaction, row, change.step, cause, change.stored_at)
        else:
            versions.create(transaction, fact.id, change.step, cause, change.stored_at)
    return True


class FactKind(Kind):
    name = "facts"
    tables: ClassVar = {
        schema.facts: ("metadata",),
        schema.fact_changes: ("fields",),
        schema.fact_sources: (),
        schema.refusals: (),
    }
    record_types = ("fact", "refusal")
    parsed_types = (ParsedFact, NewFact, ParsedRefusal)

    def find(self, transaction: Transaction, target: Target) -> FactRow | None:
        return facts.by_id(transaction, target.id) if target.is_bare else None

    def refuse_inherited(self, transaction: Transaction, target: Target) -> None:
        if target.is_bare and any(facts.by_id(one, target.id) for one in transaction.visible()):
            remembering.find_own(transaction, target.id, "forget")

    def remove(self, transaction: Transaction, removal: Removal) -> int:
        serials = {row.serial for row in removal.named.get(self.name, ())}
        for first, last in removal.stretches:
            serials |= only_derived(transaction, first, last) if removal.takes_derived else set()
            facts.remove_sources(transaction, first, last)
        cited = facts.sources(transaction, serials)
        staying = {one.message: Source(thread=one.thread, id=one.id) for one in cited}
        removal.remaining_sources += staying.values()
        changes = facts.changes(transaction, serials)
        removal.texts.update(json.loads(change.fields).get("text", "") for change in changes)
        rows = facts.by_serials(transaction, serials)
        if not removal.may_return:
            markers.add_facts(transaction, {row.id: row.serial for row in rows})
            markers.add(transaction, notes.markers_of(changes))
        texts = {row.serial: row.text for row in rows}
        for one in cited:
            citing = removal.cited_by_facts.setdefault(one.message, [])
            citing.append((texts[one.serial], one.quote))
        for row in rows:
            removal.note(transaction, Reference(kind="fact", id=row.id))
        for serial in serials:
            facts.remove(transaction, serial)
            passages.remove(transaction, serial, serial)
        refusals.remove(transaction, removal)
        return len(serials)

    def export(self, transaction: Transaction) -> Iterator[Record]:
        for page in facts.in_order(transaction):
            yield from _records(transaction, page)
        yield from refusals.records(transaction)

    def parse(self, record: Record, held: list[Any]) -> Parsed:
        return refusals.read(record) if record["type"] == "refusal" else _read(record)

    def restore(
        self, database: Database, transaction: Transaction, batch: Sequence[Any], tally: Tally
    ) -> None:
        for one in batch:
            if isinstance(one, ParsedRefusal):
                refusals.restore(transaction, one)
            elif isinstance(one, ParsedFact):
                if markers.was_forgotten(transaction, one.id, one.changes[0].sources):
                    tally.count_forgotten()
                else:
                    tally.count(self.name, _restore(transaction, one))
            elif markers.was_forgotten(transaction, one.id):
                tally.count_forgotten()
            elif remembering.add_if_returning(transaction, one, Cause("import")):
                tally.count(self.name, is_new=True)
            elif remembering.is_known(transaction, one):
                tally.count(self.name, is_new=False)
            else:
                tally.count(self.name, remembering.remember(transaction, one, Cause("import"))[1])

    def is_readable(self, table: Table, row: Mapping[str, Any]) -> bool:
        return table is not schema.fact_changes or versions.load_fields(row["fields"]) is not None

    def problems(self, transaction: Transaction) -> Iterator[str]:
        for page in facts.in_order(transaction):
            latest = {row.serial: row.text for row in page}
            for change in facts.changes(transaction, latest):
                latest[change.serial] = json.loads(change.fields).get("text", latest[change.serial])
            for row in (row for row in page if row.text != latest[row.serial]):
                yield f"The fact {row.id!r} is not as its last version has it. " + MEND

    def documents(self, transaction: Transaction, after: int) -> Iterator[Document]:
        for page in facts.in_order(transaction, nth_arrival(after)):
            yield from (Document(row.serial, "fact", row.text, row.at) for row in page)


def only_derived(transaction: Transaction, first: int, last: int) -> set[int]:
    """Return the facts learned from these messages, except any that a caller also stated."""
    derived = {source.serial for source in facts.derived_from(transaction, first, last)}
    return derived - {
        change.serial
        for change in facts.changes(transaction, derived)
        if change.action == "confirm" and not change.actor.startswith("model:")
    }
