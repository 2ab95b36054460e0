"""Episodes, as one kind of memory among the others."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from sqlalchemy import Table

from afterword.base import validation
from afterword.errors import InvalidInputError
from afterword.kinds.episodes import recording
from afterword.kinds.episodes.recording import NewEpisode
from afterword.kinds.kind import (
    Kind,
    Parsed,
    Record,
    Removal,
    Tally,
    Target,
    dated,
    instant,
    sources_in,
    sources_of,
)
from afterword.recall.indexing import Document
from afterword.records import Reference
from afterword.storage import schema
from afterword.storage.addresses import nth_arrival
from afterword.storage.database import Database
from afterword.storage.rows import EpisodeRow
from afterword.storage.tables import episodes, markers, passages
from afterword.storage.transaction import Transaction


class EpisodeKind(Kind):
    name = "episodes"
    tables: ClassVar = {schema.episodes: ("body", "metadata", "sources")}
    record_types = ("episode",)
    parsed_types = (NewEpisode,)

    def find(self, transaction: Transaction, target: Target) -> EpisodeRow | None:
        return episodes.by_id(transaction, target.id) if target.is_bare else None

    def refuse_inherited(self, transaction: Transaction, target: Target) -> None:
        if target.is_bare and any(episodes.by_id(one, target.id) for one in transaction.visible()):
            recording.find_own(transaction, target.id)

    def remove(self, transaction: Transaction, removal: Removal) -> int:
        rows = set(removal.named.get(self.name, ()))
        if removal.takes_derived and removal.stretches:
            rows.update(episodes.made_from(transaction, removal.stretches))
        for row in sorted(rows, reverse=True):
            removal.note(transaction, Reference(kind="episode", id=row.id))
            episodes.remove(transaction, row.serial)
            passages.remove(transaction, row.serial, row.serial)
        markers.add(transaction, [markers.marker(row.id) for row in rows])
        return len(rows)

    def export(self, transaction: Transaction) -> Iterator[Record]:
        for row in episodes.in_order(transaction):
            yield {
                "type": "episode",
                "name": row.name,
                "id": row.id,
                "retired": row.retired or None,
                "episode": json.loads(row.body),
                **dated(row),
                "sources": row.sources and sources_of(transaction, json.loads(row.sources)),
            }

    def parse(self, record: Record, held: list[Any]) -> Parsed:
        name = validation.name(record.get("name"), "Its name")
        id = validation.name(record.get("id"), "Its id")
        if not isinstance(fields := record.get("episode"), dict):
            raise InvalidInputError("An episode needs an object in 'episode'.")
        return replace(
            recording.checked(name, fields, instant(record, "at"), record.get("metadata"), id),
            stored_at=instant(record, "stored_at"),
            retired=bool(record.get("retired")),
            sources=sources_in(record),
        )

    def restore(
        self, database: Database, transaction: Transaction, batch: Sequence[Any], tally: Tally
    ) -> None:
        for new in batch:
            if markers.was_forgotten(transaction, new.id, new.sources):
                tally.count_forgotten()
                continue
            if is_new := episodes.by_id(transaction, new.id) is None:
                recording.add(transaction, new)
            tally.count(self.name, is_new)

    def is_readable(self, table: Table, row: Mapping[str, Any]) -> bool:
        return {"input", "output"} <= set(json.loads(row["body"]))

    def documents(self, transaction: Transaction, after: int) -> Iterator[Document]:
        for row in episodes.in_order(transaction, nth_arrival(after)):
            yield recording.document(row.serial, row.name, row.body, row.at)
