"""Keeps requests that write apart from those that read, so that no reader waits behind a writer."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from weakref import WeakValueDictionary

from afterword.agent.catalogue import FOR_MCP
from afterword.server.replies import RefusedError

# More threads for readers would only wait for the interpreter, or for the pool of connections.
READER_THREADS, WRITER_THREADS = 8, 16
# One scope's writers take turns anyway. A second lets the next one prepare meanwhile.
_WRITERS_IN_A_SCOPE = 2
# How long a search runs alone before the next one starts beside it.
ALONE_SECONDS = 0.015
READING_POSTS = ("/v1/recall", "/v1/context", "/v1/episodes/similar", "/v1/episodes/predict")
READING_TOOLS = {one.name for one in FOR_MCP if one.effect == "reads"}


def writes(method: str, path: str, body: bytes) -> bool:
    """Whether a request may have to wait for a write lock."""
    if path != "/mcp":
        return method not in ("GET", "HEAD") and path not in READING_POSTS
    try:
        call = json.loads(body)
        return call["method"] == "tools/call" and call["params"]["name"] not in READING_TOOLS
    except (ValueError, LookupError, TypeError, RecursionError):
        return False  # It is no call of a tool, and the MCP server answers or refuses it.


class Lanes:
    def __init__(self) -> None:
        self._counts: Counter[object] = Counter()
        self._writers = asyncio.Semaphore(WRITER_THREADS)
        self._running = asyncio.Lock()
        # A scope's semaphore goes with its last writer.
        self._scopes: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    @contextmanager
    def counted(self, lane: object, most: int) -> Iterator[None]:
        """Count a request in a lane for as long as the block runs, or refuse it if that is full."""
        if self._counts[lane] >= most:
            raise RefusedError(503, "busy", f"{most} requests are waiting. Try again.")
        self._counts[lane] += 1
        try:
            yield
        finally:
            self._counts[lane] -= 1
            if not self._counts[lane]:
                del self._counts[lane]

    @asynccontextmanager
    async def paced(self) -> AsyncIterator[None]:
        """Start a search once the one before it has ended, or has had time to.

        Threads that compute at once take longer than they would in turn. One that takes long is
        probably waiting for something, so it holds up nobody.
        """
        await self._running.acquire()
        held = [self._running]

        def let_next_start() -> None:
            if held:
                held.pop().release()

        timer = asyncio.get_running_loop().call_later(ALONE_SECONDS, let_next_start)
        try:
            yield
        finally:
            timer.cancel()
            let_next_start()

    @asynccontextmanager
    async def writer(self, scope: object) -> AsyncIterator[None]:
        """Wait for a writer's turn, without holding a thread."""
        own = self._scopes.setdefault(scope, asyncio.Semaphore(_WRITERS_IN_A_SCOPE))
        async with own, self._writers:
            yield
