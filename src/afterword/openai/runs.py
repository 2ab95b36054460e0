"""Gives each run of the Agents SDK its own view of a thread's log, and so its own fence.

One session may serve several runs at once, and be read by the application meanwhile. None of those
may replace the fence of a run that is still waiting for its model.
"""

import weakref
from contextvars import ContextVar
from dataclasses import dataclass

from agents import RunContextWrapper, get_current_span, get_current_trace

from afterword.agent import fencing
from afterword.agent.fencing import Fence
from afterword.agent.item_log import ItemLog
from afterword.core import ScopeHandle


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
        """Return the same, and put the tools that the model then calls inside its fence."""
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
