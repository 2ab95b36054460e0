"""The reader's two backbones: MiniLM with a low-rank change, and a model of words."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterword.base.language.words import stem
from afterword.models import model_files, onnx
from afterword.models.encoder import Floats, encodable
from afterword.reader.windows import Tokenize, Window

# The file's weights keep to seven bits, which processors without VNNI need.
_LARGEST = 64
UNKNOWN = 0
_TOKEN = re.compile(r"\w+|[^\w\s'’]")


class Network:
    def __init__(self, weights: Mapping[str, Any]) -> None:
        model, tokenizer = model_files.find(model_files.DEFAULT_MODEL)
        self.tokenize = tokenizing(tokenizer)
        self._session = onnx.session(_changed(model, weights))

    def vectors(self, window: Window) -> Floats:
        ids = np.array([window.ids], np.int64)
        types = (np.arange(ids.shape[1]) >= window.framing).astype(np.int64)[None]
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": types}
        found: Floats = self._session.run(None, feed)[0][0]
        return found


def tokenizing(file: Path) -> Tokenize:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(file)).compile()
    options = {"add_special_tokens": False, "encode_special_tokens": True}
    return lambda word: (
        tokenizer.encode(encodable(word[:100]), padding=None, truncation=None, **options).ids
    )


def _changed(model: Path, weights: Mapping[str, Any]) -> bytes:
    """Add the change to each matrix, where that lies in the file. The file's revision is pinned."""
    graph = bytearray(model.read_bytes())
    for place, (at, scales_at) in enumerate(weights["offsets"].tolist()):
        down, up = (weights[f"{name}{place}"].astype(np.float32) for name in ("down", "up"))
        shape = len(down), up.shape[1]
        matrix = np.frombuffer(graph, np.int8, shape[0] * shape[1], at).reshape(shape)
        scales = np.frombuffer(graph, "<f4", shape[1], scales_at)
        changed = matrix * scales + down @ up
        scales[:] = np.abs(changed).max(axis=0) / _LARGEST
        matrix[:] = np.rint(changed / scales)
    return bytes(graph)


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
