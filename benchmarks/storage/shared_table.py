"""Recall in one scope of 100 memories: alone, and among 100,000 over 1,000 scopes.

Give two empty databases. Their recalls alternate, so that noise falls on both alike.
"""

import time
from statistics import median

from afterword import Memory
from benchmarks import corpus, datasets

SCOPES, MEMORIES = 1_000, 100


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--alone-db", default=":memory:", help="the database for the one scope")
    options = parser.parse_args()
    turns, encoder = corpus.turns(options.data), corpus.CachingEncoder()
    questions = [one.text for one in datasets.locomo(options.data)[0].questions]
    with (
        Memory(options.alone_db, encoder=encoder) as alone,
        Memory(options.db, encoder=encoder) as crowded,
    ):
        corpus.fill(alone.scope("org", "0"), turns, MEMORIES)
        # All under one first label, which is the harder case.
        for number in range(SCOPES):
            corpus.fill(crowded.scope("org", str(number)), turns, MEMORIES, start=MEMORIES * number)
        stats = crowded.scope().stats()
        print(f"{stats.messages:,} memories, {stats.bytes / stats.messages:,.0f} bytes each")
        seconds: list[list[float]] = [[], []]
        same = 0
        for question in questions * 3:
            found = []
            for memory, taken in zip((alone, crowded), seconds, strict=True):
                started = time.perf_counter()
                found.append([hit.id for hit in memory.scope("org", "0").recall(question)])
                taken.append(time.perf_counter() - started)
            same += found[0] == found[1]
    first, second = (1000 * median(taken) for taken in seconds)
    print(f"p50 alone {first:.1f} ms, among all {second:.1f} ms, ratio {second / first:.2f}")
    print(f"the same results for {same} of {3 * len(questions)} recalls")


if __name__ == "__main__":
    main()
