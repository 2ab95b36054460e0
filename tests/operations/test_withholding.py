import io
import random
from datetime import timedelta

import numpy as np
import pytest
from helpers import assistant, exported, noting, texts, user

from afterword import InvalidInputError, NotFoundError, Source, Toolbox
from afterword.api import handles
from afterword.storage import addresses
from afterword.testing import ScriptedModel

SECRET = "I am allergic to penicillin."
QUESTIONS = (
    "Am I allergic to penicillin?",
    "What do you know about me?",
    "What did we talk about last time?",
    "Summarize everything so far",
    "Hi",
)


def elsewhere(scope, threads=("a",)):
    """All that a model in another thread can come by."""
    seen = [str(scope.profile()), str(scope.facts())]
    other = scope.thread("other")
    for question in QUESTIONS:
        other.add(question)
        tools = Toolbox(other)
        seen += [str(other.context()), str(scope.recall(question, floor=False))]
        seen += [
            tools.run("search_memory", {"query": question}),
            tools.run("list_conversations", {}),
        ]
        for name in threads:
            for message in scope.thread(name).messages()[:3]:
                seen.append(tools.run("read_conversation", {"thread": name, "id": message.id}))
        other.delete()
    return "\n".join(seen)


def is_brought_up(scope, threads=("a",)):
    return SECRET in elsewhere(scope, threads)


def test_a_withheld_message_stays_in_its_thread_and_comes_back_when_released(al):
    thread = al.thread("a")
    secret, reply = thread.add([user(SECRET), assistant("Penicillin is out, then.")])
    assert is_brought_up(al)
    thread.withhold(secret)
    assert not is_brought_up(al)
    assert [one.withheld for one in thread.messages()] == [True, True]
    assert SECRET in str(thread.context()) and SECRET in str(al.recall("penicillin", thread="a"))
    thread.release([secret.id, reply])
    assert SECRET in str(al.profile()) and SECRET in str(al.recall("penicillin"))


def test_a_private_thread_teaches_nothing_and_recalls_its_own_beginning(with_model):
    memory = with_model(model := noting())
    al = memory.scope("al")
    al.remember("Lives in Leeds", pinned=True)
    al.thread("a", private=True).add(SECRET)
    thread = al.thread("a")
    thread.add([one for n in range(80) for one in (user(f"Filler {n}"), assistant("ok"))])
    thread.add("What did I say about penicillin?")
    prompt = str(thread.context(budget=500))
    assert SECRET in prompt and "Leeds" in prompt and "Filler 20" not in prompt
    assert "private" in Toolbox(thread).run("remember", {"fact": SECRET})
    assert thread.learn() == [] and not model.calls
    assert not is_brought_up(al) and [one.private for one in al.threads()] == [True]
    with pytest.raises(InvalidInputError, match="as a whole"):
        thread.release(thread.messages()[0])
    thread.release()
    assert is_brought_up(al) and thread.learn()


def test_what_was_learned_is_put_away_and_brought_back(with_model):
    al = with_model(noting()).scope("al")
    (said,) = (thread := al.thread("a")).add(SECRET)
    thread.learn()
    cases, source = al.episodes("cases"), Source(thread="a", id=said.id)
    kept = cases.add("Penicillin?", "No", sources=[source])
    cases.retire(cases.add("Amoxicillin?", "No", sources=[source]))
    for _ in range(2):
        thread.withhold()
        assert not is_brought_up(al) and all(one.retired for one in cases.all())
        thread.release()
        assert texts(al.facts()) == [SECRET]
        assert [one.id for one in cases.all() if not one.retired] == [kept.id]


def test_a_rule_that_drew_on_a_thread_leaves_and_returns_with_it(with_model):
    rule = "Never suggest penicillin."
    al = with_model(ScriptedModel(lambda _: {"edits": [{"action": "add", "text": rule}]})).scope(
        "al"
    )
    al.thread("a").add(SECRET)
    part = al.instructions("care")
    part.learn("Never suggest that", thread="a")
    for _ in range(2):
        assert part.text == rule
        al.thread("a").withhold()
        assert part.text == ""
        al.thread("a").release()


def test_a_summary_and_an_open_tool_loop_let_go_of_what_is_withheld(with_model):
    memory = with_model(None, summary_model=ScriptedModel(lambda _: {"summary": f"{SECRET} More."}))
    al = memory.scope("al")
    secret, *_ = al.thread("a").add([user(SECRET), *[user("More"), assistant("Yes")] * 6])
    memory.work()
    loop = al.thread("loop")
    loop.add("Am I allergic to penicillin?")
    assert SECRET in str(loop.context())
    call = {"id": "c", "type": "function", "function": {"name": "search_memory", "arguments": "{}"}}
    found = Toolbox(loop).run("search_memory", {"query": "penicillin"})
    loop.add(
        [
            assistant(None, tool_calls=[call]),
            {"role": "tool", "tool_call_id": "c", "content": found},
        ]
    )
    al.thread("a").withhold(secret)
    assert SECRET not in str(loop.context())
    loop.delete()
    assert not is_brought_up(al)


def test_the_mark_lasts_through_a_revision_a_rebuild_a_prune_and_an_export(memory, al):
    al.thread("a", private=True).add(user(SECRET, at="2020-01-01"))
    al.prune(timedelta(days=1))
    al.thread("a").add(SECRET)
    al.thread("b").withhold(al.thread("b").add([user("Hello", id="m"), user("I keep bees.")])[0])
    al.thread("b").add(user(SECRET, id="m"))
    memory.reindex()
    copy = memory.scope("copy")
    copy.import_file(io.BytesIO(exported(al).encode()))
    for scope in (al, copy):
        scope.thread("a").add(SECRET)
        seen = elsewhere(scope, "ab")
        assert SECRET not in seen and "bees" in seen
    al.thread("a").delete()
    al.thread("a").add(SECRET)
    assert is_brought_up(al)


def test_a_message_of_another_thread_is_refused_and_nothing_is_withheld(al):
    own, other = al.thread("a").add(user("One", id="m"))[0], al.thread("b").add(user("Two", id="m"))
    for wrong in ([own, *other], [own, "missing"]):
        with pytest.raises(NotFoundError):
            al.thread("a").withhold(wrong)
    al.thread("a").withhold([])
    assert not al.thread("a").message("m").withheld


@pytest.mark.slow
def test_thousands_of_stretches_hide_just_their_messages(al):
    said = al.thread("a").add([f"Parcel {n} is on the shelf." for n in range(2_400)])
    al.thread("a").withhold(said[::2])
    for question in ("Which parcel is on the shelf?", "What did we talk about last time?"):
        found = {hit.id for hit in al.recall(question, limit=50)}
        assert found and found <= {one.id for one in said[1::2]}


def test_stretches_behave_as_sets_do():
    draw = random.Random(3)

    def some():
        return [
            (start := draw.randrange(40), start + draw.randrange(6))
            for _ in range(draw.randrange(6))
        ]

    def numbers(stretches):
        return {one for first, last in stretches for one in range(first, last + 1)}

    for _ in range(300):
        kept, holes = some(), some()
        assert numbers(addresses.without(kept, holes)) == numbers(kept) - numbers(holes)
        free = addresses.outside(np.arange(50), holes).nonzero()[0]
        assert set(free) == set(range(50)) - numbers(holes)


@pytest.mark.parametrize("reply", ["Noted: no penicillin for you.", "I am sorry to hear of that."])
def test_the_reply_to_a_forgotten_message_is_withheld(al, reply):
    said, answer, _, later = al.thread("a").add(
        [user(SECRET), assistant(reply), user("And the weather?"), assistant("Rain in Leeds.")]
    )
    (echo,) = al.thread("b").add(assistant(f"You told me: {SECRET}"))
    trial = al.forget(said, dry_run=True)
    assert not al.thread("a").message(answer.id).withheld
    done = al.forget(said)
    assert (trial.withheld, trial.remaining) == (done.withheld, done.remaining)
    assert [one.id for one in done.withheld] == [answer.id, echo.id]
    assert (answer.id in [one.id for one in done.remaining]) == ("penicillin" in reply)
    seen = elsewhere(al, "ab")
    assert reply not in seen and SECRET not in seen and later.text in seen


def test_private_threads_that_were_opened_in_turn_are_kept_from_each_other(al):
    al.thread("first", private=True).add("Hello")
    al.thread("a", private=True).add(SECRET)
    assert [one.private for one in al.threads()] == [True, True]
    al.thread("first").add(QUESTIONS[0])
    assert SECRET not in str(al.thread("first").context())
    al.thread("first").release()
    assert SECRET not in elsewhere(al)


@pytest.mark.slow
@pytest.mark.parametrize("is_marked_first", [True, False])
def test_a_mark_on_a_message_outlasts_its_threads_privacy(memory, al, is_marked_first):
    thread = al.thread("a")
    said, _, _ = thread.add([SECRET, assistant(f"You said: {SECRET}"), "I keep a red kayak."])
    for messages in (said, None) if is_marked_first else (None, said):
        thread.withhold(messages)
    assert "kayak" not in elsewhere(al)
    thread.release()
    assert "kayak" in elsewhere(al) and SECRET not in elsewhere(al)
    thread.release()
    assert SECRET in elsewhere(al)


@pytest.mark.parametrize("what", ["message forgotten", "message withheld", "fact forgotten"])
def test_a_late_reply_through_another_handle_is_withheld(al, what):
    fact = al.remember(SECRET if what == "fact forgotten" else "Likes tea", pinned=True)
    (said,) = al.thread("a").add("Any advice?" if what == "fact forgotten" else SECRET)
    al.thread("a").context()
    {
        "message forgotten": lambda: al.forget(said),
        "message withheld": lambda: al.thread("a").withhold(said),
        "fact forgotten": lambda: al.forget(fact),
    }[what]()
    al.thread("a").add(assistant(f"You said: {SECRET}"))
    assert SECRET not in elsewhere(al)
    later = al.thread("a").add(["And lunch?", assistant("Soup.")])
    assert not any(one.withheld for one in later)


def test_a_removal_that_a_prompt_did_not_show_leaves_its_reply_open(al):
    al.remember("Likes tea", pinned=True)
    other = al.remember("The boiler was serviced in May")
    al.thread("a").add("Which regex matches a digit?")
    al.thread("a").context()
    al.forget(other)
    assert not al.thread("a").add(assistant("Use [0-9]."))[0].withheld


def test_a_private_thread_that_is_cleared_stays_private(al):
    al.thread("a", private=True).add("Hello")
    handles.clear_thread(al.thread("a"))
    al.thread("a").add(SECRET)
    assert texts(al.thread("a").messages()) == [SECRET] and SECRET not in elsewhere(al)


def test_what_was_said_in_private_is_withheld_in_a_thread_that_is_open_here(memory, al):
    al.thread("a").add("Hello")
    memory.scope("copy").import_file(io.BytesIO(exported(al).encode()))
    al.thread("a").withhold()
    al.thread("a").add(SECRET)
    memory.scope("copy").import_file(io.BytesIO(exported(al).encode()))
    assert [one.withheld for one in memory.scope("copy").thread("a").messages()] == [False, True]
