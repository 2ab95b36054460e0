"""Finds candidates inside PostgreSQL, for a scope that the process does not hold in RAM.

Words use a GIN index on terms that are salted by scope, so each scope has its own lists.
Vectors are compared exactly unless a scope is large, because an approximate index loses a small
scope's neighbours among everyone else's. Only a large scope's rows enter the HNSW index at all.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import bindparam, text

from afterword.storage.addresses import (
    KIND_CODES,
    SQL_IS_NO_MESSAGE,
    SQL_SERIAL,
    Stretch,
    address_range,
    edges,
    thread_serials,
)
from afterword.storage.columns import Signs, Terms
from afterword.storage.finder import LENGTH_PENALTY, Addresses, Selection
from afterword.storage.rows import PackedPassage
from afterword.storage.tables import passages
from afterword.storage.transaction import Transaction

EXACT_UP_TO = 200_000
# These two repeat the definition of the index `passages_by_vector`, and must match it.
_INDEXED_AFTER_VERSION = 200_000
_INDEXED_SIGNS = "CAST(signs AS BIT(384))"
# The index is asked for this many times the rows wanted, which are then compared exactly.
_OVERSAMPLING = 6
_OWN = "tenant = :own_tenant AND scope = :own_scope"
_TYPES = {"terms": Terms, "speakers": Terms, "signs": Signs}


class PostgresFinder:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction

    def _column(self, sql: str, values: Mapping[str, Any]) -> list[int]:
        typed = [bindparam(name, type_=kind()) for name, kind in _TYPES.items() if name in values]
        return list(self._transaction.run(text(sql).bindparams(*typed), **values).scalars())

    def _addresses(self, sql: str, values: Mapping[str, Any]) -> Addresses:
        return np.array(self._column(sql, values), np.int64)

    def frequencies(self, terms: Sequence[int]) -> list[int]:
        return self._column(
            f"SELECT (SELECT count(*) FROM passages WHERE {_OWN} AND terms @> ARRAY[term]) "
            "FROM unnest(CAST(:terms AS INTEGER[])) WITH ORDINALITY AS wanted (term, place) "
            "ORDER BY place",
            {"terms": terms},
        )

    def holding(self, terms: Sequence[int], skip: Sequence[Stretch]) -> dict[int, int]:
        outside = f" AND {_outside(skip)}" if skip else ""
        # The planner takes a long list of terms to match most rows, and would test each row
        # against all of them. The subquery hides the list from it, so it asks the word index.
        found = self._column(
            f"SELECT term FROM passages, unnest(terms) AS term WHERE {_OWN}{outside} "
            "AND terms && (SELECT CAST(:terms AS INTEGER[])) "
            "AND term = ANY (CAST(:terms AS INTEGER[]))",
            {"terms": terms},
        )
        return Counter(found)

    def by_words(self, weights: Mapping[int, float], selection: Selection, count: int) -> Addresses:
        where, values = _conditions(selection)
        fixed, per_word = LENGTH_PENALTY
        return self._addresses(
            f"SELECT address FROM passages WHERE {where} AND terms && CAST(:terms AS INTEGER[]) "
            "ORDER BY (SELECT sum(weight) FROM unnest(CAST(:terms AS INTEGER[]), "
            "CAST(:weights AS FLOAT8[])) AS wanted (term, weight) WHERE term = ANY (terms)) "
            f"/ ({fixed} + {per_word} * CAST(length AS FLOAT8)) DESC, address DESC LIMIT :count",
            {**values, "terms": list(weights), "weights": list(weights.values()), "count": count},
        )

    def by_vector(self, signs: NDArray[np.uint64], selection: Selection, count: int) -> Addresses:
        where, values = _conditions(selection)
        values |= {"signs": signs.tobytes(), "count": count}
        order = (
            "ORDER BY hamming_distance(signs, CAST(:signs AS VARBIT)), address DESC LIMIT :count"
        )
        if self._is_large(selection) and (near := self._approximate(where, values, count)):
            rows = "SELECT address, signs FROM passages WHERE signs IS NOT NULL"
            early = f"{rows} AND {where} AND version <= {_INDEXED_AFTER_VERSION}"
            found = f"{rows} AND {_OWN} AND address = ANY (CAST(:near AS BIGINT[]))"
            return self._addresses(
                f"SELECT address FROM ({early} UNION ALL {found}) AS pool {order}",
                {**values, "near": near},
            )
        return self._addresses(
            f"SELECT address FROM passages WHERE {where} AND signs IS NOT NULL {order}", values
        )

    def _is_large(self, selection: Selection) -> bool:
        """Whether a selection holds too many passages to search exactly.

        A filter that may leave few rows is always searched exactly, however large the scope.
        """
        state = self._transaction.state
        narrowed = (selection.threads, selection.serials, selection.since, selection.until)
        size = state.passages if KIND_CODES["message"] in selection.kinds else -state.last_serial
        if min(size, state.passages) <= EXACT_UP_TO or narrowed != (None,) * 4:
            return False
        return not selection.speakers or sum(self.frequencies(selection.speakers)) > EXACT_UP_TO

    def _approximate(self, where: str, values: Mapping[str, Any], count: int) -> list[int]:
        """Near rows from the index, or none if it could not find enough of this scope's."""
        wanted = count * _OVERSAMPLING
        connection = self._transaction.connection
        # The planner cannot cost a filter on this index, so sorting is ruled out for one query.
        connection.exec_driver_sql(
            f"SET LOCAL hnsw.ef_search = {min(wanted, 1000)}; "
            "SET LOCAL hnsw.iterative_scan = relaxed_order; SET LOCAL enable_sort = off"
        )
        near = self._column(
            f"SELECT address FROM passages WHERE {where} AND version > {_INDEXED_AFTER_VERSION} "
            f"ORDER BY {_INDEXED_SIGNS} <~> CAST(CAST(:signs AS VARBIT) AS BIT(384)) LIMIT :count",
            {**values, "count": wanted},
        )
        connection.exec_driver_sql("SET LOCAL enable_sort TO DEFAULT")
        return near if len(near) == wanted else []

    def newest(self, selection: Selection, count: int) -> Addresses:
        where, values = _conditions(selection)
        return self._addresses(
            f"SELECT address FROM passages WHERE {where} "
            "ORDER BY at DESC, address DESC LIMIT :count",
            {**values, "count": count},
        )

    def passages(self, addresses: Addresses) -> list[PackedPassage]:
        return list(passages.packed(self._transaction, set(addresses.tolist())).values())


def _conditions(selection: Selection) -> tuple[str, dict[str, Any]]:
    """Return a selection as SQL and its parameters. Only integers are written into the SQL."""
    clauses = [_OWN, f"kind IN ({', '.join(map(str, selection.kinds))})"]
    values: dict[str, Any] = {}
    if KIND_CODES["message"] not in selection.kinds:
        clauses.append(SQL_IS_NO_MESSAGE)
    if selection.threads is not None:
        ranges = (address_range(*thread_serials(thread)) for thread in selection.threads)
        clauses.append(" OR ".join(f"address BETWEEN {low} AND {high}" for low, high in ranges))
    if selection.serials is not None:
        clauses.append(f"{SQL_SERIAL} = ANY (CAST(:serials AS BIGINT[]))")
        values["serials"] = list(selection.serials)
    if selection.skip:
        clauses.append(_outside(selection.skip))
    if selection.voice is not None:
        clauses.append(f"voice = {selection.voice:d}")
    if selection.since is not None:
        clauses.append(f"at >= {selection.since:d}")
    if selection.until is not None:
        clauses.append(f"at < {selection.until:d}")
    if selection.speakers:
        clauses.append("terms && CAST(:speakers AS INTEGER[])")
        values["speakers"] = selection.speakers
    return " AND ".join(f"({clause})" for clause in clauses), values


def _outside(skip: Sequence[Stretch]) -> str:
    """Return `addresses.outside` as SQL. With `= 0` the planner would expect few rows to pass."""
    listed = ",".join(map(str, edges(tuple(skip)).tolist()))
    return f"width_bucket(address, CAST('{{{listed}}}' AS BIGINT[])) & 1 <> 1"
