"""Within an exchange a prompt only grows, and what is stored for that goes with a removal."""

import json
import subprocess
import sys
from datetime import timedelta
from itertools import pairwise

import pytest
from helpers import assistant, user
from sqlalchemy import select

from afterword import InvalidInputError
from afterword.api.handles import handle_of
from afterword.base.language.tokens import count_tokens
from afterword.prompt import gather
from afterword.storage import schema

ASKED = "Where is my kayak?"


def step(number, result="ok"):
    thinking = {"type": "thinking", "thinking": "", "signature": f"signed{number}"}
    use = {"type": "tool_use", "id": f"c{number}", "name": "look", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": f"c{number}", "content": result}
    return [assistant([thinking, use]), user([answer])]


def blocks(thread, budget=None, **settings):
    context = thread.context(budget, format="anthropic", **settings)
    return [
        context.get("system"),
        *(
            {name: value for name, value in one.items() if name != "cache_control"}
            for said in context["messages"]
            for one in said["content"]
        ),
    ]


def signatures(shown):
    return [block["signature"] for block in shown[1:] if block["type"] == "thinking"]


def stored(scope):
    with handle_of(scope).reading() as transaction:
        return list(transaction.connection.scalars(select(schema.beginnings.c.body)))


def test_what_is_learned_in_a_loop_waits_for_the_next_exchange(al):
    thread, settings = al.thread("t"), {"instructions": True, "episodes": ["cases"]}
    red = al.remember("The kayak is red")
    thread.add(ASKED)
    first = blocks(thread, **settings)
    thread.add(step(1))
    al.remember("The kayak is blue", replaces=red.id)
    al.remember("Never quote prices", pinned=True)
    al.instructions("tone").set("Be brief.")
    al.episodes("cases").add(ASKED, "In the shed")
    assert blocks(thread, **settings) == [*first, *(b for m in step(1) for b in m["content"])]
    thread.add([assistant("Here"), ASKED])
    later = blocks(thread, **settings)
    assert later[0].startswith("Be brief.") and "Never quote prices" in later[0]
    assert "kayak is blue" in str(later) and "In the shed" in str(later)
    assert signatures(later) == [] and len(stored(al)) == 1


def test_instructions_and_episodes_are_sent_only_when_asked_for(al):
    al.instructions("tone").set("Be brief.")
    al.instructions("units").set("Use metres.")
    al.episodes("cases").add(ASKED, "In the shed")
    al.thread("t").add(ASKED)
    assert al.thread("t").context() == [user(ASKED)]
    assert blocks(al.thread("t"), system="Hi.", instructions="units")[0] == "Hi.\n\nUse metres."
    with pytest.raises(InvalidInputError, match="has room for `episodes`"):
        al.thread("t").context(strategy="window", episodes="cases")


def test_a_prompt_is_not_fixed_before_the_model_has_answered_it(al):
    al.thread("t").add(ASKED)
    al.thread("t").context()
    al.remember("The kayak is red")
    assert "kayak is red" in str(al.thread("t").context())


@pytest.mark.slow
def test_another_process_sends_the_same_beginning(al, location):
    al.remember("The kayak is red")
    al.thread("t").add(ASKED)
    first = al.thread("t").context()
    al.thread("t").add(step(1))
    al.remember("The kayak is in the shed")
    program = (
        "import afterword, json, sys; memory = afterword.Memory(sys.argv[1], encoder=False);"
        "print(json.dumps(memory.scope('acme', 'al').thread('t').context()))"
    )
    later = json.loads(subprocess.check_output([sys.executable, "-c", program, location]))
    assert later[:-2] == first


def test_a_long_loop_keeps_its_task_its_budget_and_its_latest_result(al):
    thread, prompts = al.thread("t"), []
    for number in range(60):
        thread.add([f"Where is my kayak {number}?", assistant("By the old boathouse. " * 6)])
    thread.add(ASKED)
    blocks(thread, 3000)
    for number in range(12):
        thread.add(step(number, "row " * 2000))
        prompts.append(shown := blocks(thread, 3000))
        assert ASKED in str(shown)
        assert count_tokens(shown[-1]["content"]) > 60
        assert (
            sum(count_tokens(one.get("text") or one.get("content", "")) for one in shown[1:]) < 3000
        )
    grew = [later[: len(earlier)] == earlier for earlier, later in pairwise(prompts)]
    assert any(grew) and not all(grew)
    for has_grown, shown in zip(grew, prompts[1:], strict=True):
        assert bool(signatures(shown)) == has_grown


def test_a_beginning_gives_way_if_a_step_has_no_room_beside_it(al):
    thread = al.thread("t")
    thread.add([*[user("Tell me more"), assistant("Bees hum. " * 9)] * 30, ASKED])
    first = blocks(thread, 600, strategy="tokens")
    thread.add(step(1, "row " * 200))
    later = blocks(thread, 600, strategy="tokens")
    assert len(later) < len(first) and later[-1]["content"] == "row " * 200
    assert signatures(later) == []


@pytest.mark.parametrize("change", ["system", "revision"])
def test_thinking_is_left_out_if_the_caller_changes_what_came_before(al, change):
    thread = al.thread("t")
    thread.add([user("Hello", id="m"), assistant("Hi"), ASKED])
    blocks(thread, system="One")
    thread.add(step(1))
    system = "Two" if change == "system" else "One"
    thread.add([user("Redacted", id="m")] if change == "revision" else [])
    assert signatures(blocks(thread, system=system)) == []
    thread.add(step(2))
    assert signatures(blocks(thread, system=system)) == ["signed2"]


def test_a_look_with_other_settings_does_not_disturb_the_loop(al):
    thread = al.thread("t")
    thread.add(ASKED)
    first = blocks(thread)
    al.remember("The kayak is red")
    thread.add(step(1))
    assert "kayak is red" in str(thread.context(500))
    assert blocks(thread)[:-3] == first and signatures(blocks(thread)) == ["signed1"]


@pytest.mark.parametrize("owner", [("acme", "al"), ("acme",), ("agents", "guide")], ids="/".join)
@pytest.mark.parametrize("how", ["forget", "delete", "prune", "erase"])
def test_a_removal_reaches_each_beginning_that_quotes_it(memory, owner, how):
    source, al = memory.scope(*owner), memory.scope("acme", "al", also=[("agents", "guide")])
    (said,) = source.thread("old").add(user("My kayak is in Llanfair", at="2020-01-01"))
    fact = source.remember("The kayak is in Llanfair", sources=[said])
    thread = al.thread("t")
    thread.add(ASKED)
    first = blocks(thread)
    assert "Llanfair" in str(first)
    assert stored(al) and "Llanfair" not in str(stored(al))
    thread.add(step(1))
    {
        "forget": lambda: source.forget(fact, sources=True),
        "delete": source.thread("old").delete,
        "prune": lambda: source.prune(timedelta(days=30)),
        "erase": source.erase,
    }[how]()
    later = blocks(thread)
    assert "My kayak is in Llanfair" not in str(later)
    # Thinking stays only while all that it was bound to is shown as it was.
    assert (signatures(later) == []) == (later[:-3] != first)


def test_a_deleted_thread_leaves_no_beginning(al):
    al.thread("t").add(ASKED)
    al.thread("t").context()
    assert stored(al)
    al.thread("t").delete()
    al.thread("t").context()
    assert stored(al) == []


def test_what_is_forgotten_while_a_prompt_is_built_is_neither_sent_nor_kept(al, monkeypatch):
    waiting, recall = [al.remember("The kayak is in Llanfair")], gather.for_message

    def recall_and_forget(*arguments):
        found = recall(*arguments)
        while waiting:
            al.forget(waiting.pop())
        return found

    monkeypatch.setattr(gather, "for_message", recall_and_forget)
    al.thread("t").add(ASKED)
    assert "Llanfair" not in str(al.thread("t").context()) + str(stored(al))
