"""The time of the default context on a thread of 1,000 messages and on one of 10,000."""

import time
from itertools import cycle, islice
from statistics import median

from afterword import Memory
from benchmarks import corpus, datasets

SIZES = (1_000, 10_000)


def main() -> None:
    options = datasets.arguments(__doc__).parse_args()
    turns = corpus.turns(options.data)
    questions = [one.text for one in datasets.locomo(options.data)[0].questions]
    with Memory(options.db, encoder=corpus.CachingEncoder()) as memory:
        threads = {size: memory.scope(f"context-{size}").thread("all") for size in SIZES}
        for size, thread in threads.items():
            thread.add([{**one, "id": str(n)} for n, one in enumerate(islice(cycle(turns), size))])
        seconds: dict[int, list[float]] = {size: [] for size in threads}
        for question in questions:
            for size, thread in threads.items():
                started = time.perf_counter()
                thread.context(2000, query=question)
                seconds[size].append(time.perf_counter() - started)
    short, long = (1000 * median(taken) for taken in seconds.values())
    print(
        f"p50 at {SIZES[0]:,}: {short:.1f} ms; at {SIZES[1]:,}: {long:.1f} ms; ratio {long / short:.2f}"
    )


if __name__ == "__main__":
    main()
