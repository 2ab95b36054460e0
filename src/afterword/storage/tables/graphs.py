"""The rows of LangGraph threads: their owners, checkpoints, writes, transcripts and parts."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    Table,
    and_,
    bindparam,
    delete,
    func,
    literal,
    select,
    update,
)

from afterword.base.paths import Labels
from afterword.base.serialization import fingerprint
from afterword.storage import epochs
from afterword.storage.columns import among, in_pages
from afterword.storage.fence import Fence
from afterword.storage.prepared import Prepared
from afterword.storage.rows import (
    AnyRow,
    CheckpointRow,
    OwnerRow,
    PartRow,
    TranscriptRow,
    WriteRow,
    every,
    first,
    select_for,
)
from afterword.storage.schema import (
    GRAPH_TABLES,
    checkpoint_writes,
    checkpoints,
    graph_parts,
    graph_threads,
    scopes,
    transcripts,
)
from afterword.storage.tables.scopes import in_scope, within
from afterword.storage.transaction import ScopeKey, Transaction, own

GraphRow = PartRow | CheckpointRow | WriteRow | TranscriptRow
TABLE_OF: dict[Any, Table] = {
    PartRow: graph_parts,
    CheckpointRow: checkpoints,
    WriteRow: checkpoint_writes,
    TranscriptRow: transcripts,
}

_OF_NAME = select_for(OwnerRow, graph_threads).where(graph_threads.c.thread == bindparam("graph"))
_SIGN = Prepared(update(graph_threads).where(graph_threads.c.thread == bindparam("graph")))
_OWNER, _LOCKED_OWNER = Prepared(_OF_NAME), Prepared(_OF_NAME.with_for_update())


def owner(connection: Connection, name: str, *, lock: bool = False) -> OwnerRow | None:
    found = (_LOCKED_OWNER if lock else _OWNER).run(connection, {"graph": fingerprint(name)})
    return first(OwnerRow, found)


def names_within(connection: Connection, labels: Labels, *, owned: bool = False) -> list[str]:
    """Return the ids of a subtree's threads. If they must be `owned`, not the root's."""
    found = select(graph_threads.c.name).join(scopes, in_scope(graph_threads))
    found = found.where(graph_threads.c.path != "") if owned else found
    return sorted(connection.scalars(found.where(within(labels))))


def names_with_runs(connection: Connection, labels: Labels, runs: Iterable[int]) -> list[str]:
    of_thread = and_(in_scope(checkpoints), checkpoints.c.thread == graph_threads.c.thread)
    found = select(graph_threads.c.name).join(scopes, in_scope(graph_threads))
    found = found.join(checkpoints, of_thread).where(among(checkpoints.c.run, runs))
    return sorted(connection.scalars(found.where(within(labels)).distinct()))


def of_scope(
    transaction: Transaction, *, lock: bool, names: Iterable[str] | None = None
) -> list["Graph"]:
    """Return the scope's threads, or only those with these names."""
    found = select(graph_threads.c.name).where(own(graph_threads)).order_by(graph_threads.c.thread)
    if names is not None:
        found = found.where(among(graph_threads.c.thread, map(fingerprint, names)))
    stored = transaction.run(found.with_for_update() if lock else found).scalars()
    return [Graph(transaction, name) for name in stored]


def is_saved_elsewhere(transaction: Transaction, name: str) -> bool:
    """Whether the scope owns this thread, and another checkpointer has its states."""
    owned = of_scope(transaction, lock=False, names=[name])
    return any(not graph.page({}, None, None, 1) for graph in owned)


def holding(transaction: Transaction, said: Iterable[int]) -> list[tuple[str, str, int]]:
    """Find the messages with one of these hashes of a text: each one's thread, id and hash."""
    of_thread = and_(own(graph_threads), graph_threads.c.thread == graph_parts.c.thread)
    name = select(graph_threads.c.name).where(of_thread).scalar_subquery()
    found = select(name, graph_parts.c.message_id, graph_parts.c.said)
    rows: Any = transaction.run(found.where(own(graph_parts), among(graph_parts.c.said, said)))
    return [(thread, id, hashed) for thread, id, hashed in rows]


def new_stamp() -> int:
    return secrets.randbits(62)


# What Python needs to hold a part besides its data.
_ROW_BYTES = 700


def _of(table: Table) -> ColumnElement[bool]:
    return and_(own(table), table.c.thread == bindparam("graph"))


def _matching(kind: Any, columns: tuple[str, ...]) -> Select[Any]:
    table = TABLE_OF[kind]
    tests = [table.c[name] == bindparam(f"is_{name}") for name in columns]
    return select_for(kind, table).where(_of(table), *tests)


@cache
def _prepared_matching(kind: Any, columns: tuple[str, ...]) -> Prepared:
    return Prepared(_matching(kind, columns))


_LATEST = Prepared(_matching(CheckpointRow, ("space",)).order_by(checkpoints.c.id.desc()).limit(1))
_PARTS = select_for(PartRow, graph_parts)
_BY_NUMBERS = Prepared(_PARTS.where(_of(graph_parts), among(graph_parts.c.number, "numbers")))
_BY_DIGESTS = Prepared(
    select(graph_parts.c.digest, graph_parts.c.number).where(
        _of(graph_parts), among(graph_parts.c.digest, "digests")
    )
)
_LOWEST = select(func.min(graph_parts.c.number)).where(_of(graph_parts)).scalar_subquery()
_HIGHEST = select(func.max(graph_parts.c.number)).where(_of(graph_parts)).scalar_subquery()
_ENDS = Prepared(select(_LOWEST, _HIGHEST))
_WRITES = Prepared(
    _matching(WriteRow, ("space",)).where(
        checkpoint_writes.c.id.in_(bindparam("ids", expanding=True))
    )
)


@dataclass(slots=True)
class KnownParts:
    """Committed parts of a thread, by number, and their numbers by digest."""

    stamp: object
    rows: dict[int, PartRow] = field(default_factory=dict)
    numbers: dict[int, int] = field(default_factory=dict)
    nbytes: int = 0

    def add(self, rows: Sequence[PartRow]) -> None:
        self.rows.update({row.number: row for row in rows})
        self.numbers.update({row.digest: row.number for row in rows if row.digest is not None})
        self.nbytes += sum(_ROW_BYTES + len(row.data or b"") for row in rows)


@dataclass(frozen=True)
class Graph:
    """One thread's rows, in its owner's scope."""

    transaction: Transaction
    name: str
    # The fence of the run that is writing, once it has been checked.
    fence: Fence | None = None
    # The thread's row and epoch when it was opened, and what is known of its parts under those.
    opened: OwnerRow | None = None
    epoch: int = 0
    known: KnownParts | None = None
    numbers: Mapping[int, int] = field(default_factory=dict)

    @property
    def number(self) -> int:
        return fingerprint(self.name)

    @property
    def owner(self) -> Labels:
        return self.transaction.key.labels

    @property
    def stamp(self) -> object:
        """A value that changes unless the thread's parts have only been added to."""
        return self.opened and (self.epoch, self.opened.stamp)

    def _run(self, statement: Any, **values: Any) -> Any:
        return self.transaction.run(statement, graph=self.number, **values)

    def _where(self, table: Table, key: Mapping[str, Any]) -> ColumnElement[bool]:
        return and_(_of(table), *(table.c[name] == value for name, value in key.items()))

    def _restamp(self) -> None:
        self._run(update(graph_threads).where(_of(graph_threads)).values(stamp=new_stamp()))

    def _sign(self) -> None:
        """Note that parts were added, so that a process that holds them notices their loss."""
        if self.opened is None:
            self._restamp()
        else:
            view = epochs.view(self.transaction.connection)
            self._run(_SIGN, writers=view.sign(self.name, self.epoch, self.opened.writers))

    def rows(self, kind: type[AnyRow], **key: Any) -> list[AnyRow]:
        """Return the thread's rows of one type whose columns have the values in `key`."""
        values = {f"is_{name}": value for name, value in key.items()}
        return every(kind, self._run(_prepared_matching(kind, tuple(key)), **values))

    def row(self, kind: type[AnyRow], **key: Any) -> AnyRow | None:
        return next(iter(self.rows(kind, **key)), None)

    def add(self, kind: type[GraphRow], rows: Iterable[Mapping[str, Any]]) -> None:
        self.transaction.insert(TABLE_OF[kind], [{**row, "thread": self.number} for row in rows])
        if kind is PartRow:
            self._sign()

    def change(self, kind: type[GraphRow], values: Mapping[str, Any], **key: Any) -> None:
        self._run(update(table := TABLE_OF[kind]).where(self._where(table, key)).values(values))
        if kind is PartRow:
            self._restamp()

    def blank_parts(self, numbers: Sequence[int]) -> None:
        """Remove the words of these parts, and the hashes of those words."""
        if numbers:
            chosen = (_of(graph_parts), among(graph_parts.c.number, numbers))
            self._run(update(graph_parts).where(*chosen).values(data=None, digest=None, said=None))
            self._restamp()

    def remove(self, kind: type[GraphRow], **key: Any) -> int:
        table = TABLE_OF[kind]
        return int(self._run(delete(table).where(self._where(table, key))).rowcount)

    def remove_checkpoints(self, rows: Sequence[CheckpointRow]) -> None:
        """Delete these checkpoints with their pending writes."""
        keys = [{"graph": self.number, "is_space": row.space, "is_id": row.id} for row in rows]
        for table in (checkpoints, checkpoint_writes):
            one = self._where(table, {name: bindparam(f"is_{name}") for name in ("space", "id")})
            self.transaction.run_each(delete(table).where(one), keys)

    def delete(self) -> int:
        """Delete the thread with all of its rows, and return how many checkpoints it had."""
        self._run(delete(graph_threads).where(_of(graph_threads)))
        return {kind: self.remove(kind) for kind in TABLE_OF}[CheckpointRow]

    def move(self, target: ScopeKey) -> None:
        place = {"tenant": target.tenant, "scope": target.number}
        for kind in TABLE_OF:
            self.change(kind, place)
        owned = {**place, "path": target.path, "bound": True}
        self._run(update(graph_threads).where(_of(graph_threads)).values(owned))

    def copy_to(self, target: "Graph") -> None:
        """Copy the thread's rows to another thread, which must be in the same scope."""
        key, number = self.transaction.key, literal(target.number, BigInteger)
        for table in GRAPH_TABLES:
            rows = select(*(number if one.name == "thread" else one for one in table.c))
            rows = rows.where(table.c.tenant == key.tenant, table.c.scope == key.number)
            rows = rows.where(table.c.thread == self.number)
            self.transaction.connection.execute(table.insert().from_select(table.c.keys(), rows))

    def latest(self, space: int) -> CheckpointRow | None:
        return first(CheckpointRow, self._run(_LATEST, is_space=space))

    def page(
        self, key: Mapping[str, Any], before: str | None, after: CheckpointRow | None, count: int
    ) -> list[CheckpointRow]:
        """Return a page of checkpoints, newest first. `after` ends the page before."""
        found = select_for(CheckpointRow, checkpoints).where(self._where(checkpoints, key))
        if before is not None:
            found = found.where(checkpoints.c.id < before)
        if after is not None:
            tied = and_(checkpoints.c.id == after.id, checkpoints.c.space > after.space)
            found = found.where(checkpoints.c.id <= after.id, (checkpoints.c.id < after.id) | tied)
        in_order = found.order_by(checkpoints.c.id.desc(), checkpoints.c.space)
        return every(CheckpointRow, self._run(in_order.limit(count)))

    def ancestors(self, row: CheckpointRow) -> Iterator[CheckpointRow]:
        """Nearest first. A parent is nearly always among the rows just before its child."""
        near: dict[str, CheckpointRow] = {}
        seen = {row.id}
        while row.parent is not None and row.parent not in seen:
            if row.parent not in near:
                page = self.page({"space": row.space}, row.parent + "\x00", None, 100)
                near = {one.id: one for one in page}
            if row.parent not in near:
                return
            row = near[row.parent]
            seen.add(row.id)
            yield row

    def writes(self, space: int, ids: Sequence[str]) -> Iterator[WriteRow]:
        for page in in_pages(ids):
            yield from every(WriteRow, self._run(_WRITES, is_space=space, ids=page))

    def parts(self, numbers: Iterable[int]) -> list[PartRow]:
        known, wanted = self.known or KnownParts(None), set(numbers)
        if missing := wanted.difference(known.rows):
            known.add(every(PartRow, self._run(_BY_NUMBERS, numbers=missing)))
        return list(filter(None, map(known.rows.get, wanted)))

    def numbers_of(self, digests: set[int]) -> dict[int, int]:
        found = {one: number for one in digests if (number := self.numbers.get(one))}
        if missing := digests.difference(found):
            found.update(self._run(_BY_DIGESTS, digests=missing))
        return found

    def part_range(self) -> tuple[int, int]:
        lowest, highest = self._run(_ENDS).first()
        return min(lowest or 0, 0), max(highest or 0, 0)

    def keep_parts(self, numbers: Iterable[int]) -> None:
        stored = self._run(select(graph_parts.c.number).where(_of(graph_parts))).scalars()
        unused = among(graph_parts.c.number, set(stored).difference(numbers))
        self._run(delete(graph_parts).where(_of(graph_parts), unused))
        self._restamp()
