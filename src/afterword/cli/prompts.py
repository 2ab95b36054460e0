"""Commands for what goes into a prompt: a thread's context, episodes and instructions."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Option

from afterword import Episode, InstructionVersion
from afterword.base import validation
from afterword.cli import output
from afterword.cli.options import (
    AnyModel,
    Budget,
    Metadata,
    Place,
    ThreadName,
    json_option,
    subcommands,
    thread_with_messages,
)
from afterword.cli.output import Output
from afterword.records import as_text

SetName = Annotated[str, Argument(help="The name of a set of episodes, such as triage.")]
Input = Annotated[str, Argument(help="What has to be handled.")]
EpisodeId = Annotated[str, Argument(help="The episode's id, from `episodes list`.")]
PartName = Annotated[str, Argument(help="The name of a part of the instructions, such as tone.")]
Version = Annotated[int, Argument(help="A version's number, from `instructions history`.")]
RuleText = Annotated[str, Argument(help="The rule's whole line.")]


def context(
    place: Place,
    out: Output,
    thread: ThreadName,
    budget: Budget = None,
    strategy: Annotated[
        str, Option(help="What to send of the thread: auto, buffer, window, tokens or summary.")
    ] = "auto",
    exchanges: Annotated[int, Option(help="How many exchanges window and summary keep.")] = 3,
    format: Annotated[
        str, Option(help="The shape of --json: openai, responses, anthropic, gemini or ollama.")
    ] = "openai",
    system: Annotated[str | None, Option(help="The system message.")] = None,
    query: Annotated[str | None, Option(help="Recall for this, not for the last message.")] = None,
    profile: Annotated[bool, Option(help="Include what is known about the user.")] = True,
    at: Annotated[str | None, Option(metavar="TIME", help="Use the facts that hold then.")] = None,
    instructions: Annotated[bool, Option(help="Include all of the instructions.")] = False,
    part: Annotated[list[str] | None, Option(help="Include this part of the instructions.")] = None,
    episodes: Annotated[list[str] | None, Option(help="Include similar cases of this set.")] = None,
) -> None:
    """Show the messages that a model would be sent for a thread now."""
    validation.one_of(format, ("openai", "responses", "anthropic", "gemini", "ollama"), "format")
    choices: dict[str, Any] = {"strategy": strategy, "format": format if out.as_json else "openai"}
    choices |= {"at": at, "instructions": instructions or part or (), "episodes": episodes or ()}
    messages = thread_with_messages(place.open(encode=True), thread).context(
        budget, exchanges=exchanges, system=system, query=query, profile=profile, **choices
    )
    rows = ((one["role"], as_text(one["content"] or one.get("tool_calls", ""))) for one in messages)
    out.table(messages, ("Role", "Content"), rows, "The context is empty.")


def _show_episodes(out: Output, found: Sequence[Episode]) -> None:
    rows = (
        (one.id, one.at, as_text(one.output) + " (retired)" * one.retired, as_text(one.input))
        for one in found
    )
    out.table(found, ("Id", "When", "Output", "Input"), rows, "No episodes were found.")


def add(
    place: Place,
    out: Output,
    name: SetName,
    input: Input,
    result: Annotated[str, Argument(metavar="OUTPUT", help="How it was handled.")],
    reasoning: Annotated[str | None, Option(help="Why that output was chosen.")] = None,
    outcome: Annotated[str | None, Option(help="What came of it.")] = None,
    feedback: Annotated[str | None, Option(help="What a person said about it.")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="When it happened.")] = None,
    metadata: Metadata = None,
) -> None:
    """Store a past case as an episode. A later one with the same input corrects it."""
    notes: dict[str, Any] = {"reasoning": reasoning, "outcome": outcome, "feedback": feedback}
    extra = json_option(metadata)
    cases = place.open(create=True, encode=True).episodes(name)
    _show_episodes(out, [cases.add(input, result, at=at, metadata=extra, **notes)])


def list_episodes(place: Place, out: Output, name: SetName) -> None:
    """List the episodes of a set."""
    _show_episodes(out, place.open().episodes(name).all())


def similar(
    place: Place,
    out: Output,
    name: SetName,
    input: Input,
    limit: Annotated[int, Option(help="The most episodes to return.")] = 3,
) -> None:
    """Find past cases that are like a new one, to use as examples."""
    _show_episodes(out, place.open(encode=True).episodes(name).similar(input, limit=limit))


def predict(place: Place, out: Output, name: SetName, input: Input) -> None:
    """Predict the output for a new case from the past ones, with no LLM."""
    guess = place.open(encode=True).episodes(name).predict(input)
    if guess.output is None and not out.as_json:
        output.notice("There are no episodes to predict from.")
    else:
        sure = "sure" if guess.sure else "not sure"
        out.lines(guess, f"{as_text(guess.output)} ({guess.confidence:.0%}, {sure})")


def retire(place: Place, out: Output, name: SetName, id: EpisodeId) -> None:
    """Stop using an episode for examples and predictions. `episodes restore` brings it back."""
    place.open().episodes(name).retire(id)
    out.lines({"retired": id}, f"Retired {id}.")


def restore(place: Place, out: Output, name: SetName, id: EpisodeId) -> None:
    """Use a retired episode again."""
    place.open().episodes(name).restore(id)
    out.lines({"restored": id}, f"Restored {id}.")


def _show_versions(out: Output, *versions: InstructionVersion) -> None:
    def row(one: InstructionVersion) -> output.Row:
        what = f"{one.action}, {one.status}\nby {one.by}"
        change = "\n".join(filter(None, (one.cause and f"Cause: {one.cause}", one.diff)))
        return f"{one.name} {one.version}\n{one.id}", one.at, what, change

    headings = ("Version", "When", "What", "Change")
    out.table(versions, headings, map(row, versions), "No versions were made.")


def feedback(
    place: Place,
    out: Output,
    text: Annotated[str, Argument(help="What should be done differently.")],
    part: Annotated[
        str | None, Option(help="The part of the instructions to change. By default it is chosen.")
    ] = None,
    thread: Annotated[str | None, Option(help="The conversation that it is about.")] = None,
    review: Annotated[bool | None, Option(help="Hold the change for approval.")] = None,
    background: Annotated[bool, Option("--background", help="Leave it to a worker.")] = False,
    model: AnyModel = None,
) -> None:
    """Change the instructions to follow a piece of feedback. With no model, it becomes a rule."""
    options: dict[str, Any] = {"thread": thread, "review": review, "background": background}
    scope = place.open(create=True, encode=True, model=model)
    if part:
        version = scope.instructions(part).learn(text, **options)
        made = [version] if version else []
    else:
        made = scope.feedback(text, **options)
    if background:
        out.lines(made, "It is waiting for a worker.")
    else:
        _show_versions(out, *made)


def show(place: Place, out: Output, name: PartName) -> None:
    """Show a part's stored rules, each with its scope. Defaults in code are not known here."""
    rules = place.open().instructions(name).rules()
    rows = [
        (output.path(one.scope or ()), "locked" * one.locked, one.text.strip()) for one in rules
    ]
    out.table(rules, ("Scope", "Lock", "Rule"), rows, f"The part {name!r} has no stored rules.")


def history(place: Place, out: Output, name: PartName) -> None:
    """Show every version of a part, with its cause and what it changed."""
    _show_versions(out, *place.open().instructions(name).history())


def set_rules(
    place: Place,
    out: Output,
    name: PartName,
    text: Annotated[str, Argument(help="The new rules, one a line.")],
) -> None:
    """Replace the scope's own rules in a part. Inherited and locked ones stay."""
    _show_versions(out, place.open(create=True).instructions(name).set(text))


def rollback(place: Place, out: Output, name: PartName, version: Version) -> None:
    """Return a part to the rules of an earlier version."""
    _show_versions(out, place.open(create=True).instructions(name).rollback(version))


def lock(place: Place, out: Output, name: PartName, rule: RuleText) -> None:
    """Keep a rule from being changed, in this scope and those below it."""
    _show_versions(out, place.open(create=True).instructions(name).lock(rule))


def unlock(place: Place, out: Output, name: PartName, rule: RuleText) -> None:
    """Let a locked rule be changed again."""
    _show_versions(out, place.open(create=True).instructions(name).unlock(rule))


def approve(place: Place, out: Output, name: PartName, version: Version) -> None:
    """Apply a proposed change to a part's rules."""
    _show_versions(out, place.open(create=True).instructions(name).approve(version))


def reject(place: Place, out: Output, name: PartName, version: Version) -> None:
    """Turn down a proposed change to a part's rules."""
    _show_versions(out, place.open(create=True).instructions(name).reject(version))


episodes = subcommands(
    "Store past cases, and find examples or predict from them.",
    add=add,
    list=list_episodes,
    similar=similar,
    predict=predict,
    retire=retire,
    restore=restore,
)
instructions = subcommands(
    "Show and change the rules of a system prompt, which come in named parts.",
    show=show,
    history=history,
    set=set_rules,
    rollback=rollback,
    lock=lock,
    unlock=unlock,
    approve=approve,
    reject=reject,
)
