"""The profile's page, and the forms that take an entry out or make a fact of it."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from afterword import NotFoundError, ProfileEntry, Scope
from afterword.api import inspection, unchanged
from afterword.api.scope import reviving
from afterword.server.inspector import facts, forms
from afterword.server.inspector.below import Reading, Writing
from afterword.server.inspector.forms import GENUINE_FORM, Field
from afterword.server.inspector.listing import Browse
from afterword.server.inspector.notices import Notice
from afterword.server.inspector.rendering import go_to, render
from afterword.server.inspector.wording import counted

router = APIRouter()


@router.get("/profile")
def profile(request: Request, scope: Reading, browse: Browse) -> Response:
    listing = browse.of(
        scope.profile(),
        lambda one: (one.text, one.topic, one.speaker),
        {
            "always sent": lambda one: one.always_sent,
            "sensitive": lambda one: one.sensitive,
            "facts": lambda one: one.kind == "fact",
            "statements": lambda one: one.kind == "statement",
        },
    )
    return render(request, scope, "profile", listing=listing)


def _dismissal(scope: Scope, id: str) -> tuple[ProfileEntry, list[str]]:
    if (entry := next((one for one in scope.profile() if one.id == id), None)) is None:
        raise NotFoundError("That entry is no longer in the profile.")
    return entry, inspection.dismissal(scope, id)


@router.get("/dismiss")
def confirm_dismiss(request: Request, scope: Reading, id: str) -> Response:
    entry, statements = _dismissal(scope, id)
    seen = forms.stamp(entry.text, statements)
    again = reviving.revived(scope, (), id)
    return render(
        request, scope, "dismiss", entry=entry, statements=statements, seen=seen, again=again
    )


@router.post("/do/dismiss", dependencies=GENUINE_FORM)
def dismiss(request: Request, scope: Writing, id: Field, seen: Field) -> Response:
    def as_shown(same: Scope) -> tuple[ProfileEntry, list[str]]:
        entry, statements = _dismissal(scope, id)
        forms.require_same(seen, forms.stamp(entry.text, statements), "What would go")
        same.dismiss(id)
        return entry, statements

    again = reviving.revived(scope, (), id)
    entry, statements = unchanged.run(scope, as_shown)
    done = ["The fact is retired."] if entry.kind == "fact" else []
    done += [f"Took {counted(len(statements), 'statement')} out of the profile."] * bool(statements)
    return go_to(request, scope, "/profile", Notice(" ".join(done)).naming(again))


@router.post("/do/promote", dependencies=GENUINE_FORM)
def promote(request: Request, scope: Writing, id: Field) -> Response:
    # A statement's id stands for its words, so it serves as the version too.
    fact = scope.promote(id)
    return go_to(request, scope, "/fact", facts.told("It is a fact now.", fact), id=fact.id)
