"""The first step: what kind of message there is to answer, and what it is about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from afterword.prompt.limits import Use
from afterword.reader.labels import SIDES, MessageKind, Side
from afterword.reader.reading import Reader, Reading

_LOOKING_BACK: tuple[MessageKind, ...] = (
    "past", "last", "first", "several", "course", "mentions", "saved",
)  # fmt: skip
# To send too little does more harm than to send too much, so the kinds with more room need less.
_ABOUT_THE_PAST, _ABOUT_THE_USER, _IMPERSONAL, _SMALL_TALK = 0.2, 0.5, 0.65, 0.85
# "Go ahead" may set an agent to work, so a short message is more readily taken to follow on.
_FOLLOWS, _FOLLOWS_IF_SHORT, _SHORT, _MOST_FOLLOWED = 0.25, 0.05, 40, 6
# A request that the reader cannot judge may bear on any of these.
_IF_FOREIGN: dict[Side, float] = {"name": 1, "home": 1, "allergy": 1, "diet": 1}
_BY_ROOM: tuple[Use, ...] = ("small talk", "impersonal", "task", "about the user", "about the past")


@dataclass(frozen=True, slots=True)
class Understanding:
    kind: Use
    # What to search for: the message, and for a follow-up the one that raised its subject.
    subjects: Mapping[str, Reading]
    # The chance that each side of a life bears on it.
    sides: Mapping[Side, float]

    @property
    def surely_looks_back(self) -> bool:
        return any(one.kind in _LOOKING_BACK for one in self.subjects.values())


ABOUT_THE_USER = Understanding("about the user", {}, dict.fromkeys(SIDES, 0))


def understand(message: str, earlier: Sequence[str], reader: Reader) -> Understanding:
    """Read a message, after the user's `earlier` ones in its thread."""
    said, chain = [*earlier, message], dict[str, Reading]()
    for place in range(len(said))[::-1][:_MOST_FOLLOWED]:
        text = said[place]
        reading = chain[text] = chain.get(text) or reader.read(text, said[:place])
        least = _FOLLOWS_IF_SHORT if len(text) <= _SHORT else _FOLLOWS
        if max(reading.traits["follows"], reading.traits["agrees"]) < least:
            break
    telling = [(text, one) for text, one in chain.items() if _kind(one) != "small talk"]
    kind = max(map(_kind, chain.values()), key=_BY_ROOM.index)
    bearings = [_bearing(one) for _, one in telling]
    sides = {name: max((one[name] for one in bearings), default=0) for name in SIDES}
    # A greeting is answered by name.
    sides |= {"name": 1} if kind == "small talk" and not earlier else {}
    # The first one's search is made again too, so that what it found stays in the prompt.
    subjects = dict(telling[:1] + telling[-1:]) if kind != "about the user" else {}
    return Understanding(kind, subjects, sides)


def _kind(reading: Reading) -> Use:
    chance = reading.kinds
    if chance["me"] >= _ABOUT_THE_USER:
        return "about the user"
    # What is to be forgotten must not be fetched.
    if chance["chat"] >= _SMALL_TALK or reading.kind == "forget":
        return "small talk"
    looks_back = sum(chance[one] for one in (*_LOOKING_BACK, "me", "foreign"))
    if looks_back >= _ABOUT_THE_PAST or reading.kind == "overview":
        return "about the past"
    return "impersonal" if chance["impersonal"] >= _IMPERSONAL else "task"


def _bearing(reading: Reading) -> dict[Side, float]:
    # A word such as "religion" suggests a side even where nothing personal is asked for.
    personal = 1 - reading.kinds["impersonal"] if _kind(reading) == "impersonal" else 1
    foreign = reading.kinds["foreign"]
    return {
        side: max(chance * personal, foreign * _IF_FOREIGN.get(side, 0))
        for side, chance in reading.sides.items()
    }
