"""The second stage: one weighted sum of signals. Pure, and the same for every database."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from afterword.models.encoder import Floats
from afterword.recall import floor
from afterword.recall.candidates import TOLD_WITHIN, Candidates, context_of, message_step
from afterword.recall.matching import UNRELATED, Matches, match
from afterword.recall.query import Query
from afterword.storage.addresses import KIND_CODES, PART_BITS, PLACE_BITS, VOICE_CODES
from afterword.storage.columns import microseconds

# `python -m benchmarks.fit_weights` fits these; docs/recall.md says what each signal means.
WEIGHTS = {
    "words": 4.0,
    "meaning": 3.0,
    "answers": 5.9,
    "neighbours": 12.1,
    "conversation": 6.9,
    "other_speaker": -1.1,
    "not_first_named": -1.5,
    "date": 4.7,
    "asks": -1.9,
    "tells_when": 2.0,
    "not_from_user": -1.5,
    "fact": 1.9,
}
# A longer silence in a thread starts another conversation.
_PAUSE_MICROSECONDS = 6 * 3600 * 10**6


@dataclass(frozen=True, slots=True)
class Ranking:
    signals: dict[str, Floats]
    scores: Floats
    relevant: NDArray[np.bool_]


def rank(query: Query, candidates: Candidates) -> Ranking:
    matches = match(query, candidates)
    context = [candidates.rows_at(one) for one in context_of(candidates.columns["address"])]
    signals = {
        **_text_signals(query, candidates, matches, context),
        **_speaker_signals(query, candidates, matches),
        "date": _date_match(query, candidates),
        "asks": candidates.columns["asking"] / 100,
        "tells_when": candidates.columns["timed"] * query.question.asks_when,
        "fact": candidates.columns["kind"] == KIND_CODES["fact"],
    }
    floats = {name: np.asarray(values, np.float32) for name, values in signals.items()}
    scores = np.sum([WEIGHTS[name] * values for name, values in floats.items()], axis=0)
    return Ranking(floats, scores, floor.passes(query, matches, floats, context))


def _text_signals(
    query: Query, candidates: Candidates, matches: Matches, context: list[NDArray[np.intp]]
) -> dict[str, Floats]:
    """How much of the question a passage covers: alone, and with what was said around it."""
    pieces, columns = matches.pieces, candidates.columns
    rows = np.arange(len(candidates))

    def coverage(best: Floats) -> Floats:
        return query.piece_weights @ best - np.float32(UNRELATED)

    def with_rows(*others: NDArray[np.intp]) -> Floats:
        best = pieces
        for other in others:
            best = np.maximum(best, pieces[:, np.where(other >= 0, other, rows)])
        return coverage(best)

    previous = candidates.rows_at(message_step(columns["address"], -1))
    asked = np.where((previous >= 0) & (columns["asking"][previous] > 0), previous, -1)
    opens = np.ones(len(candidates), bool)
    thread = columns["address"] >> (PART_BITS + PLACE_BITS)
    opens[1:] = (np.diff(thread) != 0) | (np.abs(np.diff(columns["at"])) > _PAUSE_MICROSECONDS)
    opens |= columns["address"] < 0
    together = np.maximum.reduceat(pieces, np.flatnonzero(opens), axis=1)
    alone = coverage(pieces)
    return {
        "words": alone,
        "meaning": np.where(matches.encoded, matches.cosine, alone),
        "answers": with_rows(asked),
        "neighbours": with_rows(*context),
        "conversation": coverage(together)[np.cumsum(opens) - 1],
    }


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
        other = machine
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
