"""The drafting agent's tools for meetings. They only attach a meeting to the draft."""

import hashlib
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from itertools import islice
from typing import Annotated

from pydantic import Field

from afterword import InvalidInputError
from afterword.mail import composing, meetings, text
from afterword.mail.availability import format_slot
from afterword.mail.cases import MEETING_ACTIONS, Case, Meeting
from afterword.mail.conversations import Post
from afterword.mail.invitations import Invitation
from afterword.mail.parsing import Email
from afterword.mail.services import Services

_MAX_SLOTS, _MAX_BOOKED = 12, 6
Minutes = Annotated[int, Field(ge=5, le=480)]


def _handle(meeting: Meeting) -> str:
    return hashlib.sha256(ascii((meeting.uid, meeting.occurrence)).encode()).hexdigest()[:4]


def _check_year(day: date) -> None:
    if not 2000 <= day.year <= 2200:
        raise InvalidInputError("That day is out of range.")


@dataclass
class MeetingTools:
    services: Services
    case: Case
    email: Email
    posts: list[Post]
    # The tools set this as the model calls them.
    meeting: Meeting | None
    # Whether only the sender will read the reply.
    is_to_sender: bool = True

    @cached_property
    def booked(self) -> list[Meeting]:
        services = self.services
        return meetings.booked_with(services.config, services.calendars, self.email.sender)

    @property
    def invitation(self) -> Meeting | None:
        offer = self._offer
        return meetings.of_invitation(self.services.config, offer) if offer else None

    @property
    def _offer(self) -> Invitation | None:
        """The conversation's latest invitation, unless it has been answered or cancelled since."""
        for email in (self.email, *(one.email for one in reversed(self.posts))):
            case = self.services.cases.find(email.id)
            if case and case.id != self.case.id and case.delivery and case.meeting:
                return None
            if email.invitation:
                return email.invitation
        return None

    def conflict(self, meeting: Meeting, *, may_waive: bool = False) -> str | None:
        times = self.services.availability(self.case.id, may_waive and self.case.is_waived)
        return times.conflict(meeting, self._offer)

    def uids(self) -> set[str]:
        """Collect the UIDs of the meetings that the conversation has set up or named."""
        found = set()
        for email in (self.email, *(one.email for one in self.posts)):
            found |= {email.invitation.uid} if email.invitation else set()
            case = self.services.cases.find(email.id)
            if case and case.delivery and (meeting := case.meeting):
                found.add(meeting.uid or composing.reply_id(self.services.config, case.id))
        return found

    def related(self) -> Meeting | None:
        """Return the invitation or the coming meeting that the conversation is about."""
        if invitation := self.invitation:
            return invitation
        uids = self.uids()
        return next((one for one in self.booked if one.uid in uids), None) if uids else None

    def overview(self) -> str:
        """Describe the invitation to answer, or else the owner's free times, for the prompt."""
        if (invitation := self.invitation) is None:
            return self.check_availability(datetime.now(self.services.config.zone).date(), days=21)
        conflict = self.conflict(invitation)
        state = f"is not free: {conflict}" if conflict else "is free"
        return f"The invitation's time {state}. Use answer_invitation."

    def _listing(self) -> str:
        uids = self.uids()
        lines = [
            f"- id {_handle(one)}: {format_slot(*one.span)}"
            + f", {one.title}" * self.is_to_sender
            + " (this conversation's)" * (one.uid in uids)
            for one in sorted(self.booked, key=lambda one: one.uid not in uids)[:_MAX_BOOKED]
        ]
        listing = "\n".join(["Booked with this sender:", *lines])
        return text.delimited("calendar", listing) if lines else ""

    def _find(self, id: str) -> Meeting:
        if found := next((one for one in self.booked if _handle(one) == id), None):
            return found
        raise InvalidInputError(self._listing() or "No meeting with this sender is booked.")

    def check_availability(
        self, first_day: date, days: Annotated[int, Field(ge=1, le=60)] = 5, minutes: Minutes = 30
    ) -> str:
        """List the owner's free times from a day on, and their meetings with this sender."""
        _check_year(first_day)
        times = self.services.availability(self.case.id).free(first_day, days, minutes)
        lines = [format_slot(*one) for one in islice(times, _MAX_SLOTS)]
        heading = f"The owner's first free times, in {self.services.config.zone.key}:"
        free = [heading, *lines] if lines else ["The owner has no free time on those days."]
        return "\n".join(filter(None, [*free, self._listing()]))

    def schedule_meeting(
        self,
        title: str,
        start: datetime,
        minutes: Minutes | None = None,
        moves: str | None = None,
        place: str | None = None,
    ) -> str:
        """Attach an invitation, or move this conversation's meeting if it has one. `moves` is the
        id of another meeting to move, or "none" to add one. `start` is in the owner's zone unless
        it has an offset. `place` is a room, address or link that you were given."""
        _check_year(start)
        zone = self.services.config.zone
        start = start.astimezone(zone) if start.tzinfo else start.replace(tzinfo=zone)
        old = None if moves == "none" else self._find(moves) if moves else self.related()
        minutes = minutes or (old.minutes if old else 30)
        if old is None:
            title = text.one_line(title, 150)
            meeting = Meeting(title=title, start=start.isoformat(), minutes=minutes)
        elif (start, minutes) != (old.span[0], old.minutes) or (place and old.is_own):
            meeting = old.at(start, minutes)
        elif old.action == "accept":
            return self.answer_invitation(accept=True)
        else:
            self.meeting = None
            return "The meeting is already booked at that time."
        if conflict := self.conflict(meeting, may_waive=True):
            raise InvalidInputError(
                f"That time cannot be offered: {conflict}. Use check_availability."
            )
        return self._attach(replace(meeting, place=text.one_line(place or "") * meeting.is_own))

    def answer_invitation(self, accept: bool) -> str:
        """Accept or decline the invitation in the email."""
        if (invitation := self.invitation) is None:
            raise InvalidInputError("There is no invitation to answer.")
        if accept and not self.case.is_waived and (conflict := self.conflict(invitation)):
            raise InvalidInputError(
                f"It cannot be accepted: {conflict}. Decline, or ask the owner."
            )
        return self._attach(replace(invitation, action="accept" if accept else "decline"))

    def cancel_meeting(self, id: str | None = None) -> str:
        """Call off this conversation's meeting, or the booked one with this id."""
        meeting = self._find(id) if id else self.related()
        if meeting is None:
            meeting = self.booked[0] if len(self.booked) == 1 else self._find("")
        return self._attach(replace(meeting, action="cancel" if meeting.is_own else "decline"))

    def drop_invitation(self) -> str:
        """Take the invitation off the reply. If it has none, call off the one that was sent."""
        if self.meeting is None and (booked := self.related()) and booked.is_own:
            return self.cancel_meeting()
        self.meeting = None
        return "The reply will carry no invitation."

    def _attach(self, meeting: Meeting) -> str:
        self.meeting = meeting
        what = f"{MEETING_ACTIONS[meeting.action]}: {format_slot(*meeting.span)}"
        return f"Attached to the reply. {what}."
