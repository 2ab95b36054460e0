"""The reader's backbone: the default encoder's MiniLM, with a low-rank change that we fitted."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from afterword.models import model_files, onnx
from afterword.models.encoder import Floats, encodable
from afterword.reader.windows import Tokenize, Window

# The file's weights keep to seven bits, which processors without VNNI need.
_LARGEST = 64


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
