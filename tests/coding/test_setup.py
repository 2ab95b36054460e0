import json
import sys
import tomllib

import pytest
from typer.testing import CliRunner

from afterword import InvalidInputError
from afterword.cli import app, coding

FILES = {
    "claude-code": (".claude.json", "mcpServers"),
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".config/Code/User/mcp.json", "servers"),
}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The paths are those of Linux.")


@pytest.fixture(autouse=True)
def no_warm_up(monkeypatch):
    monkeypatch.setattr(coding, "_prepare", lambda *_: None)


def set_up(*arguments):
    return CliRunner().invoke(app, ["setup", *arguments], catch_exceptions=False).output


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    return path


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("client", FILES)
def test_a_client_is_set_up_and_then_is_as_it_was(home, client, exists):
    path, section = home / FILES[client][0], FILES[client][1]
    load = tomllib.loads if client == "codex" else json.loads
    before = f'\ufeff{{"é": 1,\r\n\t"{section}": {{"other": {{"command": "x"}}}}}}'
    if client == "codex":
        before = '# Mine.\n"é" = 1\n\n[mcp_servers.other]\ncommand = "x"\n'
    if exists:
        write(path, before).chmod(0o640)
    assert f"+ {section}.afterword" in set_up(client, "--dry-run")
    assert path.exists() == exists
    set_up(client, "--yes", "--db", "my memory.db")
    servers = load(path.read_text("utf-8-sig"))[section]
    assert list(servers) == ["other"] * exists + ["afterword"]
    assert servers["afterword"]["args"][5].endswith("/my memory.db")
    assert "Nothing to change" in set_up(client, "--yes", "--db", "my memory.db")
    set_up(client, "--undo", "--yes")
    if exists:
        assert (path.read_bytes().decode(), path.stat().st_mode & 0o777) == (before, 0o640)
    else:
        assert not path.exists()


def test_undo_keeps_later_changes_and_brings_back_a_replaced_server(home):
    own = {"hooks": [{"type": "command", "command": "say done"}]}
    server = {"command": "afterword", "env": {"KEY": "hidden"}}
    write(real := home / "dotfiles.json", json.dumps({"hooks": {"Stop": [own]}}))
    (settings := home / ".claude" / "settings.json").parent.mkdir()
    settings.symlink_to(real)
    state = write(home / ".claude.json", json.dumps({"mcpServers": {"afterword": server}}))
    assert "hidden" not in set_up("claude-code", "--yes")
    set_up("claude-code", "--yes", "--budget", "300")
    changed = json.loads(real.read_text())
    assert len(changed["hooks"]["Stop"]) == 2
    changed["hooks"]["PreCompact"][0]["hooks"] += own["hooks"]
    write(real, json.dumps({**changed, "model": "x"}))
    set_up("claude-code", "--undo", "--yes")
    assert settings.is_symlink()
    assert json.loads(real.read_text()) == {
        "hooks": {"Stop": [own], "PreCompact": [own]},
        "model": "x",
    }
    assert json.loads(state.read_text()) == {"mcpServers": {"afterword": server}}


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("{ // mine\n}", ["--yes"], r"(?s)without comments.*by hand.*mcpServers.afterword"),
        ('{"mcpServers": []}', ["--yes"], "no place for"),
        ("{}", [], "Add --yes"),
        ("{}", ["--yes", "--db", "postgresql://al:pw@localhost/db"], "pgpass"),
    ],
)
def test_a_refusal_changes_no_file(home, content, options, cause):
    state = write(home / ".claude.json", content)
    with pytest.raises(InvalidInputError, match=cause):
        set_up("claude-code", *options)
    assert state.read_text() == content and not (home / ".claude").exists()


def test_cursors_hooks_come_and_go_beside_others_and_codex_is_given_the_models_key(home):
    file = write(home / ".cursor/hooks.json", before := '{"hooks": {"stop": [{"command": "x"}]}}')
    set_up("cursor", "--yes")
    hooks = json.loads(file.read_text())
    assert (
        hooks["version"] == 1 and [one.get("type") for one in hooks["hooks"]["stop"]] == [None] * 2
    )
    set_up("cursor", "--undo", "--yes")
    assert file.read_text() == before
    set_up("codex", "--yes", "--model", "openai:any")
    server = tomllib.loads((home / ".codex/config.toml").read_text())["mcp_servers"]["afterword"]
    assert {"OPENAI_API_KEY", "OPENAI_BASE_URL"} <= set(server["env_vars"])
