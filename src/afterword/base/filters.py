"""Metadata filters. They are evaluated here, so every database gives the same answer."""

import json
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from afterword.base import validation
from afterword.errors import InvalidInputError

_MISSING = object()


def _equal(found: Any, wanted: Any) -> bool:
    return isinstance(found, bool) == isinstance(wanted, bool) and bool(found == wanted)


def _key(value: Any) -> Hashable:
    """Return something to put in a set, which is the same for values that are `_equal`."""
    return isinstance(value, bool), _frozen(value)


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _frozen(inner)) for key, inner in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def test(found: Any, wanted: Any) -> bool:
        if isinstance(wanted, str):
            return isinstance(found, str) and compare(found, wanted)
        return type(found) in (int, float) and compare(found, wanted)

    return test


_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$eq": _equal,
    "$ne": lambda found, wanted: not _equal(found, wanted),
    "$in": lambda found, wanted: _key(found) in wanted,
    "$contains": lambda found, wanted: (
        isinstance(found, list) and any(_equal(one, wanted) for one in found)
    ),
    **{name: _ordered(compare) for name, compare in _COMPARISONS.items()},
}


class MetadataFilter:
    """All of a mapping's conditions: values to equal, operators, or nested conditions."""

    def __init__(self, conditions: object) -> None:
        if not isinstance(conditions, Mapping):
            raise InvalidInputError(
                f"A metadata filter must be a mapping, not {validation.shown(conditions)}."
            )
        dumped = validation.to_json(conditions, "The filter", validation.MAX_METADATA_CHARACTERS)
        self._tests: list[tuple[tuple[str, ...], str, Any]] = []
        self._collect(json.loads(dumped), ())

    def _collect(self, conditions: dict[str, Any], path: tuple[str, ...]) -> None:
        for key, wanted in conditions.items():
            if key.startswith("$"):
                _check_operator(key, wanted, path)
                operand = set(map(_key, wanted)) if key == "$in" else wanted
                self._tests.append((path, key, operand))
            elif isinstance(wanted, dict) and wanted:
                self._collect(wanted, (*path, key))
            else:
                self._tests.append(((*path, key), "$eq", wanted))

    def matches(self, stored: str | None) -> bool:
        metadata = validation.loaded_metadata(stored)
        return all(
            _OPERATORS[name](_look_up(metadata, path), wanted) for path, name, wanted in self._tests
        )

    def fragments(self) -> list[str]:
        """Text that the stored JSON of every match contains, to narrow a scan in the database."""
        found = []
        for path, name, wanted in self._tests:
            is_text = name == "$eq" and isinstance(wanted, str)
            value = json.dumps(wanted, ensure_ascii=False) if is_text else ""
            if name != "$ne":
                found.append(f"{json.dumps(path[-1], ensure_ascii=False)}:{value}")
        return found


def _check_operator(name: str, wanted: Any, path: tuple[str, ...]) -> None:
    if name not in _OPERATORS:
        raise InvalidInputError(f"Unknown operator {name!r}. Use one of {', '.join(_OPERATORS)}.")
    if not path:
        raise InvalidInputError(f"{name} needs a key, as in {{'score': {{'{name}': ...}}}}.")
    if name == "$in" and not isinstance(wanted, list):
        raise InvalidInputError(f"$in needs a list, not {validation.shown(wanted)}.")
    if name in _COMPARISONS and type(wanted) not in (int, float, str):
        raise InvalidInputError(f"{name} needs a number or text, not {validation.shown(wanted)}.")


def _look_up(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key, _MISSING) if isinstance(value, dict) else _MISSING
    return value
