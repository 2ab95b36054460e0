"""A program's own small values, kept with a scope."""

import json
from typing import Any

from afterword.base import paths, validation
from afterword.base.observing import observed
from afterword.core import ScopeHandle
from afterword.kinds.store import batches, writing
from afterword.storage.tables import items
from afterword.storage.tables.items import values_path
from afterword.storage.transaction import Transaction


@observed("values", quiet="get items set compare_and_set")
class Values:
    """JSON values by key, from `Scope.values`: cursors, queues and the like.

    They are never recalled or inherited, and are exported and erased with the scope. None
    stands for no value, so setting it removes the key.
    """

    def __init__(self, scope: ScopeHandle, name: str) -> None:
        self._scope = scope.alone
        self._name = validation.name(name, "The name of a set of values")
        self._path = values_path(self._name)

    def __repr__(self) -> str:
        return f"<Values {self._name!r} in {paths.describe(self._scope.labels)}>"

    @property
    def name(self) -> str:
        """The set's name."""
        return self._name

    def get(self, key: str) -> Any:
        """Read one value, or None if the key has none.

        Args:
            key: The value's key.
        """
        with self._scope.reading() as transaction:
            return self._get(transaction, validation.name(key, "A key"))

    def items(self, prefix: str = "") -> dict[str, Any]:
        """Read many values at once, by key and in the order of the keys.

        Args:
            prefix: Read only the keys that start with this.
        """
        prefix = prefix if prefix == "" else validation.name(prefix, "A prefix")
        with self._scope.reading() as transaction:
            rows = items.with_key_prefix(transaction, self._path, prefix)
        batches.saw(self._scope, rows)
        return {row.key: json.loads(row.value) for row in rows}

    def set(self, key: str, value: Any) -> None:
        """Store a value, in place of any that the key had.

        Args:
            key: The value's key.
            value: Any JSON value, or None to remove the key.

        Raises:
            InvalidInputError: The value is not JSON, or is too large.
        """
        key, dumped = validation.name(key, "A key"), _dumped(value)
        with self._scope.writing() as transaction:
            self._set(transaction, key, dumped)

    def compare_and_set(self, key: str, expected: Any, value: Any) -> bool:
        """Store a value only if the key still has the expected one, and return whether it did.

        The check and the write are one step, so of several processes that try, one succeeds.

        Args:
            key: The value's key.
            expected: The value that the key must have, or None if it must have none.
            value: Any JSON value, or None to remove the key.
        """
        key, dumped = validation.name(key, "A key"), _dumped(value)
        wanted = json.loads(_dumped(expected))
        with self._scope.writing() as transaction:
            if is_expected := bool(self._get(transaction, key) == wanted):
                self._set(transaction, key, dumped)
        return is_expected

    def _get(self, transaction: Transaction, key: str) -> Any:
        row = items.find(transaction, self._path, key)
        batches.saw(self._scope, [row] if row else [])
        return None if row is None else json.loads(row.value)

    def _set(self, transaction: Transaction, key: str, dumped: str) -> None:
        if dumped != "null":
            writing.put(transaction, writing.Entry(self._path, key, dumped))
        elif row := items.find(transaction, self._path, key):
            writing.remove(transaction, row)


def _dumped(value: object) -> str:
    return validation.to_json(value, "The value", validation.MAX_MESSAGE_CHARACTERS)
