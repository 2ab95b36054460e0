"""Sums up a tool call in a few words: what was asked for, and whether and how it failed."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from afterword.base import message_formats
from afterword.kinds.kind import texts_in
from afterword.operations.context.blocks import text_of
from afterword.operations.context.turns import Call, Turn

_LONGEST, _LINES_READ, _LONGEST_JSON, _SHAPE = 240, 200, 4_000, 24
# How compilers, shells, Python and the Agents SDK mark a failure, where there is no flag for it.
_BANNER = r"Traceback \(most recent call last\)|[Ee]xit (?:code|status):? -?[1-9]\d*$"
_ERROR = (
    r"(?:[\w.]*(?:Error|Exception)|(?i:error|fatal|panic|fail(?:ed|ure)?))(?:\[\w+\])?\s*[:!(]"
    r"(?! ?0$)|Error executing tool|Command failed|\w*sh: .*command not found|=+ \d+ failed"
    r"|\[?(?:ERROR|FATAL|FAIL|FAILED)\b|npm (?:ERR!|error)|An error occurred while running the tool"
)
_MARKED, _TELLING = re.compile(f"{_BANNER}|{_ERROR}"), re.compile(_ERROR)
_WITH_DIGIT = re.compile(r"(?<![\w.@/-])[\w.@/-]*?\d[\w.@/-]*+")
_STATUS = re.compile(r"(?i)(?:http|status(?:.code)?|error)\W{1,3}[45]\d\d$")


@dataclass(frozen=True, slots=True)
class Made:
    """A call that was made. The serials are those of its own message and its result's."""

    serial: int
    reply_serial: int
    tool: str
    arguments: str
    # The arguments' values alone.
    values: str
    # The lines that name its error, or else the two ends of its result.
    gist: str
    # The same without numbers and arguments, so that it is equal where results are alike.
    shape: str
    failed: bool

    @property
    def signature(self) -> str:
        """What the same error of the same tool has in any run."""
        return f"{self.tool}: {self.shape}"


def made_in(turns: Iterable[Turn]) -> Iterator[Made]:
    return (made(turn, call) for turn in turns for call in turn.calls)


def made(turn: Turn, call: Call) -> Made:
    # A memory tool's result quotes other memories, of which no copy may be kept.
    is_own = message_formats.is_own_tool(call.name)
    text = "" if is_own else text_of(call.result or ()).strip()
    head, tail = text[: _LINES_READ * 80].splitlines(), text[-_LINES_READ * 80 :].splitlines()
    ends = list(dict.fromkeys(one.strip() for one in (*head[:1], *tail[-1:])))
    failed = not is_own and (call.failed or _is_error_object(text) or any(map(_MARKED.match, ends)))
    arguments = arguments_of(call)
    if failed:
        lines = list(dict.fromkeys(filter(None, map(str.strip, (*head, *tail)))))
        gist = " ".join(list(filter(_TELLING.match, lines)) or lines)
        shape = _masked(gist[:_LONGEST_JSON], texts_in(arguments))
    else:
        gist = " … ".join(ends)
        shape = _masked(brief(gist, _LONGEST_JSON), ())
        shape = f"{shape[:_SHAPE]} {shape[-_SHAPE:]}"
    values = (one if isinstance(one, str) else json.dumps(one) for one in arguments.values())
    return Made(
        turn.serial,
        call.reply_serial,
        call.name,
        brief(call.arguments),
        brief(", ".join(values)),
        brief(gist),
        brief(shape, 2 * _LONGEST),
        failed,
    )


def arguments_of(call: Call) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(call.arguments), dict):
            return parsed
    return {"input": call.arguments}


def brief(text: str, most: int = _LONGEST) -> str:
    """Return a text on one line, with its middle left out if it is long."""
    ends = text if len(text) < 8 * most else text[: 4 * most] + text[-4 * most :]
    text = " ".join(ends.split())
    return text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[-(most // 3) :]}"


def _is_error_object(text: str) -> bool:
    if not text.startswith("{") or not text.endswith("}"):
        return False
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return (
        any(map(fields.get, ("error", "errors", "isError", "exit_code", "exitCode", "returncode")))
        or any(fields.get(name) is False for name in ("ok", "success"))
        or str(fields.get("status")).lower() in ("error", "failed", "failure")
    )


def _masked(text: str, values: Iterable[str]) -> str:
    for value in sorted({one for one in values if 2 < len(one) <= _LONGEST}, key=len, reverse=True):
        if value in text:
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "#", text)
    # An HTTP status names the error, where any other number is a value.
    return _WITH_DIGIT.sub(
        lambda one: one[0] if _STATUS.search(text[max(one.start() - 14, 0) : one.end()]) else "#",
        text,
    )
