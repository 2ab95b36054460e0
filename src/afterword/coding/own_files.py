"""Reads the instruction files and notes that a client gives its model by itself."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

_MOST_CHARACTERS = 200_000
_IN_EACH_FOLDER = {
    "claude-code": ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md"),
    "codex": ("AGENTS.md", "AGENTS.override.md"),
    "cursor": ("AGENTS.md", ".cursorrules"),
}


def text(client: str, folder: str, transcript: object, homes: Mapping[str, str | None]) -> str:
    texts = []
    for file in _files(client, Path(folder), transcript, homes):
        # Most do not exist, and one that cannot be read only means that a line is said twice.
        with suppress(OSError), file.open(encoding="utf-8", errors="replace") as stream:
            texts.append(stream.read(_MOST_CHARACTERS))
    return "\n".join(texts)


def _files(
    client: str, folder: Path, transcript: object, homes: Mapping[str, str | None]
) -> Iterator[Path]:
    yield from (one / name for one in (folder, *folder.parents) for name in _IN_EACH_FOLDER[client])
    if client == "claude-code":
        yield Path(homes.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "CLAUDE.md")
        yield from folder.glob(".claude/rules/**/*.md")
        if isinstance(transcript, str):
            yield from (folder / Path(transcript).expanduser()).parent.glob("memory/*.md")
    elif client == "codex":
        yield Path(homes.get("CODEX_HOME") or Path.home() / ".codex", "AGENTS.md")
    else:
        yield from folder.glob(".cursor/rules/**/*.mdc")
