"""Finds similar episodes, and predicts from all of them."""

import json
from itertools import compress

import numpy as np

from afterword.base.language import words
from afterword.core import Core, ScopeHandle
from afterword.kinds.episodes import features, fitted, recording
from afterword.kinds.episodes.features import Features, Space
from afterword.kinds.episodes.recording import Found
from afterword.models.encoder import Floats, sign_bits
from afterword.recall.indexing import salt
from afterword.records import Episode, Examples, Prediction
from afterword.storage.addresses import KIND_CODES, serial_of
from afterword.storage.finder import Selection
from afterword.storage.rows import EpisodeRow
from afterword.storage.tables import episodes
from afterword.storage.transaction import Transaction

_DEPTH = 40
_VECTOR_SHARE = 0.7
_LEAST_COSINE, _LEAST_WORD_COSINE = 0.2, 0.15
# How much likeness to an example already chosen counts against the next.
_VARIETY = 0.3
_NOTHING_NEW = 0.85
_ALIKE, _ALIKE_WORDS = 0.55, 0.45
_THE_VERY_INPUT = 2.0


def _prepare(scope: ScopeHandle, value: object) -> Features:
    asked = features.of_text(recording.input_text(value), scope.core.encoding)
    if asked.vector is not None:
        scope.core.searcher.catch_up(scope.labels, scope.also)
    return asked


def _blend(by_words: Floats, by_vector: Floats | None) -> Floats:
    if by_vector is None:
        return by_words
    return _VECTOR_SHARE * by_vector + (1 - _VECTOR_SHARE) * by_words


def alike(scope: ScopeHandle, name: str, value: object) -> dict[Episode, list[int]]:
    """Return the episodes whose input is much like this one, with the serials of their sources."""
    asked = _prepare(scope, value)
    with scope.reading() as transaction:
        found = [
            (source, row)
            for source in recording.holders(transaction, name)
            for row in _near(scope.core, source, name, asked, _DEPTH)
            if not row.retired
        ]
        if not found:
            return {}
        by_words, by_vector = Space(features.of_episodes(found, name)).against(asked)
    is_alike = by_words >= _ALIKE_WORDS
    if by_vector is not None:
        is_alike = scope.core.encoding.scale().sentences(by_vector) >= _ALIKE
    return {
        recording.to_episode(source, row, source.zone): json.loads(row.sources or "[]")
        for source, row in compress(found, is_alike)
    }


def similar(scope: ScopeHandle, name: str, value: object, limit: int) -> Examples:
    asked = _prepare(scope, value)
    with scope.reading() as transaction:
        sources = recording.holders(transaction, name)
        digests = {recording.digest(value)}
        for source in sources:
            near = _near(scope.core, source, name, asked, max(_DEPTH, 4 * limit))
            digests.update(row.digest for row in near)
        found = list(fitted.with_inputs(sources, name, digests).values())
        if not found:
            return Examples(())
        space = Space(features.of_episodes(found, name))
        by_words, by_vector = space.against(asked)
        relevant = by_words >= _LEAST_WORD_COSINE if by_vector is not None else by_words > 0
        relevant |= by_vector is not None and by_vector >= _LEAST_COSINE
        scores = np.where(relevant, _blend(by_words, by_vector), -np.inf)
        scores[[row.digest == recording.digest(value) for _, row in found]] = _THE_VERY_INPUT
        chosen = [
            (source, one)
            for source, row in (found[at] for at in _varied(found, scores, space, limit))
            for one in (row, *recording.earlier_attempts(source, row))
        ]
        examples = Examples(recording.to_episode(*one, transaction.zone) for one in chosen[:limit])
    scope.saw(examples)
    return examples


def _near(
    core: Core, source: Transaction, name: str, asked: Features, depth: int
) -> list[EpisodeRow]:
    """Return the newest episode of a set, and those nearest to an input by words and vector."""
    scope_salt = salt(source.key)
    selection = Selection((KIND_CODES["episode"],), speakers=(words.group_term(name) ^ scope_salt,))
    terms = (asked.terms ^ scope_salt).tolist()
    with core.database.finder(source) as finder:
        lists = [finder.newest(selection, 1)]
        counted = zip(finder.frequencies(terms), terms, strict=True)
        rarest = sorted((count, term) for count, term in counted if count)[:32]
        weights = {term: float(np.log(1 + source.state.passages / count)) for count, term in rarest}
        if weights:
            lists.append(finder.by_words(weights, selection, depth))
        if asked.vector is not None:
            core.encoding.check(source)
            lists.append(finder.by_vector(sign_bits(asked.vector), selection, depth))
    return episodes.by_serials(source, set(serial_of(np.concatenate(lists)).tolist()))


def _varied(found: list[Found], scores: Floats, space: Space, limit: int) -> list[int]:
    by_words, by_vector = space.among_known()
    alike = _blend(by_words, by_vector)
    labels = np.array([fitted.label_of(row.body) for _, row in found])
    closest = by_words if by_vector is None else by_vector
    chosen: list[int] = []
    scores = scores.copy()
    while len(chosen) < limit and np.isfinite(scores).any():
        best = int(np.argmax(scores - _VARIETY * alike[:, chosen].max(axis=1, initial=0)))
        chosen.append(best)
        # Another of nearly the same meaning, with the same output, would teach nothing.
        scores[(closest[best] >= _NOTHING_NEW) & (labels == labels[best])] = -np.inf
        scores[best] = -np.inf
    return chosen


def predict(scope: ScopeHandle, name: str, value: object) -> Prediction:
    asked = _prepare(scope, value)
    with scope.reading() as transaction:
        sources = recording.holders(transaction, name)
        classifier = fitted.classifier(scope, sources, name, with_vectors=asked.vector is not None)
        answered = fitted.with_inputs(sources, name, {recording.digest(value)})
    if classifier is None:
        return Prediction(output=None, confidence=0.0, sure=False)
    label, confidence, sure = classifier.predict(asked)
    for _, row in answered.values():
        # The answer given for this very input stands, even against the rest of the record.
        if (given := fitted.label_of(row.body)) != label:
            label, confidence, sure = given, 1 - confidence, False
    return Prediction(output=json.loads(label), confidence=confidence, sure=sure)
