"""Puts MCP, the JSON API and the inspector into one application."""

import logging
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from http import HTTPMethod

import anyio
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from afterword import AfterwordError, Memory, __version__
from afterword.api import administration
from afterword.base import observing
from afterword.server import api, guard, inspector, lanes
from afterword.server.guard import Guard
from afterword.server.inspector.refusing import refused_page
from afterword.server.mcp_server import MemoryServer
from afterword.server.replies import RefusedError, refusal_for, reply

# These are asked for all day, and say nothing about the memory's use.
_ROUTINE = ("/health", "/style.css")


class Watching:
    """Reports each request as a span, a metric and a line of the log."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A page that answers a refused form is part of that form's request.
        if scope["type"] != "http" or "returned" in scope.get("state", ()):
            await self._app(scope, receive, send)
            return
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "_OTHER"
        level = logging.DEBUG if scope["path"] in _ROUTINE else logging.INFO
        dimensions: dict[str, observing.Value] = {}

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                dimensions["http.response.status_code"] = status = message["status"]
                dimensions.update({"error.type": str(status)} if status >= 500 else {})
            await send(message)

        with observing.request(method, scope["scheme"], Headers(scope=scope), level) as work:
            try:
                await self._app(scope, receive, answer)
            finally:
                # The router has noted the route by now, unless the request was refused before it.
                route = getattr(scope.get("route"), "path", None)
                route = "/mcp" if scope["path"] == "/mcp" else route
                dimensions.update({"http.route": route} if route else {})
                work.classify(f"{method} {route}" if route else method, dimensions)
                if (caller := scope.get("state", {}).get("access")) and caller.token:
                    work.note({"afterword.token_id": caller.token.id})


class _Mcp:
    def __init__(self, server: MemoryServer) -> None:
        # The guard has checked the host, the origin and the size.
        unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        server.streamable_http_app(transport_security=unchecked)
        self.sessions = server.session_manager

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The SDK ties each session to its user, so that no other token can take it over.
        token = AccessToken(token="", client_id=scope["state"]["access"].token.id, scopes=[])
        await self.sessions.handle_request(
            {**scope, "user": AuthenticatedUser(token)}, receive, send
        )


def create_app(memory: Memory, hosts: Collection[str] = ()) -> FastAPI:
    server = MemoryServer()
    mcp = _Mcp(server)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        anyio.to_thread.current_default_thread_limiter().total_tokens = (
            lanes.READER_THREADS + lanes.WRITER_THREADS
        )
        async with mcp.sessions.run():
            yield

    app = FastAPI(
        title="Afterword",
        summary="Memory for LLM agents.",
        version=__version__,
        openapi_url="/v1/openapi.json",
        # FastAPI's documentation pages are off, because they load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        # FastAPI's own spans hold each URL's query, with its questions and sign-in codes.
        telemetry={"tracing": False, "metrics": False, "logs": False, "operation_spans": False},
    )
    app.state.memory, app.state.notices = memory, server.notices
    app.router.routes.append(Route("/mcp", mcp))
    app.include_router(api.router)
    for router in inspector.ROUTERS:
        app.include_router(router, include_in_schema=False)
    for kind in (AfterwordError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, memory=memory, hosts=hosts)
    app.add_middleware(Watching)

    @app.get("/health", response_model=dict[str, str], operation_id="health")
    def health() -> Response:
        """Check that the database can be read, and answer 503 or 500 if not. It needs no token.

        The keys `encoder`, `passages` and `jobs` are there only while those need attention.
        """
        return reply({"status": "ok", **administration.concerns(memory)})

    return app


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        causes = [f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:5]]
        if isinstance(error.body, bytes):
            causes = ["Send the body as JSON, with Content-Type: application/json."]
        refusal = RefusedError(422, "invalid", "; ".join(causes))
    elif isinstance(error, HTTPException):
        code = {404: "not_found", 405: "wrong_method"}.get(error.status_code, "invalid")
        refusal = RefusedError(error.status_code, code, error.detail)
    else:
        assert isinstance(error, AfterwordError)
        refusal = refusal_for(error)
    is_page = guard.is_page(request.scope["path"])
    response = refused_page(request, refusal) if is_page else refusal.as_json()
    response.headers.update(getattr(error, "headers", None) or {})
    return response
