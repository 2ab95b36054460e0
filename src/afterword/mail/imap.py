"""Reads an IMAP folder without marking anything, and finds the folders for drafts and sent mail."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from ssl import SSLCertVerificationError
from typing import Any, TypeVar

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError, LoginError

from afterword import Values
from afterword.mail.config import Server
from afterword.mail.errors import MailError
from afterword.mail.files import MAX_BYTES, MAX_HISTORY_BYTES, SMALL_INBOX, RawEmail

SENT, DRAFTS = rb"\Sent", rb"\Drafts"
_BATCH = 20
# A search is answered in one line, of which Python reads at most a megabyte.
_MOST_SEARCHED = 50_000
_RETRY_SECONDS = (0.5, 3)
_Result = TypeVar("_Result")


class DisconnectedError(MailError):
    """The connection failed, and another attempt may succeed."""


@contextmanager
def connected(server: Server) -> Iterator[Any]:
    name, login = f"The IMAP server {server.host}", server.login
    secret, client = login.secret() or "", None
    try:
        context = login.tls()
        client = IMAPClient(
            server.host, server.port, ssl=server.security == "tls", ssl_context=context, timeout=60
        )
        if server.security == "starttls":
            client.starttls(context)
        if login.is_token:
            login.give_token(partial(client.oauth2_login, login.user), secret, LoginError)
        elif f"{login.user}{secret}".isascii():
            client.login(login.user, secret)
        else:
            client.plain_login(login.user, secret)
        yield client
    except SSLCertVerificationError as error:
        raise MailError(
            f"{name} has a certificate that is not trusted ({error.verify_message}). "
            "If it comes from your own authority, name that in `ca_file`."
        ) from error
    except LoginError as error:
        cause = f"{name} refused the login of {login.user}: {error}"
        raise MailError(f"{cause} {server.login_remedy}") from error
    except (IMAPClientAbortError, OSError) as error:
        raise DisconnectedError(
            f"{name} cannot be reached: {error}. Check `host`, `port` and `security`."
        ) from error
    except IMAPClientError as error:
        raise MailError(f"{name} refused: {error}") from error
    finally:
        if client is not None:
            # A failed logout is harmless, because the work is done or its error is raised.
            with suppress(IMAPClientError, OSError):
                client.logout()


def retried(server: Server, step: Callable[[Any], _Result]) -> _Result:
    """Run a step on a new connection, and again after a pause if the connection fails."""
    for pause in _RETRY_SECONDS:
        with suppress(DisconnectedError), connected(server) as client:
            return step(client)
        time.sleep(pause)
    with connected(server) as client:
        return step(client)


def _search(client: Any, folder: Any, *criteria: object, last: int | None = None) -> list[int]:
    """Search a folder of any size, or only its `last` messages, a part at a time."""
    count, found = folder[b"EXISTS"], set()
    for start in range(max(count - (last or count), 0), count, _MOST_SEARCHED):
        part = f"{start + 1}:{min(start + _MOST_SEARCHED, count)}"
        found.update(client.search([part, *criteria]))
    return sorted(found)


class ImapMailbox:
    def __init__(self, server: Server, folder: str, cursors: Values, first_run_days: int) -> None:
        self._server, self._folder, self._cursors = server, folder, cursors
        self._days = first_run_days
        self.key = f"imap {server.login.user} {server.host} {folder}"
        # These are the UIDs that `new` last gave, which `history` need not fetch again.
        self._given: set[int] = set()

    @property
    def expected(self) -> int:
        """How many messages `new` is giving."""
        return len(self._given)

    def skip_present(self) -> None:
        """Leave all that the folder holds now to `history`."""
        validity, _, last = self._retried(self._plan, None)
        today = datetime.now(UTC).date().isoformat()
        self._cursors.set(self.key, {"validity": validity, "last": last, "read": today})

    def new(self, since: datetime | None) -> Iterator[RawEmail]:
        """Yield the messages that arrived after the stored cursor, and any from `since` on.

        The cursor moves only after the caller has handled a batch, and remembers the messages that
        the server refused, to ask for them again. No connection stays open meanwhile.
        """
        started = datetime.now(UTC).date().isoformat()
        validity, uids, last = self._retried(self._plan, since)
        cursor = self._cursors.get(self.key)
        is_same = cursor is not None and cursor["validity"] == validity
        refused = set(cursor.get("refused", ())) if is_same else set()
        self._given = {*uids, *refused}
        uids = sorted(self._given)
        for start in range(0, len(uids), _BATCH):
            batch = uids[start : start + _BATCH]
            found = self._retried(self._fetch, validity, batch, MAX_BYTES)
            for uid, raw in found.items():
                is_old = not is_same or (uid <= cursor["last"] and uid not in refused)
                yield replace(raw, is_old=is_old)
            refused = refused - set(batch) | {uid for uid, raw in found.items() if raw.error}
            if is_same and batch[-1] > cursor["last"]:
                self._cursors.set(self.key, {**cursor, "last": batch[-1], "refused": [*refused]})
        moved = {"validity": validity, "last": last, "read": started, "refused": sorted(refused)}
        if moved != self._cursors.get(self.key):
            self._cursors.set(self.key, moved)

    def history(self, limit: int) -> tuple[int, Iterator[RawEmail]]:
        """Count and yield the latest of the messages that `new` did not give."""
        validity, before, _ = self._retried(self._around_cursor, limit + len(self._given))
        uids = [uid for uid in before if uid not in self._given][-limit:]
        return len(uids), self._fetched(validity, uids, MAX_HISTORY_BYTES)

    def latest(self, limit: int) -> Iterator[RawEmail]:
        """Yield the last `limit` messages up to the cursor, and all after it. The cursor stays."""
        validity, before, after = self._retried(self._around_cursor, limit)
        return self._fetched(validity, [*before, *after], MAX_BYTES)

    def _around_cursor(self, client: Any, folder: Any, count: int) -> tuple[object, ...]:
        """Return the UIDVALIDITY, the `count` UIDs up to the cursor, and those after it."""
        cursor, validity, after = self._cursors.get(self.key), folder[b"UIDVALIDITY"], []
        if cursor and cursor["validity"] == validity:
            later = _search(client, folder, "UID", f"{cursor['last'] + 1}:*")
            after = [uid for uid in later if uid > cursor["last"]]
        uids = _search(client, folder, last=count + len(after))
        return validity, uids[: len(uids) - len(after)], after

    def _fetched(self, validity: int, uids: Sequence[int], size: int) -> Iterator[RawEmail]:
        for start in range(0, len(uids), _BATCH):
            batch = uids[start : start + _BATCH]
            yield from self._retried(self._fetch, validity, batch, size).values()

    def _retried(self, step: Any, *arguments: Any) -> Any:
        def in_folder(client: Any) -> Any:
            return step(client, client.select_folder(self._folder, readonly=True), *arguments)

        return retried(self._server, in_folder)

    def _plan(self, client: Any, folder: Any, since: datetime | None) -> tuple[int, list[int], int]:
        cursor, validity = self._cursors.get(self.key), folder[b"UIDVALIDITY"]
        last = max(client.search(["UID", "*"]), default=0) if folder[b"EXISTS"] else 0
        uids: set[int] = set()
        day = since and since.date()
        if cursor is not None and cursor["validity"] == validity:
            last = max(last, cursor["last"])
            if last > cursor["last"]:
                uids.update(_search(client, folder, "UID", f"{cursor['last'] + 1}:{last}"))
        elif cursor is not None:
            # The folder was rebuilt, so its old UIDs are void. Repeats are known by content.
            day = min(day or date.max, date.fromisoformat(cursor["read"]) - timedelta(days=2))
        elif day is None and folder[b"EXISTS"] <= SMALL_INBOX:
            uids.update(client.search(["ALL"]))
        elif day is None:
            day = datetime.now(UTC).date() - timedelta(days=self._days)
        if day is not None:
            uids.update(_search(client, folder, "SINCE", day))
        return validity, sorted(uid for uid in uids if uid <= last), last

    def _fetch(
        self, client: Any, folder: Any, validity: int, uids: Sequence[int], size: int
    ) -> dict[int, RawEmail]:
        if folder[b"UIDVALIDITY"] != validity:
            raise MailError(f"The folder {self._folder} was rebuilt. The next run reads it again.")
        found = {}
        for uid in uids:
            where = f"{self._folder}, UID {uid}"
            try:
                # The server returns nothing for a message that was deleted meanwhile.
                if answer := client.fetch([uid], ["FLAGS", f"BODY.PEEK[]<0.{size}>"]).get(uid):
                    bodies = (one for key, one in answer.items() if key.startswith(b"BODY["))
                    data = next(bodies, None) or b""
                    flags = answer.get(b"FLAGS", ())
                    is_read, is_answered = rb"\Seen" in flags, rb"\Answered" in flags
                    place = [self._folder, validity, uid]
                    found[uid] = RawEmail(where, data, None, is_read, is_answered, place)
            except IMAPClientAbortError:
                raise
            except IMAPClientError as error:
                cause = f"The server could not deliver it, and is asked again at each run: {error}"
                found[uid] = RawEmail(where, b"", cause)
        return found


def find_folder(client: Any, name: str | None, use: bytes) -> str | None:
    """Find the named folder, or else one with the special-use flag or a usual name."""
    if name and client.folder_exists(name):
        return name
    found = client.find_special_folder(use)
    return str(found) if found else None


def folder_for(client: Any, name: str, use: bytes) -> str:
    """Find a folder to write to, or create it."""
    if found := find_folder(client, name, use):
        return found
    client.create_folder(name)
    return name
