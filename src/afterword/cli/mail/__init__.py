"""The email assistant's commands."""

import signal
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from afterword import InvalidInputError, NotFoundError, UnavailableError
from afterword.base import validation
from afterword.base.serialization import to_jsonable
from afterword.cli import options, output
from afterword.cli.mail import deciding, printing, setup
from afterword.cli.mail.opening import ConfigPath, load_config, open_assistant, require_extra
from afterword.cli.options import AnyModel, Place
from afterword.cli.output import Output, counted

if TYPE_CHECKING:
    from afterword.mail.assistant import Assistant

_LONGEST_PAUSE_SECONDS = 900
JsonLines = Annotated[bool, Option("--json", help="Print one JSON object a line.")]


def run(
    watch: Annotated[bool, Option("--watch", help="Keep looking for new mail.")] = False,
    since: Annotated[str | None, Option(metavar="DATE", help="Go back to this day's mail.")] = None,
    config: ConfigPath = None,
    as_json: JsonLines = False,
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
                output.notice(f"{counted(handled, 'message')} handled.{rest}")
                return
            pause = settings.poll_seconds
            print(end="", flush=True)
            time.sleep(max(min(pause * 2**failures, _LONGEST_PAUSE_SECONDS), pause))


def triage(
    place: Place,
    path: Annotated[Path, Argument(help="An .eml file, an mbox, a Maildir or a folder of them.")],
    model: AnyModel = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Use this config file's rules, model and memory.")
    ] = None,
    as_json: JsonLines = False,
) -> None:
    """Sort the mail in a file or folder. It needs no config, and sends and keeps nothing."""
    require_extra()
    from afterword.mail import files, parsing, spending
    from afterword.mail.config import Config
    from afterword.mail.errors import UnreadableError
    from afterword.mail.triage import Classifier, Verdict

    settings = load_config(config) if config else Config(address="")
    place.db, name = settings.database or place.db, model or settings.model
    user, seen = None, 0
    if options.exists(place.db):
        user = place.open_memory(encode=True).scope(*(place.labels or settings.scope))
        user = user if "triage" in (*user.episode_names(), *user.instruction_names()) else None
    # The config's settings are for the config's model.
    further = settings.model_settings if name == settings.model else None
    classifier = Classifier(settings, user, spending.load_model(name, further) if name else None)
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
            found = {"triage": verdict.triage, "reason": verdict.reason, "decided_by": verdict.by}
            work = {"tokens": verdict.tokens, "error": verdict.error, "source": raw.where}
            about = {"sender": email.sender, "subject": email.subject, "text": email.text}
            printing.json_line({**found, **work, **about})
        else:
            cost = f"{verdict.by}, {counted(verdict.tokens, 'token')}"
            problem = f" Problem: {' '.join(verdict.error.split())}" if verdict.error else ""
            output.say(f"{verdict.triage:<8}{email.sender or '?'}: {email.subject}")
            output.say(f"{'':8}{verdict.reason} ({cost}){problem}")
    if not seen:
        output.notice(
            f"{path} holds no mail. A folder must be a Maildir, or hold .eml or .mbox files."
        )


def digest(
    out: Output,
    days: Annotated[int, Option(min=1, max=10_000, help="How many days to look back.")] = 7,
    all: Annotated[bool, Option("--all", help="List everything, and what was ignored.")] = False,
    config: ConfigPath = None,
) -> None:
    """List what needs your attention, what awaits an answer, and what was learned."""
    with open_assistant(load_config(config)) as assistant:
        from afterword.mail.digest import digest as make_digest

        found = make_digest(assistant.services, datetime.now(UTC) - timedelta(days=days))
    if out.as_json:
        lists = {
            name: list(map(printing.record, getattr(found, name)))
            for name in ("attention", "ignored")
        }
        output.print_json({**to_jsonable(found), **lists})
    else:
        printing.digest(found, all)


def away(
    out: Output,
    fact: Annotated[str | None, Argument(help='Such as "No meetings before 10 next week".')] = None,
    block: Annotated[str | None, Option(metavar="ID", help="Let this fact block meetings.")] = None,
    unblock: Annotated[str | None, Option(metavar="ID", help="Let this fact block none.")] = None,
    config: ConfigPath = None,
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
    records = [{**to_jsonable(one), availability.MARK: value} for one, value in marks]
    rows = (
        (one.id, availability.describe(one) if value else "nothing", output.described(one))
        for one, value in marks
    )
    out.table(records, ("Id", "Blocks", "Fact"), rows, "No fact has dates.")


def free(
    out: Output,
    start: Annotated[str | None, Option(metavar="DATE", help="Start then, not today.")] = None,
    days: Annotated[int, Option(min=1, max=366, help="How many days to search.")] = 7,
    minutes: Annotated[int, Option(min=1, max=1440, help="How long the meeting is.")] = 30,
    config: ConfigPath = None,
) -> None:
    """List the times that the assistant would offer for a meeting."""
    with open_assistant(settings := load_config(config)) as assistant:
        from afterword.mail.availability import format_slot

        first = validation.moment_or_now(start, settings.zone).date()
        slots = list(assistant.services.availability().free(first, days, minutes))
    text = "\n".join(format_slot(*slot) for slot in slots) or "No time is free."
    out.lines([{"start": begin, "end": end} for begin, end in slots], text)


def demo(
    model: AnyModel = None,
    db: Annotated[str | None, Option(metavar="PATH", help="Keep it in this new database.")] = None,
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


app = options.subcommands(
    "An email assistant that learns from your corrections.",
    init=setup.init,
    login=setup.login,
    check=setup.check,
    run=run,
    triage=triage,
    review=deciding.review,
    digest=digest,
    away=away,
    free=free,
    demo=demo,
)
