"""Predicts a label from episodes, and knows from its own held-out record when to be sure.

It is kernel ridge regression over words and vectors. That has an exact formula for what it would
have said about each episode had it not seen it, so the record costs nothing extra.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from afterword.kinds.episodes.features import Features, Space
from afterword.models.encoder import Floats

_RIDGE = 2.0
_VECTOR_WEIGHT, _WORD_WEIGHT, _BIAS = 1.0, 1.0, 0.1
# A guess is sure at this confidence, if enough equally confident held-out guesses were right.
_SURE = 0.91
_LEAST_RECORD, _LEAST_RECORD_RIGHT = 10, 0.85


def _kernel(by_words: Floats, by_vector: Floats | None) -> Floats:
    kernel = _BIAS + _WORD_WEIGHT * by_words
    return kernel if by_vector is None else kernel + _VECTOR_WEIGHT * by_vector


def _margins(scores: NDArray[np.floating]) -> Floats:
    """Return how far each row's best score is ahead of the next best, counting zero as a rival."""
    ordered = np.sort(np.pad(scores, ((0, 0), (1, 0))), axis=1)
    margins: Floats = ordered[:, -1] - ordered[:, -2]
    return margins


def _fit_curve(margins: Floats, right: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Platt scaling: a logistic curve from a margin to the chance of being right."""
    # Softened targets keep a short, flawless record from claiming certainty.
    targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))
    inputs, curve = np.column_stack([np.ones(len(margins)), margins]), np.zeros(2)
    for _ in range(25):  # Newton's method, with a slight pull towards zero
        chances = 1 / (1 + np.exp(-inputs @ curve))
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + 0.01 * np.eye(2)
        curve -= np.linalg.solve(curvature, inputs.T @ (chances - targets) + 0.01 * curve)
    return curve


def _bordered(inverse: Floats, border: Floats, corner: float) -> Floats:
    """Return the inverse of a symmetric matrix that has gained a last row and column."""
    solved = inverse @ border
    edge = np.append(solved, np.float32(-1))
    grown = np.outer(edge, edge / np.float32(corner - border @ solved))
    grown[:-1, :-1] += inverse
    return np.asarray(grown, np.float32)


def _without(inverse: Floats, place: int) -> Floats:
    """Return the inverse of a symmetric matrix that has lost one row and its column."""
    reduced = inverse - np.outer(inverse[place], inverse[place] / inverse[place, place])
    return np.asarray(np.delete(np.delete(reduced, place, axis=0), place, axis=1), np.float32)


class Classifier:
    """Knows the inverse of its kernel matrix, which one more or one fewer input changes cheaply."""

    def __init__(self, space: Space, inverse: Floats, given: Sequence[str]) -> None:
        self._space, self._inverse, self._given = space, inverse, given
        self.labels = sorted(set(given))
        numbers = {label: number for number, label in enumerate(self.labels)}
        targets = np.zeros((len(given), len(self.labels)), np.float32)
        targets[np.arange(len(given)), [numbers[label] for label in given]] = 1
        self._weights = inverse @ targets
        held_out = targets - self._weights / np.diag(inverse)[:, None]
        margins, right = _margins(held_out), held_out.argmax(axis=1) == targets.argmax(axis=1)
        self._curve, self._least_margin = _fit_curve(margins, right), float(margins.min())
        record = right[self._confidence(margins) >= _SURE]
        is_long = len(record) >= _LEAST_RECORD
        self._may_be_sure = is_long and bool(record.mean() >= _LEAST_RECORD_RIGHT)

    @classmethod
    def fit(cls, known: Sequence[Features], labels: Sequence[str]) -> "Classifier":
        space = Space(known)
        matrix = _kernel(*space.among_known()) + _RIDGE * np.eye(len(known), dtype=np.float32)
        return cls(space, np.asarray(np.linalg.inv(matrix), np.float32), labels)

    def changed(
        self, dropped: Sequence[int], added: Sequence[Features], labels: Sequence[str]
    ) -> "Classifier":
        """Return a classifier without the inputs at some places, and with others at its end."""
        space, inverse, given = self._space, self._inverse, list(self._given)
        for place in sorted(dropped, reverse=True):
            space, inverse = space.minus(place), _without(inverse, place)
            del given[place]
        own = _BIAS + _WORD_WEIGHT + _VECTOR_WEIGHT * self.has_vectors + _RIDGE
        for new in added:
            space, inverse = space.plus(new), _bordered(inverse, _kernel(*space.against(new)), own)
        return Classifier(space, inverse, [*given, *labels])

    @property
    def has_vectors(self) -> bool:
        return self._space.vectors is not None

    @property
    def size_in_bytes(self) -> int:
        return self._inverse.nbytes + self._weights.nbytes + self._space.size_in_bytes

    def _confidence(self, margins: Floats) -> Floats:
        # The record says nothing of a margin below all of its own.
        reach = np.minimum(1, margins / max(self._least_margin, 1e-9))
        confidence: Floats = reach / (1 + np.exp(-self._curve[0] - self._curve[1] * margins))
        return confidence

    def predict(self, new: Features) -> tuple[str, float, bool]:
        scores = (_kernel(*self._space.against(new)) @ self._weights)[None]
        confidence = float(self._confidence(_margins(scores))[0])
        is_sure = self._may_be_sure and confidence >= _SURE
        return self.labels[int(scores.argmax())], confidence, is_sure
