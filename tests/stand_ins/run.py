"""Plays a seeded conversation of 30 turns against the stand-ins.

As a program, it prints how much of each prompt repeats the beginning of the one before. Its
arguments name the providers, and by default it plays all. A number plays one run of so many steps.
"""

import json
import random
import sys
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path

from afterword import Memory
from afterword.testing import ScriptedModel
from stand_ins import PAIRS
from stand_ins.clients import PROVIDERS
from stand_ins.frameworks import AgentsSdk, PydanticAi
from stand_ins.server import OUTAGE, StandIn, Step
from stand_ins.ways import USER, Context, Graph, Middleware

TURNS, RESTART_TURN = 30, 15
TOPICS = ("kayak", "garden", "bicycle", "passport", "boiler", "piano")
WAYS = {
    "context": Context,
    "middleware": Middleware,
    "graph": Graph,
    "agents": AgentsSdk,
    "pydantic": PydanticAi,
}


@dataclass
class Prompt:
    text: str
    # Its place among the prompts of its exchange, from 0.
    step: int


def turns(seed):
    """Yield each turn's message, whether it has an image, and the model's steps."""
    chance = random.Random(seed)
    for number in range(TURNS):
        topic = chance.choice(TOPICS)
        steps = []
        for _ in range(2 if number == RESTART_TURN else chance.choice([0, 1, 1, 2, 3])):
            sizes = chance.choices([5, 40, 1500], [6, 3, 1], k=chance.randint(1, 3))
            calls = [("look", {"text": f"{topic} {size}"}) for size in sizes]
            if number == RESTART_TURN or chance.random() < 0.5:
                fact = f"The {topic} was checked on day {chance.randrange(1000)}"
                calls.append(("note", {"text": fact}))
            steps.append(Step(chance.choice(["", "Let me look."]), calls))
        reply = f"With a {topic}, take one step at a time and keep notes. " * chance.randint(1, 12)
        asked = f"What should I do about my {topic} in week {number}?"
        yield asked, number % 7 == 3, [*steps, Step(reply.strip())]


def long_run(steps):
    """Yield one turn of many steps, some of which fail, and a turn after it."""
    calls = [
        ("look", {"text": f"{'broken' if at % 11 == 2 else 'kayak'} 150"}) for at in range(steps)
    ]
    yield "Check every kayak.", False, [*(Step("", [one]) for one in calls), Step("Done.")]
    yield "Once more.", False, [Step("", calls[:1]), Step("Done.")]


def tools_of(memory):
    def look(text: str) -> str:
        """Look something up."""
        topic, rows = text.split()
        if topic == "broken":
            return "Error: the shed is locked"
        return "\n".join(f"{topic} row {number}" for number in range(int(rows)))

    def note(text: str) -> str:
        """Keep a fact."""
        # Every source of a prompt's beginning changes in the middle of a loop.
        scope, day = memory.scope(USER), int(text.split()[-1])
        scope.remember(text, pinned=day % 10 == 0)
        if day % 10 == 1:
            scope.instructions("tone").set(f"Mention day {day}.")
        memory.work()
        return "Kept."

    return [look, note]


def play(way, provider, path, script=None, **options):
    """Return the prompts that were accepted. A refusal is raised as its client library's error."""
    summariser = ScriptedModel(lambda asked: {"summary": f"They spoke ({len(asked[-1].text)})."})
    options |= {"summary_model": summariser, "worker": False}
    places = []
    with StandIn(PROVIDERS[provider].api) as server:

        def start():
            memory = Memory(path, **options)
            return memory, WAYS[way](memory, provider, server.url, tools_of(memory))

        memory, chat = start()
        try:
            for number, (asked, has_image, steps) in enumerate(script or turns(seed=1)):
                places += range(len(steps))
                outage = [None] if number == RESTART_TURN else []
                server.script = [steps[0], *outage, *steps[1:]]
                try:
                    chat.say(asked, has_image)
                except Exception as error:
                    if OUTAGE not in str(error):
                        raise
                    memory.close()
                    memory, chat = start()
                    chat.resume()
                assert not server.script
        finally:
            memory.close()
    texts = (_flat(server.provider.pieces(request)) for request in server.accepted)
    return [Prompt(*pair) for pair in zip(texts, places, strict=True)]


def _flat(pieces):
    return "".join(json.dumps(piece, sort_keys=True) for piece in pieces)


def repeated_share(pairs):
    """The share of the later prompts' characters that repeat the earlier ones' beginnings."""
    repeated = sum(len(commonprefix([x.text for x in pair])) for pair in pairs)  # noqa: RUF071
    return repeated / sum(len(later.text) for _, later in pairs)


def main(arguments):
    steps = next(map(int, filter(str.isdigit, arguments)), 0)
    providers = [one for one in arguments if not one.isdigit()] or PROVIDERS
    print("way, provider: prompts; steps that only grew; repeated in a loop, in a new turn, in all")
    for way, provider in (pair for pair in PAIRS if pair[1] in providers):
        with tempfile.TemporaryDirectory() as folder:
            script = long_run(steps) if steps else None
            pairs = list(pairwise(play(way, provider, Path(folder) / "memory.db", script)))
        inside = [pair for pair in pairs if pair[1].step]
        between = [pair for pair in pairs if not pair[1].step]
        grew = sum(later.text.startswith(one.text) for one, later in inside)
        shares = ", ".join(f"{repeated_share(some):.1%}" for some in (inside, between, pairs))
        print(f"{way}, {provider}: {len(pairs) + 1}; {grew} of {len(inside)}; {shares}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
