"""The assistant's settings, read from TOML. Secrets stay in the environment or behind a command."""

import os
import ssl
import subprocess
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from afterword import InvalidInputError, MissingExtraError
from afterword.base.files import to_utf8
from afterword.mail import config_schema, providers
from afterword.mail.cases import Triage
from afterword.mail.config_schema import DAYS, ConfigFile, LoginTable, ServerTable
from afterword.mail.errors import MailError
from afterword.mail.oauth import OAuth

_PORTS = {"imap": {"tls": 993, "starttls": 143}, "smtp": {"tls": 465, "starttls": 587}}


@dataclass(frozen=True, slots=True, kw_only=True)
class Login:
    user: str = ""
    secret_env: str | None = None
    secret_command: tuple[str, ...] = ()
    ca_file: Path | None = None
    # The secret is an access token. It comes from `oauth`, or else from the variable or command.
    is_token: bool = False
    oauth: OAuth | None = None

    def secret(self) -> str | None:
        """Fetch the password or token. Each connection calls this, so that a token is fresh."""
        if self.oauth:
            return self.oauth.access_token()
        if self.secret_command:
            return run_command(self.secret_command, "The secret's command").partition("\n")[0]
        if self.secret_env and not os.environ.get(self.secret_env):
            raise MailError(f"The environment variable {self.secret_env} is not set.")
        return os.environ[self.secret_env] if self.secret_env else None

    def give_token(self, give: Callable[[str], None], token: str, refusal: type[Exception]) -> None:
        """Log in with a token, or with a new one if the provider has withdrawn it early."""
        try:
            give(token)
        except refusal:
            if not self.oauth:
                raise
            give(self.oauth.access_token(renew=True))

    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_file)


@dataclass(frozen=True, slots=True, kw_only=True)
class Server:
    host: str
    port: int
    security: str
    login: Login

    @property
    def login_remedy(self) -> str:
        if self.login.oauth:
            return "Check `user` and `oauth2.scopes`, and run `afterword mail login`."
        provider = providers.of_host(self.host)
        if provider and provider.oauth2 and not self.login.is_token:
            return "It wants OAuth2: `afterword mail init --provider NAME` writes the settings."
        if provider and not provider.oauth2:
            return provider.advice
        return "Check `user` and the secret. Many providers want an app password."


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    triage: Triage
    sender: str | None = None
    subject: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Config:
    """The assistant's settings, with absolute paths and every default filled in."""

    address: str
    aliases: tuple[str, ...] = ()
    name: str = ""
    about: str = ""
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    database: str | None = None
    scope: tuple[str, ...] = ()
    model: str | None = None
    model_settings: Mapping[str, Any] = field(default_factory=dict)
    daily_tokens: int = 200_000
    first_run_days: int = 7
    poll_seconds: int = 60
    imap: Server | None = None
    folder: str = "INBOX"
    sent_folder: str | None = None
    sent_path: Path | None = None
    history: int = 500
    review_in_drafts: bool = False
    show_triage: str | None = None
    drafts_folder: str = "Drafts"
    inbox_path: Path | None = None
    smtp: Server | None = None
    drafts_path: Path | None = None
    calendar_path: Path | None = None
    calendar_url: str | None = None
    calendar_names: tuple[str, ...] = ()
    other_calendars: tuple[Path | str, ...] = ()
    calendar_login: Login = Login()
    oauth: OAuth | None = None
    days: tuple[int, ...] = (0, 1, 2, 3, 4)
    hours: tuple[time, time] = (time(9), time(17))
    notify_command: tuple[str, ...] = ()
    notify_by_mail: bool = False
    rules: tuple[Rule, ...] = ()

    @property
    def has_calendar(self) -> bool:
        return bool(self.calendar_path or self.calendar_url)

    def is_own(self, address: str) -> bool:
        """Return whether an address is the owner's, with or without a tag after a plus sign."""
        own, (local, _, domain) = (self.address, *self.aliases), address.rpartition("@")
        return bool(address) and (address in own or f"{local.partition('+')[0]}@{domain}" in own)

    def others(self, addresses: Iterable[str]) -> list[str]:
        return [one for one in dict.fromkeys(addresses) if not self.is_own(one)]


def load(path: Path) -> Config:
    """Read and check a config file. Paths in the file are relative to its folder."""
    try:
        file = config_schema.validate(tomllib.loads(to_utf8(path.read_bytes()).decode()))
    except FileNotFoundError:
        raise InvalidInputError(f"There is no {path}. `afterword mail init` writes one.") from None
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"{path}: {error}") from None
    has_url = file.calendar.url or any("://" in one for one in file.calendar.also)
    if has_url and not find_spec("caldav"):
        raise MissingExtraError.of("caldav", "`calendar.url`")
    if file.oauth2 and not find_spec("authlib"):
        raise MissingExtraError.of("mail", "[oauth2]")
    return _resolve(file, path.absolute())


def _resolve(file: ConfigFile, location: Path) -> Config:
    """Make paths absolute, and fill in the defaults that depend on other keys."""
    folder, oauth = location.parent, None

    def path(value: str | None) -> Path | None:
        return folder / Path(value).expanduser() if value else None

    if client := file.oauth2:
        secret = Login(secret_env=client.secret_env, secret_command=tuple(client.secret_command))
        oauth = OAuth(
            client_id=client.client_id,
            client_secret=secret.secret,
            authorize_url=client.authorize_url,
            token_url=client.token_url,
            scopes=tuple(client.scopes),
            token_file=path(client.token_file) or location.with_suffix(".token"),
            ca_file=path(client.ca_file),
        )

    def login(table: LoginTable) -> Login:
        return Login(
            user=file.address if table.user is None else table.user,
            secret_env=table.secret_env,
            secret_command=tuple(table.secret_command),
            ca_file=path(table.ca_file),
            is_token=table.oauth2,
            oauth=oauth if table.oauth2 and not table.has_secret else None,
        )

    def server(table: ServerTable, protocol: str) -> Server | None:
        if not table.host:
            return None
        ports, port = _PORTS[protocol], table.port
        if protocol == "smtp" and not (port or table.security):
            port = provider.smtp_port if (provider := providers.of_host(table.host)) else None
        security = table.security or ("starttls" if port in (ports["starttls"], 25) else "tls")
        return Server(
            host=table.host,
            port=port or ports.get(security, ports["starttls"]),
            security=security,
            login=login(table),
        )

    address, database = file.address.lower(), file.database
    inbox, calendar = file.inbox, file.calendar
    others = (one if "://" in one else path(one) or folder for one in calendar.also)
    return Config(
        address=address,
        aliases=tuple(one.lower() for one in file.aliases),
        name=file.name,
        about=file.about,
        zone=ZoneInfo(file.timezone),
        database=str(path(database)) if database and "://" not in database else database,
        scope=tuple(map(unquote, file.scope.split("/"))) if file.scope else (address,),
        model=file.model or None,
        model_settings=file.model_settings,
        daily_tokens=file.daily_tokens,
        first_run_days=min(inbox.first_run_days, 20_000),
        poll_seconds=max(inbox.poll_seconds, 1),
        imap=server(inbox, "imap"),
        folder=inbox.folder,
        sent_folder=inbox.sent_folder,
        sent_path=path(inbox.sent_path),
        history=inbox.history,
        review_in_drafts=inbox.review_in_drafts,
        show_triage=inbox.show_triage,
        drafts_folder=inbox.drafts_folder,
        inbox_path=path(inbox.path),
        smtp=server(file.smtp, "smtp"),
        drafts_path=path(inbox.drafts_path) or (None if inbox.host else folder / "drafts"),
        calendar_path=path(calendar.path),
        calendar_url=calendar.url,
        calendar_names=tuple(calendar.names),
        other_calendars=tuple(others),
        calendar_login=login(calendar),
        oauth=oauth,
        days=tuple(map(DAYS.index, calendar.days or DAYS[:5])),
        hours=config_schema.parse_hours(calendar.hours),
        notify_command=tuple(file.notify.command),
        notify_by_mail=file.notify.mail,
        rules=tuple(Rule(**rule.model_dump()) for rule in file.rules),
    )


def run_command(command: tuple[str, ...], what: str, **options: Any) -> str:
    """Run a command and return its output. No shell is used, so its input is never executed."""
    try:
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", timeout=60, **options
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MailError(f"{what} could not be run: {error}") from error
    if done.returncode:
        raise MailError(f"{what} ended with status {done.returncode}. {done.stderr.strip()[:300]}")
    return str(done.stdout)
