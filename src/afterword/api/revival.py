"""Works out what would hold again if some memories were taken away."""

from collections.abc import Collection

from afterword.api import inspection
from afterword.api.handles import handle_of
from afterword.api.scope import Scope
from afterword.base import validation
from afterword.recall.fact_status import StatusResolver, relatives
from afterword.records import Episode, Reference, as_text
from afterword.storage.tables import facts


def revived(scope: Scope, gone: Collection[Reference], entry: str | None = None) -> list[str]:
    """List the facts, statements and episodes that `gone`, or a profile's `entry`, had replaced."""
    ids = {one.id for one in gone if one.kind != "message"} | set(filter(None, [entry]))
    found = _facts(scope, ids)
    if entry or any(one.kind in ("message", "fact") for one in gone):
        found += _statements(scope, ids, {(one.thread, one.id) for one in gone})
    for name in scope.episode_names() if any(one.kind == "episode" for one in gone) else ():
        every = scope.episodes(name).all()
        before, rest = _in_use(every), _in_use([one for one in every if one.id not in ids])
        found += [_described(one) for one in rest if one not in before]
    return found


def holding(scope: Scope) -> list[str]:
    """List all that holds now, in the words that `revived` uses."""
    cases = (one for name in scope.episode_names() for one in _in_use(scope.episodes(name).all()))
    return [*(one.text for one in (*scope.facts(), *scope.profile())), *map(_described, cases)]


def _facts(scope: Scope, ids: Collection[str]) -> list[str]:
    with handle_of(scope).reading() as transaction:
        now = validation.moment_or_now(None, transaction.zone)
        rivals = relatives(transaction, facts.in_groups(transaction, "id", ids))
        before, after = (StatusResolver(transaction, rivals, now, without) for without in ((), ids))
        return [
            row.text
            for source, row in rivals
            if before.fact(source, row).status != "current" == after.fact(source, row).status
        ]


def _statements(
    scope: Scope, ids: Collection[str], messages: Collection[tuple[str | None, str]]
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
    overruled = inspection.overruled(every)
    return [one for one in every if not one.retired and one.id not in overruled]


def _described(episode: Episode) -> str:
    return f"{as_text(episode.output)}, for: {as_text(episode.input)}"
