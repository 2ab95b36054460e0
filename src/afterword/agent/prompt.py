"""Assembles what an agent's model is sent: instructions, memories and the turns that fit."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.prompt import options
from afterword.prompt.conversation import Builder, Prompt, Read
from afterword.prompt.options import names

DEFAULT_EPISODES = options.AGENTS_EPISODES


@dataclass(frozen=True, slots=True)
class PromptSettings:
    """What the user of an adapter chose. `GraphMemory` describes each setting."""

    budget: int | None
    recall_budget: int
    episodes: Sequence[str]
    instructions: Sequence[str] | None
    profile: bool = True

    @classmethod
    def checked(
        cls,
        budget: object,
        recall_budget: object,
        episodes: object,
        instructions: object,
        profile: object = True,
    ) -> "PromptSettings":
        return cls(
            None if budget is None else validation.count(budget, "`budget`", least=1),
            validation.count(recall_budget, "`recall_budget`"),
            names(episodes, "episodes"),
            None if instructions is None else names(instructions, "instructions"),
            bool(profile),
        )


@dataclass(frozen=True, slots=True)
class Conversation:
    """A conversation as its framework holds it, which may differ from the thread's log."""

    thread: str
    # The texts of the system messages that open it.
    system: Sequence[str]
    read: Read


def assemble(scope: ScopeHandle, conversation: Conversation, settings: PromptSettings) -> Prompt:
    system = "\n\n".join(part for part in conversation.system if part.strip())
    chosen = options.for_agent(system, **asdict(settings))
    return Builder(scope, chosen).build(conversation.thread, conversation.read)
