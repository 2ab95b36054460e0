"""The parts that the graph and the commands share."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from afterword import Memory, NotFoundError, Scope
from afterword.langchain import Checkpointer
from afterword.mail import archive, triage
from afterword.mail.availability import Availability
from afterword.mail.calendars import Calendars
from afterword.mail.cases import Case, Cases, Meeting
from afterword.mail.config import Config
from afterword.mail.conversations import Conversations, Entry, Post
from afterword.mail.ical import Busy
from afterword.mail.parsing import Email
from afterword.mail.sent import SentMail
from afterword.mail.spending import TokenBudget

DRAFTING_INSTRUCTIONS = {
    "tone": "Write short, friendly, plain replies in the sender's language.\n"
    "Promise nothing that I have not agreed to.",
    "meetings": "Meetings take 30 minutes unless another length is asked for.\n"
    "Take a time that the sender offers if it is free, and otherwise the nearest that is.",
}
# Only the end of a longer conversation is read.
_MAX_POSTS = 50


class Services:
    """The config, memory, model, cases, calendars, token budget and classifier of one user."""

    def __init__(self, config: Config, memory: Memory, model: Any) -> None:
        self.config, self.memory, self.model = config, memory, model
        self.user = user = memory.scope(*config.scope, timezone=config.zone)
        self.cases = Cases(user)
        self.conversations = Conversations(config, user)
        self.sent = SentMail(memory, user)
        self.calendars = Calendars(config, user.values("mail-meetings"))
        self.saver = Checkpointer(user)
        self.budget = TokenBudget(user.values("mail-tokens"), config.daily_tokens, config.zone)
        self.classifier = triage.Classifier(config, user, model, self.budget, self.sent.scope)
        drafts = f"your mailbox’s folder “{config.drafts_folder}”"
        if config.drafts_path:
            drafts = f"the folder {config.drafts_path}"
        # The inspector knows a mailbox by its address, and says where replies go.
        route = {"sends": bool(config.smtp), "drafts": drafts}
        for key, value in (("address", config.address), ("route", route)):
            if user.values("mail").get(key) != value:
                user.values("mail").set(key, value)
        # The defaults are stored, so that the command line and the inspector can show them.
        defaults = {triage.NAME: triage.DEFAULT_INSTRUCTIONS, **DRAFTING_INSTRUCTIONS}
        for name, text in defaults.items():
            if not user.instructions(name).history():
                user.instructions(name).set(text, by="mail")

    def sender(self, address: str) -> Scope:
        return self.memory.scope(*archive.sender_labels(self.user, address))

    def email(self, case: Case) -> Email:
        return archive.load_email(self.sender(case.sender), case)

    def post(self, entry: Entry) -> Post | None:
        """Load an email of a conversation, or return None if it has been erased."""
        scope = self.sent.scope if entry.sender is None else self.sender(entry.sender)
        with suppress(NotFoundError):
            return Post(entry, archive.as_email(scope.thread(entry.thread).message(entry.id)))
        return None

    def posts(self, id: str) -> list[Post]:
        """Load the conversation that an email belongs to, oldest first."""
        entries = self.conversations.of(id)
        wanted = [one for one in entries[:-_MAX_POSTS] if one.id == id] + entries[-_MAX_POSTS:]
        return list(filter(None, map(self.post, wanted)))

    def others_in_thread(self, email: Email) -> list[Post]:
        """List the rest of an email's conversation, as far as the people on that email share it."""
        people = set(self.config.others(email.people))
        posts = (one for one in self.posts(email.id) if not one.email.is_spam)
        return [one for one in posts if one.email.id != email.id and people & one.email.people]

    def meeting_of(self, id: str) -> Meeting | None:
        """Return the coming meeting that replies in an email's conversation have booked."""
        for entry in reversed(self.conversations.of(id)[-_MAX_POSTS:]):
            case = self.cases.find(entry.id)
            is_carried_out = case and (case.delivery or case.status == "removed")
            meeting = case.meeting if case and is_carried_out else None
            if meeting and meeting.action != "counter":
                is_coming = meeting.takes_time and meeting.span[1] > datetime.now(UTC)
                return meeting if is_coming else None
        return None

    def availability(self, for_case: str | None = None, is_waived: bool = False) -> Availability:
        """Find free times. For a case, the times that other drafts offer are taken too."""
        offered = (
            one.meeting.span
            for one in (self.cases.all() if for_case else ())
            if one.id != for_case and one.status in ("waiting", "uncertain")
            if one.meeting and one.meeting.takes_time
        )
        why = "a time that another draft offers"
        held = [Busy(start.astimezone(UTC), end.astimezone(UTC), why) for start, end in offered]
        return Availability(self.config, self.user, self.calendars, held, is_waived)

    def end(self, id: str, status: str, reason: str, replaced_by: str | None = None) -> Case | None:
        """Close a case unless its reply is going out. Return it as it was, if it was closed."""
        before: list[Case | None] = []

        def closed(now: Case) -> Case:
            before.append(now if now.is_open else None)
            ended: Any = {"status": status, "reason": reason, "replaced_by": replaced_by}
            return replace(now, **ended, is_deferred=False, error=None) if now.is_open else now

        case = self.cases.change(id, closed)
        if before[-1] and case.lease is None:
            self.drop_graph(case)
        return before[-1]

    def graph_thread(self, case: Case) -> str:
        return f"mail-{case.id}-{hashlib.sha256(self.user.path.encode()).hexdigest()[:12]}"

    def drop_graph(self, case: Case) -> None:
        self.saver.delete_thread(self.graph_thread(case))

    def drop_draft(self, case: Case, **fields: Any) -> Case:
        """Discard what the agent has done for a case, and set these further fields."""
        self.drop_graph(case)
        return self.cases.update(case.id, draft=None, proposed=None, question=None, **fields)
