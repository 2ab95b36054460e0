"""The page of what is withheld, and the form that restores it."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from afterword.server.inspector.forms import GENUINE_FORM, Field
from afterword.server.inspector.listing import Browse
from afterword.server.inspector.notices import Notice
from afterword.server.inspector.rendering import go_to, render
from afterword.server.inspector.visiting import Reading, Writing

router = APIRouter()


@router.get("/withheld")
def withheld(request: Request, scope: Reading, browse: Browse) -> Response:
    listing = browse.of(scope.withheld(), lambda one: (one.text, one.thread), {})
    private = [one for one in scope.threads() if one.private]
    return render(request, scope, "withheld", listing=listing, private=private)


@router.post("/do/release", dependencies=GENUINE_FORM)
def release(request: Request, scope: Writing, thread: Field, id: Field = "") -> Response:
    scope.thread(thread).release(id or None)
    return go_to(request, scope, "/withheld", Notice("It can be brought up again."))
