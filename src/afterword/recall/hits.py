"""Reads the memories behind the best passages."""

from collections.abc import Iterable, Sequence
from datetime import tzinfo
from itertools import islice
from typing import NamedTuple

from afterword.base import validation
from afterword.base.language import passages
from afterword.base.paths import Labels
from afterword.recall.fact_status import FactGate
from afterword.recall.question import read_question
from afterword.recall.said import Messages, Said
from afterword.records import Fact, Hit
from afterword.storage.addresses import address_of, is_message, is_within, neighbour
from afterword.storage.transaction import Transaction

_UNIQUE_ID_LENGTH = 32


class Scored(NamedTuple):
    # Where its best passage is in its text.
    best: slice
    serial: int
    score: float
    relevant: bool
    explanation: dict[str, float] | None
    fact: Fact | None


class Ranked(NamedTuple):
    hit: Hit
    # Where its best passage is in its text.
    best: slice
    serial: int


def pinned(transaction: Transaction, at: object) -> list[Hit]:
    moment = validation.moment_or_now(at, transaction.zone)
    gate = FactGate(transaction, read_question([], moment), moment)
    return [
        of_fact(fact, 0.0) for source in transaction.visible() for _, fact in gate.pinned(source)
    ]


def with_partners(
    messages: Messages, ranked: list[Ranked], count: int, skip: Sequence[tuple[int, int]]
) -> list[Ranked]:
    """After each of the best messages, the reply to it or the message that it answers.

    `skip` has the stretches of addresses that may not be shown.
    """
    leading = [one for one in ranked if one.hit.role in ("user", "assistant")][:count]
    wanted = {
        one.serial: neighbour(one.serial, 1 if one.hit.role == "user" else -1) for one in leading
    }
    shown = [serial for serial in wanted.values() if not is_within(address_of(serial), skip)]
    found = messages.read(shown)
    partners = {serial: found[serial] for serial in shown if serial in found}
    joined: dict[int, Ranked] = {}
    for place, one in enumerate(ranked):
        # Facts of different scopes may share a serial.
        joined.setdefault(one.serial if is_message(one.serial) else -1 - place, one)
        partner = partners.get(wanted.get(one.serial, 0))
        if (
            partner
            and {partner.view.voice, one.hit.role} == {"user", "assistant"}
            and partner.view.text.strip()
        ):
            opening = slice(*next(passages.split(partner.view.text)))
            hit = of_message(partner, messages.labels, messages.zone, one.hit.score)
            joined.setdefault(wanted[one.serial], Ranked(hit, opening, wanted[one.serial]))
    return list(joined.values())


def of_fact(fact: Fact, score: float, explanation: dict[str, float] | None = None) -> Hit:
    return Hit(
        kind="fact",
        id=fact.id,
        text=fact.text,
        at=fact.last_said_at,
        score=score,
        scope=fact.scope,
        status=fact.status,
        valid_from=fact.valid_from,
        valid_until=fact.valid_until,
        metadata=fact.metadata,
        perhaps_replaced_by=fact.perhaps_replaced_by,
        explanation=explanation,
    )


def load(scored: Iterable[Scored], limit: int, messages: Messages) -> list[Ranked]:
    """The first `limit` distinct memories, each with the place of its best passage."""
    found: list[Ranked] = []
    seen: set[tuple[object, ...]] = set()
    remaining, labels, zone = iter(scored), messages.labels, messages.zone
    while page := list(islice(remaining, limit - len(found))):
        said = messages.read(one.serial for one in page if one.fact is None)
        for one in page:
            if one.fact is None:
                hit = of_message(said[one.serial], labels, zone, one.score, one.explanation)
            else:
                hit = of_fact(one.fact, one.score, one.explanation)
            # A fact may stand in several scopes, a system prompt in every thread, and a message
            # with a LangGraph id in each copy of its thread.
            is_shared = hit.kind == "fact" or hit.role == "system"
            id = None if is_shared else hit.id if len(hit.id) >= _UNIQUE_ID_LENGTH else one.serial
            identity = id, hit.text, hit.status, hit.valid_from, hit.valid_until
            if identity not in seen:
                seen.add(identity)
                found.append(Ranked(hit, one.best, one.serial))
    return found


def of_message(
    said: Said,
    scope: Labels,
    zone: tzinfo,
    score: float = 0,
    explanation: dict[str, float] | None = None,
) -> Hit:
    row, view = said
    return Hit(
        kind="message",
        id=row.id,
        text=view.text,
        at=row.at.astimezone(zone),
        score=score,
        scope=scope,
        thread=row.thread_name,
        role=view.role,
        name=view.name,
        metadata=validation.loaded_metadata(row.metadata),
        explanation=explanation,
    )


def match(one: Ranked, *, meaning: float = 1) -> float:
    """Say how well a hit of an explained search matches by its own words, whatever its date."""
    shares = one.hit.explanation or {}
    return meaning * max(shares.get("meaning", 0), 0) + max(shares.get("words", 0), 0)
