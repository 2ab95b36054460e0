"""Commands about the database as a whole."""

from typing import Annotated

from typer import Argument, Option

from afterword.cli import output
from afterword.cli.options import Db, Json, ScopePath, open_memory, open_scope
from afterword.plain import plain


def stats(db: Db = None, scope: ScopePath = "", as_json: Json = False) -> None:
    """Count what a scope and its descendants hold."""
    with open_scope(db, scope) as opened:
        counts = plain(opened.stats())
    if as_json:
        output.as_json(counts)
        return
    rows = [
        (name, f"{value:,}" if isinstance(value, int) else value) for name, value in counts.items()
    ]
    output.table(("What", "Value"), rows, "")


def reindex(
    encoder: Annotated[
        str | None,
        Option(metavar="NAME", help="Change to this ONNX model, on Hugging Face or in a folder."),
    ] = None,
    pending: Annotated[
        bool, Option("--pending", help="Only encode what waits for the encoder.")
    ] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Rebuild the indexes from the stored text, or change the encoder."""
    with open_memory(db) as memory, output.progress_bars() as progress:
        encoded = memory.reindex(encoder, pending=pending, progress=progress)
    if as_json:
        output.as_json({"encoded": encoded})
    else:
        output.say(f"Encoded {output.counted(encoded, 'passage')}.")


def copy(
    source: Annotated[
        str, Argument(help="A SQLite file or a postgresql:// URL. It is left as it is.")
    ],
    target: Annotated[str, Argument(help="Another, which has none of the source's scopes.")],
    as_json: Json = False,
) -> None:
    """Copy everything to another database, without encoding again."""
    with open_memory(source) as memory, output.progress_bars() as progress:
        rows = memory.copy_to(target, progress=progress)
    if as_json:
        output.as_json({"rows": rows})
    else:
        output.say(f"Copied {output.counted(rows, 'row')}.")


def backup(
    file: Annotated[str, Argument(help="The new file.")], db: Db = None, as_json: Json = False
) -> None:
    """Take a consistent copy of a SQLite database, even while it is in use."""
    with open_memory(db) as memory:
        memory.backup(file)
    if as_json:
        output.as_json({"file": file})
    else:
        output.say(f"Wrote {file}.")
