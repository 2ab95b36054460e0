"""A store's items and a scope's values in an export."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from afterword.base import paths, validation
from afterword.errors import InvalidInputError
from afterword.kinds.export_fields import instant
from afterword.kinds.kind import Record
from afterword.kinds.store import writing
from afterword.kinds.store.namespaces import is_in_store, labels_of, store_path, values_path
from afterword.storage.tables import items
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


def records(transaction: Transaction) -> Iterator[Record]:
    for row in items.in_order(transaction):
        where: Record = {"type": "value", "name": row.namespace[1:]}
        if is_in_store(row.namespace):
            where = {"type": "item", "namespace": list(labels_of(row.namespace))}
        others = {name: getattr(row, name) for name in ("text", "lifetime", "writer", *_TIMES)}
        # The value is wrapped in a list, since an export leaves out empty fields.
        yield {**where, "key": row.key, "value": [json.loads(row.value)], **others}


def read(record: Record) -> ParsedStoreItem:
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
    writer = record.get("writer")
    entry = writing.Entry(
        path,
        "" if key == "" else validation.name(key, "A key"),
        validation.to_json(value[0], "The value", validation.MAX_MESSAGE_CHARACTERS),
        None if text is None else validation.text(text, "'text'"),
        lifetime,
        None
        if writer is None
        else paths.to_path(paths.from_path(validation.text(writer, "'writer'"))),
    )
    wanted = _TIMES if lifetime is not None else _TIMES[:2]
    return ParsedStoreItem(entry, {name: instant(record, name) for name in wanted})
