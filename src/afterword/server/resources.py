"""A scope's memories as MCP resources: read-only JSON behind afterword:// URIs."""

from operator import attrgetter
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from afterword import NotFoundError, Scope
from afterword.api.handles import workplace
from afterword.base.serialization import json_text, to_jsonable
from afterword.server.replies import page, page_of_all

LISTS = {
    "profile": "What is known about the user. Read it at the start of a conversation.",
    "facts": "The facts that hold now.",
    "threads": "The recorded conversations.",
    "episodes": "The names of the sets of past cases.",
    "instructions": "The current instructions, by part. Follow them.",
}
TEMPLATES = {
    "facts/{id}": ("fact", "One fact, with its versions and their sources."),
    "threads/{name}": ("thread", "A conversation's messages, in order."),
    "episodes/{name}": ("episode set", "The past cases of one set."),
    "instructions/{name}": ("instruction part", "One part's rules and versions."),
}
_PAGE = 200
_id = attrgetter("id")


def read(scope: Scope, uri: str, person: Scope | None = None) -> str:
    """Return a resource as JSON. A long list ends with the URI of its next page.

    `person` is the scope above a project's, whose profile that one reads.
    """
    try:
        parts = urlsplit(uri)
    except ValueError:
        parts = urlsplit("")
    query = parse_qs(parts.query)
    if parts.scheme != "afterword" or parts.netloc not in LISTS or query.keys() - {"after"}:
        raise NotFoundError(f"There is no such resource. Try {', '.join(map(uri_of, LISTS))}.")
    kind, name, after = parts.netloc, unquote(parts.path[1:]), query.get("after", [None])[0]
    if name and kind == "profile":
        raise NotFoundError(f"There is no such resource. Try {uri_of(kind)}.")
    found = _one(scope, kind, name, after) if name else _listed(scope, kind, after, person)
    if found.get("next"):
        last = quote(found["next"], "", errors="replace")
        found["next"] = f"{uri.partition('?')[0]}?after={last}"
    return json_text(to_jsonable(found))


def uri_of(path: str) -> str:
    return f"afterword://{path}"


def _listed(scope: Scope, kind: str, after: str | None, person: Scope | None) -> dict[str, Any]:
    if kind == "profile":
        entries = workplace(scope, person).profile(None, 10**9)
        return page_of_all(entries, after, _PAGE, _id)
    if kind == "facts":
        return page(scope.facts(after=after, limit=_PAGE + 1), _PAGE, _id)
    if kind == "threads":
        shown = [one for one in scope.threads() if not one.private]
        return page_of_all(shown, after, _PAGE, attrgetter("name"))
    if kind == "episodes":
        return page_of_all(scope.episode_names(), after, _PAGE, str)
    parts = map(scope.instructions, scope.instruction_names())
    return {"items": [{"name": one.name, "text": one.text} for one in parts], "next": None}


def _one(scope: Scope, kind: str, name: str, after: str | None) -> dict[str, Any]:
    if kind == "facts":
        return {**to_jsonable(scope.fact(name)), "history": scope.history(name)}
    if kind == "threads":
        found = page(scope.thread(name).messages(after=after, limit=_PAGE + 1), _PAGE, _id)
        # A resource is read into another conversation.
        return found | {"items": [one for one in found["items"] if not one.withheld]}
    if kind == "episodes":
        return page_of_all(scope.episodes(name).all(), after, _PAGE, _id)
    part = scope.instructions(name)
    return {"name": name, "text": part.text, "rules": part.rules(), "history": part.history()}
