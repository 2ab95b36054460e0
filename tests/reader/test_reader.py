"""Floors on the reader's figures, and what it must bear."""

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from afterword import AfterwordWarning, Memory
from afterword.errors import EncoderError
from afterword.reader import reading
from training.labelled import threads_in

READERS = {"network": reading.by_network, "words": reading.by_words}


def unseen(name):
    return list(threads_in(ROOT / "benchmarks" / "reader" / f"{name}.txt"))


@pytest.mark.parametrize(("name", "least"), [("network", 0.9), ("words", 0.75)])
def test_its_chance_that_a_request_is_impersonal_can_be_relied_on(name, least):
    asked = [thread[0] for thread in unseen("requests")]
    chances = np.array([READERS[name]().read(one.text).kinds["impersonal"] for one in asked])
    is_so = np.array([one.labels[0] == "impersonal" for one in asked])
    assert ((chances >= 0.5) == is_so).mean() >= least
    assert abs(chances.mean() - is_so.mean()) < 0.1


@pytest.mark.parametrize("name", READERS)
@settings(max_examples=40, deadline=None)
@given(st.text(st.characters(exclude_categories=())), st.integers(1, 300))
def test_any_text_is_read_and_each_sentence_lies_within_it(name, piece, repeats):
    text = piece * repeats
    read = READERS[name]().read(text, [piece, ""])
    assert sum(read.kinds.values()) == pytest.approx(1, abs=1e-4)
    for one in read.sentences:
        assert 0 <= one.span[0] <= one.part[0] < one.part[1] <= one.span[1] <= len(text)


def test_the_users_words_after_a_long_paste_are_read():
    text = "The committee met and adjourned. " * 100_000 + "\nBy the way, I'm allergic to sesame."
    last = reading.by_network().read(text).sentences[-1]
    assert "sesame" in text[slice(*last.span)] and last.sides["allergy"] > 0.5


def test_every_labelled_chat_is_well_formed():
    files = list((ROOT / "training" / "chats").glob("*.txt"))
    assert sum(len(list(threads_in(file))) for file in files) > 10_000


def test_words_stand_in_with_a_warning_where_the_base_cannot_be_loaded(monkeypatch):
    def fail():
        raise EncoderError("No network.")

    monkeypatch.setattr(reading, "by_network", fail)
    with Memory(":memory:", encoder=lambda texts: [[len(one), 1.0] for one in texts]) as memory:
        with pytest.warns(AfterwordWarning, match="words alone. No network"):
            memory.scope("al").thread("t").add("I am allergic to peanuts.")
        assert "peanuts" in str(memory.scope("al").profile())
