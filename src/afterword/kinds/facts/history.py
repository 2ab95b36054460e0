"""Lists a fact's versions, with those of the facts that it replaced or that replaced it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from afterword.base import validation
from afterword.kinds.facts import remembering, versions
from afterword.recall.fact_status import relatives
from afterword.records import FactVersion, Source
from afterword.storage.rows import FactRow
from afterword.storage.tables import facts
from afterword.storage.transaction import Transaction


def history(transaction: Transaction, id: str) -> list[FactVersion]:
    _, row = remembering.find(transaction, id)
    found: list[FactVersion] = []
    for owner, relative in relatives(transaction, [row]):
        if owner.key == transaction.key:
            found += versions_of(transaction, owner, relative)
        elif _holds_for_its_owner(owner, relative):
            # What its owner has corrected or replaced is for that scope alone to read.
            found += list(versions_of(transaction, owner, relative))[-1:]
    return sorted(found, key=lambda version: (version.stored_at.timestamp(), version.version))


def _holds_for_its_owner(owner: Transaction, row: FactRow) -> bool:
    alone = Transaction(owner.connection, owner.key, {owner.key.labels: owner.state})
    return remembering.read(alone, row.serial).status not in ("replaced", "retired", "proposed")


def versions_of(reader: Transaction, owner: Transaction, row: FactRow) -> Iterator[FactVersion]:
    cited = defaultdict(list)
    # An inherited fact does not reveal the messages that it came from.
    for source in facts.sources(owner, [row.serial]) if owner.key == reader.key else ():
        cited[source.version].append(Source(thread=source.thread, id=source.id, quote=source.quote))
    state: dict[str, Any] = {}
    zone = reader.zone
    for change in facts.changes(owner, [row.serial]):
        state |= versions.load_fields(change.fields)
        yield FactVersion(
            id=row.id,
            scope=owner.key.labels,
            version=change.version,
            action=change.action,
            by=change.actor,
            at=(change.said_at or change.stored_at).astimezone(zone),
            stored_at=change.stored_at.astimezone(zone),
            text=state["text"],
            key=state["key"],
            replaces=state["replaces"],
            valid_from=state["valid_from"] and state["valid_from"].astimezone(zone),
            valid_until=state["valid_until"] and state["valid_until"].astimezone(zone),
            pinned=state["pinned"],
            proposed=state["state"] == "proposed",
            metadata=validation.loaded_metadata(state["metadata"]),
            undoes=change.undoes,
            sources=tuple(cited[change.version]),
            perhaps_replaces=state.get("perhaps_replaces"),
        )
