"""Who decides a triage: what the owner said, then the model, and a prediction only rarely."""

import pytest
from mailroom import decide, mail, prompts, scripted_model, take

AL, CY = "al@acme.example", "cy@far.example"


def test_the_model_may_ignore_a_question(make_assistant):
    assistant = make_assistant(scripted_model())
    decide(assistant, take(assistant, "Seats", "Can we add five seats?"), "approve")
    assistant = make_assistant(scripted_model(triage="ignore"))
    assert take(assistant, "Leads", "Can we sell you seats?", "rep@ads.example").status == "ignored"


@pytest.mark.parametrize("rule", ["Tell me of every build.", "This month, tell me of every build."])
def test_a_rule_voids_the_predictions_before_it(make_assistant, rule):
    def build(number):
        return take(assistant, f"Build {number} passed", "All green", "no-reply@ci.example")

    assistant = make_assistant(model := scripted_model(triage="notify", rule=rule))
    decide(assistant, build(1), "triage", text="ignore")
    assert build(2).decided_by == "corrections"
    decide(assistant, take(assistant), "dismiss", comment=rule)
    assistant.learn()
    assert build(3).decided_by == "model" and rule in prompts(model, "You sort")[-1]


def test_once_there_are_rules_the_model_sees_flagged_spam_too(make_assistant):
    assistant = make_assistant(scripted_model(triage="notify"))
    assert take(assistant, "One", X_Spam_Flag="YES").status == "ignored"
    assistant.services.user.instructions("triage").set("Tell me of all mail from Cy.")
    assert take(assistant, "Two", X_Spam_Flag="YES").status == "notified"
    assert take(assistant, "Note to self", sender=AL).decided_by == "model"


@pytest.mark.parametrize(
    ("rule", "then"), [(None, "12 failed, 0 ok"), ("Tell me of 20.", "0 failed, 20 ok")]
)
def test_a_number_that_may_matter_is_left_to_the_model(make_assistant, rule, then):
    assistant, sender = make_assistant(scripted_model(triage="notify")), "no-reply@disk.example"
    if rule:
        assistant.services.user.instructions("triage").set(rule)
    decide(assistant, take(assistant, "Backup", "0 failed, 12 ok", sender), "triage", text="ignore")
    later = (take(assistant, "Backup", one, sender) for one in ("0 failed, 12 ok", then))
    assert [one.decided_by for one in later] == ["corrections", "model"]


@pytest.mark.parametrize("model", [None, scripted_model(triage="ignore")])
def test_a_sender_is_heard_once_the_owner_has_replied_after_all(make_assistant, put, model):
    assistant = make_assistant(model)
    put(mail("Crates", "Want a price list?", Message_ID="<1@far>", days_old=2))
    decide(assistant, next(assistant.run()), "triage", text="ignore")
    more = {"To": CY, "Message_ID": "<2@acme>", "References": "<1@far>", "days_old": 1}
    put(mail("Re: Crates", "I need 200 after all.", AL, **more), "sent")
    put(mail("Re: Crates", "They cost 1,400. Can you confirm?", References="<1@far> <2@acme>"))
    (case,) = assistant.run()
    choices = assistant.services.user.episodes("triage").all()
    assert case.status in ("notified", "waiting")
    assert [one.output for one in choices if not one.retired] == ["respond"]


def test_a_rule_outranks_the_owners_part_in_a_thread(make_assistant, put):
    assistant = make_assistant(scripted_model(triage="ignore"))
    put(mail("Crates", "No, thank you.", AL, To=CY, Message_ID="<2@acme>"), "sent")
    assistant.services.user.instructions("triage").set("Ignore all mail from Cy.")
    list(assistant.run())
    assert take(assistant, "Re: Crates", "Are you sure?", References="<2@acme>").status == "ignored"


def test_a_contact_form_is_sorted_by_what_it_says(make_assistant):
    def form(body, visitor):
        headers = {"Reply_To": visitor, "List_Unsubscribe": "<https://forms.example/u>"}
        return take(assistant, "New message", body, "no-reply@forms.example", **headers)

    assistant = make_assistant(model := scripted_model())
    decide(assistant, form("Buy links", "x@spam.example"), "triage", text="ignore")
    case = form("Third outage. Call me today.", CY)
    assert (case.status, case.draft.to) == ("waiting", [CY])
    assert "bulk" not in prompts(model, "You sort")[-1]
    assistant = make_assistant()
    assert form("Buy links", "di@else.example").status == "notified"


@pytest.mark.slow
def test_an_owner_who_only_dismisses_changes_no_prompt(make_assistant, tmp_path):
    def sorted_by(name, dismisses):
        assistant = make_assistant(model := scripted_model(triage="notify"), str(tmp_path / name))
        for n in range(12):
            sender = ("no-reply@pay.example", "helen@board.example")[n % 2]
            case = take(assistant, f"Note {n}", "FYI", sender, Date="Mon, 02 Mar 2026 09:00 +0000")
            if dismisses:
                decide(assistant, case, "dismiss")
        return prompts(model, "You sort")

    assert sorted_by("a.db", True) == sorted_by("b.db", False) != []


def test_a_notice_says_whether_it_is_urgent(make_assistant, tmp_path):
    command = ("sh", "-c", f'echo "$AFTERWORD_URGENT" >> {tmp_path}/told')
    assistant = make_assistant(notify_command=command)
    take(assistant, "URGENT: the site is down")
    take(assistant, "Lunch")
    assert (tmp_path / "told").read_text().split() == ["yes", "no"]
