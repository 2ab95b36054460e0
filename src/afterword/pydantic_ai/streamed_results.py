"""Writes the results with which a streamed run ends.

`run_stream` runs the last response's tools and hands their results to its caller alone. A
capability sees the tools run, so it puts the same request together from that.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import DeferredToolRequests, ToolReturn
from pydantic_ai.messages import (
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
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
    parts: list[ModelRequestPart] = []
    shown: list[ModelRequestPart] = []
    for call in response.tool_calls:
        if any(one.tool_call_id == call.tool_call_id for one in waiting):
            continue
        part = ToolReturnPart(call.tool_name, _SKIPPED, call.tool_call_id)
        result = results.get(call.tool_call_id, _SKIPPED)
        if call.tool_call_id == final.tool_call_id:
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
