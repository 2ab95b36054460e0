"""Keeps a thread's log in step with the messages that a framework holds.

It writes only what is new or changed.
"""

import json
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import compress, count
from operator import itemgetter, ne
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

from afterword.agent import fencing
from afterword.agent.fencing import Fence
from afterword.base import masking, message_formats, observing
from afterword.base.paths import Labels
from afterword.base.serialization import fingerprint
from afterword.core import ScopeHandle
from afterword.errors import RemovedError
from afterword.kinds.threads import log, quoting
from afterword.operations import appending
from afterword.operations.reading import read_ahead, read_waiting
from afterword.records import Shape
from afterword.storage import addresses
from afterword.storage.addresses import is_message
from afterword.storage.rows import RemovedHistoryRow, ThreadRow
from afterword.storage.tables import removals, threads
from afterword.storage.transaction import Transaction

_CACHED_THREADS = 256
# In place of a serial: a message that is forgotten, and one that is shown but not recorded.
LEFT_OUT, UNRECORDED = -1, 0
_NOT_LOGGED = (UNRECORDED, None)
Live = TypeVar("Live")
_REQUEST_IS_GONE = (
    "This run goes on from a message that was erased, deleted or forgotten, so it was "
    "stopped. It stored nothing. Start it again with a new message."
)


@dataclass(frozen=True, kw_only=True)
class MessageReader(Generic[Live]):
    """How to read one framework's message objects."""

    shape: Shape
    id: Callable[[Live], str | None]
    # The role as the framework spells it.
    role: Callable[[Live], str]
    # The message as it is to be recorded, and what `mark` gives for that.
    fields: Callable[[Live], dict[str, Any]]
    mark: Callable[[Live], int]
    # Whether it only stands in for a message that was forgotten.
    is_forgotten: Callable[[Live], bool]
    # Whether it must not be written to the log, as a summary that the framework made must not.
    is_left_unwritten: Callable[[Live], bool]


def mark(role: str, content: object, calls: Any) -> int:
    """A number that tells whether a message has changed, at a small part of a digest's cost."""
    # The log has only the references of a memory tool's result, and the framework has its words.
    content = quoting.blanked(content) if role == "tool" else content
    if calls or not isinstance(content, str):
        content = repr((content, [(one.get("name"), one.get("args")) for one in calls or ()]))
    return hash((message_formats.ROLES.get(role, role), content))


@dataclass(slots=True)
class _Mirror:
    """A copy in RAM of what a thread's log holds. It is valid while `stamp` is the thread's."""

    stamp: object = None
    # By id, the serial and the mark; in the log's order.
    logged: dict[str, tuple[int, int]] = field(default_factory=dict)
    last_user: int = 0
    forgotten: set[str] = field(default_factory=set)
    # The scope's version before the first write that was left unencoded.
    unencoded_after: int | None = None
    # The hash of the id of the last request that a caller's own history held, as last stored.
    held_up_to: int | None = None
    # For a framework that brings no fence: the user's last message, how many messages its exchange
    # had at the last record, and the fence that began with it.
    exchange: tuple[object, int, Fence] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def catch_up(self, transaction: Transaction, thread: ThreadRow | None) -> None:
        if (stamp := _stamp(transaction, thread)) != self.stamp:
            self.stamp, self.logged, self.forgotten, self.last_user = None, {}, set(), 0
            self.held_up_to = None
            for row in threads.in_order(transaction, thread.number) if thread else ():
                fields = message_formats.unwrapped(json.loads(row.body))
                role = str(fields.get("role") or fields.get("type"))
                marked = mark(role, fields.get("content"), fields.get("tool_calls"))
                self.note(row.id, row.serial, role, marked)
            self.stamp = stamp

    def note(self, id: str, serial: int, role: str, mark: int) -> None:
        self.logged[id] = (serial, mark)
        if message_formats.ROLES.get(role) == "user":
            self.last_user = max(serial, self.last_user)


def _stamp(transaction: Transaction, thread: ThreadRow | None) -> object:
    state = transaction.state
    return state.epoch, state.removals, thread and (thread.number, thread.last_place)


# Runs in the transaction that records, with each message's serial and the places of those written.
AfterWrite = Callable[[Transaction, Sequence[int], Sequence[int]], None]


@dataclass(frozen=True, slots=True)
class Custody:
    """Where a framework keeps its history, which decides whether a removal has reached that."""

    # Whether it comes from this database, so that removed messages have left it already.
    is_stored_here: bool = False
    # Gives the places of the messages that it had before a moment, if the framework can tell.
    places_before: Callable[[datetime], Collection[int]] = lambda _: ()


@dataclass(frozen=True, slots=True)
class Provenance:
    """What an adapter has seen of where a history's messages came from, by their places."""

    # The run itself made these, so they are no copy of a logged message with the same words.
    new: Collection[int] = ()
    # Nobody said these, unless the log has them.
    made_up: Collection[int] = ()
    # A check turned these down, so they are logged as withheld.
    rejected: Collection[int] = ()
    # Whether the run ended before any model call, so that a new last exchange is withheld.
    is_blocked: bool = False


class Recorder(Generic[Live]):
    """Records the turns of any number of threads, and remembers what their logs hold."""

    def __init__(self, reader: MessageReader[Live]) -> None:
        self._reader = reader
        self._mirrors = LRUCache[tuple[Labels, str], _Mirror](_CACHED_THREADS)
        self._lock = threading.Lock()

    def _mirror(self, scope: ScopeHandle, name: str) -> _Mirror:
        with self._lock:
            return self._mirrors.setdefault((scope.labels, name), _Mirror())

    def record(
        self,
        scope: ScopeHandle,
        name: str,
        messages: Sequence[Live],
        *,
        checkpointed: bool,
        after_write: AfterWrite,
        encode: bool,
        custody: Custody,
        provenance: Provenance,
    ) -> list[int]:
        """Record the new and changed messages, and return each message's serial.

        With a checkpointer, what left the state is set aside. Unless `encode`, answers wait for the
        thread's next record or for a recall. Removed messages are not recorded again, and get
        `LEFT_OUT`. If a removal has come into the exchange under way, this raises `RemovedError`.
        """
        mirror = self._mirror(scope, name)
        history = _History(self._reader, mirror, scope, name, messages)
        fence = fencing.current(scope.core.database) or history.fence()
        fence.belongs_to(scope.labels, name)
        with observing.operation("agent.record", scope.labels, lambda: fence):
            with fence.applied():
                serials = history.write(checkpointed, after_write, custody, provenance)
            if encode and (after := mirror.unencoded_after) is not None:
                mirror.unencoded_after = None
                _encode(scope, after)
        return serials

    def logged(self, scope: ScopeHandle, name: str) -> set[str]:
        """Return the ids of the messages in a thread's log."""
        mirror = self._mirror(scope, name)
        with mirror.lock, scope.reading() as transaction:
            mirror.catch_up(transaction, threads.find(transaction, name))
            return set(mirror.logged)

    def removed(
        self, scope: ScopeHandle, name: str, messages: Sequence[Live], custody: Custody
    ) -> tuple[set[int], list[int]]:
        """Return the places of a checkpointed history's removed messages, and every serial."""
        mirror = self._mirror(scope, name)
        history = _History(self._reader, mirror, scope, name, messages)
        marks = history.marks()
        with mirror.lock:
            with scope.reading() as transaction:
                if not (removal := last_removal(transaction, name)):
                    return set(), []
                mirror.catch_up(transaction, thread := threads.find(transaction, name))
            serials, _ = history.known(marks, checkpointed=True)
            return history.removed(thread, serials, removal, custody), serials


@dataclass(slots=True)
class _History(Generic[Live]):
    """The messages that a framework holds of one thread, to be compared with the thread's log."""

    reader: MessageReader[Live]
    mirror: _Mirror
    scope: ScopeHandle
    name: str
    messages: Sequence[Live]

    def _role(self, place: int) -> str | None:
        return message_formats.ROLES.get(self.reader.role(self.messages[place]))

    def _start(self) -> int:
        """Return the place of the user's last message, where the exchange under way starts."""
        places = reversed(range(len(self.messages)))
        return next((at for at in places if self._role(at) == "user"), 0)

    def _hash_of_request(self) -> int:
        id = self.reader.id(self.messages[self._start()]) if self.messages else None
        return fingerprint(id or "")

    def marks(self) -> list[int]:
        """Mark each message as the log will hold it, which is without its secrets if so wanted."""
        marks = list(map(self.reader.mark, self.messages))
        for place, message in enumerate(self.messages if self.scope.core.masks_secrets else ()):
            fields = message_formats.unwrapped(self.reader.fields(message))
            said = [fields.get("content"), fields.get("tool_calls")]
            if (masked := masking.masked_json(said)) != said:
                marks[place] = mark(self.reader.role(message), *masked)
        return marks

    def fence(self) -> Fence:
        """Return the fence of the exchange under way, which goes on for as long as that grows."""
        exchange, earlier = self.messages[self._start() :], self.mirror.exchange
        asked = [(self.reader.id(one), self.reader.mark(one)) for one in exchange[:1]]
        if earlier and earlier[0] == asked and len(exchange) > earlier[1]:
            fence = earlier[2]
        else:
            fence = fencing.begin(self.scope, self.name)
        self.mirror.exchange = (asked, len(exchange), fence)
        return fence

    def known(
        self, marks: list[int], checkpointed: bool, new: Collection[int] = ()
    ) -> tuple[list[int], list[int]]:
        """Return each message's serial as far as the log has it, and the places of the rest."""
        reader, mirror, messages = self.reader, self.mirror, self.messages
        ids, logged = list(map(reader.id, messages)), mirror.logged
        known = [logged.get(id or "", _NOT_LOGGED) for id in ids]
        serials, unwritten, nameless = [serial for serial, _ in known], [], []
        for place in compress(count(), map(ne, marks, map(itemgetter(1), known))):
            if reader.is_forgotten(messages[place]) or ids[place] in mirror.forgotten:
                serials[place] = LEFT_OUT
            elif not reader.is_left_unwritten(messages[place]):
                unwritten.append(place)
                # With no checkpointer, a history that is sent again gets new ids each time.
                if not serials[place] and not (ids[place] and checkpointed) and place not in new:
                    nameless.append(place)
        if nameless:
            start = len(marks) if self._start() in new else self._start()
            matched = _by_content(mirror, start, marks, serials, nameless)
            serials = [matched.get(place, serial) for place, serial in enumerate(serials)]
            unwritten = [place for place in unwritten if place not in matched]
        return serials, unwritten

    def removed(
        self,
        thread: ThreadRow | None,
        serials: Sequence[int],
        removal: RemovedHistoryRow,
        custody: Custody,
    ) -> set[int]:
        """Return the places of the messages that the caller still holds and a removal took.

        No word or hash of a removed message is kept, so one is known by where it stands: the log
        lacks it, and it is older than something that the log has. The last exchange counts as new.
        """
        # A system message is the program's own, and is sent anew with every history.
        spoken = [at for at in range(len(self.messages)) if self._role(at) != "system"]
        unknown = [at for at in spoken if not is_message(serials[at])]
        last_known = max((at for at in spoken if is_message(serials[at])), default=None)
        start = self._start()
        earlier = [at for at in unknown if at < start]
        if last_known is not None:
            last_logged = max((serial for serial, _ in self.mirror.logged.values()), default=0)
            removed_from_end = thread.last_place - addresses.place_of(last_logged) if thread else 0
            later = [at for at in earlier if at > last_known]
            return set(earlier).difference(later[removed_from_end:])
        if not unknown:
            return set()
        older = set(custody.places_before(removal.at)).intersection(unknown)
        is_resumed = start < len(serials) - 1 and self._hash_of_request() == removal.held_up_to
        if start in older or is_resumed:
            raise RemovedError(_REQUEST_IS_GONE)
        return older.union(earlier)

    def write(
        self, checkpointed: bool, after_write: AfterWrite, custody: Custody, provenance: Provenance
    ) -> list[int]:
        mirror, scope, name, marks = self.mirror, self.scope, self.name, self.marks()
        with mirror.lock:
            with scope.reading() as transaction:
                mirror.catch_up(transaction, thread := threads.find(transaction, name))
                removal = None if custody.is_stored_here else last_removal(transaction, name)
                if fence := fencing.current(scope.core.database):
                    fence.check(transaction.connection)
            serials, unwritten = self.known(marks, checkpointed, provenance.new)
            unwritten = [at for at in unwritten if serials[at] or at not in provenance.made_up]
            start = self._start()
            if serials[start : start + 2] == [LEFT_OUT] * 2 and not any(map(is_message, serials)):
                raise RemovedError(_REQUEST_IS_GONE)
            if removal:
                gone = self.removed(thread, serials, removal, custody)
                serials = [LEFT_OUT if at in gone else one for at, one in enumerate(serials)]
                unwritten = [place for place in unwritten if place not in gone]
            if not unwritten and not (checkpointed and thread and _moved(mirror, thread, serials)):
                return serials
            entries = _with_withheld({at: self._entry(at) for at in unwritten}, serials, provenance)
            # The recall that follows needs the user's message encoded, so that costs nothing more.
            early = [one for one in entries if one.message.view.voice == "user"]
            wait_for_reader = read_ahead(scope, name, entries[-1].message) if early else None
            hand_over = scope.core.encoding.ahead(log.searched_texts(early))
            with scope.writing() as transaction:
                hand_over(transaction)
                version = transaction.state.version
                mirror.catch_up(transaction, threads.find(transaction, name))
                mirror.stamp = None  # until this is committed
                done = log.append(transaction, name, entries)
                appending.after_revisions(transaction, done.reworded)
                appending.after_addition(scope.core, transaction, done)
                stored = {row.id: row.serial for row in done.rows}
                for place, entry in zip(unwritten, entries, strict=True):
                    serials[place] = stored.get(entry.id, LEFT_OUT)
                    if entry.id in stored:
                        role = self.reader.role(self.messages[place])
                        mirror.note(entry.id, serials[place], role, marks[place])
                    else:
                        mirror.forgotten.add(entry.id)
                thread = threads.find(transaction, name)
                if checkpointed and thread:
                    _set_aside(transaction, thread, _moved(mirror, thread, serials))
                asked = self._hash_of_request() if checkpointed else 0
                if thread and not custody.is_stored_here and mirror.held_up_to != asked:
                    threads.save(transaction, thread.number, held_up_to=asked)
                    mirror.held_up_to = asked
                after_write(transaction, serials, unwritten)
                stamp = _stamp(transaction, thread)
            mirror.stamp = stamp
            has_queued = transaction.has_queued or transaction.has_unread
            if has_queued and mirror.unencoded_after is None:
                mirror.unencoded_after = version
        if wait_for_reader:
            wait_for_reader()
        return serials

    def _entry(self, place: int) -> log.Entry:
        message = self.messages[place]
        accepted = message_formats.accept_oversize(self.reader.fields(message), any_role=True)
        id = self.reader.id(message) or secrets.token_hex(8)
        return self.scope.core.storable(log.Entry(id, replace(accepted, shape=self.reader.shape)))


def _encode(scope: ScopeHandle, after: int) -> None:
    """Encode what was recorded since a version of the scope.

    An encoder that is loaded here does so in the background. Any other may well fail, and its
    warning then belongs to the caller.
    """

    def encode() -> None:
        scope.core.encoding.after_write(scope.labels, after)
        read_waiting(scope)

    if scope.core.encoding.quick:
        scope.core.encoding.afterwards.run(encode)
    else:
        encode()


def _with_withheld(
    entries: dict[int, log.Entry], serials: Sequence[int], provenance: Provenance
) -> list[log.Entry]:
    """Mark what was rejected as withheld, and a blocked run's input with all that follows it."""
    asked = {at for at in entries if entries[at].message.view.voice == "user" and not serials[at]}
    start = max(asked) if asked and provenance.is_blocked else len(serials)
    while provenance.is_blocked and start - 1 in asked:
        start -= 1
    return [
        replace(one, withheld=at >= start or at in provenance.rejected)
        for at, one in entries.items()
    ]


def last_removal(transaction: Transaction, name: str) -> RemovedHistoryRow | None:
    """Return the last removal from a thread whose history a caller holds, if there was one."""
    return removals.history(transaction.connection, removals.thread(transaction.key.labels, name))


def _by_content(
    mirror: _Mirror, current: int, marks: list[int], serials: list[int], nameless: list[int]
) -> dict[int, int]:
    """Return, by place, the log's serials for messages that no id identifies.

    `current` is the place of the user's last message.
    """
    logged = sorted(mirror.logged.values())
    latest = [one for one in logged if one[0] >= mirror.last_user]
    matched = {}
    # A user may say the same again, so the last exchange matches only the log's own last.
    if [mark for _, mark in latest] == marks[current : current + len(latest)]:
        matched = {place: serial for place, (serial, _) in enumerate(latest, current)}
    taken, free = {*serials, *matched.values()}, defaultdict(list)
    for serial, mark in logged:
        if serial not in taken:
            free[mark].append(serial)
    for place in reversed(nameless):
        if place < current and free[marks[place]]:
            matched[place] = free[marks[place]].pop()
    return {place: matched[place] for place in nameless if place in matched}


def _moved(mirror: _Mirror, thread: ThreadRow, serials: Sequence[int]) -> dict[str, Any]:
    """The thread's columns that are out of date, with their new values.

    A message is set aside once it has left the framework's state, as after a trim or a fork.
    Messages that the log had before any state held one never were in it, so they are not set aside.
    """
    held = set(serials)
    first = thread.state_from or min(
        (serial for serial in held if is_message(serial)), default=None
    )
    left = sorted(serial for serial, _ in mirror.logged.values() if serial not in held)
    aside = addresses.runs(serial for serial in left if first and serial >= first)
    wanted = {"state_from": first, "aside": json.dumps(aside) if aside else None}
    return {name: value for name, value in wanted.items() if getattr(thread, name) != value}


def _set_aside(transaction: Transaction, thread: ThreadRow, moved: dict[str, Any]) -> None:
    if moved:
        threads.save(transaction, thread.number, **moved)
    if "aside" in moved:
        after = {tuple(run) for run in json.loads(moved["aside"] or "[]")}
        changed = after.symmetric_difference(threads.set_aside(thread))
        threads.remove_summaries_covering(transaction, min(first for first, _ in changed))
