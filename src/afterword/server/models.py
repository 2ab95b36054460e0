"""The types of the JSON API's arguments and answers, which also make its OpenAPI document."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from inspect import Parameter, signature
from types import EllipsisType, NoneType
from typing import Annotated, Any, Literal, get_args

from fastapi import Depends, Path, Query, Request, params
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from afterword import Hit, Learning, ProfileEntry, Rule, Scope, Source
from afterword.api.access import Access, Level
from afterword.prompt.options import Strategy
from afterword.records import Kind

Time = Annotated[
    str,
    Field(
        description="ISO 8601. With no offset, in the scope's zone.", examples=["2027-03-10T14:30"]
    ),
]
Name = Annotated[str, Field(min_length=1, max_length=1000)]
Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=0, le=1_000_000)]
Ids = Annotated[list[Name], Field(min_length=1, max_length=1000)]
Limit = Annotated[int, Query(ge=1, le=1000)]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
IfVersion = Annotated[
    int | None,
    Query(ge=0, description="Answer 409 and change nothing, unless this is still its `version`."),
]
ScopePath = Annotated[
    str | None,
    Query(description="Labels joined by '/', each percent-encoded. By default, the token's scope."),
]


async def _access(request: Request) -> Any:
    return request.state.access


Caller = Annotated[Access, Depends(_access)]


def _needing(level: Level) -> Any:
    async def checked(caller: Caller, scope: ScopePath = None) -> Scope:
        return caller.scope(scope, level)

    return Depends(checked)


Reading = Annotated[Scope, _needing("read")]
Writing = Annotated[Scope, _needing("write")]
Erasing = Annotated[Scope, _needing("erase")]


async def _author(caller: Caller) -> str:
    return f"token:{caller.token.name or caller.token.id}"[:200] if caller.token else "user"


Author = Annotated[str, Depends(_author)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    def given(self) -> dict[str, Any]:
        """Return only the fields that the client sent, so that the library's defaults apply."""
        return {name: getattr(self, name) for name in self.model_fields_set}


class Cited(Body):
    thread: Name
    id: Name


# The type that each argument of the Python API has over HTTP, unless a route gives it another. Only
# flags need no entry. Any other argument fails on import, so that none is offered by accident.
_ARGUMENTS: dict[str, Any] = {
    **dict.fromkeys(("fact", "entry", "episode"), Annotated[str, Path(alias="id")]),
    **dict.fromkeys(("thread", "name", "key", "replaces"), Name),
    **dict.fromkeys(("at", "since", "until", "valid_from", "valid_until"), Time),
    **dict.fromkeys(("text", "question", "query", "request", "focus"), Text),
    **dict.fromkeys(("reasoning", "outcome", "feedback"), Text),
    **dict.fromkeys(("budget", "version"), Count),
    **dict.fromkeys(("input", "output"), Any),
    **dict.fromkeys(("id", "system"), str),
    "after": After,
    "by": Author,
    # A document is also looked for as a path, which can hold no NUL.
    "document": Annotated[Text, Field(pattern=r"^[^\x00]*$")],
    "episodes": list[Name],
    "exchanges": Annotated[int, Field(ge=1, le=1_000_000)],
    "format": Literal["openai", "anthropic", "responses", "gemini", "ollama"],
    "if_version": IfVersion,
    "instructions": bool | list[Name],
    "kind": Kind | list[Kind],
    "limit": Limit,
    "metadata": dict[str, Any],
    "replace": Annotated[bool, Field(description="With false, both facts hold.")],
    "rule": Annotated[str, Field(alias="text")],
    "sources": list[Annotated[Cited, AfterValidator(lambda one: Source(**one.given()))]],
    "strategy": Strategy,
}


def arguments_of(function: Callable[..., Any], types: Mapping[str, Any]) -> list[Parameter]:
    """List a function's arguments after the first, with the types that they have over HTTP.

    `types` has the last word. A method's other arguments take theirs from `_ARGUMENTS`.
    """
    first, *others = signature(function, eval_str=True).parameters.values()

    def type_of(one: Parameter) -> Any:
        if one.name in types or first.name != "self":
            return types.get(one.name, one.annotation)
        choices = {*get_args(one.annotation)} or {one.annotation}
        is_flag = choices <= {bool, NoneType, EllipsisType}
        kind = _ARGUMENTS.get(one.name, bool) if is_flag else _ARGUMENTS[one.name]
        return kind | None if NoneType in choices and fits_body(kind) else kind

    return [one.replace(kind=Parameter.KEYWORD_ONLY, annotation=type_of(one)) for one in others]


def fits_body(kind: Any) -> bool:
    """Whether a type is without a mark such as `Query` or `Depends`, which names another source."""
    return not any(isinstance(one, params.Param | params.Depends) for one in get_args(kind))


def body_of(name: str, arguments: Iterable[Parameter]) -> type[Body]:
    def field(one: Parameter) -> Any:
        if one.default is ...:  # It means "unchanged", so the document must show no default.
            return one.annotation, Field(default_factory=lambda: ...)
        return one.annotation, ... if one.default is Parameter.empty else one.default

    return create_model(name, __base__=Body, **{one.name: field(one) for one in arguments})


def object_of(name: str, method: Callable[..., Any], **types: Any) -> Any:
    """Return the type of an object inside a body, which arrives as a method's arguments."""
    arguments = [one for one in arguments_of(method, types) if fits_body(one.annotation)]
    return Annotated[body_of(name, arguments), AfterValidator(Body.given)]


@dataclass
class Recalled:
    """The hits, best first, and the text that they make for a prompt."""

    hits: tuple[Hit, ...]
    pinned: tuple[Hit, ...]
    dropped: int
    prompt: str


@dataclass
class Profile:
    """What is known about the user, the core first, and the text that it makes for a prompt."""

    entries: tuple[ProfileEntry, ...]
    prompt: str


class Context(BaseModel):
    messages: list[dict[str, Any]] | None = None
    system: str | list[dict[str, Any]] | None = None
    # Gemini's format has these two in their place.
    contents: list[dict[str, Any]] | None = None
    system_instruction: Any = None


@dataclass
class Part:
    """One named part of the instructions."""

    name: str
    version: int
    text: str
    rules: list[Rule]


@dataclass
class ScopeInfo:
    """A scope's settings and counts, and the token's rights."""

    scope: str
    access: Level
    timezone: str
    learning: Learning
    counts: dict[str, int]


class Cause(BaseModel):
    code: str
    message: str


class Refusal(BaseModel):
    error: Cause
