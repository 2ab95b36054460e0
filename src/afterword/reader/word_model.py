"""The backbone that stands in where there is no model: a vector for each word, and one layer."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from afterword.base.language.words import stem
from afterword.models.encoder import Floats, encodable
from afterword.reader.windows import Window

UNKNOWN = 0
_TOKEN = re.compile(r"\w+|[^\w\s'’]")


def spellings(word: str) -> list[tuple[str, str]]:
    """Name each token of a word by its stem, and by the ending that stands in for a rare stem."""
    tokens = _TOKEN.findall(re.sub("['’]", "", encodable(word[:100])))
    return [
        (stem(one.lower()), "-A" if one.istitle() else f"-{one[-3:].lower()}") for one in tokens
    ]


class WordModel:
    def __init__(self, weights: Mapping[str, Any]) -> None:
        names = bytes(weights["vocabulary"]).decode().split("\n")
        self._ids = {name: id for id, name in enumerate(names)}
        self._words = weights["words"].astype(np.float32) * weights["step"]
        self._layer, self._bias = weights["layer"], weights["layer_bias"]

    def tokenize(self, word: str) -> list[int]:
        find = self._ids.get
        return [find(name) or find(ending, UNKNOWN) for name, ending in spellings(word)]

    def vectors(self, window: Window) -> Floats:
        """Each token sees its neighbours, all that came before it, the framing and the rest."""
        own, count = self._words[window.ids], len(window.ids)
        padded = np.pad(own, ((2, 1), (0, 0)))
        before = own.cumsum(axis=0) / np.arange(1, count + 1, dtype=np.float32)[:, None]
        parts = own[: window.framing].max(axis=0), own[window.framing :].max(axis=0)
        seen = [padded[at : at + count] for at in range(4)]
        seen += [before, *(np.broadcast_to(one, own.shape) for one in parts)]
        found: Floats = np.maximum(np.hstack(seen) @ self._layer + self._bias, 0)
        return found
