"""Finds the parts of a record, under the names that files give them."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

# In order of preference, for a record that has several.
_NAMES = {
    "content": "content text message body value utterance msg messagetext",
    "fact": "fact memory",
    "role": "role",
    "speaker": "name speaker sender author from username user who sendername authorname "
    "speakername fromname fromuser displayname nickname person",
    "id": "id messageid msgid uuid",
    "at": "at timestamp datetime createdat createtime sentat created sent date time ts when "
    "timestampms createdtime datesent sentdate senttime postedat",
    "thread": "thread threadid conversation conversationid session sessionid chat chatid",
    "metadata": "metadata",
    "messages": "messages conversations turns",
    "title": "title",
}
_FIELDS = {
    name: (part, rank) for part, names in _NAMES.items() for rank, name in enumerate(names.split())
}

_NAMES_SOMEONE = re.compile(r"sender|author|speaker|sentby|postedby|^from|participant")
_NAMES_A_TIME = re.compile(r"^(?:date|time)(?!zone|out)|(?:date|timestamp)$")
_A_TIME = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|1\d{9}(?:\d{3})?(?:\.\d+)?$|.*\b(?:19|20)\d\d\b.*\d:\d\d"
)


@dataclass(slots=True)
class Unread:
    """The fields that may hold the speaker or the time of messages that were given none."""

    speakers: dict[str, None] = field(default_factory=dict)
    times: dict[str, None] = field(default_factory=dict)

    def note(
        self, rest: Mapping[str, object], *, has_role: bool, has_speaker: bool, has_time: bool
    ) -> None:
        for key, value in rest.items() if not (has_speaker and has_time) else ():
            if not value or not isinstance(value, str | int | float | dict) or value is True:
                continue
            if _NAMES_A_TIME.search(plain(key)) or _A_TIME.match(str(value)[:40].strip()):
                self.times |= {} if has_time or len(self.times) > 9 else {key: None}
            elif not has_speaker and len(self.speakers) < 10:
                # With no role either, any field may be the one that tells two people apart.
                is_named = _NAMES_SOMEONE.search(plain(key)) or not has_role
                self.speakers |= {key: None} if is_named else {}

    def advice(self, file: str) -> str:
        parts = [
            f"Messages in {file} have no {what}, so they {outcome}. If it is in "
            f"{' or '.join(map(repr, keys))}, rename that to {name!r}."
            for keys, what, outcome, name in (
                (self.speakers, "speaker", "may all count as the user's", "speaker"),
                (self.times, "time", "are dated now", "timestamp"),
            )
            if keys
        ]
        again = "Then delete their thread, and import the file again."
        return " ".join([*parts, again]) if parts else ""


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """Normalise a column's name, so that "Created At", "created_at" and "createdAt" are equal."""
    return re.sub(r"[\s_\-\ufeff]", "", name).lower()


def field_of(name: str) -> str | None:
    return _FIELDS.get(plain(name), (None,))[0]


def known_keys(record: dict[str, object]) -> dict[str, str]:
    """Map each known field of a record to the best key that holds it.

    A key with an empty value is ignored, unless it is the key of the message's text.
    """
    ranked = sorted(
        (value in (None, ""), found[1], found[0], key)
        for key, value in record.items()
        if (found := _FIELDS.get(plain(key))) and (found[0] == "content" or value not in (None, ""))
    )
    return {part: key for *_, part, key in reversed(ranked)}


def role_key(record: Mapping[str, object], roles: Container[str]) -> str | None:
    """Find a field such as "Sender Type" whose value is a role."""
    named = (key for key in record if not field_of(key) and _NAMES_SOMEONE.search(plain(key)))
    return next((key for key in named if str(record[key]).strip().lower() in roles), None)
