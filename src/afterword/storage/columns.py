"""Column types that hold the same values, exactly, in every database."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Dialect,
    LargeBinary,
    Text,
    TypeDecorator,
    bindparam,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Databases refuse NUL and lone surrogates. U+FDD0 is a noncharacter, set aside for such uses.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff\ufdd0]")
_ESCAPED = re.compile("\ufdd0([0-9a-f]{4})")


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


class AnyText(TypeDecorator[str]):
    """Any Python string."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _UNSTORABLE.sub(lambda match: f"\ufdd0{ord(match[0]):04x}", value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)


class Moment(TypeDecorator[datetime]):
    """An instant, as microseconds since 1970."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else microseconds(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _MICROSECOND


class Terms(TypeDecorator[Any]):
    """A passage's terms, as an array of 32-bit integers."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return np.asarray(value, dtype="<i4").tobytes()

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return np.frombuffer(value, dtype="<i4")


class Signs(TypeDecorator[bytes]):
    """The sign bits of a sentence vector."""

    impl = LargeBinary
    cache_ok = True


class _Numbers(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Iterable[int] | None, dialect: Dialect) -> Any:
        return json.dumps([int(number) for number in value or ()])


class _Among(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_Among)
def _among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, numbers = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({numbers}))"


def among(column: ColumnElement[int], numbers: str | Iterable[int]) -> ColumnElement[bool]:
    """`column IN numbers` as one parameter, of any length. A string names the parameter."""
    if isinstance(numbers, str):
        return _Among(column, bindparam(numbers, type_=_Numbers())).as_comparison(1, 2)
    return _Among(column, bindparam(None, list(numbers), type_=_Numbers())).as_comparison(1, 2)
