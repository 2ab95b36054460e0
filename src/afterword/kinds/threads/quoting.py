"""Results of the memory tools in a thread's log, which quote other memories.

The model needs such a result until its exchange ends. It must not become a memory itself, or
outlive what it quotes. So it is not indexed, and it is blanked at the user's next message or at
any removal. The thread's `quoting_from` is the serial of the first one that is not blanked yet.
"""

import json
import re
from typing import Any

from afterword.base import message_formats, validation
from afterword.base.message_formats import View
from afterword.base.quotation import HEADING
from afterword.recall.indexing import Document, index
from afterword.storage import addresses
from afterword.storage.rows import ThreadRow
from afterword.storage.tables import passages, threads
from afterword.storage.transaction import Transaction

# A result is known by its fence, which has this tag and this first line.
TAG = "memory"
_OPENING = f"<{TAG}>\n{HEADING}\n"
BLANK = "[Recalled memories, which are not kept. Search again if they are needed.]"
# A caller may put words around a result, or write it as JSON, which escapes its line breaks.
_RESULT = re.compile(rf"<{TAG}>(?:\n|\\n){re.escape(HEADING)}.*?(?:</{TAG}>|\Z)", re.S)


def quotes(view: View) -> bool:
    """Whether a message holds the result of a memory tool."""
    return view.voice == "tool" and _OPENING in view.text


def blanked(value: Any) -> Any:
    """Return a JSON value with `BLANK` in place of each memory tool's result."""
    if isinstance(value, dict):
        return {key: blanked(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(blanked, value))
    return _RESULT.sub(BLANK, value) if isinstance(value, str) else value


def blank_before(transaction: Transaction, thread: ThreadRow, stop: int | None = None) -> None:
    """Blank the thread's results before the serial `stop`, or all of them. No revision is kept."""
    if thread.quoting_from is None:
        return
    remaining = None
    last = addresses.thread_serials(thread.number)[1]
    for row in threads.between(transaction, thread.quoting_from, last):
        if not quotes(message_formats.view(fields := json.loads(row.body))):
            continue
        if stop is not None and row.serial > stop:
            remaining = row.serial
            break
        fields = blanked(fields)
        body = validation.to_json(fields, "The message", validation.MAX_MESSAGE_CHARACTERS)
        threads.overwrite(transaction, row.serial, body, message_formats.digest(fields))
        passages.remove(transaction, row.serial, row.serial)
        view = message_formats.view(fields)
        text = searched_text(view)
        index(transaction, [Document(row.serial, "message", text, row.at, view.voice, view.name)])
    threads.save(transaction, thread.number, quoting_from=remaining)


def searched_text(view: View) -> str:
    """Return the text that recall indexes for a message."""
    return "" if quotes(view) or view.text == BLANK else view.text
