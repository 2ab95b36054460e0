"""The hooks, run as Claude Code runs them: from its settings, in a shell, with JSON as input."""

import json
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from helpers import eventually, texts
from model_server import ModelServer, Reply
from postgres_server import PASSWORD
from transcripts import KEY, Transcript, git, repository

from afterword import Memory
from afterword.base import projects
from afterword.coding import channel, dialects, hook, sessions

pytestmark = pytest.mark.slow


def set_up(db):
    # Setup keeps a password out of the client's settings, and says to put it here.
    (passwords := Path.home() / ".pgpass").write_text(f"*:*:*:*:{PASSWORD}\n")
    passwords.chmod(0o600)
    db = db.replace(f":{PASSWORD}@", "@")
    command = [sys.executable, "-m", "afterword", "setup", "claude-code", "--yes", "--db", db]
    subprocess.run(command, check=True, capture_output=True)


class Conversation(Transcript):
    def __init__(self, home, cwd, hours_ago=1):
        super().__init__(home, cwd, hours_ago)
        self._hooks = json.loads((home / ".claude" / "settings.json").read_text())["hooks"]
        self.opening = self.fire("SessionStart", source="startup")

    def fire(self, name, **fields):
        event = {
            "session_id": self.id,
            "transcript_path": str(self.path),
            "cwd": str(self.cwd),
            "permission_mode": "default",
            "hook_event_name": name,
        }
        done = subprocess.run(
            self._hooks[name][0]["hooks"][0]["command"],
            shell=True,
            cwd=self.cwd,
            input=json.dumps(event | fields),
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        if not done.stdout:
            return ""
        (output,) = json.loads(done.stdout).values()
        assert output["hookEventName"] == name
        assert len(output["additionalContext"]) < 10_000
        return output["additionalContext"]

    def turn(self, prompt, answer, *tool):
        supplied = self.fire("UserPromptSubmit", prompt=prompt)
        self.add("user", prompt)
        if tool:
            self.tool(*tool)
        self.answer(answer)
        self.fire("Stop", stop_hook_active=False, last_assistant_message=answer)
        return supplied


def logged(db, folder):
    with Memory(db, encoder=False) as memory:
        scope = memory.scope("me", projects.label_of(folder))
        return [
            text for one in scope.threads() for text in texts(scope.thread(one.name).messages())
        ]


def test_three_conversations_in_two_repositories(home, tmp_path, location):
    kiln, mill = repository(tmp_path / "kiln"), repository(tmp_path / "mill")
    git(kiln, "worktree", "add", tmp_path / "kiln-fix")
    (kiln / "json.py").write_text("raise SystemExit(2)")
    set_up(location)
    with Memory(location) as memory:
        memory.scope("me").thread("chat").add("My name is Priya.")

    first = Conversation(home, kiln, hours_ago=30)
    assert "Priya" in first.opening
    first.turn("We decided to store prices as integer cents, because floats drift.", "Agreed.")
    first.turn(f"Call the API with {KEY}", "It works.", "Bash", {"command": f"echo {KEY}"}, KEY)
    first.fire("PreCompact", trigger="auto", custom_instructions="")
    first.turn("Rename the glaze module.", "The glaze module is now called finish.")
    first.fire("SessionEnd", reason="other")

    second = Conversation(home, mill, hours_ago=20)
    supplied = second.turn("How do we store prices? Always use Decimal for them here.", "Noted.")
    assert "Priya" in second.opening
    assert not any(word in second.opening + supplied for word in ("cents", "glaze"))

    third = Conversation(home, tmp_path / "kiln-fix")
    supplied = third.turn("Add a price column to the orders table", "Added.")
    assert "integer cents" in supplied
    assert "integer cents" in third.opening and "now called finish" in third.opening
    assert "Decimal" not in third.opening + supplied

    # Neither a lost cursor nor an import of the same transcripts records anything again.
    for file in (home / ".local" / "state" / "afterword" / "conversations").iterdir():
        file.unlink()
    first.fire("Stop", stop_hook_active=False)
    with Memory(location) as memory:
        again = memory.scope("me").import_file(home / ".claude" / "projects", by_project=True)
        memory.scope().export(tmp_path / "all.jsonl")
    assert (again.messages, again.revised) == (0, 0)
    assert list(Counter(logged(location, kiln)).values()) == [1] * 10
    assert len(logged(location, mill)) == 2
    kept = [*tmp_path.glob("memory.db*"), tmp_path / "all.jsonl", *(home / ".local").rglob("*.*")]
    assert not any(KEY[15:40].encode() in file.read_bytes() for file in kept)


def test_a_conversation_as_it_really_goes(home, tmp_path):
    set_up(db := str(tmp_path / "memory.db"))
    chat = Conversation(home, kiln := repository(tmp_path / "kiln"))
    chat.turn("The staging database is on port 6543.", "Noted.")
    question = "Which port is the staging database on?"
    assert chat.fire("UserPromptSubmit", prompt=question) == ""

    # What compaction took is supplied, but only once.
    chat.fire("PreCompact", trigger="manual", custom_instructions="")
    chat.fire("SessionStart", source="compact")
    assert "6543" in chat.fire("UserPromptSubmit", prompt=question)
    assert "6543" not in chat.fire("UserPromptSubmit", prompt="And the staging database's port?")

    # The client writes the last line late, in two pieces, and from another repository.
    chat.cwd = repository(tmp_path / "mill")
    chat.answer("Late words.")
    whole = chat.path.read_bytes()
    chat.path.write_bytes(whole[:-40])
    chat.fire("Stop", last_assistant_message="Late words.")
    chat.path.write_bytes(whole)
    eventually(lambda: logged(db, kiln)[-1] == "Late words.")

    with Memory(db, encoder=False) as memory:
        memory.scope("me").erase()
    chat.turn("Start over.", "Fine.")
    assert logged(db, kiln) == ["Start over.", "Fine."]


def run(given, *options):
    command = [sys.executable, "-P", "-m", hook.MODULE, *map(str, options)]
    text = given if isinstance(given, str) else json.dumps(given)
    return subprocess.run(command, input=text, capture_output=True, text=True)


def test_a_failure_is_told_and_never_blocks(home, tmp_path):
    db, broken, lines = tmp_path / "memory.db", tmp_path / "broken.db", tmp_path / "t.jsonl"
    broken.write_text("This is no database, though it is long enough to be one." * 9)
    lines.write_text('{oops\n{"type": "user", "message": {"content": "Hello"}}\n')
    event = {"session_id": "s", "cwd": str(tmp_path), "hook_event_name": "UserPromptSubmit"}
    stop = {**event, "hook_event_name": "Stop", "transcript_path": str(lines)}
    failures = {
        "not JSON": run("{", "--db", db),
        "must be one of": run([], "--db", db),
        "takes only": run(event, "--db", db, "--bogus"),
        "'prompt'": run(event, "--db", db),
        "--budget": run({**event, "prompt": "Hi"}, "--db", db, "--budget", "many"),
        "no transcript": run({**stop, "transcript_path": "gone"}, "--db", db),
        "cannot be read": run(stop, "--db", db, "--scope", "me"),
        "broken.db": run({**event, "prompt": "Hi"}, "--db", broken),
    }
    (sockets := channel.private_folder()).chmod(0o755)
    failures["only you"] = run(event, "--db", db)
    sockets.chmod(0o700)
    for cause, done in failures.items():
        assert done.returncode == 0 and cause in done.stderr, (cause, done.stderr)
        assert json.loads(done.stdout).keys() == {"systemMessage"}
    assert logged(db, tmp_path) == ["Hello"]


def test_the_helper_is_private_and_ends_by_itself(home, tmp_path):
    event = {"session_id": "s", "cwd": str(tmp_path), "hook_event_name": "SessionStart"}
    for _ in range(2):
        assert run(event, "--db", tmp_path / "memory.db", "--idle", "2").stderr == ""
        (address,) = channel.private_folder().glob("*.sock")
        assert not (address.stat().st_mode | address.parent.stat().st_mode) & 0o077
        eventually(lambda: not list(channel.private_folder().glob("*.sock")))
        # SQLite removes this file when its last connection closes.
        eventually(lambda: not (tmp_path / "memory.db-wal").exists())


def test_with_a_model_and_no_helper_a_recording_is_left_to_be_learned(home, tmp_path, model_server):
    (chat := Transcript(home, tmp_path)).add("user", "I keep bees.")
    event = {"session_id": chat.id, "cwd": str(tmp_path), "transcript_path": str(chat.path)}
    code = "from afterword.coding import channel, hook; channel.HAS_HELPER = False; hook.main()"
    db = tmp_path / "memory.db"
    done = subprocess.run(
        [sys.executable, "-c", code, "--db", db, "--scope", "me", "--model", "openai:any"],
        input=json.dumps({**event, "hook_event_name": "Stop"}),
        capture_output=True,
        text=True,
    )
    assert (done.stderr, list(channel.private_folder().iterdir())) == ("", [])
    with Memory(db, encoder=False) as memory:
        assert [(one.kind, one.thread) for one in memory.scope("me").jobs()] == [("learn", chat.id)]


def test_a_repositorys_chat_goes_only_to_its_own_endpoint(home, tmp_path, monkeypatch):
    db = str(tmp_path / "memory.db")
    options = ["--db", db, "--scope", "me", "--model", "openai:any"]

    def fire(chat, name, server):
        for variable, value in server.environment.items():
            monkeypatch.setenv(variable, value)
        event = {"session_id": chat.id, "cwd": str(chat.cwd), "transcript_path": str(chat.path)}
        assert run({**event, "hook_event_name": name}, *options).stderr == ""

    def make_due():
        with closing(sqlite3.connect(db, timeout=30)) as connection, connection:
            connection.execute("UPDATE jobs SET run_at = created_at")

    def heard(server):
        return {word for word in ("Falcon", "Heron", "Osprey") if word in str(server.requests)}

    def nothing(_):
        return '{"facts": []}'

    with ModelServer(nothing) as gateway, ModelServer(nothing) as own:
        client, private = (Transcript(home, repository(tmp_path / one)) for one in ("a", "b"))
        fire(client, "SessionStart", gateway)
        private.add("user", "My side project Falcon launches in March.")
        fire(private, "Stop", own)
        make_due()
        eventually(lambda: heard(own) == {"Falcon"})

        # A job that is left waiting is not taken by the next helper, until its repository is back.
        private.add("user", "My other project is called Heron.")
        fire(private, "Stop", own)
        channel.stop_helpers()
        eventually(lambda: not Path(f"{db}-wal").exists())
        client.add("user", "I work on Osprey for this client.")
        fire(client, "Stop", gateway)
        make_due()
        eventually(lambda: heard(gateway))
        with Memory(db, encoder=False) as memory:
            eventually(lambda: [one.thread for one in memory.scope().jobs()] == [private.id])
        fire(private, "SessionStart", own)
        eventually(lambda: "Heron" in heard(own))
        assert (heard(gateway), heard(own)) == ({"Osprey"}, {"Falcon", "Heron"})


def test_an_mcp_server_sends_its_model_only_its_own_projects_chats(home, tmp_path, model_server):
    db, kiln = str(tmp_path / "memory.db"), repository(tmp_path / "kiln")
    model_server.script = lambda _: '{"facts": []}'
    with Memory(db, model="openai:any", worker=False, learn_after=0) as memory:
        memory.scope("me", "mill").thread("chat").add("My side project is called Falcon.")
        memory.scope("me").thread("desktop").add("My sister keeps a falcon.")
        (project := memory.scope("me", projects.label_of(kiln))).thread("chat").add("I keep bees.")
        options = ["--db", db, "--scope", "me", "--project", kiln, "--model", "openai:any"]
        command = [sys.executable, "-m", "afterword", "mcp", *options]
        with subprocess.Popen(command, stdin=subprocess.PIPE):
            eventually(lambda: not project.jobs())
        assert len(memory.scope().jobs()) == 2
    assert "bees" in str(model_server.requests) and "alcon" not in str(model_server.requests)


def test_a_failure_to_learn_is_told_without_the_providers_words(home, tmp_path, model_server):
    model_server.script = lambda _: Reply(error="Cannot read 'I keep bees.'")
    db = str(tmp_path / "memory.db")
    with Memory(db, model="openai:any", worker=False, learn_after=0) as memory:
        memory.scope("me", projects.label_of(tmp_path)).thread("old").add("I keep bees.")
    event = {"session_id": "s", "cwd": str(tmp_path), "hook_event_name": "SessionStart"}
    told = []

    def is_told():
        told.append(run(event, "--db", db, "--scope", "me", "--model", "openai:any").stderr)
        return "Learning failed" in told[-1]

    eventually(is_told)
    (log,) = channel.private_folder().glob("*.log")
    assert len(model_server.requests) == 1 and "bees" not in told[-1] + log.read_text()


def test_a_problem_is_shown_in_its_own_repository_at_an_event_that_can_show_it(home, tmp_path):
    (chat := Transcript(home, kiln := repository(tmp_path / "kiln"))).write("not a record")

    def fire(name, folder):
        event = {"session_id": name, "cwd": str(folder), "transcript_path": str(chat.path)}
        return run({**event, "hook_event_name": name}, "--db", tmp_path / "m.db").stdout

    assert fire("SessionEnd", kiln) == ""
    eventually(sessions.has_problems)
    assert fire("SessionStart", repository(tmp_path / "mill")) == ""
    assert "cannot be read" in fire("SessionStart", kiln) and fire("SessionStart", kiln) == ""


@pytest.mark.parametrize("client", ["codex", "cursor"])
def test_codex_and_cursor_run_the_hooks_that_are_set_up_for_them(
    home, tmp_path, client, monkeypatch
):
    monkeypatch.setenv("TZ", "America/Los_Angeles")
    monkeypatch.chdir(tmp_path)
    subprocess.run(
        [sys.executable, "-m", "afterword", "setup", client, "--yes", "--db", "m.db"], check=True
    )
    hooks = json.loads((home / f".{client}" / "hooks.json").read_text())["hooks"]
    names = {own: name for name, own in dialects.EVENTS[client].items()}

    def fire(own, session, **fields):
        (entry,) = hooks[names[own]]
        event = {"hook_event_name": names[own], **fields}
        if client == "codex":
            event |= {"session_id": session, "cwd": str(home), "transcript_path": None}
        else:
            event |= {"conversation_id": session, "workspace_roots": [str(home)]}
        command = entry.get("hooks", [entry])[0]["command"]
        done = subprocess.run(
            command, shell=True, input=json.dumps(event), capture_output=True, text=True
        )
        assert done.stderr == ""
        return json.loads(done.stdout or "{}")

    fire("SessionStart", "a")
    fire("UserPromptSubmit", "a", prompt="We decided to store prices as integer cents.")
    told = fire("SessionStart", "b")
    assert "cents" in (
        told.get("additional_context") or told["hookSpecificOutput"]["additionalContext"]
    )
    assert ("additional_context" in told) == (client == "cursor")
    with Memory(tmp_path / "m.db", encoder=False) as memory:
        assert str(memory.scope("me").timezone) == "America/Los_Angeles"
