"""Finds the sentences of a message in which its writer may be speaking for themselves."""

import re
from collections.abc import Iterator
from itertools import pairwise

Span = tuple[int, int]

LONGEST_STATEMENT = 400
# A very long message is mostly pasted text, with its writer's own words at the two ends.
_LONG_MESSAGE, _OWN_OPENING, _OWN_CLOSING = 6_000, 1_500, 500
_FRAGMENT_WORDS, _LONGEST_JOINED = 2, 48
_STANDS_ALONE = re.compile(
    r"\n|\b(?:i|im|ive|my|we|our|hi|hey|hello|thanks?|thx|ok|okay|yes|yeah|sure|great)\b", re.I
)

# News whose particulars are in the next sentence, as in "We finally moved! Leeds, at last."
_BARE_NEWS = re.compile(
    r"\b(?:moved(?: house)?|relocated|(?:new|got the) (?:job|role|flat|apartment|house|place))"
    r"[.!]+\Z",
    re.I,
)
_PARTICULARS = re.compile(r" +(?:[^\n?]* )?(?!I\b)[A-ZÀ-Þ][^\n?]*\Z")
_LONGEST_NEWS = 120

_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[DM][rs])(?<!\bMrs)(?<!\bSt)(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)"
    r"(?<![.!?])[.!?]++[\"')\]”’]*+(?=\s|$)|\n"
)
_CLAUSE_BREAK = re.compile(
    r"[;:()]|,(?!\d)| [-–] |—|\.\.\.|…"
    r"| (?=(?:but|because|bc|cos|coz|cause|since|though|although)\b)"
    r"| (?=(?:and|as|so|given that|now that) (?:i|im|ive|my|we)\b)",
    re.I,
)
_OWN_SUBJECT = re.compile(
    r"(?:(?:but|because|bc|cos|coz|cause|since|though|although|and|as|so|given that|now that"
    r"|now) )*(?:i|im|ive|my|we|our|it|he|she|they|you|can|could|do|does"
    r"|what|how|which|where|any|please)\b",
    re.I,
)
# As in "my wife and I", where "and I" begins no new clause.
_HALF_A_SUBJECT = re.compile(r"(?:my|our) \w+", re.I)
# Code, quoted lines, quotations of several words, and memories that were pasted back in.
_NOT_THEIR_WORDS = re.compile(
    r"```.*?(?:```|\Z)|\"\"\".*?(?:\"\"\"|\Z)|^[ \t]*+>[^\n]*"
    r"|<(memory|pinned|summary|examples)>.*?(?:</\1>|\Z)"
    r"|^\[\w{3} \d\d? \w{3} \d{4}\] [^\n]*"
    r"|\"(?=[^\" ]++ [^\" ]++ )[^\"]{0,2000}+\"|“(?=[^“” ]++ [^“” ]++ )[^“”]{0,2000}+”"
    r"|(?<![\w'])'(?=[^' ]++ [^' ]++ )(?:[^'\n]|(?<=\w)'(?=\w)){0,600}+'",
    re.S | re.M,
)
_TEXT = (
    r"text|e-?mail|mail|letter|message|essay|paragraph|passage|post|review|article|story|poem|bio"
    r"|lyrics|transcript|draft|note|comment|sentences?|excerpt|speech|script|chapter|tweet|ticket|dm"
)
_LANGUAGE = (
    "english|french|german|spanish|italian|portuguese|dutch|swedish|norwegian|danish|finnish|polish"
    "|czech|greek|turkish|russian|ukrainian|arabic|hebrew|hindi|thai|vietnamese|chinese|mandarin"
    "|cantonese|japanese|korean|welsh|latin"
)
# "Make it punchier" is about wording, whereas "Make it cheaper" may go on to the user's reasons.
_MANNER = (
    r"(?:sound|read|flow|rhyme|formal|informal|casual|polite|professional|friendl|concise|shorter"
    r"|punch|snapp|catch|clearer|natural|funn|persuasive|grammatical)\w*"
)
_SOURCE = rf"{_TEXT}|forum|thread|blog|book|novel|website|profile|ad|advert|listing|survey"
# Whatever follows one of these was written by someone else, or for someone else to read.
_PASTE_BEGINS = re.compile(
    r"\b(?:(?:proof-?read|translat|summari[sz]|rewrit|rephras|paraphras|reword|tl;?dr"
    r"|spell-?check|copy-?edit|classif[yi]|transcrib|anonymi[sz])\w*"
    r"|(?:turn|convert) (?:this|these|the following) (?:in)?to"
    r"|(?:example|sample|test) (?:input|text|data|sentence|message)s?"
    r"|(?:fix|check|correct|edit|improve|polish|shorten|critique|grade|analy[sz]e|tidy|reply to"
    r"|respond to|answer|continue)\b[^.:\n]{0,30}?\b(?:this|these|following|below|grammar)"
    rf"|(?:this|the following|here(?:'s| is) (?:an?|the|my|his|her|their)) "
    rf"(?:\w+ ){{0,2}}(?:{_TEXT})"
    r"|wrote|writes|says|said|sent (?:me|this|us)|posted|forwarded|texted)\b"
    r"[^:\n]{0,80}(?::(?!\d)|\n)"
    r"|\bmake (?:this|it|these|the following)(?: \w+){0,3} "
    rf"{_MANNER}[^:?.\n]{{0,40}}[:\n]|\bmake the following\b[^:?.\n]{{0,40}}[:?.\n]"
    # These may only introduce a few words, such as a label's, so the text must speak as "I".
    r"|\b(?:what does (?:this|that) mean|is this (?:grammatical\w*|correct|a scam|spam|rude)"
    r"|(?:got|found|saw|received) this (?:on|in|from))\b[^:\n]{0,40}:"
    r"(?=\s{0,4}(?:i|im|my|we|hi|hey|hello)\b)"
    r"|(?:^|(?<=[.!?] ))(?:(?:and|now|also|put|say|this|it|that) ){0,3}"
    rf"(?:in|into|to) (?:\w+ )?(?:{_LANGUAGE})(?: please| pls)?:"
    rf"|(?:^|(?<=[.!?] ))from (?:an?|the|his|her|their) (?:\w+ ){{0,2}}(?:{_SOURCE}):"
    r"|^(?:dear \w[^\n,]{0,40},|(?:from|subject): |-+ ?(?:forwarded|original) message)",
    re.I | re.M,
)
_ROLE_PLAY = re.compile(
    r"\b(?:let'?s|lets|we(?:'re| are| will|'ll)(?: going to| gonna)?|can we|want to|wanna|start an?"
    r"|do an?|time (?:to|for))\b[^.?!\n]{0,20}"
    r"\b(?:(?:role[- ]?play|pretend)(?:ing)?|improv|rp|play a (?:game(?! of)|scene)"
    r"|play (?:d ?[&n] ?d|dungeons|an? rpg))\b"
    r"|(?:^|[.!?] )(?:please )?(?:role[- ]?play\b|pretend (?:that )?(?:i|we)\b|rp\b)"
    r"|\bstay in character\b"
    r"|\b(?:be|as|you(?:'re| are)) (?:my|our|the|a) (?:dungeon|game) ?master\b"
    r"|\b(?:start|run|begin|play) an? (?:\w+ )?text(?:-based)? adventure\b"
    # The user takes a part. "Act as my doctor" gives one only to the assistant.
    r"|\bi(?:'ll| will|(?:'m| am) (?:going to|gonna)) (?:pretend (?:to be|that|i)|role[- ]?play"
    r"|(?:answer|reply|respond) as an? (?:made-up|fictional|fake|pretend|imaginary)"
    r"|play an? (?:\w+ ){1,2}(?:called|named))\b"
    r"|\bi(?:'ll| will) (?:play|be) (?:the (?:part|role) of|(?:an?|the|your) )"
    r"[^.!?\n]{1,60}\byou\b|\byou(?:'re| are|'ll be| be| play) (?:an?|the|my) [^.!?\n]{1,60}"
    r"(?:,| and) i(?:'m| am|'ll be|'ll play| play) (?:an?|the|your)\b",
    re.I,
)
_ROLE_PLAY_ENDS = re.compile(
    r"\b(?:out of character|ooc|(?:end|stop|enough|quit|done with|drop)\b[^.!?\n]{0,15}"
    r"\b(?:role[- ]?play\w*|game|scene|pretending|act)|back to (?:reality|real life|normal)"
    r"|in real life|irl|for real now)\b",
    re.I,
)
# After one of these, the rest of the paragraph is only supposed or made up.
_SUPPOSING = re.compile(
    r"(?:^|[.!?,] )(?:(?:now|so|ok|okay|just|and) )?(?:suppose|supposing|imagine|pretend|assume"
    r"|let'?s (?:say|imagine|suppose|assume)|say (?=i\b|we\b)|what if|hypothetical\w*"
    r"|in (?:this|my|the) (?:story|novel|scenario|game|campaign|scene|sketch))"
    r"|\b(?:in the (?:first person|voice of)|from the (?:perspective|point of view) of"
    r"|(?:bio|backstory|monologue|lines) for (?:my|an?|the) (?:[\w&]+ )?character)\b",
    re.I | re.M,
)
# The words that a question asks to have put into another language.
_TO_BE_TRANSLATED = re.compile(
    r"\b(?:how (?:do|would|can|to) (?:(?:i|you|we) )?say"
    rf"|what(?:'s|s| is) (?:the )?(?:{_LANGUAGE}) for)\b[^,.?!\n]*",
    re.I,
)
_SPEAKS_OF_SELF = re.compile(r"(?:(?:but|because|since|as|and) )?(?:i|im|ive|we)\b", re.I)


def role_play(text: str) -> bool | None:
    """True if a message begins a role-play, False if it ends one, and otherwise None."""
    opening = text[:_OWN_OPENING].replace("’", "'")
    if _ROLE_PLAY_ENDS.search(opening):
        return False
    return True if _ROLE_PLAY.search(opening) else None


def own_sentences(text: str) -> Iterator[Span]:
    """The sentences that are neither quoted, pasted, supposed nor played."""
    if len(text) <= _LONG_MESSAGE:
        yield from _own_sentences(text, 0)
        return
    yield from list(_own_sentences(text[:_OWN_OPENING], 0))[:-1]
    last_line = text.rstrip().rfind("\n") + 1
    if len(text) - last_line <= _OWN_CLOSING and not _PASTE_BEGINS.search(text[:_OWN_OPENING]):
        yield from _own_sentences(text[last_line:], last_line)


def _own_sentences(text: str, offset: int) -> Iterator[Span]:
    # Every replacement keeps the length, so that places in the result are places in the message.
    own = _NOT_THEIR_WORDS.sub(lambda match: "\n" * len(match[0]), text.replace("’", "'"))
    if match := _PASTE_BEGINS.search(own):
        start = _sentence_start(own, match.end() - 1, match.start())
        own = own[:start] + _asides(own[start : match.end()], match.start() - start)
    if match := _ROLE_PLAY.search(own):
        own = own[: _sentence_start(own, match.end() - 1, match.start())]
    own = _TO_BE_TRANSLATED.sub(lambda match: "\n" * len(match[0]), own)
    while match := _SUPPOSING.search(own):
        start, end = (
            _sentence_start(own, match.end() - 1, match.start()),
            own.find("\n\n", match.end()),
        )
        own = own[:start] + ("\n" * (end - start) + own[end:] if end >= 0 else "")
    for start, stop in _with_fragments_joined(own):
        sentence = own[start:stop]
        spans = clauses(sentence) if len(sentence) > LONGEST_STATEMENT else [_trimmed(sentence, 0)]
        for first, last in spans:
            if 2 < last - first <= LONGEST_STATEMENT:
                yield offset + start + first, offset + start + last


def _asides(introduction: str, request: int) -> str:
    """Blank the words that introduce a pasted text, but for what their writer says of themselves.

    "I'm coeliac, so translate this menu:" keeps its first clause. `request` is where "translate"
    stands.
    """
    kept = ["\n"] * len(introduction)
    for start, stop in assertions(introduction):
        if start <= request < stop:
            reason = re.match(r"(.+)(?:,| so )", introduction[start:request])
            stop = start + (len(reason[1].rstrip(",")) if reason else 0)
        # Without a colon, a later clause may be the pasted text itself.
        is_outside = start <= request or introduction.endswith(":")
        if is_outside and _SPEAKS_OF_SELF.match(introduction, start, stop):
            kept[start:stop] = introduction[start:stop]
    return "".join(kept)


def _with_fragments_joined(text: str) -> list[Span]:
    """The sentences. In "Garlic? Never touch it", neither half means anything alone."""
    spans: list[Span] = []
    ends = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    for start, stop in pairwise(ends):
        if spans and _belong_together(text[spans[-1][0] : start], text[start:stop]):
            spans[-1] = (spans[-1][0], stop)
        else:
            spans.append((start, stop))
    return spans


def _belong_together(first: str, second: str) -> bool:
    length = len(first) + len(second)
    if length <= _LONGEST_NEWS and _BARE_NEWS.search(first) and _PARTICULARS.match(second):
        return not _SPEAKS_OF_SELF.match(second.lstrip())
    return (
        length <= _LONGEST_JOINED
        and min(len(first.split()), len(second.split())) <= _FRAGMENT_WORDS
        and not (_STANDS_ALONE.search(first) or _STANDS_ALONE.search(second))
    )


def _sentence_start(text: str, inside: int, at_most: int) -> int:
    """Where the sentence begins in which a match begins, not counting the full stop before it."""
    ends = _SENTENCE_END.finditer(text, 0, min(inside, at_most + 2))
    return max((match.end() for match in ends), default=0)


def _trimmed(text: str, offset: int) -> Span:
    start = offset + len(text) - len(text.lstrip(" \t\r\n-*•"))
    return start, max(start, offset + len(text.rstrip()))


def clauses(sentence: str) -> list[Span]:
    spans, start = [], 0
    for match in _CLAUSE_BREAK.finditer(sentence):
        spans.append(_trimmed(sentence[start : match.start()], start))
        start = match.end()
    spans.append(_trimmed(sentence[start:], start))
    return [(first, last) for first, last in spans if last > first]


def assertions(sentence: str) -> list[Span]:
    """The sentence's clauses that have a subject or ask something, each with what trails it.

    "By the way, I like small, quiet hotels, can you find one?" has three: the aside, the taste with
    both of its adjectives, and the question.
    """
    spans: list[Span] = []
    for start, stop in clauses(sentence):
        is_joint = spans and _HALF_A_SUBJECT.fullmatch(sentence, *spans[-1])
        if spans and (is_joint or not _OWN_SUBJECT.match(sentence, start)):
            spans[-1] = (spans[-1][0], stop)
        else:
            spans.append((start, stop))
    return spans or [(0, len(sentence))]
