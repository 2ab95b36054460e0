"""The time of adding a message and building its context, beside its bare encoding."""

import tempfile
import time
from collections.abc import Iterable
from itertools import islice
from statistics import median

from afterword import Memory, Scope
from afterword.models.model_files import DEFAULT_MODEL
from afterword.models.onnx import OnnxEncoder
from benchmarks import corpus, datasets
from benchmarks.kinds import profile_data
from benchmarks.prompts import cost, lives

_TURNS, _IN_A_THREAD = 60, 6


def timed(scope: Scope, name: str, messages: Iterable[str]) -> None:
    bare, seconds = OnnxEncoder(DEFAULT_MODEL), []
    for place, asked in enumerate(islice(messages, _TURNS)):
        thread = scope.thread(f"{name} {place // _IN_A_THREAD}")
        began = time.perf_counter()
        bare.encode([asked])
        encoded = time.perf_counter()
        thread.add(asked)
        thread.context()
        seconds.append((time.perf_counter() - encoded, encoded - began))
        thread.add(("assistant", "Noted."))
    turn, encoding = (1000 * median(each) for each in zip(*seconds, strict=True))
    print(f"{name}: {turn:.1f} ms a turn, {encoding:.1f} to encode: {turn / encoding:.1f} times")


def main() -> None:
    data = datasets.arguments(__doc__).parse_args().data
    life = lives.read(data / "life" / "changing.json")
    with tempfile.TemporaryDirectory() as folder:
        with Memory(f"{folder}/memory.db", encoder=corpus.StoringEncoder()) as memory:
            profile_data.fill(memory.scope("user"), lives.errands(data) + lives.threads_of(life))
        with Memory(f"{folder}/memory.db") as memory:
            scope = memory.scope("user")
            timed(scope, "short requests", (one["turns"][0] for one in life["requests"]))
            timed(scope, "LoCoMo's turns", (one["content"] for one in corpus.turns(data)))
            timed(scope, "LongMemEval's turns", (asked for asked, _ in cost.exchanges(data)))


if __name__ == "__main__":
    main()
