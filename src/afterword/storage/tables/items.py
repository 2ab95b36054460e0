"""The rows of store items and of a scope's values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Text, and_, bindparam, func, or_, select, update

from afterword.base import paths, validation
from afterword.base.paths import Labels
from afterword.storage.columns import among
from afterword.storage.rows import ItemRow, select_for
from afterword.storage.schema import items, scopes
from afterword.storage.tables.scopes import in_scope
from afterword.storage.transaction import Transaction, own

# The writer of an item whose writer was erased. No run has this path, which is the root's.
_ERASED = ""

_ITEMS = select_for(ItemRow, items).where(own(items))
_IN_NAMESPACE = _ITEMS.where(items.c.namespace == bindparam("path"))
_ONE = _IN_NAMESPACE.where(items.c.key == bindparam("name"))
# A store's namespace is kept as ".a.b.", and the name of a set of values as "=name".
_STORE, _VALUES = ".", "="


def _live_under(prefix: str, now: datetime) -> ColumnElement[bool]:
    """Build the condition for the unexpired items whose namespace starts with `prefix`.

    A prefix ends in a dot, and "/" sorts right after ".", so ".a." covers ".a." up to ".a/".
    """
    below = and_(items.c.namespace >= prefix, items.c.namespace < prefix[:-1] + "/")
    return and_(own(items), below, or_(items.c.expires_at.is_(None), items.c.expires_at > now))


def find(transaction: Transaction, namespace: str, key: str) -> ItemRow | None:
    return transaction.row(ItemRow, _ONE, path=namespace, name=key)


def with_key(transaction: Transaction, key: str) -> list[ItemRow]:
    return transaction.rows(ItemRow, _ITEMS.where(items.c.key == key))


def place_of(transaction: Transaction, namespace: str) -> int | None:
    row = transaction.row(ItemRow, _IN_NAMESPACE.limit(1), path=namespace)
    return None if row is None else row.place


def by_serials(transaction: Transaction, numbers: Iterable[int]) -> list[ItemRow]:
    return transaction.rows(ItemRow, _ITEMS.where(among(items.c.serial, numbers)))


def with_key_prefix(transaction: Transaction, namespace: str, prefix: str) -> list[ItemRow]:
    keys = items.c.key.between(prefix, prefix + "\U0010ffff" * 250)
    found = _IN_NAMESPACE.where(keys).order_by(items.c.key)
    return transaction.rows(ItemRow, found, path=namespace)


def listed(
    transaction: Transaction, prefix: str, now: datetime, most: int | None = None
) -> Sequence[int]:
    """Return the serials of the unexpired items under a prefix, by namespace and oldest first."""
    found = select(items.c.serial).where(_live_under(prefix, now))
    in_order = found.order_by(items.c.place.desc(), items.c.serial.desc())
    return transaction.run(in_order.limit(most)).scalars().all()


def namespaces(transaction: Transaction, prefix: str, now: datetime) -> Sequence[str]:
    found = select(items.c.namespace).where(_live_under(prefix, now)).distinct()
    return transaction.run(found).scalars().all()


def expired(transaction: Transaction, now: datetime, most: int | None) -> Sequence[int]:
    found = select(items.c.serial).where(own(items), items.c.expires_at <= now)
    return transaction.run(found.limit(most)).scalars().all()


def in_order(transaction: Transaction, after: int = 0) -> Iterator[ItemRow]:
    oldest = _ITEMS.order_by(items.c.serial.desc()).limit(500)
    while page := transaction.rows(ItemRow, oldest.where(items.c.serial < after)):
        yield from page
        after = page[-1].serial


def add(transaction: Transaction, row: Mapping[str, Any]) -> None:
    transaction.insert(items, [row])


def change(transaction: Transaction, serial: int, values: Mapping[str, Any]) -> None:
    transaction.update(items, values, items.c.serial == serial)


def remove(transaction: Transaction, serial: int) -> None:
    transaction.delete(items, items.c.serial == serial)


def _written_within(labels: Labels) -> ColumnElement[bool]:
    path = paths.to_path(labels)
    below = func.substr(items.c.writer, 1, len(path) + 1, type_=Text) == f"{path}/"
    return and_(items.c.writer > _ERASED, or_(items.c.writer == path, below))


def any_written_by(connection: Connection, labels: Labels) -> bool:
    found = select(items.c.serial).where(_written_within(labels))
    return connection.execute(found.limit(1)).first() is not None


def disown(connection: Connection, labels: Labels) -> int:
    """Expire, in every scope, what the runs of a scope and its descendants wrote, and count it."""
    gone = update(items).where(_written_within(labels))
    past = datetime.fromtimestamp(0, UTC)
    return connection.execute(gone.values(writer=_ERASED, expires_at=past)).rowcount


def holding_disowned(connection: Connection) -> list[Labels]:
    found = select(scopes.c.path).join_from(items, scopes, in_scope(items)).distinct()
    found = found.where(items.c.writer == _ERASED, ~scopes.c.erasing)
    return list(map(paths.from_path, connection.scalars(found)))


def disowned(transaction: Transaction) -> list[ItemRow]:
    return transaction.rows(ItemRow, _ITEMS.where(items.c.writer == _ERASED))


def store_path(labels: Sequence[str]) -> str:
    return validation.name(_STORE + "".join(f"{label}." for label in labels), "A namespace")


def values_path(name: str) -> str:
    return _VALUES + name


def is_in_store(path: str) -> bool:
    return path.startswith(_STORE)


def labels_of(path: str) -> tuple[str, ...]:
    return tuple(path.split(".")[1:-1])
