"""A prompt is built as a read is: it waits for nobody, and shows nothing that has been removed."""

import contextlib
import contextvars
import sqlite3
import sys
from itertools import count, pairwise

import pytest
from helpers import assistant, finish, start_python, user

from afterword import InvalidInputError, Memory, RemovedError, Toolbox
from afterword.kinds.profile import entries
from afterword.storage.database import Database

ASKED, SECRET = "Where is my kayak?", "The kayak is in Llanfair"


def step(number, result="ok"):
    call = {"id": f"c{number}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    answer = {"role": "tool", "tool_call_id": f"c{number}", "content": result}
    return [{"role": "assistant", "tool_calls": [call]}, answer]


def marked(context):
    blocks = [block for said in context["messages"] for block in said["content"]]
    return [one.get("text") or one["type"] for one in blocks if "cache_control" in one]


def test_a_budget_that_was_not_given_stretches(al):
    paste = " ".join(f"word{number}" for number in range(6_000))
    al.thread("t").add(paste)
    assert al.thread("t").context()[-1]["content"] == paste
    with pytest.raises(InvalidInputError, match="too small"):
        al.thread("t").context(4_000)


def test_a_prompt_only_grows_while_another_process_holds_the_lock(tmp_path):
    with Memory(tmp_path / "m.db", encoder=False) as memory:
        memory.scope("al").remember(SECRET)
        (thread := memory.scope("al").thread("t")).add(ASKED)
        other = sqlite3.connect(tmp_path / "m.db", isolation_level=None)
        other.execute("BEGIN IMMEDIATE")
        first = thread.context()
        other.close()
        memory.scope("al").remember("The kayak is red")
        thread.add(step(1))
        assert SECRET in str(first) and thread.context()[:-2] == first


def test_a_prompt_is_built_and_only_grows_on_a_full_disk(tmp_path):
    code = f"""
        import resource
        memory = Memory(sys.argv[1], encoder=FakeEncoder())
        al = memory.scope("al")
        al.remember({SECRET!r})
        al.thread("old").add("I am allergic to peanuts, and I keep them off the kayak.")
        (thread := al.thread("t")).add({ASKED!r})
        # No file may now be written to at all, not even within the size that it has.
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        try:
            al.remember("Likes tea")
        except StorageError as error:
            print(error)
        first = thread.context()
        assert {SECRET!r} in str(first) and "peanuts" in str(first)
        assert {SECRET!r} in str(al.thread("new").context(query={ASKED!r}))
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        al.remember("The kayak is red")
        thread.add({step(1)!r})
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        assert thread.context()[:-2] == first
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert not memory.doctor(repair=False)
    """
    assert "disk" in finish(start_python(code, tmp_path / "m.db"))


@pytest.mark.parametrize("owner", [("acme", "al"), ("acme",), ("agents", "guide")], ids="/".join)
@pytest.mark.parametrize("how", ["forget", "erase"])
@pytest.mark.slow
def test_a_removal_before_any_transaction_of_a_prompt_is_in_no_later_one(
    memory, monkeypatch, owner, how
):
    def prepare(source):
        fact = source.remember(SECRET)
        return source.erase if how == "erase" else lambda: source.forget(fact)

    race(memory, monkeypatch, owner, prepare)


def test_a_revision_before_any_transaction_of_a_prompt_is_in_no_later_one(memory, monkeypatch):
    def prepare(source):
        source.thread("old").add(user(SECRET, id="m"))
        return lambda: source.thread("old").add(user("The kayak is sold", id="m"))

    race(memory, monkeypatch, ("acme", "al"), prepare)


def race(memory, monkeypatch, owner, prepare):
    """Make a change before the first transaction of `context`, then the second, and so on."""
    waiting, left = [], 0

    def raced(begin):
        def begun(*arguments, **named):
            nonlocal left
            if waiting and not nested() and (left := left - 1) < 0:
                contextvars.Context().run(waiting.pop())
            return begin(*arguments, **named)

        return begun

    def nested():
        return sys._getframe(2).f_code.co_filename.endswith("database.py")

    for name in ("reading", "writing"):
        monkeypatch.setattr(Database, name, raced(getattr(Database, name)))
    for steps in count():
        top = f"run{steps}"
        change = prepare(memory.scope(top, *owner))
        al = memory.scope(top, "acme", "al", also=[(top, "agents", "guide")])
        al.thread("t").add(ASKED)
        waiting[:], left = [change], steps
        first = al.thread("t").context()
        if waiting:
            assert steps > 2 and "Llanfair" in str(first)
            return
        with contextlib.suppress(RemovedError):  # The thread itself may have been erased.
            al.thread("t").add(step(1))
        assert "Llanfair" not in str(al.thread("t").context())


@pytest.mark.parametrize("owner", [("acme",), ("agents", "guide")], ids="/".join)
@pytest.mark.parametrize("how", ["forget", "erase"])
def test_a_tool_result_does_not_outlive_another_scopes_fact(memory, owner, how):
    source = memory.scope(*owner)
    fact = source.remember(SECRET)
    reader = ("acme", "al") if owner != ("acme",) or how == "forget" else ("bo",)
    thread = memory.scope(*reader, also=[owner] if owner[0] != reader[0] else []).thread("t")
    thread.add(ASKED)
    thread.add(step(1, Toolbox(thread).run("search_memory", {"query": "kayak"})))
    memory.scope("other").forget(memory.scope("other").remember("Likes tea"))
    assert "Llanfair" in thread.messages()[-1].text
    source.erase() if how == "erase" else source.forget(fact)
    assert "Llanfair" not in str([one.text for one in thread.messages()])
    assert "Llanfair" not in str(thread.context())


@pytest.mark.slow
def test_a_history_grows_until_it_is_cut_in_one_step(al):
    thread, firsts = al.thread("t"), []
    for number in range(60):
        thread.add(f"Tell me about the number {number}.")
        firsts.append(thread.context(2_000, profile=False)[0]["content"])
        thread.add(assistant("It is a number like many others. " * 10))
    assert 1 <= sum(one != other for one, other in pairwise(firsts[2:])) <= len(firsts) // 5


def test_anthropic_is_told_to_cache_the_history_and_a_tool_loop(al):
    al.remember(SECRET)
    (thread := al.thread("t")).add(["Hello", assistant("Hi"), ASKED])
    assert marked(thread.context(format="anthropic")) == ["Hi"]
    thread.add(step(1))
    assert marked(thread.context(format="anthropic")) == ["Hi", "tool_result"]
    assert "cache_control" not in str(thread.context())


def test_a_caller_who_marks_messages_for_the_cache_keeps_only_those(al):
    own = {"type": "text", "text": ASKED, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    (thread := al.thread("t")).add(["Hello", assistant("Hi"), user([own])])
    assert marked(thread.context(format="anthropic")) == [ASKED]


def test_an_organisations_facts_are_held_once_and_the_cache_keeps_to_its_bytes(memory, monkeypatch):
    notes = [f"Chapter {number}: " + "Staff follow the procedure. " * 400 for number in range(10)]
    memory.scope("acme").remember_many(notes)
    held = entries.cache_of(memory._core.database)
    memory.scope("acme", "first").profile()
    alone = held.size
    for number in range(10):
        memory.scope("acme", f"user{number}").profile()
    assert sum(map(len, notes)) < alone < held.size < 1.2 * alone
    monkeypatch.setattr(entries, "MOST_BYTES", alone // 2)
    memory.scope("acme", "last").remember("Is allergic to peanuts")
    assert "peanuts" in str(memory.scope("acme", "last").profile())
    assert held.size <= alone // 2


def test_a_recalled_question_comes_with_its_answer_and_a_gap_is_marked(al):
    al.thread("old").add(
        [
            assistant("Which thermostat model is it?"),
            "TX-200",
            *(one for n in range(4) for one in (assistant(f"Please wait {n}."), f"Fine, {n}.")),
            assistant("The thermostat has a warranty of two years."),
        ]
    )
    al.thread("t").add("Which thermostat model, and what warranty?")
    shown = al.thread("t").context()[0]["content"].splitlines()
    asked = next(place for place, line in enumerate(shown) if "Which thermostat model is" in line)
    assert shown[asked + 1].endswith("TX-200") and "…" in shown[asked + 2 :]


@pytest.mark.parametrize("change", ["erase also", "withhold", "private", "revise", "searched"])
def test_a_reply_to_a_prompt_that_lost_words_is_withheld(memory, change):
    guide, al = memory.scope("guide"), memory.scope("al", also=[("guide",)])
    fact = guide.remember(SECRET) if change in ("erase also", "searched") else None
    al.thread("old").add(user("Hello" if fact else SECRET, id="m"))
    al.thread("t").add("Please tidy up" if change == "searched" else ASKED)
    if change == "searched":
        assert SECRET not in str(al.thread("t").context(profile=False))
        al.thread("t").add(step(1, Toolbox(al).run("search_memory", {"query": "kayak"})))
    assert SECRET in str(al.thread("t").context(profile=False))
    {
        "erase also": guide.erase,
        "withhold": lambda: al.thread("old").withhold("m"),
        "private": al.thread("old").withhold,
        "revise": lambda: al.thread("old").add(user("The kayak is [redacted]!", id="m")),
        "searched": lambda: guide.forget(fact),
    }[change]()
    assert al.thread("t").add(assistant(SECRET))[0].withheld


@pytest.mark.parametrize("case", ["regenerated", "tool forgets", "speaks again", "also"])
def test_a_reply_to_a_prompt_built_after_a_removal_is_open(memory, case):
    al = memory.scope("al", also=[("guide",)])
    fact, thread = al.remember(SECRET), al.thread("t")
    memory.scope("guide").remember("A kayak needs a paddle")
    thread.add(ASKED)
    assert "paddle" in str(thread.context())
    call, result = step(1)
    (said,) = thread.add(call if case == "tool forgets" else assistant("In Wales."))
    if case == "also":
        thread.add("Does a kayak need anything?")
        thread.context()
        memory.scope("other").forget(memory.scope("other").remember("Likes tea"))
    else:
        al.forget(said if case == "regenerated" else fact)
        thread.add([result] if case == "tool forgets" else [])
        thread.context()
    assert not thread.add(assistant("Here is something new."))[0].withheld


def test_a_revision_reaches_another_threads_search(al):
    al.thread("old").add(user(SECRET, id="m"))
    al.thread("t").add([ASKED, *step(1, Toolbox(al).run("search_memory", {"query": "kayak"}))])
    assert SECRET in al.thread("t").messages()[-1].text
    al.thread("old").add(user("The kayak is [redacted]", id="m"))
    assert "Llanfair" not in str(al.thread("t").context())


def test_a_question_comes_with_the_answer_that_followed_its_tools(al):
    asked = "When does my train to Leeds leave?"
    al.thread("old").add([asked, *step(1), assistant("At 09:42, platform 3.")])
    al.thread("t").add("Remind me about the train to Leeds")
    assert "09:42" in str(al.thread("t").context())
