"""Runs every public operation at a usual size and at ten times that. It needs no data.

An operation whose own input and output stay the same is flagged above 3 times the cost. One whose
input or output grows with the size is flagged above 15 times.
"""

import argparse
import gc
import inspect
import io
import json
import random
import tempfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from pydantic import BaseModel

import afterword
from afterword import Memory, Scope
from afterword.kinds.facts import remembering
from afterword.kinds.facts.versions import Cause
from afterword.langchain import Checkpointer, Store
from afterword.reader import reading
from afterword.testing import FakeEncoder, ScriptedModel
from benchmarks.storage.cpu import milliseconds

SAME, GROWS = 3, 15
SIZES, TIMINGS = (1, 10), 3
CLASSES = ("Memory", "Scope", "Thread", "Episodes", "Instructions", "Values")
# These make a handle or close one, and read nothing.
NO_WORK = {"Memory.close", "Scope.thread", "Scope.episodes", "Scope.instructions", "Scope.values"}
START = datetime(2025, 1, 1, tzinfo=UTC)
chance = random.Random(1)
WORDS = ["".join(chance.choices("bcdfgklmnprstaeiou", k=6)) for _ in range(1500)]


class Operation(NamedTuple):
    name: str
    limit: int
    run: Callable[..., object]
    # Makes what `run` takes, and is not timed.
    given: Callable[[], object] | None = None
    # How often it is timed, if not `TIMINGS` times.
    times: int | None = None


class Person(BaseModel):
    name: str | None = None


def sentence() -> str:
    return " ".join(chance.choices(WORDS, k=10))


def load(scope: Scope, rows: list[dict]) -> None:
    scope.import_file(io.BytesIO("\n".join(map(json.dumps, rows)).encode()), thread="long")


def save(saver: Checkpointer, thread: str, step: int, messages: list[HumanMessage]) -> None:
    checkpoint = empty_checkpoint()
    checkpoint.update(channel_values={"messages": messages}, channel_versions={"messages": step})
    config = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
    saver.put(config, checkpoint, {}, {"messages": step})


def fill(memory: Memory, size: int) -> None:
    scope, hours = memory.scope("al"), (f"{START + timedelta(hours=n)}" for n in count())
    rows = [{"content": sentence(), "id": f"m{n}", "metadata": {"n": n}} for n in range(100 * size)]
    rows += [
        {"thread": f"t{n // 5}", "content": sentence(), "at": "2020-01-01", "id": f"o{n}"}
        for n in range(100 * size)
    ]
    load(scope, rows)
    scope.remember_many(sentence() for _ in range(50 * size))
    scope.remember_many(
        {"text": f"Balance {n}", "key": "k", "at": next(hours)} for n in range(50 * size)
    )
    for _ in range(15 * size):
        scope.episodes("e").add(sentence(), chance.choice("abc"))
    saver, said = Checkpointer(scope), []
    for n in range(10 * size):
        scope.values("v").set(f"k{n}", sentence())
        Store(scope).put(("n",), f"k{n}", {"text": sentence()})
        said.append(HumanMessage(sentence(), id=f"g{n}"))
        save(saver, "graph", n + 1, said)
        save(saver, f"t{n}", 1, [HumanMessage(rows[100 * size + 5 * n]["content"], id=f"o{5 * n}")])
    for n in range(3 * size):
        memory.scope("others", f"u{n}").values("v").set("k", 1)
        scope.instructions("i").set(f"Be brief.\nRule {n}")
    memory.work()


def of_facts(scope: Scope, size: int) -> Iterator[Operation]:
    def new():
        return scope.remember(sentence())

    def in_doubt():
        linked = remembering.NewFact(text=sentence(), perhaps_replaces=new().id)
        with scope._scope.writing_text() as transaction:
            remembering.remember(transaction, linked, Cause("user"))
        return linked.id

    def statement():
        scope.thread("me").add(f"I am allergic to {chance.choice(WORDS)}.")
        return next(one for one in scope.profile() if one.kind == "statement")

    keyed = scope.facts(key="k")[0]
    yield Operation("Scope.remember", SAME, new)
    yield Operation(
        "Scope.remember, a key with many versions",
        SAME,
        lambda: scope.remember(sentence(), key="k"),
    )
    yield Operation("Scope.fact", SAME, scope.fact, lambda: new().id)
    yield Operation("Scope.facts", GROWS, lambda: scope.facts(all=True))
    yield Operation("Scope.facts, a page", SAME, lambda: scope.facts(limit=10))
    yield Operation("Scope.facts, a key", GROWS, lambda: scope.facts(key="k", all=True))
    yield Operation("Scope.history", GROWS, lambda: scope.history(keyed))
    yield Operation("Scope.edit", SAME, lambda fact: scope.edit(fact, sentence()), new)
    yield Operation("Scope.retire", SAME, scope.retire, new)
    yield Operation("Scope.undo", SAME, scope.undo, new)
    yield Operation(
        "Scope.approve", SAME, scope.approve, lambda: scope.remember(sentence(), proposed=True)
    )
    yield Operation("Scope.settle", SAME, lambda id: scope.settle(id, replace=True), in_doubt)
    yield Operation("Scope.profile", SAME, lambda: scope.profile(budget=300))
    yield Operation("Scope.profile_as", SAME, lambda: scope.profile_as(Person))
    yield Operation("Scope.dismiss", SAME, scope.dismiss, statement)
    yield Operation("Scope.promote", SAME, scope.promote, statement)
    batch: list[afterword.Fact] = []
    yield Operation(
        "Scope.remember_many",
        GROWS,
        lambda: batch.extend(scope.remember_many(sentence() for _ in range(10 * size))),
        times=1,
    )
    yield Operation("Scope.retire_many", GROWS, lambda: scope.retire_many(batch), times=1)


def of_threads(scope: Scope, size: int) -> Iterator[Operation]:
    thread, many = scope.thread("long"), {"n": {"$in": list(range(-100 * size, 5))}}

    def short():
        (made := scope.thread(sentence())).add(sentence())
        return made

    yield Operation("Scope.recall", SAME, lambda: scope.recall(sentence()))
    yield Operation(
        "Scope.recall, a key's past",
        SAME,
        lambda: scope.recall("What was the balance in January 2025?"),
    )
    yield Operation(
        "Scope.recall, a long $in", GROWS, lambda: scope.recall(sentence(), metadata=many)
    )
    yield Operation("Scope.threads", GROWS, scope.threads)
    yield Operation("Scope.threads, a page", SAME, lambda: scope.threads(after="t3", limit=10))
    yield Operation("Thread.add", SAME, lambda: thread.add(sentence()))
    yield Operation("Thread.messages", GROWS, thread.messages)
    yield Operation("Thread.messages, a page", SAME, lambda: thread.messages(after="m5", limit=10))
    yield Operation("Thread.message", SAME, lambda: thread.message("m5"))
    yield Operation("Thread.context", SAME, lambda: thread.context(1000))
    yield Operation("Thread.learn", SAME, lambda one: one.learn(), short)
    yield Operation("Thread.delete", SAME, lambda one: one.delete(), short)
    yield Operation("Scope.forget", SAME, scope.forget, lambda: thread.add(sentence())[0])


def of_other_kinds(scope: Scope, size: int) -> Iterator[Operation]:
    cases, part, values = scope.episodes("e"), scope.instructions("i"), scope.values("v")
    store, saver, graph = (
        Store(scope),
        Checkpointer(scope),
        {"configurable": {"thread_id": "graph"}},
    )

    def case():
        return cases.add(sentence(), "a")

    def proposal():
        return part.learn(sentence(), review=True).version

    yield Operation("Episodes.add", SAME, case)
    yield Operation("Episodes.similar", SAME, lambda: cases.similar(sentence()))
    yield Operation("Episodes.predict", SAME, lambda: cases.predict(sentence()))
    yield Operation(
        "Episodes.predict, after an add", SAME, lambda _: cases.predict(sentence()), case
    )
    yield Operation("Episodes.all", GROWS, cases.all)
    yield Operation("Episodes.retire", SAME, cases.retire, case)
    yield Operation("Episodes.restore", SAME, cases.restore, case)
    yield Operation("Instructions.rules", SAME, part.rules)
    yield Operation("Instructions.set", SAME, lambda: part.set(f"Be brief.\n{sentence()}"))
    yield Operation("Instructions.history", GROWS, part.history)
    yield Operation("Instructions.lock", SAME, lambda: part.lock("Be brief."))
    yield Operation("Instructions.unlock", SAME, lambda: part.unlock("Be brief."))
    yield Operation("Instructions.learn", SAME, proposal)
    yield Operation("Instructions.approve", SAME, part.approve, proposal)
    yield Operation("Instructions.reject", SAME, part.reject, proposal)
    yield Operation("Instructions.rollback", SAME, lambda: part.rollback(1))
    yield Operation("Scope.feedback", SAME, lambda: scope.feedback(sentence()))
    yield Operation("Values.get", SAME, lambda: values.get("k1"))
    yield Operation("Values.items", GROWS, values.items)
    yield Operation("Values.set", SAME, lambda: values.set("k1", 1))
    yield Operation("Values.compare_and_set", SAME, lambda: values.compare_and_set("k1", 1, 1))
    yield Operation("Store.put", SAME, lambda: store.put(("n",), "k1", {"text": sentence()}))
    yield Operation("Store.get", SAME, lambda: store.get(("n",), "k1"))
    yield Operation("Store.search", SAME, lambda: store.search(("n",), query=sentence(), limit=5))
    yield Operation("Store.list_namespaces", SAME, store.list_namespaces)
    yield Operation("Checkpointer.get_tuple", GROWS, lambda: saver.get_tuple(graph))
    yield Operation("Checkpointer.list, ten", GROWS, lambda: list(saver.list(graph, limit=10)))
    yield Operation(
        "Checkpointer.put",
        GROWS,
        lambda said: save(saver, "graph", 999, said),
        lambda: saver.get(graph)["channel_values"]["messages"],
    )
    yield Operation(
        "Checkpointer.copy_thread", GROWS, lambda: saver.copy_thread("graph", "copy"), times=1
    )
    yield Operation("Checkpointer.prune", GROWS, lambda: saver.prune(["copy"]), times=1)
    yield Operation(
        "Checkpointer.delete_thread", GROWS, lambda: saver.delete_thread("copy"), times=1
    )


def of_runs_and_withholding(scope: Scope) -> Iterator[Operation]:
    thread = scope.thread("long")

    def tool_step(table: str, result: str) -> list[dict]:
        function = {"name": "copy", "arguments": json.dumps({"table": table})}
        call = {"id": chance.choice(WORDS), "type": "function", "function": function}
        return [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]

    def run_with_a_retry():
        steps = [*tool_step("order", "Error: no such table"), *tool_step("orders", "Copied.")]
        thread.add([sentence(), *steps, ("assistant", "Done.")])

    yield Operation("Thread.report", SAME, lambda _: thread.report(True), run_with_a_retry)
    yield Operation("Scope.lessons", SAME, scope.lessons)
    yield Operation("Thread.withhold", SAME, thread.withhold, lambda: thread.add(sentence()))
    yield Operation("Scope.withheld", SAME, scope.withheld)
    yield Operation("Thread.release", SAME, thread.release, lambda: scope.withheld()[0])


def of_documents(scope: Scope, size: int, folder: str) -> Iterator[Operation]:
    file = Path(folder, "manual.html")
    file.write_text("".join(f"<h2>Part {n}</h2><p>{sentence()}" for n in range(10 * size)))

    def imported():
        scope.import_file(file)
        return file

    yield Operation("Scope.documents", GROWS, lambda _: scope.documents(), imported)
    yield Operation("Scope.delete_document", GROWS, scope.delete_document, imported)


def of_the_whole(memory: Memory, scope: Scope, folder: str) -> Iterator[Operation]:
    def fenced() -> None:
        with scope.fenced():
            scope.values("v").set("k1", 2)

    for name in (
        "episode_names",
        "instruction_names",
        "learning",
        "set_learning",
        "refused",
        "jobs",
        "retry_jobs",
        "stats",
    ):
        yield Operation(f"Scope.{name}", SAME, getattr(scope, name))
    yield Operation("Scope.fenced", SAME, fenced)
    yield Operation("Memory.scope", SAME, lambda: memory.scope("al", timezone="UTC"))
    yield Operation("Memory.scopes", GROWS, memory.scopes)
    yield Operation("Memory.scopes, a page", SAME, lambda: memory.scopes(limit=3))
    yield Operation("Memory.work", SAME, memory.work)
    file = f"{folder}/export.jsonl"
    once = {
        "Scope.export": lambda: scope.export(file),
        "Scope.import_file": lambda: memory.scope("copy").import_file(file),
        "Scope.erase": memory.scope("copy").erase,
        "Memory.scrub": memory.scrub,
        "Memory.backup": lambda: (
            memory._core.database.keeps_traces and memory.backup(f"{folder}/b.db")
        ),
        "Memory.copy_to": lambda: memory.copy_to(f"{folder}/copy.db"),
        "Memory.doctor": memory.doctor,
        "Memory.reindex": memory.reindex,
        "Scope.prune": lambda: scope.prune(timedelta(days=90)),
        "Thread.delete, a long one": scope.thread("long").delete,
    }
    yield from (Operation(name, GROWS, run, times=1) for name, run in once.items())


def answer(messages) -> dict:
    edit = {"action": "add", "rule": 0, "text": sentence()}
    return {"facts": [], "edits": [edit], "parts": ["i"]}


def measure(location: str | None, size: int) -> dict[str, tuple[int, float]]:
    options = {"model": ScriptedModel(answer), "summary_model": False, "learn_after": None}
    with (
        tempfile.TemporaryDirectory() as folder,
        Memory(
            f"{location}_{size}" if location else f"{folder}/m.db",
            encoder=FakeEncoder(),
            worker=False,
            defer_scrub=True,
            **options,
        ) as memory,
    ):
        fill(memory, size)
        scope, costs = memory.scope("al"), {}
        if location:
            with memory._core.database.transaction(write=True) as connection:
                connection.exec_driver_sql("ANALYZE")
        gc.freeze()
        for one in chain(
            of_facts(scope, size),
            of_threads(scope, size),
            of_other_kinds(scope, size),
            of_runs_and_withholding(scope),
            of_documents(scope, size, folder),
            of_the_whole(memory, scope, folder),
        ):
            times = []
            for _ in range(one.times or TIMINGS):
                given = [one.given()] if one.given else []
                # All of the smaller size would otherwise be read only once.
                reading.by_words()._known.clear()
                times.append(milliseconds(memory, lambda: one.run(*given)))  # noqa: B023
            costs[one.name] = (one.limit, min(times))
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="a local PostgreSQL URL with ?schema=NAME; by default, files")
    parser.add_argument("--size", type=int, default=1, help="multiplies both sizes")
    options = parser.parse_args()
    usual, large = (measure(options.db, options.size * size) for size in SIZES)
    for name, (limit, cost) in usual.items():
        ratio = large[name][1] / cost
        flag = "FLAGGED" if ratio > limit else ""
        print(f"{name:44} {cost:8.1f} ms {large[name][1]:8.1f} ms {ratio:5.1f} of {limit:2} {flag}")
    public = {
        f"{kind}.{name}"
        for kind in CLASSES
        for name, _ in inspect.getmembers(getattr(afterword, kind), inspect.isfunction)
        if not name.startswith("_")
    }
    if missing := public - NO_WORK - usual.keys():
        raise SystemExit(f"Not measured: {', '.join(sorted(missing))}.")


if __name__ == "__main__":
    main()
