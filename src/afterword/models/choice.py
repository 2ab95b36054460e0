"""Turns the `encoder=` argument into an encoder."""

import inspect
import os
from pathlib import Path

from afterword import protocols
from afterword.errors import InvalidInputError
from afterword.models.embeddings import Embed, EmbeddingsEncoder, FunctionEncoder
from afterword.models.encoder import Encoder
from afterword.models.onnx import OnnxEncoder

EncoderChoice = str | os.PathLike[str] | protocols.Encoder | Embed | Encoder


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
