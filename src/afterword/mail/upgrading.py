"""Migrates an owner's mail records to today's format, once.

It needs their config and their mailbox, so it cannot run with the database's own migrations.
Each step can be repeated, and the format is noted only after the last.
"""

import hashlib
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from afterword import NotFoundError
from afterword.mail import availability, composing, files, parsing, triage
from afterword.mail.cases import Case
from afterword.mail.errors import UnreadableError
from afterword.mail.files import FileMailbox
from afterword.mail.imap import ImapMailbox
from afterword.mail.meetings import Change
from afterword.mail.parsing import Email
from afterword.mail.services import Services

_FORMAT = 3
# Version 1 kept the owner's answers to the assistant's questions in this thread of their scope.
_ANSWERS = "mail-answers"


def _key(sender: str, subject: str) -> str:
    return hashlib.sha256(ascii((sender, subject)).encode()).hexdigest()[:20]


def is_due(services: Services) -> bool:
    return bool(services.user.values("mail").get("format") != _FORMAT)


class Upgrade:
    def __init__(self, services: Services) -> None:
        self._services = services
        # The headers of the emails that version 1 handled, until their ids are known.
        self._index = services.user.values("mail-earlier")

    def of_records(self) -> list[str]:
        """Do all that needs no mailbox. Return the ids of the cases that it has filed."""
        user = self._services.user
        # Up to format 2, a dismissed notice was kept as the owner's choice of "notify".
        for one in (episodes := user.episodes(triage.NAME)).all():
            is_dismissal = (one.output, one.outcome) == ("notify", "confirmed")
            if is_dismissal and one.scope == user.labels and "case" in one.metadata:
                episodes.retire(one)
        # Up to format 2, the assistant marked each dated fact by its words, and noted its verdict.
        for fact in user.facts(all=True):
            marks = dict(fact.metadata)
            if (note := marks.pop("blocks_meetings_read_from", None)) and fact.scope == user.labels:
                if note.endswith(f" {marks.get(availability.MARK)}"):
                    del marks[availability.MARK]
                user.edit(fact, metadata=marks, by="mail")
        for name in (taught := user.values("mail-taught")).items():
            taught.set(name, None)
        ids = self._file_cases()
        if not self._index.items():
            user.values("mail").set("format", _FORMAT)
        return ids

    def of_mailbox(self, inbox: FileMailbox | ImapMailbox) -> None:
        """Find today's ids of the emails that version 1 handled, so that none is handled again.

        Its ids hash the text as it was stripped then, and today's the text as it was sent.
        """
        cases = self._services.cases
        if isinstance(inbox, FileMailbox):
            handled = files.read(inbox.path)
        else:
            # All that came after the first case has one too, unless it repeats another email.
            handled = inbox.latest(2 * len(cases.all()))
        for raw in handled:
            with suppress(UnreadableError):
                if self._was_handled(email := parsing.parse(raw.data)):
                    cases.mark_handled(email.id)
        self._services.user.values("mail").set("format", _FORMAT)
        for key in self._index.items():
            self._index.set(key, None)

    def _was_handled(self, email: Email) -> bool:
        for stored in self._index.items(_key(email.sender, email.subject)).values():
            if "at" not in stored:
                # The email was erased before the upgrade, so only its time of arrival is left.
                arrival = datetime.fromisoformat(stored["received"])
                if email.at is None or datetime.fromisoformat(email.at) <= arrival:
                    return True
            elif (stored["message_id"], stored["at"]) == (email.message_id, email.at):  # noqa: SIM102
                if email.message_id or email.at or self._has_words_of(stored["id"], email):
                    return True
        return False

    def _has_words_of(self, id: str, email: Email) -> bool:
        with suppress(NotFoundError):
            words = " ".join(self._services.email(self._services.cases.get(id)).text.split())
            return " ".join(email.text.split()).startswith(words[:200])
        return True

    def _file_cases(self) -> list[str]:
        services = self._services
        cases = [one for one in services.cases.all() if one.version == 1]
        answers = services.user.thread(_ANSWERS).messages() if cases else []
        for case in cases:
            known, sent = {"id": case.id, "received": case.received}, None
            with suppress(NotFoundError):
                email = services.email(case)
                known, sent = {**known, "message_id": email.message_id, "at": email.at}, email.at  # type: ignore[dict-item]
                self._file(case, email)
                for one in answers:
                    if one.id.startswith(f"{case.id}-"):
                        words = f"About {case.subject!r}: {one.text}"
                        services.sent.add_answer(one.id, case.sender, words)
            if case.thread:
                self._index.set(f"{_key(case.sender, case.subject)} {case.id}", known)
            is_edited = bool(case.draft and case.draft != case.proposed)
            is_told = case.status != "new"
            services.cases.update(
                case.id, version=2, sent=sent, is_edited=is_edited, is_told=is_told
            )
        if cases:
            services.user.values("mail-unlearned").set(_ANSWERS, None)
        return [one.id for one in cases]

    def _file(self, case: Case, email: Email) -> None:
        services, config = self._services, self._services.config
        if not services.conversations.has(email.id):
            services.conversations.add(email, case.sender, case.thread)
        if case.draft is None or case.status not in ("sent", "drafted"):
            return
        id = composing.reply_id(config, case.id)
        if case.status == "sent":
            raw = composing.reply_to(config, email, case.draft, id).as_bytes()
            reply = replace(parsing.parse(raw, only_own=True), at=case.received)
            if not services.conversations.has_sent(reply):
                thread = services.sent.add(reply, case.draft.to, is_own_wording=False)
                services.conversations.add(reply, None, thread, is_approved=True)
        if (meeting := case.draft.meeting) and not config.has_calendar:
            Change(config, services.calendars, meeting, id, config.address, case.draft.to).book()
