"""Commands that remove memories for good, or withhold them."""

import sys
from datetime import timedelta
from typing import Annotated

import typer
from typer import Argument, Option

from afterword import Forgotten, InvalidInputError, NotFoundError, Reference
from afterword.base import paths
from afterword.cli import output
from afterword.cli.options import Db, Json, ScopePath, named_scope, open_memory, open_scope


def _amount(facts: int, messages: int) -> str:
    return f"{output.counted(facts, 'fact')} and {output.counted(messages, 'message')}"


def _show(verb: str, gone: Forgotten, as_json: bool) -> None:
    if as_json:
        output.as_json(gone)
        return
    output.say(f"{verb} {_amount(gone.facts, gone.messages)}.")
    if gone.episodes or gone.instructions:
        versions = output.counted(gone.instructions, "version")
        output.say(
            f"Also {output.counted(gone.episodes, 'episode')} and {versions} of instructions."
        )
    for line in output.graph_data(gone):
        output.say(line)
    for source in gone.sources:
        output.say(f"A source remains: message {source.id} of the thread {source.thread}.")
    sources = {Reference(kind="message", id=one.id, thread=one.thread) for one in gone.sources}
    for one in (one for one in gone.remaining if one not in sources):
        output.say(f"The words remain in {_named(one)}.")
    for one in gone.withheld:
        output.say(f"No other thread will be shown {_named(one)}, which was a reply.")


def _named(one: Reference) -> str:
    if one.kind in ("summary", "state"):
        return f"the {one.kind} of the thread {one.id}"
    return f"{one.kind} {one.id}" + (f" of the thread {one.thread}" if one.thread else "")


def forget(
    ids: Annotated[
        list[str] | None,
        Argument(
            help="Ids of facts, messages, episodes or versions of instructions, or store keys."
        ),
    ] = None,
    thread: Annotated[str | None, Option(help="The thread that the messages are in.")] = None,
    sources: Annotated[
        bool, Option("--sources", help="Also the messages that the facts came from.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only name what would go, and what would remain.")
    ] = False,
    whole_thread: Annotated[
        str | None, Option(metavar="NAME", help="Delete this thread and all its messages.")
    ] = None,
    document: Annotated[
        str | None, Option(metavar="FILE", help="Delete all that was imported from this file.")
    ] = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Remove facts or messages, and what was learned from them."""
    if bool(ids) + (whole_thread is not None) + (document is not None) != 1:
        raise InvalidInputError(
            "Give either the ids to forget, or --whole-thread NAME, or --document FILE."
        )
    if dry_run and not ids:
        raise InvalidInputError("--dry-run is for ids. Nothing was changed.")
    with open_scope(db, scope) as opened:
        if whole_thread is not None:
            gone = opened.thread(whole_thread).delete()
        elif document is not None:
            gone = opened.delete_document(document)
        else:
            gone = opened.forget(*ids or (), thread=thread, sources=sources, dry_run=dry_run)
        from afterword.api import inspection

        again = inspection.revived(opened, gone.removed) if dry_run else []
    _show("Would forget" if dry_run else "Forgot", gone, as_json)
    if dry_run and not as_json:
        for one in gone.removed:
            output.say(f"Would go: {_named(one)}.")
        for one in gone.covered:
            output.say(f"Would have the words covered: {_named(one)}.")
        for text in again:
            output.say(f"Would hold again: {text}")


def erase(
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Remove a scope and its descendants from every table and index."""
    labels = paths.from_path(named_scope(scope, "the scope to erase"))
    with open_memory(db) as memory:
        if not memory.scopes(*labels):
            output.notice(f"Warning: nothing was stored under {paths.describe(labels)}.")
        opened = memory.scope(*labels)
        if not yes:
            held = opened.stats()
            what = f"{_amount(held.facts, held.messages)} under {paths.describe(opened.labels)}"
            if not sys.stdin.isatty():
                raise InvalidInputError(f"This would erase {what}. Add --yes to go ahead.")
            typer.confirm(f"Erase {what}, for good?", abort=True, err=True)
        _show("Erased", opened.erase(), as_json)


def prune(
    days: Annotated[int, Option(min=1, max=100_000, help="Keep the messages of this many days.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only count them.")] = False,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Remove old messages from a scope and its descendants, and keep the facts."""
    with open_scope(db, named_scope(scope, "the scope to prune")) as opened:
        gone = opened.prune(timedelta(days=days), dry_run=dry_run)
    _show("Would remove" if dry_run else "Removed", gone, as_json)


def scrub(db: Db = None, as_json: Json = False) -> None:
    """Clear a SQLite file's bytes of the removals whose scrub was deferred or has failed."""
    with open_memory(db) as memory:
        count = memory.scrub()
    if as_json:
        output.as_json({"removals": count})
    else:
        output.say(f"Cleared the traces of {output.counted(count, 'removal')}.")


Messages = Annotated[
    list[str] | None, Argument(help="Ids of messages. By default, the whole thread.")
]


def withhold(thread: str, ids: Messages = None, db: Db = None, scope: ScopePath = "") -> None:
    """Keep messages in their thread, and never bring them up in another."""
    with open_scope(db, scope) as opened:
        if not opened.thread(thread).messages(last=1):
            raise NotFoundError(
                f"There is no thread {thread!r} in {paths.describe(opened.labels)}."
            )
        opened.thread(thread).withhold(ids or None)
    output.say("Withheld. `afterword release` undoes that.")


def withheld(db: Db = None, scope: ScopePath = "", as_json: Json = False) -> None:
    """List what is withheld. `release` restores it, and `forget` removes it for good."""
    with open_scope(db, scope) as opened:
        messages, private = opened.withheld(), [one for one in opened.threads() if one.private]
    if as_json:
        output.as_json({"messages": messages, "private_threads": private})
        return
    rows = [(one.thread, one.id, str(one.at.date()), str(one.role), one.text) for one in messages]
    rows += [(one.name, "", "", "", "(a private thread)") for one in private]
    output.table(("Thread", "Id", "Date", "Role", "Text"), rows, "Nothing is withheld.")


def release(thread: str, ids: Messages = None, db: Db = None, scope: ScopePath = "") -> None:
    """Let withheld messages be brought up again."""
    with open_scope(db, scope) as opened:
        opened.thread(thread).release(ids or None)
    output.say("Released.")
