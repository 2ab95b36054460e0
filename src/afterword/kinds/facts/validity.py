"""Reads from a statement's words when it holds. In doubt it holds already and never expires."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta

from afterword.base.language import sentences
from afterword.base.language.claims import RELATIONS
from afterword.base.language.dates import Phrase, find_phrases, tense
from afterword.base.language.dates import vocabulary as v

Bounds = tuple[date | None, date | None]

_ALWAYS: Bounds = (None, None)
# A longer text says too many things for one date to cover them all.
_MAX_CHARACTERS = 1_000
# "March 5", said on March 10, more likely means last week than next year.
_FURTHEST_UNSTATED_YEAR = timedelta(days=300)
# Stands in for each character of a time phrase while the rest is read.
_MASK = "§"


def _any(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})\b", re.I)


_SUBJECT = r"(?:i|we|he|she|they|it|my|our|his|her|their|the user)\b"
_VERB = r"(?:am|is|are|have|has|will|was|were|love|like|hate|live|work|prefer)s?\b"
_NEXT_CLAUSE = re.compile(
    rf", (?:and|or) |,? (?:but|although|though|whereas|who|which) |, (?={_SUBJECT}|{_VERB})"
    rf"| and (?={_SUBJECT}|{_VERB}|(?:in|at|on|away|off|out) )",
    re.I,
)
_REASON = re.compile(r",? (?:because|so|since|as|due to|while|when|if) (?!§|of |from |long )", re.I)
_YEARLY = _any("birthday|anniversary|born|name ?day")
# After its date, a debt or an expiry matters all the more.
_OUTLASTS_ITS_DATE = _any("(?:over)?due(?! to| back)|expir(?:e|es|ing|y)|owes?|runs out")
_HABIT = _any(
    "every|each|usually|always|never|often|normally|typically|generally|sometimes|regularly|daily"
    "|weekly|monthly|yearly|annually|per|favou?rite|(?:mon|tues|wednes|thurs|fri|satur|sun)days"
    "|weekends|weekdays|days? off|stand-?up|(?:fiscal|tax|financial|school) year|celebrates?|rent"
    "|in the office|can't stand"
)
_PASSING = _any(
    r"will|won't|\w+'ll|gonna|away|out|off|ooo|leave|holiday|vacation|sick|busy|unavailable|offline"
    r"|wfh|not available"
    r"|(?:am|is|are|be|\w+'m|\w+'re|he's|she's)(?: not)? (?:\w+ing|in|at)|can't|cannot|^no|^\w+ing"
)
_OCCASION = _any(
    "ha(?:ve|s) (?:an?|to|my)|need|needs|due|closed|shut|book|schedule"
    "|free|booked|cancell?ed|meeting|appointment|call"
    "|flight|exam|interview|deadline|party|wedding|dinner|lunch|trip|conference|arrives?|back"
)
# A participle with its "is" left out, as in "Office closed until Friday".
_STATE = re.compile(
    r"(?<!\bi )(?<!\bwe )(?<!\bhe )(?<!\bshe )(?<!\bthey )(?<!\bwas )(?<!\bwere )\b(?:closed"
    r"|blocked|paused|suspended|swamped|limited|reserved"
    r"|scheduled|based|allowed|tied|booked(?= (?:solid|up|§)))\b",
    re.I,
)
# Something begins that lasts, so its date is a start and not an end.
_BEGINS = _any(
    r"start(?:s|ing)?|begin(?:s|ning)?|mov(?:e|es|ing)|relocat(?:e|es|ing)"
    r"|join(?:s|ing)? (?!(?:the|a|us|you)\b)\w+"
    r"|retir(?:e|es|ing)|quit(?:s|ting)?|switch(?:es|ing)?|becom(?:e|es|ing)|married"
    r"|graduat(?:e|es|ing)|turn(?:s|ing)? \d+|first day"
    r"|new job|takes? effect|no longer|any ?more|permanently|for good"
    r"|giv(?:e|es|ing) up|chang(?:e|es|ing)|(?:go|goes|going) (?:up|down|vegan|vegetarian"
    r"|live|\w+-time)"
    r"|(?:in|de)creas(?:e|es|ing)|ris(?:e|es|ing)|drops?|stop(?:s|ping)?"
    r"|(?-i:leav(?:e|es|ing) [A-Z]\w+)"
    r"|adopting|buying|selling|closing down|launch(?:es|ing)?|promot\w+"
)
# Verbs whose past is spelled like their present.
_UNMARKED_PAST = re.compile(
    r"^\s*(?:§+,? )?(?:i|we|he|she|they) (?:just |finally )?"
    r"(?:put|set|split|read|cut|hit|beat|let|shut)\b",
    re.I,
)
# Beside its dated part, the sentence says something that lasts, or marks a milestone.
_LASTING = _any(
    r"allerg\w+|diabet\w+|intoleran\w+|citizen|sober|officially|marks|remember that"
    r"|says? (?:§+ )?that"
    r"|(?:i|we) (?:own|still)|(?:am|is|\w+'m) (?:an? \w+ \w+ing|\d+(?= §))"
    r"|ha(?:ve|s) (?:an? \w+ \w+ing|\d{2,})"
    r"|(?:live|work)s? (?:at|in|for) (?-i:[A-Z])\w+ and"
    r"|^(?:kids|people|\w+s) §+ (?!i\b|we\b|is\b|are\b)\w+ \w+"
)
# A wish or a deadline matters from now until its date.
_AHEAD = _any(
    r"wants?|hop(?:e|es|ing)|plan(?:s|ning)?|aim(?:s|ing)?|goal|would like|saving|preparing"
    r"|training for"
    r"|needs?|must|ha(?:ve|s) to|due|deadline|ends?|remind|by(?= §)"
)
_NAMES_ITS_OWN_TIME = re.compile(
    rf"\b(?:{v.RELATIVE}|today|tonight|tomorrow|tmrw?|rest|{v.YEAR}|now|in {v.NUMBER} {v.UNIT})\b",
    re.I,
)
_CALENDAR_NAME = re.compile(
    rf"{v.MONTH}|{v.WEEKDAY}|Q\d|Christmas|Easter|New|Year|Eve|Day|Thanks", re.I
)
# "I'm living here for three years" often means so far; "I can't sit for two hours" means ever.
_HOW_LONG_SO_FAR = re.compile(
    r"\b(?:living|working|studying)\b.*\byears?\b|\bcan(?:'t|not)\b.*\bhours?\b", re.I
)
_THING_FROM = re.compile(
    r"(?<!\bin )(?<!\bat )(?<!\bon )(?<!\bto )\b(?:the|an?|my|our) \w+ $", re.I
)
# The words before a time phrase make it a value that something has, and not when it happens.
_AS_A_VALUE = re.compile(
    r"\b(?:default\w*(?: \w+){0,2}|(?:set|reset|preset)s? to|(?:pre-?)?filled with|as"
    r"|label(?:l?ed|s)|means?|the (?:word|value|option|tab|label)) $",
    re.I,
)
# "The dashboard shows this month" says what a thing always does. "The plumber comes tomorrow" has
# the same form, so the verbs of timetables are set apart.
_WHAT_A_THING_DOES = re.compile(
    rf"\s*(?:the|our|my|this|its) (?!(?:\w+ )?(?:user|{RELATIONS})s?\b)"
    r"(?:(?!(?:is|are|has|have|will|can|need)\b)[\w-]+ ){1,3}?"
    r"(?!(?:is|has|was|does)\b)[a-z]+[^\Wsu]s (?!(?:is|are|have|has|will)\b)",
    re.I,
)
_TIMETABLED = _any(
    "(?:arrive|come|leave|depart|land|go|goe|flie|open|close|shut|end|finishe|start|begin|run|last"
    "|applie|visit|meet|play|happen|take|resume|reopen|return(?=s (?:on|home|from|to))|ship|air"
    "|kick|need|want|stay|work|continue|host|drop|move|change|launche|rise|increase|stop)s"
)
# A course of some days or weeks, as in "On antibiotics for 10 days" or "I have to rest for a week".
_COURSE = re.compile(
    r"^\s*(?:on|in|at|under|without|not|(?:\w+ )?(?:rest|diet|ban|break))\b"
    r"|\b(?:am|is|are|\w+'m|\w+'re|he's|she's|(?:puts?|has) (?:me|us|him|her))"
    r" (?:on|under|without)\b"
    r"|\b(?:i|we|he|she|user) (?:must|should|ha(?:ve|s) to|needs? to)\b",
    re.I,
)


def validity(text: str, at: datetime) -> tuple[datetime | None, datetime | None]:
    """Return when a statement made `at` starts and stops holding. None means no bound.

    Both bounds are local midnights, and the end is exclusive: "until Friday" ends as Saturday
    begins.
    """
    start, end = _bounds(text.replace("’", "'"), at) if len(text) <= _MAX_CHARACTERS else _ALWAYS
    if start and end and start >= end:
        return None, None  # "from May until Monday" was misread, and a guess could hide the fact
    start = start if start and start > at.date() else None
    first, last = (
        datetime.combine(day, time(), at.tzinfo) if day and day.year <= 9000 else None
        for day in (start, end)
    )
    return first, last


def _bounds(text: str, at: datetime) -> Bounds:
    phrases = [one for one in find_phrases(text, at, future=True) if not _is_a_name(text, one)]
    masked = text
    for begin, end in (phrase.span for phrase in phrases):
        masked = masked[:begin] + _MASK * (end - begin) + masked[end:]
    if _LASTING.search(masked):
        phrases = [one for one in phrases if one.relation in ("until", "range", "from")]
    found = []
    for begin, end, inside in _clauses(masked, phrases):
        found.append(_clause_bounds(text, masked[begin:end], inside, at.date()))
    # The statement holds as long as any part of it does.
    starts, ends = [start for start, _ in found], [end for _, end in found]
    return (
        min(filter(None, starts)) if starts and all(starts) else None,
        max(filter(None, ends)) if ends and all(ends) else None,
    )


def _pieces(pattern: re.Pattern[str], text: str, begin: int, end: int) -> Iterator[tuple[int, int]]:
    for match in pattern.finditer(text, begin, end):
        yield begin, match.start()
        begin = match.end()
    yield begin, end


def _statements(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each sentence, or part between semicolons, without its closing marks."""
    for start, end in sentences.split(text):
        for part in text[start:end].split("; "):
            yield start, start + len(part.rstrip(".!?;"))
            start += len(part) + 2


def _clauses(masked: str, phrases: list[Phrase]) -> Iterator[tuple[int, int, list[Phrase]]]:
    """Yield the span of each main clause, less any reason, with the time phrases that govern it."""
    for sentence in _statements(masked):
        # A phrase that opens the sentence governs its clauses up to a "but".
        opening = re.match(rf"\s*(?:(?:for|on|in) )?(?={_MASK})", masked[slice(*sentence)], re.I)
        fronted = [one for one in phrases if opening and one.span[0] == sentence[0] + opening.end()]
        for begin, end in _pieces(_NEXT_CLAUSE, masked, *sentence):
            if re.search(r"\b(?:but|although|though|whereas|who|which) $", masked[:begin], re.I):
                fronted = []
            _, end = next(_pieces(_REASON, masked, begin, end))
            inside = [one for one in phrases if begin <= one.span[0] < end]
            only_the_phrase = (
                fronted and not re.search(r"\w{4}", masked[begin:end]) and end < sentence[1]
            )
            if re.search(r"\w", masked[begin:end]) and not (only_the_phrase and masked[end] == ","):
                yield begin, end, inside or fronted


def _is_a_name(text: str, phrase: Phrase) -> bool:
    """Whether a time phrase is part of a name, as in "USA Today" or a title in quotes."""
    begin, end = phrase.span
    before, said = text[:begin], text[begin:end]
    if before.count('"') % 2 or before.count("“") > before.count("”"):
        return True
    if text.isupper():
        return False
    opens_sentence = re.search(r"(?:^|[.!?:\n])\s*$", before) is not None
    capitals = [
        word for word in re.finditer(r"\b[A-Z]\w+", said) if not _CALENDAR_NAME.match(word[0])
    ]
    if any(word.start() or not opens_sentence for word in capitals):
        return True
    is_bare = re.fullmatch(r"[A-Z]\w+", said) is not None
    named = re.search(r"\b(?:Black|Good|Cyber|named|called|[Nn]ame is) $", before)
    return is_bare and bool(named or re.match(r" (?!I\b)[A-Z][a-z]+ ?(?:[A-Z]|$|[.,])", text[end:]))


def _clause_bounds(text: str, clause: str, phrases: list[Phrase], today: date) -> Bounds:
    if _YEARLY.search(clause) and not re.search(r"party|dinner", clause, re.I):
        return _ALWAYS
    if _OUTLASTS_ITS_DATE.search(clause):
        return _ALWAYS
    if tense(_STATE.sub("is", clause)) == "past" or _UNMARKED_PAST.match(clause):
        return _ALWAYS
    kept = [one for one in phrases if _is_one_time(text, clause, one, today)]
    if not kept or any(one.end and one.end <= today for one in kept):
        return _ALWAYS
    # "All day tomorrow" is one time, not today and tomorrow.
    kept = [one for one in kept if not text[slice(*one.span)].lower().startswith("all ")] or kept
    starts = [one.start for one in kept if one.start]
    ends = [one.end + timedelta(one.period.slack) for one in kept if one.end]
    start = min(starts) if starts else None
    relations = {one.relation for one in kept}
    if relations & {"until", "before", "range", "for"} and ends:
        return (start if relations & {"from", "after", "range"} else None), max(ends)
    if relations != {"during"} or _BEGINS.search(clause):
        return start, None
    return (None if _AHEAD.search(clause) else start), max(ends)


def _is_one_time(text: str, clause: str, phrase: Phrase, today: date) -> bool:
    """Whether a phrase names one stretch of time, and not every Friday or every May."""
    before, said = text[: phrase.span[0]], text[slice(*phrase.span)]
    if phrase.relation == "from" and said.lower().startswith("from") and _THING_FROM.search(before):
        return False  # "the notes from Monday"
    if re.search(r"\b(?:every|each|about|than|like|us(?:e|es|ing)) (?:other )?$", before, re.I):
        return False
    if phrase.relation == "for" and _HOW_LONG_SO_FAR.search(f"{clause} {said}"):
        return False
    if re.search(v.NUMBER + " " + v.UNIT, said) and re.match(
        r"\s*\w+s (?:are due|expire|last|take)\b", clause
    ):
        return False  # "Passwords expire in 90 days" is a rule
    if phrase.relation == "during" and _is_a_value(before, clause):
        return False
    if _NAMES_ITS_OWN_TIME.search(said) or phrase.relation == "since":
        return True
    if phrase.period.start - today > _FURTHEST_UNSTATED_YEAR:
        return False
    is_dated = re.search(r"\d", said) and re.search(rf"\b{v.MONTH}|/", said, re.I)
    if phrase.relation in ("until", "from") or (
        phrase.relation == "before" and _PASSING.search(clause)
    ):
        return not _HABIT.search(clause) or not re.search(v.WEEKDAY, said, re.I)
    if _HABIT.search(clause):
        return False
    if is_dated or _PASSING.search(clause.strip()):
        return True
    if phrase.relation == "for" and re.search(r"(?:day|week|fortnight|month)s?$", said, re.I):
        return _COURSE.search(clause) is not None
    is_stretch = phrase.relation in ("range", "for")
    return not is_stretch and bool(_OCCASION.search(clause) or _BEGINS.search(clause))


def _is_a_value(before: str, clause: str) -> bool:
    """Whether a phrase is what a thing shows or is set to, as in "It defaults to today"."""
    if _AS_A_VALUE.search(before):
        return True
    does = _WHAT_A_THING_DOES.match(clause)
    return does is not None and bool(_HABIT.search(clause) or not _TIMETABLED.search(clause))
