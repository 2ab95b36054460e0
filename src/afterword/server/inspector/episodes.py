"""The page of episodes, and the forms that correct, retire and restore one."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from afterword import Episode, InvalidInputError, NotFoundError, Reference, Scope
from afterword.api import inspection, unchanged
from afterword.api.scope import reviving
from afterword.records import as_text
from afterword.server.inspector import below, forms
from afterword.server.inspector.below import Reading, Writing
from afterword.server.inspector.extension import EXTENSIONS
from afterword.server.inspector.forms import GENUINE_FORM, Field, Flag
from afterword.server.inspector.listing import Browse
from afterword.server.inspector.notices import Notice
from afterword.server.inspector.rendering import go_back, render

router = APIRouter()


def _state(episode: Episode, overruled: dict[str, str]) -> str:
    """Make the version of an episode, which never changes but can be retired or corrected."""
    return forms.stamp(episode.retired, overruled.get(episode.id))


def _fixed_labels(scope: Scope, name: str) -> Sequence[str]:
    return next((x.labels[name] for x in EXTENSIONS if name in x.labels and x.is_in(scope)), ())


def _labels(scope: Scope, name: str, every: Sequence[Episode]) -> Sequence[str]:
    """List the outputs to choose from, if the set sorts its cases under a few short labels."""
    outputs = {one.output if isinstance(one.output, str) else "\n" for one in every}
    are_labels = len(outputs) <= 20 and all(len(x) <= 40 and "\n" not in x for x in outputs)
    return _fixed_labels(scope, name) or (sorted(outputs) if are_labels else ())


def _as_label(scope: Scope, name: str, typed: str) -> str:
    """Spell an output as the set does, since a program would not know "Respond" for "respond"."""
    labels = _labels(scope, name, scope.episodes(name).all())
    alike = [one for one in labels if one.casefold() == typed.casefold()]
    if not alike and _fixed_labels(scope, name):
        raise InvalidInputError(f"Choose one of: {', '.join(labels)}.")
    return alike[0] if alike and typed not in alike else typed


@router.get("/episodes")
def episodes(request: Request, scope: Reading, browse: Browse, name: str | None = None) -> Response:
    names = scope.episode_names()
    if name and name not in names and names:
        raise NotFoundError(f"There is no set of episodes {name!r} here.")
    name = name or next(iter(names), None)
    every = scope.episodes(name).all() if name else []
    overruled = reviving.overruled(every)
    listing = browse.of(
        sorted(every, key=lambda one: one.at.timestamp())[::-1],
        lambda one: (
            *map(as_text, (one.input, one.output)),
            *(one.reasoning, one.outcome, one.feedback),
        ),
        {
            "in use": lambda one: not one.retired and one.id not in overruled,
            "corrected": lambda one: one.id in overruled,
            "retired": lambda one: one.retired,
        },
    )
    return render(
        request,
        scope,
        "episodes",
        names=names,
        name=name,
        listing=listing,
        overruled=overruled,
        labels=_labels(scope, name or "", every),
        is_closed=bool(_fixed_labels(scope, name or "")),
        seen={one.id: _state(one, overruled) for one in listing.shown},
        below=below.holding(scope, "episodes"),
    )


def _as_shown(scope: Scope, name: str, id: str, seen: str) -> Episode:
    every = scope.episodes(name).all()
    if (found := next((one for one in every if one.id == id), None)) is None:
        raise NotFoundError("That episode is no longer here.")
    forms.require_same(seen, _state(found, reviving.overruled(every)), "The episode")
    return found


@router.post("/do/episode", dependencies=GENUINE_FORM)
def change(
    request: Request, scope: Writing, name: Field, id: Field, seen: Field, restore: Flag = False
) -> Response:
    def as_shown(same: Scope) -> None:
        cases = same.episodes(name)
        (cases.restore if restore else cases.retire)(_as_shown(scope, name, id, seen))

    again = [] if restore else reviving.revived(scope, [Reference(kind="episode", id=id)])
    unchanged.run(scope, as_shown)
    notice = Notice("Restored." if restore else "Retired. It can be restored.").naming(again)
    if restore and id in reviving.overruled(scope.episodes(name).all()):
        notice = Notice("Restored, but a later episode corrects it and is used instead.", True)
    return go_back(request, scope, notice)


def _like(old: Any, typed: str) -> Any:
    """Read an output as the kind of value that it corrects: text, or else JSON."""
    if isinstance(old, str):
        if not typed:
            raise InvalidInputError("An episode needs an output.")
        return typed
    try:
        return json.loads(typed)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"This episode’s output is JSON, and this is not: {error}."
        ) from None


def _is_same(typed: Any, old: Any) -> bool:
    """Compare outputs. A form trims text and changes its line ends, and 1 is not True here."""
    if isinstance(old, str):
        return bool(typed == forms.lines(old))
    return json.dumps(typed, sort_keys=True) == json.dumps(old, sort_keys=True)


@router.post("/do/correct", dependencies=GENUINE_FORM)
def correct(
    request: Request,
    scope: Writing,
    name: Field,
    id: Field,
    seen: Field,
    output: Field = "",
    feedback: Field = "",
) -> Response:
    def as_shown(same: Scope) -> Notice:
        old = _as_shown(scope, name, id, seen)
        right = _like(old.output, _as_label(scope, name, forms.lines(output)))
        why = feedback.strip() or None
        if _is_same(right, old.output) and why in (None, old.feedback):
            return Notice("Nothing was changed.", is_warning=True)
        same.episodes(name).add(
            old.input,
            right,
            outcome="corrected",
            feedback=why,
            at=max(datetime.now(UTC), old.at),
            metadata=old.metadata,
            # It repeats the input, so it must go when the messages behind that are forgotten.
            sources=inspection.episode_sources(scope, id),
        )
        return Notice("Corrected. The new episode is used in its place.")

    return go_back(request, scope, unchanged.run(scope, as_shown))
