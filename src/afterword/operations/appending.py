"""What a write to a thread causes, in the same transaction."""

from collections.abc import Mapping

from afterword.base.language.claims import is_negative
from afterword.core import Core
from afterword.jobs import queue
from afterword.kinds.facts import versions
from afterword.kinds.facts.versions import Cause, Step
from afterword.kinds.threads import summarising, working_history
from afterword.kinds.threads.log import Appended
from afterword.operations.learning import learner
from afterword.operations.learning.provenance import misstatement, stands_in
from afterword.operations.removal import replies
from afterword.operations.runs import learning as runs
from afterword.storage.addresses import thread_of
from afterword.storage.tables import facts
from afterword.storage.transaction import Transaction


def after_revisions(transaction: Transaction, reworded: Mapping[int, str]) -> None:
    """Undo what was derived from revised messages. `reworded` has their new text, by serial."""
    if not reworded:
        return
    for serial, text in reworded.items():
        _retire_unsupported(transaction, serial, text)
    runs.unlearn(transaction, reworded)
    for serial in reworded:
        summarising.invalidate(transaction, serial)
    working_history.undo_compactions(transaction, set(map(thread_of, reworded)))


def after_addition(core: Core, transaction: Transaction, done: Appended) -> None:
    if done.new and transaction.state.withholdings:
        answers = replies.to_withheld(transaction, done.rows[-done.new :])
        replies.withhold(core, transaction, answers)
    if done.new:
        runs.after_addition(core, transaction, sorted(done.rows)[-done.new :])
    if not (done.new or done.reworded) or not (core.learns_in_background or core.summary_model):
        return
    if core.learns_in_background:
        queue.enqueue(transaction, learner.JOB, done.rows[0].thread, core.schedule)
    # In a tool loop, the prompt asks for a summary when it is about to show one.
    if core.summary_model and not summarising.is_step(last := max(done.rows)):
        size = sum(len(row.body) for row in done.rows)
        summarising.enqueue_if_due(transaction, last.serial, size, core.schedule)
    core.wake()


def _retire_unsupported(transaction: Transaction, serial: int, text: str) -> None:
    facts.remove_refusals_read_from(transaction, serial, serial)
    for source in facts.derived_from(transaction, serial, serial):
        (row,) = facts.by_serials(transaction, [source.serial])
        if row.state != "retired" and not _supports(text, row.text, source.quote):
            step = Step("retire", {"state": "retired"})
            versions.apply(transaction, row, step, Cause("revision", {serial: None}))


def _supports(message: str, fact: str, quote: str | None) -> bool:
    if quote is None or not stands_in(quote, message) or misstatement(fact, quote, message):
        return False
    # A fact need not share its quote's words, so a new denial of the quote itself counts too.
    return is_negative(fact) or not misstatement(quote, quote, message)
