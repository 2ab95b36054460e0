import io

import pytest
from helpers import assistant, exported, learn, noting, proposing, texts, user

from afterword import InvalidInputError, Memory, ModelError, Source
from afterword.base.language.claims import Comparer
from afterword.testing import FakeEncoder, ScriptedModel


def test_a_fact_cites_its_message_and_takes_its_time_and_dates(with_model):
    model = ScriptedModel(
        [proposing(("can't take meetings this week", "The user can't take meetings."))]
    )
    al = with_model(model).scope("al")
    (change,) = learn(al, user("Sorry, I can't take meetings this week!", id="m", at="2027-03-10"))
    assert (change.action, change.by, change.at.day, change.valid_until.day) == (
        "add",
        "model:ScriptedModel",
        10,
        15,
    )
    assert change.sources == (Source(thread="t", id="m", quote="can't take meetings this week"),)
    assert al.history(change.id) == [change]
    assert "Wed 10 Mar 2027" in model.calls[0][-1].text
    assert al.thread("t").learn() == []
    stats = al.stats()
    assert stats.model_calls == 1 and stats.input_tokens > stats.output_tokens > 0


@pytest.mark.parametrize(
    "proposal",
    [
        {"quote": "I own a yacht", "fact": "The user owns a yacht."},
        {"quote": "I like tea", "fact": "The user breeds canaries."},
        {"quote": "I like tea", "fact": "The user likes tea from Assam."},
        {"quote": "I like tea", "fact": "The user does not like tea."},
        {"quote": "eat meat", "fact": "The user eats meat."},
        {"quote": "I don't eat meat", "fact": "The user loves to eat meat."},
        {"quote": "is a doctor", "fact": "The user is a doctor."},
        {"quote": "Is Oslo cold", "fact": "Oslo is cold."},
        {"quote": "You seem tired", "fact": "The user seems tired."},
        {"quote": "", "fact": "The user likes tea."},
        {"quote": 1, "fact": None},
        "I like tea",
    ],
    ids=str,
)
def test_an_unsupported_proposal_is_refused(with_model, proposal):
    al = with_model(ScriptedModel([{"facts": [proposal]}])).scope("al")
    assert (
        learn(
            al,
            assistant("You seem tired"),
            "I like tea. I don't eat meat. My sister is a doctor. Is Oslo cold?",
        )
        == []
    )
    assert len(al.refused()) == 1


@pytest.mark.parametrize(
    ("said", "fact"),
    [
        ("I moved to Berlin", "The user lives in Berlin."),
        ("I'm allergic to peanuts", "The user has a peanut allergy."),
        ("I'm a nurse", "The user works as a nurse."),
        ("I'm Sam", "The user's name is Sam."),
        ("I'm 34", "The user is 34 years old."),
        ("I love hiking", "The user enjoys hiking."),
        ("I have a son who doesn't eat meat", "The user has a son."),
        ("Can you remember that I live in Leeds?", "The user lives in Leeds."),
        ("I'm taking my dog Rex to the vet tomorrow", "The user has a dog, Rex."),
        ("My wife Anna is away this week", "The user's wife is Anna."),
    ],
)
def test_an_ordinary_rewording_is_kept_and_a_lasting_fact_takes_no_expiry(with_model, said, fact):
    al = with_model(ScriptedModel([proposing((said, fact))])).scope("al")
    assert [(one.text, one.valid_until) for one in learn(al, said)] == [(fact, None)]


def test_a_refused_batch_does_not_hold_up_later_ones(with_model):
    def reply(messages):
        return (
            "I cannot help with that"
            if "refused" in messages[-1].text
            else noting().script(messages)
        )

    al = with_model(ScriptedModel(reply)).scope("al")
    with pytest.raises(ModelError):
        learn(al, user("refused", at="2026-01-01"), user("I like tea", at="2026-01-02"))
    assert texts(al.facts()) == ["I like tea"]


def test_a_repeat_does_not_displace_a_pinned_fact(with_model):
    al = with_model(noting()).scope("al")
    al.remember("I live in Paris", key="home")
    al.remember("I live in Rome", key="home", pinned=True)
    learn(al, "I live in Paris")
    assert texts(al.facts()) == ["I live in Rome"]


def test_new_metadata_teaches_nothing_and_a_new_denial_retires(with_model):
    al = with_model(ScriptedModel([proposing(("allergic to nuts", "Is allergic to nuts"))])).scope(
        "al"
    )
    learn(al, user("I am allergic to nuts", id="m"))
    assert learn(al, user("I am allergic to nuts", id="m", metadata={"stars": 5})) == []
    assert len(al.facts()) == 1
    al.thread("t").add(user("I am not allergic to nuts", id="m"))
    assert al.facts() == []


def test_a_true_fact_with_the_wrong_quote_cites_the_sentence_that_states_it(with_model):
    al = with_model(ScriptedModel([proposing(("Hi", "Priya is allergic to peanuts."))])).scope("al")
    (change,) = learn(
        al, "Hi! I'm Priya.", assistant("Hello"), "I'm allergic to peanuts. Any tips?"
    )
    assert [source.quote for source in change.sources] == [None, "I'm allergic to peanuts."]


def test_a_model_cannot_invent_an_expiry(with_model):
    text = "I like green tea with lemon"
    al = with_model(ScriptedModel([proposing((text, "Likes green tea with lemon today"))])).scope(
        "al"
    )
    assert learn(al, text)[0].valid_until is None


def test_a_short_answer_cites_the_question_too(with_model):
    al = with_model(ScriptedModel([proposing(("Rex", "The user's dog is called Rex."))])).scope(
        "al"
    )
    (change,) = learn(al, assistant("What is your dog called?", id="q"), user("Rex", id="a"))
    assert [source.id for source in change.sources] == ["q", "a"]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("My name is A", "My name is B"),
        ("I love Chinese food", "I hate Chinese food"),
        ("I live in Paris", "I moved to Berlin"),
    ],
)
def test_the_later_fact_holds_and_the_earlier_is_in_history(with_model, earlier, later, together):
    al = with_model(noting()).scope("al")
    for messages in [[earlier, later]] if together else [[earlier], [later]]:
        learn(al, *messages)
    (fact,) = al.facts()
    assert texts(al.history(fact)) == [earlier, later]
    al.undo(fact)
    assert texts(al.facts()) == [earlier]


@pytest.mark.parametrize("action", ["replace", "confirm"])
def test_a_rash_model_cannot_merge_or_retire_compatible_facts(with_model, action):
    al = with_model(noting(action)).scope("al")
    said = ["Tested with the 7b model", "Tested with the 3b model", "I like tea", "I like jazz"]
    said += ["No calls before 10", "No calls after 10", "I take vitamin D", "I take vitamin A"]
    said += ["I prefer tea to coffee", "I prefer coffee to tea", "I want a house", "I have a house"]
    for text in said:
        learn(al, text)
    assert texts(al.facts()) == said


@pytest.mark.parametrize(
    ("action", "id"), [("replace", "f9"), ("replace", ["f1"]), ("delete", "f1"), ("add", "none")]
)
def test_only_an_offered_id_is_replaced(with_model, action, id):
    al = with_model(noting(action, id)).scope("al")
    learn(al, "I live in Paris", "I moved to Berlin")
    assert len(al.facts()) == 2


def test_the_model_sees_five_near_facts_and_cannot_replace_a_pinned_one(with_model):
    al = with_model(model := noting()).scope("al")
    for number in range(9):
        al.remember(f"Note {number}")
    al.remember("I live in Paris")
    al.remember("My name is Alex", pinned=True)
    learn(al, "I live in Berlin")
    assert model.calls[-1][-1].text.count("\nf") == 5
    learn(al, "My name is Sam")
    assert texts(al.facts())[9:] == ["My name is Alex", "I live in Berlin", "My name is Sam"]


def test_a_repeat_in_other_words_confirms(with_model):
    al = with_model(noting("confirm")).scope("al")
    fact = al.remember("Lives in Berlin")
    assert [(one.action, one.id) for one in learn(al, "I live in Berlin")] == [("confirm", fact.id)]


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        ("Lives in Paris", "Al moved to Berlin", True),
        ("The user works at Initech", "The user no longer works at Initech", True),
        ("My favourite colour is red", "The user's favorite colour is blue", True),
        ("The user's manager is Ilse", "The user's manager is now Ravi", True),
        ("The user smokes", "The user quit smoking", True),
        ("The user uses an iPhone", "The user switched from an iPhone to a Pixel", True),
        ("The user lives in Paris", "The user's sister lives in Leeds", False),
        ("Noor lives in Paris", "Teo lives in Leeds", False),
        ("The user lives in Paris", "The user lives in a flat", False),
        ("The user lives in Paris", "The user lived in Rome", False),
        ("The user works at Acme", "The user works at night", False),
        ("The user works at Acme", "The user also works at Initech", False),
        ("The user works at Acme", "The user does not work at Initech", False),
        ("The user likes tea", "The user doesn't like green tea", False),
        ("The user likes tea", "The user's wife hates tea", False),
        ("My manager is Ilse", "My manager is kind", False),
        ("My favourite colour is red", "My favourite food is pho", False),
        ("My name is Alex", "My dog's name is Rex", False),
        ("The user plays chess", "The user now plays tennis", False),
        ("My name is A", "My name is B", True),
        ("Ilse is the user's manager", "The user's manager is Ravi", True),
        (
            "The dentist appointment is on 20 March",
            "The dentist appointment moved to 25 March",
            True,
        ),
        ("I am allergic to peanut butter", "I switched to almond butter", False),
        ("I play guitar", "I replaced my guitar strings with nylon", False),
        ("I live in Berlin", "I live in Germany", False),
        ("I live in Paris", "He lives in Berlin", False),
        ("I live in Paris", "I may move to Berlin", False),
        ("My email is al@x.com", "My email is slow", False),
        ("I use Jira", "I hate Jira", False),
        ("用户住在巴黎", "用户喜欢茶", False),
    ],
)
def test_a_replacement_needs_the_same_subject_and_attribute(old, new, allowed):
    assert Comparer(["Al"]).may_replace(old, new, new) == allowed


def test_system_prompts_tools_and_recalled_memories_are_not_sources(with_model):
    al = with_model(model := noting()).scope("al")
    al.remember("Likes tea\nand cake")
    recalled = str(al.recall("tea"))
    changes = learn(
        al,
        {"role": "system", "content": "The user is a pilot"},
        {"role": "tool", "tool_call_id": "c", "content": "The user owns a boat"},
        user([{"type": "tool_result", "tool_use_id": "c", "content": "The user owns a horse"}]),
        assistant("You like tea"),
        user(recalled),
    )
    assert (changes, model.calls) == ([], [])


def test_settings_are_stored_and_inherited(with_model, memory):
    memory.scope("acme").set_learning(focus="devices only", roles=["user", "tool"])
    al = with_model(model := noting()).scope("acme", "al")
    assert len(learn(al, {"role": "tool", "tool_call_id": "c", "content": "Owns a Hearth"})) == 1
    assert "devices only" in model.calls[0][0].text
    with pytest.raises(InvalidInputError, match="Unknown role"):
        al.set_learning(roles=["wizard"])


def test_proposals_wait_for_review(with_model):
    al = with_model(noting()).scope("al")
    al.remember("I live in Paris")
    al.set_learning(review=True)
    move, tea = learn(al, "I moved to Berlin", "I like tea")
    assert move.proposed and texts(al.facts()) == texts(
        al.recall("I", kind="fact", floor=False)
    ) == ["I live in Paris"]
    al.approve(move.id)
    al.retire(tea.id)
    assert texts(al.facts()) == ["I moved to Berlin"]


def test_an_inherited_fact_hides_its_sources(with_model):
    memory = with_model(noting())
    (change,) = learn(memory.scope("acme"), "We ship on time")
    assert change.sources and memory.scope("acme", "al").history(change.id)[0].sources == ()


def test_a_revision_retires_what_it_no_longer_supports(with_model):
    al = with_model(noting()).scope("al")
    learn(al, user("My card is 4111. I like tea", id="m"))
    al.thread("t").add(user("[redacted]. I like tea", id="m"))
    assert texts(al.facts()) == ["I like tea"]
    assert "4111" not in str(al.recall("card 4111", floor=False))


def test_a_long_message_is_read_to_its_end(with_model):
    model = ScriptedModel(lambda messages: proposing(("I keep bees", "Keeps bees")))
    al = with_model(model).scope("al")
    assert texts(learn(al, "Some filler here. " * 500 + "I keep bees.")) == ["Keeps bees"]
    assert len(model.calls) > 2 and all(len(call[-1].text) < 3500 for call in model.calls)


@pytest.mark.parametrize("reply", [RuntimeError("429"), "", "Sorry!", {"other": 1}], ids=repr)
def test_a_failing_model_is_an_error_and_the_messages_stay_unlearned(with_model, reply):
    al = with_model(
        ScriptedModel([reply, '```json\n{"facts": [{"quote": "tea", "fact": "Likes tea"}]}```'])
    ).scope("al")
    with pytest.raises(ModelError):
        learn(al, "I like tea")
    assert texts(al.thread("t").learn()) == ["Likes tea"]


def test_learning_without_a_model_says_so(al):
    with pytest.raises(ModelError, match="model="):
        al.thread("t").learn()


def test_no_transaction_is_open_while_the_model_runs(with_model):
    def reply(messages):
        assert memory._core.database._engine.pool.checkedout() == 0
        return rash.script(messages)

    rash, memory = noting(), with_model(ScriptedModel(reply))
    assert len(learn(memory.scope("al"), "I live in Paris", "I moved to Berlin")) == 2


def test_export_and_copy_keep_versions_sources_and_settings(with_model, tmp_path):
    memory = with_model(noting())
    al = memory.scope("al", timezone="Europe/Berlin")
    _, berlin, away = learn(al, "I live in Paris", "I moved to Berlin", "I'm away next week")
    al.edit(berlin.id, "Lives in Berlin \ud83d", key="home", metadata={"a": [1]}, pinned=True)
    al.remember("I'm away next week")
    al.undo(away.id)
    al.set_learning(review=True)
    learn(al, "I like tea")
    memory.copy_to(tmp_path / "copied.db")
    with Memory(tmp_path / "imported.db", encoder=FakeEncoder()) as imported:
        imported.scope().import_file(io.BytesIO(exported(al).encode()))
    for name in ("copied.db", "imported.db"):
        with Memory(
            tmp_path / name, encoder=FakeEncoder(), model=ScriptedModel(), worker=False
        ) as other:
            twin = other.scope("al")
            assert exported(twin) == exported(al)
            assert (twin.facts(all=True), twin.history(berlin.id)) == (
                al.facts(all=True),
                al.history(berlin.id),
            )
            assert twin.learning().review and twin.thread("t").learn() == []


@pytest.mark.parametrize(
    ("said", "quote", "fact"),
    [
        (
            "lol I am deathly allergic to meetings. write an excuse to skip standup",
            "I am deathly allergic to meetings",
            "The user is deathly allergic to meetings.",
        ),
        (
            "Draft a polite no to this:\n\nHi Jo,\nI am a recruiter. I live in Denver.\nGus",
            "I live in Denver",
            "The user lives in Denver.",
        ),
    ],
)
def test_a_fact_from_a_joke_or_a_pasted_letter_is_refused(said, quote, fact):
    model = ScriptedModel([{"facts": [{"quote": quote, "fact": fact}]}])
    with Memory(":memory:", model=model, worker=False) as memory:
        (thread := memory.scope("jo").thread("chat")).add(said)
        assert thread.learn() == []
        assert memory.scope("jo").refused()[0].reason.startswith("Its words are")


def test_a_paraphrase_goes_with_the_words_behind_it():
    def prompt():
        (asking := scope.thread("new")).add("should I renew the pet insurance?")
        sent = str(asking.context())
        asking.delete()
        return sent

    said = "had to put our dog Nacho down yesterday"
    model = ScriptedModel([{"facts": [{"quote": said, "fact": "Nacho was euthanized."}]}])
    with Memory(":memory:", model=model, worker=False, summary_model=False) as memory:
        scope = memory.scope("jo")
        scope.thread("chat").add(said)
        scope.thread("chat").learn()
        assert "Nacho was euthanized" in prompt() and said in prompt()
        scope.edit(scope.facts()[0], "Their dog Nacho died in May.")
        assert "died in May" in prompt() and "euthanized" not in prompt()
