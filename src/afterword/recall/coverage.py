"""The third stage: adjusts each message's score for the better messages that come with it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from afterword.models.encoder import Floats
from afterword.recall import updates
from afterword.recall.candidates import SEARCH_DEPTH, Candidates, Rows
from afterword.recall.question import Query
from afterword.recall.ranker import WEIGHTS, Ranking
from afterword.recall.said import Messages
from afterword.recall.updates import MARGIN
from afterword.storage.addresses import VOICE_CODES, is_message, neighbour

# Two passages overlap in meaning from the first likeness, and are near-duplicates from the second.
_OVERLAPPING, _DUPLICATE = 0.5, 0.9
# Each message is compared with at least this many of the best, and at most with that many.
_FEWEST_COMPARED, _MOST_COMPARED = 64, 512
_OVERLAP_COST = 2.0
# A score is halved by this many better near-duplicates. For a broad question, so it is by that many
# better messages of the same conversation beyond the first.
_COPIES_THAT_HALVE, _SURPLUS_THAT_HALVES = 2, 2
# How many messages beyond the limit must keep their lead, in case some are not sent after all.
_SPARE = 6


class Spread(NamedTuple):
    """A ranking in which repeats are held back, and what `bring_up` needs to finish it."""

    ranking: Ranking
    # Each message's best passage from the best down, and those of them that would be sent.
    rows: Rows
    sent: Rows
    likely_updates: list[updates.Pair]
    # Near-duplicates took up most of the search, so other memories may have been missed.
    is_crowded: bool


def hold_back(
    query: Query, candidates: Candidates, ranking: Ranking, admitted: NDArray[np.bool_], limit: int
) -> Spread:
    """Hold back what repeats a better message. Only rows `admitted` to the result take part."""
    rows = _best_passages(candidates, ranking, admitted)
    if len(rows) < 2:
        return Spread(ranking, rows, rows, [], is_crowded=False)
    compared = min(max(2 * limit, _FEWEST_COMPARED), _MOST_COMPARED)
    breadth = query.question.breadth
    # Scores only fall here, so once enough messages have held their lead, the rest cannot matter.
    contenders = rows if breadth else rows[: 2 * limit + _SPARE]
    lost, most_copies = _repetition(candidates, ranking, contenders, compared)
    if len(contenders) < len(rows):
        leads = ranking.scores[contenders] - lost > ranking.scores[rows[len(contenders)]]
        if np.count_nonzero(leads & ranking.relevant[contenders]) < limit + _SPARE:
            lost, most_copies = _repetition(candidates, ranking, contenders := rows, compared)
    ranking = _with(ranking, "repeats", contenders, lost)
    if breadth:
        conversation = candidates.conversations()[1][rows]
        together = np.tril(conversation[:, None] == conversation[:compared], -1)
        surplus = np.maximum(together.sum(axis=1) - 1, 0)
        lost = _share(ranking.scores[rows], surplus, _SURPLUS_THAT_HALVES)
        ranking = _with(ranking, "same_conversation", rows, lost)
    rows = rows[(-ranking.scores[rows]).argsort(kind="stable")]
    sent = rows[ranking.relevant[rows]][:limit]
    pairs = [] if query.question.periods else updates.likely_pairs(query, candidates, sent, rows)
    return Spread(ranking, rows, sent, pairs, most_copies >= 0.75 * SEARCH_DEPTH)


def bring_up(query: Query, candidates: Candidates, spread: Spread, messages: Messages) -> Ranking:
    """Raise later values to the messages that they update, and replies to their questions."""
    ranking, breadth = spread.ranking, query.question.breadth
    if pairs := spread.likely_updates:
        # Those that are sent will be read anyway, and this saves them a statement of their own.
        wanted = [*spread.sent.tolist(), *(row for pair in pairs for row in pair[:2])]
        said = messages.read(candidates.serials[wanted].tolist())
        for earlier, later, goes_first in updates.confirmed(query, candidates, pairs, said):
            lead = MARGIN if goes_first else -MARGIN
            ranking = _lifted(ranking, "newer", np.array([later]), np.array([earlier]), lead)
    if breadth and breadth.sort == "course":
        ranking = _lifted(ranking, "reply", *_replies(candidates, spread.rows), -MARGIN)
    return ranking


def _repetition(
    candidates: Candidates, ranking: Ranking, rows: Rows, compared: int
) -> tuple[Floats, int]:
    """What each row loses for repeating those before it, and the most copies that any has."""
    places = np.arange(len(rows))
    # In this matrix a row is a message, and a column is one of those that score higher.
    likeness = candidates.likeness(rows, rows[:compared]) * (places[:, None] > places[:compared])
    copies = (likeness >= _DUPLICATE).sum(axis=1)
    overlap = np.maximum(likeness.max(axis=1) - _OVERLAPPING, 0)
    lost = _OVERLAP_COST * overlap + _share(ranking.scores[rows], copies, _COPIES_THAT_HALVE)
    return lost, int(copies.max())


def _share(scores: Floats, counts: NDArray[np.intp], halving: int) -> Floats:
    """A share of each score, so that a message makes way for other matches but not for noise."""
    return (np.maximum(scores, 0) * counts / (counts + halving)).astype(np.float32)


def _best_passages(candidates: Candidates, ranking: Ranking, admitted: NDArray[np.bool_]) -> Rows:
    """The best passage of each message, from the best down. Of equals, the latest is first."""
    address, at = candidates.columns["address"], candidates.columns["at"]
    rows: Rows = (admitted & is_message(address)).nonzero()[0]
    rows = rows[np.lexsort((rows, at[rows], ranking.scores[rows].round(4)))[::-1]]
    if not candidates.has_parts:
        return rows
    return rows[np.sort(np.unique(candidates.serials[rows], return_index=True)[1])]


def _replies(candidates: Candidates, rows: Rows) -> tuple[Rows, Rows]:
    """The assistant's replies among these rows, and the user's message that each answers."""
    voice, serials = candidates.columns["voice"], candidates.serials
    asked = {int(serials[row]): row for row in rows[voice[rows] == VOICE_CODES["user"]]}
    pairs = [
        (row, asked[before])
        for row in rows[voice[rows] == VOICE_CODES["assistant"]]
        if (before := neighbour(int(serials[row]), -1)) in asked
    ]
    replies, questions = np.array(pairs, np.intp).reshape(-1, 2).T
    return replies, questions


def _lifted(ranking: Ranking, name: str, rows: Rows, beside: Rows, lead: float) -> Ranking:
    """Raise each row to its counterpart's score plus `lead`, unless it is higher already."""
    relevant = ranking.relevant.copy()
    relevant[rows] |= relevant[beside]
    lifts = np.maximum(ranking.scores[beside] + lead - ranking.scores[rows], 0)
    return _with(ranking, name, rows, lifts)._replace(relevant=relevant)


def _with(ranking: Ranking, name: str, rows: Rows, values: NDArray[np.number]) -> Ranking:
    """Add to a signal of these rows' messages, in each of their passages."""
    added: Floats = np.zeros(len(ranking.scores), np.float32)
    added[ranking.memory[rows]] = values
    added = added[ranking.memory]
    signals = {**ranking.signals, name: ranking.signals.get(name, 0) + added}
    return ranking._replace(signals=signals, scores=ranking.scores + WEIGHTS[name] * added)
