"""LangGraph's checkpoints, as one kind of memory among the others."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any, ClassVar

from sqlalchemy import Boolean, Column, Integer, LargeBinary, Table

from afterword.base import validation
from afterword.errors import InvalidInputError, StorageError, UnavailableError
from afterword.kinds.checkpoints import blanking, layouts, owners
from afterword.kinds.checkpoints.layouts import Parts
from afterword.kinds.kind import UNREADABLE, Kind, Parsed, Record, Removal, Tally, Target
from afterword.recall.indexing import Document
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


def _records(transaction: Transaction) -> Iterator[Record]:
    for graph in graphs.of_scope(transaction, lock=False):
        for kind, table in graphs.TABLE_OF.items():
            key = [one.name for one in _columns(table) if one.primary_key]
            for row in sorted(graph.rows(kind), key=attrgetter(*key)):
                yield {
                    "type": "graph_row",
                    "table": table.name,
                    "row": _written(table, row._asdict()),
                }
        yield {"type": "graph", "thread": graph.name}


def _written(table: Table, row: Mapping[Any, Any]) -> Record:
    return {
        column.name: base64.b64encode(value).decode() if isinstance(value, bytes) else value
        for column in _columns(table)
        if (value := row[column.name]) is not None
    }


def _read_graph(record: Record, rows: Sequence[tuple[str, Record]]) -> ParsedGraph:
    """Check and assemble a LangGraph thread from its record and the rows that came before it."""
    tables = {name: [row for table, row in rows if table == name] for name in _TABLES}
    for table in schema.GRAPH_TABLES:
        key = [one.name for one in _columns(table) if one.primary_key]
        if len({tuple(map(row.get, key)) for row in tables[table.name]}) < len(tables[table.name]):
            raise InvalidInputError(f"'{table.name}' has a row twice.")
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


def _restore_graph(database: Database, transaction: Transaction, parsed: ParsedGraph) -> bool:
    """Store an imported thread. Return False, and change nothing, if any scope uses its id."""
    if not owners.create(database, transaction, parsed.name, bound=bool(transaction.key.labels)):
        return False
    graph = Graph(transaction, parsed.name)
    for kind, table in graphs.TABLE_OF.items():
        graph.add(kind, parsed.tables[table.name])
    blanking.blank_forgotten(graph)
    return True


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

    def find(self, transaction: Transaction, target: Target) -> None:
        """Find nothing, since a checkpoint is removed with its thread and never by its id."""

    def remove(self, transaction: Transaction, removal: Removal) -> int:
        labels = transaction.key.labels
        names = [removal.thread] if removal.thread else []
        doomed = graphs.of_scope(transaction, lock=True, names=names) if names else []
        removed = sum(graph.delete() for graph in doomed)
        removal.subjects.update(removals.graph_thread(graph.name) for graph in doomed if labels)
        words = blanking.Removed(
            removal.message_texts, removal.words_to_cover(), removal.thread_texts
        )
        changed, quoting = blanking.blank(transaction, words)
        removal.subjects.update(removals.thread(labels, name) for name in changed)
        removal.covered += [Reference(kind="state", id=name) for name in sorted(changed)]
        removal.remaining += [Reference(kind="state", id=name) for name in sorted(quoting)]
        return removed

    def export(self, transaction: Transaction) -> Iterator[Record]:
        return _records(transaction)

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
        for parsed in batch:
            if _restore_graph(database, transaction, parsed):
                tally.added[self.name] += len(parsed.tables["checkpoints"])
            else:
                tally.skipped["graph threads whose id is in use"] += 1

    def problems(self, transaction: Transaction) -> Iterator[str]:
        for graph in graphs.of_scope(transaction, lock=False):
            rows: Iterable[CheckpointRow | WriteRow | TranscriptRow] = chain(
                graph.rows(CheckpointRow), graph.rows(WriteRow), graph.rows(TranscriptRow)
            )
            try:
                Parts(graph, [json.loads(row.layout) for row in rows])
            except UnavailableError:
                raise
            except (StorageError, *UNREADABLE):
                yield f"The checkpoints of the thread {graph.name!r} are not whole."

    def documents(self, transaction: Transaction, after: int) -> Iterator[Document]:
        """Yield nothing, since a state's messages are searched in the thread's log."""
        return iter(())
