"""Finds where the words of forgotten memories still stand in their scope."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Table

from afterword.base.covering import Words
from afterword.base.language import words
from afterword.kinds.kind import Removal, texts_in
from afterword.records import Reference
from afterword.storage import addresses, schema
from afterword.storage.tables import surveys, threads
from afterword.storage.transaction import Transaction

# A shorter text, such as "yes", stands in many places that have nothing to do with it.
_SHORTEST = 6
_MOST_CLUES = 40
# SQLite refuses a long pattern, and the start of a clue narrows a search as well.
_LONGEST_CLUE = 100


def find(transaction: Transaction, removal: Removal) -> tuple[Reference, ...]:
    """List what repeats a removed text in any letter case, and what a removed fact came from."""
    texts = {text.lower().strip(" \n.!?") for text in removal.texts}
    texts = {text for text in texts if len(text) >= _SHORTEST}
    found = [Reference(kind="message", id=s.id, thread=s.thread) for s in removal.remaining_sources]
    if texts:
        found += _repeating(transaction, texts)
    found += _summaries(transaction, removal, texts)
    return tuple(dict.fromkeys([*found, *removal.remaining]))


def _repeating(transaction: Transaction, texts: set[str]) -> Iterator[Reference]:
    wanted = Words(texts)
    clues = {
        max(re.findall("[a-z0-9]+", text), key=len, default="")[:_LONGEST_CLUE] for text in texts
    }
    usable = clues if all(clues) and len(clues) <= _MOST_CLUES else None

    def keys(table: Table, key: str, column: str, *, is_json: bool = True) -> Iterator[Any]:
        for one, stored in surveys.mentioning(transaction, table, key, column, usable):
            value = json.loads(stored) if is_json else stored
            if any(wanted.are_in(text.lower()) for text in texts_in(value)):
                yield one

    serials = [*keys(schema.messages, "serial", "body"), *keys(schema.revisions, "serial", "body")]
    for row in sorted(threads.by_serials(transaction, serials)):
        yield Reference(kind="message", id=row.id, thread=row.thread_name)
    for id in keys(schema.facts, "id", "text", is_json=False):
        yield Reference(kind="fact", id=id)
    for id in keys(schema.episodes, "id", "body"):
        yield Reference(kind="episode", id=id)
    for id in keys(schema.instructions, "id", "added"):
        yield Reference(kind="instructions", id=id)
    for id in keys(schema.instructions, "id", "cause", is_json=False):
        yield Reference(kind="instructions", id=id)
    for key in keys(schema.items, "key", "value"):
        yield Reference(kind="item", id=key)


def _summaries(transaction: Transaction, removal: Removal, texts: set[str]) -> Iterator[Reference]:
    """Find the summaries that cover a source, or that have all the telling words of a text.

    A model wrote them in its own words, so looking for the exact text would miss most.
    """
    cited = threads.cited(transaction, removal.remaining_sources)
    numbers = {
        addresses.thread_of(one) for one in cited if threads.summaries_covering(transaction, one)
    }
    stored = list(surveys.mentioning(transaction, schema.summaries, "serial", "text", None))
    wanted = [terms for text in texts if (terms := _terms(text))] if stored else []
    for serial, text in stored:
        if (number := addresses.thread_of(serial)) not in numbers:
            terms = _terms(text)
            numbers.update([number] if any(one <= terms for one in wanted) else ())
    for number in sorted(numbers):
        if thread := threads.by_number(transaction, number):
            yield Reference(kind="summary", id=thread.name)


def _terms(text: str) -> set[int]:
    found = (word.text for word in words.words(text))
    return {words.term(word) for word in found if word not in words.FUNCTION_WORDS}
