from datetime import UTC, datetime
from itertools import permutations

import pytest
from helpers import exported, texts

from afterword import InvalidInputError, NotFoundError

WEDNESDAY = "2027-03-10T10:00"


def statuses(scope, at=None):
    return {fact.text: fact.status for fact in scope.facts(at=at, all=True)}


def test_a_fact_expires_and_is_not_deleted(al):
    fact = al.remember("This week I cannot take meetings", at=WEDNESDAY)
    assert fact.valid_until == datetime(2027, 3, 15, tzinfo=UTC)
    assert "(through Sun 14 Mar 2027)" in str(al.recall("meetings", at="2027-03-14T23:59"))
    assert (
        al.facts(at="2027-03-15") == list(al.recall("Can I take meetings?", at="2027-03-15")) == []
    )
    assert statuses(al, "2027-03-15") == {fact.text: "expired"}
    assert "(expired, through" in str(al.recall("Did I take meetings last week?", at="2027-03-16"))
    assert list(al.recall("Did I take meetings in January?", at="2027-03-16")) == []


def test_an_upcoming_fact_is_recalled_as_upcoming_and_does_not_hold_yet(al):
    al.remember("I'm on holiday next week", at=WEDNESDAY)
    assert al.facts(at=WEDNESDAY) == []
    assert str(al.recall("holiday", at=WEDNESDAY)) == (
        "[Wed 10 Mar 2027] fact (upcoming, from Mon 15 Mar 2027, through Sun 21 Mar 2027): "
        "I'm on holiday next week"
    )


def test_a_question_about_a_day_finds_what_holds_then_without_a_shared_word(al):
    al.remember("I'm in Lisbon until Friday", at=WEDNESDAY)
    assert len(al.recall("Can we meet on Thursday?", at=WEDNESDAY)) == 1
    assert len(al.recall("Can we meet on Monday?", at=WEDNESDAY)) == 0


def test_explicit_arguments_win(al):
    text = "I'm away next week"
    assert al.remember(text, at=WEDNESDAY, valid_until="2027-04-01").valid_until.month == 4
    assert al.remember(text, at=WEDNESDAY, valid_until="2027-03-12").valid_from is None
    assert al.remember(text, at=WEDNESDAY, read_dates=False).valid_until is None
    with pytest.raises(InvalidInputError, match="must be later"):
        al.remember(text, valid_from="2027-03-12", valid_until="2027-03-12")


def test_replacement_follows_when_each_was_said_in_any_order_of_arrival(memory):
    moves = [("Paris", "2027-01-01"), ("Berlin", "2027-02-01"), ("Paris", "2027-03-01")]
    for number, order in enumerate(permutations(moves)):
        scope = memory.scope(str(number))
        for city, at in order:
            scope.remember(f"Lives in {city}", key="home", at=at)
        for at, city in (
            ("2026-06-01", "Paris"),
            ("2027-01-15", "Paris"),
            ("2027-02-15", "Berlin"),
            ("2027-03-15", "Paris"),
        ):
            assert (
                texts(scope.facts(at=at))
                == texts(scope.recall("lives", at=at))
                == [f"Lives in {city}"]
            )
        assert scope.stats().facts == 2


def test_replaces_links_facts_and_never_overwrites_valid_until(al):
    paris = al.remember("Lives in Paris", at="2026-01-01")
    berlin = al.remember("Lives in Berlin", replaces=paris.id, at="2026-02-01")
    al.remember("Lives in Rome", replaces=berlin, at="2025-01-01")
    assert texts(al.facts()) == ["Lives in Berlin"]
    old = al.facts(all=True)[0]
    assert (old.status, old.replaced_by, old.valid_until) == ("replaced", berlin.id, None)
    assert "fact (replaced): Lives in Paris" in str(al.recall("Where did he live before?"))
    assert "Paris" in str(al.recall("Where did he live in January 2026?"))
    assert "Rome" not in str(al.recall("Where did he live in January 2026?"))


def test_a_bounded_replacement_shadows_only_its_interval(al):
    al.remember("In Berlin", key="where", at="2027-01-01")
    al.remember("I'm in Rome next week", key="where", at=WEDNESDAY)
    for day, text in ((12, "In Berlin"), (16, "I'm in Rome next week"), (22, "In Berlin")):
        assert texts(al.facts(at=f"2027-03-{day}")) == [text]


def test_a_planned_change_survives_a_confirmation_but_not_a_replacement(al):
    al.remember("Works in Berlin", key="office", at="2027-01-01")
    plan = al.remember("Starting Monday I work in Munich", key="office", at=WEDNESDAY)
    al.remember("Works in Berlin", key="office", at="2027-03-11")
    assert texts(al.facts(at="2027-03-16")) == [plan.text]
    al.remember("Stays in Berlin after all", replaces=plan, at="2027-03-12")
    assert texts(al.facts(at="2027-03-16")) == ["Stays in Berlin after all"]


def test_replacing_a_plan_by_name_ends_it_unless_only_a_stretch_inside_is_replaced(al):
    def replace(old, new):
        al.remember(new, replaces=al.remember(old, at=WEDNESDAY), at="2027-03-11")

    replace("Dentist on 20 March", "Dentist on 25 March")
    replace("I'm away until 30 March", "I'm away until 15 March")
    replace("I'm in Rome this month", "I'm in Milan this weekend")
    assert texts(al.recall("dentist", at="2027-03-12")) == ["Dentist on 25 March"]
    assert texts(al.facts(at="2027-03-20")) == ["I'm in Rome this month"]


def test_undoing_an_earlier_edit_leaves_a_later_one(al):
    fact = al.remember("one")
    al.edit(fact, "two")
    al.edit(fact, "three")
    assert [al.undo(fact, version).text for version in (2, 3)] == ["three", "one"]


def test_repeating_confirms(al):
    first = al.remember("Likes tea", at="2026-01-01", metadata={"a": 1})
    again = al.remember("likes  tea.", at="2026-02-01", metadata={"b": 2})
    assert (again.id, again.at, again.last_said_at.month) == (first.id, first.at, 2)
    assert again.metadata == {"a": 1, "b": 2}
    assert [one.action for one in al.history(first.id)] == ["add", "confirm"]
    assert al.recall("tea", since="2026-02-01")[0].at.month == 2
    assert al.remember("Code is aB").id != al.remember("Code is Ab").id
    days = [al.remember("I'm off today", at=f"2027-03-{day}").id for day in (10, 17)]
    assert days[0] != days[1]


@pytest.mark.parametrize(
    ("older", "newer", "question"),
    [
        ("My name is Alex", "My name is Sam", "What is my name?"),
        ("I love Chinese food", "I hate Chinese food", "Do I like Chinese food?"),
        ("I live in Paris", "I live in Berlin now", "Where do I live?"),
        ("I live in Paris", "I moved to Berlin", "Where do I live?"),
        ("I drive a Corolla", "I drive a Tesla", "What car do I drive?"),
        ("I work at Initech", "I work at Acme", "Who is my employer?"),
    ],
)
def test_with_no_key_and_no_model_both_stay_and_the_newer_ranks_first(real, older, newer, question):
    real.remember(newer, at="2026-06-01")
    real.remember(older, at="2026-01-01")
    assert len(real.facts()) == 2
    assert texts(real.recall(question)) == [newer, older]


def test_a_newer_fact_on_another_matter_does_not_outrank_the_answer(real):
    facts = ["I like tea", "My sister is called Noor", "My wifi password is otter"]
    for text in [*facts, "I like jazz", "My brother is called Teo", "My bank password is heron"]:
        real.remember(text)
    questions = ["Which drink do I like?", "What is my sister called?", "What is my wifi password?"]
    assert [real.recall(question)[0].text for question in questions] == facts


def test_facts_that_no_longer_hold_do_not_crowd_out_one_that_does(al):
    al.remember("The temperature sensor is upstairs, behind the old clock", at="2025-01-01")
    al.remember("Temperature 99", key="now", at="2026-06-01")
    for degrees in range(60):
        al.remember(f"Temperature {degrees}", key="now", at=f"2026-01-01T10:{degrees:02}")
    assert len(al.recall("temperature", limit=2)) == 2
    assert al.recall("temperature")[0].text == "Temperature 99"


def test_a_users_fact_overrides_the_organisations_for_that_user_only(memory, al):
    acme, bo = memory.scope("acme"), memory.scope("acme", "bo")
    mine = al.remember("Language is German", key="language", at="2026-01-01")
    acme.remember("Language is English", key="language", at="2026-02-01")
    shared = acme.remember("Desk on floor one", at="2026-01-01")
    al.remember("Desk on floor two", replaces=shared.id)
    assert texts(al.facts()) == ["Language is German", "Desk on floor two"]
    assert texts(al.recall("language")) == ["Language is German"]
    assert texts(bo.facts()) == texts(acme.facts()) == ["Language is English", "Desk on floor one"]
    assert texts(acme.history(shared.id)) == ["Desk on floor one"]
    al.retire(mine.id)
    assert texts(al.recall("language")) == ["Language is English"]
    for change in (al.retire, al.undo, al.forget, lambda id: al.edit(id, "x")):
        with pytest.raises(InvalidInputError, match="inherited"):
            change(shared.id)


def test_a_pinned_fact_is_in_every_prompt_and_takes_no_hits_place(memory, al):
    fact = memory.scope("acme").remember("Never share prices", pinned=True)
    al.remember("Away today", pinned=True, at="2020-01-01")
    al.thread("t").add("apple pie")
    found = al.recall("apple", limit=1)
    assert (texts(found), texts(found.pinned)) == (["apple pie"], [fact.text])
    assert str(al.recall("prices")).count(fact.text) == 1
    assert texts(al.recall("prices")) == [fact.text]
    assert str(al.recall("apple", budget=25)).endswith(fact.text)
    assert al.recall("apple", kind="message").pinned == ()
    memory.scope("acme").edit(fact, pinned=False)
    assert al.recall("apple").pinned == ()


def test_edits_are_versions_and_dates_follow_the_words(al):
    fact = al.remember("Away this week", at=WEDNESDAY)
    assert al.edit(fact, "Travelling this month", by="ann").valid_until.month == 4
    assert al.edit(fact, valid_until=None).valid_until is None
    assert list(al.recall("away")) == []
    assert [(one.version, one.action, one.by, one.text) for one in al.history(fact)] == [
        (1, "add", "user", "Away this week"),
        (2, "edit", "ann", "Travelling this month"),
        (3, "edit", "user", "Travelling this month"),
    ]
    with pytest.raises(InvalidInputError, match="Say what to change"):
        al.edit(fact)


def test_every_change_can_be_undone_and_redone(al):
    paris = al.remember("Lives in Paris", key="home", at="2026-01-01")
    berlin = al.remember("Lives in Berlin", key="home", at="2026-02-01")
    assert texts(al.history(berlin)) == ["Lives in Paris", "Lives in Berlin"]
    al.remember("Lives in Paris", at="2026-03-01")
    assert al.undo(paris).status == "replaced"
    al.edit(berlin, "Lives in Bern")
    al.edit(berlin, pinned=True)
    undone = al.undo(berlin, 2)
    assert (undone.text, undone.pinned) == ("Lives in Berlin", True)
    assert al.retire(berlin).status == "retired"
    assert "Berlin" not in str(al.recall("Where did he live before Berlin?"))
    assert al.undo(berlin).status == "current"
    assert al.undo(berlin).pinned is False
    assert al.undo(berlin).status == "retired"
    assert texts(al.facts()) == ["Lives in Paris"]
    with pytest.raises(InvalidInputError, match="Every change"):
        al.undo(berlin)
    last = max(one.version for one in al.history(berlin) if one.id == berlin.id)
    assert al.undo(berlin, last).status == "current"


def test_an_unknown_id_is_an_error(al):
    before = exported(al)
    actions = (al.retire, al.undo, al.approve, al.history, al.forget)
    for action in (*actions, lambda id: al.edit(id, "x"), lambda id: al.remember("x", replaces=id)):
        with pytest.raises(NotFoundError, match="'nope'"):
            action("nope")
    assert exported(al) == before


def test_a_descendant_reads_only_the_version_that_holds(memory, al):
    acme = memory.scope("acme")
    fact = acme.edit(acme.remember("The wifi password is swordfish", key="wifi"), "It is halibut")
    assert texts(al.history(fact)) == ["It is halibut"]
    newer = acme.remember("Ask IT", key="wifi")
    al.remember("Uses a cable", key="wifi")
    assert texts(al.history(newer)) == ["Ask IT", "Uses a cable"]
    assert len(acme.history(fact)) == 3
