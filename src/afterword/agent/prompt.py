"""Assembles what an agent's model is sent: instructions, memories and the turns that fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC
from functools import partial

from afterword.agent.recording import UNRECORDED
from afterword.base import message_formats, validation
from afterword.core import ScopeHandle
from afterword.errors import ModelError, warn
from afterword.kinds.threads import quoting
from afterword.kinds.threads.quoting import BLANK, Json, blanked
from afterword.kinds.threads.working_history import Numbered
from afterword.operations.context import parsing
from afterword.operations.context.reading import Ends, Enough
from afterword.operations.context.turns import Fields
from afterword.prompt import options
from afterword.prompt.conversation import Builder, Prompt, Read
from afterword.prompt.options import Options, names
from afterword.records import Message
from afterword.storage.addresses import Stretch, is_within
from afterword.storage.rows import MessageRow
from afterword.storage.tables import threads
from afterword.storage.transaction import Transaction

DEFAULT_EPISODES = options.AGENTS_EPISODES
__all__ = ["BLANK", "Stretch", "blanked", "is_within"]

_FIRST_PAGE = 32
_SUMMARISED_AT_ONCE = 20


def checked_options(
    budget: object, recall_budget: object, episodes: object, instructions: object, profile: object
) -> Options:
    """Check what the user of an adapter chose. `GraphMemory` describes each setting."""
    return options.for_agent(
        budget=None if budget is None else validation.count(budget, "`budget`", least=1),
        recall_budget=validation.count(recall_budget, "`recall_budget`"),
        episodes=names(episodes, "episodes"),
        instructions=None if instructions is None else names(instructions, "instructions"),
        profile=bool(profile),
    )


def assemble(
    scope: ScopeHandle, thread: str, system: Sequence[str], read: Read, chosen: Options
) -> Prompt:
    """Choose what to send of a framework's conversation, which may differ from the thread's log."""
    joined = "\n\n".join(part for part in system if part.strip())
    return Builder(scope, replace(chosen, system=joined)).build(thread, read)


def distinct(serials: Sequence[int]) -> list[int]:
    """Give each message that is not recorded a negative serial, since turns go by their serial."""
    return [-1 - at if serial == UNRECORDED else serial for at, serial in enumerate(serials)]


def from_history(
    scope: ScopeHandle, thread: str, system: str, messages: Sequence[Numbered], chosen: Options
) -> Prompt:
    """Choose what to send. Each message comes with its serial, and no two have the same."""
    return assemble(scope, thread, [system], partial(_read, scope, thread, messages), chosen)


def _read(
    scope: ScopeHandle,
    thread: str,
    given: Sequence[Numbered],
    enough: Enough,
    skip: Sequence[Stretch],
) -> Ends:
    """Read back from the history's end, in growing pages, until there are `enough` turns."""
    messages = [one for one in given if not is_within(one[0], skip)] if skip else given
    places = reversed(range(len(messages)))
    asking = next((at for at in places if message_formats.view(messages[at][1]).voice == "user"), 0)
    current = _with_results(messages[asking:], partial(rendered, scope, thread))
    size = _FIRST_PAGE
    while True:
        start = max(asking - size, 0)
        found = parsing.turns([*_with_results(messages[start:asking], blanked), *current])
        if not start:
            return Ends("", found, whole=True)
        found = found[next((at for at, one in enumerate(found) if one.role == "user"), 0) :]
        if enough(found):
            return Ends("", found, whole=False)
        size *= 3


def _with_results(
    messages: Sequence[Numbered], change: Callable[[Fields], Fields]
) -> list[Numbered]:
    """Change the messages that hold a memory tool's result."""
    return [(serial, change(one) if quoting.quotes(one) else one) for serial, one in messages]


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
