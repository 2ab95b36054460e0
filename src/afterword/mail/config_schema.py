"""The tables and keys of the config file, and what is said when one of them is wrong."""

import difflib
import re
from collections.abc import Iterator
from datetime import time
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from afterword import InvalidInputError
from afterword.mail.cases import TRIAGES, Triage
from afterword.mail.parsing import is_address

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SECRET_ADVICE = "Use secret_env or secret_command"
# These put pydantic's types of error in the words of someone who writes TOML.
_CAUSES = {
    "string_type": "must be text in quotes",
    "bool_type": "must be true or false",
    "list_type": "must be a list",
    **dict.fromkeys(("model_type", "dict_type"), "must be a table"),
    **dict.fromkeys(("int_type", "greater_than_equal", "less_than"), "must be a whole number"),
}
_CAUSES_IN_A_LIST = {
    "string_type": "must be a list of texts",
    "model_type": "must be written as [[rules]] tables",
}
_MISSING = {
    "address": "must be your email address",
    "rules.triage": f"must be one of {', '.join(TRIAGES)}",
}

WholeNumber = Annotated[int, Field(ge=0, lt=10**12)]


def parse_hours(text: str) -> tuple[time, time]:
    """Return the start and end of working hours that are written as "09:00-17:00"."""
    clock = r"([01]?\d|2[0-3]):([0-5]\d)"
    if found := re.fullmatch(rf"{clock} ?[-–] ?{clock}", text):
        start, end = time(int(found[1]), int(found[2])), time(int(found[3]), int(found[4]))
        if start < end:
            return start, end
    raise ValueError('must be such as "09:00-17:00"')


def _hours(text: str) -> str:
    parse_hours(text)
    return text


def _day_name(text: str) -> str:
    if (name := text.lower()[:3]) not in DAYS:
        raise ValueError(f"must be among {', '.join(DAYS)}")
    return name


def _secure_url(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ValueError("must be a URL such as https://dav.example.com/me/work/") from None
    if parts.scheme != "https" and not (parts.scheme == "http" and parts.hostname in _LOOPBACK):
        raise ValueError("must start with https://")
    if parts.password:
        raise ValueError(f"must not hold a password. {_SECRET_ADVICE}")
    return url


def _path_or_url(text: str) -> str:
    return _secure_url(text) if "://" in text else text


def _address(text: str) -> str:
    if not is_address(text):
        raise ValueError(_MISSING["address"])
    return text


def _alias(text: str) -> str:
    if not is_address(text):
        raise ValueError(f"must be email addresses, and {text!r} is none")
    return text


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("must be a name such as Europe/Berlin") from None
    return name


def _without_key(settings: dict[str, Any]) -> dict[str, Any]:
    if any(name.endswith("api_key") for name in settings):
        raise ValueError("must not hold a key. Set the provider's environment variable")
    return settings


SecureUrl = Annotated[str, AfterValidator(_secure_url)]


class Table(BaseModel):
    """A TOML table, which refuses unknown keys and converts no value to another type."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, hide_input_in_errors=True)


class SecretTable(Table):
    secret_env: str | None = None
    secret_command: list[str] = []
    ca_file: str | None = None

    @property
    def has_secret(self) -> bool:
        return bool(self.secret_env or self.secret_command)


class OAuthTable(SecretTable):
    client_id: str
    authorize_url: SecureUrl
    token_url: SecureUrl
    scopes: list[str] = []
    token_file: str | None = None


class LoginTable(SecretTable):
    user: str | None = None
    oauth2: bool = False


class ServerTable(LoginTable):
    host: str | None = None
    port: WholeNumber | None = None
    security: Literal["tls", "starttls", "none"] | None = None


class InboxTable(ServerTable):
    path: str | None = None
    folder: str = "INBOX"
    sent_folder: str | None = None
    sent_path: str | None = None
    history: WholeNumber = 500
    review_in_drafts: bool = False
    show_triage: Literal["labels", "folders"] | None = None
    drafts_folder: str = "Drafts"
    drafts_path: str | None = None
    first_run_days: WholeNumber = 7
    poll_seconds: WholeNumber = 60


class CalendarTable(LoginTable):
    path: str | None = None
    url: SecureUrl | None = None
    names: list[str] = []
    also: list[Annotated[str, AfterValidator(_path_or_url)]] = []
    days: list[Annotated[str, AfterValidator(_day_name)]] = []
    hours: Annotated[str, AfterValidator(_hours)] = "09:00-17:00"


class NotifyTable(Table):
    command: list[str] = []
    mail: bool = False


class RuleTable(Table):
    sender: str | None = Field(None, alias="from")
    subject: str | None = None
    triage: Triage


class ConfigFile(Table):
    address: Annotated[str, AfterValidator(_address)]
    aliases: list[Annotated[str, AfterValidator(_alias)]] = []
    name: str = ""
    about: str = ""
    timezone: Annotated[str, AfterValidator(_timezone)] = "UTC"
    database: str | None = None
    scope: str | None = None
    model: str | None = None
    model_settings: Annotated[dict[str, Any], AfterValidator(_without_key)] = {}
    daily_tokens: WholeNumber = 200_000
    inbox: InboxTable = InboxTable()
    smtp: ServerTable = ServerTable()
    calendar: CalendarTable = CalendarTable()
    oauth2: OAuthTable | None = None
    notify: NotifyTable = NotifyTable()
    rules: list[RuleTable] = []


def validate(values: dict[str, Any]) -> ConfigFile:
    """Check parsed TOML, and raise `InvalidInputError` with the first wrong key and its cause."""
    try:
        file = ConfigFile.model_validate(values)
    except ValidationError as failure:
        raise InvalidInputError(_explain(failure)) from None
    if conflict := next(_conflicts(file), None):
        raise InvalidInputError(conflict)
    return file


def _conflicts(file: ConfigFile) -> Iterator[str]:
    """Say what is wrong with keys that have the right form, and do not fit the rest."""
    inbox, smtp, calendar = file.inbox, file.smtp, file.calendar
    for name, server in (("inbox", inbox), ("smtp", smtp)):
        if server.security == "none" and server.host not in _LOOPBACK:
            yield f"`{name}.security` may be none only for a server on this computer."
        if server.port is not None and not 0 < server.port < 65536:
            yield f"`{name}.port` must be between 1 and 65535."
    if inbox.host and not (inbox.has_secret or inbox.oauth2):
        yield "`inbox.secret_env` or `secret_command` must give the password or token."
    if inbox.host and inbox.path:
        yield "`inbox.path` and `host` exclude each other."
    if inbox.show_triage and not inbox.host:
        yield "`inbox.show_triage` needs an IMAP `host`."
    if inbox.host and inbox.sent_path:
        yield "`inbox.sent_path` and `host` exclude each other."
    if calendar.path and calendar.url:
        yield "`calendar.path` and `url` exclude each other."
    if calendar.also and not (calendar.path or calendar.url):
        yield "`calendar.also` needs a `path` or `url` for new meetings."
    if calendar.names and not calendar.url:
        yield "`calendar.names` chooses among the calendars at `url`, which is missing."
    if not all(rule.sender or rule.subject for rule in file.rules):
        yield "`rules.from` or `subject` must say which mail the rule is for."
    if smtp.model_fields_set and not smtp.host:
        yield "`smtp.host` is missing."
    if file.notify.mail and not smtp.host:
        yield "`notify.mail` needs an [smtp] server."
    for name, login in (("inbox", inbox), ("smtp", smtp), ("calendar", calendar)):
        if login.oauth2 and not (login.has_secret or file.oauth2):
            sources = "an [oauth2] table, or a token from `secret_env` or `secret_command`"
            yield f"`{name}.oauth2` needs {sources}."


def _explain(failure: ValidationError) -> str:
    error = failure.errors()[0]
    kind, location, context = error["type"], error["loc"], error.get("ctx", {})
    names = [part for part in location if isinstance(part, str)]
    if kind == "value_error":
        cause = str(context["error"])
    elif kind == "extra_forbidden":
        cause = _explain_unknown(names)
    elif kind == "missing":
        cause = _MISSING.get(".".join(names), "is missing")
    elif kind == "literal_error":
        cause = "must be one of " + ", ".join(re.findall(r"'(\w+)'", context["expected"]))
    else:
        causes = _CAUSES_IN_A_LIST if isinstance(location[-1], int) else _CAUSES
        cause = causes.get(kind, f"is not valid: {error['msg']}")
    return f"`{'.'.join(names)}` {cause}."


def _explain_unknown(names: list[str]) -> str:
    *tables, unknown = names
    if unknown in ("password", "token", "secret", "client_secret"):
        return f"is not read from this file. {_SECRET_ADVICE}"
    table: Any = ConfigFile
    for name in tables:
        # The table may be an item of a list, or optional.
        kind = table.model_fields[name].annotation
        table = next(iter(get_args(kind)), kind)
    keys = [field.alias or name for name, field in table.model_fields.items()]
    near = difflib.get_close_matches(unknown, keys, 1)
    return f"is no setting. Did you mean `{near[0]}`" if near else "is no setting"
