"""Puts any encoder's similarities on the default encoder's scale.

Thresholds and weights are set for the default encoder, which gives unrelated texts a cosine near 0.
Another may give them 0.7. So each reads a few sample texts, and its similarities are shifted and
stretched by how its unrelated and related samples score, against how the default's do.
"""

from typing import NamedTuple

import numpy as np

from afterword.models.encoder import (
    Encoded,
    EncodedQuestion,
    Encoder,
    Rescaling,
    Scale,
    encode_whole,
)

# Each question is related to its own answer and to no other.
_SAMPLES = {
    "Which sport do I do?": "I go swimming three times a week.",
    "What did the plumber charge?": "Fixing the pipe cost me eighty pounds.",
    "Why did the deployment fail?": "The server ran out of disk space during the release.",
    "Suggest a present for my mother": "Mum adores orchids and silk scarves.",
    "How do glaciers shape valleys?": "Moving ice grinds the rock beneath it into a trough.",
    "What is my favourite dessert?": "Nothing beats a slice of lemon cheesecake.",
    "Who signs the contract?": "Our lawyer said that the director has to approve the agreement.",
    "What ended the Bronze Age?": "Drought and raids brought down the ancient palace kingdoms.",
}
# An encoder that sets related samples less far above the others, in standard deviations of those,
# does not know their language or is a stand-in. Its similarities are left as they are.
_LEAST_SEPARATION = 1.5
# Levels this close to the default's are those of the same model, in another form.
_SAME_LEVELS = 0.015
# With the other encoders that were tried, unrelated texts come close by chance more often than with
# the default. So their cosines get only this share of the stretch, which raises every threshold.
_SENTENCE_SHARE = 0.7


class Levels(NamedTuple):
    """The mean similarity of unrelated and of related samples, and how much the former varies."""

    unrelated: float
    related: float
    deviation: float


# What `levels` gives for the default encoder.
DEFAULT_SENTENCES = Levels(0.030, 0.418, 0.076)
DEFAULT_TOKENS = Levels(0.084, 0.265, 0.034)


def measure(encoder: Encoder) -> Scale:
    """Find an encoder's scale, which takes eight questions and one batch of texts."""
    if encoder.has_default_scale():
        return Scale()
    sentences, tokens = levels(encoder)
    if np.allclose(sentences, DEFAULT_SENTENCES, atol=_SAME_LEVELS):
        return Scale()
    return Scale(
        _rescaling(sentences, DEFAULT_SENTENCES, _SENTENCE_SHARE),
        _rescaling(tokens, DEFAULT_TOKENS),
    )


def levels(encoder: Encoder) -> tuple[Levels, Levels | None]:
    """The encoder's levels for sentence vectors, and for tokens if it gives them."""
    questions = [encoder.encode_question(text.split()) for text in _SAMPLES]
    answers = encode_whole(encoder, list(_SAMPLES.values()))
    cosines = [[float(one.vector @ other.vector) for other in answers] for one in questions]
    if answers[0].tokens is None:
        return _levels(cosines), None
    matches = [[_token_match(one, other) for other in answers] for one in questions]
    return _levels(cosines), _levels(matches)


def _token_match(question: EncodedQuestion, answer: Encoded) -> float:
    """How well the question's tokens match their nearest in the answer, on average."""
    assert question.tokens is not None and answer.tokens is not None
    if not len(answer.tokens) or not any(question.letters):
        return 0.0
    differing = np.bitwise_count(question.tokens[:, None] ^ answer.tokens).sum(axis=2).min(axis=1)
    return 1 - 2 * float(np.average(differing, weights=question.letters)) / len(question.vector)


def _levels(similarities: list[list[float]]) -> Levels:
    table = np.array(similarities)
    unrelated = table[~np.eye(len(table), dtype=bool)]
    return Levels(float(unrelated.mean()), float(table.diagonal().mean()), float(unrelated.std()))


def _rescaling(own: Levels | None, default: Levels, share: float = 1.0) -> Rescaling:
    if own is None or own.related - own.unrelated <= max(_LEAST_SEPARATION * own.deviation, 1e-3):
        return Rescaling()
    stretch = share * (default.related - default.unrelated) / (own.related - own.unrelated)
    return Rescaling(stretch, default.unrelated - stretch * own.unrelated)
