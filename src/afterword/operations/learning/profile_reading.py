"""Reads a typed profile back from the facts that hold its fields."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from afterword.base import validation
from afterword.errors import InvalidInputError, NotFoundError, warn
from afterword.operations.learning import profile_fields
from afterword.operations.learning.profile_fields import KEY_PREFIX, Field
from afterword.recall.fact_status import StatusResolver
from afterword.records import Fact
from afterword.storage.tables import facts
from afterword.storage.transaction import Transaction

# A fact's metadata has its value under this name, and null there once the value has ended.
VALUE = "value"
_VERB = re.compile(r"(?P<ended> is no longer | no longer includes? )| is | includes? |: ")


class PydanticModel(Protocol):
    """What is used of Pydantic's `BaseModel`, which is not imported until it is needed."""

    @classmethod
    def model_validate_json(cls, json_data: str, /) -> Self: ...


Model = TypeVar("Model", bound=PydanticModel)


class Entry(NamedTuple):
    field: Field
    value: Any
    fact: Fact


def entries(
    transaction: Transaction, fields: Mapping[str, Field], at: datetime, problems: list[str]
) -> Iterator[Entry]:
    """Yield each value that holds at a moment. One that cannot be read is noted in `problems`."""
    found = [
        (source, row)
        for source in transaction.visible()
        for row in facts.with_key_prefix(source, KEY_PREFIX)
    ]
    resolver = StatusResolver(transaction, found, at)
    for fact in (resolver.fact(*one) for one in found):
        field = fields.get(str(fact.key).removeprefix(KEY_PREFIX).partition("#")[0])
        if field is None or fact.status != "current":
            continue
        try:
            if (given := _value_of(fact)) is not None:
                yield Entry(field, field.parse(given), fact)
        except InvalidInputError as error:
            problems.append(f"The fact {fact.id} is left out of the profile. {error}")


def _value_of(fact: Fact) -> object:
    """Return the stored value, or the one in the text if a person wrote or corrected that."""
    verb, value = _VERB.search(fact.text), fact.metadata.get(VALUE)
    text = fact.text.strip().removesuffix(".")
    if value is not None:
        said = re.escape(profile_fields.in_words(value).removesuffix("."))
        if re.search(rf"(?: is|(?<!no longer) include|:) {said}$", text):
            return value
    elif VALUE in fact.metadata and " no longer " in text:
        return None
    if verb is None:
        return text
    return None if verb["ended"] else text[verb.end() :]


def instance(transaction: Transaction, model: type[Model], at: object) -> Model:
    """Build an instance of a Pydantic model from the values that hold at a moment."""
    if not hasattr(model, "model_validate_json"):
        raise InvalidInputError(f"Give a Pydantic model's class, not {validation.shown(model)}.")
    from pydantic import ValidationError

    fields = profile_fields.fields_of(profile_fields.schema_of(model))
    problems: list[str] = []
    moment = validation.moment_or_now(at, transaction.zone)
    held = list(entries(transaction, fields, moment, problems))
    try:
        while True:
            try:
                return model.model_validate_json(json.dumps(_nested(held)))
            except ValidationError as error:
                held = _without_faults(held, error.errors(), problems)
    finally:
        for problem in problems:
            warn(problem)


def _nested(held: list[Entry]) -> dict[str, Any]:
    top: dict[str, Any] = {}
    for field, value, _ in held:
        inner = top
        for name in field.path[:-1]:
            inner = inner.setdefault(name, {})
        if field.is_list:
            inner.setdefault(field.path[-1], []).append(value)
        else:
            inner[field.path[-1]] = value
    return top


def _without_faults(held: list[Entry], faults: list[Any], problems: list[str]) -> list[Entry]:
    """Leave out the values behind the first fault that has any.

    A schema cannot carry a model's own validators, and a nested model may still lack a field.
    """
    for fault in faults:
        where = tuple(fault["loc"][:-1] if fault["type"] == "missing" else fault["loc"])
        if faulty := _at(held, where) if where else []:
            ids = ", ".join(one.fact.id for one in faulty)
            name = ".".join(map(str, fault["loc"]))
            problems.append(f"The profile leaves out the facts {ids}. {name}: {fault['msg']}.")
            return [one for one in held if one not in faulty]
    if missing := [".".join(map(str, one["loc"])) for one in faults if one["type"] == "missing"]:
        raise NotFoundError(
            f"The profile has no value yet for {', '.join(missing)}. Give a field a default to "
            "read the profile before that field is known."
        )
    raise InvalidInputError(f"The profile's values do not fit its model: {faults[0]['msg']}.")


def _at(held: list[Entry], where: tuple[str | int, ...]) -> list[Entry]:
    """Return the entries at, or inside, a place as Pydantic names it."""
    found = [one for one in held if one.field.path[: len(where)] == where[: len(one.field.path)]]
    places = [one for one in where if isinstance(one, int)]
    return found[places[0] : places[0] + 1] if places else found
