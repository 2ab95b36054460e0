"""How to run each benchmark in seconds, in a folder where `tiny_data` has written `data`.

As a program, this runs the one that is named.
"""

import shlex
import sqlite3
import sys
from dataclasses import dataclass, field
from importlib import import_module
from operator import attrgetter
from pathlib import Path


@dataclass(frozen=True)
class Run:
    # A pattern for the start of a line that it must print.
    result: str
    options: str = ""
    # New values for constants, by their names in its module. A slice shortens a list or a dict.
    constants: dict = field(default_factory=dict)
    # A program that it needs.
    program: str = ""


MODEL, OWN = "ollama:scripted", Path("data", "own")
DATA, NUMBER = "--data data", r"\d[\d,.]*"
SHORT_THREADS = {"corpus._THREAD_LENGTH": 4}
# LoCoMo's 24 turns, and two sentences of LongMemEval.
HAYSTACK = 26
SQLITE_STORE = "SqliteStore" if hasattr(sqlite3.Connection, "enable_load_extension") else ""

RUNS = {
    "answers.accuracy": Run(
        r"life +no memory +1 of 1 right \(100%",
        f"{DATA} --model {MODEL} --judge {MODEL} --sample 1 --yes",
    ),
    "base.dates": Run(r"DatePeriodParser: 1 of 1 \(100.0%\)", DATA),
    "coding.fortnight": Run(r"1 of 1 probes have what they need", f"--story {OWN}/coding.json"),
    "coding.hooks": Run(
        rf"UserPromptSubmit: p50 {NUMBER} ms, p95 {NUMBER} ms; [12] of 2 supplied memories",
        DATA,
        {"_MESSAGES": 8, "_FACTS": 2, "_TURNS": 2, "_STARTS": 1, **SHORT_THREADS},
    ),
    "documents.growth": Run(
        rf"2 pages: \d+ pieces, {NUMBER} s\n2 users: {NUMBER} ms a context, \d+ MB",
        constants={"SECTIONS": 5, "USERS": (2,), "TURNS": 3, "PAGES": (2,)},
    ),
    "documents.manuals": Run(
        r"The right section, cited: 1 of 1",
        f"--manuals {OWN}",
        {"FOLDER": OWN, "OTHER_REQUESTS": slice(2)},
    ),
    "kinds.enron": Run(
        rf"right {NUMBER}%, sure {NUMBER}%, right when sure {NUMBER}%, confidence {NUMBER}%",
        DATA,
        {"SHUFFLES": 1, "EPISODES": 4, "TESTED": 2},
    ),
    "kinds.life": Run(r"all +2 of 2", DATA),
    "kinds.preferences": Run(r"Afterword +100.0% +\(1 of 1\)", DATA),
    "kinds.statements": Run(r"1 of 1 such sentences are found", DATA),
    "langchain.checkpoints": Run(
        rf"\d+ times smaller; grew {NUMBER} times", constants={"TURNS": (15, 30)}
    ),
    "langchain.middleware": Run(
        rf"{NUMBER} ms; (?!0\.0){NUMBER} before the model and (?!0\.0){NUMBER} after it",
        DATA,
        {"HISTORY": 6, "TURNS": 2},
    ),
    "mail.fortnight": Run(
        r"in all: 1 of 3 right. Wrong: \{'ignore as respond by model': 1",
        f"--story {OWN}/mail.json --model {MODEL} --days 1",
        program="dovecot",
    ),
    "mail.forwards": Run(
        r"Forwarded texts whose opening is in the prompt: 1 of 1\nPrompt tokens: [1-9]\d+ over 6",
        DATA,
    ),
    "mail.leaks": Run(r"0 of 5 drafts' prompts have words", f"{DATA} --owners 1"),
    "mail.remarks": Run(r"\d+ of 240 get their kind"),
    "mail.triage": Run(r"1 of 2 right, 150 tokens a message", f"{DATA} --model {MODEL}"),
    "operations.context": Run(r"auto +100.0% of the evidence \(4 questions\)", DATA),
    "operations.context_speed": Run(
        rf"p50 at 4: {NUMBER} ms; at 8: {NUMBER} ms; ratio", DATA, {"SIZES": (4, 8)}
    ),
    "operations.importing": Run(
        r"Peak RAM for 30 messages, with a stand-in encoder: \d+ MB", DATA, {"SIZES": (30,)}
    ),
    "operations.learning": Run(
        r"changes: 0 of 1 retired and 0 linked.*\n[1-9]\d* calls",
        f"--model {MODEL}",
        {"COMPATIBLE": slice(1), "CHANGES": slice(1)},
    ),
    "operations.learning_checks": Run(
        r"""compatible, answered "confirm": \{'both kept': 1\} of 1""",
        constants={"RIGHT_NOTES": slice(1), "COMPATIBLE": slice(1), "CHANGES": slice(1)},
    ),
    "operations.reporting": Run(
        rf"A span and a duration, before their export: {NUMBER} µs",
        constants={"MESSAGES": 3, "REPEATS": 1},
    ),
    "prompts.changing": Run(
        r"\d of 2 prompts are right, and 2 have all that they need", f"{DATA} --model {MODEL}"
    ),
    "prompts.cost": Run(rf"after +2 turns: {NUMBER} times resending", DATA, {"REPORTED": (1, 2)}),
    "prompts.evidence": Run(r"1 of 1 prompts hold all of the evidence", DATA),
    "prompts.long_run": Run(
        rf"step 3's value is read back by its handle: True\n.*\na step after the 34th: {NUMBER} ms",
        "--steps 34",
        {"_FIRST": 30, "_TIMED": 1},
    ),
    "prompts.remedies": Run(
        r"1 of 2 errors had been overcome in another task's run\n1 of those have a remedy", DATA
    ),
    "prompts.tastes": Run(r"1 of 1 current tastes are sent", DATA),
    "prompts.turn": Run(
        rf"A turn with LongMemEval's turns, up to \d+ messages: {NUMBER} ms",
        DATA,
        {"MESSAGES": 4, "TURNS": 1, **SHORT_THREADS},
    ),
    "reader.unseen": Run(r"1 of 1 allergies, diets and medicines are found", DATA, {"FOLDER": OWN}),
    "recall.beam": Run(r"all +100.0 +100.0 +100.0 +\(2 questions\)", DATA),
    "recall.fit_weights": Run(rf"loss {NUMBER}\nfact +-?{NUMBER} +\(now", DATA),
    "recall.floor": Run(
        rf"facts, unrelated: returns {NUMBER} of 10, none for \d of 2",
        DATA,
        {"INDIRECT": slice(2), "UNRELATED": slice(2)},
    ),
    "recall.languages": Run(
        r"de +en( +\d+){5}",
        constants={
            "FILE": OWN / "languages.tsv",
            "OTHERS": slice(1),
            "DIRECTIONS": slice(2),
        },
    ),
    "recall.locomo": Run(r"langgraph +all ten +100.0 +\(24 questions\)", DATA),
    "recall.longmemeval": Run(r"langgraph +100.0 +\(1 of 1 questions\)", DATA),
    "recall.planted": Run(rf"{NUMBER} +\(\d of 2 questions\)", DATA, {"REMARKS": slice(2)}),
    "recall.scale": Run(
        rf"Recall p50 after a revision: {NUMBER} ms",
        DATA,
        {"speed.SIZE": HAYSTACK, "speed._ROUNDS": 1, "_STARTS": 1, "_WRITES": 1},
    ),
    "recall.speed": Run(
        rf"small \{{'Encoding alone': {NUMBER} 'Afterword': {NUMBER} 'InMemoryStore': {NUMBER}",
        f"{DATA} --plot speed.png --systems 'Encoding alone' Afterword InMemoryStore "
        + SQLITE_STORE,
        {"SIZE": HAYSTACK, "SHAPES": {"small": (HAYSTACK, 2)}, "_ROUNDS": 2},
    ),
    "server.load": Run(
        r"\d+ requests a second; .*; 0 errors in 8; 0 scopes with a lost write",
        DATA,
        {"CLIENTS": 2, "REQUESTS": 4, "MEMORIES": 4, **SHORT_THREADS},
    ),
    "server.waiting": Run(
        rf"server, /health: {NUMBER} ms, and {NUMBER} ms with writers",
        constants={"WRITERS": 2, "ROUNDS": 1, "READS": 2},
    ),
    "storage.growth": Run(
        rf"Thread.delete, a long one +{NUMBER} ms +{NUMBER} ms",
        constants={"SIZES": (1, 1), "TIMINGS": 1},
    ),
    "storage.kills": Run(r"5 kills, and nothing lost", "--kills 5"),
    "storage.removal_kills": Run(r"4 kills, nothing lost or back", "--kills 4"),
    "storage.scrub": Run(r" +0 left after the rewrite", constants={"USERS": 2, "ROUNDS": 60}),
    "storage.shared_table": Run(
        r"the same results for 12 of 12 recalls",
        DATA,
        {"SCOPES": 3, "MEMORIES": 4, **SHORT_THREADS},
    ),
}


def set_constant(module, path, value):
    within, _, name = path.rpartition(".")
    owner = attrgetter(within)(module) if within else module
    # This fails for a constant that was renamed, which would otherwise run at its full size.
    old = getattr(owner, name)
    if isinstance(value, slice):
        value = dict(list(old.items())[value]) if isinstance(old, dict) else old[value]
    setattr(owner, name, value)


def main(name):
    run, benchmark = RUNS[name], import_module(f"benchmarks.{name}")
    for path, value in run.constants.items():
        set_constant(benchmark, path, value)
    sys.argv = [name, *shlex.split(run.options)]
    benchmark.main()


if __name__ == "__main__":
    main(sys.argv[1])
