"""Writes and removes items, and keeps their passages in step."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from afterword.base.covering import Words
from afterword.recall.indexing import Document, index
from afterword.storage.addresses import arrival
from afterword.storage.rows import ItemRow
from afterword.storage.tables import items, passages
from afterword.storage.tables.items import labels_of, store_path
from afterword.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Entry:
    """A checked item. `value` is JSON, and `lifetime` is in microseconds."""

    namespace: str
    key: str
    value: str
    text: str | None = None
    lifetime: int | None = None
    # The path of another scope, whose run wrote it.
    writer: str | None = None


def is_live(row: ItemRow, now: datetime) -> bool:
    return row.expires_at is None or bool(row.expires_at > now)


def expiry(lifetime: int | None, now: datetime) -> datetime | None:
    return None if lifetime is None else now + timedelta(microseconds=lifetime)


def put(transaction: Transaction, entry: Entry, **times: datetime | None) -> None:
    """Store an item, in place of any with its key. An import passes the `times` that it had."""
    now = datetime.now(UTC)
    row = items.find(transaction, entry.namespace, entry.key)
    if row is not None and not is_live(row, now):
        remove(transaction, row)
        row = None
    dates = {"updated_at": now, "expires_at": expiry(entry.lifetime, now), **times}
    values = {"value": entry.value, "text": entry.text, "lifetime": entry.lifetime, **dates}
    values["writer"] = entry.writer
    updated_at = times.get("updated_at") or now
    if row is None:
        serial = transaction.state.next_serial()
        place = items.place_of(transaction, entry.namespace) or serial
        identity = {"serial": serial, "namespace": entry.namespace, "key": entry.key}
        items.add(transaction, {"created_at": now, "place": place, **identity, **values})
    else:
        serial = row.serial
        items.change(transaction, serial, values)
        if row.text and row.text == entry.text:
            passages.set_time(transaction, serial, updated_at)
            return
        if row.text:
            passages.remove(transaction, serial, serial)
    if entry.text:
        index(transaction, [document(serial, entry.namespace, entry.text, updated_at)])


def remove(transaction: Transaction, row: ItemRow) -> None:
    items.remove(transaction, row.serial)
    if row.text:
        passages.remove(transaction, row.serial, row.serial)


def sweep(transaction: Transaction, most: int | None = None) -> int:
    rows = items.by_serials(transaction, items.expired(transaction, datetime.now(UTC), most))
    for row in rows:
        remove(transaction, row)
    return len(rows)


def cover(transaction: Transaction, words: Words) -> list[tuple[ItemRow, str]]:
    """Take forgotten words out of the items' values and keys.

    Returns each item that changed as it was, with the key that it has now.
    """
    changed = []
    for row in items.in_order(transaction) if words else ():
        after, key = words.cover_json(before := json.loads(row.value)), words.cover(row.key)
        if after == before and key == row.key:
            continue
        if key != row.key:
            remove(transaction, row)
            if items.find(transaction, row.namespace, key):
                key = f"{key} {arrival(row.serial)}"
        value = json.dumps(after, ensure_ascii=False, separators=(",", ":"))
        # A value's keys are indexed with spaces in place of their underscores.
        text = row.text and words.spelled_with("_", " ").cover(words.cover(row.text))
        entry = Entry(row.namespace, key, value, text, row.lifetime, row.writer)
        put(transaction, entry, created_at=row.created_at, expires_at=row.expires_at)
        changed.append((row, key))
    return changed


def document(serial: int, path: str, text: str, at: datetime) -> Document:
    labels = labels_of(path)
    prefixes = tuple(store_path(labels[:depth]) for depth in range(len(labels) + 1))
    return Document(serial, "item", text, at, groups=prefixes)
