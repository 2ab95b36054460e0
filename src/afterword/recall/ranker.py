"""The second stage: one weighted sum of signals. Pure, and the same for every database."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from afterword.base.language import words
from afterword.models.encoder import Floats
from afterword.recall import updates
from afterword.recall.candidates import PREVIOUS, TOLD_WITHIN, Candidates, Rows, context_of
from afterword.recall.matching import UNRELATED, Matches, match
from afterword.recall.question import Query
from afterword.storage.addresses import KIND_CODES, VOICE_CODES, is_message
from afterword.storage.columns import microseconds

# `python -m benchmarks.recall.fit_weights` fits these; docs/reasons.md explains each signal.
WEIGHTS = {
    "words": 8.0,
    "meaning": 3.5,
    "answers": 3.1,
    "neighbours": 11.4,
    "conversation": 6.4,
    "other_speaker": -1.2,
    "not_first_named": -1.5,
    "date": 4.7,
    "asks": -3.1,
    "tells_when": 2.0,
    "not_from_user": -1.5,
    "fact": 1.8,
    "distinct": 3.5,
    "standing": 3.5,
    "newer": 1.0,
    "repeats": -1.0,
    "same_conversation": -1.0,
    "reply": 1.0,
}
_SHORT_QUESTION_WORDS = 12
# The centre of fewer candidates than this says little, so it counts for less.
_FEW_CANDIDATES = 20
# Words of taste, words of the first person, and the word of a standing order.
_STANDING_TERMS = [
    [words.term(word) for word in some.split()]
    for some in ("prefer favourite favorite dislike hate avoid allergic", "i my we", "always")
]
_ON_SUBJECT = 0.3
# The evidence for a broad question is scattered, so what surrounds a message says less about it.
_CONTEXT_IF_BROAD = 0.5
# Each triple is a sentence cosine, a match of words by meaning, and a share of exact words.
# One passage must reach one of the first, or the question is about something else altogether.
_ON_TOPIC = (0.27, 0.12, 0.3)
# Then every passage stays that reaches one of these, or stands beside one that does.
_WORTH_SHOWING = (0.15, 0.02, 0.1)


class Ranking(NamedTuple):
    signals: dict[str, Floats]
    scores: Floats
    relevant: NDArray[np.bool_]
    # For each row, the first row of the same memory.
    memory: Rows


def rank(
    query: Query, candidates: Candidates, timely: Collection[int], facts: Mapping[int, str]
) -> Ranking:
    """Score each candidate, and say whether it passes the relevance floor.

    `facts` are the texts of the facts that may be shown, by serial, and `timely` those that hold
    during a period that the question names.
    """
    matches = match(query, candidates)
    context = candidates.rows_at(context_of(candidates.columns["address"]))
    serials = candidates.serials
    speakers = _speaker_signals(query, candidates, matches)
    dated = _date_match(query, candidates)
    signals = {
        **_text_signals(query, candidates, matches, context, speakers["not_from_user"]),
        **speakers,
        "date": np.maximum(dated, np.isin(serials, list(timely))) if timely else dated,
        "asks": _only_asks(candidates),
        "distinct": _distinctness(candidates, matches),
        "standing": _standing(query, candidates, matches),
        "tells_when": candidates.columns["timed"] * query.question.asks_when,
        "fact": candidates.columns["kind"] == KIND_CODES["fact"],
    }
    table = np.array(list(signals.values()), np.float32)
    floats = dict(zip(signals, table, strict=True))
    scores = (table * np.array([WEIGHTS[name] for name in signals], np.float32)[:, None]).sum(0)
    floats["newer"] = updates.lift_newer_facts(candidates, matches, scores, facts)
    return Ranking(
        floats,
        scores + WEIGHTS["newer"] * floats["newer"],
        _passes_floor(query, matches, floats, context),
        serials.searchsorted(serials),
    )


def _text_signals(
    query: Query,
    candidates: Candidates,
    matches: Matches,
    context: Rows,
    generated: NDArray[np.bool_],
) -> dict[str, Floats]:
    """How much of the question a passage covers: alone, and with what was said around it."""
    pieces, columns = matches.pieces, candidates.columns
    # Generated text is long and touches on everything, so as context it counts for half.
    lent = np.where(generated, np.minimum(pieces, (pieces + UNRELATED) / 2), pieces)

    previous = context[PREVIOUS]
    asked = (previous >= 0) & (columns["asking"][previous] > 0)
    # A step to a passage that is no candidate stays in place, which adds nothing to a maximum.
    own = np.arange(len(candidates))
    starts, conversation = candidates.conversations()
    lenders = [
        pieces,
        pieces.take(np.where(asked, previous, own), axis=1),
        lent.take(np.where(context >= 0, context, own), axis=1).max(axis=1),
        np.maximum.reduceat(lent, starts, axis=1).take(conversation, axis=1),
    ]
    covered = query.piece_weights @ np.maximum(np.array(lenders), pieces) - np.float32(UNRELATED)
    alone, answers, around, throughout = covered
    share = _CONTEXT_IF_BROAD if query.question.breadth else 1
    return {
        "words": alone,
        "meaning": np.where(matches.encoded, matches.cosine, alone),
        "answers": answers,
        "neighbours": share * around,
        "conversation": share * throughout,
    }


def _only_asks(candidates: Candidates) -> Floats:
    """How surely a passage asks and tells nothing."""
    columns = candidates.columns
    # People tell things on the way to a question: "My rent is up to 950, so what can I cut?"
    brevity = np.minimum(np.maximum(2 - columns["length"] / _SHORT_QUESTION_WORDS, 0), 1)
    brevity = np.where(columns["voice"] == VOICE_CODES["user"], brevity, 1)
    # Cubed, so that it spares a message in which only some sentences ask.
    return (columns["asking"] ** 3 * brevity / 100**3).astype(np.float32)


def _distinctness(candidates: Candidates, matches: Matches) -> Floats:
    """How much further a message is from the candidates' centre than the average one.

    Small talk and generalities lie near the centre, and so are fairly near to any question.
    """
    counted = (matches.encoded & is_message(candidates.serials)).astype(np.float32)
    count = np.count_nonzero(counted)
    centre = np.einsum("i,ij", counted, candidates.vectors) / (count + _FEW_CANDIDATES)
    nearness = np.vecdot(candidates.vectors, centre)
    distinct: Floats = (nearness @ counted / max(count, 1) - nearness) * counted
    return distinct


def _standing(query: Query, candidates: Candidates, matches: Matches) -> Floats:
    """For a request, the user's tastes and standing orders, as far as they are on its subject."""
    if not query.question.is_request or query.speakers:
        return np.zeros(len(candidates), np.float32)
    columns = candidates.columns
    taste, own, order = (candidates.holding(terms).any(axis=0) for terms in _STANDING_TERMS)
    states = (taste & own) | (order & (columns["length"] <= 2 * _SHORT_QUESTION_WORDS))
    nearness = np.where(matches.encoded, matches.cosine / _ON_SUBJECT, matches.exact.any(axis=0))
    standing: Floats = np.clip(nearness, 0, 1) * states * (columns["voice"] == VOICE_CODES["user"])
    return standing


def _speaker_signals(
    query: Query, candidates: Candidates, matches: Matches
) -> dict[str, NDArray[np.bool_]]:
    voice, question = candidates.columns["voice"], query.question
    spoken = voice != VOICE_CODES[None]
    named = matches.spoken_by.any(axis=0)
    machine = spoken & (voice != VOICE_CODES["user"]) & ~named
    if question.about_assistant:
        machine &= voice == VOICE_CODES["system"]
    other = not_first = np.zeros(len(candidates), bool)
    if query.speakers:
        other, not_first = spoken & ~named, spoken & ~matches.spoken_by[0]
    elif question.about_user:
        other = not_first = machine
    return {"other_speaker": other, "not_first_named": not_first, "not_from_user": machine}


def _date_match(query: Query, candidates: Candidates) -> Floats:
    """1 inside a period that the question names, fading over the week after it."""
    at = candidates.columns["at"]
    best = np.zeros(len(candidates), np.float32)
    for start, end in query.question.periods:
        late = (at - microseconds(end)) / (TOLD_WITHIN.total_seconds() * 10**6)
        match = np.where(late < 0, 1, 0.8 * np.maximum(1 - late, 0))
        best = np.maximum(best, np.where(at < microseconds(start), 0, match))
    return best


def _passes_floor(
    query: Query, matches: Matches, signals: dict[str, Floats], context: Rows
) -> NDArray[np.bool_]:
    exact = query.piece_weights @ matches.exact
    # The best of many unrelated passages is closer, by chance, than the best of a few.
    by_chance = 0.12 + 0.024 * math.log(max(query.passages, 1))

    def reaching(cosine: float, words: float, exact_share: float) -> NDArray[np.bool_]:
        by_meaning = (matches.cosine >= min(cosine, by_chance)) | (signals["words"] >= words)
        return np.where(matches.encoded, by_meaning | (exact >= exact_share), exact > 0)

    relevant: NDArray[np.bool_] = signals["date"] > 0
    if reaching(*_ON_TOPIC).any():
        direct = reaching(*_WORTH_SHOWING)
        relevant |= direct | ((context >= 0) & direct[context]).any(axis=0)
    return relevant
