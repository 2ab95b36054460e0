"""Commands that learn facts with a model, and that run and show background jobs."""

import signal
import sys
from typing import Annotated, Any

from typer import Argument, Option

from afterword import Job, NotFoundError, RefusedFact
from afterword.base import paths
from afterword.cli import facts, output
from afterword.cli.options import (
    Db,
    Json,
    LogLevel,
    Model,
    ScopePath,
    json_option,
    open_memory,
    open_scope,
)


def learn(
    model: Model,
    thread: Annotated[str | None, Option(help="By default, all of the scope's threads.")] = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Note facts from the messages that are not learned yet, such as imported ones."""
    labels = paths.from_path(scope)
    changes = []
    with open_memory(db, encode=True, model=model) as memory, output.progress_bars() as progress:
        opened = memory.scope(*labels)
        names = [one.name for one in opened.threads() if thread in (None, one.name)]
        if thread is not None and not names:
            raise NotFoundError(f"There is no thread {thread!r} in {paths.describe(labels)}.")
        for done, name in enumerate(names):
            progress("learning", done, len(names))
            changes += opened.thread(name).learn()
    facts.show_versions(changes, as_json, "Nothing new was learned.")


def settings(
    focus: Annotated[str | None, Option(help="What is worth remembering.")] = None,
    review: Annotated[bool | None, Option(help="Whether proposals wait for `approve`.")] = None,
    role: Annotated[
        list[str] | None, Option(help="Whose messages count; by default the user's.")
    ] = None,
    trust: Annotated[
        bool | None, Option(help="Whether the model's replacements apply unconfirmed.")
    ] = None,
    share_lessons: Annotated[
        bool | None, Option(help="Whether the scopes below share what overcame a tool's error.")
    ] = None,
    profile: Annotated[
        str | None, Option(metavar="JSON", help="A typed profile's JSON schema, or false for none.")
    ] = None,
    reset: Annotated[bool, Option("--reset", help="Inherit all that is not given.")] = False,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Show what a scope learns, or change the settings that are given."""
    roles: Any = role or None
    given = {"focus": focus, "review": review, "roles": roles, "trust": trust}
    given |= {"profile": json_option(profile, "--profile"), "share_lessons": share_lessons}
    changes = {name: value for name, value in given.items() if value is not None}
    # A setting is nobody's memory, so the root need not be named for it.
    with open_scope(db, scope or "/", create=bool(reset or changes)) as opened:
        if reset or changes:
            from afterword.api import administration

            own = {} if reset else administration.own_learning(opened)
            opened.set_learning(**own | changes)
        now = opened.learning()
    if as_json:
        output.as_json(now)
    else:
        rows = [
            ("focus", now.focus or "the default"),
            ("review", now.review),
            ("roles", ", ".join(now.roles)),
            ("trust", now.trust),
            ("share lessons", now.share_lessons),
            ("profile", now.profile.get("title", "untitled") if now.profile else "none"),
        ]
        output.table(("Setting", "Value"), rows, "")


def refused(db: Db = None, scope: ScopePath = "", as_json: Json = False) -> None:
    """Show what a model proposed and learning refused, with the reasons."""
    with open_scope(db, scope) as opened:
        found = opened.refused()

    def row(one: RefusedFact) -> tuple[object, ...]:
        quote = f': "{one.quote}"' if one.quote else ""
        cited = f"from {one.thread}, message {one.message}{quote}"
        return one.stored_at, "\n".join((one.text, cited, one.reason))

    if as_json:
        output.as_json(found)
    else:
        output.table(("When", "Proposal"), map(row, found), "Nothing was refused.")


def jobs(
    ids: Annotated[list[str] | None, Argument(help="With --retry, only these jobs.")] = None,
    retry: Annotated[
        bool, Option("--retry", help="Make the jobs with an error due again.")
    ] = False,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Json = False,
) -> None:
    """Show the background jobs that are waiting, running or failed."""
    with open_scope(db, scope) as opened:
        if retry:
            output.notice(f"Retrying {output.counted(opened.retry_jobs(*ids or ()), 'job')}.")
        found = [job for job in opened.jobs() if not ids or job.id in ids]

    def row(job: Job) -> tuple[object, ...]:
        work = f"{job.kind} {job.thread or ''}\nin {paths.to_path(job.scope) or '/'}"
        return (
            job.id,
            job.status,
            job.attempts,
            job.run_at,
            "\n".join(filter(None, (work, job.error))),
        )

    if as_json:
        output.as_json(found)
    else:
        output.table(
            ("Id", "Status", "Tries", "Due (UTC)", "Job"), map(row, found), "No jobs are waiting."
        )


def worker(
    model: Model,
    once: Annotated[bool, Option("--once", help="Try every pending job once, then exit.")] = False,
    log_level: LogLevel = "info",
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Run background jobs. Any number of workers may share a database."""
    output.show_log(log_level)
    # Exiting through an exception returns the running job to the queue.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with open_memory(db, encode=True, model=model) as memory:
        from afterword.api import administration

        administration.load_model(memory)
        if not once:
            output.notice("Waiting for jobs. Press Ctrl-C to stop.")
        done = memory.work() if once else administration.serve_jobs(memory)
        if once:
            administration.finish_rebuilds(memory)
        troubled = sum(job.error is not None for job in memory.scope().jobs())
    if as_json:
        output.as_json({"done": done, "with_errors": troubled})
    else:
        output.say(f"Finished {output.counted(done, 'job')}; {troubled:,} with an error remain.")
    if troubled:
        sys.exit(1)
