"""LangGraph's checkpoints, as one kind of memory among the others."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, ClassVar

from afterword.errors import StorageError, UnavailableError
from afterword.kinds.checkpoints import blanking, exports
from afterword.kinds.checkpoints.exports import ParsedGraph
from afterword.kinds.checkpoints.layouts import Parts
from afterword.kinds.kind import UNREADABLE, Kind, Parsed, Record, Removal, Tally, Target
from afterword.recall.indexing import Document
from afterword.records import Reference
from afterword.storage import schema
from afterword.storage.database import Database
from afterword.storage.rows import CheckpointRow, TranscriptRow, WriteRow
from afterword.storage.tables import graphs, removals
from afterword.storage.transaction import Transaction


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
        return exports.records(transaction)

    def parse(self, record: Record, held: list[Any]) -> Parsed | None:
        if record["type"] == "graph_row":
            held.append(exports.read_row(record))
            return None
        parsed = exports.read_graph(record, held)
        held.clear()
        return parsed

    def restore(
        self, database: Database, transaction: Transaction, batch: Sequence[Any], tally: Tally
    ) -> None:
        for parsed in batch:
            if exports.restore_graph(database, transaction, parsed):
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
