"""Longer use of the assistant, against Dovecot, aiosmtpd and Radicale."""

import json
from datetime import timedelta

import httpx
import icalendar
import pytest
from graphs import calling
from mailroom import (
    BERLIN,
    MONDAY_AFTER,
    booking,
    command,
    decide,
    invitation,
    mail,
    prompts,
    scripted_model,
)
from servers import PASSWORD, radicale

pytestmark = pytest.mark.slow
AL, LOGIN, SENT = "al@acme.example", ("al", PASSWORD), "Gesendet"
TUESDAY = MONDAY_AFTER + timedelta(days=1)


def says(body):
    return calling("write_reply", body=body)


@pytest.mark.parametrize("shown_as", ["labels", "folders"])
def test_a_week(account, smtp, tmp_path, shown_as):
    def day(*steps, triage="respond"):
        """Start the assistant afresh, make one pass, and return the case that waits."""
        models.append(model := scripted_model(*steps, triage=triage, rule="Open with Ahoy."))
        with account.assistant(model) as assistant:
            list(assistant.run())
            waiting = [one for one in assistant.services.cases.all() if one.status == "waiting"]
        assert len(waiting) <= 1 and len(account.messages("Drafts")) == len(waiting)
        return next(iter(waiting), None)

    def approve(case):
        with account.assistant() as assistant:
            return decide(assistant, case, "approve").status

    def booked():
        found = icalendar.Calendar.from_ical(httpx.get(url, auth=LOGIN).text).events
        return sorted(f"{one['SUMMARY']} {one.start.astimezone(BERLIN):%a %R}" for one in found)

    models = []
    with radicale(tmp_path) as url:
        account_url = url.removesuffix("work/")
        rest = f'[calendar]\nurl = "{account_url}"\nuser = "al"\nsecret_env = "MAIL_PASSWORD"'
        account.configure(smtp, f'review_in_drafts = true\nshow_triage = "{shown_as}"', rest)
        # The Sent folder has a German name, so only its flag can tell what it is.
        account.receive(
            mail("Trip", "Ahoy Fay, safe travels. Onward, Al", AL, To="fay@x.example"), folder=SENT
        )

        # On Monday the owner answers from the phone while a draft waits.
        account.receive(mail("Budget", "Can you approve 40k?", Message_ID="<budget@far>"))
        case = day()
        phone = mail(
            "Re: Budget", "No, cap it at 25k.", AL, To="cy@far.example", In_Reply_To="<budget@far>"
        )
        account.receive(phone, folder=SENT)
        assert approve(case) == "answered" and day() is None

        # On Tuesday a follow-up changes a request.
        bo = {"sender": "bo@far.example"}
        account.receive(mail("Roadmap", "Monday at 10:00?", Message_ID="<bo1@far>", **bo))
        first = day(booking())
        bo["References"] = "<bo1@far>"
        account.receive(mail("Re: Roadmap", "Make it an hour", **bo))
        assert approve(first) == "superseded"
        hour = calling(
            "schedule_meeting", title="Roadmap", start=f"{MONDAY_AFTER}T10:00", minutes=60
        )
        assert approve(day(hour, says("An hour it is."))) == "sent"
        assert booked() == ["Roadmap Mon 10:00"]

        # On Wednesday the owner breaks a tie in a group, and accepts an invitation.
        group = {"Cc": "chair@board.example", "To": f"{AL}, lee@acme.example"}
        account.receive(
            mail("Vendor", "Kestrel or Osprey", "pat@acme.example", Message_ID="<v@x>", **group)
        )
        assert day(triage="notify") is None
        group |= {"To": f"pat@acme.example, {AL}", "References": "<v@x>"}
        account.receive(mail("Re: Vendor", "Break the tie?", "lee@acme.example", **group))
        assert approve(day(says("The first."))) == "sent"
        assert "Kestrel or Osprey" in prompts(models[-1], "You write")[0]
        account.receive(
            invitation(f"DTSTART;TZID=Europe/Berlin:{TUESDAY:%Y%m%d}T140000\nDURATION:PT1H")
        )
        assert (
            approve(day(calling("answer_invitation", accept=True), says("I will come."))) == "sent"
        )

        # That evening a newsletter is sorted away, and the owner takes it back on the phone.
        account.receive(mail("Kiln News 7", "Glazes.", "news@kiln.example", Precedence="bulk"))
        assert day(triage="ignore") is None
        assert account.whereabouts("Kiln News 7") == ["Afterword-Ignore"]
        if shown_as == "folders":
            account.move("Kiln News 7", "Afterword-Notify")
        else:
            account.label("Kiln News 7", "Afterword-Notify")
        account.receive(mail("Kiln News 8", "Glazes.", "news@kiln.example", Precedence="bulk"))
        assert day(triage="ignore") is None
        assert [account.whereabouts(f"Kiln News {n}") for n in (7, 8)] == [["Afterword-Notify"]] * 2

        # A recruiter's mail is deleted on the phone, which frees the slot that its draft offered.
        account.receive(mail("Coffee?", "Tuesday at nine?", "rex@hire.example"))
        assert day(booking(TUESDAY, "09:00")).draft.meeting
        account.move("Coffee?", "Trash")
        assert day() is None

        # On Thursday the meeting is moved, and on Friday it is cancelled.
        account.receive(mail("Re: Roadmap", "Can we move it to Tuesday?", **bo))
        assert approve(day(booking(TUESDAY, "09:00"), says("Moved."))) == "sent"
        assert booked() == ["Board prep Tue 14:00", "Roadmap Tue 09:00"]
        account.receive(mail("Re: Roadmap", "Please call it off.", **bo))
        assert approve(day(calling("cancel_meeting"), says("Called off."))) == "sent"

        # On Saturday the owner edits a draft in their mail program, and sends it from there.
        account.receive(mail("Deck", "Can you look at my slides?", "di@far.example"))
        deck = day(says("I would be delighted to look at the slides."))
        (draft,) = account.messages("Drafts")
        draft.set_content(draft.get_content().replace("I would be delighted to", "Ahoy Di, will"))
        draft.replace_header("Message-ID", "<new@mail.program>")
        account.receive(draft.as_bytes(), folder=SENT)
        assert day() is None
        learned = "\n".join(call[-1].text for call in models[-1].calls)
        assert "I would be delighted to" in learned and "Ahoy Di, will look" in learned

        # On Sunday a new question gets the week's words and style.
        account.receive(mail("Cap", "What was the cap again?"))
        day()
        (prompt,) = prompts(models[-1], "You write")
        assert "cap it at 25k" in prompt and "<style>" in prompt
        assert not any(one in prompt for one in ("Onward, Al", "Ahoy"))
        account.move("Cap", "Archive")
        account.receive(mail("Notes", "And my notes?", "di@far.example"))
        day()
        (to_di,) = prompts(models[-1], "You write")
        assert "Open with Ahoy." in to_di and "Ahoy Di, will look" in to_di
        assert "An hour it is" not in prompt
        assert booked() == ["Board prep Tue 14:00"]

    def outline(recipients, message):
        part = message.get_body(["calendar"])
        parsed = part and icalendar.Calendar.from_ical(part.get_content())
        scheduling = parsed and (parsed["METHOD"], parsed.events[0]["SEQUENCE"])
        uids.append(parsed and parsed.events[0]["UID"])
        return recipients, message.get_body(["plain"]).get_content().splitlines()[0], scheduling

    uids = []
    assert [outline(*one) for one in smtp.messages] == [
        (["bo@far.example"], "An hour it is.", ("REQUEST", 0)),
        (["lee@acme.example", "pat@acme.example", "chair@board.example"], "The first.", None),
        (["vi@far.example"], "I will come.", ("REPLY", 0)),
        (["bo@far.example"], "Moved.", ("REQUEST", 1)),
        (["bo@far.example"], "Called off.", ("CANCEL", 2)),
    ]
    assert uids[0] == uids[3] == uids[4] and smtp.messages[1][1]["Cc"] == "chair@board.example"
    assert json.loads(command("review", deck.id, "--json", config=account.file))["status"] == "sent"
    assert all(one.startswith(b"Afterword-") for flags in account.flags("INBOX") for one in flags)
    assert len(account.messages(SENT)) == 3 + len(smtp.messages)


def test_a_first_run_sorts_the_one_new_message_first_and_sends_one_notice(account, smtp):
    account.configure(smtp, rest="[notify]\nmail = true")
    account.receive(mail("The site is down", "Can we roll back?", days_old=1))
    account.receive(*(mail(f"Note {n}", "Done.") for n in range(300)), flags=[rb"\Seen"])
    with account.assistant(model := scripted_model(triage="notify")) as assistant:
        first, *backlog = assistant.run()
        assert sum(one.is_deferred for one in assistant.services.cases.all()) == 250
    assert first.subject == "The site is down" and first.subject in prompts(model, "You sort")[0]
    assert [one.status for one in backlog] == ["seen"] * 50
    assert [message["Subject"] for _, message in smtp.messages] == ["[notified] The site is down"]


def test_the_first_import_is_bounded_shows_progress_and_calls_no_model(account):
    account.configure(inbox="history = 12")
    account.receive(
        *(mail(f"Sent {n}", "Done.", AL, To="cy@far.example") for n in range(20)), folder=SENT
    )
    account.receive(*(mail(f"Old {n}", days_old=30) for n in range(55)), days_old=30)
    shown = []
    for _ in range(2):
        with account.assistant(
            model := scripted_model(), lambda *step: shown.append(step)
        ) as assistant:
            assert not list(assistant.run()) and not model.calls
            kept = assistant.services.sent.scope.thread("cy@far.example").messages()
            assert assistant.services.user.stats().messages == 24
    assert [one.text.split()[1] for one in kept] == [str(n) for n in range(8, 20)]
    assert shown == [(stage, n + 1, 12) for stage in ("sent mail", "older mail") for n in range(12)]


def test_only_its_own_untouched_drafts_leave_the_drafts_folder(account, smtp):
    account.configure(smtp, "review_in_drafts = true")
    account.receive(mail("One"), mail("Two"))
    with account.assistant(scripted_model()) as assistant:
        cases = {one.subject: one for one in assistant.run()}
        with account.dovecot.client(account.user) as client:
            client.select_folder("Drafts")
            (uid,) = client.search(["SUBJECT", "Two"])
            edited = client.fetch([uid], ["BODY[]"])[uid][b"BODY[]"].replace(b"Dear Sir", b"Hi")
            client.append("Drafts", edited)
            client.delete_messages([uid])
        assert "edited it in Drafts" in decide(assistant, cases["Two"], "approve").error
        assert decide(assistant, cases["One"], "approve").status == "sent"
        list(assistant.run())
    assert [one["Subject"] for one in account.messages("Drafts")] == ["Re: Two"] * 2
    assert len(smtp.messages) == 1


def test_a_draft_that_is_sent_as_it_is_books_its_meeting_and_teaches_nothing(account, smtp):
    account.configure(smtp, "review_in_drafts = true")
    account.receive(mail())
    with account.assistant(scripted_model(booking())) as assistant:
        (case,) = assistant.run()
        account.receive(account.messages("Drafts")[0].as_bytes(), folder=SENT)
        assert decide(assistant, case, "approve").status == "sent"
        assert assistant.services.calendars.busy(*case.draft.meeting.span)
        assert not assistant.services.user.jobs() and not assistant.services.sent.own_wording(
            {"cy@far.example"}, 1
        )
    assert not smtp.messages


def test_the_answered_flag_closes_a_case_and_sent_mail_settles_an_uncertain_one(account, smtp):
    account.configure(smtp)
    account.receive(mail("One"), mail("Two"))
    with account.assistant(scripted_model()) as assistant:
        cases, smtp.then = {one.subject: one for one in assistant.run()}, "hang up"
        assert decide(assistant, cases["Two"], "approve").status == "uncertain"
        account.receive(smtp.messages[0][1].as_bytes(), folder=SENT)
        with account.dovecot.client(account.user) as client:
            client.select_folder("INBOX")
            client.add_flags(client.search(["SUBJECT", "One"]), [rb"\Answered"])
        assert {one.subject: one.status for one in assistant.run()} == {
            "One": "answered",
            "Two": "sent",
        }
    assert len(smtp.messages) == 1
