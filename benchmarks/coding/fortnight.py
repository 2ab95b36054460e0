"""What a coding agent is told after two weeks in two repositories, and what of that misleads."""

import argparse
import json
import os
import re
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from afterword import Memory
from afterword.coding import dialects
from benchmarks import corpus
from benchmarks.coding.story import Conversation


def has(text: str, signs: list[str]) -> bool:
    return any(" ".join(one.split()) in " ".join(text.split()) for one in signs)


def alone(story: dict[str, Any], text: str) -> list[str]:
    """List the reversed decisions and retracted fixes that stand without their correction."""
    stale = (one for one in story["changes"] if has(text, one["old"]) and not has(text, one["new"]))
    return [one["old"][0] for one in stale]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--story", type=Path, default=Path(__file__).with_suffix(".json"))
    parser.add_argument("--client", choices=dialects.EVENTS, default="claude-code")
    parser.add_argument(
        "--misses", action="store_true", help="show the openings, and what is wrong"
    )
    options = parser.parse_args()
    story, counts = json.loads(options.story.read_text("utf-8")), Counter[str]()
    with (
        TemporaryDirectory() as name,
        Memory(":memory:", encoder=corpus.StoringEncoder()) as memory,
    ):
        os.environ["XDG_STATE_HOME"], home = name, Path(name)
        for one in sorted(story["conversations"], key=lambda one: -one["days_ago"]):
            # Cursor's events do not tell a script from a person.
            if not (one["script"] and options.client == "cursor"):
                chat = Conversation(
                    memory,
                    home / one["repo"],
                    options.client,
                    days_ago=one["days_ago"],
                    is_script=one["script"],
                )
                for turn in one["turns"]:
                    chat.turn(turn["prompt"], *turn["steps"])
        for repo in sorted({one["repo"] for one in story["conversations"]}):
            opening = Conversation(memory, home / repo).opening
            standing = [one["signs"] for one in story["standing"] if one["repo"] == repo]
            told = re.split(r"\n(?=\[)", opening.partition("The latest conversations")[0])[1:]
            others = [one for one in told if not any(has(one, signs) for signs in standing)]
            counts.update(standing=sum(has(opening, one) for one in standing), others=len(others))
            counts["alone"] += len(alone(story, opening))
            if options.misses:
                lacking = [one for one in standing if not has(opening, one)]
                print(
                    opening, f"lacks {lacking}", *(f"other: {one}" for one in others), "", sep="\n"
                )
        for probe in story["probes"]:
            # A probe is not recorded, so that the next one cannot find it.
            chat = Conversation(memory, home / probe["repo"])
            text = chat.ask(probe["prompt"])
            lacking = [one for one in probe["needs"] if not has(chat.opening + text, one)]
            wrong = [*alone(story, text), *(one for one in probe["must_not"] if has(text, [one]))]
            counts.update(served=not lacking, misled=bool(wrong), alone=len(alone(story, text)))
            counts.update(
                by_prompt=all(has(text, one) for one in probe["needs"]), size=len(text) // 4
            )
            if options.misses and (lacking or wrong or (text and not probe["needs"])):
                print(f"{probe['prompt']!r} lacks {lacking}, and has {wrong}:\n{text}\n")
    probes = len(story["probes"])
    print(
        f"the openings have {counts['standing']} of {len(story['standing'])} standing rules, and {counts['others']} other lines among the rules"
    )
    print(f"{counts['alone']} reversed decisions or retracted fixes come alone")
    print(
        f"{counts['served']} of {probes} probes have what they need, {counts['by_prompt']} without the opening"
    )
    print(
        f"{counts['misled']} mislead, and a prompt gets {counts['size'] // probes} tokens on average"
    )


if __name__ == "__main__":
    main()
