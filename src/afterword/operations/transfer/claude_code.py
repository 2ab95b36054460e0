"""Claude Code's transcripts: what the user and the model said, and a little of each tool call.

The client does not document this format, so a record of an unknown type is counted and left out.
Secrets are always masked, so that importing a transcript that the hooks recorded changes nothing.
"""

import re
from collections.abc import Iterator
from typing import Any

from afterword.base import masking, message_formats, validation
from afterword.errors import InvalidInputError
from afterword.kinds.threads import quoting
from afterword.kinds.threads.exports import ParsedMessage, ParsedThread
from afterword.operations.transfer.parsed import ParsedCopy, Skipped
from afterword.operations.transfer.times import TimeReader

LONGEST_ARGUMENT, LONGEST_RESULT, LONGEST_SPEECH = 200, 600, 20_000
_MOST_ARGUMENTS = 12
_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle"}
_OPENING_TYPES = ("file-history-snapshot", "queue-operation", "permission-mode", *_TITLES)
_FLAGS = {
    "isSidechain": "messages of subagents",
    "isMeta": "texts that the client added",
    "isCompactSummary": "texts that the client added",
    "isApiErrorMessage": "texts that the client added",
}
# The client puts these into the user's messages, but the user did not write them.
_CLIENTS_TAGS = (
    "system-reminder|local-command-(?:stdout|stderr|caveat)|command-message|task-notification"
    "|ide_opened_file|ide_selection|ide_diagnostics|user-prompt-submit-hook|bash-std(?:out|err)"
)
_ADDED = re.compile(rf"<({_CLIENTS_TAGS})>|^\[Request interrupted by user[a-z ]*\]$", re.M)
_WRAPPERS = re.compile(r"</?(?:command-name|command-args|bash-input)>")


def is_record(record: dict[str, Any]) -> bool:
    kind = record.get("type")
    if kind in _OPENING_TYPES or (kind == "summary" and "leafUuid" in record):
        return True
    if not isinstance(kind, str) or "sessionId" not in record:
        return False
    is_own_message = not record.keys().isdisjoint(("content", "text", "message", "body", "value"))
    return "parentUuid" in record or isinstance(record.get("message"), dict) or not is_own_message


class Transcript:
    """Parses the records of one transcript, in order."""

    def __init__(self, thread: str, own_calls: list[str] | None = None) -> None:
        masking.require()
        self._thread = thread
        # The calls of Afterword's own tools that have no result yet. It will only quote memories.
        self.own_calls = own_calls or []
        # The folder in which the conversation began.
        self.folder: str | None = None

    def parse(
        self, record: dict[str, Any], times: TimeReader
    ) -> Iterator[ParsedMessage | ParsedThread | ParsedCopy | Skipped]:
        if self.folder is None and isinstance(record.get("cwd"), str):
            self.folder = record["cwd"]
        kind, message = str(record.get("type")), record.get("message")
        thread = self._thread = validation.name(record.get("sessionId") or self._thread, "Its id")
        if isinstance(message, dict) and message.get("role") in ("user", "assistant"):
            kind = message["role"]
        queued = record.get("attachment")
        if message_formats.type_of(queued) == "queued_command" and isinstance(queued, dict):
            # The user typed this while the model was working.
            is_typed = queued.get("commandMode", "prompt") == "prompt" and not queued.get("isMeta")
            if is_typed:
                kind, message = "user", {"content": queued.get("prompt") or ""}
        if isinstance(title := record.get(_TITLES.get(kind, "")), str):
            yield ParsedThread(thread, _short(title, LONGEST_ARGUMENT))
        elif kind not in ("user", "assistant"):
            yield Skipped("records of the client's own bookkeeping")
        elif flag := next((flag for flag in _FLAGS if record.get(flag)), None):
            yield Skipped(_FLAGS[flag])
        elif not isinstance(message, dict) or not isinstance(message.get("content"), str | list):
            raise InvalidInputError("a transcript's 'message' must be an object with 'content'.")
        elif messages := list(self._messages(kind, message["content"])):
            at = times.read(record["timestamp"]) if record.get("timestamp") else None
            fork = fork if isinstance(fork := record.get("forkedFrom"), dict) else {}
            thread = validation.name(fork.get("sessionId") or thread, "The id in 'forkedFrom'")
            for place, fields in enumerate(messages):
                if id := record.get("uuid"):
                    part = f"-{place}" if place else ""
                    fields["id"] = f"{fork.get('messageUuid') or id}{part}"
                    if fork:
                        yield ParsedCopy(self._thread, f"{id}{part}", thread, fields["id"])
                incoming = message_formats.accept({**fields, "at": at})
                yield ParsedMessage(thread, incoming, incoming.view.id, is_unique=True)
        else:
            is_users = kind == "user"
            yield Skipped(_FLAGS["isMeta"] if is_users else "notes of the model's reasoning")

    def _messages(self, role: str, content: str | list[Any]) -> Iterator[dict[str, Any]]:
        """Yield a record's messages. A tool's result is one, so it cannot pass for the user's."""
        blocks: list[dict[str, Any]] = []
        for block in message_formats.as_list(content):
            kind = message_formats.type_of(block)
            if kind == "tool_use":
                blocks.append(self._call(block))
            elif kind == "tool_result":
                yield self._result(block)
            elif kind == "text" or isinstance(block, str):
                text = message_formats.text_in([block])
                if text := (spoken(text) if role == "user" else text.strip()):
                    blocks.append({"type": "text", "text": _short(text, LONGEST_SPEECH)})
            elif kind in ("image", "document"):
                blocks.append({"type": "text", "text": f"[{kind}]"})
        if any(block["type"] != "text" for block in blocks):
            yield {"role": role, "content": blocks}
        elif blocks:
            yield {"role": role, "content": "\n".join(block["text"] for block in blocks)}

    def _call(self, block: dict[str, Any]) -> dict[str, Any]:
        id, name, arguments = (
            str(block.get("id")),
            str(block.get("name") or "tool"),
            block.get("input"),
        )
        if name.startswith(message_formats.OWN_MCP_TOOLS):
            self.own_calls.append(id)
            arguments = {}
        arguments = masking.masked_json(arguments) if isinstance(arguments, dict) else {}
        short = {key: _argument(one) for key, one in list(arguments.items())[:_MOST_ARGUMENTS]}
        return {"type": "tool_use", "id": id, "name": name, "input": short}

    def _result(self, block: dict[str, Any]) -> dict[str, Any]:
        id = str(block.get("tool_use_id"))
        if id in self.own_calls:
            self.own_calls.remove(id)
            text = quoting.BLANK
        else:
            text = message_formats.text_in(message_formats.as_list(block.get("content")))
            text = _short(_without_additions(text), LONGEST_RESULT)
        failure = {"status": "error"} if block.get("is_error") else {}
        return {"role": "tool", "tool_call_id": id, "content": text, **failure}


def spoken(text: str) -> str:
    """Return what the user typed, of a message that the client has added to."""
    if text.lstrip().startswith(("<command-", "<bash-input>")):
        return " ".join(_WRAPPERS.sub(" ", _without_additions(text)).split())
    return _without_additions(text)


def _without_additions(text: str) -> str:
    kept, position, unclosed = [], 0, set()
    for match in _ADDED.finditer(text):
        if match.start() < position or match[1] in unclosed:
            continue
        closing = f"</{match[1]}>" if match[1] else ""
        if (end := text.find(closing, match.end())) < 0:
            unclosed.add(match[1])
            continue
        kept.append(text[position : match.start()])
        position = end + len(closing)
    return "".join([*kept, text[position:]]).strip()


def _argument(value: Any) -> Any:
    if isinstance(value, dict | list):
        value = validation.to_json(value, "An argument", validation.MAX_MESSAGE_CHARACTERS)
    return _short(value, LONGEST_ARGUMENT) if isinstance(value, str) else value


def _short(text: str, most: int) -> str:
    """Keep a text's two ends. It is masked first, since half of a key would not be recognised."""
    text = masking.masked(text)
    if len(text) <= most:
        return text
    head, tail = text[: most * 2 // 3], text[-most // 3 :]
    return f"{head} […{len(text) - len(head) - len(tail):,} characters…] {tail}"
