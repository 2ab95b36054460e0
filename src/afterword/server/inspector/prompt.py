"""What a model would be sent if the user made a request now."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Request
from starlette.responses import Response

from afterword import InvalidInputError, Scope
from afterword.api import inspection
from afterword.api.handles import handle_of
from afterword.base import validation
from afterword.base.serialization import json_text
from afterword.operations.context import formats
from afterword.operations.context.turns import Turn
from afterword.prompt import options
from afterword.prompt.conversation import Builder, Prompt
from afterword.prompt.lines import Line
from afterword.server.inspector.below import Reading
from afterword.server.inspector.forms import lines
from afterword.server.inspector.rendering import render
from afterword.server.inspector.threads import latest_first

router = APIRouter()
_MOST_TOKENS, _THREADS_OFFERED = 1_000_000, 50
_NAMES = {
    "instructions": "Instructions",
    "pinned": "Pinned facts",
    "summary": "Summary",
    "note": "Note on the steps",
    "examples": "Similar cases",
    "last conversation": "The last conversation",
    "profile": "Profile",
    "recalled": "Recalled memories",
}


@dataclass(frozen=True, slots=True)
class _Part:
    """A message of the prompt, with the lines of memory that it holds."""

    name: str
    role: str
    text: str
    tokens: int
    lines: Sequence[Line] = ()


def preview(scope: Scope, thread: str, request: str, budget: int | None, for_agent: bool) -> Prompt:
    """Build a request's prompt with the defaults of the adapters, or of `Thread.context`."""
    if thread and not inspection.has_thread(scope, thread):
        raise InvalidInputError(f"There is no thread {validation.shown(thread)} here.")
    chosen = options.Options(budget=budget, may_stretch=False) if budget else options.Options()
    builder = Builder(handle_of(scope), options.for_agent(budget=budget) if for_agent else chosen)
    asked = validation.text(request, "The request")
    return builder.preview(thread or secrets.token_hex(16), asked, for_agent=for_agent)


def parts(found: Prompt, count: Callable[[str], int]) -> Iterator[_Part]:
    def part(name: str, turn: Turn, *sections: str) -> _Part:
        results = (
            f"{call.name}({call.arguments}) → {''.join(one.text for one in call.result or ())}"
            for call in turn.calls
        )
        text = "\n".join(filter(None, [turn.text, *results]))
        shown = [one for one in found.lines if one.section in sections]
        return _Part(name, turn.role, text, turn.cost(count), shown)

    yield from (part("System message", one, "instructions", "pinned") for one in found.system)
    yield from (part("Summary", one, "summary") for one in found.summary)
    yield from (part("Recent messages", one) for one in found.history)
    cases = sum(any(one.section == "examples" for one in found.lines) for _ in found.memories[:1])
    yield from (part("Similar cases", one, "examples") for one in found.memories[:cases])
    for turn in found.memories[cases:]:
        yield part("Memories", turn, "last conversation", "profile", "recalled")
    yield from (part("The request", one) for one in found.request)


def _tokens(typed: str) -> int | None:
    if typed and not (typed.isdecimal() and len(typed) < 10 and 1 <= int(typed) <= _MOST_TOKENS):
        raise InvalidInputError(f"The budget must be a number from 1 to {_MOST_TOKENS:,}.")
    return int(typed) if typed else None


@router.get("/prompt")
def prompt(
    request: Request,
    scope: Reading,
    q: str = "",
    thread: str = "",
    budget: str = "",
    way: str = "agent",
) -> Response:
    found, problem, tokens = None, None, Counter[str]()
    try:
        if q.strip():
            found = preview(scope, thread, lines(q), _tokens(budget.strip()), way == "agent")
    except InvalidInputError as error:
        problem = str(error)
    count = handle_of(scope).core.count_tokens
    shown = list(parts(found, count)) if found else []
    for part in shown:
        # A message's tags and headings are counted with its first section.
        sizes = [(_NAMES[one.section], count(one.text)) for one in part.lines]
        rest = part.name if part.name == "System message" or not sizes else sizes[0][0]
        for name, size in [(rest, part.tokens - sum(size for _, size in sizes)), *sizes]:
            tokens[name] += size
    latest = [one.name for one in latest_first(scope.threads())[:_THREADS_OFFERED]]
    return render(
        request,
        scope,
        "prompt",
        q=q,
        thread=thread,
        budget=budget,
        way=way,
        threads=dict.fromkeys(filter(None, [thread, *latest])),
        found=found,
        parts=shown,
        names=_NAMES,
        problem=problem,
        tokens=tokens,
        by_words=found is not None and inspection.lacks_encoder(scope),
        as_json=found and json_text(formats.render(found.turns, "openai"), 2),
    )
