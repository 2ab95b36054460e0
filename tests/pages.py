"""Visits the inspector without a browser."""

import html
import re
from contextlib import contextmanager

from starlette.testclient import TestClient

from afterword.api import access
from afterword.server.app import create_app
from afterword.server.inspector.forms import form_token


@contextmanager
def signed_in(memory, scope):
    secret, _ = access.issue(scope, "erase", "", None)
    headers = {"Authorization": f"Bearer {secret}"}
    with TestClient(create_app(memory), "http://localhost", headers=headers) as opened:
        opened.csrf = form_token(access.verify(memory, secret))
        yield opened


def form_of(page, action):
    """The hidden fields of a page's first form for this action."""
    form = re.search(rf'action="/do/{action}\?.*?</form>', page.text, re.DOTALL)[0]
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form)
    return {name: html.unescape(value) for name, value in hidden}


def said_by(page):
    return re.search(r'role="(?:status|alert)".*?>(.*?)</p>', page.text, re.DOTALL)[1]


def section(page, label):
    """The text of a page's section, or "" if it has none."""
    found = re.search(rf'<section[^>]*aria-label="{label}">(.*?)</section>', page.text, re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", found[1])).split()) if found else ""
