"""Commands that show the profile, and change what is in it."""

from typing import Annotated

from typer import Argument, Option

from afterword import ProfileEntry
from afterword.base import paths
from afterword.cli import output
from afterword.cli.options import Db, Json, ScopePath, open_scope

EntryId = Annotated[str, Argument(metavar="ID", help="The entry's id, from `afterword profile`.")]


def profile(
    request: Annotated[
        str | None, Argument(help="Show only what a prompt would have for this.")
    ] = None,
    budget: Annotated[int | None, Option(help="The most tokens that it may take.")] = None,
    prompt: Annotated[
        bool, Option("--prompt", help="Print the text for a model's prompt.")
    ] = False,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Show what is known about the user."""
    with open_scope(db, scope, encode=True) as opened:
        found = opened.profile(request, budget=budget)
        empty = f"Nothing is known about the user in {paths.describe(opened.labels)}."
    if as_json:
        output.as_json(list(found))
    elif prompt:
        output.say(str(found))
    else:
        output.table(("Id", "Date", "Topic", "Source", "Entry"), map(_row, found), empty)


def _row(entry: ProfileEntry) -> tuple[object, ...]:
    source = "a fact" if entry.kind == "fact" or not entry.source else entry.source.thread
    text = f"{entry.speaker}: {entry.text}" if entry.speaker else entry.text
    text += "".join(f"\nbefore: {one.text}" for one in entry.history)
    topic = entry.topic + " (always sent)" * entry.always_sent + " (sensitive)" * entry.sensitive
    return entry.id, entry.at.date(), topic, source, text + output.remarks(entry)


def dismiss(id: EntryId, db: Db = None, scope: ScopePath = "", as_json: Json = False) -> None:
    """Take an entry out of the profile. Its message stays, and a fact is retired."""
    with open_scope(db, scope) as opened:
        opened.dismiss(id)
    if as_json:
        output.as_json({"dismissed": id})
    else:
        output.say(f"Dismissed {id}.")


def promote(
    id: EntryId,
    text: Annotated[
        str | None, Argument(help="The fact's wording. By default, the entry's.")
    ] = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Turn a statement of the profile into a fact."""
    with open_scope(db, scope, encode=True) as opened:
        fact = opened.promote(id, text)
    if as_json:
        output.as_json(fact)
    else:
        output.say(f"Remembered as {fact.id}: {output.described(fact)}")
