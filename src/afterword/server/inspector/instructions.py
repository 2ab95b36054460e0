"""The page of instructions, and the forms that change, lock and roll back their rules."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from afterword import (
    Instructions,
    InstructionVersion,
    InvalidInputError,
    NotFoundError,
    Rule,
    Scope,
)
from afterword.api import inspection, unchanged
from afterword.server.inspector import below, forms
from afterword.server.inspector.below import Reading, Writing
from afterword.server.inspector.forms import GENUINE_FORM, Field, Flag, Version
from afterword.server.inspector.listing import Browse, by_value
from afterword.server.inspector.notices import Notice
from afterword.server.inspector.rendering import go_back, render
from afterword.server.inspector.wording import counted, joined

router = APIRouter()


def _between(history: Sequence[InstructionVersion], first: int, last: int) -> list[str]:
    """List the rules that applied versions after `first`, up to `last`, removed and added."""
    net: Counter[str] = Counter()
    for one in history:
        if one.status == "applied" and min(first, last) < one.version <= max(first, last):
            for line in one.diff.splitlines():
                net[line[2:]] += 1 if (line[0] == "+") == (first < last) else -1
    return [f"- {rule}" for rule in -net] + [f"+ {rule}" for rule in +net]


def _editable(scope: Scope, rules: Sequence[Rule]) -> str:
    own = (one.text for one in rules if one.scope in (None, scope.labels) and not one.locked)
    return "\n".join(own)


@router.get("/instructions")
def instructions(
    request: Request,
    scope: Reading,
    browse: Browse,
    name: str | None = None,
    a: int | None = None,
    b: int | None = None,
) -> Response:
    names = scope.instruction_names()
    if name and names and name not in names:
        raise NotFoundError(f"There are no instructions named {name!r} here.")
    part = scope.instructions(name or next(iter(names), "general"))
    # The version is read first, so that it is never newer than the rules that the form shows.
    version, history, rules = part.version, part.history(), part.rules()
    statuses = by_value("status", "applied", "proposed", "rejected", "outdated", "refused")
    listing = browse.of(history[::-1], lambda one: (one.diff, one.cause, one.by), statuses)
    return render(
        request,
        scope,
        "instructions",
        names=names,
        name=part.name,
        version=version,
        rules=[one for one in rules if one.text.strip() and browse.finds(one.text)],
        own=(own := _editable(scope, rules)),
        seen=forms.stamp(own),
        listing=listing,
        applied=[one.version for one in history[::-1] if one.status == "applied"],
        state=partial(inspection.rule_state, rules=rules),
        a=a,
        b=b,
        compared=None if a is None or b is None else _between(history, a, b),
        below=below.holding(scope, "instructions"),
    )


def _told(
    done: str, made: InstructionVersion, before: Sequence[Rule], part: Instructions
) -> Notice:
    """Say what a new version did to the rules."""
    if made.status == "refused":
        return Notice("Not applied: it contradicts a locked rule. The rules are unchanged.", True)
    signs = Counter(line[0] for line in made.diff.splitlines())
    changes = [
        f"{counted(signs[sign], 'rule')} {verb}"
        for sign, verb in (("+", "added"), ("-", "removed"))
        if signs[sign]
    ]
    if not changes and part.rules() == list(before):
        why = " Locked rules stay." * any(one.locked for one in before)
        return Notice(f"Nothing changed: the rules are as they were.{why}", is_warning=True)
    return Notice(f"{done} as version {made.version}: {joined(changes) or 'the same rules'}.")


@router.post("/do/instructions", dependencies=GENUINE_FORM)
def set_rules(
    request: Request,
    scope: Writing,
    name: Field,
    if_version: Version,
    seen: Field,
    text: Field = "",
) -> Response:
    def as_shown(same: Scope) -> Notice:
        before = (part := scope.instructions(name)).rules()
        # Forgetting takes a rule out without making a version, and a stale form would put it back.
        forms.require_same(seen, forms.stamp(own := _editable(scope, before)), "The list of rules")
        if forms.lines(text) == own.strip():
            return Notice("Nothing was changed.", is_warning=True)
        made = same.instructions(name).set(forms.lines(text), if_version=if_version)
        if made.status == "refused":
            raise InvalidInputError(
                "Not saved: a new rule contradicts a locked one. Unlock that first."
            )
        return _told("Saved", made, before, part)

    return go_back(request, scope, unchanged.run(scope, as_shown))


@router.post("/do/lock", dependencies=GENUINE_FORM)
def lock(
    request: Request,
    scope: Writing,
    name: Field,
    if_version: Version,
    rule: Field,
    unlock: Flag = False,
) -> Response:
    part = scope.instructions(name)
    made = (part.unlock if unlock else part.lock)(rule, if_version=if_version)
    done = "Unlocked" if made.action == "unlock" else "Locked here and in the scopes below"
    return go_back(request, scope, Notice(f"{done}, as version {made.version}."))


def _numbers(part: Instructions, status: str) -> set[int]:
    return {one.version for one in part.history() if one.status == status}


@router.post("/do/version", dependencies=GENUINE_FORM)
def change_version(
    request: Request,
    scope: Writing,
    name: Field,
    version: Version,
    if_version: Version,
    action: Annotated[Literal["rollback", "approve", "reject"], Form()],
) -> Response:
    before = (part := scope.instructions(name)).rules()
    waiting = _numbers(part, "proposed")
    if action == "reject":
        notice = Notice(f"Turned down version {part.reject(version).version}.")
    elif action == "approve":
        notice = _told("Approved", part.approve(version, if_version=if_version), before, part)
        if outdated := len(waiting & _numbers(part, "outdated")):
            held = counted(outdated, "other held change is", "other held changes are")
            notice = Notice(f"{notice.text} {held} outdated by it.")
    else:
        notice = _told("Rolled back", part.rollback(version, if_version=if_version), before, part)
    return go_back(request, scope, notice)
