"""Works out what a file is, and parses it."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from afterword.base import message_formats, paths, projects, validation
from afterword.base.paths import Labels
from afterword.errors import InvalidInputError, warn
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.kind import Parsed
from afterword.kinds.threads.kind import ParsedMessage
from afterword.operations.transfer import (
    agent_logs,
    chat_exports,
    claude_code,
    csv_rows,
    generic_records,
    json_values,
    memory_servers,
    sections,
)
from afterword.operations.transfer.fields import Unread, known_keys
from afterword.operations.transfer.parsed import Placed, Skipped
from afterword.operations.transfer.restoring import Restorer, is_header
from afterword.operations.transfer.source import LineError, Source, UnknownFormatError
from afterword.operations.transfer.times import TimeReader

# Keys that mark a record as one of a known format, though it has no text or role.
_SIGNS = "mapping chat_messages afterword results entities lc parts projectHash"


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    target: Labels
    # The thread for messages that name none.
    thread: str
    suffix: str
    # What the file's notes are known by in a later import.
    origin: str | None
    is_found: bool = False
    by_project: bool = False
    # Whether each fact goes to the scope of its `user_id`, as mem0's always do.
    by_user: bool = False


class _NoProjectError(InvalidInputError):
    """A fault of a whole transcript, and not of one line."""


class Reader:
    """Parses one file, once. Its content decides the format, unless it is named as Markdown."""

    def __init__(self, settings: Settings, times: TimeReader) -> None:
        self._settings, self.times = settings, times
        self._name_uses: Counter[str] = Counter()
        # The first two values of `user_id` among the file's facts.
        self.users: set[str] = set()
        self.unread = Unread()
        self._is_chat_export = False
        self._transcript: claude_code.Transcript | None = None
        self.project: Labels | None = None

    def read(self, source: Source) -> Iterator[tuple[int, Parsed]]:
        """Yield each result with its line."""
        chunks, opening = source.chunks(), ""
        is_markdown = self._settings.suffix in sections.MARKDOWN_SUFFIXES
        for chunk in chunks:
            if (opening := opening + chunk).strip():
                break
        # In a folder of notes, an empty one is no sign of a failed export.
        if not opening.strip() and not (is_markdown and self._settings.is_found):
            raise UnknownFormatError(None, "the file is empty.")
        whole = chain([opening], chunks)
        if is_markdown:
            return self._from_markdown(whole)
        if _opens_a_transcript(opening):
            return self._from_lines(whole)
        # A CSV's title may start with a bracket too, as in "[Export] March".
        if re.match(r'\s*(?:\{|\[\s*(?:[\[\]{"\d]|$))', opening):
            return self._from_json(whole)
        return self._from_text(whole, source, opening)

    def _from_lines(self, chunks: Iterator[str]) -> Iterator[tuple[int, Parsed]]:
        """Read a transcript line by line, since a client that is killed leaves half a line."""
        for line, text in enumerate(json_values.lines(chunks), 1):
            try:
                record = json.loads(text) if text.strip(" \t\r\ufeff\x1a") else None
                if not isinstance(record, dict | None):
                    raise InvalidInputError("it is not an object.")
                found = list(self._from_transcript(record)) if record else []
                yield from ((line, one) for one in found)
            except _NoProjectError as error:
                raise LineError(line, error) from None
            except (ValueError, RecursionError) as error:
                warn(f"Line {line} of {self._settings.thread} is damaged, and left out: {error}")
                yield line, Skipped("damaged lines")

    def _from_markdown(self, chunks: Iterator[str]) -> Iterator[tuple[int, Parsed]]:
        title = self._settings.thread.rpartition("/")[2]
        return iter([(1, sections.markdown_notes(chunks, self._settings.origin, title))])

    def _from_text(
        self, chunks: Iterator[str], source: Source, opening: str
    ) -> Iterator[tuple[int, Parsed]]:
        above: list[str] = []
        try:
            for line, row in csv_rows.rows(chunks, above):
                try:
                    yield line, self._single(row, self._settings.thread, is_row=True)
                except InvalidInputError as error:
                    raise LineError(line, error) from None
        except UnknownFormatError:
            if self._settings.suffix not in ("", ".txt") or not sections.HEADING.search(opening):
                _refuse_text_above_json(opening)
                raise
            yield from self._from_markdown(source.chunks())
        if above:
            yield 1, Skipped("lines above the header", len(above))

    def _from_json(self, chunks: Iterator[str]) -> Iterator[tuple[int, Parsed]]:
        restorer, line, values = None, 1, json_values.values(chunks)
        for place, (line, list_number, record) in enumerate(values):
            try:
                contents: Iterator[Parsed] = iter(())
                if restorer and isinstance(record, dict) and not restorer.finished:
                    contents = restorer.parse(record)
                elif isinstance(record, dict) and is_header(record):
                    restorer = Restorer(record, self._settings.target)
                elif restorer:
                    raise InvalidInputError("this does not belong to the export before it.")
                elif agent_logs.is_gemini_chat(record):
                    changes = [] if "messages" in record else [one for *_, one in values]
                    records = agent_logs.from_gemini(record, changes)
                    contents = chain.from_iterable(map(self._from_transcript, records))
                else:
                    record = {"messages": record} if isinstance(record, list) else record
                    contents = self._parse(record, self._thread_for(record, list_number))
                yield from ((line, parsed) for parsed in contents)
            except InvalidInputError as error:
                if _is_foreign(record) and not (restorer or self._transcript):
                    fault = LineError if place else UnknownFormatError
                    raise fault(line, _foreign(record)) from None
                raise LineError(line, error) from None
            except RecursionError:
                cause = f"it is nested more than {validation.MAX_NESTING} levels deep."
                raise LineError(line, cause) from None
        if restorer and not restorer.finished:
            raise LineError(line, "the export stops before its last record, so it was cut short.")

    def _thread_for(self, record: object, list_number: int) -> str:
        """Name the thread of a conversation or a list that has no name of its own."""
        name, number = self._settings.thread, list_number
        if isinstance(record, dict) and generic_records.is_conversation(record):
            keys = known_keys(record)
            if "thread" in keys or "id" in keys:
                return name
            # A list may be in any order, so its conversations are named by how they open.
            if list_number:
                messages = record[keys["messages"]]
                said = (one for one in messages if '"system"' not in json.dumps(one)[:40])
                opening = json.dumps(next(said, None), sort_keys=True)
                name += "-" + hashlib.sha256(opening.encode()).hexdigest()[:8]
            self._name_uses[name] += 1
            number = self._name_uses[name]
        return f"{name}-{number}" if number > 1 else name

    def _parse(self, record: Any, thread: str) -> Iterator[Parsed]:
        if not isinstance(record, dict):
            raise InvalidInputError(_foreign(record))
        if self._transcript or claude_code.is_record(record):
            return self._from_transcript(record)
        if "mapping" in record or "chat_messages" in record:
            self._is_chat_export = True
            parse = chat_exports.chatgpt if "mapping" in record else chat_exports.claude
            return parse(record, _unnamed(thread, record), self.times)
        if chat := chat_exports.open_webuis(record):
            self._is_chat_export = True
            return chat_exports.open_webui(record, chat, _unnamed(thread, record), self.times)
        if _is_foreign(record) and (self._is_chat_export or chat_exports.is_heading(record)):
            return iter([chat_exports.EMPTY])
        if memory_servers.is_graph(record):
            return memory_servers.graph(record)
        if memory_servers.mem0_rows(record) is not None:
            return memory_servers.mem0_listing(record, self._settings.target, self.times)
        if generic_records.is_conversation(record):
            record = chat_exports.mended(record)
            return generic_records.conversation(record, thread, self.times, self.unread)
        return iter([self._single(record, thread, is_row=False)])

    def _single(self, record: dict[str, Any], thread: str, *, is_row: bool) -> Parsed:
        if memory_servers.is_mem0_row(record):
            return memory_servers.mem0_row(record, self._settings.target, self.times)
        parsed = generic_records.single(record, thread, self.times, self.unread, is_row=is_row)
        if isinstance(parsed, NewFact) and (user := memory_servers.user_of(record)):
            if len(self.users) < 2:
                self.users.add(user)
            if self._settings.by_user:
                return Placed(memory_servers.owners_scope(record, self._settings.target), parsed)
        return parsed

    def _from_transcript(self, record: dict[str, Any]) -> Iterator[Parsed]:
        transcript = self._transcript or claude_code.Transcript(self._settings.thread)
        self._transcript = transcript
        for parsed in transcript.parse(record, self.times):
            if not self._settings.by_project or isinstance(parsed, Skipped):
                yield parsed
            elif transcript.folder:
                if not self.project:
                    label = projects.label_of_earlier(transcript.folder, transcript.branch)
                    self.project = paths.check_labels((*self._settings.target, label))
                yield Placed(self.project, parsed)
            elif isinstance(parsed, ParsedMessage):
                raise _NoProjectError("it has no 'cwd', so its project is not known.")


def _refuse_text_above_json(opening: str) -> None:
    if found := re.search(r'^[ \t]*(?:\[\s*)?\{\s*"', opening, re.M):
        line, first = opening.count("\n", 0, found.start()) + 1, opening.strip().partition("\n")[0]
        raise UnknownFormatError(
            1,
            f"{validation.shown(first.strip())} is not JSON, which begins on line {line}. "
            "Take out the comments or the code fence around it.",
        )


def _opens_a_transcript(opening: str) -> bool:
    for text in opening.lstrip().split("\n", 3)[:3]:
        with suppress(ValueError, RecursionError):
            record = json.loads(text)
            return text.startswith("{") and claude_code.is_record(record)
    return False


def _is_foreign(record: object) -> bool:
    """Whether nothing in a value is named as a part of any format that can be imported."""
    if not isinstance(record, dict):
        return True
    if not known_keys(record).keys().isdisjoint(("content", "fact", "role", "messages")):
        return False
    kind = str(record.get("type")).lower()
    return (
        record.keys().isdisjoint(_SIGNS.split())
        and not chat_exports.open_webuis(record)
        and kind not in (*message_formats.ROLES, "entity", "relation")
        and not message_formats.is_item(record)
    )


def _foreign(record: object) -> str:
    found = validation.shown(record)
    if isinstance(record, dict):
        found = f"an object with the keys {validation.shown(', '.join(record))}"
    return (
        f"expected a message or a conversation, not {found}. Write "
        """{"role": "user", "content": "…"}, or {"fact": "…"} for a fact."""
    )


def _unnamed(thread: str, record: dict[str, Any]) -> str:
    """Name a conversation that has no id, in the same way in every export of it."""
    identity = [record.get(key) for key in ("title", "name", "create_time", "created_at")]
    return f"{thread}-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]}"
