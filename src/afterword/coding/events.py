"""What each of Claude Code's hook events does: supply memories, or record the transcript."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from afterword import InvalidInputError, Memory
from afterword.agent import transcripts
from afterword.api.handles import workplace
from afterword.base import masking, paths, projects, validation
from afterword.coding import sessions
from afterword.coding.learners import Learners
from afterword.coding.sessions import Session
from afterword.prompt.briefing import Workplace

OPENING_BUDGET, PROMPT_BUDGET = 1_800, 600
# The client takes 10,000 characters from a hook, and a token here is at most four.
MOST_BUDGET = 2_400
# A memory is not supplied again within this many prompts, since the model still has it.
_REMEMBERED_PROMPTS = 20
_LAG_TRIES, _LAG_SECONDS = 25, 0.2

Afterwards = Callable[[], None]


@dataclass(frozen=True, slots=True)
class _Call:
    memory: Memory
    event: dict[str, Any]
    person: tuple[str, ...]
    folder: str
    thread: str
    key: str
    options: dict[str, str]
    # The hook's variables, if it names a model.
    environment: dict[str, str] | None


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
        key = sessions.digest(options["--db"], person, thread)
        call = _Call(
            memory, event, person, folder, thread, key, options, request.get("environment")
        )
        if event["hook_event_name"] == "SessionStart":
            return self._start(call)
        if event["hook_event_name"] == "UserPromptSubmit":
            return self._prompt(call, _budget(options.get("--budget"))), None
        return "", self._record(call)

    @contextmanager
    def _session(self, call: _Call) -> Iterator[tuple[Session, Workplace]]:
        with self._guard:
            lock = self._locks[call.key]
        with lock, sessions.opened(call.key) as session:
            session.project = session.project or projects.label_of(call.folder)
            project = call.memory.scope(*call.person, session.project)
            if call.environment is not None:
                self._learners.note(project.labels, call.options, call.environment)
            yield session, workplace(project, call.memory.scope(*call.person))

    def _start(self, call: _Call) -> tuple[str, Afterwards]:
        source = call.event.get("source")
        with self._session(call) as (session, place):
            session.told = []
            if source == "compact":
                session.compacted = transcripts.length(place.scope, call.thread)
        is_new = source not in ("resume", "compact", "fork")
        text = place.opening(OPENING_BUDGET, thread=call.thread, with_last=is_new)

        def warm_up() -> None:
            call.memory.scope(*place.scope.labels).recall("What did we decide last time?")
            masking.masked("This loads the detector's rules.")

        return text, warm_up

    def _prompt(self, call: _Call, budget: int) -> str:
        if not isinstance(prompt := call.event.get("prompt"), str):
            raise InvalidInputError("The hook's input has no text in 'prompt'.")
        with self._session(call) as (session, place):
            # A prompt that is sent again was taken back, together with what it was given.
            own = sessions.digest(call.key, prompt)[:8]
            earlier = [one for one in session.told if one[0] != own]
            text, ids = place.for_request(
                prompt,
                budget,
                thread=call.thread,
                hidden_after=session.compacted,
                told={id for _, ids in earlier for id in ids},
            )
            session.told = [*earlier, (own, ids)][-_REMEMBERED_PROMPTS:]
        return text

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


def _budget(given: str | None) -> int:
    if given is None:
        return PROMPT_BUDGET
    if not given.isdecimal() or int(given) > MOST_BUDGET:
        raise InvalidInputError(f"--budget must be from 0 to {MOST_BUDGET:,}, not {given!r}.")
    return int(given)
