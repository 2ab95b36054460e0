"""LangGraph's checkpointer, on Afterword's database."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import Any

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.constants import START
from langgraph.types import Command

from afterword.agent import run_log
from afterword.agent.fencing import Fence
from afterword.api.aio import twin
from afterword.api.handles import Home, handle_of
from afterword.api.persistence import Caller, Graph, PartCache, owners
from afterword.base import observing, validation
from afterword.base.serialization import fingerprint
from afterword.errors import InvalidInputError
from afterword.langchain import fences, scoping, transcripts
from afterword.langchain.beta_types import Transcript, TranscriptRef
from afterword.langchain.checkpoints import Checkpoints, config_of
from afterword.langchain.states import Splitter

_PAGE = 16
_REMEMBERED_READS = 256
_RESUME = "__resume__"


def _names(given: Sequence[Any], what: str) -> list[str]:
    if isinstance(given, str):
        raise InvalidInputError(f"Give a list of {what} ids, not one as text.")
    return [validation.name(str(one), f"A {what} id") for one in given]


def _is_unfinished(checkpoint: Checkpoint) -> bool:
    """Whether a step is still to run, so that the thread can be resumed."""
    return any(
        name.startswith((START, "branch:to:", "__pregel_tasks")) and value != []
        for name, value in checkpoint["channel_values"].items()
    ) or any(name.startswith("join:") for name in checkpoint.get("updated_channels") or ())


class Checkpointer(BaseCheckpointSaver[int], fences.SavesHere):
    """A LangGraph checkpointer that stores each message once, however many checkpoints hold it.

    A thread belongs to the scope that its first run names, or else to the one given here. A run
    from another scope raises `InvalidInputError`.

    Args:
        memory: A `Memory`, or a scope. Runs default to that scope, and must stay within it.
        serde: The serialiser for the state's values; by default, LangGraph's.
    """

    def __init__(self, memory: Home, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        self._base = handle_of(memory)
        self._database = self._base.core.database
        self._last_splitter = Splitter(self.serde)
        self._parts = PartCache()
        # By thread and checkpoint, the fences of reads outside any run, as by `update_state`.
        self._reads = LRUCache[tuple[str, str | None], Fence](_REMEMBERED_READS)
        self._reads_lock = threading.Lock()

    @property
    def _splitter(self) -> Splitter:
        """LangGraph may copy a checkpointer and give the copy another serialiser."""
        if self._last_splitter.serde is not self.serde:
            self._last_splitter = Splitter(self.serde)
        return self._last_splitter

    def _place(self, config: RunnableConfig) -> tuple[str, Caller, str, str | None]:
        """Return the thread, the caller, the namespace and the checkpoint that a config names."""
        given = scoping.settings(config)
        if (name := scoping.thread_id(given)) is None:
            raise InvalidInputError("The config needs {'configurable': {'thread_id': …}}.")
        id = given.get("checkpoint_id")
        caller = scoping.caller(self._base, given)
        return name, caller, given.get("checkpoint_ns") or "", str(id) if id else None

    @contextmanager
    def _writing(self, config: RunnableConfig) -> Iterator[Graph]:
        """Open a thread for writing, behind the fence of the run or read that the write follows."""
        name, caller, _, id = self._place(config)
        with self._reads_lock:
            read = self._reads.get((name, id))
        fence = fences.of_run(self._base, scoping.settings(config)) or read
        with (
            observing.operation("checkpoint.write", turn=lambda: fence, level=logging.DEBUG),
            fence.applied() if fence else nullcontext(),
            owners.writing(self._database, name, caller) as graph,
        ):
            yield self._parts.for_writing(graph)

    def _require_thread(self, config: RunnableConfig) -> None:
        """Stop a run that answers an interrupt of a missing thread, before it founds a new one."""
        name, caller, _, _ = self._place(config)
        if fence := fences.of_run(self._base, scoping.settings(config)):
            with owners.reading(self._database, name, caller) as graph:
                if graph is None:
                    raise fence.end(owners.was_removed(name))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Load the checkpoint that a config names, or else the latest. None means there is none.

        Args:
            config: Names the thread, and optionally a namespace and a `checkpoint_id`.

        Raises:
            InvalidInputError: The config has no `thread_id`, or the thread is another scope's.
            RemovedError: A run names no scope, and its thread has just been deleted or erased.
        """
        name, caller, namespace, id = self._place(config)
        of_run = fences.of_run(self._base, scoping.settings(config))
        fence = of_run or self._database.new_fence()
        with (
            observing.operation("checkpoint.read", turn=lambda: of_run, level=logging.DEBUG),
            owners.reading(self._database, name, caller) as graph,
        ):
            if graph is not None:
                fence.belongs_to(graph.owner, name)
                saved = Checkpoints(self._parts.for_reading(graph), self.serde)
                if (row := saved.find(namespace, id)) is None:
                    return None
                found = saved.load(row)
                # LangGraph names a checkpoint or a subgraph only once it has been shown the thread.
                if not (id or namespace or (of_run and _is_unfinished(found.checkpoint))):
                    owners.require_owner(graph, caller)
                if of_run is None:
                    with self._reads_lock:
                        self._reads[name, row.id] = fence
                return found
        # LangGraph would start a resumed run anew, and its state would have no owner.
        if of_run and caller.claim is None and owners.lately_had_owner(self._database, name):
            raise of_run.end(owners.was_removed(name))
        return None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """List checkpoints, each thread's newest first. They are read a page at a time.

        Args:
            config: Names the thread. Without one, every thread within the scope is listed.
            filter: Values that a checkpoint's metadata must have.
            before: List only checkpoints older than the one that this config names.
            limit: The most checkpoints to list.
        """
        given = scoping.settings(config or {})
        caller, names = scoping.caller(self._base, given), [scoping.thread_id(given) or ""]
        if not names[0]:
            caller = Caller(caller.claim or ())
            names = owners.names_within(self._database, caller.base)
        elif not (given.get("checkpoint_id") or given.get("checkpoint_ns")):
            with owners.reading(self._database, names[0], caller) as graph:
                if graph is not None:
                    owners.require_owner(graph, caller)
        key: dict[str, Any] = {}
        if given.get("checkpoint_id"):
            key["id"] = str(given["checkpoint_id"])
        if given.get("checkpoint_ns") is not None:
            key["space"] = fingerprint(given["checkpoint_ns"])
        until = scoping.settings(before or {}).get("checkpoint_id") or None
        found = (
            one
            for name in names
            for one in self._each(name, caller, key, until, filter or {}, limit or _PAGE)
        )
        return islice(found, None if limit is None else max(limit, 0))

    def _each(
        self,
        name: str,
        caller: Caller,
        key: Mapping[str, Any],
        before: str | None,
        wanted: Mapping[str, Any],
        expected: int,
    ) -> Iterator[CheckpointTuple]:
        """Yield one thread's matching checkpoints, with no transaction open between pages.

        `expected` is how many the caller wants, so that no page loads more.
        """
        after, count = None, 1
        while True:
            with owners.reading(self._database, name, caller) as graph:
                if graph is None or not (rows := graph.page(key, before, after, count)):
                    return
                saved = Checkpoints(graph, self.serde)
                page = [
                    saved.load(row)
                    for row in rows
                    if all(saved.body(row)[1].get(field) == one for field, one in wanted.items())
                ]
            expected = expected - len(page) if expected > len(page) else _PAGE
            after, count = rows[-1], min(2 * count, _PAGE, _PAGE if wanted else expected)
            yield from page

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a checkpoint, and return a config that names it. LangGraph calls this.

        Args:
            config: Names the thread, the namespace and the parent checkpoint.
            checkpoint: The state to store.
            metadata: What LangGraph notes about the step.
            new_versions: The channels that changed, with their versions.

        Raises:
            InvalidInputError: The thread is another scope's, or a new run does not name the scope
                that owns it.
            RemovedError: Something that the run had read was removed meanwhile.
        """
        _, caller, namespace, parent = self._place(config)
        validation.name(checkpoint["id"], "A checkpoint's id")
        values, splitter = checkpoint["channel_values"], self._splitter
        if isinstance(given := values.get(START), Command) and given.resume is not None:
            self._require_thread(config)
        logs = transcripts.writes_among(values)
        changed = {
            one: None if one in logs else splitter.split(values.get(one), one)
            for one in new_versions
        }
        metadata = get_checkpoint_metadata(config, metadata)
        with self._writing(config) as graph:
            is_new_run = metadata.get("source") == "input" and not namespace
            if is_new_run and graph.owner != (caller.claim or ()):
                raise scoping.missing_scope()
            Checkpoints(graph, self.serde).save(namespace, parent, checkpoint, metadata, changed)
        return config_of(config["configurable"]["thread_id"], namespace, checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Store what one task wrote, so that a resumed step need not run it again.

        Args:
            config: Names the checkpoint that the task started from.
            writes: Pairs of a channel and a value.
            task_id: The task's id.
            task_path: The task's place in the graph.
        """
        _, _, namespace, id = self._place(config)
        id, task = validation.name(id, "`checkpoint_id`"), validation.name(task_id, "A task's id")
        splitter = self._splitter
        if any(channel == _RESUME for channel, _ in writes):
            self._require_thread(config)
        drafts = [(channel, splitter.split(value, channel)) for channel, value in writes]
        with self._writing(config) as graph:
            Checkpoints(graph, self.serde).save_writes(namespace, id, task, task_path, drafts)

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        """Load the messages of a `TranscriptChannel`. LangGraph calls this.

        Args:
            config: Names the thread and the namespace.
            ref: The reference to the transcript that a checkpoint holds.

        Raises:
            InvalidInputError: The reference points into a thread that does not exist.
        """
        name, caller, namespace, _ = self._place(config)
        with owners.reading(self._database, name, caller) as graph:
            if graph is not None:
                graph = self._parts.for_reading(graph)
                return transcripts.Transcripts(graph, fingerprint(namespace), self.serde).read(ref)
        if ref.head:
            raise InvalidInputError(f"There is no thread {name!r} to read a transcript from.")
        return Transcript(ref.transcript_id, [], False)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Load each `DeltaChannel`'s last stored value and the writes since, to rebuild it.

        Args:
            config: Names the checkpoint.
            channels: The channels' names.
        """
        name, caller, namespace, id = self._place(config)
        with owners.reading(self._database, name, caller) as graph:
            if graph and (row := (saved := Checkpoints(graph, self.serde)).find(namespace, id)):
                return saved.delta_history(row, channels)
        return {channel: {"writes": []} for channel in channels}

    def delete_thread(self, thread_id: str) -> None:
        """Delete a thread's checkpoints. Its log and what was learned from it stay.

        `Thread.delete` removes those too.

        Args:
            thread_id: The thread's id.
        """
        self.prune([thread_id], strategy="delete")

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Delete the older checkpoints of threads, or all of them.

        Args:
            thread_ids: The threads' ids.
            strategy: `"keep_latest"` keeps each namespace's latest checkpoint, and those that a
                `DeltaChannel` is rebuilt from. `"delete"` and `"delete_all"` keep none.
        """
        validation.one_of(strategy, ("keep_latest", "delete", "delete_all"), "strategy")
        with owners.changing(self._base, _names(thread_ids, "thread")) as found:
            for graph in found:
                if strategy == "keep_latest":
                    Checkpoints(graph, self.serde).keep_latest()
                else:
                    graph.delete()
            owners.log_deletion(found if strategy != "keep_latest" else ())

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints that certain runs made.

        Args:
            run_ids: The runs' ids.

        Raises:
            InvalidInputError: A `DeltaChannel` of a later checkpoint is rebuilt from one of them.
        """
        runs = set(map(fingerprint, _names(run_ids, "run")))
        with owners.changing_runs(self._base, runs) as found:
            for graph in found:
                Checkpoints(graph, self.serde).remove_runs(runs)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread's checkpoints and log to a new thread in the same scope.

        Args:
            source_thread_id: The id of the thread to copy.
            target_thread_id: The id of the copy.

        Raises:
            NotFoundError: The source does not exist.
            InvalidInputError: The target exists already.
        """
        source, target = _names([source_thread_id, target_thread_id], "thread")
        copy_log = partial(run_log.copy, self._base.core, source, target)
        owners.copy(self._base, source, target, copy_log)

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Give a channel's next version. LangGraph calls this.

        Args:
            current: The version now, or None for a new channel.
            channel: Not used.

        Returns:
            The next number. It is text if `current` is, as in checkpoints copied from another
                saver, so that the two can be compared.
        """
        if isinstance(current, str):
            return f"{int(current.split('.')[0]) + 1:032}"
        return (current or 0) + 1

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """The asyncio twin of `list`, with the same arguments."""
        found = await asyncio.to_thread(
            self.list, config, filter=filter, before=before, limit=limit
        )
        while (one := await asyncio.to_thread(lambda: next(found, None))) is not None:
            yield one

    aget_tuple = twin(get_tuple, asyncio.to_thread)
    aget_transcript = twin(get_transcript, asyncio.to_thread)
    aget_delta_channel_history = twin(get_delta_channel_history, asyncio.to_thread)
    aput = twin(put)
    aput_writes = twin(put_writes)
    adelete_thread = twin(delete_thread)
    aprune = twin(prune)
    adelete_for_runs = twin(delete_for_runs)
    acopy_thread = twin(copy_thread)
