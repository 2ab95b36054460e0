"""Writes docs/reference/cli.md from the commands' own help. `make docs` runs it."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from afterword.cli import app

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "cli.md"

_INTRODUCTION = """\
# Command line

`make docs` writes this page from the commands' help, which `afterword COMMAND --help` prints too.
In a clone:

```sh
afterword import examples/chat.jsonl --scope acme/al --timezone Europe/Berlin
afterword remember "Lives in Berlin" --key home --scope acme/al
afterword recall "Where am I staying in Portugal?" --scope acme/al --explain
afterword context lisbon --scope acme/al --budget 500
afterword list threads --scope acme/al --json
afterword forget --whole-thread work --scope acme/al
afterword export al.jsonl --scope acme/al
afterword erase --scope acme/al --yes
```

Most commands take these options, after the command's name:

- `--db`: A SQLite file or a PostgreSQL URL. By default `AFTERWORD_DB`, or else
  `afterword/memory.db` in your data folder (`~/.local/share` on Linux).
- `--scope`: Labels joined by `/`. Write a `/` inside a label as `%2F`. By default
  `AFTERWORD_SCOPE`, or else the root.
- `--json`: Print JSON.

Every scope reads the root, so once a database has other scopes, a command adds to the root only if
you name it as `--scope /`. `erase` and `prune` always need a scope.

Times are ISO 8601. The exit status is 1 for an error, and 2 for wrong usage."""
_SHARED = {"--db", "--scope", "--json"}


def render() -> str:
    """Return the whole page."""
    panels: dict[str, list[str]] = defaultdict(list)
    for name, command in typer.main.get_command(app).commands.items():
        panels[command.rich_help_panel] += _entries(name, command)
    sections = [f"## {title}\n\n" + "\n\n".join(blocks) for title, blocks in panels.items()]
    return "\n\n".join([_INTRODUCTION, *sections]) + "\n"


def _entries(name: str, command: Any) -> Iterator[str]:
    """Yield the blocks of Markdown for one command, or for each command of a group."""
    if hasattr(command, "commands"):
        for own_name, one in command.commands.items():
            yield from _entries(f"{name} {own_name}", one)
        return
    shown = [one for one in command.params if not one.hidden and not _SHARED & {*one.opts}]
    yield f"### {name}"
    yield " ".join(command.help.split())
    if shown:
        yield "\n".join(f"- {_spelling(one)}: {_meaning(name, one)}" for one in shown)


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "option":
        return ", ".join(f"`{one}`" for one in (*parameter.opts, *parameter.secondary_opts))
    name = (parameter.metavar or parameter.name).upper() + "…" * (parameter.nargs == -1)
    return f"`{name}`" if parameter.required else f"`[{name}]`"


def _meaning(command: str, parameter: Any) -> str:
    if not parameter.help:
        raise ValueError(f"`{parameter.name}` of the command `{command}` has no help.")
    words = [" ".join(parameter.help.split())]
    if get_origin(annotation := parameter.type_descriptor.annotation) is Literal:
        words.append(f"One of {', '.join(f'`{one}`' for one in get_args(annotation))}.")
    default = parameter.envvar or parameter.default
    if default and parameter.show_default and not isinstance(default, bool):
        words.append(f"By default `{getattr(default, 'value', default)}`.")
    return " ".join(words)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
