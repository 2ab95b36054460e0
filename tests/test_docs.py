import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from helpers import ROOT

from afterword.cli import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            done = subprocess.run(["sh", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


def test_every_command_and_option_is_documented():
    page = (ROOT / "docs" / "cli.md").read_text()
    commands = dict(typer.main.get_command(app).commands)
    for group in [name for name, one in commands.items() if hasattr(one, "commands")]:
        commands |= {f"{group} {name}": one for name, one in commands.pop(group).commands.items()}
    for name, command in commands.items():
        (row,) = re.findall(rf"^\| `{name}[ `].*", page, re.M)
        options = {one for param in command.params for one in param.opts + param.secondary_opts}
        own = {one for one in options if one.startswith("--")} - {"--db", "--scope", "--json"}
        assert set(re.findall(r"`(--[\w-]+)`", row)) == own


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / path if path else page).read_text(), re.M)
        assert not anchor or anchor in [one.lower().replace(" ", "-") for one in headings]
