"""Asks a model what a batch of messages changes in a typed profile."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.kinds.facts.refusals import Refusal
from afterword.models.chat import Meter
from afterword.operations.learning import extraction, profile_reading, prompts, provenance
from afterword.operations.learning.extraction import Candidate
from afterword.operations.learning.profile_fields import Field, fields_of, in_words
from afterword.operations.learning.profile_reading import VALUE
from afterword.operations.learning.provenance import Said, UnsupportedError

# What a model writes in a field that it knows nothing about.
_NO_VALUE = ("", "null", "unknown", "n/a", "not specified", "not mentioned", "not provided")


class ProfileFiller:
    """Knows a profile's values as they change through one batch."""

    def __init__(
        self, scope: ScopeHandle, schema: dict[str, Any], meter: Meter, at: datetime
    ) -> None:
        self._model, self._meter = scope.core.require_model(), meter
        self._fields = fields_of(schema)
        with scope.reading() as transaction:
            entries = profile_reading.entries(transaction, self._fields, at, [])
            # The field and value of each fact that holds, by its key.
            self._held = {str(one.fact.key): (one.field, one.value) for one in entries}

    def updates(self, window: Sequence[Said], refused: list[Refusal]) -> Iterator[Candidate]:
        """Yield a keyed fact for each change. Those that fail a check join `refused`."""
        known = {name: self._values(field) for name, field in self._fields.items()}
        transcript = extraction.transcript(window)
        turns, schema = prompts.profile(self._fields, known, transcript, window[-1].at)
        proposals = self._model.ask(turns, schema, self._meter).get("updates")
        if isinstance(proposals, list):
            proposals = [entry for one in proposals for entry in self._entries(one)]
        yield from extraction.sift(proposals, window, lambda one: self._check(one, window), refused)

    def _values(self, field: Field) -> list[Any]:
        return [value for owner, value in self._held.values() if owner is field]

    def _entries(self, proposal: Any) -> list[Any]:
        """Split an update that gives several entries of a list at once."""
        field = self._fields.get(str(proposal.get("field"))) if isinstance(proposal, dict) else None
        if field is None or not field.is_list:
            return [proposal]
        several = replace(field, schema={"type": "array", "minItems": 1})
        try:
            return [{**proposal, "value": one} for one in several.parse(proposal.get("value"))]
        except InvalidInputError:
            return [proposal]

    def _check(self, proposal: dict[str, Any], window: Sequence[Said]) -> Candidate:
        field, action = self._fields.get(str(proposal.get("field"))), proposal.get("action", "set")
        if field is None or action not in ("set", "remove"):
            raise UnsupportedError("It names no field and action that were offered.")
        holds, value = action == "set", _value(field, proposal.get("value"))
        # A choice or a yes is the model's reading of the quote, and need not be spelled in it.
        is_chosen = isinstance(value, bool) or "enum" in field.schema
        parts = value.values() if isinstance(value, dict) else [value]
        claim = "" if is_chosen else " ".join(map(in_words, parts))
        said, quote = provenance.locate(extraction.text_of(proposal, "quote"), claim, window)
        key = self._key(field, value, holds=holds)
        text = field.sentence(said.speaker, value, holds=holds)
        # The entry that is removed was checked when it was set.
        found = extraction.candidate(text, claim if holds else "", quote, said, window)
        # Small models echo the known values, citing whatever was said last.
        is_repeat = holds and self._held.get(key) == (field, value)
        if is_repeat and not provenance.is_literal(claim, [said]):
            raise UnsupportedError("It repeats a known value that its quote does not state.")
        if holds:
            self._held[key] = field, value
        else:
            del self._held[key]
        metadata = validation.metadata({VALUE: value if holds else None})
        return replace(found, key=key, metadata=metadata)

    def _key(self, field: Field, value: object, *, holds: bool) -> str:
        """Return the key to write under. An entry that a person corrected keeps its old key."""
        spelling = in_words(value).casefold()
        for key, (owner, held) in self._held.items():
            if owner is field and in_words(held).casefold() == spelling:
                return key
        if not holds:
            raise UnsupportedError(f"It removes a value that {field.name} does not have.")
        if field.most_entries is not None and len(self._values(field)) >= field.most_entries:
            raise UnsupportedError(f"{field.name} may have at most {field.most_entries} entries.")
        return field.key(value)


def _value(field: Field, given: object) -> Any:
    is_blank = given is None or str(given).strip().casefold() in _NO_VALUE
    if is_blank and given not in field.schema.get("enum", ()):
        raise UnsupportedError("It has no value.")
    try:
        return field.parse(given)
    except InvalidInputError as error:
        raise UnsupportedError(str(error)) from error
