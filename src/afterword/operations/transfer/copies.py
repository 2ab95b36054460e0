"""Knows a later download of a chat file under another name, such as `chat (1).json`."""

import re
from collections import defaultdict
from datetime import datetime, tzinfo

from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.kinds.threads.exports import ParsedMessage
from afterword.storage import addresses
from afterword.storage.tables import threads

# So many of a file's threads are compared, by so many of their first messages.
_THREADS, _MESSAGES = 200, 100
# A message's digest, and its time if the file gave one.
_Said = tuple[bytes, datetime | None]


class Openings:
    """How the threads begin that one file names after itself."""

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
                self._stored[row.digest, row.at if row.at != row.stored_at else None][
                    row.thread_name
                ] = row.thread

    def name_for(self, file: Openings) -> str:
        """Return the name of the file that this one is a copy of, or else its own."""
        for thread, said in (
            file.threads.items() if self._names.keys().isdisjoint(file.threads) else ()
        ):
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
            rows.sort(key=lambda row: row.serial)
            self._read[first][name] = [
                (row.digest, row.at if row.at != row.stored_at else None) for row in rows
            ]
        return self._read[first][name]


def _is_same(one: list[_Said], other: list[_Said]) -> bool:
    """Whether one has all of the other. With no times, a greeting and its answer prove nothing."""
    shorter, longer = sorted((one, other), key=len)
    is_telling = len(shorter) >= (3 if shorter and shorter[0][1] is None else 2)
    return is_telling and {*shorter[:_MESSAGES]} <= {*longer}
