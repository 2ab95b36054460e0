"""Commands that read and write files."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

from afterword import Imported, InvalidInputError
from afterword.base import paths
from afterword.cli import output
from afterword.cli.options import MaskSecrets, Place, Timezone
from afterword.cli.output import Output, counted

_MOST_SCOPES = 10


def import_files(
    place: Place,
    out: Output,
    file: Annotated[
        list[str], Argument(help="Files, folders or ZIP archives; - for standard input.")
    ],
    thread: Annotated[
        str | None, Option(help="The thread for messages that name none, if not the file's name.")
    ] = None,
    encoding: Annotated[str | None, Option(help="The text's encoding, such as cp1252.")] = None,
    date_order: Annotated[
        str | None, Option(metavar="dmy|mdy", help="How to read a date such as 03/04/2027.")
    ] = None,
    by_project: Annotated[
        bool, Option("--by-project", help="Put each Claude Code transcript in its project's scope.")
    ] = False,
    mask_secrets: MaskSecrets = False,
    timezone: Timezone = None,
) -> None:
    """Import chats, facts, notes and documents, or restore an export."""
    order: Any = date_order
    scope = place.open(create=True, encode=True, mask_secrets=mask_secrets, may_be_root=by_project)
    with output.progress_bars() as progress:
        imported = scope.import_file(
            [sys.stdin.buffer if one == "-" else one for one in file],
            thread=thread,
            encoding=encoding,
            date_order=order,
            timezone=timezone,
            by_project=by_project,
            progress=progress,
        )
    out.lines(imported, *_summary(imported, scope.labels))


def migrate(
    place: Place,
    out: Output,
    source: Annotated[
        list[str], Argument(help="LangGraph's SQLite file or postgresql:// URL. It is only read.")
    ],
    scope_by: Annotated[
        str | None,
        Option(metavar="KEY", help="Give each thread to the user in this key of its metadata."),
    ] = None,
    facts: Annotated[
        str | None,
        Option(metavar="NAMESPACE", help="Make facts of these items too, as in memories/{scope}."),
    ] = None,
) -> None:
    """Copy a LangGraph checkpointer's threads and a store's items, with dates and history."""
    from afterword.api.handles import handle_of
    from afterword.langchain import migrating, old_databases

    origins = [place.context.with_resource(old_databases.opened(one)) for one in source]
    scope = place.open(create=True, encode=True, may_be_root=bool(scope_by))
    with output.progress_bars() as progress:
        imported = migrating.move(handle_of(scope), origins, scope_by, facts, progress)
    out.lines(imported, *_summary(imported, scope.labels))


def _summary(imported: Imported, target: paths.Labels) -> Iterator[str]:
    yield f"Imported {counted(imported.messages, 'message')} and {counted(imported.facts, 'fact')}."
    yield from output.other_kinds(imported, "part")
    if imported.revised:
        yield f"Revised, since their id was known with other content: {imported.revised:,}."
    if imported.retired:
        yield f"Retired, since their file no longer has them: {imported.retired:,}."
    if set(imported.scopes) - {target}:
        names = ", ".join(map(output.path, imported.scopes[:_MOST_SCOPES]))
        more = ", …" * (len(imported.scopes) > _MOST_SCOPES)
        yield f"In {counted(len(imported.scopes), 'scope')}: {names}{more}"
    if imported.already_present:
        yield f"Already here: {imported.already_present:,}."
    for reason, count in imported.skipped.items():
        yield f"Left out {reason}: {count:,}."


def export(
    place: Place,
    out: Output,
    file: Annotated[str, Argument(help="The file to write; - for standard output.")] = "-",
    format: Annotated[
        str | None,
        Option(metavar="jsonl|markdown", help="By default jsonl, or markdown for a .md file."),
    ] = None,
) -> None:
    """Write a scope and those below it as JSON Lines, which `import` restores, or as Markdown."""
    chosen: Any = format
    if not file:
        raise InvalidInputError("The file's name is empty. Use - for standard output.")
    scope = place.open()
    if file == "-":
        output.use_utf8()
        scope.export(sys.stdout, format=chosen)
        return
    with output.progress_bars() as progress:
        records = scope.export(file, format=chosen, progress=progress)
    out.lines({"file": file, "records": records}, f"Wrote {counted(records, 'record')} to {file}.")
