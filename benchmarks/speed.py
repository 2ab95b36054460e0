"""The time of a search for ten results, question's encoding included, beside the peers."""

import gc
import json
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks import corpus, datasets, peers

# Memories and scopes.
SHAPES = {
    "10,000": (10_000, 1),
    "100,000": (100_000, 1),
    "100,000 over 1,000 scopes": (100_000, 1000),
}
SIZE = 100_000
# Few, since some systems take seconds for each.
_EVERY_NTH_QUESTION = 5


def split(threads: datasets.Threads, size: int, count: int) -> peers.Scopes:
    scopes: peers.Scopes = {}
    every = ((name, one) for name, messages in threads.items() for one in messages)
    for place, (name, message) in enumerate(islice(every, size)):
        scopes.setdefault(f"s{place * count // size}", {}).setdefault(name, []).append(message)
    return scopes


def questions_of(data: Path) -> list[str]:
    return [one.text for case in datasets.locomo(data) for one in case.questions][::7]


def p50(search: peers.Search, scopes: list[str], questions: list[str]) -> float:
    """In milliseconds. With many scopes, each question is the first that its scope gets."""
    search(scopes[0], "A question to warm up with")
    taken, results = [], 0
    for place, question in enumerate(questions):
        started = time.perf_counter()
        found = search(scopes[place % len(scopes)], question)
        taken.append(time.perf_counter() - started)
        results += len(found)
    assert results, "It found nothing."
    print(f"  {results / len(questions):.1f} results for each of {len(questions)} questions")
    return 1000 * median(taken)


def file_for(name: str, size: int, count: int) -> str:
    return str(corpus.CACHE / f"{name.lower()}-{size}-{count}.db")


def plot(results: dict[str, dict[str, float]], file: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        1,
        len(results),
        figsize=(10, 2.9),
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


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--postgres", metavar="URL", help="an empty database, to add two systems")
    parser.add_argument("--systems", nargs="+", help="by default, all")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    encoder, threads = (
        corpus.cached_encoder(options.data, SIZE),
        corpus.haystack(options.data, SIZE),
    )
    questions, results = questions_of(options.data)[::_EVERY_NTH_QUESTION], {}
    systems = peers.ON_FILES | (peers.ON_POSTGRES if options.postgres else {})
    for shape in options.shapes:
        size, count = SHAPES[shape]
        scopes = split(threads, size, count)
        for name in options.systems or systems:
            location = (
                options.postgres if name in peers.ON_POSTGRES else file_for(name, size, count)
            )
            location += f"?schema=speed_{size}_{count}" if name == "Afterword on PostgreSQL" else ""
            with ExitStack() as stack:
                search = systems[name](scopes, encoder, location, stack)
                # The corpus is this program's, and must not slow anyone's garbage collection.
                gc.collect()
                gc.freeze()
                results.setdefault(shape, {})[name] = p50(search, list(scopes), questions)
                del search
                gc.unfreeze()
            print(f"{shape}, {name}: {results[shape][name]:.1f} ms", flush=True)
    print(json.dumps(results))
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
