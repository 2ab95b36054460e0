"""A program that follows the last release's docs keeps working, or CHANGELOG.md says what to do."""

import inspect
import subprocess
import sys
import tomllib

import pytest
from doc_examples import echo, run_blocks
from helpers import ROOT

import afterword

RELEASED, UPGRADES = (
    tomllib.loads((ROOT / "tests" / "released" / name).read_text(encoding="utf-8"))
    for name in ("examples.toml", "upgrades.toml")
)
PAGES = list(dict.fromkeys(one["page"] for one in RELEASED["blocks"]))
# What each program in `examples` is given: its arguments, and what is typed.
PROGRAMS = {
    "examples/chatbot.py": ([], "Hello\n/window\nAgain\n"),
    "examples/support_bot.py": (["ann", "My Hearth T3 is offline"], ""),
}


def upgraded(page, texts, upgrades, changelog):
    """Take the steps that a page needs. Each must be in the changelog, and must apply."""
    for one in (one for one in upgrades if one["page"] == page):
        step = " ".join(one["step"].split())
        assert step and step in " ".join(changelog.read_text().split()), (
            f"{changelog} lacks {step!r}"
        )
        assert any(one["old"] in text for text in texts), f"{page} has no {one['old']!r}"
        texts = [text.replace(one["old"], one["new"]) for text in texts]
    return texts


def as_of_today(page, texts):
    return upgraded(page, texts, UPGRADES.get("upgrades", []), ROOT / "CHANGELOG.md")


@pytest.fixture
def folder(tmp_path, model_server):
    """A folder with the release's `examples`, and a provider for the examples to call."""
    model_server.script = echo
    for path, text in RELEASED["files"].items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(*as_of_today(path, [text]), encoding="utf-8")
    return tmp_path


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("page", PAGES)
def test_a_released_pages_examples_run(page, folder, monkeypatch):
    blocks = [one for one in RELEASED["blocks"] if one["page"] == page]
    codes = as_of_today(page, [one["code"] for one in blocks])
    run_blocks(
        page, zip((one["language"] for one in blocks), codes, strict=True), folder, monkeypatch
    )


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_released_program_runs(program, folder):
    arguments, typed = PROGRAMS[program]
    command = [sys.executable, program, *arguments]
    done = subprocess.run(command, cwd=folder, input=typed, text=True, capture_output=True)
    assert done.returncode == 0 and done.stdout, done.stderr


def test_only_a_step_in_the_changelog_excuses_an_example(tmp_path):
    (changelog := tmp_path / "CHANGELOG.md").write_text("- Call `keep` in\n  place of `save`.")
    entry = {"page": "a.md", "old": "save", "new": "keep", "step": "Call `keep` in place of `save`"}
    assert upgraded("a.md", ["save()"], [entry], changelog) == ["keep()"]
    assert upgraded("b.md", ["save()"], [entry], changelog) == ["save()"]
    for wrong in ({"step": "Rename it."}, {"step": ""}, {"old": "store"}):
        with pytest.raises(AssertionError):
            upgraded("a.md", ["save()"], [entry | wrong], changelog)


def members(cls):
    """Each public member by name: a method's parameters, or None for a property."""
    named = {name: getattr(cls, name) for name in dir(cls) if not name.startswith("_")}
    return {
        name: [
            (one.name, one.kind, one.default)
            for one in inspect.signature(member).parameters.values()
        ]
        if callable(member)
        else None
        for name, member in named.items()
    }


def test_the_async_twins_are_in_step():
    twins = {
        name: name.removeprefix("Async") for name in afterword.__all__ if name.startswith("Async")
    }
    assert set(twins.values()) >= {
        "Memory",
        "Scope",
        "Thread",
        "Episodes",
        "Instructions",
        "Values",
    }
    for twin, name in twins.items():
        assert members(getattr(afterword, twin)) == members(getattr(afterword, name)), twin
