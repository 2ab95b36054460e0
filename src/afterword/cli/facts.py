"""Commands that keep and change facts, and the profile that shows them."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Option

from afterword import Fact, FactVersion, ProfileEntry, Reference
from afterword.base import paths
from afterword.cli import output
from afterword.cli.options import AsPrompt, Budget, Metadata, Place, Timezone, json_option
from afterword.cli.output import Output

Id = Annotated[str, Argument(help="The fact's id, from `afterword list`.")]
Key = Annotated[
    str | None, Option(help="What it is about, such as home. It replaces facts with this key.")
]
ValidFrom = Annotated[str | None, Option(metavar="TIME", help="When it begins to hold.")]
ValidUntil = Annotated[
    str | None, Option(metavar="TIME", help="The first moment that it no longer holds.")
]
EntryId = Annotated[str, Argument(metavar="ID", help="The entry's id, from `afterword profile`.")]


def _show(out: Output, verb: str, fact: Fact) -> None:
    out.lines(fact, f"{verb} {fact.id}: {output.described(fact)}")


def remember(
    place: Place,
    out: Output,
    text: Annotated[str, Argument(help='The fact, such as "Lives in Berlin".')],
    at: Annotated[str | None, Option(metavar="TIME", help="When it was said, in ISO 8601.")] = None,
    key: Key = None,
    replaces: Annotated[str | None, Option(metavar="ID", help="The fact that it replaces.")] = None,
    valid_from: ValidFrom = None,
    valid_until: ValidUntil = None,
    read_dates: Annotated[bool, Option(help='Take its dates from words like "this week".')] = True,
    pin: Annotated[bool, Option("--pin", help="Put it in every prompt.")] = False,
    proposed: Annotated[bool, Option("--proposed", help="Use it only after `approve`.")] = False,
    metadata: Metadata = None,
    timezone: Timezone = None,
) -> None:
    """Store a fact. Saying the same again confirms it."""
    extra = json_option(metadata)
    scope = place.open(create=True, encode=True, timezone=timezone)
    fact = scope.remember(
        text,
        at=at,
        key=key,
        replaces=replaces,
        valid_from=valid_from,
        valid_until=valid_until,
        read_dates=read_dates,
        pinned=pin,
        proposed=proposed,
        metadata=extra,
    )
    _show(out, "Remembered", fact)
    rivals = {one.id for one in scope.history(fact)} if key or replaces else set()
    for one in map(scope.fact, rivals):
        if one.replaced_by == fact.id:
            output.notice(f"It replaces {one.id}: {one.text}")


def show_versions(out: Output, versions: Sequence[FactVersion], empty: str) -> None:
    def row(one: FactVersion) -> output.Row:
        cited = [output.cited(source.thread, source.id, source.quote) for source in one.sources]
        action = f"{one.action} {one.undoes or ''}".strip()
        words = "\n".join([output.described(one), *cited])
        return one.id, one.version, one.at, f"{action}\nby {one.by}", words

    out.table(versions, ("Id", "Version", "When", "Change", "Fact"), map(row, versions), empty)


def history(place: Place, out: Output, id: Id) -> None:
    """Show every version of a fact, and of those that it replaced or that replaced it."""
    show_versions(out, place.open().history(id), "It has no versions that this scope can see.")


def edit(
    place: Place,
    out: Output,
    id: Id,
    text: Annotated[str | None, Argument(help="Its new words.")] = None,
    key: Key = None,
    valid_from: ValidFrom = None,
    valid_until: ValidUntil = None,
    pin: Annotated[bool | None, Option("--pin/--unpin", help="Put it in every prompt.")] = None,
    metadata: Metadata = None,
) -> None:
    """Correct a fact. An empty value, as in --valid-until '', clears that field."""
    clearable = {"key": key, "valid_from": valid_from, "valid_until": valid_until}
    edits: dict[str, Any] = {
        name: value or None for name, value in clearable.items() if value is not None
    }
    edits |= {name: value for name, value in (("text", text), ("pinned", pin)) if value is not None}
    if metadata is not None:
        edits["metadata"] = json_option(metadata or None)
    _show(out, "Edited", place.open(encode=text is not None).edit(id, **edits))


def retire(place: Place, out: Output, id: Id) -> None:
    """Hide a fact, or turn down a proposed one. `undo` brings it back."""
    from afterword.api.scope import reviving

    scope = place.open()
    again = reviving.revived(scope, [Reference(kind="fact", id=id)])
    _show(out, "Retired", scope.retire(id))
    for text in again:
        output.notice(f"This holds again: {text}")


def approve(place: Place, out: Output, id: Id) -> None:
    """Accept a proposed fact, so that it takes effect. `list proposals` shows them."""
    _show(out, "Approved", place.open().approve(id))


def settle(
    place: Place,
    out: Output,
    id: Id,
    replace: Annotated[
        bool, Option("--replace/--keep-both", help="Whether the newer fact replaces the older.")
    ],
) -> None:
    """Decide whether a newer fact replaces one that is marked as perhaps outdated."""
    _show(out, "Settled", place.open().settle(id, replace=replace))


def undo(
    place: Place,
    out: Output,
    id: Id,
    version: Annotated[
        int | None, Argument(help="The change's number, from `history`. By default, the latest.")
    ] = None,
) -> None:
    """Take back one change to a fact."""
    _show(out, "Undid a change to", place.open().undo(id, version))


def profile(
    place: Place,
    out: Output,
    request: Annotated[
        str | None, Argument(help="Show only what a model would be sent with this request.")
    ] = None,
    budget: Budget = None,
    at: Annotated[str | None, Option(metavar="TIME", help="Show what holds then.")] = None,
    prompt: AsPrompt = False,
) -> None:
    """Show what is known about the user, from their own words and from facts."""
    found = place.open(encode=True).profile(request, budget=budget, at=at)
    if prompt:
        out.lines(found, str(found))
    else:
        empty = f"Nothing is known about the user in {paths.describe(place.labels)}."
        out.table(found, ("Id", "Date", "Topic", "Source", "Entry"), map(_row, found), empty)


def _row(entry: ProfileEntry) -> output.Row:
    source = "a fact" if entry.kind == "fact" or not entry.source else entry.source.thread
    text = f"{entry.speaker}: {entry.text}" if entry.speaker else entry.text
    text += "".join(f"\nbefore: {one.text}" for one in entry.history)
    topic = entry.topic + " (always sent)" * entry.always_sent + " (sensitive)" * entry.sensitive
    return entry.id, entry.at.date(), topic, source, text + output.remarks(entry)


def dismiss(place: Place, out: Output, id: EntryId) -> None:
    """Take an entry out of the profile. Its message stays, and a fact is retired."""
    from afterword.api.scope import reviving

    again = reviving.revived(scope := place.open(), (), id)
    scope.dismiss(id)
    out.lines({"dismissed": id}, f"Dismissed {id}.")
    for text in again:
        output.notice(f"This holds again: {text}")


def promote(
    place: Place,
    out: Output,
    id: EntryId,
    text: Annotated[str | None, Argument(help="The fact's words. By default, the entry's.")] = None,
) -> None:
    """Turn something that the user said, as the profile lists it, into a fact."""
    _show(out, "Remembered as", place.open(encode=True).promote(id, text))
