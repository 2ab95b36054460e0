"""Writes the databases that every later release must open. Run it once for each new format:

PYTHONPATH=tests:tests/storage python tests/released/write.py, with PostgreSQL's programs on PATH.
"""

import json
import lzma
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from graphs import AL, Delta, Transcript, agent_of, calling, counting_chat, run, says
from helpers import assistant, exported, noting, user
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from mailroom import scripted_model, take
from postgres_server import PostgresServer
from test_released import FOLDER, SCHEMA, careful_agent, mail_assistant

from afterword import Memory
from afterword.api import access
from afterword.langchain import Checkpointer, Store
from afterword.mail.assistant import open_memory
from afterword.storage import migrations, schema
from afterword.testing import ScriptedModel

MARCH = datetime(2026, 3, 2, 9, tzinfo=UTC)


def plain_memories(memory):
    memory.scope("acme", timezone="Europe/Berlin").remember("The office is in Leipzig", at=MARCH)
    al = memory.scope("acme", "al")
    al.set_learning(focus="Home and travel")
    call = {"id": "c1", "type": "function", "function": {"name": "ping", "arguments": "{}"}}
    said = al.thread("support").add(
        [
            user("My thermostat is ofline.", id="m1", at=MARCH, name="Al", metadata={"via": "app"}),
            assistant(None, id="m2", at=MARCH, tool_calls=[call]),
            {"role": "tool", "content": "No answer", "tool_call_id": "c1", "id": "m3", "at": MARCH},
            HumanMessage("私の猫はミケです 🐈 \x00", id="m4"),
            user("A secret", id="m5"),
            assistant("A long reply about radiators and their valves. " * 30, id="m6"),
        ]
    )
    al.thread("support").add(user("My thermostat is offline.", id="m1", at=MARCH, name="Al"))
    al.forget("m5")
    al.remember("Lives in Bonn", key="home", at=MARCH, sources=said[:1])
    al.remember("Lives in Berlin", key="home", at=MARCH + timedelta(days=60))
    al.remember("No meetings this week", at=MARCH, metadata={"kind": "calendar"})
    al.edit(al.remember("Is daef", pinned=True, at=MARCH), "Is deaf")
    al.retire(al.remember("Likes coffee", at=MARCH))
    al.remember("May own a boat", proposed=True, at=MARCH)
    al.episodes("triage").add({"subject": "Invoice due"}, "notify", reasoning="Money", at=MARCH)
    al.instructions("tone").set("Be brief.")
    al.instructions("tone").set("Be brief.\nSign with Al.")
    al.instructions("tone").learn("Never use emoji.", background=True)
    al.values("cursors").set("inbox", {"uid": 7})
    al.thread("plans").add(user("I am allergic to peanuts. I have a parrot.", at=MARCH))
    al.dismiss(next(one for one in al.profile() if "parrot" in one.text))
    al.thread("plans").add(user("Order me some pad thai", at=MARCH))
    al.thread("plans").context()
    return access.issue(al, "write", "phone", None)[0]


def withheld_words_runs_and_documents(memory, folder):
    eve = memory.scope("acme", "eve")
    eve.thread("diary", private=True).add(user("I take sertraline.", at=MARCH))
    eve.thread("money").add([user("I owe 18k.", id="debt", at=MARCH), assistant("Noted.")])
    eve.thread("money").withhold("debt")
    memory.scope("acme").set_learning(share_lessons=True)
    paying = eve.thread("paying")
    paying.add(user("Pay for order 7."))
    for method, result in (("gift_1", "Error: gift_1 is 12 short"), ("card_9", "Paid")):
        function = {"name": "pay", "arguments": json.dumps({"order": "7", "method": method})}
        call = {"id": "c", "type": "function", "function": function}
        paying.add(assistant(None, tool_calls=[call]))
        paying.add({"role": "tool", "tool_call_id": "c", "content": result})
    paying.add(assistant("It is paid."))
    paying.report(True)
    (page := folder / "t3.html").write_text("<h1>Warranty</h1><p>It lasts three years.")
    memory.scope("shop").import_file(page)


def learned(location):
    summarising = ScriptedModel(lambda _: {"summary": "Bo counted trains."})
    with Memory(location, model=noting("add"), summary_model=summarising, worker=False) as memory:
        bo = memory.scope("acme", "bo")
        bo.thread("trains").add([assistant(f"Train {number}") for number in range(9)])
        bo.thread("trains").add(user("I collect stamps"))
        memory.work(scope=bo)
        bo.thread("later").add(user("I keep bees"))
    inventing = ScriptedModel(lambda _: {"facts": [{"quote": "I am a king", "fact": "Is a king"}]})
    with Memory(location, model=inventing, summary_model=False, worker=False) as memory:
        memory.scope("acme", "di").thread("t").add(user("I like chess"))
        memory.work(scope=memory.scope("acme", "di"))


def graphs(memory):
    store = Store(memory.scope("acme", "al"))
    store.put(("notes", "home"), "boiler", {"text": "The boiler was serviced"}, ttl=5e7)
    for state in (Delta, Transcript):
        chat = counting_chat(Checkpointer(memory), state)
        for number in range(4):
            chat.invoke(says(f"turn {number}"), run(state.__name__, **AL))
    elsewhere, _ = agent_of(memory, saver=InMemorySaver())
    elsewhere.invoke(says("Held by another checkpointer"), run("elsewhere", **AL))
    memory.scope("acme", "al").thread("elsewhere").delete()
    agent = careful_agent(memory, [calling("send_email", to="cy@far.example", body="Hi")])
    agent.invoke(says("Write to Cy"), run("paused", **AL))


def dump(memory):
    with PostgresServer() as server:
        memory.copy_to(f"{server.url}?schema={SCHEMA}")
        options = ("--inserts", "--no-owner", f"--schema={SCHEMA}")
        lines = subprocess.check_output(["pg_dump", *options, server.url]).splitlines(True)
    return b"".join(one for one in lines if not one.startswith((b"--", b"\\", b"SET ")))


def main():
    stem = FOLDER / f"format-{migrations.FORMAT}"
    with tempfile.TemporaryDirectory() as folder:
        location = f"{folder}/memory.db"
        with Memory(location, worker=False) as memory:
            token = plain_memories(memory)
            graphs(memory)
            withheld_words_runs_and_documents(memory, Path(folder))
        learned(location)
        with open_memory(location, model := scripted_model()) as memory:
            take(mail_assistant(memory, model, Path(folder)))
        with Memory(location, encoder=False) as memory:
            memory.scope("acme", "cy").remember("Plays the oboe", at=MARCH)
            with memory._core.database.transaction(write=False) as connection:
                # These two have rows only while work is under way.
                for table in set(schema.tables.sorted_tables) - {
                    schema.rebuilds,
                    schema.pending_removals,
                }:
                    assert connection.execute(table.select()).first(), f"{table.name} is empty"
            made = {"jsonl": exported(memory.scope()).encode(), "sql": dump(memory)}
        made |= {"db": Path(location).read_bytes(), "token": token.encode()}
    for ending, content in made.items():
        with Path(f"{stem}.{ending}.xz").open("xb") as file:
            file.write(lzma.compress(content))


if __name__ == "__main__":
    main()
