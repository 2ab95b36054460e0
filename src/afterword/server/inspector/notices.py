"""Carries what a form did to the next page, which shows it once.

It travels in a signed cookie, so no link can put a notice on a page, and a reload repeats none.
"""

import base64
import hmac
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from urllib.parse import urlsplit

from fastapi import Request
from starlette.responses import RedirectResponse, Response

from afterword import Scope
from afterword.api.scope import reviving
from afterword.server.guard import cookie_name
from afterword.server.inspector.forms import signature, stamp

_SECONDS, _MOST_NAMED = 60, 20


@dataclass(frozen=True, slots=True)
class Notice:
    """What happened, in words that hold nothing remembered."""

    text: str
    # Whether the result is less than what was asked for, or other than it.
    is_warning: bool = False
    # The id of what was decided, so that its page can offer to take that back.
    about: str | None = None
    # A stamp of the words of each memory that holds again.
    revived: Sequence[str] = ()

    def naming(self, revived: Sequence[str]) -> "Notice":
        return replace(self, revived=[stamp(one) for one in revived[:_MOST_NAMED]])

    def holding_again(self, scope: Scope) -> list[str]:
        """Find the words that `naming` was given, as far as they still hold."""
        holding = reviving.holding(scope) if self.revived else ()
        return [one for one in dict.fromkeys(holding) if stamp(one) in self.revived]


def cookie(request: Request) -> str:
    return f"{cookie_name(request)}_notice"


def redirect_setting(request: Request, url: str, name: str, value: str, seconds: int) -> Response:
    """Redirect, and set a cookie that no script can read."""
    response, secure = RedirectResponse(url, 303), request.url.scheme == "https"
    response.set_cookie(name, value, max_age=seconds, httponly=True, samesite="lax", secure=secure)
    return response


def redirect(request: Request, url: str, notice: Notice) -> Response:
    body = json.dumps([urlsplit(url).path, asdict(notice)])
    packed = base64.urlsafe_b64encode(body.encode()).decode()
    signed = f"{signature(request.state.access, packed)}.{packed}"
    return redirect_setting(request, url, cookie(request), signed, _SECONDS)


def received(request: Request) -> Notice | None:
    signed, _, packed = request.cookies.get(cookie(request), "").partition(".")
    if not packed or not (signed + packed).isascii():
        return None
    if not hmac.compare_digest(signed, signature(request.state.access, packed)):
        return None
    path, fields = json.loads(base64.urlsafe_b64decode(packed))
    return Notice(**fields) if path == request.url.path else None
