"""Records what a coding agent has added to its transcript since the last time."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import IO, Any

from afterword.base import message_formats
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError, warn
from afterword.kinds.threads import log
from afterword.kinds.threads.kind import ParsedMessage, ParsedThread
from afterword.operations import appending
from afterword.operations.reading import read_waiting
from afterword.operations.transfer import claude_code
from afterword.operations.transfer.parsed import ParsedRewind, Skipped
from afterword.operations.transfer.removed import rewind, without_removed
from afterword.operations.transfer.times import TimeReader
from afterword.storage.tables import threads, transcripts

_BATCH, _CHECKED_BYTES = 500, 256


@dataclass(slots=True)
class Cursor(claude_code.Position):
    """How far a transcript has been recorded."""

    offset: int = 0
    # A hash of the bytes before the offset, which shows if the file was written anew.
    check: str = ""


def record(scope: ScopeHandle, file: Path, thread: str, cursor: Cursor) -> str:
    """Store the whole lines after the cursor and move it. Returns the model's last new words.

    The text is found by its words at once, and by its meaning after `encode`.
    """
    last_words = ""
    with file.open("rb") as stream:
        if cursor.offset and _check(stream, cursor.offset) != cursor.check:
            cursor.offset, cursor.own_calls, cursor.prompts = 0, [], []
        # The cursor moves only once the lines are stored.
        transcript = claude_code.Transcript(thread, ahead := deepcopy(cursor))
        stream.seek(cursor.offset)
        while lines := list(islice(_whole_lines(stream), _BATCH)):
            parsed = []
            for line in filter(bytes.strip, lines):
                try:
                    entry = json.loads(line)
                    if not isinstance(entry, dict):
                        raise InvalidInputError("it is not an object.")
                    parsed += list(transcript.parse(entry, TimeReader(None)))
                    last_words = _answer_in(entry) or last_words
                except (ValueError, InvalidInputError, RecursionError) as error:
                    warn(f"A line of {file} cannot be read, and is not recorded: {error}")
            _store(scope, parsed)
            ahead.offset += sum(map(len, lines))
            ahead.check = _check(stream, ahead.offset)
            for name, value in asdict(ahead).items():
                setattr(cursor, name, value)
    return last_words


def record_events(
    scope: ScopeHandle, records: Sequence[dict[str, Any]], thread: str, cursor: Cursor
) -> None:
    """Store what a client has reported through a hook, in the form of a transcript's records."""
    transcript = claude_code.Transcript(thread, cursor)
    _store(scope, [one for record in records for one in transcript.parse(record, TimeReader(None))])


def encode(scope: ScopeHandle) -> None:
    scope.core.encoding.after_write(scope.labels, 0)
    read_waiting(scope)


def length(scope: ScopeHandle, thread: str) -> int:
    """Return the place of a thread's last message."""
    with scope.reading() as transaction:
        return found.last_place if (found := threads.find(transaction, thread)) else 0


def _whole_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield lines up to one that is still being written."""
    for line in stream:
        if not line.endswith(b"\n"):
            try:
                json.loads(line)
            except (ValueError, RecursionError):
                stream.seek(-len(line), 1)
                return
        yield line


def _check(stream: IO[bytes], offset: int) -> str:
    """Hash the bytes before an offset, and leave the stream at the offset."""
    stream.seek(start := max(offset - _CHECKED_BYTES, 0))
    return hashlib.sha256(stream.read(offset - start)).hexdigest()[:16]


def _answer_in(entry: dict[str, Any]) -> str:
    if entry.get("type") != "assistant" or not isinstance(entry.get("message"), dict):
        return ""
    blocks = message_formats.blocks_of(entry["message"])
    return message_formats.text_in([one for one in blocks if not message_formats.is_call(one)])


def _store(scope: ScopeHandle, parsed: list[Any]) -> None:
    if not any(isinstance(one, ParsedMessage | ParsedThread | ParsedRewind) for one in parsed):
        return
    with scope.writing() as transaction:
        parsed = without_removed(transaction, parsed, is_asked=False)
        messages = [one for one in parsed if isinstance(one, ParsedMessage)]
        parsed = [one for one in parsed if not isinstance(one, Skipped)]
        titles = {one.name: one.title for one in parsed if isinstance(one, ParsedThread)}
        for name, group in groupby(
            parsed, lambda one: isinstance(one, ParsedMessage) and one.thread
        ):
            if not name:
                for turns in (one for one in group if isinstance(one, ParsedRewind)):
                    rewind(scope.core, transaction, turns)
                continue
            entries = [
                log.Entry(one.id or one.message.digest.hex(), one.message, withheld=one.withheld)
                for one in group
            ]
            copies = threads.ids_in_other_threads(transaction, name, [one.id for one in entries])
            new = [one for one in entries if one.id not in copies]
            done = log.append(transaction, name, new, replay=True)
            appending.after_revisions(transaction, done.reworded)
            appending.after_addition(scope.core, transaction, done)
        transcripts.mark(transaction, (one.thread for one in messages))
        for name, title in titles.items():
            if title and (thread := threads.find(transaction, name)):
                threads.save(transaction, thread.number, title=title)
