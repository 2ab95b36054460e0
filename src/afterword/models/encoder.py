"""What an encoder is to the rest of Afterword, how it is fed, and how its output is packed."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afterword.errors import EncoderError

Floats = NDArray[np.float32]
Bits = NDArray[np.uint64]
# Any working encoder takes this text.
TRIAL = "A trial."
# After this many texts have failed in a row, a harmless one shows whether to go on.
_FAILURES_IN_A_ROW = 4


@dataclass(frozen=True, slots=True)
class Encoded:
    vector: Floats  # of length 1
    # The sign bits of each token's vector, a row each; None if the encoder gives no tokens.
    tokens: Bits | None = None


@dataclass(frozen=True, slots=True)
class Rescaling:
    """Turns one encoder's similarities into those that the default encoder would give."""

    stretch: float = 1.0
    shift: float = 0.0

    def __call__(self, similarities: Floats) -> Floats:
        if (self.stretch, self.shift) == (1, 0):
            return similarities
        return similarities * np.float32(self.stretch) + np.float32(self.shift)


@dataclass(frozen=True, slots=True)
class Scale:
    sentences: Rescaling = Rescaling()
    tokens: Rescaling = Rescaling()


@dataclass(frozen=True, slots=True)
class EncodedQuestion:
    vector: Floats
    tokens: Bits | None = None
    # For each token: which of the question's pieces it is from, and how many letters it has.
    pieces: Sequence[int] = ()
    letters: Sequence[int] = ()
    # A similarity to this question goes through this before it meets a threshold or a weight.
    scale: Scale = Scale()


class Encoder(ABC):
    # How the caller named it, for messages and for opening it again.
    name: str
    # Whether `name` alone is enough to open it again.
    reopens = False
    # Whether it is for tests, which must not load the reader's model either.
    is_fake = False

    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for encoders whose vectors can be compared. Loads the encoder."""

    def kept(self) -> dict[str, str]:
        """What a database keeps, so that this very encoder is found or recognised again."""
        return {}

    def keep_to(self, fingerprint: str | None, kept: Mapping[str, str]) -> None:  # noqa: B027
        """Take note of what a database has kept of an encoder of this name."""

    def has_default_scale(self) -> bool:
        """Whether its similarities are known to need no rescaling."""
        return False

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[Encoded]: ...

    @abstractmethod
    def encode_question(self, pieces: Sequence[str]) -> EncodedQuestion:
        """Encode a question that was split at white space."""


def unit_length(values: Any) -> Floats:
    vector = np.asarray(values, dtype=np.float32)
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise EncoderError("The encoder returned something other than a vector of finite numbers.")
    unit: Floats = vector / max(float(np.sqrt(vector.dot(vector))), 1e-12)
    return unit


def sign_bits(vectors: Floats) -> Bits:
    """Pack the signs of the last axis into 64-bit words, padded with zeros."""
    packed = np.packbits(vectors > 0, axis=-1)
    if spare := -packed.shape[-1] % 8:
        packed = np.pad(packed, [(0, 0)] * (packed.ndim - 1) + [(0, spare)])
    return packed.view(np.uint64)


def quantised(vector: Floats) -> bytes:
    """One byte a dimension. The scale is dropped, since only the direction matters."""
    scale = 127 / max(float(np.abs(vector).max()), 1e-12)
    return bytes(np.round(vector * scale).astype(np.int8).tobytes())


def encodable(text: str) -> str:
    """Replace lone surrogates, which tokenizers refuse, and styled letters, which they lack."""
    return unicodedata.normalize("NFKC", text.encode(errors="replace").decode())


def encode_each(encoder: Encoder, texts: Sequence[str]) -> Iterator[Encoded | EncoderError]:
    """Yield each text's encoding, or else its error, so that one bad text holds up no other.

    A request that fails is halved, which finds a provider's limit and a bad text alike.

    Raises:
        EncoderError: The encoder fails on a harmless text too.
    """
    done, in_a_row = 0, 0
    size = most = len(texts)
    while part := texts[done : done + size]:
        try:
            encoded = encoder.encode(part)
        except EncoderError as error:
            if 1 < len(part) == len(texts):
                encoder.encode([TRIAL])
            if len(part) > 1:
                size = most = (len(part) + 1) // 2
                continue
            yield error
            # This text explains the failures before it, so the size was not their cause.
            done, in_a_row, most = done + 1, in_a_row + 1, len(texts)
            if in_a_row % _FAILURES_IN_A_ROW == 0:
                encoder.encode([TRIAL])
        else:
            yield from encoded
            done, in_a_row, size = done + len(part), 0, min(2 * size, most)


def encode_whole(encoder: Encoder, texts: Sequence[str]) -> list[Encoded]:
    """Encode every text, or raise the error of the first that cannot be."""
    found = []
    for one in encode_each(encoder, texts):
        if isinstance(one, EncoderError):
            raise one
        found.append(one)
    return found
