"""The table of limits: how much of a prompt each source of memories may take, and in what order."""

import math
from dataclasses import dataclass
from typing import Literal

Origin = Literal[
    "instructions", "pinned", "episodes", "last conversation", "core", "bearing", "listed",
    "recall", "notes", "decisions", "ending", "owner", "said", "claims",
]  # fmt: skip
Use = Literal[
    "small talk", "task", "about the past", "about the user", "about another", "profile",
    "opening", "project's opening", "coding request", "overview", "draft",
]  # fmt: skip

# `Thread.context` serves any model, and a small local one reads 4,000 tokens. An agent's tools need
# more room, and its every step pays for the memories again, so those have a limit of their own.
BUDGET, AGENTS_BUDGET, AGENTS_MEMORIES = 4_000, 16_000, 1_000

# Shares of what the system message leaves. The history grows to the first and is then cut below the
# second at once, so that the turns between two cuts extend the same beginning, which caches keep.
MOST_HISTORY, HISTORY_AFTER_CUT = 0.75, 0.4
SUMMARY, EACH_OLD_RESULT, ONE_EXCHANGE = 0.25, 0.15, 0.75
# This share is left free for tool calls. Where there have been none, so many tokens never are.
FOR_TOOLS, NEVER_FOR_TOOLS = 0.25, 1_000
# The profile's core takes at most this many tokens.
CORE = 400


@dataclass(frozen=True, slots=True)
class Limit:
    """A source's turn. It adds lines while their section stays within its share of the room."""

    origin: Origin
    share: float = 1
    # In tokens. `least` holds only as far as there is that much room.
    least: int = 0
    most: float = math.inf
    lines: float = math.inf

    def tokens(self, room: float) -> float:
        return min(max(self.share * room, self.least), self.most)


_FIRST = (Limit("episodes", 0.5), Limit("last conversation", 0.2))
_CORE = Limit("core", 0.3, least=120, most=CORE)

TABLE: dict[Use, tuple[Limit, ...]] = {
    # A bare "hello" is a little like any small talk, and recall would fill the room with it.
    "small talk": (*_FIRST, _CORE),
    "task": (*_FIRST, _CORE, Limit("bearing", 0.8, most=900), Limit("recall")),
    # Recall answers these two far better than the profile does.
    "about the past": (*_FIRST, _CORE, Limit("bearing", 0.35, most=900), Limit("recall")),
    "about another": (*_FIRST, Limit("core", most=120), Limit("recall")),
    "about the user": (*_FIRST, Limit("core"), Limit("listed"), Limit("recall")),
    # `Scope.profile` gathers one of the last two, by whether it is given a request.
    "profile": (Limit("core", most=CORE), Limit("bearing"), Limit("listed")),
    # A coding agent has its own history, and is told the rest once, as its conversation opens.
    "opening": (
        Limit("instructions", 0.45),
        Limit("pinned", 1 / 3),
        Limit("listed"),
        Limit("ending", 0.25),
    ),
    "project's opening": (
        Limit("instructions", 0.45),
        Limit("pinned", 1 / 3),
        Limit("listed", 0.2),
        Limit("ending", 0.25),
        Limit("notes", 1 / 3),
        Limit("decisions"),
        Limit("notes"),
    ),
    "coding request": (Limit("recall"), Limit("notes"), Limit("decisions")),
    "overview": (Limit("recall", 0.5), Limit("notes"), Limit("decisions")),
    # Each has room of its own, so that a stranger's claim cannot push out one of the owner's facts.
    "draft": (Limit("owner", most=700), Limit("said", lines=3), Limit("claims", lines=5)),
}
