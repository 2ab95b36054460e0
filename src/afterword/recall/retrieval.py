"""Searches and ranks for one question, within one transaction."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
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
from afterword.recall.parsing import EncodedQuery
from afterword.recall.question import Query, Question, read_question, weigh
from afterword.recall.ranker import WEIGHTS, Ranking, rank
from afterword.recall.request import Request
from afterword.recall.said import Messages
from afterword.records import Fact, Hit
from afterword.storage.addresses import KIND_CODES, address_of, address_range, is_message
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
    # The question's vector, if it could be encoded.
    vector: Floats | None
    dropped: int = 0
    # What is to be put in order of time once it is packed: the text alone, or the hits too.
    by_time: Literal["text", "hits"] | None = None


class Retrieval:
    """One search of all the scopes that a transaction reads."""

    def __init__(
        self, database: Database, transaction: Transaction, request: Request, prepared: EncodedQuery
    ) -> None:
        self._database, self._transaction = database, transaction
        self._request, self._prepared = request, prepared
        self._since = validation.optional_moment(request.since, "`since`", transaction.zone)
        self._until = validation.optional_moment(request.until, "`until`", transaction.zone)
        # Each scope in which the request may find something, nearest first.
        self.sources = [
            (one, selection) for one in transaction.visible() if (selection := self._selection(one))
        ]
        at = validation.moment_or_now(request.at, transaction.zone)
        self._question = read_question(prepared.parsed.pieces, at, prepared.parsed.breadth)
        self._gate = FactGate(transaction, self._question, at)
        self._messages = Messages(transaction)

    def results(self) -> Results:
        request, messages, prepared = self._request, self._messages, self._prepared
        pinned = [hit for source in self.sources for hit in self._pinned(*source)]
        vector = prepared.encoded.vector if prepared.encoded else None
        told: list[Scored] = []
        if (wish := prepared.parsed.recap) and wish.span == "saved":
            told = self._latest_facts()
            if told and wish.is_sure:
                return Results(hits.load(told, request.limit, messages), pinned, vector)
        elif wish and (within := self._messages_within()):
            told = recap.scored(self._transaction, wish, self._question, within, request)
            if wish.is_sure:
                best = hits.load(told, request.limit, messages)
                return Results(best, pinned, vector, by_time="hits")
        query = weighed(self._database, self._question, prepared, self.sources)
        each = [self._score(query, *source) for source in self.sources]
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
        by_time: Literal["text"] | None = "text" if told or self._question.breadth else None
        return Results(best, pinned, vector, dropped, by_time)

    def _selection(self, source: Transaction) -> Selection | None:
        """What the request may find in one scope, if anything. Messages are never inherited."""
        request, state, is_own = self._request, source.state, source.key == self._transaction.key
        present = {"message": is_own and state.last_thread, "fact": state.last_serial}
        kinds = [kind for kind in request.kinds if present[kind]]
        numbers = serials = None
        if request.threads is not None:
            kinds = [kind for kind in kinds if kind == "message"]
            named = (threads.find(source, name) for name in request.threads)
            numbers = tuple(one.number for one in named if one)
        if request.metadata is not None:
            each = (scopes.serials_matching(source, kind, request.metadata) for kind in kinds)
            serials = tuple(chain.from_iterable(each))
        if not (kinds and request.limit and state.passages) or () in (numbers, serials):
            return None
        # A search that names a thread is asking for that one, and brings nothing up in another.
        shown = numbers or [request.asking_thread]
        hidden = withheld.stretches(source, but_for=shown) if is_own else ()
        skip = tuple(address_range(*stretch) for stretch in (*request.skip, *hidden))
        since, until = (microseconds(one) if one else None for one in (self._since, self._until))
        codes = tuple(KIND_CODES[kind] for kind in kinds)
        return Selection(codes, numbers, serials, since, until, skip=skip)

    def _messages_within(self) -> Within | None:
        """The messages that the request may find, if it may find any."""
        for _, selection in self.sources:
            if KIND_CODES["message"] in selection.kinds:
                return Within(
                    since=self._since,
                    until=self._until,
                    threads=selection.threads,
                    serials=selection.serials,
                    skip=self._request.skip,
                    open_threads=selection.threads or (self._request.asking_thread,),
                )
        return None

    def _pinned(self, source: Transaction, selection: Selection) -> list[Hit]:
        """Return a scope's pinned facts, which ignore the question but not the filters."""
        found = self._gate.pinned(source) if KIND_CODES["fact"] in selection.kinds else []
        return [hits.of_fact(one, 0.0) for serial, one in found if _admits(selection, serial, one)]

    def _latest_facts(self) -> list[Scored]:
        """Return the scope's own facts that the request admits, the newest first."""
        found, periods = [], self._question.periods
        for source, selection in self.sources:
            if source.key != self._transaction.key:
                continue
            serials = [row.serial for row in facts.newest(source, _LATEST_FACTS)]
            for serial in self._gate.admitted(source, serials):
                fact = self._gate.shown(source, serial)
                if fact and _admits(selection, serial, fact):
                    scored = Scored(slice(None), serial, 1, True, None, fact)
                    found.append((fact.last_said_at, scored))
        found.sort(key=lambda one: (one[0], -one[1].serial), reverse=True)
        return [one for at, one in found if not periods or any(a <= at < b for a, b in periods)]

    def _score(
        self, query: Query, source: Transaction, selection: Selection, *, is_deepened: bool = False
    ) -> Iterator[Scored]:
        """Each memory of one scope, with the score of its best passage, from the best down."""
        request, own_salt = self._request, salt(source.key)
        limit = max(request.limit, _DEPTH_IF_CROWDED) if is_deepened else request.limit
        timely = self._gate.of_named_time(source) if KIND_CODES["fact"] in selection.kinds else ()
        admitted = partial(self._gate.admitted, source)
        with self._database.finder(source) as finder:
            rows = candidates.find(finder, query, selection, own_salt, limit, admitted, timely)
        if not rows:
            return
        with turn_to_compute():
            found = Candidates.from_rows(rows, own_salt)
            ranking = rank(query, found, timely, self._gate.texts(source))
            # Neighbours lend their context even if a filter keeps them out of the result.
            admits = selection.admits(found.columns)
            spread = coverage.hold_back(query, found, ranking, admits, request.limit)
        if spread.is_crowded and not is_deepened:
            yield from self._score(query, source, selection, is_deepened=True)
            return
        ranking = coverage.bring_up(query, found, spread, self._messages)
        shares = _shares(ranking) if request.explain else {}
        for row in _in_order(found, ranking, admits):
            serial = int(found.serials[row])
            fact = self._gate.shown(source, serial)
            if fact is None and not is_message(serial):
                continue
            score, is_relevant = float(ranking.scores[row]), bool(ranking.relevant[row])
            parts = {name: each[row] for name, each in shares.items() if each[row]}
            explanation = parts if request.explain else None
            yield Scored(found.span(row), serial, score, is_relevant, explanation, fact)


def weighed(database: Database, question: Question, asked: EncodedQuery, sources: Sources) -> Query:
    """Weigh a question's words by how rare they are in the scopes that are searched."""
    terms = list({words.term(word.text) for piece in question.searched for word in piece})
    frequencies: Counter[int] = Counter()
    for source, _ in sources:
        with database.finder(source) as finder:
            found = finder.frequencies([term ^ salt(source.key) for term in terms])
        frequencies.update(dict(zip(terms, found, strict=True)))
    total = sum(source.state.passages for source, _ in sources)
    parsed = asked.parsed
    return weigh(question, asked.encoded, frequencies, total, parsed.speakers, parsed.aliases)


def _in_order(found: Candidates, ranking: Ranking, admits: NDArray[np.bool_]) -> list[int]:
    """The row of each memory's best passage, from the best down. Of equals, the latest is first."""
    best = admits.nonzero()[0]
    if found.has_parts:
        order = best[np.lexsort((-ranking.scores[best], ~ranking.relevant[best]))]
        best = order[np.unique(found.serials[order], return_index=True)[1]]
    rounded = ranking.scores[best].astype(float).round(4)
    return list(best[np.lexsort((best, found.columns["at"][best], rounded))[::-1]].tolist())


def _shares(ranking: Ranking) -> dict[str, list[float]]:
    """What each signal adds to each row's score."""
    signals = ranking.signals.items()
    return {
        name: (WEIGHTS[name] * one.astype(float)).tolist() for name, one in signals if one.any()
    }


def _admits(selection: Selection, serial: int, fact: Fact) -> bool:
    at = microseconds(fact.last_said_at)
    columns = {"kind": KIND_CODES["fact"], "address": address_of(serial), "at": at}
    return bool(selection.admits({name: np.array([one]) for name, one in columns.items()})[0])
