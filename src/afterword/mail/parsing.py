"""Parses an email, including the malformed ones that mail programs really write.

The inspector imports this without the mail extra, so that extra's libraries are imported late.
"""

import email
import email.policy
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from email.message import Message
from email.utils import getaddresses, parsedate_to_datetime
from itertools import islice
from typing import Literal

from afterword.base.files import to_utf8
from afterword.mail import invitations, stripping, text
from afterword.mail.attachments import signed_content, text_of
from afterword.mail.errors import UnreadableError
from afterword.mail.invitations import Invitation

# A person may write through a "list". Machines write the other kinds.
Automatic = Literal["bounce", "auto-reply", "bulk", "list", "automatic"]

OUR_HEADER = "X-Afterword"
_MAX_TEXT, _MAX_QUOTED, _MAX_READ = 20_000, 6_000, 200_000
_ADDRESS = re.compile(r"[\w.!#$%&'*+/=^`{|}~-]{1,64}@[\w-]+(?:\.[\w-]+)*")
_MESSAGE_ID = re.compile(r"<[!-;=@-~]{1,250}>")
_ROBOT = re.compile(r"(?:^|[._+-])(?:no[._-]?reply|do[._-]?not[._-]?reply|bounces?)(?:$|[._+-])")
_CALENDAR_TYPES = ("text/calendar", "application/ics")
_USUAL_FIELDS = ("From", "Subject", "Date", "Message-ID", "To", "Content-Type")
_FORWARDED_FIELDS = ("From", "To", "Cc", "Date", "Subject")
_STATUS_FIELDS = ("Final-Recipient", "Action", "Diagnostic-Code")
_MAX_HTML, _MAX_DOCUMENTS = 1_000_000, 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Email:
    """A parsed email. Nothing in it is verified, not even who the sender is."""

    id: str
    sender: str
    name: str
    subject: str
    text: str
    quoted: str = ""
    is_inline: bool = False
    at: str | None = None
    reply_to: tuple[str, ...] = ()
    to: tuple[str, ...] = ()
    cc: tuple[str, ...] = ()
    bcc: tuple[str, ...] = ()
    message_id: str | None = None
    references: tuple[str, ...] = ()
    attachments: tuple[str, ...] = ()
    # The text of the attachments that have any, by their names.
    documents: dict[str, str] = field(default_factory=dict, hash=False)
    invitation: Invitation | None = None
    automatic: Automatic | None = None
    is_spam: bool = False
    is_ours: bool = False

    @property
    def author(self) -> str:
        return f"{self.name} <{self.sender}>" if self.name else self.sender or "(no sender)"

    @property
    def recipients(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.to, *self.cc, *self.bcc)))

    @property
    def people(self) -> set[str]:
        return {self.sender, *self.reply_to, *self.recipients} - {""}

    @property
    def is_relayed(self) -> bool:
        """Whether replies go to another domain than the sender's, as a contact form's do."""
        own = self.sender.rpartition("@")[2].split(".")[-2:]
        return any(one.rpartition("@")[2].split(".")[-2:] != own for one in self.reply_to)

    @property
    def takes_replies(self) -> bool:
        address = (*self.reply_to, self.sender)[0].partition("@")[0]
        is_answer = self.automatic in ("bounce", "auto-reply")
        is_scheduling = self.invitation and self.invitation.method == "REPLY"
        is_robot = self.is_by_machine and _ROBOT.search(address)
        return bool(self.sender) and not (is_answer or is_scheduling or is_robot)

    @property
    def is_by_machine(self) -> bool:
        return self.automatic not in (None, "list")


def is_address(value: object) -> bool:
    return isinstance(value, str) and len(value) <= 254 and bool(_ADDRESS.fullmatch(value))


class _Bounded(email.policy.Compat32):
    """A policy that truncates headers, because the standard parsers take quadratic time."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        return name, value[: 2_000 if name.lower().startswith("content-") else 20_000]


POLICY = _Bounded()


def parse(raw: bytes, *, only_own: bool = False) -> Email:
    """Parse an email. With `only_own`, nothing that it quotes or forwards counts as its text."""
    try:
        return _read(email.message_from_bytes(to_utf8(raw).lstrip(), policy=POLICY), only_own)
    except UnreadableError:
        raise
    except Exception as error:
        raise UnreadableError(f"It is malformed ({type(error).__name__}: {error}).") from error


def with_documents(parsed: Email, raw: bytes) -> Email:
    """Add the text of an email's attachments, which is slow to get and so is no part of `parse`."""
    found: dict[str, str] = {}
    message = email.message_from_bytes(to_utf8(raw).lstrip(), policy=POLICY)
    for part in islice(message.walk(), 200):
        kind, name = part.get_content_type(), _file_name(part)
        if name and kind not in _CALENDAR_TYPES and len(found) < _MAX_DOCUMENTS:
            is_plain = kind.startswith("text/") or name.lower().endswith((".txt", ".csv", ".md"))
            plain = _as_text(_bytes_of(part), _charset(part)) if is_plain else None
            if words := text.tidy(text_of(name, _bytes_of(part), plain) or ""):
                found[f"{name} ({len(found) + 1})" if name in found else name] = words
    return replace(parsed, documents=found)


def _read(message: Message, only_own: bool) -> Email:
    if not any(name in message for name in _USUAL_FIELDS):
        raise UnreadableError("It has none of a message's headers, such as From or Subject.")
    name, sender = next(iter(_people(message, "From") or _people(message, "Sender")), ("", ""))
    subject = text.one_line(_decoded(_header(message, "Subject")))
    message_id = next(iter(_MESSAGE_ID.findall(_header(message, "Message-ID"))), None)
    named = f"{_header(message, 'References')} {_header(message, 'In-Reply-To')}"
    earlier = list(dict.fromkeys(_MESSAGE_ID.findall(named)))
    at, parts = date_of(message), list(islice(message.walk(), 200))
    invitation, automatic = _invitation(parts), _automatic(message, sender)
    if invitation and invitation.method == "REPLY":
        automatic = automatic or "automatic"
    elif invitation and invitation.organizer and automatic == "automatic":
        # A calendar program sends these for a person, who waits for the answer.
        automatic = None if invitation.method in ("REQUEST", "COUNTER") else automatic
    bodies = list(_bodies(message, False)) or list(_bodies(message, True))
    if not bodies and invitation and not only_own:
        bodies = [invitation.description or invitation.title]
    is_reply = earlier or not subject or stripping.is_reply_subject(subject)
    body = stripping.split(
        text.tidy("\n\n".join(bodies))[:_MAX_READ],
        is_reply=bool(is_reply) and not stripping.is_forward_subject(subject),
        only_own=only_own,
    )
    return Email(
        id=_identity([message_id, sender, subject, at.isoformat() if at else None], parts),
        sender=sender,
        name=name,
        subject=subject,
        text=body.text[:_MAX_TEXT],
        quoted=body.quoted[: _MAX_TEXT if body.is_inline else _MAX_QUOTED],
        is_inline=body.is_inline,
        at=at.isoformat() if at else None,
        reply_to=_addresses(message, "Reply-To"),
        to=_addresses(message, "To"),
        cc=_addresses(message, "Cc"),
        bcc=_addresses(message, "Bcc"),
        message_id=message_id,
        # Threading needs only the first and the latest ids of a long conversation.
        references=(*earlier[:1], *earlier[1:][-19:]),
        attachments=tuple(filter(None, map(_file_name, parts)))[:20],
        invitation=invitation,
        automatic=automatic,
        is_spam=_header(message, "X-Spam-Flag").lower() == "yes",
        is_ours=OUR_HEADER in message,
    )


def _identity(headers: list[str | None], parts: list[Message]) -> str:
    """Hash a message's headers and its text as it was sent, so that no stripping changes the id.

    The id covers more than the Message-ID, so that reusing one cannot hide another email.
    """
    digest = hashlib.sha256(json.dumps(headers).encode())
    for part in parts:
        if part.get_content_maintype() in ("text", "multipart"):
            digest.update(b"".join(_bytes_of(part).split()))
    return digest.hexdigest()[:12]


def _file_name(part: Message) -> str:
    # The standard parser garbles a name that is written in raw UTF-8, so it gets decoded headers.
    decoded = Message()
    for name in ("Content-Disposition", "Content-Type"):
        decoded[name] = _header(part, name)
    return text.one_line(_decoded(decoded.get_filename() or ""), 100)


def _invitation(parts: list[Message]) -> Invitation | None:
    calendars = (one for one in parts if one.get_content_type() in _CALENDAR_TYPES)
    found = (invitations.read(_as_text(_bytes_of(one), _charset(one))) for one in calendars)
    return next(filter(None, islice(found, 3)), None)


def date_of(message: Message) -> datetime | None:
    with suppress(ValueError, OverflowError):
        at = parsedate_to_datetime(_header(message, "Date"))
        if 1970 <= at.year <= 2200:
            return at if at.tzinfo else at.replace(tzinfo=UTC)
    return None


def _as_text(data: bytes, charset: str | None) -> str:
    """Decode as a browser does, which takes a charset's name for its widest superset."""
    import webencodings

    # Programs that name ASCII and send more mean UTF-8.
    named = None if charset in ("us-ascii", "ascii") else webencodings.lookup(charset or "")
    return str(webencodings.decode(data, named or webencodings.UTF8)[0])


def _charset(part: Message) -> str | None:
    with suppress(TypeError, ValueError):  # A malformed charset counts as none.
        return part.get_content_charset()
    return None


def _headers(message: Message, name: str) -> list[str]:
    raw = (value for key, value in message.raw_items() if key.strip().lower() == name.lower())
    charset, found = _charset(message), []
    for value in map(str, raw):
        is_plain = value.isascii() and "\x1b" not in value
        words = _as_text(value.encode(errors="surrogateescape"), None if is_plain else charset)
        found.append(" ".join(words.split()))
    return found


def _header(message: Message, name: str) -> str:
    return next(iter(_headers(message, name)), "")


def _decoded(value: str) -> str:
    """Decode the RFC 2047 encoded words in a header's value."""
    value = re.sub(r"(?i)=\?(?:gb2312|gbk)\?", "=?gb18030?", value[:2_000])
    decoded = str(email.policy.default.header_factory("Subject", value))
    return decoded.encode(errors="replace").decode()


def _people(message: Message, name: str) -> list[tuple[str, str]]:
    people: list[tuple[str, str]] = []
    for value in _headers(message, name):
        found = [one for one in getaddresses([value]) if is_address(one[1])]
        # A name may hold an @ without quotes, and then the address is the one in brackets.
        bracketed = [one for one in found if f"<{one[1]}>" in value]
        loose = [("", one) for one in _ADDRESS.findall(_decoded(value))[-1:]]
        people += (bracketed or found or loose) if name == "From" else found or loose
    return [(text.one_line(_decoded(one), 100), address.lower()) for one, address in people]


def _addresses(message: Message, name: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(address for _, address in _people(message, name)))[:100]


def _bodies(part: Message, with_attached: bool, depth: int = 0) -> Iterator[str]:
    kind, payload = part.get_content_type(), part.get_payload()
    parts = payload if isinstance(payload, list) else []
    inner = [one for one in parts if isinstance(one, Message)]
    if kind == "message/delivery-status":
        fields = ((name, _header(one, name)) for one in inner for name in _STATUS_FIELDS)
        yield "\n".join(f"{name}: {value}" for name, value in fields if value)
        return
    if kind == "message/rfc822" and inner:
        named = ((name, _decoded(_header(inner[0], name))) for name in _FORWARDED_FIELDS)
        about = (f"{name}: {value}" for name, value in named if value)
        yield "\n".join(["Forwarded message", *about])
    elif kind == "multipart/alternative":
        inner.sort(key=lambda one: one.get_content_type() != "text/plain")
    elif kind.endswith("pkcs7-mime") and (wrapped := signed_content(_bytes_of(part))):
        inner = [email.message_from_bytes(wrapped, policy=POLICY)]
    for one in inner[:200] if depth < 20 else ():
        yield from (found := [body for body in _bodies(one, with_attached, depth + 1) if body])
        if found and kind == "multipart/alternative":
            return
    is_shown = with_attached or part.get_content_disposition() != "attachment"
    # A multipart whose boundary is missing is read as the text that it is.
    is_text = not inner and kind.startswith(("text/", "multipart/")) and "vcard" not in kind
    if is_shown and is_text and (body := _text_of(part).strip()):
        yield body


def _bytes_of(part: Message) -> bytes:
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _text_of(part: Message) -> str:
    kind, body = part.get_content_subtype(), _as_text(_bytes_of(part), _charset(part))
    if kind in ("html", "richtext", "enriched"):
        return _of_html(body[:_MAX_HTML].replace("<nl>", "<br>"))
    if kind == "calendar":
        return "" if invitations.read(body) else f"A calendar part that cannot be read:\n{body}"
    is_flowed = str(part.get_param("format", "")).lower() == "flowed"
    return re.sub(r"(?m)^(?!>|-- \r?$)(.* )\r?\n(?!>)", r"\1", body) if is_flowed else body


def _of_html(page: str) -> str:
    from afterword.base import html

    tree, failure = html.parsed(page)
    lines = (one for one in html.lines(tree) if one.text)
    shown = ("> " * one.is_quoted + " ".join(one.text.split()) for one in lines)
    return text.tidy("\n".join([*shown, f"[The rest cannot be read: {failure}]" * bool(failure)]))


def _automatic(message: Message, sender: str) -> Automatic | None:
    """Tell which kind of automatic mail this is, by RFC 3834 and other common headers."""
    local, submitted = sender.partition("@")[0], _header(message, "Auto-Submitted").lower()
    precedence = _header(message, "Precedence").lower()
    if message.get_content_type() == "multipart/report" or local in ("mailer-daemon", "postmaster"):
        return "bounce"
    is_marked = any(one in message for one in ("X-Autoreply", "X-Autorespond"))
    if submitted.startswith("auto-replied") or precedence == "auto_reply" or is_marked:
        return "auto-reply"
    if _header(message, "Return-Path") == "<>" or "X-Failed-Recipients" in message:
        return "bounce"
    is_robot = not (submitted or "no").startswith("no") or _ROBOT.search(local)
    if not is_robot and (precedence == "list" or "mailto:" in _header(message, "List-Post")):
        return "list"
    has_list = "List-Id" in message or "List-Unsubscribe" in message
    if has_list or precedence in ("bulk", "list", "junk"):
        return "bulk"
    return "automatic" if is_robot else None
