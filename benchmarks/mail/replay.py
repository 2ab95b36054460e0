"""Replays Enron's labelled mail to a user who corrects the triage, with memory and without.

The user corrects each wrong triage, and confirms a right "respond" by replying. A right "ignore" or
"notify" teaches nothing. Both assistants get the same written instructions.
"""

import random
from pathlib import Path
from statistics import mean

import matplotlib.pyplot as plt

from afterword import Memory
from afterword.mail import parsing, spending, triage
from afterword.mail.config import Config
from benchmarks import corpus, datasets
from benchmarks.kinds import enron

# By genre: business, personal, personal at work, logistics, employment, editing, and two of empty.
WANTED = dict(
    enumerate(["ignore", "notify", "notify", "respond", "notify", "notify", "ignore", "ignore"], 1)
)
INSTRUCTIONS = """\
Ignore company business, strategy, news and empty messages.
Notify me of personal mail, employment matters and documents to edit or check.
Respond to logistics, such as meetings, travel and technical support."""


def replay(classifier: triage.Classifier, inbox, scope) -> list[tuple[bool, bool]]:
    """For each message: whether it was right, and whether the free steps left it to a model."""
    results = []
    for email, wanted in inbox:
        needs_model = classifier._without_model(email, None) is None
        found = classifier.classify(email).triage
        results.append((found == wanted, needs_model))
        if scope and (found != wanted or found == "respond"):
            triage.add_example(
                scope, email, wanted, None, "confirmed" if found == wanted else "corrected"
            )
    return results


def plot(curves: dict[str, list[tuple[int, float, float]]], title: str, file: Path) -> None:
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for column, (axis, label) in enumerate(
        zip(axes, ("Right, %", "Model calls per 100 messages"), strict=True), 1
    ):
        for name, points in curves.items():
            axis.plot([one[0] for one in points], [one[column] for one in points], "o-", label=name)
        axis.set(xlabel="Messages so far", title=label, ylim=(0, 105))
        axis.spines[["top", "right"]].set_visible(False)
    axes[1].legend(frameon=False, loc="lower left")
    figure.suptitle(title, fontsize=10)
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--model", help="without one, the calls are those that it would have got")
    parser.add_argument("--messages", type=int, default=1000)
    parser.add_argument("--step", type=int, default=100)
    parser.add_argument("--plot", type=Path, default=Path("mail-replay.png"))
    options = parser.parse_args()
    every = [(parsing.parse(raw), WANTED[genre]) for raw, genre in enron.messages(options.data)]
    inbox = random.Random(0).sample(every, len(every))[: options.messages]
    print({name: sum(wanted == name for _, wanted in inbox) for name in sorted({*WANTED.values()})})
    model, curves = options.model and spending.load_model(options.model), {}
    with Memory(options.db, encoder=corpus.CachingEncoder()) as memory:
        for name, learns in (("With memory", True), ("Without", False)):
            scope = memory.scope("replay", name)
            scope.instructions("triage").set(INSTRUCTIONS)
            classifier = triage.Classifier(Config(address="owner@enron.com"), scope, model)
            curves[name] = []
            for start in range(0, len(inbox), options.step):
                part = replay(classifier, inbox[start : start + options.step], learns and scope)
                right, calls = (100 * mean(column) for column in zip(*part, strict=True))
                free = [is_right for is_right, needs_model in part if not needs_model]
                curves[name].append((start + len(part), right, calls))
                print(
                    name, curves[name][-1], f"free and right: {sum(free)}/{len(free)}", flush=True
                )
    plot(
        curves,
        f"Model: {options.model}" if model else "No model: its calls are those that it would get",
        options.plot,
    )


if __name__ == "__main__":
    main()
