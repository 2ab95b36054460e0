"""Every public name is explained where `help` and the API reference look for it."""

import dataclasses
import importlib
import inspect
import re
from typing import Protocol

import pytest

MODULES = ["afterword"] + [
    f"afterword.{name}"
    for name in (
        "anthropic", "langchain", "langchain.classic", "openai", "openai.agents", "pydantic_ai",
        "testing",
    )
]  # fmt: skip
# A user gets these from a method, and never calls their constructors.
HANDED_OUT = re.compile(r"(Async)?(Scope|Thread|Episodes|Instructions|Values)|Recalled")
# What a stand-in owes to the classes that it stands in for.
INTERNAL = re.compile(
    r"FakeEncoder( is a|\.(encode|fingerprint|has_default_scale|keep_to|kept))"
    r"|ScriptedModel\.bind_tools"
)
QUALIFIED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}
PUBLIC = {name.rpartition(".")[2]: value for name, value in QUALIFIED.items()}
TWIN = re.compile(r"The asyncio twin of `(\w+)`.* the same arguments")


def own_members(cls):
    """What a class defines, or inherits from another of Afterword's classes."""
    bases = [base for base in cls.__mro__[::-1] if base.__module__.startswith("afterword")]
    return {name: member for base in bases for name, member in vars(base).items()}


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def faults(name, docstring, expected, siblings):
    """Yield what a docstring lacks. An asyncio twin may leave its arguments to its sibling."""
    # A dataclass with no docstring is given its signature as one.
    if not docstring or docstring.startswith(f"{name}("):
        yield f"{name} has no docstring"
        return
    if not docstring.splitlines()[0].endswith("."):
        yield f"{name} does not open with a whole sentence on one line"
    if twin := TWIN.match(docstring):
        docstring = siblings[twin[1]].__doc__ or ""
    for one in expected:
        if not re.search(rf"^ +\**{one}: \S|`{one}`", docstring, re.M):
            yield f"{name} does not explain `{one}`"


def class_faults(name, cls):
    members = own_members(cls)
    if dataclasses.is_dataclass(cls):
        expected = [one.name for one in dataclasses.fields(cls) if one.name[0] != "_"]
    elif "__init__" in members and Protocol not in cls.__bases__ and not HANDED_OUT.fullmatch(name):
        expected = parameters(members["__init__"])
    else:
        expected = []
    yield from faults(name, cls.__doc__, expected, PUBLIC)
    for key, member in members.items():
        full = f"{name}.{key}"
        if key.startswith(("_", "model_")) or INTERNAL.search(full):
            continue
        if isinstance(member, property):
            yield from faults(full, member.__doc__, [], members)
        elif inspect.isfunction(function := getattr(member, "__func__", member)):
            yield from faults(full, function.__doc__, parameters(function), members)


@pytest.mark.parametrize("qualified", QUALIFIED)
def test_a_public_name_has_a_docstring_that_explains_every_parameter(qualified):
    name, value = qualified.rpartition(".")[2], QUALIFIED[qualified]
    if inspect.isclass(value):
        assert list(class_faults(name, value)) == []
    else:
        assert list(faults(name, value.__doc__, parameters(value), PUBLIC)) == []


def test_a_missing_docstring_and_a_missing_parameter_are_noticed():
    class Sample:
        __module__ = "afterword.sample"

        def bare(self): ...

        def partial(self, text, limit):
            """Cut `text` to a limit."""

    assert list(class_faults("Sample", Sample)) == [
        "Sample has no docstring",
        "Sample.bare has no docstring",
        "Sample.partial does not explain `limit`",
    ]
