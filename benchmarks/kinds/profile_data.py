"""Fills scopes for the profile's benchmarks, by the methods in docs/benchmarks.md."""

import json
import lzma
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from afterword import Scope
from benchmarks import datasets

FOLDER = Path(__file__).parent


def days_ago(days: float) -> datetime:
    return datetime.now(UTC) - timedelta(days=days)


def chatter(data: Path) -> list[tuple[float, list[dict[str, Any]]]]:
    """The first LongMemEval haystack's threads, each with its age in days."""
    threads = next(datasets.longmemeval(data)).threads.values()
    return [(110 - 2 * place, messages) for place, messages in enumerate(threads)]


def fill(scope: Scope, threads: list[tuple[float, list[dict[str, Any]]]]) -> None:
    """Add the threads, oldest first."""
    for place, (age, messages) in enumerate(sorted(threads, key=lambda one: -one[0])):
        dated = [
            {**one, "id": str(number), "at": days_ago(age)} for number, one in enumerate(messages)
        ]
        scope.thread(f"t{place}").add(dated)


def each_line(file: Path) -> Iterator[dict[str, Any]]:
    with (lzma.open if file.suffix == ".xz" else open)(file, "rt", encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def lines_of(file: Path) -> list[dict[str, Any]]:
    return list(each_line(file))


def spaced(text: str) -> str:
    return " ".join(text.split())
