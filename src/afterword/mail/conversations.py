"""Groups emails into conversations, and tells which email overtakes which."""

import hashlib
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from afterword import Scope
from afterword.mail import archive, stripping, text
from afterword.mail.parsing import Email

# The inspector reads conversations without the packages that the config needs.
if TYPE_CHECKING:
    from afterword.mail.config import Config

_MAX_PEOPLE = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """Where one email of a conversation is kept."""

    id: str
    # This is the sender whose scope holds the email, or None for the owner's sent mail.
    sender: str | None
    thread: str
    at: str
    added: str
    asks: bool = False
    # The assistant sent it, so it answers only the emails that it names.
    is_approved: bool = False
    # These keys lead to the conversation.
    links: list[str] = field(default_factory=list)


def _link(*parts: str | None) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


class Filed:
    """Reads the conversations that are filed in a user's scope."""

    def __init__(self, user: Scope) -> None:
        self._links, self._entries = user.values("mail-links"), user.values("mail-conversations")

    def has(self, id: str) -> bool:
        return self._links.get(_link("id", id)) is not None

    def has_sent(self, email: Email) -> bool:
        """Return whether this email of the owner's is kept, perhaps as a server rewrote it."""
        link = _link("sent", email.message_id or email.id)
        return self._links.get(link) is not None

    def of(self, id: str) -> list[Entry]:
        """List the conversation that an email belongs to, oldest first."""
        return self._at(_link("id", id))

    def of_message(self, message_id: str) -> list[Entry]:
        return self._at(_link("message", message_id))

    def _at(self, link: str) -> list[Entry]:
        key = self._links.get(link)
        return _in_order(self._stored(key)) if key else []

    def all(self) -> list[list[Entry]]:
        found = defaultdict(list)
        for name, stored in self._entries.items().items():
            found[name.partition(" ")[0]].append(Entry(**stored))
        return list(map(_in_order, found.values()))

    def _stored(self, key: str) -> list[Entry]:
        return [Entry(**one) for one in self._entries.items(f"{key} ").values()]


class Conversations(Filed):
    def __init__(self, config: "Config", user: Scope) -> None:
        super().__init__(user)
        self._config = config

    def add(self, email: Email, sender: str | None, thread: str, is_approved: bool = False) -> None:
        """File an email under its conversation, and join any conversations that it connects."""
        named = [_link("message", one) for one in (*email.references, email.message_id) if one]
        if email.invitation and email.invitation.uid:
            named.append(_link("event", email.invitation.uid, email.invitation.occurrence))
        subject = stripping.bare_subject(email.subject)
        # A contact form writes for many people, whom only Reply-To tells apart.
        authors = self._config.others(email.reply_to) or [email.sender]
        people = self._config.others([*authors, *email.recipients])[:_MAX_PEOPLE]
        by_subject = [_link("subject", subject, one) for one in people if subject]
        keys = list(dict.fromkeys(filter(None, map(self._links.get, named))))
        # Some programs and servers drop or rewrite the ids, and then only the subject is left.
        orphans = [_link("orphan", subject, one) for one in people if subject]
        is_reply = stripping.is_reply_subject(email.subject)
        if not keys:
            keys = list(filter(None, map(self._links.get, by_subject if is_reply else orphans)))[:1]
        # A reply may be filed before the email that it answers, which then finds it by these.
        named += orphans if is_reply and not keys and not email.references else []
        key = keys[0] if keys else email.id
        for other in keys[1:]:
            for moved in self._stored(other):
                self._file(key, moved)
                self._entries.set(f"{other} {moved.id}", None)
        # These come last, so that an email counts as kept only once it is filed whole.
        own = [_link("id", email.id)]
        own += [_link("sent", email.message_id or email.id)] if sender is None else []
        entry = Entry(
            id=email.id,
            sender=sender,
            thread=thread,
            at=archive.date_of(email).astimezone(UTC).isoformat(timespec="seconds"),
            added=datetime.now(UTC).isoformat(),
            asks=text.asks(email.text) or text.requests(email.text),
            is_approved=is_approved,
            links=[*named, *([] if email.is_by_machine else by_subject), *own],
        )
        self._file(key, entry)

    def drop_from(self, senders: set[str]) -> None:
        """Take these people's emails out of their conversations. Only the hashed links stay."""
        for name, stored in self._entries.items().items():
            if stored["sender"] in senders:
                self._entries.set(name, None)

    def _file(self, key: str, entry: Entry) -> None:
        self._entries.set(f"{key} {entry.id}", asdict(entry))
        for link in entry.links:
            if self._links.get(link) != key:
                self._links.set(link, key)


def _in_order(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda one: (one.at, one.added))


@dataclass(frozen=True, slots=True)
class Post:
    """An email in its conversation."""

    entry: Entry
    email: Email

    @property
    def is_own(self) -> bool:
        return self.entry.sender is None

    def is_after(self, other: "Post") -> bool:
        """Compare by what each email refers to, and only then by clocks, which may be wrong."""
        if other.email.message_id in self.email.references:
            return True
        if self.email.message_id in other.email.references or self.entry.is_approved:
            return False
        return (self.entry.at, self.entry.added) > (other.entry.at, other.entry.added)

    def overtakes(self, earlier: "Post", config: "Config") -> bool:
        """Return whether this email takes the place of an earlier one, or answers it.

        It must come from that one's sender or reach them. A forward, a private aside and another
        person's separate reply to the same circular leave the sender waiting.
        """
        new, old = self.email, earlier.email
        if new.automatic in ("bounce", "auto-reply") or new.is_spam or not self.is_after(earlier):
            return False
        if new.is_by_machine and not (self.is_own or new.invitation):
            return old.is_by_machine and new.sender == old.sender
        if old.invitation and old.invitation.method == "CANCEL" and not new.invitation:
            return False  # The calendar still has to be put right.
        if new.invitation and new.invitation.method == "REPLY" and not self.is_own:
            return False
        reached = {new.sender, *new.recipients}
        if old.automatic == "list" and reached & set(config.others(old.recipients)):
            return True
        return not reached.isdisjoint({old.sender, *old.reply_to})
