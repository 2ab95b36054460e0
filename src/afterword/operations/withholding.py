"""Withholds messages from every other thread, and releases them again.

Recall and the timeline pass over what is withheld. Whatever was derived from it is put away here,
in the same transaction, and nothing more is derived until it is released.
"""

import json
from collections.abc import Iterable, Sequence

from afterword.base import message_formats
from afterword.core import Core
from afterword.jobs import queue
from afterword.kinds.facts import editing
from afterword.kinds.facts.kind import only_derived
from afterword.kinds.facts.versions import Cause
from afterword.kinds.instructions import feedback
from afterword.kinds.instructions.versions import Part, Why
from afterword.kinds.profile import indexing as profile_indexing
from afterword.kinds.threads import working_history
from afterword.operations.learning import learner
from afterword.records import Message
from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.rows import InstructionRow
from afterword.storage.tables import (
    episodes,
    facts,
    instructions,
    markers,
    statements,
    threads,
    withheld,
)
from afterword.storage.transaction import Transaction

# Who histories credit with putting a fact or a rule away, and with bringing it back.
WITHHOLDING, _RELEASE = "withholding", "release"


def make_private(core: Core, name: str, transaction: Transaction) -> None:
    """Withhold a whole thread, with what is yet to be said in it."""
    thread = threads.find_or_create(transaction, name)
    withhold(core, transaction, [addresses.thread_serials(thread.number)])


def withhold(core: Core, transaction: Transaction, wanted: Iterable[Stretch]) -> None:
    new = withheld.add(transaction, wanted) if (wanted := list(wanted)) else ()
    if not any(threads.serials_between(transaction, *one, 1) for one in new):
        return
    for first, last in new:
        statements.remove_between(transaction, first, last)
        feedback.withdraw(transaction, first, last)
        learned = facts.by_serials(transaction, only_derived(transaction, first, last))
        editing.retire_all(transaction, [row.id for row in learned], Cause(WITHHOLDING))
        for version in instructions.that_read(transaction, first, last):
            if version.status == "applied":
                _change_rules(core, transaction, version, WITHHOLDING)
    for episode in episodes.made_from(transaction, new):
        if not episode.retired:
            episodes.set_retired(transaction, episode.serial, True)
            markers.add(transaction, [_put_away(episode.id)])
    # The compacted histories of other threads may quote these messages.
    own = {addresses.thread_of(first) for first, _ in new}
    working_history.undo_compactions(transaction, set(threads.with_history(transaction)) - own)


def release(core: Core, transaction: Transaction, wanted: Iterable[Stretch]) -> None:
    if not (freed := withheld.remove(transaction, wanted)):
        return
    still = withheld.stretches(transaction)
    for first, last in freed:
        rows = threads.between(transaction, first, last)
        viewed = ((row, message_formats.view(json.loads(row.body))) for row in rows)
        profile_indexing.queue(transaction, viewed)
        _restore_facts(transaction, only_derived(transaction, first, last), still)
        for version in instructions.that_read(transaction, first, last):
            read = [(version.first_read or 0, version.last_read or 0)]
            if version.actor == WITHHOLDING and addresses.without(read, still) == read:
                _change_rules(core, transaction, version, _RELEASE)
        if core.learns_in_background:
            queue.enqueue(transaction, learner.JOB, addresses.thread_of(first), core.schedule)
    for episode in episodes.made_from(transaction, freed):
        sources = json.loads(episode.sources or "[]")
        is_free = not any(addresses.is_within(one, still) for one in sources)
        if is_free and markers.remove(transaction, _put_away(episode.id)):
            episodes.set_retired(transaction, episode.serial, False)
    core.wake()


def listing(transaction: Transaction) -> list[Message]:
    marked = withheld.marked(transaction)
    rows = (row for one in marked for row in threads.between(transaction, *one))
    return [threads.to_message(row, transaction.zone, is_withheld=True) for row in rows]


def _put_away(episode: str) -> bytes:
    """Name the mark that tells an episode which was withheld from one that a person retired."""
    return markers.marker(f"{WITHHOLDING} {episode}")


def _restore_facts(transaction: Transaction, serials: set[int], still: Sequence[Stretch]) -> None:
    waiting = {
        source.serial
        for source in facts.sources(transaction, serials)
        if source.version == 1 and addresses.is_within(source.message, still)
    }
    latest = {one.serial: one for one in facts.changes(transaction, serials - waiting)}
    for row in facts.by_serials(transaction, latest):
        if latest[row.serial].actor == WITHHOLDING:
            editing.undo(transaction, row.id, latest[row.serial].version, Cause(_RELEASE))


def _change_rules(core: Core, transaction: Transaction, version: InstructionRow, by: str) -> None:
    """Take out the rules that a version added, or put back those that it took out."""
    part = Part(transaction, version.name, core.instructions.get(version.name, ""))
    in_force = {rule.text.strip() for rule in part.merged()}
    why = Why("learn", by, None, (version.first_read or 0, version.last_read or 0))
    if by == WITHHOLDING and (rules := in_force.intersection(json.loads(version.added))):
        part.learn(sorted(rules), [], why)
    elif by == _RELEASE and (rules := set(json.loads(version.removed)) - in_force):
        part.learn([], sorted(rules), why)
