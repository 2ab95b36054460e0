"""The rows of facts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import Any

from sqlalchemy import Row, bindparam, delete, select, update

from afterword import checks
from afterword.paths import Labels
from afterword.records import Fact
from afterword.storage.columns import among
from afterword.storage.schema import facts
from afterword.storage.transaction import Transaction, own

_FACTS = select(facts).where(own(facts))
_BY_ITEMS = _FACTS.where(among(facts.c.item, "items"))
_BY_ID = _FACTS.where(facts.c.id == bindparam("fact_id"))
_BY_DIGEST = _FACTS.where(facts.c.digest == bindparam("text_digest"))
_PAGE = _FACTS.where(facts.c.item < bindparam("after")).order_by(facts.c.item.desc()).limit(500)


def by_items(transaction: Transaction, items: Iterable[int]) -> Sequence[Row[Any]]:
    return transaction.run(_BY_ITEMS, items=items).all()


def by_id(transaction: Transaction, id: str) -> Row[Any] | None:
    return transaction.run(_BY_ID, fact_id=id).first()


def by_digest(transaction: Transaction, digest: bytes) -> Sequence[Row[Any]]:
    return transaction.run(_BY_DIGEST, text_digest=digest).all()


def in_order(transaction: Transaction) -> Iterator[Row[Any]]:
    """The scope's facts in order of arrival, a page at a time."""
    after = 0
    while page := transaction.run(_PAGE, after=after).all():
        yield from page
        after = page[-1].item


def add(transaction: Transaction, row: Mapping[str, Any]) -> None:
    transaction.insert(facts, [row])


def change(transaction: Transaction, item: int, **values: Any) -> None:
    transaction.run(update(facts).where(own(facts), facts.c.item == item).values(values))


def remove(transaction: Transaction, item: int) -> None:
    transaction.run(delete(facts).where(own(facts), facts.c.item == item))


def to_fact(row: Mapping[Any, Any], scope: Labels, zone: tzinfo) -> Fact:
    return Fact(
        id=row["id"],
        text=row["text"],
        scope=scope,
        at=row["at"].astimezone(zone),
        stored_at=row["stored_at"].astimezone(zone),
        metadata=checks.loaded_metadata(row["metadata"]),
    )
