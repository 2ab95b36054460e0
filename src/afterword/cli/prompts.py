"""Commands for what goes into a prompt: a thread's context, episodes and instructions."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from afterword import Episode, InstructionVersion, NotFoundError
from afterword.base import paths, validation
from afterword.cli import output
from afterword.cli.options import Db, Json, ScopePath, open_scope
from afterword.records import as_text

if TYPE_CHECKING:
    from afterword import Instructions

episodes = Typer(help="Keep past cases, and find or predict from them.", no_args_is_help=True)
instructions = Typer(help="Show and change a named part of a system prompt.", no_args_is_help=True)

Name = Annotated[str, Argument(help="Its name, such as triage or tone.")]
Input = Annotated[str, Argument(help="The case's input.")]
Note = Annotated[str | None, Option(help="A note to keep with it.")]
Version = Annotated[int, Argument(help="A version's number, as `history` shows it.")]
RuleText = Annotated[str, Argument(help="The rule's whole line.")]


def context(
    thread: Annotated[str, Argument(help="The thread's name.")],
    budget: Annotated[int | None, Option(help="The most tokens.")] = None,
    strategy: Annotated[str, Option(help="auto, buffer, window, tokens or summary.")] = "auto",
    exchanges: Annotated[int, Option(help="How many the window keeps.")] = 3,
    format: Annotated[
        str, Option(help="With --json: openai, responses, anthropic, gemini or ollama.")
    ] = "openai",
    system: Annotated[str | None, Option(help="The system message.")] = None,
    query: Annotated[
        str | None, Option(help="What to recall, in place of the last message.")
    ] = None,
    profile: Annotated[bool, Option(help="Include what is known about the user.")] = True,
    at: Annotated[str | None, Option(metavar="TIME", help="The moment whose facts hold.")] = None,
    instructions: Annotated[bool, Option(help="Include all of the instructions.")] = False,
    part: Annotated[
        list[str] | None, Option(help="A part of the instructions to include. May be repeated.")
    ] = None,
    episodes: Annotated[
        list[str] | None, Option(help="A set to take similar cases from. May be repeated.")
    ] = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Show what a model would be sent for a thread now."""
    validation.one_of(format, ("openai", "responses", "anthropic", "gemini", "ollama"), "format")
    choices: dict[str, Any] = {"strategy": strategy, "format": format if as_json else "openai"}
    choices |= {"at": at, "instructions": instructions or part or (), "episodes": episodes or ()}
    with open_scope(db, scope, encode=True) as opened:
        if not opened.thread(thread).messages(last=1):
            raise NotFoundError(
                f"There is no thread {thread!r} in {paths.describe(opened.labels)}."
            )
        messages = opened.thread(thread).context(
            budget, exchanges=exchanges, system=system, query=query, profile=profile, **choices
        )
    if as_json:
        output.as_json(messages)
    else:
        rows = [
            (one["role"], as_text(one["content"] or one.get("tool_calls", ""))) for one in messages
        ]
        output.table(("Role", "Content"), rows, "The context is empty.")


def _show_episodes(found: Sequence[Episode], as_json: bool) -> None:
    if as_json:
        output.as_json(found)
    else:
        rows = [
            (one.id, one.at, as_text(one.output) + " (retired)" * one.retired, as_text(one.input))
            for one in found
        ]
        output.table(("Id", "When", "Output", "Input"), rows, "No episodes were found.")


@episodes.command()
def add(
    name: Name,
    input: Input,
    result: Annotated[str, Argument(metavar="OUTPUT", help="How it was handled.")],
    reasoning: Note = None,
    outcome: Note = None,
    feedback: Note = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Keep a case. A later one for the same input corrects it."""
    with open_scope(db, scope, create=True, encode=True) as opened:
        added = opened.episodes(name).add(
            input, result, reasoning=reasoning, outcome=outcome, feedback=feedback
        )
    _show_episodes([added], as_json)


@episodes.command("list")
def list_episodes(name: Name, db: Db = None, scope: ScopePath = "", as_json: Json = False) -> None:
    """Show every case."""
    with open_scope(db, scope) as opened:
        _show_episodes(opened.episodes(name).all(), as_json)


@episodes.command()
def similar(
    name: Name,
    input: Input,
    limit: Annotated[int, Option(help="The most cases.")] = 3,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Find relevant and varied cases."""
    with open_scope(db, scope, encode=True) as opened:
        _show_episodes(opened.episodes(name).similar(input, limit=limit), as_json)


@episodes.command()
def predict(
    name: Name, input: Input, db: Db = None, scope: ScopePath = "", as_json: Json = False
) -> None:
    """Predict the output from the cases, with no LLM."""
    with open_scope(db, scope, encode=True) as opened:
        guess = opened.episodes(name).predict(input)
    if as_json:
        output.as_json(guess)
    elif guess.output is None:
        output.notice("There are no episodes to predict from.")
    else:
        output.say(
            f"{as_text(guess.output)} ({guess.confidence:.0%}, {'' if guess.sure else 'not '}sure)"
        )


def _show_versions(versions: Sequence[InstructionVersion], as_json: bool) -> None:
    def row(one: InstructionVersion) -> tuple[object, ...]:
        change = "\n".join(filter(None, (one.cause and f"Cause: {one.cause}", one.diff)))
        return (
            f"{one.name} {one.version}\n{one.id}",
            one.at,
            f"{one.action}, {one.status}\nby {one.by}",
            change,
        )

    if as_json:
        output.as_json(versions)
    else:
        output.table(
            ("Version", "When", "What", "Change"), map(row, versions), "No versions were made."
        )


def feedback(
    text: Annotated[str, Argument(help="What should be done differently.")],
    part: Annotated[
        str | None, Option(help="The part that it is about. By default it is worked out.")
    ] = None,
    thread: Annotated[str | None, Option(help="The conversation that it is about.")] = None,
    review: Annotated[bool | None, Option(help="Whether the change waits for approval.")] = None,
    background: Annotated[bool, Option("--background", help="Leave it to a worker.")] = False,
    model: Annotated[str | None, Option(envvar="AFTERWORD_MODEL", help="A chat model.")] = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Improve the instructions. With no model, the feedback is added as a rule."""
    options: dict[str, Any] = {"thread": thread, "review": review, "background": background}
    with open_scope(db, scope, create=True, encode=True, model=model) as opened:
        made = (
            [opened.instructions(part).learn(text, **options)]
            if part
            else opened.feedback(text, **options)
        )
    if background and not as_json:
        output.say("It is waiting for a worker.")
    else:
        _show_versions([version for version in made if version], as_json)


def _change(
    db: str | None,
    scope: str,
    name: str,
    as_json: bool,
    change: Callable[["Instructions"], InstructionVersion],
) -> None:
    with open_scope(db, scope, create=True) as opened:
        _show_versions([change(opened.instructions(name))], as_json)


@instructions.command()
def show(name: Name, db: Db = None, scope: ScopePath = "", as_json: Json = False) -> None:
    """Show the rules, and where each comes from."""
    with open_scope(db, scope) as opened:
        rules = opened.instructions(name).rules()
    if as_json:
        output.as_json(rules)
    else:
        rows = [
            (paths.to_path(one.scope or ()) or "/", "locked" * one.locked, one.text.strip())
            for one in rules
        ]
        output.table(("Scope", "Lock", "Rule"), rows, f"The part {name!r} has no stored rules.")


@instructions.command()
def history(name: Name, db: Db = None, scope: ScopePath = "", as_json: Json = False) -> None:
    """Show every version with its cause and its diff."""
    with open_scope(db, scope) as opened:
        _show_versions(opened.instructions(name).history(), as_json)


@instructions.command("set")
def set_rules(
    name: Name,
    text: Annotated[str, Argument(help="The rules, a line each.")],
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Replace the scope's own rules."""
    _change(db, scope, name, as_json, lambda part: part.set(text))


@instructions.command()
def rollback(
    name: Name, version: Version, db: Db = None, scope: ScopePath = "", as_json: Json = False
) -> None:
    """Return to a version's rules."""
    _change(db, scope, name, as_json, lambda part: part.rollback(version))


@instructions.command()
def lock(
    name: Name, rule: RuleText, db: Db = None, scope: ScopePath = "", as_json: Json = False
) -> None:
    """Keep a rule from being changed, here and in descendants."""
    _change(db, scope, name, as_json, lambda part: part.lock(rule))


@instructions.command()
def unlock(
    name: Name, rule: RuleText, db: Db = None, scope: ScopePath = "", as_json: Json = False
) -> None:
    """Let a rule be changed again."""
    _change(db, scope, name, as_json, lambda part: part.unlock(rule))


@instructions.command()
def approve(
    name: Name, version: Version, db: Db = None, scope: ScopePath = "", as_json: Json = False
) -> None:
    """Apply a proposed version."""
    _change(db, scope, name, as_json, lambda part: part.approve(version))


@instructions.command()
def reject(
    name: Name, version: Version, db: Db = None, scope: ScopePath = "", as_json: Json = False
) -> None:
    """Turn down a proposed version."""
    _change(db, scope, name, as_json, lambda part: part.reject(version))
