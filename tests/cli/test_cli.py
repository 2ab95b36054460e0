import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import patch

import pytest
import typer
from helpers import ROOT, eventually, finish, learn, noting, proposing, start_python, step
from rich.text import Text
from transcripts import git, repository
from typer.testing import CliRunner

from afterword import Memory
from afterword.cli import app, main
from afterword.testing import ScriptedModel

CHAT = str(ROOT / "examples" / "chat.jsonl")


def afterword(*arguments, status=0, **options):
    """In this process, which is quick. The docs' examples run the installed command."""
    with (
        CliRunner().isolation(**options) as (output, errors, _),
        patch.object(sys, "argv", ["afterword", *map(str, arguments)]),
    ):
        with pytest.raises(SystemExit) as ended:
            main()
        sys.stdout.flush()
        sys.stderr.flush()
        output, errors = output.getvalue().decode(), errors.getvalue().decode()
    assert (ended.value.code or 0) == status, errors
    return output if status == 0 else errors


def as_json(*arguments, **options):
    return json.loads(afterword(*arguments, "--json", **options))


def test_import_recall_list_forget_export_and_reindex(location, tmp_path):
    at = ("--db", location, "--scope", "acme/al%2Fx")
    assert as_json("import", CHAT, *at)["messages"] == 21
    fact = as_json("remember", "Prefers window seats", "--metadata", '{"n": 1}', *at)
    assert fact["scope"] == ["acme", "al/x"]
    assert "sesame" in afterword("recall", "What can't my sister eat?", "--explain", *at)
    assert [hit["id"] for hit in as_json("recall", "seats", "--metadata", '{"n": 1}', *at)] == [
        fact["id"]
    ]
    assert len(as_json("list", *at)["threads"]) == 4
    assert as_json("forget", fact["id"], *at)["facts"] == 1
    assert as_json("forget", "--whole-thread", "work", *at)["messages"] == 5
    assert as_json("reindex", "--db", location) == {"encoded": 16}
    copy = ("--db", str(tmp_path / "copy.db"))
    assert "16 messages" in afterword("import", "-", *copy, input=afterword("export", *at))
    assert as_json("stats", *copy)["messages"] == 16


def test_the_profile_is_shown_and_its_entries_are_dismissed_or_promoted():
    at = ("--scope", "acme/al")
    said = [
        {"role": "user", "content": one} for one in ("I'm allergic to celery.", "I live in Graz.")
    ]
    afterword("import", "-", *at, input=json.dumps(said))
    ids = {one["text"]: one["id"] for one in as_json("profile", *at)}
    assert "celery" in afterword("profile", *at)
    afterword("dismiss", ids["I'm allergic to celery."], *at)
    afterword("promote", ids["I live in Graz."], *at)
    assert [(one["kind"], one["text"]) for one in as_json("profile", *at)] == [
        ("fact", "I live in Graz.")
    ]


def test_a_link_is_settled_and_refusals_are_listed(location, with_model):
    at = ("--db", location, "--scope", "al")
    rent, own = learn(with_model(noting()).scope("al"), "I rent a flat", "We bought a house")
    learn(with_model(ScriptedModel([proposing(("I sail", "Sails"))])).scope("al"), "Hi")
    assert [one["id"] for one in as_json("list", "proposals", *at)] == [rent.id]
    assert "--replace" in afterword("settle", rent.id, *at, status=2)
    assert as_json("settle", rent.id, "--keep-both", *at)["id"] == own.id
    assert as_json("list", "proposals", *at) == []
    assert "none of the messages" in afterword("refused", *at)

    schema = '{"title": "Home", "properties": {"city": {"type": "string"}}}'
    afterword("learning", "--profile", schema, *at)
    now = as_json("learning", "--trust", *at)
    assert (now["trust"], now["profile"]["title"]) == (True, "Home")
    assert as_json("learning", "--profile", "false", *at)["profile"] is None


def test_prune_takes_every_scope_only_if_the_root_is_named(location):
    with Memory(location, encoder=False) as memory:
        memory.scope("al").thread("t").add({"role": "user", "content": "Hi", "at": "2020-01-01"})
    prune = ("prune", "--days", "1", "--db", location)
    assert "Name the scope" in afterword(*prune, status=1)
    assert as_json(*prune, "--scope", "/")["messages"] == 1


def test_facts_change_and_are_removed(location):
    at = ("--db", location, "--scope", "al")
    paris = as_json("remember", "Lives in Paris", "--key", "home", "--at", "2026-01-01", *at)["id"]
    away = as_json("remember", "In Rome this week", "--replaces", paris, "--at", "2026-03-11", *at)
    assert away["valid_until"] == "2026-03-16T00:00:00+00:00"
    assert "(expired, through Sun 15 Mar 2026" in afterword("list", "facts", "--all", *at)
    assert as_json("edit", away["id"], "--valid-until", "", "--pin", *at)["status"] == "current"
    assert as_json("undo", away["id"], *at)["status"] == "expired"
    assert as_json("retire", paris, *at)["status"] == "retired"
    assert "undo 2" in afterword("history", paris, *at)
    assert "Add --yes" in afterword("erase", *at, status=1, input="")
    assert "Name the scope" in afterword("erase", "--yes", "--db", location, status=1)
    assert as_json("erase", "--yes", *at)["facts"] == 2


def test_context_episodes_and_instructions():
    afterword("import", CHAT)
    assert "sesame" in afterword("context", "work", "--query", "What can't my sister eat?")
    assert len(as_json("context", "work", "--strategy", "window", "--exchanges", "1")) == 1
    afterword("episodes", "add", "triage", "Weekly digest", "ignore")
    assert as_json("episodes", "similar", "triage", "Monthly digest")[0]["output"] == "ignore"
    assert "not sure" in afterword("episodes", "predict", "triage", "Monthly digest")
    afterword("instructions", "set", "tone", "Be warm")
    assert as_json("feedback", "Be brief", "--review")[0]["status"] == "proposed"
    assert "+ Be brief" in afterword("instructions", "approve", "tone", "2")
    assert [rule["text"] for rule in as_json("instructions", "show", "tone")] == [
        "Be warm",
        "Be brief",
    ]


def test_facts_episodes_and_runs_take_the_options_of_their_methods():
    afterword("remember", "Lives in Graz", "--key", "home", "--metadata", '{"n": 1}')
    afterword("remember", "Likes tea", "--proposed")
    assert [one["text"] for one in as_json("list", "proposals")] == ["Likes tea"]
    assert len(as_json("list", "facts", "--all", "--key", "home")) == 1
    assert as_json("list", "facts", "--metadata", '{"n": 2}') == []

    (case,) = as_json("episodes", "add", "triage", "Digest", "ignore", "--at", "2026-01-02")
    assert case["at"].startswith("2026-01-02") and as_json("list", "episode-sets") == ["triage"]
    afterword("episodes", "retire", "triage", case["id"])
    assert "(retired)" in afterword("episodes", "list", "triage")
    afterword("episodes", "restore", "triage", case["id"])
    assert "(retired)" not in afterword("episodes", "list", "triage")

    with Memory(os.environ["AFTERWORD_DB"], encoder=False) as memory:
        for messages in (
            "Pay for order 7.",
            step("pay", {"order": "7", "method": "gift_1"}, "Error: gift_1 is 12 short", "a"),
            step("pay", {"order": "7", "method": "card_9"}, "Paid", "b"),
            {"role": "assistant", "content": "It is paid."},
        ):
            memory.scope().thread("t").add(messages)
    assert "a change to method" in afterword("list", "lessons")
    assert (
        as_json("report", "t", "--failed", "--feedback", "Wrong card")["feedback"] == "Wrong card"
    )


def test_every_command_and_option_has_help_that_is_shown_whole():
    waiting = [typer.main.get_command(app)]
    for command in waiting:
        waiting += getattr(command, "commands", {}).values()
        for one in (command, *command.params):
            # Rich takes a word in square brackets for a style, and drops it.
            assert one.help and Text.from_markup(one.help).plain == one.help, (command, one)


class ChatEndpoint(BaseHTTPRequestHandler):
    """Speaks enough of OpenAI's API to note one fact, and rejects every key but "good"."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        facts = {"facts": [{"quote": "I like tea", "fact": "The user likes tea."}]}
        message = {"role": "assistant", "content": json.dumps(facts)}
        usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
        reply = {
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": usage,
        }
        self.send_response(200 if self.headers["Authorization"] == "Bearer good" else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@pytest.mark.slow
def test_a_worker_fails_visibly_and_learns_once_the_key_is_mended(monkeypatch):
    with Memory(os.environ["AFTERWORD_DB"], model="openai:any", worker=False) as memory:
        memory.scope("al").thread("t").add("I like tea")
    afterword("learning", "--review")
    with HTTPServer(("127.0.0.1", 0), ChatEndpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("AFTERWORD_MODEL", "openai:any")
        monkeypatch.setenv("OPENAI_API_KEY", "bad")
        assert "401" in afterword("worker", "--once", status=1)
        assert "401" in afterword("jobs", "--retry")
        monkeypatch.setenv("OPENAI_API_KEY", "good")
        with subprocess.Popen([sys.executable, "-m", "afterword", "worker"]) as worker:
            try:
                with Memory(os.environ["AFTERWORD_DB"], encoder=False) as memory:
                    eventually(lambda: not memory.scope().jobs())
            finally:
                worker.terminate()
        server.shutdown()
    assert worker.returncode == 0
    (proposal,) = as_json("list", "proposals", "--scope", "al")
    assert as_json("approve", proposal["id"], "--scope", "al")["status"] == "current"
    assert as_json("learn", "--scope", "al") == []
    assert as_json("stats")["input_tokens"] == 7


def test_commands_mask_what_they_write_to_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(kiln := repository(tmp_path / "kiln"))
    git(kiln, "config", "afterword.project", "pottery")
    (kiln / "NOTES.md").write_text("# Deploy\nDB_PASSWORD=Xy7pQ2mN9zKk")
    scope = ("--scope", afterword("project").strip())
    afterword("import", "NOTES.md", *scope)
    afterword("remember", "The password is Xy7pQ2mN9zKk", *scope)
    assert {one["text"] for one in as_json("list", "facts", *scope)} == {
        "Deploy: DB_PASSWORD=[secret]",
        "The password is [secret]",
    }


def test_copy_and_backup(location, tmp_path):
    first, second = str(tmp_path / "first.db"), str(tmp_path / "second.db")
    afterword("remember", "Prefers window seats", "--db", first)
    afterword("backup", second, "--db", first)
    assert as_json("copy", second, location)["rows"] > 0
    assert afterword("export", "--db", location) == afterword("export", "--db", first)


def test_the_default_database_is_in_the_data_folder(tmp_path):
    environment = {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path), "AFTERWORD_DB": None}
    afterword("import", "-", env=environment, input="[]")
    assert [path.parent.name for path in tmp_path.rglob("memory.db")] == ["afterword"]


def test_remembered_text_stays_text_in_the_terminal():
    afterword("remember", "[bold]x[/nope] \x1b[2J :smile:")
    for command in (["list"], ["recall", "bold smile"], ["recall", "bold smile", "--prompt"]):
        assert r"[bold]x[/nope] \x1b[2J :smile:" in afterword(*command)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["recall", "x"], "There is no database"),
        (["import", "missing.json"], "missing.json: No such file"),
        (["remember", "x", "--scope", "a//b"], "empty label"),
        (["remember", "x", "--metadata", "{"], "--metadata must be a JSON object"),
        (["remember", "x", "--db", CHAT], "not an Afterword database"),
        (["forget"], "either the ids"),
    ],
)
def test_errors_name_their_cause(arguments, cause):
    assert cause in afterword(*arguments, status=1)


def test_export_never_overwrites_the_database():
    afterword("import", "-", input="[]")
    assert "the database itself" in afterword("export", os.environ["AFTERWORD_DB"], status=1)


def test_importing_the_package_and_the_command_loads_nothing_heavy():
    def loaded(code):
        command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
        return {
            name.partition(".")[0] for name in subprocess.check_output(command, text=True).split()
        }

    assert not loaded("import afterword.cli") & {
        "numpy",
        "sqlalchemy",
        "onnxruntime",
        "langchain_core",
    }
    opened = finish(start_python("Memory(':memory:'); print(*sys.modules)")).split()
    assert not {"onnxruntime", "langchain", "langchain_core"} & set(opened)


def test_learning_settings_add_up_until_they_are_reset():
    afterword("learning", "--focus", "devices")
    assert as_json("learning", "--review") == {
        "focus": "devices",
        "review": True,
        "share_lessons": False,
        "roles": ["user"],
        "profile": None,
        "trust": False,
    }
    assert as_json("learning", "--reset", "--review")["focus"] is None


@pytest.mark.parametrize(
    "command",
    [("remember", "My salary is 91,000"), ("import", CHAT), ("mcp",)],
    ids=lambda one: one[0],
)
def test_the_root_of_a_database_with_users_is_written_only_when_named(tmp_path, command):
    db = ("--db", tmp_path / "users.db")
    afterword("remember", "Likes tea", *db, "--scope", "al")
    assert "--scope al" in afterword(*command, *db, status=1)
    with Memory(db[1], encoder=False) as memory:
        assert [one.path for one in memory.scopes()] == ["al"]
        afterword("remember", "Open on weekdays", *db, "--scope", "/")
        assert len(memory.scope("al").facts()) == 2


def test_withhold_and_release(tmp_path):
    at = ("--db", tmp_path / "m.db", "--scope", "al")
    afterword("import", CHAT, *at)
    thread = as_json("recall", "peanuts", *at)[0]["thread"]
    afterword("withhold", thread, *at)
    assert thread not in [one["thread"] for one in as_json("recall", "peanuts", *at)]
    assert thread in afterword("withheld", *at)
    afterword("release", thread, *at)
    assert as_json("withheld", *at) == {"messages": [], "private_threads": []}
    assert as_json("recall", "peanuts", *at)[0]["thread"] == thread
    assert "no thread" in afterword("withhold", "missing", *at, status=1)
