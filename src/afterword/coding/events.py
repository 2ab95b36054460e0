"""What each hook event does: supply memories, or record the conversation."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from afterword import InvalidInputError, Memory
from afterword.agent import transcripts
from afterword.agent.catalogue import FOR_MCP
from afterword.api.handles import workplace
from afterword.base import masking, message_formats, paths, projects, validation
from afterword.coding import sessions
from afterword.coding.learners import Learners
from afterword.coding.sessions import Session
from afterword.operations.transfer import agent_logs, claude_code
from afterword.prompt.briefing import Workplace

OPENING_BUDGET, PROMPT_BUDGET = 1_800, 600
# The client takes 10,000 characters from a hook, and a token here is at most four.
MOST_BUDGET = 2_400
# A memory is not supplied again within this many prompts, since the model still has it.
_REMEMBERED_PROMPTS, _LISTED_LINES = 20, 60
_LAG_TRIES, _LAG_SECONDS = 25, 0.2
# Cursor does not say which server a tool is from.
_CURSORS_NAMES = {f"MCP:{one.name}": message_formats.OWN_MCP_TOOLS + one.name for one in FOR_MCP}

Afterwards = Callable[[], None]
_MOST_CHARACTERS = 200_000
_IN_EACH_FOLDER = {
    "claude-code": ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md"),
    "codex": ("AGENTS.md", "AGENTS.override.md"),
    "cursor": ("AGENTS.md", ".cursorrules"),
}


@dataclass(frozen=True, slots=True)
class _Call:
    """One event of one conversation. `key` names the conversation's state."""

    memory: Memory
    request: dict[str, Any]
    event: dict[str, Any]
    person: tuple[str, ...]
    folder: str
    thread: str
    key: str

    @property
    def has_transcript(self) -> bool:
        return bool(self.request["client"] == "claude-code")

    def address(self, place: Workplace) -> tuple[str, str]:
        """Name the database and the scope, by which `afterword supplied` finds a conversation."""
        return sessions.digest(self.request["options"]["--db"]), paths.to_path(place.scope.labels)


class Events:
    def __init__(self, learners: Learners) -> None:
        self._learners = learners
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._guard = threading.Lock()

    def handle(self, memory: Memory, request: dict[str, Any]) -> tuple[str, Afterwards | None]:
        """Return the text for the model, and any work to do once the hook has its reply."""
        event, options = request["event"], request["options"]
        person = paths.from_path(options.get("--scope", ""))
        thread = validation.name(event.get("session_id"), "The hook's session_id")
        folder = validation.text(request["folder"], "The hook's cwd")
        key, name = sessions.digest(options["--db"], person, thread), event["hook_event_name"]
        if projects.off_mark(thread).exists():
            return "", None
        call = _Call(memory, request, event, person, folder, thread, key)
        if name == "SessionStart":
            return self._start(call)
        if name == "UserPromptSubmit":
            return self._prompt(call, _budget(options.get("--budget"))), None
        if call.has_transcript:
            return "", self._record(call)
        with self._session(call) as (session, place):
            self._record_event(call, session, place)
            if name == "PreCompact":
                session.compacted, session.told = transcripts.length(place.scope, thread), []
        is_mid_turn = name.startswith("PostToolUse")
        return "", None if is_mid_turn else partial(transcripts.encode, place.scope)

    @contextmanager
    def _session(self, call: _Call) -> Iterator[tuple[Session, Workplace]]:
        with self._guard:
            lock = self._locks[call.key]
        with lock, sessions.opened(call.key) as session:
            session.project = session.project or projects.label_of(call.folder)
            project = call.memory.scope(*call.person, session.project)
            if (environment := call.request.get("environment")) is not None:
                self._learners.note(project.labels, call.request["options"], environment)
            place = workplace(project, call.memory.scope(*call.person))
            if call.request["mode"] == "private" and not session.is_private:
                project.thread(call.thread).withhold()
                session.is_private = True
            yield session, place

    def _is_supplied(self, call: _Call, session: Session) -> bool:
        """Whether an event gets memories. A client with two sets of hooks reports each twice."""
        event, now = sessions.digest(call.event), time.time()
        is_repeat = event == session.last_event[0] and now - session.last_event[1] < 10
        session.last_event = event, now
        return call.request["mode"] != "record" and not (is_repeat and not call.has_transcript)

    def _start(self, call: _Call) -> tuple[str, Afterwards]:
        source, text = call.event.get("source"), ""
        with self._session(call) as (session, place):
            if source == "compact":
                session.compacted = transcripts.length(place.scope, call.thread)
            if self._is_supplied(call, session):
                is_new = source not in ("resume", "compact", "fork")
                supply = _knowing(call, place).opening(
                    OPENING_BUDGET, thread=call.thread, with_last=is_new
                )
                text, session.told, session.opening = supply.text, [], supply.references
                session.scope = call.address(place)

        def warm_up() -> None:
            call.memory.scope(*place.scope.labels).recall("What did we decide last time?")
            masking.masked("This loads the detector's rules.")

        return text, warm_up

    def _prompt(self, call: _Call, budget: int) -> str:
        if not isinstance(prompt := call.event.get("prompt"), str):
            raise InvalidInputError("The hook's input has no text in 'prompt'.")
        # The client sends its own notices and other agents' messages through this hook too.
        said, text = claude_code.spoken(prompt), ""
        with self._session(call) as (session, place):
            if said and not claude_code.is_an_agents(prompt) and self._is_supplied(call, session):
                # A prompt that is sent again was taken back, together with what it was given.
                own = sessions.digest(call.key, said)[:8]
                earlier = [one for one in session.told if one[0] != own]
                supply = _knowing(call, place).for_request(
                    said,
                    budget,
                    thread=call.thread,
                    hidden_after=session.compacted,
                    given={id for _, ids in earlier for id in ids},
                )
                text, ids = supply.text, [one["id"] for one in supply.references]
                session.told = [*earlier, (own, ids)][-_REMEMBERED_PROMPTS:]
                others = [one for one in session.latest if one not in supply.references]
                session.latest = [*others, *supply.references][-_LISTED_LINES:]
                session.scope = call.address(place)
            if not call.has_transcript:
                self._record_event(call, session, place)
        return text

    def _record_event(self, call: _Call, session: Session, place: Workplace) -> None:
        event, name = call.event, call.event["hook_event_name"]
        turn = agent_logs.Turn(
            call.thread, str(event.get("turn_id")), call.folder, _is_script(call)
        )
        records = []
        if name == "UserPromptSubmit":
            records = [turn.said("user", event["prompt"])]
        elif name.startswith("PostToolUse"):
            tool = str(event.get("tool_name"))
            id = event.get("tool_use_id") or sessions.digest(event)
            records = [
                turn.call(id, _CURSORS_NAMES.get(tool, tool), event.get("tool_input")),
                turn.result(id, event.get("tool_response"), failed=name.endswith("Failure")),
            ]
        elif answer := event.get("last_assistant_message"):
            records = [turn.said("assistant", answer)]
        transcripts.record_events(place.scope, records, call.thread, session.cursor)

    def _record(self, call: _Call) -> Afterwards | None:
        given = validation.text(call.event.get("transcript_path"), "The hook's transcript_path")
        file = Path(call.folder) / Path(given).expanduser()
        expected = str(call.event.get("last_assistant_message") or "").strip()
        # A conversation in which nothing was said has no transcript, and a new one may lag.
        if not file.exists() and not expected:
            if call.event["hook_event_name"] == "SessionEnd":
                return None
            raise InvalidInputError(f"There is no transcript at {file}, so nothing is recorded.")
        return partial(self._finish, call, file, expected, self._read(call, file))

    def _read(self, call: _Call, file: Path) -> str:
        with self._session(call) as (session, place):
            if not file.exists():
                return ""
            return transcripts.record(place.scope, file, call.thread, session.cursor).strip()

    def _finish(self, call: _Call, file: Path, expected: str, last_words: str) -> None:
        """Wait for the turn's last message, which the client may write late, and then encode."""
        for _ in range(_LAG_TRIES if expected else 0):
            if last_words and expected.endswith(last_words):
                break
            time.sleep(_LAG_SECONDS)
            last_words = self._read(call, file)
        if not file.exists():
            raise InvalidInputError(f"There is no transcript at {file}, so nothing is recorded.")
        with self._session(call) as (_, place):
            pass
        transcripts.encode(place.scope)


def _is_script(call: _Call) -> bool:
    """Whether a script began a Codex conversation. Only its log's first line tells."""
    file = call.event.get("transcript_path")
    if call.request["client"] == "codex" and isinstance(file, str):
        # Codex may keep no log, or not have written it yet.
        with suppress(FileNotFoundError, ValueError), Path(file).open("rb") as stream:
            first = json.loads(stream.readline())
            return isinstance(first, dict) and agent_logs.is_script(first)
    return False


def _budget(given: str | None) -> int:
    if given is None:
        return PROMPT_BUDGET
    if not given.isdecimal() or int(given) > MOST_BUDGET:
        raise InvalidInputError(f"--budget must be from 0 to {MOST_BUDGET:,}, not {given!r}.")
    return int(given)


def _knowing(call: _Call, place: Workplace) -> Workplace:
    """Tell a workplace what the client's own files say, so that it does not supply that again."""
    texts = []
    for file in _own_files(call):
        # Most do not exist, and one that cannot be read only means that a line is said twice.
        with suppress(OSError), file.open(encoding="utf-8", errors="replace") as stream:
            texts.append(stream.read(_MOST_CHARACTERS))
    return replace(place, told="\n".join(texts))


def _own_files(call: _Call) -> Iterator[Path]:
    client, homes, folder = call.request["client"], call.request["homes"], Path(call.folder)
    transcript = call.event.get("transcript_path")
    yield from (one / name for one in (folder, *folder.parents) for name in _IN_EACH_FOLDER[client])
    if client == "claude-code":
        yield Path(homes.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "CLAUDE.md")
        yield from folder.glob(".claude/rules/**/*.md")
        if isinstance(transcript, str):
            yield from (folder / Path(transcript).expanduser()).parent.glob("memory/*.md")
    elif client == "codex":
        yield Path(homes.get("CODEX_HOME") or Path.home() / ".codex", "AGENTS.md")
    else:
        yield from folder.glob(".cursor/rules/**/*.mdc")
