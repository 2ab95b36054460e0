"""The second step: candidates from each source of memories, best first, with no thought of room."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import TypeVar

from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.kinds.episodes import lookup
from afterword.kinds.instructions.feedback import part_names
from afterword.kinds.instructions.versions import Part
from afterword.kinds.profile import choosing
from afterword.kinds.profile.entries import Entry
from afterword.operations.context import fitting
from afterword.operations.profile import Known
from afterword.operations.removal import interrupted
from afterword.prompt.limits import Origin
from afterword.prompt.lines import Line, Source, quoting
from afterword.prompt.understand import Understanding
from afterword.recall import conversations, hits
from afterword.recall.hits import Ranked
from afterword.recall.inquiry import Results
from afterword.recall.packing import day
from afterword.recall.request import KINDS, Request
from afterword.recall.said import Messages, Said
from afterword.records import Examples
from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.tables import episodes, summaries, threads, withheld
from afterword.storage.tables.timeline import Within
from afterword.storage.transaction import Transaction

Item = TypeVar("Item")

_SMALLEST_LINE_TOKENS, _MOST_RECALLED = 40, 100
_EXAMPLES_PER_SET, _ASKED_CHARACTERS = 3, 2_000
# The best hits bring the other half of their exchange, since a reply seldom repeats its subject.
_HITS_WITH_PARTNER = 2
# A reply of at most the first length goes with its question, and one of the second needs it.
_SHORT_REPLY, _BARE_REPLY = 200, 24
_MOST_STEPS = 7
_LAST_CONVERSATION_CHARACTERS = 240


@dataclass(frozen=True, slots=True)
class Candidate:
    line: Line
    # What may stand in for a long line: its most telling passage.
    shorter: Line | None = None
    # What must come with it, as an answer must with its question.
    needs: tuple[Line, ...] = ()
    # The profile's entry that it shows.
    entry: Entry | None = None


Gathered = Mapping[Origin, Iterable[Candidate]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """Where a conversation stands when its next prompt is built."""

    # The thread's number, which is 0 if nothing of it is stored, and whether it has just begun.
    thread: int
    is_new: bool
    # The messages that must not be brought up, mostly because they are shown.
    skip: tuple[Stretch, ...]
    at: object
    # The name on the message to answer, where several people speak.
    speakers: Collection[str] = ()


def for_message(
    scope: ScopeHandle, message: Understanding, where: Situation, known: Known | None, room: int
) -> dict[Origin, Iterable[Candidate]]:
    """Gather what may bear on a message. `known` is the profile, unless that is not wanted."""
    request = Request(
        question="",
        limit=min(room // _SMALLEST_LINE_TOKENS + 1, _MOST_RECALLED),
        kinds=KINDS,
        floor=True,
        at=where.at,
        skip=where.skip,
        asking_thread=where.thread,
        partners=_HITS_WITH_PARTNER,
    )
    searched = {one: scope.search(replace(request, question=one)) for one in message.subjects}
    ranked = _in_turns(
        [one.ranked for one in searched.values()], lambda one: (one.hit.scope, one.serial)
    )
    found: dict[Origin, Iterable[Candidate]] = {"recall": _recalled(scope, ranked, where, known)}
    if known is not None:
        found |= _profile(scope, known.outside(where.skip), message, where.speakers, searched)
        found["last conversation"] = _last_conversation(scope, where) if where.is_new else ()
    return found


def instructions(
    scope: ScopeHandle, transaction: Transaction, names: Sequence[str] | None
) -> Iterator[Line]:
    """Yield a line for each named part that has any rule. None names all of them."""
    defaults = scope.core.instructions
    for name in part_names(transaction, defaults) if names is None else names:
        part = Part(transaction, name, defaults.get(name, ""))
        if rules := part.merged():
            source = Source(
                "instructions", scope.labels, name, versions=tuple(part.versions.items())
            )
            yield Line("instructions", source, "Always sent", "\n".join(one.text for one in rules))


def pinned(transaction: Transaction, at: object) -> list[Line]:
    return [quoting("pinned", hit, "Pinned") for hit in hits.pinned(transaction, at)]


def sets_with_episodes(transaction: Transaction, names: Sequence[str]) -> list[str]:
    sources = [one for one in transaction.visible() if one.state.episode_changes]
    return [name for name in names if any(episodes.newest(one, name, 1) for one in sources)]


def similar_cases(
    scope: ScopeHandle, sets: Sequence[str], asked: str, most: int
) -> Iterator[Candidate]:
    """Yield the most similar episodes of each set, each shortened to `most` tokens."""
    for name in sets:
        for episode in lookup.similar(scope, name, asked[:_ASKED_CHARACTERS], _EXAMPLES_PER_SET):
            words = fitting.shortened(str(Examples([episode])), most, scope.core.count_tokens)
            source = Source("episode", episode.scope, episode.id, tokens=most)
            yield Candidate(Line("examples", source, f"A similar case in “{name}”", words))


def entries(known: Known, chosen: Iterable[Entry], why: str) -> Iterator[Candidate]:
    for entry in chosen:
        if len(entry.text) > choosing.LONGEST_LINE and not entry.is_marked:
            continue
        line = quoting("profile", choosing.as_hit(entry, known.labels, known.zone), why)
        if not entry.fact:
            span = (entry.start, entry.start + len(entry.text))
            line = replace(line, source=replace(line.source, serial=entry.message or 0, span=span))
        yield Candidate(line, entry=entry)


def _profile(
    scope: ScopeHandle,
    known: Known,
    message: Understanding,
    speakers: Collection[str],
    searched: Mapping[str, Results],
) -> Gathered:
    """Each source is worked out only if the table gives it a turn."""

    def core() -> Iterator[Entry]:
        found = choosing.core_in_order(known.holding, speakers)
        # Of another person, only their limits and the asker's orders may still bear on it.
        kept = {(name, "order") for name in (*speakers, None)}
        kept |= {(name, topic) for name in message.people for topic in ("health", "diet")}
        return (
            one
            for one in found
            if not message.people or one.fact or (one.speaker, one.topic) in kept
        )

    def bearing() -> Iterator[Entry]:
        scale = scope.core.encoding.scale()
        each = [known.for_request(text, one.vector, scale) for text, one in searched.items()]
        yield from _in_turns(each, id)

    def listed() -> Iterator[Entry]:
        yield from choosing.in_general(known.holding)

    return {
        "core": entries(known, core(), "In the profile's core"),
        "bearing": entries(known, bearing(), "Said of the user, and close to the request"),
        "listed": entries(known, listed(), "The request asks about the user"),
    }


def _recalled(
    scope: ScopeHandle, ranked: Sequence[Ranked], where: Situation, known: Known | None
) -> list[Candidate]:
    def line(one: Ranked, why: str, span: slice | None = None) -> Line:
        is_message = one.hit.kind == "message"
        is_played = bool(is_message and known and known.entries.is_played(one.serial, one.hit.at))
        serial = one.serial if is_message else 0
        return quoting("recalled", one.hit, why, serial, span, is_played=is_played)

    ranked = [one for one in ranked if one.hit.role != "system"]
    other_halves = _other_halves(scope, ranked, where)
    candidates = []
    for place, one in enumerate(ranked, 1):
        why = f"Result {place} of the search"
        needs = tuple(
            line(half, "The other half of a question and its answer", half.best)
            for half in (other_halves.get(one.serial, ()) if one.hit.kind == "message" else ())
        )
        whole, shorter = line(one, why), line(one, why, one.best)
        candidates.append(Candidate(whole, shorter if shorter.source.span else None, needs))
    return candidates


def _other_halves(
    scope: ScopeHandle, ranked: Sequence[Ranked], where: Situation
) -> dict[int, list[Ranked]]:
    """Find the short answer to each question, and what each bare answer was said to."""
    wanted = [
        (one, step)
        for one in ranked
        if one.hit.role in ("user", "assistant")
        for step, is_half in (
            (-1, len(one.hit.text) <= _BARE_REPLY),
            (1, one.hit.text.rstrip().endswith("?")),
        )
        if is_half
    ]
    if not wanted:
        return {}
    with scope.reading() as transaction:
        skip = (*where.skip, *withheld.stretches(transaction, but_for=[where.thread]))
        near = [
            [addresses.neighbour(one.serial, step * far) for far in range(1, _MOST_STEPS + 1)]
            for one, step in wanted
        ]
        messages = Messages(transaction)
        said = messages.read(one for one in chain(*near) if not addresses.is_within(one, skip))
    found: dict[int, list[Ranked]] = {}
    for (one, step), serials in zip(wanted, near, strict=True):
        # An answer may come after the calls of tools.
        serial = next((at for at in serials if at not in said or not _is_step(said[at])), 0)
        half = said.get(serial)
        if half and {half.view.voice, one.hit.role} == {"user", "assistant"}:
            length = len(text := half.view.text)
            if text.strip() and (step < 0 or length <= _SHORT_REPLY):
                start = text.find(" ", length - _SHORT_REPLY) + 1 if length > _SHORT_REPLY else 0
                hit = hits.of_message(half, messages, one.hit.score, None)
                ending = slice(max(start, length - _SHORT_REPLY), length)
                found.setdefault(one.serial, []).append(Ranked(hit, ending, serial))
    return found


def _is_step(said: Said) -> bool:
    if said.view.voice == "assistant":
        return not interrupted.is_answer(json.loads(said.row.body))
    return said.view.voice == "tool"


def _last_conversation(scope: ScopeHandle, where: Situation) -> Iterator[Candidate]:
    """Yield the day of the latest other conversation, with its summary or its opening words."""
    with scope.reading() as transaction:
        until = None if where.at is None else validation.moment_or_now(where.at, transaction.zone)
        within = Within(until=until, skip=(addresses.thread_serials(where.thread),))
        if not (found := conversations.latest(transaction, 1, within)):
            return
        last, number = found[0], addresses.thread_of(found[0].last_serial)
        summary = summaries.latest(transaction, number)
        # A summary is for its own thread, so it tells of what is withheld there too.
        has_withheld = any(
            addresses.thread_of(one) == number for one, _ in withheld.stretches(transaction)
        )
        (row,) = threads.by_serials(transaction, [last.opening_serial or last.first_serial])
        said = threads.to_message(row, transaction.zone)
    source = Source("message", scope.labels, said.id, row.serial, said.thread)
    lead, words = "The user began", said.text if last.opening else ""
    # A summary that ends before this conversation began is about the thread's earlier ones.
    if summary and not has_withheld and last.first_serial <= summary.serial <= last.last_serial:
        source = Source("summary", scope.labels, said.thread, summary.serial)
        lead, words = "Its summary", summary.text
    stop = (
        len(words)
        if len(words) <= _LAST_CONVERSATION_CHARACTERS
        else (
            max(
                words.rfind(" ", 0, _LAST_CONVERSATION_CHARACTERS),
                _LAST_CONVERSATION_CHARACTERS // 2,
            )
        )
    )
    label = f"The last conversation was on {day(last.last_at)}. {lead}"
    label += ": " if stop == len(words) else " (excerpt): "
    source, why = replace(source, span=(0, stop)), "The thread has just begun"
    line = Line("last conversation", source, why, words[:stop], label)
    yield Candidate(line, line.bare) if words.strip() else Candidate(line.bare)


def _in_turns(lists: Sequence[Sequence[Item]], identity: Callable[[Item], object]) -> list[Item]:
    """Merge lists that are each best first, without repeats."""
    merged: dict[object, Item] = {}
    for one in chain.from_iterable(zip_longest(*lists)):
        if one is not None:
            merged.setdefault(identity(one), one)
    return list(merged.values())
