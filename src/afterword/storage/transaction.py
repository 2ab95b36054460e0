"""A transaction as seen from one scope. Every statement run through it is bound to that scope."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, tzinfo
from functools import cache, lru_cache
from typing import Any, overload

from sqlalchemy import ColumnElement, Executable, Table, and_, bindparam, select
from sqlalchemy.engine import Connection, CursorResult

from afterword.base import paths, validation
from afterword.base.paths import Labels
from afterword.base.serialization import fingerprint
from afterword.errors import StorageError
from afterword.storage import epochs
from afterword.storage.columns import among
from afterword.storage.prepared import Prepared, Rows
from afterword.storage.resident.facts import KnownFacts
from afterword.storage.rows import AnyRow, every, first
from afterword.storage.schema import scopes

Statement = Prepared | Executable


@dataclass(frozen=True, slots=True)
class ScopeKey:
    labels: Labels
    path: str
    tenant: int
    number: int


@lru_cache(maxsize=4096)
def key_of(labels: Labels) -> ScopeKey:
    path = paths.to_path(labels)
    return ScopeKey(labels, path, fingerprint(paths.to_path(labels[:1])), fingerprint(path))


@dataclass(slots=True)
class ScopeState:
    """A scope's row. A writer changes it here, and it is saved at commit."""

    timezone: str | None = None
    learning: str | None = None
    life: int = field(default_factory=lambda: secrets.randbits(62))
    encoder: str | None = None
    last_thread: int = 0
    last_serial: int = 0
    version: int = 0
    removals: int = 0
    last_removed: str = "[]"
    episode_changes: int = 0
    passages: int = 0
    unencoded: int = 0
    writes: int = 0
    statement_writes: int = 0
    fact_writes: int = 0
    erasing: bool = False
    withholdings: int = 0
    writers: str = field(default_factory=epochs.new_writers)
    # Not stored. While it stays the same, the counters above only go on: see `storage.epochs`.
    epoch: int = field(default_factory=epochs.new_epoch)

    def start_again(self) -> None:
        """Make every process drop what it holds of the scope."""
        self.writers, self.epoch = epochs.new_writers(), epochs.new_epoch()

    def next_version(self) -> int:
        self.version += 1
        return self.version

    def next_serial(self) -> int:
        self.last_serial -= 1
        return self.last_serial

    @property
    def passages_stamp(self) -> tuple[int, int, int]:
        """A value that changes whenever the scope's passages do."""
        return self.epoch, self.version, self.removals

    @property
    def facts_stamp(self) -> tuple[int, int]:
        return self.epoch, self.fact_writes

    def as_row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STATE_NAMES}


def own(table: Table) -> ColumnElement[bool]:
    """Build the condition that selects a table's rows in the transaction's scope."""
    return and_(table.c.tenant == bindparam("own_tenant"), table.c.scope == bindparam("own_scope"))


_STATE_NAMES = tuple(one.name for one in fields(ScopeState) if one.name != "epoch")
_SCOPES = select(*scopes.c["tenant", "scope", "path", *_STATE_NAMES])
_STATES = Prepared(
    _SCOPES.where(among(scopes.c.tenant, "tenants"), among(scopes.c.scope, "numbers"))
)
_LOCK = Prepared(_SCOPES.where(own(scopes)).with_for_update())
_SAVE = Prepared(scopes.update().where(own(scopes)))


@cache
def _insert_into(table: Table) -> Prepared:
    return Prepared(table.insert().inline())


class Transaction:
    def __init__(
        self,
        connection: Connection,
        key: ScopeKey,
        states: dict[Labels, ScopeState],
        known_facts: "Callable[[Transaction], KnownFacts] | None" = None,
    ) -> None:
        self.connection = connection
        self.key = key
        self._states = states
        # Only a read has this, since what a write sees may be rolled back.
        self.known_facts = known_facts
        # By its text, the vector columns of each new passage that was encoded beforehand.
        self.encoded: Mapping[str, Mapping[str, bytes | None]] = {}
        # Whether it has left any passage, or any statement, waiting for the encoder.
        self.has_queued = self.has_unread = False

    @property
    def state(self) -> ScopeState:
        return self._states.get(self.key.labels) or ScopeState()

    @property
    def zone(self) -> tzinfo:
        for labels in paths.lineage(self.key.labels):
            if (state := self._states.get(labels)) and state.timezone:
                return validation.timezone(state.timezone)
        return UTC

    def visible(self) -> list["Transaction"]:
        """Return this transaction in each scope that it reads and that exists, nearest first."""
        shared = self._states, self.known_facts
        return [Transaction(self.connection, key_of(one), *shared) for one in self._states]

    @overload
    def run(self, statement: Prepared, **values: Any) -> Rows: ...
    @overload
    def run(self, statement: Executable, **values: Any) -> CursorResult[Any]: ...
    def run(self, statement: Statement, **values: Any) -> Rows | CursorResult[Any]:
        if isinstance(statement, Prepared):
            return statement.run(self.connection, self._bound(values))
        return self.connection.execute(statement, self._bound(values))

    def run_each(self, statement: Statement, rows: Sequence[Mapping[str, Any]]) -> None:
        if not rows:
            return
        if isinstance(statement, Prepared):
            statement.run(self.connection, *map(self._bound, rows))
        else:
            self.connection.execute(statement, [self._bound(row) for row in rows])

    def rows(self, kind: type[AnyRow], statement: Statement, **values: Any) -> list[AnyRow]:
        """Run a statement that `select_for` began, and return its rows as that type."""
        return every(kind, self.run(statement, **values))

    def row(self, kind: type[AnyRow], statement: Statement, **values: Any) -> AnyRow | None:
        return first(kind, self.run(statement, **values))

    def update(self, table: Table, values: Mapping[str, Any], *where: ColumnElement[bool]) -> int:
        """Change the scope's rows that meet the conditions, and return how many there were."""
        return self.run(table.update().where(own(table), *where).values(values)).rowcount

    def delete(self, table: Table, *where: ColumnElement[bool]) -> int:
        """Delete the scope's rows that meet the conditions, and return how many there were."""
        return self.run(table.delete().where(own(table), *where)).rowcount

    def insert(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            owner = {"tenant": self.key.tenant, "scope": self.key.number}
            _insert_into(table).run(self.connection, *({**row, **owner} for row in rows))

    def _bound(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {**values, "own_tenant": self.key.tenant, "own_scope": self.key.number}

    def lock(self, insert_if_absent: Callable[[Table], Executable]) -> ScopeState:
        """Take the scope's write lock, creating its row if need be."""
        key = self.key = key_of(self.key.labels)
        # SQLite has one lock for all scopes, so what this transaction has read cannot change.
        if self.connection.dialect.name == "sqlite" and key.labels in self._states:
            state = self.state
            state.epoch = epochs.view(self.connection).epoch(key, state.writers, is_locked=True)
            return state
        while (row := self.run(_LOCK).first()) is None:
            identity = {"tenant": key.tenant, "scope": key.number, "path": key.path}
            self.connection.execute(insert_if_absent(scopes), {**identity, **ScopeState().as_row()})
        state = _state(self.connection, row, key, is_locked=True)
        others = {labels: one for labels, one in self._states.items() if labels != key.labels}
        self._states = {key.labels: state, **others}
        return state

    def save_state(self) -> None:
        state = self.state
        state.writers = epochs.view(self.connection).sign(self.key, state.epoch, state.writers)
        self.run(_SAVE, **state.as_row())


def keys_read_by(labels: Labels, also: Iterable[Labels]) -> list[ScopeKey]:
    """Return a scope's own key, then those of the scopes it was given, then its ancestors'."""
    return list(map(key_of, dict.fromkeys((labels, *also, *paths.lineage(labels)[1:]))))


def open_scope(connection: Connection, labels: Labels, also: Iterable[Labels] = ()) -> Transaction:
    """Read the states of a scope and of those that it reads, as a transaction's first statement."""
    keys = keys_read_by(labels, also)
    wanted = {"tenants": {key.tenant for key in keys}, "numbers": {key.number for key in keys}}
    rows = {row[:2]: row for row in _STATES.run(connection, wanted)}
    states = {
        key.labels: _state(connection, row, key)
        for key in keys
        if (row := rows.get((key.tenant, key.number)))
    }
    key = keys[0]
    for hidden in [one for one, state in states.items() if state.erasing]:
        del states[hidden]
        if hidden == labels:
            # No row has a negative number, so the rows that are still to be deleted go unseen.
            key = replace(key, number=~key.number)
    return Transaction(connection, key, states)


def _state(
    connection: Connection, row: Sequence[Any], key: ScopeKey, *, is_locked: bool = False
) -> ScopeState:
    _, _, path, *values = row
    if path != key.path:
        raise StorageError(f"The scope '{key.path}' has the same hash as another. Rename it.")
    state = ScopeState(*values)
    state.epoch = epochs.view(connection).epoch(key, state.writers, is_locked=is_locked)
    return state
