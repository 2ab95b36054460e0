"""Reads the memories behind the best passages."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

from sqlalchemy import Row

from afterword.records import Hit
from afterword.storage import facts, threads
from afterword.storage.addresses import PART_BITS
from afterword.storage.transaction import Transaction


class Scored(NamedTuple):
    source: Transaction
    passage: Row[Any]
    score: float
    relevant: bool
    explanation: dict[str, float] | None

    @property
    def at(self) -> int:
        return int(self.passage.at)

    @property
    def item(self) -> int:
        return int(self.passage.address) >> PART_BITS


def load(scored: Sequence[Scored], limit: int, zone: tzinfo) -> list[tuple[Hit, slice]]:
    """The first `limit` distinct memories, each with the place of its best passage."""
    found: list[tuple[Hit, slice]] = []
    seen: set[str] = set()
    start = 0
    while len(found) < limit and (page := scored[start : start + limit - len(found)]):
        start += len(page)
        for one, hit in _read(page, zone):
            # A fact may stand in several scopes, and a system prompt in every thread.
            if hit.kind == "fact" or hit.role == "system":
                if hit.text in seen:
                    continue
                seen.add(hit.text)
            found.append((hit, slice(one.passage.start, one.passage.stop)))
    return found


def _read(page: Sequence[Scored], zone: tzinfo) -> Iterator[tuple[Scored, Hit]]:
    fields: dict[tuple[Transaction, int], dict[str, Any]] = {}
    for source in {one.source for one in page}:
        items = [one.item for one in page if one.source is source]
        if spoken := [item for item in items if item > 0]:
            for row in threads.by_items(source, spoken):
                message = threads.to_message(row._mapping, zone)
                names = ("id", "text", "at", "metadata", "thread", "role", "name")
                fields[source, row.item] = {"kind": "message", **_picked(message, names)}
        if stated := [item for item in items if item < 0]:
            for row in facts.by_items(source, stated):
                fact = facts.to_fact(row._mapping, source.key.labels, zone)
                fields[source, row.item] = {
                    "kind": "fact",
                    **_picked(fact, ("id", "text", "at", "metadata")),
                }
    for one in page:
        scope = one.source.key.labels
        yield (
            one,
            Hit(
                score=one.score,
                scope=scope,
                explanation=one.explanation,
                **fields[one.source, one.item],
            ),
        )


def _picked(record: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}
