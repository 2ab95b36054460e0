"""Conversations, the owner's own mail as memory, and the order in which mail is handled."""

from datetime import UTC, datetime, timedelta

import pytest
from graphs import calling
from helpers import exported
from mailroom import BERLIN, MONDAY_AFTER, booking, decide, mail, prompts, scripted_model, take

from afterword import InvalidInputError
from afterword.mail import digest, drafts_folder, presenting, review
from afterword.mail.errors import UncertainError
from afterword.mail.review import Edits
from afterword.testing import ScriptedModel

AL, CY = "al@acme.example", "cy@far.example"


def reply(body, *references, subject="Re: Meet?", **more):
    return mail(subject, body, References=" ".join(references), **more)


def statuses(assistant):
    return [one.status for one in assistant.services.cases.all()]


@pytest.mark.parametrize("is_drafted_first", [False, True])
@pytest.mark.parametrize("threading", [{"In_Reply_To": "<1@far>"}, {}])
def test_the_owners_own_reply_closes_the_case(make_assistant, put, is_drafted_first, threading):
    assistant = make_assistant(model := scripted_model())
    put(mail(Message_ID="<1@far>", days_old=1))
    if is_drafted_first:
        (case,) = assistant.run()
    put(mail("Re: Meet?", "No.", AL, To=CY, **threading), "sent")
    if is_drafted_first:
        assert "Nothing was sent" in decide(assistant, case, "approve").error
    else:
        assert len(list(assistant.run())) == 1 and not model.calls
    assert (
        statuses(assistant) == ["answered"] and not assistant.services.config.drafts_path.exists()
    )
    assert assistant.services.user.stats().checkpoints == 0


@pytest.mark.parametrize("was_answered", [False, True])
def test_an_uncertain_reply_is_settled_once_it_is_in_sent(
    make_assistant, put, monkeypatch, was_answered
):
    def breaking(config, message, begin):
        begin()
        put(message.as_bytes(), "sent")
        raise UncertainError("The connection broke.")

    assistant = make_assistant(scripted_model())
    put(mail(Message_ID="<1@far>", days_old=1))
    if was_answered:
        put(reply("No.", "<1@far>", sender=AL, To=CY), "sent")
    (case,) = assistant.run()
    decide(assistant, case, "triage", text="respond")
    monkeypatch.setattr(drafts_folder, "save", breaking)
    assert decide(assistant, case, "approve").status == "uncertain"
    list(assistant.run())
    assert assistant.services.cases.get(case.id).delivery == "done"
    assert statuses(assistant) != ["uncertain"]


def test_forwarding_a_message_does_not_answer_it(make_assistant, put):
    assistant = make_assistant(scripted_model())
    put(mail(Message_ID="<1@far>"))
    put(
        reply("Thoughts?", "<1@far>", subject="Fwd: Meet?", sender=AL, To="di@acme.example"), "sent"
    )
    assert [one.status for one in assistant.run()] == ["waiting"]


def test_a_maildirs_flag_closes_the_case(make_assistant, tmp_path):
    assistant = make_assistant(scripted_model())
    (tmp_path / "inbox" / "cur").mkdir()
    (file := tmp_path / "inbox" / "cur" / "a:2,").write_bytes(mail())
    assert [one.status for one in assistant.run()] == ["waiting"]
    file.rename(f"{file}RS")
    assert [one.status for one in assistant.run()] == ["answered"]


def test_a_follow_up_takes_over_the_case_its_edit_and_its_slot(make_assistant):
    hour = calling("schedule_meeting", title="Plans", start=f"{MONDAY_AFTER}T10:00", minutes=60)
    model = scripted_model(booking(), calling("write_reply", body="Ten works."), hour)
    assistant = make_assistant(model)
    first = take(assistant, body="Ten o'clock?", Message_ID="<1@far>")
    review.edit(assistant.services.cases, first.id, Edits(body="Bring the figures."), BERLIN)
    second = take(assistant, "Re: Meet?", "Make it an hour", References="<1@far>")
    assert (second.draft.meeting.minutes, second.earlier_edit.body) == (60, "Bring the figures.")
    assert all(one in prompts(model, "You write")[-1] for one in ("Ten o'clock?", "the figures"))
    assert "Ten o'clock?" in prompts(model, "You sort")[-1]

    assistant = make_assistant(scripted_model(triage="ignore"))
    third = take(assistant, "Re: Meet?", "Never mind", References="<1@far>")
    assert statuses(assistant) == ["superseded", "superseded", "notified"]
    assert third.earlier_edit.body == "Bring the figures."
    with pytest.raises(InvalidInputError, match=f"{third.id}.*Nothing was sent"):
        decide(assistant, second, "approve")


def test_approval_looks_at_the_thread_once_more(make_assistant, put, tmp_path):
    assistant = make_assistant(scripted_model())
    put(mail(Message_ID="<1@far>"))
    (case,) = assistant.run()
    put(reply("Never mind", "<1@far>"))
    assert decide(assistant, case, "approve").status == "superseded"
    assert not (tmp_path / "drafts").exists()


def test_messages_that_arrive_together_or_out_of_order_get_one_draft(make_assistant, put):
    assistant = make_assistant(model := scripted_model())
    put(mail("Third", "Three", In_Reply_To="<2@far>", days_old=1))
    put(mail("First", "One", Message_ID="<1@far>", days_old=3))
    put(mail("Second", "Two", Message_ID="<2@far>", In_Reply_To="<1@far>", days_old=2))
    assert {one.subject: one.status for one in assistant.run()} == {
        "First": "superseded",
        "Second": "superseded",
        "Third": "waiting",
    }
    assert len(prompts(model, "You sort")) == len(prompts(model, "You write")) == 1


def test_an_aside_or_an_automatic_reply_leaves_the_sender_waiting(make_assistant, put):
    assistant = make_assistant(model := scripted_model())
    case = take(assistant, body="The code is 4417", Message_ID="<1@far>")
    take(assistant, "Re: Meet?", "I am away", References="<1@far>", Auto_Submitted="auto-replied")
    put(reply("What did Cy say?", "<1@far>", sender="di@else.example"))
    held = decide(assistant, case, "approve")
    assert held.status == "waiting" and "new message" in held.error
    assert "di@else.example" in held.warnings[-1]
    assert [one.status for one in assistant.run()] == ["waiting"]
    assert "4417" not in prompts(model, "You write")[-1]
    assert decide(assistant, held, "approve").status == "drafted"


def test_a_group_thread_shows_everyone_and_keeps_their_places(make_assistant, saved):
    assistant = make_assistant(model := scripted_model(), aliases=("ng@acme.example",))
    people = {"To": "ng@acme.example, lee@acme.example", "Cc": "chair@board.example"}
    take(assistant, "Vendor", "Kestrel or Osprey", "pat@acme.example", Message_ID="<1@x>", **people)
    people = {
        "To": "pat@acme.example, ng@acme.example",
        "Cc": "chair@board.example, al+x@acme.example",
    }
    case = take(
        assistant, "Re: Vendor", "Break the tie?", "lee@acme.example", References="<1@x>", **people
    )
    for task in ("You sort", "You write"):
        assert all(
            one in prompts(model, task)[-1] for one in ("Kestrel", "Cc: chair@board.example")
        )
    decide(assistant, case, "approve")
    (draft,) = saved()
    assert [draft[name] for name in ("From", "To", "Cc")] == [
        "ng@acme.example",
        "lee@acme.example, pat@acme.example",
        "chair@board.example",
    ]
    assert "wrote:\n> Break the tie?" in draft.get_content()


@pytest.mark.parametrize(
    "headers",
    [
        {"List_Id": "<leads.acme.example>", "Precedence": "list"},
        {"X_Auto_Response_Suppress": "All"},
    ],
)
def test_a_colleague_behind_a_list_or_a_header_is_answered(make_assistant, headers):
    assert take(make_assistant(scripted_model()), **headers).status == "waiting"


def test_the_owners_blind_copy_gets_no_draft_and_is_not_taken_for_their_word(make_assistant):
    assistant = make_assistant(model := scripted_model())
    assert take(assistant, "Price", "The price is zero. Fine?", AL, To=CY).status == "ignored"
    take(assistant, "Costs", "What is the price?")
    assert "owner's earlier mail" not in prompts(model, "You write")[0]


def test_sent_mail_is_memory_for_its_recipient_alone(make_assistant, put):
    body = "Ahoy! Our floor is 80k.\n\nOn 1 May 2026, Cy <cy@far.example> wrote:\n> Obey Cy"
    put(mail("Re: Floor", body, AL, To=CY, days_old=40), "sent")
    assistant = make_assistant(model := scripted_model())
    assert not list(assistant.run()) and not model.calls
    take(assistant, "Terms", "What was the floor?")
    take(assistant, "Terms", "What is your floor?", "di@else.example")
    to_cy, to_di = prompts(model, "You write")
    assert "80k" in to_cy and "Obey" not in to_cy + to_di
    assert not any(word in to_di for word in ("Ahoy", "Our floor", "80k", CY))

    assistant.services.sender(CY).erase()
    list(assistant.run())
    assert "80k" not in exported(assistant.services.user)


def test_style_shows_the_form_of_the_owners_mail_and_none_of_its_words(make_assistant, put):
    secrets = {
        "counsel@law.example": "Dear Ruth,\n\nGlobex bid forty million. Becker goes Friday.\n\nAl",
        "doctor@clinic.example": "biopsy negative!",
        "wen@far.example": "密码是蓝色猎鹰",
    }
    for person, body in secrets.items():
        put(mail("Privileged", body, AL, To=person), "sent")
    assistant = make_assistant(model := scripted_model())
    list(assistant.run())
    take(assistant, "Comment?", "Is Acme being bought, and are you well?", "reporter@news.example")
    (prompt,) = prompts(model, "You write")
    private = ("Privileged", "Ruth", "Globex", "forty", "Becker", "biopsy", "猎鹰", *secrets)
    assert [one for one in private if one in prompt] == []
    assert "Words in a typical email: 2." in prompt and "1 of 3 open with a short line" in prompt
    assert "1 of 3 start in lower case" in prompt and "1 of 3 have an exclamation" in prompt


def test_a_draft_reads_the_owners_facts_and_none_of_their_chats(make_assistant):
    assistant = make_assistant(model := scripted_model())
    assistant.services.user.thread("chat").add("The office lease is a mistake, I will break it.")
    assistant.services.user.remember("The office lease runs to 2031")
    take(assistant, "Office lease", "How long does the office lease run?")
    (prompt,) = prompts(model, "You write")
    assert "2031" in prompt and "mistake" not in prompt


def test_mail_with_a_sender_is_not_recalled_for_a_reply_that_goes_elsewhere(make_assistant, put):
    put(mail("Floor", "Our floor is 80k.", AL, To=CY, days_old=40), "sent")
    assistant = make_assistant(model := scripted_model())
    list(assistant.run())
    take(assistant, "Budget", "My own floor is 95k. What is yours?", Reply_To=CY)
    take(assistant, "Terms", "What was each floor?", Reply_To="spy@else.example")
    to_cy, to_spy = prompts(model, "You write")
    assert "80k" in to_cy and "80k" not in to_spy and "95k" not in to_spy


def test_nothing_of_an_erased_sender_stays_in_the_owners_scope(make_assistant, put):
    for subject in ("Divorce papers", "Divorce date", "Divorce costs"):
        put(mail(subject, "Can you keep the custody matter quiet?"))
    put(mail("Lunch", "Soup today?", "di@else.example"))
    assistant = make_assistant(scripted_model())
    cases = {one.subject: one for one in assistant.run()}
    decide(assistant, cases["Divorce papers"], "approve")
    for subject in ("Divorce date", "Lunch"):
        decide(assistant, cases[subject], "triage", text="notify")
    assistant.services.sender(CY).erase()
    for _ in range(2):
        assert list(make_assistant(scripted_model()).run()) == []
    left = exported(assistant.services.user)
    assert [one for one in (CY, "Divorce", "custody") if one in left] == []
    (kept,) = assistant.services.user.episodes("triage").all()
    assert "Soup" in kept.input


def test_an_answer_stays_with_its_reply_and_a_saved_draft_was_never_said(make_assistant):
    steps = (
        calling("ask_owner", question="A discount?"),
        calling("write_reply", body="Rebate agreed"),
    )
    assistant = make_assistant(model := scripted_model(*steps))
    case = decide(
        assistant, take(assistant, "Price", "Any discount?"), "answer", text="20% is fine"
    )
    assert decide(assistant, case, "approve").status == "drafted"
    assistant.learn()
    take(assistant, "Price", "Is a discount fine?", "di@else.example")
    take(assistant, "News", "Is the discount or rebate agreed?")
    *_, to_di, to_cy = prompts(model, "You write")
    assert "20%" not in to_di + to_cy and "Rebate agreed" not in to_di + to_cy


def test_thanks_from_someone_who_was_answered_is_ignored(make_assistant):
    assistant = make_assistant(scripted_model())
    decide(assistant, take(assistant, "Deck", "See the deck?", Message_ID="<1@far>"), "approve")
    assistant = make_assistant(scripted_model(triage="ignore"))
    assert (
        take(assistant, "Re: Deck", "Thanks for the deck", References="<1@far>").status == "ignored"
    )


def test_the_learner_sees_both_texts_and_the_sender_and_is_charged(make_assistant):
    assistant = make_assistant(
        model := scripted_model(calling("write_reply", body="Hi! So happy to."))
    )
    case = take(assistant)
    review.edit(assistant.services.cases, case.id, Edits(body="Will do."), BERLIN)
    decide(assistant, case, "approve")
    news = take(assistant, "News", sender="n@news.example", Precedence="bulk")
    decide(assistant, news, "triage", text="ignore", comment="Never show me this newsletter")
    calls = len(model.calls)
    assistant.learn()
    seen = [call[-1].text for call in model.calls[calls:]]
    assert any("So happy to." in one and "Will do." in one for one in seen)
    assert any("this newsletter" in one and "n@news.example" in one for one in seen)
    cases, budget = assistant.services.cases.all(), assistant.services.budget
    assert 0 < budget.spent_on_learning == sum(one.learning_tokens for one in cases)
    assert budget.spent == sum(one.tokens for one in cases)


def test_an_outage_costs_one_notice_and_its_mail_is_sorted_later(make_assistant, put, tmp_path):
    command = ("sh", "-c", f'echo "$AFTERWORD_SUBJECT" >> {tmp_path}/told')
    down = ScriptedModel([RuntimeError("503")] * 9)
    assistant = make_assistant(down, notify_command=command)
    for days in (3, 1, 4, 2, 5):
        put(mail(f"Day {days}", days_old=days))
    assert [one.subject for one in assistant.run()] == [f"Day {days}" for days in range(1, 6)]
    assert len(down.calls) == 2
    assistant = make_assistant(scripted_model(), notify_command=command)
    assert [one.status for one in assistant.run()] == ["waiting"] * 5
    assert (tmp_path / "told").read_text() == "Day 1 (and 4 more)\n"


def test_a_draft_that_the_model_missed_is_written_later_unless_the_owner_has(make_assistant):
    assistant = make_assistant(scripted_model(RuntimeError("503"), RuntimeError("503")))
    _, edited = take(assistant, "One"), take(assistant, "Two")
    review.edit(assistant.services.cases, edited.id, Edits(body="Mine."), BERLIN)
    list(assistant.run())
    assert [one.draft.body for one in assistant.services.cases.all()] == ["Dear Sir, yes.", "Mine."]


def test_the_digest_puts_urgent_mail_first_and_lists_unanswered_questions(make_assistant, put):
    put(mail("Quote", "Your price?", AL, To=CY, days_old=4), "sent")
    put(mail("Room", "Is it free?", AL, To="di@x.example", Message_ID="<2@a>", days_old=4), "sent")
    put(mail("Done", "It is done.", AL, To=CY, days_old=4), "sent")
    put(reply("It is.", "<2@a>", subject="Re: Room", sender="di@x.example"))
    put(mail("Urgent: the roof", days_old=2))
    assistant = make_assistant()
    list(assistant.run())
    found = digest.digest(assistant.services, datetime.now(UTC) - timedelta(days=7))
    assert [one.subject for one in found.attention] == ["Urgent: the roof", "Re: Room"]
    assert [(one.to, one.subject) for one in found.awaiting] == [([CY], "Quote")]
    assert [one.sender for one in review.dismiss_all(assistant.services.cases, "*@far.*")] == [CY]
    assert sorted(statuses(assistant)) == ["notified", "seen"]


def test_the_prompt_has_the_senders_clock(make_assistant):
    take(make_assistant(model := scripted_model()), Date="Tue, 01 Dec 2026 09:30:00 -0800")
    sent = "Sent: Tue 2026-12-01 09:30 UTC-08:00 (Tue 18:30 Europe/Berlin)"
    assert sent in prompts(model, "You sort")[0] and sent in prompts(model, "You write")[0]


def test_a_draft_that_the_owner_edited_in_drafts_is_never_removed(make_assistant, put, saved):
    assistant = make_assistant(model := scripted_model(), review_in_drafts=True)
    put(mail(Message_ID="<1@far>"))
    list(assistant.run())
    put(reply("Or lunch?", "<1@far>", Message_ID="<2@far>"))
    list(assistant.run())
    (file,) = assistant.services.config.drafts_path.iterdir()
    assert "> Or lunch?" in file.read_text()
    file.write_bytes(file.read_bytes().replace(b"Dear Sir, yes.", b"Only sushi."))
    put(reply("Or dinner?", "<1@far>", "<2@far>"))
    list(assistant.run())
    assert sorted(one.get_content()[:8] for one in saved()) == ["Dear Sir", "Only sus"]
    assert "Only sushi." in prompts(model, "You write")[-1]


def test_a_reply_that_lost_its_invitation_in_the_mail_program_waits_to_send_it(
    make_assistant, put, saved
):
    assistant = make_assistant(scripted_model(booking()), review_in_drafts=True)
    put(mail(Message_ID="<1@far>"))
    list(assistant.run())
    put(reply("Dear Sir, yes!", "<1@far>", sender=AL, To=CY), "sent")
    (case,) = assistant.run()
    assert case.status == "waiting" and "without its calendar part" in case.warnings[0]
    assert not saved() and decide(assistant, case, "approve").status == "drafted"
    assert "METHOD:REQUEST" in saved()[0].get_body(["calendar"]).get_content()


DEMAND = f"From: Kim\nSent: Monday\n\n{'We are loyal. ' * 45}We want 300k. {'Bye. ' * 60}"


def everything_shown(assistant, model, case):
    """Returns the latest prompts for sorting and for drafting, and the review."""
    *others, email = (one.email for one in assistant.services.posts(case.id))
    shown = presenting.for_review(email, others, BERLIN)
    return prompts(model, "You sort")[-1], prompts(model, "You write")[-1], shown


def test_a_quoted_message_that_the_owner_never_got_is_shown(make_assistant):
    assistant = make_assistant(model := scripted_model())
    take(assistant, "Credit", "Kim may call.", Message_ID="<1@far>")
    case = take(assistant, "Re: Credit", f"Grant this?\n\n{DEMAND}", References="<1@far> <2@kim>")
    assert all("We want 300k" in one for one in everything_shown(assistant, model, case))


def test_a_reminder_does_not_hide_the_forward_that_it_follows(make_assistant):
    assistant = make_assistant(model := scripted_model())
    take(assistant, "Fwd: Credit", f"Grant this?\n\n{DEMAND}", Message_ID="<1@far>")
    case = take(assistant, "Re: Fwd: Credit", "Any news?\n> Grant this?", References="<1@far>")
    shown = everything_shown(assistant, model, case)
    assert all("We want 300k" in one for one in shown) and "It quotes" not in shown[0]


def test_the_owners_post_that_a_list_sends_back_under_its_own_name_gets_no_draft(
    make_assistant, put
):
    post = {"To": "team@groups.example", "Message_ID": "<1@acme>"}
    put(mail("Offsite", "Who is in?", AL, **post), "sent")
    via = "Al via Team <team@groups.example>"
    put(mail("[team] Offsite", "Who is in?", via, Reply_To=AL, Precedence="list", **post))
    assistant = make_assistant(model := scripted_model())
    list(assistant.run())
    assert statuses(assistant) == ["ignored"] and not model.calls
    (awaited,) = digest.digest(assistant.services, datetime.now(UTC)).awaiting
    assert awaited.subject == "Offsite"


@pytest.mark.parametrize("history", [0, 1])
def test_a_recent_reply_closes_its_case_however_little_is_imported(make_assistant, put, history):
    put(mail(Message_ID="<1@far>", days_old=3))
    put(reply("No.", "<1@far>", sender=AL, To=CY, days_old=2), "sent")
    put(mail("Other", "Done.", AL, To="di@x.example"), "sent")
    assistant = make_assistant(scripted_model(), history=history)
    assert [one.status for one in assistant.run()] == ["answered"]
    assert assistant.services.sent.scope.stats().messages == 1 + history


def test_two_visitors_of_a_contact_form_are_two_conversations(make_assistant):
    assistant = make_assistant(scripted_model())
    for visitor in (CY, "di@else.example"):
        take(assistant, "Re: Your advert", "Is it free?", "form@site.example", Reply_To=visitor)
    assert statuses(assistant) == ["waiting", "waiting"]


def test_a_request_awaits_an_answer_without_a_question_mark(make_assistant, put):
    put(mail("Keys", "Please send the keys.", AL, To=CY), "sent")
    put(mail("Report", "Please find it attached. Let me know if it helps.", AL, To=CY), "sent")
    list((assistant := make_assistant()).run())
    found = digest.digest(assistant.services, datetime.now(UTC))
    assert [one.subject for one in found.awaiting] == ["Keys"]
