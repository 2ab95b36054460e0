"""What enters the profile from whole chats, traps and terse limits, and how requests are read."""

import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from afterword import Memory, ProfileEntry
from benchmarks import datasets
from training import examples
from training.labelled import Message, threads_in

FOLDER = Path(__file__).parent
Thread = Sequence[Message]


def profiles(
    memory: Memory, threads: Iterable[Thread]
) -> Iterator[tuple[Thread, list[ProfileEntry]]]:
    for thread in threads:
        said = [
            {"role": one.role, "content": one.text, "id": str(at)} for at, one in enumerate(thread)
        ]
        (scope := memory.scope(secrets.token_hex())).thread("t").add(said)
        listed = scope.profile()
        yield thread, [one for entry in listed for one in (entry, *getattr(entry, "history", ()))]


def score(memory: Memory, threads: Iterable[Thread], *, shows: bool = False) -> Counter[str]:
    counts = Counter[str]()
    for thread, entries in profiles(memory, threads):
        marks = {
            (at, mark)
            for at, one in enumerate(thread)
            for mark in one.marks
            if mark.labels[0] in ("own", "order")
        }
        found = set()
        for entry in entries:
            place = int(entry.source.id)
            start = thread[place].text.find(entry.text)
            hit = {
                (at, mark)
                for at, mark in marks
                if at == place and mark.start < start + len(entry.text) and start < mark.stop
            }
            found |= hit
            counts["right" if hit else "wrong"] += 1
            if shows and not hit:
                print(f"wrong ({entry.topic}): {entry.text!r} in {thread[place].text[:90]!r}")
        for at, mark in marks - found if shows else ():
            print(f"missed {mark.labels}: {thread[at].text[mark.start : mark.stop][:120]!r}")
        counts.update(lasting=len(marks), found=len(found), threads=1, entered=bool(entries))
        counts.update(orders=any(one.topic == "order" for one in entries), served=bool(found))
    return counts


def requests(memory: Memory, threads: Iterable[Thread], *, shows: bool = False) -> None:
    from afterword.prompt.understand import understand

    counts, reader = Counter[tuple[bool, bool]](), memory._core.encoding.reader()
    for first, *_ in threads:
        if first.labels[0] in ("impersonal", "task", "past", "me"):
            is_so = first.labels[0] == "impersonal"
            is_taken = understand(first.text, (), reader).kind in ("impersonal", "small talk")
            counts[is_so, is_taken] += 1
            if shows and is_so != is_taken:
                print(f"{first.labels}: {first.text[:120]!r}")
    for is_so, name in ((True, "impersonal"), (False, "personal")):
        total = counts[is_so, True] + counts[is_so, False]
        print(f"{counts[is_so, True]} of {total} {name} requests are taken for impersonal")


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--words", action="store_true", help="with no model")
    parser.add_argument("--tuning", action="store_true", help="show the errors on the tuning part")
    options = parser.parse_args()
    read = {one.stem: list(threads_in(one)) for one in FOLDER.glob("*.txt")}
    if options.tuning:
        tuning = filter(examples.is_for_tuning, examples.threads(options.data))
        read["chats"] = read["requests"] = [one for one in tuning if one[0].labels]
    with Memory(":memory:", encoder=False if options.words else None) as memory:
        chats = score(memory, read["chats"], shows=options.tuning)
        listed = chats["right"] + chats["wrong"]
        print(f"{chats['right']} of {listed} statements are right ({chats['right'] / listed:.0%})")
        print(
            f"{chats['found']} of {chats['lasting']} are found ({chats['found'] / chats['lasting']:.0%})"
        )
        if not options.tuning:
            traps, limits = score(memory, read["traps"]), score(memory, read["limits"])
            print(
                f"of {traps['threads']} traps, {traps['entered']} enter and {traps['orders']} become orders"
            )
            print(
                f"{limits['served']} of {limits['threads']} allergies, diets and medicines are found"
            )
        requests(memory, read["requests"], shows=options.tuning)


if __name__ == "__main__":
    main()
