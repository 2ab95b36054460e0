"""Reads a user's file as UTF-8, and writes a file so that it appears whole or not at all."""

import codecs
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def to_utf8(data: bytes) -> bytes:
    """Remove a file's byte order mark, and convert UTF-16 or UTF-32 to UTF-8.

    Other bytes stay as they are, because the parts of an email name their own charsets.
    """
    if (codec := json.detect_encoding(data)).startswith("utf-8"):
        return data.removeprefix(codecs.BOM_UTF8)
    return data.decode(codec, "replace").encode()


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield an empty, private file to fill, which replaces `path` only if the block succeeds."""
    handle, name = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    os.close(handle)
    partial = Path(name)
    try:
        yield partial
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
