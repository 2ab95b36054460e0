"""Durable stand-ins for LangChain's deprecated chat histories and conversation memories.

They last as long as LangChain keeps their base classes. Nothing else in Afterword imports them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from afterword.errors import MissingExtraError

if TYPE_CHECKING:
    from afterword.langchain.classic.history import ChatHistory
    from afterword.langchain.classic.memories import (
        ConversationBufferMemory,
        ConversationBufferWindowMemory,
        ConversationSummaryMemory,
        ConversationTokenBufferMemory,
    )

__all__ = [
    "ChatHistory",
    "ConversationBufferMemory",
    "ConversationBufferWindowMemory",
    "ConversationSummaryMemory",
    "ConversationTokenBufferMemory",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "history" if name == "ChatHistory" else "memories"
    try:
        return getattr(import_module(f"{__name__}.{module}"), name)
    except ImportError as error:
        package = "langchain-core" if module == "history" else "langchain-classic"
        raise MissingExtraError(
            f"{name} needs a base class that LangChain has deprecated. Install '{package}<2', "
            f"or move to MemoryMiddleware. ({error})"
        ) from error
