"""The process that keeps the database and the encoder loaded between hooks, and ends when idle."""

import json
import socket
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from afterword import AfterwordError, AfterwordWarning, Memory
from afterword.base import projects
from afterword.coding import channel, learners, sessions
from afterword.coding.events import Events

IDLE_SECONDS = 1_800
_TICK_SECONDS, _READ_SECONDS = 1, 30
# The events whose messages a client shows to the user.
_SHOWN = ("SessionStart", "UserPromptSubmit", "Stop")
# What has gone wrong in this thread's request, or in the work that follows it.
_problems: ContextVar[list[str]] = ContextVar("afterword_hook_problems")


class Helper:
    def __init__(self) -> None:
        self._memory: Memory | None = None
        self._identity: object = None
        self._opening = threading.Lock()
        self._learners = learners.Learners()
        self._events = Events(self._learners)
        warnings.simplefilter("always", AfterwordWarning)
        warnings.showwarning = self._note_warning

    def _note_warning(self, message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
        if issubclass(category, AfterwordWarning):
            # A warning from a thread that serves no request goes to the helper's log.
            problems = _problems.get(None)
            if problems is None:
                print(message, file=sys.stderr)
            else:
                problems.append(str(message))

    def _opened(self, options: dict[str, str]) -> Memory:
        """Return the database, which is opened again if its file was deleted or replaced."""
        database = options["--db"]
        with self._opening:
            if self._memory is None or self._identity != (database, _inode(database)):
                self.close()
                self._memory = learners.open_memory(database, options.get("--model"))
                self._identity = database, _inode(database)
            return self._memory

    def start_learning(self) -> None:
        # Opening the database can take seconds, in which hooks must still be accepted.
        if not self._opening.acquire(blocking=False):
            return
        try:
            if self._memory:
                self._learners.start_due(self._memory)
        except Exception:  # noqa: BLE001
            # It is no one project's, and the next hook meets the same fault in the database.
            traceback.print_exc()
        finally:
            self._opening.release()

    def close(self) -> None:
        memory, self._memory = self._memory, None
        if memory:
            memory.close()

    def answer(self, request: dict[str, Any], send: Callable[[dict[str, Any]], None]) -> None:
        """Reply to a request, and then do the work that the user need not wait for."""
        context, afterwards = "", None
        _problems.set(problems := list[str]())
        with self._noting():
            context, afterwards = self._events.handle(self._opened(request["options"]), request)
        project, shown = cache(lambda: projects.label_of(request["folder"])), []
        if request["event"]["hook_event_name"] in _SHOWN:
            with self._noting():
                problems[:0] = sessions.take_problems(project()) if sessions.has_problems() else []
            shown, problems[:] = list(dict.fromkeys(problems)), []
        try:
            send({"context": context, "problems": shown})
        except OSError:
            # The hook has stopped waiting, so the next one is told.
            problems += shown
        with self._noting():
            if afterwards:
                afterwards()
        if problems:
            sessions.add_problems(project(), problems)

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001
            is_expected = isinstance(error, AfterwordError | OSError)
            if not is_expected:
                traceback.print_exc()
            _problems.get().append(
                str(error) if is_expected else f"An error in the helper: {error!r}"
            )

    def attend(self, connection: socket.socket) -> None:
        def send(reply: dict[str, Any]) -> None:
            with connection:
                connection.sendall(json.dumps(reply).encode())

        with connection:
            connection.settimeout(_READ_SECONDS)
            # A hook that was killed before it had sent its request wants nothing.
            with suppress(OSError, ValueError):
                self.answer(json.loads(channel.receive(connection)), send)


def _inode(path: str | Path) -> object:
    try:
        return Path(path).stat().st_ino
    except OSError:
        return None


def answer_once(request: dict[str, Any]) -> dict[str, Any]:
    """Answer in this process, on a system that has no sockets for a helper."""
    helper, replies = Helper(), list[dict[str, Any]]()
    try:
        helper.answer(request, replies.append)
    finally:
        helper.close()
    return replies[0]


def serve(listener: socket.socket, idle_seconds: float) -> None:
    helper, address = Helper(), Path(listener.getsockname())
    own, last_used = _inode(address), time.monotonic()
    running: list[threading.Thread] = []

    def accept(patience: float) -> bool:
        listener.settimeout(patience)
        try:
            connection, _ = listener.accept()
        except (TimeoutError, BlockingIOError):
            return False
        running.append(threading.Thread(target=helper.attend, args=[connection]))
        running[-1].start()
        return True

    while own and _inode(address) == own and time.monotonic() < last_used + idle_seconds:
        accept(_TICK_SECONDS)
        helper.start_learning()
        last_used = time.monotonic() if running else last_used
        running[:] = [one for one in running if one.is_alive()]
    with suppress(FileNotFoundError), channel.locked(address.parent):
        if _inode(address) == own:
            address.unlink()
    # A hook may have connected just before the socket went.
    while accept(0):
        pass
    for thread in running:
        thread.join()
    helper.close()
    sessions.remove_old()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), float(sys.argv[2] or IDLE_SECONDS))
