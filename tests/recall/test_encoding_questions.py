"""A question is encoded once, as it was meant, in any thread or process."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import finish, start_python, texts

from afterword import AfterwordWarning
from afterword.models import onnx

CHAT = [
    {"role": "user", "name": "Ann", "content": "I have just finished reading Middlemarch."},
    {"role": "user", "name": "Bob", "content": "My dentist appointment is on Friday."},
    {"role": "user", "name": "Ann", "content": "We repainted the garden shed green."},
]
QUESTIONS = [
    "Who painted the shed?",
    "What has Ann read?",
    "When is the dentsit apointment?",
    "Summarise my work on the garden shed",
    "What did we talk about last time?",
    "garden-shed, " * 128,
]


def answers(scope):
    at = "2099-01-01"
    return [[(hit.text, hit.score) for hit in scope.recall(one, at=at)] for one in QUESTIONS]


def test_many_threads_give_what_one_does(real):
    real.thread("t").add(CHAT)
    cold, warm = answers(real), answers(real)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(answers, [real] * 4))
    assert all(cold) and [cold, warm, *together] == [answers(real)] * 6


def test_a_question_is_encoded_once(real, monkeypatch):
    real.thread("t").add(CHAT)
    real.recall("Anything new?")
    runs, run = [], onnx._Model.run
    monkeypatch.setattr(onnx._Model, "run", lambda *given: runs.append(1) or run(*given))
    for question in QUESTIONS[:3]:
        runs.clear()
        real.recall(question)
        assert len(runs) == 1


def test_a_corrected_question_is_encoded_as_it_was_meant(real):
    real.thread("t").add(CHAT)
    typed, meant = (real.recall(f"When is the {one}?")[0] for one in ("dentsit", "dentist"))
    assert (typed.text, typed.score) == (meant.text, meant.score)


def test_a_failure_of_the_model_reaches_the_caller(real, monkeypatch):
    real.thread("t").add(CHAT)
    monkeypatch.setattr(onnx._Model, "_hidden_states", lambda *_: 1 / 0)
    with pytest.warns(AfterwordWarning, match="words alone.*division by zero"):
        assert texts(real.recall("shed"))[0] == CHAT[2]["content"]


@pytest.mark.slow
def test_recall_works_after_a_fork_and_while_python_exits(tmp_path):
    code = """
        import atexit, os
        scope = Memory(sys.argv[1]).scope("al")
        scope.thread("t").add("I cannot eat peanuts.")
        ask = lambda: print(scope.recall("Any allergies?")[0].text, flush=True)
        ask()
        if not (child := os.fork()):
            ask()
            os._exit(0)
        os.waitpid(child, 0)
        atexit.register(ask)
    """
    assert finish(start_python(code, tmp_path / "m.db")).count("peanuts") == 3
