"""Makes a memory searchable by its words, in the transaction that stores it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from afterword.base.language import passages, sentences, words
from afterword.records import Role
from afterword.storage.addresses import KIND_CODES, VOICE_CODES, address_of
from afterword.storage.columns import microseconds
from afterword.storage.tables import passages as stored_passages
from afterword.storage.transaction import ScopeKey, Transaction

_QUESTION_MARK = re.compile(r"[?？؟]")
_TIME_WORDS = re.compile(
    r"\b(?:yesterday|today|tonight|tomorrow|ago|last|next|since|recently|(?:19|20)\d\d"
    r"|(?:day|week|weekend|month|year)s?|(?:mon|tues|wednes|thurs|fri|satur|sun)day|january|february"
    r"|march|april|(?-i:May)|june|july|august|september|october|november|december|\d\d?(?:st|nd|rd|th)"
    r"|\d\d?(?::\d\d)? ?[ap]m)\b",
    re.I,
)


@dataclass(frozen=True, slots=True)
class Document:
    serial: int
    kind: str
    text: str
    at: datetime
    voice: Role | None = None
    speaker: str | None = None
    # The set that an episode belongs to, or the namespaces that hold a store's item.
    groups: tuple[str, ...] = ()


def salt(key: ScopeKey) -> int:
    """Terms are stored XORed with this, so an index shared by scopes has a list for each."""
    return key.number & 0x7FFFFFFF


def index(transaction: Transaction, documents: Iterable[Document]) -> None:
    rows: list[dict[str, Any]] = []
    for document in documents:
        rows += passage_rows(document, salt(transaction.key))
        if len(rows) >= 1000:
            stored_passages.add(transaction, rows)
            rows = []
    stored_passages.add(transaction, rows)


def passage_rows(document: Document, scope_salt: int) -> Iterator[dict[str, Any]]:
    named = words.words(document.speaker or "") if document.voice != "tool" else []
    speaker = {words.speaker_term(word.text) for word in named if not word.fragment}
    speaker |= set(map(words.group_term, document.groups))
    for part, (start, stop) in enumerate(passages.split(document.text)):
        text = document.text[start:stop]
        found = words.words(text)
        terms = speaker | {words.term(word.text) for word in found}
        yield {
            "address": address_of(document.serial, part),
            "kind": KIND_CODES[document.kind],
            "voice": VOICE_CODES[document.voice],
            "at": microseconds(document.at),
            "start": start,
            "stop": stop,
            "length": sum(not word.fragment for word in found),
            "asking": _asking_percentage(text),
            "timed": _TIME_WORDS.search(text) is not None,
            "terms": np.array(sorted(terms), dtype=np.int32) ^ scope_salt,
            "text": text,
        }


def _asking_percentage(text: str) -> int:
    if not _QUESTION_MARK.search(text):
        return 0
    asked = sum(len(one) for one in sentences.texts(text) if _QUESTION_MARK.search(one))
    return max(1, 100 * asked // len(text))
