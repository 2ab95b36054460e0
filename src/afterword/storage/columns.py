"""Column types that hold the same values, exactly, in every database."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from sqlalchemy import BigInteger, Boolean, ColumnElement, Dialect, LargeBinary, Text, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeDecorator, TypeEngine, UserDefinedType

Value = TypeVar("Value")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Databases refuse NUL and lone surrogates. U+FDD0 is a noncharacter, set aside for such uses.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff\ufdd0]")
_ESCAPED = re.compile("\ufdd0([0-9a-f]{4})")


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_microseconds(number: int) -> datetime:
    return _EPOCH + number * _MICROSECOND


class AnyText(TypeDecorator[str]):
    """Any Python string."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _UNSTORABLE.sub(lambda match: f"\ufdd0{ord(match[0]):04x}", value)

    def result_processor(self, dialect: Dialect, coltype: Any) -> Any:
        return _unescaped


def _unescaped(value: str | None) -> str | None:
    if value is None or "\ufdd0" not in value:
        return value
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)


class SortedText(TypeDecorator[str]):
    """Any Python string, sorted by code point whatever the server's collation."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.encode(errors="surrogatepass")

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else bytes(value).decode(errors="surrogatepass")


class Moment(TypeDecorator[datetime]):
    """An instant, as microseconds since 1970."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else microseconds(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _MICROSECOND


class Moments(TypeDecorator[list[datetime]]):
    """Instants, as a JSON list of microseconds."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: list[datetime] | None, dialect: Dialect) -> str:
        return json.dumps(list(map(microseconds, value or ())))

    def process_result_value(self, value: str | None, dialect: Dialect) -> list[datetime]:
        return [_EPOCH + one * _MICROSECOND for one in json.loads(value or "[]")]


class _Native(UserDefinedType[Any]):
    """A PostgreSQL type whose values are sent as their text, which the server reads in place."""

    cache_ok = True

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def get_col_spec(self, **_: Any) -> str:
        return self.spelling


def _is_postgres(dialect: Dialect) -> bool:
    return dialect.name == "postgresql"


def _array(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"


class Terms(TypeDecorator[Any]):
    """A passage's terms, as an array of 32-bit integers."""

    impl = LargeBinary
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return _Native("INTEGER[]") if _is_postgres(dialect) else LargeBinary()

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        terms = np.asarray(value, dtype="<i4")
        return _array(terms.tolist()) if _is_postgres(dialect) else terms.tobytes()

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return np.array(value, "<i4") if _is_postgres(dialect) else np.frombuffer(value, "<i4")


class PackedTerms(Terms):
    """The same, read as the bytes of that array, which costs less when a whole scope is read."""

    cache_ok = True

    def result_processor(self, dialect: Dialect, coltype: Any) -> Any:
        return (lambda terms: np.array(terms, "<i4").tobytes()) if _is_postgres(dialect) else None


class Signs(TypeDecorator[bytes]):
    """The sign bits of a sentence vector."""

    impl = LargeBinary
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return _Native("BIT VARYING") if _is_postgres(dialect) else LargeBinary()

    def process_bind_param(self, value: bytes | None, dialect: Dialect) -> Any:
        return "x" + value.hex() if value and _is_postgres(dialect) else value

    def process_result_value(self, value: Any, dialect: Dialect) -> bytes | None:
        if value and _is_postgres(dialect):
            return int(value, 2).to_bytes(len(value) // 8)
        return None if value is None else bytes(value)


class _Numbers(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return _Native("BIGINT[]") if _is_postgres(dialect) else Text()

    def process_bind_param(self, value: Iterable[int] | None, dialect: Dialect) -> Any:
        numbers = _array(map(int, value or ()))
        return numbers if _is_postgres(dialect) else f"[{numbers[1:-1]}]"


class _Among(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_Among)
def _among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, numbers = (compiler.process(clause, **options) for clause in element.clauses)
    if _is_postgres(compiler.dialect):
        return f"{column} = ANY (CAST({numbers} AS BIGINT[]))"
    return f"{column} IN (SELECT value FROM json_each({numbers}))"


def among(column: ColumnElement[int], numbers: str | Iterable[int]) -> ColumnElement[bool]:
    """Build `column IN numbers` with a single parameter, however many numbers there are.

    If `numbers` is a string, it names a parameter that is bound later.
    """
    if isinstance(numbers, str):
        return _Among(column, bindparam(numbers, type_=_Numbers())).as_comparison(1, 2)
    return _Among(column, bindparam(None, list(numbers), type_=_Numbers())).as_comparison(1, 2)


def in_pages(values: Iterable[Value]) -> Iterator[list[Value]]:
    """Split values into lists that are short enough to be the parameters of one statement."""
    remaining = iter(values)
    while page := list(islice(remaining, 500)):
        yield page
