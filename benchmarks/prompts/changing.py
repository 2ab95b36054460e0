"""How many prompts are right after five months in which much changed, and how large they are."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import median

from langchain_core.globals import set_llm_cache

from afterword import Memory
from benchmarks import corpus, datasets
from benchmarks.kinds import profile_data
from benchmarks.model_cache import ModelCache
from benchmarks.prompts import lives


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--life", type=Path, help="another life in the same form")
    parser.add_argument("--misses", action="store_true", help="show the prompts that are wrong")
    parser.add_argument("--model", help="a chat model that learns from the life's own threads")
    parser.add_argument("--answers", type=Path, help="keep the model's answers here, to resume")
    options = parser.parse_args()
    set_llm_cache(ModelCache(options.answers))
    life = lives.read(options.life or options.data / "life" / "changing.json")
    technical = json.loads((options.data / "requests" / "technical.json").read_text("utf-8"))
    right, served, tokens = 0, 0, defaultdict(list)
    models = {"model": options.model, "summary_model": False, "worker": False}
    with Memory(":memory:", encoder=corpus.StoringEncoder(), **models) as memory:
        scope = memory.scope("user")
        profile_data.fill(scope, lives.errands(options.data) + lives.threads_of(life))
        own = {one["exchanges"][0][0] for one in life["threads"]}
        for thread in (scope.thread(one.name) for one in scope.threads() if options.model):
            if thread.messages()[0].text in own:
                thread.learn()
        for request in life["requests"]:
            prompt = lives.added(scope, request["turns"])
            faults = lives.faults(life, request, prompt)
            right += not faults
            served += all(one in prompt for one in request["needs"])
            tokens[request["kind"] == "impersonal"].append(len(prompt) / 4)
            if faults and options.misses:
                print(f"{request['turns']} {'; '.join(faults)}:\n{prompt}\n")
        prompts = [lives.added(scope, [question]) for question in technical]
    count = len(life["requests"])
    print(f"{right} of {count} prompts are right, and {served} have all that they need")
    print(
        f"median tokens added: {median(tokens[True]):.0f} if impersonal, else {median(tokens[False]):.0f}"
    )
    private = sum(any(one in prompt for one in life["private"]) for prompt in prompts)
    print(f"{private} of {len(prompts)} technical questions carry something private")
    print(f"median tokens added to those: {median(len(one) / 4 for one in prompts):.0f}")


if __name__ == "__main__":
    main()
