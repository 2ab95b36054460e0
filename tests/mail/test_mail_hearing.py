"""What the owner says becomes a limit on their time, a rule or a fact, and they are told which."""

from datetime import datetime, timedelta

import pytest
from graphs import calling
from helpers import exported
from mailroom import (
    BERLIN,
    MONDAY_AFTER,
    NEXT_MONDAY,
    booking,
    decide,
    mail,
    prompts,
    scripted_model,
    take,
)

from afterword import InvalidInputError
from afterword.mail import availability, digest, hearing, weekly

AL, CY = "al@acme.example", "cy@far.example"


def free(assistant, monday=NEXT_MONDAY):
    slots = assistant.services.availability().free(monday, 5, 30)
    return " ".join(f"{start:%a}{start.hour}-{end.hour}" for start, end in slots)


@pytest.mark.parametrize(
    ("words", "times"),
    [
        ("No meetings before ten until 15 March", "every day before 10:00"),
        ("Nothing before 9:30am or after 4", "every day before 09:30 and after 16:00"),
        ("No calls between 12 and 1 for the next 6 weeks", "every day 12:00-13:00"),
        ("Monday mornings and Friday afternoons", "Mon before 12:00; Fri after 12:00"),
        ("before 10 on Mondays and after 3 on Fridays", "Mon before 10:00; Fri after 15:00"),
        ("Off Friday afternoon from 2 to 4", "Fri 14:00-16:00"),
        ("Away next week except Tuesday", "Mon all day; Wed to Sun all day"),
        ("Mon-Wed 9-11", "Mon to Wed 09:00-11:00"),
        ("Away Monday 5 April to Friday 16 April", None),
        ("Away from Monday to next Friday", None),
        ("Away March 22-26", None),
        ("Off for 2-3 weeks, until Monday", None),
    ],
)
def test_times_of_the_week_are_told_from_dates(words, times):
    week = weekly.read(words)
    assert (None if week is None else weekly.describe(week)) == times


@pytest.mark.parametrize(
    ("words", "next_week", "week_after"),
    [
        ("No meetings before 10 next week", "Mon10-17 Tue10-17 Wed10-17 Thu10-17 Fri10-17", None),
        ("No meetings on Fridays for the next 6 weeks", *["Mon9-17 Tue9-17 Wed9-17 Thu9-17"] * 2),
        ("No meetings on Fridays", *["Mon9-17 Tue9-17 Wed9-17 Thu9-17"] * 2),
        ("No meetings every Friday", *["Mon9-17 Tue9-17 Wed9-17 Thu9-17"] * 2),
        ("I only take meetings on Tuesdays after 2pm", *["Tue14-17"] * 2),
        ("Fridays are fine, but never Mondays", *["Tue9-17 Wed9-17 Thu9-17 Fri9-17"] * 2),
        ("I leave at 3 on Mondays", *["Mon9-15 Tue9-17 Wed9-17 Thu9-17 Fri9-17"] * 2),
        (
            "No meetings on Monday mornings or Friday afternoons",
            *["Mon12-17 Tue9-17 Wed9-17 Thu9-17 Fri9-12"] * 2,
        ),
        ("Hiking next week", "", None),
    ],
)
def test_a_limit_binds_only_its_times(make_assistant, words, next_week, week_after):
    assistant = make_assistant()
    usual = free(assistant)
    (heard,) = hearing.hear(assistant.services, words, "away")
    assert heard.shown.startswith("A limit on your time")
    assert (free(assistant), free(assistant, MONDAY_AFTER)) == (next_week, week_after or usual)


def test_one_appointment_does_not_come_back_each_week(make_assistant):
    assistant = make_assistant()
    hearing.hear(assistant.services, "Dentist on Wednesday from 2 to 4", "away")
    (fact,) = assistant.services.user.facts(all=True)
    assert fact.valid_until - datetime.now(BERLIN) < timedelta(days=9)
    for words in (
        "No meetings",
        "Every other Friday off",
        "I'm free on Friday after all",
        "Free on Friday after all",
        "Can meet Thursday now",
        "I can do Tuesday again",
        "The trip on March 3 is cancelled",
    ):
        with pytest.raises(InvalidInputError, match="names no days or weekly hours"):
            hearing.hear(assistant.services, words, "away")
    assert len(assistant.services.user.facts(all=True)) == 1


def test_a_bare_appointment_is_a_limit_when_it_is_given_as_one(make_assistant):
    services = make_assistant().services
    for words in ("jury duty on Monday", "Funeral on Thursday", "surgery tomorrow"):
        assert [one.is_limit for one in hearing.hear(services, words, "away")] == [True]


@pytest.mark.parametrize(
    ("said", "blocks"),
    [
        ("No meetings this week", True),
        ("I can't take meetings this week", True),
        ("I'm on holiday next week", True),
        ("I am out of the office until Friday", True),
        ("I'm taking next week off", True),
        ("The office is closed next week", True),
        ("Avoiding sugar this month", False),
        ("I'm off sugar this month", False),
        ("I'm off dairy this month", False),
        ("I'm off the whole of next week", True),
        ("I'll be out next week", True),
        ("Don't schedule anything next week", True),
        ("Vacation requests are due next week", False),
        ("No meetings on Fridays this month", True),
        ("No calls with recruiters this month", False),
        ("Priya is on holiday next week", False),
        ("I'm not away next week", False),
        ("No meetings before ten", True),
    ],
)
def test_which_facts_limit_the_owners_time(make_assistant, said, blocks):
    assert availability.blocks(make_assistant().services.user.remember(said)) == blocks


@pytest.mark.parametrize(("action", "way"), [("reject", "comment"), ("answer", "text")])
def test_a_limit_in_a_comment_or_an_answer_blocks_and_ends(make_assistant, action, way):
    assistant = make_assistant(model := scripted_model())
    words = "I can't take meetings next week, I'm in hospital."
    case = decide(assistant, take(assistant), action, **{way: words})
    assert "A limit on your time" in case.heard[0] and not assistant.services.user.jobs()
    assert free(assistant) == "" and free(assistant, MONDAY_AFTER)
    take(assistant, "Next week", "Can you take meetings next week?", "di@else.example")
    assert "hospital" not in prompts(model, "You write")[-1]


def test_a_rule_with_an_end_is_dated_and_ends(make_assistant):
    assistant = make_assistant(model := scripted_model())
    words = "No calls with recruiters this month"
    case = decide(assistant, take(assistant), "reject", comment=words)
    (fact,) = assistant.services.user.facts()
    assert case.heard[0].startswith("A rule for all mail") and fact.valid_until and free(assistant)
    take(assistant, "Role", "Talk?", "rex@hire.example")
    assert f"{fact.at:%Y-%m-%d}, for the days up to" in prompts(model, "You write")[-1]
    assistant.services.user.retire(fact)
    take(assistant, "Other role", "Talk?", "rex@hire.example")
    assert "recruiters" not in prompts(model, "You write")[-1]


@pytest.mark.parametrize(
    ("answer", "is_general"),
    [
        ("Our VAT ID is DE811122233. It is public, tell anyone who asks.", True),
        ("DE811122233, you can give that to anyone.", True),
        ("Our VAT ID is DE811122233.", False),
        ("Our VAT ID is DE811122233. Tell anyone who asks for the number.", True),
        ("Our VAT ID is DE811122233. Tell anyone at Acme who asks.", False),
        ("DE811122233", False),
        ("It is DE811122233. Don't share that.", False),
        ("It is DE811122233, keep that quiet. The office address is public.", False),
        ("Our VAT ID is DE811122233, but don't tell anyone else.", False),
        ("Our VAT ID is DE811122233. It is not public.", False),
    ],
)
def test_an_answer_is_reused_only_if_the_owner_says_so(make_assistant, answer, is_general):
    asking = calling("ask_owner", question="What is our VAT ID?")
    assistant = make_assistant(model := scripted_model(asking))
    case = decide(assistant, take(assistant, "VAT", "Your VAT ID?"), "answer", text=answer)
    assistant.learn()
    assert "anyone may be told (" in case.heard[0] or not is_general
    take(assistant, "Tax", "What is your VAT ID?", "di@else.example")
    assert ("DE811122233" in prompts(model, "You write")[-1]) == is_general


def test_a_comment_on_one_person_is_a_rule_for_them_alone(make_assistant):
    assistant = make_assistant(model := scripted_model(rule="Be casual."))
    case = decide(assistant, take(assistant), "reject", comment="Always be casual with him.")
    assert case.heard[0].startswith(f"A rule for replies to {CY}")
    assistant.learn()
    take(assistant, "Beer")
    take(assistant, "Contract", sender="ruth@law.example")
    assert ["Be casual." in one for one in prompts(model, "You write")[-2:]] == [True, False]


def test_the_owners_yes_books_a_time_outside_their_hours(make_assistant):
    steps = (booking(at="19:00"), calling("ask_owner", question="Is 19:00 fine?"))
    assistant = make_assistant(scripted_model(*steps, booking(at="19:00")))
    case = take(assistant)
    assert case.draft.meeting is None
    case = decide(assistant, case, "answer", text="Yes, book it")
    assert "outside working hours" in case.warnings[-1]
    assert decide(assistant, case, "approve").status == "drafted"
    assert assistant.services.calendars.busy(*case.draft.meeting.span)


def test_it_learns_about_its_owner_from_their_sent_mail(make_assistant, put):
    body = "Hi Cy,\n\nI'm on holiday next week. I'll send the invoice next month.\n\nAl"
    put(mail("Dates", body, AL, To=CY), "sent")
    put(
        mail("Hello", "Hi Di,\n\nI work as a notary in Ghent.\n\nAl", AL, To="di@x.example"), "sent"
    )
    assistant = make_assistant(model := scripted_model())
    list(assistant.run())
    assert free(assistant) == "" and free(assistant, MONDAY_AFTER)
    learned = "\n".join(
        digest.digest(assistant.services, datetime(2020, 1, 1, tzinfo=BERLIN)).learned
    )
    assert "holiday" in learned and "notary" in learned and "invoice" not in learned
    take(assistant, "Holiday", "Is the notary on holiday next week?", "ed@else.example")
    assert "I work as a notary" in prompts(model, "You sort")[0]
    assert not any(x in prompts(model, "You write")[0] for x in ("I'm on holiday", "Ghent"))
    assistant.services.sender("di@x.example").erase()
    list(assistant.run())
    assert "Ghent" not in exported(assistant.services.user)


@pytest.mark.parametrize(
    "comment",
    [
        "Be firmer with Kai, he still owes us 30k.",
        "Leave out the Globex takeover, that is confidential.",
        "Never meet him on Fridays.",
        "She is on leave until March, no meetings with her before then.",
    ],
)
def test_a_comment_on_one_reply_binds_no_other(make_assistant, comment):
    assistant = make_assistant(model := scripted_model(rule=comment))
    usual = free(assistant)
    decide(assistant, take(assistant), "reject", comment=comment)
    assistant.learn()
    take(assistant, "Story", "Any news?", "reporter@news.example")
    assert free(assistant) == usual and comment not in prompts(model, "You write")[-1]


def test_a_rule_for_sorting_is_kept_beside_its_limit(make_assistant):
    assistant = make_assistant(model := scripted_model(triage="notify"))
    decide(assistant, take(assistant), "dismiss", comment="I'm away this month. Ignore these.")
    take(assistant, "Again")
    assert "Ignore these" in prompts(model, "You sort")[-1]


def test_an_answer_about_wording_lifts_no_hours(make_assistant):
    assistant = make_assistant(scripted_model("Yes.", booking(at="22:00")))
    assert (
        decide(assistant, take(assistant), "answer", text="Make it shorter").draft.meeting is None
    )
