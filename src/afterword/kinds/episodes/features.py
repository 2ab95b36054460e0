"""An input as numbers: the mean of its passages' vectors, and the set of its terms."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afterword.base.language import passages, words
from afterword.kinds.episodes.recording import Found
from afterword.models.encoder import Floats, quantised, unit_length
from afterword.recall.encoding import Encoding
from afterword.recall.indexing import salt
from afterword.storage.addresses import address_of, serial_of
from afterword.storage.tables import passages as stored

# An input's opening says what it is, and a whole book would cost too much at every call.
_PASSAGES = 6
_MOST_TERMS = 8_000


@dataclass(frozen=True, slots=True)
class Features:
    terms: NDArray[np.int32]
    vector: Floats | None


def _pooled(vectors: Sequence[bytes | None]) -> Floats | None:
    if not vectors or not all(vectors):
        return None
    each = [unit_length(np.frombuffer(one or b"", np.int8)) for one in vectors]
    return unit_length(np.sum(each, axis=0))


def of_text(text: str, encoding: Encoding) -> Features:
    parts = [text[start:stop] for start, stop in islice(passages.split(text), _PASSAGES)]
    terms = {words.term(word.text) for part in parts for word in words.words(part)}
    vectors = [quantised(one.vector) for one in encoding.texts(parts)]
    return Features(np.array(sorted(terms), np.int32), _pooled(vectors))


def of_episodes(found: Sequence[Found], name: str) -> list[Features]:
    """Return the features of some episodes of the set `name`, from their stored passages."""
    parts = defaultdict(list)
    for source in {source for source, _ in found}:
        serials = [row.serial for owner, row in found if owner is source]
        wanted = [address_of(serial, part) for serial in serials for part in range(_PASSAGES)]
        for passage in stored.candidates(source, wanted):
            parts[source, serial_of(passage.address)].append(passage)
    features, group_term = [], words.group_term(name)
    for source, row in found:
        own = parts[source, row.serial]
        terms = np.unique(np.concatenate([one.terms for one in own]) ^ salt(source.key))
        features.append(Features(terms[terms != group_term], _pooled([one.vector for one in own])))
    return features


class Space:
    """Cosines with a set of inputs: by TF-IDF words, and by vectors if all have one.

    The words are kept as three arrays with an entry for each word of each input: the input's place,
    the word's term, and its weight in that input.
    """

    def __init__(self, known: Sequence[Features]) -> None:
        self.size = self._fitted_size = len(known)
        terms, counts = np.unique(np.concatenate([one.terms for one in known]), return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_TERMS])
        self._known_terms, self._rarities = terms[kept], self._rarity(counts[kept])
        entries = self._entries(known, 0)
        is_kept = np.isin(entries[1], self._known_terms)
        self._places, self._terms, self._weights = (one[is_kept] for one in entries)
        vectors = [one.vector for one in known if one.vector is not None]
        self.vectors = np.array(vectors) if len(vectors) == len(known) else None

    @property
    def size_in_bytes(self) -> int:
        return 3 * self._terms.nbytes + (0 if self.vectors is None else self.vectors.nbytes)

    def _rarity(self, counts: NDArray[np.intp] | int) -> Floats:
        return np.asarray(1 + np.log((1 + self._fitted_size) / (1 + counts)), np.float32)

    def _weighted(self, terms: NDArray[np.int32]) -> Floats:
        """Weigh an input's terms by their rarity, to a length of one."""
        weights = _looked_up(terms, self._known_terms, self._rarities, float(self._rarity(1)))
        return np.asarray(weights / max(np.sqrt(weights @ weights), 1e-9), np.float32)

    def _entries(self, inputs: Sequence[Features], first: int) -> tuple[NDArray[Any], ...]:
        places = np.arange(first, first + len(inputs), dtype=np.int32)
        return (
            np.repeat(places, [len(one.terms) for one in inputs]),
            np.concatenate([one.terms for one in inputs]),
            np.concatenate([self._weighted(one.terms) for one in inputs]),
        )

    def plus(self, new: Features) -> "Space":
        """Return a copy with one more input at the end. No word's rarity changes."""
        space = copy.copy(self)
        both = zip(self._arrays(), self._entries([new], self.size), strict=True)
        space._places, space._terms, space._weights = (np.concatenate(pair) for pair in both)
        if self.vectors is not None and new.vector is not None:
            space.vectors = np.vstack([self.vectors, new.vector])
        space.size += 1
        return space

    def minus(self, place: int) -> "Space":
        """Return a copy without one input."""
        space, others = copy.copy(self), self._places != place
        places, space._terms, space._weights = (one[others] for one in self._arrays())
        space._places = places - (places > place)
        space.vectors = None if self.vectors is None else np.delete(self.vectors, place, axis=0)
        space.size -= 1
        return space

    def _arrays(self) -> tuple[NDArray[Any], ...]:
        return self._places, self._terms, self._weights

    def among_known(self) -> tuple[Floats, Floats | None]:
        _, inverse, counts = np.unique(self._terms, return_inverse=True, return_counts=True)
        # A word that only one input has adds nothing to any cosine between two.
        columns, is_shared = np.cumsum(counts > 1) - 1, (counts > 1)[inverse]
        rows = np.zeros((self.size, np.count_nonzero(counts > 1)), np.float32)
        rows[self._places[is_shared], columns[inverse[is_shared]]] = self._weights[is_shared]
        by_words = rows @ rows.T
        np.fill_diagonal(by_words, 1)
        return by_words, None if self.vectors is None else self.vectors @ self.vectors.T

    def against(self, new: Features) -> tuple[Floats, Floats | None]:
        shared = self._weights * _looked_up(self._terms, new.terms, self._weighted(new.terms), 0)
        by_words = np.bincount(self._places, shared, self.size).astype(np.float32)
        has_vectors = self.vectors is not None and new.vector is not None
        return by_words, self.vectors @ new.vector if has_vectors else None  # type: ignore[operator]


def _looked_up(
    terms: NDArray[np.int32], keys: NDArray[np.int32], values: Floats, default: float
) -> Floats:
    """Return the value of each term among sorted keys, or the default."""
    if not len(keys):
        return np.full(len(terms), default, np.float32)
    places = np.minimum(np.searchsorted(keys, terms), len(keys) - 1)
    return np.where(keys[places] == terms, values[places], np.float32(default))
