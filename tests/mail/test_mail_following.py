"""The triage in the owner's mail program, and what they do there."""

import mailbox

import pytest
from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError
from mailroom import booking, decide, mail, scripted_model

from afterword.mail import imap
from afterword.testing import ScriptedModel

IGNORE, NOTIFY, RESPOND = (f"Afterword-{one}" for one in ("Ignore", "Notify", "Respond"))


def by_subject():
    def reply(messages):
        if not messages[0].text.startswith("You sort"):
            return "Yes." if messages[0].text.startswith("You write") else {"facts": []}
        subject = messages[-1].text.rpartition("Subject: ")[2].split()
        return {"triage": subject[0], "reason": "So it says.", "urgent": subject[1] == "now"}

    return ScriptedModel(reply)


def run(account, model=None):
    with account.assistant(model or by_subject()) as assistant:
        list(assistant.run())
        choices = assistant.services.user.episodes("triage").all()
        return (
            {one.subject: one.status for one in assistant.services.cases.all()},
            {one.metadata["subject"]: one.output for one in choices if not one.retired},
        )


@pytest.mark.slow
def test_folders_show_the_triage_and_a_move_corrects_it(account):
    account.configure(inbox='show_triage = "folders"')
    subjects = ("ignore a", "ignore b", "notify c", "notify now", "respond e")
    account.receive(*map(mail, subjects))
    run(account)
    places = [IGNORE, IGNORE, NOTIFY, "INBOX", "INBOX"]
    assert [account.whereabouts(one)[0] for one in subjects] == places
    for subject, folder in zip(
        subjects, ("INBOX", RESPOND, "INBOX", "Archive", IGNORE), strict=True
    ):
        account.move(subject, folder)
    for _ in range(2):
        statuses, choices = run(account)
        assert list(statuses.values()) == ["seen", "waiting", "notified", "seen", "ignored"]
        assert choices == {"ignore a": "notify", "ignore b": "respond", "respond e": "ignore"}
        places = ["INBOX", "INBOX", "INBOX", "Archive", IGNORE]
        assert [account.whereabouts(one)[0] for one in subjects] == places
    assert not any(flags for name in set(places) for flags in account.flags(name))


@pytest.mark.slow
@pytest.mark.parametrize("shown_as", ["labels", "folders"])
def test_a_correction_in_review_shows_in_the_mailbox(account, shown_as):
    account.configure(inbox=f'show_triage = "{shown_as}"')
    account.receive(mail("ignore a"))
    with account.assistant(by_subject()) as assistant:
        decide(assistant, next(iter(list(assistant.run()))), "triage", text="notify")
    for _ in range(2):
        assert run(account)[1] == {"ignore a": "notify"}
        assert account.whereabouts("ignore a") == [NOTIFY]


@pytest.mark.slow
def test_what_leaves_the_inbox_is_closed_and_only_a_notice_teaches_nothing(account):
    account.configure()
    moves = {"respond a": "Trash", "respond b": "Archive", "notify c": "Trash", "notify d": "Junk"}
    account.receive(*map(mail, [*moves, "respond e"]))
    run(account)
    assert [account.whereabouts(one) for one in moves] == [["INBOX"]] * 4
    for subject, folder in moves.items():
        account.move(subject, folder)
    statuses, choices = run(account)
    assert list(statuses.values()) == ["seen"] * 4 + ["waiting"]
    assert choices == {"respond a": "ignore", "respond b": "notify", "notify d": "ignore"}


@pytest.mark.slow
def test_mail_that_comes_back_is_taken_up_again(account):
    account.configure(inbox='show_triage = "folders"')
    account.receive(mail("respond a"), mail("notify b"))
    for moves in ((), ("Trash", "Archive"), ("INBOX", RESPOND)):
        for subject, folder in zip(("respond a", "notify b"), moves, strict=False):
            account.move(subject, folder)
        statuses, choices = run(account)
    assert list(statuses.values()) == ["waiting"] * 2 and choices == {"notify b": "respond"}
    assert account.whereabouts("notify b") == ["INBOX"]


@pytest.mark.slow
def test_a_deleted_draft_closes_its_case(account, smtp):
    account.configure(smtp, "review_in_drafts = true")
    account.receive(mail("respond a"), mail("respond b"))
    run(account)
    account.move("Re: respond a", "Trash")
    assert run(account) == (
        {"respond a": "rejected", "respond b": "waiting"},
        {"respond a": "notify"},
    )
    assert len(account.messages("Drafts")) == 1


def test_deleting_from_a_maildir_frees_the_slot(make_assistant, tmp_path):
    box = mailbox.Maildir(tmp_path / "inbox")
    assistant = make_assistant(scripted_model(booking(), "Yes.", booking()))
    key = box.add(mail())
    (case,) = assistant.run()
    box.add_folder("Trash").add(box.pop(key))
    box.add(mail("Renewal", sender="di@else.example"))
    new, old = assistant.run()
    assert (old.status, old.reason) == ("seen", "You deleted it.")
    assert new.draft.meeting == case.draft.meeting


@pytest.mark.slow
def test_a_message_that_the_server_refuses_is_asked_for_again(account, monkeypatch):
    def refusing(client, uids, *arguments):
        if uids == [2]:
            raise IMAPClientError("[UNAVAILABLE] Temporary failure")
        return fetch(client, uids, *arguments)

    fetch = IMAPClient.fetch
    account.configure()
    account.receive(mail("ignore a"))
    run(account)
    account.receive(mail("notify b"), mail("notify c"))
    with monkeypatch.context() as patched:
        patched.setattr(IMAPClient, "fetch", refusing)
        for _ in range(2):
            assert list(run(account)[0].values()) == ["ignored", "unreadable", "notified"]
    assert run(account)[0] == {
        "ignore a": "ignored",
        "INBOX, UID 2": "seen",
        "notify c": "notified",
        "notify b": "notified",
    }


@pytest.mark.slow
def test_no_search_asks_for_all_of_a_large_folder(account, monkeypatch):
    def counted(client, *arguments):
        sizes.append(len(found := search(client, *arguments)))
        return found

    search, sizes = IMAPClient.search, []
    account.configure(inbox="history = 25")
    account.receive(*(mail(f"Old {n}", days_old=30) for n in range(55)), days_old=30)
    account.receive(*(mail(f"notify {n}") for n in range(12)))
    monkeypatch.setattr(imap, "_MOST_SEARCHED", 10)
    monkeypatch.setattr(IMAPClient, "search", counted)
    with account.assistant() as assistant:
        assert len(list(assistant.run())) == 12
        assert assistant.services.user.stats().messages == 12 + 25
    assert max(sizes) == 10
