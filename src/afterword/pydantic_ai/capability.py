"""Memory for a Pydantic AI agent."""

import asyncio
import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from httpx2 import TransportError
from pydantic_ai import (
    AgentRunError,
    AgentRunResult,
    FallbackExceptionGroup,
    FunctionToolset,
    ModelRequestNode,
    RunCancelled,
    RunContext,
    Tool,
    ToolFailed,
    UserPromptNode,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.result import FinalResult

from afterword.agent import fencing
from afterword.agent.catalogue import FOR_ADAPTERS
from afterword.agent.definitions import Definition
from afterword.agent.prompt import DEFAULT_EPISODES, checked_options
from afterword.agent.recording import Recorder
from afterword.agent.tools import BY_TOOL, MemoryTools
from afterword.api.handles import Home, handle_of
from afterword.api.memory import other_scopes
from afterword.api.scope import Scope
from afterword.base import paths, validation
from afterword.base.threads import to_writer_thread
from afterword.errors import InvalidInputError, RemovedError
from afterword.pydantic_ai import prompt
from afterword.pydantic_ai.pieces import READER, pieces_of
from afterword.pydantic_ai.run import Run, request_after, request_so_far

# Whether a tool of a remembered run is at work. An agent that it starts is spoken to by a model.
_is_in_tool: ContextVar[bool] = ContextVar("afterword_pydantic_ai_tool", default=False)
# Any other error may be a guardrail's verdict on the prompt.
_MISHAPS = (
    AgentRunError,
    FallbackExceptionGroup,
    TransportError,
    ConnectionError,
    TimeoutError,
    asyncio.CancelledError,
)


class MemoryCapability(AbstractCapability[Any]):
    """Memory for a Pydantic AI agent: it records the thread and builds each request's context.

    A run's `user_id` names its scope below `memory`, and its `conversation_id` names the thread.
    A run that is given no history continues that thread. Pydantic AI calls the methods. Its
    own fields `id`, `description` and `defer_loading` keep their defaults.

    Args:
        memory: A `Memory`, or a scope. With a scope, a run that has no `user_id` uses that scope.
        budget: The most tokens for the whole context. By default it is 16,000, or more if the
            agent's instructions and the user's message need it.
        recall_budget: The part of the budget for recalled memories and similar episodes.
        episodes: The sets of episodes to take similar cases from, by name.
        instructions: The parts of the stored instructions to send, by name; by default, all.
        also: Further scopes to read, such as the agent's own.
        record: With False nothing is recorded. Use that if the agent's "user" is another model.
            A run that starts in a tool of an agent with this capability is never recorded.
        tools: Give the agent the memory tools too, which are those of `Toolbox`.
        profile: Whether to send the user's profile, such as their preferences, unasked.
    """

    _run: Run
    # The run's own list of messages, and the prompt that its next request will hold.
    _history: Sequence[ModelMessage] = ()
    _prompt: object = None
    # The task that drives the run.
    _caller: asyncio.Task[Any] | None = None
    # What each tool of the latest step returned or raised, and how a streamed run ended.
    _results: dict[str, object]
    _streamed: FinalResult[Any] | None = None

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
        base = handle_of(memory)
        self._base = replace(base, also=(*base.also, *other_scopes(also)))
        self._options = checked_options(budget, recall_budget, episodes, instructions, profile)
        self._recorder = Recorder(READER) if record else None
        self._has_tools = bool(tools)

    @classmethod
    def get_serialization_name(cls) -> None:
        """Keep it out of agent specs, since a file cannot hold an open `Memory`."""

    async def for_run(self, ctx: RunContext[Any]) -> "MemoryCapability":
        """Return a copy that is bound to the run's scope and thread.

        Args:
            ctx: The run's context.

        Raises:
            InvalidInputError: The run has no `user_id`, and the capability was given no scope.
        """
        if ctx.user_id is None and not self._base.labels:
            raise InvalidInputError(
                "The run names no scope. Pass user_id= to it, or give MemoryCapability a scope."
            )
        labels = (*self._base.labels, *([] if ctx.user_id is None else [ctx.user_id]))
        scope = replace(self._base, labels=paths.check_labels(labels))
        thread = validation.name(ctx.conversation_id, "`conversation_id`")
        bound, recorder = copy.copy(self), None if _is_in_tool.get() else self._recorder
        fence = await asyncio.to_thread(fencing.begin, scope, thread)
        bound._run, bound._results = Run(scope, thread, recorder, fence), {}
        return bound

    def get_toolset(self) -> FunctionToolset[Any] | None:
        """Offer the memory tools, if they were asked for."""
        return FunctionToolset(list(map(self._tool, FOR_ADAPTERS))) if self._has_tools else None

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        """Start a run that has no history from its thread, and note what each step adds.

        Args:
            ctx: The run's context.
            node: The step that is about to run.
        """
        self._history, origins = ctx.messages, self._run.origins
        if isinstance(node, UserPromptNode):
            self._caller = asyncio.current_task()
            await asyncio.to_thread(self._begin, ctx.messages, node)
        elif isinstance(node, ModelRequestNode):
            # The user's prompt comes last, after anything that a tool shows the model.
            prompts = [one for one in node.request.parts if isinstance(one, UserPromptPart)]
            origins.from_user(prompts[-1:] if self._prompt is not None else ())
            origins.produced([*ctx.messages, node.request])
            self._prompt, self._results = None, {}
        else:
            self._streamed = getattr(node, "final_result", None)
        self._note_enqueued(ctx)
        return node

    def _begin(self, history: list[ModelMessage], node: UserPromptNode[Any, Any]) -> None:
        self._prompt, results = node.user_prompt, node.deferred_tool_results
        is_held = bool(history)
        calls = {*results.calls, *results.approvals} if results else set()
        self._run.begin(history, has_prompt=self._prompt is not None, results=calls)
        if results is not None and not is_held:
            # A run that failed after its approved tools had run goes on from their results.
            answered = {piece.answers for piece in pieces_of(history[-1:])}
            if answered and answered >= calls:
                node.deferred_tool_results = None

    def _note_enqueued(self, ctx: RunContext[Any]) -> None:
        """Take what the application has put into a run for the user's, unless a tool put it."""
        for pending in ctx.pending_messages or ():
            if getattr(pending, "_tool_call", None) is None:
                parts = (part for one in pending.messages for part in one.parts)
                self._run.origins.from_user(one for one in parts if isinstance(one, UserPromptPart))

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        """Note a tool's result, which at the end of a streamed run no other hook is shown.

        Args:
            ctx: The run's context, which is not read.
            call: The model's call.
            tool_def: The tool's definition, which is not read.
            args: The call's checked arguments.
            handler: Runs the tool.
        """
        token = _is_in_tool.set(True)
        try:
            result = self._results[call.tool_call_id] = await handler(args)
        except Exception as error:
            self._results[call.tool_call_id] = error
            raise
        finally:
            _is_in_tool.reset(token)
        return result

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        """Note an output that a validator rejects, so that its response is withheld.

        Args:
            ctx: The run's context, which is not read.
            output_context: The kind of output, which is not read.
            output: The model's output.
            handler: Runs the validators.
        """
        self._run.is_rejected = True
        result = await handler(output)
        self._run.is_rejected = False
        return result

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Record the run's new messages, and add what is remembered to this request alone.

        Every history processor has run by now, so what is recorded has already been redacted.

        Args:
            ctx: The run's context.
            request_context: The request.
        """
        shown = request_context.messages
        # Pydantic AI adds the system prompt only to an empty history, and the thread may lack it.
        roles = {piece.role for piece in self._run.loaded.logged.values()}
        if ctx.agent and roles and "system" not in roles and not _opens_with_system(shown):
            parts = await ctx.agent.system_prompt_parts(
                deps=ctx.deps, model=request_context.model, message_history=shown, prompt=ctx.prompt
            )
            shown = [ModelRequest(parts), *shown]
        given = request_context.model_request_parameters.instruction_parts or ()
        instructions = "\n\n".join(part.content for part in given)
        self._history = ctx.messages
        messages = await to_writer_thread(self._with_memory, ctx.messages, shown, instructions)
        return replace(request_context, messages=messages)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        """Record how the run ends, and keep it from storing what is removed while it runs.

        Args:
            ctx: The run's context.
            handler: Carries out the run.
        """
        with self._run.fence.applied():
            try:
                result: AgentRunResult[Any] = await handler()
            except RemovedError:
                raise
            except BaseException as error:
                # A timeout cancels the caller's task too, and its caller gets no history to keep.
                is_left = isinstance(error, asyncio.CancelledError | RunCancelled) and not (
                    isinstance(error, TimeoutError) or (self._caller and self._caller.cancelling())
                )
                # The caller is told of the run's own error, and nothing that was removed is stored.
                with suppress(RemovedError):
                    await asyncio.shield(to_writer_thread(self._ended_by, ctx, error, is_left))
                raise
        history = result.all_messages()
        if self._streamed and isinstance(response := history[-1], ModelResponse):
            history = [*history, *request_after(response, self._streamed, self._results)]
        await to_writer_thread(self._run.finish, history)
        return result

    def _ended_by(self, ctx: RunContext[Any], error: BaseException, is_left: bool) -> None:
        """Record a run that an error ended, or that `is_left` by a caller who has seen enough."""
        history = self._history
        if history and isinstance(last := history[-1], ModelResponse) and last.run_id == ctx.run_id:
            if is_left:
                self._run.finish(history)
                return
            history = [*history, *request_so_far(last, self._results)]
        # A tool's result may be one that a history processor was yet to redact.
        is_raw = getattr(ctx.root_capability, "_has_process_history", True)
        roles = ["assistant", *([] if is_raw else ["tool"])]
        self._run.fail(history, roles, blocks=not isinstance(error, _MISHAPS))

    def _with_memory(
        self, history: Sequence[ModelMessage], shown: Sequence[ModelMessage], instructions: str
    ) -> list[ModelMessage]:
        """`shown` is the history as other capabilities have changed it for this request."""
        run = self._run
        run.before_request(history)
        pieces = run.origins.named(pieces_of(shown))
        with run.fence.applied():
            return prompt.build(
                run.scope, run.thread, instructions, pieces, run.serials(pieces), self._options
            )

    def _tool(self, definition: Definition) -> Tool[Any]:
        def run(**arguments: Any) -> str:
            tools = MemoryTools(self._run.scope, BY_TOOL, self._run.thread)
            return definition.run(tools, arguments, ToolFailed)

        return Tool.from_schema(run, definition.name, definition.description, definition.schema)


def _opens_with_system(messages: Sequence[ModelMessage]) -> bool:
    return any(part.part_kind == "system-prompt" for part in messages[0].parts)
