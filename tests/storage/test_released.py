"""Databases that releases wrote. They are never rewritten, and what is asked of them only grows."""

import io
import json
import lzma
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
from graphs import AL, Delta, Transcript, agent_of, contents, counting_chat, run, says, send_email
from helpers import ROOT, exported, noting, texts, user
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.types import Command
from mailroom import BERLIN, decide

from afterword import Memory
from afterword.api import access
from afterword.langchain import Checkpointer, Store
from afterword.mail.assistant import Assistant
from afterword.mail.config import Config

FOLDER, SCHEMA = ROOT / "tests" / "released", "released_schema"
RELEASED_FORMATS = (1, 2, 3)
pytestmark = pytest.mark.parametrize("format", RELEASED_FORMATS)


def careful_agent(memory, script):
    asks_first = HumanInTheLoopMiddleware({"send_email": True})
    return agent_of(memory, script, [send_email], [asks_first])[0]


def mail_assistant(memory, model, folder):
    config = Config(address="al@acme.example", scope=("mail",), zone=BERLIN, drafts_path=folder)
    return Assistant(config, memory, model, pytest.fail)


def stored(format, ending):
    return lzma.decompress((FOLDER / f"format-{format}.{ending}.xz").read_bytes())


def restore(format, location):
    """Put a release's database at the location, without opening it."""
    if "://" in location:
        url, _, schema = location.rpartition("schema=")
        Memory(f"{location}_vector").close()  # enables pgvector, which a dump does not
        with psycopg.connect(url[:-1]) as connection:
            connection.execute(f"DROP SCHEMA {schema}_vector CASCADE")
            connection.execute(stored(format, "sql").replace(SCHEMA.encode(), schema.encode()))
    else:
        Path(location).write_bytes(stored(format, "db"))


@pytest.fixture
def released(format, location):
    restore(format, location)
    with Memory(location, model=noting("add"), summary_model=False, worker=False) as memory:
        yield memory


def assert_holds(scope, export):
    """A later release may add fields to a record."""
    now = [json.loads(line) for line in exported(scope).splitlines()]
    for record in map(json.loads, export.splitlines()[1:]):
        assert any(one | record == one for one in now), record


def test_every_record_is_there_and_usable(released, format):
    assert released.doctor(repair=False) == []
    assert_holds(released.scope(), stored(format, "jsonl"))
    al, bo = released.scope("acme", "al"), released.scope("acme", "bo")
    assert str(al.timezone) == "Europe/Berlin" and al.learning().focus == "Home and travel"
    assert "My thermostat is offline." in texts(al.recall("heating control", limit=4))
    assert "私の猫はミケです 🐈 \x00" in texts(al.recall("ミケ"))
    assert al.thread("support").add(user("A secret", id="m5")) == []
    assert set(texts(al.facts())) == {"Is deaf", "Lives in Berlin", "The office is in Leipzig"}
    in_march = texts(al.facts(at=datetime(2026, 3, 4, tzinfo=UTC)))
    assert {"Lives in Bonn", "No meetings this week"} <= set(in_march)
    assert al.episodes("triage").predict({"subject": "Invoice due"}).output == "notify"
    assert al.instructions("tone").text == "Be brief.\nSign with Al."
    assert al.values("cursors").get("inbox") == {"uid": 7}
    assert access.verify(released, stored(format, "token").decode()).labels == al.labels
    bo.thread("trains").add(user("And now?"))
    assert "counted trains" in str(bo.thread("trains").context(strategy="summary", exchanges=1))
    assert texts(released.scope("acme", "cy").recall("woodwind", limit=1)) == ["Plays the oboe"]
    assert released.work(scope=bo) and {"I collect stamps", "I keep bees"} <= set(texts(bo.facts()))


def test_what_was_said_before_the_upgrade_is_in_the_profile(released):
    said = released.scope("acme", "bo").profile("Any hobby ideas for a collector?")
    assert "I collect stamps" in texts(said)


def test_what_format_2_added_is_kept(released, format):
    al, refused = released.scope("acme", "al"), released.scope("acme", "di").refused()
    released.reindex()
    is_there = format >= 2
    assert ("I am allergic to peanuts." in texts(al.profile())) == is_there
    assert "parrot" not in str(al.profile())
    assert texts(refused) == ["Is a king"] * is_there


def test_what_format_3_added_is_kept(released, format):
    eve, is_there = released.scope("acme", "eve"), format >= 3
    assert [one.name for one in eve.threads() if one.private] == ["diary"] * is_there
    assert texts(eve.withheld()) == ["I owe 18k.", "Noted."] * is_there
    assert "sertraline" not in str(eve.recall("Do I take sertraline?"))
    assert "18k" not in str(eve.recall("What do I owe?"))
    assert [one.helped for one in released.scope("acme").lessons()] == [1] * is_there
    assert [one.name for one in released.scope("shop").documents()] == ["t3.html"] * is_there


def test_graphs_and_mail_go_on_where_they_stopped(released, tmp_path):
    found = Store(released.scope("acme", "al")).search(("notes",), query="heating repair")
    assert [one.key for one in found] == ["boiler"]
    for state in (Delta, Transcript):
        chat = counting_chat(Checkpointer(released), state)
        done = chat.invoke(says("more"), run(state.__name__, **AL))
        assert contents(done["messages"])[::2] == ["turn 0", "turn 1", "turn 2", "turn 3", "more"]
    approval = Command(resume={"decisions": [{"type": "approve"}]})
    done = careful_agent(released, ["Done."]).invoke(approval, run("paused"))
    assert contents(done["messages"])[-2:] == ["Sent to cy@far.example", "Done."]
    assistant = mail_assistant(released, None, tmp_path / "drafts")
    (case,) = assistant.services.cases.all()
    assert decide(assistant, case, "approve").status == "drafted"
    assert "Dear Sir, yes." in next((tmp_path / "drafts").iterdir()).read_text()


def test_its_export_can_be_imported(format):
    with Memory(":memory:", encoder=False) as memory:
        memory.scope().import_file(io.BytesIO(stored(format, "jsonl")))
        assert_holds(memory.scope(), stored(format, "jsonl"))
