"""Shows a person the lines that a coding agent was supplied, and takes one out."""

from dataclasses import replace
from typing import Any

from afterword.agent.tools import MemoryTools
from afterword.core import ScopeHandle
from afterword.kinds.facts import editing
from afterword.kinds.facts.versions import Cause
from afterword.operations import profile
from afterword.storage import addresses
from afterword.storage.tables import facts, statements, threads, withheld


def words(scope: ScopeHandle, reference: dict[str, Any]) -> str | None:
    """Return what a line's memory says now, or None if it is no longer brought up."""
    id = reference["id"]
    with _owner(scope, reference).reading() as transaction:
        if fact := facts.by_id(transaction, id):
            return fact.text if fact.state == "active" else None
        if statement := statements.by_id(transaction, id):
            return statement.text
        hidden = withheld.stretches(transaction)
        for row in threads.in_any_thread(transaction, id):
            if not addresses.is_within(row.serial, hidden):
                return threads.to_message(row, transaction.zone).text
    return None


def take_out(scope: ScopeHandle, reference: dict[str, Any]) -> str:
    """Keep a line from being supplied again, and say what that took."""
    id, scope = reference["id"], _owner(scope, reference)
    with scope.reading() as transaction:
        is_fact, is_statement = facts.by_id(transaction, id), statements.by_id(transaction, id)
    if is_fact:
        with scope.writing_text() as transaction:
            editing.retire(transaction, id, Cause("user"))
        return "The note is retired."
    if is_statement:
        profile.dismiss(scope, id, "user")
        return "The sentence is dismissed."
    MemoryTools(scope, "user").withhold(id, reference["thread"])
    return (
        "The whole message is withheld, with its replies and any decision in it. "
        f"In its scope, `afterword release {reference['thread']} {id}` undoes that."
    )


def _owner(scope: ScopeHandle, reference: dict[str, Any]) -> ScopeHandle:
    return replace(scope, labels=tuple(reference["scope"]))
