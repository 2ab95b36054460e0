"""Results of the memory tools, which hold references and are given their words when they are read.

A result passes through the caller's hands as text, so each of its lines ends in its reference:

    id 3f9a [Mon 1 Mar 2027] fact: Keeps bees [^f-4.31.40213]

That is a letter for the kind of line, the numbers that find its words, the length of its head, and
a checksum. Only the head and the reference are stored, so a removal has nothing to chase. A line
gets its words back only if its source still gives the same checksum.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, TypeVar

from afterword.base import message_formats, quotation
from afterword.base.message_formats import Incoming
from afterword.base.quotation import HEADING
from afterword.recall import conversations, hits, packing
from afterword.recall.said import Messages, Said
from afterword.storage import addresses
from afterword.storage.rows import MessageRow
from afterword.storage.tables import facts, threads, withheld
from afterword.storage.transaction import Transaction

Json = TypeVar("Json")

# What stands for a whole result once its exchange is over, and for the words of one line.
BLANK = "[Recalled memories, which are not kept. Search again if they are needed.]"
MISSING = "[Not available. Search again if it is needed.]"
# The kinds of line. The numbers of each begin with its source's serial.
FACT = "f"  # then the span of an excerpt
HIT = "m"  # likewise
READ = "r"  # then the length to which it is shortened
RESULT = "t"  # then the span of a tool's result
LISTED = "c"  # then how much later its opening message comes

# A caller may put words around a result, or write it as JSON, which escapes its line breaks.
_RESULT = re.compile(rf"(<memory>(\n|\\n){re.escape(HEADING)})(.*?)(</memory>|\Z)", re.S)
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\.")
_NEXT_LINE = re.compile(r"\n(?!  )")
_REFERENCE = re.compile(r" \[\^([fmrct])(-?[0-9]{1,15}(?:\.[0-9]{1,8}){2,4})\]\Z")
_PLAIN_NAME = re.compile(r"[\w:@./-]+")


@dataclass(frozen=True, slots=True)
class Quote:
    """One line of a result, without its words."""

    kind: str
    numbers: Sequence[int]
    # What must stay as it was first shown, such as a fact's status. It holds nobody's words.
    head: str = ""
    checksum: int = 0

    @property
    def reference(self) -> str:
        numbers = (*self.numbers, len(self.head), self.checksum)
        return f"[^{self.kind}{'.'.join(map(str, numbers))}]"

    @property
    def bare(self) -> str:
        return f"{self.head}{MISSING} {self.reference}"


def _checksum(line: str) -> int:
    """Tell whether a line has changed. It is too short to confirm a guess at what it said."""
    return zlib.crc32(line.encode(errors="surrogatepass")) & 0xFFFF


def _split(line: str) -> tuple[str, Quote | None]:
    """Part a line from its reference. One that was cut short has none."""
    if not (match := _REFERENCE.search(line)):
        return line, None
    *numbers, length, checksum = map(int, match[2].split("."))
    text = line[: match.start()]
    return text, Quote(match[1], numbers, text[:length], checksum)


def _lines(result: re.Match[str]) -> list[str]:
    def unescaped(escape: re.Match[str]) -> str:
        with suppress(ValueError):
            return str(json.loads(f'"{escape[0]}"'))
        return escape[0][1:]

    inside = result[3] if result[2] == "\n" else _ESCAPE.sub(unescaped, result[3])
    return _NEXT_LINE.split(inside.strip("\n"))


def _in_results(value: Any, change: Callable[[re.Match[str]], str]) -> Any:
    if isinstance(value, dict):
        return {key: _in_results(inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [_in_results(inner, change) for inner in value]
    return _RESULT.sub(change, value) if isinstance(value, str) and HEADING in value else value


def _in_lines(value: Json, change: Callable[[str, Quote], str]) -> Json:
    """Change each line of the results in a JSON value. What has no reference is left out."""

    def changed(result: re.Match[str]) -> str:
        parts = list(map(_split, lines := _lines(result)))
        if not any(quote for _, quote in parts):
            return BLANK
        new = [change(text, quote) if quote else MISSING for text, quote in parts]
        if new == lines:
            return result[0]
        inside = "\n".join(["", *new, ""])
        inside = inside if result[2] == "\n" else json.dumps(inside, ensure_ascii=False)[1:-1]
        return result[1] + inside + result[4]

    rewritten: Json = _in_results(value, changed)
    return rewritten


def blanked(value: Json) -> Json:
    """Return a JSON value with `BLANK` in place of each result."""
    rewritten: Json = _in_results(value, lambda _: BLANK)
    return rewritten


def referenced(value: Json) -> Json:
    """Return a JSON value as it is stored, with its results' references and none of their words."""

    def stored(text: str, quote: Quote) -> str:
        # To render a line that the caller has changed would undo what may be a redaction.
        is_whole = text == quote.head + MISSING or _checksum(text) == quote.checksum
        return quote.bare if is_whole else MISSING

    return _in_lines(value, stored)


def missing(texts: Iterable[str]) -> set[str]:
    """Return the references whose words are not available in these rendered results."""
    found = (result for text in texts if MISSING in text for result in _RESULT.finditer(text))
    parts = (_split(line) for result in found for line in _lines(result))
    return {one.reference for text, one in parts if one and text == one.head + MISSING}


def is_of_fact(reference: str) -> bool:
    return reference.startswith(f"[^{FACT}")


def quotes(fields: Mapping[str, Any]) -> bool:
    """Whether a message is a tool's, or has a tool's part, with a result in it."""
    return bool(message_formats.answered(fields)) and blanked(fields) != fields


def storable(message: Incoming) -> Incoming:
    if HEADING not in message.body or not quotes(fields := json.loads(message.body)):
        return message
    stored = message_formats.accept(referenced(fields))
    return replace(stored, shape=message.shape, at=message.at, metadata=message.metadata)


def address(id: str, thread: str | None = None) -> str:
    """Names that callers chose are quoted unless they are plain, so none can pass for a line."""

    def shown(name: str) -> str:
        is_plain = _PLAIN_NAME.fullmatch(name)
        return name if is_plain else json.dumps(name, ensure_ascii=not name.isprintable())

    return f"thread {shown(thread)} id {shown(id)}" if thread else f"id {shown(id)}"


class Sources:
    """What the results in one thread may quote now: all that it could find by a search."""

    def __init__(self, transaction: Transaction, thread: str | None) -> None:
        self._transaction, self._thread = transaction, thread

    @cached_property
    def _messages(self) -> Messages:
        return Messages(self._transaction)

    @cached_property
    def _hidden(self) -> Sequence[addresses.Stretch]:
        own = threads.find(self._transaction, self._thread) if self._thread else None
        return withheld.stretches(self._transaction, but_for=[own.number] if own else [])

    def result(self, wanted: Iterable[Quote]) -> str:
        """Write a new result. It is empty if none of its sources is there any more."""
        lines = [
            f"{text} {replace(quote, checksum=_checksum(text)).reference}"
            for quote in wanted
            if (text := next(self._readings(quote), None))
        ]
        return quotation.tagged("memory", HEADING, "\n".join(lines)) if lines else ""

    def rendered(self, value: Json) -> Json:
        """Give the results in a JSON value their words, and take away those that have gone."""

        def current(text: str, quote: Quote) -> str:
            for now in self._readings(quote):
                if _checksum(now) == quote.checksum:
                    return f"{now if text == quote.head + MISSING else text} {quote.reference}"
            return quote.bare

        return _in_lines(value, current)

    def _readings(self, quote: Quote) -> Iterator[str]:
        """Yield the line as each source with its serial gives it. Scopes share facts' serials."""
        serial, *more = quote.numbers
        span = slice(*more) if len(more) == 2 else slice(None)
        found = []
        if quote.kind == FACT:
            found = [
                packing.indented(row.text[span])
                for owner in self._transaction.visible()
                for row in facts.by_serials(owner, [serial])
                if row.state == "active" and quote.head.startswith(f"{address(row.id)} ")
            ]
        elif (said := self._said(serial)) is None:
            return
        elif quote.kind == RESULT:
            found = [packing.indented(said.view.text[span])]
        elif quote.kind == LISTED:
            if opening := self._said(addresses.neighbour(serial, sum(more))):
                words = conversations.opening_words(opening.view.text) if more else ""
                found = [f"{address(said.row.id, said.row.thread_name)} | {words}"]
        else:
            hit = hits.of_message(said, self._messages.labels, self._messages.zone)
            if more and quote.kind == READ:
                hit = replace(hit, text=quotation.ends(hit.text, more[0]))
            elif more:
                hit = replace(hit, text=hit.text[span], excerpt=True)
            thread = hit.thread if quote.kind == HIT else None
            found = [f"{address(hit.id, thread)} {packing.line(hit)}"]
        yield from (quotation.inert("memory", quote.head + one) for one in found)

    def _said(self, serial: int) -> Said | None:
        is_hidden = addresses.is_within(serial, self._hidden)
        return None if is_hidden else self._messages.read([serial]).get(serial)


def shown(transaction: Transaction, rows: Iterable[MessageRow]) -> list[MessageRow]:
    """Return one thread's rows as they are read. Only its last exchange's results have words."""
    rows = list(rows)
    bodies = {row.serial: json.loads(row.body) for row in rows if HEADING in row.body}
    if not (bodies := {serial: one for serial, one in bodies.items() if quotes(one)}):
        return rows
    # Only a message of the user's after the first result can end its exchange.
    first, last = min(bodies), addresses.thread_serials(rows[0].thread)[1]
    later = takewhile(lambda row: row.serial > first, threads.backwards_from(transaction, last))
    users = (
        row.serial for row in later if message_formats.view(json.loads(row.body)).voice == "user"
    )
    asked, sources = next(users, 0), Sources(transaction, rows[0].thread_name)
    new = {at: blanked(one) if at < asked else sources.rendered(one) for at, one in bodies.items()}
    return [
        row._replace(body=json.dumps(new[row.serial])) if row.serial in new else row for row in rows
    ]
