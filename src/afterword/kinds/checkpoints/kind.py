"""LangGraph's checkpoints, as one kind of memory among the others."""

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar

from sqlalchemy import Boolean, Column, Integer, LargeBinary, Table

from afterword.base import validation
from afterword.errors import InvalidInputError, StorageError, UnavailableError
from afterword.kinds.checkpoints import blanking, layouts, owners
from afterword.kinds.checkpoints.layouts import Parts
from afterword.kinds.kind import UNREADABLE, Kind, Parsed, Record, Removal, Tally
from afterword.records import Reference
from afterword.storage import schema
from afterword.storage.database import Database
from afterword.storage.rows import CheckpointRow, TranscriptRow, WriteRow
from afterword.storage.tables import graphs, removals
from afterword.storage.tables.graphs import Graph
from afterword.storage.transaction import Transaction

_TABLES = {table.name: table for table in schema.GRAPH_TABLES}


@dataclass(frozen=True, slots=True)
class ParsedGraph:
    """A LangGraph thread: its rows, by table."""

    name: str
    tables: dict[str, list[dict[str, Any]]]

    @property
    def characters(self) -> int:
        return 1_000 * len(self.tables["graph_parts"])


def _columns(table: Table) -> list[Column[Any]]:
    return [one for one in table.c if one.name not in ("tenant", "scope", "thread")]


def _key(table: Table) -> list[str]:
    return [one.name for one in _columns(table) if one.primary_key]


def _written(row: Record) -> Record:
    return {
        name: base64.b64encode(value).decode() if isinstance(value, bytes) else value
        for name, value in row.items()
        if value is not None
    }


def _read_graph(record: Record, rows: Sequence[tuple[str, Record]]) -> ParsedGraph:
    """Check and assemble a LangGraph thread from its record and the rows that came before it."""
    tables = {name: [row for table, row in rows if table == name] for name in _TABLES}
    for name, listed in tables.items():
        key = _key(_TABLES[name])
        if len({tuple(map(row.get, key)) for row in listed}) < len(listed):
            raise InvalidInputError(f"'{name}' has a row twice.")
    try:
        layouts.check(tables)
    except (StorageError, ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        raise InvalidInputError(f"This thread's checkpoints are damaged ({error}).") from None
    return ParsedGraph(validation.name(record.get("thread"), "A thread's id"), tables)


def _read_row(given: Record) -> tuple[str, Record]:
    validation.one_of(given.get("table"), _TABLES, "table")
    if not isinstance(record := given.get("row"), dict):
        raise InvalidInputError("'row' must be an object.")
    table, row = _TABLES[given["table"]], {}
    for column in _columns(table):
        value, kind = record.get(column.name), column.type
        wanted = bool if isinstance(kind, Boolean) else int if isinstance(kind, Integer) else str
        bits = 31 if type(kind) is Integer else 63
        fits = type(value) is wanted and not (isinstance(value, int) and value.bit_length() > bits)
        if fits and isinstance(kind, LargeBinary):
            try:
                value = base64.b64decode(str(value), validate=True)
            except ValueError:
                fits = False
        if not fits and not (value is None and column.nullable):
            raise InvalidInputError(f"A row of '{table.name}' has no valid '{column.name}'.")
        row[column.name] = value
    return table.name, row


class CheckpointKind(Kind):
    name = "checkpoints"
    tables: ClassVar = {
        schema.checkpoints: ("layout",),
        schema.checkpoint_writes: ("layout",),
        schema.transcripts: ("layout",),
        schema.graph_parts: (),
        schema.graph_threads: (),
    }
    record_types = ("graph_row", "graph")
    parsed_types = (ParsedGraph,)

    def remove(self, transaction: Transaction, removal: Removal) -> int:
        labels = transaction.key.labels
        name = removal.thread
        doomed = graphs.of_scope(transaction, lock=True, names=[name]) if name else []
        removed = sum(graph.delete() for graph in doomed)
        removal.subjects.update(removals.graph_thread(graph.name) for graph in doomed if labels)
        changed, quoting = blanking.blank(transaction, removal)
        removal.subjects.update(removals.thread(labels, name) for name in changed)
        removal.covered += [Reference(kind="state", id=name) for name in sorted(changed)]
        removal.remaining += [Reference(kind="state", id=name) for name in sorted(quoting)]
        return removed

    def export(self, transaction: Transaction) -> Iterator[Record]:
        for graph in graphs.of_scope(transaction, lock=False):
            for kind, table in graphs.TABLE_OF.items():
                for row in sorted(graph.rows(kind), key=attrgetter(*_key(table))):
                    yield {"type": "graph_row", "table": table.name, "row": _written(row._asdict())}
            yield {"type": "graph", "thread": graph.name}

    def parse(self, record: Record, held: list[Any]) -> Parsed | None:
        if record["type"] == "graph_row":
            held.append(_read_row(record))
            return None
        parsed = _read_graph(record, held)
        held.clear()
        return parsed

    def restore(
        self, database: Database, transaction: Transaction, batch: Sequence[Any], tally: Tally
    ) -> None:
        is_bound = bool(transaction.key.labels)
        for parsed in batch:
            if not owners.create(database, transaction, parsed.name, bound=is_bound):
                tally.skipped["graph threads whose id is in use"] += 1
                continue
            graph = Graph(transaction, parsed.name)
            for kind, table in graphs.TABLE_OF.items():
                graph.add(kind, parsed.tables[table.name])
            blanking.blank_forgotten(graph)
            tally.added[self.name] += len(parsed.tables["checkpoints"])

    def problems(self, transaction: Transaction) -> Iterator[str]:
        for graph in graphs.of_scope(transaction, lock=False):
            rows = graph.rows(CheckpointRow) + graph.rows(WriteRow) + graph.rows(TranscriptRow)
            try:
                Parts(graph, [json.loads(row.layout) for row in rows])
            except UnavailableError:
                raise
            except (StorageError, *UNREADABLE):
                yield f"The checkpoints of the thread {graph.name!r} are not whole."
