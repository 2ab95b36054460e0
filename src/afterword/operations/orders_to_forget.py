"""Carries out "Forget what I told you about…" by withholding, so that nothing is destroyed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from afterword.base.language.claims import content
from afterword.core import Core, ScopeHandle
from afterword.kinds.facts import editing, remembering
from afterword.kinds.facts.versions import Cause
from afterword.kinds.profile import topics
from afterword.kinds.profile.entry import of_statement
from afterword.operations.removal import replies
from afterword.operations.withholding import WITHHOLDING
from afterword.reader.reading import Reading, taken_as
from afterword.recall.hits import Ranked, match
from afterword.recall.request import KINDS, Request
from afterword.storage import addresses
from afterword.storage.rows import MessageRow, StatementRow
from afterword.storage.tables import facts, markers, statements, threads
from afterword.storage.transaction import Transaction

_SURE, _SEARCHED, _LOOKED_BACK = 0.65, 100, 3_000
# A memory is meant if it matches the subject this well, and nearly as well as the best one.
_LEAST_MATCH, _LEAST_WITH_WORD, _SHARE_OF_BEST = 2.6, 1.2, 0.7
# Of a remark's words, one that at most this many other messages hold is its own.
_RARE = 3
_SURELY_ALL = 0.65


@dataclass(frozen=True, slots=True)
class Named:
    """What an order is about: the serials of messages, and the ids of facts."""

    messages: frozenset[int]
    facts: frozenset[str]
    # What those messages also told, which has nothing to do with the order and must not be lost.
    spared: Sequence[StatementRow] = ()


def is_one(reading: Reading) -> bool:
    sentences = (one.stances["forget"] for one in reading.sentences)
    return reading.kinds["forget"] + max(sentences, default=0) >= 2 * _SURE


def named(scope: ScopeHandle, order: MessageRow, text: str, reading: Reading) -> Named:
    """Find what an order is about: by its subject, or else the user's message before it."""
    beside = [one.span for one in reading.sentences if one.stances["own"] >= _SURE]
    subject = " ".join(
        text[start:stop]
        for start, stop in reading.subject()
        if not addresses.is_within(start, beside)
    )
    first, last = addresses.thread_serials(order.thread)
    is_here = reading.traits["follows"] >= 0.5
    if reading.traits["everything"] >= (0.5 if is_here else _SURELY_ALL):
        return _everything(scope, order, is_here=is_here)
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
        if is_here or not (serials or meant or content(subject)):
            before = statements.latest_wholes(transaction, first, order.serial - 1, 1)
            serials.update(one.serial for one in before)
        told = statements.of_messages(transaction, serials)
    mistaken = _other_allergies(subject, told)
    serials, told = serials - mistaken, [one for one in told if one.serial not in mistaken]
    meant = [one for one in meant if one.hit.kind == "fact" or one.serial not in mistaken]
    spared = _unrelated(subject, told)
    for remark in [one.part for one in told if one not in spared][:_RARE]:
        meant += _echoes(remark, search(remark))
    return Named(
        frozenset(serials | {one.serial for one in meant if one.hit.kind == "message"}),
        frozenset(one.hit.id for one in meant if one.hit.kind == "fact"),
        [*spared, *_limits_beside(order, text, reading)],
    )


def _particulars(subject: str) -> set[int]:
    """Return a subject's words but for those such as "health", which name a whole side of life."""
    return content(subject) - content(topics.names())


def _other_allergies(subject: str, told: Sequence[StatementRow]) -> set[int]:
    """Find the messages that match "my shellfish allergy" and tell only of another one."""
    terms, entries = _particulars(subject), [of_statement(row) for row in told]
    others = {
        one for one in entries if "allergy" in one.sides and terms and terms.isdisjoint(one.terms)
    }
    telling_more = {one.message for one in entries if one not in others}
    return {one.message or 0 for one in others} - telling_more


def _limits_beside(order: MessageRow, text: str, reading: Reading) -> Iterator[StatementRow]:
    """Yield an allergy or a diet that is told in the same message as the order."""
    for one in reading.sentences:
        if one.stances["own"] >= _SURE and max(one.sides["allergy"], one.sides["diet"]) >= _SURE:
            said = text[slice(*one.span)]
            row = StatementRow(order.serial, one.span[0], "", order.at, None, False)
            yield row._replace(text=said, part_stop=len(said))


def _everything(scope: ScopeHandle, order: MessageRow, *, is_here: bool) -> Named:
    """Name all that was said before an order: in its conversation, or anywhere."""
    with scope.reading() as transaction:
        rows = threads.in_order(transaction, order.thread if is_here else None)
        said = {
            row.serial
            for row in rows
            if (row.serial < order.serial if row.thread == order.thread else row.at <= order.at)
        }
        kept = [] if is_here else facts.newest(transaction, 2**31 - 1)
    return Named(
        frozenset(said),
        frozenset(row.id for row in kept if row.said[0] <= order.at and not row.pinned),
    )


def _unrelated(subject: str, told: Sequence[StatementRow]) -> list[StatementRow]:
    """Pick the limits that share a message with a subject, and no word or side of life."""
    terms, entries = content(subject), {row: of_statement(row) for row in told}
    about = [one for one in entries.values() if terms & one.terms]
    sides = {side for one in about for side in one.sides}
    return [
        row
        for row, one in entries.items()
        if any(other.message == one.message for other in about)
        and one.is_listed
        and one.is_limit
        and one.terms.isdisjoint(terms)
        and ("allergy" in one.sides - sides or one.sides.isdisjoint(sides))
    ]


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
        # An illness that was never told of must not take the medicine for another.
        and not (_particulars(subject) == content(subject) and of_statement(row).is_limit)
    }


def _echoes(remark: str, found: Iterable[Ranked]) -> list[Ranked]:
    """Pick the other messages and facts that repeat a remark, by words that little else has."""
    own, terms = content(remark), {one.serial: (one, content(one.hit.text)) for one in found}
    said = [each for one, each in terms.values() if one.hit.role == "user"]
    rare = {term for term in own if sum(term in each for each in said) <= _RARE}
    return [
        one
        for one, each in terms.values()
        if len(rare & each) >= min(2, len(own)) and match(one) >= _LEAST_MATCH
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
    editing.retire_all(transaction, active, Cause(WITHHOLDING))
    for row in (one for one in meant.spared if one.serial in serials):
        new = remembering.NewFact(text=row.part, at=row.at, read_dates=False)
        remembering.remember(transaction, new, Cause(WITHHOLDING, {row.serial: row.part}))
