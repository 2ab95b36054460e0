"""Keeps cases and the mailbox in step: it shows the triage there, and sees what the owner did."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from afterword import NotFoundError
from afterword.mail import drafts_folder, files, imap, triage
from afterword.mail.cases import TRIAGES, Case, Decision
from afterword.mail.files import FileMailbox
from afterword.mail.folders import Folders, Sighting
from afterword.mail.services import Services

# A case that needs nothing more is followed for this long, in case the owner corrects it.
_FOLLOWED_FOR = timedelta(days=30)
_GONE = {
    "junk": "You moved it to junk.",
    "trash": "You deleted it.",
    "elsewhere": "You archived or deleted it.",
}


def _is_recent(case: Case) -> bool:
    return datetime.now(UTC) - datetime.fromisoformat(case.received) < _FOLLOWED_FOR


class Following:
    def __init__(self, services: Services, maildir: FileMailbox | None) -> None:
        self._services, self._cases, self._config = services, services.cases, services.config
        self._maildir = maildir

    def _message_id(self, case: Case) -> str | None:
        with suppress(NotFoundError):
            return self._services.email(case).message_id
        return None

    def look(self, has_sent: bool) -> None:
        """Act on what the owner did in their mail program. `has_sent` says if Sent is read."""
        every, shows = self._cases.all(), bool(self._config.show_triage)
        followed = [
            one
            for one in every
            if one.thread and not one.is_gone
            if one.status == "waiting"
            or (_is_recent(one) and (one.status == "notified" or (shows and one.shown)))
        ]
        followed += self._asked_for([one for one in every if one.is_gone and _is_recent(one)])
        found = self._find(followed) if followed else {}
        for case in (one for one in followed if one.id in found):
            seen = found[case.id]
            # A draft that was sent from Drafts is left to the Sent folder, which has its text.
            is_awaited = case.is_replied or (case.saved and has_sent and not case.is_pending)
            if seen.is_answered and case.status == "waiting" and not is_awaited:
                self._services.end(case.id, "answered", "It is marked as answered.")
            elif case.is_pending:
                continue
            elif seen.where in ("inbox", *TRIAGES):
                self._seen_at(case, seen)
            else:
                self._gone(case, seen.where)
        if has_sent and self._config.review_in_drafts:
            self._close_deleted_drafts()

    def _asked_for(self, gone: list[Case]) -> list[Case]:
        """Pick the cases whose emails had left, and now lie in the folder that asks for a draft."""
        if not (gone and self._config.imap and self._config.show_triage == "folders"):
            return []
        ids = imap.retried(self._config.imap, lambda x: Folders(self._config, x).asking())
        return [one for one in gone if ids and self._message_id(one) in ids]

    def restore(self, case: Case, place: list[Any]) -> None:
        """Take up a case whose email is back in the inbox, and unlearn what its leaving taught."""
        self._cases.update(case.id, is_gone=False, place=place)
        if case.reason in _GONE.values() and case.status == "seen":
            triage.retire_example(self._services.user, case)
            edit = case.draft if case.is_edited else case.earlier_edit
            fresh = {"status": "new", "triage": None, "is_edited": False}
            self._services.drop_draft(case, **fresh, earlier_edit=edit)

    def _find(self, cases: list[Case]) -> dict[str, Sighting]:
        if self._config.imap:
            return imap.retried(
                self._config.imap, lambda x: Folders(self._config, x).find(cases, self._message_id)
            )
        if self._maildir is None or not files.is_maildir(self._maildir.path):
            return {}
        ids, found = {one.id: id for one in cases if (id := self._message_id(one))}, {}
        for where, name in (("inbox", ""), ("junk", ".Junk"), ("trash", ".Trash")):
            listed = self._maildir.listed(name) if ids else {}
            for id in [one for one in ids if ids[one] in listed]:
                found[id] = Sighting(where, ["", 0, 0], listed[ids.pop(id)])
        return dict.fromkeys(ids, Sighting("elsewhere")) | found

    def _seen_at(self, case: Case, seen: Sighting) -> None:
        """Note where an email lies. A move or a new label corrects its triage."""
        is_moved = bool(case.place and seen.place and case.place[0] != seen.place[0])
        named = [seen.where] if is_moved and seen.where != "inbox" else seen.labels
        chosen = next((one for one in named if one not in (case.shown, case.triage)), None)
        shown = case.shown
        if is_moved and seen.where == "inbox" and case.triage == case.shown == "ignore":
            chosen = shown = "notify"
        if seen.where == "respond" and (is_moved or case.is_gone):
            chosen, shown = "respond", None
        if chosen == "respond" and (case.status == "superseded" or not case.can_be_answered):
            chosen = "notify"
        made = Decision(action="triage", round=case.round, text=chosen) if chosen else None
        found: Any = {"place": seen.place, "shown": shown, "is_gone": False}
        if chosen or seen.place != case.place:
            self._cases.change(
                case.id, lambda now: replace(now, **found, decision=now.decision or made)
            )

    def _gone(self, case: Case, where: str) -> None:
        was_open = self._services.end(case.id, "seen", _GONE[where])
        self._cases.update(case.id, is_gone=True)
        # Notices are cleared away like this whether or not they were wanted.
        is_unanswered = was_open and case.status == "waiting" and case.triage == "respond"
        if case.place and (where == "junk" or is_unanswered):
            self._learn(case, "notify" if where == "elsewhere" else "ignore")

    def _close_deleted_drafts(self) -> None:
        offered = {
            one.saved["id"]: one
            for one in self._cases.all()
            if one.status == "waiting" and not (one.is_pending or one.is_replied)
            if one.saved and one.saved["fingerprint"] and one.saved["draft"]
        }
        answered = {id: self._message_id(one) for id, one in offered.items()}
        kept = drafts_folder.still_drafted(self._config, answered) if offered else set()
        for case in (offered[id] for id in offered.keys() - kept):
            if self._services.end(case.id, "rejected", "You deleted its draft."):
                self._learn(case, "notify")

    def _learn(self, case: Case, right: str) -> None:
        with suppress(NotFoundError):
            triage.add_example(self._services.user, self._services.email(case), right, case)

    def show(self) -> None:
        """Label or file the emails whose triage the mailbox does not show yet."""
        if not (self._config.imap and self._config.show_triage):
            return
        due = [
            one
            for one in self._cases.all()
            if one.place and one.triage != one.shown and one.triage and _is_recent(one)
            if not (one.is_pending or one.is_deferred or one.is_backlog or one.is_gone)
            if self._message_id(one)
        ]
        if not due:
            return
        with imap.connected(self._config.imap) as client:
            mailbox = Folders(self._config, client)
            # The owner may have moved one since the last look, and that move stands.
            found = mailbox.find(due, self._message_id)
            still = [
                replace(one, place=now)
                for one in due
                if one.id in found and (now := found[one.id].place)
                if one.place and one.place[0] == now[0]
            ]
            for case, place in mailbox.show(still):
                self._cases.update(case.id, place=place, shown=case.triage)
