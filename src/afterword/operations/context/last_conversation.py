"""Names the last conversation for a thread that has just begun."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.recall import conversations
from afterword.recall.packing import day
from afterword.storage import addresses
from afterword.storage.tables import summaries, withheld
from afterword.storage.tables.timeline import Within

_LONGEST_SUMMARY = 240


@dataclass(frozen=True, slots=True)
class LastConversation:
    day: str
    # What introduces the words: they are a summary's, or those with which the user began.
    lead: str
    words: str

    def line(self, shown: Iterable[str] = ()) -> str:
        """Its day and its words, less those that the prompt has `shown` elsewhere."""
        words = self.words
        for text in (" ".join(one.split()) for one in shown):
            is_all_shown = self.words.removesuffix("…") in text
            words = "" if is_all_shown else words.replace(text, "…") if " " in text else words
        told = f" {self.lead}: {words}" if words.strip("… ") else ""
        return f"The last conversation was on {self.day}.{told}"


def find(scope: ScopeHandle, thread: int, at: object) -> LastConversation | None:
    """The latest conversation of any other thread."""
    with scope.reading() as transaction:
        until = None if at is None else validation.moment_or_now(at, transaction.zone)
        within = Within(until=until, skip=(addresses.thread_serials(thread),))
        if not (found := conversations.latest(transaction, 1, within)):
            return None
        last = found[0]
        number = addresses.thread_of(last.last_serial)
        summary = summaries.latest(transaction, number)
        # A summary is for its own thread, so it tells of what is withheld there too.
        if any(addresses.thread_of(one) == number for one, _ in withheld.stretches(transaction)):
            summary = None
    # A summary that ends before this conversation began is about the thread's earlier ones.
    if summary and summary.text and last.first_serial <= summary.serial <= last.last_serial:
        words = textwrap.shorten(summary.text, _LONGEST_SUMMARY, placeholder="…")
        return LastConversation(day(last.last_at), "Its summary", words)
    return LastConversation(day(last.last_at), "The user began", last.opening)
