"""Tells MCP clients when a resource changes, whichever process changed it."""

import hashlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import MCPError, types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated

from afterword import AfterwordError, NotFoundError, Scope, UnavailableError
from afterword.api.access import Access
from afterword.api.handles import handle_of
from afterword.server import resources
from afterword.server.replies import refusal_for

POLL_SECONDS = 0.5
# Resources are read again this often, because a fact can expire without a write.
_RECHECK_SECONDS = 60
_MOST_WATCHED, _MOST_PER_TOKEN = 2_000, 200
_log = logging.getLogger("afterword")

Reach = Callable[[Any], tuple[Access, Scope]]


class _Watch:
    """Detects changes to one client's resources.

    Each resource is read with the client's own access, so a notice reveals nothing that the client
    could not read.
    """

    def __init__(self, caller: Access, scope: Scope, uris: Sequence[str]) -> None:
        self.caller, self._scope, self.uris = caller, scope, list(dict.fromkeys(uris))
        self._stamp, self._checked = self._writes(), time.monotonic()
        self._digests = self._read()

    def _writes(self) -> object:
        with handle_of(self._scope).reading() as transaction:
            return [(one.state.epoch, one.state.writes) for one in transaction.visible()]

    def _read(self) -> dict[str, object]:
        return {uri: self._digest(uri) for uri in self.uris}

    def _digest(self, uri: str) -> object:
        try:
            text = resources.read(self._scope, uri)
        except NotFoundError:
            return None
        # Only the first page is read, so any write counts as a change to a paged list.
        is_paged = '"next": "afterword://' in text[-3000:]
        return hashlib.sha256(text.encode()).digest(), is_paged and self._stamp

    def changed(self) -> list[str] | None:
        """List the URIs changed since the last call, or return None if the token is revoked."""
        if self.caller.is_revoked():
            return None
        stamp, now = self._writes(), time.monotonic()
        if stamp == self._stamp and now < self._checked + _RECHECK_SECONDS:
            return []
        self._stamp, self._checked = stamp, now
        before, self._digests = self._digests, self._read()
        return [uri for uri in self.uris if before[uri] != self._digests[uri]]


class Notices:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._watches: list[_Watch] = []
        self._tasks: TaskGroup | None = None
        self.is_stopping = False

    @asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    async def _open(self, context: Any, uris: Sequence[str]) -> _Watch:
        try:
            caller, scope = self._reach(context)
            own = sum(
                len(one.uris) or 1 for one in self._watches if one.caller.token == caller.token
            )
            if own + len(uris) > _MOST_PER_TOKEN or len(self._watches) >= _MOST_WATCHED:
                raise MCPError(types.INVALID_REQUEST, "Too many resources are being watched.")
            return await anyio.to_thread.run_sync(_Watch, caller, scope, uris)
        except AfterwordError as error:
            raise MCPError(types.INVALID_PARAMS, str(refusal_for(error))) from None

    async def _poll(self, watch: _Watch, tell: Callable[[str], Awaitable[None]]) -> None:
        self._watches.append(watch)
        try:
            while not self.is_stopping:
                await anyio.sleep(POLL_SECONDS)
                try:
                    changed = await anyio.to_thread.run_sync(watch.changed)
                except AfterwordError as error:
                    _log.warning("Change notices are held up: %s", error)
                    changed = [] if isinstance(error, UnavailableError) else None
                if changed is None:
                    return
                for uri in changed:
                    await tell(uri)
        finally:
            self._watches.remove(watch)

    async def listen(self, context: Any, params: types.SubscriptionsListenRequestParams) -> Any:
        """Stream notices to a client, on a bus of its own so that it hears only of its scope."""
        watch = await self._open(context, params.notifications.resource_subscriptions or ())
        handler = ListenHandler(bus := InMemorySubscriptionBus())

        async def poll() -> None:
            await self._poll(watch, lambda uri: bus.publish(ResourceUpdated(uri=uri)))
            handler.close()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(poll)
            result = await handler(context, params)
            tasks.cancel_scope.cancel()
        return result

    async def subscribe(self, context: Any, params: types.SubscribeRequestParams) -> Any:
        """Watch a resource until the connection closes, as protocol version 2025-11-25 does."""
        await self.unsubscribe(context, params)
        watch, connection = await self._open(context, [params.uri]), context.session._connection
        connection.state[params.uri] = cancel = anyio.CancelScope()
        connection.exit_stack.callback(cancel.cancel)

        async def poll() -> None:
            with cancel:
                await self._poll(watch, context.session.send_resource_updated)

        assert self._tasks is not None
        self._tasks.start_soon(poll)
        return types.EmptyResult()

    async def unsubscribe(self, context: Any, params: Any) -> Any:
        if cancel := context.session._connection.state.pop(params.uri, None):
            cancel.cancel()
        return types.EmptyResult()
