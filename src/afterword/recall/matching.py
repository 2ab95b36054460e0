"""How well each passage matches each piece of the question, by meaning and by exact words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from afterword.base.language import words
from afterword.models.encoder import Bits, EncodedQuestion, Floats
from afterword.recall.candidates import Candidates
from afterword.recall.question import Piece, Query

# What a token scores against an unrelated passage, and against one that holds it. Exact words
# are put on the same scale, so passages that are not encoded yet can rank beside the others.
UNRELATED, IDENTICAL = 0.2, 0.7
# A passage that holds the very word matches it well, even where the encoder cannot read it.
_LEAST_IF_EXACT = 0.5
# The share of a piece's match that exact words decide. It is larger for a word that the
# encoder can only spell out, such as an id or a word in a script that it was not trained on.
_EXACT_SHARE, _EXACT_SHARE_IF_SPELLED = 0.1, 0.5
_LETTERS_PER_SPELLED_TOKEN = 1.7
# With an encoder that gives no tokens, the sentence's similarity stands in for each piece's.
_SENTENCE_SHARE = 0.4


@dataclass(frozen=True, slots=True)
class Matches:
    pieces: Floats  # a row for each piece and a column for each passage
    exact: Floats  # the same shape: the share of the piece's terms that the passage holds
    cosine: Floats  # of the sentence vectors, on the default encoder's scale; 0 where there is none
    encoded: NDArray[np.bool_]
    spoken_by: NDArray[np.bool_]  # a row for each speaker that the question names


def match(query: Query, candidates: Candidates) -> Matches:
    held = _held(candidates, [*query.terms, *query.speakers], query.aliases)
    exact = query.term_shares @ held[: len(query.terms)].astype(np.float32)
    spoken_by = held[len(query.terms) :]
    pieces = UNRELATED + (IDENTICAL - UNRELATED) * exact
    cosine = np.zeros(len(candidates), np.float32)
    encoded = np.zeros(len(candidates), bool)
    if query.encoded is not None:
        encoded = candidates.encoded
        if candidates.vectors.size:
            raw = np.vecdot(candidates.vectors, query.encoded.vector)
            cosine = query.encoded.scale.sentences(raw) * encoded
        tokens = list(filter(None, candidates.tokens))
        if tokens and query.encoded.tokens is not None:
            is_all = len(tokens) == len(candidates)
            with_tokens = slice(None) if is_all else list(map(bool, candidates.tokens))
            meaning, trust = _late_interaction(query, query.encoded, tokens)
            pieces[:, with_tokens] += trust[:, None] * (meaning - pieces[:, with_tokens])
        elif encoded.any():
            meaning = _rescaled(cosine[encoded])
            pieces[:, encoded] += _SENTENCE_SHARE * (meaning - pieces[:, encoded])
    pieces = np.maximum(pieces, _LEAST_IF_EXACT * exact - (exact == 0))
    # People do not say their own name, so speaking counts as holding it.
    for row, piece in enumerate(query.question.searched if query.speakers else ()):
        for word in piece:
            if (term := words.speaker_term(word.text)) in query.speakers and len(piece) == 1:
                pieces[row, spoken_by[query.speakers.index(term)]] = IDENTICAL
    return Matches(pieces.astype(np.float32), exact, cosine, encoded, spoken_by)


def _held(
    candidates: Candidates, terms: Sequence[int], aliases: Mapping[int, int]
) -> NDArray[np.bool_]:
    """A row for each term: which passages hold it, in any spelling."""
    held = candidates.holding([*terms, *aliases])
    for row, term in enumerate(aliases.values(), len(terms)):
        held[terms.index(term)] |= held[row]
    return held[: len(terms)]


def _rescaled(cosines: Floats) -> Floats:
    """Put cosines on the scale of matches by their spread, since models differ in their level."""
    spread = max(float(cosines.std()), 0.03)
    rescaled: Floats = UNRELATED + 0.1 + 0.08 * (cosines - cosines.mean()) / spread
    return rescaled


def _late_interaction(
    query: Query, encoded: EncodedQuestion, tokens: list[bytes]
) -> tuple[Floats, Floats]:
    """Each piece's match by meaning in each of these passages, and how far to trust it."""
    assert encoded.tokens is not None
    pieces = query.question.pieces
    used = [place for place, count in enumerate(encoded.letters) if count]
    read, token_counts = [0] * len(pieces), [0] * len(pieces)
    for place in used:
        read[encoded.pieces[place]] += encoded.letters[place]
        token_counts[encoded.pieces[place]] += 1
    shares = np.zeros((len(pieces), len(used)), np.float32)
    for column, place in enumerate(used):
        shares[encoded.pieces[place], column] = encoded.letters[place] / read[encoded.pieces[place]]
    best = _best_similarities(encoded.tokens.take(used, axis=0), tokens, len(encoded.vector))
    trust = list(map(_trust, pieces, read, token_counts))
    return shares @ encoded.scale.tokens(best), np.array(trust, np.float32)


def _trust(piece: Piece, letters_read: int, tokens: int) -> float:
    is_spelled = tokens > 1 and letters_read < _LETTERS_PER_SPELLED_TOKEN * tokens
    known = min(letters_read / max(sum(map(str.isalnum, piece.text)), 1), 1)
    return known * (1 - (_EXACT_SHARE_IF_SPELLED if is_spelled else _EXACT_SHARE))


def _best_similarities(asked: Bits, passages: list[bytes], dimensions: int) -> Floats:
    """For each token of the question, its best match in each passage, from -1 to 1."""
    width = asked.shape[1]
    stored = np.frombuffer(b"".join(passages), np.uint64).reshape(-1, width).T.copy()
    sizes = np.fromiter(map(len, passages), np.intp, len(passages))
    starts = (sizes.cumsum() - sizes) // (8 * width)
    differing = np.empty((len(asked), stored.shape[1]), np.uint16)
    counts = np.empty(stored.shape, np.uint8)
    # Each step takes the last token out of `stored` and puts the next in. Working in place keeps
    # it all in the processor's cache.
    steps = asked.copy()
    steps[1:] ^= asked[:-1]
    for step, row in zip(steps[:, :, None], differing, strict=True):
        stored ^= step
        np.add.reduce(np.bitwise_count(stored, out=counts), axis=0, dtype=np.uint16, out=row)
    least = np.minimum.reduceat(differing, starts, axis=1)
    return 1 - least.astype(np.float32) * np.float32(2 / dimensions)
