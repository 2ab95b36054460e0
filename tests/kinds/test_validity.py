import csv
from datetime import UTC, date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from afterword.kinds.facts.validity import validity
from afterword.recall.question import read_question

BERLIN = ZoneInfo("Europe/Berlin")
WEDNESDAY = datetime(2027, 3, 10, 10, tzinfo=BERLIN)


def read(name):
    """Model-labelled statements, each said on WEDNESDAY."""
    with (Path(__file__).parent / name).open(encoding="utf-8") as rows:
        return [
            tuple(one or "" for one in row.values())
            for row in csv.DictReader(rows, delimiter="\t", quoting=csv.QUOTE_NONE)
        ]


def days(text, at=WEDNESDAY):
    return tuple(moment.date().isoformat() if moment else "" for moment in validity(text, at))


@pytest.mark.parametrize(("text", "start", "end"), read("validity.tsv") + read("validity_more.tsv"))
def test_statements(text, start, end):
    assert days(text) == (start, end)


@pytest.mark.parametrize(
    ("text", "said", "start", "end"),
    [
        ("I'm away next week", date(2026, 12, 30), "2027-01-04", "2027-01-11"),
        ("No meetings this week", date(2026, 12, 30), "", "2027-01-04"),
        ("I'm away from 28 December to 3 January", date(2026, 12, 20), "2026-12-28", "2027-01-04"),
        ("I'm away from 28 December to 3 January", date(2027, 1, 1), "", "2027-01-04"),
        ("I'm out tomorrow", date(2026, 12, 31), "2027-01-01", "2027-01-02"),
        ("Hiring is frozen until January", date(2026, 12, 31), "", "2027-02-01"),
        ("I'm away this weekend", date(2027, 3, 14), "", "2027-03-15"),
        ("I'm away on February 29", date(2028, 1, 5), "2028-02-29", "2028-03-01"),
    ],
)
def test_across_the_end_of_a_year_or_week(text, said, start, end):
    assert days(text, datetime(said.year, said.month, said.day, 23, 30, tzinfo=BERLIN)) == (
        start,
        end,
    )


def test_bounds_are_local_midnights_across_a_change_of_daylight_saving(memory):
    al = memory.scope("al", timezone="Europe/Berlin")
    fact = al.remember("I'm away this weekend", at=datetime(2027, 3, 24, 10))
    assert fact.valid_from == datetime(2027, 3, 26, 23, tzinfo=UTC)
    assert fact.valid_until == datetime(2027, 3, 28, 22, tzinfo=UTC)
    assert len(al.facts(at="2027-03-28T23:59")) == 1
    assert al.facts(at="2027-03-29T00:00") == []


def test_today_is_the_scopes_and_not_the_callers(memory):
    said = datetime(2027, 3, 10, 20, tzinfo=UTC)
    fact = memory.scope("al", timezone="Asia/Tokyo").remember("I'm ill today", at=said)
    assert fact.valid_until.isoformat() == "2027-03-12T00:00:00+09:00"


def test_a_start_after_the_end_gives_no_bounds():
    assert days("tenth from 2199 Office order ll until weds") == ("", "")


PIECES = (
    "I'm away|from|until|to|-|and|between|for|since|the|end of|first|last|next|this|week"
    "|weekend|month|year|of|in|ago|Friday|May|February|30|31st|0|999|years|days|2027|2199|13/13|3/4|Q4|winter|Easter"
    '|tomorrow|after|before|rest of|mid|,|.|İ|ſ|٣|"|§|starting|but|working days|half'
)


@pytest.mark.slow
@settings(max_examples=1500, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(PIECES.split("|")), max_size=9), st.sampled_from([1000, 2027, 9000])
)
def test_any_words_give_ordered_future_bounds_or_none(pieces, year):
    at = WEDNESDAY.replace(year=year)
    moments = [at, *filter(None, validity(" ".join(pieces), at))]
    assert moments == sorted(set(moments))
    assert all(start < end for start, end in read_question(pieces, at).named_periods)
