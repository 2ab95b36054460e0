"""What the hooks keep about each conversation between events. It holds none of its words."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from afterword.agent.transcripts import Cursor
from afterword.base.files import whole_file
from afterword.errors import warn

_KEPT_SECONDS = 180 * 86_400


@dataclass(slots=True)
class Session:
    # The label of its project, which stays the same if the model moves to another repository.
    project: str | None = None
    # It is kept outside the database, so that what was erased there is not recorded again.
    cursor: Cursor = field(default_factory=Cursor)
    # How many of its messages the client has compacted away, so that recall may bring them back.
    compacted: int = 0
    # For each of the latest prompts, its hash and the ids of the memories that it was given.
    told: list[tuple[str, list[str]]] = field(default_factory=list)
    # Its database and scope, and the references of its opening and of its prompts' memories.
    scope: tuple[str, str] | None = None
    opening: list[dict[str, Any]] = field(default_factory=list)
    latest: list[dict[str, Any]] = field(default_factory=list)
    # A hash of the last event that asked for memories, and its time.
    last_event: tuple[str, float] = ("", 0)
    is_private: bool = False


def state_folder(name: str) -> Path:
    folder = user_state_path("afterword", appauthor=False) / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


@contextmanager
def opened(key: str) -> Iterator[Session]:
    """Yield a conversation's state, and save it afterwards, even after a failure."""
    file, session = state_folder("conversations") / f"{key}.json", Session()
    if file.exists():
        try:
            stored = json.loads(file.read_bytes())
            session = Session(**{**stored, "cursor": Cursor(**stored["cursor"])})
        except (ValueError, TypeError, KeyError) as error:
            warn(f"{file} is damaged ({error}), so the transcript is read from its start.")
    before = asdict(session)
    try:
        yield session
    finally:
        if asdict(session) != before:
            with whole_file(file) as partial:
                partial.write_text(json.dumps(asdict(session)))


def last_supplied(database: str, scope: str) -> Session:
    """Return a project's latest conversation that was supplied anything, or else an empty one."""
    files = state_folder("conversations").glob("*.json")
    for file in sorted(files, key=lambda one: -one.stat().st_mtime):
        with opened(file.stem) as session:
            is_its_own = list(session.scope or ()) == [digest(database), scope]
            if is_its_own and (session.opening or session.latest):
                return session
    return Session()


def add_problems(project: str, problems: list[str]) -> None:
    """Keep problems until an event of their project can show them."""
    with (state_folder("problems") / digest(project)).open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(one) + "\n" for one in problems)


def has_problems() -> bool:
    return any(state_folder("problems").iterdir())


def take_problems(project: str) -> list[str]:
    file = state_folder("problems") / digest(project)
    try:
        lines = file.read_text("utf-8").splitlines()
    except FileNotFoundError:
        return []
    file.unlink(missing_ok=True)
    return list(map(json.loads, lines))


def remove_old() -> None:
    conversations = state_folder("conversations").glob("*.json")
    for file in (*conversations, *state_folder("problems").iterdir()):
        if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
            file.unlink(missing_ok=True)
