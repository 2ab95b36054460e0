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
from afterword.cli.options import Database, Db, DryRun, Yes, local_zone, location, open_memory
from afterword.cli.output import Output

PersonPath = Annotated[
    str,
    Option(
        "--scope",
        envvar="AFTERWORD_SCOPE",
        metavar="LABELS",
        help="Your own scope. Each project gets one below it.",
    ),
]
Folder = Annotated[str, Argument(help="Any folder of the repository.")]
_PERSON = "me"


def project_label(folder: str) -> str:
    """Return the label of a folder's project. Claude Code says in a variable what `.` means."""
    from afterword.base import projects

    named = (os.environ.get("CLAUDE_PROJECT_DIR") if folder == "." else None) or folder
    if not named or not Path(named).expanduser().is_dir():
        raise InvalidInputError(f"The project's folder {named!r} does not exist.")
    return projects.label_of(named)


def _project_path(scope: str, folder: str) -> str:
    return paths.to_path((*paths.from_path(scope), project_label(folder)))


def project(folder: Folder = ".", scope: PersonPath = _PERSON) -> None:
    """Print the scope that holds a repository's memories, for other commands' --scope."""
    output.say(_project_path(scope, folder))


def supplied(
    database: Database,
    out: Output,
    folder: Folder = ".",
    take_out: Annotated[str | None, Option(metavar="ID", help="Never supply this line.")] = None,
    scope: PersonPath = _PERSON,
) -> None:
    """Show the memories that a coding agent was given in its latest conversation, and why."""
    from afterword.agent import supplied as lines
    from afterword.api.handles import handle_of
    from afterword.coding import sessions

    path = _project_path(scope, folder)
    session = sessions.last_supplied(_lasting(location(database.db)), path)
    found = [("opening", one) for one in session.opening]
    found += [("prompt", one) for one in session.latest]
    root = handle_of(database.open_memory())
    if take_out is not None:
        named = {one["id"]: one for _, one in found if take_out and one["id"].startswith(take_out)}
        if len(named) != 1:
            raise InvalidInputError(
                f"{take_out!r} is not the id of one line that `afterword supplied` lists."
            )
        output.say(lines.take_out(root, *named.values()))
        return
    listed = [
        {"id": one["id"][:8], "for": when, "why": one["why"], "text": text}
        for when, one in found
        if (text := lines.words(root, one))
    ]
    rows = [(one["id"], one["for"], one["why"], one["text"][:300]) for one in listed]
    out.table(listed, ("Id", "For", "Why", "Line"), rows, f"Nothing was supplied in {path}.")


def setup(
    client: Annotated[str, Argument(help="claude-code, claude-desktop, codex, cursor or vscode.")],
    undo: Annotated[bool, Option("--undo", help="Take Afterword out again.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    budget: Annotated[
        int | None,
        Option(min=0, max=2_400, help="The most tokens of memories for a prompt. By default, 600."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="A chat model that learns facts from the chats.")
    ] = None,
    db: Db = None,
    scope: PersonPath = _PERSON,
) -> None:
    """Give a coding agent or another MCP client this memory, by adding it to its settings."""
    if not all(map(find_spec, ("tomlkit", "kingfisher_sdk", "mcp"))):
        raise MissingExtraError.of("coding", "Setting up a client")
    from afterword.coding import channel, clients, settings_files

    validation.one_of(client, clients.NAMES, "client")
    if not undo and re.search(r"://[^/@]*:[^/@]*@|\bpassword\s*=", location(db)):
        raise InvalidInputError(
            "The database's password would stand in the client's settings and in the list of "
            "processes. Put it in ~/.pgpass, and give the URL without it."
        )
    database = "" if undo else _lasting(location(db))
    options = ["--db", database, "--scope", output.path(paths.from_path(scope))]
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


def _lasting(database: str) -> str:
    """Name a database in a way that holds in any folder."""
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
