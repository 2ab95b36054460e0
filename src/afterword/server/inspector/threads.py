"""The pages of threads, their messages and what is withheld."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fastapi import APIRouter, Request
from starlette.responses import Response

from afterword import Message, NotFoundError, Scope, ThreadInfo
from afterword.api import inspection
from afterword.server.inspector import below
from afterword.server.inspector.below import Reading, Writing
from afterword.server.inspector.forms import GENUINE_FORM, Field
from afterword.server.inspector.listing import PAGE, Browse, by_value
from afterword.server.inspector.notices import Notice
from afterword.server.inspector.rendering import go_to, render

router = APIRouter()
# A message that is linked to is shown with this many of those that led up to it.
_LEAD_IN = 3


@dataclass(frozen=True, slots=True)
class Stretch:
    messages: list[Message]
    has_earlier: bool
    has_later: bool


def latest_first(threads: Iterable[ThreadInfo]) -> list[ThreadInfo]:
    return sorted(threads, key=lambda one: one.last_at.timestamp() if one.last_at else 0)[::-1]


def _within(days: int) -> Callable[[ThreadInfo], bool]:
    return lambda one: bool(one.last_at and datetime.now(UTC) - one.last_at < timedelta(days))


@router.get("/threads")
def threads(request: Request, scope: Reading, browse: Browse) -> Response:
    listing = browse.of(
        latest_first(scope.threads()),
        lambda one: (one.name, one.title),
        {"last 7 days": _within(7), "last 30 days": _within(30)},
    )
    return render(request, scope, "threads", listing=listing, below=below.holding(scope, "threads"))


def _stretch(
    scope: Scope, name: str, start: str | None, before: str | None, after: str | None
) -> Stretch:
    log = scope.thread(name)
    if before:
        found = inspection.messages_before(scope, name, before, PAGE + 1)
        return Stretch(found[-PAGE:], len(found) > PAGE, True)
    if start is None and not after:
        found = log.messages(last=PAGE + 1)
        return Stretch(found[-PAGE:], len(found) > PAGE, False)
    earlier = inspection.messages_before(scope, name, start, _LEAD_IN + 1) if start else []
    if len(earlier) > _LEAD_IN:
        after = earlier[0].id
    found = log.messages(after=after or None, limit=PAGE + 1)
    return Stretch(found[:PAGE], bool(after), len(found) > PAGE)


@router.get("/thread")
def thread(
    request: Request,
    scope: Reading,
    name: str,
    browse: Browse,
    start: str | None = None,
    before: str | None = None,
    after: str | None = None,
) -> Response:
    """Show a thread's end, its messages around `start`, or those that a search finds.

    An empty `start` is the thread's beginning.
    """
    if not inspection.has_thread(scope, name):
        raise NotFoundError(f"There is no thread {name!r} here.")
    is_search = bool(browse.q.strip() or browse.show)
    listing = browse.of(
        scope.thread(name).messages() if is_search else [],
        lambda one: (one.text, one.name),
        by_value("role", "user", "assistant", "tool", "system"),
    )
    stretch, is_gone = None, False
    try:
        stretch = None if is_search else _stretch(scope, name, start, before, after)
    except NotFoundError:
        stretch, is_gone = _stretch(scope, name, None, None, None), True
    title = next((one.title for one in scope.threads() if one.name == name), None)
    shown = {"listing": listing, "stretch": stretch, "is_gone": is_gone}
    return render(request, scope, "thread", name=name, title=title, start=start, **shown)


@router.get("/withheld")
def withheld(request: Request, scope: Reading, browse: Browse) -> Response:
    listing = browse.of(scope.withheld(), lambda one: (one.text, one.thread), {})
    private = [one for one in scope.threads() if one.private]
    return render(request, scope, "withheld", listing=listing, private=private)


@router.post("/do/release", dependencies=GENUINE_FORM)
def release(request: Request, scope: Writing, thread: Field, id: Field = "") -> Response:
    scope.thread(thread).release(id or None)
    return go_to(request, scope, "/withheld", Notice("It can be brought up again."))
