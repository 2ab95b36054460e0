"""The rows of episodes."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from afterword.base.paths import Labels
from afterword.storage.addresses import is_within
from afterword.storage.columns import among
from afterword.storage.rows import EpisodeRow, select_for
from afterword.storage.schema import episodes, scopes
from afterword.storage.tables.scopes import in_scope, within
from afterword.storage.transaction import Transaction, own

_EPISODES = select_for(EpisodeRow, episodes).where(own(episodes))


class Attempt(NamedTuple):
    """An episode of any scope, as a lesson counts it."""

    path: str
    id: str
    digest: bytes
    stored_at: datetime
    metadata: str | None
    body: str


def attempts(
    transaction: Transaction, name: str, team: str | None, digest: bytes | None, most: int
) -> list[Attempt]:
    """Return a set's latest episodes: those that are shared in a team, or else the scope's own."""
    found = select_for(Attempt, episodes, path=scopes.c.path).join_from(
        episodes, scopes, in_scope(episodes)
    )
    found = found.where(own(episodes) if team is None else episodes.c.team == team)
    found = found.where(episodes.c.name == name, ~episodes.c.retired, ~scopes.c.erasing)
    found = found if digest is None else found.where(episodes.c.digest == digest)
    return transaction.rows(Attempt, found.order_by(episodes.c.stored_at.desc()).limit(most))


def teams_within(connection: Connection, labels: Labels) -> Sequence[str]:
    """Return the paths of the teams that a scope and its descendants have shared lessons in."""
    found = select(episodes.c.team).join_from(scopes, episodes, in_scope(episodes))
    found = found.where(within(labels), episodes.c.team.is_not(None))
    return connection.scalars(found.distinct()).all()


def by_id(transaction: Transaction, id: str) -> EpisodeRow | None:
    return transaction.row(EpisodeRow, _EPISODES.where(episodes.c.id == id))


def by_serials(transaction: Transaction, serials: Iterable[int]) -> list[EpisodeRow]:
    return transaction.rows(EpisodeRow, _EPISODES.where(among(episodes.c.serial, serials)))


def with_inputs(transaction: Transaction, name: str, digests: Iterable[bytes]) -> list[EpisodeRow]:
    same = _EPISODES.where(episodes.c.digest.in_(list(digests)), episodes.c.name == name)
    return transaction.rows(EpisodeRow, same.where(~episodes.c.retired))


def newest(transaction: Transaction, name: str, most: int | None) -> list[EpisodeRow]:
    named = _EPISODES.where(episodes.c.name == name)
    return transaction.rows(EpisodeRow, named.order_by(episodes.c.serial).limit(most))


def in_order(transaction: Transaction, after: int = 0) -> Iterator[EpisodeRow]:
    oldest = _EPISODES.order_by(episodes.c.serial.desc()).limit(500)
    while page := transaction.rows(EpisodeRow, oldest.where(episodes.c.serial < after)):
        yield from page
        after = page[-1].serial


def names(transaction: Transaction) -> Sequence[str]:
    return transaction.run(select(episodes.c.name).where(own(episodes)).distinct()).scalars().all()


def made_from(transaction: Transaction, stretches: Sequence[Sequence[int]]) -> list[EpisodeRow]:
    rows = transaction.rows(EpisodeRow, _EPISODES.where(episodes.c.sources.is_not(None)))
    cited = ((row, json.loads(row.sources or "[]")) for row in rows)
    return [row for row, serials in cited if any(is_within(one, stretches) for one in serials)]


def add(transaction: Transaction, row: Mapping[str, Any]) -> None:
    transaction.insert(episodes, [row])
    transaction.state.episode_changes += 1


def set_retired(transaction: Transaction, serial: int, retired: bool) -> None:
    change(transaction, serial, retired=retired)


def change(transaction: Transaction, serial: int, **values: Any) -> None:
    transaction.update(episodes, values, episodes.c.serial == serial)
    transaction.state.episode_changes += 1


def remove(transaction: Transaction, serial: int) -> None:
    transaction.delete(episodes, episodes.c.serial == serial)
    transaction.state.episode_changes += 1
