"""Gathers for a coding agent: a project's notes and decisions, and what bears on a request."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile

from afterword.base import message_formats
from afterword.core import ScopeHandle
from afterword.kinds.facts import remembering
from afterword.prompt import decisions, wording
from afterword.prompt.gather import Candidate
from afterword.prompt.lines import Section, quoting
from afterword.recall import conversations, hits
from afterword.recall.hits import Ranked
from afterword.recall.request import KINDS, Request
from afterword.records import Hit
from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.tables import facts, threads, timeline
from afterword.storage.tables.timeline import Within
from afterword.storage.transaction import Transaction

_LONGEST_LINE = 600
# Older notes and decisions are left to recall.
_MOST_NOTES, _MOST_DECISIONS, _READ_FOR_DECISIONS, _READ_FOR_THE_ENDING = 200, 30, 4_000, 200
_MOST_RANKED, _MOST_FOUND, _MOST_ANSWERED, _LONGEST_TURN = 40, 6, 2, 150
# Recall's own floor suits a question, where a near miss costs little. What is added to every prompt
# needs this much from its own words and meaning, and this share of what the best hit has.
_LEAST_EVIDENCE, _SHARE_OF_BEST = {"message": 0.85, "fact": 0.65}, 0.4


def candidates(section: Section, found: Iterable[Hit], why: str) -> list[Candidate]:
    most = slice(0, 2 * _LONGEST_LINE)
    return [Candidate(quoting(section, hit, why, span=most)) for hit in found]


def notes(transaction: Transaction) -> list[Candidate]:
    """Return the scope's own facts that hold, the newest first."""
    serials = [row.serial for row in facts.newest(transaction, _MOST_NOTES)]
    holding = [one for one in remembering.read_all(transaction, serials) if one.status == "current"]
    holding.sort(key=lambda one: one.last_said_at, reverse=True)
    return candidates("notes", (hits.of_fact(one, 0.0) for one in holding), "A note on the project")


def decided(transaction: Transaction) -> list[Candidate]:
    """Return the user's latest decisions and conventions, word for word and the newest first."""
    recent = islice(timeline.by_time(transaction, Within(), backwards=True), _READ_FOR_DECISIONS)
    found = (
        replace(hit, text=sentence, excerpt=sentence != hit.text.strip())
        for hit in _newest_first(transaction, [one.serial for one in recent])
        if hit.role == "user"
        for sentence in decisions.settled_in(hit.text)
    )
    return candidates("decisions", islice(found, _MOST_DECISIONS), "The user settled it")


def ending(transaction: Transaction, thread: str | None) -> list[Candidate]:
    """Return the last exchange of the latest other conversation, from its end backwards."""
    own = threads.find(transaction, thread) if thread else None
    within = Within(skip=(addresses.thread_serials(own.number),) if own else ())
    if not (found := conversations.latest(transaction, 1, within)):
        return []
    last: list[Hit] = []
    for hit in filter(
        wording.is_speech, _newest_first(transaction, found[0].serials[-_READ_FOR_THE_ENDING:])
    ):
        if hit.role == "user" or not last or last[-1].role == "user":
            last.append(hit)
        # "Yes, go ahead" does not say what was being done, so the exchange before it is added.
        if len(last) > 3 or (hit.role == "user" and wording.says_something(hit.text)):
            break
    shown = [_two_ends(hit, _LONGEST_LINE // (2 if place else 1)) for place, hit in enumerate(last)]
    lines = [one.line for one in candidates("ending", shown, "It ended the last conversation")]
    # Messages may share their time, so their order goes with them.
    return [
        Candidate(replace(one, source=replace(one.source, serial=len(lines) - place)))
        for place, one in enumerate(lines)
    ]


def bearing_on(scope: ScopeHandle, request: str, skip: tuple[Stretch, ...]) -> list[Candidate]:
    """Return the best hits, and after an earlier request the answer that it got."""
    results = scope.search(
        Request(
            question=request,
            limit=_MOST_RANKED,
            kinds=KINDS,
            floor=True,
            explain=True,
            at=None,
            skip=skip,
        )
    )
    ranked = [one for one in results.ranked if wording.is_speech(one.hit)]
    ranked = [one for one in ranked if wording.says_something(one.hit.text[one.best])]
    # A question about a time, or about earlier conversations, is answered whatever their words.
    if results.by_time is None and results.vector is not None:
        least = _SHARE_OF_BEST * max(map(_evidence, ranked), default=0)
        ranked = [
            one for one in ranked if _evidence(one) >= max(_LEAST_EVIDENCE[one.hit.kind], least)
        ]
    found: dict[str, Hit] = {}
    with scope.reading() as transaction:
        for place, one in enumerate(ranked[:_MOST_FOUND]):
            is_long = len(one.hit.text) > _LONGEST_LINE
            hit = (
                replace(one.hit, text=one.hit.text[one.best], excerpt=True) if is_long else one.hit
            )
            found.setdefault(hit.text.casefold(), hit)
            if one.hit.role == "user" and place < _MOST_ANSWERED:
                for answer in _answer(transaction, one.serial):
                    found.setdefault(answer.text.casefold(), _two_ends(answer, _LONGEST_LINE))
    return candidates("recalled", found.values(), "It bears on the request")


def _evidence(one: Ranked) -> float:
    shares = one.hit.explanation or {}
    return sum(max(shares.get(signal, 0), 0) for signal in ("meaning", "words", "date"))


def _answer(transaction: Transaction, asked: int) -> list[Hit]:
    """Return the model's last words before the user spoke again, if it said any."""
    last = addresses.thread_serials(addresses.thread_of(asked))[1]
    later = threads.serials_between(transaction, asked + 1, last, _LONGEST_TURN)
    said = reversed(list(_newest_first(transaction, later)))
    return list(takewhile(lambda hit: hit.role != "user", filter(wording.is_speech, said)))[-1:]


def _two_ends(hit: Hit, most: int) -> Hit:
    if len(hit.text) <= most:
        return hit
    return replace(hit, text=f"{hit.text[: most // 2]} … {hit.text[-most // 2 :]}", excerpt=True)


def _newest_first(transaction: Transaction, serials: Sequence[int]) -> Iterator[Hit]:
    """Yield those of these messages that are not withheld. A tool's result has a tool's role."""
    rows = threads.not_withheld(transaction, threads.by_serials(transaction, serials))
    zone = transaction.zone
    for row in sorted(rows, key=lambda row: (row.at, row.serial), reverse=True):
        said = message_formats.view(json.loads(row.body))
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
