"""A sentence encoder on ONNX Runtime that also gives its token vectors."""

import hashlib
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from afterword.errors import EncoderError
from afterword.models import model_files
from afterword.models.encoder import (
    Encoded,
    EncodedQuestion,
    Encoder,
    Floats,
    encodable,
    sign_bits,
    unit_length,
)

# Longer input is read in several windows, so nothing is cut off.
_WINDOW_TOKENS = 254
_MAX_WORKERS = 8


class _Model:
    def __init__(self, model: Path, tokenizer: Path) -> None:
        # ONNX Runtime reports to its maker unless this is set before it starts.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        weights = model.read_bytes()
        self.checksum = hashlib.sha256(weights + tokenizer.read_bytes()).hexdigest()
        options = onnxruntime.SessionOptions()
        # Texts run side by side instead, which is as fast and leaves no threads for a fork to lose.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = {one.name for one in self._session.get_inputs()}
        self._tokenizer = Tokenizer.from_file(str(tokenizer)).compile()
        frame = self._tokenizer.encode("a", padding=None, truncation=None).ids
        inner = self.token_ids("a")
        opening = frame.index(inner[0])
        self._opening, self._closing = frame[:opening], frame[opening + len(inner) :]
        self._unknown = {self._tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}

    def token_ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(
            encodable(text),
            add_special_tokens=False,
            encode_special_tokens=True,
            padding=None,
            truncation=None,
        ).ids

    def letters(self, token_id: int) -> int:
        token = "" if token_id in self._unknown else self._tokenizer.id_to_token(token_id) or ""
        return sum(character.isalnum() for character in token.lstrip("Ġ"))

    def run(self, ids: list[int]) -> tuple[Floats, Floats]:
        """The sentence vector and a vector for each id.

        One text at a time: a quantised model scales by the whole batch, so in a batch a text's
        vector would depend on its neighbours.
        """
        total, tokens = 0.0, []
        for start in range(0, max(len(ids), 1), _WINDOW_TOKENS):
            window = ids[start : start + _WINDOW_TOKENS]
            row = np.array([self._opening + window + self._closing], dtype=np.int64)
            feed = {"input_ids": row, "attention_mask": row * 0 + 1, "token_type_ids": row * 0}
            hidden = self._session.run(None, {name: feed[name] for name in self._inputs})[0]
            if hidden.ndim != 3:
                raise EncoderError("The model's first output is not a vector for each token.")
            total = total + hidden[0].sum(axis=0)
            tokens.append(hidden[0, len(self._opening) :][: len(window)])
        return unit_length(total), np.concatenate(tokens)


# A model is immutable and slow to load, so every Memory of the process shares it.
_models: dict[tuple[Path, int], _Model] = {}
_loading = threading.Lock()


def _unlock_in_child() -> None:
    global _loading
    _loading = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


class OnnxEncoder(Encoder):
    reopens = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._loaded: _Model | None = None

    def _model(self) -> _Model:
        if self._loaded is None:
            try:
                with _loading:
                    model, tokenizer = model_files.find(self.name)
                    key = (model, model.stat().st_mtime_ns)
                    if key not in _models:
                        _models[key] = _Model(model, tokenizer)
                    self._loaded = _models[key]
            except Exception as error:
                raise EncoderError(f"The encoder {self.name} cannot be loaded: {error}") from error
        return self._loaded

    def fingerprint(self) -> str:
        return self._model().checksum

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        workers = min(len(texts), _usable_cores(), _MAX_WORKERS)
        if workers <= 1:
            return [self._encode(text) for text in texts]
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(self._encode, texts))

    def _encode(self, text: str) -> Encoded:
        vector, tokens = self._run(self._model().token_ids(text))
        return Encoded(vector, sign_bits(tokens))

    def encode_question(self, pieces: Sequence[str]) -> EncodedQuestion:
        model = self._model()
        ids, origins = [], []
        for index, piece in enumerate(pieces):
            piece_ids = model.token_ids(" " + piece if index else piece)
            ids += piece_ids
            origins += [index] * len(piece_ids)
        vector, tokens = self._run(ids)
        return EncodedQuestion(vector, sign_bits(tokens), origins, list(map(model.letters, ids)))

    def _run(self, ids: list[int]) -> tuple[Floats, Floats]:
        model = self._model()
        try:
            return model.run(ids)
        except Exception as error:
            raise EncoderError(f"The encoder {self.name} failed: {error}") from error


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
