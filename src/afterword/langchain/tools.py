"""Tools with which a model manages memory during a run. None of them removes anything for good."""

from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from pydantic import Field, create_model

from afterword.agent.catalogue import FOR_ADAPTERS
from afterword.agent.definitions import Definition
from afterword.agent.tools import BY_TOOL, MemoryTools
from afterword.api.handles import Home, handle_of
from afterword.core import ScopeHandle
from afterword.langchain import scoping

# Set by the middleware, for a run that has no `thread_id`.
current_log: ContextVar[str | None] = ContextVar("afterword_log", default=None)


def memory_tools(memory: Home) -> list[BaseTool]:
    """Make the tools with which a model manages memory, for any agent or `ToolNode`.

    They work in the run's scope. The model cannot name another, or remove anything for good.

    Args:
        memory: A `Memory`, or a scope. Runs default to that scope, and must stay within it.

    Returns:
        The tools `remember`, `search_memory`, `update_memory`, `retire_memory`,
        `withhold_memory`, `list_conversations`, `read_conversation` and `read_tool_result`.
    """
    base = handle_of(memory)
    return [_tool(base, definition) for definition in FOR_ADAPTERS]


def _tool(base: ScopeHandle, definition: Definition) -> BaseTool:
    def run(config: RunnableConfig, **arguments: Any) -> str:
        settings = scoping.settings(config)
        thread = scoping.thread_id(settings) or current_log.get()
        tools = MemoryTools(scoping.resolve(base, settings), BY_TOOL, thread)
        return definition.run(tools, arguments, ToolException)

    fields: dict[str, Any] = {
        one.name: (
            one.type if one.required else one.type | None,
            Field(... if one.required else None, description=one.description),
        )
        for one in definition.arguments
    }
    return StructuredTool.from_function(
        run,
        name=definition.name,
        description=definition.description,
        args_schema=create_model(definition.name, **fields),
        handle_tool_error=True,
    )
