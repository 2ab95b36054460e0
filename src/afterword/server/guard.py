"""Checks the host, origin, token and size of every HTTP request, and limits the load."""

from collections.abc import Collection
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import anyio
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from afterword.api import access
from afterword.api.memory import Memory
from afterword.errors import AfterwordError
from afterword.server import lanes
from afterword.server.replies import RefusedError, refusal_for

LOOPBACK = ("localhost", "127.0.0.1", "::1")
MAX_BODY_BYTES, MAX_WAITING = 4_000_000, 128
_BODY_SECONDS, _MAX_SIGN_IN_BYTES = 30, 200_000
_OPEN = ("/health", "/login", "/v1/openapi.json", "/style.css")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_page(path: str) -> bool:
    return not path.startswith(("/v1", "/mcp", "/health"))


def cookie_name(request: Request) -> str:
    """Name the sign-in cookie after the port, because browsers share cookies across ports."""
    return f"afterword_{request.url.port or ''}"


class Guard:
    def __init__(self, app: ASGIApp, memory: Memory, hosts: Collection[str]) -> None:
        self._app, self._memory = app, memory
        self._hosts = {*LOOPBACK, *(host.lower() for host in hosts)}
        self._lanes = lanes.Lanes()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        async with AsyncExitStack() as load:
            await self._pass(Request(scope, receive), send, load)

    async def _pass(self, request: Request, send: Send, load: AsyncExitStack) -> None:
        """Check a request and pass it on. `load` holds its place among the requests that wait."""
        scope, path = request.scope, request.scope["path"]

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            # A GET's stream may stay open, so it stops counting as load once it is answered.
            if request.method == "GET" or (path == "/mcp" and not writes):
                await load.aclose()
            await send(message)

        writes = False
        try:
            self._check_sender(request)
            caller, body = await self._admitted(request)
            writes = lanes.writes(request.method, path, body)
            lane = "open" if caller is None and writes else writes
            load.enter_context(self._lanes.counted(lane, MAX_WAITING))
            if writes:
                await load.enter_async_context(self._lanes.writer(_scope_named(request, caller)))
            elif path in lanes.READING_POSTS:
                await load.enter_async_context(self._lanes.paced())
        except ClientDisconnect:
            return
        except AfterwordError as error:
            refusal = refusal_for(error)
            response: Response = refusal.as_json()
            if refusal.status == 401 and is_page(path):
                # A form is sent on to that page, which shows what was typed in it.
                response = RedirectResponse("/login", 307 if path.startswith("/do/") else 303)
            await response(scope, request.receive, answer)
            return
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        await self._app(scope, replay, answer)

    async def _admitted(self, request: Request) -> tuple[access.Access | None, bytes]:
        """Check the token, and read the body. A slow sender holds up only its own token."""
        if request.scope["path"] in _OPEN:
            request.state.access = None
            return None, await _body(request, _MAX_SIGN_IN_BYTES)
        with self._lanes.counted("tokens", MAX_WAITING):
            request.state.access = caller = await self._authenticate(request)
        with self._lanes.counted(("sending", caller.token and caller.token.id), MAX_WAITING):
            return caller, await _body(request, MAX_BODY_BYTES)

    def _check_sender(self, request: Request) -> None:
        """Check the host and origin, so that another site cannot reach a loopback server."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            parts = urlsplit(f"//{host}")
            is_known = parts.hostname in self._hosts and parts.netloc == host and parts.port != 0
        except ValueError:
            is_known = False
        if not is_known and request.scope["path"] != "/health":
            raise RefusedError(
                421, "unknown_host", "This host name is not served. See --allow-host."
            )
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise RefusedError(403, "other_origin", "Requests from other sites are refused.")

    async def _authenticate(self, request: Request) -> access.Access:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            # Only pages take the cookie, since only their forms are protected against forgery.
            is_browser = is_page(request.scope["path"])
            secret = request.cookies.get(cookie_name(request), "") if is_browser else ""
        found = await anyio.to_thread.run_sync(access.verify, self._memory, secret.strip())
        if not found:
            raise RefusedError(
                401,
                "unauthorized",
                "Send a valid token as 'Authorization: Bearer …'. "
                "`afterword token create` makes one.",
            )
        return found


def _scope_named(request: Request, caller: access.Access | None) -> object:
    """Return something that is the same for the requests that write to one scope."""
    if caller is None or caller.token is None:
        return None
    return request.query_params.get("scope") or caller.token.id


async def _body(request: Request, most: int) -> bytes:
    too_large = RefusedError(413, "too_large", f"A request may have at most {most:,} bytes.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared[:20]) > most:
        raise too_large
    body = bytearray()
    with anyio.move_on_after(_BODY_SECONDS):
        async for chunk in request.stream():
            body += chunk
            if len(body) > most:
                raise too_large
        return bytes(body)
    raise RefusedError(
        408, "too_slow", f"The request took more than {_BODY_SECONDS} seconds to send."
    )
