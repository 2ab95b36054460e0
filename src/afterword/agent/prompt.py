"""Assembles what an agent's model is sent: instructions, memories and the turns that fit."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC
from functools import partial

from afterword.agent.recording import UNRECORDED
from afterword.base import message_formats, validation
from afterword.core import ScopeHandle
from afterword.errors import ModelError, warn
from afterword.kinds.threads import quoting
from afterword.kinds.threads.quoting import BLANK, Json, blanked
from afterword.operations.context import parsing
from afterword.operations.context.reading import Ends, Enough
from afterword.operations.context.turns import Fields
from afterword.prompt import options
from afterword.prompt.conversation import Builder, Prompt, Read
from afterword.prompt.options import names
from afterword.records import Message
from afterword.storage.addresses import Stretch, is_within
from afterword.storage.rows import MessageRow
from afterword.storage.tables import threads
from afterword.storage.transaction import Transaction

DEFAULT_EPISODES = options.AGENTS_EPISODES
__all__ = ["BLANK", "Stretch", "blanked", "is_within"]

_FIRST_PAGE = 32
_SUMMARISED_AT_ONCE = 20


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


def distinct(serials: Sequence[int]) -> list[int]:
    """Give each message that is not recorded a negative serial, since turns go by their serial."""
    return [-1 - at if serial == UNRECORDED else serial for at, serial in enumerate(serials)]


def from_history(
    scope: ScopeHandle,
    thread: str,
    system: str,
    messages: Sequence[tuple[int, Fields]],
    settings: PromptSettings,
) -> Prompt:
    """Choose what to send. Each message comes with its serial, and no two have the same."""
    read = partial(_read, partial(_rendered, scope, thread), messages)
    return assemble(scope, Conversation(thread, system=[system], read=read), settings)


def _read(
    render: Callable[[Fields], Fields],
    given: Sequence[tuple[int, Fields]],
    enough: Enough,
    skip: Sequence[Stretch],
) -> Ends:
    """Read ever more of the history's end."""
    messages = [one for one in given if not is_within(one[0], skip)] if skip else given
    places = reversed(range(len(messages)))
    asking = next((at for at in places if message_formats.view(messages[at][1]).voice == "user"), 0)
    current, size = [(serial, render(one)) for serial, one in messages[asking:]], _FIRST_PAGE
    while True:
        start = max(asking - size, 0)
        earlier = [(serial, _as_logged(fields)) for serial, fields in messages[start:asking]]
        found = parsing.turns([*earlier, *current])
        if not start:
            return Ends("", found, whole=True)
        found = found[next((at for at, one in enumerate(found) if one.role == "user"), 0) :]
        if enough(found):
            return Ends("", found, whole=False)
        size *= 3


def _as_logged(fields: Fields) -> Fields:
    return blanked(fields) if quoting.quotes(fields) else fields


def _rendered(scope: ScopeHandle, thread: str, fields: Fields) -> Fields:
    return rendered(scope, thread, fields) if quoting.quotes(fields) else fields


def rendered(scope: ScopeHandle, thread: str, result: Json) -> Json:
    """Bring a memory tool's result up to date, since no removal reaches a framework's copy."""
    with scope.reading() as transaction:
        return quoting.Sources(transaction, thread).rendered(result)


def catch_up_summary(
    scope: ScopeHandle, thread: str, extend: Callable[[str, list[Message]], str]
) -> tuple[str, list[Message]]:
    """Summarise what is not covered yet. Returns the summary, and the messages still outside it.

    `extend` is given the summary so far and the next messages. If it raises `ModelError`, this
    warns and stops there.
    """
    while True:
        with scope.reading() as transaction:
            summary, rows = _uncovered(transaction, thread)
        if not (batch := rows[:_SUMMARISED_AT_ONCE]):
            return summary, []
        try:
            text = extend(summary, [threads.to_message(row, UTC) for row in batch])
        except ModelError as error:
            warn(f"The summary is behind, and its messages are shown as they are. {error}")
            return summary, [threads.to_message(row, UTC) for row in rows]
        with scope.writing() as transaction:
            # If a message was changed or forgotten meanwhile, this batch is done again.
            summary_now, rows_now = _uncovered(transaction, thread)
            if (summary_now, rows_now[: len(batch)]) == (summary, batch):
                threads.add_summary(transaction, batch[-1].serial, text)


def _uncovered(transaction: Transaction, name: str) -> tuple[str, list[MessageRow]]:
    if (thread := threads.find(transaction, name)) is None:
        return "", []
    latest = threads.latest_summary(transaction, thread.number)
    rows = threads.earliest(transaction, thread.number, 2**31, latest.serial if latest else 0)
    return latest.text if latest else "", rows
