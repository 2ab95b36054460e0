"""Cleans and shortens text from strangers, and delimits it for a prompt."""

import re
import unicodedata
from datetime import datetime

SIGNATURE_MARK = "-- "
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u2028\u2029\u202a-\u202e\u2066-\u2069\ufeff]")
_LINK = re.compile(r"(https?://[^/\s]{1,100})\S{30,}")
# A forwarded message's list of recipients goes on while its lines end in a comma or hold addresses.
_RECIPIENTS = re.compile(r"(?im)^[ >]{0,20}(?:to|cc|bcc):.*(?:\n(?![ >]*[\w-]+:).*[@;].*)*")
_MAX_RECIPIENTS = 120
_TAGS = re.compile(r"(?i)<(?=\s*+/?\s*+(?:email|memory|claims|thread|style|calendar|attachment)\b)")
_QUESTION = re.compile(r"[?？؟](?!\w)")
_REQUEST = re.compile(
    r"(?i)\b(?:please (?:send|confirm|reply|respond|advise|approve|review|sign|get back)"
    r"|let (?:me|us) know (?:by|when|what|which|whether|who|how)|(?:can|could) you)\b"
)
_HOURS = "twelve one two three four five six seven eight nine ten eleven".split()  # noqa: SIM905
_WEEKDAYS = (
    "monday mon montag lundi lunes lunedì segunda maandag",
    "tuesday tue tues dienstag mardi martes martedì terça dinsdag",
    "wednesday wed mittwoch mercredi miércoles mercoledì quarta woensdag",
    "thursday thu thurs donnerstag jeudi jueves giovedì quinta donderdag",
    "friday fri freitag vendredi viernes venerdì sexta vrijdag",
    "saturday sat samstag samedi sábado sabato zaterdag",
    "sunday sun sonntag dimanche domingo domenica zondag",
)


def one_line(text: str, limit: int = 300) -> str:
    return " ".join(_CONTROL.sub(" ", text).split())[:limit]


def tidy(text: str) -> str:
    """Remove control characters, spaces at the ends of lines, and runs of empty lines."""
    lines = (_CONTROL.sub(" ", line).replace("\xa0", " ") for line in text.splitlines())
    # Only its trailing space tells a signature's mark from two dashes under a heading.
    kept = (line if line == SIGNATURE_MARK else line.rstrip() for line in lines)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()


def asks(text: str) -> bool:
    return bool(_QUESTION.search(text))


def requests(text: str) -> bool:
    """Return whether English text asks for something back, with no question mark."""
    return bool(_REQUEST.search(text))


def is_in_latin_script(text: str) -> bool:
    return all(unicodedata.name(one, "").startswith("LATIN") for one in set(text) if one.isalpha())


def names_time(text: str, old: datetime, new: datetime | None) -> bool:
    """Return whether text seems to name a day or an hour that `old` has and `new` has not."""

    def words(at: datetime) -> set[str]:
        clock = {str(at.hour), str(at.hour % 12 or 12), _HOURS[at.hour % 12]}
        clock |= {"morning" if at.hour < 12 else "afternoon", *["noon"] * (at.hour == 12)}
        return {*_WEEKDAYS[at.weekday()].split(), str(at.day), *clock}

    found = {one.lstrip("0") for one in re.findall(r"(?<![:\d])\d+|[^\W\d]+", text.lower())}
    stale = words(old) - (words(new) if new else set())
    if new is None or new.date() != old.date():
        stale |= {"today", "tomorrow"}
    elif new.hour == old.hour and f"{new:%M}" not in text:
        stale |= {str(old.hour), str(old.hour % 12 or 12), _HOURS[old.hour % 12]}
    return bool(found & stale)


def capped(text: str, limit: int) -> str:
    """Shorten text for a model: cut long links and lists of recipients, and then the middle."""
    text = _LINK.sub(r"\1/…", text)
    if len(text) > limit:
        text = _RECIPIENTS.sub(lambda found: _start_of(found[0], _MAX_RECIPIENTS), text)
        text = re.sub(r"([ _=*-])\1{3,}", r"\1\1\1", text)
    if len(text) <= limit:
        return text
    return f"{text[: limit * 3 // 4]}\n[…]\n{text[-(limit // 4) :]}"


def _start_of(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def delimited(tag: str, text: str) -> str:
    """Wrap untrusted text in a tag, and escape any of the prompt's own tags inside it."""
    inert = _TAGS.sub("&lt;", text)
    return f"<{tag}>\n{inert}\n</{tag}>"
