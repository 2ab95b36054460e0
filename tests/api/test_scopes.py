from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from helpers import LOOK_ALIKES, texts, user

from afterword import InvalidInputError, NotFoundError
from afterword.base import paths


def test_similar_labels_are_distinct_for_reads_and_removal(memory):
    for number, labels in enumerate(LOOK_ALIKES):
        memory.scope(*labels).remember(f"secret fact {number}")
        memory.scope(*labels).thread("t").add(user(f"secret message {number}", id="m"))
    for number, labels in enumerate(LOOK_ALIKES):
        scope = memory.scope(*labels)
        assert set(texts(scope.recall("secret"))) == {
            f"secret fact {number}",
            f"secret message {number}",
        }
        assert (scope.stats().facts, scope.stats().messages) == (1, 1)
        scope.forget("m", *scope.facts())
        assert memory.scope().stats().facts == len(LOOK_ALIKES) - number - 1
    assert {scope.labels for scope in memory.scopes()} == set(LOOK_ALIKES)


@pytest.mark.parametrize("labels", [(), *LOOK_ALIKES])
def test_paths_round_trip(labels):
    assert paths.from_path(paths.to_path(labels)) == labels


def test_facts_are_inherited_downwards_only_and_messages_never(memory, al):
    memory.scope().remember("root policy")
    memory.scope("acme").remember("company policy")
    memory.scope("acme").thread("t").add("company policy chat")
    memory.scope("acme", "bo").remember("sibling policy")
    memory.scope("acme", "al", "phone").remember("descendant policy")
    al.remember("own policy")
    assert texts(al.facts()) == ["own policy", "company policy", "root policy"]
    assert set(texts(al.recall("policy"))) == set(texts(al.facts()))
    assert al.thread("t").messages() == []


def test_the_nearest_copy_of_a_fact_is_recalled_once(memory, al):
    al.remember("Uses metric units")
    memory.scope("acme").remember("Uses metric units")
    assert [hit.scope for hit in al.recall("metric units")] == [("acme", "al")]


def test_also_adds_facts_to_reads_and_takes_no_writes(memory):
    agent = memory.scope("agents", "triage")
    agent.remember("agent habit")
    for other in (agent, agent.labels):
        both = memory.scope("al", also=[other])
        both.remember("user habit")
        assert set(texts(both.recall("habit"))) == {"agent habit", "user habit"}
    assert texts(agent.facts()) == ["agent habit"]
    assert texts(memory.scope("al").facts()) == ["user habit"]


def test_only_the_owner_can_forget(memory, al):
    inherited = memory.scope("acme").remember("company policy")
    hidden = memory.scope("acme", "bo").remember("private")
    with pytest.raises(InvalidInputError, match="inherited from the scope 'acme'"):
        al.forget(inherited.id)
    with pytest.raises(NotFoundError):
        al.forget(hidden.id)
    assert memory.scope().stats().facts == 2


def test_time_zone_is_stored_inherited_and_places_naive_times(memory):
    assert memory.scope("acme").timezone == UTC
    memory.scope("acme", timezone="Europe/Berlin")
    al = memory.scope("acme", "al")
    assert al.timezone == ZoneInfo("Europe/Berlin")
    assert al.remember("x", at=datetime(2027, 7, 1, 12)).at == datetime(2027, 7, 1, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (("",), {}, "non-empty text"),
        ((7,), {}, "non-empty text"),
        (("x" * 1001,), {}, "1,000 characters"),
        (("x",) * 33, {}, "32 labels"),
        (("x",), {"timezone": "Mars/Olympus"}, "not a time zone"),
        (("x",), {"timezone": "../etc"}, "not a time zone"),
        (("x",), {"also": ["agents"]}, "tuples of labels"),
    ],
)
def test_bad_scopes_are_refused(memory, labels, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        memory.scope(*labels, **options)


def test_an_argument_that_is_no_scope_is_named(memory):
    with pytest.raises(InvalidInputError, match="`scope` must be a scope"):
        memory.work(scope="al")
    with pytest.raises(InvalidInputError, match="`after` must be a scope"):
        memory.scopes(after="al")
    with pytest.raises(InvalidInputError, match="`also` must be a list of scopes"):
        memory.scope("al", also=["team"])
