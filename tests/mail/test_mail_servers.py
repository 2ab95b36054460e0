"""The assistant against Dovecot, aiosmtpd and Radicale."""

import json
from datetime import UTC, datetime, timedelta

import httpx
import icalendar
import pytest
from graphs import calling
from helpers import ROOT, eventually, finish, start_python
from mailroom import (
    BERLIN,
    MONDAY_AFTER,
    NEXT_MONDAY,
    WEEKLY,
    calendar,
    decide,
    mail,
    prompts,
    scripted_model,
    take,
)
from servers import PASSWORD, Dovecot, issue_certificate, radicale

from afterword import InvalidInputError
from afterword.mail.errors import MailError

pytestmark = pytest.mark.slow


def test_from_a_meeting_request_to_a_learned_preference(account, smtp, tmp_path):
    with radicale(tmp_path) as url:
        login = ("al", PASSWORD)
        httpx.put(f"{url}weekly.ics", content=calendar(WEEKLY), auth=login).raise_for_status()
        rest = f'[calendar]\nurl = "{url}"\nuser = "al"\nsecret_env = "MAIL_PASSWORD"'
        account.configure(smtp, 'sent_folder = "Sent"', rest)
        # The review names a model and never calls it: its feedback are left as jobs.
        account.file.write_text(f'model = "ollama:unused"{account.file.read_text()}')
        account.receive(
            mail("Plans", "Can we meet on a Monday?", Message_ID="<2@far>", References="<1@far>")
        )
        # The model tries the week off and the weekly event first, and then takes what it is shown.
        first_process = f"""
            import re
            from pathlib import Path
            sys.path.insert(0, {str(ROOT / "tests")!r})
            from mailroom import *
            from afterword.mail import config
            from afterword.mail.assistant import Assistant, open_memory

            def reply(messages):
                if not messages[0].text.startswith("You write"):
                    return {{"triage": "respond", "reason": "It asks.", "facts": []}}
                results = [one.text for one in messages if one.type == "tool"]
                if len(results) == 4:
                    print(*results, sep="|")
                    return calling("write_reply", body="Dear Sir, I have sent an invitation.")
                if len(results) == 2:
                    return calling("check_availability", first_day="{NEXT_MONDAY}", days=14)
                tries = ["{NEXT_MONDAY}T11:00", "{MONDAY_AFTER}T09:30"]
                tries += ["", *re.findall(r"\\d{{4}}\\S+ \\d\\d:\\d\\d", "".join(results))]
                return calling("schedule_meeting", title="Plans", start=tries[len(results)])

            settings, model = config.load(Path(sys.argv[1])), ScriptedModel(reply)
            assistant = Assistant(settings, open_memory(settings.database, model), model, print)
            assistant.services.user.remember("No meetings next week")
            assistant.services.user.remember("Avoiding sugar for the next two months")
            print(*(case.id for case in assistant.run()))
        """
        *results, id = finish(start_python(first_process, account.file)).splitlines()
        assert (
            "a limit on the owner's time" in results[0] and "an event in the calendar" in results[0]
        )
        assert not smtp.messages and httpx.get(url, auth=login).text.count("BEGIN:VEVENT") == 1

        body = "Hi Cy, invitation attached. Cheers"
        done = finish(account.command("review", id, "--body", body, "--approve", "--json"))
        assert json.loads(done)["status"] == "sent"
        ((recipients, reply),) = smtp.messages
        assert recipients == ["cy@far.example"] and reply["Subject"] == "Re: Plans"
        assert (reply["In-Reply-To"], reply["References"]) == ("<2@far>", "<1@far> <2@far>")
        assert reply.get_body(["plain"]).get_content().startswith(f"{body}\r\n\r\nOn ")
        invitation = icalendar.Calendar.from_ical(reply.get_body(["calendar"]).get_content())
        (invited,) = invitation.events
        assert (invitation["METHOD"], invited["ATTENDEE"]) == ("REQUEST", "mailto:cy@far.example")
        assert f"{invited.start.astimezone(BERLIN):%F %R}" == f"{MONDAY_AFTER} 10:00"

        account.receive(mail("Budget", "Is the budget fine?"))
        with account.assistant(model := scripted_model()) as assistant:
            assert [case.subject for case in assistant.run()] == ["Budget"]
            with pytest.raises(InvalidInputError, match="is sent"):
                decide(assistant, assistant.services.cases.get(id), "approve")
        assert "Cheers" in model.calls[0][-1].text
        assert "Sign off with Cheers." in prompts(model, "You write")[0]
        booked = icalendar.Calendar.from_ical(httpx.get(url, auth=login).text).events
        assert sorted(one["UID"] for one in booked) == sorted(["e0", invited["UID"]])
    assert len(smtp.messages) == len(account.flags("Gesendet")) == 1
    assert account.flags("INBOX") == [set(), set()]


def test_a_big_inbox_is_read_from_recent_mail_on_and_each_message_once(account):
    account.configure()
    account.receive(*(mail(f"Old {n}") for n in range(50)), days_old=30)
    account.receive(mail("Older"), days_old=10)
    account.receive(again := mail("Recent"), b"\xff no headers at all")
    assert account.run() == ["Recent", "INBOX, UID 53"]
    account.receive(again, mail("Moved here late"), days_old=100)
    assert account.run() == ["Moved here late"]
    assert account.run(datetime.now(UTC) - timedelta(days=15)) == ["Older"]


def test_a_rebuilt_folder_loses_and_repeats_nothing(account):
    account.configure(inbox='folder = "Work"')
    first, second, third = mail("First"), mail("Second", days_old=1), mail("Third")
    for messages, expected in (
        ([first, second], ["First", "Second"]),
        # The first is no longer there, which closes its case.
        ([third, second], ["Third", "First"]),
    ):
        with account.dovecot.client(account.user) as client:
            if client.folder_exists("Work"):
                client.delete_folder("Work")
            client.create_folder("Work")
            for one in messages:
                client.append("Work", one)
        assert account.run() == expected


@pytest.mark.parametrize(
    ("changed", "secret", "cause"),
    [
        ({"trust": ""}, PASSWORD, "not trusted"),
        ({"host": "127.0.0.1"}, PASSWORD, "not trusted"),
        ({}, "wrong", "refused the login"),
        ({}, "", "MAIL_PASSWORD is not set"),
        ({"inbox": 'folder = "Nowhere"'}, PASSWORD, "Nowhere"),
    ],
)
def test_a_refusal_names_its_cause(account, monkeypatch, changed, secret, cause):
    account.configure(**changed)
    monkeypatch.setenv("MAIL_PASSWORD", secret)
    with pytest.raises(MailError, match=cause):
        account.run()


def test_a_token_from_a_command_over_starttls_and_a_draft_on_the_server(account):
    inbox = f'security = "starttls"\noauth2 = true\nsecret_command = ["echo", "{PASSWORD}"]'
    account.configure(inbox=inbox, port=account.dovecot.starttls_port)
    account.receive(mail())
    with account.assistant(scripted_model()) as assistant:
        (case,) = assistant.run()
        assert decide(assistant, case, "approve").status == "drafted"
    assert account.flags("Drafts") == [{rb"\Draft"}]


def test_watching_outlasts_a_restart_of_the_server(account, tmp_path, folder):
    (own := folder / "restarted").mkdir()
    issue_certificate(own)
    account, told = type(account)(server := Dovecot(own), tmp_path), tmp_path / "told"
    notify = f"""[notify]\ncommand = ["sh", "-c", 'echo "$AFTERWORD_SUBJECT" >> {told}']"""
    account.configure(inbox="poll_seconds = 1", rest=notify)
    watching = account.command("run", "--watch")
    try:
        assert "cannot be reached" in watching.stderr.readline()
        with server.serving():
            account.receive(mail("$(touch hacked); `id`"))
            eventually(lambda: told.exists() and told.read_text())
    finally:
        watching.terminate()
    assert "notified" in finish(watching) and told.read_text() == "$(touch hacked); `id`\n"


def test_a_refused_reply_waits_and_a_broken_send_is_uncertain(account, smtp):
    account.configure(smtp)
    with account.assistant(scripted_model()) as assistant:
        case, smtp.then = take(assistant), "554 Not today"
        case = decide(assistant, case, "approve")
        assert (case.status, smtp.messages) == ("waiting", []) and "Not today" in case.error
        smtp.then = "hang up"
        assert decide(assistant, case, "approve").status == "uncertain"
        with pytest.raises(InvalidInputError, match="resend, dismiss"):
            decide(assistant, case, "approve")
        smtp.then = None
        assert not list(assistant.run()) and len(smtp.messages) == 1
        assert decide(assistant, case, "resend").status == "sent" and len(smtp.messages) == 2


def test_a_kill_during_a_send_never_sends_twice(account, smtp, tmp_path):
    (ics := tmp_path / "calendar.ics").write_text(calendar(WEEKLY))
    account.configure(smtp, rest='[calendar]\npath = "calendar.ics"')
    booking = calling("schedule_meeting", title="Plans", start=f"{MONDAY_AFTER}T10:00")
    with account.assistant(scripted_model(booking)) as assistant:
        case = take(assistant)
    accept = smtp.handle_DATA

    async def accept_and_kill(*arguments):
        answer = await accept(*arguments)
        reviewing.kill()
        reviewing.wait()
        return answer

    smtp.handle_DATA = accept_and_kill
    reviewing = account.command("review", case.id, "--approve")
    reviewing.communicate()
    with account.assistant(scripted_model()) as assistant:
        (case,) = assistant.run()
        assert case.status == "uncertain" and ics.read_text().count("BEGIN:VEVENT") == 1
        assert decide(assistant, case, "dismiss").status == "sent"
    assert len(smtp.messages) == 1 and ics.read_text().count("BEGIN:VEVENT") == 2


def test_a_notice_by_mail_does_not_cause_another(account, smtp):
    account.configure(smtp, rest="[notify]\nmail = true")
    account.receive(mail("Disk full"))
    account.run()
    ((recipients, notice),) = smtp.messages
    assert recipients == ["al@acme.example"] and "Disk full" in notice["Subject"]
    account.receive(notice.as_bytes())
    assert account.run() == [notice["Subject"]] and len(smtp.messages) == 1
