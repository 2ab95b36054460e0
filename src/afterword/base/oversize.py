"""Keeps what it can of a message that is too large for the log, so that an agent's run goes on."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from afterword.base import message_formats, validation
from afterword.base.message_formats import ORIGINAL_FIELD, Incoming
from afterword.errors import InvalidInputError, warn

_LONGEST_TEXTS = (validation.MAX_TEXT_CHARACTERS // 2, 50_000, 1_000)
_FILE = {"type": "text", "text": "[A file that was too large to keep]"}
_TEXT_TYPES = (None, "text", "input_text", "output_text")


def accept(message: object, *, any_role: bool) -> Incoming:
    """Check a message. Only a tool's result may be cut, unless `any_role` may."""
    try:
        return message_formats.accept(message)
    except InvalidInputError as error:
        fields, shape = message_formats.as_fields(message)
        if not (any_role or message_formats.answered(fields)):
            raise
        own = {name: fields.pop(name) for name in ("at", "metadata") if name in fields}
        plain = json.loads(json.dumps(fields, default=repr, skipkeys=True), parse_constant=str)
        # The original cannot be read once it is cut, and the other fields say what it said.
        whole = {name: one for name, one in plain.items() if name != ORIGINAL_FIELD}
        for most in _LONGEST_TEXTS:
            if (cut := _within(whole, most)) != whole or whole != plain:
                with suppress(InvalidInputError):
                    kept = message_formats.accept({**cut, **own})
                    warn(f"A message is recorded in part. {error}")
                    return replace(kept, shape=shape)
        if not any_role:
            raise
        return replace(message_formats.accept({**plain, **own}), shape=shape)


def _within(value: Any, most: int) -> Any:
    if isinstance(value, str) and len(value) > most:
        lost = f"[… {len(value) - most:,} characters were too many to keep …]"
        return f"{value[: most * 3 // 4]}\n{lost}\n{value[-(most // 4) :]}"
    if isinstance(value, list):
        return [_FILE if _is_large_file(one, most) else _within(one, most) for one in value]
    if isinstance(value, dict):
        return {name: _within(one, most) for name, one in value.items()}
    return value


def _is_large_file(block: Any, most: int) -> bool:
    """Half of a file's bytes are of no use."""
    holds_words = message_formats.is_result(block) or message_formats.is_call(block)
    is_file = message_formats.type_of(block) not in (*_TEXT_TYPES, "function") and not holds_words
    return is_file and len(json.dumps(block)) > most
