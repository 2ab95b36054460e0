"""What every form carries: proof of its origin, the page that it is on, and what that showed."""

import hashlib
import hmac
import re
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Annotated

from fastapi import Depends, Form, Request

from afterword import ConflictError, InvalidInputError
from afterword.api.access import Access, ForbiddenError
from afterword.base import validation
from afterword.server.models import Caller
from afterword.server.replies import RefusedError

Field = Annotated[str, Form()]
Version = Annotated[int, Form(ge=0, le=10**9)]
Flag = Annotated[bool, Form()]

_PAGE = re.compile(r"/(?!v1|mcp|health|log|do/)([a-z]+(/[a-z]+)?)?(\?[!-~]*)?")
# The fields in which people write, with what a page calls each.
_WRITTEN = {
    "text": "Text",
    "body": "The reply",
    "answer": "Your answer",
    "comment": "Your comment",
    "why": "Why",
    "output": "Output",
    "feedback": "Feedback",
}


def signature(caller: Access, text: str) -> str:
    return hmac.new(caller.secret.encode(), text.encode(), hashlib.sha256).hexdigest()


def form_token(caller: Access) -> str:
    return signature(caller, "form")


async def _check_form(request: Request, caller: Caller, csrf: Field = "") -> None:
    if not hmac.compare_digest(csrf.encode(errors="replace"), form_token(caller).encode()):
        raise ForbiddenError("This form is not from your current sign-in. Load the page again.")
    given = (await request.form()).items()
    request.state.signature = signature(
        caller, ascii([str(request.url), sorted(map(ascii, given))])
    )
    request.state.form = {name: one for name, one in given if isinstance(one, str)}


GENUINE_FORM = [Depends(_check_form)]


def page_of(request: Request) -> str | None:
    """Return the path and query of the page that a form was on, if that is one of ours."""
    back: str = request.state.form.get("back", "")
    return back if _PAGE.fullmatch(back) else None


@dataclass(slots=True)
class Returned:
    """A form that was refused, on its way back to the page that it came from."""

    action: str
    fields: dict[str, str]
    refusal: RefusedError
    _shown: set[str] = field(default_factory=set)

    @property
    def is_conflict(self) -> bool:
        return self.refusal.code == "conflict"

    def is_from(self, action: str, about: str | None) -> bool:
        own = self.fields.get("id") or self.fields.get("name")
        return action == self.action and about in (None, own)

    def is_untouched(self, name: str) -> bool:
        """Whether a field came back as its form had filled it in."""
        return filling(name, self.fields.get(name, "")) in self.fields.get("filled", "").split()

    def take(self, name: str) -> str:
        self._shown.add(name)
        return self.fields.get(name, "")

    def left_over(self) -> dict[str, str]:
        """Return what was written and has no field on the page any more, by its label."""
        return {
            label: text
            for name, label in _WRITTEN.items()
            if name not in self._shown
            and not self.is_untouched(name)
            and (text := self.fields.get(name, "")).strip()
        }


def stamp(*shown: object) -> str:
    """Make a version for something that has no number, from what a page shows of it."""
    return hashlib.sha256(ascii(shown).encode()).hexdigest()[:24]


def filling(name: str, value: object) -> str:
    """Stamp what a field holds, alike for a stored value and for what a browser sends of it."""
    return stamp(name, "true" * value if isinstance(value, bool) else lines(str(value)))[:12]


def require_same(seen: str, now: str, what: str) -> None:
    if seen != now:
        raise ConflictError(f"{what} has changed since this page was loaded.")


def lines(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


def as_fields(moment: datetime | None, is_end: bool = False) -> tuple[str, str]:
    """Spell a bound as a day and a time. An end at midnight is the day before, with no time."""
    if moment is None:
        return "", ""
    if moment.time() == time():
        return (moment - timedelta(days=is_end)).date().isoformat(), ""
    return moment.date().isoformat(), f"{moment:%H:%M}"


def from_fields(day: str, clock: str, what: str, *, is_end: bool = False) -> datetime | None:
    """Read a day with or without a time. A last day with no time counts as a whole."""
    day, clock = day.strip(), clock.strip()
    if not day:
        if clock:
            raise InvalidInputError(f"{what} has a time and no day.")
        return None
    moment = validation.moment(f"{day}T{clock}" if clock else day, what)
    is_whole_day = not clock and len(day) <= len(date.max.isoformat())
    return moment + timedelta(days=is_end and is_whole_day)
