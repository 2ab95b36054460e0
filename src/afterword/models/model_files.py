"""Finds an ONNX model's files: in a folder, in the Hugging Face cache, or by download."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath

from afterword.errors import EncoderError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
# Pinned, so that a change upstream cannot set old and new vectors apart.
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
DEFAULT_CHECKSUM = "6ea94d8f890e7e0ec326cd8e75eacdcbed9611a0c3d7cbff4e5eac08969213a8"
_MODEL_FILES = (
    "onnx/model_quantized.onnx",
    "model_quantized.onnx",
    "onnx/model.onnx",
    "model.onnx",
)
_TOKENIZER_FILE = "tokenizer.json"
# In ONNX's protobuf, a tensor that is stored elsewhere has an `external_data` entry (field 13) with
# the key "location". The group is the length of the file name that follows, in one or two bytes.
_EXTERNAL_LOCATION = re.compile(
    rb"\n\x08location\x12(?:(?<=\x6a.{12})|(?<=\x6a[\x80-\xff].{12}))([\x80-\xff]?.)", re.DOTALL
)


class Source(ABC):
    """The place that holds one model's files. Files are named by their path within it."""

    name: str
    # The model's file is the first of these that is there.
    model_files: tuple[str, ...] = _MODEL_FILES

    @abstractmethod
    def find(self, *files: str) -> Path | None:
        """The local path of the first of these files that the model has."""

    def require(self, *files: str) -> Path:
        if path := self.find(*files):
            return path
        raise EncoderError(f"{self.name} has no {' or '.join(files)}.")

    def model_and_tokenizer(self) -> tuple[Path, Path]:
        model = self.find(*self.model_files)
        if model is None or (tokenizer := self.find(_TOKENIZER_FILE)) is None:
            raise EncoderError(
                f"{self.name} must hold {_TOKENIZER_FILE} and one of {', '.join(self.model_files)}."
            )
        return model, tokenizer

    def is_local(self) -> bool:
        return bool(self._local(_TOKENIZER_FILE)) and any(map(self._local, self.model_files))

    def pin(self, model: Path) -> dict[str, str]:
        """What it takes, besides the name, to find the same files anywhere and at any time."""
        return {}

    def _file_of(self, model: Path) -> str:
        return next(one for one in self.model_files if self._local(one) == model)

    def external_weights(self, model: Path) -> list[Path]:
        """The files beside a model in which it keeps weights."""
        beside = self._file_of(model).removesuffix(model.name)
        return [self.require(beside + one) for one in _external_locations(model.read_bytes())]

    @abstractmethod
    def _local(self, file: str) -> Path | None:
        """The file's path, if it is on this computer."""

    def _checked(self, file: str) -> str:
        """Refuse a path that leads out of the model, as one that its own files name might."""
        path = PureWindowsPath(file)  # It reads both kinds of slash.
        if path.anchor or ".." in path.parts:
            raise EncoderError(f"{self.name} refers to {file}, which is outside its folder.")
        return file


class _Folder(Source):
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise EncoderError(f"There is no folder {folder}.")
        self.name = str(folder)

    def find(self, *files: str) -> Path | None:
        return next(filter(None, map(self._local, files)), None)

    def _local(self, file: str) -> Path | None:
        path = Path(self.name, self._checked(file))
        return path if path.is_file() else None


class _Repository(Source):
    """A model on Hugging Face. With no revision, the first file that is found settles that."""

    def __init__(self, name: str, revision: str | None = None, file: str | None = None) -> None:
        self.name, self._revision = name, revision
        self.model_files = (file,) if file else _MODEL_FILES

    def find(self, *files: str) -> Path | None:
        # A later file that happens to be cached must not win, or machines would choose differently.
        for file in files:
            if path := self._local(file) or self._download(file):
                self._revision = path.parents[len(Path(file).parts) - 1].name
                return path
        return None

    def model_and_tokenizer(self) -> tuple[Path, Path]:
        from huggingface_hub import constants, list_repo_files

        if not (self.find(*self.model_files) or constants.HF_HUB_OFFLINE):
            files = list_repo_files(self.name, revision=self._revision)
            # A longer name is mostly that of a variant for one kind of processor.
            others = sorted((len(one), one) for one in files if one.endswith(".onnx"))
            self.model_files = tuple(one for _, one in others[:1]) or self.model_files
        return super().model_and_tokenizer()

    def pin(self, model: Path) -> dict[str, str]:
        return {"revision": str(self._revision), "file": self._file_of(model)}

    def _cached(self, file: str) -> object:
        """A path; None if the cache knows nothing; or its mark for a file that does not exist."""
        from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self.name, self._checked(file), revision=self._revision)

    def _local(self, file: str) -> Path | None:
        return Path(cached) if isinstance(cached := self._cached(file), str) else None

    def _download(self, file: str) -> Path | None:
        from huggingface_hub import constants, hf_hub_download
        from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

        # For a user who has chosen to work offline, the model is what the cache holds of it.
        if self._revision and (self._cached(file) or constants.HF_HUB_OFFLINE):
            return None
        try:
            return Path(hf_hub_download(self.name, file, revision=self._revision))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError as error:
            # A mirror may answer with a bare 404, which the client takes for a failed connection.
            response = getattr(error.__cause__, "response", None)
            if getattr(response, "status_code", None) == 404:
                return None
            raise


def source_of(name: str, pin: Mapping[str, str] | None = None) -> Source:
    """The files of a model, which is named by an absolute path or as on Hugging Face.

    With no pin, a revision that is on this computer is preferred to a download.
    """
    if Path(name).is_absolute():
        return _Folder(Path(name))
    _without_telemetry()
    if pin:
        return _Repository(name, pin["revision"], pin["file"])
    cached = (_Repository(name, revision) for revision in _cached_revisions(name))
    return next((one for one in cached if one.is_local()), _Repository(name))


def cached_sources(name: str) -> Iterator[Source]:
    """Each revision and model file of a model on Hugging Face that is on this computer."""
    for revision in () if Path(name).is_absolute() else _cached_revisions(name):
        every = (_Repository(name, revision, file) for file in _MODEL_FILES)
        yield from (one for one in every if one.is_local())


def find(name: str) -> tuple[Path, Path]:
    """The paths of the model and of its tokenizer."""
    if name != DEFAULT_MODEL:
        return source_of(name).model_and_tokenizer()
    if cached := _default_snapshot():
        return cached
    from huggingface_hub import hf_hub_download

    model, tokenizer = (
        Path(hf_hub_download(name, file, revision=_DEFAULT_REVISION))
        for file in (_MODEL_FILES[0], _TOKENIZER_FILE)
    )
    return model, tokenizer


def is_local(name: str, pin: Mapping[str, str] | None = None) -> bool:
    """Whether a model and its tokenizer are on this computer. It asks no server."""
    if name == DEFAULT_MODEL:
        return _default_snapshot() is not None
    is_there = not Path(name).is_absolute() or Path(name).is_dir()
    return is_there and source_of(name, pin).is_local()


def place_of(name: str) -> Path:
    """The folder that a model is read from: its own, or the cache of downloads."""
    if Path(name).is_absolute():
        return Path(name)
    _without_telemetry()
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE)


def _external_locations(graph: bytes) -> list[str]:
    locations = set()
    for found in _EXTERNAL_LOCATION.finditer(graph):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
        locations.add(graph[found.end() : found.end() + length].decode())
    return sorted(locations)


def _without_telemetry() -> None:
    if "HF_HUB_DISABLE_TELEMETRY" not in os.environ:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from huggingface_hub import constants

        # The library reads the variable once, and the program may have imported it already.
        constants.HF_HUB_DISABLE_TELEMETRY = True


def _cache_of(name: str) -> Path:
    return place_of(name) / f"models--{name.replace('/', '--')}"


def _cached_revisions(name: str) -> list[str]:
    """The model's revisions in the cache: that of its main branch, and then the newest first."""
    branch = _cache_of(name) / "refs" / "main"
    main = branch.read_text() if branch.is_file() else None
    found = _cache_of(name).glob("snapshots/*")
    ordered = sorted(found, key=lambda one: (one.name != main, -one.stat().st_mtime))
    return [one.name for one in ordered]


def _default_snapshot() -> tuple[Path, Path] | None:
    """Look in the cache without importing the download client, which is slow to load."""
    folder = _cache_of(DEFAULT_MODEL) / "snapshots" / _DEFAULT_REVISION
    model, tokenizer = folder / _MODEL_FILES[0], folder / _TOKENIZER_FILE
    return (model, tokenizer) if model.is_file() and tokenizer.is_file() else None
