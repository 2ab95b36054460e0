"""Reads as much of a message as a hit shows."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from afterword.base import message_formats
from afterword.base.message_formats import View
from afterword.storage.rows import SaidRow
from afterword.storage.tables import threads
from afterword.storage.transaction import Transaction


class Said(NamedTuple):
    row: SaidRow
    view: View


class Messages:
    """Reads each message once for a search. They are never inherited, so all are of one scope."""

    def __init__(self, source: Transaction) -> None:
        self._source, self.labels, self.zone = source, source.key.labels, source.zone
        self._known: dict[int, Said] = {}

    def read(self, serials: Iterable[int]) -> Mapping[int, Said]:
        """Return those that were read so far by serial, with as many of these as exist."""
        if missing := set(serials).difference(self._known):
            for row in threads.said(self._source, missing):
                view = message_formats.view(fields := json.loads(row.body))
                self._known[row.serial] = Said(row, message_formats.without_own_calls(fields, view))
        return self._known
