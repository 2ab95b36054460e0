"""Memory for `create_agent`."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from afterword.agent import run_log
from afterword.agent.corrections import Correction
from afterword.agent.prompt import DEFAULT_EPISODES, checked_options
from afterword.api.handles import Home
from afterword.api.scope import Scope
from afterword.base.threads import to_writer_thread
from afterword.errors import RemovedError
from afterword.langchain import runs, scoping
from afterword.langchain.runs import Recorded, Runs
from afterword.langchain.tools import current_log, memory_tools

ToolResult = ToolMessage | Command[Any]
_INPUT = "afterword_input"
_watching: ContextVar[BaseCallbackHandler | None] = ContextVar("afterword_calls", default=None)
register_configure_hook(_watching, inheritable=False)


class _ModelCalls(BaseCallbackHandler):
    """Watches the model calls that are made for one request, a guardrail's own among them.

    The middleware that is listed first sees only what the others return or raise. LangChain's
    callbacks show what came from a model.
    """

    run_inline = True

    def __init__(self, recorded: Recorded) -> None:
        # The user's input on its way to the model. After the exchange's first step, there is none.
        places = recorded.unanswered()
        self._scope, self._serials = recorded.scope, [recorded.serials[at] for at in places]
        self._request = recorded.messages[places[0]].id if places else None
        self._answers = set[str | None]()
        # Whether the latest call was sent the user's message itself, and what it raised.
        self._has_request = False
        self._error: BaseException | None = None

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any
    ) -> None:
        self._has_request, self._error = any(one.id == self._request for one in messages[0]), None

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        made = (one for some in response.generations for one in some)
        self._answers.update(one.message.id for one in made if isinstance(one, ChatGeneration))

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        self._error = error

    def is_blocked_by(self, outcome: Sequence[BaseMessage] | Exception) -> bool:
        """Whether the user's input met with neither a model's answer nor a model's failure."""
        if not self._serials:
            return False
        # A middleware may have put an apology, or an error of its own, in the failure's place.
        if self._has_request and isinstance(self._error, Exception):
            return False
        if isinstance(outcome, Exception):
            return outcome is not self._error and not isinstance(outcome, GraphBubbleUp)
        return not any(one.id and one.id in self._answers for one in outcome)

    def withhold_input(self) -> None:
        with suppress(RemovedError):
            run_log.withhold(self._scope, self._serials)


class _State(AgentState[Any]):
    # The ids of the latest run's input. They are in the state so that they outlast a failed run.
    afterword_input: NotRequired[Annotated[list[str], PrivateStateAttr]]


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _log_name(request: ToolCallRequest) -> str:
    return scoping.log_name(scoping.settings(None), request.state["messages"])


class MemoryMiddleware(AgentMiddleware[Any, Any, Any]):
    """Memory for `create_agent`: it records the thread and builds each model call's context.

    List it before other middleware, so that it records the messages as those leave them. A run
    names its scope as `scope` in its context or in `configurable`. LangChain calls the methods.

    Args:
        memory: A `Memory`, or a scope. Runs default to that scope, and must stay within it.
        budget: The most tokens for the whole context. By default it is 16,000, or more if the
            system message and the user's message need it.
        recall_budget: The part of the budget for recalled memories and similar episodes.
        episodes: The sets of episodes to take similar cases from, by name.
        instructions: The parts of the stored instructions to send, by name; by default, all.
        also: Further scopes to read, such as the agent's own.
        record: With False nothing is recorded. Use that if the agent's "user" is another model.
        tools: Give the agent the `memory_tools` too.
        profile: Whether to send the user's profile, such as their preferences, unasked.
    """

    state_schema = _State

    def __init__(
        self,
        memory: Home,
        *,
        budget: int | None = None,
        recall_budget: int = 1_000,
        episodes: Iterable[str] = DEFAULT_EPISODES,
        instructions: Iterable[str] | None = None,
        also: Iterable[Scope | Sequence[str]] = (),
        record: bool = True,
        tools: bool = False,
        profile: bool = True,
    ) -> None:
        options = checked_options(budget, recall_budget, episodes, instructions, profile)
        self._runs = Runs(memory, also, options, records=record)
        self.tools = memory_tools(Scope(self._runs.base)) if tools else []

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """Check that the run names a scope that may use its thread, and note its input.

        Args:
            state: The agent's state.
            runtime: LangGraph's runtime, which is not read.

        Returns:
            An update with the ids of the run's input. It also takes removed messages out of the
                state, if another library's checkpointer still holds any.

        Raises:
            InvalidInputError: The run names no scope, or its thread belongs to another.
        """
        settings = scoping.settings(None)
        # An agent inside another graph may start after a resume, when the context is gone.
        is_outermost = "|" not in settings.get("checkpoint_ns", "")
        scope = scoping.resolve(self._runs.base, settings, starting=is_outermost)
        update = self._runs.without_removed(scope, state["messages"]) if is_outermost else []
        asked = self._runs.begin(scope, state["messages"], state.get(_INPUT))
        return {_INPUT: asked} | ({"messages": update} if update else {})

    def wrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], ModelResponse[Any]],
    ) -> ModelResponse[Any]:
        """Record the state's new messages, and call the model with what is remembered.

        Args:
            request: The model call. Its messages and system message are replaced in a copy.
            handler: Makes the call.
        """
        request, calls = self._with_memory(request)
        try:
            with _setting(_watching, calls):
                response = handler(request)
        except Exception as error:
            if calls.is_blocked_by(error):
                calls.withhold_input()
            raise
        if calls.is_blocked_by(response.result):
            calls.withhold_input()
        return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        """Record a tool call, run it, and learn from any edit that a person made to it.

        Args:
            request: The tool call.
            handler: Runs the tool.
        """
        self._record_call(request)
        with _setting(current_log, _log_name(request)):
            result = handler(request)
        self._keep_edit(request)
        return result

    def after_agent(self, state: Any, runtime: Any) -> None:
        """Record the run's last messages, and schedule learning.

        Args:
            state: The agent's final state.
            runtime: LangGraph's runtime, which is not read.
        """
        # A request that is new here never reached the model: a guardrail ended the run.
        self._runs.record(state["messages"], None, is_blocked=True, asked=state.get(_INPUT))

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """The asyncio twin of `before_agent`, with the same arguments."""
        return await to_writer_thread(self.before_agent, state, runtime)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        """The asyncio twin of `wrap_model_call`, with the same arguments."""
        request, calls = await to_writer_thread(self._with_memory, request)
        try:
            with _setting(_watching, calls):
                response = await handler(request)
        except Exception as error:
            if calls.is_blocked_by(error):
                await to_writer_thread(calls.withhold_input)
            raise
        if calls.is_blocked_by(response.result):
            await to_writer_thread(calls.withhold_input)
        return response

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        """The asyncio twin of `wrap_tool_call`, with the same arguments."""
        await to_writer_thread(self._record_call, request)
        with _setting(current_log, _log_name(request)):
            result = await handler(request)
        await to_writer_thread(self._keep_edit, request)
        return result

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        """The asyncio twin of `after_agent`, with the same arguments."""
        await to_writer_thread(self.after_agent, state, runtime)

    def _with_memory(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], _ModelCalls]:
        """Record the state, and return the request with what is remembered added to it.

        Every `before_model` hook has run by now, so what is recorded has already been redacted.
        """
        # The model need not wait while the messages that it is about to see are encoded.
        state: Any = request.state
        recorded = self._runs.record(state["messages"], None, encode=False, asked=state.get(_INPUT))
        messages: list[Any] = self._runs.context(recorded, request.messages, request.system_message)
        system = messages.pop(0) if messages and isinstance(messages[0], SystemMessage) else None
        return request.override(messages=messages, system_message=system), _ModelCalls(recorded)

    def _record_call(self, request: ToolCallRequest) -> None:
        """Record the state up to the message that makes this tool call.

        Tool results after it are left for the next model call, by when they have been redacted.
        """
        messages = request.state["messages"]
        if found := runs.call_named(messages, request.tool_call["id"]):
            self._runs.record(messages[: found[0] + 1], None, asked=request.state.get(_INPUT))

    def _keep_edit(self, request: ToolCallRequest) -> None:
        messages, id = request.state["messages"], request.tool_call["id"]
        # `HumanInTheLoopMiddleware` keeps edits in the state, or per call in the task's answers.
        edited = (request.state.get("hitl_edited_tool_calls") or {}).get(id)
        for answer in getattr(scoping.settings(None).get("__pregel_scratchpad"), "resume", ()):
            if isinstance(answer, Mapping) and answer.get("type") == "edit":
                edited = answer.get("edited_action", edited)
        if edited and (found := runs.call_named(messages, id)):
            correction = Correction.checked(found[1], edited, None)
            self._runs.correct(
                messages[: found[0] + 1], correction, None, request.state.get(_INPUT)
            )
