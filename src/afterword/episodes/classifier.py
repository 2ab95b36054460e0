"""Predicts a label from episodes, and knows from its own held-out record when to be sure.

It is kernel ridge regression over words and vectors. That has an exact formula for what it would
have said about each episode had it not seen it, so the record costs nothing extra.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from afterword.episodes.features import Features, Space
from afterword.models.encoder import Floats

_RIDGE = 1.0
_VECTOR_WEIGHT, _WORD_WEIGHT, _BIAS = 0.5, 1.5, 0.1
# It is sure above the lowest margin at which the record, less one standard error, reaches this.
_SURE_ACCURACY, _STANDARD_ERRORS = 0.92, 1.0
_LEAST_RECORD = 20
# Confidence is the accuracy of this many held-out guesses with the nearest margins.
_NEIGHBOURS = 40


def _kernel(by_words: Floats, by_vector: Floats | None) -> Floats:
    kernel = _BIAS + _WORD_WEIGHT * by_words
    return kernel if by_vector is None else kernel + _VECTOR_WEIGHT * by_vector


def _margins(scores: NDArray[np.floating]) -> Floats:
    """How far the best label is ahead of the next, or of nothing if there is no other."""
    ordered = np.sort(np.pad(scores, ((0, 0), (1, 0))), axis=1)
    margins: Floats = ordered[:, -1] - ordered[:, -2]
    return margins


class Classifier:
    def __init__(self, known: Sequence[Features], labels: Sequence[str]) -> None:
        self.labels = sorted(set(labels))
        self._space = Space(known)
        targets = np.array([[label == one for one in self.labels] for label in labels], np.float32)
        inverse = np.linalg.inv(
            _kernel(*self._space.among_known()) + _RIDGE * np.eye(len(known), dtype=np.float32)
        )
        self._weights = inverse @ targets
        held_out = targets - self._weights / np.diag(inverse)[:, None]
        order = np.argsort(-_margins(held_out))
        self._margins = _margins(held_out)[order]
        self._right = (held_out.argmax(axis=1) == targets.argmax(axis=1))[order]
        self._sure_from = self._lowest_sure_margin()

    def _lowest_sure_margin(self) -> float:
        count = np.arange(1, len(self._right) + 1)
        share, spread = np.cumsum(self._right) / count, _STANDARD_ERRORS**2 / count
        # Wilson's lower bound, which stays honest when every guess so far was right.
        bound = (share + spread / 2 - np.sqrt(spread * share * (1 - share) + spread**2 / 4)) / (
            1 + spread
        )
        passing = np.flatnonzero((bound >= _SURE_ACCURACY) & (count >= _LEAST_RECORD))
        return float(self._margins[passing[-1]]) if len(passing) else np.inf

    def predict(self, new: Features) -> tuple[str, float, bool]:
        scores = (_kernel(*self._space.against(new)) @ self._weights)[None]
        margin = float(_margins(scores)[0])
        near = self._right[np.argsort(np.abs(self._margins - margin))[:_NEIGHBOURS]]
        confidence = (near.sum() + 1 / len(self.labels)) / (len(near) + 2)
        # The record says nothing of a margin below all of its own.
        confidence *= min(1, margin / max(float(self._margins[-1]), 1e-9))
        return self.labels[int(scores.argmax())], float(confidence), margin >= self._sure_from
