"""Coding agents' transcripts: what the user and the model said, and a little of each tool call.

Claude Code does not document its format, so a record of an unknown type is counted and left out.
Secrets are always masked, so that importing a transcript that the hooks recorded changes nothing.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from afterword.base import masking, message_formats, projects, validation
from afterword.base.quotation import without_private
from afterword.errors import InvalidInputError
from afterword.kinds.kind import Parsed
from afterword.kinds.profile import indexing
from afterword.kinds.threads import quoting
from afterword.kinds.threads.kind import ParsedMessage, ParsedThread
from afterword.operations.transfer import agent_logs
from afterword.operations.transfer.parsed import ParsedCopy, ParsedRewind, Skipped
from afterword.operations.transfer.times import TimeReader

LONGEST_ARGUMENT, LONGEST_RESULT, LONGEST_SPEECH = 200, 600, 20_000
_MOST_ARGUMENTS, _REMEMBERED_PROMPTS = 12, 200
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
_AN_AGENTS = re.compile(
    r"\s*(?:Another Claude session sent a message:\s*)?<(?:teammate|cross-session|agent)-message\b"
)
# The client's own sentences around what the user typed or picked in a dialogue.
_REFUSAL = re.compile(
    r"The user doesn't want to proceed with this tool use\..*?the user said:\s*", re.S
)
_PICKS = re.compile(r'"(.+?)"="(.*?)"(?=, "|\.? |\.?$)', re.S)
_APPROVAL = "User has approved"
_QUESTION, _PLAN = "AskUserQuestion", "ExitPlanMode"


@dataclass(slots=True)
class Position:
    """What a transcript's later records need of its earlier ones. It holds none of their words."""

    # The calls that have no result yet: of Afterword's tools, and of those that the user answers.
    own_calls: list[str] = field(default_factory=list)
    dialogues: list[str] = field(default_factory=list)
    # The latest prompts of the live branch, each as its parent's id and its own.
    prompts: list[list[str]] = field(default_factory=list)
    is_tree: bool = False
    # Whether a program sent the latest prompt.
    is_script: bool = False


def is_record(record: dict[str, Any]) -> bool:
    kind = record.get("type")
    if agent_logs.opens_a_log(record):
        return True
    if kind in _OPENING_TYPES or (kind == "summary" and "leafUuid" in record):
        return True
    if not isinstance(kind, str) or "sessionId" not in record:
        return False
    is_own_message = not record.keys().isdisjoint(("content", "text", "message", "body", "value"))
    return "parentUuid" in record or isinstance(record.get("message"), dict) or not is_own_message


class Transcript:
    """Parses the records of one transcript, in order."""

    def __init__(self, thread: str, position: Position | None = None) -> None:
        masking.require()
        self._thread, self._position = thread, position or Position()
        self._turn = agent_logs.Turn(thread)
        # The folder in which the conversation began, and the branch that it had.
        self.folder: str | None = None
        self.branch: str | None = None
        self._was_off = cache(lambda conversation: projects.off_mark(conversation).exists())

    def parse(self, record: dict[str, Any], times: TimeReader) -> Iterator[Parsed]:
        for one in agent_logs.translated(record, self._turn):
            yield from self._parse(one, times)

    def _parse(self, record: dict[str, Any], times: TimeReader) -> Iterator[Parsed]:
        if self.folder is None and isinstance(record.get("cwd"), str):
            self.folder, self.branch = record["cwd"], str(record.get("gitBranch") or "")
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
        fork = fork if isinstance(fork := record.get("forkedFrom"), dict) else {}
        if self._was_off(thread) or (fork and self._was_off(str(fork.get("sessionId")))):
            yield Skipped("records of conversations that were held with AFTERWORD_HOOKS=off")
        elif isinstance(title := record.get(_TITLES.get(kind, "")), str):
            yield ParsedThread(thread, _short(without_private(title), LONGEST_ARGUMENT))
        elif kind == agent_logs.REWIND:
            turns = record["turns"] if isinstance(record.get("turns"), int) else 0
            yield from self._rewind(max(len(self._position.prompts) - turns, 0), None)
        elif kind not in ("user", "assistant"):
            yield Skipped("records of the client's own bookkeeping")
        elif flag := next((flag for flag in _FLAGS if record.get(flag)), None):
            yield Skipped(_FLAGS[flag])
        elif not isinstance(message, dict) or not isinstance(message.get("content"), str | list):
            raise InvalidInputError("a transcript's 'message' must be an object with 'content'.")
        elif messages := list(self._messages(kind, message["content"], record)):
            at = times.read(record["timestamp"]) if record.get("timestamp") else None
            if messages[0]["role"] == "user":
                self._position.is_script = _is_script(record)
            thread = validation.name(fork.get("sessionId") or thread, "The id in 'forkedFrom'")
            for place, fields in enumerate(messages):
                if id := record.get("uuid"):
                    part = f"-{place}" if place else ""
                    fields["id"] = f"{fork.get('messageUuid') or id}{part}"
                    if fork:
                        yield ParsedCopy(self._thread, f"{id}{part}", thread, fields["id"])
                incoming = message_formats.accept({**fields, "at": at})
                id = incoming.view.id
                is_script = self._position.is_script
                yield ParsedMessage(thread, incoming, id, is_unique=True, withheld=is_script)
                if id and not place and fields["role"] == "user":
                    yield from self._prompted(record, id)
        else:
            is_users = kind == "user"
            yield Skipped(_FLAGS["isMeta"] if is_users else "notes of the model's reasoning")

        self._position.is_tree |= bool(record.get("parentUuid"))

    def _prompted(self, record: dict[str, Any], id: str) -> Iterator[ParsedRewind]:
        """Note a prompt, and rewind the earlier one that has the same parent, if there is one."""
        prompts, parent = self._position.prompts, f"{self._thread} {record.get('parentUuid')}"
        is_linked = record.get("parentUuid") or ("parentUuid" in record and self._position.is_tree)
        parents = [one for one, other in prompts if other != id]
        if is_linked and record.get("type") == "user" and parent in parents:
            yield from self._rewind(parents.index(parent), id)
        prompts[:] = [*prompts, [parent, id]][-_REMEMBERED_PROMPTS:]

    def _rewind(self, place: int, until: str | None) -> Iterator[ParsedRewind]:
        if gone := self._position.prompts[place:]:
            del self._position.prompts[place:]
            yield ParsedRewind(self._thread, gone[0][1], until)

    def _messages(
        self, role: str, content: str | list[Any], record: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """Yield a record's messages. A tool's result is one, so it cannot pass for the user's."""
        blocks: list[dict[str, Any]] = []
        plans = []
        for block in message_formats.as_list(content):
            kind = message_formats.type_of(block)
            # A tag in what the client added must not hide what the user typed after it.
            block = block if kind == "text" or isinstance(block, str) else without_private(block)
            if kind == "tool_use":
                blocks.append(self._call(block))
                if block.get("name") == _PLAN and isinstance(block.get("input"), dict):
                    plans.append(_short(str(block["input"].get("plan") or ""), LONGEST_SPEECH))
            elif kind == "tool_result":
                yield from self._result(block)
            elif kind == "text" or isinstance(block, str):
                text = message_formats.text_in([block])
                if text := without_private(spoken(text) if role == "user" else text.strip()):
                    blocks.append({"type": "text", "text": _short(text, LONGEST_SPEECH)})
            elif kind in ("image", "document"):
                blocks.append({"type": "text", "text": f"[{kind}]"})
        if any(block["type"] != "text" for block in blocks):
            yield {"role": role, "content": blocks}
        elif text := "\n".join(block["text"] for block in blocks):
            is_others = role == "user" and (_origin(record) != "human" or is_an_agents(text))
            speaker = {"role": "system", "name": "another agent"} if is_others else {}
            yield {"role": role, "content": text, **speaker}
        yield from ({"role": role, "content": plan} for plan in plans if plan)

    def _call(self, block: dict[str, Any]) -> dict[str, Any]:
        id, name = str(block.get("id")), str(block.get("name") or "tool")
        arguments = block.get("input")
        if name.startswith(message_formats.OWN_MCP_TOOLS):
            self._position.own_calls.append(id)
            arguments = {}
        elif name in (_QUESTION, _PLAN):
            self._position.dialogues.append(id)
        arguments = masking.masked_json(arguments) if isinstance(arguments, dict) else {}
        short = {
            key: _argument(one, LONGEST_RESULT if key == "command" else LONGEST_ARGUMENT)
            for key, one in list(arguments.items())[:_MOST_ARGUMENTS]
        }
        return {"type": "tool_use", "id": id, "name": name, "input": short}

    def _result(self, block: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield a tool's result, and then any words of the user's that the client put into it."""
        id, position, said = str(block.get("tool_use_id")), self._position, list[dict[str, Any]]()
        content = message_formats.as_list(block.get("content"))
        text = _without_additions(message_formats.text_in(content))
        if block.get("is_error") and (refusal := _REFUSAL.match(text)):
            text, said = "The user refused this call.", [{"content": text[refusal.end() :]}]
        elif id in position.own_calls:
            text = quoting.BLANK
        elif id in position.dialogues and text.startswith(_APPROVAL):
            text = "The user approved the plan."
            said = [{"content": "Yes, go ahead with this plan."}]
        elif id in position.dialogues and (picks := _PICKS.findall(text[:LONGEST_SPEECH])):
            text = "The user answered."
            said = [
                {"content": " ".join(one), "metadata": {indexing.PICKED: True}} for one in picks
            ]
        for waiting in (position.own_calls, position.dialogues):
            waiting[:] = [one for one in waiting if one != id]
        failure = {"status": "error"} if block.get("is_error") else {}
        text = _short(text, LONGEST_RESULT)
        yield {"role": "tool", "tool_call_id": id, "content": text, **failure}
        for one in (one for one in said if one["content"].strip()):
            yield {"role": "user", **one, "content": _short(one["content"].strip(), LONGEST_SPEECH)}


def is_an_agents(text: str) -> bool:
    return bool(_AN_AGENTS.match(text))


def _origin(record: dict[str, Any]) -> object:
    origin = record.get("origin")
    return origin.get("kind", "human") if isinstance(origin, dict) else origin or "human"


def _is_script(record: dict[str, Any]) -> bool:
    """Whether a program sent the prompt, as with `claude -p`, and did not say that a person had."""
    is_vouched = record.get("origin") and _origin(record) == "human"
    return not is_vouched and str(record.get("entrypoint")).startswith("sdk")


def spoken(text: str) -> str:
    """Return what the user typed, of a message that the client has added to."""
    if text.lstrip().startswith(("<command-", "<bash-input>")):
        typed = text.replace("<bash-input>", "!")
        return " ".join(_WRAPPERS.sub(" ", _without_additions(typed)).split())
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


def _argument(value: Any, most: int) -> Any:
    if isinstance(value, dict | list):
        value = validation.to_json(value, "An argument", validation.MAX_MESSAGE_CHARACTERS)
    return _short(value, most) if isinstance(value, str) else value


def _short(text: str, most: int) -> str:
    """Keep a text's two ends. It is masked first, since half of a key would not be recognised."""
    text = masking.masked(text)
    if len(text) <= most:
        return text
    head, tail = text[: most * 2 // 3], text[-most // 3 :]
    return f"{head} […{len(text) - len(head) - len(tail):,} characters…] {tail}"
