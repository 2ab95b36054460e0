"""Commands that keep and change facts, and the profile that shows them."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Option

from afterword import Fact, FactVersion, ProfileEntry, Reference
from afterword.base import paths
from afterword.cli import output
from afterword.cli.options import (
    Db,
    Json,
    ScopePath,
    Timezone,
    json_option,
    open_scope,
)

Id = Annotated[str, Argument(help="The fact's id.")]
Key = Annotated[str | None, Option(help="It replaces earlier facts with this key.")]
ValidFrom = Annotated[str | None, Option(metavar="TIME", help="When it begins to hold.")]
ValidUntil = Annotated[
    str | None, Option(metavar="TIME", help="The first moment that it no longer holds.")
]
Metadata = Annotated[str | None, Option(metavar="JSON", help="An object to keep with it.")]
EntryId = Annotated[str, Argument(metavar="ID", help="The entry's id, from `afterword profile`.")]


def _show(verb: str, fact: Fact, as_json: bool) -> None:
    if as_json:
        output.as_json(fact)
    else:
        output.say(f"{verb} {fact.id}: {output.described(fact)}")


def remember(
    text: Annotated[str, Argument(help="The fact.")],
    at: Annotated[str | None, Option(metavar="TIME", help="When it was said, in ISO 8601.")] = None,
    key: Key = None,
    replaces: Annotated[str | None, Option(metavar="ID", help="The fact that it replaces.")] = None,
    valid_from: ValidFrom = None,
    valid_until: ValidUntil = None,
    read_dates: Annotated[bool, Option(help="Read when it holds from its words.")] = True,
    pin: Annotated[bool, Option("--pin", help="Put it in every prompt.")] = False,
    metadata: Metadata = None,
    timezone: Timezone = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Keep a fact."""
    extra = json_option(metadata, "--metadata")
    with open_scope(db, scope, create=True, encode=True, timezone=timezone) as opened:
        fact = opened.remember(
            text,
            at=at,
            key=key,
            replaces=replaces,
            valid_from=valid_from,
            valid_until=valid_until,
            read_dates=read_dates,
            pinned=pin,
            metadata=extra,
        )
        rivals = {one.id for one in opened.history(fact)} if key or replaces else set()
        replaced = [one for one in map(opened.fact, rivals) if one.replaced_by == fact.id]
    _show("Remembered", fact, as_json)
    for one in replaced:
        output.notice(f"It replaces {one.id}: {one.text}")


def show_versions(versions: Sequence[FactVersion], as_json: bool, empty: str) -> None:
    def row(one: FactVersion) -> tuple[object, ...]:
        cited = [
            f"from {source.thread}, message {source.id}"
            + (f': "{source.quote}"' if source.quote else "")
            for source in one.sources
        ]
        action = f"{one.action} {one.undoes or ''}".strip()
        return (
            one.id,
            one.version,
            one.at,
            f"{action}\nby {one.by}",
            "\n".join([output.described(one), *cited]),
        )

    if as_json:
        output.as_json(versions)
    else:
        output.table(("Id", "Version", "When", "Change", "Fact"), map(row, versions), empty)


def history(id: Id, db: Db = None, scope: ScopePath = "", as_json: Json = False) -> None:
    """Show every version of a fact, and of those that it replaced or that replaced it."""
    with open_scope(db, scope) as opened:
        show_versions(opened.history(id), as_json, "It has no versions that this scope can see.")


def edit(
    id: Id,
    text: Annotated[str | None, Argument(help="Its new words.")] = None,
    key: Key = None,
    valid_from: ValidFrom = None,
    valid_until: ValidUntil = None,
    pin: Annotated[
        bool | None, Option("--pin/--unpin", help="Whether it is in every prompt.")
    ] = None,
    metadata: Metadata = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Correct a fact. An empty value, as in --valid-until '', clears it."""
    clearable = {"key": key, "valid_from": valid_from, "valid_until": valid_until}
    edits: dict[str, Any] = {
        name: value or None for name, value in clearable.items() if value is not None
    }
    edits |= {name: value for name, value in (("text", text), ("pinned", pin)) if value is not None}
    if metadata is not None:
        edits["metadata"] = json_option(metadata or None, "--metadata")
    with open_scope(db, scope, encode=text is not None) as opened:
        _show("Edited", opened.edit(id, **edits), as_json)


def retire(id: Id, db: Db = None, scope: ScopePath = "", as_json: Json = False) -> None:
    """Hide a fact, or turn down a proposed one. `undo` brings it back."""
    from afterword.api import inspection

    with open_scope(db, scope) as opened:
        again = inspection.revived(opened, [Reference(kind="fact", id=id)])
        _show("Retired", opened.retire(id), as_json)
    for text in again:
        output.notice(f"This holds again: {text}")


def approve(id: Id, db: Db = None, scope: ScopePath = "", as_json: Json = False) -> None:
    """Accept a fact that a model proposed."""
    with open_scope(db, scope) as opened:
        _show("Approved", opened.approve(id), as_json)


def settle(
    id: Id,
    replace: Annotated[
        bool, Option("--replace/--keep-both", help="Whether the newer replaces the older.")
    ],
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Decide whether a fact that is perhaps outdated has been replaced."""
    with open_scope(db, scope) as opened:
        _show("Settled", opened.settle(id, replace=replace), as_json)


def undo(
    id: Id,
    version: Annotated[int | None, Argument(help="By default, the latest that stands.")] = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Take back one change to a fact."""
    with open_scope(db, scope) as opened:
        _show("Undid a change to", opened.undo(id, version), as_json)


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
