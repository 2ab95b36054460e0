import json
import re
import runpy
import shutil

import pytest
from doc_examples import BLOCK, echo, run_blocks
from helpers import ROOT, texts
from langchain_core.messages import AIMessage, HumanMessage, message_to_dict
from servers import redis_server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANY_COMMANDS = ("cli.md", "mail.md", "coding-agents.md", "inspector.md", "server.md")


@pytest.fixture(autouse=True)
def echoing_provider(model_server):
    model_server.script = echo


def run_page(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return run_blocks(page.name, BLOCK.findall(page.read_text()), tmp_path, monkeypatch)


@pytest.mark.parametrize(
    "page",
    [
        # Each command in a shell block starts a process.
        pytest.param(page, marks=[pytest.mark.slow] * (page.name in MANY_COMMANDS))
        for page in PAGES[1:]
        if BLOCK.search(page.read_text()) and page.name != "migrating.md"
    ],
    ids=lambda page: f"{page.parent.name}/{page.name}",
)
def test_examples_run(page, tmp_path, monkeypatch):
    run_page(page, tmp_path, monkeypatch)


def test_the_readme_runs_and_its_agent_remembers(tmp_path, monkeypatch, capsys):
    chat = run_page(PAGES[0], tmp_path, monkeypatch)["chat"]
    (agent,) = [code for _, code in BLOCK.findall(PAGES[0].read_text()) if "create_agent" in code]
    assert len(agent.splitlines()) <= 15
    assert "Priya" in capsys.readouterr().out
    assert "Priya" not in chat("bob", "friday", "What is my name?")


def test_the_readmes_plain_loop_remembers_in_ten_lines(tmp_path, monkeypatch):
    (code,) = [code for _, code in BLOCK.findall(PAGES[0].read_text()) if "OpenAI()" in code]
    assert len(code.splitlines()) <= 10
    monkeypatch.chdir(tmp_path)
    first, restarted = {}, {}
    exec(code, first)
    first["reply"]("al", "monday", "Hi, my name is Priya.")
    first["memory"].close()
    exec(code, restarted)
    with restarted["memory"]:
        assert "Priya" in restarted["reply"]("al", "tuesday", "What is my name?")
        assert "Priya" not in restarted["reply"]("bob", "tuesday", "What is my name?")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.slow
def test_the_migrations_move_real_data(tmp_path, monkeypatch):
    names = run_page(ROOT / "docs" / "how-to" / "migrating.md", tmp_path, monkeypatch)
    al = names["al"]
    with redis_server() as client:
        for message in (HumanMessage("Hello"), AIMessage("Hi")):
            client.lpush("message_store:s1", json.dumps(message_to_dict(message)))
        for _ in range(2):
            names["move_from_redis"](client, al)
    assert texts(al.thread("s1").messages()) == ["Hello", "Hi"]


@pytest.mark.parametrize("name", ["api_reference.py", "cli_reference.py"])
def test_a_reference_is_what_the_code_says(name):
    script = runpy.run_path(str(ROOT / "scripts" / name))
    is_current = script["PAGE"].read_text(encoding="utf-8") == script["render"]()
    assert is_current, "Refresh it with `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.M)
        names = [one.lower().replace(" ", "-") for one in headings]
        repeats = [f"{one}-{n}" for at, one in enumerate(names) if (n := names[:at].count(one))]
        assert not anchor or anchor in names + repeats
