"""What a long chat's prompts cost with a provider's cache, beside resending the whole chat."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from os.path import commonprefix
from pathlib import Path
from typing import Any

from afterword import Memory
from benchmarks import corpus, datasets
from benchmarks.kinds import profile_data
from benchmarks.prompts import lives

REPORTED = (10, 40, 120)
CACHED_PRICE, LEAST_CACHED_TOKENS = 0.1, 1_024


def exchanges(data: Path) -> Iterator[tuple[str, str]]:
    """Yield the exchanges of the first haystack's simulated chats."""
    entry = next(profile_data.each_line(data / "longmemeval" / "dev.jsonl.xz"))
    for id, turns in zip(entry["haystack_session_ids"], entry["haystack_sessions"], strict=True):
        for asked, answer in pairwise(
            turns if not id.startswith(("sharegpt", "ultrachat")) else ()
        ):
            if (asked["role"], answer["role"]) == ("user", "assistant"):
                yield asked["content"], answer["content"]


def costs(prompts: Sequence[Sequence[dict[str, Any]]]) -> list[float]:
    """Price each prompt in tokens of four characters."""
    texts = ["".join(f"{one['role']}: {one['content']}\n" for one in sent) for sent in prompts]
    found = []
    for last, text in pairwise(["", *texts]):
        repeated = len(commonprefix([last, text])) / 4  # noqa: RUF071
        cached = repeated if repeated >= LEAST_CACHED_TOKENS else 0
        found.append(len(text) / 4 - (1 - CACHED_PRICE) * cached)
    return found


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--budget", type=int, help="in place of the default")
    options = parser.parse_args()
    life = lives.read(options.data / "life" / "changing.json")
    ours, whole, chat = [], [], []
    with Memory(":memory:", encoder=corpus.StoringEncoder()) as memory:
        scope = memory.scope("user")
        profile_data.fill(scope, lives.errands(options.data) + lives.threads_of(life))
        thread = scope.thread("long")
        for asked, answer in islice(exchanges(options.data), REPORTED[-1]):
            chat.append({"role": "user", "content": asked})
            thread.add(chat[-1])
            ours.append(thread.context(options.budget))
            whole.append(list(chat))
            chat.append({"role": "assistant", "content": answer})
            thread.add(chat[-1])
    paid, resent = costs(ours), costs(whole)
    for turns in REPORTED:
        ratio = sum(paid[:turns]) / sum(resent[:turns])
        print(
            f"after {turns:3} turns: {ratio:.2f} times resending ({sum(paid[:turns]):,.0f} tokens)"
        )


if __name__ == "__main__":
    main()
