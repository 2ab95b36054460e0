"""Finds the calendars at a CalDAV address, and reads and writes their events."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from afterword.mail import ical, text
from afterword.mail.config import Login
from afterword.mail.errors import MailError

_DAV, _CALDAV = "{DAV:}", "{urn:ietf:params:xml:ns:caldav}"
_ASK = """<?xml version="1.0" encoding="utf-8"?>
<propfind xmlns="DAV:" xmlns:c="urn:ietf:params:xml:ns:caldav"><prop>
<resourcetype/><displayname/><current-user-privilege-set/><c:supported-calendar-component-set/>
<c:schedule-inbox-URL/><c:schedule-default-calendar-URL/>
</prop></propfind>"""
_NO_SUCH_METHOD = (405, 501)
_WRITING = (f"{_DAV}all", f"{_DAV}write", f"{_DAV}bind")


@contextmanager
def _failing_as(url: str, login: Login) -> Iterator[None]:
    from caldav.lib.error import AuthorizationError

    try:
        yield
    except MailError:
        raise
    except Exception as error:  # The library raises errors of many kinds for an odd answer.
        if not (isinstance(error, AuthorizationError) or "authentication methods" in str(error)):
            raise MailError(f"The calendar at {url} failed: {text.one_line(str(error))}") from error
        remedy = (
            "Check the token's scopes."
            if login.is_token
            else "Check `user` and the secret. If it wants a token, set `calendar.oauth2 = true`."
        )
        raise MailError(f"The calendar at {url} refused {login.user}. {remedy}") from error


@dataclass(frozen=True, slots=True)
class DavCalendar:
    name: str
    remote: Any
    login: Login
    is_writable: bool = True

    def between(self, start: datetime, end: datetime) -> list[bytes]:
        span = {"start": start - ical.MARGIN, "end": end + ical.MARGIN}
        with _failing_as(self.remote.url, self.login):
            return [one.data.encode() for one in self.remote.search(**span, event=True)]

    def get(self, uid: str) -> list[Any]:
        with _failing_as(self.remote.url, self.login):
            found = self._resource(uid)
            return ical.components_of(uid, found.data.encode()) if found else []

    def put(self, uid: str, components: list[Any]) -> None:
        data = ical.to_ical(components).decode()
        with _failing_as(self.remote.url, self.login):
            if (found := self._resource(uid)) and components:
                found.data = data
                found.save(increase_seqno=False, only_this_recurrence=False)
            elif found:
                found.delete()
            elif components:
                self.remote.add_event(data, increase_seqno=False)

    def _resource(self, uid: str) -> Any:
        from caldav.lib.error import NotFoundError

        try:
            return self.remote.get_event_by_uid(uid)
        except NotFoundError:
            return None


@contextmanager
def calendars(url: str, login: Login, names: tuple[str, ...]) -> Iterator[list[DavCalendar]]:
    """Yield the calendar at `url`, or all of the account's if that names an account or a server."""
    from caldav.davclient import DAVClient

    with _failing_as(url, login):
        client = DAVClient(
            url=url,
            username=None if login.is_token else login.user,
            password=login.secret(),
            auth_type="bearer" if login.is_token else None,
            ssl_verify_cert=str(login.ca_file) if login.ca_file else True,
            timeout=60,
        )
    with client:
        with _failing_as(url, login):
            found = _discover(client, url, login)
        yield _chosen(found, names, url)


def _discover(client: Any, url: str, login: Login) -> list[DavCalendar]:
    answer = _properties(client, url, depth=0)
    if answer.status == 404:
        raise MailError(f"There is no calendar at {url}. Try your account's or the server's URL.")
    is_listing = answer.status == 207 and answer.tree is not None
    if answer.status in _NO_SUCH_METHOD or (is_listing and not len(answer.tree)):
        # The server does not say what this is, so the search for events will show.
        return [DavCalendar(url, client.calendar(url=url), login)]
    if is_listing and (found := _listed(client, url, answer.tree, login)):
        return found
    if not is_listing:
        client.url = client.url.join("/.well-known/caldav")
    try:
        home = (principal := client.principal()).calendar_home_set
    except Exception as error:
        raise MailError(
            f"No calendar was found at {url} ({text.one_line(str(error), 150)}). "
            "Give the CalDAV address of your account, or of one calendar."
        ) from error
    listing = _properties(home.client, str(home.url), depth=1).tree
    found = [] if listing is None else _listed(home.client, str(home.url), listing, login)
    if not found:
        raise MailError(f"The account at {url} has no calendar for events. Create one there.")
    default = _default(principal.client, str(principal.url)) if len(found) > 1 else None

    def rank(one: DavCalendar) -> tuple[object, ...]:
        path = _path(str(one.remote.url))
        is_named = login.user.lower() in (*path.lower().split("/")[-2:], one.name.lower())
        return not one.is_writable, path != default, not ("@" in login.user and is_named), path

    return sorted(found, key=rank)


def _path(url: str) -> str:
    return unquote(urlsplit(url).path).rstrip("/")


def _default(client: Any, principal: str) -> str | None:
    """Return the path of the calendar that the server names for new events (RFC 6638, 9.2)."""
    url = principal
    for name in ("schedule-inbox-URL", "schedule-default-calendar-URL"):
        tree = _properties(client, url, depth=0).tree
        if not (href := tree is not None and tree.findtext(f".//{_CALDAV}{name}/{_DAV}href")):
            return None
        # Only the path is taken, so that the login goes to no other host.
        url = urljoin(principal, "/" + urlsplit(urljoin(url, href.strip())).path.lstrip("/"))
    return _path(url)


def _properties(client: Any, url: str, depth: int) -> Any:
    return client.request(url, "PROPFIND", _ASK, {"Depth": str(depth)})


def _listed(client: Any, url: str, tree: Any, login: Login) -> list[DavCalendar]:
    found = []
    for entry in tree.iter(f"{_DAV}response"):
        kinds = {one.get("name") for one in entry.iter(f"{_CALDAV}comp")}
        if entry.find(f".//{_CALDAV}calendar") is None or (kinds and "VEVENT" not in kinds):
            continue
        address = urljoin(url, entry.findtext(f"{_DAV}href", "").strip())
        rights = {one.tag for each in entry.iter(f"{_DAV}privilege") for one in each}
        is_writable = not rights or not rights.isdisjoint(_WRITING)
        name = text.one_line(entry.findtext(f".//{_DAV}displayname") or "") or address
        found.append(DavCalendar(name, client.calendar(url=address), login, is_writable))
    return found


def _chosen(found: list[DavCalendar], names: tuple[str, ...], url: str) -> list[DavCalendar]:
    by_name = {one.name.casefold(): one for one in found}
    for name in names:
        if name.casefold() not in by_name:
            known = ", ".join(repr(one.name) for one in found)
            raise MailError(f"No calendar at {url} is named {name!r}. There are: {known}.")
    return [by_name[name.casefold()] for name in names] or found
