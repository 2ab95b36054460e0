"""Keeps each set's classifier between calls, and teaches it new episodes without fitting anew."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cachetools import LRUCache

from afterword.core import ScopeHandle
from afterword.kinds.episodes import features, recording
from afterword.kinds.episodes.classifier import Classifier
from afterword.kinds.episodes.features import Features
from afterword.kinds.episodes.recording import Found
from afterword.storage.tables import episodes
from afterword.storage.transaction import ScopeKey, Transaction

# Training time is cubic in the number of episodes, so only the latest are used.
_MOST_LEARNED = 1_500
# Words keep their weights until the next fit. That comes once the set has changed by this share,
# or at every change while the set is so small that a fit is quick.
_DRIFT, _SMALL = 0.1, 100
CACHE_BYTES = 256 * 2**20


class _Seen(NamedTuple):
    """How far a scope had got when a classifier last looked."""

    key: ScopeKey
    epoch: int
    episode_changes: int
    last_serial: int
    unencoded: int


@dataclass(frozen=True, slots=True)
class _Fitted:
    classifier: Classifier
    # The digest of each input that it knows, in its order.
    digests: Sequence[bytes]
    seen: Sequence[_Seen]
    changes_left: float


# A classifier that is larger than the whole cache is kept too, alone.
_cache = LRUCache[object, _Fitted](
    CACHE_BYTES, lambda one: min(one.classifier.size_in_bytes, CACHE_BYTES)
)
_lock = threading.Lock()


def label_of(body: str) -> str:
    return json.dumps(json.loads(body)["output"], sort_keys=True)


def with_inputs(sources: list[Transaction], name: str, digests: set[bytes]) -> dict[bytes, Found]:
    return recording.latest_per_input(
        (one, row) for one in sources for row in episodes.with_inputs(one, name, digests)
    )


def classifier(
    scope: ScopeHandle, sources: list[Transaction], name: str, *, with_vectors: bool
) -> Classifier | None:
    """Return the classifier of a set as these scopes hold it now, or None if the set is empty."""
    key = (scope.core.database.name, scope.labels, scope.also, name, with_vectors)
    seen = [
        _Seen(one.key, s.epoch, s.episode_changes, s.last_serial, s.unencoded)
        for one in sources
        for s in [one.state]
    ]
    for source in sources if with_vectors else ():
        scope.core.encoding.check(source)
    with _lock:
        earlier = _cache.get(key)
    fitted = earlier and _caught_up(earlier, sources, seen, name, with_vectors)
    fitted = fitted or _fit(sources, seen, name, with_vectors)
    with _lock:
        # All that was kept of a removed set goes.
        _cache.pop(key, None)
        if fitted:
            _cache[key] = fitted
    return fitted.classifier if fitted else None


def _features(found: Sequence[Found], name: str, with_vectors: bool) -> list[Features]:
    known = features.of_episodes(found, name)
    return known if with_vectors else [replace(one, vector=None) for one in known]


def _fit(
    sources: list[Transaction], seen: list[_Seen], name: str, with_vectors: bool
) -> _Fitted | None:
    rows = ((one, row) for one in sources for row in episodes.newest(one, name, _MOST_LEARNED))
    if not (found := list(recording.latest_per_input(rows).values())[:_MOST_LEARNED]):
        return None
    labels = [label_of(row.body) for _, row in found]
    made = Classifier.fit(_features(found, name, with_vectors), labels)
    changes = _DRIFT * len(found) if len(found) > _SMALL else 0
    return _Fitted(made, [row.digest for _, row in found], seen, changes)


def _caught_up(
    fitted: _Fitted, sources: list[Transaction], seen: list[_Seen], name: str, with_vectors: bool
) -> _Fitted | None:
    """Add the episodes that came since. Return None if anything else has changed them."""
    if [one[:2] for one in seen] != [one[:2] for one in fitted.seen]:
        return None
    lacks_vectors = with_vectors and not fitted.classifier.has_vectors
    digests: set[bytes] = set()
    for source, now, then in zip(sources, seen, fitted.seen, strict=True):
        changes = now.episode_changes - then.episode_changes
        if not 0 <= changes <= _MOST_LEARNED or (lacks_vectors and now.unencoded != then.unencoded):
            return None
        rows = list(episodes.in_order(source, then.last_serial)) if changes else []
        if len(rows) != changes:
            return None  # Some were retired, restored or removed.
        digests.update(row.digest for row in rows if row.name == name)
    if not digests:
        return replace(fitted, seen=seen)
    if len(digests) > fitted.changes_left:
        return None
    found = list(with_inputs(sources, name, digests).values())
    new = _features(found, name, with_vectors) if found else []
    if fitted.classifier.has_vectors and any(one.vector is None for one in new):
        return None
    corrected = [at for at, digest in enumerate(fitted.digests) if digest in digests]
    taught = fitted.classifier.changed(corrected, new, [label_of(row.body) for _, row in found])
    kept = [one for one in fitted.digests if one not in digests]
    kept += [row.digest for _, row in found]
    return _Fitted(taught, kept, seen, fitted.changes_left - len(digests))
