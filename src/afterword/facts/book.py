"""Remembering facts and reading them back."""

import hashlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from afterword import checks
from afterword.filters import MetadataFilter
from afterword.recall.indexing import Document, index
from afterword.records import Fact
from afterword.storage import facts
from afterword.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    at: datetime | None
    metadata: str | None
    id: str | None = None
    stored_at: datetime | None = None


def _digest(text: str) -> bytes:
    words = " ".join(text.casefold().split())
    return hashlib.sha256(words.encode(errors="surrogatepass")).digest()[:16]


def remember(transaction: Transaction, statement: Statement) -> tuple[Fact, bool]:
    """The fact, and whether it is new."""
    zone, labels = transaction.zone, transaction.key.labels
    for same in facts.by_digest(transaction, _digest(statement.text)):
        return facts.to_fact(same._mapping, labels, zone), False
    row = {
        "item": (item := transaction.state.next_item()),
        "id": statement.id or secrets.token_hex(8),
        "text": statement.text,
        "digest": _digest(statement.text),
        "at": (at := checks.moment_or_now(statement.at, zone)),
        "stored_at": statement.stored_at or datetime.now(UTC),
        "metadata": statement.metadata,
    }
    facts.add(transaction, row)
    index(transaction, [Document(item, "fact", statement.text, at)])
    return facts.to_fact(row, labels, zone), True


def listing(transaction: Transaction, wanted: MetadataFilter | None) -> list[Fact]:
    return [
        facts.to_fact(row._mapping, source.key.labels, transaction.zone)
        for source in transaction.visible()
        for row in facts.in_order(source)
        if wanted is None or wanted.matches(row.metadata)
    ]


def documents(transaction: Transaction) -> Iterator[Document]:
    for row in facts.in_order(transaction):
        yield Document(row.item, "fact", row.text, row.at)
