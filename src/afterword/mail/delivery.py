"""Carries out a case's reply: sends or saves it at most once, and then changes the calendar."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from email.message import EmailMessage
from functools import partial

from afterword import NotFoundError
from afterword.mail import composing, drafts_folder, outbox, parsing
from afterword.mail.cases import OVERTAKEN, Case, Draft
from afterword.mail.errors import MailError, UncertainError, UnreadableError
from afterword.mail.intake import Intake
from afterword.mail.meetings import Change
from afterword.mail.parsing import Email
from afterword.mail.services import Services


def _stamp(draft: Draft | None) -> str:
    return hashlib.sha256(ascii(draft).encode()).hexdigest()[:24]


class Delivery:
    def __init__(self, services: Services, intake: Intake) -> None:
        self._services, self._cases, self._config = services, services.cases, services.config
        self._intake = intake

    def _change(self, case: Case, email: Email) -> Change | None:
        if case.draft is None or (meeting := case.meeting) is None:
            return None
        invitation = None
        if not meeting.is_own and meeting.action != "remove":
            others = reversed(self._services.others_in_thread(email))
            emails = [email, *(one.email for one in others)]
            offers = (one.invitation for one in emails if one.invitation)
            wanted = ("REQUEST", meeting.uid, meeting.occurrence)
            fitting = (one for one in offers if (one.method, one.uid, one.occurrence) == wanted)
            invitation = next(fitting, None)
        return Change(
            self._config,
            self._services.calendars,
            meeting,
            uid=meeting.uid or composing.reply_id(self._config, case.id),
            owner=composing.own_address(self._config, email),
            recipients=case.draft.recipients,
            invitation=invitation,
        )

    def _compose(self, case: Case, email: Email) -> EmailMessage:
        assert case.draft is not None
        id = composing.next_id(self._config, case)
        reply = composing.reply_to(self._config, email, case.draft, id)
        if change := self._change(case, email):
            change.attach_to(reply)
        return reply

    def carry_out(self, case: Case, email: Email) -> str:
        """Deliver an approved reply, book its meeting, and return the case's new status.

        This may run again after a crash, so it skips the steps that the case records as done.
        """
        assert case.draft is not None
        if case.delivery == "sending":
            raise UncertainError("The assistant stopped while it was being sent.")
        if case.delivery is None:
            self._check_once_more(case)
            if not case.is_removal:
                self._deliver(case, self._compose(case, email))
        if self._config.smtp and not case.is_removal:
            id = composing.next_id(self._config, case)
            reply = composing.reply_to(self._config, email, case.draft, id)
            self._intake.keep_sent(parsing.parse(reply.as_bytes(), only_own=True), approved=case)
        self.book(case, email)
        return "removed" if case.is_removal else "sent" if self._config.smtp else "drafted"

    def book(self, case: Case, email: Email) -> None:
        if change := self._change(case, email):
            change.book()

    def _check_once_more(self, case: Case) -> None:
        """Look at the mailbox and the calendar as they are now."""
        self._intake.collect()
        self._intake.close_if_overtaken(case.id)
        self._require_unchanged(case, self._cases.get(case.id))
        # An invitation's conflicts were shown in review, and the owner may accept it all the same.
        if (meeting := case.meeting) and meeting.is_offer and not case.is_time_chosen:
            times = self._services.availability(None, case.is_waived)
            if conflict := times.conflict(meeting):
                raise MailError(f"The time is no longer free: {conflict}. Set the start yourself.")
        is_touched, _ = self._withdraw(case)
        if is_touched and case.status == "waiting":
            raise MailError(
                "You have edited it in Drafts, or sent or deleted it. Look there, or approve again."
            )

    @staticmethod
    def _require_unchanged(approved: Case, now: Case) -> None:
        if now.status in OVERTAKEN:
            raise MailError(now.reason)
        if now.is_noticed:
            raise MailError("You have sent it from your mail program.")
        if now.round != approved.round:
            raise MailError(
                "There is a new message in the conversation. Read it, and approve again."
            )

    def _deliver(self, case: Case, message: EmailMessage) -> None:
        def sending(now: Case) -> Case:
            self._require_unchanged(case, now)
            if now.delivery is not None:
                raise UncertainError("Another process is sending it.")
            saved = now.saved if self._config.smtp else self._copy_of(case, message)
            return replace(now, delivery="sending", saved=saved)

        def begin() -> None:
            begun.append(self._cases.change(case.id, sending))

        begun: list[Case] = []
        try:
            if self._config.smtp:
                outbox.send(self._config.smtp, message, begin)
            else:
                drafts_folder.save(self._config, message, begin)
        except MailError as error:
            if begun and not isinstance(error, UncertainError):
                self._cases.update(case.id, delivery=None)
            raise
        self._cases.update(case.id, delivery="done")
        try:
            if self._config.smtp:
                outbox.keep_sent_copy(self._config, message)
        except MailError as error:
            self._cases.update(case.id, error=f"It was sent, but no copy was kept. {error}")

    def _copy_of(self, case: Case, message: EmailMessage) -> dict[str, str | None]:
        return {
            "id": str(message["Message-ID"]),
            "fingerprint": drafts_folder.fingerprint(message.as_bytes()),
            "draft": _stamp(case.draft),
        }

    def _withdraw(self, case: Case) -> tuple[bool, Draft | None]:
        """Take the case's copy out of Drafts, unless the owner has touched it.

        Return whether they have, and their version if it can be found.
        """
        if not (copy := case.saved) or not copy["fingerprint"]:
            return False, None
        was_there, edited = drafts_folder.withdraw(self._config, copy["id"], copy["fingerprint"])
        is_touched = bool(edited) or (not was_there and copy["draft"] is not None)
        # A draft that the owner has dealt with is not put there again.
        saved = {**copy, "fingerprint": None, "draft": copy["draft"] if is_touched else None}
        self._cases.update(case.id, saved=saved)
        with suppress(UnreadableError):
            if edited:
                email = parsing.parse(edited, only_own=True)
                return True, Draft(to=list(email.to), cc=list(email.cc), body=email.text)
        return is_touched, None

    def mirror(self, case: Case) -> None:
        """Bring the Drafts folder up to date with a case."""
        is_current = case.saved is not None and case.saved["draft"] == _stamp(case.draft)
        is_approved = case.delivery and not self._config.smtp and case.status != "sent"
        is_kept = case.status not in OVERTAKEN and (is_approved or case.status == "waiting")
        if case.is_pending or (is_current and is_kept):
            return
        if (edited := self._withdraw(case)[1]) and case.replaced_by:
            self._cases.update(case.replaced_by, earlier_edit=edited)
        is_ready = case.draft and case.draft.body and not (case.delivery or case.question)
        if self._config.review_in_drafts and case.status == "waiting" and is_ready:
            with suppress(NotFoundError):
                message = self._compose(case, self._services.email(case))
                copy = self._copy_of(case, message)
                # If the process dies while it saves, the next pass replaces whatever was saved.
                begin = partial(self._cases.update, case.id, saved={**copy, "draft": None})
                drafts_folder.save(self._config, message, begin)
                self._cases.update(case.id, saved=copy)
