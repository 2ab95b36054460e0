"""Makes routes of the JSON API from functions, whose signatures give the requests and answers."""

from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter, Signature, signature
from typing import Any, NamedTuple, get_origin

from fastapi import APIRouter, Depends, Request, Security
from fastapi.security import HTTPBearer
from starlette.responses import Response

from afterword import (
    Episodes,
    Instructions,
    Scope,
    Thread,
)
from afterword.server import models
from afterword.server.models import (
    After,
    Limit,
    Name,
)
from afterword.server.replies import (
    RefusedError,
    page,
    page_of_all,
    public_schema,
    reply,
)


async def _no_unknown_parameters(request: Request) -> None:
    """Refuse query parameters that the route does not have, and a body where it takes none.

    A mistyped `scope` would otherwise select the token's own, and a misplaced `dry_run` remove.
    """
    has_body = (await request.body()).strip() not in (b"", b"{}", b"null")
    if not (request.scope["query_string"] or has_body):
        return
    operation = request.app.openapi()["paths"][request.scope["route"].path][request.method.lower()]
    known = [one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"]
    if has_body and "requestBody" not in operation:
        cause = f"body: this route takes none. Its query takes {', '.join(known)}."
        raise RefusedError(422, "invalid", cause)
    for name in request.query_params:
        if name not in known:
            cause = f"query.{name}: unknown. This route takes {', '.join(known)}."
            raise RefusedError(422, "invalid", cause)


router = APIRouter(
    prefix="/v1",
    # The guard has already checked the token. HTTPBearer only declares it in the OpenAPI document.
    dependencies=[Security(HTTPBearer(auto_error=False)), Depends(_no_unknown_parameters)],
    responses={status: {"model": models.Refusal} for status in ("4XX", "5XX")},
    generate_unique_id_function=lambda route: route.name,
)
_keyword = partial(Parameter, kind=Parameter.KEYWORD_ONLY)
_PAGING = [
    _keyword("after", annotation=After, default=None),
    _keyword("limit", annotation=Limit, default=100),
]


class _Owner(NamedTuple):
    """The argument that names the object whose method a route calls, and how a scope gets that."""

    argument: str
    get: Callable[[Scope, str], object]


_OWNERS = {
    Thread: _Owner("thread", Scope.thread),
    Episodes: _Owner("name", Scope.episodes),
    Instructions: _Owner("name", Scope.instructions),
}


def offer(
    route: str,
    right: Any,
    function: Callable[..., Any],
    name: str | None = None,
    *,
    types: Mapping[str, Any] = {},
    shape: Callable[[Any], Any] | None = None,
    cursor: Callable[[Any], str] = lambda item: getattr(item, "id", item),
) -> None:
    """Add a route that calls a method of the Python API, or a function that takes a scope first.

    GET and DELETE take the arguments in the query. The others take them in a JSON body, unless a
    type says otherwise. The answer is the result as JSON, a page for a list, and 204 for None.

    Args:
        route: The HTTP method and the path.
        right: `Reading`, `Writing` or `Erasing`, which the token must allow in the scope.
        function: What the route calls.
        name: The operation's id. By default, the function's name.
        types: The types of arguments, or of the `"return"`, that are not the usual ones here.
        shape: Turns the result into the answer.
        cursor: Gives the `next` of a page that ends with an item.
    """
    method, path = route.split()
    name = name or function.__name__
    returns = types.get("return", signature(shape or function, eval_str=True).return_annotation)
    arguments = models.arguments_of(function, types)
    owner = next((one for cls, one in _OWNERS.items() if function in vars(cls).values()), None)
    if owner:
        arguments.insert(0, _keyword(owner.argument, annotation=types.get(owner.argument, Name)))
    is_list = get_origin(returns) is list
    pages_itself = any(one.name == "after" for one in arguments)
    if is_list and method == "GET":
        arguments = [one for one in arguments if one.name not in ("after", "limit")] + _PAGING

    def endpoint(scope: Scope, body: models.Body | None = None, **given: Any) -> Response:
        given |= body.given() if body else {}
        call = partial(function, owner.get(scope, given.pop(owner.argument)) if owner else scope)
        if is_list and method == "GET":
            after, limit = given.pop("after"), given.pop("limit")
            if pages_itself:
                return reply(page(call(**given, after=after, limit=limit + 1), limit, cursor))
            return reply(page_of_all(call(**given), after, limit, cursor))
        result = shape(call(**given)) if shape else call(**given)
        if returns is None:
            return Response(status_code=204)
        return reply({"items": result, "next": None} if is_list else result)

    # FastAPI reads a route's parameters from its function's signature.
    parameters = [_keyword("scope", annotation=right), *_placed(method, name, arguments)]
    vars(endpoint)["__signature__"] = Signature(parameters)
    router.add_api_route(
        path,
        endpoint,
        methods=[method],
        name=name,
        description=(function.__doc__ or "").partition("\n\n")[0],
        response_model=public_schema(returns),
        status_code=204 if returns is None else 200,
    )


def _placed(method: str, name: str, arguments: list[Parameter]) -> list[Parameter]:
    """Gather the arguments that go in a JSON body into the one parameter `body`."""
    inside = [one for one in arguments if models.fits_body(one.annotation)]
    if method in ("GET", "DELETE") or not inside:
        return arguments
    model = models.body_of(f"{name.title().replace('_', '')}Request", inside)
    body = _keyword("body", annotation=model)
    if method == "POST" and all(one.default is not Parameter.empty for one in inside):
        body = body.replace(annotation=model | None, default=None)
    return [*(one for one in arguments if one not in inside), body]
