"""What a SQLite file keeps of removed text without its rewrite, and what the rewrite costs.

Every text, id, key and thread's name holds a word of its own. After the removals, the bytes of the
file and its log are searched for the words that no query finds any more. `secure_delete` is on
throughout. Set LD_LIBRARY_PATH to try another SQLite.
"""

import argparse
import random
import re
import sqlite3
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from afterword import Memory

USERS, ROUNDS = 12, 1_500
WORD = re.compile(rb"zq([a-z]+)(\d+)qz")


def fill_and_remove(memory: Memory, chance: random.Random) -> set[tuple[bytes, bytes]]:
    """Users take turns, so pages split. Some texts overflow their pages, and some are revised."""
    written = set()

    def word(kind: str) -> str:
        written.add((kind.encode(), str(number := len(written)).encode()))
        return f"zq{kind}{number}qz"

    def text(kind: str) -> str:
        return f"{word(kind)} " + "and so on " * chance.randint(0, 30)

    scopes = [memory.scope(f"user{number}") for number in range(USERS)]
    threads = [[word("name") for _ in range(8)] for _ in scopes]
    said, told = [], []
    for _ in range(ROUNDS):
        user = chance.randrange(USERS)
        scope, name = scopes[user], chance.choice(threads[user])
        batch = [{"role": "user", "content": text("message"), "id": word("id")} for _ in range(4)]
        if chance.random() < 0.05:
            batch[0]["content"] = " ".join(text("long") for _ in range(100))
        said += [(scope, one) for one in scope.thread(name).add(batch)]
        told.append((scope, scope.remember(text("fact"), key=word("key"))))
        scope, one = said[place := chance.randrange(len(said))]
        if (draw := chance.random()) < 0.2:
            scope.thread(one.thread).add({"role": "user", "content": text("revised"), "id": one.id})
        elif draw < 0.3:
            scope.forget(said.pop(place)[1])
        elif draw < 0.4:
            scope, fact = chance.choice(told)
            scope.edit(fact, text("revised"))
        elif draw < 0.5:
            scope, fact = told.pop(chance.randrange(len(told)))
            scope.forget(fact)
    for scope, names in zip(scopes, threads, strict=True):
        scope.thread(names[0]).delete()
    # Each erase leaves pages emptier, so SQLite moves rows that a later one takes.
    for scope in chance.sample(scopes, USERS // 2):
        scope.erase()
    return written


def words_in(path: str) -> set[tuple[bytes, bytes]]:
    # Closing the file in this process would drop SQLite's locks on it.
    return set(WORD.findall(subprocess.check_output(["cat", path]) if Path(path).exists() else b""))


def trial(seed: int) -> Counter[str]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Memory(path := f"{folder}/m.db", encoder=False, defer_scrub=True) as memory,
    ):
        removed = fill_and_remove(memory, random.Random(seed))
        with closing(sqlite3.connect(path)) as plain:
            for (table,) in plain.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table'"
            ).fetchall():
                for row in plain.execute(f"SELECT * FROM {table}"):
                    removed.difference_update(WORD.findall(repr(row).encode()))
        counts = Counter({"removed": len(removed)})
        counts["left in the log"] = len(removed & words_in(f"{path}-wal"))
        memory._core.database._empty_the_log()
        left = removed & (words_in(path) | words_in(f"{path}-wal"))
        counts["left with the log emptied"] = len(left)
        counts.update(f"  of which {kind.decode()}" for kind, _ in left)
        counts["kilobytes"], started = memory.scope().stats().bytes // 1000, time.perf_counter()
        memory.scrub()
        counts["milliseconds of rewriting"] = round(1000 * (time.perf_counter() - started))
        counts["left after the rewrite"] = len(removed & (words_in(path) | words_in(f"{path}-wal")))
        return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1)
    total: Counter[str] = Counter()
    for seed in range(parser.parse_args().files):
        total.update(trial(seed))
    print(f"SQLite {sqlite3.sqlite_version}")
    for name, count in total.items():
        print(f"{count:>8,} {name}")


if __name__ == "__main__":
    main()
