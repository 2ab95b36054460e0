"""What the inspector needs to read beyond a scope's public methods. Nothing here writes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from afterword.api.handles import handle_of
from afterword.api.scope import Scope
from afterword.base import paths, validation
from afterword.base.paths import Labels
from afterword.base.supersession import Period
from afterword.errors import NotFoundError
from afterword.kinds.facts import history, remembering, validity
from afterword.kinds.facts.kind import only_derived
from afterword.kinds.instructions import feedback
from afterword.kinds.threads import log
from afterword.operations import profile
from afterword.recall.fact_status import StatusResolver
from afterword.records import (
    Fact,
    FactVersion,
    Forgotten,
    InstructionVersion,
    Job,
    Message,
    Reference,
    Rule,
    Source,
)
from afterword.storage import addresses
from afterword.storage.tables import episodes, facts, instructions, surveys, threads
from afterword.storage.tables.items import values_path


@dataclass(frozen=True, slots=True)
class NamedFact:
    """A fact that a removal would take, and whether a person has put work into it."""

    scope: Labels
    text: str
    is_pinned: bool
    is_corrected: bool


def periods(scope: Scope, shown: Sequence[Fact]) -> dict[str, list[Period]]:
    """Return when each fact holds, by its id, worked out as recall and `facts` do."""
    with handle_of(scope).reading() as transaction:
        found = [
            (source, row)
            for source in transaction.visible()
            for row in facts.in_groups(source, "id", (one.id for one in shown))
        ]
        now = validation.moment_or_now(None, transaction.zone)
        resolver = StatusResolver(transaction, found, now)
        return {row.id: resolver.periods(source, row) for source, row in reversed(found)}


def counts_within(scope: Scope, what: str) -> dict[Labels, int]:
    """Count something, such as "facts", in a scope and in each descendant that has any."""
    with handle_of(scope).reading() as transaction:
        return surveys.counts(transaction.connection, scope.labels, what)


def scopes_with_values(scope: Scope, name: str) -> list[Labels]:
    """List the scopes at or below this one that have any value in the set of this name."""
    with handle_of(scope).reading() as transaction:
        return surveys.with_values(transaction.connection, scope.labels, values_path(name))


def latest_facts(scope: Scope, most: int) -> list[Fact]:
    """List the scope's own facts that were stored last, newest first."""
    with handle_of(scope).reading() as transaction:
        serials = [row.serial for row in facts.newest(transaction, most)]
        return remembering.read_all(transaction, serials)


def own_versions(scope: Scope, fact: Fact) -> list[FactVersion]:
    """List one fact's versions, oldest first, without those of the facts that it competes with."""
    with handle_of(scope).reading() as transaction:
        return list(history.versions_of(transaction, *remembering.find(transaction, fact.id)))


def open_links(scope: Scope) -> list[tuple[Fact, Fact]]:
    """List the pairs of an older fact and one that perhaps replaces it, which this scope keeps."""
    with handle_of(scope).reading() as transaction:
        kept = remembering.read_all(transaction, [row.serial for row in facts.linked(transaction)])
        pairs = {(one.perhaps_replaces, one.id) for one in kept if one.perhaps_replaces}
        pairs |= {(one.id, one.perhaps_replaced_by) for one in kept if one.perhaps_replaced_by}
        found = [
            (remembering.by_id(transaction, older), remembering.by_id(transaction, newer))
            for older, newer in pairs
        ]
    return sorted(found, key=lambda pair: (-pair[1].stored_at.timestamp(), pair[0].id))


def proposed_facts(scope: Scope) -> list[Fact]:
    with handle_of(scope).reading() as transaction:
        serials = [row.serial for row in facts.proposed(transaction)]
        return remembering.read_all(transaction, serials)


def messages_before(scope: Scope, thread: str, id: str, most: int) -> list[Message]:
    with handle_of(scope).reading() as transaction:
        rows = threads.before(transaction, log.serial_of(transaction, thread, id), most)
        return log.as_messages(transaction, rows)


def validity_of(text: str, at: datetime) -> tuple[datetime | None, datetime | None]:
    """Return when a fact with these words, said `at`, would start and stop holding."""
    return validity.validity(text, at)


def is_lasting(scope: Scope, sentence: str) -> bool:
    """Whether a sentence, read by itself, surely tells something lasting of its speaker."""
    found = handle_of(scope).core.encoding.reader().read(sentence).sentences
    return any(one.stances["own"] >= 0.9 and one.flags["passing"] < 0.5 for one in found)


def is_assent(scope: Scope, words: str) -> bool:
    return handle_of(scope).core.encoding.reader().read(words, ["Well?"]).traits["agrees"] >= 0.5


def has_thread(scope: Scope, name: str) -> bool:
    """Whether a thread exists, as it still does when all of its messages are forgotten."""
    with handle_of(scope).reading() as transaction:
        return threads.find(transaction, name) is not None


def episode_sources(scope: Scope, id: str) -> list[Source]:
    """List the messages that an episode of this scope's own came from."""
    with handle_of(scope).reading() as transaction:
        row = episodes.by_id(transaction, id)
        cited = threads.by_serials(transaction, json.loads((row and row.sources) or "[]"))
    return [Source(thread=one.thread_name, id=one.id) for one in cited]


def dismissal(scope: Scope, id: str) -> list[str]:
    """List the statements that `Scope.dismiss` would take out of the profile."""
    with handle_of(scope).reading() as transaction:
        return [row.text for row in profile.dismissed_with(transaction, id)]


def lacks_model(scope: Scope, job: Job) -> bool:
    """Whether a job needs a chat model, and this process has none to run it with."""
    return job.kind != feedback.JOB and handle_of(scope).core.model is None


def lacks_encoder(scope: Scope) -> bool:
    """Whether a search that this process has just made went by words alone."""
    encoding = handle_of(scope).core.encoding
    return encoding.encoder is None or encoding.has_failed_to_load


def named_facts(scope: Scope, ids: Iterable[str]) -> list[NamedFact]:
    """Describe some of the scope's own facts, the pinned and corrected ones first."""
    with handle_of(scope).reading() as transaction:
        rows = facts.in_groups(transaction, "id", ids)
        changes = facts.changes(transaction, [row.serial for row in rows])
    edited = {one.serial for one in changes if one.action == "edit"}
    found = [NamedFact(scope.labels, row.text, row.pinned, row.serial in edited) for row in rows]
    return sorted(found, key=lambda one: not (one.is_pinned or one.is_corrected))


def tended_facts(scope: Scope) -> list[NamedFact]:
    """List the pinned and the corrected facts of a scope and its descendants."""
    with handle_of(scope).reading() as transaction:
        found = surveys.tended_facts(transaction.connection, scope.labels)
        return [NamedFact(*one) for one in found]


def thread_deletion(scope: Scope, name: str) -> Forgotten:
    """Work out what `Thread.delete` would remove, checkpoints aside, without holding a lock."""
    with handle_of(scope).reading() as transaction:
        if (thread := threads.find(transaction, name)) is None:
            raise NotFoundError(f"There is no thread {name!r} in {paths.describe(scope.labels)}.")
        stretch = addresses.thread_serials(thread.number)
        (size,) = threads.with_sizes(transaction, thread.number - 1, 1)
        learned = facts.by_serials(transaction, only_derived(transaction, *stretch))
        cases = episodes.made_from(transaction, [stretch])
        versions = instructions.that_read(transaction, *stretch)
    return Forgotten(
        messages=size.message_count or 0,
        facts=len(learned),
        episodes=len(cases),
        instructions=len(versions),
        removed=(
            *(Reference(kind="fact", id=row.id) for row in learned),
            *(Reference(kind="episode", id=row.id) for row in cases),
            *(Reference(kind="instructions", id=row.id) for row in versions),
        ),
    )


def rule_state(version: InstructionVersion, rules: Sequence[Rule]) -> str:
    """Say whether a version's change still holds among the rules in force."""
    if version.status != "applied":
        return version.status
    now = {one.text.strip() for one in rules}
    holds = [(line[2:] in now) == (line[0] == "+") for line in version.diff.splitlines()]
    return "in force" if all(holds) else "partly in force" if any(holds) else "no longer in force"
