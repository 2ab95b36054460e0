"""Reads the times in a file, however they are spelled, and never guesses between two readings."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal

from dateutil import parser

from afterword.base import validation
from afterword.errors import InvalidInputError

DateOrder = Literal["dmy", "mdy"]

_NUMERIC = re.compile(r"(?<![\d:./-])(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
# Only abbreviations that mean one thing; IST, CST and BST do not.
_ZONE_HOURS = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


class TimeReader:
    """Notes what a file's dates show about the order of day and month."""

    def __init__(self, order: DateOrder | None) -> None:
        self.order = order
        self.shown: dict[DateOrder, str] = {}
        # The first date that could be read both ways, with no order known.
        self.ambiguous: str | None = None
        # Dotted dates have the day first, unless the file shows otherwise.
        self.assumed_day_first = False

    def read(self, value: object) -> datetime:
        try:
            return validation.moment(self._parse(value), "The time")
        except InvalidInputError:
            raise
        except (ValueError, OverflowError, OSError, ArithmeticError):
            raise InvalidInputError(
                f"{validation.shown(value)} is not a date or time. Write it as 2027-03-10T14:30."
            ) from None

    def _parse(self, value: object) -> datetime:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError
        text = " ".join(str(value).split()).removeprefix("'")
        if len(text) > 80:
            raise ValueError
        is_number = re.fullmatch(r"\d+(?:[.,]\d+)?", text)
        if is_number and not re.fullmatch(r"(?:19|20)\d{6}(?:\d{4}|\d{6})?", text):
            return _from_number(float(text.replace(",", ".")))
        if numeric := _NUMERIC.search(text):
            text = text[: numeric.start()] + self._year_first(numeric) + text[numeric.end() :]
        if text.isdigit() and len(text) > 8:
            text = f"{text[:8]}T{text[8:]}"
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            return _from_words(text)

    def _year_first(self, numeric: re.Match[str]) -> str:
        first, second, year = int(numeric[1]), int(numeric[3]), int(numeric[4])
        order = self.order
        if order is None:
            if first > 12 or second > 12:
                order = "dmy" if first > 12 else "mdy"
                self.shown.setdefault(order, numeric[0])
            elif numeric[2] == "." or first == second:
                order = "dmy"
                self.assumed_day_first |= first != second
            else:
                self.ambiguous = self.ambiguous or numeric[0]
        day, month = (first, second) if order == "dmy" else (second, first)
        year += 0 if year > 99 else 2000 if year < 70 else 1900
        return datetime(year, month, day).date().isoformat()


def _from_number(number: float) -> datetime:
    if 20_000 <= number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    if number < 1e8:
        raise ValueError
    while number >= 1e11:
        number /= 1000  # milli-, micro- or nanoseconds
    return datetime.fromtimestamp(number, UTC)


def _from_words(text: str) -> datetime:
    # dateutil reads "GMT+2" as POSIX does, two hours behind; people mean two hours ahead.
    text = re.sub(r"\b(?:GMT|UTC) ?(?=[-+]\d)| \([A-Za-z ]+\)$", " ", text)
    # A part that the text lacks would come from the default, so two defaults must agree.
    first, second = (
        parser.parse(text, default=default, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if first != second:
        raise ValueError
    return first


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name is None:
        return None
    if name not in _ZONE_HOURS:
        raise InvalidInputError(f"The time zone {name!r} is not clear. Write an offset: +01:00.")
    return timezone(timedelta(hours=_ZONE_HOURS[name]))
