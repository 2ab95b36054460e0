"""All@5 on LongMemEval: how often all evidence threads are among the first five of 100 results."""

from statistics import mean

from afterword import Memory
from benchmarks import corpus, datasets
from benchmarks.recall import systems


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--systems", nargs="+", choices=systems.NAMES, default=systems.NAMES)
    options = parser.parse_args()
    with Memory(options.db, encoder=corpus.StoringEncoder()) as memory:
        for name in options.systems:
            complete = []
            for case in datasets.longmemeval(options.data):
                (question,) = case.questions
                search = systems.load(name, case, memory)
                complete.append(systems.all_in_five_threads(search, question))
            share = 100 * mean(complete)
            print(
                f"{name:10} {share:5.1f}  ({sum(complete)} of {len(complete)} questions)",
                flush=True,
            )


if __name__ == "__main__":
    main()
