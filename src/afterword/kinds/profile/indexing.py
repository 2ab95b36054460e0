"""Turns the reader's verdicts into statements, which are an index over the users' messages.

A message is queued in its own transaction, and `operations.reading` reads it after the commit.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, tzinfo

from afterword.base import message_formats
from afterword.base.language import sentences
from afterword.base.language.sentences import Span
from afterword.base.message_formats import View
from afterword.kinds.facts.validity import validity
from afterword.kinds.profile import topics
from afterword.kinds.profile.topics import Chances
from afterword.reader.labels import FLAGS, SIDES, Stance
from afterword.reader.reading import Reading, Sentence
from afterword.storage.addresses import is_within
from afterword.storage.rows import MessageRow, StatementRow
from afterword.storage.tables import markers, statements, withheld
from afterword.storage.tables.statements import UNREAD, WHOLE
from afterword.storage.transaction import Transaction

# The setting of a message from which a person has taken a statement out.
DISMISSED = "dismissed"
# The key in a message's metadata that marks it as an answer picked from a list.
PICKED = "picked"
# The topics of the rows that are no entry of a profile: a project's decision, a word on someone
# else, and other news, which may outdate an earlier line or name unfinished work.
DECISION, OTHER, NEWS = "decision", "other", "news"

_WORTH_KEEPING, _PASSING, _MOST_IN_A_MESSAGE = 0.1, 0.2, 40
# An allergy that may just be the user's own is kept. A prompt quotes it with its setting.
WORTH_A_WARNING = 0.04
_HAS_SETTING, _MAY_PASS, _PICKED = 0.3, 0.05, 0.5
_FRAGMENT_WORDS, _LONGEST_JOINED = 4, 120
_SETTINGS: tuple[Stance, ...] = ("played", "pasted", "supposed", "joking")
_TYPED = ("text", "input_text")
# Code, quoted lines, and memories that were pasted back in.
_NOT_THEIR_WORDS = re.compile(
    r"```.*?(?:```|\Z)|^[ \t]*+>[^\n]*|<(memory|pinned|summary|examples)>.*?(?:</\1>|\Z)"
    r"|^\[\w{3} \d\d? \w{3} \d{4}\] [^\n]*",
    re.S | re.M,
)
_OTHER_SCRIPT = re.compile(r"[^\x00-\u024f\W]{2}")
_CLAUSE_START = re.compile(r"(?:^|[.!?,;:()\"“”\n])[\s*•-]*+(?=\S)")


def queue(transaction: Transaction, messages: Iterable[tuple[MessageRow, View]]) -> None:
    """Have the user's messages among these read, unless they are withheld."""
    rows = [
        StatementRow(row.serial, WHOLE, "", row.at, view.name, row.learned, UNREAD)
        for row, view in messages
        if view.voice == "user"
    ]
    hidden = withheld.stretches(transaction) if rows else ()
    statements.add(transaction, [row for row in rows if not is_within(row.serial, hidden)])


def typed(view: View) -> str:
    """Return what the user typed, without the documents and tool results in their message."""
    if not isinstance(view.content, list):
        return view.text
    blocks = [
        one
        for one in view.content
        if isinstance(one, str) or (isinstance(one, dict) and one.get("type") in _TYPED)
    ]
    return message_formats.text_in(blocks)


def rows_of(
    message: MessageRow, view: View, reading: Reading, grade: int, zone: tzinfo
) -> list[StatementRow]:
    """Return the row for a message as a whole, and then those of its statements."""
    text, said = typed(view), reading.sentences
    settings = {name: max((one.stances[name] for one in said), default=0) for name in _SETTINGS}
    setting = max(settings, key=settings.__getitem__)
    blank = StatementRow(message.serial, WHOLE, "", message.at, view.name, message.learned)
    blank = blank._replace(setting=setting if settings[setting] >= _HAS_SETTING else "")
    quoted = [(one.start(), one.end() - 1) for one in _NOT_THEIR_WORDS.finditer(text)]
    found: dict[str, StatementRow] = {}
    for one in _joined(text, [one for one in said if not is_within(one.span[0], quoted)]):
        sentence, (start, _) = text[slice(*one.span)], one.span
        topic, confidence = verdict(one)
        is_limit = topic in ("health", "diet")
        if confidence < (WORTH_A_WARNING if is_limit else _WORTH_KEEPING):
            continue
        # "Vegan" may say something by itself, but "same" does not.
        if not is_limit and len(sentence.split()) < 2:
            continue
        if 4 * len(_OTHER_SCRIPT.findall(sentence)) > len(sentence):
            continue
        row = blank._replace(
            # Documents that share the message may stand before what was typed.
            start=start if text == view.text else view.text.find(sentence),
            id=_id_of(message, sentence),
            topic=topic,
            confidence=round(100 * confidence),
            chances=topics.packed(chances_of(one)),
            part_start=one.part[0] - start,
            part_stop=one.part[1] - start,
            text=sentence,
        )
        begins, ends = _bounds(row, one, message.at.astimezone(zone))
        found.setdefault(row.id, row._replace(valid_from=begins, valid_until=ends))
    kept = {row.start: row for row in found.values() if row.start >= 0}
    chances: Chances = {**overall(said), **reading.traits}  # type: ignore[dict-item]
    whole = blank._replace(grade=grade, topic=reading.kind, chances=topics.packed(chances))
    return [whole, *sorted(kept.values(), key=lambda one: -one.confidence)[:_MOST_IN_A_MESSAGE]]


def accepted(message: MessageRow, text: str, reading: Reading, far: int) -> list[StatementRow]:
    """Return the lasting choices in an assistant's message. The user agreed `far` later."""
    rows = []
    for one in reading.sentences:
        # That the user was asked, and said yes, doubles the chance that it is meant to last.
        chance = min(2 * (one.stances["decision"] + one.stances["order"]), 1)
        if chance >= _WORTH_KEEPING and text[one.span[1] - 1] != ":":
            row = _decision(message, text, one.span, chance, chances_of(one))
            rows.append(row._replace(setting=f"{statements.ACCEPTED}{far}"))
    return rows


def picked(message: MessageRow, text: str) -> StatementRow:
    """Return the decision that an answer to an agent's question of several choices is."""
    return _decision(message, text, (0, min(len(text), sentences.LONGEST)), _PICKED, {})


def _decision(
    message: MessageRow, text: str, span: Span, chance: float, chances: Chances
) -> StatementRow:
    said = text[slice(*span)]
    row = StatementRow(message.serial, span[0], _id_of(message, said), message.at, None, False)
    return row._replace(
        topic=DECISION,
        confidence=round(100 * chance),
        chances=topics.packed(chances),
        part_stop=len(said),
        text=said,
    )


def verdict(sentence: Sentence) -> tuple[str, float]:
    """Return the topic of a sentence, and the chance that it is worth keeping under that."""
    chance, flags = sentence.stances, sentence.flags
    # "We moved to…" may be a project's news, but not if it names a town or a partner.
    is_personal = max(sentence.sides[one] for one in topics.ONE_VALUED if one != "work")
    lasting = {
        topics.topic_of(chances_of(sentence)): chance["own"]
        + chance["decision"] * (is_personal > 0.9),
        "order": chance["order"],
        DECISION: chance["decision"],
        OTHER: chance["other"],
    }
    topic = max(lasting, key=lasting.__getitem__)
    # What may as well be a project's rule as an order is kept to its project.
    topic = DECISION if topic == "order" and chance["order"] < 1.5 * chance["decision"] else topic
    # A rule that is put to the assistant goes with every request, so it gets no benefit of doubt.
    sure = lasting[topic] + chance["order"] * (topic not in ("order", OTHER))
    news = max(flags[one] for one in ("change", "retract", "pending"))
    news *= sum(lasting.values()) + chance["said"]
    return (NEWS, news) if sure < _WORTH_KEEPING <= news else (topic, sure)


def chances_of(sentence: Sentence) -> Chances:
    return {**sentence.sides, **sentence.flags}  # type: ignore[dict-item]


def overall(said: Sequence[Sentence]) -> Chances:
    """Return what a message tells of. The sides count only where it lasts, or is private."""
    weights = [
        max(one.flags["private"], sum(one.stances[name] for name in ("own", "order", "other")))
        for one in said
    ]
    each = list(zip(said, weights, strict=True))
    return {
        **{name: max((one.sides[name] * by for one, by in each), default=0) for name in SIDES},
        **{name: max((one.flags[name] for one in said), default=0) for name in FLAGS},
    }


def _joined(text: str, said: Sequence[Sentence]) -> Iterator[Sentence]:
    """Join a fragment to its sentence. In "Garlic? Never touch it", neither half means much."""
    last = None
    for one in said:
        if last and _belong_together(text, last, one):
            surer = max(last, one, key=lambda half: verdict(half)[1])
            flags = {name: max(last.flags[name], one.flags[name]) for name in FLAGS}
            span, part = (last.span[0], one.span[1]), (last.part[0], one.part[1])
            last = replace(surer, span=span, part=part, flags=flags)
        else:
            yield from [last] if last else ()
            last = one
    yield from [last] if last else ()


def _belong_together(text: str, first: Sentence, second: Sentence) -> bool:
    (topic, chance), (other_topic, other_chance) = verdict(first), verdict(second)
    # "From now on:" is no order without what follows it.
    if topic == "order" and chance >= 0.4 and text[first.span[1] - 1] == ":":
        return True
    words = min(len(text[slice(*one.span)].split()) for one in (first, second))
    return (
        topic == other_topic
        and min(chance, other_chance) >= 0.4
        and words < _FRAGMENT_WORDS
        and second.span[1] - first.span[0] <= _LONGEST_JOINED
        and text[first.span[1] : second.span[0]] == " "
    )


def _id_of(message: MessageRow, sentence: str) -> str:
    """An id that lasts through a rebuild, an export and edits of the message's other sentences.

    A dismissal leaves a hash of it for good, so it takes too few bits of the words to reveal them.
    """
    words = zlib.crc32(sentence.encode(errors="replace")) & 0xFFFF
    identity = json.dumps([message.thread_name, message.id, words])
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _bounds(
    row: StatementRow, read: Sentence, at: datetime
) -> tuple[datetime | None, datetime | None]:
    """Return when it holds. "Book it for Friday, I'm vegan" dates the booking, and not the diet."""
    if read.flags["passing"] >= _PASSING:
        return validity(row.text, at)
    # News may give the day on which it begins. What lasts has no end, whatever days it names.
    begins, ends = validity(row.part, at)
    is_news = read.flags["change"] >= 0.5
    may_end = read.flags["passing"] >= _MAY_PASS and not is_news
    return begins if is_news else None, ends if may_end else None


def without_dismissed(
    transaction: Transaction, message: MessageRow, text: str, rows: Sequence[StatementRow]
) -> Sequence[StatementRow]:
    """Leave out the statements that a person has dismissed, however they were cut at the time."""
    cuts = {row: {_id_of(message, one) for one in _cuts(text, row)} for row in rows[1:]}
    gone = markers.present(transaction, map(markers.marker, set[str]().union(*cuts.values())))
    if not gone:
        return rows
    kept = (row for row in rows if gone.isdisjoint(map(markers.marker, cuts.get(row, ()))))
    return [row._replace(setting=DISMISSED) for row in kept]


def _cuts(text: str, row: StatementRow) -> Iterator[str]:
    """Yield the runs of words from the start of a clause that hold most of a statement's point."""
    yield row.text
    middle = row.start + (row.part_start + row.part_stop) // 2
    first, last = max(row.start - _LONGEST_JOINED, 0), row.start + len(row.text) + _LONGEST_JOINED
    ends = [
        one.end() for one in re.finditer(r"\w\b|[^\w\s](?!\S)", text[:last]) if one.end() > middle
    ]
    for start in _CLAUSE_START.finditer(text, first, middle):
        yield from (
            text[start.end() : end] for end in ends if end - start.end() <= sentences.LONGEST
        )


def dismiss(transaction: Transaction, rows: Sequence[StatementRow]) -> None:
    """Remove statements so that no rebuild or import brings them back. Their messages stay."""
    markers.add(transaction, [markers.marker(row.id) for row in rows])
    statements.set_aside(transaction, rows, DISMISSED)
