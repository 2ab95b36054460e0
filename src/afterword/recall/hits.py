"""Reads the memories behind the best passages."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

from sqlalchemy import Row

from afterword.records import Fact, Hit
from afterword.storage import threads
from afterword.storage.addresses import PART_BITS
from afterword.storage.transaction import Transaction


class Scored(NamedTuple):
    source: Transaction
    passage: Row[Any]
    score: float
    relevant: bool
    explanation: dict[str, float] | None
    fact: Fact | None

    @property
    def at(self) -> int:
        return int(self.passage.at)

    @property
    def item(self) -> int:
        return int(self.passage.address) >> PART_BITS


def of_fact(fact: Fact, score: float, explanation: dict[str, float] | None = None) -> Hit:
    return Hit(
        kind="fact",
        id=fact.id,
        text=fact.text,
        at=fact.last_said_at,
        score=score,
        scope=fact.scope,
        status=fact.status,
        valid_from=fact.valid_from,
        valid_until=fact.valid_until,
        metadata=fact.metadata,
        explanation=explanation,
    )


def load(scored: Sequence[Scored], limit: int, zone: tzinfo) -> list[tuple[Hit, slice]]:
    """The first `limit` distinct memories, each with the place of its best passage."""
    found: list[tuple[Hit, slice]] = []
    seen: set[tuple[object, ...]] = set()
    start = 0
    while len(found) < limit and (page := scored[start : start + limit - len(found)]):
        start += len(page)
        for one, hit in zip(page, _read(page, zone), strict=True):
            # A fact may stand in several scopes, and a system prompt in every thread.
            identity = (hit.text, hit.status, hit.valid_from, hit.valid_until)
            if hit.kind == "fact" or hit.role == "system":
                if identity in seen:
                    continue
                seen.add(identity)
            found.append((hit, slice(one.passage.start, one.passage.stop)))
    return found


def _read(page: Sequence[Scored], zone: tzinfo) -> Iterator[Hit]:
    # Messages are never inherited, so they are all of one scope.
    spoken = [one for one in page if one.fact is None]
    rows = threads.by_items(spoken[0].source, [one.item for one in spoken]) if spoken else ()
    messages = {row.item: threads.to_message(row._mapping, zone) for row in rows}
    for one in page:
        if one.fact is not None:
            yield of_fact(one.fact, one.score, one.explanation)
            continue
        message = messages[one.item]
        yield Hit(
            kind="message",
            id=message.id,
            text=message.text,
            at=message.at,
            score=one.score,
            scope=one.source.key.labels,
            thread=message.thread,
            role=message.role,
            name=message.name,
            metadata=message.metadata,
            explanation=one.explanation,
        )
