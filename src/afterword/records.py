"""The values that Afterword returns. They are frozen and do no I/O."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, overload

from afterword.errors import MissingExtraError

Role = Literal["system", "user", "assistant", "tool"]
Kind = Literal["message", "fact"]
FactStatus = Literal["current", "upcoming", "expired", "replaced", "unsaid", "retired", "proposed"]
FactAction = Literal["add", "confirm", "edit", "retire", "approve", "undo"]
Shape = Literal["dict", "langchain"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """One message of a thread. `content` is as it was given; `text` is its searchable words."""

    id: str
    thread: str
    role: Role
    name: str | None
    content: Any = field(hash=False)
    text: str = field(repr=False)
    at: datetime
    metadata: dict[str, Any] = field(hash=False)
    _body: dict[str, Any] = field(repr=False, hash=False)
    _shape: Shape = field(repr=False)

    @property
    def original(self) -> Any:
        """The dict or LangChain message that was added, without `at` and `metadata`."""
        body = copy.deepcopy(self._body)
        if self._shape == "dict":
            return body
        try:
            from langchain_core.messages import messages_from_dict
        except ImportError as error:
            raise MissingExtraError.of("langchain", "Rebuilding a LangChain message") from error
        return messages_from_dict([{"type": body["type"], "data": body}])[0]


@dataclass(frozen=True, slots=True, kw_only=True)
class ThreadInfo:
    name: str
    title: str | None
    message_count: int
    first_at: datetime | None
    last_at: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Fact:
    """A statement to keep, as it stands at one moment. `scope` is where it is stored."""

    id: str
    text: str
    scope: tuple[str, ...]
    key: str | None
    status: FactStatus
    # When it was first and last said, and when it was stored.
    at: datetime
    last_said_at: datetime
    stored_at: datetime
    # None means that it holds already, and that it never expires. The end is exclusive.
    valid_from: datetime | None
    valid_until: datetime | None
    replaces: str | None
    replaced_by: str | None
    pinned: bool
    metadata: dict[str, Any] = field(hash=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """A message that a fact came from, and the words that were cited from it."""

    thread: str
    id: str
    quote: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class FactVersion:
    """The fact `id` after one change. `at` is when that was said, or else when it was made."""

    id: str
    scope: tuple[str, ...]
    version: int
    action: FactAction
    by: str
    at: datetime
    stored_at: datetime
    text: str
    key: str | None
    replaces: str | None
    valid_from: datetime | None
    valid_until: datetime | None
    pinned: bool
    proposed: bool
    metadata: dict[str, Any] = field(hash=False)
    undoes: int | None
    sources: tuple[Source, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Learning:
    """What a model should note in a scope, from whose messages, and whether to wait for review."""

    focus: str | None
    review: bool
    roles: tuple[Role, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """Background work that is not done yet. `error` is that of its last attempt."""

    id: str
    kind: str
    scope: tuple[str, ...]
    thread: str | None
    status: Literal["pending", "running", "failed"]
    attempts: int
    error: str | None
    created_at: datetime
    run_at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Hit:
    """One recalled memory. With `excerpt`, `text` is the best passage of a longer text."""

    kind: Kind
    id: str
    text: str
    at: datetime
    score: float
    scope: tuple[str, ...]
    thread: str | None = None
    role: Role | None = None
    name: str | None = None
    status: FactStatus | None = None
    valid_from: datetime | None = None
    valid_until: datetime | None = None
    excerpt: bool = False
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    # Each signal's share of the score, if recall was asked to explain.
    explanation: Mapping[str, float] | None = field(default=None, hash=False)


@dataclass(frozen=True, slots=True)
class Recalled(Sequence[Hit]):
    """Hits, best first. As a string, they are ready for a prompt."""

    hits: tuple[Hit, ...]
    _prompt: str = field(repr=False)
    # How many would have been returned too, but for the relevance floor.
    dropped: int = 0
    # Pinned facts open the prompt whatever the question. They are hits only if relevant.
    pinned: tuple[Hit, ...] = ()

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Hit]: ...
    def __getitem__(self, index: int | slice) -> Hit | Sequence[Hit]:
        return self.hits[index]

    def __iter__(self) -> Iterator[Hit]:
        return iter(self.hits)

    def __len__(self) -> int:
        return len(self.hits)

    def __str__(self) -> str:
        return self._prompt


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Episode:
    """One case, and how it was handled."""

    id: str
    scope: tuple[str, ...]
    input: Any = field(hash=False)
    output: Any = field(hash=False)
    reasoning: str | None
    outcome: str | None
    feedback: str | None
    at: datetime
    retired: bool
    metadata: dict[str, Any] = field(hash=False)


class Examples(tuple[Episode, ...]):
    """Episodes, best first. As a string, they are ready for a few-shot prompt."""

    __slots__ = ()

    def __str__(self) -> str:
        def example(episode: Episode) -> str:
            names = ("input", "reasoning", "output", "outcome", "feedback")
            # Later lines are indented, so that an input cannot pass for an output.
            return "\n".join(
                f"{name.title()}: " + "\n  ".join(as_text(value).splitlines())
                for name in names
                if (value := getattr(episode, name)) is not None
            )

        return "\n\n".join(map(example, self))


@dataclass(frozen=True, slots=True, kw_only=True)
class Prediction:
    """A predicted output; None if there are no episodes. Act on it unasked only if it is `sure`."""

    output: Any = field(hash=False)
    confidence: float
    sure: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """One line of instructions. `scope` is where it is stored, and None for a default in code."""

    text: str
    scope: tuple[str, ...] | None
    locked: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class InstructionVersion:
    """One change to a part. In `diff`, a removed rule starts with "- " and an added one "+ "."""

    id: str
    name: str
    version: int
    status: Literal["applied", "proposed", "approved", "rejected", "refused"]
    action: Literal["set", "learn", "lock", "unlock", "rollback", "approve"]
    by: str
    cause: str | None
    at: datetime
    diff: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Forgotten:
    """What a removal took away. `sources` are the messages behind those facts that remain."""

    messages: int = 0
    facts: int = 0
    episodes: int = 0
    instructions: int = 0
    items: int = 0
    checkpoints: int = 0
    sources: tuple[Source, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Imported:
    """What an import did. `skipped` counts, by reason, what was left out."""

    messages: int
    facts: int
    episodes: int
    instructions: int
    items: int
    checkpoints: int
    revised: int
    already_present: int
    skipped: Mapping[str, int] = field(hash=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    """Something wrong with a database. `scope` is None where it concerns the whole."""

    scope: tuple[str, ...] | None
    text: str
    repaired: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """Counts for a scope and its descendants. `encoder` and `bytes` are the whole database's."""

    scopes: int
    threads: int
    messages: int
    facts: int
    episodes: int
    items: int
    checkpoints: int
    passages: int
    unencoded: int
    pending_jobs: int
    failed_jobs: int
    model_calls: int
    input_tokens: int
    output_tokens: int
    encoder: str | None
    bytes: int
