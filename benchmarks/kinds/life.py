"""How many of a person's everyday requests get what they need, after three months of chats."""

from collections import defaultdict
from pathlib import Path

from langchain.agents import create_agent

from afterword import Memory
from afterword.langchain import Checkpointer, MemoryMiddleware
from afterword.testing import ScriptedModel
from benchmarks import corpus, datasets
from benchmarks.kinds import profile_data
from benchmarks.prompts import lives


def last_prompt(memory: Memory, turns: list[str]) -> str:
    """What an agent's model is sent for the last turn of a new thread. Its replies say nothing."""
    model = ScriptedModel(lambda _: "Noted.")
    agent = create_agent(
        model, middleware=[MemoryMiddleware(memory)], checkpointer=Checkpointer(memory)
    )
    for turn in turns:
        agent.invoke(
            {"messages": [("user", turn)]},
            {"configurable": {"scope": "user", "thread_id": "request"}},
        )
    memory.scope("user").thread("request").delete()
    return "\n".join(one.text for one in model.calls[-1])


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--second", action="store_true", help="use this project's own second life")
    parser.add_argument("--misses", action="store_true", help="show the prompts that fall short")
    options = parser.parse_args()
    file: Path = (
        profile_data.FOLDER / "second_life.json"
        if options.second
        else options.data / "life" / "dev.json"
    )
    life = lives.read(file)
    results = defaultdict(list)
    with Memory(":memory:", encoder=corpus.StoringEncoder()) as memory:
        profile_data.fill(
            memory.scope("user"), profile_data.chatter(options.data) + lives.threads_of(life)
        )
        for request in life["requests"]:
            prompt = last_prompt(memory, request["turns"])
            missing = [need for need in request["needs"] if need not in prompt]
            results[request["kind"]].append(not missing)
            if missing and options.misses:
                print(f"{request['turns']} lacks {missing}:\n{prompt}\n")
    for kind, each in results.items():
        print(
            f"{kind:15} {sum(each)} of {len(each)}  {''.join('+' if one else '-' for one in each)}"
        )
    print(f"{'all':15} {sum(map(sum, results.values()))} of {len(life['requests'])}")


if __name__ == "__main__":
    main()
