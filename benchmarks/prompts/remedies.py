"""Replays an airline agent's runs as one team's, and counts the hints that stand beside its errors.

What is the same error, and what overcame it, are judged here and not by the product's own code.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from afterword import Memory
from benchmarks import corpus, datasets
from benchmarks.kinds import profile_data

_HINT = "This error was overcome before: "


def errors(messages: list[dict[str, Any]]) -> Iterator[tuple[int, tuple[str, str], bool]]:
    """Yield each error's place and kind, and whether that tool later worked for that booking."""
    calls = [
        (place, one["name"], json.loads(call["arguments"]), one["content"])
        for place, one in enumerate(messages)
        if one["role"] == "tool"
        for call in [messages[place - 1]["tool_calls"][0]["function"]]
    ]
    for place, tool, given, result in calls:
        if result.startswith("Error"):
            booking = given.get("reservation_id")
            later = (
                one[3]
                for one in calls
                if one[0] > place and (one[1], one[2].get("reservation_id")) == (tool, booking)
            )
            kind = tool, re.sub(r"\S*\d\S*", "#", result)
            yield place, kind, any(not one.startswith("Error") for one in later)


def values_of(messages: list[dict[str, Any]]) -> tuple[str, set[str]]:
    """Return a run's customer, with their id, full name and payment methods."""
    text = json.dumps(messages)
    ids = Counter(re.findall(r"\b[a-z]+_[a-z]+_\d{4}\b(?!\d)", text))
    customer = ids.most_common(1)[0][0] if ids else ""
    methods = re.findall(r"(?:credit_card|gift_card|certificate)_\d+", text)
    return customer, {customer, " ".join(customer.split("_")[:2]).title(), *methods} - {""}


def main() -> None:
    options = datasets.arguments(__doc__).parse_args()
    runs = list(profile_data.each_line(options.data / "runs" / "airline.jsonl.xz"))
    owners: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        customer, values = values_of(run["messages"])
        run["customer"] = customer or f"guest_{run['task']}"
        owners[run["customer"]] |= values
    overcome: dict[tuple[str, str], set[object]] = defaultdict(set)
    counts = Counter[str]()
    with Memory(":memory:", encoder=corpus.StoringEncoder()) as memory:
        memory.scope("airline").set_learning(share_lessons=True)
        for number, run in enumerate(runs):
            messages, customer = run["messages"], run["customer"]
            thread = memory.scope("airline", customer).thread(f"run {number}")
            found = {place: (kind, was) for place, kind, was in errors(messages)}
            others = set[str]().union(*owners.values()) - owners[customer]
            others = {one for one in others if one not in json.dumps(messages)}
            # The first request and each error get a prompt. The rest is added in between.
            start = 0
            for place in sorted({1, *found}):
                thread.add(messages[start : place + 1])
                prompt, start = thread.context(16_000), place + 1
                text = json.dumps(prompt)
                counts["prompts"] += 1
                counts["leaks"] += any(one in text for one in others)
                counts["runs shown"] += place == 1 and "<examples>" in text
                if place in found:
                    kind, is_hinted = found[place][0], _HINT in str(prompt[-1]["content"])
                    is_known = bool(overcome[kind] - {run["task"]})
                    was_here = any(at < place and one == (kind, True) for at, one in found.items())
                    counts.update(errors=1, known=is_known, hints=is_hinted)
                    counts["shown"] += is_known and is_hinted
                    counts["wrong"] += is_hinted and not (overcome[kind] or was_here)
            thread.add(messages[start:])
            thread.report(str(run["succeeded"]) == "True")
            for kind, was in found.values():
                overcome[kind] |= {run["task"]} if was else set()
    print(f"{counts['known']} of {counts['errors']} errors had been overcome in another task's run")
    print(f"{counts['shown']} of those have a remedy beside them")
    print(f"{counts['wrong']} of {counts['hints']} hints are on an error that was never overcome")
    print(f"{counts['runs shown']} of {len(runs)} first requests are shown an earlier run")
    print(f"{counts['leaks']} of {counts['prompts']} prompts hold another customer's values")


if __name__ == "__main__":
    main()
