"""Reads mbox files, Maildirs and .eml files. It opens nothing for writing."""

import hashlib
import heapq
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from email.message import Message
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import IO, Any

from afterword import Values
from afterword.base.files import to_utf8
from afterword.mail import parsing
from afterword.mail.errors import MailError

# An inbox with more messages than this is big, and a first run takes only its recent ones.
SMALL_INBOX = 50
MAX_BYTES = 30_000_000
# Of old mail only the text is kept, and that comes before the attachments.
MAX_HISTORY_BYTES = 500_000
_FINGERPRINT_LENGTH = 12
_SEPARATOR = re.compile(rb"From (?:.* )?\w{3},? .*\d\d?:\d\d.*\s*|From -?\s*")
_MAILDIR_FLAGS = re.compile(r"[:;!]2,([A-Za-z]*)$")
_HEADER = re.compile(rb"[!-9;-~]+ ?:")


@dataclass(frozen=True, slots=True)
class RawEmail:
    """One message's bytes, or why they could not be read."""

    where: str
    data: bytes
    error: str | None = None
    is_read: bool = False
    is_answered: bool = False
    # This is a case's `place`, in a mailbox that a mail program keeps.
    place: list[Any] | None = None
    # The message was there before the assistant first looked.
    is_old: bool = False


def is_maildir(path: Path) -> bool:
    return (path / "cur").is_dir() or (path / "new").is_dir()


def _files(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            path.stat()
            return [path]
        if is_maildir(path):
            found = [one for name in ("cur", "new") for one in (path / name).glob("[!.]*")]
        else:
            found = [one for one in path.rglob("[!.]*") if one.suffix.lower() in (".eml", ".mbox")]
    except OSError as error:
        raise MailError(f"{path} cannot be read: {error.strerror}.") from error
    return sorted((one for one in found if not one.is_dir()), key=lambda one: (one.name, one))


def _in_file(path: Path) -> Iterator[RawEmail]:
    try:
        with path.open("rb") as file:
            opening = file.peek(4096)[:4096]
            stream: IO[bytes] = file
            if to_utf8(opening) != opening or b"\n" not in opening:
                data = to_utf8(file.read())
                stream = io.BytesIO(data if b"\n" in data[:4096] else data.replace(b"\r", b"\n"))
                opening = stream.getvalue()[:4096]
            if opening.lstrip().startswith(b"From ") and path.suffix.lower() != ".eml":
                for number, data in enumerate(_in_mbox(stream), 1):
                    yield RawEmail(f"{path}, message {number}", data)
            elif opening or path.suffix.lower() == ".eml":
                yield RawEmail(str(path), stream.read(MAX_BYTES))
    except OSError as error:
        yield RawEmail(str(path), b"", f"{error.strerror}.")


def _in_mbox(file: IO[bytes]) -> Iterator[bytes]:
    """Split an mbox into messages.

    `mailbox.mbox` is not used, because it opens the file for writing and splits at every line that
    starts with "From ".
    """
    lines: list[bytes] = []
    for line in file:
        if lines and _SEPARATOR.fullmatch(lines[-1][:1000]) and _HEADER.match(line):
            if data := b"".join(lines[:-1]).strip():
                yield re.sub(rb"(?m)^>(>*From )", rb"\1", data[:MAX_BYTES])
            lines = []
        lines.append(line)
    if data := b"".join(lines).strip():
        yield re.sub(rb"(?m)^>(>*From )", rb"\1", data[:MAX_BYTES])


def _with_flags(raw: RawEmail, file: Path) -> RawEmail:
    """Add the marks of a mail program, from a Maildir's file name or an mbox's headers."""
    if found := _MAILDIR_FLAGS.search(file.name):
        return replace(raw, is_read="S" in found[1], is_answered="R" in found[1])
    headers = _headers_of(raw)
    status, more = (str(headers.get(name, "")) for name in ("Status", "X-Status"))
    return replace(raw, is_read=status.strip() in ("R", "RO", "OR"), is_answered=more[:1] == "A")


def read(path: Path) -> Iterator[RawEmail]:
    for file in _files(path):
        yield from _in_file(file)


def sent_beside(inbox: Path) -> Path | None:
    """Find the folder of sent mail inside a Maildir."""
    names = (".Sent", ".Sent Items", ".Sent Messages")
    return next((inbox / name for name in names if (inbox / name).is_dir()), None)


class FileMailbox:
    # How many messages `new` gives is not known before the files are read.
    expected = 0

    def __init__(self, path: Path, cursors: Values, first_run_days: int) -> None:
        self.path, self._cursors, self._days = path, cursors, first_run_days
        self.key = "file " + hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
        self._seen_files: set[tuple[Path, float, int]] = set()
        self._seen: set[str] = set()
        self._ids: dict[Path, str] = {}

    def skip_present(self) -> None:
        """Leave all that the files hold now to `history`."""
        self._cursors.set(self.key, "".join(map(_fingerprint, read(self.path))))

    def _skipped(self) -> set[str]:
        """Return the fingerprints of the old messages that the first run skipped in a big inbox."""
        if (stored := self._cursors.get(self.key)) is None:
            recent = datetime.now(UTC) - timedelta(days=self._days)
            is_old = {_fingerprint(raw): _is_older(raw, recent) for raw in read(self.path)}
            stored = "".join(one for one in is_old if is_old[one] and len(is_old) > SMALL_INBOX)
            self._cursors.set(self.key, stored)
        starts = range(0, len(stored), _FINGERPRINT_LENGTH)
        return {stored[at : at + _FINGERPRINT_LENGTH] for at in starts}

    def new(self, since: datetime | None) -> Iterator[RawEmail]:
        """Yield the messages that this process has not seen.

        Messages that an earlier process saw may come again. The caller knows them by their content.
        """
        skipped, is_first = None, self._cursors.get(self.key) is None
        place = ["", 0, 0] if is_maildir(self.path) else None
        for file in _files(self.path):
            try:
                stamp = (file, (status := file.stat()).st_mtime, status.st_size)
            except FileNotFoundError:
                continue  # A mail program renamed the file, and the next pass finds it.
            if stamp in self._seen_files:
                continue
            skipped = self._skipped() if skipped is None else skipped
            for raw in _in_file(file):
                digest = hashlib.sha256(raw.data or raw.where.encode(errors="replace")).hexdigest()
                is_old = _fingerprint(raw) in skipped and (since is None or _is_older(raw, since))
                if digest not in self._seen and not is_old:
                    raw = replace(_with_flags(raw, file), place=place)
                    yield replace(raw, is_old=is_first or since is not None)
                self._seen.add(digest)
            self._seen_files.add(stamp)
        if skipped is None and self._cursors.get(self.key) is None:
            self._cursors.set(self.key, "")

    def history(self, limit: int) -> tuple[int, Iterator[RawEmail]]:
        """Count and yield the latest of the old messages that the first run skipped."""
        skipped = self._skipped()
        old = (raw for raw in (read(self.path) if skipped else ()) if _fingerprint(raw) in skipped)
        short = (replace(raw, data=raw.data[:MAX_HISTORY_BYTES]) for raw in old)
        oldest = datetime.min.replace(tzinfo=UTC)
        latest = heapq.nlargest(limit, short, lambda raw: _date_of(raw) or oldest)
        return len(latest), reversed(latest)

    def listed(self, folder: str = "") -> dict[str, bool]:
        """Map each Message-ID in a Maildir, or in its folder, to whether it is answered."""
        found = {}
        # A file that is renamed during one look is caught by the other.
        for _ in range(2 if is_maildir(self.path / folder) else 0):
            for file in _files(self.path / folder):
                if file not in self._ids:
                    headers = (_headers_of(raw).get("Message-ID", "") for raw in _in_file(file))
                    self._ids[file] = "".join(re.findall("<.*?>", str(next(headers, "")))[:1])
                flags = _MAILDIR_FLAGS.search(file.name)
                if not (flags and "T" in flags[1]):
                    found[self._ids[file]] = bool(flags and "R" in flags[1])
        return found


def _headers_of(raw: RawEmail) -> Message:
    return BytesHeaderParser(policy=parsing.POLICY).parsebytes(raw.data[:50_000])


def _fingerprint(raw: RawEmail) -> str:
    """Hash the headers that stay the same when a mail program writes its flags into a message."""
    headers = _headers_of(raw).raw_items()
    named = [one for name, one in headers if name.lower() in ("message-id", "date", "subject")]
    return hashlib.sha256(ascii(named).encode()).hexdigest()[:_FINGERPRINT_LENGTH]


def _date_of(raw: RawEmail) -> datetime | None:
    return parsing.date_of(_headers_of(raw))


def _is_older(raw: RawEmail, moment: datetime) -> bool:
    return (_date_of(raw) or moment) < moment
