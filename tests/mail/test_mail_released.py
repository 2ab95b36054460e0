"""Mail that release 0.1 handled. That release wrote `released/format-1.db.xz` from `inbox.mbox`."""

import lzma
import mailbox
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from mailroom import decide, mail, prompts, scripted_model, take

from afterword import Memory
from afterword.mail import upgrading

FOLDER = Path(__file__).with_name("released")


@pytest.fixture
def upgraded(make_assistant, tmp_path):
    (tmp_path / "m.db").write_bytes(lzma.decompress((FOLDER / "format-1.db.xz").read_bytes()))
    assistant = make_assistant(scripted_model())
    shutil.copy(FOLDER / "inbox.mbox", tmp_path / "inbox")
    return assistant, {one.subject: one for one in assistant.services.cases.all()}


def test_nothing_is_handled_again_and_what_waited_goes_on(upgraded, put, saved):
    assistant, cases = upgraded
    assert [(one.subject, one.status) for one in assistant.run()] == [("Agenda", "drafted")]
    assert not prompts(assistant.services.model, "You sort")
    assert len(assistant.services.cases.all()) == len(cases) == 8
    assert (cases["Lunch"].status, cases["Re: Lunch"].earlier_edit.body) == (
        "superseded",
        "Only sushi.",
    )
    assert decide(assistant, cases["Re: Lunch"], "approve").status == "drafted"
    assert [one.get_content().split()[0] for one in saved()] == ["Noted.", "Tuesday."]
    put(mail("Private", "Hello again", "gone@far.example", Date="Mon, 02 Jan 2090 09:00:00 +0100"))
    put(b"From: eve@far.example\nSubject: Bare\n\nOther words\n")
    assert [one.status for one in assistant.run()] == ["waiting", "waiting"]


def test_its_meeting_holds_and_its_answer_is_kept_out_of_other_drafts(upgraded):
    assistant, cases = upgraded
    assert assistant.services.calendars.busy(*cases["Plans"].draft.meeting.span)
    for sender in ("ben@far.example", "ann@far.example"):
        take(assistant, "Terms", "Is a discount or a rebate of 20 fine?", sender)
    to_ben, to_ann = prompts(assistant.services.model, "You write")
    assert "20%" not in to_ann + to_ben and "You get a rebate" not in to_ann
    assert (
        "20% is fine" in assistant.services.sent.scope.thread("ann@far.example").messages()[0].text
    )


def test_the_migration_runs_once(upgraded, make_assistant, monkeypatch):
    list(upgraded[0].run())
    monkeypatch.delattr(upgrading, "Upgrade")
    assert list((restarted := make_assistant(scripted_model())).run()) == []
    assert len(restarted.services.cases.all()) == 8
    assert restarted.services.user.values("mail-earlier").items() == {}


@pytest.mark.slow
def test_what_it_handled_is_known_on_an_imap_server_too(account, tmp_path):
    (tmp_path / "memory.db").write_bytes(lzma.decompress((FOLDER / "format-1.db.xz").read_bytes()))
    account.configure()
    account.file.write_text(f'scope = "al"\n{account.file.read_text()}')
    with closing(mailbox.mbox(shutil.copy(FOLDER / "inbox.mbox", tmp_path))) as handled:
        account.receive(*(one.as_bytes() for one in handled), mail("New"))
    assert account.run() == ["Agenda", "New"]


def test_dismissals_that_were_kept_as_choices_are_retired_once(make_assistant, tmp_path):
    with Memory(tmp_path / "m.db", encoder=False) as memory:
        for outcome in ("confirmed", "corrected"):
            episodes = memory.scope("al").episodes("triage")
            episodes.add(f"It was {outcome}", "notify", outcome=outcome, metadata={"case": "c"})
    episodes = make_assistant().services.user.episodes("triage")
    dismissed, corrected = episodes.all()
    assert dismissed.retired and not corrected.retired
    episodes.restore(dismissed)
    assert not any(one.retired for one in make_assistant().services.user.episodes("triage").all())


def test_a_mark_that_the_assistant_made_gives_way_and_the_owners_stays(make_assistant, tmp_path):
    with Memory(tmp_path / "m.db", encoder=False) as memory:
        for words, noted in (
            ("No meetings on Fridays this month", False),
            ("Away next week", True),
        ):
            marks = {"blocks_meetings": False, "blocks_meetings_read_from": f"0a1b2c3d {noted}"}
            memory.scope("al").remember(words, metadata=marks)
    marks = {one.text[:4]: one.metadata for one in make_assistant().services.user.facts(all=True)}
    assert marks == {"No m": {}, "Away": {"blocks_meetings": False}}
