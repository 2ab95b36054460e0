"""Keeps what a prompt shows before an exchange's steps, so that every step is sent the same.

Providers bind a model's thinking to all that came before it, and their caches match by prefix. A
beginning is stored, since the next step may run in another process. It holds references and no
words, so a removal has nothing to chase: a beginning whose words have changed is built anew.
"""

import json
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from afterword.base import paths, validation
from afterword.base.serialization import fingerprint
from afterword.core import ScopeHandle
from afterword.errors import StorageError
from afterword.jobs import queue
from afterword.jobs.queue import Schedule, SupersededError
from afterword.kinds.episodes.recording import to_episode
from afterword.kinds.instructions.versions import Part
from afterword.kinds.threads import quoting, summarising
from afterword.operations.context import fitting
from afterword.operations.context.turns import Turn
from afterword.prompt.history import Cut
from afterword.prompt.lines import Line, Source
from afterword.prompt.options import Options
from afterword.recall import packing
from afterword.recall.said import Messages
from afterword.records import Examples
from afterword.storage import addresses
from afterword.storage.database import unsynced, waiting_at_most
from afterword.storage.rows import BeginningRow
from afterword.storage.tables import beginnings, episodes, facts, removals, threads, withheld
from afterword.storage.transaction import Transaction

# A prompt is a read, so it waits only for a write that is just ending.
_PATIENCE = 0.02
_MOST_UNSTORED = 256


@dataclass(frozen=True, slots=True, kw_only=True)
class Beginning:
    """All that was drawn from memory for a prompt, and how the thread was cut to fit beside it."""

    budget: int
    lines: Sequence[Line]
    now: datetime
    cut: Cut
    # How many steps there were already, the tokens that these have, and whether their thinking
    # was bound to another beginning.
    steps: int
    step_tokens: int
    is_thinking_stale: bool
    # How many of those steps a record stands for, its size, and the serial of the first one shown.
    passed: int = 0
    record_tokens: int = 0
    first_step: int = 0
    # When it was built, as a timestamp, and the hints that its steps have been given since.
    built_at: float = 0
    hints: Sequence[Sequence[int]] = ()
    # Tells whether what it shows has changed since. It is too short to confirm a guess at that.
    digest: int = 0
    # The references in the steps' results whose words were not available.
    missing: Sequence[str] = ()


def missing(steps: Sequence[Turn]) -> list[str]:
    results = (block.text for one in steps for call in one.calls for block in call.result or ())
    return sorted(quoting.missing(results))


def digest(turns: Sequence[Turn]) -> int:
    def words(turn: Turn) -> object:
        results = [block.text for call in turn.calls for block in call.result or ()]
        return turn.role, turn.text, [call.arguments for call in turn.calls], results

    return zlib.crc32(json.dumps(list(map(words, turns))).encode())


class Slot:
    """The place of one exchange's beginning. Each choice of options has its own."""

    def __init__(
        self,
        scope: ScopeHandle,
        transaction: Transaction,
        thread: str,
        current: Sequence[Turn],
        options: Options,
    ) -> None:
        self._scope, self._thread = scope, thread
        # The serial of the user's message, or 0 if that is not in the log.
        self._exchange = max(current[0].serial, 0) if current else 0
        self._key = fingerprint(repr(([(turn.serial, turn.text) for turn in current], options)))
        self._rows = beginnings.of_thread(transaction, thread)
        self._unstored = scope.core.unstored_beginnings.get((scope.labels, thread))
        self._stamp = removals.clock(transaction.connection)
        self._scopes = [one.key.labels for one in transaction.visible()]
        # To read from a scope must not create it.
        self.can_keep = transaction.key.labels in self._scopes

    @property
    def _known(self) -> list[BeginningRow]:
        return [self._unstored, *self._rows] if self._unstored else self._rows

    @property
    def is_filled(self) -> bool:
        return any(row.key == self._key for row in self._known)

    def kept(self, transaction: Transaction, thread: int) -> Beginning | None:
        """Read the beginning with its words as they are now. Returns None if any are gone."""
        if not (body := next((row.body for row in self._known if row.key == self._key), None)):
            return None
        fields = json.loads(body)
        del fields["stamp"], fields["quoted"]
        lines = list(map(_loaded, fields["lines"]))
        if (worded := _with_words(self._scope, transaction, thread, lines)) is None:
            return None
        now, cut = datetime.fromisoformat(fields["now"]), Cut(**fields["cut"])
        return Beginning(**{**fields, "lines": worded, "now": now, "cut": cut})

    def last_cut(self, budget: int) -> Cut | None:
        """Return how the thread's latest prompt with this budget was cut."""
        for row in sorted(self._known, key=lambda row: -row.exchange):
            if (fields := json.loads(row.body or "{}")).get("budget") == budget:
                return Cut(**fields["cut"])
        return None

    def had_another(self, steps: int) -> bool:
        """Whether any of these steps was the answer to a beginning that was built earlier."""

        def came_before(row: BeginningRow) -> bool:
            if row.exchange != self._exchange:
                # The thread has gone back, as it does when its last user message is forgotten.
                return row.exchange > self._exchange
            other = json.loads(row.body or "{}")
            return bool(other.get("is_thinking_stale", True) or other["steps"] < steps)

        return any(map(came_before, self._known))

    def keep(self, beginning: Beginning) -> bool:
        """Store a beginning. Returns False if a removal came since the slot was read."""
        fields = {**asdict(replace(beginning, lines=())), "now": beginning.now.isoformat()}
        fields |= {"lines": list(map(_dumped, beginning.lines)), "stamp": self._stamp}
        body = json.dumps({**fields, "quoted": _quoted(beginning.lines)})
        row = BeginningRow(self._key, self._exchange, body)
        if self.can_keep and row not in self._rows:
            with suppress(SupersededError):
                return self._store(row)
            return False
        return True

    def confirm(self) -> None:
        """Note that the kept beginning is sent again, after all the removals so far."""
        row = next(row for row in self._known if row.key == self._key)
        fields = json.loads(row.body or "{}")
        if row not in self._rows or fields["stamp"] != self._stamp:
            with suppress(SupersededError):
                self._store(row._replace(body=json.dumps({**fields, "stamp": self._stamp})))

    def ask_for_note(self, last_serial: int) -> None:
        """Have the steps so far summarised, if that is due and can be asked for at once."""
        with self._scope.reading() as transaction:
            if last_serial <= 0 or not summarising.is_due_in_loop(transaction, last_serial):
                return
        # A later step asks again, and the record stands without a note.
        with (
            suppress(StorageError, SupersededError),
            waiting_at_most(_PATIENCE),
            self._scope.writing() as transaction,
        ):
            self._refuse_if_lost_anything(transaction)
            now = Schedule(timedelta(), timedelta())
            queue.enqueue(transaction, summarising.JOB, addresses.thread_of(last_serial), now)
        self._scope.core.wake()

    def _store(self, row: BeginningRow) -> bool:
        """Write a row if that can be done at once. Otherwise this process remembers it."""
        waiting, name = self._scope.core.unstored_beginnings, (self._scope.labels, self._thread)
        try:
            with unsynced(), waiting_at_most(_PATIENCE), self._scope.writing() as transaction:
                self._refuse_if_lost_anything(transaction)
                beginnings.put(transaction, self._thread, row)
        except StorageError:
            with self._scope.reading() as transaction:
                self._refuse_if_lost_anything(transaction)
            if len(waiting) >= _MOST_UNSTORED:
                waiting.clear()
            waiting[name] = row
        else:
            waiting.pop(name, None)
        return True

    def _refuse_if_lost_anything(self, transaction: Transaction) -> None:
        """Raise if a scope that was read has had a removal since, or was erased."""
        wanted = ((labels, removals.anything_in(labels)) for labels in self._scopes)
        if _is_any_removed(transaction, self._stamp, wanted):
            raise SupersededError


@dataclass(frozen=True, slots=True)
class Sent:
    """What a thread's latest prompt drew from memory, and the removals' clock as it was built."""

    stamp: int
    lines: Sequence[Line]
    quoted: int
    missing: Sequence[str]
    first_step: int

    def has_lost_words(self, scope: ScopeHandle, transaction: Transaction, thread: int) -> bool:
        """Whether a message that it quotes has changed or is withheld, or any memory is gone."""
        said = [one for one in self.lines if one.source.kind == "message"]
        worded = _with_words(scope, transaction, thread, said) if said else []
        if worded is None or _quoted(worded) != self.quoted:
            return True
        sources = [one.source for one in self.lines if one.source.kind in ("fact", "episode")]
        wanted = ((one.scope, removals.memory(one.scope, one.id)) for one in sources)
        return _is_any_removed(transaction, self.stamp, wanted)


def _is_any_removed(
    transaction: Transaction, stamp: int, wanted: Iterable[tuple[paths.Labels, bytes]]
) -> bool:
    """Whether any of these subjects, each given with its scope, was removed or erased since."""
    removed = {subject for _, subject in removals.since(transaction.connection, stamp)}
    return bool(removed) and any(
        not removed.isdisjoint([subject, *map(removals.whole_scope, paths.lineage(labels))])
        for labels, subject in wanted
    )


def last_sent(transaction: Transaction, name: str) -> Sent | None:
    rows = beginnings.of_thread(transaction, name)
    kept = [(row.exchange, json.loads(row.body)) for row in rows if row.body]
    if not kept:
        return None
    _, fields = max(kept, key=lambda one: (one[1]["stamp"], one[0]))
    lines = list(map(_loaded, fields["lines"]))
    return Sent(fields["stamp"], lines, fields["quoted"], fields["missing"], fields["first_step"])


def _quoted(lines: Iterable[Line]) -> int:
    words = [one.words for one in lines if one.source.kind == "message"]
    return zlib.crc32(json.dumps(words).encode())


def _dumped(line: Line) -> list[object]:
    source = {name: one for name, one in asdict(line.source).items() if one or name == "scope"}
    if line.source.serial:
        # A caller chose these names, so they may be a person's words too.
        source |= {"id": "", "thread": None}
    return [line.section, line.label, line.at and line.at.isoformat(), source]


def _loaded(stored: Sequence[Any]) -> Line:
    section, label, at, fields = stored
    lists = {name: tuple(one) for name, one in fields.items() if isinstance(one, list)}
    source, moment = Source(**{**fields, **lists}), at and datetime.fromisoformat(at)
    return Line(section, source, "Shown since this exchange began", "", label, at=moment)


def _with_words(
    scope: ScopeHandle, transaction: Transaction, thread: int, lines: Iterable[Line]
) -> list[Line] | None:
    """Read each line's words from its source, unless that is gone or is withheld."""
    lines, owners = list(lines), {one.key.labels: one for one in transaction.visible()}
    hidden = withheld.stretches(transaction, but_for=[thread])
    quoted = (one.source.serial for one in lines if one.source.kind == "message")
    said = Messages(transaction).read(quoted)
    found = []
    for line in lines:
        source, owner, words = line.source, owners.get(line.source.scope), None
        if source.kind == "instructions":
            default = scope.core.instructions.get(source.id, "")
            part = Part(transaction, source.id, default, versions=dict(source.versions))
            words = "\n".join(rule.text for rule in part.merged())
        elif owner is None or addresses.is_within(source.serial, hidden):
            return None
        elif source.kind == "message" and (message := said.get(source.serial)):
            words, line = message.view.text, replace(line, speaker=message.view.name)
            source = replace(source, id=message.row.id, thread=message.row.thread_name)
        elif source.kind == "fact" and (fact := facts.by_id(owner, source.id)):
            words = fact.text if fact.state == "active" else None
            metadata = validation.loaded_metadata(fact.metadata)
            is_cut = bool(source.span and source.span[0])
            line = replace(line, speaker=packing.citation(metadata, with_heading=is_cut))
        elif source.kind == "episode" and (case := episodes.by_id(owner, source.id)):
            if not case.retired:
                words = str(Examples([to_episode(owner, case, transaction.zone)]))
        elif source.kind == "summary":
            summary = threads.summaries_covering(owner, source.serial)
            with_withheld = {addresses.thread_of(first) for first, _ in hidden}
            if summary and addresses.thread_of(source.serial) not in with_withheld:
                words = summary.text
        if words is None:
            return None
        words = words[slice(*source.span)] if source.span else words
        if source.tokens is not None:
            words = fitting.shortened(words, source.tokens, scope.core.count_tokens)
        found.append(replace(line, source=source, words=words))
    return found
