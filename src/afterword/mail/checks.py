"""Tries each connection of the config. It sends nothing and changes nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from afterword import AfterwordError
from afterword.mail import files, ical, imap, outbox
from afterword.mail.calendars import Calendars
from afterword.mail.config import Config, Server
from afterword.mail.errors import MailError
from afterword.mail.folders import Folders
from afterword.mail.oauth import OAuth

_DAYS = 30


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    ok: bool
    # This says what was found, or what failed and how to mend it.
    detail: str


def run(config: Config, ask_model: Callable[[], str] | None) -> Iterator[Check]:
    if config.oauth:
        yield _check("sign-in", partial(_sign_in, config.oauth))
    yield _check("inbox", partial(_inbox, config))
    yield _check("smtp", partial(_smtp, config.smtp))
    yield _check("calendar", partial(_calendars, config))
    yield _check("model", ask_model or (lambda: "None is set, so you write the replies."))


def _check(name: str, step: Callable[[], str]) -> Check:
    try:
        return Check(name, True, step())
    except AfterwordError as error:
        return Check(name, False, str(error))


def _sign_in(oauth: OAuth) -> str:
    oauth.access_token()
    return f"The token is in {oauth.token_file}."


def _inbox(config: Config) -> str:
    if config.imap:
        with imap.connected(config.imap) as client:
            if not client.folder_exists(config.folder):
                names = ", ".join(name for _, _, name in client.list_folders()[:20])
                remedy = f"Set `folder` to one of: {names}."
                raise MailError(f"There is no folder {config.folder}. {remedy}")
            count = client.select_folder(config.folder, readonly=True)[b"EXISTS"]
            Folders(config, client).require_support()
            sent: object = imap.find_folder(client, config.sent_folder, imap.SENT)
        place, key = f"{config.folder} on {config.imap.host}", "sent_folder"
    elif config.inbox_path:
        count = sum(1 for _ in files.read(config.inbox_path))
        place, key = str(config.inbox_path), "sent_path"
        if sent := config.sent_path or files.sent_beside(config.inbox_path):
            next(files.read(sent), None)
    else:
        raise MailError("The config names no inbox. Give `host` or `path` under [inbox].")
    unseen = f"No sent mail was found, so your own replies go unseen. Name it in `{key}`."
    about_sent = f"Sent mail is read from {sent}." if sent else unseen
    return f"Messages in {place}: {count:,}. {about_sent}"


def _smtp(server: Server | None) -> str:
    if server is None:
        return "None is set, so approved replies are saved as drafts."
    with outbox.connected(server) as client:
        code, words = client.mail(server.login.user if "@" in server.login.user else "")
        client.rset()
    if code == 530:
        cause = words.decode(errors="replace")
        raise MailError(f"The SMTP server wants a login: {cause}. Give `secret_env` under [smtp].")
    return f"{server.host} is ready on port {server.port}."


def _calendars(config: Config) -> str:
    if not config.has_calendar:
        return "None is set, so only your hours and absences are checked."
    start = datetime.now(UTC)
    end, found = start + timedelta(days=_DAYS), []
    with Calendars(config).opened() as calendars:
        for one in calendars:
            sources = one.between(start, end)
            count = sum(len(ical.busy_in(data, start, end, config.zone)) for data in sources)
            found.append(f"{one.name} ({count})")
        first = calendars[0].name
    return f"Events in the next {_DAYS} days: {', '.join(found)}. New meetings go into {first}."
