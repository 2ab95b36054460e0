"""Signs a browser in with a link or a token, and signs it out."""

from importlib import resources
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from starlette.responses import RedirectResponse, Response

from afterword.api import access
from afterword.server.guard import cookie_name
from afterword.server.inspector.forms import GENUINE_FORM, Returned
from afterword.server.inspector.notices import redirect_setting
from afterword.server.inspector.rendering import plain_page
from afterword.server.models import Caller
from afterword.server.replies import RefusedError

router = APIRouter()


def _signed_in(request: Request, secret: str) -> Response:
    seconds = int(access.SIGN_IN_LIFETIME.total_seconds())
    return redirect_setting(request, "/", cookie_name(request), secret, seconds)


@router.get("/login")
def sign_in_page(request: Request, code: str | None = None) -> Response:
    if code is None:
        return plain_page("login", problem=None)
    if secret := access.redeem(request.app.state.memory, code):
        return _signed_in(request, secret)
    if access.verify(request.app.state.memory, request.cookies.get(cookie_name(request), "")):
        return RedirectResponse("/", 303)
    return plain_page("login", 401, problem="This link was used already, or has expired.")


async def _fields(request: Request) -> dict[str, str]:
    return {name: one for name, one in (await request.form()).items() if isinstance(one, str)}


@router.post("/login")
def sign_in(request: Request, fields: Annotated[dict[str, str], Depends(_fields)]) -> Response:
    if (token := fields.get("token")) is None:
        refusal = RefusedError(401, "unauthorized", "You are signed out, so nothing was changed.")
        written = Returned("", fields, refusal).left_over()
        return plain_page("login", 401, problem=str(refusal), written=written)
    if access.verify(request.app.state.memory, token.strip()):
        return _signed_in(request, token.strip())
    return plain_page("login", 401, problem="This token is not known, or has expired.")


@router.post("/logout", dependencies=GENUINE_FORM)
def sign_out(request: Request, caller: Caller) -> Response:
    if caller.token and caller.token.name == access.BROWSER:
        access.revoke(caller.scope(None, "read"), caller.token.id)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(cookie_name(request))
    return response


@router.get("/style.css")
def style() -> Response:
    text = (resources.files(__package__) / "templates" / "style.css").read_text("utf-8")
    return Response(text, media_type="text/css")
