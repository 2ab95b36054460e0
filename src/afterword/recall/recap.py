"""Answers a question about the conversations with messages from all over each of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain, islice, zip_longest
from typing import Literal, TypeVar, get_args

from afterword.base.language.dates import find_phrases, vocabulary
from afterword.reader.reading import Reading
from afterword.recall import conversations
from afterword.recall.conversations import FEWEST_TELLING_WORDS, Conversation
from afterword.recall.hits import Scored
from afterword.recall.question import Question
from afterword.recall.request import Request
from afterword.storage.addresses import VOICE_CODES, address_of, is_within, serial_of
from afterword.storage.rows import PassageRow
from afterword.storage.tables import passages, statements, timeline
from afterword.storage.tables.timeline import Within
from afterword.storage.transaction import Transaction

Item = TypeVar("Item")
Span = Literal["last", "first", "several", "saved"]

# How many conversations without a subject, such as a greeting, "last time" may look past.
_MOST_PASSED_OVER, _OPENING_MESSAGES = 3, 20
# Of a long conversation, this many runs of messages are read for each hit that it may give.
_RUNS_PER_HIT, _RUN = 3, 4
# From the first chance a question gets the conversations too, and from the others only those.
_MAY_BE_RECAP, _LIKELY_RECAP, _SURELY_RECAP = 0.3, 0.75, 0.8
_COUNT = re.compile(rf"\b(?:{vocabulary.NUMBER})\b", re.I)


@dataclass(frozen=True, slots=True)
class Recap:
    """Which conversations are asked for, among those of any period that the question names.

    The span "saved" asks for the latest facts instead.
    """

    span: Span
    # How many, if the span is the last or the first.
    count: int = 1
    # If not, the question may have a subject after all, and is searched for as well.
    is_sure: bool = True


def recap_asked(question: str, reading: Reading) -> Recap | None:
    """Return what a question with no subject, such as "Where did we leave off?", asks for."""
    chances: dict[Span, float] = {one: reading.kinds[one] for one in get_args(Span)}
    if (chance := sum(chances.values())) < _MAY_BE_RECAP:
        return None
    span, count = max(chances, key=chances.__getitem__), 1
    dates = [one.span for one in find_phrases(question, datetime.now(UTC), future=False)]
    for match in _COUNT.finditer(question):
        number = vocabulary.number(match[0])
        if number > 1 and not is_within(match.start(), dates):
            span, count = "last" if span == "several" else span, number
    # A period, or a wish for what was saved, leaves little for a search to find.
    is_sure = chance >= (_LIKELY_RECAP if dates else _SURELY_RECAP) or reading.kind == "saved"
    return Recap(span, count, is_sure)


def scored(
    source: Transaction, recap: Recap, question: Question, within: Within, request: Request
) -> list[Scored]:
    """The messages of the conversations asked for, in an order of which any start covers them."""
    chosen = _conversations(source, recap, question.periods, within, request.limit)
    each = -(-request.limit // max(len(chosen), 1))
    queues = [_most_telling_first(source, one, each) for one in chosen]
    rows = [row for turn in zip_longest(*queues) for row in turn if row is not None]
    return [
        Scored(
            best=slice(row.start, row.stop),
            serial=serial_of(row.address),
            score=1.0,
            relevant=True,
            explanation={"recap": 1.0} if request.explain else None,
            fact=None,
        )
        for row in rows
    ]


def beside(searched: Sequence[Scored], told: Sequence[Scored], limit: int) -> list[Scored]:
    """For a question that may be either: the best of its search, and then the conversations."""
    leading = searched[: max(limit // 3, 1)]
    taken = {one.serial for one in leading}
    score = min((one.score for one in leading), default=1.0)
    following = [
        one._replace(score=score, explanation=one.explanation and {"recap": score})
        for one in told
        if one.serial not in taken
    ]
    return [*leading, *following]


def _conversations(
    source: Transaction,
    recap: Recap,
    periods: Sequence[tuple[datetime, datetime]],
    within: Within,
    limit: int,
) -> list[Conversation]:
    newest_first = recap.span != "first"
    parts = [_during(within, *period) for period in sorted(periods, reverse=newest_first)]
    found: Iterator[Conversation] = chain.from_iterable(
        conversations.walk(source, part, newest_first=newest_first) for part in parts or [within]
    )
    if recap.span == "several" or (periods and (recap.span, recap.count) == ("last", 1)):
        return list(islice(found, limit))
    if not periods and newest_first:
        found = (one for one in found if not _is_under_way(source, one, within))
    chosen: dict[Conversation, bool] = {}
    for one in islice(found, min(recap.count, limit) + _MOST_PASSED_OVER):
        chosen[one] = _has_subject(source, one)
        if sum(chosen.values()) == recap.count:
            break
    return sorted(chosen, key=chosen.__getitem__, reverse=True)


def _during(within: Within, start: datetime, end: datetime) -> Within:
    since, until = max(start, within.since or start), min(end, within.until or end)
    return replace(within, since=since, until=until)


def _is_under_way(source: Transaction, conversation: Conversation, within: Within) -> bool:
    """Whether it goes on in skipped messages, which are the turns that the caller has in view."""
    if not within.skip:
        return False
    unskipped = Within(open_threads=within.open_threads)
    onward = timeline.along_thread(source, unskipped, conversation.last_serial, backwards=False)
    following = next(islice(onward, 1, None), None)
    return (
        following is not None
        and is_within(following.serial, within.skip)
        and following.at - conversation.last_at <= conversations.PAUSE
    )


def _has_subject(source: Transaction, conversation: Conversation) -> bool:
    """Whether a conversation is more than a greeting or a "What did we talk about?"."""
    read = statements.wholes(source, conversation.serials[:_OPENING_MESSAGES]).values()
    return any(one.topic not in ("chat", *get_args(Span)) for one in read)


def _most_telling_first(
    source: Transaction, conversation: Conversation, wanted: int
) -> list[PassageRow]:
    """The user's messages from both ends and the middle, with the assistant's after them."""
    serials = conversation.serials
    runs = [serials[start : start + _RUN] for start in range(0, len(serials), _RUN)]
    stride = max(len(runs) // (_RUNS_PER_HIT * wanted), 1)
    sampled = chain(*runs[::stride], serials[-_RUN:])
    rows = passages.candidates(source, set(map(address_of, sampled)))
    asked = [row for row in rows if row.voice == VOICE_CODES["user"]]
    telling = list(_spread([row for row in asked if row.length >= FEWEST_TELLING_WORDS]))
    brief = [row for row in asked if row.length < FEWEST_TELLING_WORDS]
    replies = list(_spread([row for row in rows if row.voice == VOICE_CODES["assistant"]][::-1]))
    # The last reply says where things were left, so it does not wait for all the questions.
    return [*telling[:3], *replies[:1], *telling[3:], *replies[1:], *brief]


def _spread(items: Sequence[Item]) -> Iterator[Item]:
    """The first, the last, the middle, and then the middles of what is left between them."""
    yield from items[:1]
    yield from items[1:][-1:]
    gaps = [(0, len(items) - 1)]
    for low, high in gaps:
        if high - low > 1:
            middle = (low + high) // 2
            yield items[middle]
            gaps += [(low, middle), (middle, high)]
