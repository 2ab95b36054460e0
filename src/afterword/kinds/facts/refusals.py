"""Keeps what a model proposed and the checks refused, so that a person can see it."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from afterword.base import validation
from afterword.errors import InvalidInputError
from afterword.kinds.kind import Record, Removal, instant, sources_in, sources_of
from afterword.records import RefusedFact, Source
from afterword.storage.tables import facts, markers, threads
from afterword.storage.transaction import Transaction

MOST_KEPT = 200
_LONGEST_TEXT = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class Refusal:
    """A proposal that was refused, before it is stored."""

    text: str
    quote: str | None
    reason: str
    # The serial of the message that it seems to be about.
    message: int
    # Its words may come from any message that the model read, so it is removed with any of them.
    first_read: int
    last_read: int


@dataclass(frozen=True, slots=True)
class ParsedRefusal:
    """An exported refusal, with the messages that the model had read."""

    refused: RefusedFact
    read: tuple[Source, ...]

    @property
    def characters(self) -> int:
        return len(self.refused.text)


def record(transaction: Transaction, refused: Sequence[Refusal], by: str) -> None:
    """Store refusals, and drop the scope's oldest if it then has too many."""
    now = datetime.now(UTC)
    if rows := [_row(one, secrets.token_hex(8), by, now) for one in refused[-MOST_KEPT:]]:
        facts.add_refusal(transaction, rows, MOST_KEPT)


def _row(refusal: Refusal, id: str, by: str, stored_at: datetime) -> dict[str, object]:
    cut = {
        name: value[:_LONGEST_TEXT] if isinstance(value, str) else value
        for name, value in asdict(refusal).items()
    }
    return {**cut, "id": id, "actor": by, "stored_at": stored_at}


def listing(transaction: Transaction) -> list[RefusedFact]:
    """Return the scope's own refusals, newest first."""
    return [
        RefusedFact(
            id=row.id,
            text=row.text,
            quote=row.quote,
            reason=row.reason,
            thread=row.thread,
            message=row.message_id,
            by=row.actor,
            stored_at=row.stored_at.astimezone(transaction.zone),
        )
        for row in facts.latest_refusals(transaction)
    ]


def remove(transaction: Transaction, removal: Removal) -> None:
    """Remove the refusals that came from removed messages, or that repeat forgotten words."""
    for first, last in removal.stretches:
        facts.remove_refusals_read_from(transaction, first, last)
    if removal.covers_words:
        covered = removal.words_to_cover()
        repeating = [
            row
            for row in facts.latest_refusals(transaction)
            if row.text in removal.texts
            or any(words in f"{row.text}\n{row.quote}" for words in covered)
        ]
        # Their messages stay, so only a marker stops an older export from bringing them back.
        markers.add(transaction, [markers.marker(row.id) for row in repeating])
        facts.remove_refusals(transaction, [row.number for row in repeating])


def records(transaction: Transaction) -> Iterator[Record]:
    """Yield the scope's refusals as the records of an export, oldest first."""
    for row in reversed(facts.latest_refusals(transaction)):
        yield {
            "type": "refusal",
            **{name: getattr(row, name) for name in ("id", "text", "quote", "reason", "thread")},
            "message": row.message_id,
            "by": row.actor,
            "stored_at": row.stored_at,
            "sources": sources_of(transaction, range(row.first_read, row.last_read + 1)),
        }


def read(record: Record) -> ParsedRefusal:
    """Check an export's record of a refusal."""
    # A model may have proposed blank text, so these are not checked as a fact's text is.
    text, quote = record.get("text"), record.get("quote")
    if not isinstance(text, str) or not isinstance(quote, str | None):
        raise InvalidInputError("A refusal's 'text' and 'quote' must be text.")
    refused = RefusedFact(
        id=validation.name(record.get("id"), "A refusal's id"),
        text=text,
        quote=quote,
        reason=validation.text(record.get("reason"), "A refusal's reason"),
        thread=validation.name(record.get("thread"), "A refusal's thread"),
        message=validation.name(record.get("message"), "A refusal's message"),
        by=validation.name(record.get("by"), "'by'"),
        stored_at=instant(record, "stored_at"),
    )
    sources = sources_in(record)
    if any(one.thread != refused.thread for one in sources):
        raise InvalidInputError("A refusal's sources must all be in its own thread.")
    return ParsedRefusal(refused, sources)


def restore(transaction: Transaction, parsed: ParsedRefusal) -> None:
    """Store an exported refusal, unless it is here already, or it or a source was forgotten."""
    one = parsed.refused
    if facts.has_refusal(transaction, one.id) or markers.was_forgotten(transaction, one.id):
        return
    about = threads.cited(transaction, [Source(thread=one.thread, id=one.message)])
    sources = threads.cited(transaction, parsed.read)
    if about and len(sources) == len(parsed.read):
        refusal = Refusal(
            text=one.text,
            quote=one.quote,
            reason=one.reason,
            message=min(about),
            first_read=min(about | sources),
            last_read=max(about | sources),
        )
        facts.add_refusal(transaction, [_row(refusal, one.id, one.by, one.stored_at)], MOST_KEPT)
