"""Records as JSON, and a short hash that is the same in every process and release."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Any

# Surrogates cannot be written as UTF-8, and some readers take the others for line breaks.
_ESCAPED = re.compile("[\ud800-\udfff\x7f-\x9f\u2028\u2029]")
_PLAIN = frozenset({str, int, float, bool, type(None), datetime})


def to_jsonable(value: Any) -> Any:
    """Turn a record into dicts and lists, without its private fields."""
    kind: type = type(value)
    if kind in _PLAIN:
        return value
    if (names := _public_fields(kind)) is not None:
        return {name: to_jsonable(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {key: to_jsonable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [to_jsonable(one) for one in value]
    return value


@cache
def _public_fields(kind: type) -> list[str] | None:
    if not dataclasses.is_dataclass(kind):
        return None
    return [field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")]


def json_text(value: object, indent: int | None = None) -> str:
    dumped = json.dumps(value, ensure_ascii=False, indent=indent, default=datetime.isoformat)
    return _ESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", dumped)


def fingerprint(value: str | bytes) -> int:
    """Return a hash that is the same in every process, and fits a BIGINT."""
    data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
    return int.from_bytes(hashlib.sha256(data).digest()[:8]) >> 1
