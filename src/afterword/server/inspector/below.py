"""What the scopes at and below a page's scope hold, and what waits in them for a person."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from afterword import Scope
from afterword.api import inspection
from afterword.api.access import Access
from afterword.base import paths
from afterword.base.paths import Labels
from afterword.server.inspector.extension import EXTENSIONS, Extension


@dataclass(frozen=True, slots=True)
class Waiting:
    labels: Labels
    proposals: int
    outdated: int
    jobs: int
    others: list[tuple[Extension, int]]


def holding(scope: Scope, what: str) -> list[tuple[Labels, int]]:
    """List the scopes below that have any of something, such as "facts", with how many."""
    found = inspection.counts_within(scope, what).items()
    return [(labels, count) for labels, count in found if labels != scope.labels]


def waiting(caller: Access, scope: Scope) -> Iterator[Waiting]:
    """Yield each scope at or below this one in which something waits, parents first."""
    facts, rules, linked, jobs = (
        Counter(inspection.counts_within(scope, what))
        for what in ("proposed facts", "proposed rules", "linked facts", "troubled jobs")
    )
    homes = [(one, set(one.scopes_within(scope))) for one in EXTENSIONS]
    for labels in sorted({*facts, *rules, *linked, *jobs}.union(*(some for _, some in homes))):
        inner = caller.scope(paths.to_path(labels), "read")
        # A link stays in its row after it has ceased to matter, so only its scope can count them.
        outdated = len(inspection.open_links(inner)) if labels in linked else 0
        counted = ((one, one.count_waiting(inner)) for one, some in homes if labels in some)
        others = [(one, count) for one, count in counted if count]
        if any(counts := (facts[labels] + rules[labels], outdated, jobs[labels])) or others:
            yield Waiting(labels, *counts, others)
