"""Refuses a file whose row numbers would overwrite the messages of another file.

A known id with other words revises its message, which is right for a corrected copy of a file. But
February's log may have January's name and ids, and nothing else in common with it.
"""

import json
from collections import defaultdict
from dataclasses import dataclass

from afterword.base import message_formats, validation
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.kinds.threads.exports import ParsedMessage
from afterword.storage.rows import MessageRow
from afterword.storage.tables import threads
from afterword.storage.transaction import Transaction

_PAGE = 500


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
