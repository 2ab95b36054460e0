"""Writes docs/reference/api.md from the docstrings of the public API. `make docs` runs it."""

import dataclasses
import importlib
import inspect
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from griffe import Docstring

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "api.md"

_INTRODUCTION = """\
# API reference

`make docs` writes this page from the docstrings, so change those and not the page. For examples,
start with the [README](../../README.md#docs).

Any call raises `InvalidInputError` for an argument that it cannot use, and `StorageError` if the
database fails. Each entry lists only the errors that are particular to it."""

_ASYNCIO = """\
{names} have the same methods and arguments as the classes without `Async`, and are awaited.
Creating an `AsyncMemory` blocks, so do that at start-up. The methods that only hand out another
object, such as `scope` and `thread`, are not awaited. The properties that read the database,
such as `timezone` and `text`, are. There is [an example](../how-to/memory.md#asyncio)."""

# A reader meets the classes in this order. Any other name follows them.
_FIRST = ("Memory", "Scope", "Thread", "Episodes", "Instructions", "Values", "MemoryMiddleware")
_OTHER_MODULES = (
    "afterword.openai",
    "afterword.openai.agents",
    "afterword.anthropic",
    "afterword.pydantic_ai",
    "afterword.langchain",
    "afterword.langchain.classic",
    "afterword.testing",
)
# These only fill in another class's interface, and programs do not call their methods.
_STAND_INS = ("FakeEncoder", "ScriptedModel", "MemoryMiddleware", "MemoryCapability")
_LIST_TITLES = {"parameters": "Arguments", "attributes": "Attributes", "raises": "Raises"}
_LINE_LENGTH = 100


def render() -> str:
    """Return the whole page."""
    names = _exports("afterword")
    twins = [f"`{name}`" for name in names if name.startswith("Async")]
    names = {name: one for name, one in names.items() if not name.startswith("Async")}
    errors = {name: one for name, one in names.items() if _is_a(one, Exception)}
    records = {
        name: one
        for name, one in names.items()
        if dataclasses.is_dataclass(one) or _is_a(one, tuple)
    }
    core = {name: one for name, one in names.items() if name not in errors | records}
    groups = {"afterword": core, "Records": records, "Errors": errors}
    groups |= {module: _exports(module) for module in _OTHER_MODULES}

    seen = Counter[str]()

    def link(name: str) -> str:
        """Link to a name's heading. Markdown numbers those that repeat an earlier one."""
        earlier = seen[anchor := name.lower()]
        seen[anchor] += 1
        return f"[{name}](#{anchor}{f'-{earlier}' * bool(earlier)})"

    contents = [f"- **{title}:** " + ", ".join(map(link, group)) for title, group in groups.items()]
    blocks = [_INTRODUCTION, "\n".join(contents)]
    for title, group in groups.items():
        blocks.append(f"## {title}")
        for name, value in group.items():
            blocks += _entry(name, value)
        if group is core:
            listed = f"{', '.join(twins[:-1])} and {twins[-1]}"
            blocks += ["## The asyncio twins", _ASYNCIO.format(names=listed)]
    return "\n\n".join(blocks) + "\n"


def _exports(module_name: str) -> dict[str, Any]:
    module = importlib.import_module(module_name)
    first = [name for name in _FIRST if name in module.__all__]
    return {name: getattr(module, name) for name in [*first, *module.__all__]}


def _is_a(value: Any, base: type) -> bool:
    return inspect.isclass(value) and issubclass(value, base)


def _entry(name: str, value: Any) -> Iterator[str]:
    """Yield the blocks of Markdown for one public function, or a class with its members."""
    yield f"### {name}"
    # A class that only other calls make has no arguments to explain.
    if "Args:" in value.__doc__:
        yield _signature(name, value.__init__ if inspect.isclass(value) else value)
    yield from _docstring(value)
    if _is_a(value, Exception):
        yield f"It extends {' and '.join(f'`{base.__name__}`' for base in value.__bases__)}."
    elif inspect.isclass(value) and name not in _STAND_INS:
        yield from _members(name, value)


def _members(class_name: str, cls: type) -> Iterator[str]:
    members = {
        name: member
        for base in cls.__mro__[::-1]
        if base.__module__.startswith("afterword")
        for name, member in vars(base).items()
        if not name.startswith(("_", "model_"))
    }
    properties = [
        f"- `{name}`: {_one_line(member.__doc__)}"
        for name, member in members.items()
        if isinstance(member, property)
    ]
    if properties:
        yield from ("**Properties**", "\n".join(properties))
    for name, member in members.items():
        is_twin = name.startswith("a") and name[1:] in members
        if inspect.isfunction(member) and not is_twin:
            yield f"#### {class_name}.{name}"
            yield _signature(name, member)
            yield from _docstring(member)
            if f"a{name}" in members:
                yield f"Its asyncio twin is `a{name}`."


def _signature(name: str, function: Any) -> str:
    """Show a call with its defaults and result. The list of arguments explains their types."""
    signature = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    arguments = str(inspect.Signature(bare))[1:-1].replace("=Ellipsis", "=...")
    returned = signature.return_annotation
    result = "" if returned is None else f" -> {inspect.formatannotation(returned)}"
    result = re.sub(r"(\w+\.)+(?=\w)", "", result)
    # An SDK's items are a union of dozens of typed dicts.
    result = re.sub(r"Union\[[\w, ]{200,}?(, NoneType)?\]", _as_dict, result)
    call = f"{name}({arguments}){result}"
    if len(call) > _LINE_LENGTH:
        lines = [""]
        for argument in arguments.split(", "):
            if len(lines[-1]) + len(argument) > _LINE_LENGTH - 10:
                lines.append("")
            lines[-1] += f" {argument},"
        call = "\n".join([f"{name}(", *(f"   {line}" for line in lines), f"){result}"])
    # The docs' tests run the blocks that are marked "python", and a signature cannot be run.
    return f"```py\n{call}\n```"


def _as_dict(union: re.Match[str]) -> str:
    return "dict | None" if union[1] else "dict"


def _docstring(value: Any) -> Iterator[str]:
    sections = Docstring(value.__doc__).parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    )
    for section in sections:
        kind = section.kind.value
        if kind == "text":
            yield section.value
        elif kind == "returns":
            yield f"**Returns:** {_one_line(section.value[0].description)}"
        elif kind in _LIST_TITLES:
            yield f"**{_LIST_TITLES[kind]}**"
            yield "\n".join(
                f"- `{one.annotation if kind == 'raises' else one.name}`: "
                + _one_line(one.description)
                for one in section.value
            )
        else:
            raise ValueError(f"{value.__qualname__} has a {kind} section, which cannot be shown.")


def _one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
