"""Gathers for a coding agent: a project's notes and decisions, and what bears on a request."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from afterword.base import message_formats
from afterword.core import ScopeHandle
from afterword.kinds.facts import remembering
from afterword.kinds.profile import indexing
from afterword.operations.profile import Known
from afterword.prompt.candidates import Candidate, Situation
from afterword.prompt.lines import Section, quoting
from afterword.prompt.understand import Understanding
from afterword.prompt.vetting import Vetting, is_speech
from afterword.reader.reading import Reader
from afterword.recall import conversations, hits
from afterword.recall.request import KINDS, Request
from afterword.records import Hit
from afterword.storage import addresses
from afterword.storage.tables import facts, threads
from afterword.storage.tables.timeline import Within
from afterword.storage.transaction import Transaction

_LONGEST_LINE = 600
# Older notes and decisions are left to recall.
_MOST_NOTES, _MOST_DECISIONS, _READ_FOR_THE_ENDING = 200, 30, 200
_SURE_DECISION = 0.5
_MOST_RANKED, _MOST_FOUND, _MOST_ANSWERED, _LONGEST_TURN = 40, 6, 2, 150
# What is added to every prompt must match nearly as well as the best hit does.
_SHARE_OF_BEST = 0.4


def candidates(section: Section, found: Iterable[Hit], why: str) -> list[Candidate]:
    most = slice(0, 2 * _LONGEST_LINE)
    return [Candidate(quoting(section, hit, why, span=most)) for hit in found]


def notes(transaction: Transaction) -> list[Candidate]:
    """Return the scope's own facts that hold, the newest first."""
    serials = [row.serial for row in facts.newest(transaction, _MOST_NOTES)]
    holding = [one for one in remembering.read_all(transaction, serials) if one.status == "current"]
    holding.sort(key=lambda one: one.last_said_at, reverse=True)
    return candidates("notes", (hits.of_fact(one, 0.0) for one in holding), "A note on the project")


def decided(known: Known, vetting: Vetting) -> list[Candidate]:
    """Return the user's latest decisions and conventions, word for word and the newest first."""
    found = [
        one
        for one in known.holding
        if one.topic == indexing.DECISION and one.confidence >= _SURE_DECISION and not one.fact
    ]
    found.sort(key=lambda one: (one.at, one.message, one.start), reverse=True)
    return list(vetting.entries(found[:_MOST_DECISIONS], "The user settled it", "decisions"))


def ending(transaction: Transaction, thread: str | None, reader: Reader) -> list[Candidate]:
    """Return the last exchange of the latest other conversation, from its end backwards."""
    own = threads.find(transaction, thread) if thread else None
    within = Within(skip=(addresses.thread_serials(own.number),) if own else ())
    if not (found := conversations.latest(transaction, 1, within)):
        return []
    last: list[Hit] = []
    serials = found[0].serials[-_READ_FOR_THE_ENDING:]
    for hit in filter(is_speech, _newest_first(transaction, serials)):
        if hit.role == "user" or not last or last[-1].role == "user":
            last.append(hit)
        # "Yes, go ahead" does not say what was being done, so the exchange before it is added.
        if len(last) > 3 or (hit.role == "user" and reader.read(hit.text).kind != "chat"):
            break
    shown = [_two_ends(hit, _LONGEST_LINE // (2 if place else 1)) for place, hit in enumerate(last)]
    lines = [one.line for one in candidates("ending", shown, "It ended the last conversation")]
    # Messages may share their time, so their order goes with them.
    return [
        Candidate(replace(one, source=replace(one.source, serial=len(lines) - place)))
        for place, one in enumerate(lines)
    ]


def bearing_on(
    scope: ScopeHandle, message: Understanding, where: Situation, known: Known
) -> list[Candidate]:
    """Return the best hits, and after an earlier request the answer that it got."""
    ((text, reading),) = message.subjects.items()
    results = scope.search(
        Request(
            question=text,
            reading=reading,
            limit=_MOST_RANKED,
            kinds=KINDS,
            floor=True,
            explain=True,
            at=None,
            skip=where.skip,
        )
    )
    vetting = Vetting(scope, known, replace(message, kind="coding request"), where, {})
    # A question about a time, or about earlier conversations, is answered whatever their words.
    is_dated = any("date" in (one.hit.explanation or ()) for one in results.ranked[:1])
    is_by_time = (
        results.by_time is not None
        or results.vector is None
        or (is_dated and message.kind == "about the past")
    )
    ranked = vetting.worth_sending(results.ranked, is_by_time=is_by_time)
    least = 0 if is_by_time else _SHARE_OF_BEST * max(map(hits.match, ranked), default=0)
    ranked = [one for one in ranked if is_speech(one.hit) and hits.match(one) >= least]
    found: dict[str, Candidate] = {}
    for place, one in enumerate(vetting.recalled(ranked[:_MOST_FOUND], {})):
        found.setdefault(one.line.words.casefold(), one)
        if one.line.hit and one.line.hit.role == "user" and place < _MOST_ANSWERED:
            with scope.reading() as transaction:
                answers = [
                    _two_ends(hit, _LONGEST_LINE)
                    for hit in _answer(transaction, one.line.source.serial)
                ]
            for answer in candidates("recalled", answers, "It answered such a request"):
                found.setdefault(answer.line.words.casefold(), replace(answer, needs=one.needs))
    return list(found.values())


def _answer(transaction: Transaction, asked: int) -> list[Hit]:
    """Return the model's last words before the user spoke again, if it said any."""
    last = addresses.thread_serials(addresses.thread_of(asked))[1]
    later = threads.serials_between(transaction, asked + 1, last, _LONGEST_TURN)
    said = reversed(list(_newest_first(transaction, later)))
    return list(takewhile(lambda hit: hit.role != "user", filter(is_speech, said)))[-1:]


def _two_ends(hit: Hit, most: int) -> Hit:
    if len(hit.text) <= most:
        return hit
    return replace(hit, text=f"{hit.text[: most // 2]} … {hit.text[-most // 2 :]}", excerpt=True)


def _newest_first(transaction: Transaction, serials: Sequence[int]) -> Iterator[Hit]:
    """Yield those of these messages that are not withheld. A tool's result has a tool's role."""
    rows = threads.not_withheld(transaction, threads.by_serials(transaction, serials))
    zone = transaction.zone
    for row in sorted(rows, key=lambda row: (row.at, row.serial), reverse=True):
        said = message_formats.without_own_calls(
            fields := json.loads(row.body), message_formats.view(fields)
        )
        yield Hit(
            kind="message",
            id=row.id,
            text=said.text,
            at=row.at.astimezone(zone),
            score=0.0,
            scope=transaction.key.labels,
            thread=row.thread_name,
            role=said.voice,
            name=said.name,
        )
