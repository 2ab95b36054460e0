"""A loop of the user's own needs no `fenced` to be safe."""

import pytest
from helpers import assistant, texts

from afterword import RemovedError, Toolbox

CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "epilepsy"}
REMOVALS = {
    "erase": lambda al: al.erase(),
    "delete": lambda al: al.thread("t").delete(),
    "forget the request": lambda al: al.forget(al.thread("t").messages()[0]),
    "forget a fact that was sent": lambda al: al.forget(al.facts()[0]),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_a_reply_is_refused_if_what_its_model_read_was_removed(al, removal):
    al.remember("Takes lamotrigine", pinned=True)
    (thread := al.thread("t")).add("I have epilepsy")
    thread.context()
    REMOVALS[removal](al)
    with pytest.raises(RemovedError):
        thread.add(assistant("With epilepsy and lamotrigine, avoid strobes"))
    assert "strobes" not in str(al.recall("strobes"))
    thread.add("Hello again")
    thread.context()
    assert texts(thread.add(assistant("Hello"))) == ["Hello"]


@pytest.mark.parametrize("removal", ["erase", "delete"])
@pytest.mark.parametrize("steps", [[], [assistant(None, tool_calls=[CALL])]])
def test_so_it_is_when_each_step_opens_the_thread_anew(memory, al, removal, steps):
    al.thread("t").add(["I have epilepsy", *steps])
    REMOVALS[removal](al)
    with pytest.raises(RemovedError):
        Toolbox(al.thread("t")).run("remember", {"fact": "Has epilepsy"})
    with pytest.raises(RemovedError):
        al.thread("t").add(RESULT if steps else assistant("Avoid strobes"))
    assert al.stats().messages == al.stats().facts == 0


def test_a_greeting_may_open_a_thread_whose_last_turn_was_finished(al):
    al.thread("t").add(["Bye", assistant("Goodbye")])
    al.erase()
    assert al.thread("t").add(assistant("Welcome!"))


def test_a_tool_of_the_loops_own_may_forget_a_fact_and_go_on(al):
    fact = al.remember("Takes lamotrigine", pinned=True)
    (thread := al.thread("t")).add("Forget my medicine")
    thread.context()
    thread.add(assistant(None, tool_calls=[CALL]))
    al.forget(fact)
    thread.add(RESULT)
    assert "lamotrigine" not in str(thread.context())
    assert thread.add(assistant("Done."))
