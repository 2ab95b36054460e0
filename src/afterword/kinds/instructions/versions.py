"""Reads a part's rules, and records each change to them as a version."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from afterword.base import paths, validation
from afterword.base.paths import Labels
from afterword.errors import ConflictError, InvalidInputError, NotFoundError
from afterword.kinds.instructions import edits, rules
from afterword.kinds.instructions.rules import Layer, same
from afterword.records import InstructionVersion, Rule
from afterword.storage.rows import InstructionRow
from afterword.storage.tables import instructions, markers
from afterword.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Why:
    action: str
    by: str
    cause: str | None = None
    # The first and last message that a model was shown.
    read: tuple[int, int] | None = None


class Part:
    """One named part as a scope sees it, within a transaction."""

    def __init__(
        self,
        transaction: Transaction,
        name: str,
        default: str,
        versions: Mapping[str, int] | None = None,
    ) -> None:
        """With `versions`, it is the part as it was when each scope's path had that version."""
        self._transaction, self._name, self._default = transaction, name, default
        self._above: list[tuple[Labels, Layer]] = []
        self.layer, self.version = Layer(), 0
        self.versions: dict[str, int] = {}
        for source in reversed(transaction.visible()):
            if versions is None:
                row = instructions.latest(source, name, applied=True)
            else:
                row = instructions.by_number(source, name, versions.get(source.key.path, 0))
            if row:
                self.versions[source.key.path] = row.version
                if source.key == transaction.key:
                    self.layer, self.version = Layer.loads(row.layer), row.version
                else:
                    self._above.append((source.key.labels, Layer.loads(row.layer)))

    def require_version(self, seen: int) -> None:
        if seen != self.version:
            raise ConflictError(
                "The instructions have changed since they were read: "
                f"they are at version {self.version}, not {seen}."
            )

    def merged(self, layer: Layer | None = None) -> list[Rule]:
        own = (self._transaction.key.labels, layer or self.layer)
        return rules.merge(self._default, [*self._above, own])

    def _inherited(self, layer: Layer) -> set[str]:
        default = "" if layer.replaces_default else self._default
        return {same(rule.text) for rule in rules.merge(default, self._above)}

    def learn(
        self, removed: Sequence[str], added: Sequence[str], why: Why, review: bool = False
    ) -> InstructionVersion:
        current = self.merged()
        # A learned rule that is given again moves to the end; any other stays where it is.
        again = [text for text in added if same(text) in self.layer.learned]
        present = {same(rule.text) for rule in current} - set(map(same, [*removed, *again]))
        new = [text for text in added if same(text) not in present]
        layer = self.layer.edited([*removed, *again], new, self._inherited(Layer()))
        if any(edits.contradicts_a_lock(text, current) for text in added):
            return self.record(layer, why, "refused")
        return self.record(layer, why, "proposed" if review else "applied")

    def record(self, layer: Layer, why: Why, status: str = "applied") -> InstructionVersion:
        before, after = ([rule.text.strip() for rule in self.merged(one)] for one in (None, layer))
        last = instructions.latest(self._transaction, self._name, applied=False)
        row = {
            "id": secrets.token_hex(8),
            "name": self._name,
            "version": (number := last.version + 1 if last else 1),
            "status": status,
            "action": why.action,
            "actor": why.by,
            "cause": why.cause,
            "stored_at": datetime.now(UTC),
            "first_read": why.read and why.read[0],
            "last_read": why.read and why.read[1],
            "layer": layer.dumps(),
            "removed": _dumps([text for text in before if text not in set(after)]),
            "added": _dumps([text for text in after if text not in set(before)]),
        }
        instructions.add(self._transaction, row)
        if status == "applied":
            self._outdate_proposals(set(map(same, before)) - set(map(same, after)))
        return to_version(self._transaction, self._version(number))

    def _outdate_proposals(self, gone: set[str]) -> None:
        """A held change to a rule that has gone would only add a rival to what took its place."""
        for row in instructions.versions(self._transaction, self._name) if gone else ():
            if row.status == "proposed" and gone & set(map(same, json.loads(row.removed))):
                instructions.change(self._transaction, row.id, status="outdated")

    def _version(self, number: int) -> InstructionRow:
        row = instructions.by_number(self._transaction, self._name, number)
        if row is None:
            where = paths.describe(self._transaction.key.labels)
            raise NotFoundError(
                f"The instructions {self._name!r} have no version {number} in {where}."
            )
        return row

    def replace_text(self, text: str, by: str) -> InstructionVersion:
        given, current = rules.split(text), self.merged()
        layer = Layer(tuple(given), hidden=self.layer.hidden, replaces_default=True)
        present = {same(rule.text) for rule in current}
        new = (one for one in given if same(one) not in present)
        is_refused = any(edits.contradicts_a_lock(one, current) for one in new)
        status = "refused" if is_refused else "applied"
        return self.record(layer.keeping_locks_of(self.layer), Why("set", by), status)

    def rollback(self, number: int, by: str) -> InstructionVersion:
        layer = Layer()
        if number:
            row = self._version(number)
            if row.status != "applied":
                raise InvalidInputError(f"Version {number} was never applied; it is {row.status}.")
            layer = Layer.loads(row.layer)
        elif not self.version:
            raise NotFoundError(f"The instructions {self._name!r} have no version to roll back.")
        why = Why("rollback", by, f"to version {number}")
        return self.record(layer.keeping_locks_of(self.layer), why)

    def set_locked(self, text: str, locked: bool, by: str) -> InstructionVersion:
        key, layer = same(text), self.layer
        rule = next((one for one in self.merged() if same(one.text) == key), None)
        if rule is None:
            raise NotFoundError(
                f"The instructions {self._name!r} have no rule {validation.shown(text)}. "
                "Give its whole line."
            )
        if not locked and rule.locked and rule.scope != self._transaction.key.labels:
            raise InvalidInputError(
                f"That rule is locked by {paths.describe(rule.scope or ())}, "
                "and only it can unlock it."
            )
        own = layer.rules
        if locked and key not in map(same, own):
            own = (*own, rule.text)
        elif not locked and key in self._inherited(layer) - set(layer.hidden):
            # Locking made a copy, which would hide later changes to the rule that it came from.
            own = tuple(one for one in own if same(one) != key)
        others = tuple(one for one in layer.locked if one != key)
        layer = replace(layer, rules=own, locked=(*others, key) if locked else others)
        return self.record(layer, Why("lock" if locked else "unlock", by, rule.text.strip()))

    def decide(self, number: int, approved: bool, by: str) -> InstructionVersion:
        """Approve or reject a proposed version.

        An approved proposal is applied to the rules as they are now, and makes a new version.
        """
        row = self._version(number)
        if row.status != "proposed":
            raise InvalidInputError(
                f"Version {number} is not waiting for approval; it is {row.status}."
            )
        status = "approved" if approved else "rejected"
        instructions.change(self._transaction, row.id, status=status)
        if not approved:
            return to_version(self._transaction, self._version(number))
        read = (row.first_read, row.last_read) if row.first_read and row.last_read else None
        why = Why("approve", by, row.cause, read)
        return self.learn(json.loads(row.removed), json.loads(row.added), why)


def _dumps(texts: list[str]) -> str:
    return json.dumps(texts, ensure_ascii=False)


def to_version(transaction: Transaction, row: InstructionRow) -> InstructionVersion:
    lines = [
        f"{sign} {text}"
        for sign, texts in (("-", row.removed), ("+", row.added))
        for text in json.loads(texts)
    ]
    return InstructionVersion(
        id=row.id,
        name=row.name,
        version=row.version,
        status=row.status,
        action=row.action,
        by=row.actor,
        cause=row.cause,
        at=row.stored_at.astimezone(transaction.zone),
        diff="\n".join(lines),
    )


def purge(transaction: Transaction, version: InstructionRow) -> None:
    """Take a version's cause, and the rules that it brought in, out of every version for good."""
    gone = set(map(same, json.loads(version.added)))
    displaced = set(map(same, json.loads(version.removed)))
    every = instructions.versions(transaction, version.name)
    for row in every:
        # A rule that was learned in place of one of these was made from it.
        if row.action in ("learn", "approve") and gone & set(map(same, json.loads(row.removed))):
            gone |= set(map(same, json.loads(row.added)))
    for row in every:
        lists = {
            name: _dumps([one for one in json.loads(getattr(row, name)) if same(one) not in gone])
            for name in ("removed", "added")
        }
        cause = row.cause
        if cause is not None and (cause == version.cause or same(cause) in gone):
            cause = None
        read = {"first_read": None, "last_read": None} if row.id == version.id else {}
        layer = Layer.loads(row.layer).without(gone)
        layer = replace(layer, hidden=tuple(one for one in layer.hidden if one not in displaced))
        instructions.change(transaction, row.id, layer=layer.dumps(), cause=cause, **lists, **read)
    markers.add(transaction, [markers.marker(version.id)])
