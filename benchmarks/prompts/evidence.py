"""How often the default context holds all of the evidence for a question of LongMemEval."""

from statistics import median

from afterword import Memory
from benchmarks import corpus, datasets
from benchmarks.recall import systems


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--misses", action="store_true", help="show what is missing")
    options = parser.parse_args()
    complete, in_five, tokens = 0, 0, []
    with Memory(options.db, encoder=corpus.StoringEncoder()) as memory:
        for case in datasets.longmemeval(options.data):
            (question,), scope = case.questions, systems.fill(memory, case)
            in_five += systems.all_in_five_threads(systems.afterword(scope), question)
            thread = scope.thread("request")
            thread.add({"role": "user", "content": question.text, "at": question.at})
            sent = thread.context(at=question.at)
            thread.delete()
            prompt = " ".join(word for one in sent for word in one["content"].split())
            missing = [one for one in question.sentences if one not in prompt]
            complete += not missing
            tokens.append(len(prompt) / 4)
            if missing and options.misses:
                print(question.text, f"({tokens[-1]:.0f} tokens)", *missing, sep="\n  ", flush=True)
    print(f"{complete} of {len(tokens)} prompts hold all of the evidence")
    print(f"median tokens: {median(tokens):.0f}; All@5 of recall: {in_five} of {len(tokens)}")


if __name__ == "__main__":
    main()
