"""Lets a model list and read a scope's conversations, and its own tools' results, in pages."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from itertools import islice

from afterword.base import message_formats, quotation, validation
from afterword.base.language.dates import find_phrases
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError, NotFoundError
from afterword.kinds.threads import log, quoting
from afterword.kinds.threads.own_tools import Recallable
from afterword.kinds.threads.quoting import Quote
from afterword.operations.context import fitting, parsing
from afterword.operations.context.fitting import handle
from afterword.recall import conversations
from afterword.recall.packing import day
from afterword.records import Message
from afterword.storage import addresses
from afterword.storage.rows import MessageRow
from afterword.storage.tables import threads, withheld
from afterword.storage.tables.timeline import Within

PAGE_SIZE, MOST_AROUND = 15, 20
_READING_BUDGET, _LONGEST_PERIOD = 3_000, 200
_PAGE, _AROUND, _MATCHES, _MATCHES_IN_EACH = 3_000, 150, 8, 2


@dataclass(frozen=True, slots=True)
class Listing:
    """A page of conversations, newest first. `next_page` is None on the last."""

    conversations: list[dict[str, object]]
    next_page: int | None
    quotes: list[Quote]


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Messages that follow each other, and whether their thread goes on beyond them."""

    messages: list[Message]
    has_earlier: bool
    has_later: bool
    quotes: list[Quote]


def list_conversations(scope: ScopeHandle, period: object, page: object) -> Listing:
    """List the conversations of a period, such as "last week", or of all time."""
    number = validation.count(page, "`page`", least=1)
    with scope.reading() as transaction:
        within = Within() if period is None else _within(period, datetime.now(transaction.zone))
        every = conversations.walk(transaction, within, newest_first=True)
        found = list(islice(every, (number - 1) * PAGE_SIZE, number * PAGE_SIZE + 1))
        firsts = threads.by_serials(transaction, [one.first_serial for one in found])
    ids = {row.serial: row.id for row in firsts}
    listed: list[dict[str, object]] = [
        {
            "thread": one.thread,
            "id": ids[one.first_serial],
            "first_at": one.first_at,
            "last_at": one.last_at,
            "message_count": len(one.serials),
            "opening": one.opening,
        }
        for one in found[:PAGE_SIZE]
    ]
    next_page = number + 1 if len(found) > PAGE_SIZE else None
    return Listing(listed, next_page, list(map(_quote, found[:PAGE_SIZE])))


def _quote(one: conversations.Conversation) -> Quote:
    size, first = len(one.serials), one.first_serial
    head = f"[{day(one.first_at)} {one.first_at:%H:%M}] {size} message{'s' * (size != 1)} from "
    numbers = [first]
    if one.opening_serial:
        numbers.append(addresses.place_of(one.opening_serial) - addresses.place_of(first))
    return Quote(quoting.LISTED, numbers, head)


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
    scope: ScopeHandle, asking_thread: str | None, thread: str, id: str, before: int, after: int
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
        fields = json.loads(row.body)
        text = message_formats.without_own_calls(fields, message_formats.view(fields)).text
        length = fitting.length_within(text, each, count)
        shown = text if length is None else quotation.ends(text, length)
        messages.append(replace(threads.to_message(row, zone), text=shown))
        quotes.append(Quote(quoting.READ, [row.serial] if length is None else [row.serial, length]))
    return Excerpt(messages, len(earlier) > wanted_before, len(later) > wanted_after, quotes)


@dataclass(frozen=True, slots=True)
class ResultPage:
    quotes: list[Quote]
    next_page: int | None


def read_results(
    scope: ScopeHandle, name: str | None, given: object, search: str | None, page: object
) -> ResultPage:
    """Read one result, or find some words in it or in all results and their calls."""
    number = validation.count(page, "`page`", least=1)
    if not (given or search):
        raise InvalidInputError("Give a `handle`, or words to `search` for.")
    if given and not re.fullmatch(r"#?[0-9]{1,6}", str(given).strip()):
        raise NotFoundError("There is no such handle.")
    with scope.reading() as transaction:
        if name is None or (thread := threads.find(transaction, name)) is None:
            raise InvalidInputError("This conversation is not recorded, so it has no results.")
        wanted = addresses.message_serial(thread.number, int(str(given or 0).strip(" #")))
        rows = (
            threads.by_serials(transaction, [wanted])
            if given
            else threads.in_order(transaction, thread.number)
        )
        bodies = {row.serial: json.loads(row.body) for row in rows}
    views = {at: message_formats.view(one) for at, one in bodies.items() if not quoting.quotes(one)}
    results = {
        at: one.text
        for at, one in views.items()
        if one.voice == "tool" or message_formats.answered(bodies[at])
    }
    if given and not results:
        raise NotFoundError("There is no such handle.")
    if not search:
        start, length = (number - 1) * _PAGE, len(results[wanted])
        # Pages overlap, so that a match is whole on the page where it begins.
        stop = min(start + _PAGE + 2 * _AROUND, length)
        quotes = [_quoted_result(wanted, start, stop)] if start < length else []
        return ResultPage(quotes, number + 1 if stop < length else None)
    words = re.compile(re.escape(search.strip()), re.I)
    calls = [call for turn in parsing.turns(list(bodies.items())) for call in turn.calls]
    own = {call.reply_serial for call in calls if message_formats.is_own_tool(call.name)}
    asked = {call.reply_serial for call in calls if words.search(call.arguments)}

    def matches(serial: int, text: str) -> Iterator[Quote]:
        stop, most = 0, len(text) if given else _MATCHES_IN_EACH
        while most and (found := words.search(text, stop)):
            stop, most = min(found.end() + _AROUND, len(text)), most - 1
            yield _quoted_result(serial, max(found.start() - _AROUND, 0), stop)
        if not stop and serial in asked:
            yield _quoted_result(serial, 0, min(2 * _AROUND, len(text)))

    found = [one for at, text in results.items() if at not in own for one in matches(at, text)]
    has_more = len(found) > number * _MATCHES
    return ResultPage(found[(number - 1) * _MATCHES :][:_MATCHES], number + 1 if has_more else None)


def _quoted_result(serial: int, start: int, stop: int) -> Quote:
    head = f"{handle(serial)} page {start // _PAGE + 1}: "
    return Quote(quoting.RESULT, [serial, start, stop], head)
