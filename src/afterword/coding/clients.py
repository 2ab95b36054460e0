"""Where each client keeps its settings, and what Afterword adds to them."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from afterword.coding import dialects, hook

IS_WINDOWS = sys.platform == "win32"
NAMES = ("claude-code", "claude-desktop", "codex", "cursor", "vscode")
_PYTHON_FLAGS = ["-P", "-m"]
_SERVER = [*_PYTHON_FLAGS, "afterword", "mcp"]
# The client ends a hook after this many seconds more than the hook itself waits.
_GRACE_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Entry:
    """One addition to a settings file: a hook for an event, or the server under its name."""

    section: str
    name: str
    value: dict[str, Any]
    # Cursor lists its hooks by themselves, and the other clients in groups.
    is_grouped: bool = True

    @property
    def is_hook(self) -> bool:
        return self.section == "hooks"


def is_own_hook(value: object) -> bool:
    return isinstance(value, dict) and hook.MODULE in f"{value.get('command')} {value.get('args')}"


def is_own_server(value: object) -> bool:
    arguments = value.get("args") if isinstance(value, dict) else None
    return isinstance(arguments, list) and list(arguments)[: len(_SERVER)] == _SERVER


def entries(
    client: str, options: list[str], hook_options: list[str], variables: Sequence[str] = ()
) -> dict[Path, list[Entry]]:
    """Return what belongs in each of a client's files. `options` name the database and scope.

    `variables` are those that the server needs for a chat model.
    """

    def hooks() -> list[Entry]:
        named = [] if client == "claude-code" else ["--client", client]
        command = _command(client, [*_PYTHON_FLAGS, hook.MODULE, *options, *hook_options, *named])
        found = []
        for event, name in dialects.EVENTS[client].items():
            value = {**command, "timeout": dialects.PATIENCE[name] + _GRACE_SECONDS}
            found.append(Entry("hooks", event, value, is_grouped=client != "cursor"))
        return found

    def server(section: str, project: str | None, **more: Any) -> list[Entry]:
        arguments = [*_SERVER, *options, *(["--project", project] if project else [])]
        return [Entry(section, "afterword", {**more, "command": sys.executable, "args": arguments})]

    home = Path.home()
    if client == "claude-code":
        moved = os.environ.get("CLAUDE_CONFIG_DIR")
        return {
            Path(moved or home / ".claude", "settings.json"): hooks(),
            Path(moved or home, ".claude.json"): server("mcpServers", ".", type="stdio"),
        }
    if client == "codex":
        folder = Path(os.environ.get("CODEX_HOME") or home / ".codex")
        # Codex passes a server only the variables that are listed.
        passed = {"env_vars": list(variables)} if variables else {}
        mcp = server("mcp_servers", ".", startup_timeout_sec=30, **passed)
        return {folder / "hooks.json": hooks(), folder / "config.toml": mcp}
    if client == "cursor":
        mcp = server("mcpServers", "${workspaceFolder}", type="stdio")
        return {home / ".cursor" / "hooks.json": hooks(), home / ".cursor" / "mcp.json": mcp}
    if client == "vscode":
        file = _application_folder("Code") / "User" / "mcp.json"
        return {file: server("servers", "${workspaceFolder}", type="stdio")}
    # Installed as a Windows package, Claude Desktop reads its settings from the package's folder.
    packages = Path(os.environ.get("LOCALAPPDATA") or home, "Packages")
    packaged = sorted(packages.glob("Claude_*/LocalCache/Roaming/Claude"))
    folder = packaged[0] if packaged else _application_folder("Claude")
    return {folder / "claude_desktop_config.json": server("mcpServers", None)}


def _command(client: str, arguments: list[str]) -> dict[str, Any]:
    python = Path(sys.executable).as_posix()
    kind = {} if client == "cursor" else {"type": "command"}
    if not IS_WINDOWS:
        return {**kind, "command": shlex.join([python, *arguments])}
    # There the shell may be PowerShell. Claude Code can do without one.
    if client == "claude-code":
        return {**kind, "command": python, "args": arguments}
    quoted = (one.replace("'", "''") for one in (python, *arguments))
    return {**kind, "command": " ".join(["&", *(f"'{one}'" for one in quoted)])}


def variables_for(model: str) -> list[str]:
    """Name the variables from which a model's library takes its key, endpoint and proxy."""
    provider = model.partition(":")[0].upper().split("_")[0]
    usual = [f"{provider}_{one}" for one in ("API_KEY", "BASE_URL", "HOST")]
    present = [one for one in os.environ if one.startswith(f"{provider}_")]
    return sorted({*usual, *present, "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE"})


def _application_folder(name: str) -> Path:
    # These applications ignore XDG_CONFIG_HOME on macOS, where platformdirs follows it.
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support" / name
    return user_config_path(name, appauthor=False, roaming=True)
