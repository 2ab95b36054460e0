"""Reads the labelled chats that `README.md` describes. Run on files, it checks them."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from afterword.reader.labels import FLAGS, KINDS, SIDES, STANCES, TRAITS

_MARK = re.compile(r"\[\[([a-z ]+)\|(.*?)\]\](?!\])", re.S)
_SUBJECT = re.compile(r"\{\{(.*?)\}\}", re.S)


@dataclass(frozen=True, slots=True)
class Mark:
    start: int
    stop: int
    labels: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    text: str
    labels: tuple[str, ...] = ()
    marks: tuple[Mark, ...] = ()
    subject: tuple[tuple[int, int], ...] = ()


def threads_in(file: Path) -> Iterator[list[Message]]:
    for thread in re.split(r"^###[ \t]*\n", file.read_text("utf-8"), flags=re.M):
        _, *parts = re.split(r"^@(user|assistant)\b(.*)\n", thread, flags=re.M)
        try:
            if found := [_message(*parts[at : at + 3]) for at in range(0, len(parts), 3)]:
                yield found
        except ValueError as error:
            raise ValueError(f"{file}: {error}, in the thread\n{thread[:600]}") from None


def _message(role: str, header: str, body: str) -> Message:
    if role == "assistant":
        return Message(role, body.strip())
    labels = _checked(header, KINDS, [*TRAITS, *SIDES])
    text, marks, subject = "", [], []
    pieces = _MARK.split(body.strip())
    # The pieces are plain text, a mark's labels, that mark's text, and so on.
    for at, piece in enumerate(pieces):
        if at % 3 == 1:
            continue
        named = pieces[at - 1] if at % 3 else ""
        start = len(text)
        parts = _SUBJECT.split(piece) if labels[0] in ("course", "mentions", "forget") else [piece]
        for place, part in enumerate(parts):
            subject += [(len(text), len(text) + len(part))] if place % 2 else []
            text += part
        if named:
            marks.append(Mark(start, len(text), _checked(named, STANCES, [*SIDES, *FLAGS])))
            if marks[-1].labels[0] == "own" and not set(marks[-1].labels) & set(SIDES):
                raise ValueError(f"“{piece[:40]}” has no side")
    if not text or re.search(r"\[\[[a-z ]+\|", text):
        raise ValueError("a message is empty, or a mark is nested or not closed")
    return Message(role, text, labels, tuple(marks), tuple(subject))


def _checked(named: str, first: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    labels = tuple(named.split())
    if not labels or labels[0] not in first or not set(labels[1:]) <= set(others):
        raise ValueError(f"unknown labels in “{named.strip()}”")
    return labels


if __name__ == "__main__":
    threads = [one for name in sys.argv[1:] for one in threads_in(Path(name))]
    said = [one for thread in threads for one in thread if one.role == "user"]
    print(len(threads), "threads,", len(said), "user messages")
    print("messages:", Counter(label for one in said for label in one.labels).most_common())
    marks = (mark for one in said for mark in one.marks)
    print("marks:", Counter(label for one in marks for label in one.labels).most_common())
