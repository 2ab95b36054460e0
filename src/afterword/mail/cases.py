"""Keeps one record for each email: what became of it, and what the user decided.

Only the latest email of a conversation has an open case. A decision only changes the record.
A process that has the mail settings carries it out later.
"""

import hashlib
import os
import socket
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, get_args

from afterword import InvalidInputError, NotFoundError, Scope
from afterword.mail.text import is_in_latin_script, names_time

Triage = Literal["ignore", "notify", "respond"]
TRIAGES: tuple[Triage, ...] = get_args(Triage)
Status = Literal[
    "new",
    "ignored",
    "notified",
    "seen",
    "waiting",
    "uncertain",
    "sent",
    "drafted",
    "rejected",
    "unreadable",
    "failed",
    "superseded",
    "answered",
    "removed",
]
NEEDS_ATTENTION = ("uncertain", "waiting", "failed", "unreadable", "notified")
# A later message in the conversation gave the case one of these.
OVERTAKEN = ("superseded", "answered")
# What a draft can do about a meeting, in the words that review uses.
MEETING_ACTIONS = {
    "invite": "Invitation",
    "move": "Moves the meeting to",
    "cancel": "Cancels the meeting",
    "accept": "Accepts the invitation",
    "decline": "Declines the invitation",
    "counter": "Asks the organizer to move it to",
    "remove": "Takes out of your calendar",
}
_LEASE = timedelta(minutes=30)


@dataclass(frozen=True, slots=True, kw_only=True)
class Meeting:
    title: str
    start: str
    minutes: int
    action: str = "invite"
    # These name an existing event, and one meeting of it if it is a series.
    uid: str | None = None
    occurrence: str | None = None
    # These people must get the reply: the attendees, or the organizer of another's meeting.
    people: list[str] = field(default_factory=list)
    # Where the owner's own meeting is: a room, an address or a link.
    place: str = ""

    @property
    def takes_time(self) -> bool:
        return self.action in ("invite", "move", "accept", "counter")

    @property
    def is_offer(self) -> bool:
        """Whether the owner's side proposes the time."""
        return self.action in ("invite", "move", "counter")

    @property
    def is_own(self) -> bool:
        return self.action in ("invite", "move", "cancel")

    @property
    def summary(self) -> str:
        when = f"{self.span[0]:%a %Y-%m-%d %H:%M}, {self.minutes} minutes"
        where = f", at {self.place}" if self.place else ""
        return f"{MEETING_ACTIONS[self.action]}: {when}: {self.title}{where}"

    def at(self, start: datetime, minutes: int) -> "Meeting":
        """Give the meeting another time. For somebody else's meeting that is only a proposal."""
        action = "invite" if self.action == "invite" else "move" if self.is_own else "counter"
        return replace(self, start=start.isoformat(), minutes=minutes, action=action)

    @property
    def span(self) -> tuple[datetime, datetime]:
        start = datetime.fromisoformat(self.start)
        return start, start + timedelta(minutes=self.minutes)


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    to: list[str]
    cc: list[str] = field(default_factory=list)
    body: str = ""
    meeting: Meeting | None = None

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys([*self.to, *self.cc]))

    def with_meeting(self, meeting: Meeting | None) -> "Draft":
        """Attach a meeting, and copy whoever must hear of it."""
        missing = [one for one in meeting.people if one not in self.recipients] if meeting else []
        return replace(self, meeting=meeting, cc=[*self.cc, *missing])


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    action: str
    # This is the case's `round` at the time when the user saw the draft or question.
    round: int
    text: str | None = None
    comment: str | None = None
    is_learned: bool = False
    # The case's fields that the decision changed, as they were. Only the user's own has this.
    before: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    id: str
    sender: str
    subject: str
    received: str
    # This is the email's own date. `received` is when the assistant took it in.
    sent: str | None = None
    # A case of version 1 is in no conversation yet, and its id hashes the stripped text.
    version: int = 2
    # The email is stored in this thread of its sender's scope.
    thread: str = ""
    automatic: str | None = None
    status: Status = "new"
    triage: str | None = None
    reason: str = ""
    decided_by: str = ""
    # `tokens` includes `learning_tokens`.
    tokens: int = 0
    learning_tokens: int = 0
    is_urgent: bool = False
    # The owner had read the email when it was taken in. A backlog is such mail from a first run.
    is_read: bool = False
    is_backlog: bool = False
    is_told: bool = False
    # The model has yet to sort or draft it, and `attempts` counts how often it could not.
    is_deferred: bool = False
    attempts: int = 0
    # The case took the place of one that needed the owner, who had perhaps edited its draft.
    follows_open_case: bool = False
    earlier_edit: Draft | None = None
    replaced_by: str | None = None
    # The owner's own reply is known and does not close the case, which has more to send.
    is_replied: bool = False
    # The round rises whenever the draft, question or error that the user sees changes.
    round: int = 0
    question: str | None = None
    # `proposed` is the draft as the model wrote it, and `draft` includes the user's edits.
    proposed: Draft | None = None
    draft: Draft | None = None
    is_edited: bool = False
    is_time_chosen: bool = False
    # The owner has said what to write, so the meeting may lie outside their hours and limits.
    is_waived: bool = False
    # This is the invitation or booked meeting that the conversation is about.
    related: Meeting | None = None
    # This describes the copy in the Drafts folder: its `id`, `fingerprint` and `draft` hash.
    saved: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    # What the user typed beside the draft and has not sent, by the name of its field.
    typed: dict[str, str] = field(default_factory=dict)
    # The `lesson_mark` of each piece of feedback that its decisions gave.
    lessons: list[str] = field(default_factory=list)
    # What became of the owner's latest comment or answer, in words for them.
    heard: list[str] = field(default_factory=list)
    # By its id, what each fact that they gave with this case is for.
    facts: dict[str, str] = field(default_factory=dict)
    is_decided: bool = False
    # The email's folder, UIDVALIDITY and UID when it was last seen, and the triage shown there.
    place: list[Any] | None = None
    shown: str | None = None
    # The owner has archived or deleted the email.
    is_gone: bool = False
    error: str | None = None
    # Delivery is None, "sending" or "done". It becomes "sending" before a server can accept it.
    delivery: str | None = None
    decision: Decision | None = None
    lease: dict[str, Any] | None = None

    @property
    def meeting(self) -> Meeting | None:
        return self.draft.meeting if self.draft else None

    @property
    def is_pending(self) -> bool:
        return self.status == "new" or self.decision is not None

    @property
    def is_noticed(self) -> bool:
        """Whether its reply was found in the Sent folder, and that is yet to be acted on."""
        return self.decision is not None and self.decision.action == "noticed"

    @property
    def is_open(self) -> bool:
        """Whether a later message in the conversation would close the case."""
        if self.is_noticed or self.status in OVERTAKEN:
            return False
        is_unsent = self.status in ("new", "waiting", "notified", "failed") and not self.delivery
        return is_unsent or self.is_deferred

    @property
    def is_removal(self) -> bool:
        """Whether it only takes a cancelled meeting out of the calendar, and sends nothing."""
        return self.meeting is not None and self.meeting.action == "remove"

    @property
    def date(self) -> datetime:
        received = datetime.fromisoformat(self.received)
        return min(datetime.fromisoformat(self.sent), received) if self.sent else received

    @property
    def can_be_answered(self) -> bool:
        return bool(self.sender) and self.automatic not in ("bounce", "auto-reply")

    @property
    def stale_time(self) -> str | None:
        """Warn if the owner changed the meeting's time, and the text may still name the old one."""
        if not (self.draft and self.proposed and (old := self.proposed.meeting)):
            return None
        new, body = self.draft.meeting, self.draft.body
        is_same = new and new.start == old.start and new.takes_time == old.takes_time
        # In another script the words for times are unknown, so the model's own text is suspect.
        is_unread = body == self.proposed.body and not is_in_latin_script(body)
        is_named = names_time(body, old.span[0], new.span[0] if new else None)
        if is_same or not (is_unread or is_named):
            return None
        return f"The text may still name the old time, {old.span[0]:%a %Y-%m-%d %H:%M}."

    @property
    def warnings(self) -> list[str]:
        """List what the user should know before approving the draft."""
        if self.draft is None:
            return self.notes
        others = [one for one in self.draft.to if one != self.sender]
        found = [f"It goes to {one}, who is not the sender." for one in others]
        found += [f"A copy goes to {', '.join(self.draft.cc)}."] if self.draft.cc else []
        if self.automatic in ("bulk", "automatic") and self.draft.to:
            found.append("Its headers mark it as automatic mail, so nobody may read a reply.")
        return [*filter(None, [self.stale_time]), *found, *self.notes]


def _draft(stored: Any) -> Draft | None:
    if stored is None:
        return None
    return Draft(**{**stored, "meeting": stored["meeting"] and Meeting(**stored["meeting"])})


def _case(stored: dict[str, Any]) -> Case:
    drafts = {name: _draft(stored.get(name)) for name in ("proposed", "draft", "earlier_edit")}
    decision = stored["decision"] and Decision(**stored["decision"])
    related = Meeting(**stored["related"]) if stored.get("related") else None
    return Case(**{"version": 1, **stored, **drafts, "decision": decision, "related": related})


def urgency(case: Case) -> tuple[object, ...]:
    """Order cases: uncertain sends, urgent mail, then drafts by their meeting or age."""
    meeting = case.meeting or case.related
    start = meeting.span[0].timestamp() if meeting else float("inf")
    is_soon = start < (datetime.now(UTC) + timedelta(days=2)).timestamp()
    # A draft grows more pressing as it waits, and a notice less.
    age = case.date.timestamp() * (-1 if case.status == "notified" else 1)
    rank = NEEDS_ATTENTION.index(case.status)
    return (case.status != "uncertain", not (case.is_urgent or is_soon), rank, start, age)


def lesson_mark(feedback: str) -> str:
    """Name a piece of feedback without keeping its words, which may be forgotten later."""
    return hashlib.sha256(feedback.encode(errors="replace")).hexdigest()[:16]


def _is_held(case: Case) -> bool:
    """Return whether a live process holds the case's lease."""
    if case.lease is None or datetime.fromisoformat(case.lease["until"]) < datetime.now(UTC):
        return False
    if case.lease["host"] == socket.gethostname() and os.name == "posix":
        try:
            os.kill(case.lease["process"], 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            return True
    return True


class Cases:
    def __init__(self, scope: Scope) -> None:
        self._values, self._other_ids = scope.values("mail-cases"), scope.values("mail-handled")

    def is_handled(self, id: str) -> bool:
        return self.has(id) or self._other_ids.get(id) is not None

    def mark_handled(self, id: str) -> None:
        """Note that the email with this id has a case under another id."""
        self._other_ids.set(id, True)

    def has(self, id: str) -> bool:
        return self._values.get(id) is not None

    def find(self, id: str) -> Case | None:
        return _case(stored) if (stored := self._values.get(id)) else None

    def add(self, case: Case) -> bool:
        return self._values.compare_and_set(case.id, None, asdict(case))

    def get(self, id: str) -> Case:
        """Return the case with this id, or the only one whose id starts with it."""
        found = self._values.items(id) if id else {}
        if len(found) > 1:
            raise InvalidInputError(f"Several messages have an id that starts with {id!r}.")
        if not found:
            raise NotFoundError(f"No message has the id {id!r}. `mail digest` lists them.")
        return _case(next(iter(found.values())))

    def all(self) -> list[Case]:
        return sorted(map(_case, self._values.items().values()), key=lambda case: case.received)

    def change(self, id: str, edit: Callable[[Case], Case]) -> Case:
        """Apply `edit` to a case atomically, and return the result.

        `edit` runs again if another process changed the case meanwhile. It may raise to refuse the
        change.
        """
        while True:
            if (stored := self._values.get(id)) is None:
                raise NotFoundError(f"No message has the id {id!r}. `mail digest` lists them.")
            changed = edit(_case(stored))
            fields = asdict(changed)
            if fields == stored or self._values.compare_and_set(id, stored, fields):
                return changed

    def update(self, id: str, **fields: Any) -> Case:
        return self.change(id, lambda case: replace(case, **fields))

    def charge(self, id: str, tokens: int, *, is_learning: bool = False) -> None:
        def charged(case: Case) -> Case:
            learning = case.learning_tokens + (tokens if is_learning else 0)
            return replace(case, tokens=case.tokens + tokens, learning_tokens=learning)

        self.change(id, charged)

    def claim(self, id: str) -> Case | None:
        """Lease a case with pending work. Return None if it has none or is held elsewhere."""
        until = (datetime.now(UTC) + _LEASE).isoformat()
        lease = {"host": socket.gethostname(), "process": os.getpid(), "until": until}
        case = self.change(
            id,
            lambda one: replace(one, lease=lease) if one.is_pending and not _is_held(one) else one,
        )
        return case if case.lease == lease else None
