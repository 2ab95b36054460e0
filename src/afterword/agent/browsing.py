"""Lets a model list a scope's conversations and read around a message, as well as search."""

import json
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from itertools import islice

from afterword.base import message_formats, quotation, validation
from afterword.base.language.dates import find_phrases
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.kinds.threads import log, quoting
from afterword.kinds.threads.own_tools import Recallable
from afterword.kinds.threads.quoting import Quote
from afterword.operations.context import fitting
from afterword.recall import conversations
from afterword.recall.packing import day
from afterword.records import Message
from afterword.storage import addresses
from afterword.storage.rows import MessageRow
from afterword.storage.tables import threads, withheld
from afterword.storage.tables.timeline import Within

PAGE_SIZE, MOST_AROUND = 15, 20
_READING_BUDGET, _LONGEST_PERIOD = 3_000, 200


@dataclass(frozen=True, slots=True)
class Listed:
    """One conversation of a list. `id` is that of its first message."""

    thread: str
    id: str
    first_at: datetime
    last_at: datetime
    message_count: int
    opening: str


@dataclass(frozen=True, slots=True)
class Listing:
    """A page of conversations, newest first. `next_page` is None on the last."""

    conversations: list[Listed]
    next_page: int | None
    quotes: list[Quote]


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Messages that follow each other, and whether their thread goes on beyond them."""

    messages: list[Message]
    has_earlier: bool
    has_later: bool
    quotes: list[Quote]


def list_conversations(scope: ScopeHandle, period: object = None, page: object = 1) -> Listing:
    """List the conversations of a period, such as "last week", or of all time."""
    number = validation.count(page, "`page`", least=1)
    with scope.reading() as transaction:
        within = Within() if period is None else _within(period, datetime.now(transaction.zone))
        every = conversations.walk(transaction, within, newest_first=True)
        found = list(islice(every, (number - 1) * PAGE_SIZE, number * PAGE_SIZE + 1))
        firsts = threads.by_serials(transaction, [one.first_serial for one in found])
    ids = {row.serial: row.id for row in firsts}
    listed = [
        Listed(
            thread=one.thread,
            id=ids[one.first_serial],
            first_at=one.first_at,
            last_at=one.last_at,
            message_count=len(one.serials),
            opening=one.opening,
        )
        for one in found[:PAGE_SIZE]
    ]
    next_page = number + 1 if len(found) > PAGE_SIZE else None
    return Listing(listed, next_page, list(map(_quote, found[:PAGE_SIZE])))


def _quote(one: conversations.Conversation) -> Quote:
    size, first = len(one.serials), one.first_serial
    head = f"[{day(one.first_at)} {one.first_at:%H:%M}] {size} message{'s' * (size != 1)} from "
    opening = (
        [addresses.place_of(one.opening_serial) - addresses.place_of(first)]
        if one.opening_serial
        else []
    )
    return Quote(quoting.LISTED, [first, *opening], head)


def _within(period: object, now: datetime) -> Within:
    words = validation.text(period, "`period`")
    validation.within_limit(words, _LONGEST_PERIOD, "`period`")
    # A month or a year counts as a date only after a preposition.
    readings = (find_phrases(text, now, future=False) for text in (words, f"in {words}"))
    phrases = next(filter(None, readings), [])
    if len(phrases) != 1 or phrases[0].relation == "for":
        raise InvalidInputError(
            f"{validation.shown(words)} does not name one period. Write it in English, such as "
            f"'last week', 'since March' or '2027-03-01 to 2027-03-10'. Today is {now.date()}."
        )
    slack = timedelta(days=phrases[0].period.slack)

    def midnight(when: date | None, margin: timedelta) -> datetime | None:
        return datetime.combine(when, time(), now.tzinfo) + margin if when else None

    return Within(since=midnight(phrases[0].start, -slack), until=midnight(phrases[0].end, slack))


def read_around(
    scope: ScopeHandle,
    thread: object,
    id: object,
    before: object,
    after: object,
    *,
    asking_thread: str | None = None,
) -> Excerpt:
    """Read a message with its neighbours. Long ones are shortened to share one budget."""
    name = validation.name(thread, "`thread`")
    wanted_before = min(validation.count(before, "`before`"), MOST_AROUND)
    wanted_after = min(validation.count(after, "`after`"), MOST_AROUND)
    with scope.reading() as transaction:
        serial = log.serial_of(transaction, name, validation.name(id, "`id`"))
        aside, zone = threads.set_aside(threads.find(transaction, name)), transaction.zone
        aside += withheld.stretches(transaction) if name != asking_thread else ()
        recallable = Recallable(transaction)

        def is_shown(row: MessageRow) -> bool:
            view = message_formats.view(json.loads(row.body))
            is_said = view.role != "system" and recallable.text(row.serial, row.body, view).strip()
            return bool(is_said) and not addresses.is_within(row.serial, aside)

        preceding = filter(is_shown, threads.backwards_from(transaction, serial))
        earlier = list(islice(preceding, wanted_before + 1))
        last = addresses.thread_serials(addresses.thread_of(serial))[1]
        following = filter(is_shown, threads.between(transaction, serial + 1, last))
        later = list(islice(following, wanted_after + 1))
        middle = filter(is_shown, threads.by_serials(transaction, [serial]))
    rows = [*reversed(earlier[:wanted_before]), *middle, *later[:wanted_after]]
    each, count = _READING_BUDGET // max(len(rows), 1), scope.core.count_tokens
    messages, quotes = [], []
    for row in rows:
        text = message_formats.without_own_calls(
            fields := json.loads(row.body), message_formats.view(fields)
        ).text
        length = fitting.length_within(text, each, count)
        shown = text if length is None else quotation.ends(text, length)
        messages.append(replace(threads.to_message(row, zone), text=shown))
        quotes.append(Quote(quoting.READ, [row.serial] if length is None else [row.serial, length]))
    return Excerpt(messages, len(earlier) > wanted_before, len(later) > wanted_after, quotes)
