import json
import os
import subprocess
import sys

import pytest
from helpers import ROOT, finish, start_python

CHAT = str(ROOT / "examples" / "chat.jsonl")


def afterword(*arguments, status=0, **options):
    done = subprocess.run(
        [sys.executable, "-m", "afterword", *arguments], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout if status == 0 else done.stderr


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


def test_copy_and_backup(location, tmp_path):
    first, second = str(tmp_path / "first.db"), str(tmp_path / "second.db")
    afterword("remember", "Prefers window seats", "--db", first)
    afterword("backup", second, "--db", first)
    assert as_json("copy", second, location)["rows"] > 0
    assert afterword("export", "--db", location) == afterword("export", "--db", first)


def test_the_default_database_is_in_the_data_folder(tmp_path):
    environment = {**os.environ, "HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    del environment["AFTERWORD_DB"]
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
