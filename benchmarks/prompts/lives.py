"""Fills a scope with an invented life, and judges what a request is then sent."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from afterword import Scope
from benchmarks.kinds import profile_data

Life = dict[str, Any]
Threads = list[tuple[float, list[dict[str, Any]]]]


def read(file: Path) -> Life:
    return dict(json.loads(file.read_text(encoding="utf-8")))


def threads_of(life: Life) -> Threads:
    return [
        (
            thread["days_ago"],
            [
                {"role": role, "content": text}
                for pair in thread["exchanges"]
                for role, text in zip(("user", "assistant"), pair, strict=True)
            ],
        )
        for thread in life["threads"]
    ]


def sessions(data: Path) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield each of LongMemEval's distinct threads with its id."""
    seen = set()
    for entry in profile_data.each_line(data / "longmemeval" / "dev.jsonl.xz"):
        for id, turns in zip(
            entry["haystack_session_ids"], entry["haystack_sessions"], strict=True
        ):
            if id not in seen and turns:
                seen.add(id)
                yield id, [{"role": one["role"], "content": one["content"]} for one in turns]


def errands(data: Path) -> Threads:
    """The first 40 ShareGPT and UltraChat threads, among which the changing life lies."""
    real = (turns for id, turns in sessions(data) if id.startswith(("sharegpt", "ultrachat")))
    return [(158 - 4 * place, turns) for place, turns in enumerate(islice(real, 40))]


def added(scope: Scope, turns: list[str], **options: Any) -> str:
    """Return what `context` adds for the last turn of a new thread, whose replies say nothing."""
    thread = scope.thread("request")
    for turn in turns[:-1]:
        thread.add(turn)
        thread.context(**options)
        thread.add(("assistant", "Noted."))
    thread.add(turns[-1])
    sent = [one["content"] for one in thread.context(**options)]
    thread.delete()
    return "\n".join(text for text in sent if text not in (*turns, "Noted."))


def faults(life: Life, request: dict[str, Any], prompt: str) -> list[str]:
    """List what a prompt lacks, and what it should not hold."""
    found = [f"lacks {one!r}" for one in request["needs"] if one not in prompt]
    for first, *others in (*life.get("changes", ()), *life.get("framed", ())):
        if first in prompt and not any(one in prompt for one in others):
            found.append(f"has {first!r} without {others[0]!r}")
    unwanted = [*life.get("never", ())]
    unwanted += life.get("private", ()) if request["kind"] == "impersonal" else ()
    return found + [f"has {one!r}" for one in unwanted if one in prompt]
