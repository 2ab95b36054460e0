"""Reads Afterword's own export."""

import re
from collections.abc import Iterator
from typing import Any

from afterword.base import paths, validation
from afterword.base.paths import Labels
from afterword.errors import InvalidInputError
from afterword.kinds.kind import Parsed, Record
from afterword.kinds.registry import KINDS
from afterword.operations.learning import policy
from afterword.operations.transfer.exporting import VERSION
from afterword.operations.transfer.parsed import ParsedMarker, ParsedScope


def is_header(record: Record) -> bool:
    return "afterword" in record and "scope" in record


class Restorer:
    """Parses an export's records, and decides which scope each goes to.

    Records return to their own scopes if the importing scope contains the exported one. Otherwise
    they move to the importing scope.
    """

    def __init__(self, header: Record, target: Labels) -> None:
        if validation.count(header["afterword"], "The export's version") > VERSION:
            raise InvalidInputError(
                f"this export has version {header['afterword']}, from a newer Afterword. "
                "Upgrade Afterword to import it."
            )
        self._root = _labels(header)
        self._new_root = self._root if paths.contains(target, self._root) else target
        self._records = 0
        # The records that are waiting for the one that they are part of.
        self._held: list[Any] = []
        self.finished = False

    def parse(self, record: Record) -> Iterator[Parsed]:
        kind = record.get("type")
        if self._held and kind not in ("graph_row", "graph"):
            raise InvalidInputError("the rows above must be followed by their 'graph' record.")
        if kind == "end":
            if record.get("records") != self._records:
                raise InvalidInputError(
                    f"the export should have {record.get('records')} records, and has "
                    f"{self._records}. If lines were removed on purpose, correct this count."
                )
            self.finished = True
            return
        if kind != "scope" and not self._records:
            raise InvalidInputError("an export's first record must be a scope.")
        self._records += 1
        if (parsed := self._one(kind, record)) is not None:
            yield parsed

    def _one(self, kind: object, record: Record) -> Parsed | None:
        if kind == "scope":
            labels, zone = _labels(record), record.get("timezone")
            if not paths.contains(self._root, labels):
                raise InvalidInputError("this scope lies outside the one that was exported.")
            moved = paths.check_labels(self._new_root + labels[len(self._root) :])
            learning = validation.loaded_metadata(validation.metadata(record.get("learning")))
            chosen = policy.stored(*map(learning.get, policy.SETTINGS))
            zone = None if zone is None else validation.timezone(zone).key
            return ParsedScope(moved, zone, chosen)
        if kind == "forgotten":
            if not re.fullmatch(r"[0-9a-f]{32}", marker := str(record.get("marker"))):
                raise InvalidInputError("A marker must be 32 hexadecimal digits.")
            return ParsedMarker(bytes.fromhex(marker))
        for one in KINDS:
            if kind in one.record_types:
                return one.parse(record, self._held)
        raise InvalidInputError(f"an export has no records of the type {validation.shown(kind)}.")


def _labels(record: Record) -> Labels:
    if not isinstance(record.get("scope"), str):
        raise InvalidInputError("'scope' must be text.")
    return paths.from_path(record["scope"])
