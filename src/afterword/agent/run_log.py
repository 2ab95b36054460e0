"""Keeps a run's messages out of its thread's working history until the run has ended well.

So a run that fails, or whose process dies, leaves its words in the log and not in the next prompt.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from afterword.base import message_formats
from afterword.core import Core, ScopeHandle
from afterword.kinds.threads import log, quoting, summarising, working_history
from afterword.kinds.threads.working_history import Numbered, WorkingHistory, stretches
from afterword.operations import appending, withholding
from afterword.operations.runs import learning as runs
from afterword.storage import addresses
from afterword.storage.rows import MessageRow
from afterword.storage.tables import threads, withheld
from afterword.storage.transaction import Transaction as Transaction


def read(scope: ScopeHandle, name: str) -> tuple[list[MessageRow], WorkingHistory]:
    """Return a thread's whole log, and how its working history differs from that."""
    scope.saw_thread(name)
    with scope.reading() as reading:
        if (thread := threads.find(reading, name)) is None:
            return [], WorkingHistory()
        rows = quoting.shown(reading, threads.in_order(reading, thread.number))
        return rows, working_history.read(reading, thread.number)


def copy(core: Core, source: str, target: str, writing: Transaction) -> None:
    """Copy a thread's log. What is withheld in it is withheld in the copy."""
    if (thread := threads.find(writing, source)) is None:
        return
    if withheld.is_private(writing, thread.number):
        withholding.make_private(core, target, writing)
    hidden, entries = withheld.stretches(writing), []
    for row in threads.in_order(writing, thread.number):
        message = message_formats.accept(json.loads(row.body))
        message = replace(message, shape=row.shape, at=row.at, metadata=row.metadata)
        is_hidden = addresses.is_within(row.serial, hidden)
        entries.append(log.Entry(row.id, message, learned=row.learned, withheld=is_hidden))
    appending.after_addition(core, writing, log.append(writing, target, entries))


def withhold(scope: ScopeHandle, serials: Iterable[int]) -> None:
    with scope.writing() as writing:
        withholding.withhold(scope.core, writing, stretches(serials))


def withhold_replies(core: Core, writing: Transaction, request: int, new: Iterable[int]) -> None:
    """Withhold new replies if their request is withheld, since a refusal may quote it."""
    if addresses.is_within(request, withheld.stretches(writing)):
        withholding.withhold(core, writing, stretches(new))


class RunLog:
    """The messages that one run has added to a thread."""

    def __init__(self, scope: ScopeHandle, thread: str) -> None:
        self._scope, self._thread, self._added = scope, thread, list[int]()

    def under_way(self, writing: Transaction, new: Sequence[int]) -> None:
        self._added += new
        if thread := threads.find(writing, self._thread):
            history = working_history.read(writing, thread.number)
            unfinished = addresses.merged([*history.unfinished, *stretches(new)])
            working_history.save(writing, thread.number, replace(history, unfinished=unfinished))

    def finished(
        self,
        writing: Transaction,
        new: Sequence[int],
        kept: Sequence[Numbered],
        before: Iterable[int] | None,
    ) -> None:
        """Make the run's messages a part of the history.

        `kept` is the history as the run leaves it. If the serials with which it began are given as
        `before`, what it has dropped stays out of the next run's too.
        """
        if (thread := threads.find(writing, self._thread)) is None:
            return
        history, own = working_history.read(writing, thread.number), [*self._added, *new]
        retried = {serial for serial, _ in kept if history.is_unfinished(serial)}.difference(own)
        # A prompt that was withheld when its run failed has been accepted after all.
        withholding.release(self._scope.core, writing, stretches(retried))
        history = history.finished([*own, *retried])
        if before is not None:
            masks = self._scope.core.masks_secrets
            history = history.shortened([*before, *own], kept, masks_secrets=masks)
        working_history.save(writing, thread.number, history)
        # A run with a typed output ends on a tool's result, and not on an answer.
        for row in threads.latest(writing, thread.number, 1):
            if summarising.is_step(row):
                runs.learn(self._scope.core, writing, row.serial, row.serial)
