"""A question weighed against the memories that it is asked of."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from afterword.base.language import words
from afterword.models.encoder import EncodedQuestion, Floats
from afterword.recall.question import Question

_FUNCTION_WORD_WEIGHT = 0.4
_FRAGMENT_WEIGHT = 0.25
# What was said on a day seldom spells out its date, which has a signal of its own.
_DATE_WEIGHT = 0.3
# Keeps rarity moderate in a scope with a handful of memories.
_UNSEEN_PASSAGES = 10


@dataclass(frozen=True, slots=True)
class Query:
    question: Question
    encoded: EncodedQuestion | None
    # The terms that are searched for, and how telling each is.
    terms: dict[int, float]
    # Row p, column t: the share of piece p that term t stands for.
    term_shares: Floats
    # How telling each piece is. They sum to 1.
    piece_weights: Floats
    # The terms of the speakers that the question names, in order.
    speakers: tuple[int, ...]
    # How many passages it is asked of.
    passages: int
    # Misspellings that the scope holds, each with the term that it stands for.
    aliases: Mapping[int, int]


def weigh(
    question: Question,
    encoded: EncodedQuestion | None,
    frequencies: Mapping[int, int],
    passages: int,
    speakers: tuple[int, ...],
    aliases: Mapping[int, int],
) -> Query:
    def rarity(word: words.Word) -> float:
        found = frequencies[words.term(word.text)]
        absent = max(passages - found, 0) + _UNSEEN_PASSAGES
        return math.log(1 + absent / (found + 0.5)) * (_FRAGMENT_WEIGHT if word.fragment else 1)

    by_piece = [{words.term(one.text): rarity(one) for one in found} for found in question.searched]
    terms = {term: weight for piece in by_piece for term, weight in piece.items()}
    column = {term: place for place, term in enumerate(terms)}
    shares = np.zeros((len(by_piece), len(terms)), np.float32)
    weights = np.zeros(len(by_piece), np.float32)
    for row, (piece, found) in enumerate(zip(question.pieces, by_piece, strict=True)):
        total = sum(found.values())
        shares[row, [column[term] for term in found]] = [one / total for one in found.values()]
        weights[row] = total or (_FUNCTION_WORD_WEIGHT if piece.words else 0)
        if piece.is_in_date and question.periods:
            weights[row] *= _DATE_WEIGHT
    weights /= max(float(weights.sum()), 1e-9)
    aliases = {alias: term for alias, term in aliases.items() if term in terms}
    return Query(question, encoded, terms, shares, weights, speakers, passages, aliases)
