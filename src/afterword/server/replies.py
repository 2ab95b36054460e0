"""Turns results and errors into HTTP responses, and gives their JSON schemas."""

import dataclasses
import logging
import re
from collections.abc import Callable, Sequence
from functools import cache
from types import GenericAlias
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import create_model
from starlette.responses import Response

from afterword import errors
from afterword.api.access import ForbiddenError
from afterword.base.serialization import json_text, to_jsonable

Item = TypeVar("Item")

_REFUSALS = (
    (ForbiddenError, 403, "forbidden"),
    (errors.NotFoundError, 404, "not_found"),
    (errors.ConflictError, 409, "conflict"),
    (errors.InvalidInputError, 400, "invalid"),
    (errors.MissingExtraError, 409, "not_installed"),
    (errors.ModelError, 409, "model"),
    (errors.RemovedError, 409, "removed"),
)
_log = logging.getLogger("afterword")


class RefusedError(errors.AfterwordError):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def as_json(self) -> Response:
        response = reply({"error": {"code": self.code, "message": str(self)}}, self.status)
        extra = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
        response.headers.update(extra.get(self.status, {}))
        return response


def refusal_for(error: errors.AfterwordError) -> RefusedError:
    if isinstance(error, RefusedError):
        return error
    for kind, status, code in _REFUSALS:
        if isinstance(error, kind):
            return RefusedError(status, code, str(error))
    # These errors name the database's location, which only the operator should see.
    # An encoder's own error could quote the text that it failed on, so only its type is logged.
    is_foreign = isinstance(error, errors.EncoderError) and error.__cause__ is not None
    _log.error(
        "%s", f"The encoder failed: {type(error.__cause__).__name__}." if is_foreign else error
    )
    if isinstance(error, errors.UnavailableError):
        return RefusedError(503, "unavailable", "The database is busy or out of reach. Try again.")
    return RefusedError(500, "failed", "The database or encoder failed. The server's log says why.")


def reply(value: object, status: int = 200) -> Response:
    return Response(json_text(to_jsonable(value)), status, media_type="application/json")


def page(found: Sequence[Item], limit: int, key: Callable[[Item], str]) -> dict[str, Any]:
    """Build one page of a list. `found` holds more than `limit` if another page follows."""
    return {"items": found[:limit], "next": key(found[limit - 1]) if len(found) > limit else None}


def page_of_all(
    every: Sequence[Item], after: str | None, limit: int, key: Callable[[Item], str]
) -> dict[str, Any]:
    return page(following(every, after, key), limit, key)


def following(
    every: Sequence[Item], after: str | None, key: Callable[[Item], str]
) -> Sequence[Item]:
    keys = list(map(key, every))
    if after is not None and after not in keys:
        raise errors.NotFoundError("The item that `after` names is gone. Start again without it.")
    return every if after is None else every[keys.index(after) + 1 :]


def sendable(value: Any) -> Any:
    """Replace the lone surrogates in a JSON value, which MCP cannot carry."""
    if isinstance(value, dict):
        return {sendable(key): sendable(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(sendable, value))
    return re.sub("[\ud800-\udfff]", "\ufffd", value) if isinstance(value, str) else value


@cache
def public_schema(kind: Any) -> Any:
    """Return the schema of what is sent: a record has no private fields, and a list is a page."""
    if get_origin(kind) is list:
        item = public_schema(*get_args(kind))
        name = "Name" if item is str else item.__name__
        items: Any = GenericAlias(list, item)
        return create_model(f"{name}Page", items=(items, ...), next=(str | None, ...))
    if not hasattr(kind, "__dataclass_fields__"):
        return kind
    hints, names = get_type_hints(kind), (field.name for field in dataclasses.fields(kind))
    fields: dict[str, Any] = {name: (hints[name], ...) for name in names if name[0] != "_"}
    return create_model(kind.__name__, __doc__=kind.__doc__.partition("\n\n")[0], **fields)
