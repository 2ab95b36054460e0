"""Accepting, declining, moving and cancelling meetings."""

from datetime import datetime, time, timedelta

import icalendar
import pytest
from graphs import calling
from mailroom import (
    BERLIN,
    MONDAY_AFTER,
    booking,
    calendar,
    decide,
    invitation,
    prompts,
    scripted_model,
    take,
)

from afterword.mail import review
from afterword.mail.files import RawEmail
from afterword.mail.review import Edits

YES = calling("write_reply", body="Yes.")
DAY = f"{MONDAY_AFTER:%Y%m%d}"
TWO_O_CLOCK = f"DTSTART;TZID=Europe/Berlin:{DAY}T140000\nDURATION:PT1H"


@pytest.fixture
def ics(tmp_path):
    (path := tmp_path / "calendar.ics").write_text(calendar())
    return path


def events(path):
    return icalendar.Calendar.from_ical(path.read_bytes()).events


def approve(assistant, case, saved):
    """Approve a case, and return the method and the event of its reply."""
    assert decide(assistant, case, "approve").status == "drafted"
    part = icalendar.Calendar.from_ical(saved()[-1].get_body(["calendar"]).get_content())
    return part["METHOD"], *part.events


def receive(assistant, *arguments, **options):
    return assistant.take(RawEmail("test", invitation(*arguments, **options)))


@pytest.mark.parametrize("has_calendar", [True, False])
def test_a_meeting_is_booked_moved_and_cancelled(make_assistant, saved, ics, has_calendar):
    steps = booking(), YES, booking(at="10:15"), YES, calling("cancel_meeting"), YES
    assistant = make_assistant(scripted_model(*steps), calendar_path=ics if has_calendar else None)
    start, sent, busy = datetime.combine(MONDAY_AFTER, time(), BERLIN), [], []
    for number, copy in enumerate(({"Cc": "di@far.example"}, {}, {})):
        case = take(assistant, "Re: Meet?", f"Message {number}", References="<1@far>", **copy)
        sent.append(approve(assistant, case, saved))
        found = assistant.services.calendars.busy(start, start + timedelta(days=1))
        busy.append([f"{one.start.astimezone(BERLIN):%R}" for one in found])
        assert saved()[-1]["Cc"] == "di@far.example"
    assert [(method, event["SEQUENCE"]) for method, event in sent] == [
        ("REQUEST", 0),
        ("REQUEST", 1),
        ("CANCEL", 2),
    ]
    assert len({event["UID"] for _, event in sent}) == 1 and busy == [["10:00"], ["10:15"], []]


def test_an_invitation_shows_its_time_and_does_not_conflict_with_itself(make_assistant, saved, ics):
    ics.write_text(calendar(f"{TWO_O_CLOCK}\nORGANIZER:mailto:vi@far.example"))
    model = scripted_model(calling("answer_invitation", accept=True))
    assistant = make_assistant(model, calendar_path=ics)
    case = receive(assistant, TWO_O_CLOCK, uid="e0", Auto_Submitted="auto-generated")
    assert f"{MONDAY_AFTER} 14:00 to 15:00" in prompts(model, "You sort")[0]
    assert "time is free" in prompts(model, "You write")[0]
    method, event = approve(assistant, case, saved)
    assert (method, event["UID"], event["ATTENDEE"]) == ("REPLY", "e0", "mailto:al@acme.example")
    (kept,) = events(ics)
    assert (
        event["ATTENDEE"].params["PARTSTAT"] == kept.attendees[0].params["PARTSTAT"] == "ACCEPTED"
    )


def test_a_real_conflict_in_another_calendar_is_shown_and_declined(make_assistant, saved, ics):
    (other := ics.with_name("home.ics")).write_text(calendar(TWO_O_CLOCK))
    model = scripted_model(calling("answer_invitation", accept=True))
    assistant = make_assistant(model, calendar_path=ics, other_calendars=(other,))
    case = receive(assistant, TWO_O_CLOCK)
    assert case.draft.meeting is None and "overlaps an event" in case.warnings[0]
    review.edit(assistant.services.cases, case.id, Edits(meeting="decline", body=""), BERLIN)
    _, event = approve(assistant, case, saved)
    assert event["ATTENDEE"].params["PARTSTAT"] == "DECLINED" and not events(ics)


def test_each_clashing_date_of_a_series_is_named(make_assistant, ics):
    second = MONDAY_AFTER + timedelta(days=7)
    weekly = "\nRRULE:FREQ=WEEKLY;COUNT=8"
    ics.write_text(calendar(TWO_O_CLOCK.replace(DAY, f"{second:%Y%m%d}") + weekly))
    accepting = [calling("answer_invitation", accept=True) for _ in range(2)]
    model = scripted_model(accepting[0], YES, accepting[1])
    assistant = make_assistant(model, calendar_path=ics)
    case = receive(assistant, TWO_O_CLOCK + weekly)
    clash = f"7 of its next 8 meetings clash, on Mon {second},"
    assert clash in prompts(model, "You write")[0] and clash in case.warnings[0]
    assert case.draft.meeting is None
    assert decide(assistant, case, "answer", text="Yes, go ahead").draft.meeting.action == "accept"


def test_an_invitation_has_a_place_which_the_owner_can_change(make_assistant, saved, ics):
    start = f"{MONDAY_AFTER}T10:00"
    model = scripted_model(calling("schedule_meeting", title="Plans", start=start, place="Room\n4"))
    assistant = make_assistant(model, calendar_path=ics)
    case = take(assistant)
    assert case.draft.meeting.summary.endswith("Plans, at Room 4")
    review.edit(assistant.services.cases, case.id, Edits(place="https://meet.example/a;b"), BERLIN)
    _, event = approve(assistant, case, saved)
    assert event["LOCATION"] == events(ics)[0]["LOCATION"] == "https://meet.example/a;b"


@pytest.mark.parametrize(("at", "method"), [("14:00", "REPLY"), ("16:00", "COUNTER")])
def test_accepting_at_another_time_proposes_that_time(make_assistant, saved, ics, at, method):
    assistant = make_assistant(scripted_model(), calendar_path=ics)
    case, edits = (
        receive(assistant, TWO_O_CLOCK),
        Edits(meeting="accept", start=f"{MONDAY_AFTER}T{at}"),
    )
    review.edit(assistant.services.cases, case.id, edits, BERLIN)
    sent, event = approve(assistant, case, saved)
    assert (sent, f"{event.start.astimezone(BERLIN):%R}") == (method, at)


def test_only_its_organizer_moves_or_cancels_a_meeting_and_only_once_approved(
    make_assistant, saved, ics
):
    assistant = make_assistant(calendar_path=ics)

    def accepted(*arguments, **options):
        case = receive(assistant, *arguments, **options)
        review.edit(assistant.services.cases, case.id, Edits(meeting="accept"), BERLIN)
        return decide(assistant, case, "approve")

    accepted(TWO_O_CLOCK)
    later = TWO_O_CLOCK.replace("T14", "T16")
    accepted(later, sequence=2)
    assert "newer version" in accepted(TWO_O_CLOCK, sequence=1).error
    assert "another organizer" in accepted(TWO_O_CLOCK, sequence=3, organizer="x@y.example").error
    assert not receive(assistant, later, "CANCEL", sequence=3, organizer="x@y.example").is_removal
    case = receive(assistant, later, "CANCEL", sequence=3)
    take(assistant, "Re: Board prep", "Sorry about that", "vi@far.example")
    assert [one.start.hour for one in events(ics)] == [16]
    assert assistant.services.email(case).invitation.lines(BERLIN)[0].startswith("Cancellation")
    drafts = len(saved())
    assert decide(assistant, case, "approve").status == "removed"
    assert not events(ics) and len(saved()) == drafts


def test_another_time_for_somebody_elses_meeting_is_only_proposed(make_assistant, saved, ics):
    assistant = make_assistant(scripted_model(booking()), calendar_path=ics)
    method, event = approve(assistant, receive(assistant, TWO_O_CLOCK), saved)
    assert (method, event["SEQUENCE"], event.start.astimezone(BERLIN).hour) == ("COUNTER", 0, 10)
    assert not events(ics)


def test_one_meeting_of_the_owners_series_is_moved_and_another_cancelled(
    make_assistant, saved, ics
):
    people = "ORGANIZER:mailto:al@acme.example\nATTENDEE:mailto:cy@far.example"
    ics.write_text(
        calendar(f"{TWO_O_CLOCK}\nRRULE:FREQ=WEEKLY;COUNT=3\n{people}", "DTSTART:20200101")
    )

    def handles():
        listing = prompts(model, "You write")[-1].split("- id ")[1:]
        return [one[:4] for one in listing]

    take(make_assistant(model := scripted_model(), calendar_path=ics))
    first, second, _ = handles()
    move = calling("schedule_meeting", title="", start=f"{MONDAY_AFTER}T11:00", moves=first)
    steps = move, YES, calling("cancel_meeting", id=second)
    assistant = make_assistant(scripted_model(*steps), calendar_path=ics)
    for subject, method in (("Move", "REQUEST"), ("Skip", "CANCEL")):
        sent, event = approve(assistant, take(assistant, subject), saved)
        assert sent == method and "RECURRENCE-ID" in event and "RRULE" not in event
    start = datetime.combine(MONDAY_AFTER, time(), BERLIN)
    busy = sorted(assistant.services.calendars.busy(start, start + timedelta(days=30)))
    assert [((one.start - start).days, one.start.astimezone(BERLIN).hour) for one in busy] == [
        (0, 11),
        (14, 14),
    ]
    assert "SUMMARY:Secret\nDTSTART:20200101\nEND:VEVENT" in ics.read_text()


@pytest.mark.parametrize(
    ("body", "start", "warns"),
    [
        ("Monday at 10:00?", "T15:00", True),
        ("Um 10 Uhr?", "T10:30", True),
        ("Monday at 15:00?", "T15:00", False),
        ("See the invitation.", "T15:00", False),
    ],
)
def test_a_changed_time_warns_of_text_with_the_old_one(make_assistant, body, start, warns):
    assistant = make_assistant(scripted_model(booking(), calling("write_reply", body=body)))
    case, edits = take(assistant), Edits(start=f"{MONDAY_AFTER}{start}")
    edited = review.edit(assistant.services.cases, case.id, edits, BERLIN)
    assert bool(review.new_warning(case, edited)) == ("old time" in edited.warnings[0]) == warns


def test_triage_knows_of_the_threads_meeting_while_it_is_booked(make_assistant, saved):
    model = scripted_model(booking(), YES, calling("cancel_meeting"), YES)
    assistant = make_assistant(model)
    for words in ("Monday?", "Never mind"):
        approve(assistant, take(assistant, "Re: Meet?", words, References="<1@far>"), saved)
    take(assistant, "Re: Meet?", "Thanks", References="<1@far>")
    told = [f"meeting for Mon {MONDAY_AFTER} 10:00" in one for one in prompts(model, "You sort")]
    assert told == [False, True, False]


@pytest.mark.parametrize(("hour", "status"), [("T15", "waiting"), ("T14", "notified")])
def test_an_organizers_move_waits_for_an_answer_whatever_the_model_thinks(
    make_assistant, saved, hour, status
):
    assistant = make_assistant(scripted_model(calling("answer_invitation", accept=True), YES))
    approve(assistant, receive(assistant, TWO_O_CLOCK), saved)
    assistant = make_assistant(scripted_model(triage="notify"))
    assert receive(assistant, TWO_O_CLOCK.replace("T14", hour), sequence=1).status == status


@pytest.mark.parametrize(
    "body", ["Ten works.", "Montag passt.", "In the morning, then.", "月曜日で。"]
)
def test_the_old_time_is_seen_in_words_and_other_languages(make_assistant, body):
    assistant = make_assistant(scripted_model(booking(), calling("write_reply", body=body)))
    case, edits = take(assistant), Edits(start=f"{MONDAY_AFTER + timedelta(days=1)}T15:00")
    assert review.new_warning(case, review.edit(assistant.services.cases, case.id, edits, BERLIN))
