"""The MCP server, the same over stdio and HTTP."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel.helper_types import ReadResourceContents
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ResourceError, ResourceNotFoundError, ToolError
from mcp.shared.exceptions import MCPError
from opentelemetry import trace

from afterword import AfterwordError, NotFoundError, Scope, __version__
from afterword.api.access import Access, Level
from afterword.api.handles import workplace
from afterword.base import paths, validation
from afterword.prompt.briefing import Workplace
from afterword.server import mcp_guidance, resources
from afterword.server.mcp_tools import add_tools
from afterword.server.notices import Notices
from afterword.server.replies import refusal_for

_JSON = "application/json"
_GREETINGS = ("initialize", "server/discover")
_log = logging.getLogger("afterword")


@dataclass(frozen=True, slots=True)
class _Failure:
    error: Exception


async def _hold_back(ctx: Any, call_next: Any) -> Any:
    try:
        return await call_next(ctx)
    except Exception as error:  # noqa: BLE001
        span = trace.get_current_span()
        if isinstance(error, MCPError):
            code = str(error.error.code)
            span.set_attributes({"error.type": code, "rpc.response.status_code": code})
        else:
            span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(trace.StatusCode.ERROR)
        return _Failure(error)


async def _raise_again(ctx: Any, call_next: Any) -> Any:
    if isinstance(result := await call_next(ctx), _Failure):
        raise result.error
    return result


def spans_without_messages(chain: Sequence[Any]) -> list[Any]:
    """Carry errors past the SDK's first middleware, which makes its spans, as plain results."""
    return [_raise_again, *chain[:1], _hold_back, *chain[1:]]


class MemoryServer(MCPServer[Any]):
    """Serves the memory's tools and resources over MCP.

    Over stdio, `fixed` is the access that the process was started with. Over HTTP, each request's
    token decides the access. `project` is the label of a scope below the fixed one, to work in.
    """

    def __init__(self, fixed: Access | None = None, project: str | None = None) -> None:
        self._fixed = fixed
        self._path = paths.to_path((*fixed.labels, project)) if fixed and project else None
        self._person = fixed.scope(None, "read") if fixed and project else None
        self.notices = notices = Notices(lambda context: self._reach(context, "read"))
        super().__init__(
            "afterword",
            instructions=mcp_guidance.GUIDANCE,
            version=__version__,
            log_level="WARNING",
            lifespan=notices.running,
            middleware=[self._greet],
        )
        self.middleware[:] = spans_without_messages(self.middleware)
        add_tools(self, lambda context, level: self._reach(context, level)[1], self._person)
        mcp_guidance.add_prompts(self, self._place)
        handle = self._lowlevel_server.add_request_handler
        handle("subscriptions/listen", types.SubscriptionsListenRequestParams, notices.listen)
        handle("resources/subscribe", types.SubscribeRequestParams, notices.subscribe)
        handle("resources/unsubscribe", types.UnsubscribeRequestParams, notices.unsubscribe)

    def _reach(self, context: Any, level: Level) -> tuple[Access, Scope]:
        if self._fixed is not None:
            return self._fixed, self._fixed.scope(self._path, level)
        caller: Access = context.request.state.access
        return caller, caller.scope(context.request.query_params.get("scope"), level)

    def _place(self, context: Any) -> Workplace:
        return workplace(self._reach(context, "read")[1], self._person)

    async def _greet(self, ctx: Any, call_next: Any) -> Any:
        """Add the caller's own instructions and profile to what a new client is told."""
        result = await call_next(ctx)
        if ctx.method not in _GREETINGS:
            return result
        try:
            text = await anyio.to_thread.run_sync(mcp_guidance.greeting, self._place(ctx))
        except AfterwordError as error:
            # The tools give the same error, where the model can see it.
            _log.warning("A new client was not told the profile: %s.", type(error).__name__)
            return result
        return {**result, "instructions": text}

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        """Refuse an unknown argument, which the SDK would drop in silence."""
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := [one for one in arguments if one not in known]):
                raise ToolError(
                    f"{name} has no argument {validation.shown(unknown[0])}, so nothing was done. "
                    f"It takes {', '.join(known) or 'none'}."
                )
        return await super().call_tool(name, arguments, context)

    async def list_resources(self) -> list[types.Resource]:
        return [
            types.Resource(
                uri=resources.uri_of(name), name=name, description=about, mime_type=_JSON
            )
            for name, about in resources.LISTS.items()
        ]

    async def list_resource_templates(self) -> list[types.ResourceTemplate]:
        return [
            types.ResourceTemplate(
                uri_template=resources.uri_of(path), name=name, description=about, mime_type=_JSON
            )
            for path, (name, about) in resources.TEMPLATES.items()
        ]

    async def read_resource(self, uri: Any, context: Any = None) -> Iterable[ReadResourceContents]:
        try:
            _, scope = self._reach(context and context.request_context, "read")
            text = await anyio.to_thread.run_sync(resources.read, scope, str(uri), self._person)
        except AfterwordError as error:
            kind = ResourceNotFoundError if isinstance(error, NotFoundError) else ResourceError
            raise kind(str(refusal_for(error))) from None
        return [ReadResourceContents(text, _JSON)]
