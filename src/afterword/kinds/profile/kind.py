"""Statements, as one kind of memory among the others. They are all derived from messages."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar

from afterword.base import message_formats
from afterword.kinds.kind import Kind, Record, Removal, Tally, Target
from afterword.kinds.profile import entry, indexing
from afterword.recall.indexing import Document
from afterword.storage import addresses, schema
from afterword.storage.database import Database
from afterword.storage.tables import jobs, statements, threads
from afterword.storage.transaction import Transaction


class StatementKind(Kind):
    name = "statements"
    tables: ClassVar = {schema.statements: ()}
    is_derived = True
    record_types = ()
    parsed_types = ()

    def find(self, transaction: Transaction, target: Target) -> None:
        """A statement is dismissed, or else forgotten with its message."""

    def remove(self, transaction: Transaction, removal: Removal) -> int:
        for first, last in removal.stretches:
            statements.remove_between(transaction, first, last)
        # A forgotten fact must not come back into the profile as the sentence that it stood in for.
        rows = statements.of_messages(transaction, removal.cited_by_facts)
        stood_for = [
            row for row in rows if entry.stand_in(removal.cited_by_facts[row.serial], row.part)
        ]
        indexing.dismiss(transaction, stood_for)
        return 0

    def export(self, transaction: Transaction) -> Iterator[Record]:
        """An import finds them again in the messages. Dismissals travel as markers."""
        return iter(())

    def parse(self, record: Record, held: list[Any]) -> None:
        """An export has no records of statements."""

    def restore(
        self, database: Database, transaction: Transaction, batch: Sequence[Any], tally: Tally
    ) -> None:
        """An export has no records of statements."""

    def problems(self, transaction: Transaction) -> Iterator[str]:
        """Whatever is wrong with them is mended by `rebuild`, and `is_sound` finds it."""
        return iter(())

    def is_sound(self, transaction: Transaction) -> bool:
        rows = statements.surest(transaction, (), 2**31 - 1)
        for start in range(0, len(rows), 500):
            page = rows[start : start + 500]
            messages = threads.by_serials(transaction, {row.serial for row in page})
            texts = {
                one.serial: message_formats.view(json.loads(one.body)).text for one in messages
            }
            if not all(row.serial in texts and row.text in texts[row.serial] for row in page):
                return False
        return True

    def rebuild(self, transaction: Transaction) -> None:
        statements.remove_between(transaction, *addresses.all_messages())
        rows = threads.in_order(transaction)
        while page := list(islice(rows, 500)):
            indexing.queue(
                transaction, ((row, message_formats.view(json.loads(row.body))) for row in page)
            )
        jobs.unmark_rebuild(transaction, jobs.STATEMENTS)

    def documents(self, transaction: Transaction, after: int) -> Iterator[Document]:
        """Their words are searched as part of their messages."""
        return iter(())
