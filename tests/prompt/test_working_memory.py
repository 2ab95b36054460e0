"""An agent that works for hours keeps its task, its failures and a way back to every result."""

import json
import re
from itertools import pairwise
from os.path import commonprefix

import pytest
from helpers import assistant, step, user

from afterword import AfterwordWarning, Memory, Toolbox
from afterword.base.language.tokens import count_tokens
from afterword.operations.context import parsing
from afterword.testing import FakeEncoder, ScriptedModel

TASK = "Migrate every service, then list those that failed."
USUAL = "copied table rows ok\n" * 100
FAILURES = {
    5: "ERROR: lock timeout",
    11: USUAL + "Traceback (most recent call last):\n  File 'm.py'\nKeyError: 'tenant'",
    17: '{"ok": false, "reason": "disk quota"}',
    23: "Exit code 2\nno such schema",
    # No convention marks this one. It stands out by being unlike the others.
    29: "the replica went away",
}
SIGNS = ("lock timeout", "KeyError", "disk quota", "no such schema", "replica went away")


def work(thread, numbers, budget=8_000, after=lambda: None, results=FAILURES):
    prompts = []
    for number in numbers:
        result = results.get(number, USUAL[:1050] + "7Q-4411\n" * (number == 3) + USUAL[1050:])
        thread.add(step("migrate", {"service": f"svc_{number}"}, result, f"c{number}"))
        after()
        prompts.append(thread.context(budget))
    return prompts


def text(prompt):
    return "\n".join(str(one["content"]) + str(one.get("tool_calls", "")) for one in prompt)


@pytest.fixture
def thread(al):
    thread = al.thread("run")
    thread.add(TASK)
    thread.context(8_000)
    return thread


@pytest.mark.slow
def test_two_hundred_steps_keep_the_task_each_failure_and_the_cache(thread):
    prompts = work(thread, range(200))
    last = text(prompts[-1])
    assert TASK in last and [one for one in SIGNS if one not in last] == []
    assert max(sum(count_tokens(one["content"] or "") for one in each) for each in prompts) < 8_000
    sent = list(map(json.dumps, prompts))
    repeated = sum(len(commonprefix(pair)) for pair in pairwise(sent))  # noqa: RUF071
    assert repeated / sum(map(len, sent[1:])) >= 0.85
    (handle,) = re.findall(r"(#\d+) svc_3\b", last)
    assert "7Q-4411" not in last
    assert "7Q-4411" in Toolbox(thread).run("read_tool_result", {"handle": handle})


def test_another_process_writes_the_same_record(thread, location):
    last = work(thread, range(32), 3_000)[-1]
    assert all(one in text(last) for one in SIGNS)
    with Memory(location, encoder=FakeEncoder()) as other:
        assert other.scope("acme", "al").thread("run").context(3_000) == last


def test_a_step_reads_no_more_as_the_run_grows(thread, monkeypatch):
    work(thread, range(30), 2_000)
    read, turns = [], parsing.turns
    monkeypatch.setattr(
        "afterword.operations.context.reading.turns", lambda some: read.append(some) or turns(some)
    )
    work(thread, range(30, 40), 2_000)
    assert 0 < max(map(len, read)) < 16


def test_the_task_and_each_correction_outlast_their_steps(thread):
    work(thread, range(14), 3_000)
    thread.add("Leave svc_90 alone.")
    work(thread, range(14, 26), 3_000)
    thread.add([assistant("Shall I go on?"), "Yes, but skip the indexes."])
    last = text(work(thread, range(26, 38), 3_000)[-1])
    assert all(one in last for one in (TASK, "svc_90 alone", "skip the indexes", *SIGNS[:4]))


@pytest.mark.parametrize("how", ["forget", "revise"])
def test_a_removed_result_leaves_the_record(al, thread, how):
    assert "lock timeout" in text(work(thread, range(14), 3_000)[-1][:2])
    (result,) = (one for one in thread.messages() if "lock timeout" in one.text)
    if how == "forget":
        al.forget(result)
    else:
        thread.add({"role": "tool", "tool_call_id": "c5", "content": "fine", "id": result.id})
    assert "lock timeout" not in text(thread.context(3_000))


def test_many_failures_keep_one_of_each_kind_and_their_count(thread):
    results = {number: f"Error: row {number} is locked" + " " * 900 for number in range(1, 60)}
    last = text(work(thread, range(60), 1_500, results={0: "Error: no key", **results})[-1])
    assert "no key" in last and "is locked" in last and re.search(r"Failed: 5\d", last)


@pytest.mark.slow
def test_a_models_note_is_written_seldom_and_only_when_it_will_be_shown(with_model):
    model = ScriptedModel(lambda asked: {"summary": f"Note {len(asked[-1].text)}: half are left."})
    memory = with_model(None, summary_model=model)
    thread = memory.scope("al").thread("run")
    thread.add(TASK)
    thread.context(8_000)
    work(thread, range(8), after=memory.work)
    assert memory.scope("al").stats().model_calls == 0
    prompts = work(thread, range(8, 200), after=memory.work)
    notes = {one for prompt in prompts for one in re.findall(r"Note \d+", text(prompt))}
    thread.add(assistant("Five failed."))
    memory.work()
    assert "half are left" in text(prompts[-1]) and notes
    assert memory.scope("al").stats().model_calls <= 15


def test_results_are_read_in_pages_and_searched(al, thread):
    rows = "\n".join(
        f"row {number}: {'needle' if number == 700 else 'hay'}" for number in range(900)
    )
    thread.add(step("export", {"table": "bales"}, rows))
    read = lambda **given: Toolbox(thread).run("read_tool_result", given)  # noqa: E731
    (handle,) = re.findall(r"as (#\d+)", text(thread.context(1_000)))
    assert "row 0:" in read(handle=handle) and "on page 2" in read(handle=handle)
    (page,) = re.findall(rf"{handle} page (\d)", found := read(search="NEEDLE"))
    assert "row 700: needle" in found and "row 700: needle" in read(handle=handle, page=int(page))
    assert "row 0:" in read(search="bales") and "Nothing" in read(handle=handle, page=99)
    for wrong in ({}, {"handle": "#1"}, {"handle": "#99"}, {"handle": "x"}):
        assert read(**wrong).startswith("Error")
    al.thread("other").add("Hello")
    assert "Nothing" in Toolbox(al.thread("other")).run("read_tool_result", {"search": "needle"})
    # What was read is kept as a reference, so it goes with its source.
    thread.add(step("read_tool_result", {"search": "NEEDLE"}, found, "r"))
    al.forget(thread.messages()[2])
    assert "row 700" not in text(thread.context())


def test_a_result_that_is_too_large_is_kept_in_part(thread):
    with pytest.warns(AfterwordWarning, match="recorded in part"):
        *_, result = thread.add(step("export", {}, "a" + " " * 2_100_000 + "z"))
    assert result.text[0] + result.text[-1] == "az" and "too many to keep" in result.text
    with pytest.raises(ValueError, match="the limit is"):
        thread.add(user("a" * 2_100_000))
