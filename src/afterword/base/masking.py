"""Replaces API keys, tokens and passwords in a text by a mark.

Kingfisher's rules find the credentials of several hundred services, offline. They are strict about
each format, so a few well-known prefixes are added here, and `named_secrets` adds the rest.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from afterword.base import named_secrets
from afterword.errors import MissingExtraError

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

MASK = "[secret]"
_SHORTEST = 8
_BY_FORM = tuple(
    map(
        re.compile,
        (
            r"(?<![\w-])((?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-"
            r"|aw_|hf_(?=[A-Za-z\d]{30}))(?=[\w-]{0,60}[0-9A-Z])[\w-]{20,})",
            r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
            r"(?i)\b(?:Bearer|Authorization[\"']?: [\"']?(?:Basic|Token|Bot)) "
            r"(?=[\w.~+/-]{0,60}\d)([\w.~+/-]{16,}=*)",
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----((?:\s++[A-Za-z0-9+/=]{16,}+)++)",
        ),
    )
)
# Providers refuse a message in which these have changed, and they hold no readable text.
_OPAQUE = frozenset({"signature", "thought_signature", "thoughtSignature", "encrypted_content"})


def has_detector() -> bool:
    return find_spec("kingfisher_sdk") is not None


def require() -> None:
    """Raise if the detector is not installed. Without it, only names and prefixes are found."""
    if not has_detector():
        raise MissingExtraError.of("secrets", "Masking secrets")


@cache
def _scanner() -> "Scanner | None":
    if not has_detector():
        return None
    from kingfisher_sdk import Scanner

    return Scanner()


def masked(text: str) -> str:
    """Return the text with `MASK` in place of each secret. Masking it again changes nothing."""
    if len(text) < _SHORTEST:
        return text
    # Names come first: the detector may take only a part of a value, and so hide what it is.
    spans = [match.span(1) for pattern in _BY_FORM for match in pattern.finditer(text)]
    spans += named_secrets.spans(text)
    return _detected(MASK.join(text[start:end] for start, end in _gaps(spans, len(text))))


def masked_json(value: Any) -> Any:
    """Return a JSON value with the secrets in each of its strings masked."""
    if isinstance(value, list | tuple):
        return list(map(masked_json, value))
    if isinstance(value, dict):
        is_binary = value.get("type") == "base64"
        return {
            key: inner
            if key in _OPAQUE or (is_binary and key == "data")
            else _masked_field(key, inner)
            for key, inner in value.items()
        }
    return _masked_string(value) if isinstance(value, str) else value


def masked_stored(stored: str) -> str:
    """Mask a value that is held as compact JSON text."""
    return json.dumps(masked_json(json.loads(stored)), ensure_ascii=False, separators=(",", ":"))


def _masked_field(key: object, value: Any) -> Any:
    if isinstance(key, str) and isinstance(value, str):
        return MASK if named_secrets.is_secret_field(key, value) else _masked_string(value)
    return masked_json(value)


def _masked_string(text: str) -> str:
    """Mask a string. If it is JSON, as a tool call's arguments are, it stays valid."""
    if text.startswith(('{"', '[{"')):
        with suppress(ValueError, RecursionError):
            given = json.loads(text)
            changed = masked_json(given)
            return text if changed == given else json.dumps(changed, ensure_ascii=False)
    return masked(text)


def _detected(text: str) -> str:
    """Mask what Kingfisher's rules find."""
    if (scanner := _scanner()) is None:
        return text
    raw = text.encode(errors="surrogatepass")
    # The detector guesses UTF-16 from zero bytes, which would shift its positions.
    found = scanner.scan(raw.replace(b"\0", b" "))
    spans = [(one.location["start_offset"], one.location["end_offset"]) for one in found]
    # A finding that is not visible can be a host or a user's name that goes with a key.
    spans = [
        span
        for span, one in zip(spans, found, strict=True)
        if (one.visible or "secret" in one.rule_id)
        and MASK.encode() not in raw[max(span[0] - 1, 0) : span[1] + 1]
        and not named_secrets.is_example(raw[span[0] : span[1]].decode(errors="replace"))
    ]
    return MASK.join(
        raw[start:end].decode(errors="surrogatepass") for start, end in _gaps(spans, len(raw))
    )


def _gaps(spans: list[tuple[int, int]], length: int) -> Iterator[tuple[int, int]]:
    """Yield the stretches before, between and after some spans, which may overlap."""
    done = None
    for start, end in sorted(spans):
        if done is None or start > done:
            yield done or 0, start
        done = max(done or 0, end)
    yield done or 0, length
