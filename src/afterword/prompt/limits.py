"""The table of limits: how much of a prompt each source of memories may take, and in what order."""

import math
from dataclasses import dataclass
from typing import Literal

Origin = Literal[
    "instructions", "pinned", "episodes", "runs", "last conversation", "always", "limits",
    "bearing", "listed", "recall", "documents", "notes", "decisions", "ending",
    "owner", "said", "claims",
]  # fmt: skip
Use = Literal[
    "small talk", "impersonal", "task", "about the past", "about the user", "profile", "opening",
    "project's opening", "coding request", "overview", "draft",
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
# When an exchange's steps no longer fit, these shares of the room are for the latest ones, for the
# record of the others and for a model's note, and the last is left free for the steps to come.
KEPT_STEPS, RECORD, NOTE, FOR_STEPS = 1 / 7, 1 / 3, 1 / 12, 0.6
# Standing orders and marked facts take at most this many tokens.
ALWAYS = 400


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


@dataclass(frozen=True, slots=True)
class Bar:
    """How well a memory must match a request to be worth its tokens."""

    # For an entry of the profile, as `choosing.nearness` has it.
    entry: float
    # For a hit, as `hits.match` has it: a fact, the user's words, a reply, and anything private.
    fact: float
    said: float
    reply: float
    private: float
    # For the best piece of the documents, with its meaning counted twice.
    document: float = 3.4


BARS: dict[Use, Bar] = {
    "impersonal": Bar(0.45, 2.6, 4.5, 5.2, 5.2),
    "task": Bar(0.17, 2.0, 3.0, 4.8, 4.5),
    "about the past": Bar(0.3, 0.5, 0.9, 1.5, 2.0),
    "about the user": Bar(*[math.inf] * 6),
    "coding request": Bar(math.inf, 0.65, 1.8, 1.8, 4.2),
}

_FIRST = (Limit("always", 0.5, least=120, most=ALWAYS), Limit("limits"), Limit("episodes", 0.5))
_RUNS, _DOCUMENTS = Limit("runs", 0.5), Limit("documents", lines=6)

TABLE: dict[Use, tuple[Limit, ...]] = {
    "small talk": (*_FIRST, Limit("bearing"), Limit("last conversation", 0.2)),
    "impersonal": (*_FIRST, _RUNS, Limit("bearing", lines=3), Limit("recall", lines=4), _DOCUMENTS),
    "task": (
        *_FIRST,
        _RUNS,
        Limit("bearing", 0.9, most=1_800),
        Limit("recall", lines=8),
        _DOCUMENTS,
    ),
    # Recall answers this far better than the profile does.
    "about the past": (
        *_FIRST,
        Limit("runs", 0.2),
        Limit("bearing", 0.25, most=300),
        Limit("documents", 0.5, lines=6),
        Limit("recall"),
    ),
    "about the user": (*_FIRST, Limit("listed")),
    # `Scope.profile` gathers the last or the others, by whether it is given a request.
    "profile": (Limit("always"), Limit("limits"), Limit("bearing"), Limit("listed")),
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
        Limit("decisions", 0.45),
        Limit("ending", 0.3),
        Limit("notes", 1 / 3),
        Limit("decisions"),
        Limit("notes"),
    ),
    "coding request": (Limit("recall"), Limit("notes"), Limit("decisions")),
    "overview": (Limit("recall", 0.5), Limit("notes"), Limit("decisions")),
    # Each has room of its own, so that a stranger's claim cannot push out one of the owner's facts.
    "draft": (Limit("owner", most=700), Limit("said", lines=3), Limit("claims", lines=5)),
}
