"""The second step: candidates from each source of memories, best first, with no thought of room."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest

from afterword.base import validation
from afterword.base.language.claims import content
from afterword.core import ScopeHandle
from afterword.kinds.episodes import lookup
from afterword.kinds.episodes.recording import RUNS, holders
from afterword.kinds.instructions.feedback import part_names
from afterword.kinds.instructions.versions import Part
from afterword.kinds.profile import choosing
from afterword.kinds.profile.entry import Entry
from afterword.models.encoder import Floats
from afterword.operations.context import fitting
from afterword.operations.profile import Known
from afterword.operations.removal import replies
from afterword.operations.runs.lessons import FAILED, WORKED
from afterword.prompt.limits import BARS, Origin
from afterword.prompt.lines import Candidate, Line, Situation, Source, quoting
from afterword.prompt.understand import Understanding
from afterword.prompt.vetting import Vetting
from afterword.recall import conversations, hits
from afterword.recall.hits import Ranked
from afterword.recall.packing import day, is_from_document
from afterword.recall.request import Request
from afterword.recall.said import Messages, Said
from afterword.records import Episode, Examples
from afterword.storage import addresses
from afterword.storage.tables import episodes, threads, withheld
from afterword.storage.tables.timeline import Within
from afterword.storage.transaction import Transaction

_SMALLEST_LINE_TOKENS, _MOST_RECALLED, _FOR_A_TASK = 40, 100, 20
_EXAMPLES_PER_SET, _ASKED_CHARACTERS = 3, 2_000
# The best hits bring the other half of their exchange, since a reply seldom repeats its subject.
_HITS_WITH_PARTNER = 2
# A reply of at most the first length goes with its question, and one of the second needs it.
_SHORT_REPLY, _BARE_REPLY = 200, 24
_MOST_STEPS = 7
_LAST_CONVERSATION_CHARACTERS = 240


def for_message(
    scope: ScopeHandle, message: Understanding, where: Situation, known: Known, room: int
) -> dict[Origin, Iterable[Candidate]]:
    """Gather what may bear on a message."""
    is_past = message.kind == "about the past"
    request = Request(
        question="",
        limit=min(room // _SMALLEST_LINE_TOKENS + 1, _MOST_RECALLED if is_past else _FOR_A_TASK),
        explain=True,
        at=where.at,
        skip=where.skip,
        asking_thread=where.thread,
        partners=_HITS_WITH_PARTNER,
    )
    searched = {
        text: scope.search(replace(request, question=text, reading=reading))
        for text, reading in message.subjects.items()
    }
    ranked = _in_turns([one.ranked for one in searched.values()])
    vectors = {text: one.vector for text, one in searched.items()}
    near = nearness(scope, known, where, vectors)
    vetting = Vetting(scope, known, message, where, near)
    orders = {one.by_time for one in searched.values()}
    ranked = vetting.worth_sending(ranked, is_by_time="hits" in orders, is_broad="text" in orders)
    pieces = [one for one in ranked if is_from_document(one.hit)]
    # A customer seldom uses a manual's words.
    pieces.sort(key=lambda one: -hits.match(one, meaning=2))
    ranked = [one for one in ranked if not is_from_document(one.hit)]
    found: dict[Origin, Iterable[Candidate]] = {
        "recall": vetting.recalled(ranked, _other_halves(scope, ranked, where)),
        "documents": vetting.recalled(pieces, {}),
    }
    if message.subjects and where.has_runs:
        found["runs"] = _similar_runs(scope, list(message.subjects)[-1], where, vetting, room // 3)
    if where.with_profile:
        found |= of_profile(message, near, vetting)
        if where.is_new and message.kind == "small talk":
            found["last conversation"] = _last_conversation(scope, where, vetting)
    return {origin: _without(where.copies, some) for origin, some in found.items()}


def _without(shown: Collection[str], found: Iterable[Candidate]) -> Iterator[Candidate]:
    for one in found:
        if one.line.words not in shown:
            yield replace(one, needs=tuple(line for line in one.needs if line.words not in shown))


def nearness(
    scope: ScopeHandle, known: Known, where: Situation, asked: Mapping[str, Floats | None]
) -> dict[Entry, float]:
    """Say how near to any of these texts each entry is that the prompt does not show anyway."""
    unseen = [
        one
        for one in known.holding
        if one.fact or not addresses.is_within(one.message or 0, where.skip)
    ]
    scale = scope.core.encoding.scale()
    each = [
        choosing.nearness(unseen, content(text[:_ASKED_CHARACTERS]), known.likeness(vector, scale))
        for text, vector in asked.items()
    ]
    if len(each) == 1:
        return each[0]
    return {one: max((near[one] for near in each), default=0) for one in unseen}


def of_profile(
    message: Understanding, near: Mapping[Entry, float], vetting: Vetting
) -> dict[Origin, Iterable[Candidate]]:
    """Gather the profile's entries. Each source is vetted only if the table gives it a turn."""
    least = BARS[message.kind].entry if message.kind in BARS else 1
    listed = choosing.in_general(near) if message.kind == "about the user" else ()
    limits = choosing.limits(near, message.sides)
    bearing = choosing.bearing(near, message.sides, least)
    return {
        "always": vetting.entries(choosing.always(near), "Always sent"),
        "limits": vetting.entries(limits, "A limit that the request bears on", do_bear=True),
        "bearing": vetting.entries(bearing, "It bears on the request"),
        "listed": vetting.entries(listed, "The request asks about the user"),
    }


def instructions(
    scope: ScopeHandle, transaction: Transaction, names: Sequence[str] | None
) -> Iterator[Line]:
    """Yield a line for each named part that has any rule. None names all of them."""
    defaults = scope.core.instructions
    for name in part_names(transaction, defaults) if names is None else names:
        part = Part(transaction, name, defaults.get(name, ""))
        if rules := part.merged():
            versions = tuple(part.versions.items())
            source = Source("instructions", scope.labels, name, versions=versions)
            yield Line("instructions", source, "Always sent", "\n".join(one.text for one in rules))


def pinned(transaction: Transaction, at: object) -> list[Line]:
    return [quoting("pinned", hit, "Pinned") for hit in hits.pinned(transaction, at)]


def sets_with_episodes(transaction: Transaction, names: Sequence[str]) -> list[str]:
    return [
        name
        for name in names
        if any(episodes.newest(one, name, 1) for one in holders(transaction, name))
    ]


def similar_cases(
    scope: ScopeHandle, sets: Sequence[str], asked: str, most: int
) -> Iterator[Candidate]:
    """Yield the most similar episodes of each set, each shortened to `most` tokens."""
    for name in sets:
        for episode in lookup.similar(scope, name, asked[:_ASKED_CHARACTERS], _EXAMPLES_PER_SET):
            yield _case(scope, episode, f"A similar case in “{name}”", most)


def _similar_runs(
    scope: ScopeHandle, asked: str, where: Situation, vetting: Vetting, most: int
) -> Iterator[Candidate]:
    """Yield the shortest run like this one that worked, and the latest that did not."""
    found = lookup.alike(scope, RUNS, asked[:_ASKED_CHARACTERS])
    runs = [
        one
        for one, cited in found.items()
        if not any(addresses.is_within(at, where.skip) for at in cited)
        and str(one.input) not in where.copies
    ]

    def size(run: Episode, name: str = "calls") -> int:
        return int(run.metadata.get(name, 0))

    failed = [one for one in runs if one.outcome == FAILED]
    failed.sort(key=lambda one: one.at, reverse=True)
    # Of a run that nobody reported on, it is known only that no error was left standing.
    good = [
        one
        for one in runs
        if one.outcome == WORKED
        or (one.outcome != FAILED and size(one) > 1 and not size(one, "unmended"))
    ]
    good.sort(key=lambda one: (one.outcome != WORKED, size(one), -one.at.timestamp()))
    for some, why in ((good, "A similar run that worked"), (failed, "A similar run that failed")):
        usable = (one for one in some if vetting.may_quote(found[one], str(one.input)))
        yield from (_case(scope, one, why, most) for one in islice(usable, 1))


def _case(scope: ScopeHandle, episode: Episode, why: str, most: int) -> Candidate:
    words = fitting.shortened(str(Examples([episode])), most, scope.core.count_tokens)
    source = Source("episode", episode.scope, episode.id, tokens=most)
    return Candidate(Line("examples", source, why, words))


def _other_halves(
    scope: ScopeHandle, ranked: Sequence[Ranked], where: Situation
) -> dict[int, list[Ranked]]:
    """Find the short answer to each question, and what each bare answer was said to."""
    wanted = []
    for one in ranked:
        if one.hit.role in ("user", "assistant"):
            wanted += [(one, -1)] if len(one.hit.text) <= _BARE_REPLY else []
            wanted += [(one, 1)] if one.hit.text.rstrip().endswith("?") else []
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
                hit = hits.of_message(half, messages.labels, messages.zone, one.hit.score)
                ending = slice(max(start, length - _SHORT_REPLY), length)
                found.setdefault(one.serial, []).append(Ranked(hit, ending, serial))
    return found


def _is_step(said: Said) -> bool:
    if said.view.voice == "assistant":
        return not replies.is_answer(json.loads(said.row.body))
    return said.view.voice == "tool"


def _last_conversation(
    scope: ScopeHandle, where: Situation, vetting: Vetting
) -> Iterator[Candidate]:
    """Yield the day of the latest other conversation, with its summary or its opening words."""
    with scope.reading() as transaction:
        until = None if where.at is None else validation.moment_or_now(where.at, transaction.zone)
        within = Within(until=until, skip=(addresses.thread_serials(where.thread),))
        if not (last := next(conversations.walk(transaction, within, newest_first=True), None)):
            return
        number = addresses.thread_of(last.last_serial)
        summary = threads.latest_summary(transaction, number)
        # A summary is for its own thread, so it tells of what is withheld there too.
        hidden = withheld.stretches(transaction)
        has_withheld = any(addresses.thread_of(one) == number for one, _ in hidden)
        (row,) = threads.by_serials(transaction, [last.opening_serial or last.first_serial])
        said = threads.to_message(row, transaction.zone)
    source = Source("message", scope.labels, said.id, row.serial, said.thread)
    lead, words = "The user began", said.text if last.opening else ""
    # A summary that ends before this conversation began is about the thread's earlier ones.
    if summary and not has_withheld and last.first_serial <= summary.serial <= last.last_serial:
        source = Source("summary", scope.labels, said.thread, summary.serial)
        lead, words = "Its summary", summary.text
    words = words if vetting.is_open(last.serials) else ""
    stop, most = len(words), _LAST_CONVERSATION_CHARACTERS
    if stop > most:
        stop = max(words.rfind(" ", 0, most), most // 2)
    label = f"The last conversation was on {day(last.last_at)}. {lead}"
    label += ": " if stop == len(words) else " (excerpt): "
    source, why = replace(source, span=(0, stop)), "The thread has just begun"
    line = Line("last conversation", source, why, words[:stop], label)
    yield Candidate(line, line.bare) if words.strip() else Candidate(line.bare)


def _in_turns(lists: Sequence[Sequence[Ranked]]) -> list[Ranked]:
    """Merge lists that are each best first. Of a hit in several, the better match counts."""
    merged: dict[object, Ranked] = {}
    for one in (one for turn in zip_longest(*lists) for one in turn if one):
        known = merged.setdefault(key := (one.hit.scope, one.serial), one)
        merged[key] = one if hits.match(one) > hits.match(known) else known
    return list(merged.values())
