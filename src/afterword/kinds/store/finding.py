"""Lists and ranks the items under a namespace."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any

from afterword.base.language import words
from afterword.kinds.store import writing
from afterword.recall.indexing import salt
from afterword.recall.parsing import EncodedQuery
from afterword.recall.search import Searcher
from afterword.storage.addresses import KIND_CODES
from afterword.storage.finder import Selection
from afterword.storage.rows import ItemRow
from afterword.storage.tables import items
from afterword.storage.transaction import Transaction

# Pages within one block are ranked from the same candidates, so they neither overlap nor skip.
_BLOCK = 100


@dataclass(frozen=True, slots=True)
class Search:
    prefix: str
    matches: Callable[[Any], bool] | None
    offset: int
    limit: int
    now: datetime


def _matching(transaction: Transaction, search: Search, most: int | None) -> Iterator[ItemRow]:
    most = None if search.matches else most
    numbers = items.listed(transaction, search.prefix, search.now, most)
    for start in range(0, len(numbers), 500):
        for row in _rows(transaction, numbers[start : start + 500]):
            if search.matches is None or search.matches(json.loads(row.value)):
                yield row


def _rows(transaction: Transaction, numbers: Sequence[int]) -> list[ItemRow]:
    rows = {row.serial: row for row in items.by_serials(transaction, numbers)}
    return [rows[number] for number in numbers if number in rows]


def listed(transaction: Transaction, search: Search) -> list[ItemRow]:
    end = search.offset + search.limit
    return list(islice(_matching(transaction, search, end), search.offset, end))


def ranked(
    searcher: Searcher, transaction: Transaction, search: Search, prepared: EncodedQuery
) -> list[tuple[ItemRow, float | None]]:
    """Return one page of items with their scores, best first. Unindexed ones follow, with None."""
    group = words.group_term(search.prefix) ^ salt(transaction.key)
    selection = Selection((KIND_CODES["item"],), speakers=(group,))
    if search.matches:
        wanted = tuple(row.serial for row in _matching(transaction, search, None))
        selection = replace(selection, serials=wanted)
    rows: dict[int, ItemRow] = {}

    def admitted(numbers: Iterable[int]) -> set[int]:
        numbers = set(numbers)
        for row in items.by_serials(transaction, numbers - rows.keys()):
            if row.namespace.startswith(search.prefix) and writing.is_live(row, search.now):
                rows[row.serial] = row
        return numbers & rows.keys()

    end = search.offset + search.limit
    found: dict[int, float | None] = {}
    for depth in range(_BLOCK, end + _BLOCK, _BLOCK):
        scores = searcher.rank_items(transaction, prepared, selection, depth, admitted)
        found |= list(islice(((i, s) for i, s in scores if i not in found), depth - len(found)))
        if len(found) < depth:
            break
    if len(found) < end:
        rest = (row for row in _matching(transaction, search, 2 * end) if row.serial not in found)
        for row in islice(rest, end - len(found)):
            rows[row.serial], found[row.serial] = row, None
    return [(rows[serial], score) for serial, score in islice(found.items(), search.offset, end)]
