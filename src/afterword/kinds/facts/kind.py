"""Facts, as one kind of memory among the others."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from sqlalchemy import Table

from afterword.kinds.facts import exports, notes, refusals, remembering, versions
from afterword.kinds.facts.exports import ParsedFact
from afterword.kinds.facts.refusals import ParsedRefusal
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.facts.versions import Cause
from afterword.kinds.kind import MEND, Kind, Parsed, Record, Removal, Tally, Target
from afterword.recall.indexing import Document
from afterword.records import Reference, Source
from afterword.storage import schema
from afterword.storage.database import Database
from afterword.storage.rows import FactRow
from afterword.storage.tables import facts, markers, passages
from afterword.storage.transaction import Transaction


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
        staying = {
            one.message: Source(thread=one.thread, id=one.id)
            for one in facts.sources(transaction, serials)
        }
        removal.remaining_sources += staying.values()
        changes = facts.changes(transaction, serials)
        removal.texts.update(json.loads(change.fields).get("text", "") for change in changes)
        rows = facts.by_serials(transaction, serials)
        if not removal.may_return:
            markers.add_facts(transaction, {row.id: row.serial for row in rows})
            markers.add(transaction, notes.markers_of(changes))
        texts = {row.serial: row.text for row in rows}
        for one in facts.sources(transaction, serials):
            removal.cited_by_facts.setdefault(one.message, []).append(
                (texts[one.serial], one.quote)
            )
        for row in rows:
            removal.note(transaction, Reference(kind="fact", id=row.id))
        for serial in serials:
            facts.remove(transaction, serial)
            passages.remove(transaction, serial, serial)
        refusals.remove(transaction, removal)
        return len(serials)

    def export(self, transaction: Transaction) -> Iterator[Record]:
        for page in facts.in_order(transaction):
            yield from exports.records(transaction, page)
        yield from refusals.records(transaction)

    def parse(self, record: Record, held: list[Any]) -> Parsed:
        return refusals.read(record) if record["type"] == "refusal" else exports.read(record)

    def restore(
        self, database: Database, transaction: Transaction, batch: Sequence[Any], tally: Tally
    ) -> None:
        for one in batch:
            if isinstance(one, ParsedRefusal):
                refusals.restore(transaction, one)
            elif isinstance(one, ParsedFact):
                if exports.was_forgotten(transaction, one):
                    tally.count_forgotten()
                else:
                    tally.count(self.name, exports.restore(transaction, one))
            elif markers.present(transaction, [markers.marker(one.id)]):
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
        return remembering.documents(transaction, after)


def only_derived(transaction: Transaction, first: int, last: int) -> set[int]:
    """Return the facts learned from these messages, except any that a caller also stated."""
    derived = {source.serial for source in facts.derived_from(transaction, first, last)}
    return derived - {
        change.serial
        for change in facts.changes(transaction, derived)
        if change.action == "confirm" and not change.actor.startswith("model:")
    }
