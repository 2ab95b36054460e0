"""Plays invented conversations through the hooks, as each client would report them."""

import json
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from afterword import Memory
from afterword.coding import dialects
from afterword.coding.events import Events
from afterword.coding.learners import Learners

# An agent's words, or a tool's name, arguments and result, and perhaps whether it failed.
Step = str | Sequence[Any]
_CURSORS = {name: own for own, name in dialects.EVENTS["cursor"].items()}


class Conversation:
    """One conversation in a folder. With `sets`, each event is reported that many times."""

    def __init__(
        self,
        memory: Memory,
        folder: Path,
        client: str = "claude-code",
        *,
        days_ago: float = 0.04,
        is_script: bool = False,
        mode: str = "on",
        sets: int = 1,
        db: str = "",
    ) -> None:
        self._memory, self._folder, self._client = memory, folder, client
        self._is_script, self._mode, self._sets, self._db = is_script, mode, sets, db
        self._events, self._at = Events(Learners()), datetime.now(UTC) - timedelta(days=days_ago)
        self.id, self._turn, self.parent = str(uuid.uuid4()), 0, None
        self.file = folder.parent / "transcripts" / folder.name / f"{self.id}.jsonl"
        self.file.parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        if client == "codex":
            meta = {"id": self.id, "source": "exec" if is_script else "cli"}
            self.file.write_text(json.dumps({"type": "session_meta", "payload": meta}) + "\n")
        self.opening = self.fire("SessionStart", source="startup")

    def fire(self, name: str, **fields: Any) -> str:
        event = {"hook_event_name": name, "transcript_path": str(self.file), **fields}
        if self._client == "cursor":
            event |= {"hook_event_name": _CURSORS[name], "workspace_roots": [str(self._folder)]}
            event |= {"conversation_id": self.id, "generation_id": str(self._turn)}
        else:
            event |= {"session_id": self.id, "turn_id": str(self._turn)}
        request = {
            "options": {"--db": self._db, "--scope": "me"},
            "event": dialects.common(event, self._client),
            "client": self._client,
            "mode": self._mode,
            "folder": str(self._folder),
            "homes": dict.fromkeys(("CLAUDE_CONFIG_DIR", "CODEX_HOME"), str(self._folder.parent)),
        }
        supplied = ""
        for _ in range(self._sets):
            text, afterwards = self._events.handle(self._memory, request)
            supplied += text
            if afterwards and name != "SessionStart":
                afterwards()
        return supplied

    def ask(self, prompt: str) -> str:
        self._turn += 1
        return self.fire("UserPromptSubmit", prompt=prompt)

    def turn(self, prompt: str, *steps: Step) -> str:
        supplied = self.ask(prompt)
        if self._client == "claude-code":
            self.write("user", prompt)
        for step in steps:
            if self._client == "claude-code":
                for role, block in _blocks(step):
                    self.write(role, [block])
            elif not isinstance(step, str):
                self._report(*step)
            elif self._client == "cursor":
                self.fire("AfterResponse", text=step)
        self.fire("Stop", last_assistant_message=steps[-1])
        return supplied

    def write(self, role: str, content: object, **more: object) -> None:
        self._at += timedelta(seconds=5)
        record = {
            "type": role,
            "sessionId": self.id,
            "parentUuid": self.parent,
            "uuid": str(uuid.uuid4()),
            "cwd": str(self._folder),
            "entrypoint": "sdk-cli" if self._is_script else "cli",
            "timestamp": self._at.isoformat(),
            "message": {"role": role, "content": content},
        }
        self.parent = record["uuid"]
        with self.file.open("a") as stream:
            print(json.dumps(record | more), file=stream)

    def _report(self, tool: str, arguments: object, result: str, failed: bool = False) -> None:
        call = {"tool_input": arguments, "tool_use_id": uuid.uuid4().hex}
        if self._client == "codex":
            self.fire("PostToolUse", tool_name=tool, tool_response=result, **call)
        elif failed:
            self.fire(
                "PostToolUseFailure",
                tool_name=tool.replace("Bash", "Shell"),
                error_message=result,
                **call,
            )
        else:
            output = json.dumps({"exitCode": 0, "stdout": result})
            self.fire(
                "PostToolUse", tool_name=tool.replace("Bash", "Shell"), tool_output=output, **call
            )


def _blocks(step: Step) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(step, str):
        yield "assistant", {"type": "text", "text": step}
        return
    (name, arguments, result, *failed), id = step, uuid.uuid4().hex
    yield "assistant", {"type": "tool_use", "id": id, "name": name, "input": arguments}
    yield (
        "user",
        {"type": "tool_result", "tool_use_id": id, "content": result, "is_error": any(failed)},
    )
