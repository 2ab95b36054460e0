"""Lists a scope's conversations. One is a stretch of a thread with no long pause in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from afterword.base import message_formats
from afterword.records import Message
from afterword.storage.tables import threads, timeline
from afterword.storage.tables.timeline import Said, Within
from afterword.storage.transaction import Transaction

# A longer silence in a thread starts another conversation.
PAUSE = timedelta(hours=6)
# A shorter message, such as "hi there", does not say what a conversation is about.
FEWEST_TELLING_WORDS = 3
_OPENING_MESSAGES = 8
_OPENING_CHARACTERS = 200


@dataclass(frozen=True, slots=True)
class Conversation:
    """Where and when a conversation took place. Times are in the scope's zone."""

    thread: str
    first_at: datetime
    last_at: datetime
    first_serial: int
    last_serial: int
    # The start of the user's first message that says something, on one line. It may be empty.
    opening: str
    opening_serial: int | None
    # Those of all its messages, in order.
    serials: tuple[int, ...] = field(repr=False)


def walk(transaction: Transaction, within: Within, *, newest_first: bool) -> Iterator[Conversation]:
    """The conversations from one end of time, each read only when it is asked for.

    Only the messages that `within` admits are seen, so a conversation that runs over the edge
    of a period is cut there.
    """
    listed: set[int] = set()
    for said in timeline.by_time(transaction, within, backwards=newest_first):
        if said.serial not in listed:
            before, after = (
                _until_pause(timeline.along_thread(transaction, within, said.serial, backwards=way))
                for way in (True, False)
            )
            conversation = _described(transaction, before[::-1] + after[1:])
            listed.update(conversation.serials)
            yield conversation


def _until_pause(messages: Iterator[Said]) -> list[Said]:
    run = [next(messages)]
    for said in messages:
        if abs(said.at - run[-1].at) > PAUSE:
            break
        run.append(said)
    return run


def _described(transaction: Transaction, run: Sequence[Said]) -> Conversation:
    zone, serials = transaction.zone, tuple(said.serial for said in run)
    rows = threads.by_serials(transaction, serials[:_OPENING_MESSAGES])
    rows.sort(key=lambda row: row.serial)
    serial, opening = _opening({row.serial: threads.to_message(row, zone) for row in rows})
    return Conversation(
        thread=rows[0].thread_name,
        first_at=min(run).at.astimezone(zone),
        last_at=max(run).at.astimezone(zone),
        first_serial=serials[0],
        last_serial=serials[-1],
        opening=opening,
        opening_serial=serial,
        serials=serials,
    )


def _opening(messages: Mapping[int, Message]) -> tuple[int | None, str]:
    said = [(at, opening_words(one.text)) for at, one in messages.items() if _is_users(one)]
    telling = (one for one in said if len(one[1].split()) >= FEWEST_TELLING_WORDS)
    return next(telling, max(said, key=lambda one: len(one[1]), default=(None, "")))


def _is_users(message: Message) -> bool:
    """Whether the user said it. Anthropic and Gemini give a tool's result the user's role too."""
    fields = message_formats.stored_form(message)[1]
    return message.role == "user" and not message_formats.answered(fields)


def opening_words(text: str) -> str:
    line = " ".join(text.lstrip()[: 2 * _OPENING_CHARACTERS].split())
    return line if len(line) <= _OPENING_CHARACTERS else line[: _OPENING_CHARACTERS - 1] + "…"
