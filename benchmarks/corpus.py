"""Many memories for the speed benchmarks, each encoded only once."""

import pickle
import re
import sqlite3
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
CACHE = Path(".cache", "benchmarks")


class CachingEncoder(OnnxEncoder):
    """The default encoder, which remembers passages. Questions are encoded every time."""

    def __init__(self) -> None:
        super().__init__(DEFAULT_MODEL)
        self._known: dict[str, Encoded] = {}

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        self._known.update(zip(new, super().encode(new), strict=True))
        return [self._known[text] for text in texts]


class StoringEncoder(OnnxEncoder):
    """The default encoder, which keeps passages on disk, so that a second run takes minutes."""

    def __init__(self) -> None:
        super().__init__(DEFAULT_MODEL)
        CACHE.mkdir(parents=True, exist_ok=True)
        self._stored = sqlite3.connect(CACHE / "passages.db", timeout=60, check_same_thread=False)
        self._stored.execute("CREATE TABLE IF NOT EXISTS known (text PRIMARY KEY, encoded)")

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        find = "SELECT encoded FROM known WHERE text = ?"
        rows = {text: self._stored.execute(find, [text]).fetchone() for text in texts}
        known = {text: pickle.loads(row[0]) for text, row in rows.items() if row}
        new = [text for text in rows if text not in known]
        known.update(zip(new, super().encode(new), strict=True))
        with self._stored:
            added = [(text, pickle.dumps(known[text])) for text in new]
            self._stored.executemany("INSERT OR IGNORE INTO known VALUES (?, ?)", added)
        return [known[text] for text in texts]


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


def haystack(data: Path, size: int) -> datasets.Threads:
    """All of LoCoMo, and then distinct sentences of LongMemEval's chats, up to `size` messages."""
    threads = {
        f"{case.name}/{name}": messages
        for case in datasets.locomo(data)
        for name, messages in case.threads.items()
    }
    room, seen = size - sum(map(len, threads.values())), set()
    for case in datasets.longmemeval(data):
        for name, messages in case.threads.items():
            kept = threads[f"{case.name}/{name}"] = []
            for message in messages:
                sentences = re.split(r"(?<=[.!?])\s+|\n", message["content"])
                for text in [one for one in sentences if 60 <= len(one) <= 240][:4]:
                    if room and text not in seen:
                        seen.add(text)
                        kept.append({**message, "content": text, "id": str(len(kept))})
                        room -= 1
            if not room:
                return {name: messages for name, messages in threads.items() if messages}
    raise ValueError(f"The data has fewer than {size:,} messages.")


def cached_encoder(data: Path, size: int) -> CachingEncoder:
    """One that knows the haystack. The first call encodes it, and keeps that on disk."""
    encoder, file = CachingEncoder(), CACHE / f"vectors-{size}.pickle"
    if file.exists():
        encoder._known = pickle.loads(file.read_bytes())
    else:
        encoder.encode(
            [one["content"] for thread in haystack(data, size).values() for one in thread]
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps(encoder._known))
    return encoder
