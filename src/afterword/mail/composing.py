"""Composes replies and notices."""

import hashlib
from datetime import datetime
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime

from afterword.mail import stripping, text
from afterword.mail.cases import Case, Draft
from afterword.mail.config import Config
from afterword.mail.parsing import Email

# At the usual width, long ids would be folded into encoded words, which breaks threading.
_POLICY = SMTP.clone(max_line_length=998)


def reply_id(config: Config, case_id: str) -> str:
    """Return the Message-ID of a case's reply, which is also the UID of its new meeting."""
    digest = hashlib.sha256(f"{config.address} {case_id}".encode()).hexdigest()[:24]
    return f"{digest}@{config.address.partition('@')[2].encode('idna').decode()}"


def next_id(config: Config, case: Case) -> str:
    """Return the Message-ID that a case sends under, which differs once the owner has replied."""
    return reply_id(config, f"{case.id} again" if case.is_replied else case.id)


def own_address(config: Config, email: Email) -> str:
    """Choose the address to answer from: the alias that was written to, or else the main one."""
    if config.address in email.recipients:
        return config.address
    return next((one for one in email.recipients if one in config.aliases), config.address)


def first_draft(config: Config, email: Email, *, to_all: bool = True) -> Draft:
    """Return an empty reply to everyone on the email, each in their place, or to its sender.

    The model chooses only `to_all`, so it can never add an address of its own.
    """
    to = config.others(email.reply_to) or [email.sender]
    if not to_all or email.is_by_machine:
        return Draft(to=to)
    to = list(dict.fromkeys([*to, *config.others(email.to)]))
    return Draft(to=to, cc=[one for one in config.others(email.cc) if one not in to])


def _header_text(value: str) -> str:
    """Make text safe for a header, where an encoded word could decode to a line break."""
    return text.one_line(value).replace("=?", "= ?")


def message(config: Config, sender: str, subject: str, draft: Draft) -> EmailMessage:
    is_plain = "".join([sender, *draft.recipients]).isascii()
    made = EmailMessage(_POLICY.clone(utf8=not is_plain))
    made["From"] = Address(_header_text(config.name), *sender.rsplit("@", 1))
    for name, people in (("To", draft.to), ("Cc", draft.cc)):
        if people:
            made[name] = [Address("", *one.rsplit("@", 1)) for one in people]
    made["Subject"] = _header_text(subject)
    made["Date"] = format_datetime(datetime.now(config.zone))
    made.set_content(draft.body.encode(errors="replace").decode(), cte="quoted-printable")
    return made


def _quotation(config: Config, email: Email) -> str:
    if not email.text:
        return ""
    at = email.at and datetime.fromisoformat(email.at).astimezone(config.zone)
    opening = f"On {at:%a, %d %b %Y at %H:%M}, {email.author}" if at else f"<{email.sender}>"
    lines = (f"> {line}".rstrip() for line in email.text.splitlines())
    return "\n".join([f"\n\n{opening} wrote:", *lines])


def reply_to(config: Config, email: Email, draft: Draft, id: str) -> EmailMessage:
    subject = email.subject if stripping.is_reply_subject(email.subject) else f"Re: {email.subject}"
    body = draft.body or (draft.meeting.summary if draft.meeting else "")
    whole = Draft(to=draft.to, cc=draft.cc, body=body + _quotation(config, email))
    made = message(config, own_address(config, email), subject, whole)
    made["Message-ID"] = f"<{id}>"
    if email.message_id:
        made["In-Reply-To"] = email.message_id
        made["References"] = " ".join([*email.references, email.message_id])
    return made
