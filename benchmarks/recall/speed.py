"""The time of a search for ten results, question's encoding included, beside the peers."""

import gc
import time
from contextlib import ExitStack
from itertools import cycle, islice, takewhile
from pathlib import Path
from statistics import median

from afterword.reader import reading
from benchmarks import corpus, datasets
from benchmarks.recall import peers

# Memories and scopes.
SHAPES = {
    "500": (500, 1),
    "10,000": (10_000, 1),
    "100,000": (100_000, 1),
    "100,000 over 1,000 scopes": (100_000, 1000),
}
SIZE = 100_000
# Systems take turns, since a shared machine's speed drifts. Each round has its own questions.
_ROUNDS = 5
# Each system first gets other questions, for at most this long.
_WARMING_SECONDS = 15
# A system that is slower than this, in milliseconds, runs in the first round only.
_SLOW = 1000
# These keep nothing on disk, so at the full size they run only if they are named.
_FILLED_EVERY_RUN = ("InMemoryStore", "mem0")


def split(threads: datasets.Threads, size: int, count: int) -> peers.Scopes:
    scopes: peers.Scopes = {}
    every = ((name, one) for name, messages in threads.items() for one in messages)
    for place, (name, message) in enumerate(islice(every, size)):
        scopes.setdefault(f"s{place * count // size}", {}).setdefault(name, []).append(message)
    return scopes


def questions_of(data: Path) -> list[str]:
    return [one.text for case in datasets.locomo(data) for one in case.questions][::7]


def forget_readings() -> None:
    """A process keeps what it has read, which would spare a later system the same question."""
    reading.by_network()._known.clear()


def timings(search: peers.Search, scopes: list[str], questions: list[str]) -> list[float]:
    """In milliseconds. With many scopes, each question is the first that its scope gets."""
    forget_readings()
    search(scopes[-1], "A question to warm up with")
    taken, results = [], 0
    for scope, question in zip(cycle(scopes), questions):
        started = time.perf_counter()
        found = search(scope, question)
        taken.append(1000 * (time.perf_counter() - started))
        results += len(found)
    assert results, "It found nothing."
    return taken


def into_page_cache(file: Path) -> None:
    """Otherwise the time depends on how lately the system last ran."""
    with file.open("rb") as stream:
        while stream.read(2**20):
            pass


def file_for(name: str, size: int, count: int) -> str:
    return str(corpus.CACHE / f"{name.lower()}-{size}-{count}.db")


def plot(results: dict[str, dict[str, float]], file: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        1,
        len(results),
        figsize=(12.5, 3),
        sharex=True,
        sharey=True,
        layout="constrained",
        squeeze=False,
    )
    for axis, (shape, times) in zip(axes[0], results.items(), strict=True):
        colours = ["#1c6758" if name.startswith("Afterword") else "#a9aca5" for name in times]
        bars = axis.barh(list(times), list(times.values()), color=colours, log=True)
        axis.bar_label(
            bars,
            [f"{one:,.0f}" if one >= 20 else f"{one:.1f}" for one in times.values()],
            padding=3,
        )
        axis.set(title=shape, xlabel="p50 in ms, on a log scale", xlim=(1, 30_000))
        axis.spines[["top", "right"]].set_visible(False)
    axes[0][0].invert_yaxis()
    figure.savefig(file, dpi=100)


def warm(searches: dict[str, peers.Search], scope: str, questions: list[str]) -> None:
    """Put a scope into steady use, and show what its questions take until then."""
    for name, search in searches.items():
        forget_readings()
        taken, deadline = [], time.monotonic() + _WARMING_SECONDS
        for question in takewhile(lambda _, end=deadline: time.monotonic() < end, questions):
            started = time.perf_counter()
            search(scope, question)
            taken.append(1000 * (time.perf_counter() - started))
        print(f"  Warming up, {name}: p50 {median(taken):.1f} ms, at most {max(taken):.0f}")


def compare(
    searches: dict[str, peers.Search], files: dict[str, str], scopes: list[str], asked: list[str]
) -> dict[str, float]:
    """Each system's p50 over all of its rounds."""
    taken: dict[str, list[float]] = {name: [] for name in searches}
    for round in range(_ROUNDS):
        for name, search in searches.items():
            if round and median(taken[name]) > _SLOW:
                continue
            if (file := Path(files[name])).is_file():
                into_page_cache(file)
            times = timings(search, scopes[round::_ROUNDS] or scopes, asked[round::_ROUNDS])
            taken[name] += times
            print(f"  Round {round + 1}, {name}: {median(times):.1f} ms", flush=True)
    return {name: median(times) for name, times in taken.items()}


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--postgres", metavar="URL", help="an empty database, to add two systems")
    parser.add_argument("--systems", nargs="+", help="by default, all that fill in a few minutes")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    encoder, threads = (
        corpus.cached_encoder(options.data, SIZE),
        corpus.haystack(options.data, SIZE),
    )
    questions, results = questions_of(options.data), {}
    later = [one.text for case in datasets.locomo(options.data)[1:] for one in case.questions]
    others = [one for one in later if one not in questions][::6]
    systems = peers.ON_FILES | (peers.ON_POSTGRES if options.postgres else {})
    for shape in options.shapes:
        size, count = SHAPES[shape]
        scopes = split(threads, size, count)
        # The smallest scope is mostly the first conversation, and so is asked only about that.
        first = [one.text for one in datasets.locomo(options.data)[0].questions]
        asked = questions if size > 1000 else first
        usual = [name for name in systems if size < SIZE or name not in _FILLED_EVERY_RUN]
        files = {name: file_for(name, size, count) for name in options.systems or usual}
        locations = files | {
            "Afterword on PostgreSQL": f"{options.postgres}?schema=speed_{size}_{count}",
            "PostgresStore": options.postgres,
        }
        with ExitStack() as stack:
            searches = {one: systems[one](scopes, encoder, locations[one], stack) for one in files}
            # The corpus and the other systems must not slow anyone's garbage collection.
            gc.collect()
            gc.freeze()
            warm(searches, list(scopes)[-1], others)
            results[shape] = compare(searches, files, list(scopes), asked)
            del searches
            gc.unfreeze()
        print(shape, {name: round(one, 1) for name, one in results[shape].items()}, flush=True)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
