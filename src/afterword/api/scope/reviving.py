"""Finds what would hold again if the memory that replaced it were gone."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from afterword.base import validation
from afterword.kinds.episodes import recording
from afterword.recall.fact_status import StatusResolver, relatives
from afterword.records import Episode, Reference, as_text
from afterword.storage.tables import facts

if TYPE_CHECKING:
    from afterword.api.scope import Scope


def overruled(every: Sequence[Episode]) -> dict[str, str]:
    """Map the id of each episode that another one corrects to that one's id.

    `every` is a set's episodes in the order of `Episodes.all`.
    """
    in_use = [(recording.digest(one.input), one) for one in every if not one.retired]
    best: dict[bytes, Episode] = {}
    for input, one in in_use:
        rival = best.setdefault(input, one)
        if rival.scope == one.scope and one.at.timestamp() >= rival.at.timestamp():
            best[input] = one
    return {one.id: best[input].id for input, one in in_use if best[input] is not one}


def revived(scope: "Scope", gone: Collection[Reference], entry: str | None = None) -> list[str]:
    """List what would hold again without `gone` or a profile's `entry`, which had replaced it."""
    ids = {one.id for one in gone if one.kind != "message"} | set(filter(None, [entry]))
    found = _facts(scope, ids)
    if entry or any(one.kind in ("message", "fact") for one in gone):
        found += _statements(scope, ids, {(one.thread, one.id) for one in gone})
    for name in scope.episode_names() if any(one.kind == "episode" for one in gone) else ():
        every = scope.episodes(name).all()
        before, rest = _in_use(every), _in_use([one for one in every if one.id not in ids])
        found += [_described(one) for one in rest if one not in before]
    return found


def holding(scope: "Scope") -> list[str]:
    """List the facts, statements and episodes that hold now, worded as `revived` words them."""
    cases = (one for name in scope.episode_names() for one in _in_use(scope.episodes(name).all()))
    return [*(one.text for one in (*scope.facts(), *scope.profile())), *map(_described, cases)]


def _facts(scope: "Scope", ids: Collection[str]) -> list[str]:
    with scope._scope.reading() as transaction:
        now = validation.moment_or_now(None, transaction.zone)
        rivals = relatives(transaction, facts.in_groups(transaction, "id", ids))
        before, after = (StatusResolver(transaction, rivals, now, without) for without in ((), ids))
        return [
            row.text
            for source, row in rivals
            if before.fact(source, row).status != "current" == after.fact(source, row).status
        ]


def _statements(
    scope: "Scope", ids: Collection[str], messages: Collection[tuple[str | None, str]]
) -> list[str]:
    found = []
    for entry in scope.profile():
        staying = (
            one
            for one in (entry, *entry.history)
            if one.id not in ids
            and (one.kind == "fact" or not (at := one.source) or (at.thread, at.id) not in messages)
        )
        if (next_one := next(staying, entry)) is not entry:
            found.append(next_one.text)
    return found


def _in_use(every: list[Episode]) -> list[Episode]:
    corrected = overruled(every)
    return [one for one in every if not one.retired and one.id not in corrected]


def _described(episode: Episode) -> str:
    return f"{as_text(episode.output)}, for: {as_text(episode.input)}"
