"""The words of English dates, as patterns and as values."""

import re

MONTHS = "january february march april may june july august september october november december"
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
NUMBERS = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth"
)
_VALUES = {
    **{word: value for value, word in enumerate(NUMBERS.split(), 1)},
    **{word: value for value, word in enumerate(_ORDINALS.split(), 1)},
    "twenty": 20,
    "twentieth": 20,
    "thirty": 30,
    "thirtieth": 30,
    "forty": 40,
    "fifty": 50,
    "sixty": 60,
    "ninety": 90,
    "couple": 2,
    "few": 3,
    "several": 7,
}


def _any_of(words: str) -> str:
    return "(?:" + "|".join(sorted(words.split(), key=len, reverse=True)) + ")"


MONTH = rf"(?:{_any_of(MONTHS)}|(?:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\b\.?)"
# "Sat", "sun" and "wed" are ordinary words too, so they count only with a capital.
WEEKDAY = rf"(?:{_any_of(WEEKDAYS)}|(?:mon|tues?|weds|thu|thurs?|fri|(?-i:Wed|Sat|Sun))\b)"
_ORDINAL_WORD = rf"(?:(?:(?:twenty|thirty)[ -])?{_any_of(_ORDINALS)}|twentieth|thirtieth)"
ORDINAL = rf"(?:\d\d?(?:st|nd|rd|th)|{_ORDINAL_WORD})"
_LATE_DAY = r"(?:twenty|thirty)[ -](?:one|two|three|four|five|six|seven|eight|nine)"
DAY = rf"(?:{ORDINAL}|{_LATE_DAY}|\d\d?(?![.:,]?\d|\s?(?:[ap]\.?m\b|%)))"
YEAR = r"(?:(?:19|20|21)\d\d)"
NUMBER = (
    rf"(?:\d{{1,3}}|(?:twenty|thirty|forty|fifty|sixty|ninety)(?:[ -]{_any_of(NUMBERS)})?"
    rf"|{_any_of(NUMBERS)}|(?:a )?(?:couple(?: of)?|few)|several|an?)"
)
UNIT = r"(?:(?:hour|(?:business |working |work )?day|night|week|fortnight|month|quarter|year)s?)"
SEASON = r"(?:spring|summer|autumn|fall|winter)"
RELATIVE = r"(?:this coming|this past|this|current|next|coming|upcoming|last|past|previous)"
THROUGH = r"(?:to|until|till?|through|thru)"
DASH = r"[-–—~]"
CLOCK_TIME = r"(?:\d\d?(?:[:.]\d\d)?\s?[ap]\.?m\b\.?|\d\d?:\d\d|noon|midday|midnight|eod|cob)"
DAY_PART = r"(?:morning|afternoon|evening|night)"


def number(text: str) -> int:
    """Return the value of "12", "12th", "twenty-one", "third" or "a couple of"."""
    if digits := re.match(r"\d+", text):
        return int(digits[0])
    return sum(_VALUES.get(word, 0) for word in re.split(r"[ -]", text.lower())) or 1


def month(text: str) -> int:
    return [name[:3] for name in MONTHS.split()].index(text[:3].lower()) + 1


def weekday(text: str) -> int:
    return [name[:3] for name in WEEKDAYS.split()].index(text[:3].lower())


def step(relative: str) -> int:
    """Return how many periods a word moves on: -1 for "last", 0 for "this" and 1 for "next"."""
    word = relative.lower().split()[-1]
    return 0 if word in ("this", "current") else -1 if word in ("last", "past", "previous") else 1
