"""Commands that find and show memories."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from afterword import Hit, NotFoundError
from afterword.base import paths
from afterword.base.serialization import to_jsonable
from afterword.cli import output
from afterword.cli.options import (
    Db,
    Json,
    ScopePath,
    json_option,
    open_memory,
    open_scope,
)

if TYPE_CHECKING:
    from afterword import Scope


def recall(
    question: Annotated[str, Argument(help="What to recall.")],
    limit: Annotated[int, Option(help="The most memories to return.")] = 10,
    budget: Annotated[int | None, Option(help="The most tokens that they may take.")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="When the question is asked.")] = None,
    kind: Annotated[list[str] | None, Option(help="Only this kind: message or fact.")] = None,
    thread: Annotated[list[str] | None, Option(help="Only messages of this thread.")] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Only what was said from then.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="Only what was said before then.")
    ] = None,
    metadata: Annotated[str | None, Option(metavar="JSON", help="A filter on metadata.")] = None,
    floor: Annotated[bool, Option(help="Leave out what shows no sign of relevance.")] = True,
    explain: Annotated[bool, Option("--explain", help="Show what each score is made of.")] = False,
    prompt: Annotated[
        bool, Option("--prompt", help="Print the text for a model's prompt.")
    ] = False,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Find the memories that best answer a question."""
    kinds: Any = kind or None
    with open_scope(db, scope, encode=True) as opened:
        found = opened.recall(
            question,
            limit=limit,
            budget=budget,
            at=at,
            kind=kinds,
            thread=thread or None,
            since=since,
            until=until,
            metadata=json_option(metadata, "--metadata"),
            floor=floor,
            explain=explain,
        )
        empty = f"Nothing was found in {paths.describe(opened.labels)}"
        empty += "." if budget is None else f" that fits in {output.counted(budget, 'token')}."
        if not found and not (opened.threads() or opened.facts(all=True, limit=1)):
            empty += " It has no memories; `afterword list scopes` shows those that have."
    if as_json:
        output.as_json(list(found))
    elif prompt:
        output.say(str(found))
    else:
        output.table(("Score", "Date", "Thread and id", "Memory"), map(_hit_row, found), empty)
        for hit in found.pinned:
            output.say(f"Pinned: {hit.text}")
        if found.dropped:
            output.notice(f"Left out as unrelated: {found.dropped}. --no-floor shows them.")


def _hit_row(hit: Hit) -> tuple[object, ...]:
    text = hit.text if len(hit.text) <= 1000 else hit.text[:1000] + "… (--json has it all)"
    text = f"{hit.name or hit.role or hit.kind}: {text}{output.remarks(hit)}"
    if hit.explanation:
        text += "\n" + ", ".join(f"{name} {share:+.1f}" for name, share in hit.explanation.items())
    return f"{hit.score:.1f}", hit.at.date(), "\n".join(filter(None, (hit.thread, hit.id))), text


class Listing(StrEnum):
    facts = "facts"
    proposals = "proposals"
    threads = "threads"
    messages = "messages"
    documents = "documents"
    scopes = "scopes"


def list_memories(
    what: Annotated[Listing | None, Argument(help="By default, facts and threads.")] = None,
    thread: Annotated[str | None, Option(help="List this thread's messages.")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="List the facts that hold then.")] = None,
    every: Annotated[bool, Option("--all", help="List facts of any status.")] = False,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Show facts, those that wait for review, threads, messages, documents or scopes."""
    labels = paths.from_path(scope)
    wanted = [what] if what else [Listing.messages] if thread else [Listing.facts, Listing.threads]
    with open_memory(db) as memory:
        inner = [one.path for one in memory.scopes() if paths.contains(labels, one.labels)]
        found = {
            one: inner
            if one is Listing.scopes
            else _records(memory.scope(*labels), one, thread, at, every)
            for one in wanted
        }
    if as_json:
        listed = {one: to_jsonable(records) for one, records in found.items()}
        output.as_json(listed if len(wanted) > 1 else listed[wanted[0]])
        return
    for place, (one, records) in enumerate(found.items()):
        if place and records and found[wanted[0]]:
            print()
        headings, row = _TABLES[one]
        output.table(headings, map(row, records), f"No {one} in {paths.describe(labels)}.")
    if not any(found.values()) and inner:
        output.notice("`afterword list scopes` shows the scopes that have memories.")


def _records(
    scope: "Scope", what: Listing, thread: str | None, at: str | None, every: bool
) -> list[Any]:
    if what is Listing.facts:
        return scope.facts(at=at, all=every)
    if what is Listing.documents:
        return scope.documents()
    if what is Listing.proposals:
        known = scope.facts(all=True)
        return [fact for fact in known if fact.status == "proposed" or fact.perhaps_replaced_by]
    threads = [one for one in scope.threads() if thread in (None, one.name)]
    if thread is not None and not threads:
        raise NotFoundError(f"There is no thread {thread!r} in {paths.describe(scope.labels)}.")
    if what is Listing.threads:
        return threads
    return [message for one in threads for message in scope.thread(one.name).messages()]


_TABLES: dict[Listing, tuple[tuple[str, ...], Any]] = {
    Listing.facts: (
        ("Id", "Said", "Scope", "Fact"),
        lambda fact: (fact.id, fact.at, paths.to_path(fact.scope) or "/", output.described(fact)),
    ),
    Listing.threads: (
        ("Thread", "Messages", "Last", "Title"),
        lambda thread: (thread.name, thread.message_count, thread.last_at, thread.title),
    ),
    Listing.messages: (
        ("Thread", "Id", "Said", "Message"),
        lambda one: (one.thread, one.id, one.at, f"{one.name or one.role}: {one.text}"),
    ),
    Listing.documents: (
        ("Sections", "Changed", "File"),
        lambda one: (one.sections, one.at, one.file),
    ),
    Listing.scopes: (("Scope",), lambda path: (path or "/",)),
}
_TABLES[Listing.proposals] = _TABLES[Listing.facts]
