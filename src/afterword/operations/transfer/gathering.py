"""Lists the files that an import reads: those that are named, and those in folders and ZIPs."""

import os
import posixpath
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from afterword.errors import InvalidInputError, MissingExtraError
from afterword.operations.transfer import documents

# These bound what is taken from folders and archives. A file that is named has no limit.
MAX_FILES = 20_000
MAX_UNPACKED_BYTES = 4_000_000_000
MAX_ENTRIES = 200_000
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".md", ".markdown")
_NOT_THE_USERS = ("__MACOSX", "node_modules", "__pycache__")
_CONVERSATIONS = re.compile(r"conversations(?:-\d+)?\.json", re.I)
_LINKS = "links that lead out of the folder or to a hidden file"
_ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
# What `zipfile` raises for an archive that is damaged, or compressed in a way that it cannot read.
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, UnicodeError, EOFError, NotImplementedError)


@dataclass(frozen=True, slots=True)
class Member:
    """One file to read."""

    # What an error calls it.
    name: str
    # Its path within what was named. Without the suffix, this is its default thread.
    path: PurePosixPath
    # Its whole path, by which a later import knows it. A stream may have none.
    origin: str | None
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    # Whether it was only found in a folder or an archive, and so may be of no known format.
    is_found: bool = False
    # Whether it lies in an archive.
    is_packed: bool = False


@dataclass(slots=True)
class Gathered:
    members: list[Member] = field(default_factory=list)
    # The whole paths of the folders and archives.
    containers: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    _files: int = 0
    _bytes: int = 0

    def count(self, members: list[Member]) -> None:
        self._files += len(members)
        self._bytes += sum(one.size for one in members)
        if self._files > MAX_FILES:
            raise InvalidInputError(f"it has more than {MAX_FILES:,} files. Import it in parts.")
        if self._bytes > MAX_UNPACKED_BYTES:
            raise InvalidInputError(
                f"its files hold more than {MAX_UNPACKED_BYTES:,} bytes when unpacked. "
                "Import them in parts, or name each file."
            )


class _Archives:
    """Opens archives as they are read, and keeps only the last: a process may open few files."""

    def __init__(self) -> None:
        # An archive inside another has a place of its own, since the two are read in turn.
        self._last: dict[bool, tuple[Member, zipfile.ZipFile, ExitStack]] = {}

    def opened(self, member: Member) -> zipfile.ZipFile:
        if last := self._last.get(member.is_packed):
            if last[0] is member:
                return last[1]
            self._last.pop(member.is_packed)[2].close()
        with ExitStack() as stack:
            stream = stack.enter_context(member.open())
            # Seeking within a compressed file would unpack it again each time.
            stream = _copied(stream, stack) if member.is_packed else stream
            archive = stack.enter_context(zipfile.ZipFile(stream))
            self._last[member.is_packed] = member, archive, stack.pop_all()
        return archive

    def close(self) -> None:
        for _, _, stack in self._last.values():
            stack.close()


class FileError(InvalidInputError):
    """A fault that already names its file."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn whatever goes wrong with reading a file into a refusal that names it."""
    try:
        yield
    except FileError:
        raise
    except (InvalidInputError, OSError, *_BAD_ZIP) as error:
        cause: object = error
        if isinstance(error, OSError):
            cause = f"{error.strerror or error}."
        elif not isinstance(error, InvalidInputError):
            cause = f"this ZIP archive is damaged, cut short or of an unknown kind ({error})."
        joint = "," if str(cause).startswith("line ") else ":"
        raise FileError(f"{name}{joint} {cause} Nothing was imported.") from None


@contextmanager
def gathered(given: Any) -> Iterator[Gathered]:
    """List the files. They can be opened until the block ends."""
    is_one = hasattr(given, "read") or not isinstance(given, list | tuple | Iterator)
    files = [given] if is_one else list(given)
    if not files:
        raise InvalidInputError("Name at least one file to import.")
    found = Gathered()
    with ExitStack() as stack, closing(_Archives()) as archives:
        for file in files:
            with blaming(_name_of(file)):
                _add(found, file, stack, archives)
        found.members = _told_apart(found.members)
        yield found


def _name_of(file: object) -> str:
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return name if isinstance(name, str) and name and not name.startswith("<") else "input"


def _add(found: Gathered, file: Any, stack: ExitStack, archives: _Archives) -> None:
    name, before = _name_of(file), len(found.members)
    if file == "":
        raise InvalidInputError("the file's name is empty.")
    if isinstance(file, str | os.PathLike):
        path = Path(file).expanduser()
        if path.is_dir():
            found.containers.append(path.resolve().as_posix())
            _add_all(found, _in_folder(found, path, name), archives, opens_archives=True)
            return _require_any(found, before)
        if path.is_file():
            member = _on_disk(path, name, PurePosixPath(path.name))
        else:
            member = _of_stream(stack.enter_context(path.open("rb")), name, stack)
    elif hasattr(file, "read") and isinstance(file.read(0), bytes):
        member = _of_stream(file, name, stack)
    else:
        raise InvalidInputError("give a path, or a file that is open in binary mode.")
    is_archive = _head(member, 4).startswith(_ZIP_MARKS) and member.path.suffix.lower() != ".docx"
    if not is_archive or documents.WORDS_TEXT in archives.opened(member).namelist():
        return found.members.append(member)
    found.containers += [member.origin] if member.origin else []
    _add_all(found, _in_archive(found, member, archives), archives, opens_archives=True)
    return _require_any(found, before)


def _require_any(found: Gathered, before: int) -> None:
    if len(found.members) == before:
        if any("extra" in one for one in found.skipped):
            raise MissingExtraError.of("documents", "Importing documents")
        raise InvalidInputError(
            f"it holds no file whose name ends in {', '.join([*_SUFFIXES, *documents.SUFFIXES])}."
        )


def _head(member: Member, size: int) -> bytes:
    with member.open() as stream:
        return stream.read(size)


def _on_disk(file: Path, name: str, path: PurePosixPath) -> Member:
    origin = (file.parent.resolve() / file.name).as_posix()
    return Member(name, path, origin, file.stat().st_size, lambda: file.open("rb"))


def _of_stream(stream: IO[bytes], name: str, stack: ExitStack) -> Member:
    if not stream.seekable():
        stream = _copied(stream, stack)
    start = stream.tell()

    def rewound() -> AbstractContextManager[IO[bytes]]:
        stream.seek(start)
        return nullcontext(stream)

    origin = Path(name).resolve().as_posix() if name != "input" and Path(name).is_file() else None
    size = stream.seek(0, os.SEEK_END) - start
    return Member(name, PurePosixPath(Path(name).name), origin, size, rewound)


def _copied(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _NOT_THE_USERS


def _count_entries(count: int) -> None:
    if count > MAX_ENTRIES:
        raise InvalidInputError(f"it has more than {MAX_ENTRIES:,} entries. Import it in parts.")


def _in_folder(found: Gathered, folder: Path, name: str) -> list[Member]:
    def refuse(error: OSError) -> None:
        raise InvalidInputError(f"{error.filename} cannot be listed: {error.strerror}.")

    members, entries, root = [], 0, folder.resolve()
    for parent, folders, files in os.walk(folder, onerror=refuse):
        _count_entries(entries := entries + len(folders) + len(files))
        folders[:] = [one for one in folders if not _is_hidden(one)]
        for file in (Path(parent, one) for one in (*folders, *files) if not _is_hidden(one)):
            if file.is_symlink() and not _is_read(Path(os.path.realpath(file)), root):
                found.skipped[_LINKS] += 1
            elif file.is_file():
                path = PurePosixPath(file.relative_to(folder).as_posix())
                members.append(_on_disk(file, str(Path(name, path)), path))
    return members


def _is_read(target: Path, root: Path) -> bool:
    return target.is_relative_to(root) and not any(map(_is_hidden, target.relative_to(root).parts))


def _in_archive(found: Gathered, outer: Member, archives: _Archives) -> list[Member]:
    """List an archive. Nothing is unpacked to disk, so the paths in it are only names."""
    archive = archives.opened(outer)
    _count_entries(len(archive.infolist()))
    if not {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist()):
        raise InvalidInputError(
            "this is an office file. Save a spreadsheet as CSV, and anything else as PDF or .docx."
        )

    def opener(entry: zipfile.ZipInfo) -> IO[bytes]:
        if entry.flag_bits & 1:
            raise InvalidInputError("it is locked with a password. Unpack the archive first.")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidInputError("it is compressed in an unusual way. Unpack the archive first.")
        if entry.header_offset < 0:
            raise zipfile.BadZipFile("an entry lies outside the file")
        return archives.opened(outer).open(entry)

    members = []
    for entry in archive.infolist():
        parts = [one for one in re.split(r"[\\/]", entry.filename) if one not in ("", ".", "..")]
        if stat.S_ISLNK(entry.external_attr >> 16):
            found.skipped["links in an archive"] += 1
        elif parts and not entry.is_dir() and not any(map(_is_hidden, parts)):
            path = PurePosixPath(*parts)
            origin = outer.origin and f"{outer.origin}/{path}"
            name = f"{outer.name}/{path}"
            read = partial(opener, entry)
            members.append(Member(name, path, origin, entry.file_size, read, is_packed=True))
    return members


def _add_all(
    found: Gathered, members: list[Member], archives: _Archives, *, opens_archives: bool
) -> None:
    """Take the files of a folder or an archive that may hold memories, and count the others."""
    members.sort(key=lambda one: one.path.parts)
    exports = {one.path.parent for one in members if _is_chat_export(one)}
    # Claude Code keeps a conversation's subagents and long tool results in a folder of its name.
    companions = {one.path.with_suffix("") for one in members if _is_transcript(one.path)}
    wanted, zips = [], []
    for one in members:
        suffix = one.path.suffix.lower()
        if not (exports.isdisjoint(one.path.parents) or _CONVERSATIONS.fullmatch(one.path.name)):
            found.skipped["files of a chat export other than its conversations"] += 1
        elif not companions.isdisjoint(one.path.parents):
            found.skipped["files of subagents and tool results"] += 1
        elif suffix == ".zip" and opens_archives:
            zips.append(one)
        elif suffix in documents.SUFFIXES and not documents.is_installed():
            found.skipped["documents, which need the `documents` extra"] += 1
        elif suffix in _SUFFIXES or suffix in documents.SUFFIXES:
            wanted.append(replace(one, is_found=True))
        else:
            found.skipped["files that are not JSON, CSV, Markdown or documents"] += 1
    found.count([*wanted, *zips])
    found.members += wanted
    for one in zips:
        with blaming(one.name):
            folder, packed = one.path.with_suffix(""), _in_archive(found, one, archives)
        inner = [replace(each, path=folder / each.path) for each in packed]
        _add_all(found, inner, archives, opens_archives=False)


def _is_transcript(path: PurePosixPath) -> bool:
    return bool(re.fullmatch(r"[0-9a-f-]{36}\.jsonl", path.name))


def _is_chat_export(member: Member) -> bool:
    if not _CONVERSATIONS.fullmatch(member.path.name):
        return False
    with blaming(member.name):
        return bool(re.search(rb'"(?:mapping|chat_messages)"', _head(member, 1 << 18)))


def _told_apart(members: list[Member]) -> list[Member]:
    """Drop a file that is listed twice, and lengthen the paths of different files of one name."""
    members = list({one.origin or id(one): one for one in members}.values())
    origins: dict[PurePosixPath, list[str]] = {}
    for one in members:
        origins.setdefault(one.path, []).extend([one.origin] if one.origin else [])
    common = {
        path: len(posixpath.commonpath([f"/{one}" for one in whole]).rstrip("/").split("/")) - 1
        for path, whole in origins.items()
        if len(whole) > 1
    }
    return [
        replace(one, path=PurePosixPath(*one.origin.lstrip("/").split("/")[common[one.path] :]))
        if one.origin and one.path in common
        else one
        for one in members
    ]
