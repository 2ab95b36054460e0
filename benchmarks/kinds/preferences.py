"""The share of standing preferences that reach a 1,000-token context, beside plain cosine."""

from collections import defaultdict
from statistics import mean
from typing import Any

import numpy as np

from afterword import Memory, Scope
from afterword.base.language.tokens import count_tokens
from afterword.models.encoder import Encoder
from benchmarks import corpus, datasets
from benchmarks.kinds import profile_data
from benchmarks.kinds.profile_data import spaced

_BUDGET = 1_000


def context(scope: Scope, request: str, *, profile: bool = True) -> str:
    thread = scope.thread("request")
    thread.add(request)
    sent = thread.context(_BUDGET, profile=profile)
    thread.delete()
    return spaced(" ".join(one["content"] for one in sent))


def by_cosine(encoder: Encoder, said: list[str], request: str) -> str:
    """The user's messages that are nearest to the request, as many as fit."""
    asked, *vectors = (one.vector for one in encoder.encode([request, *said]))
    room, kept = _BUDGET - count_tokens(request), []
    for place in np.argsort(-np.array(vectors) @ asked):
        if (cost := count_tokens(said[place])) <= room:
            room -= cost
            kept.append(said[place])
    return spaced(" ".join(kept))


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--terse", action="store_true", help="use this project's own cases")
    parser.add_argument("--tuning", action="store_true", help="use its cases for tuning")
    parser.add_argument("--misses", action="store_true", help="show those, and compare nothing")
    options, encoder = parser.parse_args(), corpus.StoringEncoder()
    file = options.data / "preferences" / "dev.jsonl.xz"
    if options.terse or options.tuning:
        file = profile_data.FOLDER / f"terse_preferences{'_tuning' * options.tuning}.jsonl"
    users: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for case in profile_data.lines_of(file):
        users[case["user"]].append(case)
    chatter, found = profile_data.chatter(options.data), defaultdict(list)
    for cases in users.values():
        with Memory(":memory:", encoder=encoder) as memory:
            threads = chatter + [
                (101 - 10 * place, one["messages"]) for place, one in enumerate(cases)
            ]
            profile_data.fill(scope := memory.scope("user"), threads)
            said = [one["content"] for _, each in threads for one in each if one["role"] == "user"]
            for case in cases:
                wanted, request = spaced(case["evidence"]), case["request"]
                found["Afterword"].append(wanted in context(scope, request))
                if options.misses:
                    print(*[f"{request}\n  {wanted}\n"] * (not found["Afterword"][-1]), end="")
                    continue
                found["with profile=False"].append(wanted in context(scope, request, profile=False))
                found["plain cosine"].append(wanted in by_cosine(encoder, said, request))
    for name, each in found.items():
        print(f"{name:20} {100 * mean(each):5.1f}%  ({sum(each)} of {len(each)})")


if __name__ == "__main__":
    main()
