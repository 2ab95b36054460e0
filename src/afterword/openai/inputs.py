"""Learns what the SDK does not tell a session of a run's input: who wrote it, and if it passed."""

import asyncio
import inspect
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agents.run_internal import guardrails

from afterword.agent.item_log import ItemLog
from afterword.base.threads import to_writer_thread
from afterword.errors import AfterwordError
from afterword.openai.runs import Runs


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
