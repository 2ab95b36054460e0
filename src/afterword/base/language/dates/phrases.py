"""Joins named days and periods with the words around them: ranges, prepositions and lengths."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Literal

from afterword.base.language.dates import (
    calendar_rules,
    periods,
    relative_rules,  # noqa: F401 - importing it fills RULES
)
from afterword.base.language.dates import vocabulary as v
from afterword.base.language.dates.parts import narrowed
from afterword.base.language.dates.periods import DAY, Clock, Period
from afterword.base.language.dates.rules import RULES, Resolver

Relation = Literal["during", "range", "until", "before", "from", "since", "after", "for"]

_LOOK_BEHIND = 80
_AT_TIME = rf"(?:(?:at )?{v.CLOCK_TIME},? (?:on )?)?"
_HEDGE = r"(?:(?:at least|about|around|roughly|approximately|probably|maybe) )?"
_RELATIONS: dict[Relation, str] = {
    "until": r"(?:until|till?)(?: after)?|through(?: to)?|thru|up (?:to|until)(?: and including)?",
    "before": r"before|prior to",
    "from": r"(?:starting|beginning|commencing|effective)(?: on| from| in)?|from|as (?:of|from)",
    "since": r"since",
    "after": r"after",
}
_PREPOSITIONS = [
    (re.compile(rf"\b(?:{words}) {_HEDGE}{_AT_TIME}$", re.I), relation)
    for relation, words in _RELATIONS.items()
]
_RANGE_LINK = re.compile(
    rf"(?:,? (?:at )?{v.CLOCK_TIME})?"
    rf"(?: ?{v.DASH} ?| (?:{v.THROUGH}|through to|up to|(?P<and>and|&)) ){_AT_TIME}",
    re.I,
)
_RANGE_OPENING = re.compile(
    rf"\b(?:from|starting(?: on| from)?|(?P<between>between)) {_AT_TIME}$", re.I
)
_LENGTH = re.compile(
    rf"\bfor {_HEDGE}(?:another (?:(?P<another>{v.NUMBER}) )?|(?P<count>{v.NUMBER}) (?:more )?)"
    rf"(?P<unit>{v.UNIT})\b(?! (?:an?|per|each|every|now|already|so far|old|at a time)\b)",
    re.I,
)
# Every rule needs a digit or a word that begins like one of these, and most texts have neither.
_BEGINNINGS = [
    *(name[:3] for name in f"{v.MONTHS} {v.WEEKDAYS}".split()),
    *(name.split()[0].split("'")[0] for name in calendar_rules.HOLIDAYS),
    *(v.UNIT, v.SEASON, v.DAY_PART, v.ORDINAL, "today|tonight|tomorrow|tmr|yesterday|now"),
]
_MAY_NAME_A_TIME = re.compile(rf"\d|\b(?:{'|'.join(_BEGINNINGS)})")
# The far end of a range may be a bare month or year, which alone would not be a date.
_BARE_END = re.compile(
    rf"(?: ?{v.DASH} ?| (?:to|and) )(?=(?:{v.MONTH}|{v.YEAR}|\d\d?/\d\d?)(?![\w']))", re.I
)
Tense = Literal["past", "present", "future"]

_IRREGULAR_PAST = (
    "was|were|wasn't|weren't|did|didn't|had|hadn't|went|got|gave|made|took|came|saw|said|told|met"
    "|bought|sold|left|lost|won|found|began|became|broke|brought|built|caught|chose|drove|ate|fell"
    "|felt|flew|forgot|grew|heard|kept|knew|paid|ran|rode|sent|slept|spent|spoke|stood|swam|taught"
    "|thought|threw|understood|woke|wore|wrote|quit|born|drank|sang|sat|hurt|stole|tore|withdrew"
    "|done|gone|seen|taken|given|eaten|written|spoken|chosen|broken|begun|forgotten"
)
_MARKERS = re.compile(
    r"\b(?:(?P<future>will|won't|shall|\w+'ll|going to|gonna)"
    r"|(?P<perfect>(?:have|has|haven't|hasn't|\w+'ve)(?: \w+){0,2}? "
    rf"(?:been|{_IRREGULAR_PAST}|\w\w+[a-df-z]ed))"
    rf"|(?P<past>{_IRREGULAR_PAST}|\w+[a-df-z]ed(?<!\bbed)(?<!\bred)(?<!\bwed)(?<!hundred)|agreed)"
    r"|(?P<present>am|is|are|isn't|aren't|\w+'m|\w+'re|(?:he|she|it|that|what|who|where|there)'s"
    r"|do|does|don't|doesn't|can|can't|cannot|should|must|may|might|would|could|have|has|need|needs"
    r"|want|wants|be))\b"
)


@dataclass(frozen=True, slots=True)
class Phrase:
    """A time phrase, where it stands in the text, and the days that it names."""

    span: tuple[int, int]
    relation: Relation
    period: Period

    @property
    def start(self) -> date | None:
        if self.relation in ("until", "before"):
            return None
        return self.period.end if self.relation == "after" else self.period.start

    @property
    def end(self) -> date | None:
        """The day after the last."""
        if self.relation in ("from", "since", "after"):
            return None
        return self.period.start if self.relation == "before" else self.period.end


@dataclass(frozen=True, slots=True)
class _Mention:
    """Words that name a period, which can be placed again from another day."""

    match: re.Match[str]
    resolve: Resolver
    before: str
    span: tuple[int, int]
    period: Period

    def placed(self, clock: Clock) -> Period:
        return narrowed(self.before, self.resolve(self.match, clock), clock)[1]


def find_phrases(text: str, now: datetime, *, future: bool) -> list[Phrase]:
    """Return the time phrases of a text, in order.

    `future` says which Friday a bare "Friday" is.
    """
    if not _MAY_NAME_A_TIME.search(text.lower()):
        return []
    kept = [match.start() for match in re.finditer(r"\s+|\S", text)]
    text = re.sub(r"\s+", " ", text).replace("’", "'")
    # Patterns that ignore case take these letters for i, s and k, but the vocabulary does not.
    text = re.sub("[İıſK]", "_", text)
    clock = Clock(now.replace(tzinfo=None), future, now.date())
    mentions = list(_mentions(text, clock))
    phrases: list[Phrase] = []
    while mentions:
        first = mentions.pop(0)
        if mentions and (joined := _range(text, first, mentions[0], clock)):
            mentions.pop(0)
            phrases.append(joined)
        else:
            phrases.append(_with_preposition(text, first, clock))
    return [
        replace(one, span=(kept[one.span[0]], kept[one.span[1] - 1] + 1))
        for one in _with_lengths(text, phrases, clock)
    ]


def _mentions(text: str, clock: Clock) -> Iterator[_Mention]:
    matches = [(match, resolve) for pattern, resolve in RULES for match in pattern.finditer(text)]
    found = [mention for one in matches if (mention := _mention(text, *one, clock))]
    for link in _BARE_END.finditer(text):
        if any(mention.span[1] == link.start() for mention in found):
            # Read it as if a preposition led to it.
            led = "in ".rjust(link.end()) + text[link.end() : link.end() + _LOOK_BEHIND]
            ends = [(match, resolve) for p, resolve in RULES if (match := p.match(led, link.end()))]
            found += [mention for one in ends if (mention := _mention(led, *one, clock))]
    taken = 0
    for mention in sorted(found, key=lambda mention: (mention.span[0], -mention.span[1])):
        if mention.span[0] >= taken:
            taken = mention.span[1]
            yield mention


def _mention(text: str, match: re.Match[str], resolve: Resolver, clock: Clock) -> _Mention | None:
    before = _before(text, match.start())
    try:
        length, period = narrowed(before, resolve(match, clock), clock)
    except (ValueError, OverflowError):
        return None  # it looked like a date and is not one, such as February 30
    return _Mention(match, resolve, before, (match.start() - length, match.end()), period)


def _before(text: str, position: int) -> str:
    return text[max(0, position - _LOOK_BEHIND) : position]


def _range(text: str, first: _Mention, second: _Mention, clock: Clock) -> Phrase | None:
    link = _RANGE_LINK.fullmatch(text, first.span[1], second.span[0])
    # In "every Monday until June", the Monday starts no range.
    if not link or re.search(r"\b(?:every|each) $", _before(text, first.span[0]), re.I):
        return None
    opening = _RANGE_OPENING.search(_before(text, first.span[0]))
    try:
        start, end = _range_ends(first, second, clock)
    except (ValueError, OverflowError):
        return None
    between = opening is not None and opening["between"]
    if end.end <= start.start or (link["and"] and not between and end.start != start.end):
        return None
    begin = first.span[0] - (len(opening[0]) if opening else 0)
    return Phrase((begin, second.span[1]), "range", Period(start.start, end.end, end.slack))


def _range_ends(first: _Mention, second: _Mention, clock: Clock) -> tuple[Period, Period]:
    """Place each end by the other, so "1 March to 30 June" is one range even on 10 March."""

    def floats(mention: _Mention) -> bool:
        return mention.placed(replace(clock, near=clock.near - 800 * DAY)) != mention.period

    weekdays = all("weekday" in one.match.groupdict() for one in (first, second))
    if floats(first) and not (weekdays and floats(second) and clock.future):
        near = second.period.start
        return first.placed(replace(clock, near=near, future=False)), second.period
    return first.period, second.placed(replace(clock, near=first.period.start, future=True))


def _with_preposition(text: str, mention: _Mention, clock: Clock) -> Phrase:
    begin, end = mention.span
    for pattern, relation in _PREPOSITIONS:
        if match := pattern.search(_before(text, begin)):
            period = mention.period
            # "From 4 to 22 March" is one mention, with its own end.
            if relation == "from" and mention.match.groupdict().get("last"):
                relation = "range"
            if relation == "since":
                with suppress(ValueError, OverflowError):
                    period = mention.placed(replace(clock, future=False))
            return Phrase((begin - len(match[0]), end), relation, period)
    if onwards := re.match(r" (?:onwards?|forwards?)\b", text[end : end + 12], re.I):
        return Phrase((begin, end + len(onwards[0])), "from", mention.period)
    return Phrase(mention.span, "during", mention.period)


def _with_lengths(text: str, phrases: list[Phrase], clock: Clock) -> list[Phrase]:
    """Add "for two weeks", which runs from a start named beside it or else from today."""
    for match in _LENGTH.finditer(text):
        begin, end = match.span()
        if any(phrase.span[0] < end and begin < phrase.span[1] for phrase in phrases):
            continue
        count, unit = v.number(match["count"] or match["another"] or "a"), match["unit"]
        starts = [phrase for phrase in phrases if phrase.relation in ("from", "during")]
        with suppress(ValueError, OverflowError):
            if len(phrases) == len(starts) == 1:
                (start,) = starts
                first = start.period.start
                last = periods.shifted(first, count, unit)
                if start.relation == "during" and last <= start.period.end:
                    # "For two days next week" may be any two of its days.
                    last = start.period.end
                elif start.relation == "during":
                    last = periods.shifted(start.period.end - DAY, count, unit)
                span = (min(begin, start.span[0]), max(end, start.span[1]))
                phrases = [Phrase(span, "range", Period(first, max(last, first + DAY)))]
            else:
                last = periods.shifted(clock.now, count, unit)
                phrases.append(Phrase((begin, end), "for", Period(clock.today, last + DAY)))
    return sorted(phrases, key=lambda phrase: phrase.span)


def tense(clause: str) -> Tense:
    match = _MARKERS.search(clause.lower().replace("’", "'"))
    if match is None or match["present"]:
        return "present"
    return "future" if match["future"] else "past"


def mentions_past(text: str) -> bool:
    """Whether any verb is in the past, as in "Can you tell me what I said on Monday?"."""
    matches = _MARKERS.finditer(text.lower().replace("’", "'"))
    return any(match["past"] or match["perfect"] for match in matches)
