"""Shows an email as its reader would see it, in prompts and in review alike."""

from collections.abc import Iterable
from datetime import datetime, tzinfo

from afterword.mail import text
from afterword.mail.parsing import Email

_MAX_PEOPLE = 6
_MAX_IN_REVIEW = 4


def people(addresses: tuple[str, ...] | list[str], limit: int) -> str:
    more = f" and {len(addresses) - limit} more" if len(addresses) > limit else ""
    return ", ".join(addresses[:limit]) + more


def sent_time(email: Email, zone: tzinfo) -> str | None:
    """Give the time on the sender's clock, which "tomorrow at 4" refers to, and on the owner's."""
    if email.at is None:
        return None
    at = datetime.fromisoformat(email.at)
    offset, local = f"{at:%z}", at.astimezone(zone)
    theirs = f"{at:%a %Y-%m-%d %H:%M} UTC{offset[:3]}:{offset[3:5]}"
    return theirs if local.utcoffset() == at.utcoffset() else f"{theirs} ({local:%a %H:%M} {zone})"


def headers(email: Email, zone: tzinfo, max_people: int = 100) -> list[str]:
    fields = {
        "From": email.author,
        "Reply-To": people([one for one in email.reply_to if one != email.sender], max_people),
        "To": people(email.to, max_people),
        "Cc": people(email.cc, max_people),
        "Sent": sent_time(email, zone),
        "Subject": email.subject,
        "Attached": ", ".join(email.attachments)[: 40 * max_people],
    }
    lines = [f"{name}: {value}" for name, value in fields.items() if value]
    return lines + (email.invitation.lines(zone) if email.invitation else [])


def for_prompt(email: Email, zone: tzinfo, limit: int, quoted_limit: int) -> str:
    parts = ["\n".join(headers(email, zone, _MAX_PEOPLE)), text.capped(email.text, limit)]
    if email.is_inline:
        parts[1] = text.capped(email.quoted, limit)
    elif email.quoted and quoted_limit:
        parts.append(f"It quotes:\n{text.capped(email.quoted, quoted_limit)}")
    return "\n\n".join(parts).strip()


def answers_one_of(email: Email, others: Iterable[Email]) -> bool:
    """Return whether an email answers one of these. If not, what it quotes is new to the owner."""
    return any(one.message_id in email.references[-1:] for one in others)


def for_review(email: Email, others: list[Email], zone: tzinfo) -> str:
    """Show an email whole, after the end of its conversation, which a reply answers too."""

    def shown(one: Email, known_quotation_limit: int) -> str:
        parts = ["\n".join(headers(one, zone)), one.quoted if one.is_inline else one.text]
        limit = known_quotation_limit if answers_one_of(one, others) else len(one.quoted)
        if one.quoted and limit and not one.is_inline:
            parts.append(f"It quotes:\n{text.capped(one.quoted, limit)}")
        return "\n\n".join(parts)

    left_out = len(others) - _MAX_IN_REVIEW
    parts = [f"Earlier messages that are not shown: {left_out}"] if left_out > 0 else []
    parts += [shown(one, 0) for one in others[-_MAX_IN_REVIEW:]]
    return "\n---\n".join([*parts, shown(email, 600)])


def as_example(email: Email, limit: int) -> str:
    """Describe an email for a triage episode, without its date and recipients."""
    attached = f"\nAttached: {', '.join(email.attachments)[:200]}" if email.attachments else ""
    body = text.capped(email.text, limit)
    return f"From: {email.author}\nSubject: {email.subject}{attached}\n\n{body}"


def attached(email: Email, limit: int) -> str:
    """Give the start of each attachment that could be read, in `limit` characters for all."""
    each = limit // max(len(email.documents), 1)
    return "".join(
        f"\n\nIn {name}:\n{words[:each]}{' […]' * (len(words) > each)}"
        for name, words in email.documents.items()
    )
