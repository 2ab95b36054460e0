"""Writes the results with which a streamed or interrupted run ends.

`run_stream` runs the last response's tools and hands their results to its caller alone. A
capability sees the tools run, so it puts the same request together from that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import DeferredToolRequests, ToolReturn
from pydantic_ai.messages import (
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.result import FinalResult

_OUTPUT = "Final result processed."
_SKIPPED = "Tool not executed - a final result was already processed."


def request_after(
    response: ModelResponse, final: FinalResult[Any], results: Mapping[str, object]
) -> list[ModelRequest]:
    """`results` has what each tool returned or raised, by the id of its call."""
    output = final.output
    waiting = [*output.calls, *output.approvals] if isinstance(output, DeferredToolRequests) else []
    ids = {one.tool_call_id for one in waiting}
    calls = [one for one in response.tool_calls if one.tool_call_id not in ids]
    return _request(response, calls, results, final.tool_call_id)


def request_so_far(response: ModelResponse, results: Mapping[str, object]) -> list[ModelRequest]:
    """Return the results of the tools that had returned when the run was interrupted."""
    returned = {id for id, result in results.items() if not isinstance(result, Exception)}
    calls = [one for one in response.tool_calls if one.tool_call_id in returned]
    return [replace(one, state="interrupted") for one in _request(response, calls, results, None)]


def _request(
    response: ModelResponse,
    calls: Sequence[ToolCallPart],
    results: Mapping[str, object],
    output_call: str | None,
) -> list[ModelRequest]:
    parts: list[ModelRequestPart] = []
    shown: list[ModelRequestPart] = []
    for call in calls:
        part = ToolReturnPart(call.tool_name, _SKIPPED, call.tool_call_id)
        result = results.get(call.tool_call_id, _SKIPPED)
        if call.tool_call_id == output_call:
            part.content, part.tool_kind = _OUTPUT, "output"
        elif isinstance(result, Exception):
            part.content, part.outcome = str(result), "failed"
        elif isinstance(result, ToolReturn):
            part.content, part.metadata = result.return_value, result.metadata
            shown += [UserPromptPart(result.content)] if result.content else []
        else:
            part.content = result
        parts.append(part)
    run = {"run_id": response.run_id, "conversation_id": response.conversation_id}
    request = ModelRequest([*parts, *shown], timestamp=datetime.now(UTC), **run)  # type: ignore[arg-type]
    return [request] if parts else []
