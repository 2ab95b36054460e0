"""Commands that connect a coding agent."""

import os
import re
import sys
from datetime import UTC
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from afterword import InvalidInputError, MissingExtraError
from afterword.base import paths, validation
from afterword.cli import output
from afterword.cli.options import Db, Json, local_zone, location, open_memory

PersonPath = Annotated[
    str,
    Option(
        "--scope",
        envvar="AFTERWORD_SCOPE",
        metavar="LABELS",
        help="Your own scope. Each project gets one below it.",
    ),
]
_PERSON = "me"


def project_label(folder: str) -> str:
    """Return the label of a folder's project. Claude Code says in a variable what `.` means."""
    from afterword.base import projects

    named = (os.environ.get("CLAUDE_PROJECT_DIR") if folder == "." else None) or folder
    if not named or not Path(named).expanduser().is_dir():
        raise InvalidInputError(f"The project's folder {named!r} does not exist.")
    return projects.label_of(named)


def project(
    folder: Annotated[str, Argument(help="Any folder of the repository.")] = ".",
    scope: PersonPath = _PERSON,
) -> None:
    """Print the scope of a repository, for other commands' --scope."""
    output.say(paths.to_path((*paths.from_path(scope), project_label(folder))))


def supplied(
    folder: Annotated[str, Argument(help="Any folder of the repository.")] = ".",
    take_out: Annotated[
        str | None, Option(metavar="ID", help="Never supply this line again.")
    ] = None,
    db: Db = None,
    scope: PersonPath = _PERSON,
    as_json: Json = False,
) -> None:
    """Show what a repository's latest conversation was supplied, and why."""
    from afterword.agent import supplied as lines
    from afterword.api.handles import handle_of
    from afterword.coding import sessions

    path = paths.to_path((*paths.from_path(scope), project_label(folder)))
    session = (
        sessions.last_supplied(_lasting(location(db), is_stored=False), path) or sessions.Session()
    )
    found = [
        (when, one)
        for when, some in (("opening", session.opening), ("prompt", session.latest))
        for one in some
    ]
    with open_memory(db) as memory:
        root = handle_of(memory)
        if take_out is not None:
            named = {
                one["id"]: one for _, one in found if take_out and one["id"].startswith(take_out)
            }
            if len(named) != 1:
                raise InvalidInputError(
                    f"{take_out!r} is not the id of one line that `afterword supplied` lists."
                )
            return output.say(lines.take_out(root, *named.values()))
        rows = [
            {"id": one["id"][:8], "for": when, "why": one["why"], "text": text}
            for when, one in found
            if (text := lines.words(root, one))
        ]
    if as_json:
        return output.as_json(rows)
    shown = ([*list(one.values())[:3], one["text"][:300]] for one in rows)
    return output.table(("Id", "For", "Why", "Line"), shown, f"Nothing was supplied in {path}.")


def setup(
    client: Annotated[str, Argument(help="claude-code, claude-desktop, codex, cursor or vscode.")],
    undo: Annotated[bool, Option("--undo", help="Take Afterword out again.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the changes.")] = False,
    budget: Annotated[
        int | None, Option(min=0, max=2_400, help="Tokens of memories for each prompt: 600.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="A chat model that learns facts from the chats.")
    ] = None,
    db: Db = None,
    scope: PersonPath = _PERSON,
) -> None:
    """Add Afterword to a client's settings: its MCP server and, where it has them, hooks."""
    if not all(map(find_spec, ("tomlkit", "kingfisher_sdk", "mcp"))):
        raise MissingExtraError.of("coding", "Setting up a client")
    from afterword.coding import channel, clients, settings_files

    validation.one_of(client, clients.NAMES, "client")
    database = "" if undo else _lasting(location(db))
    options = ["--db", database, "--scope", paths.to_path(paths.from_path(scope)) or "/"]
    options += ["--model", model] if model else []
    for_hooks = [] if budget is None else ["--budget", str(budget)]
    files = clients.entries(
        client, options, for_hooks, clients.variables_for(model) if model else ()
    )
    plan = settings_files.removing if undo else settings_files.adding
    changes = [change for pair in files.items() if (change := plan(*pair)).lines]
    for change in changes:
        output.say("\n".join([str(change.path), *change.lines]))
    if not changes:
        return output.say(f"Nothing to change: {client} is {'not ' * undo}set up.")
    if dry_run:
        return output.say("Nothing was changed.")
    if not yes:
        if not sys.stdin.isatty():
            raise InvalidInputError("Nothing was changed. Add --yes to make these changes.")
        typer.confirm("Make these changes?", abort=True)
    if not undo:
        _prepare(database, scope, model)
    # The client may have written to its files meanwhile, so they are read again.
    for change in [plan(*pair) for pair in files.items()]:
        if change.lines:
            change.apply()
    if undo:
        channel.stop_helpers()
        return output.say(f"Afterword is taken out of {client}. Your memories stay.")
    if client == "codex":
        output.say("Codex runs new hooks only once you have trusted them, under /hooks.")
    return output.say(f"Done. Restart {client}. `afterword setup {client} --undo` takes this back.")


def _lasting(database: str, *, is_stored: bool = True) -> str:
    """Name a database in a way that holds in any folder, and is fit to stand in a settings file."""
    if is_stored and re.search(r"://[^/@]*:[^/@]*@|\bpassword\s*=", database):
        raise InvalidInputError(
            "The database's password would stand in the client's settings and in the list of "
            "processes. Put it in ~/.pgpass, and give the URL without it."
        )
    if database in ("", ":memory:"):
        raise InvalidInputError("Give a database that lasts: a file or a postgresql:// URL.")
    return database if "://" in database else str(Path(database).expanduser().absolute())


def _prepare(database: str, scope: str, model: str | None) -> None:
    """Do now whatever would make the first hook slow, or fail where nobody is looking."""
    from afterword.api import administration
    from afterword.base import masking

    output.notice("Loading the encoder and the detector of secrets…")
    with open_memory(database, create=True, encode=True, model=model) as memory:
        if model:
            administration.load_model(memory)
        person = memory.scope(*paths.from_path(scope))
        if person.timezone is UTC:
            memory.scope(*person.labels, timezone=local_zone())
        person.recall("What should I know?")
    masking.masked("This compiles the detector's rules.")
