"""Whether questions in one language find memories in another, and what the floor drops there.

`languages.tsv` was written for this project and is model-labelled. Each question follows the memory
that answers it. The odd ones are for tuning and the even ones for reporting; all memories are stored.
"""

import argparse
import csv
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from afterword import Memory, Scope

FILE = Path(__file__).with_suffix(".tsv")
OTHERS = ("de", "es", "zh")
# The language of the question, and that of the memories.
DIRECTIONS = [
    ("en", "en"),
    *((one, "en") for one in OTHERS),
    *(("en", one) for one in OTHERS),
    *((one, one) for one in OTHERS),
]


@dataclass(frozen=True)
class Rates:
    """Percentages of the questions."""

    first: float
    in_five: float
    in_context: float
    lost_to_floor: float
    unrelated_empty: float


def texts(kind: str, language: str) -> list[str]:
    with FILE.open(encoding="utf-8", newline="") as file:
        return [
            row[language] for row in csv.DictReader(file, delimiter="\t") if row["kind"] == kind
        ]


def fill(memory: Memory, language: str) -> Scope:
    """Store each text as a conversation of its own, so that no neighbour gives it away."""
    scope = memory.scope("languages", language)
    for number, text in enumerate(texts("memory", language) + texts("distractor", language)):
        scope.thread(f"t{number}").add({"role": "user", "content": text, "id": "said"})
    return scope


def measure(scope: Scope, asked: str, stored: str, *, tuning: bool = False) -> Rates:
    half = slice(0 if tuning else 1, None, 2)
    outcomes = []
    for question, wanted in list(
        zip(texts("question", asked), texts("memory", stored), strict=True)
    )[half]:
        kept, every = (
            [hit.text for hit in scope.recall(question, limit=5, floor=on)] for on in (True, False)
        )
        sent = _context(scope, question)
        is_lost = wanted in every and wanted not in kept
        outcomes.append((wanted in kept[:1], wanted in kept, wanted in sent, is_lost))
    empty = [not scope.recall(question) for question in texts("unrelated", asked)[half]]
    return Rates(*(100 * mean(column) for column in (*zip(*outcomes, strict=True), empty)))


def _context(scope: Scope, question: str) -> str:
    thread = scope.thread("asking")
    thread.add(question)
    try:
        return "\n".join(one["content"] for one in thread.context(budget=1000))
    finally:
        thread.delete()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", help="a folder or a name; the default encoder if left out")
    parser.add_argument("--tuning", action="store_true", help="use the tuning half")
    options = parser.parse_args()
    with Memory(":memory:", encoder=options.encoder) as memory:
        scopes = {language: fill(memory, language) for language in ("en", *OTHERS)}
        print("asked stored  first  in five  in context  lost to floor  unrelated: none")
        for asked, stored in DIRECTIONS:
            rates = measure(scopes[stored], asked, stored, tuning=options.tuning)
            print(
                f"{asked:5} {stored:6} {rates.first:6.0f} {rates.in_five:8.0f} {rates.in_context:11.0f}"
                f" {rates.lost_to_floor:14.0f} {rates.unrelated_empty:16.0f}"
            )


if __name__ == "__main__":
    main()
