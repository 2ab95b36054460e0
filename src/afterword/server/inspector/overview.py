"""The first screen, the scopes below it, and the decisions and jobs that wait."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

from fastapi import APIRouter, Request
from starlette.responses import Response

from afterword import Fact, FactVersion, InstructionVersion, RefusedFact, Scope
from afterword.api import inspection
from afterword.base.paths import Labels
from afterword.server.inspector import below
from afterword.server.inspector.below import Reading, Writing
from afterword.server.inspector.extension import EXTENSIONS
from afterword.server.inspector.forms import GENUINE_FORM, Field
from afterword.server.inspector.listing import Browse, by_value
from afterword.server.inspector.notices import Notice
from afterword.server.inspector.rendering import go_back, render
from afterword.server.inspector.threads import latest_first
from afterword.server.inspector.wording import counted
from afterword.server.models import Caller

router = APIRouter()
_FEW, _MORE = 5, 12
_NO_MODEL = "This server has no chat model, so only a worker that has one can do this."


@dataclass(frozen=True, slots=True)
class Question:
    """Something that a person may decide, or that the checks refused. `kind` names its filter."""

    kind: str
    subject: Fact | tuple[Fact, Fact] | InstructionVersion | RefusedFact
    texts: tuple[str | None, ...]
    # For instructions, the part's version that is in force.
    version: int = 0


@dataclass(frozen=True, slots=True)
class Lesson:
    """A fact or a change of rules that came lately, with the version that an undo goes by."""

    subject: Fact | InstructionVersion
    origin: FactVersion | None = None
    # For rules that are still the latest, the version that was in force before them.
    before: int | None = None


def _questions(scope: Scope) -> list[Question]:
    found = [
        Question("facts", one, (one.text, one.quote)) for one in inspection.proposed_facts(scope)
    ]
    found += [
        Question("outdated", (older, newer), (older.text, newer.text))
        for older, newer in inspection.open_links(scope)
    ]
    for part in map(scope.instructions, scope.instruction_names()):
        version = part.version
        found += [
            Question("instructions", one, (one.name, one.diff, one.cause), version)
            for one in part.history()
            if one.status == "proposed"
        ]
    return found


def _lately(scope: Scope) -> list[Lesson]:
    latest = inspection.latest_facts(scope, 10 * _FEW)
    lessons = [
        Lesson(fact, inspection.own_versions(scope, fact)[0])
        for fact in [one for one in latest if one.status not in ("retired", "proposed")][:_FEW]
    ]
    for name in scope.instruction_names():
        applied = [one for one in scope.instructions(name).history() if one.status == "applied"]
        lessons += [
            Lesson(one, before=(applied[-2].version if applied[:-1] else 0))
            for one in applied[-1:]
            if one.action in ("learn", "approve") and one.diff
        ]

    def stored(lesson: Lesson) -> float:
        one = lesson.subject
        return (one.stored_at if isinstance(one, Fact) else one.at).timestamp()

    return sorted(lessons, key=stored, reverse=True)[:_FEW]


def _descendants(caller: Caller, scope: Scope) -> list[Labels]:
    """List the scopes below, with those that hold nothing themselves and lead to others."""
    return sorted(
        {
            one.labels[:depth]
            for one in caller.scopes_within(scope.path)
            for depth in range(len(scope.labels) + 1, len(one.labels) + 1)
        }
    )


@router.get("/")
def overview(request: Request, caller: Caller, scope: Reading) -> Response:
    return render(
        request,
        scope,
        "overview",
        stats=scope.stats(),
        questions=_questions(scope),
        waiting=list(islice(below.waiting(caller, scope), _MORE + 1)),
        profile=scope.profile(),
        lately=_lately(scope),
        threads=[one for one in latest_first(scope.threads()) if one.message_count][:_FEW],
        children=[one for one in _descendants(caller, scope) if one[:-1] == scope.labels],
        homes=[(one, len({*one.scopes_within(scope)} - {scope.labels})) for one in EXTENSIONS],
        few=_FEW,
        more=_MORE,
    )


@router.get("/scopes")
def scopes(request: Request, caller: Caller, scope: Reading, browse: Browse) -> Response:
    waiting = {one.labels: one for one in below.waiting(caller, scope)}

    def among(find: Callable[[], Collection[Labels]]) -> Callable[[Labels], bool]:
        found = cache(lambda: set(find()))
        return lambda labels: labels in found()

    def having(what: str) -> Callable[[Labels], bool]:
        return among(lambda: inspection.counts_within(scope, what))

    filters: dict[str, Callable[[Labels], object]] = {
        "next level": lambda labels: labels[:-1] == scope.labels,
        "waiting": waiting.get,
        **{one.name: among(partial(one.scopes_within, scope)) for one in EXTENSIONS},
        **{what: having(what) for what in ("facts", "threads", "episodes", "instructions")},
    }
    listing = browse.of(_descendants(caller, scope), lambda one: ["/".join(one)], filters)
    return render(request, scope, "scopes", listing=listing, waiting=waiting)


@router.get("/proposals")
def proposals(request: Request, caller: Caller, scope: Reading, browse: Browse) -> Response:
    refused = [Question("refused", one, (one.text, one.reason)) for one in scope.refused()]
    kinds = by_value("kind", "facts", "outdated", "instructions", "refused")
    listing = browse.of([*_questions(scope), *refused], lambda one: one.texts, kinds)
    others = (
        one
        for one in below.waiting(caller, scope)
        if one.labels != scope.labels and (one.proposals or one.outdated)
    )
    waiting = list(islice(others, _MORE + 1))
    return render(request, scope, "proposals", listing=listing, waiting=waiting, more=_MORE)


@router.get("/jobs")
def jobs(request: Request, scope: Reading, browse: Browse) -> Response:
    every = sorted(scope.jobs(), key=lambda one: one.error is None)
    listing = browse.of(
        every,
        lambda one: (one.kind, one.thread, one.error, *one.scope),
        {
            "with an error": lambda one: one.error,
            "given up": lambda one: one.status == "failed",
            **by_value("status", "pending", "running"),
        },
    )
    return render(
        request,
        scope,
        "jobs",
        listing=listing,
        troubled=sum(one.error is not None for one in every),
        needs={one.id: _NO_MODEL for one in listing.shown if inspection.lacks_model(scope, one)},
    )


@router.post("/do/retry", dependencies=GENUINE_FORM)
def retry(request: Request, scope: Writing, id: Field = "") -> Response:
    chosen = [one for one in scope.jobs() if (one.id == id if id else one.error)]
    if not (count := scope.retry_jobs(*filter(None, [id]))):
        return go_back(request, scope, Notice("No job has an error any more.", is_warning=True))
    is_stuck = any(inspection.lacks_model(scope, one) for one in chosen)
    words = f"{counted(count, 'job is', 'jobs are')} due again. {_NO_MODEL * is_stuck}"
    return go_back(request, scope, Notice(words.strip(), is_stuck))
