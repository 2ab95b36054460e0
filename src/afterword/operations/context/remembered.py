"""Chooses what a context brings up from memory."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from itertools import chain, zip_longest
from typing import TypeVar

from afterword.core import ScopeHandle
from afterword.kinds.profile import choosing, questions
from afterword.kinds.profile.choosing import Selection
from afterword.kinds.profile.entries import Entry
from afterword.models.encoder import Floats
from afterword.operations import profile
from afterword.operations.context import fitting, last_conversation, memories, subject
from afterword.operations.context.last_conversation import LastConversation
from afterword.operations.context.turns import FRAMING_TOKENS, Turn
from afterword.recall.hits import Ranked
from afterword.recall.inquiry import Results
from afterword.recall.packing import TokenCounter
from afterword.recall.request import KINDS, Request
from afterword.storage.addresses import Stretch, is_within

Found = TypeVar("Found")

_SMALLEST_ENTRY_TOKENS, _MOST_RECALLED = 40, 100
# The best hits bring the other half of their exchange, since a reply seldom repeats its subject.
_HITS_WITH_PARTNER = 2
# The shares of the room that the core may take, and the whole profile. A question about the past is
# better served by recall, so there the profile takes less.
_CORE_SHARE, _PROFILE_SHARE, _SHARE_FOR_THE_PAST = 0.3, 0.8, 0.35
_LEAST_CORE_TOKENS, _MOST_PROFILE_TOKENS = 120, 900
# A thread counts as new for this many exchanges, and the last one's line may take this share.
_NEW_THREAD_EXCHANGES, _LAST_CONVERSATION_SHARE = 3, 0.2
RECALLED = "From earlier:"
_HEADINGS = f"{profile.HEADING}\n{RECALLED}\n"


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """Where a conversation stands when its next prompt is built."""

    # The message to answer, and the turns before it that the prompt shows.
    query: str
    earlier: Sequence[Turn]
    # Whether those turns are all that the thread has before the message.
    is_whole: bool
    # The thread's number, which is 0 if nothing of it is stored.
    thread: int
    # The messages and the ids of the facts that must not be brought up, mostly as they are shown.
    skip: tuple[Stretch, ...]
    pinned: Collection[str]
    at: object
    profile: bool
    # The name on the message to answer, where several people speak.
    speakers: Collection[str] = ()


def remembered(scope: ScopeHandle, situation: Situation, room: int) -> str | None:
    """The fenced text of what is worth bringing up, within `room` tokens."""
    count = scope.core.count_tokens
    if room < _SMALLEST_ENTRY_TOKENS:
        return None
    searched = _searches(scope, situation, room)
    # A bare "hello" is a little like any small talk, and would fill the room with it.
    results = [
        found.ranked for asked, found in searched.items() if not subject.is_pleasantry(asked)
    ]
    ranked = [
        one
        for one in _in_turns(results, _identity)
        if one.hit.role != "system"
        and not (one.hit.kind == "fact" and one.hit.id in situation.pinned)
    ]
    vectors = {question: found.vector for question, found in searched.items()}
    heading = memories.heading(moment := next(iter(searched.values())).at)
    left = room - count(memories.fenced("memory", heading, ""))
    selection, last = Selection(moment.tzinfo or UTC, count), None
    played: set[int] = set()
    if situation.profile:
        known = profile.known(scope, situation.at)
        played = {
            one.serial
            for one in ranked
            if (one.hit.kind, one.hit.scope) == ("message", scope.labels)
            and known.entries.is_played(one.serial, one.hit.at)
        }
        last = _last_conversation(scope, situation, _LAST_CONVERSATION_SHARE * room)
        left -= count(last.line()) + 1 if last else 0
        _choose_profile(selection, scope, known, situation, vectors, left - count(_HEADINGS))
    about = selection.lines
    scope.saw(one.fact for one in about if one.fact)
    ranked = [one for one in ranked if not _only_repeats(one, selection)]
    recalled = _beside(about, ranked, played, left - (count(_HEADINGS) if about else 0), count)
    while about or recalled or last:
        shown = [*(one.text for one in about), *(one.hit.text for one, _ in recalled)]
        lines = [last.line(shown)] if last else []
        lines += [profile.HEADING, *profile.in_order(about)] if about else []
        lines += [RECALLED] if about and recalled else []
        text = memories.fenced("memory", heading, "\n".join([*lines, *memories.in_order(recalled)]))
        if count(text) <= room:
            return text
        # A caller's counter need not give the sum of the lines for the whole.
        if recalled or about:
            recalled.pop() if recalled else about.popitem()
        else:
            last = None
    return None


def _last_conversation(
    scope: ScopeHandle, situation: Situation, most: float
) -> LastConversation | None:
    exchanges = fitting.exchanges(situation.earlier)
    if not situation.is_whole or len(exchanges) >= _NEW_THREAD_EXCHANGES:
        return None
    last = last_conversation.find(scope, situation.thread, situation.at)
    return last if last and scope.core.count_tokens(last.line()) <= most else None


def _only_repeats(one: Ranked, selection: Selection) -> bool:
    """Whether a user's message adds nothing to the profile, as when they said a thing twice."""
    return one.hit.role == "user" and selection.says(one.hit.text, one.hit.name)


def _searches(scope: ScopeHandle, situation: Situation, room: int) -> dict[str, Results]:
    """Search for the message, and for the one that raised the subject that it goes on with.

    The second search is the one that was made back then, so what it found stays in the prompt.
    """
    earlier = subject.inherited(situation.query, fitting.exchanges(situation.earlier))
    # The last message that named something may have narrowed the subject.
    named = [one for one in (*earlier[1:], situation.query) if subject.names_a_subject(one)]
    chosen = dict.fromkeys([*named[-1:], *earlier[:1]] or [situation.query])
    return {one: scope.search(_request(situation, one, room)) for one in chosen}


def _identity(one: Ranked) -> object:
    return one.hit.scope, one.serial


def _in_turns(lists: Sequence[Sequence[Found]], identity: Callable[[Found], object]) -> list[Found]:
    """Merge lists that are each best first, without repeats."""
    merged: dict[object, Found] = {}
    for row in zip_longest(*lists):
        for one in row:
            if one is not None:
                merged.setdefault(identity(one), one)
    return list(merged.values())


def _request(situation: Situation, question: str, room: int) -> Request:
    return Request(
        question=question,
        limit=min((room + FRAMING_TOKENS) // _SMALLEST_ENTRY_TOKENS, _MOST_RECALLED),
        kinds=KINDS,
        floor=True,
        at=situation.at,
        skip=situation.skip,
        asking_thread=situation.thread,
        partners=_HITS_WITH_PARTNER,
    )


def _choose_profile(
    selection: Selection,
    scope: ScopeHandle,
    known: profile.Known,
    situation: Situation,
    vectors: Mapping[str, Floats | None],
    room: int,
) -> None:
    """Select the core and what bears on the request, before anything recalled takes their room."""
    places = []
    for place in known.places:
        entry = known.entries.all[place]
        if entry.fact and entry.id in situation.pinned:
            selection.shown.append(entry)
        elif entry.fact or not is_within(entry.message or 0, situation.skip):
            places.append(place)
    known = replace(known, places=places)
    speakers = {one.speaker for one in known.holding if one.speaker}
    core = choosing.core_in_order(known.holding, situation.speakers)
    if any(questions.is_about_the_user(*asked, scope.core.encoding) for asked in vectors.items()):
        selection.fill([*core, *choosing.in_general(known.holding)], room)
    elif all(named := [questions.speakers_looked_up(one, speakers) for one in vectors]):
        # Recall answers such a question far better. Only limits and orders may still bear on it.
        kept = {(name, "order") for name in (*situation.speakers, None)}
        kept |= {(name, topic) for name in chain(*named) for topic in ("health", "diet")}
        bearing = (one for one in core if one.fact or (one.speaker, one.topic) in kept)
        selection.fill(bearing, min(room, _LEAST_CORE_TOKENS))
    else:
        for_core = max(_CORE_SHARE * room, min(room, _LEAST_CORE_TOKENS))
        selection.fill(core, min(for_core, profile.MOST_CORE_TOKENS))
        share = (
            _SHARE_FOR_THE_PAST
            if all(map(questions.is_about_the_past, vectors))
            else _PROFILE_SHARE
        )
        most = min(share * room, _MOST_PROFILE_TOKENS)
        selection.fill(
            _in_turns(
                [
                    known.for_request(*asked, scope.core.encoding.scale())
                    for asked in vectors.items()
                ],
                id,
            ),
            most,
        )


def _beside(
    about: dict[Entry, str],
    ranked: Sequence[Ranked],
    played: Collection[int],
    room: int,
    count: TokenCounter,
) -> list[tuple[Ranked, str]]:
    """The recalled memories that fit beside a profile, so that nothing is said twice.

    Where a recalled message holds a statement and more, the statement leaves `about`. `played`
    has the serials of the messages that were said in a role-play.
    """
    facts = {entry.id for entry in about if entry.fact}
    quoted: dict[int | None, list[Entry]] = defaultdict(list)
    for entry in about:
        quoted[None if entry.fact else entry.message].append(entry)
    room -= sum(count(line) + 1 for line in about.values())
    chosen = []
    for one in ranked:
        inside = quoted.get(one.serial, []) if one.hit.kind == "message" else []
        if inside and sum(len(entry.text) + 1 for entry in inside) >= len(one.hit.text.strip()):
            continue
        if one.hit.kind == "fact" and one.hit.id in facts:
            continue
        freed = sum(
            count(about[entry]) + 1 for entry in inside if entry.text in one.hit.text[one.best]
        )
        for _, line in memories.fitting([one], room + freed, count, is_played=one.serial in played):
            for entry in (entry for entry in inside if entry.text in line):
                room += count(about.pop(entry)) + 1
            room -= count(line) + 1
            chosen.append((one, line))
    return chosen
