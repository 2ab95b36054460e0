"""Pages for reviewing mail. They only record decisions, and so need no mail password."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from starlette.responses import Response

from afterword import InvalidInputError, Scope
from afterword.api import inspection
from afterword.mail import presenting, review
from afterword.mail.cases import MEETING_ACTIONS, NEEDS_ATTENTION, Case, Cases, urgency
from afterword.server.inspector import forms, notices
from afterword.server.inspector.below import Reading, Writing
from afterword.server.inspector.forms import GENUINE_FORM, Field, Version
from afterword.server.inspector.listing import Browse, by_value
from afterword.server.inspector.mail import history, states
from afterword.server.inspector.mail.states import Route
from afterword.server.inspector.notices import Notice
from afterword.server.inspector.rendering import go_back, go_to, render
from afterword.server.inspector.wording import counted
from afterword.server.models import Caller

router = APIRouter()


def needs_you(case: Case) -> bool:
    return case.status in NEEDS_ATTENTION and not case.is_pending


def _queue(every: list[Case]) -> list[Case]:
    return sorted(filter(needs_you, every), key=urgency)


def _shared(request: Request, scope: Scope) -> dict[str, Any]:
    """Return what both pages need, such as the case that was decided a moment ago."""
    notice, route = notices.received(request), Route.of(scope)
    return {
        "decided": Cases(scope).find(notice.about) if notice and notice.about else None,
        "state": lambda case: states.state(case, route),
        "can_take_back": review.can_take_back,
        "route": route,
        "zone": scope.timezone,
    }


@router.get("/mail")
def cases(request: Request, scope: Reading, browse: Browse) -> Response:
    every = Cases(scope).all()
    rest = sorted((one for one in every if not needs_you(one)), key=lambda one: one.date)[::-1]
    listing = browse.of(
        [*_queue(every), *rest],
        lambda one: (one.subject, one.sender, one.reason, one.draft and one.draft.body),
        {
            "needs you": needs_you,
            "decided": lambda one: (one.decision or one.is_decided) and not needs_you(one),
            "sent": lambda one: one.status in ("sent", "answered"),
            "saved as drafts": lambda one: one.status == "drafted",
            **by_value("status", "rejected", "ignored"),
        },
    )
    unread = [one.id for one in every if review.is_notice(one)]
    return render(
        request,
        scope,
        "mail/cases",
        listing=listing,
        unread=len(unread),
        seen=forms.stamp(unread),
        mailboxes=[
            one for one in inspection.scopes_with_values(scope, "mail-cases") if one != scope.labels
        ],
        **_shared(request, scope),
    )


@router.get("/mail/case")
def case(request: Request, caller: Caller, scope: Reading, id: str) -> Response:
    found = Cases(scope).get(id)
    earlier, later = history.conversation(caller, scope, found)
    return render(
        request,
        scope,
        "mail/case",
        case=found,
        email=history.email_of(caller, scope, found),
        earlier=earlier,
        later=later,
        learned=history.learned(caller, scope, found),
        actions=review.actions(found),
        headers=presenting.headers,
        sent_time=presenting.sent_time,
        meeting_actions=MEETING_ACTIONS,
        meeting_choices=review.meeting_choices(found),
        **_shared(request, scope),
    )


@dataclass(frozen=True)
class DraftFields:
    """A draft as the form has it. `editing` tells that the form had these fields at all."""

    editing: forms.Flag = False
    body: Field = ""
    to: Field = ""
    cc: Field = ""
    choice: Field = ""
    day: Field = ""
    time: Field = ""
    minutes: Field = ""
    place: Field = ""

    def edits(self, case: Case) -> review.Edits:
        meeting = case.draft.meeting if case.draft else None
        if bool(self.day) != bool(self.time):
            raise InvalidInputError("A meeting needs both a day and a time.")
        if self.minutes and not (self.minutes.isdecimal() and len(self.minutes) < 9):
            raise InvalidInputError("A meeting’s minutes must be a whole number.")
        start = self.day and f"{self.day}T{self.time}"
        # A time that was left alone is still checked against the calendar when it is sent.
        is_moved = start != (meeting.start[:16] if meeting and meeting.takes_time else "")
        return review.Edits(
            body=self.body,
            to=[self.to],
            cc=[self.cc],
            meeting=self.choice or None,
            start=start if is_moved else None,
            minutes=int(self.minutes) if self.minutes else None,
            place=self.place
            if self.day or self.place != ((meeting and meeting.place) or "")
            else None,
        )


@router.post("/do/mail", dependencies=GENUINE_FORM)
def decide(
    request: Request,
    scope: Writing,
    id: Field,
    seen: Version,
    action: Field,
    draft: Annotated[DraftFields, Depends()],
    answer: Field = "",
    comment: Field = "",
    why: Field = "",
) -> Response:
    cases, (action, _, label) = Cases(scope), action.partition(" ")
    before = found = cases.get(id)
    typed = {"answer": answer, "comment": comment, "why": why}

    def saved(case: Case) -> Case:
        # If a later step is refused, the form that comes back must not look stale for this one.
        request.state.form["seen"] = str(case.round)
        return case

    if draft.editing and action in ("save", "approve", "answer"):
        found = saved(review.edit(cases, id, draft.edits(found), scope.timezone, seen))
    elif draft.editing and found.draft:
        # The rest of a draft that is dropped need not be right, but an undo needs what is.
        try:
            found = saved(review.edit(cases, id, draft.edits(found), scope.timezone, seen))
        except InvalidInputError:
            if before.draft and forms.lines(draft.body) != before.draft.body:
                only_text = review.Edits(body=draft.body)
                found = saved(review.edit(cases, id, only_text, scope.timezone, seen))
    seen = seen if found is before else found.round
    doubt = None
    if answer.strip() and action not in ("answer", "save"):
        doubt = "Your answer is not in the draft yet. Press “Draft again”, or clear that field."
    elif why.strip() and found.draft and action not in ("triage", "dismiss", "save"):
        doubt = "Your reason is about the sorting. Press a “Should be” button, or clear that field."
    elif comment.strip() and action == "triage":
        doubt = "Your comment is about the draft. Decide on that, or clear that field."
    elif action == "approve" and review.new_warning(before, found):
        doubt = "Check that the text names the right time."
    if action == "save" or doubt:
        review.keep_typed(cases, id, typed, seen)
        notice = Notice(f"Saved. Nothing is decided yet. {doubt or ''}".strip(), bool(doubt))
        return go_to(request, scope, "/mail/case", notice, id=found.id)
    decided = review.decide(
        cases,
        found.id,
        action,
        text=label if action == "triage" else answer if action == "answer" else None,
        comment=" ".join(filter(None, map(str.strip, (why, comment)))),
        seen=seen,
        typed=typed,
    )
    state = states.state(decided, Route.of(scope))
    is_unsure = decided.delivery == "sending"
    words = f"{state.decision} {state.delivery}" if is_unsure else state.decision
    notice = Notice(words, is_unsure, decided.id)
    if following := _queue(cases.all()):
        return go_to(request, scope, "/mail/case", notice, id=following[0].id)
    return go_to(request, scope, "/mail", notice)


@router.post("/do/mail-undo", dependencies=GENUINE_FORM)
def take_back(
    request: Request, scope: Writing, id: Field, seen: Version, action: Field
) -> Response:
    found = review.take_back(Cases(scope), id, action, seen)
    notice = Notice("The decision is taken back. None of it was carried out.")
    return go_to(request, scope, "/mail/case", notice, id=found.id)


@router.post("/do/mail-seen", dependencies=GENUINE_FORM)
def dismiss_all(request: Request, scope: Writing, seen: Field) -> Response:
    cases = Cases(scope)
    unread = list(filter(review.is_notice, cases.all()))
    forms.require_same(seen, forms.stamp([one.id for one in unread]), "The list of notices")
    count = sum(one.status == "seen" for one in review.dismiss_all(cases, among=unread))
    return go_back(request, scope, Notice(f"Marked {counted(count, 'notice')} as seen."))
