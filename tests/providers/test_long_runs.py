"""The stand-ins accept a long conversation by every way in, through the real client libraries."""

import json
from itertools import pairwise

import pytest
from stand_ins import PAIRS
from stand_ins.server import thought

from afterword.testing import FakeEncoder

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("way", "provider"), PAIRS)
def test_thirty_turns_are_accepted(way, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    # These import every client library, which is too slow for collecting tests.
    from stand_ins.clients import PNG
    from stand_ins.run import play, turns

    prompts = play(way, provider, tmp_path / "memory.db", encoder=FakeEncoder())
    sent = "".join(prompt.text for prompt in prompts)
    for sign in ("<memory>", "<summary>", "<pinned>", "Mention day", "characters left out"):
        assert sign in sent
    assert PNG[:20] in sent
    # The first message is trimmed away, though recall may quote it inside another.
    first = json.dumps(next(turns(seed=1))[0])
    assert first in prompts[0].text and first not in prompts[-1].text
    # These two have no thinking to send back.
    thinks = provider not in ("chat", "gemini-chat")
    for number, (earlier, later) in enumerate(pairwise(prompts), 1):
        if later.step:
            assert later.text.startswith(earlier.text)
            assert (thought(number) in later.text) == thinks


@pytest.mark.parametrize(("way", "provider"), PAIRS)
def test_a_run_whose_steps_outgrow_the_budget_is_accepted(way, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    from stand_ins.run import long_run, play

    prompts = play(way, provider, tmp_path / "memory.db", long_run(26), encoder=False)
    moves = sum(not later.text.startswith(one.text) for one, later in pairwise(prompts[:27]))
    assert 1 <= moves <= 4
    for last in (prompts[26].text, prompts[-1].text):
        assert "Check every kayak." in last and "look(broken 150) failed: Error: the shed" in last
