import io
import json
import random
from datetime import UTC, datetime, timedelta

import pytest
from helpers import LOOK_ALIKES, exported, noting, texts, user
from traces import WORD, traces

from afterword import AfterwordWarning, Forgotten, InvalidInputError, Source
from afterword.storage import schema
from afterword.storage.transaction import key_of
from afterword.testing import ScriptedModel


@pytest.fixture
def marked(with_model):
    """The word stands in a message, its revision, a fact, its history and a job's error."""
    memory = with_model(noting())
    al, chance = memory.scope("acme", "al"), random.Random(1)
    thread = al.thread("t")
    thread.add([user(f"I hid the {WORD} once", id="m"), user(f"I keep a {WORD}", id="m")])
    (change,) = thread.learn()
    al.edit(change.id, f"Keeps a {WORD}", key=WORD, metadata={"about": WORD})
    # Enough other rows around it that pages split and leave copies behind.
    for number in range(12):
        filler = [
            user("filler " * chance.randint(1, 60), id=str(chance.random())) for _ in range(30)
        ]
        memory.scope("other", str(number % 3)).thread("t").add(filler)
    thread.add("hello")
    echoing = ScriptedModel(lambda asked: RuntimeError(WORD if "hello" in asked[-1].text else "no"))
    with pytest.warns(AfterwordWarning):
        with_model(echoing).work()
    assert al.recall(WORD)
    return memory, al, change.id


@pytest.mark.parametrize("how", ["erase", "erase above", "fact with sources", "message", "thread"])
@pytest.mark.slow
def test_a_removed_word_is_in_no_table_index_or_file(marked, location, how):
    memory, al, fact = marked
    assert traces(memory, location) >= {
        "messages",
        "revisions",
        "facts",
        "fact_changes",
        "fact_sources",
        "passages",
        "jobs",
    }
    gone = {
        "erase": al.erase,
        "erase above": memory.scope("acme").erase,
        "fact with sources": lambda: al.forget(fact, sources=True),
        "message": lambda: al.forget("m"),
        "thread": al.thread("t").delete,
    }[how]()
    assert gone.facts == 1 and gone.sources == ()
    assert traces(memory, location) == set()
    assert WORD not in str(al.recall(WORD, floor=False))
    assert memory.scope("other").stats().messages == 360


def test_erase_leaves_no_row_in_any_table_and_the_scope_can_be_used_again(marked):
    memory, al, _ = marked
    al.forget("m")
    memory.scope("acme", "al", "phone", timezone="Asia/Tokyo").remember("x")
    memory.scope("acme").erase()
    with memory._core.database.transaction(write=False) as connection:
        for table in schema.SCOPED_TABLES:
            assert not connection.execute(
                table.select().where(table.c.tenant == key_of(("acme",)).tenant)
            ).first()
    al.thread("t").add(user("apple", id="m"))
    assert texts(al.recall("apple")) == ["apple"]


@pytest.mark.parametrize("how", ["erase", "forget"])
def test_summaries_episodes_and_instructions_keep_no_removed_word(with_model, location, how):
    def echo(messages):
        said = WORD if WORD in messages[-1].text else "nothing"
        return {"summary": said, "edits": [{"action": "add", "rule": 0, "text": f"Mention {said}"}]}

    memory = with_model(ScriptedModel(echo), summary_model=None, learn_after=None)
    al = memory.scope("acme", "al")
    al.thread("t").add([*["hello"] * 8, user(f"I keep a {WORD}", id="m")])
    episode = al.episodes("e").add(f"a {WORD}", WORD)
    al.instructions("tone").learn("Mention my pet", thread="t")
    al.instructions("tone").set(al.instructions("tone").text + "\nBe brief")
    memory.work()
    assert traces(memory, location) >= {"summaries", "episodes", "instructions"}
    al.erase() if how == "erase" else al.forget("m", episode)
    assert traces(memory, location) == set()


def test_erasure_tells_similar_labels_apart(memory):
    for labels in LOOK_ALIKES:
        memory.scope("org", *labels).remember("x")
    for labels in LOOK_ALIKES:
        assert memory.scope("org", *labels).erase() == Forgotten(facts=1)


def test_forgetting_a_fact_reports_its_sources_and_an_export_cannot_bring_it_back(with_model):
    al = with_model(noting()).scope("al")
    al.thread("t").add(user("I like tea. I keep bees", id="m"))
    tea, _ = al.thread("t").learn()
    before = exported(al)
    assert al.forget(tea.id) == Forgotten(facts=1, sources=(Source(thread="t", id="m"),))
    al.import_file(io.BytesIO(before.encode()))
    assert (texts(al.facts()), al.thread("t").learn()) == (["I keep bees"], [])


def test_forgetting_a_message_that_only_confirmed_a_fact_keeps_the_fact(with_model):
    al = with_model(noting()).scope("al")
    fact = al.remember("I like tea")
    al.thread("t").add(user("I like tea", id="m"))
    al.thread("t").learn()
    assert al.forget("m") == Forgotten(messages=1)
    assert [version.sources for version in al.history(fact)] == [(), ()]


@pytest.mark.parametrize("background", [True, False])
@pytest.mark.parametrize("how", ["erase", "forget", "erase and write again"])
def test_work_in_flight_brings_nothing_back(with_model, location, how, background):
    def reply(messages):
        if WORD in messages[-1].text:
            al.forget("m") if how == "forget" else al.erase()
            if "again" in how:
                al.thread("t").add(user("?", id="m"))
        return noting().script(messages)

    memory = with_model(ScriptedModel(reply))
    al = memory.scope("acme", "al")
    al.thread("t").add(user(f"I keep a {WORD}", id="m"))
    memory.work() if background else al.thread("t").learn()
    assert traces(memory, location) == set()
    assert bool(memory.scopes()) == (how != "erase")


def test_an_error_in_flight_and_a_title_keep_nothing_of_a_forgotten_message(with_model, location):
    def reply(messages):
        al.forget("m")
        return RuntimeError(messages[-1].text)

    memory = with_model(ScriptedModel(reply))
    al = memory.scope("acme", "al")
    al.import_file(
        io.BytesIO(json.dumps({"id": "t", "title": WORD, "messages": [user("hi")]}).encode())
    )
    al.thread("t").add(user(WORD, id="m"))
    with pytest.warns(AfterwordWarning):
        memory.work()
    assert traces(memory, location) == set()


def test_a_fact_that_was_also_stated_outright_outlives_its_thread(with_model):
    al = with_model(noting()).scope("al")
    al.thread("t").add("I like tea")
    al.thread("t").learn()
    al.remember("I like tea", pinned=True)
    assert al.thread("t").delete() == Forgotten(messages=1)


def test_prune_removes_old_messages_and_keeps_their_facts(with_model, location):
    memory = with_model(noting())
    al, old = memory.scope("acme", "al"), datetime.now(UTC) - timedelta(days=100)
    al.thread("mixed").add([user("I like tea", at=old), user("I like jazz")])
    al.thread("mixed").learn()
    al.thread(WORD).add(user(WORD, at=old))
    memory.scope("other").thread("t").add(user("stays", at=old))
    before = exported(memory.scope())
    assert memory.scope("acme").prune(timedelta(days=90), dry_run=True).messages == 2
    assert exported(memory.scope()) == before
    assert memory.scope("acme").prune(timedelta(days=90)).messages == 2
    assert texts(al.facts()) == ["I like tea", "I like jazz"]
    assert [(one.name, one.message_count) for one in al.threads()] == [("mixed", 1)]
    assert (memory.scope("other").stats().messages, traces(memory, location)) == (1, set())
    with pytest.raises(InvalidInputError, match="positive timedelta"):
        al.prune(90)


def test_a_very_long_word_is_forgotten_and_its_repeat_is_named(al):
    dump = "deadbeef" * 6_300
    said, repeat = al.thread("t").add([user(dump), user(f"Again: {dump}")])
    assert [one.id for one in al.forget(said).remaining] == [repeat.id]
