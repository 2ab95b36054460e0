"""Covers words inside a value as LangGraph's serialiser wrote it, and keeps every type.

The value is decoded only as far as its strings. No class is imported and no constructor runs, so a
process can do this without LangGraph and without the program's own classes.
"""

import json
import pickletools
from typing import Any

import ormsgpack

from afterword.base.covering import Words

_OPTIONS = ormsgpack.OPT_NON_STR_KEYS
# LangGraph writes an object as an extension that holds its module, its class and its arguments.
_ONE_ARGUMENT, _ARGUMENTS, _KEYWORDS, _PYDANTIC_1, _PYDANTIC_2, _SNAPSHOT = 0, 1, 2, 4, 5, 7
# These are made from free text. In other classes, such as Decimal, a string only spells the value.
_HOLD_TEXT = frozenset({"set", "frozenset", "deque", "SecretStr", "PosixPath", "WindowsPath"})
_PICKLED_TEXT = ("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8")


def covered(kind: str, data: bytes, words: Words) -> bytes:
    """Return the data with the words covered. Data of an unknown kind is returned as it is."""
    if kind == "json":
        after = words.cover_json(before := json.loads(data))
        return data if after == before else json.dumps(after).encode()
    if not words.could_be_in(data):
        return data
    if kind == "msgpack":
        return _Walk(words).rewritten(data)
    if kind == "pickle":
        return _covered_pickle(data, words)
    return _covered_bytes(data, words) if kind in ("bytes", "bytearray") else data


def covered_metadata(kind: str, data: bytes, words: Words) -> bytes:
    """Cover the metadata in a checkpoint's row. The rest names nodes and channels, and stays."""
    if kind != "msgpack" or not words.could_be_in(data):
        return data
    checkpoint, metadata = ormsgpack.unpackb(data, ext_hook=_Extension, option=_OPTIONS)
    walk = _Walk(words)
    metadata = {name: walk.value(one) for name, one in metadata.items()}
    return _packed([checkpoint, metadata]) if walk.has_changed else data


def _covered_bytes(data: bytes, words: Words) -> bytes:
    """Cover bytes that are UTF-8 text. Any others, such as an image, are left whole."""
    try:
        return words.cover(data.decode()).encode()
    except UnicodeDecodeError:
        return data


class _Extension:
    def __init__(self, code: int, data: bytes) -> None:
        self.code, self.data = code, data


class _Walk:
    """One pass over MessagePack data, which is encoded again only if something was covered."""

    def __init__(self, words: Words) -> None:
        self._words, self.has_changed = words, False

    def rewritten(self, data: bytes, code: int = _SNAPSHOT) -> bytes:
        value = ormsgpack.unpackb(data, ext_hook=_Extension, option=_OPTIONS)
        if code == _SNAPSHOT:
            value = self.value(value)
        elif code in (_KEYWORDS, _PYDANTIC_1, _PYDANTIC_2):
            value[2] = {name: self.value(one) for name, one in value[2].items()}
        elif value[1] == "Send":
            value[2][1] = self.value(value[2][1])
        elif value[1] in _HOLD_TEXT:
            value[2] = self.value(value[2])
        return _packed(value) if self.has_changed else data

    def value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.value(one) for one in value]
        if isinstance(value, dict):
            keys = self._words.cover_keys(value)
            self.has_changed |= any(old != new for old, new in keys.items())
            return {self._key(keys[key]): self.value(one) for key, one in value.items()}
        if isinstance(value, _Extension):
            known = (_ONE_ARGUMENT, _ARGUMENTS, _KEYWORDS, _PYDANTIC_1, _PYDANTIC_2, _SNAPSHOT)
            if value.code in known and self._words.could_be_in(value.data):
                data = _Walk(self._words).rewritten(value.data, value.code)
                self.has_changed |= data != value.data
                return _Extension(value.code, data)
            return value
        if not isinstance(value, str | bytes):
            return value
        is_text = isinstance(value, str)
        after = self._words.cover(value) if is_text else _covered_bytes(value, self._words)  # type: ignore[arg-type]
        self.has_changed |= after != value
        return after

    def _key(self, key: Any) -> Any:
        return tuple(map(self._key, self.value(list(key)))) if isinstance(key, tuple) else key


def _packed(value: Any) -> bytes:
    return ormsgpack.packb(
        value, default=lambda one: ormsgpack.Ext(one.code, one.data), option=_OPTIONS
    )


def _covered_pickle(data: bytes, words: Words) -> bytes:
    """Rewrite a pickle's strings, but for one that is the only argument of a constructor."""
    steps = list(pickletools.genops(data))
    starts = [start or 0 for _, _, start in steps] + [len(data)]
    names = [step.name for step, _, _ in steps]
    pieces, has_changed = [], False
    for at, (step, value, _) in enumerate(steps):
        piece = data[starts[at] : starts[at + 1]]
        following = [name for name in names[at + 1 : at + 5] if name != "MEMOIZE"][:2]
        is_free_text = step.name in _PICKLED_TEXT and following != ["TUPLE1", "REDUCE"]
        if is_free_text and words.are_in(str(value)):
            text = words.cover(str(value)).encode(errors="surrogatepass")
            piece, has_changed = b"X" + len(text).to_bytes(4, "little") + text, True
        # Frames are optional, and their lengths would no longer be right.
        pieces.append(b"" if step.name == "FRAME" else piece)
    return b"".join(pieces) if has_changed else data
