"""The email assistant's commands."""

import signal
import tempfile
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from afterword import InvalidInputError, NotFoundError, UnavailableError
from afterword.base import paths, validation
from afterword.base.serialization import to_jsonable
from afterword.cli import options, output
from afterword.cli.mail import deciding, printing, setup
from afterword.cli.mail.opening import (
    ConfigPath,
    load_config,
    open_assistant,
    require_extra,
)
from afterword.cli.options import AnyModel, Db, Json, ScopePath

if TYPE_CHECKING:
    from afterword.mail.assistant import Assistant

app = typer.Typer(
    help="An email assistant that learns from your corrections.", no_args_is_help=True
)
_LONGEST_PAUSE_SECONDS = 900


for _command in (setup.init, setup.login, setup.check):
    app.command()(_command)


@app.command()
def run(
    watch: Annotated[bool, Option("--watch", help="Keep looking for new mail.")] = False,
    since: Annotated[
        str | None, Option(metavar="DATE", help="Also take older mail, from this day on.")
    ] = None,
    config: ConfigPath = None,
    as_json: Json = False,
) -> None:
    """Sort new mail, draft replies, and learn from your corrections."""
    settings = load_config(config)
    from afterword.mail.errors import MailError

    start, failures = validation.optional_moment(since, "--since", settings.zone), 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_assistant(settings) as assistant, suppress(*[KeyboardInterrupt] * watch):
        while True:
            try:
                handled = 0
                for handled, case in enumerate(assistant.run(start), 1):  # noqa: B007
                    printing.json_line(printing.record(case)) if as_json else printing.line(case)
                start, failures = None, 0
            except (MailError, UnavailableError) as error:
                if not watch:
                    raise
                failures += 1
                output.notice(f"Warning: {error}")
            if not watch:
                later = sum(one.is_deferred for one in assistant.services.cases.all())
                rest = f" The model sorts {later:,} more on later runs." if later else ""
                output.notice(f"{output.counted(handled, 'message')} handled.{rest}")
                return
            pause = settings.poll_seconds
            print(end="", flush=True)
            time.sleep(max(min(pause * 2**failures, _LONGEST_PAUSE_SECONDS), pause))


@app.command()
def triage(
    path: Annotated[Path, Argument(help="An .eml file, an mbox, a Maildir or a folder of them.")],
    model: AnyModel = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Use its rules, model and memory.")
    ] = None,
    db: Db = None,
    scope: ScopePath = "",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Only sort messages. It needs no config, and sends and keeps nothing."""
    require_extra()
    from afterword.mail import files, parsing, spending
    from afterword.mail.config import Config
    from afterword.mail.errors import UnreadableError
    from afterword.mail.triage import Classifier, Verdict

    settings = load_config(config) if config else Config(address="")
    location, name = options.location(settings.database or db), model or settings.model
    with ExitStack() as stack:
        user, seen = None, 0
        if "://" in location or Path(location).expanduser().exists():
            memory = stack.enter_context(options.open_memory(location, encode=True))
            user = memory.scope(*(paths.from_path(scope) or settings.scope))
            user = user if "triage" in (*user.episode_names(), *user.instruction_names()) else None
        # The config's settings are for the config's model.
        further = settings.model_settings if name == settings.model else None
        chat_model = spending.load_model(name, further) if name else None
        classifier = Classifier(settings, user, chat_model)
        for seen, raw in enumerate(files.read(path), 1):  # noqa: B007
            try:
                if raw.error:
                    raise UnreadableError(raw.error)
                email = parsing.parse(raw.data)
                verdict = classifier.classify(email)
            except UnreadableError as error:
                email = parsing.Email(id="", sender="", name="", subject="", text="")
                verdict = Verdict("notify", f"{raw.where} is unreadable.", "headers", 0, str(error))
            if as_json:
                found = {
                    "triage": verdict.triage,
                    "reason": verdict.reason,
                    "decided_by": verdict.by,
                }
                about = {"sender": email.sender, "subject": email.subject, "text": email.text}
                printing.json_line(
                    {
                        **found,
                        "tokens": verdict.tokens,
                        "error": verdict.error,
                        "source": raw.where,
                        **about,
                    }
                )
            else:
                output.say(f"{verdict.triage:<8}{email.sender or '?'}: {email.subject}")
                problem = f" Problem: {' '.join(verdict.error.split())}" if verdict.error else ""
                output.say(
                    f"{'':8}{verdict.reason} ({verdict.by}, "
                    f"{output.counted(verdict.tokens, 'token')}){problem}"
                )
    if not seen:
        output.notice(
            f"{path} holds no mail. A folder must be a Maildir, or hold .eml or .mbox files."
        )


app.command()(deciding.review)


@app.command()
def digest(
    days: Annotated[int, Option(min=1, max=10_000, help="How far to look back.")] = 7,
    everything: Annotated[
        bool, Option("--all", help="List everything, and what was ignored.")
    ] = False,
    config: ConfigPath = None,
    as_json: Json = False,
) -> None:
    """List what needs your attention, what awaits an answer, and what was learned."""
    with open_assistant(load_config(config)) as assistant:
        from afterword.mail.digest import digest as make_digest

        found = make_digest(assistant.services, datetime.now(UTC) - timedelta(days=days))
    if as_json:
        lists = {
            name: list(map(printing.record, getattr(found, name)))
            for name in ("attention", "ignored")
        }
        output.as_json({**to_jsonable(found), **lists})
    else:
        printing.digest(found, everything)


@app.command()
def away(
    fact: Annotated[str | None, Argument(help='Such as "No meetings before 10 next week".')] = None,
    block: Annotated[
        str | None, Option(metavar="ID", help="Mark a fact as blocking meetings.")
    ] = None,
    unblock: Annotated[
        str | None, Option(metavar="ID", help="Mark one as not blocking them.")
    ] = None,
    config: ConfigPath = None,
    as_json: Json = False,
) -> None:
    """Say when you take no meetings, and see which dated facts block them."""
    with open_assistant(load_config(config)) as assistant:
        from afterword.mail import availability, hearing

        user = assistant.services.user
        if fact is not None:
            for one in hearing.hear(assistant.services, validation.text(fact, "The text"), "away"):
                output.notice(one.shown)
        for id, value in ((block, True), (unblock, False)):
            if id is not None:
                if not (found := [one for one in user.facts(all=True) if one.id == id]):
                    raise NotFoundError(f"No fact has the id {id!r}.")
                availability.mark(user, found[0], value)
        marks = [(one, availability.blocks(one)) for one in availability.dated_facts(user)]
    if as_json:
        output.as_json([{**to_jsonable(one), availability.MARK: value} for one, value in marks])
    else:
        rows = [
            (one.id, availability.describe(one) if value else "nothing", output.described(one))
            for one, value in marks
        ]
        output.table(("Id", "Blocks", "Fact"), rows, "No fact has dates.")


@app.command()
def free(
    start: Annotated[str | None, Option(metavar="DATE", help="By default, today.")] = None,
    days: Annotated[int, Option(min=1, max=366)] = 7,
    minutes: Annotated[int, Option(min=1, max=1440)] = 30,
    config: ConfigPath = None,
    as_json: Json = False,
) -> None:
    """List the times that the assistant would offer."""
    with open_assistant(settings := load_config(config)) as assistant:
        from afterword.mail.availability import format_slot

        first = validation.moment_or_now(start, settings.zone).date()
        slots = list(assistant.services.availability().free(first, days, minutes))
    if as_json:
        output.as_json([{"start": begin, "end": end} for begin, end in slots])
    else:
        output.say("\n".join(format_slot(*slot) for slot in slots) or "No time is free.")


@app.command()
def demo(
    model: AnyModel = None,
    db: Annotated[
        str | None, Option(metavar="PATH", help="Keep it in this new file, for the inspector.")
    ] = None,
) -> None:
    """Sort a sample inbox, correct it, and see the change. It needs no account."""
    require_extra()
    from afterword.mail import samples
    from afterword.mail.config import Config

    if db and Path(db).expanduser().exists():
        raise InvalidInputError(f"{db} exists already. Name a new file.")
    with tempfile.TemporaryDirectory() as folder:
        database = db or str(Path(folder, "demo.db"))
        config = Config(
            address=samples.OWNER, name="Sam", scope=("demo",), database=database, model=model
        )
        with open_assistant(config) as assistant:
            _run_demo(assistant)
    done = f"sent. `afterword serve --db {db}` shows it" if db else "sent or kept"
    output.say(f"\nNothing was {done}. `afterword mail init` sets up your own inbox.")


def _run_demo(assistant: "Assistant") -> None:
    from afterword.mail import review, samples

    output.say("Monday's mail:")
    monday = []
    for case in filter(None, map(assistant.take, samples.MONDAY)):
        monday.append(case)
        printing.line(case)
    output.say("\nYou correct it:")
    for place, right in samples.CORRECTIONS.items():
        if (case := monday[place]).triage != right:
            output.say(f"  {case.subject!r} should be {right}, not {case.triage}.")
            review.decide(assistant.services.cases, case.id, "triage", text=right)
            assistant.advance(case.id)
    output.say("\nTuesday's mail:")
    for case in filter(None, map(assistant.take, samples.TUESDAY)):
        printing.line(case)
    output.say("\nWaiting for your review:")
    for case in assistant.services.cases.all():
        if case.status == "waiting":
            printing.details(case)
