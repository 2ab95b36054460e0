"""Templates and links. Everything that a template prints is escaped."""

import re
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from afterword import Scope
from afterword.api import administration
from afterword.api.access import Access
from afterword.base import paths
from afterword.base.supersession import Period
from afterword.records import as_text
from afterword.server.inspector import forms, notices, wording
from afterword.server.inspector.extension import EXTENSIONS
from afterword.server.inspector.forms import Returned
from afterword.server.inspector.notices import Notice

_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_templates = Environment(
    loader=PackageLoader("afterword.server.inspector"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "day": wording.day,
    "time": wording.day_and_time,
    "period": wording.period,
    "bounds": lambda record: wording.period(Period(record.valid_from, record.valid_until)),
    "counted": wording.counted,
    "fields": forms.as_fields,
    "number": lambda count: f"{count:,}",
    "text": as_text,
    "author": wording.author,
    "labels": lambda labels: " / ".join(labels) or "the root",
    "path": paths.to_path,
}


def link(default_scope: str | None, path: str, **query: object) -> str:
    given = {
        name: one for name, one in {"scope": default_scope, **query}.items() if one is not None
    }
    return f"{path}?{urlencode(given, safe='/@', errors='replace')}"


def plain_page(template: str, status: int = 200, **values: Any) -> Response:
    page = _templates.get_template(f"{template}.html").render(values)
    return HTMLResponse(_UNSEEN.sub("\ufffd", page), status)


def render(request: Request, scope: Scope, template: str, **values: Any) -> Response:
    caller: Access = request.state.access
    returned: Returned | None = getattr(request.state, "returned", None)
    notice = None if returned else notices.received(request)
    fillings: list[str] = []

    def typed(action: str, about: str | None, name: str, stored: object = "") -> object:
        """Return what a field shows: what was typed if its form was refused, or what is stored."""
        fillings.append(forms.filling(name, stored))
        if not (returned and returned.is_from(action, about)):
            return stored
        # Sent again, a field that was left alone would take back the newer change.
        is_outdated = returned.is_conflict and returned.is_untouched(name)
        return stored if is_outdated else returned.take(name)

    def filled() -> str:
        """Return the stamps of what is stored for the fields of the form that ends here."""
        stamps = " ".join(fillings)
        fillings.clear()
        return stamps

    depths = range(len(caller.labels), len(scope.labels) + 1)
    query = quote(request.scope["query_string"], safe="%&=+/@")
    response = plain_page(
        template,
        returned.refusal.status if returned else 200,
        scope=scope,
        trail=[scope.labels[:depth] for depth in depths],
        link=partial(link, scope.path),
        path=request.url.path,
        here=f"{request.url.path}?{query}",
        may_write=caller.allows("write"),
        may_erase=caller.allows("erase"),
        csrf=forms.form_token(caller),
        extensions=[one.name for one in EXTENSIONS if one.is_in(scope)],
        revived=notice.holding_again(scope) if notice else [],
        notice=notice,
        returned=returned,
        typed=typed,
        filled=filled,
        **values,
    )
    if notice:
        response.delete_cookie(notices.cookie(request))
    return response


def _leave(request: Request, url: str, notice: Notice) -> Response:
    if request.method == "POST":
        administration.note_form(request.app.state.memory, request.state.signature)
    return notices.redirect(request, url, notice)


def go_to(request: Request, scope: Scope, path: str, notice: Notice, **query: object) -> Response:
    return _leave(request, link(scope.path, path, **query), notice)


def go_back(request: Request, scope: Scope, notice: Notice) -> Response:
    """Return to the page that a form was on."""
    return _leave(request, forms.page_of(request) or link(scope.path, "/"), notice)
