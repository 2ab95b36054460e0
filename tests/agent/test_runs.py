"""Runs become episodes, and what overcame an error is told the next time."""

import pytest
from helpers import assistant, exported, step

from afterword import NotFoundError
from afterword.testing import ScriptedModel

RUNS = "afterword.runs"
BOOK = "Book me the morning train to Leeds"


def booking(scope, name, card="card_77", *, mends=True, extra=0):
    thread, trip = scope.thread(name), {"trip": f"trip_{name}", "seat": "12A"}
    thread.add(BOOK)
    for _ in range(1 + extra):
        thread.add(step("search", {"to": "Leeds"}, "07:40"))
    thread.add(step("pay", {**trip, "method": "gift_1"}, "Error: gift_1 is 12 short"))
    thread.add([assistant("Which card shall I use?"), f"Use {card}"])
    thread.add(
        step("pay", {**trip, "method": card}, "Paid" if mends else f"Error: {card} is 3 short")
    )
    thread.add(assistant("That is all."))
    return thread


def shown_for(scope, error="Error: gift_9 is 40 short", tool="pay", name="now"):
    thread = scope.thread(name)
    thread.add(["Pay for my hotel", *step(tool, {"method": "gift_9"}, error)])
    return str(thread.context())


def test_a_run_becomes_an_episode_with_its_steps_its_failure_and_its_outcome(al):
    thread = booking(al, "a")
    (run,) = al.episodes(RUNS).all()
    assert (run.input, run.outcome) == (BOOK, "not reported")
    assert run.output.startswith("Called search, pay (2 times)\npay failed: Error: gift_1 is 12")
    assert "card_77" in run.output
    thread.add(["thanks!", assistant("You are welcome.")])
    reported = thread.report(False, "It was the evening train")
    assert (reported.id, reported.outcome) == (run.id, "failed")
    assert al.episodes(RUNS).all() == [reported]
    with pytest.raises(NotFoundError):
        al.thread("none").report(True)


def test_a_chat_without_tools_is_an_episode_only_if_it_is_reported(al):
    al.thread("t").add(["My boiler is cold", assistant("Top up the pressure.")])
    assert al.episode_names() == []
    assert al.thread("t").report(True).output == "Top up the pressure."


def test_a_similar_task_is_shown_the_shortest_run_that_worked_and_one_that_did_not(real):
    booking(real, "long", extra=3).report(True)
    booking(real, "short").report(True)
    booking(real, "bad", extra=1, mends=False).report(False, "No ticket came")
    prompt = str(real.thread("now").context(query="Can you book an early train to York?"))
    assert "Called search, pay" in prompt and "No ticket came" in prompt and "4 times" not in prompt
    assert "Called" not in str(real.thread("now").context(query="What is 17% of 2,340?"))


def test_a_remedy_stands_beside_its_own_error_only_and_never_in_the_log(al):
    booking(al, "a")
    assert "overcome before" in (prompt := shown_for(al)) and "card_77" in prompt
    assert "overcome" not in str(al.thread("now").messages())
    assert "overcome" not in shown_for(al, "Error: the train is full", name="b")
    assert "overcome" not in shown_for(al, tool="refund", name="c")


def test_a_call_for_something_else_overcomes_nothing(al):
    thread = al.thread("t")
    thread.add("Migrate all")
    for number, result in enumerate(["ok", "ok", "ok", "Error: locked", "ok"]):
        thread.add(step("migrate", {"service": f"svc_{number}", "env": "prod"}, result))
    thread.add(assistant("One failed."))
    assert al.lessons() == []


def test_the_steps_between_a_failure_and_the_same_call_are_its_remedy(al):
    missing = "Exit code 1\nModuleNotFoundError: No module named 'yaml'"
    calls = [("pytest -q", missing), ("pip install pyyaml", "done"), ("pytest -q", "3 passed")]
    steps = [one for command, result in calls for one in step("sh", {"command": command}, result)]
    al.thread("t").add(["Run the tests", *steps, assistant("They pass.")])
    assert "pip install pyyaml" in shown_for(al, missing, "sh")
    assert "overcome" not in shown_for(al, missing.replace("yaml", "toml"), "sh", "b")


def test_a_hint_stays_as_it_was_shown_until_its_lesson_is_removed(al):
    source, thread = booking(al, "a"), al.thread("now")
    thread.add("Pay for my hotel")
    thread.context()
    thread.add(step("pay", {"method": "gift_9"}, "Error: gift_9 is 40 short"))
    first = thread.context()
    booking(al, "b", "card_88")
    thread.add(step("look", {}, "ok", "d"))
    assert "card_77" in str(first) and thread.context()[: len(first)] == first
    source.delete()
    assert "card_77" not in str(thread.context())


@pytest.mark.parametrize("how", ["delete", "forget", "withhold", "revise", "private"])
def test_what_a_run_taught_goes_with_its_messages(al, how):
    if how == "private":
        al.thread("a").withhold()
    thread = booking(al, "a")
    call = thread.messages()[-3]
    {
        "delete": thread.delete,
        "forget": lambda: al.forget(call),
        "withhold": lambda: thread.withhold(call),
        "revise": lambda: thread.add(assistant("Never mind", id=call.id)),
        "private": lambda: None,
    }[how]()
    assert "overcome" not in shown_for(al)
    assert [one for one in al.episodes(RUNS).all() if not one.retired] == []


def test_runs_stay_in_their_own_scope_by_default(memory, al):
    booking(memory.scope("acme"), "parent")
    booking(memory.scope("acme", "bo"), "sibling")
    assert al.episode_names() == [] and al.episodes(RUNS).all() == []
    assert not al.episodes(RUNS).similar(BOOK) and "overcome" not in shown_for(al)


def test_a_team_shares_lessons_without_values_until_their_person_is_erased(memory, al):
    (team := memory.scope("acme")).set_learning(share_lessons=True)
    booking(bo := memory.scope("acme", "bo"), "a")
    prompt = shown_for(al)
    assert "ask the user, then call pay again with a change to method" in prompt
    assert not any(one in prompt + str(team.lessons()) for one in ("card_77", "gift_1", "trip_a"))
    assert [(one.error, one.helped) for one in team.lessons()] == [(None, 1)]
    assert "overcome" not in shown_for(memory.scope("rival", "cy"))
    bo.erase()
    assert team.lessons() == [] and "overcome" not in shown_for(al, name="later")


def test_a_lesson_that_repeats_is_proposed_as_a_rule_and_retired_if_it_keeps_failing(with_model):
    rule = "If pay says that a method is short, ask for another."
    memory = with_model(ScriptedModel(lambda _: {"rule": rule}), learn_after=None)
    (team := memory.scope("acme")).set_learning(share_lessons=True, trust=True)
    part = team.instructions("lessons")
    for name in "abc":
        assert part.history() == []
        booking(memory.scope("acme", name), name)
        memory.work()
    (proposal,), (lesson,) = part.history(), team.lessons()
    assert (proposal.status, part.text) == ("proposed", "") and "helped in 3" in proposal.cause
    assert [labels[1] for labels, _ in lesson.sources] == ["c", "b", "a"]
    part.approve(proposal.version)
    assert memory.scope("acme", "z").instructions("lessons").text == rule
    for name in "def":
        booking(memory.scope("acme", name), name, mends=False)
    memory.work()
    assert [(one.helped, one.harmed, one.retired) for one in team.lessons()] == [(3, 3, True)]
    assert part.text == "" and "overcome" not in shown_for(memory.scope("acme", "z"))


def test_a_rule_is_withdrawn_when_all_of_its_runs_are_erased(with_model):
    memory = with_model(ScriptedModel(lambda _: {"rule": "Ask for a card."}), learn_after=None)
    (team := memory.scope("acme")).set_learning(share_lessons=True)
    for name in "abc":
        booking(memory.scope("acme", "gone", name), name)
    memory.work()
    team.instructions("lessons").approve(1)
    memory.scope("acme", "gone").erase()
    assert team.instructions("lessons").text == "" and "card_77" not in exported(team)


def test_a_later_attempt_that_failed_does_not_hide_the_fix(al):
    fixes, problem = al.episodes("fixes"), "The thermostat drops offline every night"
    fixes.add(problem, "Turn off band steering", outcome="resolved")
    fixes.add(problem, "Factory reset", outcome="did not help")
    assert [one.output for one in fixes.similar(problem)] == [
        "Factory reset",
        "Turn off band steering",
    ]
    fixes.add(problem, "Replace it", outcome="corrected")
    assert [one.output for one in fixes.similar(problem)] == ["Replace it"]


def shell(thread, *commands):
    for command, result in commands:
        thread.add(step("bash", {"command": command}, result))


def test_a_remedy_is_the_command_that_mended_and_not_a_look_at_a_file(al):
    error = '{"stderr": "No module requests", "exitCode": 1, "stdout": "%s"}' % ("." * 9000)
    (first := al.thread("a")).add("Run the tests")
    run = "pytest tests/test_api.py"
    shell(
        first,
        (run, error),
        ("cat tests/test_api.py", "…"),
        ("pip install requests", "ok"),
        (run, "ok"),
    )
    first.add(assistant("They pass."))
    (second := al.thread("b")).add("Once more")
    shell(second, (run, error))
    hint = str(second.context()[-1]).partition("overcome before")[2]
    assert "pip install requests" in hint and "cat" not in hint


def test_the_next_order_is_no_remedy_for_this_one(al):
    (thread := al.thread("a")).add("Refund them")
    for order, result in (("ORD-24-1001", "Error: already refunded"), ("ORD-24-1002", "ok")):
        thread.add(step("refund", {"order": order, "reason": "late delivery"}, result))
    thread.add(assistant("Done."))
    assert al.lessons() == []


def test_a_bad_report_lasts_and_counts_against_its_remedies(al):
    (thread := al.thread("a")).add("Push it")
    shell(thread, ("git push origin", "error: rejected"), ("git push --force origin", "ok"))
    thread.add(assistant("Pushed."))
    thread.report(False, "It destroyed commits")
    thread.add("Why did you do that?")
    shell(thread, ("git log", "abc"))
    thread.add(assistant("Sorry."))
    assert [(one.helped, one.harmed) for one in al.lessons()] == [(0, 1)]
    (later := al.thread("b")).add("Push again")
    shell(later, ("git push origin", "error: rejected"))
    assert "gone wrong" in later.context()[-1]["content"]
    assert "It destroyed commits" in [one.feedback for one in al.episodes("afterword.runs").all()]
