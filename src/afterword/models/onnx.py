"""A sentence encoder on ONNX Runtime that also gives its token vectors."""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from afterword.base.threads import usable_cores
from afterword.errors import EncoderError
from afterword.models import model_files, sentence_config
from afterword.models.encoder import (
    Bits,
    Encoded,
    EncodedQuestion,
    Encoder,
    Floats,
    encodable,
    sign_bits,
    unit_length,
)
from afterword.models.sentence_config import SentenceConfig

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WORKERS = 8
_MOST_AWAITING = 512
_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}
# Each takes the vectors of a window's tokens and their positions, counted from 1. Its result grows
# with the number of tokens, so that in the sum of several windows a short one counts for less.
_POOLINGS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "mean": lambda rows, _: rows.sum(axis=0),
    "cls": lambda rows, _: rows[0] * len(rows),
    "lasttoken": lambda rows, _: rows[-1] * len(rows),
    "max": lambda rows, _: rows.max(axis=0) * len(rows),
    "weightedmean": lambda rows, positions: positions @ rows / positions.mean(),
}


def session(model: Path | bytes) -> Any:
    # ONNX Runtime reports to its maker unless this is set before it starts.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Texts run side by side instead, which is as fast and leaves no threads for a fork to lose.
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Run a model on each item, on all cores."""
    workers = min(len(items), usable_cores(), _MAX_WORKERS)
    if workers <= 1:
        return list(map(work, items))
    with ThreadPoolExecutor(workers) as pool:
        try:
            results = pool.map(work, items)
        except RuntimeError:
            results = map(work, items)  # Python is ending, and starts no more threads.
        return list(results)


class _Model:
    def __init__(
        self, model: Path, tokenizer: Path, weights: Sequence[Path], config: SentenceConfig
    ) -> None:
        from tokenizers import Tokenizer

        self.config = config
        self.checksum = _checksum(model, tokenizer, weights, config)
        self._session = session(model)
        self._inputs = {one.name for one in self._session.get_inputs()}
        if unknown := self._inputs - _INPUTS:
            raise EncoderError(f"It needs inputs that are not supported: {sorted(unknown)}.")
        self._tokenizer = Tokenizer.from_file(str(tokenizer)).compile()
        frame = self._tokenizer.encode("a", padding=None, truncation=None).ids
        inner = self.token_ids("a")
        opening = frame.index(inner[0])
        self._opening, self._closing = frame[:opening], frame[opening + len(inner) :]
        self._unknown = {self._tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
        prefixes = (config.question_prefix, config.passage_prefix)
        self._prefix_ids = {prefix: self.token_ids(prefix) for prefix in prefixes}
        self._room = config.max_tokens - len(self._opening) - len(self._closing)
        if self._room <= max(map(len, self._prefix_ids.values())):
            raise EncoderError(f"Its limit of {config.max_tokens} tokens leaves no room for text.")

    def token_ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(
            encodable(text.lower() if self.config.lower_case else text),
            add_special_tokens=False,
            encode_special_tokens=True,
            padding=None,
            truncation=None,
        ).ids

    def prefixed_ids(self, prefix: str, text: str) -> tuple[list[int], list[int]]:
        """The ids of a prefix and of the text after it.

        They are tokenised together, as in training: the space between them may belong to either.
        """
        ids, alone, shared = self.token_ids(prefix + text), self._prefix_ids[prefix], 0
        while shared < min(len(ids), len(alone)) and ids[shared] == alone[shared]:
            shared += 1
        return ids[:shared], ids[shared:]

    def letters(self, token_id: int) -> int:
        token = "" if token_id in self._unknown else self._tokenizer.id_to_token(token_id) or ""
        return sum(character.isalnum() for character in token.lstrip("Ġ"))

    def _hidden_states(self, ids: list[int]) -> Any:
        row = np.array([ids], dtype=np.int64)
        feed = {"input_ids": row, "attention_mask": row * 0 + 1, "token_type_ids": row * 0}
        return self._session.run(None, {name: feed[name] for name in self._inputs})[0]

    def run(self, prefix: list[int], ids: list[int]) -> tuple[Floats, Floats]:
        """The sentence vector and a vector for each of `ids`.

        Long input is read in several windows, each with the prefix, so nothing is cut off.
        One text at a time: a quantised model scales by the whole batch, so in a batch a text's
        vector would depend on its neighbours.
        """
        opening, size = self._opening + prefix, self._room - len(prefix)
        unpooled = len(opening) if prefix and not self.config.pools_prefix else 0
        pooled, tokens = [], []
        for start in range(0, max(len(ids), 1), size):
            window = ids[start : start + size]
            row = opening + window + self._closing
            hidden = self._hidden_states(row)
            if hidden.ndim != 3:
                raise EncoderError("The model's first output is not a vector for each token.")
            positions = np.arange(1, len(row) + 1, dtype=np.float32)
            first = min(unpooled, len(row) - 1)
            pooled.append(_POOLINGS[self.config.pooling](hidden[0, first:], positions[first:]))
            tokens.append(hidden[0, len(opening) :][: len(window)])
        return unit_length(sum(pooled)), np.concatenate(tokens)


def _checksum(model: Path, tokenizer: Path, weights: Sequence[Path], config: SentenceConfig) -> str:
    """Hash all that decides the vectors. Databases store it, so the recipe must not change."""
    digest = hashlib.sha256()
    for path in (model, tokenizer, *weights):
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    if config != SentenceConfig():
        digest.update(json.dumps(astuple(config)).encode())
    return digest.hexdigest()


# A model is immutable and slow to load, so every Memory of the process shares it.
_models: dict[object, _Model] = {}
_loading = threading.Lock()


def _unlock_in_child() -> None:
    global _loading
    _loading = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


_Files = tuple[Path, Path, Sequence[Path], SentenceConfig]


def _files(source: model_files.Source) -> _Files:
    model, tokenizer = source.model_and_tokenizer()
    return model, tokenizer, source.external_weights(model), sentence_config.read(source.find)


def _load(name: str, pin: Mapping[str, str], wanted: str | None) -> tuple[_Model, dict[str, str]]:
    """Load a model, and return its pin too. With no pin, files with the `wanted` checksum win."""
    files: _Files
    if name == model_files.DEFAULT_MODEL:
        files, found = (*model_files.find(name), [], SentenceConfig()), {}
    else:
        cached = model_files.cached_sources(name) if wanted and not pin else ()
        same = (one for one in cached if _checksum(*_files(one)) == wanted)
        source = next(same, None) or model_files.source_of(name, pin)
        files = _files(source)
        found = source.pin(files[0])
    model, tokenizer, weights, config = files
    key = (config, *((path, path.stat().st_mtime_ns) for path in (model, tokenizer, *weights)))
    if key not in _models:
        _models[key] = _Model(*files)
    return _models[key], found


class OnnxEncoder(Encoder):
    """A sentence model in a folder or on Hugging Face.

    Args:
        name: An absolute path, or the model's name.
    """

    reopens = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._loaded: _Model | None = None
        self._pin: dict[str, str] = {}
        self._wanted: str | None = None
        # A user's message is encoded as a question and as a passage. The first run serves both.
        self._awaiting_other_use: dict[tuple[bool, bytes], tuple[Floats, Bits]] = {}

    def keep_to(self, fingerprint: str | None, kept: Mapping[str, str]) -> None:
        if not self.is_loaded():
            self._wanted, self._pin = fingerprint, dict(kept)

    def kept(self) -> dict[str, str]:
        self._model()
        return self._pin

    def _model(self) -> _Model:
        if self._loaded is None:
            try:
                with _loading:
                    loaded, self._pin = _load(self.name, self._pin, self._wanted)
                    self._loaded = loaded
            except Exception as error:
                raise EncoderError(f"The encoder {self.name} cannot be loaded: {error}") from error
        return self._loaded

    def is_loaded(self) -> bool:
        return self._loaded is not None

    def is_at_hand(self) -> bool:
        """Whether it is loaded, or can be without a download."""
        return self.is_loaded() or model_files.is_local(self.name, self._pin)

    def fingerprint(self) -> str:
        return self._model().checksum

    def has_default_scale(self) -> bool:
        return self.fingerprint() == model_files.DEFAULT_CHECKSUM

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        return side_by_side(self._encode, texts)

    def _encode(self, text: str) -> Encoded:
        model = self._model()
        prefix, ids = model.prefixed_ids(model.config.passage_prefix, text)
        return Encoded(*self._run(prefix, ids, is_question=False))

    def encode_question(self, pieces: Sequence[str]) -> EncodedQuestion:
        model = self._model()
        prefix, ids = model.prefixed_ids(model.config.question_prefix, "".join(pieces[:1]))
        origins = [0] * len(ids)
        for index, piece in enumerate(pieces[1:], 1):
            piece_ids = model.token_ids(" " + piece)
            ids += piece_ids
            origins += [index] * len(piece_ids)
        letters = list(map(model.letters, ids))
        return EncodedQuestion(*self._run(prefix, ids, is_question=True), origins, letters)

    def _run(self, prefix: list[int], ids: list[int], *, is_question: bool) -> tuple[Floats, Bits]:
        model, waiting = self._model(), self._awaiting_other_use
        digest = hashlib.sha256(repr((prefix, ids)).encode()).digest()
        if known := waiting.pop((not is_question, digest), None):
            return known
        try:
            vector, tokens = model.run(prefix, ids)
        except Exception as error:
            raise EncoderError(f"The encoder {self.name} failed: {error}") from error
        if len(waiting) >= _MOST_AWAITING:
            waiting.clear()
        waiting[is_question, digest] = encoded = vector, sign_bits(tokens)
        return encoded
