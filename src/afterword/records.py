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
FactAction = Literal["add", "confirm", "edit", "retire", "approve", "undo", "settle"]
Topic = Literal[
    "name",
    "home",
    "work",
    "household",
    "health",
    "diet",
    "order",
    "situation",
    "taste",
    "background",
]
Shape = Literal["dict", "langchain"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """One message of a thread.

    Attributes:
        id: Its id, which is unique in the thread.
        thread: The thread's name.
        role: `"system"`, `"user"`, `"assistant"` or `"tool"`.
        name: The speaker's name, if one was given.
        content: The content as it was given.
        text: What recall searches: the text, tool calls and tool results.
        at: When it was said.
        metadata: The JSON that was kept with it.
        withheld: Whether it is kept out of every other thread.
    """

    id: str
    thread: str
    role: Role
    name: str | None
    content: Any = field(hash=False)
    text: str = field(repr=False)
    at: datetime
    metadata: dict[str, Any] = field(hash=False)
    withheld: bool = False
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
    """An overview of one thread, from `Scope.threads`.

    Attributes:
        name: The name that `Scope.thread` takes.
        title: The title that an imported conversation had, if any.
        message_count: How many messages it has.
        first_at: When its earliest message was said.
        last_at: When its latest message was said.
        private: Whether all of its messages, later ones too, are kept out of other threads.
    """

    name: str
    title: str | None
    message_count: int
    first_at: datetime | None
    last_at: datetime | None
    private: bool = False
    _number: int = field(default=0, repr=False, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Document:
    """An imported document or file of notes, from `Scope.documents`.

    Attributes:
        name: The file's name, by which a prompt cites it.
        file: The file's whole path at its last import. Its facts have that in their metadata.
        sections: How many sections it has, each of which is a fact.
        at: When an import last changed a section.
    """

    name: str
    file: str
    sections: int
    at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Fact:
    """A statement to keep, as it stands at one moment.

    Attributes:
        id: Its id, which stays the same through edits.
        text: Its words.
        scope: The labels of the scope that stores it.
        key: What it is about. Facts with one key replace each other.
        status: `"current"` if it holds. Otherwise `"upcoming"`, `"expired"`, `"replaced"`,
            `"retired"`, `"proposed"`, or `"unsaid"` if it replaces another and was said only after
            the moment that was asked about.
        at: When it was first said.
        last_said_at: When it was last said or confirmed.
        stored_at: When it was stored.
        valid_from: When it starts to hold, or None if it holds already.
        valid_until: The first moment at which it no longer holds, or None if it never expires.
        replaces: The id of the fact that it takes the place of.
        replaced_by: The id of the fact that holds in its place.
        pinned: Whether it goes into every prompt.
        metadata: The JSON that was kept with it.
        quote: The speaker's own words, if a model learned it from a message of this scope.
        perhaps_replaces: The id of an older fact that a model says this one replaces, where
            Afterword could not confirm that. Both hold until `Scope.settle` decides.
        perhaps_replaced_by: The id of the newer fact of such a pair. Prompts then show this one
            as perhaps outdated.
        version: The number of its latest version, which `if_version` takes.
    """

    id: str
    text: str
    scope: tuple[str, ...]
    key: str | None
    status: FactStatus
    at: datetime
    last_said_at: datetime
    stored_at: datetime
    valid_from: datetime | None
    valid_until: datetime | None
    replaces: str | None
    replaced_by: str | None
    pinned: bool
    metadata: dict[str, Any] = field(hash=False)
    quote: str | None = None
    perhaps_replaces: str | None = None
    perhaps_replaced_by: str | None = None
    version: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """A message that a fact or an episode came from.

    Attributes:
        thread: The name of the message's thread.
        id: The message's id.
        quote: The words that were cited from it, if any.
    """

    thread: str
    id: str
    quote: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class FactVersion:
    """A fact as it was after one change.

    Attributes:
        id: The fact's id.
        scope: The labels of the scope that stores the fact.
        version: The change's number, from 1, which `Scope.undo` takes.
        action: `"add"`, `"confirm"`, `"edit"`, `"retire"`, `"approve"`, `"settle"` or `"undo"`.
        by: Who made the change. A model's name starts with `model:`.
        at: When the words behind the change were said, or else when it was made.
        stored_at: When the change was stored.
        text: The fact's words.
        key: The fact's key.
        replaces: The id of the fact that it takes the place of.
        valid_from: When the fact starts to hold.
        valid_until: When the fact stops holding.
        pinned: Whether the fact was pinned.
        proposed: Whether the fact was waiting for approval.
        metadata: The fact's metadata.
        undoes: For an undo, the number of the version that it took back.
        sources: The messages that the change came from.
        perhaps_replaces: The id of an older fact that this one may replace, as in `Fact`.
    """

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
    perhaps_replaces: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RefusedFact:
    """A fact that a model proposed and the checks refused, from `Scope.refused`.

    Attributes:
        id: Its id.
        text: The proposed fact.
        quote: The words that the model cited for it, if any.
        reason: Why it was refused, in a sentence.
        thread: The name of the thread that the model read.
        message: The id of the message that it seems to be about.
        by: The model's name, after `model:`.
        stored_at: When it was refused.
    """

    id: str
    text: str
    quote: str | None
    reason: str
    thread: str
    message: str
    by: str
    stored_at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Learning:
    """The settings for what a model learns in a scope, from `Scope.learning`.

    Attributes:
        focus: What is worth remembering, or None for the default.
        review: Whether learned facts and rules wait for approval.
        roles: Whose messages facts may come from.
        trust: Whether a new fact replaces an older one whenever the model says so.
        profile: The JSON schema of the typed profile that learning fills, if there is one.
        share_lessons: Whether scopes tell each other how a tool's error was overcome.
    """

    focus: str | None
    review: bool
    roles: tuple[Role, ...]
    trust: bool = False
    profile: dict[str, Any] | None = field(default=None, hash=False)
    share_lessons: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Lesson:
    """One way to overcome one error of a tool, from `Scope.lessons`.

    Attributes:
        id: Its id. A rule that was learned from it has this in its version's `cause`.
        error: The tool and its error, with `#` for values. Where lessons are shared, it is None
            until two scopes have met the error, since it might hold one user's words.
        remedy: What the agent did next. It names tools and arguments, and no values.
        helped: How often the call then worked.
        harmed: How often it failed again.
        retired: Whether its last three attempts all failed, so that no agent is told of it.
        sources: For each attempt, the labels of its scope and the id of its episode.
    """

    id: str
    error: str | None
    remedy: str
    helped: int
    harmed: int
    retired: bool
    sources: tuple[tuple[tuple[str, ...], str], ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """Background work that is not done yet, from `Scope.jobs`.

    Attributes:
        id: The id that `Scope.retry_jobs` takes.
        kind: What it does, such as `"learn"` or `"summarise"`.
        scope: The labels of its scope.
        thread: The name of the thread that it reads, if any.
        status: `"pending"`, `"running"`, or `"failed"` once its attempts are used up.
        attempts: How often it has been tried.
        error: Why its last attempt failed.
        created_at: When it was queued.
        run_at: When it is due.
    """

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
    """One recalled memory.

    Attributes:
        kind: `"message"` or `"fact"`.
        id: The id of the message or fact.
        text: Its text, or its best passage if `excerpt` is set.
        at: When it was said.
        score: How well it answers. Scores can be compared only within one result.
        scope: The labels of the scope that stores it.
        thread: A message's thread.
        role: A message's role.
        name: A message's speaker.
        status: A fact's status when the question was asked.
        valid_from: When a fact starts to hold.
        valid_until: When a fact stops holding.
        excerpt: Whether `text` is only a part of a longer text.
        metadata: The JSON that was kept with it.
        explanation: Each ranking signal's share of the score, if recall was asked to explain.
        perhaps_replaced_by: For a fact that is perhaps outdated, the id of the newer one.
    """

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
    explanation: Mapping[str, float] | None = field(default=None, hash=False)
    perhaps_replaced_by: str | None = None


@dataclass(frozen=True, slots=True)
class Recalled(Sequence[Hit]):
    """A sequence of hits, best first. As a string, they are dated and ready for a prompt.

    Attributes:
        hits: The hits as a tuple.
        dropped: How many more would have been returned without the relevance floor.
        pinned: The pinned facts, which open the prompt whatever the question. They are among the
            hits only if they are relevant.
    """

    hits: tuple[Hit, ...]
    _prompt: str = field(repr=False)
    dropped: int = 0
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


@dataclass(frozen=True, slots=True, kw_only=True)
class ProfileEntry:
    """One thing that is known about the user.

    Attributes:
        kind: "statement" for a sentence of a message, word for word, or "fact".
        id: The id that `Scope.dismiss` and `Scope.promote` take. For a fact, it is the fact's id.
        text: The sentence or the fact.
        topic: What it is about. It is a guess, and may improve between releases.
        core: Whether it is one of the basics: health, diet, a standing order, name, home, work or
            household. These come first when room is short.
        always_sent: Whether it goes with every request, as "Keep answers short" does.
        sensitive: Whether it is about a private matter, such as health or money. It is then sent
            only with a request that it bears on.
        at: When it was said.
        speaker: The `name` of a statement's message, if that has one.
        scope: The labels of the scope that holds it.
        source: The message that it came from. A fact may have none.
        valid_from: When it begins to hold, or None if it holds already.
        valid_until: When it stops holding, or None if it never does.
        history: The earlier entries that it outdated, the newest first.
    """

    kind: Literal["statement", "fact"]
    id: str
    text: str
    topic: Topic
    core: bool
    at: datetime
    speaker: str | None
    scope: tuple[str, ...]
    source: Source | None
    valid_from: datetime | None
    valid_until: datetime | None
    always_sent: bool = False
    sensitive: bool = False
    history: tuple["ProfileEntry", ...] = ()


class Profile(tuple[ProfileEntry, ...]):
    """What is known about the user, the core first. As a string, it is ready for a prompt."""

    _prompt = ""

    def __str__(self) -> str:
        return self._prompt


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Episode:
    """One past case, and how it was handled.

    Attributes:
        id: Its id.
        scope: The labels of the scope that stores it.
        input: What had to be handled, as text or JSON.
        output: How it was handled, as text or JSON.
        reasoning: Why that output was chosen.
        outcome: What came of it.
        feedback: What a person said about it.
        at: When it happened.
        retired: Whether it is left out of examples and predictions.
        metadata: The JSON that was kept with it.
    """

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
    """A tuple of episodes, best first. As a string, they are ready for a few-shot prompt."""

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
    """The likeliest output for a new case, from `Episodes.predict`.

    Attributes:
        output: The predicted label, or None if there are no episodes.
        confidence: The chance that it is right, from 0 to 1.
        sure: Whether predictions this confident have been right often enough to act on unasked.
    """

    output: Any = field(hash=False)
    confidence: float
    sure: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """One line of instructions.

    Attributes:
        text: The line.
        scope: The labels of the scope that stores it, or None for a default in code.
        locked: Whether it is protected from being changed or hidden.
    """

    text: str
    scope: tuple[str, ...] | None
    locked: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class InstructionVersion:
    """One change to a part of the instructions.

    Attributes:
        id: The id that `Scope.forget` takes.
        name: The part's name.
        version: The number, from 1, that `rollback`, `approve` and `reject` take.
        status: `"applied"`, `"proposed"`, or `"refused"` if it contradicted a locked rule. A
            proposal becomes `"approved"`, `"rejected"`, or `"outdated"` if its rule has gone.
        action: `"set"`, `"learn"`, `"lock"`, `"unlock"`, `"rollback"` or `"approve"`.
        by: Who made the change. A model's name starts with `model:`.
        cause: What led to it, such as the feedback.
        at: When it was made.
        diff: A line for each rule, which starts with `-` if it was removed and `+` if added.
    """

    id: str
    name: str
    version: int
    status: Literal["applied", "proposed", "approved", "rejected", "outdated", "refused"]
    action: Literal["set", "learn", "lock", "unlock", "rollback", "approve"]
    by: str
    cause: str | None
    at: datetime
    diff: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Reference:
    """Names something that `Scope.forget` removed, changed or left.

    Attributes:
        kind: `"message"`, `"fact"`, `"episode"`, `"instructions"`, `"item"`, a thread's
            `"summary"`, or a LangGraph thread's `"state"`.
        id: The memory's id or the item's key. For a summary or a state, the thread's name.
        thread: A message's thread.
    """

    kind: Literal["message", "fact", "episode", "instructions", "item", "summary", "state"]
    id: str
    thread: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Forgotten:
    """What a removal took away.

    Attributes:
        messages: The number of messages removed.
        facts: The number of facts removed.
        episodes: The number of episodes removed.
        instructions: The number of versions of instructions removed.
        items: The number of store items and values removed.
        checkpoints: The number of LangGraph checkpoints removed.
        sources: The messages that the removed facts came from, and that remain.
        removed: For `forget`, each memory and summary that went.
        covered: For `forget`, the items and states in which the words now read `[forgotten]`.
        remaining: For `forget`, where the words still stand in the scope, such as in a reply or a
            summary.
        withheld: For `forget`, the replies that stay in their thread and are now withheld.
        revived: For a dry run of `forget`, the older facts, statements and episodes that would hold
            again, in words.
    """

    messages: int = 0
    facts: int = 0
    episodes: int = 0
    instructions: int = 0
    items: int = 0
    checkpoints: int = 0
    sources: tuple[Source, ...] = ()
    removed: tuple[Reference, ...] = field(default=(), compare=False)
    covered: tuple[Reference, ...] = field(default=(), compare=False)
    remaining: tuple[Reference, ...] = field(default=(), compare=False)
    withheld: tuple[Reference, ...] = field(default=(), compare=False)
    revived: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Imported:
    """What an import did.

    Attributes:
        messages: The number of messages added.
        facts: The number of facts added.
        episodes: The number of episodes added.
        instructions: The number of parts of the instructions added.
        items: The number of store items and values added.
        checkpoints: The number of LangGraph checkpoints added.
        revised: The number of messages, notes and mem0 memories that were there already, and got
            new content.
        already_present: The number of memories that were there already.
        skipped: How many records were left out, by reason.
        retired: The number of notes that were retired because their file no longer has them.
        scopes: The labels of each scope that the memories belong to.
    """

    messages: int
    facts: int
    episodes: int
    instructions: int
    items: int
    checkpoints: int
    revised: int
    already_present: int
    skipped: Mapping[str, int] = field(hash=False)
    retired: int = 0
    scopes: tuple[tuple[str, ...], ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    """Something wrong with a database, from `Memory.doctor`.

    Attributes:
        scope: The labels of the scope concerned, or None for the whole database.
        text: What is wrong.
        repaired: Whether the doctor has put it right.
    """

    scope: tuple[str, ...] | None
    text: str
    repaired: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """Counts for a scope and its descendants, from `Scope.stats`.

    Attributes:
        scopes: The number of scopes that were written to.
        threads: The number of threads.
        messages: The number of messages.
        facts: The number of facts, of any status.
        episodes: The number of episodes.
        items: The number of store items and values.
        checkpoints: The number of LangGraph checkpoints.
        passages: The number of passages in the search index.
        unencoded: How many passages still wait for the encoder.
        pending_jobs: The number of jobs that are waiting or running.
        failed_jobs: The number of jobs that have used up their attempts.
        model_calls: How often Afterword has called a chat model.
        input_tokens: The tokens that those calls read.
        output_tokens: The tokens that those calls wrote.
        encoder: The name of the whole database's encoder, if it has one yet.
        bytes: The size of the whole database.
    """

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
