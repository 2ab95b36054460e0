"""What a model may do with memory, and the rules that hold whichever framework offers it.

No tool takes a scope or removes anything for good. Where a scope asks for review, a model's new
fact waits as a proposal and it cannot retire one. A replacement keeps the pin of what it replaces,
and its place in the profile's core.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from afterword.agent import browsing
from afterword.base import message_formats, validation
from afterword.base.filters import MetadataFilter
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.kinds.facts import editing, remembering
from afterword.kinds.facts.versions import Cause
from afterword.kinds.threads import quoting
from afterword.kinds.threads.quoting import Quote
from afterword.operations import withholding
from afterword.operations.learning import policy
from afterword.operations.removal import replies
from afterword.recall import packing
from afterword.recall.request import KINDS, Request
from afterword.recall.said import Messages
from afterword.records import Fact, Hit, Recalled, Source
from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.rows import ThreadRow
from afterword.storage.tables import facts, statements, threads, withheld
from afterword.storage.transaction import Transaction

BY_TOOL = "model:tool"
_MOST_FOUND, _SEARCH_BUDGET, _LONGEST_FACT = 8, 1_000, 2_000
_LOOKED_BACK = 50
_NEEDS_REVIEW = "Changes need the user's review here. Ask them to retire it."


@dataclass(frozen=True, slots=True)
class MemoryTools:
    """The tools for one call in one scope. `thread` names the conversation, if it is recorded."""

    scope: ScopeHandle
    # Who the changes are credited to, such as "model:mcp".
    by: str
    thread: str | None = None
    # If the scope is a project's, the one above it, which has what holds in every project.
    person: ScopeHandle | None = None

    def remember(
        self,
        text: str,
        *,
        replaces: str | None = None,
        key: str | None = None,
        core: bool = False,
        personal: bool = False,
        pinned: bool = False,
        metadata: Mapping[str, Any] | None = None,
        read_dates: bool = True,
    ) -> Fact:
        """Keep a fact, citing the exchange under way so that it is forgotten with it."""
        validation.within_limit(validation.text(text, "The fact"), _LONGEST_FACT, "The fact")
        key = None if key is None else validation.name(key, "A key")
        home = self.person if self.person and (personal or core) else self.scope
        with (self._owner(replaces) if replaces else home).writing_text() as transaction:
            cited, replaced = self._cited(transaction), None
            if replaces is not None:
                _, replaced = remembering.find(transaction, validation.name(replaces, "The id"))
            new = remembering.NewFact(
                text=text,
                key=key,
                replaces=replaces,
                proposed=policy.effective(transaction).review,
                metadata=validation.metadata(
                    {**(metadata or {}), **(remembering.CORE if core else {})}
                ),
                pinned=pinned or (replaced is not None and replaced.pinned),
                read_dates=read_dates,
            )
            new = self.scope.core.storable(new)
            cause = Cause(self.by, dict.fromkeys(cited))
            return remembering.read(transaction, remembering.remember(transaction, new, cause)[0])

    def retire(self, id: str) -> Fact:
        with self._owner(id).writing() as transaction:
            self._cited(transaction)
            if policy.effective(transaction).review:
                raise InvalidInputError(_NEEDS_REVIEW)
            return editing.retire(transaction, validation.name(id, "An id"), Cause(self.by))

    def withhold(self, id: str, thread: str | None) -> int:
        """Withhold what an id names, and the replies to it. Returns how many messages that is."""
        id = validation.name(id, "An id")
        with self.scope.reading() as transaction:
            everywhere = threads.in_any_thread(transaction, id)
            rows = [row for row in everywhere if thread in (None, row.thread_name)]
            entry = statements.by_id(transaction, id)
        if len(rows) > 1:
            raise InvalidInputError("Several threads have a message with that id. Name its thread.")
        serials = {one.serial for one in rows or filter(None, [entry])}
        home = self.scope if serials else self._owner(id)
        with home.writing() as transaction:
            if not serials:
                fact = remembering.find_own(transaction, id, "withhold")
                serials = {one.message for one in facts.sources(transaction, [fact.serial])}
                if not serials and policy.effective(transaction).review:
                    raise InvalidInputError(_NEEDS_REVIEW)
                if fact.state == "active":
                    editing.retire(transaction, id, Cause(withholding.WITHHOLDING))
            said = [
                *threads.by_serials(transaction, serials),
                *replies.following(transaction, serials),
            ]
            replies.withhold(self.scope.core, transaction, said)
            return len(said)

    def search(
        self,
        query: str,
        *,
        limit: int = _MOST_FOUND,
        budget: int = _SEARCH_BUDGET,
        metadata: Mapping[str, Any] | None = None,
    ) -> Recalled:
        """Recall, leaving out the exchange under way and what has left the conversation's state."""
        skip: tuple[Stretch, ...] = ()
        with self.scope.reading() as transaction:
            thread, current = self._exchange(transaction)
        if thread is not None:
            skip = threads.set_aside(thread)
            skip += ((current[0], addresses.thread_serials(thread.number)[1]),) if current else ()
        request = Request(
            question=validation.text(query, "The query"),
            limit=limit,
            budget=budget,
            kinds=KINDS,
            metadata=MetadataFilter(metadata) if metadata else None,
            floor=True,
            at=None,
            skip=skip,
            asking_thread=thread.number if thread else 0,
        )
        return self.scope.recall(request)

    def _owner(self, id: str) -> ScopeHandle:
        """Return the scope in which a fact can be changed, which may be the person's."""
        if self.person is None:
            return self.scope
        with self.scope.reading() as transaction:
            owner, _ = remembering.find(transaction, validation.name(id, "An id"))
        return self.person if owner.key.labels == self.person.labels else self.scope

    def _cited(self, transaction: Transaction) -> list[int]:
        """Return the serials of the exchange that asks for a change, if it may make one."""
        thread, serials = self._exchange(transaction)
        if thread is None and self.thread is not None:
            replies.refuse_reply(transaction, self.thread)
        hidden = withheld.stretches(transaction)
        is_private = thread and withheld.is_private(transaction, thread.number)
        if is_private or (serials and addresses.is_within(serials[0], hidden)):
            raise InvalidInputError(
                "This conversation is private, so it changes nothing that is remembered."
            )
        # The model's last answer may be one that a check rejected.
        return [one for one in serials if not addresses.is_within(one, hidden)]

    def _exchange(self, transaction: Transaction) -> tuple[ThreadRow | None, list[int]]:
        """The recorded thread, and the serials of the user's last message and the call after it."""
        if self.thread is None or (thread := threads.find(transaction, self.thread)) is None:
            return None, []
        rows = threads.latest(transaction, thread.number, _LOOKED_BACK)
        voices = {message_formats.view(json.loads(row.body)).voice: row.serial for row in rows}
        if (asked := voices.get("user")) is None:
            return thread, []
        return thread, [one for one in (asked, voices.get("assistant", 0)) if one >= asked]


def describe_kept(_: MemoryTools, fact: Fact) -> str:
    """What a model is told once it has remembered a fact."""
    if fact.status == "proposed":
        return f"Proposed as {fact.id}. It counts once the user approves it."
    notes = packing.notes(fact.status, fact.valid_from, fact.valid_until)
    return f"Remembered as {fact.id}{' (' + ', '.join(notes) + ')' if notes else ''}."


def describe_found(tools: MemoryTools, found: Recalled) -> str:
    """A search's result as text for a model. Each hit comes with what the other tools take."""
    with tools.scope.reading() as transaction:
        quotes = [quote for hit in found for quote in _quote(transaction, hit)]
    return _result(tools, quotes) or "Nothing relevant is remembered."


def _quote(transaction: Transaction, hit: Hit) -> Iterator[Quote]:
    """Yield the quote of a hit, unless its source has changed since the search."""
    if hit.thread is None:
        owners = (one for one in transaction.visible() if one.key.labels == hit.scope)
        texts = {row.serial: row.text for one in owners if (row := facts.by_id(one, hit.id))}
        kind, head = quoting.FACT, f"{quoting.address(hit.id)} {packing.label(hit)}"
    else:
        said = Messages(transaction).read(
            threads.cited(transaction, [Source(thread=hit.thread, id=hit.id)])
        )
        kind, head, texts = quoting.HIT, "", {at: one.view.text for at, one in said.items()}
    for serial, text in texts.items():
        if (start := text.find(hit.text)) >= 0:
            span = [start, start + len(hit.text)] if hit.excerpt else []
            yield Quote(kind, [serial, *span], head)


def describe_listing(tools: MemoryTools, listing: browsing.Listing) -> str:
    more = f"\nThere are more on page {listing.next_page}." if listing.next_page else ""
    return (_result(tools, listing.quotes) or "No conversation was found.") + more


def describe_excerpt(tools: MemoryTools, excerpt: browsing.Excerpt) -> str:
    earlier = "There are earlier messages.\n" if excerpt.has_earlier else ""
    later = "\nThere are later messages." if excerpt.has_later else ""
    return earlier + (_result(tools, excerpt.quotes) or "Nothing was said there.") + later


def describe_page(tools: MemoryTools, page: browsing.ResultPage) -> str:
    more = f"\nThere is more on page {page.next_page}." if page.next_page else ""
    return (_result(tools, page.quotes) or "Nothing was found there.") + more


def _result(tools: MemoryTools, quotes: Sequence[Quote]) -> str:
    with tools.scope.reading() as transaction:
        return quoting.Sources(transaction, tools.thread).result(quotes)
