"""Whether one statement may repeat or replace another, as a check on a model's claim that it does.

The rules err towards no. They know English, so in other languages nothing replaces anything.
"""

import re
from collections.abc import Collection

from afterword.language import words

_SELF = "user|users|myself"
_FILLER = (
    "now|currently|recently|just|still|actually|really|already|longer|anymore|more|never|cannot"
    "|new|current|days|nowadays|today|got|also|always|year|month|week|last|ago|yesterday"
)
_NEGATION = re.compile(
    r"\b(?:not|no|never|cannot|\w+n't|stopped|quit|gave up|given up|sold|left|hates?|dislikes?"
    r"|detests?|cancell?ed|lost|used to)\b",
    re.I,
)
# Verbs that only say yes or no to their object, so "loves tea" and "hates tea" share a topic.
_STANCE = (
    "like|love|enjoy|adore|hate|dislike|detest|stand|stopped|quit|gave|given|up|sold|left|cancelled"
    "|canceled|lost|used|own|started|again"
)
_ADDS = re.compile(r"\b(?:also|too|as well|another|second|additionally|in addition|both)\b", re.I)
_ANNOUNCES_CHANGE = re.compile(
    r"\b(?:switched|instead|changed|replaced|upgraded|traded|swapped|rescheduled|postponed|renamed"
    r"|promoted|moved (?:\w+ ){0,3}to|correction)\b",
    re.I,
)
_NAME = r"(?=(?:the )?(?-i:[A-Z0-9]))"
# Attributes that have one value at a time.
_ATTRIBUTES = {
    name: re.compile(rf"\b(?:{pattern})", re.I)
    for name, pattern in {
        "home": rf"(?:liv(?:e|es|ing)|resid(?:e|es|ing)|based|settled) in {_NAME}"
        rf"|(?:mov|relocat)(?:e|es|ed|ing) (?:back )?(?:from \w+ )?to {_NAME}",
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
_PERSON = re.compile(
    r"\b(?:manager|boss|doctor|dentist|landlord|employer|wife|husband|partner)$", re.I
)
_COPULA = re.compile(r" (?:is|are|has changed to|changed to) ", re.I)
_PAST_STATE = re.compile(r"\b(?:used to|was|were|had|once|formerly|previously)\b", re.I)
_RELATIONS = (
    "sister|brother|mother|mum|mom|father|dad|son|daughter|wife|husband|partner|friend|colleague"
    "|boss|manager|uncle|aunt|cousin|niece|nephew|neighbour|neighbor|dog|cat|child|kid|parent"
)


def _terms(text: str) -> set[int]:
    return {words.term(word.text) for word in words.words(text)}


_IGNORED = _terms(f"{_SELF} {_FILLER}")


def content(text: str) -> set[int]:
    """The terms that carry a text's meaning."""
    found = [word for word in words.words(text) if word.text not in words.FUNCTION_WORDS]
    return {words.term(word.text) for word in found if not word.fragment} - _IGNORED


def is_negative(text: str) -> bool:
    return _NEGATION.search(text.replace("’", "'")) is not None


class Comparer:
    """`self_names` are names for the scope's own user, so "Al lives…" and "I live…" agree."""

    def __init__(self, self_names: Collection[str] = ()) -> None:
        self._self = _terms(" ".join(self_names))

    def _content(self, text: str) -> set[int]:
        return content(text) - self._self

    def _subject(self, text: str) -> set[int]:
        """Whom a fact is about, if not the user: a relation, or a name that opens it."""
        opening = re.match(
            rf"(?:(?:the user's|user's|my|\w+'s) )?(?:\w+ )?(?P<relation>{_RELATIONS})s?\b"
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

    def _attribute(self, text: str) -> tuple[object, set[int]] | None:
        """The subject and attribute that a fact gives a value to, and the value."""
        for name, pattern in _ATTRIBUTES.items():
            if match := pattern.search(text):
                return (name, frozenset(self._content(text[: match.start()]))), content(
                    text[match.end() :]
                )
        match = _COPULA.search(text)
        if match and _ONE_OF_ITS_KIND.search(owner := text[: match.start()]):
            value = text[match.end() :]
            # "My manager is Ilse" names her; "my manager is kind" does not.
            if not _PERSON.search(owner) or re.match(r"(?:now )?[A-Z]", value):
                return frozenset(self._content(owner.replace("favorite", "favourite"))), content(
                    value
                )
        return None

    def may_confirm(self, old: str, new: str) -> bool:
        """The new fact says nothing that the old does not."""
        old, new = old.replace("’", "'"), new.replace("’", "'")
        if is_negative(old) != is_negative(new) or self._subject(old) != self._subject(new):
            return False
        if bool(_PAST_STATE.search(old)) != bool(_PAST_STATE.search(new)):
            return False
        attribute = self._attribute(new)
        said = self._content(new)
        return (attribute is not None and attribute == self._attribute(old)) or (
            bool(said) and said <= self._content(old)
        )

    def may_replace(self, old: str, new: str, quote: str) -> bool:
        """Both are about the same subject and attribute, and cannot both hold."""
        old, new = old.replace("’", "'"), new.replace("’", "'")
        if _ADDS.search(f"{new} {quote}") or self._subject(old) != self._subject(new):
            return False
        before, after = self._attribute(old), self._attribute(new)
        if is_negative(old) != is_negative(new):
            stance = _terms(_STANCE)
            first, second = self._content(old) - stance, self._content(new) - stance
            # "No longer works at Acme" and "left Acme" both end "works at Acme".
            ends_value = before is not None and bool(second) and second == before[1]
            return bool(first) and (first == second or ends_value)
        if is_negative(new) or _PAST_STATE.search(new):
            return False
        if before and after:
            return before[0] == after[0] and not (before[1] <= after[1] or after[1] <= before[1])
        shared = (self._content(old) - self._subject(old) - _terms(_STANCE)) & self._content(
            f"{new} {quote}"
        )
        return (
            bool(shared)
            and _ANNOUNCES_CHANGE.search(quote) is not None
            and not self.may_confirm(old, new)
        )
