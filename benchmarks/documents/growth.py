"""What documents cost as they and their readers grow: a prompt's time and RAM, and a PDF's import."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reportlab.pdfgen.canvas import Canvas
from spellchecker import SpellChecker

from afterword import Memory
from afterword.operations.transfer import pdf

WORDS = [one for one, _ in SpellChecker().word_frequency.dictionary.most_common(4_000)]
CHANCE = random.Random(0)
SECTIONS, USERS, TURNS = 5_000, (10, 200), 400
PAGES = (200, 2_000, pdf.MAX_PAGES + 1)
# The import's process may map this many bytes.
CAP = 1_000_000_000


def sentence(length: int) -> str:
    return " ".join(CHANCE.choices(WORDS, k=length)).capitalize() + "."


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def readers(folder: Path) -> None:
    sections = [sentence(25) for _ in range(SECTIONS)]
    page = "".join(f"<h2>{sentence(3)}</h2><p>{one}" for one in sections)
    (folder / "manual.html").write_text(page)
    with Memory(folder / "memory.db", worker=False) as memory:
        memory.scope("acme").import_file(folder / "manual.html")
        for users in USERS:
            times = []
            for turn in range(TURNS):
                thread = memory.scope("acme", f"user{turn % users}").thread(f"{users}-{turn}")
                thread.add(f"What about {' '.join(CHANCE.choice(sections).split()[:7])}?")
                start = time.perf_counter()
                thread.context()
                times.append(time.perf_counter() - start)
            print(
                f"{users} users: {statistics.median(times) * 1e3:.1f} ms a context, {resident_megabytes():.0f} MB"
            )


def one_pdf(folder: Path, pages: int) -> None:
    canvas = Canvas(str(file := folder / f"{pages}.pdf"))
    for _ in range(pages):
        canvas.setFontSize(16), canvas.drawString(40, 780, sentence(3)), canvas.setFontSize(10)
        for line in range(30):
            canvas.drawString(40, 750 - 20 * line, sentence(10))
        canvas.showPage()
    canvas.save()
    done = subprocess.run(
        [sys.executable, "-c", IMPORT, str(file)],
        capture_output=True, text=True, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )  # fmt: skip
    print(f"{pages} pages: {done.stdout.strip() or done.stderr}")


IMPORT = f"""
import resource, sys, time
from afterword import InvalidInputError, Memory
resource.setrlimit(resource.RLIMIT_AS, ({CAP}, {CAP}))
with Memory(sys.argv[1] + ".db", encoder=False) as memory:
    start = time.perf_counter()
    try:
        print(memory.scope().import_file(sys.argv[1]).facts, "pieces,", end=" ")
    except InvalidInputError:
        print("refused,", end=" ")
    print(f"{{time.perf_counter() - start:.2f}} s")
"""


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for pages in PAGES:
            one_pdf(Path(folder), pages)
        readers(Path(folder))


if __name__ == "__main__":
    main()
