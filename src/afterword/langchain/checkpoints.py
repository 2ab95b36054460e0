"""Reads, writes and deletes the checkpoints of one thread, within a transaction."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple, DeltaChannelHistory
from langgraph.checkpoint.serde.base import SerializerProtocol

from afterword.api.persistence import CheckpointRow, Graph, WriteRow, layouts
from afterword.base.serialization import fingerprint
from afterword.errors import InvalidInputError
from afterword.langchain import transcripts
from afterword.langchain.states import Draft, Joiner, Splitter, Writer
from afterword.langchain.transcripts import Transcripts


def config_of(thread: object, namespace: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}


def _channels(row: CheckpointRow | None) -> dict[str, Any]:
    return dict(json.loads(row.layout)["dict"]) if row else {}


def _in_order(writes: Iterator[WriteRow]) -> list[WriteRow]:
    return sorted(writes, key=lambda row: (row.task_path, row.task, row.position))


@dataclass(frozen=True, slots=True)
class Checkpoints:
    graph: Graph
    serde: SerializerProtocol

    def find(self, namespace: str, id: str | None) -> CheckpointRow | None:
        """Return the row of the checkpoint with this id, or of the latest if there is no id."""
        space = fingerprint(namespace)
        return self.graph.row(CheckpointRow, space=space, id=id) if id else self.graph.latest(space)

    def body(self, row: CheckpointRow) -> Any:
        """Deserialise a row into a pair: the checkpoint without its values, and its metadata."""
        return self.serde.loads_typed((row.type, row.data))

    def load(self, row: CheckpointRow) -> CheckpointTuple:
        (checkpoint, metadata), name = self.body(row), self.graph.name
        writes = _in_order(self.graph.writes(row.space, [row.id]))
        wanted = [json.loads(row.layout), *(json.loads(one.layout) for one in writes)]
        values, *written = map(Joiner(self.serde, self.graph, wanted).value, wanted)
        return CheckpointTuple(
            config_of(name, row.namespace, row.id),
            {**checkpoint, "channel_values": values},  # type: ignore[typeddict-item]
            metadata,
            config_of(name, row.namespace, row.parent) if row.parent else None,
            [(one.task, one.channel, value) for one, value in zip(writes, written, strict=True)],
        )

    def save(
        self,
        namespace: str,
        parent_id: str | None,
        checkpoint: Mapping[str, Any],
        metadata: Mapping[str, Any],
        changed: Mapping[str, Draft],
    ) -> None:
        """Store a checkpoint.

        `changed` has every channel with a new version. The other channels reuse the parent's
        layouts.
        """
        key = {"space": fingerprint(namespace), "id": checkpoint["id"]}
        values, splitter = checkpoint["channel_values"], Splitter(self.serde)
        parent = self.find(namespace, parent_id) if parent_id else None
        stored, inherited = self.graph.row(CheckpointRow, **key), _channels(parent)
        logs = Transcripts(self.graph, key["space"], self.serde)
        if (appended := transcripts.writes_among(values)) and stored:
            logs.check_replay(appended, _channels(stored))
            return
        logs.write(appended, inherited, changed)
        versions = self.body(parent)[0]["channel_versions"] if parent else {}
        channels = {
            name: inherited[name]
            for name, version in checkpoint["channel_versions"].items()
            if name in inherited and name not in changed and versions.get(name) == version
        }
        channels |= {name: transcripts.pointer(write) for name, write in appended.items()}
        new = [name for name in values if name not in channels]
        drafts = [changed.get(name) or splitter.split(values[name], name) for name in new]
        channels |= zip(new, Writer(self.graph, splitter).layouts(drafts), strict=True)
        rest = {name: one for name, one in checkpoint.items() if name != "channel_values"}
        kind, data = self.serde.dumps_typed([rest, metadata])
        run = metadata.get("run_id")
        row = {
            "namespace": namespace,
            "parent": parent_id or None,
            "run": None if run is None else fingerprint(str(run)),
            "layout": layouts.dumped({"dict": channels}),
            "type": kind,
            "data": data,
        }
        if stored:
            self.graph.change(CheckpointRow, row, **key)
        else:
            self.graph.add(CheckpointRow, [{**key, **row}])

    def save_writes(
        self, namespace: str, id: str, task: str, path: str, writes: Sequence[tuple[str, Draft]]
    ) -> None:
        """Store a task's writes.

        If the task writes again its first writes stand, but errors, interrupts and the like are
        replaced.
        """
        key = {"space": fingerprint(namespace), "id": id, "task": task}
        taken = {row.position for row in self.graph.rows(WriteRow, **key)}
        placed = {WRITES_IDX_MAP.get(one[0], place): one for place, one in enumerate(writes)}
        placed = {place: one for place, one in placed.items() if place < 0 or place not in taken}
        for place in taken & placed.keys():
            self.graph.remove(WriteRow, **key, position=place)
        made = Writer(self.graph, Splitter(self.serde)).layouts([one[1] for one in placed.values()])
        rows = (
            {"position": place, "channel": channel, "layout": layouts.dumped(layout)}
            for (place, (channel, _)), layout in zip(placed.items(), made, strict=True)
        )
        self.graph.add(WriteRow, [{**key, "task_path": path, **row} for row in rows])

    def _chain(
        self, row: CheckpointRow, channels: Collection[str]
    ) -> Iterator[tuple[CheckpointRow, set[str]]]:
        """Yield a checkpoint's ancestors, until each channel's last whole value is reached.

        Each ancestor comes with the channels for which no whole value has been found before it.
        """
        waiting = set(channels)
        for ancestor in self.graph.ancestors(row) if waiting else ():
            yield ancestor, waiting
            if not (waiting := waiting - _channels(ancestor).keys()):
                return

    def delta_history(
        self, row: CheckpointRow, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        chain = list(self._chain(row, channels))[::-1]
        by_id = defaultdict(list)
        for write in _in_order(self.graph.writes(row.space, [one.id for one, _ in chain])):
            by_id[write.id].append(write)
        seeds: dict[str, Any] = {}
        writes: list[tuple[WriteRow, Any]] = []
        for ancestor, waiting in chain:
            seeds |= {name: one for name, one in _channels(ancestor).items() if name in waiting}
            writes += [
                (w, json.loads(w.layout)) for w in by_id[ancestor.id] if w.channel in waiting
            ]
        joiner = Joiner(self.serde, self.graph, [*seeds.values(), *(one for _, one in writes)])
        found: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        for name, layout in seeds.items():
            found[name]["seed"] = joiner.value(layout)
        for write, layout in writes:
            found[write.channel]["writes"].append((write.task, write.channel, joiner.value(layout)))
        return found

    def _built_on(self, row: CheckpointRow) -> list[CheckpointRow]:
        """Return the ancestors that the checkpoint's `DeltaChannel` values are rebuilt from."""
        deltas = self.body(row)[1].get("counters_since_delta_snapshot") or {}
        return [one for one, _ in self._chain(row, deltas.keys() - _channels(row).keys())]

    def keep_latest(self) -> None:
        rows = self.graph.rows(CheckpointRow)
        latest = {row.space: row for row in sorted(rows, key=lambda row: row.id)}.values()
        kept = {(one.space, one.id) for row in latest for one in (row, *self._built_on(row))}
        self._remove([row for row in rows if (row.space, row.id) not in kept])

    def remove_runs(self, runs: Collection[int]) -> None:
        rows = self.graph.rows(CheckpointRow)
        doomed = {(row.space, row.id): row for row in rows if row.run in runs}
        for row in rows:
            if row.run not in runs and (row.space, row.parent) in doomed and self._built_on(row):
                raise InvalidInputError(
                    f"A later checkpoint of the thread {self.graph.name!r} rebuilds a DeltaChannel "
                    "from these runs. Delete the later runs too."
                )
        self._remove(list(doomed.values()))

    def _remove(self, rows: Sequence[CheckpointRow]) -> None:
        self.graph.remove_checkpoints(rows)
        layouts.drop_unused(self.graph)
