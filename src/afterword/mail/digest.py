"""Reports what needs the user's attention, and what was learned lately."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from afterword import Scope
from afterword.api import inspection
from afterword.mail import availability, triage
from afterword.mail.cases import NEEDS_ATTENTION, Case, urgency
from afterword.mail.services import DRAFTING_INSTRUCTIONS, Services

_AWAITED_FOR = timedelta(days=14)


@dataclass(frozen=True, slots=True)
class Awaited:
    """An email of the owner's that asks something, and that nobody has answered."""

    to: list[str]
    subject: str
    sent: datetime


@dataclass(frozen=True, slots=True)
class Digest:
    attention: list[Case]
    ignored: list[Case]
    awaiting: list[Awaited]
    # The model has yet to sort this many messages.
    unsorted: int
    counts: dict[str, int]
    learned: list[str]
    tokens_today: int
    learning_tokens_today: int
    daily_tokens: int


def attention(cases: list[Case], since: datetime) -> list[Case]:
    """List the cases that need attention, most urgent first. Only notices expire at `since`."""
    found = [
        one
        for one in cases
        if one.status in NEEDS_ATTENTION
        and (one.status != "notified" or datetime.fromisoformat(one.received) >= since)
    ]
    return sorted(found, key=urgency)


def _awaiting(services: Services, since: datetime) -> list[Awaited]:
    oldest, found = min(since, datetime.now(UTC) - _AWAITED_FOR), []
    for entries in services.conversations.all():
        own = [one for one in entries if one.sender is None and one.asks]
        if not own or datetime.fromisoformat(own[-1].at) < oldest:
            continue
        posts = services.posts(own[-1].id)
        if (asked := next((one for one in posts if one.entry == own[-1]), None)) is None:
            continue
        answers = (one for one in posts if not (one.is_own or one.email.is_by_machine))
        others = (one for one in answers if not services.config.is_own(one.email.sender))
        to = services.config.others(asked.email.to or asked.email.recipients)
        if to and not any(one.is_after(asked) for one in others):
            sent = datetime.fromisoformat(asked.entry.at).astimezone(services.config.zone)
            found.append(Awaited(to, asked.email.subject, sent))
    return sorted(found, key=lambda one: one.sent)


def digest(services: Services, since: datetime) -> Digest:
    every = services.cases.all()
    recent = [one for one in every if datetime.fromisoformat(one.received) >= since]
    return Digest(
        attention=attention(every, since),
        ignored=[one for one in recent if one.status == "ignored"],
        awaiting=_awaiting(services, since),
        unsorted=sum(one.is_deferred for one in every),
        counts=dict(Counter(one.status for one in recent)),
        learned=_learned(services, recent, since),
        tokens_today=services.budget.spent,
        learning_tokens_today=services.budget.spent_on_learning,
        daily_tokens=services.budget.cap,
    )


def _changes(scope: Scope, part: str, title: str, since: datetime) -> Iterator[str]:
    rules = scope.instructions(part).rules()
    for one in scope.instructions(part).history():
        if one.action == "learn" and one.diff and (one.at >= since or one.status == "proposed"):
            state = inspection.rule_state(one, rules)
            held = f" (version {one.version}, {state})" if state != "in force" else ""
            yield from (f"Instructions, {title}{held}: {line}" for line in one.diff.splitlines())


def _learned(services: Services, recent: list[Case], since: datetime) -> list[str]:
    user = services.user
    lines = [
        f"Triage: {one.output} for {one.metadata.get('subject')!r} "
        f"from {one.metadata.get('sender')}"
        for one in triage.choices(user)[::-1]
        if one.at >= since and one.outcome == "corrected"
    ]
    for name in (triage.NAME, *DRAFTING_INSTRUCTIONS):
        lines += _changes(user, name, name, since)
    for fact in user.facts(all=True):
        if fact.stored_at >= since and fact.status in ("current", "upcoming"):
            limit = f" ({availability.describe(fact)})" if availability.blocks(fact) else ""
            lines.append(f"Fact: {fact.text}{limit}")
    lines += [f"From your mail: {x.text}" for x in triage.about_owner(services.sent.scope)]
    for address in sorted({one.sender for one in recent if one.triage == "respond"}):
        sender = services.sender(address)
        lines += _changes(sender, "tone", f"tone for {address}", since)
        claims = (one for one in sender.facts() if one.scope == sender.labels)
        lines += [f"{address} claims: {one.text}" for one in claims if one.stored_at >= since]
    for job in user.jobs():
        lines.append(f"Not learned yet: {job.error or 'feedback waits for the next `mail run`.'}")
    return lines
