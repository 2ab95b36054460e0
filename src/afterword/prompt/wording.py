"""Reads from a message's wording what it asks, and whether it goes on from an earlier one."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from afterword.base.language import words
from afterword.base.language.claims import content
from afterword.base.language.dates import mentions_past
from afterword.kinds.threads import quoting
from afterword.models.encoder import Floats
from afterword.operations.context.turns import Turn
from afterword.recall.encoding import Encoding
from afterword.records import Hit

_MOST_INHERITED = 6
_LONGEST_FOLLOW_UP = 300
# Words that steer a conversation and name no subject.
_STEERING = content(
    "ok okay yes yeah yep no nope sure fine good great cool nice perfect thanks thank go ahead pick"
    " choose one ones other another else first second third last next latter former both either"
    " sounds right wrong correct certain mean meant like want need try make let give tell show say"
    " said explain continue carry keep less detail details instead then well hmm oh wait thing"
    " exactly something anything option options best better do done whats think know get"
    " shorter longer simpler warmer friendlier formal casual cheaper bigger smaller rewrite redo"
)
_REFERS_BACK = re.compile(
    r"\b(?:it|its|them|they|their|he|him|his|she|her|those|these|same|instead|else|another|former"
    r"|latter|other|ones?|too|again)\b"
    r"|\b(?:that|this|there)\b(?=\W*$| (?:is|was|be|for|in|to|with|mean)\b)"
    r"|\b(?:is|was|does|did|will|would|about|do) (?:that|this)\b",
    re.I,
)
# In "Did Ada like her gift?" the pronoun refers to someone in the same message.
_ANTECEDENT = re.compile(r"(?<![.!?] )\b[A-Z][a-z]+|\bmy \w+")
_CONTINUES = re.compile(
    r"\W*(?:ok\W+)?(?:and|but|or|also|plus|what about|how about|what if|make it)\b", re.I
)
_CHANGES_SUBJECT = re.compile(
    r"\b(?:unrelated|different (?:question|topic|subject)|(?:new|another) (?:question|topic)"
    r"|on another note|chang\w+ (?:of |the )?(?:topic|subject)"
    r"|never ?mind|forget (?:that|it)|moving on)\b",
    re.I,
)
# A whole request or statement opens with one of these, and a fragment such as "for four" does not.
_WHOLE = re.compile(
    r"\W*(?:(?:ok|okay|so|now|thanks|hey|hi|please)\W+)*(?:wh\w+|how|is|are|am|can|could|do|does"
    r"|did|will|would|should|i|my|we|\w+ (?:me|us|an?|the|my|some))\b",
    re.I,
)
_PLEASANTRY = re.compile(
    r"\W*+(?:(?:hi|hiya|hello|hey|there|again|good (?:morning|afternoon|evening|night)|morning"
    r"|thanks|thank you|thx|cheers|ok|okay|bye|goodbye)\b\W*+)++",
    re.I,
)
_ME = re.compile(r"\b(?:me|myself|i|my|user)\b", re.I)
# A request that has no other telling words asks about the person as a whole.
_KNOWING = content(
    "know knew known remember recall learn learned learnt told tell describe summarise summarize"
    " summary list show profile everything anything thing stuff far fact detail information info"
    " stored saved noted notes file memory memories"
    " person preferences introduce sum up hey hi ok whats u ya abt"
)
_ASKS = re.compile(r"\?|^\W*(?:who|what|when|where|which|why|how|did|was|were|has|have)\b", re.I)
_WANTS_ADVICE = re.compile(r"\b(?:you|we|us|our|should|shall|can|could|suggest|recommend)\b", re.I)
_IN_GENERAL = (
    "What do you know about me?",
    "Tell me everything that you remember about me.",
    "Describe me, based on what I have told you.",
    "What information do you have on me?",
)
_NEARLY_THE_SAME = 0.7
# Some encoders give any two texts that cosine, so it must also be high on the default's scale.
_CLOSELY_RELATED = 0.5
_vectors: dict[str, list[Floats]] = {}
_CALL = re.compile(r"[\w-]+\(\{")
# A prompt of only such words goes on from the one before, and asks for nothing new.
_ASSENT = content(
    "yes yeah yep no nope ok okay sure thanks thank please go ahead continue proceed good great"
    " fine looks sounds lgtm done try again next keep going right perfect nice"
)
_ASKS_FOR_NOTES = re.compile(
    r"\b(?:project|repo|repository|codebase|notes|conventions|decisions|decided?|overview)\b"
    r"|\b(?:should|need to) (?:\w+ )?know\b|\bdo you remember\b",
    re.I,
)
# A request that has no other telling words asks about the project as a whole.
_OVERVIEW = content(
    "know knew known remember recall learn learned tell told describe summarise summarize summary"
    " overview list show everything anything thing stuff far important key main note notes memory"
    " memories context background project repo repository codebase code work working start"
    " starting convention conventions decision decisions decided rule rules stored saved need"
    " aware brief briefing catch speed give get made make"
    " coding past previous earlier prior current general relevant"
)
# A model tends to ask for an overview by listing these, and a search may find them as well.
_ASPECTS = content(
    "architecture structure design setup stack style standards guidelines preferences practices"
    " patterns gotchas pitfalls lessons learnings history status"
)


def _follows(message: str, exchange: Sequence[Turn]) -> bool:
    """Whether a message goes on from the exchange before it."""
    if len(message) > _LONGEST_FOLLOW_UP or _CHANGES_SUBJECT.search(message):
        return False
    own = content(message) - _STEERING
    reference = _REFERS_BACK.search(message)
    if reference and _ANTECEDENT.search(message, 1, reference.start()):
        reference = None
    if not own or (len(own) <= 5 and (reference or _CONTINUES.match(message))):
        return True
    was_asked = exchange[-1].role == "assistant" and exchange[-1].text.rstrip().endswith("?")
    if not _WHOLE.match(message) and len(own) <= (5 if was_asked else 2):
        return True
    before = content(" ".join(turn.text[:1000] for turn in exchange))
    return 2 * len(own & before) >= len(own)


def inherited(message: str, exchanges: Sequence[Sequence[Turn]]) -> list[str]:
    """The user's earlier messages on the present subject, from the one that raised it.

    There are none for a message that stands alone.
    """
    found: list[str] = []
    for exchange in reversed(exchanges[-_MOST_INHERITED:]):
        if not exchange or exchange[0].role != "user" or not _follows(message, exchange):
            break
        found.insert(0, message := exchange[0].text)
    return [one for one in found if one.strip()]


def names_a_subject(message: str) -> bool:
    return bool(content(message) - _STEERING)


def is_pleasantry(message: str) -> bool:
    """Whether a message only greets, thanks or takes leave."""
    return bool(_PLEASANTRY.fullmatch(message))


def says_something(text: str) -> bool:
    return bool(content(text) - _ASSENT) and not re.fullmatch(r"\s*/[\w:-]+\s*", text)


def is_speech(hit: Hit) -> bool:
    """Whether a hit is a note or was said. Tool calls and their output are soon out of date."""
    is_call = hit.role == "assistant" and _CALL.match(hit.text)
    return (
        not is_call and hit.role not in ("tool", "system") and hit.text not in ("", quoting.BLANK)
    )


def is_about_the_user(request: str, encoding: Encoding) -> bool:
    """Whether it asks what is known about the user in general, and names no subject."""
    if len(request) > 200 or not _ME.search(request):
        return False
    telling = content(request)
    if not telling - _KNOWING:
        return bool(telling) or bool(re.search(r"\b(?:who|about|on)\b", request, re.I))
    if not telling & _KNOWING or encoding.encoder is None:
        return False
    if (encoded := encoding.question(request.split())) is None:
        return False
    if not _vectors.get(fingerprint := encoding.encoder.fingerprint()):
        _vectors[fingerprint] = [one.vector for one in encoding.texts(_IN_GENERAL)]
    cosines = np.array([one @ encoded.vector for one in _vectors[fingerprint]], np.float32)
    is_related = encoding.scale().sentences(cosines) >= _CLOSELY_RELATED
    return bool(((cosines >= _NEARLY_THE_SAME) & is_related).any())


def _is_one_question(request: str) -> bool:
    return len(request) <= 300 and bool(_ASKS.search(request)) and not re.search("[.!] ", request)


def is_about_the_past(request: str) -> bool:
    """Whether it is one question about what happened, rather than a task."""
    return _is_one_question(request) and mentions_past(request)


def speakers_looked_up(request: str, speakers: Iterable[str]) -> list[str]:
    """Return the speakers whom it asks a fact of, as in "Where did Ann go?". A task names none."""
    if not _is_one_question(request) or _ME.search(request) or _WANTS_ADVICE.search(request):
        return []
    asked = set(words.words(request))
    return [one for one in speakers if not asked.isdisjoint(words.words(one)[:1])]


def asks_for_overview(question: str, project: str | None = None) -> bool:
    """Whether it asks about a whole project. If that is named, its name and aspects count too."""
    telling = content(question) if len(question) <= 200 else set()
    allowed = _OVERVIEW if project is None else _OVERVIEW | _ASPECTS | content(project)
    return bool(telling) and telling <= allowed and bool(_ASKS_FOR_NOTES.search(question))
