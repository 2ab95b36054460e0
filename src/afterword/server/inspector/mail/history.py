"""Reads an email's conversation, and what was learned from its case."""

from contextlib import suppress
from dataclasses import dataclass

from afterword import Episode, Fact, InstructionVersion, NotFoundError, Scope
from afterword.api import inspection
from afterword.api.access import Access
from afterword.api.scope import reviving
from afterword.base import paths
from afterword.mail import archive
from afterword.mail.cases import Case, Cases, lesson_mark
from afterword.mail.conversations import Filed
from afterword.mail.parsing import Email

_MOST_LETTERS = 50


@dataclass(frozen=True, slots=True)
class Letter:
    email: Email
    is_own: bool
    has_case: bool


@dataclass(frozen=True, slots=True)
class Learned:
    # Examples and rules come with their state, and the owner's facts with what they are for.
    examples: list[tuple[Episode, str]]
    rules: list[tuple[paths.Labels, InstructionVersion, str]]
    told: list[tuple[Fact, str]]
    # What the sender said of themselves, and what the owner told the assistant.
    claims: list[Fact]
    answers: list[str]
    # How many pieces of feedback still wait.
    waiting: int

    def __bool__(self) -> bool:
        return any((self.examples, self.rules, self.told, self.claims, self.answers, self.waiting))


def _scope_of(caller: Access, user: Scope, sender: str | None) -> Scope:
    labels = (*user.labels, "sent") if sender is None else archive.sender_labels(user, sender)
    return caller.scope(paths.to_path(labels), "read")


def email_of(caller: Access, user: Scope, case: Case) -> Email | None:
    with suppress(NotFoundError):
        return archive.load_email(_scope_of(caller, user, case.sender), case)
    return None


def conversation(caller: Access, user: Scope, case: Case) -> tuple[list[Letter], list[Letter]]:
    """Return the emails before a case's own and those after it, as far as they are kept."""
    entries, cases = Filed(user).of(case.id), Cases(user)
    place = next((at for at, one in enumerate(entries) if one.id == case.id), 0)
    sides: tuple[list[Letter], list[Letter]] = ([], [])
    nearest = (entries[:place][-_MOST_LETTERS:], entries[place + 1 :][-_MOST_LETTERS:])
    for side, chosen in zip(sides, nearest, strict=True):
        for one in chosen:
            with suppress(NotFoundError):
                message = _scope_of(caller, user, one.sender).thread(one.thread).message(one.id)
                side.append(
                    Letter(archive.as_email(message), one.sender is None, cases.has(one.id))
                )
    return sides


def learned(caller: Access, user: Scope, case: Case) -> Learned:
    every = user.episodes("triage").all()
    overruled = reviving.overruled(every)
    examples = [
        (one, "no longer in force" if one.retired or one.id in overruled else "in force")
        for one in every
        if one.metadata.get("case") == case.id
    ]
    sender, sent = _scope_of(caller, user, case.sender), _scope_of(caller, user, None)
    rules = [
        (scope.labels, one, inspection.rule_state(one, scope.instructions(name).rules()))
        for name in (user.instruction_names() if case.lessons else ())
        for scope in (user, sender)
        for one in scope.instructions(name).history()
        if one.cause and lesson_mark(one.cause) in case.lessons and one.status != "approved"
    ]
    claims = [
        fact
        for fact in inspection.latest_facts(sender, _MOST_LETTERS)
        if any(
            source.id == case.id
            for version in inspection.own_versions(sender, fact)
            for source in version.sources
        )
    ]
    told = []
    for id, what in case.facts.items():
        # A fact may be in either scope, and only its own scope finds it once it is retired.
        for scope in (user, sender):
            with suppress(NotFoundError):
                told.append((scope.fact(id), what))
                break
    said = sent.thread(case.sender).messages() if case.sender else []
    answers = [one.text for one in said if one.id.startswith(f"{case.id}-")]
    waiting = list(user.values("mail-feedback").items().values()).count(case.id)
    return Learned(examples, rules, told, claims, answers, waiting)
