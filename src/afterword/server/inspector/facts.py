"""The pages of facts, and the forms that add, correct and settle them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, Request
from starlette.responses import Response

from afterword import ConflictError, Fact, FactVersion, InvalidInputError, Reference, Scope
from afterword.api import inspection
from afterword.api.scope import reviving
from afterword.base import validation
from afterword.base.supersession import Period
from afterword.server.inspector import below, forms, wording
from afterword.server.inspector.below import Reading, Writing
from afterword.server.inspector.forms import GENUINE_FORM, Field, Flag, Version
from afterword.server.inspector.listing import Browse, by_value
from afterword.server.inspector.notices import Notice
from afterword.server.inspector.rendering import go_back, render

router = APIRouter()
_NOT_IN_USE = {
    "upcoming": "It does not hold yet.",
    "expired": "Its time is over, so it does not hold now.",
    "replaced": "Another fact holds in its place.",
    "unsaid": "It is dated in the future, and another fact holds until then.",
    "retired": "It is retired, so it is not used.",
    "proposed": "It waits for approval.",
}
# A shorter period is drawn this wide, in percent of the axis, so that it can be seen.
THINNEST = 0.4


@dataclass(frozen=True, slots=True)
class Bar:
    """A stretch of the axis, in percent."""

    left: float
    width: float
    # A fact with no start also holds before it was said, as the best that is known of that time.
    is_before_said: bool


@dataclass(frozen=True, slots=True)
class Row:
    fact: Fact
    periods: Sequence[Period]
    bars: list[Bar]


@dataclass(frozen=True, slots=True)
class Timeline:
    rows: list[Row]
    start: datetime
    end: datetime
    now: float


def timeline(
    shown: Sequence[Fact], periods: Mapping[str, Sequence[Period]], now: datetime
) -> Timeline:
    bounds = (moment for own in periods.values() for period in own for moment in period if moment)
    # Times of one zone would be compared by their clocks, which repeat an hour each autumn.
    moments = [one.astimezone(UTC) for one in (now, *bounds, *(fact.at for fact in shown))]
    margin = min(max((max(moments) - min(moments)) / 12, timedelta(days=1)), timedelta(days=365))
    start, end = min(moments) - margin, max(moments) + margin

    def place(moment: datetime) -> float:
        return round(100 * ((moment.astimezone(UTC) - start) / (end - start)), 2)

    def bars(fact: Fact, period: Period) -> Iterator[Bar]:
        left, right = place(period.start or start), place(period.end or end)
        said = left if fact.valid_from else min(max(place(fact.at), left), right)
        if said > left:
            yield Bar(left, round(said - left, 2), is_before_said=True)
        if right > said or said == left:
            yield Bar(said, max(round(right - said, 2), THINNEST), is_before_said=False)

    rows = [
        Row(fact, own := periods.get(fact.id, ()), [bar for one in own for bar in bars(fact, one)])
        for fact in shown
    ]
    return Timeline(rows, start.astimezone(now.tzinfo), end.astimezone(now.tzinfo), place(now))


_FILTERS: dict[str, Callable[[Fact], object]] = {
    "holding now": lambda fact: fact.status == "current",
    **by_value("status", "upcoming", "expired", "replaced", "retired", "proposed"),
    "pinned": lambda fact: fact.pinned,
    "perhaps outdated": lambda fact: fact.perhaps_replaced_by,
}


def told(done: str, fact: Fact) -> Notice:
    """Say what was done, and how the fact stands after it."""
    bounds = wording.period(Period(fact.valid_from, fact.valid_until))
    parts = [done, bounds and f"It runs {bounds}.", _NOT_IN_USE.get(fact.status)]
    return Notice(" ".join(filter(None, parts)), fact.status not in ("current", "upcoming"))


def _rivals(scope: Scope, id: str) -> dict[str, bool]:
    """Tell of each fact that competes with this one whether it holds now."""
    others = {one.id for one in scope.history(id)} - {id}
    return {one: scope.fact(one).status == "current" for one in others}


def _with_others(notice: Notice, scope: Scope, id: str, held: Mapping[str, bool]) -> Notice:
    """Add what a change did to the fact's rivals. `held` tells which facts held before it."""
    turned = {one: now for one, now in _rivals(scope, id).items() if now != held.get(one, now)}
    words = [notice.text]
    if ended := list(turned.values()).count(False):
        words.append(
            wording.counted(ended, "other fact no longer holds.", "others no longer hold.")
        )
    begun = [scope.fact(one).text for one, holds in turned.items() if holds]
    return replace(notice, text=" ".join(words)).naming(begun)


@router.get("/facts")
def facts(request: Request, scope: Reading, browse: Browse) -> Response:
    every = sorted(scope.facts(all=True), key=lambda one: one.at.timestamp(), reverse=True)
    listing = browse.of(every, lambda one: (one.text, one.key, one.quote), _FILTERS)
    periods = inspection.periods(scope, listing.shown)
    line = timeline(listing.shown, periods, datetime.now(scope.timezone))
    others = below.holding(scope, "facts")
    return render(request, scope, "facts", listing=listing, line=line, below=others)


def _standing(history: Sequence[FactVersion], id: str) -> dict[int, FactVersion]:
    """Return a fact's versions that are not undone, newest first. An undone undo undoes nothing."""
    undone, standing = set(), {}
    for one in sorted((one for one in history if one.id == id), key=lambda one: -one.version):
        if one.version not in undone:
            standing[one.version] = one
            undone.add(one.undoes)
    return standing


@router.get("/fact")
def fact(request: Request, scope: Reading, id: str, browse: Browse) -> Response:
    found, history = scope.fact(id), scope.history(id)[::-1]
    listing = browse.of(
        history,
        lambda one: (one.text, one.by, one.action),
        {"this fact": lambda one: one.id == id, "related facts": lambda one: one.id != id},
    )
    cited = {(one.thread, one.id) for version in listing.shown for one in version.sources}
    ids = (found.perhaps_replaced_by and (id, found.perhaps_replaced_by)) or (
        found.perhaps_replaces and (found.perhaps_replaces, id)
    )
    standing = _standing(history, id)
    retiring = (
        number for number, one in standing.items() if one.action == "retire" or one.undoes == 1
    )
    return render(
        request,
        scope,
        "fact",
        fact=found,
        periods=inspection.periods(scope, [found]).get(id, []),
        listing=listing,
        standing=standing,
        retired_by=next(retiring, None) if found.status == "retired" else None,
        said={(thread, id): scope.thread(thread).message(id) for thread, id in cited},
        replaced=reviving.revived(scope, [Reference(kind="fact", id=id)]),
        linked=[scope.fact(one) for one in ids or ()],
    )


class Dates:
    """A form's first and last day, each with a time or without."""

    def __init__(
        self,
        valid_from: Field = "",
        from_time: Field = "",
        valid_until: Field = "",
        until_time: Field = "",
    ) -> None:
        self._typed = (valid_from, from_time), (valid_until, until_time)

    def bounds(self, scope: Scope, shown: Fact | None = None) -> dict[str, Any]:
        """Return them as arguments. With no date shown or typed, the fact's words may give some."""
        stored = (shown.valid_from, shown.valid_until) if shown else (None, None)
        start, end = (
            old
            if typed == forms.as_fields(old, is_end)
            else validation.optional_moment(
                forms.from_fields(*typed, what, is_end=is_end), what, scope.timezone
            )
            for typed, old, what, is_end in zip(
                self._typed, stored, ("The first day", "The last day"), (False, True), strict=True
            )
        )
        if start and end and start >= end:
            raise InvalidInputError("The fact would end before it begins. Check its two days.")
        return {"valid_from": start, "valid_until": end} if any((start, end, *stored)) else {}


@router.post("/do/remember", dependencies=GENUINE_FORM)
def remember(
    request: Request, scope: Writing, dates: Annotated[Dates, Depends()], text: Field = ""
) -> Response:
    held = {one.id: one.status == "current" for one in scope.facts(all=True)}
    kept = scope.remember(text.strip(), **dates.bounds(scope))
    done = "Remembered." if kept.version == 1 else "That was known already, and is confirmed."
    return go_back(request, scope, _with_others(told(done, kept), scope, kept.id, held))


def _as_shown(scope: Scope, id: str, version: int) -> Fact:
    """Read a fact as a form showed it. The write checks the version again, under its lock."""
    if (found := scope.fact(id)).version != version:
        raise ConflictError("The fact has changed since this page was loaded.")
    return found


@router.post("/do/edit", dependencies=GENUINE_FORM)
def edit(
    request: Request,
    scope: Writing,
    id: Field,
    if_version: Version,
    dates: Annotated[Dates, Depends()],
    text: Field = "",
    pinned: Flag = False,
) -> Response:
    before = _as_shown(scope, id, if_version)
    bounds, held = dates.bounds(scope, before), _rivals(scope, id)
    # A form trims text and changes its line ends, which is no correction.
    text = before.text if forms.lines(text) == forms.lines(before.text) else forms.lines(text)
    after = scope.edit(id, text, pinned=pinned, if_version=if_version, **bounds)
    if after.version == before.version:
        return go_back(request, scope, Notice("Nothing was changed.", is_warning=True))
    return go_back(request, scope, _with_others(told("Saved.", after), scope, id, held))


def _undone(before: Fact, after: Fact, version: int) -> Notice:
    if after == before:
        words = f"Version {version} is taken back, but the fact is as it was."
        return Notice(f"{words} That version no longer had any effect.", is_warning=True)
    if after.status == "retired" != before.status and version == 1:
        return Notice("That was the fact’s first version, so it is retired. It can be restored.")
    return told("Restored." if before.status == "retired" != after.status else "Undone.", after)


@router.post("/do/fact", dependencies=GENUINE_FORM)
def change(
    request: Request,
    scope: Writing,
    id: Field,
    if_version: Version,
    action: Annotated[Literal["retire", "undo", "approve", "reject"], Form()],
    version: Version = 1,
) -> Response:
    before, held = _as_shown(scope, id, if_version), _rivals(scope, id)
    if action == "undo":
        notice = _undone(before, scope.undo(id, version, if_version=if_version), version)
    elif action == "approve":
        notice = told("Approved.", scope.approve(id, if_version=if_version))
    elif scope.retire(id, if_version=if_version).version == before.version:
        notice = Notice("It was retired already.", is_warning=True)
    else:
        done = "Turned down." if before.status == "proposed" else "Retired."
        notice = Notice(f"{done} It can be restored.")
    return go_back(request, scope, _with_others(notice, scope, id, held))


@router.post("/do/settle", dependencies=GENUINE_FORM)
def settle(
    request: Request,
    scope: Writing,
    id: Field,
    other: Field,
    if_version: Version,
    replaces: Annotated[bool, Form(alias="replace")],
) -> Response:
    before = _as_shown(scope, id, if_version)
    if other not in (before.perhaps_replaces, before.perhaps_replaced_by):
        raise ConflictError("These two facts have been settled since this page was loaded.")
    scope.settle(id, replace=replaces, if_version=if_version)
    older, newer = map(scope.fact, (other, id) if other == before.perhaps_replaces else (id, other))
    if older.status != "current":
        notice = Notice("The newer fact has replaced the older.")
    elif newer.status == "current":
        notice = Notice("Both facts hold.", is_warning=replaces)
    else:
        notice = replace(
            told("The older fact still holds. The newer is kept.", newer), is_warning=True
        )
    return go_back(request, scope, notice)
