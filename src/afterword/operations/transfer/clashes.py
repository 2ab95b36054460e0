"""Tells a copy of a chat file from another file whose row numbers would overwrite it.

A known id with other words revises its message, which is right for a corrected copy of a file. But
February's log may have January's name and ids, and nothing else in common with it.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, tzinfo

from afterword.base import message_formats, validation
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.kinds.threads.kind import ParsedMessage
from afterword.storage import addresses
from afterword.storage.rows import MessageRow
from afterword.storage.tables import threads
from afterword.storage.transaction import Transaction

_PAGE = 500
# So many of a file's threads are compared, by so many of their first messages.
_THREADS, _MESSAGES = 200, 100
# A message's digest, and its time if the file gave one.
_Said = tuple[bytes, datetime | None]


@dataclass(slots=True)
class _Overlap:
    """How the messages of a file compare with the stored ones that have their ids."""

    same: int = 0
    reworded: int = 0
    example: str = ""
    # Whether the thread came from another file, or a reworded message has another time too.
    is_foreign: bool = False
    # Whether only a shared file name leads here. Two logs may well open with the same greetings.
    is_namesake: bool = False

    @property
    def is_clash(self) -> bool:
        if self.is_namesake and self.reworded:
            return True
        has_nothing_in_common = self.reworded > 1 and not self.same
        return self.reworded >= max(self.same, 1) and (self.is_foreign or has_nothing_in_common)


class Comparison:
    """Compares the numbered messages of one file with what is stored, a page at a time."""

    def __init__(self, scope: ScopeHandle, origin: int | None, unchosen: str | None) -> None:
        """`unchosen` is the thread that is named after the file, unless the caller named one."""
        self._scope, self._origin, self._unchosen = scope, origin, unchosen
        self._waiting: list[ParsedMessage] = []
        self._overlaps: defaultdict[str, _Overlap] = defaultdict(_Overlap)

    def add(self, message: ParsedMessage) -> None:
        self._waiting.append(message)
        if len(self._waiting) >= _PAGE:
            self._compare()

    def finish(self) -> list[str]:
        """Raise if the file clashes with a thread. Otherwise return the threads' names."""
        self._compare()
        for name, overlap in self._overlaps.items():
            if overlap.is_clash:
                raise InvalidInputError(
                    f"its ids clash with those of the thread {name!r}, where {overlap.example!r} "
                    "is another message already. To keep both, give this file another --thread or "
                    "--scope, or take out its ids."
                    + f" If it corrects that thread, give --thread {name}."
                    * (overlap.is_namesake and overlap.reworded < overlap.same)
                )
        return list(self._overlaps)

    def _compare(self) -> None:
        by_thread: defaultdict[str, dict[str, ParsedMessage]] = defaultdict(dict)
        for one in self._waiting:
            by_thread[one.thread][str(one.id)] = one
        self._waiting.clear()
        with self._scope.reading() as transaction:
            for name, messages in by_thread.items():
                overlap = self._overlaps[name]
                if (thread := threads.find(transaction, name)) is None:
                    continue
                origins = {thread.origin, self._origin}
                if len(origins) > 1 and all(origins):
                    overlap.is_foreign, overlap.is_namesake = True, name == self._unchosen
                for row in threads.by_ids(transaction, thread.number, messages):
                    _weigh(transaction, row, messages[row.id], overlap)


def _weigh(transaction: Transaction, row: MessageRow, new: ParsedMessage, seen: _Overlap) -> None:
    at = new.message.at and validation.in_zone(new.message.at, transaction.zone)
    has_same_words = (
        new.message.digest == row.digest
        or new.message.view.text == message_formats.view(json.loads(row.body)).text
        or any(
            one.digest == new.message.digest
            for one in threads.revisions_of(transaction, row.serial, row.serial)
        )
    )
    if at == row.at or (has_same_words and at is None):
        seen.same += 1
    elif not has_same_words:
        seen.reworded += 1
        seen.example = seen.example or row.id
        seen.is_foreign |= at is not None


class Openings:
    """The first messages of the threads that take their name from one file."""

    def __init__(self, name: str, zone: tzinfo) -> None:
        self.name, self._zone = name, zone
        # The conversations of a list have a hash of their opening after the file's name.
        self._own = re.compile(re.escape(name) + r"(?:-[0-9a-f]{8})?")
        self.threads: dict[str, list[_Said]] = {}

    def add(self, parsed: ParsedMessage) -> None:
        if len(self.threads) < _THREADS and self._own.fullmatch(parsed.thread):
            said, at = self.threads.setdefault(parsed.thread, []), parsed.message.at
            if len(said) < 2 * _MESSAGES:
                said.append((parsed.message.digest, at and validation.in_zone(at, self._zone)))


class Originals:
    """The threads that earlier imports, and this one's earlier files, have brought to a scope."""

    def __init__(self, scope: ScopeHandle) -> None:
        self._scope = scope
        self._read: defaultdict[_Said, dict[str, list[_Said]]] = defaultdict(dict)
        self._stored: defaultdict[_Said, dict[str, int]] = defaultdict(dict)
        with scope.reading() as transaction:
            self.zone, self._names = transaction.zone, threads.imported(transaction)
            firsts = (addresses.message_serial(one, 1) for one in self._names.values())
            for row in threads.by_serials(transaction, firsts):
                self._stored[_said(row)][row.thread_name] = row.thread

    def name_for(self, file: Openings) -> str:
        """Return the name of the file that this one is a copy of, or else its own."""
        is_new = self._names.keys().isdisjoint(file.threads)
        for thread, said in file.threads.items() if is_new else ():
            ending = thread.removeprefix(file.name)
            for name in [*self._read[said[0]], *self._stored[said[0]]][:_THREADS]:
                if name.endswith(ending) and _is_same(said, self._opening(said[0], name)):
                    return name.removesuffix(ending)
        for thread, said in file.threads.items():
            self._read[said[0]][thread] = said
        return file.name

    def _opening(self, first: _Said, name: str) -> list[_Said]:
        if name not in self._read[first]:
            start = addresses.thread_serials(self._stored[first][name])[0]
            with self._scope.reading() as transaction:
                rows = threads.by_serials(transaction, range(start, start + 2 * _MESSAGES))
            self._read[first][name] = list(map(_said, sorted(rows)))
        return self._read[first][name]


def _said(row: MessageRow) -> _Said:
    return row.digest, row.at if row.at != row.stored_at else None


def _is_same(one: list[_Said], other: list[_Said]) -> bool:
    """Whether one has all of the other. With no times, a greeting and its answer prove nothing."""
    shorter, longer = sorted((one, other), key=len)
    is_telling = len(shorter) >= (3 if shorter and shorter[0][1] is None else 2)
    return is_telling and {*shorter[:_MESSAGES]} <= {*longer}
