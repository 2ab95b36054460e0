"""Commands that read and write files."""

import sys
from contextlib import ExitStack
from typing import Annotated, Any

from typer import Argument, Option

from afterword import Imported, InvalidInputError
from afterword.base import paths
from afterword.cli import output
from afterword.cli.options import Db, Json, MaskSecrets, ScopePath, Timezone, open_scope

_MOST_SCOPES = 10


def import_files(
    file: Annotated[
        list[str], Argument(help="JSON, CSV, Markdown, a folder or a ZIP; - for standard input.")
    ],
    thread: Annotated[
        str | None, Option(help="For messages that name no thread. By default, the file's name.")
    ] = None,
    encoding: Annotated[
        str | None, Option(help="If it is not UTF-8 or UTF-16: cp1252, say.")
    ] = None,
    date_order: Annotated[
        str | None, Option(metavar="dmy|mdy", help="How to read a date such as 03/04/2027.")
    ] = None,
    by_project: Annotated[
        bool, Option("--by-project", help="Put each Claude Code transcript in its project's scope.")
    ] = False,
    mask_secrets: MaskSecrets = False,
    timezone: Timezone = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Import chats, facts and notes, also from ChatGPT, Claude, Claude Code, mem0 or an export."""
    order: Any = date_order
    scope = scope or ("/" if by_project else "")
    with (
        open_scope(db, scope, create=True, encode=True, mask_secrets=mask_secrets) as opened,
        output.progress_bars() as progress,
    ):
        imported = opened.import_file(
            [sys.stdin.buffer if one == "-" else one for one in file],
            thread=thread,
            encoding=encoding,
            date_order=order,
            timezone=timezone,
            by_project=by_project,
            progress=progress,
        )
    if as_json:
        output.as_json(imported)
    else:
        output.say(_summary(imported, opened.labels))


def migrate(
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
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Copy a LangGraph checkpointer's threads and a store's items, with dates and history."""
    from afterword.api.handles import handle_of
    from afterword.langchain import migrating, old_databases

    with ExitStack() as stack:
        origins = [stack.enter_context(old_databases.opened(one)) for one in source]
        scope = scope or ("/" if scope_by else "")
        opened = stack.enter_context(open_scope(db, scope, create=True, encode=True))
        with output.progress_bars() as progress:
            imported = migrating.move(handle_of(opened), origins, scope_by, facts, progress)
    if as_json:
        output.as_json(imported)
    else:
        output.say(_summary(imported, opened.labels))


def _summary(imported: Imported, target: tuple[str, ...]) -> str:
    messages = output.counted(imported.messages, "message")
    lines = [f"Imported {messages} and {output.counted(imported.facts, 'fact')}."]
    if imported.episodes or imported.instructions:
        parts = output.counted(imported.instructions, "part")
        lines.append(
            f"Also {output.counted(imported.episodes, 'episode')} and {parts} of instructions."
        )
    lines += output.graph_data(imported)
    if imported.revised:
        lines.append(f"Revised, since their id was known with other content: {imported.revised:,}.")
    if imported.retired:
        lines.append(f"Retired, since their file no longer has them: {imported.retired:,}.")
    if set(imported.scopes) - {target}:
        names = [paths.to_path(one) or "/" for one in imported.scopes[:_MOST_SCOPES]]
        more = ", …" * (len(imported.scopes) > _MOST_SCOPES)
        lines.append(
            f"In {output.counted(len(imported.scopes), 'scope')}: {', '.join(names)}{more}"
        )
    if imported.already_present:
        lines.append(f"Already here: {imported.already_present:,}.")
    lines += [f"Left out {reason}: {count:,}." for reason, count in imported.skipped.items()]
    return "\n".join(lines)


def export(
    file: Annotated[str, Argument(help="The file to write; - for standard output.")] = "-",
    format: Annotated[
        str | None,
        Option(metavar="jsonl|markdown", help="By default jsonl, or markdown for a .md file."),
    ] = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Write a scope and its descendants as JSON Lines, which `import` restores, or Markdown."""
    chosen: Any = format
    if not file:
        raise InvalidInputError("The file's name is empty. Use - for standard output.")
    with open_scope(db, scope) as opened:
        if file == "-":
            output.use_utf8()
            opened.export(sys.stdout, format=chosen)
            return
        with output.progress_bars() as progress:
            records = opened.export(file, format=chosen, progress=progress)
    if as_json:
        output.as_json({"file": file, "records": records})
    else:
        output.say(f"Wrote {output.counted(records, 'record')} to {file}.")
