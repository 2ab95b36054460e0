"""Searches and ranks for one question, within one transaction."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from afterword.base import validation
from afterword.base.language import words
from afterword.base.threads import turn_to_compute
from afterword.models.encoder import Floats
from afterword.recall import candidates, coverage, hits, recap
from afterword.recall.candidates import Candidates
from afterword.recall.fact_status import FactGate
from afterword.recall.hits import Ranked, Scored
from afterword.recall.indexing import salt
from afterword.recall.parsing import EncodedQuery, ParsedQuery
from afterword.recall.question import Query, Question, read_question, weigh
from afterword.recall.ranker import WEIGHTS, Ranking, rank
from afterword.recall.request import Request
from afterword.recall.said import Messages
from afterword.records import Fact, Hit
from afterword.storage.addresses import (
    KIND_CODES,
    address_of,
    address_range,
    is_message,
)
from afterword.storage.columns import microseconds
from afterword.storage.database import Database
from afterword.storage.finder import Selection
from afterword.storage.tables import facts, scopes, threads, withheld
from afterword.storage.tables.timeline import Within
from afterword.storage.transaction import Transaction

_DEPTH_IF_CROWDED, _LATEST_FACTS = 200, 500
Sources = list[tuple[Transaction, Selection]]


@dataclass(frozen=True, slots=True)
class Results:
    ranked: list[Ranked]
    pinned: list[Hit]
    dropped: int
    # When the question was asked, in the scope's zone, and its vector.
    at: datetime
    vector: Floats | None
    # What is to be put in order of time once it is packed: the text alone, or the hits too.
    by_time: Literal["text", "hits"] | None = None


class Retrieval:
    """One search. Making it does all that needs no vector, so the encoder can run meanwhile."""

    def __init__(
        self, database: Database, transaction: Transaction, request: Request, parsed: ParsedQuery
    ) -> None:
        self._database, self._transaction, self._request = database, transaction, request
        self.sources = sources_of(transaction, request)
        self._at = validation.moment_or_now(request.at, transaction.zone)
        question = read_question(parsed.pieces, self._at, parsed.breadth)
        self._gate = FactGate(transaction, question, self._at)
        self._pinned = [hit for source in self.sources for hit in _pinned(*source, self._gate)]
        self._query = weighed(database, question, parsed, self.sources)
        self._searches = [self._begin(*source, request.limit) for source in self.sources]
        self._messages = Messages(transaction)

    def _begin(self, source: Transaction, selection: Selection, limit: int) -> candidates.Search:
        has_facts = KIND_CODES["fact"] in selection.kinds
        timely = self._gate.of_named_time(source) if has_facts else set()
        admitted = partial(self._gate.admitted, source)
        search = candidates.Search(self._query, selection, source, limit, admitted, timely)
        with self._database.finder(source) as finder:
            search.by_words(finder)
        return search

    def results(self, prepared: EncodedQuery) -> Results:
        request, messages, question = self._request, self._messages, self._query.question
        vector = prepared.encoded.vector if prepared.encoded else None
        told: list[Scored] = []
        if (wish := prepared.parsed.recap) and wish.span == "saved":
            told = self._latest_facts()
        elif wish and (within := messages_within(self._transaction, self.sources, request)):
            told = recap.scored(self._transaction, wish, question, within, request)
            if wish.is_sure:
                best = hits.load(told, request.limit, messages)
                return Results(best, self._pinned, 0, self._at, vector, "hits")
        if told and wish and wish.is_sure:
            return Results(
                hits.load(told, request.limit, messages), self._pinned, 0, self._at, vector
            )
        query = replace(self._query, encoded=prepared.encoded)
        each = [self._score(query, search) for search in self._searches]
        # Of equal scores, `merge` takes the nearer scope's first.
        scored = heapq.merge(*each, key=lambda one: -round(one.score, 4))
        below_floor: list[Scored] = []

        def passing() -> Iterator[Scored]:
            for one in scored:
                if one.relevant or not request.floor:
                    yield one
                else:
                    below_floor.append(one)

        wanted = recap.beside(list(passing()), told, request.limit) if told else passing()
        best = hits.load(wanted, request.limit, messages)
        dropped = min(request.limit - len(best), len(below_floor))
        if request.partners and self.sources:
            best = hits.with_partners(messages, best, request.partners, self.sources[0][1].skip)
        by_time: Literal["text"] | None = "text" if told or question.breadth else None
        return Results(best, self._pinned, dropped, self._at, vector, by_time)

    def _latest_facts(self) -> list[Scored]:
        """Return the scope's own facts that the request admits, the newest first."""
        found, periods = [], self._query.question.periods
        for source, selection in self.sources:
            rows = (
                facts.newest(source, _LATEST_FACTS) if source.key == self._transaction.key else []
            )
            for serial in self._gate.admitted(source, [row.serial for row in rows]):
                fact = self._gate.shown(source, serial)
                if fact and _admits(selection, serial, fact):
                    found.append(
                        (fact.last_said_at, Scored(slice(None), serial, 1, True, None, fact))
                    )
        found.sort(key=lambda one: (one[0], -one[1].serial), reverse=True)
        return [one for at, one in found if not periods or any(a <= at < b for a, b in periods)]

    def _score(
        self, query: Query, search: candidates.Search, *, is_deepened: bool = False
    ) -> Iterator[Scored]:
        """Each memory of one scope, with the score of its best passage, from the best down."""
        source, selection, request = search.source, search.selection, self._request
        with self._database.finder(source) as finder:
            rows = search.finish(finder, query.encoded)
        if not rows:
            return
        with turn_to_compute():
            found = Candidates.from_rows(rows, salt(source.key))
            ranking = rank(query, found, search.timely, self._gate.texts(source))
            # Neighbours lend their context even if a filter keeps them out of the result.
            admits = selection.admits(found.columns)
            spread = coverage.hold_back(query, found, ranking, admits, request.limit)
        if spread.is_crowded and not is_deepened:
            deeper = self._begin(source, selection, max(request.limit, _DEPTH_IF_CROWDED))
            yield from self._score(query, deeper, is_deepened=True)
            return
        ranking = coverage.bring_up(query, found, spread, self._messages)
        for row in _in_order(found, ranking, admits):
            serial = int(found.serials[row])
            fact = self._gate.shown(source, serial) if not is_message(serial) else None
            if fact is None and not is_message(serial):
                continue
            score, is_relevant = float(ranking.scores[row]), bool(ranking.relevant[row])
            explanation = _explanation(ranking, row) if request.explain else None
            yield Scored(found.span(row), serial, score, is_relevant, explanation, fact)


def weighed(database: Database, question: Question, parsed: ParsedQuery, sources: Sources) -> Query:
    """Weigh a question's words by how rare they are in the scopes that are searched."""
    terms = list({words.term(word.text) for piece in question.searched for word in piece})
    frequencies: Counter[int] = Counter()
    for source, _ in sources:
        with database.finder(source) as finder:
            found = finder.frequencies([term ^ salt(source.key) for term in terms])
        frequencies.update(dict(zip(terms, found, strict=True)))
    total = sum(source.state.passages for source, _ in sources)
    return weigh(question, None, frequencies, total, parsed.speakers, parsed.aliases)


def _in_order(found: Candidates, ranking: Ranking, admits: NDArray[np.bool_]) -> list[int]:
    """The row of each memory's best passage, from the best down. Of equals, the latest is first."""
    best = admits.nonzero()[0]
    if found.has_parts:
        order = best[np.lexsort((-ranking.scores[best], ~ranking.relevant[best]))]
        best = order[np.unique(found.serials[order], return_index=True)[1]]
    rounded = ranking.scores[best].astype(float).round(4)
    return list(best[np.lexsort((best, found.columns["at"][best], rounded))[::-1]].tolist())


def _explanation(ranking: Ranking, row: int) -> dict[str, float]:
    shares = {name: WEIGHTS[name] * float(one[row]) for name, one in ranking.signals.items()}
    return {name: share for name, share in shares.items() if share}


def _pinned(source: Transaction, selection: Selection, gate: FactGate) -> Iterator[Hit]:
    """Pinned facts ignore the question, but not the filters."""
    for serial, fact in gate.pinned(source) if KIND_CODES["fact"] in selection.kinds else ():
        if _admits(selection, serial, fact):
            yield hits.of_fact(fact, 0.0)


def _admits(selection: Selection, serial: int, fact: Fact) -> bool:
    at = microseconds(fact.last_said_at)
    columns = {"kind": KIND_CODES["fact"], "address": address_of(serial), "at": at}
    return bool(selection.admits({name: np.array([one]) for name, one in columns.items()})[0])


def sources_of(transaction: Transaction, request: Request) -> Sources:
    """Each scope in which the request may find something, nearest first."""
    times = _time_bounds(request, transaction.zone)
    return [
        (source, selection)
        for source in transaction.visible()
        if (selection := _selection(source, request, times, source.key == transaction.key))
    ]


def messages_within(transaction: Transaction, sources: Sources, request: Request) -> Within | None:
    """The messages that the request may find, if it may find any."""
    for _, selection in sources:
        if KIND_CODES["message"] in selection.kinds:
            return Within(
                since=validation.optional_moment(request.since, "`since`", transaction.zone),
                until=validation.optional_moment(request.until, "`until`", transaction.zone),
                threads=selection.threads,
                serials=selection.serials,
                skip=request.skip,
                open_threads=selection.threads or (request.asking_thread,),
            )
    return None


def _time_bounds(request: Request, zone: tzinfo) -> tuple[int | None, int | None]:
    since = validation.optional_moment(request.since, "`since`", zone)
    until = validation.optional_moment(request.until, "`until`", zone)
    return (microseconds(since) if since else None), (microseconds(until) if until else None)


def _selection(
    source: Transaction, request: Request, times: tuple[int | None, int | None], is_own: bool
) -> Selection | None:
    """What the request may find in one scope, if anything. Messages are never inherited."""
    state = source.state
    present = {"message": is_own and state.last_thread, "fact": state.last_serial}
    kinds = [kind for kind in request.kinds if present[kind]]
    numbers = serials = None
    if request.threads is not None:
        kinds = [kind for kind in kinds if kind == "message"]
        numbers = tuple(
            one.number for name in request.threads if (one := threads.find(source, name))
        )
    if request.metadata is not None:
        serials = tuple(
            serial
            for kind in kinds
            for serial in scopes.serials_matching(source, kind, request.metadata)
        )
    if not (kinds and request.limit and state.passages) or () in (numbers, serials):
        return None
    # A search that names a thread is asking for that one, and brings nothing up in another.
    hidden = (
        withheld.stretches(source, but_for=numbers or [request.asking_thread]) if is_own else ()
    )
    skip = tuple(address_range(*stretch) for stretch in (*request.skip, *hidden))
    return Selection(tuple(KIND_CODES[kind] for kind in kinds), numbers, serials, *times, skip=skip)
