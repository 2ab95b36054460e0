"""Edits, retires and approves stored facts, and undoes changes to them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from afterword.base import masking, validation
from afterword.errors import InvalidInputError, NotFoundError
from afterword.kinds.facts import remembering, versions
from afterword.kinds.facts.validity import validity
from afterword.kinds.facts.versions import Cause, Step
from afterword.recall.fact_status import Link, StatusResolver
from afterword.records import Fact
from afterword.storage.rows import FactRow
from afterword.storage.tables import facts
from afterword.storage.transaction import Transaction

_RETIRE = Step("retire", {"state": "retired"})


def checked_edits(**given: Any) -> dict[str, Any]:
    """Check an edit's arguments, and return those not left as `...`. None clears a value."""

    def moment(name: str) -> Any:
        return lambda value: value if value is None else validation.moment(value, f"`{name}`")

    check = {
        "text": lambda value: validation.text(value, "A fact"),
        "key": lambda value: value if value is None else validation.name(value, "A key"),
        "valid_from": moment("valid_from"),
        "valid_until": moment("valid_until"),
        "pinned": bool,
        "metadata": validation.metadata,
    }
    edits = {name: check[name](value) for name, value in given.items() if value is not ...}
    if not edits:
        raise InvalidInputError(f"Say what to change: {', '.join(given)}.")
    return edits


def masked(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return some of a fact's fields with their secrets masked."""
    ways = {"text": masking.masked, "metadata": masking.masked_stored}
    return {name: ways[name](one) if one and name in ways else one for name, one in fields.items()}


def edit(transaction: Transaction, id: str, edits: dict[str, Any], cause: Cause) -> Fact:
    row, zone = remembering.find_own(transaction, id, "edit"), transaction.zone
    wanted = {
        name: validation.in_zone(value, zone) if isinstance(value, datetime) else value
        for name, value in edits.items()
    }
    said = min(row.said).astimezone(zone)
    # Dates that came from the old words follow the new ones. Explicit ones stay.
    if "text" in wanted and (row.valid_from, row.valid_until) == validity(row.text, said):
        start, end = validity(edits["text"], said)
        wanted = {"valid_from": start, "valid_until": end, **wanted}
    if fields := versions.changed(row, wanted):
        versions.apply(transaction, row, Step("edit", fields), cause)
    return remembering.read(transaction, row.serial)


def retire(transaction: Transaction, id: str, cause: Cause) -> Fact:
    return retire_all(transaction, [id], cause)[0]


def retire_all(transaction: Transaction, ids: Sequence[str], cause: Cause) -> list[Fact]:
    serials = []
    for id in ids:
        row = remembering.find_own(transaction, id, "retire")
        if row.state != "retired":
            versions.apply(transaction, row, _RETIRE, cause)
        serials.append(row.serial)
    return remembering.read_all(transaction, serials)


def approve(transaction: Transaction, id: str, cause: Cause) -> Fact:
    row = remembering.find_own(transaction, id, "approve")
    if row.state != "proposed":
        raise InvalidInputError(f"The fact {id!r} is not waiting for approval.")
    versions.apply(transaction, row, Step("approve", {"state": "active"}), cause)
    return remembering.read(transaction, row.serial)


def undo(transaction: Transaction, id: str, version: int | None, cause: Cause) -> Fact:
    """Make the fact what it would be had this version never been made."""
    row = remembering.find_own(transaction, id, "change")
    changes = {change.version: change for change in facts.changes(transaction, [row.serial])}
    undoes = {number: change.undoes for number, change in changes.items()}
    undone = _undone(undoes)
    if version is None:
        standing = [one for one in changes if one not in undone and not undoes[one]]
        if not standing:
            raise InvalidInputError(
                f"Every change to the fact {id!r} is undone. To redo one, undo its undoing."
            )
        version = standing[-1]
    if version not in changes:
        raise NotFoundError(f"The fact {id!r} has the versions 1 to {len(changes)}, not {version}.")
    if version in undone:
        raise InvalidInputError(f"Version {version} of the fact {id!r} is undone already.")
    undone = _undone({**undoes, len(changes) + 1: version})
    state: dict[str, Any] = dict(versions.OPTIONAL_FIELDS)
    for number, change in changes.items():
        if number == 1 or not (change.undoes or number in undone):
            state |= versions.load_fields(change.fields)
    state |= {"state": "retired"} if 1 in undone else {}
    target = changes[version]
    said_at, unsaid_at = (target.unsaid_at, target.said_at) if version > 1 else (None, None)
    step = Step("undo", versions.changed(row, state), said_at, unsaid_at, version)
    versions.apply(transaction, row, step, cause)
    return remembering.read(transaction, row.serial)


def _undone(undoes: dict[int, int | None]) -> set[int]:
    """Return the versions that are taken back by an undo that has not itself been undone."""
    undone: set[int] = set()
    for number, target in reversed(undoes.items()):
        if target and number not in undone:
            undone.add(target)
    return undone


def settle(transaction: Transaction, id: str, replace: bool, cause: Cause) -> Fact:
    """Turn a fact's open link into a replacement, or drop it. Returns the fact that changed."""
    found = remembering.find(transaction, id)
    now = validation.moment_or_now(None, transaction.zone)
    links = StatusResolver(transaction, [found], now).links(id)
    links = [one for one in links if one.older == id] or links[:1]
    if not links:
        raise InvalidInputError(f"The fact {id!r} has no possible replacement to settle.")
    # One replacement is enough to end a fact, but it stays in doubt while any link is left.
    changed = [_settle(transaction, one, replace, cause) for one in links[: 1 if replace else None]]
    return remembering.read(transaction, changed[0].serial)


def _settle(transaction: Transaction, link: Link, replace: bool, cause: Cause) -> FactRow:
    row = remembering.find_own(transaction, link.kept_by, "settle")
    owner, other = remembering.find(transaction, str(row.perhaps_replaces))
    wanted: dict[str, Any] = {"perhaps_replaces": None, "state": "active"}
    if replace:
        line = facts.in_groups(transaction, "line", [row.line])
        followers = [one for one in line if one.id != row.id]
        # If the newer fact has replacements of its own, each would need a new version to join the
        # older fact's line. Retiring the older has the same effect, and one undo takes it back.
        may_retire = other.id == link.older and owner.key == transaction.key
        if followers and row.state == "active" and may_retire:
            versions.apply(transaction, other, _RETIRE, cause)
            return other
        for one in followers:
            versions.apply(transaction, one, Step("settle", {"line": other.line}), cause)
        wanted |= {"line": other.line, "replaces": other.id, "key": row.key or other.key}
    versions.apply(transaction, row, Step("settle", versions.changed(row, wanted)), cause)
    return row
