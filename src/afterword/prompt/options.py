"""What a caller asks of a context."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from afterword.base import validation
from afterword.operations.context.dialects import Format
from afterword.prompt import limits

Strategy = Literal["auto", "buffer", "window", "tokens", "summary"]

UNLIMITED = 2**40
# The set in which an adapter keeps what a person corrected.
CORRECTIONS = "corrections"
AGENTS_EPISODES = (CORRECTIONS,)


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    strategy: Strategy = "auto"
    budget: int = limits.BUDGET
    exchanges: int = 3
    system: str | None = None
    query: str | None = None
    at: object = None
    profile: bool = True
    # The parts of the instructions that join the system message, where None means all of them.
    instructions: Sequence[str] | None = ()
    # The sets that similar cases come from, and the most that these and recall may take together.
    episodes: Sequence[str] = ()
    most_recalled: int = UNLIMITED
    # What the log is read for. Whatever that format cannot carry costs only its note.
    format: Format = "openai"
    # A budget that nobody gave grows, so that a long system message or request is not refused.
    may_stretch: bool = True


def names(given: object, what: str) -> list[str]:
    """Check the argument `what`, which is one name or several."""
    each = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    return [validation.name(one, f"A name in `{what}`") for one in each]


def for_agent(
    system: str | None = None,
    budget: int | None = None,
    recall_budget: int = limits.AGENTS_MEMORIES,
    episodes: Sequence[str] = AGENTS_EPISODES,
    instructions: Sequence[str] | None = None,
    profile: bool = True,
) -> Options:
    """Return an adapter's options. With no `system`, the thread's own system messages open it."""
    return Options(
        budget=budget or limits.AGENTS_BUDGET,
        may_stretch=budget is None,
        system=system,
        instructions=instructions,
        episodes=episodes,
        most_recalled=recall_budget,
        profile=profile,
    )
