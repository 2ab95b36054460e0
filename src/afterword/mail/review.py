"""Checks and records the user's edits and decisions, for the command line and the inspector."""

import re
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from email.utils import getaddresses
from fnmatch import fnmatchcase

from afterword import ConflictError, InvalidInputError
from afterword.mail.cases import OVERTAKEN, TRIAGES, Case, Cases, Decision, Draft, Meeting
from afterword.mail.parsing import is_address
from afterword.mail.text import one_line

_MAX_COMMENT, _MAX_BODY, _MAX_RECIPIENTS = 1_000, 100_000, 20_000
# Each status allows these actions. The triage can be changed in any status.
_ACTIONS = {
    "waiting": ("approve", "reject", "answer"),
    "uncertain": ("resend", "dismiss", "reject"),
    "failed": ("retry", "dismiss"),
    "notified": ("dismiss",),
    "unreadable": ("dismiss",),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Edits:
    """Changes to a draft. None leaves a part as it is, and an empty `start` drops the meeting."""

    body: str | None = None
    to: list[str] | None = None
    cc: list[str] | None = None
    # This is "accept", "decline", "cancel" or "none", for the conversation's meeting.
    meeting: str | None = None
    start: str | None = None
    minutes: int | None = None
    place: str | None = None


def actions(case: Case) -> tuple[str, ...]:
    if case.is_pending:
        return ()
    if case.status == "waiting" and case.is_removal:
        return ("approve", "reject")
    return (*_ACTIONS.get(case.status, ()), *(["retry"] if case.is_deferred else []))


def meeting_choices(case: Case) -> tuple[str, ...]:
    """List what the user can do about the conversation's invitation or booked meeting."""
    if case.related is None:
        return ()
    return ("accept", "decline") if case.related.action == "accept" else (case.related.action,)


def _check_open(case: Case, seen: int | None) -> None:
    if case.is_pending and seen is not None:
        raise ConflictError("This message has been decided on since it was shown.")
    if case.is_pending:
        raise InvalidInputError("This message is being worked on. `mail run` finishes that.")
    if seen not in (None, case.round) and case.status not in OVERTAKEN:
        raise ConflictError("The draft has changed since it was shown. Look at it again.")


def addresses(text: str) -> list[str]:
    """Read recipients as people write them, such as `Cy <cy@far.example>; di@far.example`."""
    if len(text) > _MAX_RECIPIENTS:
        raise InvalidInputError(f"The recipients may have {_MAX_RECIPIENTS:,} characters.")
    if "<" not in text:
        return re.findall(r"[^\s,;]+", text.lower())
    found = getaddresses([text.replace(";", ",").strip(", ")])
    # What cannot be read stays as it is, so that the refusal can show it.
    return [address.lower() or text for _, address in found]


def edit(cases: Cases, id: str, edits: Edits, zone: tzinfo, seen: int | None = None) -> Case:
    def edited(case: Case) -> Case:
        _check_open(case, seen)
        if case.status in OVERTAKEN:
            raise InvalidInputError(case.reason)
        if case.status != "waiting" or case.draft is None or case.delivery or case.is_removal:
            raise InvalidInputError("This message has no draft that can still be changed.")
        # Recipients that are given without a Cc are all the recipients.
        to, cc = case.draft.to, case.draft.cc if edits.to is None else []
        to, cc = (
            kept if given is None else [one for text in given for one in addresses(text)]
            for kept, given in ((to, edits.to), (cc, edits.cc))
        )
        body = case.draft.body if edits.body is None else edits.body.replace("\r\n", "\n").strip()
        draft = Draft(to=to, cc=[one for one in cc if one not in to], body=body)
        meeting = _meeting(case, case.draft.meeting, edits, zone)
        if meeting and meeting.action in ("invite", "move") and edits.place is not None:
            meeting = replace(meeting, place=one_line(edits.place))
        elif edits.place:
            raise InvalidInputError("Only a meeting that you set up or move can be given a place.")
        draft = draft.with_meeting(meeting)
        for one in (*(draft.to or [""]), *draft.cc):
            if not is_address(one):
                raise InvalidInputError(f"{one!r} is no email address.")
        if len(draft.body) > _MAX_BODY:
            raise InvalidInputError(f"A reply may have at most {_MAX_BODY:,} characters.")
        return replace(
            case,
            draft=draft,
            round=case.round + 1,
            is_edited=case.is_edited or draft.body != case.draft.body,
            is_time_chosen=case.is_time_chosen or bool(edits.start),
            is_deferred=False,
        )

    return cases.change(id, edited)


def new_warning(before: Case, after: Case) -> str | None:
    """Return a warning that an edit caused, which must be seen before the draft is approved."""
    is_moved = before.draft and after.draft and before.draft.meeting != after.draft.meeting
    return after.stale_time if is_moved else None


def _meeting(case: Case, meeting: Meeting | None, edits: Edits, zone: tzinfo) -> Meeting | None:
    if edits.meeting not in (None, "none", *meeting_choices(case)):
        choices = ", ".join((*meeting_choices(case), "none"))
        raise InvalidInputError(f"For this message, the meeting can be: {choices}.")
    if edits.meeting == "none" or (edits.start == "" and not edits.meeting):
        return None
    if edits.meeting and case.related:
        meeting = replace(case.related, action=edits.meeting)
        if not (edits.start and meeting.takes_time):
            return meeting
    if edits.start is None and (meeting is None or edits.minutes in (None, meeting.minutes)):
        return meeting
    new = Meeting(title=case.subject or "Meeting", start="", minutes=30)
    meeting = meeting or case.related or new
    try:
        start = datetime.fromisoformat(edits.start or meeting.start)
        start = start.astimezone(zone) if start.tzinfo else start.replace(tzinfo=zone)
    except (ValueError, OverflowError):
        raise InvalidInputError("Write the start such as 2027-03-10T14:30.") from None
    minutes = meeting.minutes if edits.minutes is None else edits.minutes
    if not 1 <= minutes <= 1440 or not 2000 <= start.year <= 2200:
        raise InvalidInputError("A meeting takes 1 to 1,440 minutes, in the years 2000 to 2200.")
    is_same = (start, minutes) == (meeting.span[0], meeting.minutes) if meeting.start else False
    return meeting if is_same and meeting.action == "accept" else meeting.at(start, minutes)


def decide(
    cases: Cases,
    id: str,
    action: str,
    *,
    text: str | None = None,
    comment: str | None = None,
    seen: int | None = None,
    typed: dict[str, str] | None = None,
) -> Case:
    """Record the user's decision on a case, for the assistant to carry out.

    `text` is the answer to a question, or the right label if the action is "triage". `comment`
    becomes feedback on the instructions. `seen` is the round that the user was shown. `typed`
    is all that stood in a form's fields, for `take_back` to put there again.
    """
    comment, text = (comment or "").strip() or None, (text or "").strip() or None
    _checked({"comment": comment or "", "text": text or ""})
    kept = _checked(typed or {})

    def decided(case: Case) -> Case:
        _check_open(case, seen)
        _check_allowed(case, action, text)
        delivery = case.delivery
        if case.status == "uncertain" and action in ("resend", "dismiss"):
            delivery = None if action == "resend" else "done"
        before = {"delivery": case.delivery, "is_deferred": case.is_deferred, "typed": kept}
        decision = Decision(
            action=action, round=case.round, text=text, comment=comment, before=before
        )
        is_deferred = case.is_deferred and action in ("retry", "comment")
        case = replace(case, is_deferred=is_deferred, is_told=True, typed={})
        return replace(case, decision=decision, delivery=delivery)

    return cases.change(id, decided)


def can_take_back(case: Case) -> bool:
    """Whether the user's decision still waits, and no process has begun to carry it out."""
    made = case.decision
    # A lease that is left over shows that a process began, even if it has died since.
    return bool(made and made.before is not None and not made.is_learned and not case.lease)


def take_back(cases: Cases, id: str, action: str, seen: int) -> Case:
    """Withdraw a decision that still waits. What was typed with it returns to its fields."""

    def undecided(case: Case) -> Case:
        made = case.decision
        if made is None or not can_take_back(case):
            raise ConflictError("That decision no longer waits, so it cannot be taken back.")
        if (made.action, made.round) != (action, seen):
            raise ConflictError("Another decision has been made since. It still stands.")
        return replace(case, **made.before or {}, decision=None, round=case.round + 1)

    return cases.change(id, undecided)


def _checked(typed: dict[str, str]) -> dict[str, str]:
    kept = {name: text.strip() for name, text in typed.items() if text.strip()}
    if any(len(text) > _MAX_COMMENT for text in kept.values()):
        raise InvalidInputError(f"A comment or an answer may have {_MAX_COMMENT:,} characters.")
    return kept


def keep_typed(cases: Cases, id: str, typed: dict[str, str], seen: int) -> Case:
    """Keep a comment or an answer with the case, for a decision that is made later."""
    kept = _checked(typed)

    def with_text(case: Case) -> Case:
        _check_open(case, seen)
        return replace(case, typed=kept, round=case.round + (kept != case.typed))

    return cases.change(id, with_text)


def is_notice(case: Case) -> bool:
    """Whether a case only waits to be seen."""
    return case.status in ("notified", "unreadable") and not case.is_pending


def dismiss_all(
    cases: Cases, sender: str | None = None, among: list[Case] | None = None
) -> list[Case]:
    """Mark every notice as seen, or those whose sender fits a pattern. It teaches nothing."""

    def fits(case: Case) -> bool:
        return is_notice(case) and fnmatchcase(case.sender, (sender or "*").lower())

    def seen(case: Case) -> Case:
        return replace(case, status="seen", is_deferred=False) if fits(case) else case

    chosen = cases.all() if among is None else among
    return [cases.change(one.id, seen) for one in chosen if fits(one)]


def _check_allowed(case: Case, action: str, text: str | None) -> None:
    if action == "triage":
        if text not in TRIAGES or not case.thread:
            raise InvalidInputError(f"A readable message's triage is one of {', '.join(TRIAGES)}.")
        if text == "respond" and not case.can_be_answered:
            raise InvalidInputError("Bounces and automatic replies are never answered.")
        if text == "respond" and case.status == "superseded":
            raise InvalidInputError(f"{case.reason} Answer that one.")
    elif action != "comment" and case.status in OVERTAKEN:
        raise InvalidInputError(f"{case.reason} Nothing was sent.")
    elif action != "comment" and action not in actions(case):
        others = ", ".join((*actions(case), "change its triage"))
        raise InvalidInputError(f"This message is {case.status}, so you can only: {others}.")
    elif action == "approve" and not _has_something_to_send(case):
        raise InvalidInputError("The draft is empty. Write the reply first, or answer or reject.")
    elif action == "answer" and (not text or case.delivery):
        raise InvalidInputError("An answer needs text, and a reply that has not gone out.")


def _has_something_to_send(case: Case) -> bool:
    # An answer to an invitation or a cancellation needs no words, and a new invitation does.
    needs_no_words = case.meeting and (case.meeting.action != "invite" or case.is_replied)
    return bool(case.draft and (case.draft.body.strip() or needs_no_words))
