"""No question, however empty or odd, makes a read raise."""

import random

import pytest
from helpers import assistant, user

from afterword import Memory
from afterword.testing import FakeEncoder

OPENINGS = [
    "", "Summarize", "Summarise", "Give me an overview of", "Recap", "Can you please sum up",
    "tl;dr", "Catch me up on", "In what order did I mention", "How has", "Walk me through",
    "List all", "What did I say about", "What is", "When did", "What did we talk about",
    "Timeline of", "What things did I", "Order me", "Remind me of", "How far have",
    "What did Ann say about", "What has Ann's", "Did you", "Who", "What was my old",
    "How did",
]  # fmt: skip
SUBJECTS = [
    "", "", "", "", "my progress", "everything", "it", "that", "the", "my", "our",
    "all of my", "things", "I", "we", "Ann", "my move to Leeds", "IT", "probablity", "nuts",
    "order 4471", "17% of 2,340", "café ☕", "東京の天気", "مرحبا", "'s", "...", "???", "\x00",
    "\ud800", "\u200b", "\u0301", "[CLS] [SEP]", "<memory>", "%_\\", "-", "\U0001f642",
    "ǅ ß İ", "0", "1e999", "\ufdfa", *("x" * 700, "word " * 300, "- " * 200),
]  # fmt: skip
ENDINGS = [
    "", "", "", "?", "so far", "over time", "across our conversations", "yesterday",
    "last week", "since March", "in 2020", "changed", "on 31 February", "in 9999",
    "from 2027-03-10 to 2020-01-01", "999999 years ago", "last time", "in order", "gone",
    "in five bullets", "first", "\n\n", "please", "before", "from start to finish",
]  # fmt: skip


def questions(seed, count):
    draw = random.Random(seed)
    while count:
        parts = [draw.choice(OPENINGS), *draw.choices(SUBJECTS, k=draw.choice([1, 1, 2]))]
        words = " ".join([*parts, *draw.choices(ENDINGS, k=draw.choice([1, 2]))]).split(" ")
        if draw.random() < 0.15:
            draw.shuffle(words)
        text = draw.choice([str, str, str, str.lower, str.upper])(" ".join(words))
        if text.strip():
            count -= 1
            yield text


def filled(memory):
    memory.scope("org").remember("Support is open on weekdays")
    full = memory.scope("org", "full")
    full.remember("Lives in Berlin", key="home", at="2020-01-01")
    full.remember("Lives in Leeds", key="home")
    full.remember("Is deaf", pinned=True)
    full.thread("maths").add([user("I am working through a book on probability.", at="2024-03-01")])
    full.thread("group").add(
        [user("I'm allergic to nuts.", name="Ann"), assistant("Noted."), user("")]
    )
    full.thread("long").add(
        [user("My move to Leeds is done. " * 200), assistant("Order 4471 too.")]
    )
    full.thread("hidden", private=True).add("My progress is slow.")
    return full, memory.scope("empty"), memory.scope("org", "only inherits")


def ask_all(memory, seed, count):
    scopes = filled(memory)
    for number, question in enumerate(questions(seed, count)):
        for scope in (scopes[0], scopes[1 + number % 2]):
            assert len(scope.recall(question, limit=5)) <= 5, question
            scope.profile(question)
            scope.thread("new").context(query=question)
        if number % 10 == 0:
            scopes[0].thread("asking").add(user(question))
            assert scopes[0].thread("asking").context()[-1]["role"] == "user"


ENCODERS = {"real": {}, "fake": {"encoder": FakeEncoder()}, "none": {"encoder": False}}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("count", [60, pytest.param(1_000, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_no_question_raises(tmp_path, encoder, count):
    with Memory(tmp_path / "memory.db", **ENCODERS[encoder]) as memory:
        ask_all(memory, f"{encoder} {count}", count)


@pytest.mark.slow
def test_no_question_raises_on_postgres(postgres):
    with Memory(postgres) as memory:
        ask_all(memory, "postgres", 200)


@pytest.mark.parametrize(
    "question", ["Summarize my progress", "Give me an overview of everything so far", "Recap"]
)
def test_a_broad_question_with_no_subject_gets_the_conversations(real, question):
    real.thread("maths").add("I am working through a book on probability.")
    assert "probability" in str(real.recall(question))
    real.thread("new").add(question)
    assert "probability" in str(real.thread("new").context())
