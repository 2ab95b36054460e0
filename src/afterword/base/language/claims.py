"""Checks a model's claim that one statement repeats or replaces another.

The rules know only English, and say no when in doubt. Learning then keeps both facts.
"""

import re
from collections.abc import Collection

from afterword.base.language import numbers, places, words
from afterword.base.language.dates import tense
from afterword.base.language.dates.vocabulary import MONTH, WEEKDAY

_SELF = "user|users|myself"
_FILLER = (
    "now|currently|recently|just|still|actually|really|already|longer|anymore|more|never|cannot"
    "|new|current|days|nowadays|today|got|also|always|year|month|week|last|ago|yesterday"
)
_NEGATION = re.compile(
    r"\b(?:not|no|never|cannot|\w+n't|stopped|quit|gave up|given up|sold|left|hates?|dislikes?"
    r"|detests?|cancell?ed|lost|used to|unavailable|unable|avoids?)\b",
    re.I,
)
# Verbs that only say yes or no to their object, so "loves tea" and "hates tea" share a topic.
_STANCE = (
    "like|love|enjoy|adore|hate|dislike|detest|stand|stopped|quit|gave|given|up|sold|left|cancelled"
    "|canceled|lost|own|started|again"
)
_ATTITUDE = re.compile(r"\b(?:like|love|enjoy|adore|hate|dislike|detest|stand)s?\b", re.I)
_UNSETTLED = re.compile(
    r"\b(?:(?-i:may)|might|could|would|if|wants?|plans?|hopes?|considering|thinking)\b", re.I
)
_ADDS = re.compile(r"\b(?:also|too|as well|another|second|additionally|in addition|both)\b", re.I)
# The user names what was given up, or what was moved to another time.
_GAVE_UP = re.compile(
    r"\b(?:(?:switched|changed|upgraded|moved) from (?P<a>.+?) to|instead of (?P<b>[^,.;]+)"
    r"|(?:traded|swapped|replaced) (?P<c>.+?) (?:for|with))\b",
    re.I,
)
_DISPOSED = re.compile(
    r"\b(?:sold|scrapped|gave away|got rid of|cancell?ed|left|quit|resigned from) (.+)", re.I
)
_HAS_OR_USES = re.compile(
    r"\b(?:(?:use|drive|own|have|ha|drink|take|ride|run|prefer|attend|rent)s?|assigned to"
    r"|works? (?:on|at|for)|banks? with|stud(?:y|ies)|member of|subscribe[sd]? to)\b",
    re.I,
)
# The speaker says that something is not as it was.
_CHANGED = re.compile(
    r"\b(?:now|nowadays|these days|no longer|any ?more|instead|moved|relocated|changed|switched"
    r"|renamed|turned|went (?:up|down)|(?-i:new)|started|quit)\b",
    re.I,
)
_CORRECTS = re.compile(
    r"\b(?:actually|instead|rather|only|turn(?:s|ed) out|outgr\w+|meant)\b", re.I
)
# What is true only some of the time, or was true long ago, leaves room for another value.
_SOME_OF_THE_TIME = re.compile(
    rf"\b(?:(?:week ?(?:end|day)|evening|night|morning|afternoon|holiday|{WEEKDAY})s|summers?"
    r"|winters?|(?:part|spare|free)[- ]time|on the side|side job|sometimes|occasionally|freelanc\w+"
    r"|volunteer\w*|during|half (?:of )?the|(?:a|per) (?:week|month|year)|at the weekend)\b",
    re.I,
)
_LONG_AGO = re.compile(
    r"\b(?:(?:in|around|summer of) (?:\w+ )?(?:19|20)\d\d|(?:years?|decades?|long) ago|back then"
    r"|in the '?\d+s|when (?:i|he|she|we|they) w(?:as|ere)|as an? (?:child|kid|teen\w*|student)"
    r"|at (?:the )?age|(?:aged|at) \d\d?(?![:\w]| \w)|originally|back in|graduat\w+"
    r"|(?:after|for) (?:school|college|uni|university))\b",
    re.I,
)
_NEXT_CLAUSE = re.compile(r"[,;] (?:and |but )?| (?:and|but) ", re.I)
# Signs that make another thing of a word or a number, as in "C++", "A-", "$5" and "3.5".
_SIGNED = re.compile(
    r"\w*[+#*%°$€£¥₹<>=]+\w*|\b\w{1,2}[-−](?!\w)|(?<!\w)[-−.]\w+|\d+(?:[.:/-]\d+)+"
)
_RESCHEDULED = re.compile(
    r"(.+?) (?:(?:was|got|is|has been|has) )?(?:moved|rescheduled|postponed) to ", re.I
)
_NAME = rf"(?=(?:the )?(?-i:[^\W\d_a-zß-ÿ]))(?!(?:{MONTH}|{WEEKDAY})\b)"
_HOME = re.compile(
    r"\b(?:(?:liv(?:e|es|ing)|resid(?:e|es|ing)|based|settled) in"
    r"|(?:relocat|emigrat|(?P<moved>mov))(?:e|es|ed|ing) (?P<house>house |home )?(?:back )?"
    r"(?:from (?P<origin>\w+(?: \w+)?) )?to) ",
    re.I,
)
# Attributes that have one value at a time.
_ATTRIBUTES = {
    name: re.compile(rf"\b(?:{pattern})", re.I)
    for name, pattern in {
        "employer": rf"(?:work(?:s|ing)?|employed|job|started(?: working)?) (?:at|for|by) {_NAME}",
        "occupation": r"work(?:s|ing)? as |(?:job|occupation|profession) is ",
        "name": r"name is |(?:is|am|be) (?:called|named) |goes by |go by |call me ",
        "age": r"(?:is|am|'m|turned) (?:now )?(?=\d+(?: years old| now|\.?$))",
        "marriage": r"(?:is|am|'m|got) (?:now )?(?=(?:single|married|engaged|divorced|widowed)\b)",
        "diet": r"(?:is|am|'m|became|went) (?:now )?(?:a )?(?=(?:vegan|vegetarian|pescatarian)\b)",
    }.items()
}
_ONE_OF_ITS_KIND = re.compile(
    r"\b(?:favou?rite|preferred|main|primary|default|number|address|email|password|code|birthday|age"
    r"|manager|boss|doctor|dentist|landlord|employer|wife|husband|partner|budget|deadline|salary|rent"
    r"|title|role|zone|timezone|size|weight|status|version|limit|price|surname|nickname)\b",
    re.I,
)
_DATED = re.compile(r"\d|day\b|tomorrow|week|month", re.I)
_COPULA = re.compile(
    r" (?:is|are|(?:has )?(?:changed|increased|rose|fell|dropped|went up|went down) to) ", re.I
)
_PAST_STATE = re.compile(r"\b(?:used to|was|were|had|once|formerly|previously)\b", re.I)
_PARENT = r"\b(?:mother|mum|mom|father|dad|parents)\b"
RELATIONS = (
    "sister|brother|mother|mum|mom|father|dad|son|daughter|wife|husband|partner|friend|colleague"
    "|boss|manager|uncle|aunt|cousin|niece|nephew|neighbour|neighbor|dog|cat|child|kid|parent"
)


def _terms(text: str) -> set[int]:
    return {words.term(word.text) for word in words.words(text)}


_IGNORED = _terms(f"{_SELF} {_FILLER}")


def content(text: str) -> set[int]:
    """Return the terms that carry a text's meaning, without function words and filler."""
    found = [word for word in words.words(text) if word.text not in words.FUNCTION_WORDS]
    return {words.term(word.text) for word in found if not word.fragment} - _IGNORED


def is_negative(text: str) -> bool:
    """Whether a text denies or ends something, with a word such as "not", "quit" or "hates"."""
    return _NEGATION.search(text.replace("’", "'")) is not None


def is_another_allergy(old: str, new: str, quote: str) -> bool:
    """Whether two facts each state an allergy, and the speaker did not say that one has ended."""
    said = f"{old} {new} {quote}"
    are_allergies = all(re.search("allerg|intoleran", text, re.I) for text in (old, new))
    return are_allergies and not is_negative(said) and not _CORRECTS.search(said)


class Comparer:
    """Compares an old fact with a new one.

    `self_names` are names for the scope's own user, so that "Al lives…" and "I live…" agree.
    """

    def __init__(self, self_names: Collection[str] = ()) -> None:
        self._self = _terms(" ".join(self_names))

    def _content(self, text: str) -> set[int]:
        return content(text) - self._self

    def _subject(self, text: str) -> set[int]:
        """Return the terms of the name or relation that a fact is about; none for the user."""
        if pronoun := re.match(r"(?:he|she|they|his|her|their)\b", text, re.I):
            return _terms(pronoun[0])
        opening = re.match(
            rf"(?:(?:the user's|user's|my|\w+'s) )?(?:\w+ )?(?P<relation>{RELATIONS})s?\b"
            r"(?: (?-i:[A-Z]\w+))?"
            r"|(?-i:[A-Z]\w*[^\Ws])(?='s | \w+s\b"
            r"| (?:no|now|just|\w+ed|\w+n't|cannot|can|got|quit|sold|left)\b)",
            text,
            re.I,
        )
        if opening is None or (
            opening["relation"] and not re.match(r"the user's|my|\w+'s", text, re.I)
        ):
            return set()
        return self._content(opening[0])

    def _attribute(self, text: str) -> tuple[object, frozenset[int]] | None:
        """Split a fact such as "Al lives in Rome" into an attribute (Al's home) and a value."""
        matches = {name: pattern.search(text) for name, pattern in _ATTRIBUTES.items()}
        for name, match in {"home": _home(text), **matches}.items():
            if match:
                owner, value = text[: match.start()], text[match.end() :]
                return (name, frozenset(self._content(owner))), _value(value)
        match = _COPULA.search(text)
        if match and _ONE_OF_ITS_KIND.search(owner := text[: match.start()]):
            value = text[match.end() :]
            # "My manager is Ilse" gives a value; "my manager is kind" only describes one.
            is_preference = re.search("favou?rite|preferred", owner, re.I)
            if is_preference or re.match(r"(?:now )?[A-Z]|.*[\d@]", value):
                terms = self._content(owner.replace("favorite", "favourite"))
                return frozenset(terms), _value(value)
        return None

    def _wording(self, text: str) -> list[str]:
        """Return a text's words in order, without articles, filler and words for the user."""
        plain = re.sub(
            r"\b(?:a|an|the|The|I|am|is|are|[Mm]y|their|do|does|have|has)\b|'[sm]\b", " ", text
        )
        left_out = _IGNORED | self._self
        return [word.text for word in words.words(plain) if words.term(word.text) not in left_out]

    def may_confirm(self, old: str, new: str) -> bool:
        """Whether the new fact says nothing that the old one does not."""
        old, new = _regular(old), _regular(new)
        for mark in (_NEGATION, _PAST_STATE, _UNSETTLED):
            if bool(mark.search(old)) != bool(mark.search(new)):
                return False
        if _signs(old) != _signs(new):
            return False
        attribute = self._attribute(new)
        if attribute is not None and attribute == self._attribute(old):
            return self._subject(old) == self._subject(new)
        said, known = self._wording(new), self._wording(old)
        # "Has a dog from a shelter" says that there is a dog, and "has a dog allergy" does not.
        ends_there = set(known[len(said) :][:1]) <= {*words.FUNCTION_WORDS, "called", "named"}
        opens_alike = list(map(words.term, said)) == list(map(words.term, known[: len(said)]))
        return bool(said) and opens_alike and ends_there and tense(old) == tense(new)

    def may_replace(self, old: str, new: str, quote: str) -> bool:
        """Whether two facts are about one subject and cannot both hold."""
        old, new = _regular(old), _regular(new)
        if any(mark.search(f"{new} {quote}") for mark in (_ADDS, _UNSETTLED, _LONG_AGO)):
            return False
        subject = self._subject(new)
        if self._subject(old) != subject:
            return False
        if self._ends(old, new, quote):
            return True
        # In "left Acme and now works at Initech", one clause is enough. A later clause may be
        # about someone else, so it counts only in a fact about the user.
        clauses = _NEXT_CLAUSE.split(new)
        clauses = clauses[:1] if subject else clauses
        return any(self._ends(old, one, quote) for one in clauses if self._subject(one) == subject)

    def _ends(self, old: str, new: str, quote: str) -> bool:
        """Whether one statement about a subject leaves no room for another."""
        if self._names_what_went(old, new, quote):
            return True
        before, after = self._attribute(old), self._attribute(new)
        if is_negative(old) != is_negative(new):
            stance = _terms(_STANCE)
            first, second = (
                self._content(one.replace("used to", "")) - stance for one in (old, new)
            )
            # "No longer works at Acme" and "left Acme" both end "works at Acme".
            ends_value = before is not None and bool(second) and second == before[1]
            # One can hate a thing and still have it.
            alike = bool(_ATTITUDE.search(old)) == bool(_ATTITUDE.search(new))
            is_same = first == second and _signs(old) == _signs(new)
            return alike and bool(first) and (is_same or ends_value)
        if is_negative(new) or _times(old) != _times(f"{new} {quote}"):
            return False
        has_changed = _CHANGED.search(f"{new} {quote}") is not None
        if before and after and not _PAST_STATE.search(new):
            if before[0] != after[0] or before[1] <= after[1] or after[1] <= before[1]:
                return False
            # The fact may have lost a word that matters, as when "my work email" became "email".
            is_whole = has_changed or self._content(quote) <= self._content(new)
            # "Works for Greta" may name a person at the place that "works at Tessel" names.
            if not has_changed and _works_for(old) != _works_for(new):
                return False
            return is_whole and not _may_nest(old, new, quote) and self._is_one(new, has_changed)
        if has_changed and self._differs_in_one_choice(old, new):
            return True
        moved = _RESCHEDULED.match(new)
        return bool(
            moved
            and not after
            and (what := self._content(moved[1]))
            and what < self._content(old)
            and _DATED.search(old)
        )

    def _is_one(self, text: str, has_changed: bool) -> bool:
        """Whether a fact's attribute belongs to the only one of its kind, unlike "a friend"."""
        matches = (_home(text), *(pattern.search(text) for pattern in _ATTRIBUTES.values()))
        owner = next((text[: match.start()] for match in matches if match), "")
        if re.search(r"\b(?:an?|one of) ", owner, re.I):
            return False
        is_named = any(self._content(name) for name in re.findall(r"\b[A-Z]\w+", owner))
        is_unique = _ONE_OF_ITS_KIND.search(owner) or re.search(_PARENT, owner, re.I)
        return not self._content(owner) or is_named or bool(is_unique) or has_changed

    def _names_what_went(self, old: str, new: str, quote: str) -> bool:
        """Whether the user sold, left or switched from the very thing that the old fact names."""
        if is_negative(old) or not _HAS_OR_USES.search(old):
            return False
        had = self._content(_HAS_OR_USES.sub("", old)) - self._subject(old)
        gone = [match["a"] or match["b"] or match["c"] for match in _GAVE_UP.finditer(quote)]
        gone += _DISPOSED.findall(new)
        is_denied = re.search(r"\b(?:not|never|almost|nearly)\b|n['’]t\b", f"{new} {quote}", re.I)
        return not is_denied and any(
            had and had == self._content(one) and _signs(old) == _signs(one) for one in gone
        )

    def _differs_in_one_choice(self, old: str, new: str) -> bool:
        """Whether only a count differs, or only which kind of a thing is preferred."""
        before, after = self._wording(old), self._wording(new)
        if len(before) != len(after):
            return False
        differing = [
            place
            for place, pair in enumerate(zip(before, after, strict=True))
            if words.term(pair[0]) != words.term(pair[1])
        ]
        # The last word is the thing itself: "two children", "dark mode".
        if len(differing) != 1 or (place := differing[0]) == len(after) - 1:
            return False
        is_count = all(
            one.isdecimal() or any(numbers.in_english_words(one))
            for one in (before[place], after[place])
        )
        is_preferred = place > 0 and after[place - 1].startswith("prefer")
        return is_preferred or (is_count and tense(new) == "present")


def _home(text: str) -> re.Match[str] | None:
    """Find the words that lead to the name of someone's home."""
    for match in _HOME.finditer(text):
        rest = text[match.end() :]
        is_named = re.match(_NAME, rest, re.I) is not None
        # People also move to Linux or to Marketing, so there the name must be that of a place.
        is_from_home = match["house"] or places.size_of(match["origin"] or "")
        needs_place = match["moved"] and not is_from_home
        if places.size_of(rest) or (is_named and not needs_place):
            return match
    return None


def _may_nest(old: str, new: str, quote: str) -> bool:
    """Whether one home could lie in the other, as Austin does in Texas and Hackney in London."""
    sizes = {places.size_of(text[home.end() :]) for text in (old, new) if (home := _home(text))}
    if len(sizes) < 2 or re.search(r"\b(?:mov|reloc|emigr)", f"{new} {quote}", re.I):
        return False
    return sizes != {"city", None} or not _CHANGED.search(f"{new} {quote}")


def _works_for(text: str) -> bool:
    return re.search(r"\bwork(?:s|ing)? for\b", text, re.I) is not None


def _signs(text: str) -> list[str]:
    return _SIGNED.findall(text.lower())


def _times(text: str) -> set[str]:
    return set(_SOME_OF_THE_TIME.findall(text.lower()))


def _regular(text: str) -> str:
    """Put a name last, so that "Ilse is my manager" becomes "my manager is Ilse"."""
    return re.sub(
        r"^([A-Z]\w+(?: [A-Z]\w+)?) is (?:now )?((?:the user's|my) \w+)\.?$",
        r"\2 is \1",
        text.replace("’", "'"),
    )


def _value(text: str) -> frozenset[int]:
    # A name may be spelled like a function word, as "Will" and "A" are.
    return frozenset(content(text) or _terms(text))
