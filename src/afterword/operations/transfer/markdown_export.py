"""Writes a scope as Markdown, for a person to read. Nothing in a memory can act as markup."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby

from afterword.base import message_formats
from afterword.kinds.facts import remembering
from afterword.kinds.instructions.feedback import part_names
from afterword.kinds.instructions.versions import Part
from afterword.kinds.store.writing import is_live
from afterword.kinds.threads import quoting
from afterword.operations.transfer.sections import HOLDS_WITHHELD
from afterword.recall.packing import day, notes
from afterword.records import Fact, as_text
from afterword.storage import addresses
from afterword.storage.tables import episodes, items, threads, withheld
from afterword.storage.transaction import Transaction

_MARKUP = re.compile(
    r"(?P<code>(?<!`)`[^`\n]+`(?!`))|[\\`*<|~]|\](?=[(:])"
    r"|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|#(?=#* *$)"
    # A list's marker stays only before a word, since anything else could open a block inside it.
    r"|^[ \t]*(?:[#>=]|(?:-(?!\w)|(?:\+|\d{1,9}[.)])(?!\S))(?! [^\W\d_]))",
    re.M,
)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# A part of the page, and the number of memories that it shows.
Block = tuple[str, int]


def blocks(transaction: Transaction) -> Iterator[Block]:
    """Yield the part of the page that shows one scope's own memories."""
    labels = transaction.key.labels
    yield f"# {_inline(' / '.join(labels)) if labels else 'The root scope'}", 0
    if withheld.stretches(transaction):
        yield HOLDS_WITHHELD, 0
    now = datetime.now(UTC)
    every = remembering.listing(transaction, now, None, None)
    own = [fact for fact in every if fact.scope == labels]
    holding = ("current", "upcoming")
    sections = {
        "Facts": (_fact(one) for one in own if one.status in holding),
        "Facts that are not in use": (_fact(one) for one in own if one.status not in holding),
        "Instructions": _instructions(transaction),
        "Episodes": _episodes(transaction),
        "Stored values": _items(transaction, now),
        "Conversations": _conversations(transaction),
    }
    for heading, section in sections.items():
        for place, block in enumerate(section):
            if not place:
                yield f"## {heading}", 0
            yield block


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def _escaped(text: str) -> str:
    """Escape whatever could be markup, except for code between backticks, which is inert."""
    return _MARKUP.sub(
        lambda match: match["code"] or f"{match[0][:-1]}\\{match[0][-1]}", _printable(text)
    )


def _inline(text: str) -> str:
    return _escaped(" ".join(text.split()))


def _literal(text: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}\n{_printable(text)}\n{fence}"


def _paragraphs(text: str) -> str:
    """Return prose with its line breaks kept, or a literal block if the text holds code."""
    if re.search(r"^(?:```|    |\t)", text, re.M):
        return _literal(text.strip("\n"))
    return re.sub(r"(?<=\S)\n(?=[^\n])", "  \n", _escaped(text.strip()))


def _entry(text: str) -> str:
    return "- " + text.replace("\n", "\n  ")


def _fact(fact: Fact) -> Block:
    remarks = [day(fact.at), *notes(fact.status, fact.valid_from, fact.valid_until)]
    remarks += ["pinned"] * fact.pinned + ([f"key {_inline(fact.key)}"] if fact.key else [])
    text = _paragraphs(fact.text)
    joint = "\n" if "\n" in text else " "
    return _entry(f"{text}{joint}*({', '.join(remarks)})*"), 1


def _instructions(transaction: Transaction) -> Iterator[Block]:
    for name in part_names(transaction, {}):
        rules = Part(transaction, name, "").merged()
        if own := [one for one in rules if one.scope == transaction.key.labels]:
            lines = (_entry(_inline(one.text) + " *(locked)*" * one.locked) for one in own)
            yield f"### {_inline(name)}\n\n" + "\n".join(lines), 1


def _episodes(transaction: Transaction) -> Iterator[Block]:
    rows = sorted(episodes.in_order(transaction), key=lambda row: row.name)
    for name, group in groupby(rows, lambda row: row.name):
        yield f"### {_inline(name)}", 0
        for row in group:
            lines = [
                _entry(f"{part.title()}: {_inline(as_text(value))}")
                for part, value in json.loads(row.body).items()
            ]
            when = day(row.at.astimezone(transaction.zone)) + ", retired" * row.retired
            yield f"**{when}**\n\n" + "\n".join(lines), 1


def _items(transaction: Transaction, now: datetime) -> Iterator[Block]:
    for row in items.in_order(transaction):
        if is_live(row, now):
            yield _entry(f"{_inline(f'{row.namespace} {row.key}')}: {_inline(row.value)}"), 1


def _conversations(transaction: Transaction) -> Iterator[Block]:
    hidden = withheld.stretches(transaction)
    for thread in threads.with_sizes(transaction):
        is_private = addresses.thread_serials(thread.number) in hidden
        yield f"### {_inline(thread.title or thread.name)}" + " *(private)*" * is_private, 0
        for row in threads.in_order(transaction, thread.number):
            said = message_formats.view(json.loads(row.body))
            at = row.at.astimezone(transaction.zone)
            speaker = said.voice.title() + (f" {_inline(said.name)}" if said.name else "")
            is_result = said.voice == "tool"
            text = _literal(quoting.blanked(said.text)) if is_result else _paragraphs(said.text)
            quoted = "\n".join(f"> {line}" if line else ">" for line in text.split("\n"))
            mark = " *(withheld)*" * addresses.is_within(row.serial, hidden)
            yield f"**{speaker}**, {day(at)} {at:%H:%M}{mark}\n\n{quoted}", 1
