"""Commands about the database as a whole."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from afterword import EncoderError, InvalidInputError, Problem, StorageError
from afterword.base import paths
from afterword.base.serialization import to_jsonable
from afterword.cli import output
from afterword.cli.options import Database, Place, exists, location, open_memory
from afterword.cli.output import Output, counted


def stats(place: Place, out: Output) -> None:
    """Count what a scope and those below it hold."""
    counts = to_jsonable(place.open().stats())
    rows = [(name, f"{one:,}" if isinstance(one, int) else one) for name, one in counts.items()]
    out.table(counts, ("What", "Value"), rows, "")


def reindex(
    database: Database,
    out: Output,
    encoder: Annotated[
        str | None,
        Option(metavar="NAME", help="Change to this ONNX model, on Hugging Face or in a folder."),
    ] = None,
    pending: Annotated[bool, Option("--pending", help="Only finish what still waits.")] = False,
) -> None:
    """Rebuild the search indexes from the stored text, or change the encoder."""
    with output.progress_bars() as progress:
        encoded = database.open_memory().reindex(encoder, pending=pending, progress=progress)
    done = f"Encoded {counted(encoded, 'passage')}. The indexes and profiles are up to date."
    out.lines({"encoded": encoded}, done)


def fetch_encoder(
    database: Database,
    out: Output,
    name: Annotated[
        str | None, Argument(help="The encoder. By default, the database's own or the usual one.")
    ] = None,
) -> None:
    """Download the encoder, the model that recall uses, so that no later use needs the network."""
    from afterword.api import administration

    # A machine is often prepared before its database is made.
    memory = database.open_memory() if name is None and exists(database.db) else None
    name, folder = administration.fetch_encoder(name, memory)
    out.lines({"encoder": name, "folder": str(folder)}, f"{name} works, and is in {folder}.")


def doctor(
    database: Database,
    out: Output,
    dry_run: Annotated[bool, Option("--dry-run", help="Only check, and repair nothing.")] = False,
    into: Annotated[
        str | None, Option(metavar="FILE", help="Save what can be read of a damaged file here.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 for a warning too.")] = False,
) -> None:
    """Check the database, and rebuild any index that does not match the stored memories.

    It also warns of a missing encoder, passages that wait for it, and failed jobs. The exit status
    is 1 if a problem remains.
    """
    from afterword.api import administration

    if into is not None and (dry_run or "://" in location(database.db) + into):
        raise InvalidInputError("--into is for a SQLite file, and does not go with --dry-run.")
    problems = [] if into is None else _salvage(database.db, into)
    with open_memory(into or database.db) as memory, output.progress_bars() as progress:
        found = memory.doctor(repair=not dry_run, progress=progress)
        problems += [one for one in found if not (into and one.repaired)]
        held = memory.scope().stats() if into else None
        if any(one.repaired for one in found):
            try:
                memory.reindex(pending=True, progress=progress)
            except EncoderError as error:
                output.notice(f"Warning: it is found by its words until it is encoded. {error}")
        is_sound = all(one.repaired for one in problems)
        # A database that stays damaged may not be readable enough to count in.
        concerns = administration.concerns(memory, thorough=True) if is_sound and not into else {}
    warnings = [Problem(scope=None, text=text) for text in concerns.values()]
    lines = [*map(_described, problems), *(f"Warning: {one.text}" for one in warnings)]
    if held:
        saved = "what could be read" if problems else "everything"
        lines.append(f"Saved {saved} in {into}, with {output.amount(held)}.")
    out.lines([*problems, *warnings], *lines or ["No problems."])
    if not is_sound or (strict and warnings):
        sys.exit(1)


def _described(problem: Problem) -> str:
    where = "" if problem.scope is None else f"In {paths.describe(problem.scope)}: "
    return f"{'Repaired. ' * problem.repaired}{where}{problem.text}"


def _salvage(db: str | None, into: str) -> list[Problem]:
    from afterword.api import administration

    if not (damaged := Path(location(db)).expanduser().absolute()).is_file():
        raise StorageError(f"There is no database at {damaged}.")
    if Path(into).expanduser().exists():
        raise InvalidInputError(f"{into} exists already. Name a new file.")
    try:
        with open_memory(into, create=True) as new:
            return administration.salvage(damaged, new)
    except BaseException:
        Path(into).expanduser().unlink(missing_ok=True)
        raise


def copy(
    out: Output,
    source: Annotated[str, Argument(help="The SQLite file or postgresql:// URL to copy from.")],
    target: Annotated[str, Argument(help="The one to copy to. It must have none of those scopes.")],
) -> None:
    """Copy everything to another database, without encoding again. The source keeps it too."""
    with open_memory(source) as memory, output.progress_bars() as progress:
        rows = memory.copy_to(target, progress=progress)
    out.lines({"rows": rows}, f"Copied {counted(rows, 'row')}.")


def backup(
    database: Database, out: Output, file: Annotated[str, Argument(help="The new file to write.")]
) -> None:
    """Take a consistent copy of a SQLite database, even while it is in use."""
    database.open_memory().backup(file)
    out.lines({"file": file}, f"Wrote {file}.")
