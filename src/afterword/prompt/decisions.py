"""Finds the sentences in which the user settled something for a project, with no model."""

import re
from collections.abc import Iterator

_SHORTEST, _LONGEST, _LONGEST_TYPED = 12, 300, 2_000
_CODE = re.compile(r"```.*?(?:```|\Z)|^\s*>[^\n]*", re.S | re.M)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_SETTLES = re.compile(
    r"\b(?:we|i)(?:'ve| have)? (?:decided|agreed|settled on|chose|picked|went with|switched to)\b"
    r"|\b(?:we(?:'ll| will|'re| are)|let's) (?:be )?(?:go(?:ing)? with|stick(?:ing)? (?:with|to)"
    r"|standardi[sz]\w+ on|switch(?:ing)? to|us(?:e|ing))\b"
    r"|\bwe (?:always|never|only|don't use|do not use|use)\b"
    r"|(?:^|[,:;] |\b(?:and|please|must|should) )(?:always|never(?! mind))\b"
    r"|\b(?:from now on|going forward|as a rule|(?:our|the) (?:convention|policy|rule) is)\b"
    r"|^(?:(?:no|and|also|please),? )*(?:(?:don't|do not) (?:ever|use)|(?:stop|avoid) using"
    r"|use [^,]{1,40}(?:, not|, never| instead of| rather than)|prefer)\b"
    r"|\b(?:i|we) (?:\w+ly )?prefer\b"
    r"|^(?=.*\b(?:in|for) this (?:repo|repository|project|codebase)\b)"
    r".*\b(?:don't|do not|must|only)\b(?! (?:know|see|understand|get|think)\b)"
    r"|^(?:decision|convention|rule|remember(?: that)?)[:,]|^remember that\b",
    re.I,
)
_UNSETTLED = re.compile(
    r"\?|\b(?:maybe|perhaps|what if|for now|just this once|this time)\b"
    # A complaint settles nothing, and "Let's go with that" says nothing by itself.
    r"|\bus(?:e|ing) (?:(?:way |far )?too (?:much|many)|up)\b"
    r"|\b(?:with|use|prefer|chose|picked) (?:it|that|this|these|those|option \w"
    r"|the (?:first|second|third|last|former|latter|other))(?: one| option)?(?: then)?\W*$",
    re.I,
)


def settled_in(text: str) -> Iterator[str]:
    # A longer prompt is mostly pasted, and what it says is not the user's own.
    typed = _CODE.sub("", text) if len(text) <= _LONGEST_TYPED else ""
    for sentence in map(str.strip, _SENTENCE_END.split(typed)):
        plain = sentence.replace("’", "'").lstrip("-* ")
        is_sized = _SHORTEST <= len(sentence) <= _LONGEST
        if is_sized and _SETTLES.search(plain) and not _UNSETTLED.search(plain):
            yield sentence
