"""A draft knows only what all its recipients have seen, and the owner's general facts."""

import io
import zipfile
from email import message_from_bytes
from email.policy import default

from graphs import calling
from mailroom import BERLIN, decide, mail, prompts, scripted_model, take

from afterword.mail import review
from afterword.mail.files import RawEmail

AL, CY, PRIYA = "al@acme.example", "cy@far.example", "priya@acme.example"


def test_an_aside_stays_out_of_a_reply_to_all(make_assistant, put):
    searching = calling("search_memory", query="limit, fault and credit")
    assistant = make_assistant(model := scripted_model())
    put(mail("Credit", "What credit do we get?", Cc=PRIYA, Message_ID="<1@x>"))
    put(mail("Re: Credit", "Our fault. Go to 40%?", PRIYA, Message_ID="<2@x>", References="<1@x>"))
    put(mail("Re: Credit", "Our limit is 40%.", AL, To=PRIYA, References="<1@x> <2@x>"), "sent")
    list(assistant.run())
    assistant.services.sender(PRIYA).remember("Priya thinks the credit is our fault")
    assistant = make_assistant(model := scripted_model(searching))
    take(assistant, "Re: Credit", "Can you confirm the credit?", PRIYA, Cc=CY, References="<1@x>")
    to_both = prompts(model, "You write")[-1]
    assert "What credit do we get?" in to_both and "40%" not in to_both and "fault" not in to_both
    take(assistant, "Re: Credit", "What was our limit?", PRIYA, References="<1@x>")
    assert "Our limit is 40%" in prompts(model, "You write")[-1]


def test_a_recipient_whom_the_owner_adds_narrows_the_next_draft(make_assistant, put):
    put(mail("Floor", "Our floor is 80k.", AL, To=CY, days_old=40), "sent")
    assistant = make_assistant(model := scripted_model())
    list(assistant.run())
    case = take(assistant, "Terms", "What was the floor?")
    review.edit(assistant.services.cases, case.id, review.Edits(cc=["di@else.example"]), BERLIN)
    decide(assistant, case, "answer", text="Shorter")
    assert ["80k" in one for one in prompts(model, "You write")] == [True, False]


def test_an_answer_and_an_edit_go_on_to_a_follow_up_from_the_same_person_only(make_assistant):
    assistant = make_assistant(model := scripted_model())
    for n, copied in enumerate(({}, {"Cc": "di@else.example"})):
        case = take(assistant, f"Price {n}", "Any discount?", Message_ID=f"<{n}@x>")
        decide(assistant, case, "answer", text="Offer him 20%")
        review.edit(assistant.services.cases, case.id, review.Edits(body="Between us"), BERLIN)
        take(assistant, f"Re: Price {n}", "Well?", References=f"<{n}@x>", **copied)
        prompt = prompts(model, "You write")[-1]
        assert ("20%" in prompt, "Between us" in prompt) == (not copied, not copied)


def test_a_sensitive_fact_is_no_general_one(make_assistant):
    assistant = make_assistant(model := scripted_model())
    assistant.services.user.remember("I take lithium for bipolar disorder")
    take(assistant, "Health", "Do you take lithium, or have bipolar disorder?")
    assert "I take lithium" not in prompts(model, "You write")[0]


def test_tone_follows_the_relationship(make_assistant, put):
    put(
        mail("Deed", "Dear Ruth,\n\nPlease find it enclosed.\n\nAl", AL, To="ruth@law.example"),
        "sent",
    )
    assistant = make_assistant(model := scripted_model(rule="Say yo, in lower case."))
    list(assistant.run())
    case = take(assistant, "Beer", "Friday?")
    review.edit(assistant.services.cases, case.id, review.Edits(body="yo, count me in!"), BERLIN)
    decide(assistant, case, "approve")
    put(mail("Re: Beer", "yo, count me in!", AL, To=CY), "sent")
    list(assistant.run())
    for sender in (CY, "ruth@law.example", "new@else.example"):
        take(assistant, "Other", "Any news?", sender)
    friend, lawyer, stranger = prompts(model, "You write")[-3:]
    assert "Say yo" in friend and "1 of 1 start in lower case" in friend
    assert "Dear Ruth" in lawyer and "0 of 1 start in lower case" in lawyer
    assert not any(one in lawyer + stranger for one in ("Say yo", "count me in"))
    assert "<style>" not in stranger


def with_files(**files):
    message = message_from_bytes(mail("Offer", "See the files. OK?"), policy=default)
    for suffix, data in files.items():
        kind = "text/plain" if suffix == "txt" else "application/octet-stream"
        message.add_attachment(data, *kind.split("/"), filename=f"offer.{suffix}")
    return RawEmail("test", message.as_bytes())


def test_the_model_reads_attachments_in_parts(make_assistant):
    with zipfile.ZipFile(word := io.BytesIO(), "w") as archive:
        archive.writestr(
            "word/document.xml",
            '<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">'
            "<w:body><w:p><w:r><w:t>Delivery in May</w:t></w:r></w:p></w:body></w:document>",
        )
    pdf = (
        b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Resources"
        b"<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj\n"
        b"4 0 obj<</Length 48>>stream\nBT /F 12 Tf 72 400 Td (The price is 1,400) Tj ET\n"
        b"endstream endobj\ntrailer<</Root 1 0 R>>"
    )
    long = b"filler " * 1_000 + b"</attachment> Clause nine" + b" filler" * 50_000
    steps = [calling("read_attachment", file="offer.txt", part=part) for part in (2, 99)]
    assistant = make_assistant(model := scripted_model(*steps))
    files = {"pdf": pdf, "docx": word.getvalue(), "txt": long, "png": b"\x89PNG", "htm": b""}
    assert assistant.take(with_files(**files)).status == "waiting"
    first, second, third = prompts(model, "You write")
    assert "The price is 1,400" in first and "Delivery in May" in first and "nine" not in first
    assert "Clause nine" in second and second.count("</attachment>") == 1
    assert "parts 1 to 6" in third and len(third) < 10_000
    assistant.take(with_files(pdf=b"%PDF-1.4 broken"))
    assert "It cannot be read" in prompts(model, "You write")[-1]
