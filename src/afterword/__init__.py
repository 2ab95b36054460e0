"""Afterword: memory for LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from afterword.errors import (
    AfterwordError,
    AfterwordWarning,
    ConflictError,
    EncoderError,
    EncoderMismatchError,
    InvalidInputError,
    MissingExtraError,
    ModelError,
    NotFoundError,
    RemovedError,
    StorageError,
    UnavailableError,
)

if TYPE_CHECKING:
    from afterword.agent.toolbox import Toolbox
    from afterword.api.aio import (
        AsyncEpisodes,
        AsyncInstructions,
        AsyncMemory,
        AsyncScope,
        AsyncThread,
        AsyncValues,
    )
    from afterword.api.episodes import Episodes
    from afterword.api.instructions import Instructions
    from afterword.api.memory import Memory
    from afterword.api.scope import Scope
    from afterword.api.thread import Thread
    from afterword.api.values import Values
    from afterword.protocols import ChatModel, Completion, Encoder
    from afterword.records import (
        Document,
        Episode,
        Examples,
        Fact,
        FactVersion,
        Forgotten,
        Hit,
        Imported,
        InstructionVersion,
        Job,
        Learning,
        Lesson,
        Message,
        Prediction,
        Problem,
        Profile,
        ProfileEntry,
        Recalled,
        Reference,
        RefusedFact,
        Rule,
        Source,
        Stats,
        ThreadInfo,
    )

__version__ = "0.3.0"
__all__ = [
    "AfterwordError",
    "AfterwordWarning",
    "AsyncEpisodes",
    "AsyncInstructions",
    "AsyncMemory",
    "AsyncScope",
    "AsyncThread",
    "AsyncValues",
    "ChatModel",
    "Completion",
    "ConflictError",
    "Document",
    "Encoder",
    "EncoderError",
    "EncoderMismatchError",
    "Episode",
    "Episodes",
    "Examples",
    "Fact",
    "FactVersion",
    "Forgotten",
    "Hit",
    "Imported",
    "InstructionVersion",
    "Instructions",
    "InvalidInputError",
    "Job",
    "Learning",
    "Lesson",
    "Memory",
    "Message",
    "MissingExtraError",
    "ModelError",
    "NotFoundError",
    "Prediction",
    "Problem",
    "Profile",
    "ProfileEntry",
    "Recalled",
    "Reference",
    "RefusedFact",
    "RemovedError",
    "Rule",
    "Scope",
    "Source",
    "Stats",
    "StorageError",
    "Thread",
    "ThreadInfo",
    "Toolbox",
    "UnavailableError",
    "Values",
]

# Only the errors are imported at once, because a coding agent's hook starts before every prompt.
# A name that is not listed here is in `records`.
_LAZY = {
    "Memory": "api.memory",
    "Scope": "api.scope",
    "Episodes": "api.episodes",
    "Instructions": "api.instructions",
    "Thread": "api.thread",
    "Toolbox": "agent.toolbox",
    "Values": "api.values",
    **dict.fromkeys(("ChatModel", "Completion", "Encoder"), "protocols"),
    **{name: "api.aio" for name in __all__ if name.startswith("Async")},
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'afterword' has no attribute {name!r}")
        return getattr(import_module(f"afterword.{_LAZY.get(name, 'records')}"), name)

    def __dir__():
        return [*__all__, "__version__"]
