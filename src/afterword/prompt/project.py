"""Gathers for a coding agent: a project's notes and decisions, and what bears on a request."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from afterword.base.language.claims import content
from afterword.core import ScopeHandle
from afterword.kinds.facts import remembering
from afterword.kinds.facts.notes import DOCUMENT
from afterword.kinds.profile import indexing
from afterword.kinds.profile.entry import Entry
from afterword.operations.profile import Known
from afterword.prompt import exchanges
from afterword.prompt.exchanges import Exchange, Said
from afterword.prompt.lines import Candidate, Line, Section, Situation, quoting
from afterword.prompt.understand import Understanding
from afterword.prompt.vetting import Vetting
from afterword.reader.labels import ANSWER
from afterword.reader.reading import Reader
from afterword.recall import conversations, hits
from afterword.recall.hits import Ranked
from afterword.recall.request import Request
from afterword.records import Hit
from afterword.storage import addresses
from afterword.storage.tables import facts, threads
from afterword.storage.tables.timeline import Within
from afterword.storage.transaction import Transaction

_LONGEST_LINE, _LONGEST_REQUEST = 600, 240
# Older notes and decisions are left to recall.
_MOST_NOTES, _MOST_DECISIONS, _MOST_RECENT = 200, 30, 3
_SURE_DECISION, _PENDING, _MAY_RETRACT = 0.45, 0.4, 0.15
_MOST_RANKED, _MOST_FOUND, _MOST_EXCHANGES = 40, 8, 3
# What is added to every prompt must match nearly as well as the best hit does.
_SHARE_OF_BEST = 0.55
# An answer is more than a report of "done" if it adds this many words to its request. If the same
# is asked for again, its answer is a status that has passed, unless it adds the second number.
_NEWS, _EXPLANATION = 3, 12
_LATER = "A later word on the same thing"


def candidates(section: Section, found: Iterable[Hit], why: str) -> list[Candidate]:
    most = slice(0, 2 * _LONGEST_LINE)
    return [Candidate(quoting(section, hit, why, span=most)) for hit in found]


def notes(transaction: Transaction) -> list[Candidate]:
    """Return the scope's own facts that hold, the newest first."""
    serials = [row.serial for row in facts.newest(transaction, _MOST_NOTES, without=DOCUMENT)]
    holding = [one for one in remembering.read_all(transaction, serials) if one.status == "current"]
    holding.sort(key=lambda one: one.last_said_at, reverse=True)
    return candidates("notes", (hits.of_fact(one, 0.0) for one in holding), "A note on the project")


def decided(known: Known, vetting: Vetting) -> list[Candidate]:
    """Return the decisions and conventions that stand, word for word and the newest first."""
    found = [one for one in known.holding if _is_decision(one) and not one.fact]
    found.sort(key=lambda one: (one.at, one.message, one.start), reverse=True)
    standing = [one for one in found if not _is_reversed(known, one)][:_MOST_DECISIONS]
    return list(vetting.entries(standing, "The user settled it", "decisions"))


def _is_decision(entry: Entry) -> bool:
    return entry.topic == indexing.DECISION and entry.confidence >= _SURE_DECISION


def _is_reversed(known: Known, decision: Entry) -> bool:
    """Whether a later decision on the same thing says that it ends one. That one is told alone."""
    later = known.changes.after(decision, only_news=True)[:1]
    return any(_is_decision(one) and one.chances.get("ends", 0) >= _SURE_DECISION for one in later)


def recent(
    transaction: Transaction, thread: str | None, reader: Reader, vetting: Vetting
) -> Iterator[Candidate]:
    """Yield how the last conversation ended, and what it and those before it were for and left."""
    own = threads.find(transaction, thread) if thread else None
    within = Within(skip=(addresses.thread_serials(own.number),) if own else ())
    latest = islice(conversations.walk(transaction, within, newest_first=True), 4 * _MOST_RECENT)
    ends = (list(exchanges.backwards(transaction, one.serials)) for one in latest)
    for place, last in enumerate(islice(filter(None, ends), _MOST_RECENT)):
        work = [one for one in last if one.read.topic != "chat"] or last
        ending = last[: last.index(work[0]) + 1][-2:]
        lines = [
            (one, line)
            for one in last[:3]
            for said, earlier in ((one.request, ()), (one.answer, [ANSWER]))
            if said and (place or one not in ending)
            for line in _unfinished(said, reader, earlier)
        ]
        if not place:
            lines[:0] = [
                (one, _line("ending", said, "It ended the last conversation", most))
                for one in ending
                for said, most in ((one.request, _LONGEST_REQUEST), (one.answer, _LONGEST_LINE))
                if said
            ]
        if work[-1] not in ending or place:
            # Its first line says what it was for, without what was pasted below.
            asked, why = work[-1].request, "It began a recent conversation"
            span = slice(0, min(f"{asked.hit.text}\n".index("\n"), 160))
            lines.append((work[-1], quoting("ending", asked.hit, why, asked.serial, span)))
        for one, line in lines:
            if vetting.may_quote([one.read.serial], line.words):
                yield Candidate(line)


def _unfinished(said: Said, reader: Reader, earlier: Iterable[str]) -> Iterator[Line]:
    found = reader.read(said.hit.text, list(earlier)).sentences
    for one, following in zip(found, [*found[1:], *found[-1:]], strict=True):
        if one.flags["pending"] >= _PENDING:
            start, stop = one.span
            span = slice(start, following.span[1] if said.hit.text[stop - 1] == ":" else stop)
            why = "It was left unfinished"
            yield quoting("ending", said.hit, why, said.serial, span, setting="left open")


def bearing_on(
    scope: ScopeHandle, message: Understanding, where: Situation, known: Known
) -> list[Candidate]:
    """Return the best notes, and of the best exchanges what still helps."""
    ((text, reading),) = message.subjects.items()
    results = scope.search(
        Request(question=text, reading=reading, limit=_MOST_RANKED, explain=True, skip=where.skip)
    )
    vetting = Vetting(scope, known, replace(message, kind="coding request"), where, {})
    # A question about a time, or about earlier conversations, is answered whatever their words.
    is_dated = any("date" in (one.hit.explanation or ()) for one in results.ranked[:1])
    is_past = message.kind == "about the past"
    is_by_time = results.by_time is not None or results.vector is None or (is_dated and is_past)
    decisions = {one.message for one in known.holding if _is_decision(one)}
    ranked = vetting.worth_sending(results.ranked, is_by_time=is_by_time, settled=decisions)
    least = 0 if is_by_time else _SHARE_OF_BEST * max(map(hits.match, ranked), default=0)
    ranked = [one for one in ranked if hits.match(one) >= least][:_MOST_FOUND]
    found = list(vetting.recalled([one for one in ranked if one.hit.kind == "fact"], {}))
    told = {one.message for one in known.holding if one.confidence >= _SURE_DECISION}
    with scope.reading() as transaction:
        serials = (one.serial for one in ranked if one.hit.kind == "message")
        each = (exchanges.around(transaction, serial) for serial in serials)
        distinct = {one.read.serial: one for one in each if one}
        parts = (
            _lasting(transaction, one, text, is_past or one.read.serial in told)
            for one in distinct.values()
        )
        chosen = list(islice(filter(None, parts), _MOST_FOUND if is_by_time else _MOST_EXCHANGES))
    # If the room runs out, a later word on a subject has its place before an earlier one.
    for lines in sorted(chosen, key=lambda some: some[0].at or known.moment, reverse=True):
        found += _with_later_words(scope, vetting, lines)
    return found


def _lasting(
    transaction: Transaction, exchange: Exchange, asked: str, is_wanted: bool
) -> list[Line]:
    """Return an exchange's request with what came of it, or nothing if it was only a chore."""
    terms, answer = content(exchange.request.hit.text), exchange.answer
    is_same = bool(terms) and len(terms & content(asked)) >= 0.75 * len(terms | content(asked))
    why = "It worked where other commands had failed"
    lines = [
        _line("recalled", one, why, _LONGEST_LINE, "the command that worked")
        for one in exchange.commands(transaction)
    ]
    after = exchanges.following(transaction, exchange)
    is_corrected = bool(after and after.chance("retract", "ends") >= _MAY_RETRACT)
    least = _EXPLANATION if is_same and not is_corrected else _NEWS
    if answer and (exchange.news >= least or (is_wanted and exchange.news)):
        why = "It answered such a request"
        lines.append(_line("recalled", answer, why, _LONGEST_LINE * 2 // 3))
    if not (lines or is_wanted or (not is_same and not answer)):
        return []
    if lines and after and is_corrected:
        lines += _correction(after)
    request = _line("recalled", exchange.request, "It is like this request", _LONGEST_REQUEST)
    return [request, *lines]


def _correction(exchange: Exchange) -> list[Line]:
    said = filter(None, (exchange.request, exchange.answer))
    return [_line("recalled", one, _LATER, _LONGEST_LINE // 2) for one in said]


def _with_later_words(scope: ScopeHandle, vetting: Vetting, lines: list[Line]) -> list[Candidate]:
    """Make one candidate of an exchange's lines, unless one of them may not be sent."""
    ranked = [Ranked(one.hit, slice(None), one.source.serial) for one in lines if one.hit]
    needs = vetting.needed_by(ranked)
    if needs is None:
        return []
    later = {one.source.serial for one in needs if one.source.serial}
    later -= {one.source.serial for one in lines}
    with scope.reading() as transaction:
        # A retraction says that a fix failed, and the answer to it says what was done instead.
        each = filter(None, (exchanges.around(transaction, one) for one in sorted(later)))
        retractions = (one for one in each if one.chance("retract") >= _MAY_RETRACT)
        answers = [line for one in retractions for line in _correction(one)[1:]]
    first, *others = dict.fromkeys([*lines, *needs])
    return [
        Candidate(first, needs=tuple(others)),
        *(Candidate(one, needs=(first, *others)) for one in answers),
    ]


def _line(section: Section, said: Said, why: str, most: int, setting: str = "") -> Line:
    """Quote a message, by its two ends if it is long."""
    hit = said.hit
    if len(hit.text) > most:
        ends = f"{hit.text[: most * 2 // 3]} … {hit.text[-most // 3 :]}"
        hit = replace(hit, text=ends, excerpt=True)
    return quoting(section, hit, why, said.serial, setting=setting)
