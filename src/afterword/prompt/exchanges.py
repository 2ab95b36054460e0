"""Reads a coding agent's exchange for what lasts: the request, what worked, and the answer."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from afterword.base import message_formats
from afterword.base.language.claims import content
from afterword.kinds.profile import topics
from afterword.operations.context import parsing
from afterword.operations.removal.replies import is_answer
from afterword.operations.runs import lessons
from afterword.reader.labels import Flag
from afterword.records import Hit
from afterword.storage import addresses
from afterword.storage.rows import MessageRow, StatementRow
from afterword.storage.tables import statements, threads
from afterword.storage.transaction import Transaction

_LONGEST_TURN, _MOST_COMMANDS = 400, 3


@dataclass(frozen=True, slots=True)
class Said:
    serial: int
    hit: Hit


@dataclass(frozen=True, slots=True)
class Exchange:
    # What the reader made of the request.
    read: StatementRow
    request: Said
    # The agent's last words before the user spoke again. What it says between calls is narration.
    answer: Said | None
    rows: Sequence[MessageRow]

    def chance(self, *names: Flag) -> float:
        chances = topics.unpacked(self.read.chances)
        return max(chances.get(name, 0) for name in names)

    @property
    def news(self) -> int:
        """How many words the answer adds to the request, but for numbers, hashes and versions."""
        words = self.answer.hit.text.split() if self.answer else []
        plain = " ".join(one for one in words if not any(map(str.isdigit, one)))
        return len(content(plain) - content(self.request.hit.text))

    def commands(self, transaction: Transaction) -> list[Said]:
        """Return the commands that worked where others had failed."""
        turns = parsing.turns([(row.serial, json.loads(row.body)) for row in self.rows])
        mended = (one for one in lessons.retries(turns) if not one.last.failed)
        made = {one.serial: one for retry in mended for one in (*retry.between, retry.last)}
        serials = {serial for serial, one in made.items() if '"command"' in one.arguments}
        rows = [row for row in self.rows if row.serial in serials][-_MOST_COMMANDS:]
        found = (_said(transaction, row) for row in rows)
        return [replace(one, hit=replace(one.hit, text=_command(one.hit.text))) for one in found]


def around(transaction: Transaction, serial: int) -> Exchange | None:
    """Read the exchange that a message is in, unless its request is withheld."""
    earlier = islice(threads.backwards_from(transaction, serial + 1), _LONGEST_TURN)
    asked = next((row for row in earlier if _voice(row) in ("user", "system")), None)
    return asked and _from(transaction, asked)


def following(transaction: Transaction, exchange: Exchange) -> Exchange | None:
    last = addresses.thread_serials(exchange.rows[0].thread)[1]
    later = islice(threads.between(transaction, exchange.rows[-1].serial + 1, last), _LONGEST_TURN)
    asked = next((row for row in later if _voice(row) == "user"), None)
    return asked and _from(transaction, asked)


def backwards(transaction: Transaction, serials: Sequence[int]) -> Iterator[Exchange]:
    """Yield a conversation's exchanges from its end, without commands that only the client ran."""
    for row in statements.latest_wholes(transaction, min(serials), max(serials), 12)[::-1]:
        found = around(transaction, row.serial)
        if found and (len(found.rows) > 1 or not found.request.hit.text.startswith(("/", "!"))):
            yield found


def _from(transaction: Transaction, asked: MessageRow) -> Exchange | None:
    if (read := statements.wholes(transaction, [asked.serial]).get(asked.serial)) is None:
        return None
    later = threads.earliest(transaction, asked.thread, _LONGEST_TURN, asked.serial)
    steps = list(takewhile(lambda row: _voice(row) not in ("user", "system"), later))
    shown, answer = threads.not_withheld(transaction, steps), None
    if steps and steps[-1] in shown and is_answer(json.loads(steps[-1].body)):
        answer = _said(transaction, steps[-1])
    return Exchange(read, _said(transaction, asked), answer, [asked, *shown])


def _voice(row: MessageRow) -> str:
    return message_formats.view(json.loads(row.body)).voice


def _said(transaction: Transaction, row: MessageRow) -> Said:
    view = message_formats.view(json.loads(row.body))
    hit = Hit(
        kind="message",
        id=row.id,
        text=view.text,
        at=row.at.astimezone(transaction.zone),
        score=0.0,
        scope=transaction.key.labels,
        thread=row.thread_name,
        role=view.voice,
        name=view.name,
    )
    return Said(row.serial, hit)


def _command(call: str) -> str:
    """Return the command in the text of a call, such as `Bash({"command": "make"})`."""
    try:
        return str(json.loads(call[call.index("({") + 1 : -1], strict=False)["command"])
    except (ValueError, KeyError):
        return call
