"""Carries out "Forget what I told you about…" by withholding, so that nothing is destroyed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from afterword.base.language.claims import content
from afterword.core import Core, ScopeHandle
from afterword.kinds.facts import editing
from afterword.kinds.facts.versions import Cause
from afterword.kinds.profile import topics
from afterword.operations import withholding
from afterword.operations.removal import replies
from afterword.reader.reading import Reading, taken_as
from afterword.recall.hits import Ranked, match
from afterword.recall.request import KINDS, Request
from afterword.storage import addresses
from afterword.storage.rows import MessageRow
from afterword.storage.tables import facts, markers, statements, threads
from afterword.storage.transaction import Transaction

_SURE, _SEARCHED, _LOOKED_BACK = 0.65, 100, 3_000
# A memory is meant if it matches the subject this well, and nearly as well as the best one.
_LEAST_MATCH, _LEAST_WITH_WORD, _SHARE_OF_BEST = 2.6, 1.2, 0.7
# Of a remark's words, one that at most this many other messages hold is its own.
_RARE = 3


@dataclass(frozen=True, slots=True)
class Named:
    messages: frozenset[int]
    facts: frozenset[str]


def is_one(reading: Reading) -> bool:
    sentences = (one.stances["forget"] for one in reading.sentences)
    return reading.kinds["forget"] + max(sentences, default=0) >= 2 * _SURE


def named(scope: ScopeHandle, order: MessageRow, text: str, reading: Reading) -> Named:
    """Find what an order is about: by its subject, or else the user's message before it."""
    subject = " ".join(text[start:stop] for start, stop in reading.subject)
    first, last = addresses.thread_serials(order.thread)
    request = Request(
        question=subject,
        reading=taken_as("past"),
        limit=_SEARCHED,
        kinds=KINDS,
        floor=True,
        explain=True,
        at=None,
        skip=((order.serial, last),),
    )

    def search(question: str) -> list[Ranked]:
        found = scope.core.searcher.search(scope.labels, (), replace(request, question=question))
        # An import may bring an order together with what the user went on to say after it.
        return [
            one for one in found.ranked if one.hit.scope == scope.labels and one.hit.at <= order.at
        ]

    meant = _about(subject, search(subject)) if content(subject) else []
    serials = {one.serial for one in meant if one.hit.kind == "message"}
    with scope.reading() as transaction:
        if content(subject) and not meant:
            serials = _private_about(scope, transaction, subject, order)
        if reading.traits["follows"] >= 0.5 or not (serials or meant or content(subject)):
            before = statements.latest_wholes(transaction, first, order.serial - 1, 1)
            serials.update(one.serial for one in before)
        remarks = [one.part for one in statements.of_messages(transaction, serials)]
    for remark in remarks[:_RARE]:
        meant += _echoes(remark, search(remark))
    return Named(
        frozenset(serials | {one.serial for one in meant if one.hit.kind == "message"}),
        frozenset(one.hit.id for one in meant if one.hit.kind == "fact"),
    )


def _about(subject: str, found: Iterable[Ranked]) -> list[Ranked]:
    """Pick what the user said of a subject: the best match, and those that are nearly as good."""
    told, terms = [one for one in found if one.hit.role in ("user", None)], content(subject)

    def shared(one: Ranked) -> set[int]:
        return terms & content(one.hit.text[one.best])

    best = max(told, key=match, default=None)
    if best is None or match(best) < (_LEAST_WITH_WORD if shared(best) else _LEAST_MATCH):
        return []
    least = min(match(best), max(_LEAST_MATCH, _SHARE_OF_BEST * match(best)))
    return [one for one in told if match(one) >= least or shared(one) == terms]


def _private_about(
    scope: ScopeHandle, transaction: Transaction, subject: str, order: MessageRow
) -> set[int]:
    """Find the private remarks on the side of life that a subject such as "my health" names."""
    sides = scope.core.encoding.reader().read(f"What did I tell you about {subject}?").sides
    return {
        row.serial
        for row in statements.surest(transaction, (), _LOOKED_BACK)
        if (chances := topics.unpacked(row.chances)).get("private", 0) >= 0.5
        and topics.fit(sides, chances) >= 0.5
        and row.at <= order.at
    }


def _echoes(remark: str, found: Iterable[Ranked]) -> list[Ranked]:
    """Pick the replies and facts that repeat a remark, by words that little else has."""
    own, terms = content(remark), {one.serial: (one, content(one.hit.text)) for one in found}
    said = [each for one, each in terms.values() if one.hit.role == "user"]
    rare = {term for term in own if sum(term in each for each in said) <= _RARE}
    return [
        one
        for one, each in terms.values()
        if one.hit.role != "user"
        and len(rare & each) >= min(2, len(own))
        and match(one) >= _LEAST_MATCH
    ]


def carry_out(core: Core, transaction: Transaction, order: MessageRow, meant: Named) -> None:
    """Withhold the order and what it names, each with its replies. It is done only once."""
    done = markers.marker(f"order to forget {order.id}", order.thread_name)
    if markers.present(transaction, [done]):
        return
    markers.add(transaction, [done])
    there = threads.by_serials(transaction, {order.serial, *meant.messages})
    serials = {row.serial for row in there}
    answers = replies.following(transaction, set(statements.wholes(transaction, serials)))
    replies.withhold(core, transaction, [*there, *answers])
    rows = (facts.by_id(transaction, id) for id in sorted(meant.facts))
    active = [row.id for row in rows if row and row.state == "active"]
    editing.retire_all(transaction, active, Cause(withholding.WITHHOLDING))
