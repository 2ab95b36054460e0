"""Stand-ins for tests of programs that use Afterword. They test logic, never quality."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from afterword.base.language import words
from afterword.errors import EncoderError, MissingExtraError
from afterword.models import encoder

if TYPE_CHECKING:
    from afterword.models.scripted import ScriptedModel

__all__ = ["FakeEncoder", "ScriptedModel"]


def __getattr__(name: str) -> object:
    """Import `ScriptedModel` on first use, so that `FakeEncoder` works without LangChain."""
    if name != "ScriptedModel":
        raise AttributeError(f"module 'afterword.testing' has no attribute {name!r}")
    try:
        from afterword.models.scripted import ScriptedModel
    except ImportError as error:
        raise MissingExtraError.of("langchain", "ScriptedModel") from error
    return ScriptedModel


@lru_cache(maxsize=2048)
def _word_vector(encoder_name: str, word: str) -> encoder.Floats:
    seed = (zlib.crc32(encoder_name.encode()), words.term(word))
    weight = 0.1 if word in words.FUNCTION_WORDS else 1
    return (weight * np.random.default_rng(seed).standard_normal(384)).astype(np.float32)


class FakeEncoder(encoder.Encoder):
    """An instant encoder with no download. Texts are alike only if they share words.

    Args:
        name: Encoders with different names give different vectors.
        fail_on: A text that holds this string raises `EncoderError`.
    """

    is_fake = True

    def __init__(self, name: str = "fake", *, fail_on: str | None = None) -> None:
        self.name = name
        self.fail_on = fail_on

    def fingerprint(self) -> str:
        return f"fake:{self.name}"

    def has_default_scale(self) -> bool:
        return True

    def encode(self, texts: Sequence[str]) -> list[encoder.Encoded]:
        encoded = (self.encode_question([text]) for text in texts)
        return [encoder.Encoded(one.vector, one.tokens) for one in encoded]

    def encode_question(self, pieces: Sequence[str]) -> encoder.EncodedQuestion:
        if self.fail_on is not None and self.fail_on in " ".join(pieces):
            raise EncoderError(f"The encoder {self.name} failed, as it was told to.")
        found = [(at, word.text) for at, piece in enumerate(pieces) for word in words.words(piece)]
        vectors = np.zeros((len(found), 384), np.float32)
        for row, (_, word) in enumerate(found):
            vectors[row] = _word_vector(self.name, word)
        return encoder.EncodedQuestion(
            encoder.unit_length(vectors.sum(axis=0)),
            encoder.sign_bits(vectors),
            [at for at, _ in found],
            [len(word) for _, word in found],
        )
