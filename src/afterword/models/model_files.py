"""Finds an ONNX model's files: in a folder, in the Hugging Face cache, or by download."""

import os
from pathlib import Path

from afterword.errors import EncoderError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
# Pinned, so that a change upstream cannot set old and new vectors apart.
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MODEL_FILES = (
    "onnx/model_quantized.onnx",
    "model_quantized.onnx",
    "onnx/model.onnx",
    "model.onnx",
)
_TOKENIZER_FILE = "tokenizer.json"


def find(name: str) -> tuple[Path, Path]:
    """The paths of the model and of its tokenizer."""
    if Path(name).is_absolute():
        return _in_folder(Path(name))
    revision = _DEFAULT_REVISION if name == DEFAULT_MODEL else None
    if revision and (cached := _pinned_snapshot(name, revision)):
        return cached
    return _from_hub(name, revision)


def _in_folder(folder: Path) -> tuple[Path, Path]:
    if not folder.is_dir():
        raise EncoderError(f"There is no folder {folder}.")
    model = next((folder / file for file in _MODEL_FILES if (folder / file).is_file()), None)
    if model is None or not (folder / _TOKENIZER_FILE).is_file():
        raise EncoderError(
            f"{folder} must hold {_TOKENIZER_FILE} and one of {', '.join(_MODEL_FILES)}."
        )
    return model, folder / _TOKENIZER_FILE


def _without_telemetry() -> None:
    # The library reads this once, when it is first imported.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def _pinned_snapshot(name: str, revision: str) -> tuple[Path, Path] | None:
    """Look in the cache without importing the download client, which is slow to load."""
    _without_telemetry()
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, "models--" + name.replace("/", "--"), "snapshots", revision)
    model, tokenizer = folder / _MODEL_FILES[0], folder / _TOKENIZER_FILE
    return (model, tokenizer) if model.is_file() and tokenizer.is_file() else None


def _from_hub(name: str, revision: str | None) -> tuple[Path, Path]:
    _without_telemetry()
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def fetch(*files: str) -> Path:
        for file in files:
            if isinstance(cached := try_to_load_from_cache(name, file, revision=revision), str):
                return Path(cached)
        for file in files:
            try:
                return Path(hf_hub_download(name, file, revision=revision))
            except RemoteEntryNotFoundError:
                continue
        raise EncoderError(f"{name} has none of these files: {', '.join(files)}.")

    return fetch(*_MODEL_FILES[: 1 if revision else None]), fetch(_TOKENIZER_FILE)
