"""How many of a person's current tastes a recommendation is sent, and how often an old one misleads."""

import re
from datetime import datetime, timedelta

from afterword import Memory
from benchmarks import corpus, datasets
from benchmarks.kinds import profile_data
from benchmarks.prompts import lives


def main() -> None:
    options = datasets.arguments(__doc__).parse_args()
    sent, misleads = [], []
    with Memory(":memory:", encoder=corpus.StoringEncoder()) as memory:
        for person in profile_data.each_line(options.data / "tastes" / "dev.jsonl.xz"):
            scope = memory.scope(person["persona"])
            for place, thread in enumerate(person["threads"]):
                dated = [{**one, "at": thread["day"]} for one in thread["messages"]]
                scope.thread(f"t{place}").add(dated)
            for question in person["questions"]:
                at = datetime.fromisoformat(question["day"]) + timedelta(days=1)
                prompt = lives.added(scope, [question["request"]], at=at)
                words = " ".join(re.findall(r"[a-z0-9]+", prompt.lower()))
                sent += [any(run in words for run in runs) for runs in question["current"]]
                misleads.append(
                    any(
                        any(run in words for run in one["old"])
                        and not any(run in words for run in one["new"])
                        for one in question["changed"]
                    )
                )
    print(f"{sum(sent)} of {len(sent)} current tastes are sent ({sum(sent) / len(sent):.0%})")
    print(
        f"{sum(misleads)} of {len(misleads)} prompts mislead ({sum(misleads) / len(misleads):.0%})"
    )


if __name__ == "__main__":
    main()
