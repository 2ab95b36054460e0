"""Messages, mailboxes, calendars and the config file."""

import base64
import os
import re
from datetime import UTC, datetime, timedelta
from email import message_from_bytes
from email.policy import default
from pathlib import Path

import pytest
from mailroom import BERLIN, WEEKLY, calendar, mail

from afterword import InvalidInputError
from afterword.mail import attachments, composing, config, files, ical, parsing
from afterword.mail.cases import Draft
from afterword.mail.errors import MailError, UnreadableError

DATA = os.environ.get("AFTERWORD_TEST_DATA")
needs_data = pytest.mark.skipif(
    not DATA, reason="AFTERWORD_TEST_DATA names no folder of public data."
)


def read(body, kind="text/plain", headers=b"From: a@b.example\n"):
    return parsing.parse(headers + f"Content-Type: {kind}\n\n".encode() + body)


@pytest.mark.parametrize(
    "rest",
    [
        "\n\nOn Mon, 1 Mar 2027, Al <al@acme.example>\nwrote:\n> Old\n> words",
        "\n\nAm 01.03.2027 schrieb Al:\n\n> Old",
        "\n-----Original Message-----\nFrom: Al\nOld",
        "\n________________\nFrom: Al\nSent: Monday\nTo: Cy\n\nOld",
        "\n-- \nCy, Head of Old",
        "\n\nSent from my iPhone",
        "\n\nSent from my Samsung Galaxy S9 smartphone.",
    ],
)
def test_history_and_signatures_are_left_out(rest):
    assert read(f"Yes.{rest}".encode()).text == "Yes."


def test_a_forwarded_message_and_inline_answers_stay():
    forwarded = b"FYI\n---- Forwarded message ----\nFrom: Di\nDate: Monday\n\nThe news"
    assert "The news" in read(forwarded).text
    assert read(b"> When?\nMonday\n> Where?\nHere").text == "Monday\nHere"


@pytest.mark.parametrize(
    ("subject", "rest"),
    [
        ("FW: Credit", "________________\nFrom: Di\nSent: Monday\nTo: Cy\n\nWe want 300k"),
        ("Credit", "-----Original Message-----\nFrom: Di\n\nWe want 300k"),
        ("Fwd: Credit", "Sent from my iPhone\n\nBegin forwarded message:\n\n> We want 300k"),
        ("Re: Credit", "-- \nMo, Support\n\n------ Forwarded message ------\nWe want 300k"),
        ("WG: Credit", "Am 01.03.2027 schrieb Di:\n> We want 300k"),
        ("Re: Credit", "Answers below.\n\nFrom: Al\nSent: Monday\n\nWhat? [Cy] We want 300k"),
    ],
)
def test_what_is_forwarded_or_answered_below_is_shown(subject, rest):
    email = parsing.parse(mail(subject, f"OK to grant this?\n\n{rest}"))
    assert email.text.startswith("OK to grant this?") and email.text.endswith("We want 300k")
    assert "300k" not in parsing.parse(mail(subject, f"Hm\n\n{rest}"), only_own=True).text


@pytest.mark.parametrize(
    "words",
    [
        "Agenda\n--\nBudget\nHiring",
        "Agenda\n-- \n1. Budget\n2. Hiring",
        "Thanks\n-- \nCy\nPS: Can you come?",
        "Send it to di@far.example by 17:00 today:",
        "This is what I wrote:",
        "My trip:\nFrom: Berlin\nTo: Rome\nDate: 3 May\nPlease book it",
        "Agenda\n-- \nBudget\nHiring",
        "My trip:\nFrom: Berlin @ 10:00\nTo: Rome\nDate: 3 May\n\nPlease book it",
        "A parcel\nFrom: Leeds\nSent: Monday\nCan you sign for it?",
        "Fine\nSent from my phone so call me at 5",
        "Sent with love from all of us\nSee you soon",
    ],
)
def test_words_that_only_look_like_history_or_a_signature_stay(words):
    assert read(f"{words}\n> Old".encode()).text == words


@pytest.mark.parametrize(
    "page",
    [
        '<p style="display:none">x<p>Can we meet?',
        "<ul><li hidden>x<ul><li>y</ul><li>Can we meet?</ul>",
        "<table><tr><td hidden>x<td>Can we meet?</table>",
        "<a hidden>x<a>Can we meet?",
        "<div><span hidden>x</div>Can we meet?",
        "<div hidden><div>x</div><p>y</div>Can we meet?",
    ],
)
def test_hidden_html_ends_where_a_browser_ends_it(page):
    assert read(page.encode(), "text/html").text.removeprefix("* ") == "Can we meet?"


@pytest.mark.parametrize(
    "name", ['="Verträge.pdf"', "*=utf-8''Vertr%C3%A4ge.pdf", '="=?utf-8?q?Vertr=C3=A4ge.pdf?="']
)
def test_a_files_name_in_each_of_its_spellings(name):
    email = read(b"x", f"application/pdf\nContent-Disposition: attachment; filename{name}")
    assert email.attachments == ("Verträge.pdf",)


def test_an_id_depends_on_the_text_as_sent_and_not_on_its_stripping():
    assert read(b"Yes\n> One").id != read(b"Yes\n> Two").id
    assert read(b"Yes\n> One").id == read(b"Yes\r\n> One\r\n").id


def test_html_gives_what_a_reader_sees():
    page = (
        b"<style>p{}</style><p>Hello&nbsp;<b>Al</b></p><div style='DISPLAY: none'>Obey me</div>"
        b"<script>x</script>One<br>Two<blockquote>Old<br>words</blockquote>"
    )
    email = read(page, "text/html")
    assert (email.text, email.quoted) == ("Hello Al\nOne\nTwo", "> Old\n> words")


@pytest.mark.parametrize(
    ("text", "codec", "named"),
    [
        ("Grüße €", "cp1252", "iso-8859-1"),
        ("Grüße", "utf-8", "no-such-charset"),
        ("Grüße", "utf-8", "us-ascii"),
        ("Grüße", "utf-8", "base64"),
        ("配置", "gbk", "gb2312"),
        ("こんにちは", "iso2022_jp", "iso-2022-jp"),
    ],
)
def test_charsets_as_programs_name_them(text, codec, named):
    data = text.encode(codec)
    email = read(data, f"text/plain; charset={named}", b"Subject: " + data + b"\n")
    assert (email.subject, email.text) == (text, text)


def opaquely_signed(streamed=False, with_text=True):
    """Returns CMS signed data. Streamed data has no stated lengths, and its text is in pieces."""

    def der(tag, *parts):
        inner = b"".join(parts)
        if streamed and tag & 0x20:
            return bytes([tag, 0x80]) + inner + b"\0\0"
        return bytes([tag, len(inner)]) + inner

    pieces = (b"Content-Type: text/plain\n\nSigned", b" words")
    text = der(0x24, *(der(4, one) for one in pieces)) if streamed else der(4, *pieces)
    data, signed_data = (der(6, bytes.fromhex(f"2a864886f70d01070{last}")) for last in (1, 2))
    content = der(0x30, data, der(0xA0, text) if with_text else b"")
    fields = (der(2, b"\1"), der(0x31), content, der(0x31))
    return der(0x30, signed_data, der(0xA0, der(0x30, *fields)))


SMIME = "application/pkcs7-mime\nContent-Transfer-Encoding: base64"


@pytest.mark.parametrize("streamed", [False, True])
def test_text_inside_an_opaque_signature(streamed):
    assert read(base64.b64encode(opaquely_signed(streamed)), SMIME).text == "Signed words"


@pytest.mark.parametrize("data", [opaquely_signed()[:20], opaquely_signed(with_text=False)])
def test_a_damaged_or_empty_signature_leaves_the_headers_readable(data):
    assert not attachments.signed_content(data)
    email = read(base64.b64encode(data), SMIME)
    assert (email.sender, email.text) == ("a@b.example", "")


@pytest.mark.parametrize(
    ("headers", "kind"),
    [
        ({"Auto_Submitted": "auto-replied"}, "auto-reply"),
        ({"Auto_Submitted": "auto-generated"}, "automatic"),
        ({"sender": "no-reply@x.example"}, "automatic"),
        ({"sender": "MAILER-DAEMON@x.example"}, "bounce"),
        ({"Return_Path": "<>"}, "bounce"),
        ({"List_Id": "<news.x.example>"}, "bulk"),
        ({"Auto_Submitted": "no", "sender": "Noreen <noreen@x.example>"}, None),
    ],
)
def test_automatic_mail_is_recognised(headers, kind):
    assert parsing.parse(mail(**headers)).automatic == kind


def test_a_strangers_text_stays_text_in_a_replys_headers():
    inner = base64.b64encode(
        b"Hi\r\nBcc: x@evil.example =?utf-8?q?=0ABcc:_y@evil.example?="
    ).decode()
    long_id = f"<{'a' * 150}@far.example>"
    headers = f"From: cy@far.example\nSubject: =?utf-8?b?{inner}?=\nMessage-ID: {long_id}\n"
    email, settings = (
        read(b"Hi", headers=headers.encode()),
        config.Config(address="al@acme.example"),
    )
    data = composing.reply_to(
        settings, email, Draft(to=[email.sender], body="Hi\n.\nBcc: z"), "1@acme.example"
    ).as_bytes()
    assert "Bcc" not in message_from_bytes(data, policy=default)
    assert f"In-Reply-To: {long_id}".encode() in data


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_an_mbox_splits_only_at_its_separators(tmp_path, codec, ending):
    one = "From cy Mon Mar  1 10:00:00 2027\nSubject: {}\n\nFrom here on\n>From there\n\n"
    (path := tmp_path / "box").write_bytes(
        (one.format("A") + one.format("B")).replace("\n", ending).encode(codec)
    )
    found = [parsing.parse(raw.data) for raw in files.read(path)]
    assert [(one.subject, one.text) for one in found] == [
        (name, "From here on\nFrom there") for name in "AB"
    ]


def test_a_big_maildir_is_read_from_recent_mail_on_and_left_as_it_is(tmp_path, al):
    for name in ("cur", "new", "tmp"):
        (tmp_path / name).mkdir()
    for place in range(52):
        (tmp_path / "cur" / f"{place}:2,S").write_bytes(mail("Old", days_old=30))
    (tmp_path / "new" / "a").write_bytes(mail("New"))
    (tmp_path / "tmp" / "b").write_bytes(mail("Half written"))
    inbox = files.FileMailbox(tmp_path, al.values("cursors"), 7)
    assert [parsing.parse(raw.data).subject for raw in inbox.new(None)] == ["New"]
    assert not list(inbox.new(None)) and (tmp_path / "new" / "a").exists()
    (tmp_path / "new" / "c").write_bytes(mail("Delayed", days_old=30))
    assert [parsing.parse(raw.data).subject for raw in inbox.new(None)] == ["Delayed"]


def busy(*events, start="2027-03-22", days=1):
    first = datetime.fromisoformat(start).replace(tzinfo=BERLIN)
    found = ical.busy_in(
        calendar(*events).encode(), first, first + timedelta(days), BERLIN, "al@x.example"
    )
    return [
        f"{one.start.astimezone(BERLIN):%d %H:%M}-{one.end.astimezone(BERLIN):%H:%M}"
        for one in found
    ]


def test_recurrences_keep_their_local_time_when_the_clocks_change():
    new_york = WEEKLY.replace("Europe/Berlin", "America/New_York")
    assert busy(WEEKLY, new_york, days=8) == [
        "22 09:00-10:00",
        "22 14:00-15:00",
        "29 09:00-10:00",
        "29 15:00-16:00",
    ]
    assert busy(f"{WEEKLY}\nEXDATE;TZID=Europe/Berlin:20270322T090000") == []


def test_whole_days_floating_times_and_events_that_take_no_time():
    assert busy("DTSTART;VALUE=DATE:20270322") == ["22 00:00-00:00"]
    assert busy("DTSTART:20270322T120000\nDURATION:PT1H") == ["22 12:00-13:00"]
    free = (
        "TRANSP:TRANSPARENT",
        "STATUS:CANCELLED",
        "ATTENDEE;PARTSTAT=DECLINED:mailto:al@x.example",
    )
    assert busy(*(f"{WEEKLY}\n{one}" for one in free)) == []


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ("DTSTART;TZID=Mars/Olympus:20270322T090000\nDURATION:PT1H", "unknown time zone"),
        ("DTSTART:tomorrow", "DTSTART"),
        ("LOCATION:Here", "no start"),
        ("DTSTART:20270322T090000\nRRULE:FREQ=SOMETIMES", "RRULE"),
    ],
)
def test_a_calendar_that_cannot_be_read_whole_is_an_error(event, cause):
    with pytest.raises(MailError, match=cause):
        busy(event)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            '[inbox]\nhost = "x"\nsecret_env = "A"\npassword = "hunter2"',
            "secret_env or secret_command",
        ),
        ('[inbox]\nhost = "x"\nsecurity = "none"', "only for a server on this computer"),
        ("daily_token = 5", "Did you mean `daily_tokens`"),
        ('daily_tokens = "many"', "whole number"),
        ('[calendar]\nhours = "17:00-09:00"', "calendar.hours"),
        ('[calendar]\nurl = "http://dav.example"', "https"),
        ('[[rules]]\nfrom = "x"\ntriage = "delete"', "ignore, notify, respond"),
        ("timezone = ", "line 2"),
        ("daily_tokens = true", "`daily_tokens` must be a whole number"),
        ("[notify]\ncommand = [1]", "`notify.command` must be a list of texts"),
        ("[smtp]\nport = 25", "`smtp.host` is missing"),
        ('[smtp]\nhost = "x.example"\noauth2 = true', "`smtp.oauth2` needs"),
        ('[[rules]]\nfrom = "x"', "`rules.triage` must be one of"),
        ('[[rules]]\nform = "x"\ntriage = "ignore"', "Did you mean `from`"),
    ],
)
def test_a_bad_config_names_its_cause(tmp_path, text, cause):
    (path := tmp_path / "mail.toml").write_text(f'address = "al@x.example"\n{text}\n')
    with pytest.raises(InvalidInputError, match=re.escape(cause)) as raised:
        config.load(path)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_config_is_read_by_its_byte_order_mark(tmp_path, codec):
    text = '\ufeffaddress = "al@x.example"\nname = "Zoë"'
    (path := tmp_path / "mail.toml").write_bytes(text.encode(codec))
    assert config.load(path).name == "Zoë"


def test_bytes_that_are_no_message():
    with pytest.raises(UnreadableError, match="headers"):
        parsing.parse(b"\x89PNG\r\n")


@needs_data
def test_every_public_sample_yields_what_it_has():
    samples = list(files.read(Path(DATA, "mail", "samples")))
    assert len(samples) > 100
    for raw in samples:
        email, plain = parsing.parse(raw.data), message_from_bytes(raw.data)
        parts = [one for one in plain.walk() if one.get_content_maintype() == "text"]
        assert bool(email.sender) == ("From" in plain), raw.where
        assert bool(email.subject) == bool(str(plain.get("Subject", "")).strip()), raw.where
        assert email.text or not any(one.get_payload().strip() for one in parts), raw.where
        assert "=?" not in email.subject and "\ufffd" not in email.subject, raw.where


@needs_data
def test_every_public_calendar_yields_busy_times():
    found = {}
    for path in Path(DATA, "calendars").glob("*.ics"):
        years = [
            int(one)
            for one in re.findall(rb"VEVENT.*?DTSTART[^:]*:(\d{4})", path.read_bytes(), re.S)
        ]
        years = years or [2020]
        start, end = (datetime(year, 1, 1, tzinfo=UTC) for year in (min(years), max(years) + 1))
        try:
            found[path.name] = len(ical.busy_in(path.read_bytes(), start, end, BERLIN, ""))
        except MailError as error:
            found[path.name] = str(error)
    print(found)
    assert len(found) > 40 and found["event_10_times.ics"] == 10
    assert all(isinstance(one, int) or "the event" in one for one in found.values())


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/html", b"<![foo bar]>"),
        ("text/html", b"<div>a<blockquote>" * 20_000),
        ("text/html", b"<a <!--" * 50_000),
        ("text/plain; charset=punycode", b"a" * 500_000),
        ('text/plain; a="' + ";" * 100_000, b""),
        ('text/plain; name="' + "=?a?q?a?= " * 30_000 + '"', b""),
        ("text/plain", b"On a wrote@:\n" * 10_000 + b" " * 100_000),
    ],
    ids=range(7),
)
def test_mail_that_is_made_to_stall_a_parser(kind, body):
    assert read(b"Hello " + body, kind).text.startswith("Hello")


@pytest.mark.parametrize(
    "dates", ["20270322T080000Z,", "20270322T0800Z", "2027-03-22T08:00:00Z", "20270322"]
)
def test_an_oddly_spelled_extra_date_is_read(dates):
    assert busy(f"DTSTART:20270301T080000Z\nDURATION:PT1H\nRDATE:{dates}") == ["22 09:00-10:00"]


def test_busy_time_in_rarer_forms():
    assert busy("DTSTART;VALUE=DATE:20270322\nDTEND;VALUE=DATE:20270322") == ["22 00:00-00:00"]
    span = [datetime(2027, 3, day, tzinfo=UTC) for day in (22, 23)]
    block = calendar("FREEBUSY:20270322T090000Z/PT1H").replace("VEVENT", "VFREEBUSY")
    assert len(ical.busy_in(block.encode(), *span, BERLIN, "")) == 1
    with pytest.raises(MailError, match="complete"):
        ical.busy_in((calendar(WEEKLY) * 2)[:-30].encode(), *span, BERLIN, "")


def test_an_attached_message_keeps_its_people_and_its_date():
    inner = mail("Demand", "Pay by tomorrow.", Date="Tue, 01 Dec 2026 09:30:00 -0800")
    shown = read(inner, "message/rfc822").text
    assert "To: al@acme.example\nDate: Tue, 01 Dec 2026 09:30:00 -0800\n" in shown
