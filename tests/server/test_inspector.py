"""The inspector in Chromium. All tests share one browser and one server, and each has its scope."""

import re
import runpy
import secrets
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email import message_from_bytes
from email.policy import default
from itertools import pairwise

import pytest
from browser import FLAGS, PHONE, enter, follow, look, press, refuses, region, row, says, second_tab
from graphs import calling
from helpers import ROOT, learn, noting, proposing, texts, user
from mailroom import BERLIN, booking, mail, scripted_model, take
from playwright.sync_api import expect, sync_playwright
from servers import program, serving
from typer.testing import CliRunner

from afterword import AfterwordWarning, Memory
from afterword.api import access
from afterword.cli import app
from afterword.mail.assistant import Assistant, open_memory
from afterword.mail.config import Config
from afterword.mail.files import RawEmail
from afterword.testing import ScriptedModel

pytestmark = pytest.mark.slow

MARKUP = '</textarea>"><img src=x onerror="document.title=1"><script>1</script><b>bold</b>'


@dataclass
class Site:
    url: str
    location: str
    memory: Memory
    browser: object
    owners_link: str


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    location, chromium = str(tmp_path_factory.mktemp("site") / "m.db"), program("chromium")
    with (
        Memory(location) as memory,
        serving(location) as (url, process),
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield Site(url, location, memory, browser, process.stdout.readline().split()[-1])


@pytest.fixture
def page(site):
    complaints = []
    with site.browser.new_context(base_url=site.url, viewport=PHONE) as context:
        context.set_default_timeout(20_000)
        context.on("console", lambda message: complaints.append(message.text))
        yield context.new_page()
    # The browser also mentions each page that has the status of a refusal.
    assert [one for one in complaints if "a status of 4" not in one] == []


@pytest.fixture
def me(site, page):
    """A new scope, which the browser is signed in to."""
    scope = site.memory.scope(f"user-{secrets.token_hex(3)}", timezone="Europe/Berlin")
    code, _ = access.issue(scope, "erase", "", access.LINK_LIFETIME, is_link=True)
    page.goto(f"/login?code={code}")
    return scope


@pytest.fixture
def mailroom(site, me, tmp_path):
    """Makes an assistant for the scope, whose model drafts by the given steps."""
    opened = []

    def make(*steps):
        model = scripted_model(*steps)
        opened.append(open_memory(site.location, model))
        drafts = tmp_path / "drafts"
        config = Config(address="al@acme.example", scope=me.labels, zone=BERLIN, drafts_path=drafts)
        return Assistant(config, opened[-1], model, pytest.fail)

    yield make
    for memory in opened:
        memory.close()


def learned_by(site, model, scope, *said):
    with Memory(site.location, model=model, worker=False, summary_model=False) as learner:
        return learn(learner.scope(*scope.labels), *said)


def test_the_owner_sees_and_corrects_what_is_remembered(site, page):
    runpy.run_path(ROOT / "examples" / "inspector_data.py")["fill"](site.memory)
    al = site.memory.scope("acme", "al")
    page.goto("/facts")
    expect(page.get_by_label("Token")).to_be_focused()
    look(page, "login")
    page.goto(site.owners_link)
    look(page, "root")
    follow(page, "acme", "al")
    expect(region(page, "What it knows")).to_contain_text("I'm vegetarian")
    look(page, "overview")

    # By keyboard alone: past the navigation, to the question.
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("Which heating device does Al have?\n")
    expect(page.get_by_text("Its words match the question").first).to_be_visible()
    look(page, "recall")

    follow(page, "Facts")
    look(page, "facts")
    follow(page, "Has a Hearth T3 thermostat in the hallway")
    page.get_by_label("Text").fill("Has a Hearth T4 thermostat")
    press(page, "Save")
    assert "Has a Hearth T4 thermostat" in texts(al.facts())
    look(page, "fact")
    press(page, "Undo version 2")
    expect(page.get_by_role("heading", level=1)).to_contain_text("T3")

    follow(page, "user in support-17")
    look(page, "thread")
    enter(page, "If the user said next", "Order me a pizza")
    for part, words in (("Pinned facts", "peanuts"), ("Profile", "vegetarian")):
        expect(row(region(page, "Prompt"), part)).to_contain_text(words)
    counts = region(page, "Tokens").locator("td:last-child").all_inner_texts()
    expect(region(page, "Tokens")).to_contain_text(f"{sum(map(int, counts))} tokens, of a budget")
    look(page, "prompt")

    follow(page, "Profile")
    look(page, "profile")
    row(page, "vegetarian").get_by_role("link", name="Take it out").click()
    look(page, "dismiss")
    press(page, "Take it out")
    says(page, "Took 1 statement out")
    follow(page, "Proposals")
    look(page, "proposals")
    press(page, "Approve")
    press(page, "Approve")
    assert "Prefers calls to email" in texts(al.facts())
    follow(page, "Instructions")
    press(page, "Compare")
    expect(page.get_by_role("group", name="Comparison").locator("ins")).to_have_count(2)
    look(page, "instructions")
    press(page, "Roll back to 1")
    says(page, "Rolled back as version 5: 2 rules removed.")
    assert al.instructions("tone").text == "Never promise a refund.\nBe warm."


def test_the_first_screen_settles_undoes_and_leads_to_what_waits_below(site, page, me):
    learned_by(site, noting(), me, "I rent a flat", "We bought a house")
    inner = site.memory.scope(*me.labels, "team", "bo")
    inner.remember("Sails", proposed=True)
    page.reload()
    look(page, "linked")
    press(page, "Replace the older", region(page, "Needs you"))
    says(page, "The newer fact has replaced the older.")
    assert texts(me.facts()) == ["We bought a house"]
    expect(row(region(page, "Learned lately"), "bought")).to_contain_text("from t")
    press(page, "Undo: We bought a house")
    assert texts(me.facts()) == ["I rent a flat"]
    follow(page, "1 proposal")
    press(page, "Approve")
    assert "Sails" in texts(inner.facts())

    page.goto(f"/facts?scope={me.path}/team")
    follow(page, "bo")
    expect(row(page, "Sails")).to_be_visible()
    page.goto(f"/?scope={me.path}/team/ob")
    refuses(page, f"Did you mean '{me.path}/team/bo'?")


def test_a_stale_tab_gets_a_conflict_and_keeps_what_was_typed(page, me):
    fact, proposal = me.remember("Lives in Bonn"), me.remember("Sails", proposed=True)
    page.goto(f"/fact?id={fact.id}")
    stale = second_tab(page)
    for tab, text in ((page, "Lives in Berlin"), (stale, "Lives in Bern")):
        tab.get_by_label("Text").fill(text)
        press(tab, "Save")
    refuses(stale, "has changed since")
    expect(stale.get_by_role("alert")).to_be_focused()
    expect(stale.get_by_role("heading", level=1)).to_have_text("Lives in Berlin")
    expect(stale.get_by_label("Text")).to_have_value("Lives in Bern")
    look(stale, "conflict")
    assert me.fact(fact.id).text == "Lives in Berlin"
    press(stale, "Save")
    assert me.fact(fact.id).text == "Lives in Bern"

    me.forget(fact)
    page.get_by_label("Text").fill("A long correction")
    press(page, "Save")
    expect(page.get_by_label("as you typed it")).to_have_value("A long correction")

    for tab in (page, stale):
        tab.goto("/proposals")
    press(page, "Approve")
    press(stale, "Turn down")
    refuses(stale, "has changed since")
    assert me.fact(proposal.id).status == "current"

    me.instructions("tone").set("Be warm.")
    for tab, text in ((page, "Be brief."), (stale, "Be formal.")):
        tab.goto("/instructions")
        tab.get_by_text("Edit this scope").press("Enter")
        tab.get_by_label("Rules, one a line").fill(text)
    press(page, "Save")
    press(stale, "Save")
    refuses(stale, "has changed since")
    expect(stale.get_by_label("Rules, one a line")).to_have_value("Be formal.")
    assert me.instructions("tone").text == "Be brief."


def test_notices_say_what_really_happened(page, me):
    tone = me.instructions("tone")
    tone.set("Never promise a refund.")
    tone.learn("Promise a refund.", review=True)
    follow(page, "Instructions")
    press(page, "Lock: Never promise a refund.")
    follow(page, "Proposals")
    press(page, "Approve")
    says(page, "Not applied: it contradicts a locked rule.")
    page.reload()
    expect(page.get_by_role("status")).to_have_count(0)
    follow(page, "Instructions")
    press(page, "Roll back to 1")
    says(page, "Nothing changed")
    press(page, "Unlock: Never promise a refund.")
    assert [one.locked for one in tone.rules()] == [False]

    fact = me.remember("Drinks tea")
    me.edit(fact, "Drinks green tea"), me.edit(fact, "Drinks black tea")
    page.goto(f"/fact?id={fact.id}")
    press(page, "Undo version 2")
    says(page, "but the fact is as it was")
    press(page, "Undo version 1")
    says(page, "so it is retired")
    press(page, "Restore")
    says(page, "Restored.")
    press(page, "Save")
    says(page, "Nothing was changed.")
    assert texts(me.facts()) == ["Drinks black tea"]


def test_dates_can_be_given_and_are_kept_and_an_error_returns_to_the_form(page, me):
    follow(page, "Facts")
    page.get_by_text("Give it dates").press("Enter")
    page.get_by_label("First day").fill("2040-03-12")
    page.get_by_label("Last day").fill("2040-03-10")
    enter(page, "New fact", "In Rome")
    refuses(page, "would end before it begins")
    expect(page.get_by_label("New fact")).to_have_value("In Rome")
    look(page, "refused")
    enter(page, "First day", "2040-03-10")
    says(page, "from 10 Mar 2040 through 10 Mar 2040")
    assert me.facts(at="2040-03-10T23:30") and not me.facts(at="2040-03-11")

    week = me.remember("No meetings this week")
    page.goto(f"/fact?id={week.id}")
    page.get_by_label("Text").fill("No meetings")
    press(page, "Save")
    assert me.fact(week.id).valid_until == week.valid_until is not None


def test_the_timeline_draws_each_home_for_its_own_time(page, me):
    for year, city in enumerate(("Paris", "Rome", "Oslo", "Paris", "Kyiv"), 2015):
        last = me.remember(f"Lives in {city}", key="home", at=f"{year}-01-01")
    me.retire(last)
    follow(page, "Facts")
    look(page, "timeline")
    edges = "all => all.map(one => one.getBoundingClientRect()).map(one => [one.left, one.right])"
    drawn = sorted(
        (*bar, city)
        for city in ("Paris", "Rome", "Oslo", "Kyiv")
        for bar in row(page, city).locator("rect.period").evaluate_all(edges)
    )
    assert [city for *_, city in drawn] == ["Paris", "Paris", "Rome", "Oslo", "Paris"]
    assert all(abs(one[1] - next[0]) < 0.1 for one, next in pairwise(drawn))
    expect(row(page, "Paris")).to_contain_text("through 31 Dec 2015, and from 1 Jan 2018")


def test_a_removal_is_shown_first_and_counted_after(site, page, me):
    (said,) = me.thread("t").add("I keep bees and hens")
    me.remember("Keeps bees", sources=[said], pinned=True)
    me.edit(me.remember("Keeps ducks", sources=[said]), "Keeps hens")
    follow(page, "Threads", "t", "Forget message 1")
    expect(row(region(page, "What goes"), "Keeps bees")).to_contain_text("pinned")
    expect(row(region(page, "What goes"), "Keeps hens")).to_contain_text("corrected")
    look(page, "forget")
    me.remember("Keeps animals", sources=[said])
    press(page, "Forget for good")
    refuses(page, "What would be forgotten has changed")
    press(page, "Forget for good")
    says(page, "Forgot 1 message and 3 facts for good. Of the facts: 1 pinned and 1 corrected.")
    follow(page, "Threads", "t", "Delete this thread")
    press(page, "Forget for good")
    assert not me.threads()

    inner = site.memory.scope(*me.labels, "bo")
    inner.remember("Is allergic to nuts", pinned=True)
    follow(page, "Overview", "bo")
    stale = second_tab(page)
    follow(stale, "Facts")
    follow(page, "Erase this scope")
    expect(row(page, "nuts")).to_contain_text("pinned")
    look(page, "erase")
    enter(page, "Type “bo” to go ahead", "ob")
    refuses(page, "Nothing was erased")
    enter(page, "Type “bo” to go ahead", "bo")
    says(page, "Erased 1 fact for good. Of the facts: 1 pinned.")
    enter(stale, "New fact", "Is back")
    refuses(stale, "it was erased")
    assert not site.memory.scopes(*inner.labels)


def test_lists_are_searched_filtered_and_paged_both_ways(site, page, me):
    me.remember_many([f"Fact {number}" for number in range(60)])
    me.remember("Was at the Café Zoë", at="2020-01-01", valid_until="2020-02-01")
    me.thread("old").add([user(f"Line {number}.", id=str(number)) for number in range(120)])
    me.thread("new").add(user("Hi", at=datetime(2020, 1, 1, tzinfo=UTC)))
    me.episodes("triage").add("A digest", "notify"), me.episodes("triage").add("A bill", "respond")
    site.memory.scope(*me.labels, "team", "needle").remember("Here")
    page.reload()
    assert region(page, "Latest threads").get_by_role("link").all_inner_texts() == ["old", "new"]
    enter(page, "Search scopes", "needle")
    look(page, "scopes")
    follow(page, "team / needle", me.labels[0], "Facts", "Next")
    expect(row(page, "Café")).to_be_visible()
    follow(page, "Previous", "Expired")
    enter(page, "Search facts", "cafe zoe")
    expect(page.get_by_role("list", name="Facts").get_by_role("link")).to_have_count(1)

    follow(page, "Threads", "old")
    enter(page, "Search this thread", "Line 100.")
    follow(page, "in its place")
    expect(page.locator("[aria-current=true]#found")).to_contain_text("Line 100.")
    expect(row(page, "Line 99.")).to_be_visible()
    follow(page, "Earlier messages")
    expect(page.get_by_role("listitem").last).to_contain_text("Line 96.")
    follow(page, "Later messages")
    expect(page.get_by_role("listitem").first).to_contain_text("Line 97.")

    follow(page, "Episodes")
    enter(page, "Search episodes", "digest")
    stale = second_tab(page)
    for tab, output in ((page, "ignore"), (stale, "respond")):
        tab.get_by_text("Correct it").press("Enter")
        tab.get_by_label("The right output").fill(output)
        press(tab, "Save the correction")
    look(page, "episodes")
    refuses(stale, "The episode has changed")
    expect(stale.get_by_label("as you typed it")).to_have_value("respond")
    assert me.episodes("triage").similar("A digest")[0].output == "ignore"


def test_a_job_keeps_its_cause_and_says_what_it_needs(site, page, me):
    model = ScriptedModel([RuntimeError("429 Too many requests")])
    with Memory(site.location, model=model, worker=False, summary_model=False) as failing:
        (scope := failing.scope(*me.labels)).thread("new").add("Hello")
        with pytest.warns(AfterwordWarning):
            failing.work(scope=scope)
    me.forget(me.remember("Plays the oboe"))
    page.reload()
    follow(page, "1 failed job")
    press(page, "Retry")
    says(page, "This server has no chat model")
    expect(row(page, "Learn")).to_contain_text("429 Too many requests")
    look(page, "jobs")
    follow(page, "Overview", "1 failed job")


def test_a_sign_in_link_names_the_port_of_the_server(site, page):
    link = (
        CliRunner()
        .invoke(app, ["token", "link", "--scope", "/", "--db", site.location])
        .stdout.strip()
    )
    assert link.startswith(f"{site.url}/login")
    page.goto(link)
    expect(page.get_by_role("heading", level=1)).to_have_text("All scopes")


def test_a_mail_decision_is_told_in_words_can_be_undone_and_leads_on(page, mailroom, tmp_path):
    assistant = mailroom(calling("write_reply", body="Yes, gladly."), booking())
    first = take(assistant, "Lunch", "Lunch soon?", days_old=3, Cc="di@far.example")
    second = take(assistant, "Rollout", "Can we meet next week?", sender="ed@far.example")
    assistant.services.cases.update(first.id, is_urgent=True)
    stored = assistant.services.cases.get
    page.reload()
    follow(page, "2 emails", "Lunch")
    expect(page.locator("h1 + .meta")).to_contain_text(f"{first.date.astimezone(BERLIN):%-d %b}")
    expect(region(page, "The conversation")).to_contain_text("Cc: di@far.example")

    page.get_by_label("Text").fill("Yes, on Friday.")
    page.get_by_label("To", exact=True).fill('"Far, Cy" <Cy@far.example>; fi@far.example')
    page.get_by_label("To do otherwise").fill("Sign off with Cheers")
    enter(page, "Why, for next time (optional)", "Friends matter")
    says(page, "Nothing is decided")
    assert stored(first.id).decision is None
    assert stored(first.id).draft.to == ["cy@far.example", "fi@far.example"]
    expect(page.get_by_label("Why, for next time")).to_have_value("Friends matter")
    look(page, "case")

    press(page, "Reject")
    says(page, "Your reason is about the sorting")
    page.get_by_label("Why, for next time").fill("")
    stale = second_tab(page)
    press(page, "Reject")
    says(page, "Rejected. The assistant will not send it.")
    expect(page.get_by_role("heading", name="Rollout")).to_be_focused()
    look(page, "next-case")
    stale.get_by_label("Text").fill("Typed too late")
    press(stale, "Approve")
    refuses(stale, "has been decided on")
    expect(stale.get_by_label("The reply, as you typed it")).to_have_value("Typed too late")
    press(page, "Undo the decision on Lunch")
    expect(page.get_by_label("To do otherwise")).to_have_value("Sign off with Cheers")
    assert assistant.advance(first.id) is None

    page.get_by_label("Cc").fill("nobody")
    press(page, "Approve")
    refuses(page, "'nobody' is no email address")
    page.get_by_label("Cc").fill("")
    press(page, "Approve")
    says(page, f"Approved. It is not sent, but saved in the folder {tmp_path / 'drafts'}")
    assert assistant.advance(first.id).status == "drafted"
    assistant.learn()
    press(page, "Undo the decision on Lunch")
    refuses(page, "cannot be taken back")

    page.get_by_label("Text").fill("My own words.")
    page.get_by_label("Or say what to write").fill("Offer the afternoon")
    press(page, "Draft again")
    assert stored(second.id).draft.body == "My own words."
    expect(row(page, "Rollout")).to_contain_text("to be drafted again")
    expect(row(page, "Lunch")).to_contain_text("saved as a draft, not sent")
    look(page, "mail")
    follow(page, "Lunch")
    expect(region(page, "Where it stands")).to_contain_text("The reply was not sent.")
    for words in ("Sort mail like this as “respond”", "Sign off with Cheers."):
        expect(region(page, "What was learned")).to_contain_text(words)
    look(page, "case-done")
    (draft,) = (tmp_path / "drafts").iterdir()
    assert "Yes, on Friday." in draft.read_text()


def test_a_case_shows_its_conversation_its_question_and_a_doubtful_send(page, mailroom):
    assistant = mailroom(
        calling("write_reply", body="Noted."), calling("ask_owner", question="Which day suits you?")
    )
    take(assistant, "Visit", "I am in town in May.", Message_ID="<one@far.example>")
    body = "Which day?\n\nOn Monday, Di wrote:\n> Bring the maps."
    reply = message_from_bytes(
        mail("Re: Visit", body, In_Reply_To="<one@far.example>"), policy=default
    )
    reply.add_attachment(b"%PDF", "application", "pdf", filename="route.pdf")
    case = assistant.take(RawEmail("test", reply.as_bytes()))
    page.goto("/mail")
    expect(row(page, "overtaken")).to_contain_text("Visit")
    follow(page, "Re: Visit")
    for words in ("I am in town in May.", "Attached: route.pdf", "Bring the maps."):
        expect(region(page, "The conversation")).to_contain_text(words)
    expect(region(page, "Where it stands").get_by_text("Which day suits you?")).to_be_in_viewport()
    look(page, "question")
    press(page, "Should be ignore")
    says(page, "Re-sorted as “ignore”. The draft is dropped")
    press(page, "Undo the decision on Re: Visit")

    doubtful = {"status": "uncertain", "delivery": "sending", "question": None}
    assistant.services.cases.change(case.id, lambda one: replace(one, **doubtful))
    page.reload()
    press(page, "It arrived")
    press(page, "Undo the decision on Re: Visit")
    assert assistant.services.cases.get(case.id).delivery == "sending"
    press(page, "Reject")
    assert assistant.advance(case.id).status == "rejected"
    follow(page, "Re: Visit")
    expect(region(page, "Where it stands")).to_contain_text("The reply may have been saved")
    look(page, "doubtful")


def test_markup_stays_text(site, page, me, mailroom):
    (message,) = me.thread(MARKUP).add({"role": "user", "content": MARKUP, "name": MARKUP})
    fact = me.remember(
        MARKUP, key=MARKUP, metadata={MARKUP: MARKUP}, sources=[message], by=MARKUP, pinned=True
    )
    me.remember(f"{MARKUP} too", proposed=True)
    me.episodes(MARKUP).add(MARKUP, MARKUP)
    me.instructions(MARKUP).learn(MARKUP)
    site.memory.scope(*me.labels, MARKUP).remember("Here")
    learned_by(site, ScriptedModel([proposing((MARKUP, MARKUP))]), me, "Hi")
    take(mailroom(calling("write_reply", body=MARKUP)), MARKUP, MARKUP)

    def is_inert():
        expect(page.locator("main")).to_contain_text("<b>bold</b>")
        return page.locator("main :is(img, script, b)").count() == 0 and page.title() != "1"

    for path in [
        "/",
        "/scopes",
        "/facts",
        "/threads",
        "/episodes",
        "/instructions",
        "/proposals",
        "/mail",
    ]:
        page.goto(path)
        assert is_inert(), path
        if path in ("/facts", "/threads", "/mail"):
            follow(page, MARKUP)
            assert is_inert(), path
    page.get_by_label("Cc").fill(MARKUP)
    press(page, "Approve")
    refuses(page, re.compile("no email address"))
    assert is_inert()
    for path in ("/erase", f"/forget?id={fact.id}"):
        page.goto(path)
        assert is_inert(), path
    follow(page, "Recall")
    enter(page, "Question", MARKUP)
    assert is_inert()
    follow(page, "What the model would get for this")
    assert is_inert()


def test_a_form_that_is_sent_again_keeps_the_other_tabs_change_to_another_field(page, me):
    fact = me.remember("Likes jazz")
    page.goto(f"/fact?id={fact.id}")
    other = second_tab(page)
    other.get_by_label("Put it in every prompt").check()
    other.get_by_label("Last day").fill("2999-03-01")
    press(other, "Save")
    page.get_by_label("Text").fill("Likes bebop")
    page.get_by_label("From (optional)").fill("09:00")
    press(page, "Save")
    refuses(page, "has changed")
    press(page, "Save")
    refuses(page, "has a time and no day")
    page.get_by_label("From (optional)").fill("")
    press(page, "Save")
    now = me.fact(fact.id)
    assert (now.text, now.pinned, now.valid_until.year) == ("Likes bebop", True, 2999)
