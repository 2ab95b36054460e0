"""An agent's answer is stored before its run ends, and encoded after."""

import threading

import pytest
from helpers import finish, start_python
from langchain.agents import create_agent

from afterword import Memory
from afterword.langchain import MemoryMiddleware
from afterword.models import onnx
from afterword.recall import encoding
from afterword.testing import ScriptedModel

ANSWER = "Hold the reset button on the boiler for five seconds."


@pytest.fixture
def held_back(monkeypatch):
    """Keeps the background from storing any vector until it is set."""
    go, store = threading.Event(), encoding.Encoding._store

    def later(*arguments):
        if "afterwards" in threading.current_thread().name:
            assert go.wait(60)
        store(*arguments)

    monkeypatch.setattr(encoding.Encoding, "_store", later)
    yield go
    go.set()


def chat(scope):
    scope.remember("Lives in Graz")
    agent = create_agent(ScriptedModel(lambda _: ANSWER), middleware=[MemoryMiddleware(scope)])
    agent.invoke({"messages": "It shows F28."}, {"configurable": {"thread_id": "t"}})


def test_the_run_does_not_wait_and_a_recall_still_finds_it_by_meaning(real, held_back):
    chat(real)
    assert real.thread("t").messages()[-1].text == ANSWER
    assert real.recall("restarting central heating")[0].text == ANSWER
    held_back.set()
    assert (real.stats().unencoded, real.stats().passages) == (0, 3)


def test_an_erase_meanwhile_leaves_nothing(location, held_back):
    with Memory(location) as memory:
        chat(memory.scope("al"))
        memory.scope("al").erase()
        held_back.set()
        assert (memory.scope().stats().passages, memory.scopes("al")) == (0, [])


def test_closing_finishes_it(location, held_back):
    with Memory(location) as memory:
        chat(memory.scope("al"))
        threading.Timer(0.1, held_back.set).start()
    with Memory(location, encoder=False) as memory:
        assert memory.scope("al").stats().unencoded == 0


def test_each_text_of_a_turn_is_encoded_once(real, monkeypatch):
    real.remember("Likes tea")
    real.recall("tea")
    encoded, call = [], onnx._Model._hidden_states
    monkeypatch.setattr(
        onnx._Model, "_hidden_states", lambda *a: encoded.append(tuple(a[1])) or call(*a)
    )
    chat(real)
    assert real.stats().unencoded == 0 and len(encoded) == len(set(encoded)) >= 3


@pytest.mark.slow
def test_a_program_that_ends_without_closing_finishes_it(tmp_path):
    code = """
        from langchain.agents import create_agent
        from afterword.langchain import MemoryMiddleware
        from afterword.testing import ScriptedModel
        scope = Memory(sys.argv[1]).scope("al")
        scope.remember("Lives in Graz")
        model = ScriptedModel(lambda _: "A long answer. " * 500)
        agent = create_agent(model, middleware=[MemoryMiddleware(scope)])
        agent.invoke({"messages": "Hello"}, {"configurable": {"thread_id": "t"}})
    """
    finish(start_python(code, tmp_path / "m.db"))
    with Memory(tmp_path / "m.db", encoder=False) as memory:
        assert memory.scope("al").stats().unencoded == 0 < memory.scope("al").stats().messages
