"""Makes an encoder of the `encoder=` argument. A user's own gives sentence vectors only."""

import base64
import hashlib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from afterword import protocols
from afterword.base import observing
from afterword.errors import EncoderError, InvalidInputError
from afterword.models.encoder import (
    Encoded,
    EncodedQuestion,
    Encoder,
    Floats,
    encodable,
    quantised,
    unit_length,
)
from afterword.models.onnx import OnnxEncoder

# The attributes in which integrations keep what decides their vectors.
_IDENTIFYING = ("model", "model_name", "model_id", "deployment", "dimensions", "size")
# Databases keep this text's vector, so it never changes.
_SAMPLE = "In March my sister and I took the night train to Porto, for 84 euros."
# One model's vectors differ a little between machines and runs, and two models' far more.
_SAME_WITHIN = 0.2

Embed = Callable[[list[str]], Sequence[Sequence[float]]]
EncoderChoice = str | os.PathLike[str] | protocols.Encoder | Embed | Encoder


class EmbeddingsEncoder(Encoder):
    def __init__(self, embeddings: protocols.Encoder) -> None:
        self._embeddings = embeddings
        settings = {key: getattr(embeddings, key, None) for key in _IDENTIFYING}
        known = [f"{key}={value}" for key, value in settings.items() if type(value) in (str, int)]
        self.name = f"{type(embeddings).__name__}({', '.join(known)})"
        self._recorded: tuple[str | None, str | None] = None, None
        self._sample: bytes | None = None
        self._fingerprint: str | None = None

    def keep_to(self, fingerprint: str | None, kept: Mapping[str, str]) -> None:
        self._recorded, self._fingerprint = (fingerprint, kept.get("sample")), None

    def kept(self) -> dict[str, str]:
        return {"sample": base64.b64encode(self._sampled()).decode()}

    def fingerprint(self) -> str:
        """Its name, unless a sample's vector shows that this now stands for another model."""
        if self._fingerprint is None:
            sample, own, (recorded, kept) = self._sampled(), self._identity(), self._recorded
            if recorded and kept and recorded.startswith(own):
                differs = not _alike(sample, base64.b64decode(kept))
                # One that disagrees with itself, as a random stand-in does, cannot be judged.
                is_other = differs and _alike(sample, self._ask())
                own = f"{own} {hashlib.sha256(sample).hexdigest()[:12]}" if is_other else recorded
            self._fingerprint = own
        return self._fingerprint

    def _identity(self) -> str:
        return self.name

    def _ask(self) -> bytes:
        return quantised(self.encode_question([_SAMPLE]).vector)

    def _sampled(self) -> bytes:
        self._sample = self._sample or self._ask()
        return self._sample

    def _checked(self, values: Sequence[float]) -> Floats:
        vector = unit_length(values)
        if self._sample and len(vector) != len(self._sample):
            raise EncoderError(
                f"Its vectors had {len(self._sample)} numbers, and now {len(vector)}."
            )
        return vector

    def _call(self) -> observing.Work:
        model = getattr(self._embeddings, "model", None)
        name = model if isinstance(model, str) else self.name
        return observing.model_call("embeddings", name, observing.provider_of(self._embeddings))

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        try:
            with self._call():
                vectors = self._embeddings.embed_documents([encodable(text) for text in texts])
            each = zip(vectors, texts, strict=True)
            return [Encoded(self._checked(vector)) for vector, _ in each]
        except Exception as error:
            raise EncoderError(f"The encoder {self.name} failed: {error}") from error

    def encode_question(self, pieces: Sequence[str]) -> EncodedQuestion:
        try:
            with self._call():
                vector = self._embeddings.embed_query(encodable(" ".join(pieces)))
            return EncodedQuestion(self._checked(vector))
        except Exception as error:
            raise EncoderError(f"The encoder {self.name} failed: {error}") from error


class FunctionEncoder(EmbeddingsEncoder):
    """A function from texts to their vectors."""

    def __init__(self, embed: Embed) -> None:
        calls = SimpleNamespace(embed_documents=embed, embed_query=lambda text: embed([text])[0])
        super().__init__(calls)
        self.name = getattr(embed, "__name__", type(embed).__name__)

    def _identity(self) -> str:
        # A name such as "embed" says little, so the length of its vectors counts too.
        return f"{self.name}:{len(self._sampled())}"


def _alike(one: bytes, other: bytes) -> bool:
    first, second = (unit_length(np.frombuffer(each, np.int8)) for each in (one, other))
    return len(one) == len(other) and bool(np.linalg.norm(first - second) < _SAME_WITHIN)


def choose_encoder(choice: object) -> Encoder:
    """Make the encoder that a choice names, without loading or downloading anything."""
    if isinstance(choice, Encoder):
        return choice
    if isinstance(choice, protocols.Encoder):
        return EmbeddingsEncoder(choice)
    if callable(choice) and not inspect.iscoroutinefunction(choice):
        return FunctionEncoder(choice)
    if not isinstance(choice, str | os.PathLike) or not os.fspath(choice):
        raise InvalidInputError(
            "`encoder` must be a Hugging Face model's name, a folder, an afterword.Encoder such as "
            f"a LangChain Embeddings, or a synchronous function, not {choice!r}."
        )
    folder = Path(choice).expanduser()
    is_path = not isinstance(choice, str) or choice.startswith((".", "~")) or folder.is_absolute()
    return OnnxEncoder(str(folder.resolve()) if is_path or folder.is_dir() else str(choice))
