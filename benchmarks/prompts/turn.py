"""The time of a recall, and of adding a message with its context, beside the bare encoding."""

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

MESSAGES, TURNS = 500, 60
_IN_A_THREAD = 6


def show(name: str, seconds: list[tuple[float, float]]) -> None:
    whole, encoding = (1000 * median(each) for each in zip(*seconds, strict=True))
    print(f"{name}: {whole:.1f} ms, and {encoding:.1f} to encode: {whole / encoding:.2f} times")


def recalls(scope: Scope, questions: list[str]) -> None:
    bare, seconds = OnnxEncoder(DEFAULT_MODEL), []
    for asked in questions:
        began = time.perf_counter()
        bare.encode([asked])
        encoded = time.perf_counter()
        scope.recall(asked)
        seconds.append((time.perf_counter() - encoded, encoded - began))
    show(f"A recall among {scope.stats().messages} messages", seconds)


def turns(scope: Scope, name: str, messages: Iterable[str]) -> None:
    bare, seconds = OnnxEncoder(DEFAULT_MODEL), []
    for place, asked in enumerate(islice(messages, TURNS)):
        thread = scope.thread(f"{name} {place // _IN_A_THREAD}")
        began = time.perf_counter()
        bare.encode([asked])
        encoded = time.perf_counter()
        thread.add(asked)
        thread.context()
        seconds.append((time.perf_counter() - encoded, encoded - began))
        thread.add(("assistant", "Noted."))
    show(f"A turn with {name}, up to {scope.stats().messages} messages", seconds)


def main() -> None:
    options = datasets.arguments(__doc__).parse_args()
    data, life = options.data, lives.read(options.data / "life" / "changing.json")
    with tempfile.TemporaryDirectory() as folder:
        location = options.db if "://" in options.db else f"{folder}/memory.db"
        with Memory(location, encoder=corpus.StoringEncoder()) as memory:
            corpus.fill(memory.scope("chats"), corpus.turns(data), MESSAGES)
            profile_data.fill(memory.scope("user"), lives.errands(data) + lives.threads_of(life))
        with Memory(location) as memory:
            recalls(memory.scope("chats"), [one.text for one in datasets.locomo(data)[0].questions])
            scope = memory.scope("user")
            turns(scope, "short requests", (one["turns"][0] for one in life["requests"]))
            turns(scope, "LoCoMo's turns", (one["content"] for one in corpus.turns(data)))
            turns(scope, "LongMemEval's turns", (asked for asked, _ in cost.exchanges(data)))


if __name__ == "__main__":
    main()
