"""Of two facts on one matter that were both kept, the newer ranks first."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from afterword.base.language.claims import Comparer
from afterword.models.encoder import Floats
from afterword.recall.candidates import Candidates
from afterword.recall.matching import Matches

# By their vectors, two facts are on one matter if their cosine reaches the first figure and the
# newer is at least the second as close to the question as the older.
_SAME_MATTER, _NEARLY_AS_CLOSE = 0.4, 0.85
# By their words, if one could replace the other. That is slower, so only the best are compared.
_CONTENDERS, _COMPARED_BY_WORDS = 24, 3
_LONGEST_COMPARED = 300
_MARGIN = 0.01


def lift(
    candidates: Candidates, matches: Matches, scores: Floats, facts: Mapping[int, str]
) -> Floats:
    """What to add to each score, to put a newer fact just above an older one."""
    if len(facts) < 2:
        return np.zeros(len(scores), np.float32)
    serials = candidates.serials
    rows = np.flatnonzero(np.isin(serials, list(facts)))
    rows = rows[np.argsort(-scores[rows])[:_CONTENDERS]]
    at, texts = candidates.columns["at"][rows], [facts[serial] for serial in serials[rows].tolist()]
    # In these matrices a row is the newer fact and a column the older.
    later = at[:, None] > at
    outranks = later & _alike(candidates, matches, rows)
    comparer = Comparer()
    for new, old in np.argwhere((later & ~outranks)[:, :_COMPARED_BY_WORDS]).tolist():
        if new > old and max(len(texts[new]), len(texts[old])) <= _LONGEST_COMPARED:
            outranks[new, old] = comparer.may_replace(texts[old], texts[new], texts[new])
    lifted = scores.copy()
    for place in np.argsort(at):
        if outranks[place].any():
            lifted[rows[place]] = max(
                lifted[rows[place]], lifted[rows[outranks[place]]].max() + _MARGIN
            )
    return lifted - scores


def _alike(candidates: Candidates, matches: Matches, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
    if not len(rows) or not matches.encoded[rows].all():
        return np.zeros((len(rows), len(rows)), bool)
    vectors = candidates.vectors[rows]
    cosine, exact = matches.cosine[rows], matches.exact[:, rows]
    # A word of the question that only the older holds may be the very thing asked for.
    lacks_a_word = (exact[:, None, :] > exact[:, :, None]).any(axis=0)
    is_close = cosine[:, None] >= _NEARLY_AS_CLOSE * cosine
    alike: NDArray[np.bool_] = (vectors @ vectors.T >= _SAME_MATTER) & is_close & ~lacks_a_word
    return alike
