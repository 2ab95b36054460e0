"""Prints results. Remembered text is always shown as text, never as markup or control codes."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from typer import Option

from afterword import Forgotten, Imported, Stats
from afterword.base import paths
from afterword.base.serialization import json_text, to_jsonable

Row = Sequence[object]

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass
class Output:
    """Prints a command's result: its value with --json, and otherwise the text given with it."""

    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False

    def lines(self, value: object, *lines: str) -> None:
        if self.as_json:
            print_json(value)
        else:
            say("\n".join(lines))

    def table(
        self, value: object, headings: Sequence[str], rows: Iterable[Row], empty: str
    ) -> None:
        if self.as_json:
            print_json(value)
        else:
            table(headings, rows, empty)


def inert(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    print(inert(text))


def notice(text: str) -> None:
    print(inert(text), file=sys.stderr)


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(self.format(record))


def show_log(level: str) -> None:
    """Print Afterword's log from this level up, each line with its time and level."""
    handler, log = Notices(), logging.getLogger("afterword")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(level.upper())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def amount(held: Forgotten | Stats) -> str:
    return f"{counted(held.facts, 'fact')} and {counted(held.messages, 'message')}"


def other_kinds(result: Imported | Forgotten, unit: str) -> Iterator[str]:
    """Count what there is besides facts and messages. Instructions are counted in `unit`."""
    if result.episodes or result.instructions:
        instructions = f"{counted(result.instructions, unit)} of instructions"
        yield f"Also {counted(result.episodes, 'episode')} and {instructions}."
    if result.items or result.checkpoints:
        checkpoints = counted(result.checkpoints, "checkpoint")
        yield f"Also {counted(result.items, 'item')} and {checkpoints}."


def path(labels: paths.Labels) -> str:
    return paths.to_path(labels) or "/"


def cited(thread: str, message: str, quote: str | None) -> str:
    return f"from {thread}, message {message}" + (f': "{quote}"' if quote else "")


def remarks(record: Any) -> str:
    """Describe a fact, a version or a hit apart from its text, as by its status and dates."""
    from afterword.recall.packing import notes

    found = notes(getattr(record, "status", None), record.valid_from, record.valid_until)
    found += [name for name in ("pinned", "proposed") if getattr(record, name, False)]
    links = ("key", "replaces", "perhaps_replaces", "perhaps_replaced_by")
    found += [
        f"{name.replace('_', ' ')} {value}"
        for name in links
        if (value := getattr(record, name, None))
    ]
    return f" ({', '.join(found)})" if found else ""


def described(record: Any) -> str:
    return f"{record.text}{remarks(record)}"


def print_json(value: object) -> None:
    use_utf8()
    print(json_text(to_jsonable(value), indent=2))


def use_utf8() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return "" if value is None else inert(str(value))


def table(headings: Sequence[str], rows: Iterable[Row], empty: str) -> None:
    """Print a table whose last column takes the remaining width, or else the notice `empty`."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[_cell(value) for value in row] for row in rows]
    if not cells:
        notice(empty)
        return
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, heading in enumerate(headings, 1):
        widest = max(cell_len(line) for row in cells for line in row[place - 1].split("\n"))
        narrow = place < len(headings) and widest <= 18
        shown.add_column(heading, no_wrap=narrow, overflow="fold")
    for row in cells:
        shown.add_row(*map(Text, row))
    # In a pipe, lines stay whole so that they can be searched.
    Console(width=None if sys.stdout.isatty() else 400).print(shown)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress, TaskID

    bars = Progress(
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        redirect_stdout=False,
    )
    tasks: dict[str, TaskID] = {}

    def advance(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage.capitalize())
        bars.update(tasks[stage], completed=done, total=total)

    with bars:
        yield advance
