"""One short, real use of each extra: `python tests/smoke.py NAME`.

`scripts/check_bounds.py` runs these where only that extra is installed, so they need no pytest.
"""

import asyncio
import io
import json
import os
import subprocess
import sys
import tempfile
import urllib.request
import warnings
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path

from model_server import ModelServer

BEES = {"facts": [{"quote": "I keep bees", "fact": "The user keeps bees."}]}
CHECKS = {}


def check(function):
    CHECKS[function.__name__.replace("_", "-")] = function
    return function


def opened(location="memory.db", **options):
    from afterword import Memory
    from afterword.testing import FakeEncoder

    return Memory(location, **{"encoder": FakeEncoder(), "worker": False, **options})


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "afterword", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def uses_every_kind(memory):
    from afterword import Toolbox

    al = memory.scope("al", timezone="Europe/Berlin")
    (said,) = al.thread("t").add("My thermostat is the Hearth T3.")
    assert al.remember("I am away this week").valid_until
    al.remember("Lives in Rome", replaces=al.remember("Lives in Oslo"))
    al.episodes("triage").add("Weekly digest", "ignore")
    al.instructions("tone").set("Be brief.")
    al.values("cursors").set("inbox", 1)
    assert "Hearth T3" in str(al.recall("Which thermostat?"))
    assert "Hearth T3" in Toolbox(al).run("list_conversations", {"period": "this year"})
    al.thread("u").add("Which thermostat do I have?")
    assert "Hearth T3" in str(al.thread("u").context())
    al.export(exported := io.StringIO())
    memory.scope("copy").import_file(io.BytesIO(exported.getvalue().encode()))
    assert al.forget(said).messages == 1
    assert al.prune(timedelta(days=1)).messages == 0
    assert memory.doctor() == []
    assert al.erase().facts == 3


def remembers_a_name(ask):
    """`ask` takes a memory, a user, a thread and a text, and returns what the model was sent."""
    with opened() as memory:
        ask(memory, "al", "monday", "Hi, my name is Priya.")
    with opened() as memory:
        assert "Priya" in ask(memory, "al", "tuesday", "What is my name?")
        assert "Priya" not in ask(memory, "bob", "tuesday", "What is my name?")


def learns_with(name, server):
    server.script = lambda _: json.dumps(BEES)
    with opened(model=name) as memory:
        thread = memory.scope("al").thread("t")
        thread.add("I keep bees.")
        assert [one.text for one in thread.learn()] == ["The user keeps bees."]


@check
def core(_):
    with opened(encoder=None) as memory:
        uses_every_kind(memory)
        assert "Hearth T3" in str(memory.scope("copy").recall("heating device"))
    assert "Hearth" in command("recall", "thermostat", "--scope", "copy", "--db", "memory.db")
    assert "recall" in command("--help")


@check
def sqlite(_):
    # Python may be built for a newer SQLite, and name functions that this one lacks.
    sys.setdlopenflags(os.RTLD_LAZY)
    import sqlite3

    from afterword.storage.sqlite.database import LEAST_VERSION

    assert sqlite3.sqlite_version_info[:2] == LEAST_VERSION, sqlite3.sqlite_version
    with opened() as memory:
        uses_every_kind(memory)
        memory.backup("backup.db")
    langchain(_)


@check
def openai(server):
    learns_with("openai:model", server)


@check
def anthropic(server):
    learns_with("anthropic:model", server)


@check
def ollama(server):
    learns_with("ollama:model", server)


@check
def openai_agents(server):
    from agents import Agent, Runner

    from afterword.openai.agents import Session, memory_tools

    def ask(memory, user, thread, text):
        session, agent = (
            Session(memory.scope(user).thread(thread)),
            Agent("A", tools=memory_tools()),
        )
        Runner.run_sync(agent, text, session=session, run_config=session.run_config())
        return str(server.requests[-1]["input"])

    remembers_a_name(ask)


@check
def pydantic_ai(_):
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    from afterword.pydantic_ai import MemoryCapability

    def ask(memory, user, thread, text):
        echo = FunctionModel(lambda messages, _: ModelResponse([TextPart(str(messages))]))
        agent = Agent(echo, capabilities=[MemoryCapability(memory, tools=True)])
        return agent.run_sync(text, user_id=user, conversation_id=thread).output

    remembers_a_name(ask)


@check
def langchain(_):
    from langchain.agents import create_agent

    from afterword.langchain import Checkpointer, MemoryMiddleware, Store
    from afterword.testing import ScriptedModel

    def ask(memory, user, thread, text):
        agent = create_agent(
            ScriptedModel(lambda messages: " ".join(one.text for one in messages)),
            middleware=[MemoryMiddleware(memory, tools=True)],
            checkpointer=Checkpointer(memory),
        )
        config = {"configurable": {"scope": user, "thread_id": f"{user}:{thread}"}}
        return agent.invoke({"messages": [("user", text)]}, config)["messages"][-1].text

    remembers_a_name(ask)
    with opened() as memory:
        Store(memory).put(("notes",), "a", {"text": "Keeps bees"})
        assert [one.key for one in Store(memory).search(("notes",), query="bees")] == ["a"]


@check
def documents(_):
    import zipfile

    words = "<p><r><t>Returns are free.</t></r></p>"
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile("a.docx", "w") as archive:
        archive.writestr(
            "word/document.xml", f'<document xmlns="{space}"><body>{words}</body></document>'
        )
    Path("b.html").write_text("<h1>Returns</h1><p>Returns are free.")
    Path("c.pdf").write_text(
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        "2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        "3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R>>endobj\n"
        "4 0 obj<<>>stream\nBT /F1 12 Tf 50 400 Td (Returns are free.) Tj ET\nendstream endobj\n"
        "trailer<</Root 1 0 R>>"
    )
    with opened() as memory:
        memory.scope().import_file(["a.docx", "b.html", "c.pdf"])
        assert [one.text.endswith("are free.") for one in memory.scope().facts()] == [True] * 3


@check
def profiles(_):
    from pydantic import BaseModel

    class Customer(BaseModel):
        name: str | None = None

    update = {"quote": "I'm Noor", "field": "name", "action": "set", "value": "Noor"}
    answers = iter([{"facts": []}, {"updates": [update]}])
    with opened(model=lambda *_: next(answers)) as memory:
        noor = memory.scope("noor")
        noor.set_learning(profile=Customer)
        noor.thread("t").add("I'm Noor.")
        noor.thread("t").learn()
        assert noor.profile_as(Customer) == Customer(name="Noor")


@check
def coding(_):
    os.environ.update(CODEX_HOME=os.environ["XDG_CONFIG_HOME"], XDG_STATE_HOME=str(Path.cwd()))
    command("setup", "codex", "--yes")
    assert "[mcp_servers.afterword]" in Path("config.toml").read_text()
    command("setup", "codex", "--undo", "--yes")
    assert not Path("config.toml").exists()


@check
def secrets(_):
    with opened(mask_secrets=True) as memory:
        key = "AIza" + "4y2Vj4ajQ8mZx0LrT7uWb1NcE5hKd9Gs3Pf"
        assert memory.scope().remember(f"Maps takes {key}").text == "Maps takes [secret]"


@check
def postgres(_):
    from postgres_server import PostgresServer

    with PostgresServer() as server, opened(server.url) as memory:
        uses_every_kind(memory)


@check
def mail(_):
    from datetime import UTC, datetime

    from afterword.mail.ical import busy_in

    Path("a.eml").write_text("From: cy@far.example\nSubject: Lunch?\n\nAre you free on Monday?\n")
    assert "Lunch?" in command("mail", "triage", "a.eml", "--json")
    event = "UID:a\nDTSTART:20270301T090000Z\nDTEND:20270301T100000Z\nRRULE:FREQ=DAILY"
    calendar = f"BEGIN:VCALENDAR\nBEGIN:VEVENT\n{event}\nEND:VEVENT\nEND:VCALENDAR\n".encode()
    start, end = datetime(2027, 3, 8, tzinfo=UTC), datetime(2027, 3, 10, tzinfo=UTC)
    assert len(busy_in(calendar, start, end, UTC, "al@acme.example")) == 2


@check
def caldav(_):
    from caldav.davclient import DAVClient
    from caldav.lib.error import DAVError

    # Nothing is sent: the suite tests a real server, and this only that the names are there.
    url = "http://127.0.0.1/al/work/"
    with DAVClient(url=url, username="al", password="x", ssl_verify_cert=True, timeout=1) as client:
        calendar = client.calendar(url=url)
    assert callable(calendar.search) and callable(calendar.add_event)
    assert issubclass(DAVError, Exception)


@check
def server(_):
    from mcp import Client

    from afterword.api.access import Access
    from afterword.server.mcp_server import MemoryServer

    async def remember(memory):
        async with Client(MemoryServer(Access(memory, ("al",), "write"))) as client:
            assert not (await client.call_tool("remember", {"text": "Keeps bees"})).is_error

    with opened(encoder=False) as memory:
        asyncio.run(remember(memory))
    place = ("--db", "memory.db")
    made = command("token", "create", "--scope", "al", "--access", "read", *place)
    token = next(word for word in made.split() if word.startswith("aw_"))
    serve = [sys.executable, "-m", "afterword", "serve", "--port", "0", *place]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[1].rstrip(",/")
            for path, expected in (("/v1/facts", "Keeps bees"), ("/login", "<form")):
                headers = {"Authorization": f"Bearer {token}"}
                with urllib.request.urlopen(
                    urllib.request.Request(url + path, None, headers)
                ) as page:
                    assert expected in page.read().decode()
        finally:
            process.terminate()


def main(name):
    from afterword import AfterwordWarning

    warnings.simplefilter("error", AfterwordWarning)
    if name not in ("langchain", "mail", "caldav", "sqlite"):
        assert not find_spec("langchain_core"), "This is to show that it needs no LangChain."
    with tempfile.TemporaryDirectory() as folder, ModelServer(lambda _: "Fine.") as model_server:
        os.chdir(folder)
        os.environ.update(model_server.environment, AFTERWORD_DB=f"{folder}/default.db")
        os.environ.update(XDG_CONFIG_HOME=folder, XDG_DATA_HOME=folder)
        CHECKS[name](model_server)


if __name__ == "__main__":
    main(*sys.argv[1:])
