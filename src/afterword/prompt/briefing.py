"""Takes the four steps where no history is sent: for the profile, and for a coding agent."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.kinds.profile import choosing
from afterword.operations import profile as profiles
from afterword.prompt import gather, limits, project, render, wording
from afterword.prompt.gather import Candidate
from afterword.prompt.limits import Origin, Use
from afterword.prompt.lines import Line, Section
from afterword.prompt.pack import Packed, pack
from afterword.recall.question import split_question
from afterword.records import Hit, Profile, ProfileEntry
from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.tables import threads

_LONGEST_REQUEST = 1_000
_CORE = "In the profile's core"


def profile(scope: ScopeHandle, request: str | None, budget: int | None, at: object) -> Profile:
    known, core = profiles.known(scope, at), scope.core
    gathered: dict[Origin, Iterable[Candidate]] = {
        "core": gather.entries(known, choosing.core_in_order(known.holding, ()), _CORE)
    }
    if request is None:
        gathered["listed"] = gather.entries(known, choosing.in_general(known.holding), "Listed")
    else:
        encoded = core.encoding.question(split_question(request))
        bearing = known.for_request(
            request, encoded.vector if encoded else None, core.encoding.scale()
        )
        gathered["bearing"] = gather.entries(known, bearing, "Close to the request")

    def text(lines: Iterable[Line]) -> str:
        return "".join(render.memories(lines, known.moment))

    room, count = math.inf if budget is None else budget, core.count_tokens
    lines = pack(
        gathered, limits.TABLE["profile"], room, count, lambda some: count(text(some))
    ).lines
    found = profiles.described(
        scope, known, {entry: one.why == _CORE for one, entry in lines.items() if entry}
    )
    result, ids = Profile(found), {one.id for one in found}
    result._prompt = text(one for one in lines if one.source.id in ids)
    return result


@dataclass(frozen=True, slots=True)
class Workplace:
    """The scope that an agent works in. If that is a project's, `person` is the one above it."""

    scope: ScopeHandle
    person: ScopeHandle | None = None

    def profile(self, request: str | None, budget: int) -> list[ProfileEntry]:
        """Return the person's profile, and then what they said of themselves in the project."""
        if self.person is None:
            return list(profile(self.scope, request, budget, None))
        own = profile(self.scope, None, min(budget // 4, 2 * limits.CORE), None)
        # A taste that is stated in a project, such as "I don't like the padding", soon passes.
        statements = [one for one in own if one.kind == "statement" and one.core]
        return [*profile(self.person, request, budget * 3 // 4, None), *statements]

    def opening(self, budget: int, *, thread: str | None = None, with_last: bool = True) -> str:
        """Return the instructions, the profile, the notes and the end of the last conversation.

        The result is empty if nothing is known. `thread` names the conversation that is starting.
        """
        with self.scope.reading() as transaction:
            now = validation.moment_or_now(None, transaction.zone)
            rules = [
                Candidate(replace(part, words=rule))
                for part in gather.instructions(self.scope, transaction, None)
                for rule in filter(str.strip, part.words.split("\n"))
            ]
            pinned = (one.hit for one in gather.pinned(transaction, None) if one.hit)
            gathered: dict[Origin, Iterable[Candidate]] = {
                "instructions": rules,
                "pinned": project.candidates("pinned", pinned, "Pinned"),
                "ending": project.ending(transaction, thread) if with_last else [],
                "notes": project.notes(transaction) if self.person else [],
                "decisions": project.decided(transaction) if self.person else [],
            }
        entries = map(_as_hit, self.profile(None, budget))
        gathered["listed"] = project.candidates("profile", entries, "Said of the user")
        use: Use = "project's opening" if self.person else "opening"
        most: list[Section] = ["instructions", "notes"]
        packed = self._pack(gathered, use, budget, lambda some: render.briefing(some, now, most))
        shown = {one.source.id for one in packed.lines}
        has_more = any(one.line.source.id not in shown for one in gathered["notes"])
        incomplete = packed.incomplete - (set() if has_more else {"notes"})
        return render.briefing(packed.lines, now, incomplete)

    def overview(
        self, question: str, limit: int, budget: int, searched: Sequence[Hit]
    ) -> list[Hit]:
        """Return the notes and decisions if a question asks about the project as a whole.

        If it names the project or its aspects, the best of what was `searched` for it comes first.
        """
        name = self.scope.labels[-1].rpartition("-")[0] if self.person else ""
        if not wording.asks_for_overview(question, name):
            return []
        gathered = self._known()
        if not wording.asks_for_overview(question) and any(gathered.values()):
            gathered["recall"] = project.candidates("notes", searched[: limit // 2], "Found")
        packed = self._pack(
            gathered, "overview", budget, lambda some: "\n".join(one.text for one in some)
        )
        return [one.hit for one in packed.lines if one.hit][:limit]

    def for_request(
        self, request: str, budget: int, *, thread: str, hidden_after: int, told: Collection[str]
    ) -> tuple[str, list[str]]:
        """Return what bears on a request, and the ids of what that shows.

        The model has seen `thread` after the place `hidden_after`, and the ids that it was `told`.
        """
        # Instructions tend to stand at the ends of a long prompt, around what was pasted.
        if len(request) > _LONGEST_REQUEST:
            request = f"{request[: _LONGEST_REQUEST // 2]}\n{request[-_LONGEST_REQUEST // 2 :]}"
        if not wording.says_something(request):
            return "", []
        with self.scope.reading() as transaction:
            now = validation.moment_or_now(None, transaction.zone)
            own = threads.find(transaction, thread)
        skip: tuple[Stretch, ...] = ()
        if own:
            first = addresses.message_serial(own.number, hidden_after + 1)
            skip = ((first, addresses.thread_serials(own.number)[1]),)
        gathered = self._known() if wording.asks_for_overview(request) else {}
        if not any(gathered.values()):
            gathered["recall"] = project.bearing_on(self.scope, request, skip)
        gathered = {
            origin: [one for one in found if one.line.source.id not in told]
            for origin, found in gathered.items()
        }
        lines = self._pack(
            gathered, "coding request", budget, lambda some: render.listing(some, now)
        ).lines
        return render.listing(lines, now), [one.source.id for one in lines]

    def _known(self) -> dict[Origin, list[Candidate]]:
        with self.scope.reading() as transaction:
            return {"notes": project.notes(transaction), "decisions": project.decided(transaction)}

    def _pack(
        self,
        gathered: gather.Gathered,
        use: Use,
        budget: int,
        text: Callable[[Sequence[Line]], str],
    ) -> Packed:
        def count(words: str) -> int:
            """Clients limit characters too, so four of those cost a token."""
            return max(self.scope.core.count_tokens(words), len(words) // 4)

        return pack(gathered, limits.TABLE[use], budget, count, lambda some: count(text(some)))


def _as_hit(entry: ProfileEntry) -> Hit:
    is_fact = entry.kind == "fact"
    return Hit(
        kind="fact" if is_fact else "message",
        id=entry.id,
        text=entry.text,
        at=entry.at,
        score=0.0,
        scope=entry.scope,
        role=None if is_fact else "user",
        name=entry.speaker,
        valid_from=entry.valid_from,
        valid_until=entry.valid_until,
    )
