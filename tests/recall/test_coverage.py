"""Broad questions, near-duplicates and later values, with the real encoder."""

from datetime import UTC, datetime, timedelta

import pytest
from helpers import assistant, texts, user

from afterword import Memory
from afterword.reader import reading
from afterword.recall.parsing import ParsedQuery, with_intent

NOW = datetime(2027, 3, 17, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def shared():
    """One database only, since both share the ranker."""
    with Memory(":memory:") as opened:
        yield opened


@pytest.fixture
def al(shared, request):
    return shared.scope(str(abs(hash(request.node.name))))


def say(scope, days_ago, *said):
    at = NOW - timedelta(days=days_ago)
    messages = [user(one) if isinstance(one, str) else one for one in said]
    scope.thread(f"day {days_ago}").add([{**one, "at": at} for one in messages])


@pytest.mark.parametrize(
    ("question", "sort", "subject"),
    [
        ("summarise how my project went", "course", "my project"),
        ("Can you give me an overview of our move so far?", "course", "our move"),
        ("how has my running been going", "course", "my running"),
        ("recap the kitchen renovation", "course", "kitchen renovation"),
        ("which trips did I mention?", "mentions", "trips"),
        ("tell me everything I said about the garden", "mentions", "garden"),
        ("In what order did I bring up my hobbies? Only five items.", "mentions", "my hobbies?"),
    ],
)
def test_a_broad_question_is_searched_by_its_subject(question, sort, subject):
    read = reading.by_network().read(question)
    named = {question[start:stop] for start, stop in read.subject()}
    assert read.kind == sort
    assert named - {"the", "my", "our"} == set(subject.split()) - {"my", "our"}


@pytest.mark.parametrize(
    "question",
    [
        "can you summarize this for me? I am in a hurry",
        "what did my doctor's summary say",
        "put this list in order: pears, apples",
        "what was the order number I gave you",
        "what address did I give",
        "how did I change the tyre",
    ],
)
def test_other_questions_are_not_broad(question):
    assert reading.by_network().read(question).kind not in ("course", "mentions")


@pytest.mark.parametrize(
    ("question", "subject"),
    [
        ("Sum up how my cover letter changed with the advice of different friends", "cover letter"),
        ("Summarise my progress", None),
    ],
)
def test_a_wordy_broad_question_keeps_its_subject(question, subject):
    read = reading.by_network().read(question)
    parsed = with_intent(ParsedQuery(question.split()), question, read)
    if subject:
        assert subject in " ".join(parsed.breadth.subject) and not parsed.recap
    else:
        assert parsed.recap and not parsed.breadth


def test_a_summary_covers_each_conversation_and_reads_in_order_of_time(al):
    steps = [
        "We are planning a new kitchen.",
        "The kitchen fitter quoted too much.",
        "The kitchen cabinets came today.",
        "Our kitchen is finished at last.",
    ]
    for days_ago, step in zip((80, 60, 20, 5), steps, strict=True):
        say(al, days_ago, step)
    parts = ("tiles", "sink", "oven", "floor", "lights", "paint", "handles", "fridge", "hob", "fan")
    say(al, 40, *(f"For the kitchen renovation I must choose the {one}." for one in parts))
    say(al, 30, "Please summarise how the football went.", assistant("In summary, it went well."))
    found = al.recall("Summarise how my kitchen renovation went")
    assert [
        line.split(": ")[1] for line in str(found).splitlines() if "choose" not in line
    ] == steps
    assert [hit.score for hit in found] == sorted((hit.score for hit in found), reverse=True)


@pytest.mark.parametrize("encoder", [None, False])
def test_near_duplicates_do_not_fill_the_result(encoder):
    with Memory(":memory:", encoder=encoder) as memory:
        al = memory.scope("al")
        say(al, 90, "For the dentist I must bring my insurance card and the old X-rays.")
        again = "Reminder that my dentist appointment is coming up, so do not forget about it"
        for day in range(70):
            say(al, day, again + "!" * (day % 3))
        found = al.recall("What about my dentist appointment?", limit=5)
        assert any("insurance" in text for text in texts(found))


def test_a_copy_that_a_filter_keeps_out_holds_nothing_back(al):
    al.thread("t").add([user("The boiler is loud", metadata={"n": number}) for number in range(3)])
    (hit,) = al.recall("boiler", metadata={"n": 1}, explain=True)
    assert "repeats" not in hit.explanation


@pytest.mark.parametrize(
    ("question", "earlier", "later"),
    [
        (
            "What is my rent?",
            "My rent is 900 a month.",
            "Ugh, the landlord put the rent up to 950.",
        ),
        ("Where do I live?", "I live in Berlin.", "We just moved to Lisbon."),
        (
            "When is my dentist appointment?",
            "My dentist appointment is on Tuesday.",
            "the dentist got pushed to friday",
        ),
        ("Who is my manager?", "My manager is Ilse.", "Tom is my new manager, by the way."),
        ("What is my locker code?", "My locker code is 4412.", "My locker code is 9031."),
        ("How many hens do I keep?", "I keep four hens.", "With the chicks it's six hens now."),
    ],
)
def test_the_later_value_is_sent_wherever_the_earlier_is(al, question, earlier, later):
    say(al, 50, earlier)
    say(al, 40, earlier)
    say(al, 10, later)
    found = al.recall(question, explain=True)
    assert texts(found)[0] == later and earlier in texts(found)
    assert texts(al.recall(question, limit=1)) == [later]
    assert sum(found[0].explanation.values()) == pytest.approx(found[0].score, abs=1e-3)


@pytest.mark.parametrize(
    ("question", "wording", "named", "others"),
    [
        ("Did I book a hotel in Lisbon?", "I booked a hotel in {}.", "Lisbon", "Oslo"),
        ("lisbon", "I lost my passport in {}.", "Lisbon", "Oslo Rome Graz Lima Bern Riga Cork"),
        ("Did I lend my drill to Priya?", "I lent my drill to {}.", "Priya", "Tom Ilse"),
        ("Do I swim on Tuesdays?", "I swim on {}.", "Tuesday", "Friday"),
        ("Any trip to New York?", "I booked a trip to {}.", "New York", "Oslo Rome"),
    ],
)
def test_a_question_that_names_a_value_gets_the_message_with_it_first(
    al, question, wording, named, others
):
    for days, value in enumerate([named, *others.split()]):
        say(al, 50 - days, wording.format(value))
    assert texts(al.recall(question, limit=1)) == [wording.format(named)]
    assert al.recall(question)[0].text == wording.format(named)


def test_naming_whom_it_is_about_still_gets_the_latest(al):
    say(al, 50, "My brother Tom lives in Rome.")
    say(al, 10, "My brother Tom lives in Oslo.")
    assert "Oslo" in al.recall("Where does Tom live?", limit=1)[0].text


def test_a_correction_in_the_next_turn_needs_no_subject(al):
    say(al, 3, "Book the table at Luigi's for 7 pm", assistant("Done."), "actually make that 8")
    assert texts(al.recall("When is my table at Luigi's?", limit=1)) == ["actually make that 8"]


def test_a_question_about_the_past_gets_the_earlier_value_first(al):
    say(al, 50, "My rent is 900 a month.")
    say(al, 10, "Ugh, the landlord put the rent up to 950.")
    assert "900" in al.recall("What was my rent before?")[0].text


def test_another_person_or_matter_is_no_update(al):
    say(al, 50, user("My rent is 900 a month.", name="Ann"))
    say(al, 20, user("My rent is now 700 a month.", name="Ben"))
    say(al, 10, user("My gym fee went up to 40.", name="Ann"))
    found = al.recall("What is Ann's rent?", explain=True)
    assert "900" in found[0].text and not any("newer" in hit.explanation for hit in found)


def test_what_is_told_on_the_way_to_a_question_is_not_taken_for_a_mere_question(al):
    told = (
        "I signed up for the Leeds marathon with my brother, who has run it twice, and I have "
        "never gone further than ten miles, so can you help me with a plan?"
    )
    say(al, 9, told)
    say(al, 5, "The marathon was on television.")
    say(al, 2, "How long is a marathon?")
    found = al.recall("Which marathon did I sign up for?", explain=True)
    assert found[0].text == told
    assert [hit.text for hit in found if "asks" in hit.explanation] == ["How long is a marathon?"]


def test_a_named_speaker_is_asked_in_their_own_words(shared, monkeypatch):
    scope, read = shared.scope("club"), []
    scope.thread("t").add([user("I read Dune.", name="Ann"), user("Well done!", name="Ben")])
    encoder = type(scope._scope.core.encoding.encoder)
    scope.recall("Dune")
    start = encoder.encode_question
    monkeypatch.setattr(encoder, "encode_question", lambda *one: read.append(one[1]) or start(*one))
    scope.recall("Does Ann's sister read?")
    scope.recall("Does Ann know Ben?")
    assert read == [["Does", "my", "sister", "read?"], ["Does", "Ann", "know", "Ben?"]]
