"""What `MemoryMiddleware` adds to a turn on a thread of 1,000 messages."""

import tempfile
import time
from statistics import median

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage

from afterword import Memory
from afterword.langchain import Checkpointer, MemoryMiddleware
from afterword.testing import ScriptedModel
from benchmarks import corpus, datasets

HISTORY, TURNS = 1000, 40
# Shorter than any real model's, and only there so that background work has a time to run in.
_MODEL_SECONDS = 0.05


class Timed(MemoryMiddleware):
    """Keeps the seconds that its latest turn took before the model and after it."""

    before = after = 0.0

    def before_agent(self, state, runtime):
        started = time.perf_counter()
        update = super().before_agent(state, runtime)
        self.before = time.perf_counter() - started
        return update

    def wrap_model_call(self, request, handler):
        started = time.perf_counter()

        def call(changed):
            self.before += time.perf_counter() - started
            return handler(changed)

        return super().wrap_model_call(request, call)

    def after_agent(self, state, runtime):
        started = time.perf_counter()
        super().after_agent(state, runtime)
        self.after = time.perf_counter() - started


def measure(memory: Memory, turns: list[tuple[str, ...]]) -> list[tuple[float, float]]:
    """Play the turns. Each is the messages that are new, and then the model's reply."""
    scope, replies, taken = memory.scope("middleware"), [], []
    scope.remember("Likes painting")
    model = ScriptedModel(lambda _: time.sleep(_MODEL_SECONDS) or replies.pop())
    timed = Timed(scope)
    agent = create_agent(model, middleware=[timed], checkpointer=Checkpointer(scope))
    for *said, reply in turns:
        replies.append(reply)
        new = [(AIMessage if at % 2 else HumanMessage)(text) for at, text in enumerate(said)]
        agent.invoke({"messages": new}, {"configurable": {"thread_id": "t"}}, durability="sync")
        taken.append((timed.before, timed.after))
    return taken


def main() -> None:
    options = datasets.arguments(__doc__).parse_args()
    texts = [one["content"] for one in corpus.turns(options.data)]
    questions = [one.text for one in datasets.locomo(options.data)[0].questions][:TURNS]
    turns = [(*texts[:HISTORY], "Hello", "Hello"), *zip(questions, texts[HISTORY:], strict=False)]
    with tempfile.TemporaryDirectory() as folder:
        location = options.db if "://" in options.db else f"{folder}/memory.db"
        with Memory(location, instructions={"tone": "Be brief."}) as memory:
            _, *pairs = measure(memory, turns)
    before, after = (1000 * median(part) for part in zip(*pairs, strict=True))
    whole = 1000 * median(map(sum, pairs))
    print(f"{whole:.1f} ms; {before:.1f} before the model and {after:.1f} after it")


if __name__ == "__main__":
    main()
