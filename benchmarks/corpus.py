"""Many memories for speed benchmarks: LoCoMo's turns, repeated, each encoded only once."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from afterword import Scope
from afterword.models.encoder import Encoded
from afterword.models.model_files import DEFAULT_MODEL
from afterword.models.onnx import OnnxEncoder
from benchmarks import datasets

_THREAD_LENGTH = 100


class CachingEncoder(OnnxEncoder):
    """The default encoder, which remembers passages. Questions are encoded every time."""

    def __init__(self) -> None:
        super().__init__(DEFAULT_MODEL)
        self._known: dict[str, Encoded] = {}

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        self._known.update(zip(new, super().encode(new), strict=True))
        return [self._known[text] for text in texts]


def turns(data: Path) -> list[dict[str, Any]]:
    every = (
        one for case in datasets.locomo(data) for thread in case.threads.values() for one in thread
    )
    return [{name: value for name, value in one.items() if name != "id"} for one in every]


def fill(scope: Scope, source: list[dict[str, Any]], count: int, start: int = 0) -> None:
    messages = islice(cycle(source), start % len(source), None)
    for number in range(count // _THREAD_LENGTH):
        batch = enumerate(islice(messages, _THREAD_LENGTH))
        scope.thread(f"t{number}").add([{**one, "id": str(place)} for place, one in batch])
