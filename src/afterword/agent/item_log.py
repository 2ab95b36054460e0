"""A thread's log as a list of the items of OpenAI's Responses API."""

import json
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import compress, groupby
from typing import Any

from afterword.agent import fencing
from afterword.agent.fencing import Fence
from afterword.agent.recording import UNRECORDED, last_removal
from afterword.base import masking, message_formats, quotation
from afterword.core import ScopeHandle
from afterword.errors import NotFoundError
from afterword.kinds.kind import Target
from afterword.kinds.threads import log, quoting, working_history
from afterword.kinds.threads.working_history import Numbered, WorkingHistory, stretches
from afterword.operations import appending, withholding
from afterword.operations.context import dialects, formats, parsing
from afterword.operations.context.turns import Fields
from afterword.operations.removal import forgetting
from afterword.storage.addresses import without
from afterword.storage.rows import MessageRow
from afterword.storage.tables import threads
from afterword.storage.transaction import Transaction

_EVERYTHING = 2**40


@dataclass(slots=True)
class ItemLog:
    """A thread's items. An exchange's fence begins when its history is read or its input added."""

    scope: ScopeHandle
    thread: str
    fence: Fence | None = None
    _has_added: bool = False
    # A run that adds no input of its own was resumed, and brings the history that it saved.
    _has_input: bool = False
    # The serials of input that is withheld until it is known to have passed the guardrails.
    _unchecked: Sequence[int] = ()
    _has_passed: bool = False
    # A guardrail that runs beside the model may pass while items are being added.
    _lock: threading.Lock = field(default_factory=threading.Lock)
    # Items that the application put beside the run's input, such as a summary.
    made_up: Sequence[Fields] = ()
    # The history that a wrapper has cleared, and is about to put a shorter one in place of.
    _cleared: list[Numbered] | None = None

    def fenced(self) -> AbstractContextManager[Fence]:
        """Apply the fence of the exchange under way."""
        self.fence = self.fence or fencing.begin(self.scope, self.thread)
        return self.fence.applied()

    def start_again(self) -> None:
        """End the exchange under way, so that the next one gets a fence of its own."""
        self.fence, self._has_added, self._has_input = None, False, False
        self._unchecked, self._has_passed = (), False

    def history(self, count: int | None) -> list[Numbered]:
        """Return what `latest` does, inside the fence of the exchange under way."""
        self._cleared, self.made_up = None, ()
        with self.fenced():
            return self.latest(count)

    def check(self, items: Sequence[Fields]) -> None:
        """Raise `RemovedError` if the exchange that ends in these items may not go on."""
        with self.fenced() as fence, self.scope.reading() as transaction:
            fence.check(transaction.connection)
            if items and message_formats.view(items[-1]).voice in ("assistant", "tool"):
                self._require_thread(transaction, fence)

    def without_removed(self, items: Sequence[Fields]) -> list[Numbered]:
        """Pair a run's items with their serials, less any that a saved run kept past a removal."""
        serials, gone = _serials_among(self.latest(2 * len(items)), items), set[int]()
        if not self._has_input:
            with self.scope.reading() as transaction:
                has_lost_any = last_removal(transaction, self.thread)
            last = max((at for at, serial in enumerate(serials) if serial), default=0)
            gone = {at for at in range(last) if has_lost_any and not serials[at]}
        return [pair for at, pair in enumerate(zip(serials, items, strict=True)) if at not in gone]

    def _require_thread(self, transaction: Transaction, fence: Fence) -> None:
        """Stop a run that was saved before its thread was removed, and is resumed after."""
        is_missing = threads.find(transaction, self.thread) is None
        if is_missing and last_removal(transaction, self.thread):
            raise fence.end()

    def add(self, items: Sequence[Any], *, in_run: bool) -> None:
        """Append items. A run's input is withheld until `passed` is called, or it is answered."""
        with self._lock:
            self._add(items, in_run)

    def _add(self, items: Sequence[Any], in_run: bool) -> None:
        if self._cleared is not None:
            self.replace(items, self._cleared)
            self._cleared = None
            return
        # An item's own id cannot name it: the Agents SDK gives one id to every item that it makes
        # from a chat completion, and it may add an item again after it has popped it.
        entries = [
            replace(one, id=secrets.token_hex(8)) for one in log.entries(list(items), of_run=True)
        ]
        made_up = set(map(_likeness, self.made_up))
        is_said = [not made_up or _likeness(item) not in made_up for item in items]
        entries = list(map(self.scope.core.storable, compress(entries, is_said)))
        if not entries:
            return
        has_input = any(one.message.view.voice in ("user", "system") for one in entries)
        if has_input and self._has_added:
            self.start_again()
        self._has_added, self._has_input = True, self._has_input or has_input
        is_answered = entries[-1].message.view.voice in ("assistant", "tool")
        is_unchecked = in_run and not (is_answered or self._has_passed)
        entries = [replace(one, withheld=is_unchecked) for one in entries]
        with (
            self.fenced() as fence,
            self.scope.observed("agent.record"),
            self.scope.alone.writing_text(log.searched_texts(entries)) as transaction,
        ):
            if not has_input and any(one.message.view.voice == "tool" for one in entries):
                self._require_thread(transaction, fence)
            if is_answered:
                withholding.release(self.scope.core, transaction, stretches(self._unchecked))
            done = log.append(transaction, self.thread, entries)
            if thread := threads.find(transaction, self.thread):
                # A saved run holds the history too.
                threads.save(transaction, thread.number, held_up_to=0)
                if not all(is_said) and not fence.has_lost_anything(self.scope.labels):
                    self._insert(transaction, thread.number, items, is_said, done.rows[0].serial)
            appending.after_addition(self.scope.core, transaction, done)
        self._unchecked = [row.serial for row in done.rows] if is_unchecked else ()

    def _insert(
        self,
        transaction: Transaction,
        thread: int,
        items: Sequence[Any],
        is_said: Sequence[bool],
        first: int,
    ) -> None:
        """Put the made-up items in the history, among those that were logged from `first` on."""
        history = working_history.read(transaction, thread)
        inserted = list(history.inserted)
        for at, item in enumerate(items):
            if not is_said[at]:
                stored = masking.masked_json(item) if self.scope.core.masks_secrets else item
                inserted.append((first - 1 + sum(is_said[:at]), stored))
        working_history.save(transaction, thread, replace(history, inserted=inserted))

    def passed(self, exchange: Fence | None) -> None:
        """Note that no guardrail can block the input any more, unless that exchange has ended."""
        with self._lock:
            if exchange is not self.fence:
                return
            unchecked, self._unchecked, self._has_passed = self._unchecked, (), True
            if unchecked:
                with self.fenced(), self.scope.alone.writing() as transaction:
                    withholding.release(self.scope.core, transaction, stretches(unchecked))

    def clear(self) -> None:
        """Empty the history and leave the log. The next items are taken for a compaction of it."""
        before = self._cleared or self.history(None)
        self.replace([], before)
        self._cleared = before

    def replace(self, items: Sequence[Any], before: Sequence[Numbered] | None = None) -> None:
        """Replace the history with these items, which compact it. The log is not changed."""
        before = self.latest(None) if before is None else before
        given = [json.loads(one.message.body) for one in log.entries(list(items), of_run=True)]
        after = [
            (serial, item)
            for serial, item in zip(_serials_among(before, given), given, strict=True)
            # A provider hands back what was recalled for the last call, which may not be stored.
            if serial or not quotation.is_tagged(message_formats.view(item).text)
        ]
        with self.fenced() as fence, self.scope.alone.writing() as transaction:
            if (thread := threads.find(transaction, self.thread)) is None:
                return
            history = working_history.read(transaction, thread.number)
            serials = [serial for serial, _ in before]
            history = replace(history, dropped=without(history.dropped, stretches(serials)))
            if not fence.has_lost_anything(self.scope.labels):
                history = history.shortened(
                    serials, after, masks_secrets=self.scope.core.masks_secrets
                )
            working_history.save(transaction, thread.number, history)

    def latest(self, count: int | None) -> list[Numbered]:
        """Return the history's last `count` items, or all, in order and each with its serial."""
        count = _EVERYTHING if count is None else count
        with self.scope.reading() as transaction:
            if count <= 0 or (thread := threads.find(transaction, self.thread)) is None:
                return []
            history = working_history.read(transaction, thread.number)
            is_whole = history == WorkingHistory()
            rows = threads.latest(transaction, thread.number, count if is_whole else _EVERYTHING)
            rows = quoting.shown(transaction, rows)
        return list(history.woven(_as_items(rows)))[-count:]

    def up_to_request(self) -> list[Numbered]:
        """Return the history as far as the user's last message."""
        found = [one for one in self.latest(None) if one[0]]
        while found and message_formats.view(found[-1][1]).voice != "user":
            found.pop()
        return found

    def pop(self) -> Fields | None:
        """Forget the last message, and return it as an item."""
        while True:
            with self.scope.reading() as transaction:
                if (thread := threads.find(transaction, self.thread)) is None:
                    return None
                rows = threads.latest(transaction, thread.number, 1)
                history = working_history.read(transaction, thread.number)
            if history != WorkingHistory():
                *rest, (serial, item) = self.latest(None) or [(0, {})]
                if not serial:
                    self.replace([one for _, one in rest])
                    return item or None
                with self.scope.reading() as transaction:
                    rows = threads.by_serials(transaction, [serial])
            if not rows:
                return None
            with self.scope.reading() as transaction:
                rows = quoting.shown(transaction, rows)
            # If another caller has popped this one meanwhile, the one before it is next.
            with suppress(NotFoundError):
                last = [Target(rows[0].id, self.thread)]
                forgetting.forget(self.scope.alone, last, with_sources=False, dry_run=False)
                break
        self.start_again()
        # A call or a result in another shape cannot be converted without its partner.
        items = [item for _, item in _as_items(rows)]
        text = message_formats.view(json.loads(rows[0].body)).text
        return items[-1] if items else {"role": "assistant", "content": text}


def _serials_among(history: Sequence[Numbered], items: Sequence[Fields]) -> list[int]:
    """Find each item's serial by its content, since the SDK has no field that names an item."""
    # Of equally good matches the first wins, so both lists start with their newest item.
    logged = history[::-1]
    wanted = [_likeness(item) for item in reversed(items)]
    held = [_likeness(item) for _, item in logged]
    serials, taken = [UNRECORDED] * len(items), set()
    for start, logged_start, size in SequenceMatcher(None, wanted, held).get_matching_blocks():
        for step in range(size):
            # One message in another shape may have become several items.
            if (serial := logged[logged_start + step][0]) not in taken:
                serials[-1 - start - step] = serial
                taken.add(serial)
    return serials


def _likeness(item: Fields) -> object:
    """What stays the same when the SDK prepares an item, or a result in it loses its words."""
    view = message_formats.view(item)
    return view.role, item.get("call_id"), hash(quoting.blanked(view.text))


def _as_items(rows: Sequence[MessageRow]) -> Iterator[Numbered]:
    """Yield items as they were added, and messages of any other shape converted."""
    bodies = ((row.serial, json.loads(row.body)) for row in rows)
    for are_items, run in groupby(bodies, lambda pair: _is_item(pair[1])):
        if are_items:
            yield from run
            continue
        for turn in parsing.turns(list(run)):
            yield from ((turn.serial, item) for item in formats.render([turn], "responses"))


def _is_item(fields: Fields) -> bool:
    is_plain = (
        fields.keys() <= {"role", "content", "type"}
        and fields.get("role") in ("user", "assistant", "system", "developer")
        and isinstance(fields.get("content"), str)
    )
    return is_plain or dialects.of(fields) == "responses"
