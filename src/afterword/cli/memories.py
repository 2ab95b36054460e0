"""Commands that find and show memories."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from afterword import Hit
from afterword.base import paths
from afterword.cli import output
from afterword.cli.options import AsPrompt, Budget, Place, chosen_threads, json_option
from afterword.cli.output import Output

if TYPE_CHECKING:
    from afterword import Scope

Filter = Annotated[str | None, Option(metavar="JSON", help="A filter that metadata must match.")]
Listing = Literal[
    "facts",
    "proposals",
    "threads",
    "messages",
    "documents",
    "episode-sets",
    "instructions",
    "lessons",
    "scopes",
]


def recall(
    place: Place,
    out: Output,
    question: Annotated[str, Argument(help="What to look for, in plain words.")],
    limit: Annotated[int, Option(help="The most memories to return.")] = 10,
    budget: Budget = None,
    at: Annotated[str | None, Option(metavar="TIME", help="When the question is asked.")] = None,
    kind: Annotated[list[str] | None, Option(help="Only this kind: message or fact.")] = None,
    thread: Annotated[list[str] | None, Option(help="Only messages of this thread.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Only what was said since.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only what was said before.")] = None,
    metadata: Filter = None,
    floor: Annotated[bool, Option(help="Leave out what shows no sign of relevance.")] = True,
    explain: Annotated[bool, Option("--explain", help="Show what each score is made of.")] = False,
    prompt: AsPrompt = False,
) -> None:
    """Find the messages and facts that best answer a question."""
    kinds: Any = kind or None
    scope = place.open(encode=True)
    found = scope.recall(
        question,
        limit=limit,
        budget=budget,
        at=at,
        kind=kinds,
        thread=thread or None,
        since=since,
        until=until,
        metadata=json_option(metadata),
        floor=floor,
        explain=explain,
    )
    if prompt or out.as_json:
        out.lines(found.hits, str(found))
        return
    empty = f"Nothing was found in {paths.describe(scope.labels)}"
    empty += "." if budget is None else f" that fits in {output.counted(budget, 'token')}."
    if not found and not (scope.threads() or scope.facts(all=True, limit=1)):
        empty += " It has no memories; `afterword list scopes` shows those that have."
    output.table(("Score", "Date", "Thread and id", "Memory"), map(_hit_row, found), empty)
    for hit in found.pinned:
        output.say(f"Pinned: {hit.text}")
    if found.dropped:
        output.notice(f"Left out as unrelated: {found.dropped}. --no-floor shows them.")


def _hit_row(hit: Hit) -> output.Row:
    text = hit.text if len(hit.text) <= 1000 else hit.text[:1000] + "… (--json has it all)"
    text = f"{hit.name or hit.role or hit.kind}: {text}{output.remarks(hit)}"
    if hit.explanation:
        text += "\n" + ", ".join(f"{name} {share:+.1f}" for name, share in hit.explanation.items())
    return f"{hit.score:.1f}", hit.at.date(), "\n".join(filter(None, (hit.thread, hit.id))), text


def list_memories(
    place: Place,
    out: Output,
    what: Annotated[
        Listing | None, Argument(help="What to list. By default, facts and threads.")
    ] = None,
    thread: Annotated[str | None, Option(help="List this thread's messages.")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="List the facts that hold then.")] = None,
    all: Annotated[bool, Option("--all", help="List facts of any status.")] = False,
    key: Annotated[str | None, Option(help="List only the facts with this key.")] = None,
    metadata: Filter = None,
) -> None:
    """List what a scope holds, such as its facts, threads, messages or documents."""
    labels, memory = place.labels, place.open_memory()
    scope = memory.scope(*labels)
    inner = [one.path for one in memory.scopes() if paths.contains(labels, one.labels)]
    readers: dict[str, Callable[[], list[Any]]] = {
        "facts": lambda: scope.facts(at=at, all=all, key=key, metadata=json_option(metadata)),
        "proposals": lambda: _proposals(scope),
        "threads": lambda: chosen_threads(scope, thread),
        "messages": lambda: _messages(scope, thread),
        "documents": scope.documents,
        "episode-sets": scope.episode_names,
        "instructions": scope.instruction_names,
        "lessons": scope.lessons,
        "scopes": lambda: inner,
    }
    usual = ["messages"] if thread else ["facts", "threads"]
    wanted: list[str] = [what] if what else usual
    found = {one: readers[one]() for one in wanted}
    if out.as_json:
        output.print_json(found if len(wanted) > 1 else found[wanted[0]])
        return
    for one, records in found.items():
        if one != wanted[0] and records and found[wanted[0]]:
            print()
        headings, row = _TABLES[one]
        output.table(headings, map(row, records), f"No {one} in {paths.describe(labels)}.")
    if not any(found.values()) and inner:
        output.notice("`afterword list scopes` shows the scopes that have memories.")


def _proposals(scope: "Scope") -> list[Any]:
    known = scope.facts(all=True)
    return [fact for fact in known if fact.status == "proposed" or fact.perhaps_replaced_by]


def _messages(scope: "Scope", thread: str | None) -> list[Any]:
    threads = chosen_threads(scope, thread)
    return [message for one in threads for message in scope.thread(one.name).messages()]


_TABLES: dict[str, tuple[tuple[str, ...], Callable[[Any], output.Row]]] = {
    "facts": (
        ("Id", "Said", "Scope", "Fact"),
        lambda fact: (fact.id, fact.at, output.path(fact.scope), output.described(fact)),
    ),
    "threads": (
        ("Thread", "Messages", "Last", "Title"),
        lambda thread: (thread.name, thread.message_count, thread.last_at, thread.title),
    ),
    "messages": (
        ("Thread", "Id", "Said", "Message"),
        lambda one: (one.thread, one.id, one.at, f"{one.name or one.role}: {one.text}"),
    ),
    "documents": (("Sections", "Changed", "File"), lambda one: (one.sections, one.at, one.file)),
    "episode-sets": (("Set",), lambda name: (name,)),
    "instructions": (("Part",), lambda name: (name,)),
    "lessons": (
        ("Helped", "Harmed", "Error", "Remedy"),
        lambda one: (one.helped, one.harmed, one.error, one.remedy + " (retired)" * one.retired),
    ),
    "scopes": (("Scope",), lambda path: (path or "/",)),
}
_TABLES["proposals"] = _TABLES["facts"]
