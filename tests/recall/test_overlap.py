"""A recall encodes its question on another core, and gives what it would without."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import finish, start_python, texts

from afterword import AfterwordWarning
from afterword.base import overlapping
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


@pytest.fixture
def cores(monkeypatch):
    def have(count):
        monkeypatch.setattr(overlapping, "usable_cores", lambda: count)
        overlapping._process.cache_clear()

    have(2)
    yield have
    overlapping._process.cache_clear()


@pytest.fixture
def runs(monkeypatch):
    """The name of the thread of each run of the model."""
    names, call = [], onnx._Model._call

    def noted(model, ids):
        run = call(model, ids)
        return lambda: names.append(threading.current_thread().name) or run()

    monkeypatch.setattr(onnx._Model, "_call", noted)
    return names


def answers(scope):
    at = "2099-01-01"
    return [[(hit.text, hit.score) for hit in scope.recall(one, at=at)] for one in QUESTIONS]


def test_one_core_two_cores_and_many_threads_give_the_same(real, cores):
    real.thread("t").add(CHAT)
    cold, warm = answers(real), answers(real)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(answers, [real] * 4))
    cores(1)
    assert all(cold) and [cold, warm, *together] == [answers(real)] * 6


def test_a_question_is_encoded_once_and_on_the_spare_core(real, cores, runs):
    real.thread("t").add(CHAT)
    real.recall("Anything new?")
    for question in QUESTIONS[:2]:
        runs.clear()
        real.recall(question)
        assert runs == ["afterword-encoder"]


def test_a_corrected_question_is_encoded_as_it_was_meant(real, cores):
    real.thread("t").add(CHAT)
    typed, meant = (real.recall(f"When is the {one}?")[0] for one in ("dentsit", "dentist"))
    assert (typed.text, typed.score) == (meant.text, meant.score)


def test_a_failure_on_the_spare_core_reaches_the_caller(real, cores, monkeypatch):
    real.thread("t").add(CHAT)
    monkeypatch.setattr(onnx._Model, "_call", lambda *_: lambda: 1 / 0)
    with pytest.warns(AfterwordWarning, match="words alone.*division by zero"):
        assert texts(real.recall("shed"))[0] == CHAT[2]["content"]


@pytest.mark.slow
def test_ctrl_c_at_any_step_of_using_the_spare_core_hangs_nothing(tmp_path):
    code = """
        import faulthandler, itertools
        from afterword.base import overlapping
        faulthandler.dump_traceback_later(50, exit=True)
        overlapping.usable_cores = lambda: 2
        scope = Memory(sys.argv[1]).scope("al")
        scope.remember("Likes tea")
        scope.recall("Which drink?")

        def interrupt(frame, event, _):
            # Python runs a signal's handler when a function starts, and when one in C returns.
            while frame and frame.f_code.co_name not in ("start", "result", "wait"):
                frame = frame.f_back
            if frame and event in ("call", "c_return") and next(steps) == last:
                raise KeyboardInterrupt

        for last in itertools.count():
            steps = itertools.count()
            sys.setprofile(interrupt)
            try:
                scope.recall("Which drink?")
                break
            except KeyboardInterrupt:
                assert scope.recall("What do I drink?")[0].text == "Likes tea"
        print(last)
    """
    assert int(finish(start_python(code, tmp_path / "m.db"))) > 10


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
