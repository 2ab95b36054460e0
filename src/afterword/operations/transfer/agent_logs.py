"""Puts other coding agents' logs in the form of Claude Code's records, for one parser."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from afterword.base import message_formats

Record = dict[str, Any]

# The type of a record that takes the last turns back.
REWIND = "rewind"
_SHELLS = "Shell shell shell_command exec_command run_in_terminal run_shell_command"
_EXIT_CODE = re.compile(r"^(?:Exit code:?|Process exited with code) (-?\d+)$", re.M)
# Codex puts its own context into the user's messages, as whole blocks.
_CODEXS_OWN = re.compile(
    r"\s*(?:# AGENTS\.md instructions|<(\w+_\w+|skill|INSTRUCTIONS)\b.*</\1>\s*\Z)", re.S
)
_ROLES = {"user": "user", "gemini": "assistant"}


@dataclass(slots=True)
class Turn:
    """Makes the records of one turn. Each gets the same id however often it is reported."""

    session: str = ""
    id: str = ""
    cwd: str | None = None
    is_script: bool = False

    def said(self, role: str, text: object) -> Record:
        return self._record(role, str(text or ""), [self.id, role, str(text or "").strip()])

    def call(self, id: object, name: object, arguments: object) -> Record:
        arguments = _loaded(arguments)
        given = arguments if isinstance(arguments, dict) else {"input": arguments}
        if name in _SHELLS.split():
            command = given.get("command") or given.get("cmd")
            # Codex may give ["bash", "-lc", "make test"].
            command = command[-1] if isinstance(command, list) and command else command
            name, given = "Bash", {"command": command}
        block = {"type": "tool_use", "id": str(id), "name": name, "input": given}
        return self._record("assistant", [block], ["call", id])

    def result(self, id: object, output: object, *, failed: bool = False) -> Record:
        fields = _loaded(output)
        if isinstance(fields, dict):
            codes = fields | (more if isinstance(more := fields.get("metadata"), dict) else {})
            failed |= bool(codes.get("exitCode") or codes.get("exit_code"))
            parts = filter(None, map(fields.get, ("output", "stdout", "stderr")))
            text = "\n".join(map(str, parts)) or json.dumps(fields, ensure_ascii=False)
        else:
            text = (
                message_formats.text_in(output) if isinstance(output, list) else str(output or "")
            )
            failed |= bool((code := _EXIT_CODE.search(text[:300])) and int(code[1]))
        block = {"type": "tool_result", "tool_use_id": str(id), "content": text, "is_error": failed}
        return self._record("user", [block], ["result", id])

    def _record(self, role: str, content: object, identity: list[object]) -> Record:
        digest = hashlib.sha256(ascii([self.session, *identity]).encode()).hexdigest()
        return {
            "type": role,
            "sessionId": self.session,
            "uuid": f"{digest[:12]}-{digest[12:24]}",
            "cwd": self.cwd,
            "entrypoint": "sdk" if self.is_script else "cli",
            "message": {"role": role, "content": content},
        }


def _loaded(value: object) -> Any:
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def opens_a_log(record: Record) -> bool:
    """Whether a record is the first of a rollout of Codex's, or of a transcript of VS Code's."""
    return record.get("type") in ("session_meta", "session.start")


def is_script(meta: Record) -> bool:
    """Whether a rollout's first record shows that a program or another agent began it."""
    fields = meta.get("payload")
    source = fields.get("source") if isinstance(fields, dict) else None
    return source in ("exec", "mcp") or isinstance(source, dict)


def translated(record: Record, turn: Turn) -> list[Record]:
    """Return a record of any of these clients in Claude Code's form. `turn` follows the log."""
    kind, payload, data = str(record.get("type")), record.get("payload"), record.get("data")
    if isinstance(payload, dict) and "message" not in record:
        return _dated(_from_codex(kind, payload, turn, record), record)
    if isinstance(data, dict) and "." in kind:
        turn.id = str(record.get("id"))
        return _dated(_from_vs_code(kind, data, turn), record)
    return [record]


def _dated(made: Iterable[Record], original: Record) -> list[Record]:
    """Give records their original's time. If none were made, one stands in to be counted."""
    dated = [{**one, "timestamp": original.get("timestamp")} for one in made]
    return dated or [{"type": "other"}]


def _from_codex(kind: str, fields: Record, turn: Turn, record: Record) -> Iterator[Record]:
    inner = fields.get("type")
    # A fork's log repeats its parent's first record after its own.
    if kind == "session_meta" and not turn.cwd:
        turn.session, turn.cwd = str(fields.get("id") or turn.session), fields.get("cwd")
        turn.is_script = is_script(record)
    elif kind == "turn_context" or inner == "task_started":
        turn.id = str(fields.get("turn_id") or record.get("timestamp"))
    elif inner == "thread_rolled_back":
        yield {"type": REWIND, "turns": fields.get("num_turns")}
    # The hooks never see commentary, so an import would add it after the answers that they stored.
    elif kind != "response_item" or fields.get("phase") == "commentary":
        return
    elif inner == "message" and fields.get("role") in ("user", "assistant"):
        texts = (message_formats.text_in([one]) for one in message_formats.blocks_of(fields))
        said = [one for one in texts if fields["role"] != "user" or not _CODEXS_OWN.match(one)]
        yield turn.said(fields["role"], "\n".join(said))
    elif inner in ("function_call", "custom_tool_call"):
        parts = (fields.get("namespace"), fields.get("name"))
        name = "__".join(str(one).rstrip("_") for one in parts if one)
        yield turn.call(fields.get("call_id"), name, fields.get("arguments", fields.get("input")))
    elif inner in ("function_call_output", "custom_tool_call_output"):
        yield turn.result(fields.get("call_id"), fields.get("output"))


def _from_vs_code(kind: str, fields: Record, turn: Turn) -> Iterator[Record]:
    if kind == "session.start":
        turn.session = str(fields.get("sessionId") or turn.session)
    elif kind in ("user.message", "assistant.message"):
        yield turn.said(kind.partition(".")[0], fields.get("content"))
    elif kind == "tool.execution_start":
        yield turn.call(fields.get("toolCallId"), fields.get("toolName"), fields.get("arguments"))
    elif kind == "tool.execution_complete":
        yield turn.result(fields.get("toolCallId"), "", failed=fields.get("success") is False)


def is_gemini_chat(record: object) -> bool:
    return isinstance(record, dict) and record.keys() >= {"sessionId", "projectHash"}


def from_gemini(opening: Record, changes: list[object]) -> Iterator[Record]:
    """Translate a Gemini chat: an older one's single object, or a newer one's later lines too."""
    turn = Turn(str(opening["sessionId"]), is_script=opening.get("kind") == "subagent")
    for turn.id, message in _replayed([{"$set": opening}, *_objects(changes)]).items():
        yield from _dated(_from_gemini(message, turn), message)


def _from_gemini(message: Record, turn: Turn) -> Iterator[Record]:
    if role := _ROLES.get(str(message.get("type"))):
        # `displayContent` is what the user typed, before the files that it names were added.
        content = message.get("displayContent") or message.get("content") or ""
        texts = (
            one.get("text") if isinstance(one, dict) and not one.get("thought") else one
            for one in message_formats.as_list(content)
        )
        yield turn.said(role, "\n".join(one for one in texts if isinstance(one, str)))
    for call in _objects(message.get("toolCalls")):
        responses = [one.get("functionResponse") for one in _objects(call.get("result"))]
        output = next((one.get("response") for one in _objects(responses)), "")
        yield turn.call(call.get("id"), call.get("name"), call.get("args"))
        yield turn.result(call.get("id"), output, failed=call.get("status") == "error")


def _replayed(changes: Iterable[Record]) -> dict[str, Record]:
    messages: dict[str, Record] = {}
    for change in changes:
        if "id" in change:
            messages[str(change["id"])] = change
        for fields in _objects([change.get("$set")]):
            if "messages" in fields:
                listed = enumerate(_objects(fields["messages"]))
                messages = {str(one.get("id", place)): one for place, one in listed}
        while str(change.get("$rewindTo")) in messages:
            messages.popitem()
        for patch in _objects([change.get("$patch")]):
            for update in (patch, *_objects(patch.get("updates"))):
                messages.get(str(update.get("id")), {}).update(update)
            for id in message_formats.as_list(patch.get("removeIds") or []):
                messages.pop(str(id), None)
    return messages


def _objects(values: Any) -> list[Record]:
    return [one for one in values if isinstance(one, dict)] if isinstance(values, list) else []
