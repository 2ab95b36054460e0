"""Chooses a profile's entries: the core in any case, and then what bears on the request."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import tzinfo
from itertools import islice

import numpy as np

from afterword.base.language.claims import content
from afterword.base.paths import Labels
from afterword.kinds.profile import overlap
from afterword.kinds.profile.classifier import CORE_TOPICS
from afterword.kinds.profile.entries import Entries, Entry
from afterword.models.encoder import Floats, Scale
from afterword.recall import hits
from afterword.records import Hit

# A statement is listed from the first confidence, and may be in the core from the second.
LISTED, _CORE = 0.8, 0.6
# The most entries of each topic in the core. A person has one name, but may have several allergies.
_CORE_PLACES = {
    "health": 5,
    "diet": 3,
    "order": 5,
    "name": 2,
    "home": 3,
    "work": 3,
    "household": 4,
    "situation": 2,
}
# On these topics a later statement is likely to outdate an earlier one, so it is first in line.
_NEWEST_FIRST = ("name", "home", "work", "situation")
# A move or a new job is often told in passing, and is worse to miss than to show in error. So a
# statement on these topics that names something needs less confidence, if it is the latest news.
_CHANGING, _MAY_BE_NEWS, _MOST_IN_DOUBT = ("home", "work"), 0.35, 2
_NAMES_SOMETHING = re.compile(r"[\w,] [A-ZÀ-Þ][a-zß-ÿ]")
# An entry bears on a request from this score: its likeness, with a little for each shared word.
_RELEVANT, _WORD_WEIGHT, _MOST_TRIED = 0.08, 0.05, 80
# A terse remark takes little room, and gives the classifier little to be sure of. So, from the
# first length in characters to the second, doubt costs more and more confidence is needed.
_TERSE_TO_WORDY = (50, 80)
_COST_OF_DOUBT, _WORTH_SENDING = (0.2, 0.8), (0.25, 0.5)
# In the order for room, an entry loses this much each time that its length doubles from that one.
_COST_OF_LENGTH, _SHORTEST_COUNTED = 0.08, 40
LONGEST_LINE, _LONGEST_REPEAT = 600, 120


def as_hit(entry: Entry, scope: Labels, zone: tzinfo) -> Hit:
    """An entry as a prompt shows it, which is the way that recalled memories are shown."""
    if entry.fact:
        return hits.of_fact(entry.fact, 0.0)
    return Hit(
        kind="message",
        id=entry.id,
        text=entry.text,
        at=entry.at.astimezone(zone),
        score=0.0,
        scope=scope,
        role="user",
        name=entry.speaker,
        valid_from=entry.valid_from and entry.valid_from.astimezone(zone),
        valid_until=entry.valid_until and entry.valid_until.astimezone(zone),
    )


def core_in_order(entries: Iterable[Entry], speakers: Collection[str]) -> Iterator[Entry]:
    """The candidates for the core, with each topic's best before any topic's second.

    Where several people speak, those named in `speakers` come first.
    """
    groups: dict[tuple[str, str | None], list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.is_marked:
            yield entry
        elif entry.topic in _CORE_PLACES and entry.core_confidence >= _MAY_BE_NEWS:
            groups[entry.topic, entry.speaker].append(entry)
    ranked = []
    for (topic, speaker), candidates in groups.items():
        group = _in_line(topic, candidates)
        is_other = bool(speakers) and speaker is not None and speaker not in speakers
        place = 0
        for entry in islice(_distinct(group), _CORE_PLACES[topic]):
            ranked.append(((is_other, place, CORE_TOPICS.index(entry.topic)), entry))
            # An entry that is in doubt does not put a sure one back by a round.
            place += entry.core_confidence >= _CORE
    yield from (entry for _, entry in sorted(ranked, key=lambda pair: pair[0]))


def _in_line(topic: str, candidates: Iterable[Entry]) -> list[Entry]:
    """One speaker's entries on one topic that belong in the core, in their order for its room."""
    newest = sorted(candidates, key=lambda one: (one.at, one.message or 0), reverse=True)
    sure = [one for one in newest if one.core_confidence >= _CORE]
    if topic not in _NEWEST_FIRST:
        return sorted(sure, key=lambda one: -round(one.core_confidence + bool(one.fact), 1))
    # "I work at Wise" tells more than a later "I've been in this job for years".
    sure.sort(key=lambda one: not _is_definite(one))
    if topic == "name":
        # The topic also holds a person's age, which must not take the place of their name.
        sure.sort(key=lambda one: any(map(str.isdigit, one.text)))
    if topic not in _CHANGING:
        return sure
    later = newest[: newest.index(sure[0])] if sure else newest
    news = [one for one in later if one not in sure and _is_definite(one)]
    news.sort(key=lambda one: -one.core_confidence)
    return [*news[:1], *sure[:1], *news[1:_MOST_IN_DOUBT], *sure[1:]]


def _is_definite(entry: Entry) -> bool:
    is_short = len(entry.text) <= _LONGEST_REPEAT and entry.core_confidence >= 0.9
    return bool(entry.fact or is_short or _NAMES_SOMETHING.search(entry.text))


def _distinct(entries: Iterable[Entry]) -> Iterator[Entry]:
    kept: list[Entry] = []
    for entry in entries:
        if not _is_repeat(entry, kept):
            kept.append(entry)
            yield entry


def _is_repeat(entry: Entry, others: Iterable[Entry]) -> bool:
    return any(
        (one.speaker == entry.speaker or one.fact or entry.fact)
        and (one.valid_from, one.valid_until) == (entry.valid_from, entry.valid_until)
        and (
            one.text == entry.text
            or (one.terms & entry.terms and overlap.repeats(entry.claim, one.claim))
        )
        for one in others
    )


def for_request(
    entries: Entries, eligible: Sequence[int], request: str, vector: Floats | None, scale: Scale
) -> list[Entry]:
    """Of the entries at the `eligible` places, those that bear on a request, best first."""
    asked, chosen = content(request[:2000]), [entries.all[place] for place in eligible]
    shared = np.array([len(asked & one.terms) for one in chosen], np.float32)
    confidence = np.array([one.confidence for one in chosen])
    lengths = np.array([max(len(one.text), _SHORTEST_COUNTED) for one in chosen])
    doubt = (1 - confidence) * np.interp(lengths, _TERSE_TO_WORDY, _COST_OF_DOUBT)
    doubt[confidence < np.interp(lengths, _TERSE_TO_WORDY, _WORTH_SENDING)] = np.inf
    if (likeness := entries.likeness(vector)) is None:
        scores = np.where(shared > 0, _RELEVANT + shared - doubt, -1)
    else:
        is_encoded = [one.vector is not None for one in chosen]
        scores = (
            np.where(is_encoded, scale.sentences(likeness[list(eligible)]), 0)
            + _WORD_WEIGHT * np.minimum(shared, 2)
            - doubt
        )
        # An entry that waits for the encoder can only be matched by its words.
        scores += [
            _RELEVANT * bool(count) * (one.vector is None)
            for one, count in zip(chosen, shared, strict=True)
        ]
    worth = scores - _COST_OF_LENGTH * np.log2(lengths)
    best = np.argsort(-worth, kind="stable")
    return [chosen[place] for place in best[scores[best] >= _RELEVANT][:_MOST_TRIED].tolist()]


def in_general(entries: Iterable[Entry]) -> list[Entry]:
    """The entries that are sure enough to be listed: facts, and then the surest and newest."""
    listed = (one for one in entries if one.confidence >= LISTED)
    return sorted(
        listed, key=lambda one: (not one.fact, -round(one.confidence, 1), -one.at.timestamp())
    )


class Repeats:
    """Knows the entries that a prompt has, so that nothing is said again."""

    def __init__(self) -> None:
        self._by_term: dict[int, list[Entry]] = defaultdict(list)

    def add(self, entry: Entry) -> None:
        for term in entry.terms or (0,):
            self._by_term[term].append(entry)

    def has(self, entry: Entry) -> bool:
        return _is_repeat(entry, self._with_all_of(entry.claim.terms or entry.terms or {0}))

    def says(self, text: str, speaker: str | None) -> bool:
        """Whether a short text has no word to add to one lasting entry."""
        if len(text) > _LONGEST_REPEAT or not (terms := overlap.telling_terms(text)):
            return False
        return any(
            terms <= one.terms
            and (one.speaker == speaker or one.fact)
            and not (one.valid_from or one.valid_until)
            and overlap.repeats(overlap.claim_of(text), one.claim)
            for one in self._with_all_of(terms)
        )

    def _with_all_of(self, terms: Iterable[int]) -> list[Entry]:
        """Return the entries that may have all of these terms, since they have the rarest."""
        return min((self._by_term.get(term, []) for term in terms), key=len)
