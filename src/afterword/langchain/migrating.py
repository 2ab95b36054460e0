"""Copies another LangGraph checkpointer's threads and another store's items into Afterword."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.store.base import BaseStore, Item, PutOp

from afterword.api.handles import Home, handle_of
from afterword.api.persistence import NewFact, ParsedMessage, ParsedStoreItem, Tally, store_path
from afterword.api.scope import Scope
from afterword.base import message_formats, paths, validation
from afterword.base.paths import Labels
from afterword.base.serialization import fingerprint
from afterword.core import Progress, ScopeHandle
from afterword.errors import InvalidInputError
from afterword.langchain import store, stubs
from afterword.langchain.beta_types import DeltaSnapshot, TranscriptRef, TranscriptWrite
from afterword.langchain.checkpointer import Checkpointer
from afterword.operations.transfer import importing
from afterword.operations.transfer.parsed import FollowedFact
from afterword.records import Imported

# A checkpoint's thread, namespace and id.
Key = tuple[str, str, str]
# When an item expires and its lifetime in minutes, by its namespace and key.
Expiries = Mapping[tuple[tuple[str, ...], str], tuple[datetime, float]]

_OWNER, _EVERY_ITEM = "{scope}", 2**31 - 1


@dataclass(frozen=True, slots=True)
class Origin:
    """What is to be moved. A database can list its keys and expiries, which the interfaces hide."""

    checkpointer: BaseCheckpointSaver[Any] | None
    store: BaseStore | None
    keys: Iterable[Key] | None = None
    expiries: Expiries = field(default_factory=dict)


def migrate(
    memory: Home,
    *,
    checkpointer: BaseCheckpointSaver[Any] | None = None,
    store: BaseStore | None = None,
    scope_by: str | None = None,
    facts: str | None = None,
    progress: Progress | None = None,
) -> Imported:
    """Copy a LangGraph checkpointer's threads and a store's items, with their dates.

    Every checkpoint is kept, so history and paused runs go on under `Checkpointer`. The messages
    join their thread's log, where recall finds them. The source is only read, and a second run
    adds only what is new.

    Args:
        memory: The scope that gets them, or a `Memory` for its root.
        checkpointer: The checkpointer to copy from, such as a `SqliteSaver`.
        store: The store to copy from. Its items keep their namespaces, for `Store(memory)`.
        scope_by: A key of the checkpoints' metadata, such as `"user_id"`. Each thread goes to the
            scope of that name, below `memory`.
        facts: A namespace whose items also become facts, such as `"memories/{scope}"`. The label
            at `{scope}` names the scope below `memory` that gets them, and `*` is any label.
        progress: Called with the name of a stage, how much of it is done and its total.

    Raises:
        InvalidInputError: No source is given, or a thread's id belongs to another scope already.
    """
    if not isinstance(checkpointer, BaseCheckpointSaver | None):
        raise InvalidInputError(f"{validation.shown(checkpointer)} is not a checkpointer.")
    if not isinstance(store, BaseStore | None) or (checkpointer is None and store is None):
        raise InvalidInputError("Give a LangGraph `checkpointer`, a `store`, or both.")
    return move(handle_of(memory), [Origin(checkpointer, store)], scope_by, facts, progress)


def move(
    base: ScopeHandle,
    origins: Sequence[Origin],
    scope_by: str | None,
    facts: str | None,
    progress: Progress | None,
) -> Imported:
    pattern = None if facts is None else validation.name(facts, "`facts`").strip("/").split("/")
    if any("{" in one and one != _OWNER for one in pattern or ()):
        raise InvalidInputError(f"In {facts!r}, the label that names a scope must be {_OWNER}.")
    tally, touched = Tally(), dict[Labels, None]()

    def keep(labels: Labels, records: Sequence[Any]) -> None:
        if records:
            importing.store(ScopeHandle(base.core, labels), records, tally)
            touched[labels] = None

    for origin in origins:
        if (source := origin.checkpointer) is not None:
            by_thread = defaultdict(list)
            for thread, namespace, id in _keys(source) if origin.keys is None else origin.keys:
                by_thread[thread].append((id, namespace))
            for done, (thread, keys) in enumerate(by_thread.items(), 1):
                one = _Thread(source, base, thread, sorted(keys))
                if (labels := one.owner(scope_by)) is None:
                    tally.skipped[f"threads with no {scope_by} in their metadata"] += 1
                else:
                    keep(labels, one.copy(labels, tally))
                if progress:
                    progress("copying threads", done, len(by_thread))
        if origin.store is not None:
            items = origin.store.search((), limit=_EVERY_ITEM, refresh_ttl=False)
            for labels, records in _items(base, items, origin.expiries, pattern, tally).items():
                keep(labels, records)
    return importing.finish(base.core, tally, list(touched), progress)


def _keys(source: BaseCheckpointSaver[Any]) -> list[Key]:
    found = (one.config["configurable"] for one in source.list(None))
    return [(one["thread_id"], one.get("checkpoint_ns", ""), one["checkpoint_id"]) for one in found]


class _Thread:
    """Copies one thread, oldest checkpoint first and one at a time."""

    def __init__(
        self,
        source: BaseCheckpointSaver[Any],
        base: ScopeHandle,
        name: str,
        keys: list[tuple[str, str]],
    ) -> None:
        self._source, self._name, self._keys, self._base = source, name, keys, base
        self._target = Checkpointer(Scope(base), serde=source.serde)
        self._heads: dict[tuple[str, str], int] = {}

    def _load(self, id: str, namespace: str) -> CheckpointTuple | None:
        return self._source.get_tuple(self._config(namespace, id))

    def _config(self, namespace: str, id: str | None, **more: Any) -> RunnableConfig:
        place = {"thread_id": self._name, "checkpoint_ns": namespace, "checkpoint_id": id}
        return {"configurable": {**place, **more}}

    def owner(self, scope_by: str | None) -> Labels | None:
        if scope_by is None:
            return self._base.labels
        for saved in filter(None, (self._load(*key) for key in self._keys)):
            if (value := saved.metadata.get(scope_by)) not in (None, ""):
                return paths.check_labels((*self._base.labels, str(value)))
        return None

    def copy(self, labels: Labels, tally: Tally) -> list[ParsedMessage]:
        """Store the checkpoints, and return the messages of the branch that the thread is on."""
        scope = Scope(ScopeHandle(self._base.core, labels))
        config = partial(self._config, scope=scope)
        versions: dict[tuple[str, str | None], Mapping[str, Any]] = {}
        log = _Log(str(self._name))
        for id, namespace in self._keys:
            if (saved := self._load(id, namespace)) is None:
                continue
            parent = (saved.parent_config or {}).get("configurable", {}).get("checkpoint_id")
            before = versions.get((namespace, parent), {})
            now = versions[namespace, id] = saved.checkpoint["channel_versions"]
            stored, shown = self._values(saved, namespace)
            present = self._target.get_tuple(config(namespace, id))
            tally.count("checkpoints", is_new=present is None)
            if present is None:
                changed = {name: one for name, one in now.items() if before.get(name) != one}
                checkpoint: Any = {**saved.checkpoint, "channel_values": stored}
                self._target.put(config(namespace, parent), checkpoint, saved.metadata, changed)
            writes = defaultdict(list)
            if len(saved.pending_writes or ()) > len((present and present.pending_writes) or ()):
                for task, channel, value in saved.pending_writes or ():
                    writes[task].append((channel, value))
            for place, (task, pairs) in enumerate(writes.items()):
                # The tasks' paths decide their order, and only that order is known here.
                self._target.put_writes(config(namespace, id), pairs, task, f"{place:06}")
            if not namespace:
                log.note(saved, parent, shown)
        return log.messages(tally)

    def _values(self, saved: CheckpointTuple, space: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a checkpoint's values as they are to be stored, and as its graph sees them."""
        stored, shown = (dict(saved.checkpoint["channel_values"]) for _ in range(2))
        for name, value in saved.checkpoint["channel_values"].items():
            if isinstance(value, DeltaSnapshot):
                shown[name] = value.value
            elif isinstance(value, TranscriptRef):
                entries = self._source.get_transcript(config=saved.config, ref=value).entries
                shown[name] = [one.value for one in entries]
                head = self._heads.get((space, value.transcript_id), 0)
                if value.head > head:
                    self._heads[space, value.transcript_id] = value.head
                    write = TranscriptWrite(value.transcript_id, head, value.head, entries[head:])
                    stored[name] = write
        return stored, shown


class _Log:
    """Works out what was said in a thread, and when, from its checkpoints."""

    def __init__(self, thread: str) -> None:
        self._thread, self._last = thread, ""
        # For each checkpoint: its parent, its time, and its messages' places in `_versions`.
        self._steps: dict[str, tuple[str | None, datetime, list[int]]] = {}
        self._versions: list[tuple[str, BaseMessage]] = []
        self._places: defaultdict[str, list[int]] = defaultdict(list)

    def note(self, saved: CheckpointTuple, parent: str | None, values: dict[str, Any]) -> None:
        names = [name for name, one in values.items() if _holds_messages(name, one)]
        found = values["messages" if "messages" in names else names[0]] if names else []
        seen: defaultdict[str, int] = defaultdict(int)
        placed = [self._place(one, seen, "") for one in _as_messages(found)]
        if isinstance(saved.checkpoint["channel_values"].get("messages"), DeltaSnapshot | None):
            # A `DeltaChannel` keeps what was added in the writes, and seldom in the checkpoint.
            written = (one for _, name, one in saved.pending_writes or () if name == "messages")
            added = [one for value in written for one in _as_messages(value)]
            placed += [self._place(one, seen, saved.checkpoint["id"]) for one in added if one.id]
        self._last = saved.checkpoint["id"]
        self._steps[self._last] = parent, datetime.fromisoformat(saved.checkpoint["ts"]), placed

    def _place(self, message: BaseMessage, seen: defaultdict[str, int], step: str) -> int:
        """Keep each version of a message once, however many checkpoints hold it."""
        if not (id := message.id):
            said = ascii([message.type, message.content, step])
            seen[said] += 1
            id = f"{fingerprint(f'{said} {seen[said]}') % 2**64:016x}"
        for place in self._places[id]:
            if self._versions[place][1] == message:
                return place
        self._places[id].append(len(self._versions))
        self._versions.append((id, message))
        return len(self._versions) - 1

    def messages(self, tally: Tally) -> list[ParsedMessage]:
        """Return each message as it last stood, with the time at which it first appeared."""
        branch, id = [], self._last
        while step := self._steps.pop(id, None):
            branch.append(step)
            id = step[0] or ""
        said: dict[str, tuple[datetime, BaseMessage]] = {}
        for _, at, places in reversed(branch):
            for id, message in map(self._versions.__getitem__, places):
                said[id] = said.get(id, (at,))[0], message
        parsed = []
        for id, (at, message) in said.items():
            if stubs.is_summary(message) or stubs.is_stand_in(message):
                continue
            try:
                incoming = message_formats.accept({**message.model_dump(), "at": at})
            except InvalidInputError:
                tally.skipped["messages that only their checkpoint can hold"] += 1
                continue
            parsed.append(ParsedMessage(self._thread, replace(incoming, shape="langchain"), id))
        return parsed


def _holds_messages(name: str, value: object) -> bool:
    return isinstance(value, list) and (
        name == "messages" or (bool(value) and all(isinstance(one, BaseMessage) for one in value))
    )


def _as_messages(value: Any) -> Iterator[BaseMessage]:
    for one in value if isinstance(value, list) else [value]:
        # A channel may hold anything, and what is no message stays in its checkpoint alone.
        with suppress(ValueError, NotImplementedError, KeyError, TypeError):
            (message,) = convert_to_messages([one])
            if not isinstance(message, RemoveMessage):
                yield message


def _items(
    base: ScopeHandle,
    items: Iterable[Item],
    expiries: Expiries,
    pattern: list[str] | None,
    tally: Tally,
) -> dict[Labels, list[Any]]:
    records: defaultdict[Labels, list[Any]] = defaultdict(list)
    now = datetime.now(UTC)
    for item in sorted(items, key=lambda one: _aware(one.created_at)):
        namespace = tuple(item.namespace)
        end, minutes = expiries.get((namespace, item.key), (None, None))
        if end and _aware(end) <= now:
            tally.skipped["items that have expired"] += 1
            continue
        operation = PutOp(namespace, item.key, item.value, ttl=minutes)
        entry = store.entry_of(store_path(namespace), operation, ["$"])
        times = {"created_at": _aware(item.created_at), "updated_at": _aware(item.updated_at)}
        times |= {"expires_at": _aware(end)} if end else {}
        below = _match(pattern, namespace)
        labels = paths.check_labels((*base.labels, *(below or ())))
        # An item whose user is known is erased with them, as one that their run wrote is.
        entry = replace(entry, writer=paths.to_path(labels) if below else None)
        records[base.labels].append(ParsedStoreItem(entry, times))
        if entry.text and below is not None:
            fact = NewFact(
                text=_words(item.value) or entry.text,
                at=times["updated_at"],
                valid_until=times.get("expires_at"),
                read_dates=False,
                id=f"{fingerprint(ascii([namespace, item.key])) % 2**64:016x}",
            )
            records[labels].append(FollowedFact(fact))
    return records


def _words(value: dict[str, Any]) -> str | None:
    """Return the text of a memory that LangMem wrote, without its wrapping."""
    content = value.get("content")
    if isinstance(content, dict) and list(content) == ["content"]:
        content = content["content"]
    is_plain = value.keys() <= {"kind", "content"}
    return content.strip() if is_plain and isinstance(content, str) else None


def _match(pattern: list[str] | None, namespace: tuple[str, ...]) -> Labels | None:
    """Return the labels that stand at `{scope}`, or None if the namespace does not begin so."""
    if pattern is None or len(namespace) < len(pattern):
        return None
    pairs = list(zip(pattern, namespace, strict=False))
    if any(wanted not in (_OWNER, "*", label) for wanted, label in pairs):
        return None
    return tuple(label for wanted, label in pairs if wanted == _OWNER)


def _aware(moment: datetime) -> datetime:
    """LangGraph's SQLite store gives its times in UTC, without saying so."""
    return validation.in_zone(moment, UTC)
