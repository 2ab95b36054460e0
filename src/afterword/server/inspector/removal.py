"""Removals for good. Each is first shown as a dry run, and goes ahead only as it was shown."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Request
from starlette.responses import Response

from afterword import Forgotten, InvalidInputError, NotFoundError, Reference, Scope, Stats
from afterword.api import inspection, unchanged
from afterword.api.inspection import NamedFact
from afterword.api.scope import reviving
from afterword.records import as_text
from afterword.server.inspector import forms
from afterword.server.inspector.below import Erasing
from afterword.server.inspector.forms import GENUINE_FORM, Field, Flag
from afterword.server.inspector.notices import Notice
from afterword.server.inspector.rendering import go_to, plain_page, render
from afterword.server.inspector.wording import counted, joined
from afterword.server.models import Caller

router = APIRouter()
_MOST_NAMED = 100
_NOUNS = {
    "messages": ("message",),
    "facts": ("fact",),
    "episodes": ("episode",),
    "instructions": ("version of instructions", "versions of instructions"),
    "items": ("stored item",),
    "checkpoints": ("checkpoint",),
}


@dataclass(frozen=True, slots=True)
class DryRun:
    kind: str
    text: str
    result: Forgotten
    facts: list[NamedFact]
    revived: list[str]

    @property
    def stamp(self) -> str:
        named = (self.facts, self.result.removed, self.result.covered)
        return forms.stamp(
            self.text, _amount(self.result), [sorted(map(ascii, some)) for some in named]
        )


def _amount(gone: Forgotten | Stats) -> str:
    counts = ((getattr(gone, name, 0), nouns) for name, nouns in _NOUNS.items())
    return joined([counted(count, *nouns) for count, nouns in counts if count]) or "no memories"


def _tally(verb: str, gone: Forgotten, facts: Sequence[NamedFact]) -> str:
    marked = {
        "pinned": sum(one.is_pinned for one in facts),
        "corrected": sum(one.is_corrected for one in facts),
    }
    among = joined([f"{count:,} {word}" for word, count in marked.items() if count])
    parts = [f"{verb} {_amount(gone)} for good.", among and f"Of the facts: {among}."]
    if gone.remaining:
        parts.append(f"The words still stand in {counted(len(gone.remaining), 'other place')}.")
    if gone.withheld:
        parts.append(
            f"{counted(len(gone.withheld), 'reply', 'replies')} will not be brought up again."
        )
    return " ".join(filter(None, parts))


def _dry_run(scope: Scope, id: str, thread: str, name: str, sources: bool) -> DryRun:
    if thread and not id:
        kind, text, result = "thread", thread, inspection.thread_deletion(scope, thread)
    else:
        if thread:
            kind, text = "message", scope.thread(thread).message(id).text
        elif not name:
            kind, text = "fact", scope.fact(id).text
        elif found := [one for one in scope.episodes(name).all() if one.id == id]:
            kind, text = "episode", as_text(found[0].input)
        else:
            raise NotFoundError("There is no such episode here.")
        result = scope.forget(id, thread=thread or None, sources=sources, dry_run=True)
    ids = [one.id for one in result.removed if one.kind == "fact"]
    whole = scope.thread(thread).messages() if kind == "thread" else ()
    gone = [*result.removed, *(Reference(kind="message", id=x.id, thread=thread) for x in whole)]
    return DryRun(
        kind, text, result, inspection.named_facts(scope, ids), reviving.revived(scope, gone)
    )


def _described(scope: Scope, references: Sequence[Reference]) -> list[tuple[Reference, str]]:
    """Give each reference the words by which a person would know it."""
    shown = references[:_MOST_NAMED]
    kinds, texts = {one.kind for one in shown}, dict[str, str]()
    for name in scope.episode_names() if "episode" in kinds else ():
        texts |= {one.id: as_text(one.input) for one in scope.episodes(name).all()}
    for name in scope.instruction_names() if "instructions" in kinds else ():
        history = scope.instructions(name).history()
        texts |= {one.id: f"{name}, version {one.version}\n{one.diff}" for one in history}

    def words(one: Reference) -> str:
        if one.kind == "message" and one.thread:
            return scope.thread(one.thread).message(one.id).text
        return scope.fact(one.id).text if one.kind == "fact" else texts.get(one.id, one.id)

    return [(one, words(one)) for one in shown]


@router.get("/forget")
def confirm_forget(
    request: Request,
    scope: Erasing,
    id: str = "",
    thread: str = "",
    name: str = "",
    sources: bool = False,
) -> Response:
    """Ask before forgetting a fact, a message in `thread`, a thread or an episode in `name`."""
    run = _dry_run(scope, id, thread, name, sources)
    others = [one for one in run.result.removed if one.kind != "fact" and one.id != id]
    return render(
        request,
        scope,
        "forget",
        run=run,
        amount=_amount(run.result),
        target={"id": id or None, "thread": thread or None, "name": name or None},
        sources=sources,
        others=_described(scope, others),
        covered=_described(scope, run.result.covered),
        remaining=_described(scope, run.result.remaining),
        most=_MOST_NAMED,
    )


@router.post("/do/forget", dependencies=GENUINE_FORM)
def forget(
    request: Request,
    scope: Erasing,
    seen: Field,
    id: Field = "",
    thread: Field = "",
    name: Field = "",
    sources: Flag = False,
) -> Response:
    def as_shown(same: Scope) -> tuple[DryRun, Forgotten]:
        run = _dry_run(scope, id, thread, name, sources)
        forms.require_same(seen, run.stamp, "What would be forgotten")
        if run.kind == "thread":
            return run, same.thread(thread).delete()
        return run, same.forget(id, thread=thread or None, sources=sources)

    before = inspection.messages_before(scope, thread, id, 1) if thread and id else []
    run, gone = unchanged.run(scope, as_shown)
    notice = Notice(_tally("Forgot", gone, run.facts), bool(gone.remaining)).naming(run.revived)
    if run.kind == "message":
        start = before[0].id if before else ""
        return go_to(request, scope, "/thread", notice, name=thread, start=start)
    is_left = name in scope.episode_names()
    return go_to(request, scope, f"/{run.kind}s", notice, name=name if is_left else None)


def _erasure_stamp(stats: Stats, facts: Sequence[NamedFact]) -> str:
    return forms.stamp(stats.scopes, _amount(stats), facts)


@router.get("/erase")
def confirm_erase(request: Request, scope: Erasing) -> Response:
    stats, facts = scope.stats(), inspection.tended_facts(scope)
    values = {"amount": _amount(stats), "seen": _erasure_stamp(stats, facts), "most": _MOST_NAMED}
    return render(request, scope, "erase", stats=stats, facts=facts, **values)


@router.post("/do/erase", dependencies=GENUINE_FORM)
def erase(
    request: Request, caller: Caller, scope: Erasing, seen: Field, confirm: Field = ""
) -> Response:
    wanted = scope.labels[-1] if scope.labels else "everything"
    if confirm.strip() != wanted.strip():
        raise InvalidInputError(f"Nothing was erased. To go ahead, type “{wanted}”.")

    def as_shown(same: Scope) -> str:
        facts = inspection.tended_facts(scope)
        forms.require_same(seen, _erasure_stamp(scope.stats(), facts), "What would be erased")
        return _tally("Erased", same.erase(), facts)

    done = unchanged.run(scope, as_shown, with_descendants=True)
    if scope.labels == caller.labels:
        return plain_page("login", problem=None, done=f"{done} Your sign-in went with it.")
    return go_to(request, caller.scope(None, "read"), "/", Notice(done))
