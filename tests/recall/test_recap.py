from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from helpers import assistant, texts, user

from afterword.reader import reading
from afterword.recall.recap import recap_asked

NOW = datetime(2027, 3, 17, 12, tzinfo=UTC)


def chat(scope, thread, days_ago, *questions, now=NOW):
    at = now - timedelta(days=days_ago)
    for question in questions:
        scope.thread(thread).add([user(question, at=at), assistant(f"On that: {question}", at=at)])


@pytest.fixture
def past(real):
    al = real
    # They are added out of order, as an import may add them.
    chat(al, "tax", 1, "hi", "How do I file a tax return?", "Can I deduct moving costs?")
    chat(al, "soup", 40, "How long do lentils cook?")
    chat(al, "kobo", 7, "Is the Kobo any good?", "Does it read library books?")
    chat(al, "boiler", 5, "Why is the boiler so loud?")
    return al


def threads(found):
    return list(dict.fromkeys(hit.thread for hit in found))


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("what did we talk about last time?", ["tax"]),
        ("where did we leave off?", ["tax"]),
        ("where did we leave of", ["tax"]),
        ("carry on with our last chat", ["tax"]),
        ("back to what we were discussing", ["tax"]),
        ("what were we discussing last week?", ["kobo", "boiler"]),
        ("what did I ask you yesterday?", ["tax"]),
        ("wat did we discusss last week?", ["kobo", "boiler"]),
        ("what subjects did we touch on last week", ["kobo", "boiler"]),
        ("what was the first thing I asked?", ["soup"]),
        ("recap our last two conversations", ["boiler", "tax"]),
        ("what have we talked about so far?", ["soup", "kobo", "boiler", "tax"]),
        ("what did we talk about on 2 March?", []),
    ],
)
def test_the_conversations_asked_for_come_in_order(past, question, expected):
    assert threads(past.recall(question, at=NOW)) == expected


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("recap our chats from last week", {"kobo", "boiler"}),
        ("recap our chats from last week onwards", {"kobo", "boiler", "tax"}),
    ],
)
def test_from_a_past_period_means_of_that_period(past, question, expected):
    assert set(threads(past.recall(question, at=NOW))) == expected


@pytest.mark.parametrize(
    "question",
    [
        "can we carry on with what we were doing",
        "what was I working on",
        "anything unfinished from yesterday?",
    ],
)
def test_a_wording_that_may_mean_several_conversations_gets_the_last_among_them(past, question):
    assert "tax" in threads(past.recall(question, at=NOW))


def test_a_subject_is_still_searched_for(past):
    assert past.recall("what did we say about the boiler last time?", at=NOW)[0].thread == "boiler"


@pytest.mark.parametrize(
    "question", ["what did we watch last time", "what was the last movie we discussed"]
)
def test_a_question_that_may_have_a_subject_gets_its_best_hit_first(real, question):
    chat(real, "film", 9, "We watched the movie Arrival")
    chat(real, "tax", 1, "How do I file a tax return?")
    assert threads(real.recall(question, at=NOW, limit=3))[0] == "film"


def test_little_room_goes_to_what_the_user_asked_in_each_conversation(past):
    expected = ["Is the Kobo any good?", "Why is the boiler so loud?"]
    assert texts(past.recall("what did we discuss last week?", at=NOW, limit=2)) == expected
    assert texts(past.recall("what did we discuss last week?", at=NOW, budget=50)) == expected


def test_a_long_conversation_is_covered_from_end_to_end(al):
    al.thread("t").add([user(f"Question number {number}", at=NOW) for number in range(301)])
    numbers = [
        int(text.split()[-1])
        for text in texts(al.recall("what did we talk about last time?", limit=5))
    ]
    assert (numbers[0], numbers[-1]) == (0, 300)
    assert all(30 < later - earlier < 120 for earlier, later in pairwise(numbers))


def test_filters_apply(past):
    past.thread("soup").add(user("Is red lentil soup quicker?", at="2027-02-06", metadata={"a": 1}))
    question = "what did we talk about last time?"
    assert threads(past.recall(question, thread=["kobo", "soup"])) == ["kobo"]
    assert threads(past.recall(question, until="2027-03-15")) == ["boiler"]
    assert texts(past.recall(question, metadata={"a": 1})) == ["Is red lentil soup quicker?"]
    assert list(past.recall(question, kind="fact")) == []


def test_last_time_looks_past_a_greeting_and_an_earlier_recap(past):
    chat(past, "hello", 0.5, "hello")
    chat(past, "again", 0.1, "What did we talk about last time?")
    assert threads(past.recall("where did we leave off?", limit=1)) == ["tax"]


def test_last_time_is_not_the_conversation_under_way(al):
    now = datetime.now(UTC)
    chat(al, "old", 3, "How do I file a tax return?", now=now)
    chat(al, "now", 0, *(f"Tell me of sonnet {n}. " + "Go on. " * 20 for n in range(30)), now=now)
    al.thread("now").add("what did we talk about last time?")
    assert "How do I file a tax return?" in str(al.thread("now").context(budget=1000))


def read(question):
    return recap_asked(question, reading.by_network().read(question))


@pytest.mark.parametrize(
    "question",
    [
        "what had we been tackling?",
        "what were we dealing with the other day",
        "what did I need help with on Friday",
    ],
)
def test_other_wordings_are_known_by_their_meaning(question):
    assert read(question)


@pytest.mark.parametrize(
    "question",
    [
        "what did we decide about the kitchen",
        "what did I eat yesterday",
        "where did I leave my keys",
        "what was my first car",
        "when did we last talk about Tom",
        "where did we go last time",
        "what did my boss say last week",
        "what did we discuss about work",
        "what did I just say?",
        "what should I work on today?",
        "can we talk on Friday?",
        "we did it!",
    ],
)
def test_a_question_with_a_subject_or_about_the_present_is_searched_for(question):
    assert not (recap := read(question)) or not recap.is_sure
