"""Keeps each message in a scope of its sender's own, below the user's.

Writes there cannot touch the user's facts or instructions.
"""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from afterword import Memory, Message, NotFoundError, Scope
from afterword.mail.cases import Case
from afterword.mail.invitations import Invitation
from afterword.mail.parsing import Email


def sender_labels(user: Scope, address: str) -> tuple[str, ...]:
    return (*user.labels, "senders", address or "unknown")


def senders(memory: Memory, user: Scope) -> set[str]:
    """Return the addresses that have a scope. An erased one has none."""
    return {one.labels[-1] for one in memory.scopes(*user.labels, "senders")}


def date_of(email: Email) -> datetime:
    """Return when an email was sent, which is now at the latest."""
    now = datetime.now(UTC)
    return min(datetime.fromisoformat(email.at), now) if email.at else now


def as_message(email: Email, **metadata: Any) -> dict[str, Any]:
    fields = asdict(email)
    return {
        "role": "user",
        "name": email.sender or None,
        "id": email.id,
        "content": f"{email.subject}\n\n{fields.pop('text')}",
        "at": date_of(email),
        "metadata": {"mail": fields, **metadata},
    }


def as_email(message: Message) -> Email:
    stored = message.metadata["mail"].items()
    fields: Any = {name: tuple(one) if isinstance(one, list) else one for name, one in stored}
    if fields.get("invitation"):
        fields["invitation"] = Invitation(**fields["invitation"])
    return Email(**fields, text=message.text.partition("\n\n")[2])


def load_email(sender: Scope, case: Case) -> Email:
    """Read a case's email back from its sender's scope, or raise `NotFoundError`."""
    try:
        return as_email(sender.thread(case.thread or case.id).message(case.id))
    except NotFoundError:
        raise NotFoundError("The message itself is no longer kept.") from None
