"""How many of the profile's sentences are true of the user, and how many such sentences it finds.

The threads are real people's, from ShareGPT by way of LongMemEval, and the labels are model-labelled.
"""

from collections import Counter

from afterword import Memory
from benchmarks import corpus, datasets
from benchmarks.kinds import profile_data
from benchmarks.prompts import lives

READ_MESSAGES, READ_CHARACTERS = 4, 900


def main() -> None:
    options = datasets.arguments(__doc__).parse_args()
    labelled = profile_data.lines_of(options.data / "statements" / "labels.jsonl")
    # The reader is fitted on the other half.
    half = sorted(labelled, key=lambda one: one["thread"])[1::2]
    threads, counts = dict(lives.sessions(options.data)), Counter[str]()
    with Memory(":memory:", encoder=corpus.StoringEncoder()) as memory:
        for entry in half:
            turns = threads[entry["thread"]]
            said = [
                one["content"] for one in turns if one["role"] == "user" and one["content"].strip()
            ]
            said = [text[:READ_CHARACTERS] for text in said[:READ_MESSAGES]]
            scope = memory.scope(entry["thread"])
            scope.thread("t").add(
                [{"role": "user", "content": text, "id": str(at)} for at, text in enumerate(said)]
            )
            found = set()
            for one in (each for entry in scope.profile() for each in (entry, *entry.history)):
                message = int(one.source.id)
                start = said[message].find(one.text)
                overlapping = [
                    (place, label["topic"])
                    for place, label in enumerate(entry["statements"])
                    if label["message"] == message
                    and label["start"] < start + len(one.text)
                    and start < label["end"]
                ]
                sure = [place for place, topic in overlapping if topic != "unsure"]
                found.update(sure)
                counts["right" if sure else "unsure" if overlapping else "wrong"] += 1
            counts["found"] += len(found)
            counts["lasting"] += sum(one["topic"] != "unsure" for one in entry["statements"])
    listed = counts["right"] + counts["wrong"]
    print(
        f"in {len(half)} threads, {counts['right']} of {listed} statements are true of the user ({counts['right'] / listed:.0%})"
    )
    print(
        f"{counts['found']} of {counts['lasting']} such sentences are found ({counts['found'] / counts['lasting']:.0%})"
    )


if __name__ == "__main__":
    main()
