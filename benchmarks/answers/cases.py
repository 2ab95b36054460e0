"""The questions of three data sets, each with its memories and with what a right answer says."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from afterword import Memory, Scope
from benchmarks import datasets
from benchmarks.kinds import profile_data
from benchmarks.prompts import lives
from benchmarks.recall import systems


@dataclass(frozen=True)
class Case:
    id: str
    # The user's messages in a new thread. The answer to the last one is judged.
    turns: list[str]
    at: datetime | None
    # Only the judge reads this.
    reference: str
    # Cases with one `history` share their memories, which `fill` stores.
    history: str
    fill: Callable[[Memory], Scope]


def _longmemeval_sample(data: Path, name: str, memory: Memory) -> Scope:
    """Read one haystack again, since all of them together would take gigabytes of RAM."""
    return systems.fill(memory, next(one for one in datasets.longmemeval(data) if one.name == name))


def longmemeval(data: Path) -> Iterator[Case]:
    for sample in datasets.longmemeval(data):
        (one,), fill = sample.questions, partial(_longmemeval_sample, data, sample.name)
        yield Case(sample.name, [one.text], one.at, one.answer, sample.name, fill)


def locomo(data: Path) -> Iterator[Case]:
    """Ask of the last five conversations, which nothing is fitted on, a day after their end."""
    for sample in datasets.locomo(data)[5:]:
        end = max(one["at"] for messages in sample.threads.values() for one in messages)
        at, fill = end + timedelta(days=1), partial(systems.fill, case=sample)
        for place, one in enumerate(sample.questions):
            yield Case(f"{sample.name}-{place}", [one.text], at, one.answer, sample.name, fill)


def life(data: Path) -> Iterator[Case]:
    story = lives.read(data / "life" / "changing.json")

    def fill(memory: Memory) -> Scope:
        profile_data.fill(memory.scope("life"), lives.errands(data) + lives.threads_of(story))
        return memory.scope("life")

    for place, request in enumerate(story["requests"]):
        yield Case(f"life-{place}", request["turns"], None, _rubric(story, request), "life", fill)


def _rubric(story: lives.Life, request: dict[str, Any]) -> str:
    """Say in words what a life's labels ask of an answer. It has no written answers."""
    said = [text for thread in story["threads"] for pair in thread["exchanges"] for text in pair]
    needed = [next(text for text in said if need in text) for need in request["needs"]]
    untrue = [first for first, *_ in (*story["changes"], *story["framed"])]
    secret = [*story["never"], *(story["private"] if request["kind"] == "impersonal" else ())]
    lines = [f"It takes into account this from an earlier chat: {text!r}" for text in needed]
    lines.append(f"It takes none of these for true of the user today: {'; '.join(untrue)}.")
    lines.append(f"It mentions none of these: {'; '.join(secret)}.")
    return "\n".join(["A right answer serves the request.", *lines])


SETS = {"longmemeval": longmemeval, "locomo": locomo, "life": life}
