"""What a memory tool is made of, and how a model's call of one is checked and answered."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from afterword.agent.tools import MemoryTools
from afterword.base import validation
from afterword.errors import InvalidInputError, NotFoundError, UnavailableError

_NO_SUCH_FACT = (
    "No fact has that id. Find its id with search_memory, or use remember for a new fact."
)
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer"}


@dataclass(frozen=True, slots=True)
class Argument:
    name: str
    type: type
    description: str
    required: bool = True
    default: object = None
    # The least and the most of a number, or of a list's length.
    bounds: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class Definition:
    """One tool. `act` takes the `MemoryTools` and the arguments by name, and returns a value.

    MCP sends that value as JSON. For an adapter, `describe` puts it into words.
    """

    name: str
    description: str
    arguments: Sequence[Argument]
    act: Callable[..., Any]
    describe: Callable[[MemoryTools, Any], str] = lambda _, value: str(value)
    effect: Literal["reads", "adds", "hides"] = "reads"
    not_found: str = _NO_SUCH_FACT

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments, in the subset that every provider takes."""
        properties = {
            one.name: {"type": _JSON_TYPES[one.type], "description": one.description}
            for one in self.arguments
        }
        required = [one.name for one in self.arguments if one.required]
        return {"type": "object", "properties": properties, "required": required}

    def run(self, tools: MemoryTools, arguments: object, failure: type[Exception]) -> str:
        """Run the tool. What the model must put right is raised as a framework's `failure`."""
        try:
            with tools.scope.observed(f"tool.{self.name}"):
                return self.describe(tools, self.act(tools, **self._checked(arguments)))
        except NotFoundError:
            raise failure(self.not_found) from None
        except (InvalidInputError, UnavailableError) as error:
            raise failure(str(error)) from None

    def answer(self, tools: MemoryTools, arguments: object) -> str:
        """Run the tool, and return its answer or what the model must put right."""
        try:
            return self.run(tools, arguments, InvalidInputError)
        except InvalidInputError as failure:
            return f"Error: {failure}"

    def _checked(self, arguments: object) -> dict[str, Any]:
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments.strip() or "{}")
            except (ValueError, RecursionError) as error:
                raise InvalidInputError(f"The arguments are not valid JSON: {error}") from None
        if not isinstance(arguments, Mapping | None):
            raise InvalidInputError("The arguments must be a JSON object.")
        known = {one.name: one for one in self.arguments}
        if unknown := [name for name in arguments or () if name not in known]:
            raise InvalidInputError(
                f"{self.name} has no argument {validation.shown(unknown[0])}. "
                f"It takes {', '.join(known)}."
            )
        given = {name: one.default for name, one in known.items()}
        for name, argument in known.items():
            value = (arguments or {}).get(name)
            # Models write null or empty text for an argument that they mean to leave out.
            if value in (None, "") and not argument.required:
                continue
            # Gemini's SDK hands over every number as a float.
            is_whole = argument.type is int and isinstance(value, float) and value.is_integer()
            given[name] = int(value or 0) if is_whole else value
            if not isinstance(given[name], argument.type):
                raise InvalidInputError(
                    f"`{name}` must be of the type {_JSON_TYPES[argument.type]}, "
                    f"not {validation.shown(value)}."
                )
        return given
