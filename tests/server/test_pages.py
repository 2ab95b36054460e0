"""What the inspector's pages are made from, without a browser."""

import os
import re
import secrets
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from graphs import run, says
from helpers import assistant, exported, learn, noting, user
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from pages import form_of, said_by, section, signed_in
from starlette.testclient import TestClient

from afterword import AfterwordWarning, ConflictError, Hit, Memory
from afterword.api import access, inspection
from afterword.langchain import Checkpointer, MemoryMiddleware
from afterword.mail import review
from afterword.mail.cases import Case, Decision, Draft
from afterword.operations.context import formats
from afterword.recall.ranker import WEIGHTS
from afterword.server.app import create_app
from afterword.server.inspector import forms, prompt, recall
from afterword.server.inspector.facts import THINNEST, timeline
from afterword.server.inspector.mail import states
from afterword.testing import ScriptedModel

START = datetime(2024, 1, 1, tzinfo=UTC)
DAYS = st.integers(0, 12)
STEPS = st.fixed_dictionaries(
    {
        "action": st.sampled_from(["say"] * 5 + ["replace"] * 2 + ["propose", "retire", "undo"]),
        "text": st.sampled_from(["Paris", "Rome", "Oslo", "Kyiv"]),
        "key": st.sampled_from(["home", "home", "work", None]),
        "at": DAYS,
        "start": st.none() | DAYS,
        "length": st.none() | st.integers(1, 6),
        "is_inherited": st.sampled_from([False, False, True]),
        "target": st.integers(0, 20),
    }
)


@pytest.fixture
def client(memory, al):
    with signed_in(memory, al) as opened:
        yield opened


def day(number):
    return None if number is None else START + timedelta(days=number)


def play(step, parent, child):
    scope = parent if step["is_inherited"] else child
    known = [one for one in scope.facts(all=True) if one.status not in ("retired", "proposed")]
    target = known[step["target"] % len(known)] if known else None
    if step["action"] in ("retire", "undo"):
        if target and target.scope == scope.labels:
            getattr(scope, step["action"])(target)
        return
    first = step["at"] if step["start"] is None else step["start"]
    scope.remember(
        step["text"],
        key=step["key"],
        at=day(step["at"]),
        valid_from=day(step["start"]),
        valid_until=step["length"] and day(first + step["length"]),
        replaces=target if step["action"] == "replace" else None,
        proposed=step["action"] == "propose",
    )


@pytest.mark.parametrize("examples", [4, pytest.param(60, marks=pytest.mark.slow)])
def test_the_timeline_draws_the_periods_in_which_facts_lists_each_fact(memory, examples):
    @settings(
        max_examples=int(os.environ.get("AFTERWORD_TEST_EXAMPLES", examples)),
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(STEPS, min_size=3, max_size=10), st.integers(1, 10))
    def check(steps, page_size):
        parent = memory.scope(secrets.token_hex(4))
        child = memory.scope(*parent.labels, "al", timezone="Europe/Berlin")
        for step in steps:
            play(step, parent, child)
        # A page shows only some facts, and those that it leaves out still end the others.
        shown = child.facts(all=True)[:page_size]
        line = timeline(shown, inspection.periods(child, shown), day(9))
        # Every bound is a midnight, so each midnight and each noon cover all that can differ.
        for moment in (day(half / 2) for half in range(-1, 39)):
            listed = {one.id for one in child.facts(at=moment)}
            place = 100 * ((moment - line.start) / (line.end - line.start))
            for one in line.rows:
                holds = any(
                    (start or moment) <= moment and (end is None or moment < end)
                    for start, end in one.periods
                )
                assert holds == (one.fact.id in listed), (one.fact, moment)
                if moment.hour == 12 and THINNEST < place < 100:
                    drawn = [bar for bar in one.bars if bar.left < place < bar.left + bar.width]
                    assert len(drawn) == holds, (one.fact, moment)

    check()


def test_a_change_to_a_fact_can_depend_on_its_version(al, with_model):
    fact, proposal = al.remember("Lives in Bonn"), al.remember("Sails", proposed=True)
    rent, _ = learn(with_model(noting()).scope("acme", "al"), "I rent a flat", "We bought a house")
    assert al.edit(fact, "Lives in Bern", if_version=fact.version).version == 2
    before = exported(al)
    for change in (
        lambda: al.edit(fact, "Lives in Berlin", if_version=1),
        lambda: al.retire(fact, if_version=1),
        lambda: al.undo(fact, if_version=3),
        lambda: al.approve(proposal, if_version=0),
        lambda: al.settle(rent.id, replace=True, if_version=2),
    ):
        with pytest.raises(ConflictError, match="it is at version"):
            change()
    assert exported(al) == before


def test_a_change_to_instructions_can_depend_on_their_version(al):
    tone = al.instructions("tone")
    tone.set("Be warm.", if_version=0)
    proposal = tone.learn("Be brief.", review=True)
    assert tone.version == 1
    for change, argument in (
        (tone.set, "Be cold."),
        (tone.rollback, 0),
        (tone.lock, "Be warm."),
        (tone.unlock, "Be warm."),
        (tone.approve, proposal.version),
    ):
        with pytest.raises(ConflictError):
            change(argument, if_version=0)
    assert tone.approve(proposal.version, if_version=1).version == tone.version == 3


def test_the_json_api_checks_versions_only_if_asked(client, al):
    path = f"/v1/facts/{al.remember('Lives in Bonn').id}"
    assert client.patch(f"{path}?if_version=1", json={"pinned": True}).json()["version"] == 2
    stale = client.post(f"{path}/retire?if_version=1")
    assert (stale.status_code, stale.json()["error"]["code"]) == (409, "conflict")
    assert client.post(f"{path}/retire").json()["status"] == "retired"
    part = {"name": "tone", "text": "Be warm."}
    statuses = [client.put("/v1/instructions?if_version=0", json=part).status_code for _ in "12"]
    assert statuses == [200, 409]
    assert client.get("/v1/instructions").json()["items"][0]["version"] == 1


def test_an_inherited_rule_that_was_removed_stays_removed(memory, with_model):
    memory.scope("acme").instructions("tone").set("Use emoji.\nBe warm.")
    model = ScriptedModel([{"edits": [{"action": "remove", "rule": 1, "text": ""}]}])
    tone = with_model(model).scope("acme", "al").instructions("tone")
    tone.learn("Stop using emoji")
    tone.set("Be brief.")
    assert tone.text == "Be warm.\nBe brief."
    tone.set("Use emoji.")
    assert tone.text == "Be warm.\nUse emoji."


def test_a_stale_form_does_not_bring_back_a_forgotten_rule(client, al):
    made = al.instructions("tone").learn("Call me Quokka.")
    form = dict(re.findall(r'name="(\w+)" value="([^"]*)"', client.get("/instructions").text))
    al.forget(made)
    sent = {name: form[name] for name in ("csrf", "name", "if_version", "seen")}
    answer = client.post("/do/instructions", data={**sent, "text": "Call me Quokka.\nBe warm."})
    assert answer.status_code == 409 and al.instructions("tone").text == ""


def test_no_link_or_form_can_put_a_notice_on_a_page_or_lead_elsewhere(client):
    assert 'role="status"' not in client.get("/facts?done=erased").text
    form = {"csrf": client.csrf, "text": "Sails"}
    for back in ("//far.example", "https://far.example/", "/v1/export", "/\\far.example"):
        sent = client.post("/do/remember", data={**form, "back": back}, follow_redirects=False)
        assert sent.headers["Location"] == "/?scope=acme/al"
    client.cookies = {name: f"0{value}" for name, value in client.cookies.items()}
    assert 'role="status"' not in client.get("/").text


@pytest.mark.parametrize(("exchanges", "budget"), [(0, None), (3, None), (40, 700)])
def test_the_previewed_prompt_is_the_one_that_the_request_then_gets(al, exchanges, budget):
    al.remember("Is allergic to peanuts", pinned=True)
    al.remember("The pizza place on Elm Street delivers")
    al.thread("earlier").add("I'm vegetarian.")
    for number in range(exchanges):
        al.thread("t").add([user(f"Tell me about {number}."), assistant("It is a number. " * 5)])
    before = exported(al)
    shown = prompt.preview(al, "t" * bool(exchanges), "Order me a pizza", budget, for_agent=False)
    assert exported(al) == before
    al.thread("t").add("Order me a pizza")
    real = al.thread("t").context(budget)
    assert formats.render(shown.turns, "openai") == real
    parts = list(prompt.parts(shown, len))
    assert "".join(one.text for one in parts) == "".join(one["content"] for one in real)
    lines = {line.words: line for one in parts for line in one.lines}
    assert lines["Is allergic to peanuts"].section == "pinned"
    assert lines["I'm vegetarian."].source.kind == "message"
    assert all(line.why for line in lines.values())


def test_the_words_for_a_signal_fit_its_sign():
    assert WEIGHTS.keys() <= recall.SIGNALS.keys()
    shares = {"words": -0.2, "meaning": 1.0, "asks": -1.0, "date": 0.0}
    hit = Hit(kind="message", id="m", text="", at=START, score=0, scope=(), explanation=shares)
    assert [one.words for one in recall.reasons(hit)] == [
        "Its meaning is close",
        "Its words are far from the question’s",
        "It only asks",
    ]


def test_the_dry_run_of_a_thread_counts_what_its_deletion_takes(al):
    al.thread("other").add("Hello")
    said = al.thread("t").add(["I keep bees", "And hens"])
    al.remember("Keeps bees", sources=said[:1])
    al.remember("Keeps hens", sources=said[1:]), al.remember("Keeps hens")
    al.episodes("cases").add("Bees", "Good", sources=said[:1])
    planned = inspection.thread_deletion(al, "t")
    assert (planned.messages, planned.facts, planned.episodes) == (2, 1, 1)
    assert al.thread("t").delete() == planned


def test_a_correction_goes_with_the_message_that_its_episode_came_from(client, al):
    said = al.thread("t").add("My bill is wrong")
    old = al.episodes("triage").add("My bill is wrong", {"queue": "sales"}, sources=said)
    seen = re.search(r'name="seen" value="(\w+)"', client.get("/episodes").text)[1]
    form = {"csrf": client.csrf, "back": "/episodes", "name": "triage", "id": old.id, "seen": seen}
    refused = client.post("/do/correct", data={**form, "output": "billing"})
    assert refused.status_code == 400 and ">billing</textarea>" in refused.text
    client.post("/do/correct", data={**form, "output": '{"queue": "billing"}'})
    assert al.episodes("triage").all()[-1].output == {"queue": "billing"}
    assert al.forget(*said).episodes == 2


@pytest.mark.parametrize(
    ("error", "is_kept"),
    [
        ("429 Too many requests", True),
        ("429 Cannot read 'Plays the OBOE'", False),
        ("429 Cannot read 'Hi\\noboe'", False),
        ("429 Cannot read '\\u006fboe'", False),
    ],
)
def test_a_jobs_cause_outlives_a_removal_unless_it_could_quote_it(with_model, error, is_kept):
    memory = with_model(ScriptedModel([RuntimeError(error)]))
    (al := memory.scope("al")).thread("t").add("Hello")
    with pytest.warns(AfterwordWarning):
        memory.work()
    al.forget(al.remember("Plays the oboe"))
    (job,) = al.jobs()
    assert "RuntimeError: 429" in job.error and (error in job.error) == is_kept
    assert "boe" not in job.error.lower()


@pytest.mark.parametrize(
    "typed",
    [
        "cy@far.example di@far.example",
        "Cy <CY@far.example>, di@far.example,",
        '"Far, Cy" <cy@far.example>; Dí Ó <di@far.example>;',
    ],
)
def test_recipients_are_read_as_people_write_them(typed):
    assert review.addresses(typed) == ["cy@far.example", "di@far.example"]


def test_the_previewed_prompt_is_the_one_that_an_agent_then_sends(memory, al):
    al.instructions("tone").set("Be warm.")
    al.remember("The pizza place on Elm Street delivers")
    al.thread("earlier").add("I'm vegetarian.")
    model = ScriptedModel(["Hello!", "Done."])
    agent = create_agent(model, middleware=[MemoryMiddleware(al)], checkpointer=Checkpointer(al))
    agent.invoke(says("Hi there"), run("t"))
    shown = prompt.preview(al, "t", "Order me a pizza", None, for_agent=True)
    agent.invoke(says("Order me a pizza"), run("t"))
    sent = [one["content"] for one in formats.render(shown.turns, "openai")]
    assert sent == [one.text for one in model.calls[-1]]
    assert (shown.lines[0].section, shown.lines[0].words) == ("instructions", "Be warm.")


APPROVED = Decision(action="approve", round=0, before={})


@pytest.mark.parametrize(
    ("fields", "label", "delivery"),
    [
        ({"decision": APPROVED}, "approved, not sent yet", "has not sent"),
        ({"decision": APPROVED, "round": 1}, "changed since", "has not sent"),
        ({"decision": APPROVED, "status": "superseded"}, "overtaken", "has not sent"),
        ({"decision": Decision(action="reject", round=0)}, "rejected", "has not sent"),
        ({"status": "sent", "delivery": "done"}, "sent", "went to cy@far.example"),
        ({"status": "drafted", "delivery": "done"}, "saved as a draft, not sent", "was not sent"),
        ({"status": "failed", "delivery": "done"}, "failed", "went to cy@far.example"),
        ({"status": "uncertain", "delivery": "sending"}, "perhaps sent", "may have gone out"),
        ({"status": "rejected", "delivery": "sending"}, "rejected, but perhaps sent", "may have"),
    ],
)
def test_a_case_says_whether_its_reply_went(fields, label, delivery):
    draft = Draft(to=["cy@far.example"], body="Yes.")
    case = Case(id="c", sender="", subject="", received="", status="waiting", draft=draft)
    said = states.state(replace(case, **fields), states.Route(sends=True))
    assert said.label == label and delivery in said.delivery


@pytest.mark.parametrize("is_related", [True, False])
@pytest.mark.parametrize(
    "case", ["message", "thread", "erase", "dismiss", "episode", "correct", "instructions"]
)
def test_a_write_right_after_a_forms_check_is_not_overrun(
    client, memory, al, monkeypatch, case, is_related
):
    (message,) = al.thread("t").add("I'm vegetarian.")
    cases, rule = al.episodes("triage"), al.instructions("tone").learn("Call me Quokka.")
    cases.add("A digest", "ignore")
    below = memory.scope(*al.labels, "trips")
    fact = below.remember("Sails")

    def cite():
        al.remember("Eats no meat", sources=[message], pinned=True)

    def correct():
        cases.add("A digest", "notify")

    page, action, rival = {
        "message": (f"/forget?thread=t&id={message.id}", "forget", cite),
        "thread": ("/forget?thread=t", "forget", cite),
        "erase": ("/erase", "erase", lambda: below.edit(fact, pinned=True)),
        "dismiss": (
            f"/dismiss?id={al.profile()[0].id}",
            "dismiss",
            lambda: al.thread("u").add("I am vegetarian."),
        ),
        "episode": ("/episodes", "episode", correct),
        "correct": ("/episodes", "correct", correct),
        "instructions": ("/instructions", "instructions", lambda: al.forget(rule)),
    }[case]
    form = form_of(client.get(page), action)
    check, states = forms.require_same, []

    def check_and_be_overtaken(*given):
        check(*given)
        if not states:
            rival() if is_related else al.instructions("other").set("Be warm.")
            states.append(exported(al))

    monkeypatch.setattr(forms, "require_same", check_and_be_overtaken)
    typed = {"confirm": "al", "output": "respond", "text": "Call me Quokka.\nBe brief."}
    answer = client.post(f"/do/{action}", data=form | typed, follow_redirects=False)
    assert answer.is_error == (exported(al) == states[0]) == is_related


def test_a_notice_tells_of_the_other_facts_that_a_change_ends_or_brings_back(client, al):
    tesla = al.remember("Drives a Tesla", key="car", at=day(0))
    al.remember("Drives a Honda", key="car", at=day(1))
    form = form_of(client.get("/facts"), "remember")
    page = client.post("/do/remember", data=form | {"text": "Drives a Tesla"})
    assert said_by(page).endswith("is confirmed. 1 other fact no longer holds.")
    assert "said 1 Jan 2024, last on " in page.text
    form = form_of(client.get(f"/fact?id={tesla.id}"), "fact")
    page = client.post("/do/fact", data=form | {"action": "retire"})
    assert said_by(page) == "Retired. It can be restored."
    assert "Drives a Honda" in section(page, "Holds again")


@pytest.mark.parametrize(
    ("old", "typed", "is_change"),
    [
        ("To the\npharmacy\n", "To the\r\npharmacy\r\n", False),
        ({"to": "nurse", "urgent": 1}, '{"urgent": 1, "to": "nurse"}', False),
        ({"urgent": 1}, '{"urgent": true}', True),
    ],
)
def test_a_correction_counts_only_if_it_changes_the_output(client, al, old, typed, is_change):
    al.episodes("triage").add("A refill", old)
    form = form_of(client.get("/episodes"), "correct")
    page = client.post("/do/correct", data=form | {"output": typed})
    assert said_by(page).startswith("Corrected." if is_change else "Nothing was changed.")


def test_saving_a_fact_as_it_is_corrects_nothing(client, al):
    fact = al.remember("Packs:\r\n- boots\n")
    form = form_of(client.get(f"/fact?id={fact.id}"), "edit")
    page = client.post("/do/edit", data=form | {"text": "Packs:\r\n- boots\r\n"})
    assert said_by(page) == "Nothing was changed."


def test_the_pages_say_when_recall_went_by_words_alone(client, tmp_path):
    pages = ("/recall?q=wombat", "/prompt?q=wombat")
    assert not [one for one in pages if "words alone" in client.get(one).text]
    with Memory(tmp_path / "dark.db", encoder=tmp_path / "missing") as dark:
        secret, _ = access.issue(dark.scope(), "read", "", None)
        headers = {"Authorization": f"Bearer {secret}"}
        with (
            TestClient(create_app(dark), "http://localhost", headers=headers) as other,
            pytest.warns(AfterwordWarning),
        ):
            dark.scope().remember("Owns a wombat")
            shown = [other.get(one).text for one in pages]
    assert all("words alone" in one and "Owns a wombat" in one for one in shown)
    assert "Its words match" in shown[0] and "Its meaning" not in shown[0]


def test_what_is_withheld_is_listed_and_restored(client, al):
    al.thread("t").withhold(al.thread("t").add("I keep <b>bees</b>."))
    al.thread("diary", private=True).add("Dear diary")
    page = client.get("/withheld?scope=acme/al")
    assert "I keep &lt;b&gt;bees" in page.text and "diary" in page.text and "/forget?" in page.text
    for _ in range(2):
        page = client.post("/do/release?scope=acme/al", data=form_of(page, "release"))
    assert not al.withheld() and not any(one.private for one in al.threads())
