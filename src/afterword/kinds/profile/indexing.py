"""Finds the statements in users' messages, and keeps them as an index over those messages.

A message's likely statements are stored in its own transaction, judged by their words. Once they
are encoded, their vectors confirm or overturn that.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

import numpy as np

from afterword.base import message_formats
from afterword.base.language.claims import content
from afterword.base.language.dates import find_phrases
from afterword.base.message_formats import View
from afterword.core import ScopeHandle
from afterword.errors import StorageError, UnavailableError, warn
from afterword.kinds.facts.validity import validity
from afterword.kinds.profile import classifier, sentences
from afterword.kinds.profile.classifier import Reading, Verdict
from afterword.models.encoder import quantised, unit_length
from afterword.storage.addresses import address_of, is_within, serial_of
from afterword.storage.rows import MessageRow, PassageRow, StatementRow
from afterword.storage.tables import markers, passages, statements, withheld
from afterword.storage.transaction import Transaction

ROLE_PLAY, REAL = "role-play", "real"
# A sentence is encoded if its words give it this chance, and is dropped if it then has less.
_WORTH_ENCODING, _WORTH_KEEPING = 0.25, 0.25
_MOST_IN_A_MESSAGE, _BATCH = 40, 256
_TERSE_MESSAGE = 400
_SELF = re.compile(r"\b(?:i|im|ive|me|my|we|our|us|always|never|from now on)\b", re.I)
_TYPED = ("text", "input_text")
_NOT_ENGLISH = re.compile(r"[^\x00-\u024f\W]{2}")


def found_in(row: MessageRow, view: View, zone: tzinfo) -> list[StatementRow]:
    """A message's likely statements, judged by their words alone."""
    if view.voice != "user":
        return []
    text, found = _own_words(view), {}
    blank = StatementRow(
        row.serial, -1, "", row.at, view.name, REAL, 100, 0, None, None, True, None, ""
    )
    if (is_playing := sentences.role_play(text)) is not None:
        found[""] = blank._replace(topic=ROLE_PLAY if is_playing else REAL)
    is_long = len(text) > _TERSE_MESSAGE
    for start, stop in sentences.own_sentences(text):
        sentence = text[start:stop]
        # People who leave out "I" write short messages. In a long one, such a line is a list's.
        if (is_long and not _SELF.search(sentence)) or len(
            _NOT_ENGLISH.findall(sentence)
        ) * 4 > len(sentence):
            continue
        if (reading := classifier.shipped().words.read(sentence)).confidence < _WORTH_ENCODING:
            continue
        begins, ends = _bounds(sentence, row.at.astimezone(zone))
        id = _id_of(row, sentence)
        new = blank._replace(
            start=start, id=id, valid_from=begins, valid_until=ends, encoded=False, text=sentence
        )
        found.setdefault(id, _judged(new, classifier.judge(reading)))
    return sorted(found.values(), key=lambda one: -one.confidence)[:_MOST_IN_A_MESSAGE]


def _own_words(view: View) -> str:
    """What the user typed, without the documents and tool results that share their message."""
    if not isinstance(view.content, list):
        return view.text
    typed = [
        one
        for one in view.content
        if isinstance(one, str) or (isinstance(one, dict) and one.get("type") in _TYPED)
    ]
    return message_formats.text_in(typed)


def _id_of(message: MessageRow, sentence: str) -> str:
    """An id that lasts through a rebuild, an export and edits of the message's other sentences.

    A dismissal leaves a hash of it for good, so it takes too few bits of the words to reveal them.
    """
    words = zlib.crc32(sentence.encode(errors="replace")) & 0xFFFF
    identity = json.dumps([message.thread_name, message.id, words])
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _bounds(sentence: str, at: datetime) -> tuple[datetime | None, datetime | None]:
    """When it holds. "Book it for Friday, I'm vegan" dates the booking, and not the diet."""
    bounds = validity(sentence, at)
    if bounds == (None, None):
        return bounds
    parts = [sentence[start:stop] for start, stop in sentences.clauses(sentence)]
    if len(parts) < 2:
        return bounds
    readings = {part: classifier.shipped().words.read(part) for part in parts}
    dated = [part for part in parts if validity(part, at) != (None, None)]
    # A clause that is only a time, as in "Until Friday, no coffee", dates the whole sentence.
    if not all(map(_says_more, dated)):
        return bounds
    # In "I'm on antibiotics for a week, so no wine", the second clause only follows from the first.
    is_state_dated = any(readings[part].confidence > 0.5 for part in dated)
    for part, reading in readings.items():
        verdict = classifier.judge(reading)
        is_lasting = verdict.confidence > 0.5 and verdict.topic != "situation"
        if part not in dated and (reading.cue or (is_lasting and not is_state_dated)):
            return None, None
    return bounds


def _says_more(clause: str) -> bool:
    """Whether a clause holds more than words of time."""
    rest = clause
    for phrase in reversed(list(find_phrases(clause, datetime.now(UTC), future=True))):
        rest = rest[: phrase.span[0]] + rest[phrase.span[1] :]
    return bool(content(rest) - content("only"))


def _judged(row: StatementRow, verdict: Verdict) -> StatementRow:
    return row._replace(
        topic=verdict.topic,
        confidence=round(100 * verdict.confidence),
        core_confidence=round(100 * verdict.core_confidence),
    )


def store(transaction: Transaction, rows: Sequence[StatementRow]) -> None:
    """Add statements, except those that are withheld or that a person has dismissed."""
    hidden = withheld.stretches(transaction) if rows else ()
    rows = [row for row in rows if not is_within(row.serial, hidden)]
    dismissed = markers.present(transaction, [markers.marker(row.id) for row in rows])
    statements.add(transaction, [row for row in rows if markers.marker(row.id) not in dismissed])


def index(transaction: Transaction, messages: Iterable[tuple[MessageRow, View]]) -> None:
    zone = transaction.zone
    found = (one for row, view in messages for one in found_in(row, view, zone))
    rows = [_if_encoded_already(transaction, row) for row in found]
    least = 100 * _WORTH_KEEPING
    store(transaction, [row for row in rows if not row.vector or row.confidence >= least])


def _if_encoded_already(transaction: Transaction, row: StatementRow) -> StatementRow:
    """Judge a statement with its vector at once, if it is all of a passage that has one."""
    if row.encoded or not (known := transaction.encoded.get(row.text)):
        return row
    if (reading := classifier.shipped().words.read(row.text)).part != row.text:
        return row
    return _with_vector(row, reading, known["vector"], transaction.state.encoder)


def _with_vector(
    row: StatementRow, reading: Reading, vector: bytes | None, encoder: str | None
) -> StatementRow:
    verdict = classifier.judge(reading, unit_length(np.frombuffer(vector or b"", np.int8)), encoder)
    return _judged(row, verdict)._replace(encoded=True, vector=vector)


def dismiss(transaction: Transaction, rows: Sequence[StatementRow]) -> None:
    """Remove statements so that no rebuild or import brings them back. Their messages stay."""
    markers.add(transaction, [markers.marker(row.id) for row in rows])
    statements.remove(transaction, rows)


def encode_waiting(scope: ScopeHandle, most: int = 2**62, *, for_reader: bool = False) -> None:
    """Encode a scope's new statements, newest first, and judge them again with their vectors.

    Their messages are stored whatever happens here, so a failure is only a warning. If it is
    `for_reader`, a lock that is taken raises instead.
    """
    after = None
    try:
        while scope.core.encoding.encoder is not None and most > 0:
            with scope.alone.reading() as transaction:
                if not (rows := statements.waiting(transaction, after, _BATCH)):
                    return
                state = transaction.state
                openings = passages.candidates(
                    transaction, [address_of(row.serial) for row in rows]
                )
            if done := _encoded(scope, rows, openings, state.encoder):
                _store_encoded(scope, done, state.epoch)
            after, most = rows[-1], most - len(rows) if len(rows) == _BATCH else 0
    except StorageError as error:
        if for_reader and isinstance(error, UnavailableError):
            raise
        warn(
            f"Some of the profile is judged by its words alone, since it cannot be encoded. {error}"
        )


def _encoded(
    scope: ScopeHandle,
    rows: Sequence[StatementRow],
    openings: Sequence[PassageRow],
    encoder: str | None,
) -> dict[StatementRow, StatementRow]:
    """Each statement that could be encoded, with what it becomes.

    One whose message still waits for the encoder waits too, so that a failure is reported once.
    """
    opening_of = {serial_of(one.address): one for one in openings if one.vector}
    ready = [row for row in rows if row.serial in opening_of]
    if not ready or not scope.core.encoding.is_current(encoder):
        return {}
    readings = {row: classifier.shipped().words.read(row.text) for row in ready}
    # A short message that tells one thing has the vector of that already.
    vectors = {
        row: opening.vector
        for row in ready
        if (opening := opening_of[row.serial]).start == row.start
        and opening.stop == row.start + len(readings[row].part)
    }
    others = [row for row in ready if row not in vectors]
    encoded = scope.core.encoding.texts([readings[row].part for row in others]) if others else []
    vectors |= {row: quantised(one.vector) for row, one in zip(others, encoded, strict=False)}
    return {row: _with_vector(row, readings[row], one, encoder) for row, one in vectors.items()}


class _ScopeReplacedError(Exception):
    """Rolls back a write whose scope was erased or rebuilt while its statements were encoded."""


def _store_encoded(
    scope: ScopeHandle, done: Mapping[StatementRow, StatementRow], epoch: int
) -> None:
    with suppress(_ScopeReplacedError), scope.alone.writing() as transaction:
        if transaction.state.epoch != epoch:
            raise _ScopeReplacedError
        # A statement that was revised, removed or encoded by someone else meanwhile is passed over.
        stored = statements.of_messages(transaction, {row.serial for row in done})
        rows = [done[row] for row in stored if row in done]
        statements.change(
            transaction, [row for row in rows if row.confidence >= 100 * _WORTH_KEEPING]
        )
        statements.remove(
            transaction, [row for row in rows if row.confidence < 100 * _WORTH_KEEPING]
        )
