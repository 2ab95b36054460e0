"""Runs the server in several processes that take connections from one socket."""

import asyncio
import logging
import multiprocessing
import signal
import socket
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from afterword import InvalidInputError, Memory
from afterword.base.threads import usable_cores
from afterword.server.app import create_app
from afterword.server.forwarding import Forwarding

_SHUTDOWN_SECONDS = 20
_BACKLOG = 2048
# Each may open 16 connections to PostgreSQL, which by default allows 100.
_MOST_BY_DEFAULT, _MOST_ON_POSTGRES = 8, 5
_log = logging.getLogger("afterword")

Opener = Callable[[], AbstractContextManager[Memory]]
HEAD_SECONDS, STALLED_READER_SECONDS = 10, 30


class Connection(H11Protocol):
    """Uvicorn's HTTP/1.1, which by itself times only a connection that is idle between requests."""

    _head_timer: asyncio.TimerHandle | None = None
    _reader_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_the_head()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._time_the_head()

    def on_response_complete(self) -> None:
        self._stop_timing_the_head()
        super().on_response_complete()

    def _time_the_head(self) -> None:
        """Keep one timer running until a request's head is whole, however slowly that arrives."""
        if self.cycle is not None and not self.cycle.response_complete:
            self._stop_timing_the_head()
        elif self._head_timer is None:
            self._head_timer = self.loop.call_later(HEAD_SECONDS, self.transport.close)

    def _stop_timing_the_head(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reader_timer = self.loop.call_later(STALLED_READER_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reader_timer:
            self._reader_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timing_the_head()
        if self._reader_timer:
            self._reader_timer.cancel()
        super().connection_lost(exc)


def count_for(location: str, wanted: int | None) -> int:
    """Return how many processes are to serve a database: by default, one for each core."""
    if location == ":memory:" or sys.platform != "linux":
        if wanted not in (None, 1):
            raise InvalidInputError("Several processes need Linux, and a database that they share.")
        return 1
    most = _MOST_ON_POSTGRES if "://" in location else _MOST_BY_DEFAULT
    return wanted or min(usable_cores(), most)


def serve(
    opened: Opener,
    host: str,
    port: int,
    hosts: Collection[str],
    on_ready: Callable[[Memory, str], None],
    count: int = 1,
) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests that are under way.

    Each process opens a Memory of its own. They are forked, so that they keep the logging and the
    exporters that the program has set up.
    """
    listeners, is_everywhere = [_listen(host, port)], host in ("0.0.0.0", "::")
    hosts = [*hosts, *([] if is_everywhere else [host])]
    shown = "localhost" if is_everywhere else f"[{host}]" if ":" in host else host
    others: list[BaseProcess] = []
    if count > 1:
        # A database that cannot be opened is reported once, and one that is old is upgraded once.
        with opened():
            listeners.append(_listen("127.0.0.1", 0))
    try:
        for _ in range(count - 1):
            arguments = (opened, hosts, *listeners)
            other = multiprocessing.get_context("fork").Process(target=_assist, args=arguments)
            other.start()
            others.append(other)
        with opened() as memory:
            url = f"http://{shown}:{listeners[0].getsockname()[1]}"
            announce = partial(on_ready, memory, url)
            _Server(create_app(memory, hosts), on_ready=announce, others=others).run(listeners)
    finally:
        for one in others:
            one.terminate()
        for one in others:
            one.join()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _assist(
    opened: Opener, hosts: Collection[str], listener: socket.socket, inner: socket.socket
) -> None:
    """Serve beside the first process, which listens on `inner` too, for as long as that lives."""
    port, parent = inner.getsockname()[1], multiprocessing.parent_process()
    inner.close()
    # A signal may come from the terminal and from the first process too. Neither may raise, or the
    # second would interrupt the handing back of a job.
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))

    def is_done() -> bool:
        return bool(signals) or not (parent and parent.is_alive())

    with opened() as memory:
        _Server(create_app(memory, hosts), is_done=is_done, first_port=port).run([listener])


class _Server(uvicorn.Server):
    def __init__(
        self,
        app: FastAPI,
        *,
        on_ready: Callable[[], None] = lambda: None,
        is_done: Callable[[], bool] = lambda: False,
        others: Sequence[BaseProcess] = (),
        first_port: int | None = None,
    ) -> None:
        self._app, self._others = app, list(others)
        self._on_ready, self._is_done = on_ready, is_done
        settings = uvicorn.Config(
            app if first_port is None else Forwarding(app, first_port),
            log_level="warning",
            # The access log is off, because URLs hold questions and sign-in codes.
            access_log=False,
            server_header=False,
            http=Connection,
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            # asyncio accepts this many connections at once, and so would leave none to the others.
            backlog=1,
        )
        super().__init__(settings)

    async def startup(self, sockets: Any = None) -> None:
        await super().startup(sockets)
        for one in sockets:
            one.listen(_BACKLOG)
        self._on_ready()

    async def on_tick(self, counter: int) -> bool:
        for one in [one for one in self._others if not (self.should_exit or one.is_alive())]:
            self._others.remove(one)
            _log.error("A server process ended with status %s. The others go on.", one.exitcode)
        return self._is_done() or await super().on_tick(counter)

    async def shutdown(self, sockets: Any = None) -> None:
        self._app.state.notices.is_stopping = True
        for one in self._others:
            one.terminate()
        await super().shutdown(sockets)
