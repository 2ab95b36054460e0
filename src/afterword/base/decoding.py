"""Turns the bytes of a user's file into UTF-8."""

import codecs
import json


def to_utf8(data: bytes) -> bytes:
    """Remove a file's byte order mark, and convert UTF-16 or UTF-32 to UTF-8.

    Other bytes stay as they are, because the parts of an email name their own charsets.
    """
    if (codec := json.detect_encoding(data)).startswith("utf-8"):
        return data.removeprefix(codecs.BOM_UTF8)
    return data.decode(codec, "replace").encode()
