"""Nothing typed is dropped, each page shows the present state, and each leads where it should."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from graphs import calling
from mailroom import scripted_model, take
from pages import form_of, said_by, section, signed_in
from starlette.testclient import TestClient

from afterword import InvalidInputError, Memory
from afterword.api import access
from afterword.mail.assistant import Assistant, open_memory
from afterword.mail.config import Config
from afterword.mail.digest import digest
from afterword.server.app import create_app
from afterword.testing import FakeEncoder, ScriptedModel

PAGES = "/ /scopes /profile /facts /threads /withheld /episodes /instructions /proposals /jobs"


@pytest.fixture
def client(memory, al):
    with signed_in(memory, al) as opened:
        yield opened


@pytest.fixture
def assistant(location, al, tmp_path):
    model = scripted_model(*[calling("write_reply", body="Yes, gladly.")] * 2)
    config = Config(address="al@acme.example", scope=al.labels, drafts_path=tmp_path / "drafts")
    with open_memory(location, model, encoder=FakeEncoder()) as opened:
        yield Assistant(config, opened, model, pytest.fail)


def send(client, page, form, /, **fields):
    return client.post(f"/do/{form}", data=form_of(client.get(page), form) | fields)


def decide(client, case, action, **typed):
    draft = {"to": "cy@far.example", "body": "Yes, gladly."}
    return send(client, f"/mail/case?id={case.id}", "mail", action=action, **draft, **typed)


def learned(client, case):
    return section(client.get(f"/mail/case?id={case.id}"), "What was learned")


@pytest.mark.parametrize("action", ["approve", "reject", "triage ignore"])
def test_an_answer_beside_another_button_holds_the_decision_up(client, assistant, action):
    case = take(assistant)
    page = decide(client, case, action, answer="Say no")
    assert "Your answer is not in the draft" in said_by(page) and 'value="Say no"' in page.text
    assert assistant.services.cases.get(case.id).decision is None


@pytest.mark.parametrize("action", ["approve", "reject", "triage ignore"])
@pytest.mark.parametrize("field", ["why", "comment"])
def test_a_note_goes_with_its_own_buttons_and_holds_up_the_others(client, assistant, action, field):
    page = decide(client, case := take(assistant), action, **{field: "Keep it short"})
    decision = assistant.services.cases.get(case.id).decision
    if (field == "why") == action.startswith("triage"):
        assert decision.comment == "Keep it short"
    else:
        assert decision is None and 'value="Keep it short"' in page.text
        assert "Nothing is decided yet" in said_by(page)


def test_a_place_with_no_time_is_refused_and_stays_in_its_field(client, assistant):
    page = decide(client, take(assistant), "save", place="Room 9")
    assert page.status_code == 400 and 'value="Room 9"' in page.text


def test_a_rejection_keeps_the_whole_draft_for_its_undo(client, assistant):
    decide(client, case := take(assistant), "reject", cc="di@far.example")
    assert assistant.services.cases.get(case.id).draft.cc == ["di@far.example"]


def test_a_rejected_case_is_among_the_decided_and_can_be_drafted_again(client, assistant):
    decide(client, case := take(assistant, "Lunch"), "reject")
    assert assistant.advance(case.id).status == "rejected"
    assert "Lunch" in client.get("/mail?show=decided").text
    assert '"triage respond">Draft again' in client.get(f"/mail/case?id={case.id}").text
    assert said_by(decide(client, case, "triage respond")).startswith("A new draft is written")
    assert assistant.advance(case.id).status == "waiting"


def test_what_a_case_taught_shows_whether_it_still_holds(client, al, assistant):
    case = take(assistant)
    decide(client, case, "triage ignore", why="Never show me these")
    assistant.advance(case.id), assistant.learn()
    assert learned(client, case).count("in force") == 2 and "no longer" not in learned(client, case)
    al.instructions("triage").rollback(0)
    decide(client, case, "triage notify", why="No meetings before 10")
    assistant.advance(case.id)
    assert "“ignore”. no longer in force" in (shown := learned(client, case))
    assert "“notify”. in force" in shown and "example.) no longer in force" in shown
    assert "before 10 current A limit on your time" in shown
    al.retire(al.facts()[0])
    assert "before 10 retired" in learned(client, case)
    assert "no longer in force" in client.get("/instructions?name=triage").text
    lines = digest(assistant.services, datetime.now(UTC) - timedelta(days=1)).learned
    assert [one.split()[1] for one in lines if one.startswith("Triage")] == ["notify"]
    assert ["no longer in force" in one for one in lines if "Never show" in one] == [True]


def test_a_triage_episode_is_corrected_to_one_of_its_labels(client, al, assistant):
    decide(client, case := take(assistant), "triage ignore")
    assistant.advance(case.id)
    options = re.findall(r"<option[^>]*>(\w+)</option>", client.get("/episodes").text)
    assert options == ["ignore", "notify", "respond"]
    assert send(client, "/episodes", "correct", output="Answer it").status_code == 400
    send(client, "/episodes", "correct", output="Respond")
    assert al.episodes("triage").all()[-1].output == "respond"
    assert "“ignore”. no longer in force" in learned(client, case)


def test_any_sets_label_is_spelt_as_the_set_spells_it(client, al):
    al.episodes("queue").add("My bill", "billing"), al.episodes("queue").add("A refund", "sales")
    send(client, "/episodes", "correct", output="Billing")
    assert al.episodes("queue").all()[-1].output == "billing"


def test_a_dry_run_and_its_notice_name_the_fact_that_holds_again(client, al):
    homes = [al.remember(f"Lives in {city}", key="home") for city in ("Bonn", "Graz", "Oslo")]
    assert not section(client.get(f"/forget?id={homes[1].id}"), "Holds again")
    for page in (f"/fact?id={homes[2].id}", asked := f"/forget?id={homes[2].id}"):
        assert section(client.get(page), "Holds again").endswith("again: Lives in Graz")
    assert section(send(client, asked, "forget"), "Holds again").endswith("again: Lives in Graz")


def test_they_name_the_episode_that_holds_again(client, al):
    al.episodes("queue").add("My bill", "sales")
    right = al.episodes("queue").add("My bill", "billing")
    for page in (
        client.get(f"/forget?name=queue&id={right.id}"),
        send(client, "/episodes", "episode"),
    ):
        assert "sales, for: My bill" in section(page, "Holds again")


@pytest.mark.parametrize("way", ["message", "thread", "entry"])
def test_they_name_the_statement_that_holds_again(real_memory, real, way):
    real.thread("old").add({"role": "user", "content": "I live in Leeds.", "at": "2024-01-01"})
    (move,) = real.thread("new").add("I moved to Porto last month.")
    page, form = {
        "message": (f"/forget?thread=new&id={move.id}", "forget"),
        "thread": ("/forget?thread=new", "forget"),
        "entry": (f"/dismiss?id={real.profile()[0].id}", "dismiss"),
    }[way]
    with signed_in(real_memory, real) as client:
        for shown in (client.get(page), send(client, page, form)):
            assert "I live in Leeds." in section(shown, "Holds again")


def test_an_edit_beside_a_locked_rule_keeps_its_place_and_cannot_deny_it(client, al):
    (tone := al.instructions("tone")).set("Be warm.\nNever give discounts.\nBe brief.")
    tone.lock("Never give discounts.")
    send(client, "/instructions", "instructions", text="Be kind.\nBe brief.")
    assert (kept := tone.text) == "Be kind.\nNever give discounts.\nBe brief."
    page = send(client, "/instructions", "instructions", text="Be kind.\nGive discounts.")
    assert page.status_code == 400 and "Give discounts.</textarea>" in page.text
    assert tone.text == kept


def test_an_inherited_rule_is_inherited_again_once_it_is_unlocked(memory, al):
    (above := memory.scope("acme").instructions("tone")).set("Be warm.")
    (tone := al.instructions("tone")).lock("Be warm.")
    tone.unlock("Be warm.")
    above.set("Be formal.")
    assert tone.text == "Be formal."


def test_the_second_held_change_to_a_rule_is_outdated_by_the_first(client, with_model):
    edits = [
        {"edits": [{"action": "change", "rule": 1, "text": f"Reply in {x}."}]}
        for x in ("French", "Dutch")
    ]
    tone = with_model(ScriptedModel(edits)).scope("acme", "al").instructions("tone")
    tone.set("Reply in English.")
    _, second = (tone.learn(f"Reply in {one}", review=True) for one in ("French", "Dutch"))
    page = send(client, "/proposals", "version", action="approve")
    assert "1 other held change is outdated" in said_by(page) and "Dutch" not in page.text
    with pytest.raises(InvalidInputError, match="it is outdated"):
        tone.approve(second.version)
    assert tone.text == "Reply in French."


@pytest.mark.parametrize("form", ["fact", "version", "forget", "mail"])
def test_a_form_that_is_sent_twice_leads_on_from_any_server(client, memory, al, assistant, form):
    fact, case = al.remember("Sails", proposed=True), take(assistant)
    al.instructions("tone").learn("Be brief.", review=True)
    page = {"forget": f"/forget?id={fact.id}", "mail": f"/mail/case?id={case.id}"}.get(form, "/")
    fields = form_of(client.get(page), form) | {"action": "approve", "to": "cy@far.example"}
    assert client.post(f"/do/{form}", data=fields | {"body": "Yes."}).is_success
    with TestClient(create_app(memory), "http://localhost", headers=client.headers) as other:
        again = other.post(f"/do/{form}", data=fields | {"body": "Yes."})
        assert again.is_success and said_by(again).startswith(("That is done", "That is no longer"))
        assert other.post(f"/do/{form}", data=fields | {"body": "No."}).is_error


def test_forgetting_a_message_keeps_the_place_and_its_old_page_leads_to_a_list(client, al):
    said = al.thread("t").add([f"Note {number}." for number in range(120)])
    page = send(client, asked := f"/forget?thread=t&id={said[20].id}", "forget")
    assert "Note 19." in page.text and "Note 21." in page.text and "Note 119." not in page.text
    assert (back := client.get(asked)).url.path == "/threads" and "no longer" in said_by(back)


def test_a_question_at_the_root_leads_to_the_scopes_below(memory, al):
    al.remember("Owns a wombat")
    with signed_in(memory, memory.scope()) as client:
        page = client.get("/recall?q=wombat")
        link = re.search(r'href="(/recall\?scope=acme/al[^"]*)"', page.text)[1]
        assert "Owns a wombat" in client.get(link.replace("&amp;", "&")).text


@pytest.fixture
def days_later(monkeypatch):
    def advance(days):
        class Clock(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.now(UTC) + timedelta(days=days)

        monkeypatch.setattr(access, "datetime", Clock)

    return advance


def test_a_link_works_once_within_a_day_and_its_sign_in_for_thirty(memory, al, days_later):
    first, second = (
        access.issue(al, "read", "", access.LINK_LIFETIME, is_link=True)[0] for _ in range(2)
    )
    app = create_app(memory)
    browser, stranger = (TestClient(app, "http://localhost") for _ in range(2))
    assert [browser.get(f"/login?code={first}").url.path for _ in range(2)] == ["/", "/"]
    assert stranger.get(f"/login?code={first}").status_code == 401
    days_later(1.1)
    assert stranger.get(f"/login?code={second}").status_code == 401
    days_later(29.9)
    assert browser.get("/facts").url.path == "/facts"
    days_later(30.1)
    assert browser.get("/facts").url.path == "/login"


def test_every_page_shows_on_each_database_with_no_encoder(location):
    with Memory(location, encoder=False) as memory:
        al = memory.scope("al")
        fact, (said,) = al.remember("Owns a wombat"), al.thread("t").add("I feed my wombat daily.")
        al.episodes("queue").add("A wombat", "pets"), al.instructions("tone").set("Be warm.")
        with signed_in(memory, al) as client:
            assert [one for one in PAGES.split() if not client.get(one).is_success] == []
            pages = ("/recall?q=wombat", "/prompt?q=Is my wombat fed?", f"/fact?id={fact.id}")
            for page in (*pages, "/thread?name=t", f"/forget?thread=t&id={said.id}", "/episodes"):
                assert "wombat" in client.get(page).text.replace("q=wombat", "")
            assert said_by(send(client, "/facts", "remember", text="Sails")) == "Remembered."
