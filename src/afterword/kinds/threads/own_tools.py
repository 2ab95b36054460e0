"""Keeps the calls of the memory tools, and their results, from being recalled as memories."""

import json
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from afterword.base import message_formats
from afterword.base.message_formats import View
from afterword.kinds.threads import quoting
from afterword.storage import addresses
from afterword.storage.tables import threads
from afterword.storage.transaction import Transaction

# A result follows its call closely, with only the other calls and results of that step between.
_LOOKED_BACK = 64


class Recallable:
    """Tells what may be recalled of each message. A result is known only by the call before it.

    Give it messages in order. Where it was not given those before a result, it reads them.
    """

    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._next = transaction, 0
        # The id and the name of each call that has no result yet.
        self._waiting: list[tuple[Any, str]] = []

    def text(self, serial: int, body: str, view: View) -> str:
        # Most messages are plain text, and an import has many thousands.
        if view.voice == "user" and isinstance(view.content, str):
            self._waiting, self._next = [], addresses.neighbour(serial, 1)
            return view.text
        fields = json.loads(body)
        if view.voice != "tool":
            self._next = addresses.neighbour(serial, 1) if serial == self._next else 0
            self._note(fields)
            return message_formats.without_own_calls(fields, view).text
        if serial != self._next:
            self._read_before(serial)
        self._next = addresses.neighbour(serial, 1)
        is_own = self._note(fields) or quoting.BLANK in quoting.blanked(view.text)
        return "" if is_own else view.text

    def _read_before(self, serial: int) -> None:
        rows = threads.before(self._transaction, serial, _LOOKED_BACK)
        bodies = (json.loads(row.body) for row in reversed(rows))
        exchange = takewhile(lambda one: message_formats.view(one).voice != "user", bodies)
        self._waiting = []
        for fields in reversed(list(exchange)):
            self._note(fields)

    def _note(self, fields: Mapping[str, Any]) -> bool:
        """Note a message's calls, and return whether it answers one of a memory tool."""
        is_own = False
        for key in message_formats.answered(fields):
            # Ollama and Gemini may name only the tool, or nothing, and answer in the calls' order.
            if call := next((one for one in self._waiting if key in (None, *one)), None):
                self._waiting.remove(call)
                is_own |= message_formats.is_own_tool(call[1])
        calls = [
            (one.get("call_id") or one.get("id"), message_formats.call_parts(one)[0])
            for one in message_formats.calls_in(fields)
        ]
        # Some providers number each answer's calls from the start, so an id may come again.
        ids = [id for id, _ in calls if id]
        self._waiting = [one for one in self._waiting[-_LOOKED_BACK:] if one[0] not in ids] + calls
        return is_own
