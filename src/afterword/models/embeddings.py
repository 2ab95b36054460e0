"""A LangChain `Embeddings` as an encoder. It gives sentence vectors and no tokens."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from afterword.errors import EncoderError
from afterword.models.encoder import Encoded, EncodedQuestion, Encoder, encodable, unit_length

# The attributes in which integrations keep what decides their vectors.
_IDENTIFYING = ("model", "model_name", "model_id", "deployment", "dimensions", "size")


@runtime_checkable
class Embeddings(Protocol):
    def embed_documents(self, texts: list[str]) -> list[list[float]]: ...

    def embed_query(self, text: str) -> list[float]: ...


class EmbeddingsEncoder(Encoder):
    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings
        settings = {key: getattr(embeddings, key, None) for key in _IDENTIFYING}
        known = [f"{key}={value}" for key, value in settings.items() if type(value) in (str, int)]
        self.name = f"{type(embeddings).__name__}({', '.join(known)})"

    def fingerprint(self) -> str:
        return self.name

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        try:
            vectors = self._embeddings.embed_documents([encodable(text) for text in texts])
            return [Encoded(unit_length(vector)) for vector, _ in zip(vectors, texts, strict=True)]
        except Exception as error:
            raise EncoderError(f"The encoder {self.name} failed: {error}") from error

    def encode_question(self, pieces: Sequence[str]) -> EncodedQuestion:
        try:
            vector = self._embeddings.embed_query(encodable(" ".join(pieces)))
            return EncodedQuestion(unit_length(vector))
        except Exception as error:
            raise EncoderError(f"The encoder {self.name} failed: {error}") from error
