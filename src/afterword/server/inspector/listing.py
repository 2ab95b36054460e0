"""Searches, filters and pages a list, in the same way on every page."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Query

Item = TypeVar("Item")

PAGE = 50


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(one for one in letters if not unicodedata.combining(one))


def by_value(field: str, *values: str) -> dict[str, Callable[[object], bool]]:
    """Make a filter for each value that a field may have, named after the value."""

    def having(value: str) -> Callable[[object], bool]:
        return lambda item: getattr(item, field) == value

    return {value: having(value) for value in values}


@dataclass(frozen=True, slots=True)
class Listing(Generic[Item]):
    shown: Sequence[Item]
    # How many match, and how many there are in all.
    matching: int
    total: int
    number: int
    last: int
    q: str
    show: str
    filters: Sequence[str]


@dataclass(frozen=True)
class Browsing:
    """What a visitor asks of a list: words to find, the name of a filter, and a page."""

    q: Annotated[str, Query(max_length=1_000)] = ""
    show: str = ""
    page: Annotated[int, Query(ge=1, le=10**6)] = 1

    def finds(self, *texts: object) -> bool:
        """Whether each word stands somewhere in these texts, whatever its case and accents."""
        if not (wanted := _folded(self.q).split()):
            return True
        whole = _folded("\n".join(str(one) for one in texts if one is not None))
        return all(word in whole for word in wanted)

    def of(
        self,
        every: Sequence[Item],
        texts: Callable[[Item], Iterable[object]],
        filters: Mapping[str, Callable[[Item], object]],
    ) -> Listing[Item]:
        """Make the page of a list. `texts` gives what is searched of an item."""
        show = self.show if self.show in filters else ""
        found = list(filter(filters[show], every)) if show else every
        found = [one for one in found if self.finds(*texts(one))] if self.q.strip() else found
        last = max(math.ceil(len(found) / PAGE), 1)
        number = min(self.page, last)
        shown = found[(number - 1) * PAGE : number * PAGE]
        return Listing(shown, len(found), len(every), number, last, self.q, show, list(filters))


Browse = Annotated[Browsing, Depends()]
