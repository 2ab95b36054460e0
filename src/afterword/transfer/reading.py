"""Works out what a file is, and turns it into items."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from afterword import checks
from afterword.errors import InvalidInputError
from afterword.paths import Labels
from afterword.transfer import chat_exports, csv_rows, json_values, plain_records
from afterword.transfer.items import Item, Skipped
from afterword.transfer.restoring import Restorer, is_header
from afterword.transfer.source import LineError, Source
from afterword.transfer.times import TimeReader


def read(
    source: Source, target: Labels, thread: str, times: TimeReader
) -> Iterator[tuple[int, Item]]:
    """Each item with its line. The content decides the format, not the file's name."""
    chunks = source.chunks()
    opening = ""
    for chunk in chunks:
        if (opening := opening + chunk).strip():
            break
    else:
        raise InvalidInputError("the file is empty.")
    whole = chain([opening], chunks)
    # A CSV's title may start with a bracket too, as in "[Export] March".
    if re.match(r'\s*(?:\{|\[\s*(?:[\[\]{"\d]|$))', opening):
        return _from_json(whole, target, thread, times)
    return _from_csv(whole, thread, times)


def _from_csv(chunks: Iterator[str], thread: str, times: TimeReader) -> Iterator[tuple[int, Item]]:
    above: list[str] = []
    for line, row in csv_rows.rows(chunks, above):
        try:
            yield line, plain_records.single(row, thread, times, is_row=True)
        except InvalidInputError as error:
            raise LineError(line, error) from None
    if above:
        yield 1, Skipped("lines above the header", len(above))


def _from_json(
    chunks: Iterator[str], target: Labels, thread: str, times: TimeReader
) -> Iterator[tuple[int, Item]]:
    restorer, line, conversations = None, 1, 0
    for line, list_number, record in json_values.values(chunks):
        try:
            items: Iterator[Item] = iter(())
            if restorer and isinstance(record, dict) and not restorer.finished:
                items = restorer.items(record)
            elif isinstance(record, dict) and is_header(record):
                restorer = Restorer(record, target)
            elif restorer:
                raise InvalidInputError("this does not belong to the export before it.")
            else:
                record = {"messages": record} if isinstance(record, list) else record
                # Conversations and lists with no name of their own are numbered.
                number = list_number
                if isinstance(record, dict) and plain_records.is_conversation(record):
                    number = conversations = conversations + 1
                items = _items(record, f"{thread}-{number}" if number > 1 else thread, times)
            yield from ((line, item) for item in items)
        except InvalidInputError as error:
            raise LineError(line, error) from None
        except RecursionError:
            raise LineError(
                line, f"it is nested more than {checks.MAX_NESTING} levels deep."
            ) from None
    if restorer and not restorer.finished:
        raise LineError(line, "the export stops before its last record, so it was cut short.")


def _items(record: Any, thread: str, times: TimeReader) -> Iterator[Item]:
    if not isinstance(record, dict):
        raise InvalidInputError(
            f"expected a message or a conversation, not {checks.shown(record)}."
        )
    if "mapping" in record:
        return chat_exports.chatgpt(record, _unnamed(thread, record), times)
    if "chat_messages" in record:
        return chat_exports.claude(record, _unnamed(thread, record), times)
    if plain_records.is_conversation(record):
        return plain_records.conversation(record, thread, times)
    return iter([plain_records.single(record, thread, times, is_row=False)])


def _unnamed(thread: str, record: dict[str, Any]) -> str:
    """A name for a conversation without an id, the same in every export of it."""
    identity = json.dumps(
        [record.get(key) for key in ("title", "name", "create_time", "created_at")]
    )
    return f"{thread}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
