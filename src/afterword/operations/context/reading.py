"""Reads only as much of a thread's two ends as a context can use."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile

from afterword.base import message_formats
from afterword.kinds.threads import quoting
from afterword.operations.context import formats
from afterword.operations.context.blocks import Block
from afterword.operations.context.dialects import Format
from afterword.operations.context.parsing import turns
from afterword.operations.context.turns import Turn
from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.rows import MessageRow
from afterword.storage.tables import threads
from afterword.storage.transaction import Transaction

Enough = Callable[[Sequence[Turn]], bool]

_FIRST_PAGE = 32
_MOST_OPENING_SYSTEM_MESSAGES = 16


@dataclass(frozen=True, slots=True)
class Ends:
    system: str
    turns: list[Turn]
    # Whether `turns` reach back to the thread's beginning.
    whole: bool
    # The blocks of `system`, if it has more than words, such as a mark for a prompt cache.
    system_blocks: Sequence[Block] = ()


def read(
    transaction: Transaction, thread: int, format: Format, enough: Enough, skip: Sequence[Stretch]
) -> Ends:
    """Read a thread's log, as far as the format can carry it, but for the stretches to `skip`."""

    def turns_of(rows: Sequence[MessageRow]) -> list[Turn]:
        found = turns([(row.serial, json.loads(row.body)) for row in rows])
        return [formats.carried(turn, format) for turn in found]

    opening = threads.earliest(transaction, thread, _MOST_OPENING_SYSTEM_MESSAGES)
    views = (message_formats.view(json.loads(row.body)) for row in opening)
    texts = [one.text for one in takewhile(lambda one: one.role == "system", views)]
    prompts, system = opening[: len(texts)], "\n\n".join(texts)
    blocks = [block for turn in turns_of(prompts) for block in turn.blocks]
    is_marked = any(
        isinstance(one.raw, dict) and one.raw.keys() - {"type", "text"} for one in blocks
    )
    blocks = blocks if is_marked else []
    start, stop = addresses.thread_serials(thread)
    parts, wanted = [(prompts[-1].serial + 1 if prompts else start, stop)], _FIRST_PAGE
    parts = addresses.without(parts, skip) if skip else parts
    while True:
        rows: list[MessageRow] = []
        for first, last in reversed(parts):
            if len(rows) < wanted:
                rows[:0] = threads.latest_between(transaction, first, last, wanted - len(rows))
        found = turns_of(quoting.shown(transaction, rows))
        if len(rows) < wanted:
            return Ends(system, found, whole=True, system_blocks=blocks)
        # The page may begin in the middle of an exchange.
        found = list(dropwhile(lambda one: one.role != "user", found))
        if found and enough(found):
            return Ends(system, found, whole=False, system_blocks=blocks)
        wanted *= 3
