"""Afterword in the OpenAI Agents SDK: a session, its run configuration and the memory tools."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from importlib.util import find_spec
from itertools import takewhile
from typing import Any, cast

from afterword.errors import InvalidInputError, MissingExtraError, RemovedError

if not find_spec("agents"):
    raise MissingExtraError.of("openai-agents", "afterword.openai.agents")

from agents import (
    FunctionTool,
    RunConfig,
    RunContextWrapper,
    SessionSettings,
    Tool,
    TResponseInputItem,
    get_current_trace,
)
from agents.memory import await_session_mutation
from agents.run import CallModelData, ModelInputData
from agents.tool_context import ToolContext

from afterword.agent.catalogue import FOR_ADAPTERS
from afterword.agent.definitions import Definition
from afterword.agent.item_log import ItemLog
from afterword.agent.prompt import DEFAULT_EPISODES, checked_options, distinct, from_history
from afterword.agent.tools import BY_TOOL, MemoryTools
from afterword.api.aio import AsyncThread
from afterword.api.handles import clear_thread, handle_of_thread, sync_thread
from afterword.api.thread import Thread
from afterword.base import message_formats, validation
from afterword.base.threads import to_writer_thread
from afterword.openai.runs import (
    NotingAdditions,
    Runs,
    is_in_run,
    release_once_passed,
    wait_for_verdict,
)
from afterword.operations.context import formats
from afterword.prompt.options import Options

__all__ = ["Session", "memory_tools"]


class Session:
    """A thread as a session of the Agents SDK.

    Give a run both `session=session` and `run_config=session.run_config()`. The first keeps the
    conversation, and the second brings in what is remembered. The SDK calls the other methods.

    Args:
        thread: The conversation, such as `memory.scope("al").thread("monday")`.
        budget: The most tokens for the whole context. By default it is 16,000, or more if the
            agent's instructions and the user's message need it.
        recall_budget: The part of the budget for recalled memories and similar episodes.
        episodes: The sets of episodes to take similar cases from, by name.
        instructions: The parts of the stored instructions to send, by name; by default, all.
        profile: Whether to send the user's profile, such as their preferences, unasked.
    """

    session_settings: SessionSettings | None = None

    def __init__(
        self,
        thread: Thread | AsyncThread,
        *,
        budget: int | None = None,
        recall_budget: int = 1_000,
        episodes: Iterable[str] = DEFAULT_EPISODES,
        instructions: Iterable[str] | None = None,
        profile: bool = True,
    ) -> None:
        self._thread = sync_thread(thread)
        self._runs = Runs(handle_of_thread(self._thread), self._thread.name)
        self._options = checked_options(budget, recall_budget, episodes, instructions, profile)
        self.session_id = self._thread.name

    def run_config(self, base: RunConfig | None = None) -> RunConfig:
        """Make a run's `run_config`, which adds what is remembered to each model call.

        Args:
            base: A configuration of your own, which is copied. If it has a
                `call_model_input_filter`, that runs first.
        """
        if not isinstance(base, RunConfig | None):
            raise InvalidInputError(f"`base` must be a RunConfig, not {validation.shown(base)}.")
        base = base or RunConfig()
        own = base.call_model_input_filter
        # Another session's memories must not come along when a configuration is used again.
        own = own.first if isinstance(own, _WithMemory) else own
        remembering = _WithMemory(self._runs, self._options, own)
        if type(base) is RunConfig:
            base = _Config(**{one.name: getattr(base, one.name) for one in fields(base)})
        config = replace(base, call_model_input_filter=remembering)
        _note_additions(config, self._runs)
        return config

    async def get_items(
        self, limit: int | None = None, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> list[TResponseInputItem]:
        """Read the conversation.

        Args:
            limit: Read only this many items from the end.
            wrapper: The context of the run that calls, which the SDK passes.

        Returns:
            The items in order, as they were added. Messages of another shape are converted.
        """
        if limit is None and self.session_settings is not None:
            limit = self.session_settings.limit
        log = self._runs.log_of(wrapper)
        if wrapper is None:
            log.start_again()
        found = await asyncio.to_thread(log.history, limit)
        return [cast(TResponseInputItem, item) for _, item in found]

    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: RunContextWrapper[Any] | None = None
    ) -> None:
        """Append to the conversation, all or none.

        Args:
            items: Items of the Responses API.
            wrapper: The context of the run that calls, which the SDK passes.
        """
        # A session that wraps this one may not name the run, but every run has a trace.
        log, in_run = self._runs.log_of(wrapper), bool(wrapper or get_current_trace())
        await await_session_mutation(to_writer_thread(log.add, items, in_run=in_run))

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """Take a compacted history. The SDK's compaction calls this in place of `clear_session`."""
        await await_session_mutation(to_writer_thread(self._runs.log_of(None).replace, items))
        return True

    async def pop_item(
        self, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> TResponseInputItem | None:
        """Remove the last item for good, with what was learned from it, and return it if any.

        Args:
            wrapper: The context of the run that calls, which the SDK passes.
        """
        item = await await_session_mutation(to_writer_thread(self._runs.log_of(wrapper).pop))
        return cast(TResponseInputItem | None, item)

    async def clear_session(self, *, wrapper: RunContextWrapper[Any] | None = None) -> None:
        """Remove the thread for good, with what was learned from it, as `Thread.delete` does.

        A session that wraps this one may call it in the middle of a run, to compact the history.
        Then the thread stays, and only the items that `get_items` returns are cleared.

        Args:
            wrapper: The context of the run that calls, which the SDK passes.
        """
        if is_in_run():
            await await_session_mutation(to_writer_thread(self._runs.log_of(wrapper).clear))
            return
        await await_session_mutation(to_writer_thread(clear_thread, self._thread))
        self._runs.log_of(wrapper).start_again()


class _Config(RunConfig):
    """A configuration that tells its filter of itself, also when it is copied with `replace`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(remembering := self.call_model_input_filter, _WithMemory):
            self.call_model_input_filter = replace(remembering, config=self)
            _note_additions(self, remembering.runs)


def _note_additions(config: RunConfig, runs: Runs) -> None:
    if callable(own := config.session_input_callback):
        own = own.own if isinstance(own, NotingAdditions) else own
        config.session_input_callback = NotingAdditions(runs, own)


@dataclass(frozen=True, slots=True)
class _WithMemory:
    """The filter that the SDK calls before each model call. `first` is the user's own."""

    runs: Runs
    options: Options
    first: Any
    config: RunConfig | None = field(default=None, repr=False, compare=False)

    async def __call__(self, call: CallModelData[Any]) -> ModelInputData:
        given = self.first(call) if self.first else call.model_data
        given = await given if inspect.isawaitable(given) else given
        log = self.runs.before_model_call()
        if self.config:
            # The other guardrails have passed by now, and these run beside the model.
            guardrails = [*call.agent.input_guardrails, *(self.config.input_guardrails or ())]
            if not any(one.run_in_parallel for one in guardrails):
                await to_writer_thread(log.passed, log.fence)
        release_once_passed(log)
        return await asyncio.to_thread(self._fenced, log, given)

    def _fenced(self, log: ItemLog, given: ModelInputData) -> ModelInputData:
        log.check(cast(Any, given.input))
        with log.fenced():
            return self._assembled(log, given)

    def _assembled(self, log: ItemLog, given: ModelInputData) -> ModelInputData:
        items: list[Any] = list(given.input)
        opening = list(takewhile(lambda item: item.get("role") in ("system", "developer"), items))
        items = items[len(opening) :]
        texts = [given.instructions or "", *(message_formats.view(one).text for one in opening)]
        system = "\n\n".join(texts).strip()
        kept = log.without_removed(items)
        # A handoff may have folded the history into a summary. Memories are chosen as before that.
        has_request = any(message_formats.view(item).voice == "user" for item in items)
        shown = {serial for serial, _ in kept}
        earlier = [] if has_request else log.up_to_request()
        folded = {serial: item for serial, item in earlier if serial not in shown}
        numbered = [*folded.items(), *kept]
        serials = distinct([serial for serial, _ in numbered])
        history = list(zip(serials, (item for _, item in numbered), strict=True))
        prompt = from_history(log.scope, log.thread, system, history, self.options)
        turns = [one for one in prompt.conversation if one.serial not in folded]
        sent = [*opening, *_as_given(formats.render(turns, "responses"), items)]
        if _answers_the_provider(kept):
            sent = [*opening, *items]
        # An empty message from the user must still end the input.
        elif items and items[-1].get("role") == "user" and not items[-1].get("content"):
            sent.append(items[-1])
        instructions = "\n\n".join(filter(None, (given.instructions, prompt.added_system)))
        return ModelInputData(input=sent, instructions=instructions or None)


def _as_given(written: list[Any], given: Sequence[Any]) -> list[Any]:
    """Put the SDK's own items back if all of them fit, since it compacts only what it saw sent."""

    def words(item: Any) -> object:
        view = message_formats.view(item)
        return view.voice, item.get("call_id"), view.text

    left, restored = list(reversed(given)), []
    for item in written:
        restored.append(left.pop() if left and words(left[-1]) == words(item) else item)
    return written if left else restored


def _answers_the_provider(items: Sequence[tuple[int, Any]]) -> bool:
    """Whether they give the result of a call that only the provider holds, with all before it."""
    named = Counter(item.get("call_id") or item.get("approval_request_id") for _, item in items)
    named.update(item.get("id") for _, item in items if item.get("type") == "mcp_approval_request")
    return any(
        not serial
        and message_formats.view(item).voice == "tool"
        and named[item.get("call_id") or item.get("approval_request_id")] == 1
        for serial, item in items
    )


def memory_tools() -> list[Tool]:
    """Make the tools with which a model manages memory, for an `Agent`'s `tools`.

    They are those of `Toolbox`. They work in the scope of the session that made the run's
    `run_config`, so one agent can serve every user.
    """
    return list(map(_tool, FOR_ADAPTERS))


def _tool(definition: Definition) -> FunctionTool:
    async def run(context: ToolContext[Any], arguments: str) -> str:
        memory = context.run_config and context.run_config.call_model_input_filter
        if not isinstance(memory, _WithMemory):
            raise InvalidInputError(
                "The memory tools do not know whose memory to use. "
                "Give the run run_config=session.run_config()."
            )
        log = memory.runs.under_way()
        await wait_for_verdict(log)
        tools = MemoryTools(log.scope, BY_TOOL, log.thread)

        def answer() -> str:
            try:
                with log.fenced():
                    return definition.answer(tools, arguments)
            except RemovedError as error:
                # The SDK would raise another error for it. The run's next step raises this one.
                return f"Error: {error}"

        return await to_writer_thread(answer)

    return FunctionTool(
        name=definition.name,
        description=definition.description,
        params_json_schema=definition.schema,
        on_invoke_tool=run,
        strict_json_schema=False,
    )
