"""Finds the later message or fact that gives another value for the same thing.

Nothing is hidden on these grounds, so a wrong guess costs only a place in the result.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from afterword.base.language.claims import Comparer
from afterword.base.language.tokens import remembering
from afterword.base.language.values import CHANGE_TERMS, Value, values
from afterword.models.encoder import Floats
from afterword.recall.candidates import Candidates, Rows
from afterword.recall.matching import Matches
from afterword.recall.question import Query
from afterword.recall.said import Said
from afterword.storage.addresses import VOICE_CODES

# An earlier row, a later one worth reading, and whether that is its speaker's next turn.
Pair = tuple[int, int, bool]

_DIGIT = re.compile(r"\d")
_FIRST_PERSON = re.compile(r"\b(?:i|my|we|our)\b", re.I)
# The likeness from which two passages are read: if the later has a word of change, and if not.
_ALIKE_WITH_CHANGE, _ALIKE = 0.3, 0.6
# Reading is the slow part, so only this many pairs are read, and only that many for one message.
_MOST_PAIRS, _MOST_PAIRS_EACH = 16, 4
# A passage of up to this many words is likely to be about one matter.
_BRIEF_WORDS = 25
_REMEMBERED_PAIRS = 8_192
# By their vectors, two facts are on one matter if their cosine reaches the first figure and the
# newer is at least the second as close to the question as the older.
_SAME_MATTER, _NEARLY_AS_CLOSE = 0.4, 0.85
# By their words, if one could replace the other. That is slower, so only the best are compared.
_CONTENDERS, _COMPARED_BY_WORDS = 24, 3
_LONGEST_COMPARED = 300
# How far from another a memory is put, to stand just before or after it.
MARGIN = 0.01


def confirmed(
    query: Query, candidates: Candidates, pairs: Sequence[Pair], said: Mapping[int, Said]
) -> list[tuple[int, int, bool]]:
    """The pairs whose texts show an update, oldest first. `said` has their messages by serial.

    With the two rows comes whether the later plainly takes the earlier one's place, and so is the
    one to send if only one fits.
    """
    serials = candidates.serials.tolist()
    at, length = (candidates.columns[name].tolist() for name in ("at", "length"))
    views = {row: said[serials[row]].view for pair in pairs for row in pair[:2]}
    texts = {row: view.text[candidates.span(row)] for row, view in views.items()}
    # A question that gives a number, such as "order 4471", asks for the messages that hold it.
    wants_latest = not query.question.looks_back and not any(
        _DIGIT.search(piece.text) for piece in query.question.pieces
    )
    found = []
    for earlier, later, follows in sorted(pairs, key=lambda one: (at[one[1]], one[1])):
        before, after = texts[earlier], texts[later]
        if views[earlier].name != views[later].name and _FIRST_PERSON.search(before):
            continue
        is_brief = max(length[earlier], length[later]) <= _BRIEF_WORDS
        if verdicts := set(_verdicts(before, after, query, follows=follows, is_brief=is_brief)):
            found.append((earlier, later, True in verdicts))
            wants_latest = wants_latest and not _names_the_earlier(before, after, query)
    return [(earlier, later, is_plain and wants_latest) for earlier, later, is_plain in found]


def _names_the_earlier(before: str, after: str, query: Query) -> bool:
    """Whether a question names the very value that differs, as in "Did I book Lisbon?"."""
    olds, news = values(before), values(after)
    repeated = {one.digest for one in olds} & {one.digest for one in news}
    for sort in {one.sort for one in news if one.digest not in repeated}:
        gone = {one.terms for one in olds if one.sort == sort and one.digest not in repeated}
        gone.discard(frozenset())
        # In "Tom lives in Rome", a question that names only Tom asks for the other name.
        if gone and all(not terms.isdisjoint(query.terms) for terms in gone):
            return True
    return False


def likely_pairs(query: Query, candidates: Candidates, sent: Rows, others: Rows) -> list[Pair]:
    """The rows among `others` that may update one of the rows `sent`."""
    columns, serial = candidates.columns, candidates.serials
    at, voice = columns["at"], columns["voice"]
    # An assistant's long answers are full of numbers that update nothing.
    is_brief = (columns["length"] <= _BRIEF_WORDS) & (columns["start"] == 0)
    may_tell = is_brief | (voice == VOICE_CODES["user"])
    sent, others = sent[may_tell[sent]], others[may_tell[others]]
    if not len(sent):
        return []
    # In these matrices a row is the earlier message and a column the later.
    steps, wait = serial[others] - serial[sent][:, None], at[others] - at[sent][:, None]
    is_later = (np.where(wait, wait, steps) > 0) & (voice[sent][:, None] == voice[others])
    follows = (steps > 0) & (steps <= 2)
    likeness = candidates.likeness(others, sent).T
    held = candidates.holding([*query.terms, *CHANGE_TERMS])
    asked, changes = held[: len(query.terms)], held[len(query.terms) :].max(axis=0)[others]
    shares_word = asked.take(sent, axis=1).T @ asked.take(others, axis=1)
    is_near = (likeness >= _ALIKE_WITH_CHANGE) | shares_word | follows
    olds, news = (is_later & ((likeness >= _ALIKE) | (changes & is_near))).nonzero()
    follows = follows[olds, news]
    order = np.lexsort((-(likeness[olds, news] + changes[news] + follows / 4), olds))
    olds, news, follows = olds[order], news[order], follows[order]
    is_kept = np.arange(len(olds)) - olds.searchsorted(olds) < _MOST_PAIRS_EACH
    kept = (one[is_kept][:_MOST_PAIRS].tolist() for one in (sent[olds], others[news], follows))
    return list(zip(*kept, strict=True))


def _verdicts(
    before: str, after: str, query: Query, *, follows: bool, is_brief: bool
) -> Iterator[bool]:
    """For each value that the later passage may replace: whether it plainly does."""
    if not (news := values(after)):
        return
    olds = values(before)
    repeated = {one.digest for one in olds} & {one.digest for one in news}
    for old, new in product(olds, news):
        # "Up from 900 to 950" repeats the old value, and "900, and 50 for parking" keeps it.
        is_kept = old.digest in repeated and not new.is_changed
        if old.sort != new.sort or new.digest in repeated or is_kept:
            continue
        shared, asked = old.matter & new.matter, old.matter & query.terms.keys()
        if shared and old.matter == new.matter:
            yield True
        elif new.is_changed and follows and is_brief and len(new.matter - old.matter) <= 1:
            # "Actually, make that four" names no matter, so it is about what was just said.
            yield True
        elif shared and _is_same_matter(old, new, query, is_brief=is_brief):
            is_asked = bool(asked & shared) and (is_brief or asked <= shared)
            yield new.is_changed and old.sort != "name" and is_asked
    if is_brief and _may_replace((before, after)):
        yield True


@partial(remembering, most=_REMEMBERED_PAIRS)
def _may_replace(pair: tuple[str, str]) -> bool:
    before, after = pair
    return Comparer().may_replace(before, after, after)


def _is_same_matter(old: Value, new: Value, query: Query, *, is_brief: bool) -> bool:
    """The words around two values overlap. A word of change or brevity lowers the bar."""
    shared = old.matter & new.matter
    overlap = len(shared) / min(len(old.matter), len(new.matter))
    asked = sum(query.terms.get(term, 0) for term in shared) / (sum(query.terms.values()) or 1)
    if old.sort == "name" and not (is_brief and new.is_changed):
        return False
    allowance = 0.2 * new.is_changed + 0.3 * is_brief
    return max(overlap, asked) >= 0.75 - allowance


def lift_newer_facts(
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
            above = lifted[rows[outranks[place]]].max() + MARGIN
            lifted[rows[place]] = max(lifted[rows[place]], above)
    return lifted - scores


def _alike(candidates: Candidates, matches: Matches, rows: Rows) -> NDArray[np.bool_]:
    if not len(rows) or not matches.encoded[rows].all():
        return np.zeros((len(rows), len(rows)), bool)
    vectors = candidates.vectors[rows]
    cosine, exact = matches.cosine[rows], matches.exact[:, rows]
    # A word of the question that only the older holds may be the very thing asked for.
    lacks_a_word = (exact[:, None, :] > exact[:, :, None]).any(axis=0)
    is_close = cosine[:, None] >= _NEARLY_AS_CLOSE * cosine
    alike: NDArray[np.bool_] = (vectors @ vectors.T >= _SAME_MATTER) & is_close & ~lacks_a_word
    return alike
