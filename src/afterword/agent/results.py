"""Lets a model read and search the results of its own conversation's tools, in pages."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from afterword.base import message_formats, validation
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError, NotFoundError
from afterword.kinds.threads import quoting
from afterword.kinds.threads.quoting import Quote
from afterword.operations.context import parsing
from afterword.operations.context.fitting import handle
from afterword.storage import addresses
from afterword.storage.tables import threads

_PAGE, _AROUND, _MATCHES, _MATCHES_IN_EACH = 3_000, 150, 8, 2


@dataclass(frozen=True, slots=True)
class Page:
    quotes: list[Quote]
    next_page: int | None


def read(
    scope: ScopeHandle, name: str | None, given: object, search: str | None, page: object
) -> Page:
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
        quotes = [_quote(wanted, start, stop)] if start < length else []
        return Page(quotes, number + 1 if stop < length else None)
    words = re.compile(re.escape(search.strip()), re.I)
    calls = [call for turn in parsing.turns(list(bodies.items())) for call in turn.calls]
    own = {call.reply_serial for call in calls if message_formats.is_own_tool(call.name)}
    asked = {call.reply_serial for call in calls if words.search(call.arguments)}

    def matches(serial: int, text: str) -> Iterator[Quote]:
        stop, most = 0, len(text) if given else _MATCHES_IN_EACH
        while most and (found := words.search(text, stop)):
            stop, most = min(found.end() + _AROUND, len(text)), most - 1
            yield _quote(serial, max(found.start() - _AROUND, 0), stop)
        if not stop and serial in asked:
            yield _quote(serial, 0, min(2 * _AROUND, len(text)))

    found = [one for at, text in results.items() if at not in own for one in matches(at, text)]
    has_more = len(found) > number * _MATCHES
    return Page(found[(number - 1) * _MATCHES :][:_MATCHES], number + 1 if has_more else None)


def _quote(serial: int, start: int, stop: int) -> Quote:
    return Quote(
        quoting.RESULT, [serial, start, stop], f"{handle(serial)} page {start // _PAGE + 1}: "
    )
