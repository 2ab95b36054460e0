"""One scope of 100,000 memories: quality, RAM, the first recall, and the same at a million."""

import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import mean, median

from afterword import Memory
from afterword.recall import candidates
from afterword.storage.addresses import address_of, message_serial
from benchmarks import corpus, datasets
from benchmarks.recall import peers, speed

_STARTS, _WRITES = 5, 60
_NEW_PROCESS = """
import sys
from afterword import Memory
memory = Memory(sys.argv[1])
def megabytes(name):
    return int(open("/proc/self/status").read().split(name)[1].split()[0]) / 1024
if sys.argv[2] == "ram":
    memory.scope("other").remember("This loads the encoder")
    memory.scope("other").recall("the encoder")
    before = megabytes("VmRSS:")
assert memory.scope("s0").recall("Where did Caroline move from?")
print(megabytes("VmHWM:") - before if sys.argv[2] == "ram" else "", flush=True)
"""


def recall_at_ten(scope, cases: list[datasets.Sample]) -> float:
    shares = []
    for case in cases:
        for question in case.questions:
            hits = scope.recall(question.text)
            found = {hit.id for hit in hits if hit.thread.startswith(f"{case.name}/")}
            shares.append(len(found & question.evidence) / len(question.evidence))
    return 100 * mean(shares)


def quality(location: str, cases: list[datasets.Sample]) -> None:
    usual = candidates.SEARCH_DEPTH
    with Memory(location) as memory:
        for times in (1, 10):
            candidates.SEARCH_DEPTH = usual * times
            print(
                f"Recall@10 with {times} times the candidates: {recall_at_ten(memory.scope('s0'), cases):.1f}"
            )
    candidates.SEARCH_DEPTH = usual


def new_process(location: str) -> None:
    def run(mode: str) -> tuple[float, str]:
        started = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-c", _NEW_PROCESS, location, mode], stdout=subprocess.PIPE
        ) as process:
            line = process.stdout.readline().decode()
            return time.perf_counter() - started, line

    print(
        f"From starting Python to the first result: {median(run('time')[0] for _ in range(_STARTS)):.2f} s"
    )
    print(f"The open scope adds {float(run('ram')[1]):.0f} MB at its peak")


def after_writes(location: str, questions: list[str]) -> None:
    with Memory(location) as memory:
        scope = memory.scope("s0")
        writes = {
            "nothing": lambda n: None,
            "a new message": lambda n: scope.thread("new").add(
                {"role": "user", "content": f"Note {n}", "id": str(n)}
            ),
            "a revision": lambda n: scope.thread("new").add(
                {"role": "user", "content": f"Edit {n}", "id": str(n)}
            ),
        }
        # The recalls that load the scope into RAM are slower, whether or not a write came first.
        speed.warm({"Afterword": lambda _, text: scope.recall(text)}, "s0", questions)
        speed.forget_readings()
        taken: dict[str, list[float]] = {name: [] for name in writes}
        asked = iter(questions)
        for number in range(_WRITES):
            for name, write in writes.items():
                write(number)
                started = time.perf_counter()
                scope.recall(next(asked))
                taken[name].append(time.perf_counter() - started)
        for name, times in taken.items():
            print(f"Recall p50 after {name}: {1000 * median(times):.1f} ms")


def tenfold(source: str, target: Path) -> None:
    """Synthetic: every row nine more times, in further threads, with the same vectors."""
    shutil.copy(source, partial := target.with_suffix(".partial"))
    with closing(sqlite3.connect(partial)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        threads, versions = database.execute("SELECT last_thread, version FROM scopes").fetchone()
        steps = {
            "number": threads,
            "thread": threads,
            "item": message_serial(threads, 0),
            "version": versions,
        }
        steps["address"] = address_of(steps["item"])
        for table in ("threads", "messages", "passages", "vectors"):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            key = next(one for one in ("number", "item", "address") if one in columns)
            (last,) = database.execute(f"SELECT max({key}) FROM {table}").fetchone()
            for copy in range(1, 10):
                moved = {name: f"{name} + {step * copy}" for name, step in steps.items()} | {
                    "name": f"name || ' {copy}'"
                }
                values = ", ".join(moved.get(one, one) for one in columns)
                database.execute(
                    f"INSERT INTO {table} SELECT {values} FROM {table} WHERE {key} <= {last}"
                )
        database.execute(
            "UPDATE scopes SET last_thread = 10 * last_thread, version = 10 * version, passages = 10 * passages"
        )
    partial.rename(target)


def million(location: str, questions: list[str]) -> None:
    if not (large := Path(speed.file_for("Afterword", 10 * speed.SIZE, 1))).exists():
        tenfold(location, large)
    with Memory(location) as small, Memory(large) as big:
        searches = {
            name: lambda scope, text, memory=memory: memory.scope(scope).recall(text)
            for name, memory in (("100,000", small), ("1,000,000", big))
        }
        files = dict(zip(searches, (location, str(large)), strict=True))
        times = list(speed.compare(searches, files, ["s0"], questions).values())
    print(
        f"p50 at 100,000: {times[0]:.1f} ms; at a million: {times[1]:.1f} ms, {times[1] / times[0]:.1f} times that"
    )


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--parts", nargs="+", default=["quality", "process", "writes", "million"])
    parser.add_argument("--tuning", action="store_true", help="ask the first five conversations")
    options = parser.parse_args()
    location, questions = (
        speed.file_for("Afterword", speed.SIZE, 1),
        speed.questions_of(options.data),
    )
    if not Path(location).exists():
        with Memory(location, encoder=corpus.cached_encoder(options.data, speed.SIZE)) as memory:
            peers.fill_afterword(memory, {"s0": corpus.haystack(options.data, speed.SIZE)})
    print(f"A message takes {Path(location).stat().st_size / speed.SIZE:,.0f} bytes")
    if "quality" in options.parts:
        cases = datasets.locomo(options.data)
        quality(location, cases[:5] if options.tuning else cases[5:])
    if "million" in options.parts:
        million(location, questions)
    if {"process", "writes"} & set(options.parts):
        shutil.copy(location, copy := location + ".copy")
        if "process" in options.parts:
            new_process(copy)
        if "writes" in options.parts:
            after_writes(copy, questions)
        Path(copy).unlink()


if __name__ == "__main__":
    main()
