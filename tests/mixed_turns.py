"""Plays the same seeded turns with a framework's own history and with Afterword's, and compares.

Each message holds a tag that tells its author and turn: U for the user, A for the assistant, T for
a tool, S for a summary and D for a dynamic prompt.
"""

import random
import re
from collections import Counter

import pytest

TAG = re.compile(r"\b[UATSD]\d+[a-z]\b")
AUTHORS = {"U": "user", "A": "assistant", "T": "tool", "D": "system"}
TURNS = 30
seeds = pytest.mark.parametrize(
    "seed", [0, *(pytest.param(one, marks=pytest.mark.slow) for one in range(1, 6))]
)


def plan(seed, kinds):
    """Every kind of turn at least once, in a random order, and whether each is streamed."""
    draw = random.Random(seed)
    chosen = [*kinds, *draw.choices(kinds, k=TURNS - len(kinds))]
    draw.shuffle(chosen)
    return [(turn, kind, draw.random() < 0.5) for turn, kind in enumerate(chosen)]


def tags(prompt):
    """Count the tags in a prompt's texts. What is recalled may not repeat any of them."""
    recalled = {tag for text in prompt if "<memory>" in text for tag in TAG.findall(text)}
    sent = Counter(tag for text in prompt if "<memory>" not in text for tag in TAG.findall(text))
    return sent + Counter(f"{tag} recalled as well" for tag in recalled & sent.keys())


def check_prompts(ours, own):
    assert len(ours) == len(own) > TURNS / 2
    for call, (mine, theirs) in enumerate(zip(ours, own, strict=True)):
        more, fewer = tags(mine) - tags(theirs), tags(theirs) - tags(mine)
        assert not (more or fewer), f"Call {call} has {more} too many, and lacks {fewer}: {mine}"


def check_log(thread, said):
    """The log holds each tag as often as it was `said`, under its author, and no summary."""
    found = Counter()
    for message in thread.messages():
        for tag in TAG.findall(message.text):
            assert AUTHORS.get(tag[0]) == message.role, (tag, message)
            found[tag] += 1
    assert sum(count for tag, count in found.items() if tag[0] == "D") <= 1
    assert {tag: n for tag, n in found.items() if tag[0] != "D"} == dict(Counter(said))


def check_withheld(thread, blocked):
    asked = [one for one in thread.messages() if one.role == "user"]
    assert {TAG.search(one.text)[0] for one in asked if one.withheld} == set(blocked)
