"""The memory tools as a model sees them: their names, descriptions, arguments and answers."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from afterword.agent import browsing
from afterword.agent.tools import (
    CORE_DESCRIPTION,
    MemoryTools,
    describe_excerpt,
    describe_found,
    describe_kept,
    describe_listing,
)
from afterword.base import validation
from afterword.errors import InvalidInputError, NotFoundError, UnavailableError
from afterword.operations.removal import borrowed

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


@dataclass(frozen=True, slots=True)
class Definition:
    """One tool. `act` takes the `MemoryTools` and the arguments by name, and returns the answer."""

    name: str
    description: str
    arguments: Sequence[Argument]
    act: Callable[..., str]
    # Whether its answer repeats what is remembered.
    quotes: bool = False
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

    def run(self, tools: MemoryTools, arguments: object) -> str:
        """Run the tool. A `ToolFailure` holds what the model should be told instead."""
        try:
            with tools.scope.observed(f"tool.{self.name}"):
                return self.act(tools, **self._checked(arguments))
        except NotFoundError:
            raise ToolFailure(self.not_found) from None
        except (InvalidInputError, UnavailableError) as error:
            raise ToolFailure(str(error)) from None

    def answer(self, tools: MemoryTools, arguments: object) -> str:
        """Run the tool, and return its answer or what the model must put right."""
        try:
            return self.run(tools, arguments)
        except ToolFailure as failure:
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
        given = {}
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


class ToolFailure(Exception):
    """A call failed for a reason that the model can act on."""


def _search(tools: MemoryTools, query: str) -> str:
    found = tools.search(query)
    borrowed.note(tools.scope, (hit.scope for hit in (*found.pinned, *found)))
    return describe_found(found)


_FACT_ID = Argument("id", str, "The fact's id, from search_memory.")
_CORE = Argument("core", bool, CORE_DESCRIPTION, required=False)

REMEMBER = Definition(
    "remember",
    "Keep a lasting fact about the user, such as a preference, a plan or a person they know. "
    "If it changes a fact that is already remembered, use update_memory.",
    [
        Argument(
            "fact", str, "One sentence that stands alone, with any dates as the user said them."
        ),
        _CORE,
    ],
    lambda tools, fact, core=False: describe_kept(tools.remember(fact, core=core)),
)
SEARCH = Definition(
    "search_memory",
    "Search remembered facts and earlier conversations. Each hit comes with its id.",
    [Argument("query", str, "A question in plain words. It may name people and dates.")],
    _search,
    quotes=True,
)
UPDATE = Definition(
    "update_memory",
    "Replace a fact that has changed. The earlier one stays in its history.",
    [_FACT_ID, Argument("fact", str, "What is true now, as one sentence."), _CORE],
    lambda tools, id, fact, core=False: describe_kept(tools.remember(fact, replaces=id, core=core)),
)
RETIRE = Definition(
    "retire_memory",
    "Stop using a fact that is wrong or no longer wanted. The user can undo this.",
    [_FACT_ID],
    lambda tools, id: f"Retired {tools.retire(id).id}.",
)
LIST = Definition(
    "list_conversations",
    "List earlier conversations, newest first, each with its date and opening words. "
    "Use it when the user asks what was discussed at some time.",
    [
        Argument(
            "period",
            str,
            "In English, such as 'yesterday', 'last week', 'since March' or "
            "'2027-03-01 to 2027-03-10'. By default, all time.",
            required=False,
        ),
        Argument("page", int, "Which page of the list, from 1.", required=False),
    ],
    lambda tools, **given: describe_listing(browsing.list_conversations(tools.scope, **given)),
    quotes=True,
)
READ = Definition(
    "read_conversation",
    "Read what was said before and after a message that a search or a list of conversations gave.",
    [
        Argument("thread", str, "The name of the message's thread."),
        Argument("id", str, "The message's id."),
        *(
            Argument(
                side,
                int,
                f"How many messages {side} it: {usual} by default, at most {browsing.MOST_AROUND}.",
                required=False,
            )
            for side, usual in (("before", browsing.USUAL_BEFORE), ("after", browsing.USUAL_AFTER))
        ),
    ],
    lambda tools, **given: describe_excerpt(
        browsing.read_around(tools.scope, **given, asking_thread=tools.thread)
    ),
    quotes=True,
    not_found="No such message. Take its thread and id from search_memory or list_conversations.",
)
DEFINITIONS = (REMEMBER, SEARCH, UPDATE, RETIRE, LIST, READ)
