"""The `afterword mail review` command, which takes flags or asks about each case in turn."""

import os
import shlex
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from afterword import InvalidInputError, NotFoundError
from afterword.base.files import to_utf8
from afterword.cli import output
from afterword.cli.mail import printing
from afterword.cli.mail.opening import ConfigPath, load_config, open_assistant
from afterword.cli.output import Output

if TYPE_CHECKING:
    from afterword.mail.assistant import Assistant
    from afterword.mail.cases import Case


def review(
    out: Output,
    id: Annotated[str | None, Argument(help="One message, by the start of its id.")] = None,
    approve: Annotated[bool, Option("--approve", help="Send the reply, book its meeting.")] = False,
    reject: Annotated[bool, Option("--reject", help="Send nothing.")] = False,
    answer: Annotated[str | None, Option(help="Answer its question, or say what to draft.")] = None,
    triage: Annotated[str | None, Option(help="Sort it as ignore, notify or respond.")] = None,
    dismiss: Annotated[
        bool, Option("--dismiss", help="Mark it as seen, or say that an uncertain send arrived.")
    ] = False,
    all: Annotated[bool, Option("--all", help="With --dismiss: every notice, no draft.")] = False,
    sender: Annotated[
        str | None,
        Option("--from", metavar="PATTERN", help="With --dismiss: the notices from these senders."),
    ] = None,
    resend: Annotated[bool, Option("--resend", help="Send a reply that did not arrive.")] = False,
    retry: Annotated[bool, Option("--retry", help="Try a failed message again.")] = False,
    body: Annotated[str | None, Option(help="The reply's new text; - for standard input.")] = None,
    to: Annotated[list[str] | None, Option(help="Replace the recipients. May be repeated.")] = None,
    cc: Annotated[list[str] | None, Option(help="Replace the copies; '' leaves none.")] = None,
    meeting: Annotated[
        str | None, Option(help="What to do about the meeting: accept, decline, cancel or none.")
    ] = None,
    start: Annotated[str | None, Option(help="Set the meeting's time; '' takes it out.")] = None,
    minutes: Annotated[int | None, Option(help="Set the meeting's length.")] = None,
    place: Annotated[str | None, Option(help="Set the meeting's room, address or link.")] = None,
    comment: Annotated[str | None, Option(help="What to do differently from now on.")] = None,
    config: ConfigPath = None,
) -> None:
    """Go through the mail that waits for you: approve, edit, reject, answer or re-sort it."""
    settings = load_config(config)
    from afterword.mail import digest
    from afterword.mail import review as reviewing
    from afterword.mail.cases import OVERTAKEN

    flags = {"approve": approve, "reject": reject, "dismiss": dismiss, "resend": resend}
    flags |= {"retry": retry, "answer": answer is not None, "triage": triage is not None}
    chosen = [name for name, is_set in flags.items() if is_set] or ["comment"] * bool(comment)
    edits = reviewing.Edits(
        body=sys.stdin.read() if body == "-" else body,
        to=to,
        cc=cc,
        meeting=meeting,
        start=start,
        minutes=minutes,
        place=place,
    )
    is_edited = edits != reviewing.Edits()
    is_bulk = all or sender is not None
    if is_bulk and (chosen != ["dismiss"] or id or is_edited or comment):
        raise InvalidInputError("--all and --from go with --dismiss alone, in place of an id.")
    if is_bulk:
        with open_assistant(settings) as assistant:
            seen = reviewing.dismiss_all(assistant.services.cases, sender)
        records = list(map(printing.record, seen))
        out.lines(records, f"{output.counted(len(seen), 'notice')} dismissed.")
        return
    if len(chosen) > 1 or (id is None and (chosen or is_edited)):
        raise InvalidInputError("Give one message's id, and at most one decision.")
    with open_assistant(settings) as assistant:
        cases = assistant.services.cases
        week_ago = datetime.now(UTC) - timedelta(days=7)
        shown = digest.attention(cases.all(), week_ago) if id is None else [cases.get(id)]
        if is_edited:
            before, shown = shown[0], [reviewing.edit(cases, shown[0].id, edits, settings.zone)]
            if approve and (warning := reviewing.new_warning(before, shown[0])):
                assistant.mirror_drafts()
                raise InvalidInputError(
                    f"{warning} The edit is saved, and nothing was sent. Correct the text with "
                    "--body or --answer, or approve again."
                )
        if chosen:
            shown = [_decide(assistant, shown[0], chosen[0], answer or triage, comment)]
        if out.as_json:
            records = list(map(printing.record, shown))
            output.print_json(records if id is None else records[0])
        elif not shown:
            output.say("Nothing waits for you.")
        is_asked = sys.stdin.isatty() and not (chosen or is_edited)
        for case in () if out.as_json else shown:
            printing.details(case, None if chosen else _text(assistant, case))
            if is_asked and not _review_interactively(assistant, case):
                break
        if chosen or is_edited or is_asked:
            assistant.mirror_drafts()
    has_stopped = shown and shown[0].status in ("waiting", "uncertain", "failed", *OVERTAKEN)
    if chosen and has_stopped and shown[0].error:
        raise typer.Exit(1)


def _text(assistant: "Assistant", case: "Case") -> str | None:
    from afterword.mail import presenting

    services, zone = assistant.services, assistant.services.config.zone
    try:
        email = services.email(case)
    except NotFoundError:
        return None
    posts = [one for one in services.posts(case.id) if one.email.id != case.id]
    return presenting.for_review(email, [one.email for one in posts], zone)


def _decide(
    assistant: "Assistant", case: "Case", action: str, text: str | None, comment: str | None
) -> "Case":
    from afterword.mail.review import decide

    cases = assistant.services.cases
    decide(cases, case.id, action, text=text, comment=comment, seen=case.round)
    return assistant.advance(case.id) or cases.get(case.id)


def _choose(choices: tuple[str, ...], default: str | None) -> str:
    while True:
        typed = typer.prompt(", ".join(choices).capitalize(), default=default).strip().lower()
        if len(fitting := [one for one in choices if one.startswith(typed)]) == 1:
            return fitting[0]
        output.notice(f"Type {' or '.join(fitting or choices)}, or enough of it to tell which.")


def _review_interactively(assistant: "Assistant", case: "Case") -> bool:
    """Ask the user what to do with a case. Return False if the user wants to stop."""
    from afterword.mail import review as reviewing

    while True:
        editing = ["edit", "time"] if case.status == "waiting" and not case.is_removal else []
        editing += ["meeting"] if editing and reviewing.meeting_choices(case) else []
        choices = (*reviewing.actions(case), *editing, "triage", "skip", "quit")
        if (action := _choose(choices, "skip")) in ("skip", "quit"):
            print()
            return action == "skip"
        try:
            case = _act(assistant, case, action)
        except InvalidInputError as error:
            output.notice(str(error))
            case = assistant.services.cases.get(case.id)
        printing.details(case)
        if not reviewing.actions(case):
            print()
            return True


def _act(assistant: "Assistant", case: "Case", action: str) -> "Case":
    from afterword.mail.review import Edits, edit, meeting_choices

    services = assistant.services
    if action == "edit":
        edits = Edits(body=_edited(case.draft.body if case.draft else ""))
    elif action == "meeting":
        edits = Edits(meeting=_choose((*meeting_choices(case), "none"), None))
    elif action == "time":
        meeting = case.draft.meeting if case.draft else None
        now = meeting.start[:16] if meeting else "none"
        if (typed := typer.prompt("Start, such as 2027-03-10T14:30, or none", default=now)) == now:
            return case
        edits = Edits(start="" if typed == "none" else typed)
    else:
        text = typer.prompt("Your answer") if action == "answer" else None
        text = _choose(("ignore", "notify", "respond"), case.triage) if action == "triage" else text
        comment = None
        if action in ("approve", "reject", "triage"):
            comment = typer.prompt("Anything to learn from this?", default="", show_default=False)
        return _decide(assistant, case, action, text, comment)
    return edit(services.cases, case.id, edits, services.config.zone, case.round)


def _edited(text: str) -> str:
    usual = "notepad" if os.name == "nt" else "vi"
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or usual
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "reply.txt")).write_text(text, "utf-8", "replace")
        try:
            subprocess.run([*shlex.split(editor), file], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise InvalidInputError(
                f"The editor failed, and the draft is as it was: {error}"
            ) from None
        edited = to_utf8(file.read_bytes()).decode(errors="replace")
    return edited.replace("\r\n", "\n").replace("\r", "\n")
