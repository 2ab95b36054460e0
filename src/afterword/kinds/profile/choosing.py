"""Chooses the entries of a profile that bear on a request."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import tzinfo
from itertools import zip_longest

from afterword.base.paths import Labels
from afterword.kinds.profile import indexing, topics
from afterword.kinds.profile.entry import Entry, claim_of, repeats, telling_terms
from afterword.kinds.profile.topics import CORE_TOPICS, FEW_VALUED, LIMITS, TASTES
from afterword.reader.labels import Side
from afterword.recall import hits
from afterword.records import Hit

# A side bears on a request from the first chance. For a limit, the second is enough.
_BEARS, _MAY_BEAR, _LEADING = 0.35, 0.15, 0.6
_LEAST_FIT = 0.1
# The chances that a statement lasts from which it is sent, and from which it comes first.
_WORTH_SENDING, _SURE = 0.45, 0.9
# How many entries a side gives: one of which a person has few, any other, and a taste.
_OF_FEW, _OF_MANY, _OF_TASTE = 3, 6, 40
_NEAREST = 30
# Basics such as a home are asked for by their side, so they must be this much nearer.
_BY_SIDE_INSTEAD = 0.15
# An entry's nearness to a request is its likeness, with a little for each rare word of both.
_WORD_WEIGHT, _WITH_NO_VECTOR = 0.1, 0.25
# On a side such as food, an entry that is less near than the first is about something else. Past
# the best few, it needs a share of the best one's nearness.
_ON_SUBJECT, _NEAR, _SHARE_OF_BEST = 0.05, 0.25, 0.35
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


def always(entries: Iterable[Entry]) -> list[Entry]:
    """Return what goes with every request: marked facts, and then the newest standing orders."""
    found = (one for one in entries if one.is_always_sent)
    return sorted(found, key=lambda one: (not one.is_marked, -one.at.timestamp()))


def nearness(
    entries: Iterable[Entry], asked: set[int], likeness: Mapping[Entry, float]
) -> dict[Entry, float]:
    """Say how near each entry is to a request with these terms."""
    near = {one: likeness.get(one, 0) for one in entries}
    shared = {one: asked & one.terms for one in near if not asked.isdisjoint(one.terms)}
    uses = Counter(term for terms in shared.values() for term in terms)
    for one, terms in shared.items():
        rarity = min(sum(uses[term] ** -0.5 for term in terms), 2)
        near[one] += _WORD_WEIGHT * rarity if one in likeness else _WITH_NO_VECTOR * len(terms)
    return near


def limits(near: Mapping[Entry, float], sides: Mapping[Side, float]) -> list[Entry]:
    """Return every allergy, diet, medicine and injury that a request may bear on."""
    wanted: dict[Side, float] = {one: sides[one] for one in LIMITS if sides[one] >= _MAY_BEAR}
    # Coeliac disease is a condition first, and a diet second.
    fits = {one: topics.fit(wanted, one.chances) for one in near if wanted and one.is_limit}
    likely = (one for one in fits if one.confidence >= indexing.WORTH_A_WARNING)
    found = [one for one in likely if fits[one] >= _LEAST_FIT]
    return sorted(found, key=lambda one: -fits[one] * one.confidence - near[one])


def bearing(near: Mapping[Entry, float], sides: Mapping[Side, float], least: float) -> list[Entry]:
    """Return the best of each side that a request bears on, in turns with the nearest entries.

    An entry on no such side must be at `least` this near.
    """
    # A doubtful remark is worth its line if it is near the request, and is quoted with its setting.
    sure = [
        one
        for one in near
        if one.topic != indexing.NEWS
        # An organisation's office is no customer's home, unless a key says what the fact is.
        and not (one.is_shared and one.fact and not one.fact.key and near[one] < _NEAR)
        and (one.confidence >= _WORTH_SENDING or (near[one] >= _NEAR and not one.setting))
    ]

    def worth(entry: Entry) -> float:
        return near[entry] - 0.1 * (1 - entry.confidence)

    def is_basic(entry: Entry) -> bool:
        return entry.sides <= {*FEW_VALUED, "devices", "people", "children"} - {"diet"}

    lists = []
    for side in sorted((one for one in sides if sides[one] >= _BEARS), key=lambda one: -sides[one]):
        on_side = [one for one in sure if side in one.sides]
        if side != "people":
            on_side = [one for one in on_side if one.topic != indexing.OTHER]
        if side in FEW_VALUED:
            on_side = [one for one in on_side if one.confidence * one.chances[side] >= _BEARS]
            newest = sorted(on_side, key=lambda one: (one.is_listed, one.at), reverse=True)[:2]
            best = sorted(on_side, key=worth, reverse=True)
            lists.append(list(dict.fromkeys([*newest, *best]))[:_OF_FEW])
        else:
            is_asked = side in TASTES and sides[side] >= _LEADING
            best = sorted(on_side, key=worth, reverse=True)[: _OF_TASTE if is_asked else _OF_MANY]
            few = [
                one
                for one in best[:_OF_MANY]
                if near[one] >= _ON_SUBJECT or (one is best[0] and one.is_listed)
            ]
            bar = _SHARE_OF_BEST * max(near[best[0]], _NEAR) if best else 0
            lists.append([*few, *(one for one in best[_OF_MANY:] if near[one] >= bar)])
    close = (one for one in sure if near[one] >= least)
    nearest = (one for one in close if worth(one) >= least + _BY_SIDE_INSTEAD * is_basic(one))
    lists.append(sorted(nearest, key=worth, reverse=True)[:_NEAREST])
    # After each side's best few, the nearest come first, whatever their side.
    first = (one for turn in zip_longest(*(some[:2] for some in lists)) for one in turn if one)
    rest = sorted((one for some in lists for one in some[2:]), key=worth, reverse=True)
    return list(dict.fromkeys([*first, *rest]))


def in_general(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield the listed entries: the newest on each topic of the core, and then the surest."""
    listed = sorted((one for one in entries if one.is_listed), key=lambda one: one.at, reverse=True)
    listed.sort(key=lambda one: one.confidence < _SURE)
    core = ([one for one in listed if one.topic == topic] for topic in CORE_TOPICS)
    yield from (
        one for one in listed if one.is_marked or not one.sides.isdisjoint(("allergy", "name"))
    )
    yield from (one for turn in zip_longest(*core) for one in turn if one)
    rest = (one for one in listed if not one.is_core)
    yield from sorted(rest, key=lambda one: (not one.fact, -round(one.confidence, 1)))


class Repeats:
    """Knows the entries that a prompt has, so that nothing is said again."""

    def __init__(self) -> None:
        self._by_term: dict[int, list[Entry]] = defaultdict(list)

    def add(self, entry: Entry) -> None:
        for term in entry.terms or (0,):
            self._by_term[term].append(entry)

    def has(self, entry: Entry) -> bool:
        return any(
            (one.speaker == entry.speaker or one.fact or entry.fact)
            and (one.valid_from, one.valid_until) == (entry.valid_from, entry.valid_until)
            and (
                one.text == entry.text
                or (one.terms & entry.terms and repeats(entry.claim, one.claim))
            )
            for one in self._with_all_of(entry.claim.terms or entry.terms or {0})
        )

    def says(self, text: str, speaker: str | None) -> bool:
        """Whether a short text has no word to add to one lasting entry."""
        if len(text) > _LONGEST_REPEAT or not (terms := telling_terms(text)):
            return False
        return any(
            terms <= one.terms
            and (one.speaker == speaker or one.fact)
            and not (one.valid_from or one.valid_until)
            and repeats(claim_of(text), one.claim)
            for one in self._with_all_of(terms)
        )

    def _with_all_of(self, terms: Iterable[int]) -> list[Entry]:
        """Return the entries that may have all of these terms, since they have the rarest."""
        return min((self._by_term.get(term, []) for term in terms), key=len)
