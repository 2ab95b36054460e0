"""Stores new, sent and past mail, and closes the cases that it overtakes. It calls no model."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from afterword import Source
from afterword.mail import archive, composing, hearing, imap, parsing, stripping, triage, upgrading
from afterword.mail.cases import Case, Decision
from afterword.mail.conversations import Post
from afterword.mail.errors import UnreadableError
from afterword.mail.files import FileMailbox, RawEmail, sent_beside
from afterword.mail.following import Following
from afterword.mail.imap import ImapMailbox
from afterword.mail.parsing import Email
from afterword.mail.services import Services

Mailbox = FileMailbox | ImapMailbox
Progress = Callable[[str, int, int], None]
_NEEDED_THE_OWNER = ("waiting", "notified", "failed")
_MAX_DAYS_OF_REPLIES = 365


def _id_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


class Intake:
    def __init__(self, services: Services, progress: Progress | None) -> None:
        self._services, self._cases, self._config = services, services.cases, services.config
        self._conversations, self._progress = services.conversations, progress
        self._cursors = services.user.values("mail-cursors")
        config, days = self._config, self._config.first_run_days
        self.inbox: Mailbox | None = None
        self._sent: Mailbox | None = None
        if config.imap:
            self.inbox = ImapMailbox(config.imap, config.folder, self._cursors, days)
        elif config.inbox_path:
            self.inbox = FileMailbox(config.inbox_path, self._cursors, days)
        maildir = self.inbox if isinstance(self.inbox, FileMailbox) else None
        self.following = Following(services, maildir)
        if upgrading.is_due(services):
            for id in upgrading.Upgrade(services).of_records():
                self.close_if_overtaken(id)

    def collect(self, since: datetime | None = None) -> None:
        """Store what has been sent and received since the last look."""
        if self.inbox is None:
            return
        if upgrading.is_due(self._services):
            upgrading.Upgrade(self._services).of_mailbox(self.inbox)
        # Sent mail comes first, so that a draft is known as sent before its answer overtakes it.
        if sent := self._sent_mailbox():
            self._import(sent, "sent mail", self._receive_sent)
            self._collect_sent(sent, since)
        for done, raw in enumerate(self.inbox.new(since), 1):
            self.receive(raw)
            if self._progress and raw.is_old and self.inbox.expected:
                self._progress("recent mail", done, self.inbox.expected)
        self._import(self.inbox, "older mail", self._receive_past)
        self.following.look(has_sent=sent is not None)

    def _collect_sent(self, sent: Mailbox, since: datetime | None) -> None:
        """Store new sent mail. The first look adds recent replies, however small `history` is."""
        is_first = since is None and self._cursors.get("sent replies") is None
        if is_first:
            days = min(self._config.first_run_days, _MAX_DAYS_OF_REPLIES)
            since = datetime.now(UTC) - timedelta(days=days)
        for raw in sent.new(since):
            self._receive_sent(raw, only_replies=is_first and raw.is_old)
        if is_first:
            self._cursors.set("sent replies", True)

    def _sent_mailbox(self) -> Mailbox | None:
        config, days = self._config, self._config.first_run_days
        if self._sent is None and config.imap:
            find = partial(imap.find_folder, name=config.sent_folder, use=imap.SENT)
            if name := imap.retried(config.imap, find):
                self._sent = ImapMailbox(config.imap, name, self._cursors, days)
        elif self._sent is None and config.inbox_path:
            path = config.sent_path or sent_beside(config.inbox_path)
            self._sent = FileMailbox(path, self._cursors, days) if path else None
        # What the folder holds at the first look is history. In a folder made later, all is new.
        if self._cursors.get("sent") is None:
            if self._sent:
                self._sent.skip_present()
            self._cursors.set("sent", True)
        return self._sent

    def _import(self, mailbox: Mailbox, stage: str, receive: Callable[[RawEmail], None]) -> None:
        key, limit = f"{mailbox.key} history", self._config.history
        if (self._cursors.get(key) or 0) >= limit or self._cursors.get(mailbox.key) is None:
            return
        total, messages = mailbox.history(limit)
        for done, raw in enumerate(messages, 1):
            receive(raw)
            if self._progress:
                self._progress(stage, done, total)
        self._cursors.set(key, limit)

    def receive(self, raw: RawEmail) -> Case | None:
        """Store an email from the inbox. Return its case, or None if it was handled before."""
        now, refused = datetime.now(UTC).isoformat(), _id_of(raw.where.encode(errors="replace"))
        if not raw.error and self._cases.has(refused) and raw.data:
            reason = "It could be read at a later attempt."
            self._cases.update(refused, status="seen", reason=reason, error=None)
        try:
            if raw.error:
                raise UnreadableError(raw.error)
            email = parsing.parse(raw.data)
        except UnreadableError as error:
            id = _id_of(raw.data) if raw.data else refused
            case = Case(id=id, sender="", subject=raw.where, received=now, is_told=True)
            case = replace(case, status="unreadable", error=str(error))
            return case if self._cases.add(case) else None
        if self._cases.is_handled(email.id):
            if (known := self._cases.find(email.id)) and known.is_gone and raw.place:
                self.following.restore(known, raw.place)
            return None
        if email.attachments and not email.is_spam and self._services.model:
            email = parsing.with_documents(email, raw.data)
        case = Case(
            id=email.id,
            sender=email.sender,
            subject=email.subject,
            received=now,
            sent=email.at,
            thread=self._store(email),
            automatic=email.automatic,
            is_read=raw.is_read,
            place=raw.place,
        )
        if self._is_own_post(email):
            reason = "It is your own message, which a list sent back."
            ignored: Any = {"status": "ignored", "triage": "ignore", "decided_by": "headers"}
            case = replace(case, **ignored, reason=reason)
        elif raw.is_answered:
            case = replace(case, status="answered", reason="It is marked as answered.")
        elif raw.is_read and raw.is_old:
            reason = "You had read it, so it is sorted after new mail."
            case = replace(case, status="seen", reason=reason, is_backlog=True, is_deferred=True)
        if not self._cases.add(case):
            return None
        self._close_earlier(email.id)
        self.close_if_overtaken(email.id)
        return self._cases.get(email.id)

    def _is_own_post(self, email: Email) -> bool:
        """Know the owner's post to a list by its Message-ID, since a list may rewrite From."""
        return email.automatic in ("list", "bulk") and self._conversations.has_sent(email)

    def _store(self, email: Email) -> str:
        thread = next(iter(email.references), email.message_id or email.id)
        self._services.sender(email.sender).thread(thread).add(archive.as_message(email))
        # The owner's own message comes back through a list or as a blind copy.
        is_echo = self._config.is_own(email.sender) and self._conversations.has_sent(email)
        if not (is_echo or self._is_own_post(email) or self._conversations.has(email.id)):
            self._conversations.add(email, email.sender, thread)
        return thread

    def _receive_past(self, raw: RawEmail) -> None:
        # Past mail is only memory, so one that cannot be read is no task for the owner.
        with suppress(UnreadableError):
            email = parsing.parse(raw.data)
            is_known = self._cases.is_handled(email.id) or self._conversations.has(email.id)
            if not (is_known or email.is_by_machine or email.is_spam):
                self._store(email)

    def _receive_sent(self, raw: RawEmail, only_replies: bool = False) -> None:
        with suppress(UnreadableError):
            email = parsing.parse(raw.data, only_own=True)
            is_reply = email.references or stripping.is_reply_subject(email.subject)
            is_wanted = is_reply or not only_replies
            if is_wanted and not email.is_ours and email.automatic != "auto-reply":
                self.keep_sent(email)

    def keep_sent(self, email: Email, approved: Case | None = None) -> None:
        """Keep an email that the owner sent, or that the assistant sent for the `approved` case."""
        if self._conversations.has_sent(email):
            return
        entries = map(self._conversations.of_message, email.references[-1:])
        related = (self._cases.find(one.id) for each in entries for one in each)
        proposals = [one.proposed.body.split() for one in related if one and one.proposed]
        # What the model wrote is no example of the owner's style.
        is_own_wording = approved.is_edited if approved else email.text.split() not in proposals
        is_own_wording = is_own_wording and bool(email.text) and not email.is_by_machine
        people = self._config.others(email.recipients)
        thread = self._services.sent.add(email, people, is_own_wording=is_own_wording)
        self._conversations.add(email, None, thread, is_approved=approved is not None)
        if is_own_wording:
            source = Source(thread=thread, id=email.id)
            hearing.hear_sent(self._services, email, source, archive.date_of(email))
        if approved is None:
            self._notice_drafts(email)
            self._close_earlier(email.id)

    def _notice_drafts(self, sent: Email) -> None:
        """Find the draft or the uncertain send that a sent email stands for."""
        if len(self._conversations.of(sent.id)) < 2:
            return
        posts = self._services.posts(sent.id)
        new = next((one for one in posts if one.email.id == sent.id), None)
        for post in posts:
            if new is None or (case := self._cases.find(post.email.id)) is None:
                continue
            is_ours = sent.message_id == f"<{composing.reply_id(self._config, case.id)}>"
            # A draft can leave Drafts a moment before it is in Sent.
            is_unsent = case.is_open or case.status in ("drafted", *["rejected"] * bool(case.saved))
            is_parent = post.email.message_id in sent.references[-1:]
            if is_parent and not is_ours and new.overtakes(post, self._config):
                triage.add_example(self._services.user, post.email, "respond", case)
            is_answer = is_ours or (is_unsent and new.overtakes(post, self._config))
            is_latest = sent.message_id == f"<{composing.next_id(self._config, case)}>"
            if case.status == "uncertain" and is_latest and not case.is_pending:
                decision = Decision(action="dismiss", round=case.round)
                self._cases.update(case.id, delivery="done", decision=decision)
            elif not is_answer or case.status == "sent":
                continue
            elif case.saved and case.draft and case.delivery != "sending":
                decision = Decision(action="noticed", round=case.round, text=sent.id)
                self._cases.update(case.id, decision=decision)
            elif case.status == "drafted":
                self._cases.update(case.id, status="sent")

    def _close_earlier(self, id: str) -> None:
        """Close the open cases that this email overtakes, and warn those that it only concerns."""
        entries = self._conversations.of(id)
        cases = (self._cases.find(one.id) for one in entries if one.id != id and one.sender)
        if not (open_cases := {one.id: one for one in cases if one and one.is_open}):
            return
        wanted = (one for one in entries if one.id == id or one.id in open_cases)
        posts = {one.email.id: one for one in filter(None, map(self._services.post, wanted))}
        if (new := posts.pop(id, None)) is None:
            return
        for post in posts.values():
            if new.overtakes(post, self._config):
                self._close(post.email.id, new)
            elif not (new.is_own or new.email.is_by_machine) and new.is_after(post):
                self._warn(post.email.id, new)

    def close_if_overtaken(self, id: str) -> None:
        """Close a case if its conversation already holds a later email or the owner's reply."""
        if len(self._conversations.of(id)) < 2 or not (case := self._cases.get(id)).is_open:
            return
        posts = self._services.posts(id)
        own = next((one for one in posts if one.email.id == id), None)
        for post in reversed(posts):
            is_answer = post.is_own or self._config.is_own(post.email.sender)
            counts = not case.is_replied if is_answer else self._cases.has(post.email.id)
            if own and post is not own and counts and post.overtakes(own, self._config):
                self._close(id, post)

    def _close(self, id: str, by: Post) -> None:
        if by.is_own or self._config.is_own(by.email.sender):
            at = datetime.fromisoformat(by.entry.at).astimezone(self._config.zone)
            self._services.end(id, "answered", f"You answered it on {at:%a %Y-%m-%d at %H:%M}.")
            return
        newer = by.email.id
        reason = f"A newer message, {newer}, takes its place."
        was = self._services.end(id, "superseded", reason, newer)
        if was and (was.status in _NEEDED_THE_OWNER or was.follows_open_case):
            edit = was.draft if was.is_edited else was.earlier_edit
            kept = {"earlier_edit": edit} if edit else {}
            self._cases.update(newer, follows_open_case=True, **kept)

    def _warn(self, id: str, by: Post) -> None:
        def warned(now: Case) -> Case:
            note = f"{by.email.sender} has written in this conversation since: {by.email.id}."
            return replace(now, notes=[*now.notes, note], round=now.round + 1)

        self._cases.change(id, lambda now: warned(now) if now.status == "waiting" else now)
