"""The memory tools for a loop that the user writes, with no framework."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from afterword.agent.catalogue import FOR_ADAPTERS
from afterword.agent.definitions import Definition
from afterword.agent.tools import BY_TOOL, MemoryTools
from afterword.api.aio import AsyncScope, AsyncThread, twin
from afterword.api.handles import handle_of, handle_of_thread
from afterword.api.scope import Scope
from afterword.api.thread import Thread
from afterword.base import validation
from afterword.errors import InvalidInputError

_BY_NAME = {one.name: one for one in FOR_ADAPTERS}


def _function(tool: Definition, key: str = "parameters") -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, key: tool.schema}


_SHAPES: dict[str, Callable[[Definition], dict[str, Any]]] = {
    "openai": lambda tool: {"type": "function", "function": _function(tool)},
    # In strict mode, which this API tries by default, no argument may be left out.
    "responses": lambda tool: {"type": "function", **_function(tool), "strict": False},
    "anthropic": lambda tool: _function(tool, "input_schema"),
    "gemini": lambda tool: {"function_declarations": [_function(tool)]},
    "ollama": lambda tool: {"type": "function", "function": _function(tool)},
}


class Toolbox:
    """The tools with which a model manages memory, as JSON schemas and one call to run them.

    The model cannot name another scope, or remove anything for good. `name in toolbox` tells
    whether a tool is one of these.

    Args:
        home: The thread of the conversation, or a scope if none is recorded. With a thread, a fact
            cites the message that prompted it, and a search skips the user's current message.
    """

    def __init__(self, home: Thread | AsyncThread | Scope | AsyncScope) -> None:
        if isinstance(home, Thread | AsyncThread):
            self._tools = MemoryTools(handle_of_thread(home), BY_TOOL, home.name)
        elif isinstance(home, Scope | AsyncScope):
            self._tools = MemoryTools(handle_of(home), BY_TOOL)
        else:
            raise InvalidInputError(f"Give a thread or a scope, not {validation.shown(home)}.")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in _BY_NAME

    def schemas(
        self, format: Literal["openai", "responses", "anthropic", "gemini", "ollama"] = "openai"
    ) -> list[Any]:
        """Describe the tools to a model.

        Args:
            format: Whose API it is. `"openai"` is Chat Completions, and `"responses"` is OpenAI's
                Responses API.

        Returns:
            Plain dicts for the request's `tools`.
        """
        validation.one_of(format, _SHAPES, "format")
        return list(map(_SHAPES[format], FOR_ADAPTERS))

    def run(self, name: str, arguments: str | Mapping[str, Any] | None) -> str:
        """Run a tool that the model called.

        Args:
            name: The tool's name.
            arguments: Its arguments, as a dict or as JSON text.

        Returns:
            The text to send as the call's result. If the model made a mistake, such as a wrong
            name or id, it starts with `Error:` and says what to put right.
        """
        if name not in self:
            return f"Error: There is no tool {validation.shown(name)}."
        return _BY_NAME[name].answer(self._tools, arguments)

    arun = twin(run)
