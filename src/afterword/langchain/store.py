"""LangGraph's store, on Afterword's database and with its ranking."""

import asyncio
import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
    validate_op_namespace,
)

from afterword.api.aio import twin
from afterword.api.handles import Home, handle_of
from afterword.api.persistence import Entry, ItemRow, batches, labels_of, store_path
from afterword.base import validation
from afterword.base.threads import to_writer_thread
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.langchain import scoping

_LONGEST_TTL_MINUTES = 10**9
# Names that say nothing about their text, and would make every item alike.
_PLAIN_KEYS = ("content", "text", "memory", "data", "value")
_Test = Callable[[Any], bool]

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class Store(BaseStore):
    """A LangGraph store of JSON items by namespace and key, searched with Afterword's ranking.

    It has all the methods of `BaseStore`, such as `put`, `get` and `search`.

    Args:
        memory: The scope that keeps the items, or a `Memory` for its root. An item that a run
            writes is also erased with that run's scope.
        index: What `search(query=…)` reads: by default every value, with `{"fields": […]}` only
            those fields, and with False nothing. The `Memory`'s encoder is used.
        ttl: When items expire, as in LangGraph, such as `{"default_ttl": 60}` in minutes.
        per_run: Keep each item in the scope of the run that writes it, and read from there.

    Raises:
        InvalidInputError: `index` has `embed`. Pass embeddings to `Memory` instead.
    """

    supports_ttl = True

    def __init__(
        self,
        memory: Home,
        *,
        index: IndexConfig | Literal[False] | None = None,
        ttl: TTLConfig | None = None,
        per_run: bool = False,
    ) -> None:
        self._base, self._per_run = handle_of(memory), per_run
        if not (index is None or index is False or isinstance(index, Mapping)):
            raise InvalidInputError("`index` must be False, or such as {'fields': ['text']}.")
        if index and index.get("embed") is not None:
            raise InvalidInputError("Pass the embeddings as Memory(encoder=…), not in `index`.")
        self._fields = [] if index is False else _fields((index or {}).get("fields") or ["$"])
        self.ttl_config = ttl

    def _scope(self) -> ScopeHandle:
        scope = scoping.resolve(self._base, scoping.settings(None)) if self._per_run else self._base
        return scope.alone

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run several operations, all or nothing. Reads do not see the batch's own writes.

        Args:
            ops: LangGraph's get, put, search and list-namespaces operations.

        Raises:
            InvalidInputError: A value is not a JSON object, or an operation cannot be used.
        """
        ops, now, scope = list(ops), datetime.now(UTC), self._scope()
        prepared = [self._prepared(op, scope, now) for op in ops]
        puts = {
            one[:2]: one[2] for op, one in zip(ops, prepared, strict=True) if isinstance(op, PutOp)
        }
        writer = scoping.writer(scope) if puts else None
        with scope.observed("store.batch"), batches.batch(scope, puts, now, writer) as batch:
            return [_read(batch, *one) for one in zip(ops, prepared, strict=True)]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """The asyncio twin of `batch`, with the same arguments."""
        ops = list(ops)
        if any(isinstance(op, PutOp) for op in ops):
            return await to_writer_thread(self.batch, ops)
        return await asyncio.to_thread(self.batch, ops)

    def sweep_ttl(self) -> int:
        """Delete all expired items, and return how many they were.

        No read returns them anyway, and each write deletes a few.
        """
        return batches.sweep(self._scope())

    asweep_ttl = twin(sweep_ttl)

    def _prepared(self, op: Op, scope: ScopeHandle, now: datetime) -> Any:
        """Check an operation, and do the part of it that needs no transaction."""
        if not isinstance(op, Op):
            raise InvalidInputError(f"A store has no operation such as {validation.shown(op)}.")
        validate_op_namespace(op)
        if isinstance(op, GetOp | PutOp):
            path, key = (store_path(op.namespace), op.key and validation.name(op.key, "A key"))
            if isinstance(op, PutOp) and op.value is not None:
                return path, key, entry_of(path, op, self._fields)
            return path, key, None
        offset = validation.count(op.offset, "`offset`")
        limit = validation.count(op.limit, "`limit`")
        if isinstance(op, ListNamespacesOp):
            for condition in op.match_conditions or ():
                validation.one_of(condition.match_type, ("prefix", "suffix"), "match type")
            return None
        matches = _compiled_filter(op.filter) if op.filter else None
        search = batches.Search(store_path(op.namespace_prefix), matches, offset, limit, now)
        if not op.query or not str(op.query).strip():
            return search, None
        query = validation.text(op.query, "`query`")
        return search, scope.core.searcher.prepare(scope.labels, query)


def entry_of(path: str, op: PutOp, default_fields: list[str]) -> Entry:
    """Check an item, and pick the text by which a search finds it."""
    if not isinstance(op.value, Mapping):
        raise InvalidInputError(
            f"An item's value must be a dict, not {validation.shown(op.value)}."
        )
    dumped = validation.to_json(op.value, f"The item {op.key!r}", validation.MAX_MESSAGE_CHARACTERS)
    fields = default_fields if op.index is None else _fields(op.index or [])
    value = json.loads(dumped)
    text = "\n".join(
        line
        for field in fields
        for line in (_lines(value) if field == "$" else get_text_at_path(value, field))
    )
    validation.within_limit(text, validation.MAX_TEXT_CHARACTERS, "The item's indexed text")
    minutes = op.ttl
    if minutes is not None and not (
        isinstance(minutes, int | float) and 0 <= minutes <= _LONGEST_TTL_MINUTES
    ):
        raise InvalidInputError(
            f"`ttl` must be a number of minutes, not {validation.shown(minutes)}."
        )
    lifetime = None if minutes is None else int(minutes * 60_000_000)
    return Entry(path, op.key, dumped, text.strip() or None, lifetime)


def _read(batch: batches.Batch, op: Op, prepared: Any) -> Result:
    if isinstance(op, GetOp):
        row = batch.get(prepared[0], prepared[1], refresh=op.refresh_ttl)
        return None if row is None else Item(**_parts_of(row))
    if isinstance(op, SearchOp):
        found = batch.search(prepared[0], prepared[1], refresh=op.refresh_ttl)
        # Callers expect a similarity, so scores are squeezed between -1 and 1.
        return [
            SearchItem(**_parts_of(row), score=score and score / (abs(score) + 5))
            for row, score in found
        ]
    return _namespaces(batch.namespaces(), op) if isinstance(op, ListNamespacesOp) else None


def _fields(given: object) -> list[str]:
    if not isinstance(given, list | tuple):
        raise InvalidInputError("The fields to index must be a list, such as ['text'].")
    return [validation.name(one, "A field to index") for one in given]


def _lines(value: Any, key: str = "text") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _lines(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _lines(inner, key)
    elif value is not None:
        yield str(value) if key in _PLAIN_KEYS else f"{key.replace('_', ' ')}: {value}"


def _parts_of(row: ItemRow) -> dict[str, Any]:
    return {
        "namespace": labels_of(row.namespace),
        "key": row.key,
        "value": json.loads(row.value),
        "created_at": row.created_at,
        "updated_at": row.updated_at,
    }


def _namespaces(every: list[tuple[str, ...]], op: ListNamespacesOp) -> list[tuple[str, ...]]:
    def fits(labels: tuple[str, ...], condition: MatchCondition) -> bool:
        path, step = condition.path, 1 if condition.match_type == "prefix" else -1
        pairs = zip(labels[::step], path[::step], strict=False)
        return len(labels) >= len(path) and all(wanted in ("*", one) for one, wanted in pairs)

    conditions = op.match_conditions or ()
    found = {one[: op.max_depth] for one in every if all(fits(one, each) for each in conditions)}
    return sorted(found)[op.offset : op.offset + op.limit]


def _compiled_filter(conditions: object) -> _Test:
    if not isinstance(conditions, Mapping):
        raise InvalidInputError(f"A filter must be a mapping, not {validation.shown(conditions)}.")
    tests = {key: _test(wanted) for key, wanted in conditions.items()}
    return lambda value: (
        isinstance(value, dict) and all(test(value.get(key)) for key, test in tests.items())
    )


def _test(wanted: Any) -> _Test:
    if isinstance(wanted, Mapping):
        if not any(str(key).startswith("$") for key in wanted):
            return _compiled_filter(wanted)
        tests = [_operator(name, operand) for name, operand in wanted.items()]
        return lambda value: all(test(value) for test in tests)
    if isinstance(wanted, list | tuple):
        each = [_test(one) for one in wanted]
        return lambda value: (
            isinstance(value, list)
            and len(value) == len(each)
            and all(test(one) for test, one in zip(each, value, strict=True))
        )
    return _operator("$eq", wanted)


def _operator(name: object, operand: Any) -> _Test:
    if name in ("$eq", "$ne"):
        return lambda value: bool(value == operand) == (name == "$eq")
    validation.one_of(name, ("$eq", "$ne", *_ORDERS), "operator")
    if not isinstance(operand, int | float | str):
        raise InvalidInputError(f"{name} needs a number or text, not {validation.shown(operand)}.")
    compare = _ORDERS[str(name)]

    def test(value: Any) -> bool:
        try:
            return bool(compare(float(value), float(operand)))
        except (TypeError, ValueError, OverflowError):
            # Text that is no number, such as an ISO date, is compared as text.
            return isinstance(value, str) and isinstance(operand, str) and compare(value, operand)

    return test
