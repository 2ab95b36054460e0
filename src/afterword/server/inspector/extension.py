"""The one seam at which an application, such as the email assistant, adds its pages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fastapi import APIRouter

from afterword import Scope
from afterword.base.paths import Labels


@dataclass(frozen=True, slots=True)
class Extension:
    # It names the tab and the path of the first page, which must have the filter "needs you".
    name: str
    router: APIRouter
    # What the first screen calls a thing that waits, and a scope that has such things.
    item: str
    home: tuple[str, str]
    is_in: Callable[[Scope], bool]
    scopes_within: Callable[[Scope], list[Labels]]
    count_waiting: Callable[[Scope], int]
    # For each set of episodes that it reads, the only outputs that it understands.
    labels: Mapping[str, Sequence[str]]


EXTENSIONS: list[Extension] = []
