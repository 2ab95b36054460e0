"""The arguments of a recall, checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from afterword.base import validation
from afterword.base.filters import MetadataFilter
from afterword.errors import InvalidInputError
from afterword.reader.reading import Reading
from afterword.records import Kind

KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    question: str
    limit: int
    budget: int | None = None
    kinds: tuple[Kind, ...] = KINDS
    threads: tuple[str, ...] | None = None
    metadata: MetadataFilter | None = None
    floor: bool = True
    explain: bool = False
    # Stretches of messages, by first and last serial, that must neither be found nor sway it.
    skip: tuple[tuple[int, int], ...] = ()
    # The number of the thread that asks, which may find what is withheld in it.
    asking_thread: int = 0
    # How many of the best messages bring the other half of their exchange.
    partners: int = 0
    # What the reader made of the question, if it has been read within its conversation.
    reading: Reading | None = None
    # Times are read later, since a naive one is in the scope's zone.
    at: object = None
    since: object = None
    until: object = None


def _several(value: object, what: str) -> list[object]:
    if isinstance(value, str):
        return [value]
    if not isinstance(value, Iterable):
        raise InvalidInputError(
            f"{what} must be text or a list of it, not {validation.shown(value)}."
        )
    return list(value)


def kinds(value: object) -> tuple[Kind, ...]:
    if value is None:
        return KINDS
    wanted = _several(value, "`kind`")
    for one in wanted:
        if one not in KINDS:
            raise InvalidInputError(
                f"Unknown kind {validation.shown(one)}. Use {' or '.join(KINDS)}."
            )
    return tuple(kind for kind in KINDS if kind in wanted)


def threads(value: object) -> tuple[str, ...] | None:
    if value is None:
        return None
    return tuple(validation.name(one, "A thread's name") for one in _several(value, "`thread`"))
