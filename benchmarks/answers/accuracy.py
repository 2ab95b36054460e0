"""How often a chat model answers rightly from the default context, and with no memory.

A second model judges each answer. Answers and verdicts are kept in a file as they come, so a run
that is started again makes only the calls that are missing.
"""

import argparse
import json
import math
import random
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from pathlib import Path
from statistics import mean
from typing import Any

from afterword import AfterwordError, Memory, ModelError, Scope
from afterword.base.language.tokens import count_tokens
from afterword.models.answers import without_thoughts
from afterword.models.chat import ChatModel, object_schema
from afterword.models.chat_names import open_with_langchain
from benchmarks import corpus, datasets
from benchmarks.answers.cases import SETS, Case

SYSTEMS = ("afterword", "no memory")
_ASSISTANT = "You are a personal assistant. Answer in at most three sentences. Today is {:%A %F}."
_JUDGE = """You mark an assistant's answer against a reference, which is either the right answer \
or a description of it. First note in a few words what the answer gives. It is right if it gives \
what the reference does, in any wording. It is wrong if it gives something else, only a part, or \
says that it does not know."""
_OPENING = b'{"key": '
_VERDICT = object_schema("verdict", gives={"type": "string"}, is_right={"type": "boolean"})


class Results:
    """What the models have said so far, as one JSON object a line."""

    def __init__(self, file: Path) -> None:
        self._file = file
        *whole, rest = (file.read_bytes() if file.exists() else b"").split(b"\n")
        try:
            self.known = {tuple(one["key"]): one for one in map(json.loads, whole)}
            if rest[: len(_OPENING)] != _OPENING[: len(rest)]:
                raise ValueError("its last line is none of them")
        except (ValueError, KeyError, TypeError) as error:
            raise SystemExit(f"{file} is not a file of this benchmark's results: {error}") from None
        self._cut_short = len(rest)

    def prepare(self) -> None:
        """See that the file can be written, and drop a last line that a kill cut short."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("ab") as file:
            file.truncate(file.tell() - self._cut_short)

    def add(self, key: tuple[str, ...], **fields: Any) -> None:
        self.known[key] = {"key": key, **fields}
        with self._file.open("a", encoding="utf-8") as file:
            print(json.dumps(self.known[key]), file=file)


def chosen(cases: list[Case], size: int | None) -> list[Case]:
    """Draw the same sample in every run. A larger one holds each smaller one."""
    drawn = random.Random(0).sample(cases, len(cases))[:size]
    return sorted(drawn, key=lambda one: one.history)


def prompt(case: Case, scope: Scope | None) -> list[dict[str, Any]]:
    """Build the messages for a case's last turn. The replies to earlier turns say nothing."""
    system = _ASSISTANT.format(case.at or datetime.now().astimezone())
    said = [
        {"role": role, "content": text}
        for turn in case.turns
        for role, text in (("user", turn), ("assistant", "Noted."))
    ][:-1]
    if scope is None:
        return [{"role": "system", "content": system}, *said]
    thread = scope.thread("request")
    for one in said:
        thread.add({**one, "at": case.at} if case.at else one)
        if one["role"] == "user":
            sent = thread.context(system=system, at=case.at)
    thread.delete()
    return sent


def prompts(cases: list[Case], system: str) -> Iterator[tuple[Case, list[dict[str, Any]]]]:
    if system == "no memory" or not cases:
        yield from ((case, prompt(case, None)) for case in cases)
        return
    encoder = corpus.StoringEncoder()
    for _, group in groupby(cases, lambda one: one.history):
        same = list(group)
        with Memory(":memory:", encoder=encoder) as memory:
            scope = same[0].fill(memory)
            built = [(case, prompt(case, scope)) for case in same]
        yield from built


def answer(name: str, system: str, cases: list[Case], results: Results) -> None:
    if not (missing := [one for one in cases if (name, system, one.id) not in results.known]):
        return
    model = open_with_langchain(name)
    for case, messages in prompts(missing, system):
        try:
            reply = model.invoke(messages)
        except Exception as error:
            raise ModelError(f"The model {name} failed: {type(error).__name__}: {error}") from error
        # What a model only thought of must not count as its answer.
        text = without_thoughts(reply.text)
        estimate = sum(count_tokens(one["content"]) for one in messages)
        tokens = (reply.usage_metadata or {}).get("input_tokens") or estimate
        results.add((name, system, case.id), answer=text, tokens=tokens)
        print(f"{case.id}, {system}: {' '.join(text.split())[:100]}", flush=True)


def judge(model: ChatModel, case: Case, key: tuple[str, ...], results: Results) -> None:
    """Have an answer judged. The judge is not told which system gave it."""
    asked = "\n".join(case.turns)
    text = (
        f"Request: {asked}\n\nReference: {case.reference}\n\nAnswer: {results.known[key]['answer']}"
    )
    verdict = model.ask([("system", _JUDGE), ("user", text)], _VERDICT, lambda *_: None)
    if not isinstance(verdict.get("is_right"), bool):
        raise ModelError(f"The judge gave no verdict on {case.id}: {verdict}")
    results.add(
        (*key, model.name), is_right=verdict["is_right"], shown=text, gives=verdict.get("gives")
    )


def wilson(right: int, count: int) -> tuple[float, float]:
    """Return the 95% interval of a share."""
    z = 1.96
    middle = (right + z**2 / 2) / (count + z**2)
    half = z * math.sqrt(right * (count - right) / count + z**2 / 4) / (count + z**2)
    return max(middle - half, 0), min(middle + half, 1)


def report(options: argparse.Namespace, sets: dict[str, list[Case]], results: Results) -> None:
    print(f"\n{options.model}, judged by {options.judge}")
    for name, cases in sets.items():
        for system in SYSTEMS:
            keys = [(options.model, system, one.id) for one in cases]
            right = sum(results.known[*key, options.judge]["is_right"] for key in keys)
            tokens = mean(results.known[key]["tokens"] for key in keys)
            low, high = wilson(right, len(keys))
            print(
                f"{name:12} {system:10} {right} of {len(keys)} right ({right / len(keys):.0%};"
                f" 95% between {low:.0%} and {high:.0%}), {tokens:,.0f} tokens a prompt"
            )
            if empty := sum(not results.known[key]["answer"].strip() for key in keys):
                print(f"  {empty} of these answers were empty, perhaps for a limit on their length")


def arguments() -> argparse.Namespace:
    parser = datasets.arguments(__doc__, database=False)
    parser.add_argument("--model", required=True, help="the one that answers, as provider:name")
    parser.add_argument("--judge", required=True, help="the one that judges, as provider:name")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--sample", type=int, help="this many questions of each set, not all")
    parser.add_argument(
        "--results",
        type=Path,
        default=corpus.CACHE / "answers.jsonl",
        help="the file to resume from; name a new one after changing Afterword",
    )
    parser.add_argument("--yes", action="store_true", help="start without asking")
    options = parser.parse_args()
    if options.sample is not None and options.sample < 1:
        parser.error("--sample must be at least 1")
    return options


def is_confirmed() -> bool:
    try:
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    except (EOFError, OSError, RuntimeError):  # The input is empty, unreadable or closed.
        raise SystemExit("\nThere is no terminal to answer in. Add --yes to start.") from None


def run(options: argparse.Namespace) -> None:
    sets = {name: chosen(list(SETS[name](options.data)), options.sample) for name in options.sets}
    cases, results = [one for each in sets.values() for one in each], Results(options.results)
    keys = {(options.model, system, one.id): one for one in cases for system in SYSTEMS}
    unanswered = [key for key in keys if key not in results.known]
    unjudged = [key for key in keys if (*key, options.judge) not in results.known]
    with_memory = sum(system == "afterword" for _, system, _ in unanswered)
    print(
        f"This takes {len(unanswered)} calls to {options.model}, {with_memory} of them with up to"
        f" 4,000 tokens of context, and {len(unjudged)} short calls to {options.judge}."
    )
    if (unanswered or unjudged) and not (options.yes or is_confirmed()):
        return
    try:
        judging = ChatModel(options.judge)
        if unjudged:  # A judge that cannot be set up should fail before any answer is paid for.
            judging.load()
        results.prepare()
        # A judge that the server refuses should cost one answer, and not all of them.
        for key in unjudged[:1]:
            answer(options.model, key[1], [keys[key]], results)
            judge(judging, keys[key], key, results)
        for system in SYSTEMS:
            answer(options.model, system, cases, results)
        for key in unjudged[1:]:
            judge(judging, keys[key], key, results)
    except (AfterwordError, KeyboardInterrupt) as error:
        cause = str(error) or "Interrupted."
        raise SystemExit(
            f"{cause}\nRun the same command to resume from {options.results}."
        ) from None
    report(options, sets, results)


def main() -> None:
    try:
        run(arguments())
    except OSError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
