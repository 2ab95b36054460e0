"""SIGKILL for writers that are in the middle of writing and removing. It needs no data.

Each writer fills a scope, and removes a part of it in one of four ways, over and over. Its batches
are made tiny, so that a removal spans several transactions and most kills land inside one.
"""

import argparse
import gc
import os
import random
import signal
import subprocess
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from itertools import count
from pathlib import Path

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint

from afterword import Memory
from afterword.langchain import Checkpointer
from afterword.operations.removal import pruning
from afterword.storage import schema
from afterword.storage.tables import erasing, removals

WAYS = ("forget", "delete", "prune", "erase")
MESSAGES, KILLS_IN_A_DATABASE = 3, 25
pruning._PRUNED_AT_ONCE = pruning._DELETED_AT_ONCE = 2
erasing._BATCH_ROWS = 12


def cycle(memory: Memory, name: str, way: str, acknowledge: Callable[[str], object]) -> None:
    scope, text = memory.scope(name), f"The code is gone{name}x"
    memory.scope("kept").values("v").set(name, 1)
    acknowledge(f"kept:{name}")
    said = [
        {"role": "user", "content": text, "id": f"m{n}", "at": "2020-01-01"}
        for n in range(MESSAGES)
    ]
    scope.thread(name).add(said)
    acknowledge(f"added:{name}")
    state = empty_checkpoint()
    state["channel_values"] = {"messages": [HumanMessage(text, id="m0")]}
    Checkpointer(scope).put({"configurable": {"thread_id": name}}, state, {}, {"messages": 1})
    acknowledge(f"saved:{name}")
    {
        "forget": lambda: scope.forget(*(one["id"] for one in said)),
        "delete": scope.thread(name).delete,
        "prune": lambda: scope.prune(timedelta(days=1)),
        "erase": scope.erase,
    }[way]()
    acknowledge(f"removed:{name}")


def killed(memory: Memory, round: int, chance: random.Random, seconds: float) -> list[str]:
    """Kill a writer at a random moment after its first acknowledged write."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            for number in count():
                cycle(
                    memory,
                    f"r{round}n{number}",
                    WAYS[(round + number) % 4],
                    lambda line: os.write(writer, f"{line}\n".encode()),
                )
        except BaseException:  # noqa: BLE001 - the parent sees the status
            traceback.print_exc()
        os._exit(1)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        # Three kills in four wait until the removal begins.
        lines = [pipe.readline() for _ in range(chance.choice([1, 3, 3, 3]))]
        time.sleep(chance.uniform(0, seconds))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        return "".join([*lines, pipe.read()]).split()


def recover(memory: Memory, acknowledged: list[str], counts: Counter) -> tuple[set[str], set[str]]:
    """Finish what the writer left. Return the scopes whose text is gone, and those it stays in."""
    with memory._core.database.transaction(write=False) as connection:
        steps = [row.step for row in removals.pending(connection)]
    counts.update(f"kills that left the step {step}" for step in steps)
    memory.work()
    gone, whole = set(), set()
    for name, last in dict(one.split(":")[::-1] for one in acknowledged).items():
        assert memory.scope("kept").values("v").get(name), "an acknowledged write is lost"
        held = len(memory.scope(name).thread(name).messages())
        assert held in (0, MESSAGES), "a write or a removal is there in part"
        assert held or last != "added", "an acknowledged write is lost"
        assert not held or not (last == "removed" or (last == "saved" and steps)), (
            "a removal was undone"
        )
        if held and last == "saved":
            saver = Checkpointer(memory.scope(name))
            assert saver.get({"configurable": {"thread_id": name}}), "a state is lost"
        (whole if held else gone).update([name] if held or last != "kept" else [])
    return gone, whole


def audit(memory: Memory, location: str, gone: set[str], whole: set[str]) -> None:
    """Look for every removed text in all rows, and in the bytes of the files."""
    with memory._core.database.transaction(write=False) as connection:
        assert not removals.pending(connection)
        stored = str(
            [connection.execute(one.select()).all() for one in schema.tables.tables.values()]
        )
    if "://" not in location:
        # Another process reads them, because closing a file drops this one's locks on it.
        files = Path(location).parent.glob(f"{Path(location).name}*")
        stored += str(subprocess.check_output(["cat", *files]))
    assert not [name for name in gone if f"gone{name}x" in stored], "removed text is back"
    assert all(f"gone{name}x" in stored for name in whole) and not memory.doctor(repair=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--db", help="a PostgreSQL URL with ?schema=NAME; by default, files")
    parser.add_argument("--seed", type=int, default=9)
    options, counts = parser.parse_args(), Counter()
    chance = random.Random(options.seed)
    gc.freeze()  # Otherwise each child copies every page that a collection touches.
    with tempfile.TemporaryDirectory() as folder:
        for first in range(0, options.kills, KILLS_IN_A_DATABASE):
            location = f"{options.db or f'{folder}/db'}_{first}_"
            gone, whole = set(), set()
            with Memory(location, encoder=False, worker=False) as memory:
                # This prepares the statements that the children inherit, and times a cycle.
                times = []
                for way in WAYS:
                    started = time.perf_counter()
                    cycle(memory, way, way, lambda _: None)
                    times.append(time.perf_counter() - started)
                for round in range(first, min(first + KILLS_IN_A_DATABASE, options.kills)):
                    acknowledged = killed(memory, round, chance, 1.5 * min(times))
                    counts.update(f"acknowledged as {one.split(':')[0]}" for one in acknowledged)
                    for names, more in zip(
                        (gone, whole), recover(memory, acknowledged, counts), strict=True
                    ):
                        names |= more
            with Memory(location, encoder=False, worker=False) as memory:
                audit(memory, location, gone, whole)
            print(
                f"{round + 1} kills, nothing lost or back: {dict(sorted(counts.items()))}",
                flush=True,
            )


if __name__ == "__main__":
    main()
