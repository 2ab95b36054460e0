"""Takes the four steps where no history is sent: for the profile, and for a coding agent."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.operations import profile as profiles
from afterword.prompt import gather, limits, project, render
from afterword.prompt.limits import Origin, Use
from afterword.prompt.lines import Candidate, Gathered, Line, Section, Situation
from afterword.prompt.pack import Packed, pack
from afterword.prompt.understand import ABOUT_THE_USER, understand
from afterword.prompt.vetting import Vetting
from afterword.recall import hits
from afterword.recall.question import split_question
from afterword.records import Hit, Profile, ProfileEntry
from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.tables import threads

_LONGEST_REQUEST = 1_000
_OVERVIEW = 0.5
_COMMAND = re.compile(r"\s*/[\w:-]+\s*")
_ANYWHERE = Situation(thread=0, is_new=False, skip=(), at=None)


def profile(scope: ScopeHandle, request: str | None, budget: int | None, at: object) -> Profile:
    known, core, message, asked = profiles.known(scope, at), scope.core, ABOUT_THE_USER, {}
    if request is not None:
        message = understand(request, (), core.encoding.reader())
        encoded = core.encoding.question(split_question(request))
        asked = {request: encoded.vector if encoded else None}
        # The caller asks for what bears on it, so no request is too impersonal for a look.
        message = replace(message, kind="task") if message.kind != "about the user" else message
    near = gather.nearness(scope, known, _ANYWHERE, asked)
    near = {one: value for one, value in near.items() if not one.is_shared}
    vetting = Vetting(scope, known, message, _ANYWHERE, near, is_listing=True)
    gathered = gather.of_profile(message, near, vetting)

    def text(lines: Iterable[Line]) -> str:
        return "".join(render.memories(lines, known.moment))

    room, count = math.inf if budget is None else budget, core.count_tokens
    packed = pack(gathered, limits.TABLE["profile"], room, count, lambda some: count(text(some)))
    by_id = {one.id: one for one in known.entries.all}
    found = profiles.described(scope, known, [by_id[one.source.id] for one in packed.lines])
    result, ids = Profile(found), {one.id for one in found}
    result._prompt = text(one for one in packed.lines if one.source.id in ids)
    return result


@dataclass(frozen=True, slots=True)
class Supply:
    """What a coding agent is told. The references name its lines and say why, with no words."""

    text: str = ""
    references: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(cls, text: str, lines: Iterable[Line]) -> "Supply":
        named = [(one.source, one.why) for one in lines if one.source.kind != "instructions"]
        references = [
            {"id": source.id, "scope": source.scope, "thread": source.thread, "why": why}
            for source, why in named
        ]
        return cls(text, references)


@dataclass(frozen=True, slots=True)
class Workplace:
    """The scope that an agent works in. If that is a project's, `person` is the one above it."""

    scope: ScopeHandle
    person: ScopeHandle | None = None
    # What the client gives its model by itself, which is not said again.
    told: str = ""

    def profile(self, request: str | None, budget: int) -> list[ProfileEntry]:
        """Return the person's profile, and then what they said of themselves in the project."""
        if self.person is None:
            return list(profile(self.scope, request, budget, None))
        own = profile(self.scope, None, min(budget // 4, 2 * limits.ALWAYS), None)
        # A taste that is stated in a project, such as "I don't like the padding", soon passes.
        statements = [one for one in own if one.kind == "statement" and one.core]
        return [*profile(self.person, request, budget * 3 // 4, None), *statements]

    def opening(self, budget: int, *, thread: str | None = None, with_last: bool = True) -> Supply:
        """Return the instructions, the profile, the notes and the latest conversations.

        The result is empty if nothing is known. `thread` names the conversation that is starting.
        """
        reader, known = self.scope.core.encoding.reader(), profiles.known(self.scope, None)
        unasked = Vetting(self.scope, known, replace(ABOUT_THE_USER, kind="opening"), _ANYWHERE, {})
        with self.scope.reading() as transaction:
            now = validation.moment_or_now(None, transaction.zone)
            rules = [
                Candidate(replace(part, words=rule))
                for part in gather.instructions(self.scope, transaction, None)
                for rule in filter(str.strip, part.words.split("\n"))
            ]
            ending = project.recent(transaction, thread, reader, unasked) if with_last else ()
            gathered: dict[Origin, Iterable[Candidate]] = {
                "instructions": rules,
                "pinned": project.candidates("pinned", hits.pinned(transaction, None), "Pinned"),
                "ending": list(ending),
                "notes": [],
            }
        gathered |= self._notes_and_decisions(known) if self.person else {}
        # No request is known yet, so nothing that is sensitive can bear on it.
        told = self.profile(None, budget)
        entries = (
            _as_hit(one) for one in told if one.always_sent or not (one.sensitive and self.person)
        )
        gathered["listed"] = project.candidates("profile", entries, "Said of the user")
        use: Use = "project's opening" if self.person else "opening"
        most: list[Section] = ["instructions", "notes"]
        packed = self._pack(gathered, use, budget, lambda some: render.briefing(some, now, most))
        shown = {one.source.id for one in packed.lines}
        has_more = any(one.line.source.id not in shown for one in self._untold(gathered["notes"]))
        incomplete = packed.incomplete - (set() if has_more else {"notes"})
        return Supply.of(render.briefing(packed.lines, now, incomplete), packed.lines)

    def overview(
        self, question: str, limit: int, budget: int, searched: Sequence[Hit]
    ) -> list[Hit]:
        """Return the notes and decisions if a question asks about the project as a whole.

        If it names the project or its aspects, the best of what was `searched` for it comes first.
        """
        kinds = self.scope.core.encoding.reader().read(question).kinds
        # In a project, "What do you remember?" asks for its notes.
        if kinds["overview"] + (kinds["me"] + kinds["saved"]) * bool(self.person) < _OVERVIEW:
            return []
        gathered = self._notes_and_decisions(profiles.known(self.scope, None))
        if kinds["overview"] >= _OVERVIEW and any(gathered.values()):
            gathered["recall"] = project.candidates("notes", searched[: limit // 2], "Found")
        packed = self._pack(
            gathered, "overview", budget, lambda some: "\n".join(one.text for one in some)
        )
        return [one.hit for one in packed.lines if one.hit][:limit]

    def for_request(
        self, request: str, budget: int, *, thread: str, hidden_after: int, given: Collection[str]
    ) -> Supply:
        """Return what bears on a request.

        The model has seen `thread` after the place `hidden_after`, and the ids that it was `given`.
        """
        # Instructions tend to stand at the ends of a long prompt, around what was pasted.
        if len(request) > _LONGEST_REQUEST:
            request = f"{request[: _LONGEST_REQUEST // 2]}\n{request[-_LONGEST_REQUEST // 2 :]}"
        message = understand(request, (), self.scope.core.encoding.reader())
        if not message.subjects or _COMMAND.fullmatch(request):
            return Supply()
        with self.scope.reading() as transaction:
            now = validation.moment_or_now(None, transaction.zone)
            own = threads.find(transaction, thread)
        skip: tuple[Stretch, ...] = ()
        if own:
            first = addresses.message_serial(own.number, hidden_after + 1)
            skip = ((first, addresses.thread_serials(own.number)[1]),)
        known = profiles.known(self.scope, None)
        is_overview = message.subjects[request].kinds["overview"] >= _OVERVIEW
        gathered = self._notes_and_decisions(known) if is_overview else {}
        if not any(gathered.values()):
            where = replace(_ANYWHERE, skip=skip)
            gathered["recall"] = project.bearing_on(self.scope, message, where, known)
        gathered = {
            origin: [one for one in found if one.line.source.id not in given]
            for origin, found in gathered.items()
        }
        lines = self._pack(
            gathered, "coding request", budget, lambda some: render.listing(some, now)
        ).lines
        return Supply.of(render.listing(lines, now), lines)

    def _notes_and_decisions(self, known: profiles.Known) -> dict[Origin, list[Candidate]]:
        vetting = Vetting(self.scope, known, ABOUT_THE_USER, _ANYWHERE, {}, is_listing=True)
        decisions = project.decided(known, vetting)
        with self.scope.reading() as transaction:
            return {"notes": project.notes(transaction), "decisions": decisions}

    def _pack(
        self, gathered: Gathered, use: Use, budget: int, text: Callable[[Sequence[Line]], str]
    ) -> Packed:
        def count(words: str) -> int:
            """Clients limit characters too, so four of those cost a token."""
            return max(self.scope.core.count_tokens(words), len(words) // 4)

        untold = {origin: self._untold(found) for origin, found in gathered.items()}
        return pack(untold, limits.TABLE[use], budget, count, lambda some: count(text(some)))

    def _untold(self, found: Iterable[Candidate]) -> list[Candidate]:
        """Leave out what the client tells its model by itself."""
        told = _words(self.told)

        def is_told(line: Line) -> bool:
            # An imported note begins with its headings.
            body = line.words.partition(": ")[2] if line.source.kind == "fact" else ""
            return any(
                one.count(" ") > 3 and one in told for one in map(_words, (line.words, body))
            )

        return [one for one in found if one.needs or not is_told(one.line)]


def _words(text: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])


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
