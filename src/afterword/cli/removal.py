"""Commands that remove memories for good, or withhold them."""

import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated

import typer
from typer import Argument, Option

from afterword import Forgotten, InvalidInputError, Reference
from afterword.base import paths
from afterword.cli import output
from afterword.cli.options import Database, DryRun, Place, ThreadName, Yes, thread_with_messages
from afterword.cli.output import Output, counted

Messages = Annotated[
    list[str] | None, Argument(help="Ids of messages. By default, the whole thread.")
]


def _summary(verb: str, gone: Forgotten) -> Iterator[str]:
    yield f"{verb} {output.amount(gone)}."
    yield from output.other_kinds(gone, "version")
    for source in gone.sources:
        yield f"A source remains: message {source.id} of the thread {source.thread}."
    sources = {Reference(kind="message", id=one.id, thread=one.thread) for one in gone.sources}
    for one in gone.remaining:
        if one not in sources:
            yield f"The words remain in {_named(one)}."
    for one in gone.withheld:
        yield f"No other thread will be shown {_named(one)}, which was a reply."


def _named(one: Reference) -> str:
    if one.kind in ("summary", "state"):
        return f"the {one.kind} of the thread {one.id}"
    return f"{one.kind} {one.id}" + (f" of the thread {one.thread}" if one.thread else "")


def forget(
    place: Place,
    out: Output,
    ids: Annotated[
        list[str] | None,
        Argument(help="Ids of facts, messages, episodes, versions of instructions or store items."),
    ] = None,
    thread: Annotated[str | None, Option(help="The thread that the messages are in.")] = None,
    sources: Annotated[bool, Option("--sources", help="Also the facts' source messages.")] = False,
    dry_run: DryRun = False,
    whole_thread: Annotated[
        str | None, Option(metavar="NAME", help="Delete this thread and all its messages.")
    ] = None,
    document: Annotated[
        str | None, Option(metavar="FILE", help="Delete all that was imported from this file.")
    ] = None,
) -> None:
    """Remove memories for good, or delete a thread or a document, with what was learned from them.

    Importing a deleted thread or document again brings it back. What is forgotten by id stays out.
    """

    if bool(ids) + (whole_thread is not None) + (document is not None) != 1:
        raise InvalidInputError(
            "Give either the ids to forget, or --whole-thread NAME, or --document FILE."
        )
    if dry_run and not ids:
        raise InvalidInputError("--dry-run is for ids. Nothing was changed.")
    scope = place.open()
    if whole_thread is not None:
        gone = scope.thread(whole_thread).delete()
    elif document is not None:
        gone = scope.delete_document(document)
    else:
        gone = scope.forget(*ids or (), thread=thread, sources=sources, dry_run=dry_run)
    lines = list(_summary("Would forget" if dry_run else "Forgot" if ids else "Deleted", gone))
    if dry_run:
        lines += [f"Would go: {_named(one)}." for one in gone.removed]
        lines += [f"Would have the words covered: {_named(one)}." for one in gone.covered]
        lines += [f"Would hold again: {text}" for text in gone.revived]
    out.lines(gone, *lines)


def erase(place: Place, out: Output, yes: Yes = False) -> None:
    """Remove a scope and those below it for good, with all that they hold. It asks first."""
    place.require_scope("the scope to erase")
    labels, memory = place.labels, place.open_memory()
    if not memory.scopes(*labels):
        output.notice(f"Warning: nothing was stored under {paths.describe(labels)}.")
    scope = memory.scope(*labels)
    if not yes:
        what = f"{output.amount(scope.stats())} under {paths.describe(labels)}"
        if not sys.stdin.isatty():
            raise InvalidInputError(f"This would erase {what}. Add --yes to go ahead.")
        typer.confirm(f"Erase {what}, for good?", abort=True, err=True)
    gone = scope.erase()
    out.lines(gone, *_summary("Erased", gone))


def prune(
    place: Place,
    out: Output,
    days: Annotated[int, Option(min=1, max=100_000, help="Keep the messages of this many days.")],
    dry_run: DryRun = False,
) -> None:
    """Remove old messages from a scope and those below it, and keep the facts."""
    place.require_scope("the scope to prune")
    gone = place.open().prune(timedelta(days=days), dry_run=dry_run)
    out.lines(gone, *_summary("Would remove" if dry_run else "Removed", gone))


def scrub(database: Database, out: Output) -> None:
    """Rewrite a SQLite file, if traces of removed memories are still in its bytes."""
    count = database.open_memory().scrub()
    out.lines({"removals": count}, f"Cleared the traces of {counted(count, 'removal')}.")


def withhold(place: Place, thread: ThreadName, ids: Messages = None) -> None:
    """Keep messages in their thread, and never bring them up in another."""
    thread_with_messages(place.open(), thread).withhold(ids or None)
    output.say("Withheld. `afterword release` undoes that.")


def withheld(place: Place, out: Output) -> None:
    """List the withheld messages and the private threads."""
    scope = place.open()
    messages, private = scope.withheld(), [one for one in scope.threads() if one.private]
    rows = [(one.thread, one.id, str(one.at.date()), str(one.role), one.text) for one in messages]
    rows += [(one.name, "", "", "", "(a private thread)") for one in private]
    both = {"messages": messages, "private_threads": private}
    out.table(both, ("Thread", "Id", "Date", "Role", "Text"), rows, "Nothing is withheld.")


def release(place: Place, thread: ThreadName, ids: Messages = None) -> None:
    """Let withheld messages be brought up in other threads again."""
    place.open().thread(thread).release(ids or None)
    output.say("Released.")
