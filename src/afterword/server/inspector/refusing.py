"""Answers a refused form with the page that it came from, with the cause and what was typed."""

from fastapi import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from afterword.api import administration
from afterword.server.inspector import forms, notices
from afterword.server.inspector.forms import Returned
from afterword.server.inspector.notices import Notice
from afterword.server.inspector.rendering import link, plain_page
from afterword.server.replies import RefusedError

# For the page of one thing, the list that it was in.
_LISTS = {"/fact": "/facts", "/forget": "/facts", "/thread": "/threads", "/dismiss": "/profile"}


class _PageAgain(Response):
    """Has the application show one of its pages, as the answer to a form."""

    def __init__(self, page: str, returned: Returned) -> None:
        super().__init__()
        self._page, self._returned = page, returned

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, _, query = self._page.partition("?")
        same = ("type", "asgi", "http_version", "scheme", "server", "client", "root_path")
        again = {
            **{name: scope[name] for name in same if name in scope},
            "method": "GET",
            "path": path,
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "headers": [one for one in scope["headers"] if not one[0].startswith(b"content-")],
            "state": {"returned": self._returned},
        }

        async def no_body() -> dict[str, object]:
            return {"type": "http.request", "body": b""}

        await scope["app"](again, no_body, send)


def _page_meant(request: Request, refusal: RefusedError) -> Response | None:
    """Lead on from a form that was sent twice, or from the page of something that has gone."""
    signature = getattr(request.state, "signature", None)
    if signature and signature in administration.sent_forms(request.app.state.memory):
        notice = Notice("That is done already. This page shows how things stand now.")
        return notices.redirect(request, forms.page_of(request) or "/", notice)
    is_visit = request.method == "GET" and not hasattr(request.state, "returned")
    if is_visit and refusal.status == 404 and (path := _LISTS.get(request.url.path)):
        query = request.query_params
        if request.url.path == "/forget":
            path = "/threads" if "thread" in query else "/episodes" if "name" in query else path
        notice = Notice("That is no longer here.", is_warning=True)
        return notices.redirect(request, link(query.get("scope"), path), notice)
    return None


def refused_page(request: Request, refusal: RefusedError) -> Response:
    returned: Returned | None = getattr(request.state, "returned", None)
    causes = [str(refusal)]
    if elsewhere := _page_meant(request, refusal):
        return elsewhere
    if returned:  # The form's own page cannot be shown any more.
        causes, refusal = [str(returned.refusal), *causes], returned.refusal
    elif fields := getattr(request.state, "form", None):
        returned = Returned(request.url.path.removeprefix("/do/"), fields, refusal)
        if refusal.status != 403 and (page := forms.page_of(request)):
            return _PageAgain(page, returned)
    written = returned.left_over() if returned else {}
    return plain_page("error", refusal.status, causes=dict.fromkeys(causes), written=written)
