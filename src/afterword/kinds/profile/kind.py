"""Statements, as one kind of memory among the others. They are all derived from messages."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from afterword.base import message_formats
from afterword.kinds.kind import Kind, Record, Removal, Tally
from afterword.kinds.profile import entry, indexing
from afterword.storage import addresses, schema
from afterword.storage.columns import in_pages
from afterword.storage.database import Database
from afterword.storage.tables import jobs, statements, threads
from afterword.storage.transaction import Transaction


class StatementKind(Kind):
    name = "statements"
    tables: ClassVar = {schema.statements: ()}
    is_derived = True
    record_types = ()
    parsed_types = ()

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

    def is_sound(self, transaction: Transaction) -> bool:
        for page in in_pages(statements.surest(transaction, (), 2**31 - 1)):
            messages = threads.by_serials(transaction, {row.serial for row in page})
            texts = {
                one.serial: message_formats.view(json.loads(one.body)).text for one in messages
            }
            if not all(row.serial in texts and row.text in texts[row.serial] for row in page):
                return False
        return True

    def rebuild(self, transaction: Transaction) -> None:
        statements.remove_between(transaction, *addresses.all_messages())
        for page in in_pages(threads.in_order(transaction)):
            views = ((row, message_formats.view(json.loads(row.body))) for row in page)
            indexing.queue(transaction, views)
        jobs.unmark_rebuild(transaction, jobs.STATEMENTS)
