"""Reads the public data sets into one form. Answers and categories never reach the product."""

import argparse
import json
import lzma
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

Threads = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Question:
    text: str
    at: datetime | None
    # Message ids for LoCoMo and BEAM, and names of threads for LongMemEval.
    evidence: frozenset[str]
    # What BEAM says that the question tests. It only groups the results.
    ability: str = ""
    # For LongMemEval, the sentence of each evidence turn that is most like the answer.
    sentences: tuple[str, ...] = ()
    # The right answer, which only a judge reads.
    answer: str = ""


@dataclass(frozen=True)
class Sample:
    """What goes into one scope, and what is asked of it."""

    name: str
    threads: Threads
    questions: list[Question]


def arguments(description: str | None, *, database: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    folder = os.environ.get("AFTERWORD_DATA")
    parser.add_argument(
        "--data",
        type=Path,
        default=folder,
        required=folder is None,
        help="the folder of data sets (or AFTERWORD_DATA); docs/benchmarks.md gives its layout",
    )
    if database:
        parser.add_argument(
            "--db",
            default=":memory:",
            help="a database to fill; a second run on the same one does not encode again",
        )
    return parser


def locomo(data: Path) -> list[Sample]:
    samples = json.loads((data / "locomo" / "locomo10.json").read_text(encoding="utf-8"))
    return [_conversation(f"locomo-{place}", sample) for place, sample in enumerate(samples, 1)]


def _conversation(name: str, sample: dict[str, Any]) -> Sample:
    threads: Threads = {}
    for session, turns in sample["conversation"].items():
        if re.fullmatch(r"session_\d+", session):
            said = sample["conversation"][f"{session}_date_time"]
            at = datetime.strptime(said, "%I:%M %p on %d %B, %Y")
            threads[session] = [_turn(turn, at) for turn in turns]
    ids = {message["id"] for messages in threads.values() for message in messages}
    questions = []
    for entry in sample["qa"]:
        evidence = ids.intersection(re.findall(r"D\d+:\d+", " ".join(entry.get("evidence", []))))
        if entry["category"] <= 4 and evidence:
            answer = str(entry["answer"])
            questions.append(Question(entry["question"], None, frozenset(evidence), answer=answer))
    return Sample(name, threads, questions)


def _turn(turn: dict[str, Any], at: datetime) -> dict[str, Any]:
    photo = f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
    content = turn["text"] + photo
    return {
        "role": "user",
        "name": turn["speaker"],
        "id": turn["dia_id"],
        "at": at,
        "content": content,
    }


def longmemeval(data: Path, *, skipped: bool = False) -> Iterator[Sample]:
    with lzma.open(data / "longmemeval" / "dev.jsonl.xz", "rt", encoding="utf-8") as lines:
        for entry in map(json.loads, lines):
            if entry["question_id"].endswith("_abs") == skipped:
                yield _haystack(entry)


def _haystack(entry: dict[str, Any]) -> Sample:
    def moment(text: str) -> datetime:
        return datetime.strptime(re.sub(r" \(\w+\)", "", text), "%Y/%m/%d %H:%M")

    threads: Threads = {}
    evidence = set()
    sessions = zip(
        entry["haystack_session_ids"],
        entry["haystack_dates"],
        entry["haystack_sessions"],
        strict=True,
    )
    # Threads are named by position, because the data's own ids give the answer away.
    for place, (session, said, turns) in enumerate(sessions):
        threads[f"t{place}"] = [
            {
                "role": turn["role"],
                "content": turn["content"],
                "id": str(number),
                "at": moment(said),
            }
            for number, turn in enumerate(turns)
        ]
        if session in entry["answer_session_ids"]:
            evidence.add(f"t{place}")
    sentences = tuple(
        _likest(turn["content"], entry["question"], str(entry["answer"]))
        for turns in entry["haystack_sessions"]
        for turn in turns
        if turn.get("has_answer")
    )
    asked = moment(entry["question_date"])
    question = Question(
        entry["question"],
        asked,
        frozenset(evidence),
        sentences=sentences,
        answer=str(entry["answer"]),
    )
    return Sample(f"longmemeval-{entry['question_id']}", threads, [question])


def _likest(text: str, question: str, answer: str) -> str:
    def words(of: str) -> set[str]:
        return set(re.findall(r"\w{4,}|\d+", of.lower()))

    def likeness(sentence: str) -> int:
        return 2 * len(words(sentence) & words(answer)) + len(words(sentence) & words(question))

    return " ".join(max(re.split(r"(?<=[.!?])\s+|\n", text), key=likeness).split())


def beam(data: Path) -> list[Sample]:
    with lzma.open(data / "beam" / "dev.jsonl.xz", "rt", encoding="utf-8") as lines:
        return [_beam_chat(json.loads(line)) for line in lines]


def _beam_chat(entry: dict[str, Any]) -> Sample:
    days = [datetime.strptime(thread["day"], "%B-%d-%Y") for thread in entry["threads"]]
    threads: Threads = {
        f"t{place}": [{**message, "at": day} for message in thread["messages"]]
        for place, (thread, day) in enumerate(zip(entry["threads"], days, strict=True))
    }
    asked = max(days) + timedelta(days=1)
    questions = [
        Question(one["question"], asked, frozenset(one["evidence"]), one["ability"])
        for one in entry["questions"]
    ]
    return Sample(f"beam-{entry['chat']}", threads, questions)
