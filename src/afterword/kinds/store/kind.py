"""A store's items and a scope's values, as one kind of memory among the others."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, ClassVar

from afterword.base import paths, validation
from afterword.base.covering import Words
from afterword.errors import InvalidInputError, NotFoundError
from afterword.kinds.kind import Kind, Parsed, Record, Removal, Tally, Target, instant
from afterword.kinds.store import writing
from afterword.recall.indexing import Document
from afterword.records import Reference
from afterword.storage import schema
from afterword.storage.addresses import nth_arrival
from afterword.storage.database import Database
from afterword.storage.rows import ItemRow
from afterword.storage.tables import items, removals
from afterword.storage.tables.items import is_in_store, labels_of, store_path, values_path
from afterword.storage.transaction import Transaction

_TIMES = ("created_at", "updated_at", "expires_at")


@dataclass(frozen=True, slots=True)
class ParsedStoreItem:
    """A store's item, or one of a scope's values."""

    entry: writing.Entry
    times: dict[str, datetime]

    @property
    def characters(self) -> int:
        return len(self.entry.value)


class StoreKind(Kind):
    name = "items"
    tables: ClassVar = {schema.items: ("value",)}
    has_chosen_ids = True
    record_types = ("item", "value")
    parsed_types = (ParsedStoreItem,)

    def find(self, transaction: Transaction, target: Target) -> ItemRow | None:
        if target.namespace is not None:
            if row := items.find(transaction, target.namespace, target.id):
                return row
            where = paths.describe(transaction.key.labels)
            raise NotFoundError(f"The store of {where} has no such item {target.id!r}.")
        rows = items.with_key(transaction, target.id) if target.is_bare else []
        if len(rows := [row for row in rows if is_in_store(row.namespace)]) > 1:
            raise InvalidInputError(
                f"{len(rows)} namespaces have the key {target.id!r}. Pass the store's item itself."
            )
        return rows[0] if rows else None

    def remove(self, transaction: Transaction, removal: Removal) -> int:
        rows = set(removal.named.get(self.name, ()))
        for row in rows:
            writing.remove(transaction, row)
            removal.removed.append(Reference(kind="item", id=row.key))
        words = Words(removal.words_to_cover())
        covered = writing.cover(transaction, words)
        # A program finds its items by their namespace, so that is reported and not changed.
        removal.remaining += [
            Reference(kind="item", id=row.key)
            for row in (items.in_order(transaction) if words else ())
            if words.are_in(row.namespace)
        ]
        removal.covered += [Reference(kind="item", id=key) for _, key in covered]
        labels = transaction.key.labels
        touched = [*rows, *(row for row, _ in covered)]
        removal.subjects.update(removals.memory(labels, row.key, row.namespace) for row in touched)
        return len(rows)

    def export(self, transaction: Transaction) -> Iterator[Record]:
        for row in items.in_order(transaction):
            where: Record = {"type": "value", "name": row.namespace[1:]}
            if is_in_store(row.namespace):
                where = {"type": "item", "namespace": list(labels_of(row.namespace))}
            others = {name: getattr(row, name) for name in ("text", "lifetime", "writer", *_TIMES)}
            # The value is wrapped in a list, since an export leaves out empty fields.
            yield {**where, "key": row.key, "value": [json.loads(row.value)], **others}

    def parse(self, record: Record, held: list[Any]) -> Parsed:
        labels, value = record.get("namespace", []), record.get("value")
        if record["type"] == "value":
            path = values_path(validation.name(record.get("name"), "Its name"))
        elif isinstance(labels, list) and not any(
            "." in validation.name(one, "A label") for one in labels
        ):
            path = store_path(labels)
        else:
            raise InvalidInputError("'namespace' must be a list of labels without dots.")
        kind = dict if is_in_store(path) else object
        if not isinstance(value, list) or len(value) != 1 or not isinstance(value[0], kind):
            raise InvalidInputError("'value' must be a list that holds the one value.")
        key, text, lifetime = record.get("key"), record.get("text"), record.get("lifetime")
        if lifetime is not None and not (type(lifetime) is int and 0 <= lifetime <= 10**17):
            raise InvalidInputError("'lifetime' must be a number of microseconds.")
        entry = writing.Entry(
            path,
            "" if key == "" else validation.name(key, "A key"),
            validation.to_json(value[0], "The value", validation.MAX_MESSAGE_CHARACTERS),
            None if text is None else validation.text(text, "'text'"),
            lifetime,
        )
        if (writer := record.get("writer")) is not None:
            scope = paths.from_path(validation.text(writer, "'writer'"))
            entry = replace(entry, writer=paths.to_path(scope))
        wanted = _TIMES if lifetime is not None else _TIMES[:2]
        return ParsedStoreItem(entry, {name: instant(record, name) for name in wanted})

    def restore(
        self, database: Database, transaction: Transaction, batch: Sequence[Any], tally: Tally
    ) -> None:
        for one in batch:
            # A key that has a value already keeps it.
            if is_new := items.find(transaction, one.entry.namespace, one.entry.key) is None:
                writing.put(transaction, one.entry, **one.times)
            tally.count(self.name, is_new)

    def documents(self, transaction: Transaction, after: int) -> Iterator[Document]:
        for row in items.in_order(transaction, nth_arrival(after)):
            if row.text:
                yield writing.document(row.serial, row.namespace, row.text, row.updated_at)
