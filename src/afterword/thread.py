"""A conversation."""

from typing import Any

from afterword import checks, paths, removal
from afterword.core import Core
from afterword.jobs import queue
from afterword.learning import learner, revising
from afterword.paths import Labels
from afterword.records import FactVersion, Forgotten, Message
from afterword.storage import threads
from afterword.threads import log


class Thread:
    """A conversation in a scope, from `Scope.thread`. It exists once it has a message."""

    def __init__(self, core: Core, labels: Labels, name: str) -> None:
        self._core = core
        self._labels = labels
        self._name = checks.name(name, "A thread's name")

    def __repr__(self) -> str:
        return f"<Thread {self._name!r} in {paths.describe(self._labels)}>"

    @property
    def name(self) -> str:
        return self._name

    def add(self, messages: Any) -> list[Message]:
        """Append one message or several, all or none, and return them as they are stored.

        A known id with the same content changes nothing, and with other content revises that
        message in its place. A forgotten id is left out.
        """
        if not (entries := log.entries(messages)):
            return []
        with self._core.writing(self._labels) as transaction:
            done = log.append(transaction, self._name, entries)
            revising.retire_unsupported(transaction, done.reworded)
            if (schedule := self._core.schedule) and (done.new or done.reworded):
                queue.enqueue(transaction, learner.JOB, done.rows[0]["thread"], schedule)
                self._core.wake()
            return [threads.to_message(row, transaction.zone) for row in done.rows]

    def messages(self, *, last: int | None = None) -> list[Message]:
        """The whole log in order, or its last few messages."""
        last = None if last is None else checks.count(last, "`last`")
        with self._core.database.reading(self._labels) as transaction:
            return log.read(transaction, self._name, last)

    def learn(self) -> list[FactVersion]:
        """Have the model note facts from the messages not yet learned, and return the changes."""
        model = self._core.require_model()
        with self._core.database.reading(self._labels) as transaction:
            thread = threads.find(transaction, self._name)
        return (
            [] if thread is None else learner.learn(self._core, model, self._labels, thread.number)
        )

    def delete(self) -> Forgotten:
        """Remove the thread, its messages and the facts learned from them, for good."""
        with self._core.removing(self._labels) as transaction:
            return removal.delete_thread(transaction, self._name)
