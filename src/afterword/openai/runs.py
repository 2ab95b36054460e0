"""Gives each run of the Agents SDK its own view of a thread, and follows its guardrails.

One session may serve several runs at once, and be read by the application meanwhile. None of those
may replace the fence of a run that is still waiting for its model.
"""

import asyncio
import inspect
import weakref
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agents import RunContextWrapper, get_current_span, get_current_trace
from agents.run_internal import guardrails

from afterword.agent import fencing
from afterword.agent.fencing import Fence
from afterword.agent.item_log import ItemLog
from afterword.base.threads import to_writer_thread
from afterword.core import ScopeHandle
from afterword.errors import AfterwordError


@dataclass(slots=True)
class _Run:
    owner: "Runs"
    log: ItemLog
    # The trace in which it was last seen. There is one even when tracing is off.
    trace: object = None


# The SDK names the run to a session, but not to a filter or a tool. Those inherit this variable.
_latest_here: ContextVar[_Run | None] = ContextVar("afterword_agents_run", default=None)


class Runs:
    """The runs of one session."""

    def __init__(self, scope: ScopeHandle, thread: str) -> None:
        self._by_wrapper: dict[int, _Run] = {}
        # This serves calls that name no run, such as those of a session that wraps this one.
        self._unnamed = self._latest = _Run(self, ItemLog(scope, thread))

    def log_of(self, wrapper: RunContextWrapper[object] | None) -> ItemLog:
        """Return the log for a call to the session. `wrapper` is the context of the call's run."""
        if wrapper is None:
            return self._unnamed.log
        if (run := self._by_wrapper.get(id(wrapper))) is None:
            log = ItemLog(self._unnamed.log.scope, self._unnamed.log.thread)
            run = self._by_wrapper[id(wrapper)] = _Run(self, log)
            weakref.finalize(wrapper, self._by_wrapper.pop, id(wrapper))
        self._latest, run.trace = run, get_current_trace()
        _latest_here.set(run)
        return run.log

    def under_way(self) -> ItemLog:
        """Return the log of the run that this task belongs to."""
        return self._current().log

    def before_model_call(self) -> ItemLog:
        """Return the run's log, and put the tools that the model then calls inside its fence."""
        run = self._current()
        run.trace = get_current_trace()
        return run.log

    def _current(self) -> _Run:
        run = _latest_here.get()
        return run if run and run.owner is self else self._latest


def is_in_run() -> bool:
    """Whether the SDK itself is calling, and neither the application nor one of its tools."""
    span = get_current_span()
    return span is not None and span.span_data.type in ("task", "turn", "agent")


def _fence_of_run(database: object) -> Fence | None:
    """Return the fence for a tool, a guardrail or a hook."""
    if (run := _latest_here.get()) is None or run.log.scope.core.database is not database:
        return None
    # The variable outlasts the run in the task that awaited it, so it counts only in its spans.
    span = get_current_span()
    is_inside = span is not None and span.span_data.type != "custom"
    return run.log.fence if is_inside and run.trace is get_current_trace() else None


fencing.find_with(_fence_of_run)


@dataclass(frozen=True, slots=True)
class NotingAdditions:
    """Wraps a `session_input_callback`, since the SDK stores what that adds as if it were input."""

    runs: Runs
    own: Any

    async def __call__(self, history: list[Any], new: list[Any]) -> Any:
        given, asked = [*history, *new], list(new)
        combined = self.own(history, new)
        combined = await combined if inspect.isawaitable(combined) else combined
        if isinstance(combined, list):
            added = [one for one in combined if one not in given]
            # Input that is missing was rewritten, as the last of the added items.
            rewritten = sum(one not in combined for one in asked)
            self.runs.under_way().made_up = added[: -rewritten or None]
        return combined


def _gate() -> Any:
    """Return the SDK's private record of this run's parallel guardrails, if it has started any."""
    variable = getattr(guardrails, "_input_guardrail_tool_gate", None)
    gate = variable.get() if variable else None
    return gate if getattr(gate, "task", None) else None


def _has_passed(gate: Any) -> bool:
    return not (gate.task.cancelled() or gate.task.exception() or gate.rejection)


def release_once_passed(log: ItemLog) -> None:
    """Release the input when the parallel guardrails pass, even if the model's call then fails."""
    exchange = log.fence

    def release() -> None:
        # Nothing waits for this. The input stays withheld, and the run meets the error itself.
        with suppress(AfterwordError):
            log.passed(exchange)

    def judged(task: asyncio.Task[Any]) -> None:
        if _has_passed(gate):
            # Unlike a task, this is not cancelled if the loop ends with the run.
            task.get_loop().run_in_executor(None, release)

    if gate := _gate():
        gate.task.add_done_callback(judged)


async def wait_for_verdict(log: ItemLog) -> None:
    """Wait for the parallel guardrails, since withheld input may change nothing in memory."""
    exchange = log.fence
    if gate := _gate():
        await asyncio.wait([gate.task])
        if _has_passed(gate):
            await to_writer_thread(log.passed, exchange)
