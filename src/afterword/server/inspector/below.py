"""The scope that a page is about, and what it and the scopes below it hold."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any

from fastapi import Depends

from afterword import NotFoundError, Scope
from afterword.api import inspection
from afterword.api.access import Access, Level
from afterword.base import paths
from afterword.base.paths import Labels
from afterword.server.inspector.extension import EXTENSIONS, Extension
from afterword.server.models import Caller, ScopePath

_MOST_COMPARED = 2_000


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


def _existing(level: Level) -> Any:
    def checked(caller: Caller, scope: ScopePath = None) -> Scope:
        found = caller.scope(scope, level)
        # A mistyped name would look real, and an old tab would bring back an erased scope.
        if found.labels == caller.labels or caller.scopes_within(found.path, limit=1):
            return found
        known = [one.path for one in caller.scopes_within(None, limit=_MOST_COMPARED)]
        near = get_close_matches(found.path[:200], known, 1)
        advice = f" Did you mean '{near[0]}'?" if near else ""
        raise NotFoundError(
            f"Nothing is stored under {paths.describe(found.labels)}. "
            f"Its name is mistyped, or it was erased.{advice}"
        )

    return Depends(checked)


Reading = Annotated[Scope, _existing("read")]
Writing = Annotated[Scope, _existing("write")]
Erasing = Annotated[Scope, _existing("erase")]
