"""Whether a customer's question gets the right piece of a manual, with its citation.

The manuals come with the Debian 12 packages debian-faq, developers-reference and r-doc-pdf, and
those for `--tuning` with maint-guide, debian-reference-en and r-doc-pdf.
"""

import argparse
import gzip
import json
import re
import statistics
import tempfile
from pathlib import Path

from afterword import Memory
from benchmarks import corpus
from benchmarks.prompts import lives

FOLDER = Path(__file__).parent
OTHER_REQUESTS = [
    "Hi",
    "Thanks, that helped!",
    "What is 17% of 2,340?",
    "Recommend a film for tonight",
    "Write a birthday note to my sister",
    "What did I ask you yesterday?",
    "Translate 'good morning' into French",
    "How long should I boil an egg?",
    "What do you know about me?",
    "Can I talk to a human?",
]


def letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def is_cited(entry: str, document: str, place: dict) -> bool:
    found = re.search(rf"from {re.escape(document)}, pages? (\d+)(?:-(\d+))?", entry)
    return bool(found) and int(found[1]) <= place["page"] <= int(found[2] or found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manuals", type=Path, default=Path("/usr/share"))
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    file = FOLDER / ("tuning_" * options.tuning + "questions.json")
    questions = json.loads(file.read_text())["questions"]
    with (
        tempfile.TemporaryDirectory() as folder,
        Memory(":memory:", encoder=corpus.StoringEncoder()) as memory,
    ):
        for name in {one["document"] for one in questions}:
            found = next(options.manuals.rglob(f"{name}*"))
            data = found.read_bytes()
            Path(folder, name).write_bytes(gzip.decompress(data) if found.suffix == ".gz" else data)
        print(memory.scope("acme").import_file(folder).facts, "pieces")
        customer, sections, sentences, sizes = memory.scope("acme", "al"), 0, 0, []
        for one in questions:
            prompt = lives.added(customer, [one["question"]])
            pairs = [
                (entry, place) for entry in re.split(r"\n(?=\[)", prompt) for place in one["places"]
            ]
            has_sentence = any(
                is_cited(entry, one["document"], place)
                and letters(place["evidence"]) in letters(entry)
                for entry, place in pairs
            )
            has_section = has_sentence or any(
                any(
                    is_cited(entry, one["document"], {"page": place["page"] + step})
                    for step in (-1, 0, 1)
                )
                and re.search(r"\W*".join(letters(place["heading"])) + r"\W*: ", entry.lower())
                for entry, place in pairs
            )
            sections, sentences = sections + has_section, sentences + has_sentence
            sizes.append(len(prompt) // 4)
            if options.tuning and not has_sentence:
                print("Section only:" if has_section else "Missed:", len(prompt), one["question"])
        quiet = [one for one in OTHER_REQUESTS if ".pdf" not in lives.added(customer, [one])]
    print(f"The right section, cited: {sections} of {len(questions)}")
    print(f"The very sentence that answers, cited with its page: {sentences}")
    print(f"Median of added tokens: {statistics.median(sizes):.0f}")
    print(f"Other requests that get some of a manual: {sorted({*OTHER_REQUESTS} - {*quiet})}")


if __name__ == "__main__":
    main()
