"""The storage behind LangGraph's `TranscriptChannel`: logs that only grow, and their forks."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import TranscriptConflictError
from langgraph.checkpoint.serde.base import SerializerProtocol

from afterword.api.persistence import Graph, PartRow, TranscriptRow, layouts
from afterword.errors import InvalidInputError
from afterword.langchain.beta_types import (
    Transcript,
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
    as_write,
)
from afterword.langchain.states import Joiner, Splitter, Writer


def writes_among(values: Mapping[str, Any]) -> dict[str, TranscriptWrite]:
    return {name: write for name, one in values.items() if (write := as_write(one))}


def pointer(write: TranscriptWrite) -> Any:
    return {"transcript": [write.transcript_id, write.head]}


def _require(holds: object, write: TranscriptWrite | TranscriptRef, cause: str) -> None:
    if not holds:
        raise InvalidInputError(f"The transcript {write.transcript_id}: {cause}.")


@dataclass(frozen=True, slots=True)
class Transcripts:
    """The transcripts of one namespace. A fork lists what it shares, so it outlives its parent."""

    graph: Graph
    space: int
    serde: SerializerProtocol

    def _row(self, id: str | None) -> TranscriptRow | None:
        return self.graph.row(TranscriptRow, space=self.space, id=id)

    def _entries(self, row: TranscriptRow | None) -> tuple[Joiner, list[PartRow]]:
        layout = json.loads(row.layout) if row else {"list": []}
        joiner = Joiner(self.serde, self.graph, [layout])
        return joiner, list(joiner.parts.unfolded(layout["list"]))

    def read(self, ref: TranscriptRef) -> Transcript:
        joiner, rows = self._entries(row := self._row(ref.transcript_id))
        _require(0 <= ref.head <= len(rows), ref, f"it has no entry {ref.head}")
        entries = [
            TranscriptEntry(seq, one.message_id or "", joiner.part(one))
            for seq, one in enumerate(rows[: ref.head], 1)
        ]
        has_later = row is not None and row.head > max(ref.head, row.fork_seq or 0)
        return Transcript(ref.transcript_id, entries, has_later)

    def check_replay(
        self, writes: Mapping[str, TranscriptWrite], stored: Mapping[str, Any]
    ) -> None:
        for channel, write in writes.items():
            _require(stored.get(channel) == pointer(write), write, "a replay moves its pointer")
            rows = self._entries(self._row(write.transcript_id))[1]
            ids = {seq: one.message_id for seq, one in enumerate(rows, 1)}
            if any(ids.get(entry.seq) != entry.message_id for entry in write.entries):
                raise TranscriptConflictError(
                    f"The transcript {write.transcript_id}: a replay changes its entries."
                )

    def write(
        self,
        writes: Mapping[str, TranscriptWrite],
        parent: Mapping[str, Any],
        versioned: Collection[str],
    ) -> None:
        """Check and store a checkpoint's writes to its transcripts.

        `parent` is the layout of each channel in the checkpoint before.
        """
        before = (parent.get(channel) for channel in writes)
        heads = dict(
            one["transcript"] for one in before if isinstance(one, dict) and "transcript" in one
        )
        ids = [write.transcript_id for write in writes.values()]
        for channel, write in writes.items():
            _require(ids.count(write.transcript_id) == 1, write, "one put writes it twice")
            self._check(write, heads, channel in versioned)
        for channel, write in writes.items():
            if channel in versioned:
                self._append(write)

    def _check(self, write: TranscriptWrite, heads: Mapping[str, int], is_versioned: bool) -> None:
        row, fork = self._row(write.transcript_id), (write.parent_transcript_id, write.fork_seq)
        seqs = [entry.seq for entry in write.entries]
        named = all(isinstance(one.message_id, str) and one.message_id for one in write.entries)
        _require(named, write, "each entry needs a message id")
        _require(fork.count(None) != 1, write, "a fork needs both its parent and its place")
        if row is not None and None not in fork:
            _require(fork == (row.parent, row.fork_seq), write, "it was forked elsewhere")
        if not is_versioned:
            is_carried = row and not seqs and 0 <= write.base == write.head <= row.head
            _require(is_carried, write, "an unchanged channel may only point at stored entries")
            return
        if row is not None:
            follows = heads.get(write.transcript_id) == write.base
            _require(follows, write, "its base is not the parent checkpoint's head")
        else:
            _require(write.base == (write.fork_seq or 0), write, "its base is not where it begins")
            if write.parent_transcript_id is not None:
                is_held = 0 <= write.base <= heads.get(write.parent_transcript_id, -1)
                _require(is_held, write, "the parent checkpoint does not hold what it forks from")
        in_order = write.base <= write.head and seqs == list(range(write.base + 1, write.head + 1))
        _require(in_order, write, f"its entries must be {write.base + 1} to {write.head}")
        if row is not None and seqs and row.head > write.base:
            raise TranscriptConflictError(
                f"The transcript {write.transcript_id} has an entry {write.base + 1} already."
            )

    def _append(self, write: TranscriptWrite) -> None:
        row = self._row(write.transcript_id)
        if row is not None and not write.entries:
            return
        origin = row or (write.parent_transcript_id and self._row(write.parent_transcript_id))
        earlier = layouts.numbers_in(self.graph, json.loads(origin.layout)) if origin else []
        splitter = Splitter(self.serde)
        writer = Writer(self.graph, splitter)
        pieces = [splitter.piece(one.value, id=one.message_id) for one in write.entries]
        layout = layouts.dumped(writer.listed(earlier[: write.base] + writer.numbers(pieces)))
        key = {"space": self.space, "id": write.transcript_id}
        values = {"head": write.head, "layout": layout}
        if row is not None:
            self.graph.change(TranscriptRow, values, **key)
        else:
            fork = {"parent": write.parent_transcript_id, "fork_seq": write.fork_seq}
            self.graph.add(TranscriptRow, [{**key, **values, **fork}])
