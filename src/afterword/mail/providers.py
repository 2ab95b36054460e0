"""The servers of well-known mail providers, and how each lets a program sign in."""

import json
from dataclasses import dataclass
from importlib import resources
from importlib.util import find_spec
from urllib.parse import quote

_PASSWORD = 'secret_env = "MAIL_PASSWORD"'
_MICROSOFT = "https://login.microsoftonline.com/common/oauth2/v2.0"


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    domains: tuple[str, ...]
    imap: str
    smtp: str
    smtp_port: int
    # This is None if the provider has no CalDAV.
    caldav: str | None
    # This says how to get what the provider takes in place of the account's password.
    advice: str
    # These are the keys of the [oauth2] table. A provider without them takes an app password.
    oauth2: dict[str, str | list[str]] | None = None
    # The assistant keeps its own copy here. Without one, the provider's SMTP server keeps it.
    sent_folder: str | None = None
    is_imap_user_local_part: bool = False


PROVIDERS = {
    "gmail": Provider(
        domains=("gmail.com", "googlemail.com"),
        imap="imap.gmail.com",
        smtp="smtp.gmail.com",
        smtp_port=465,
        caldav="https://apidata.googleusercontent.com/caldav/v2/{address}/user",
        advice="In the Google Cloud console, enable the CalDAV API and create an OAuth client for "
        "a desktop app. Put its id in `oauth2.client_id` and its secret in MAIL_CLIENT_SECRET, "
        "and run `afterword mail login`. Set the app's publishing status to In production, or "
        "its audience to Internal: while it is in Testing, Google ends each sign-in after "
        "seven days.",
        oauth2={
            "secret_env": "MAIL_CLIENT_SECRET",
            "authorize_url": "https://accounts.google.com/o/oauth2/v2/auth",
            "token_url": "https://oauth2.googleapis.com/token",
            "scopes": ["https://mail.google.com/", "https://www.googleapis.com/auth/calendar"],
        },
    ),
    "microsoft": Provider(
        domains=("outlook.com", "hotmail.com", "live.com", "msn.com"),
        imap="outlook.office365.com",
        smtp="smtp.office365.com",
        smtp_port=587,
        caldav=None,
        advice="In Microsoft Entra, register a desktop application with the redirect address "
        "http://localhost. Put its id in `oauth2.client_id`, and run `afterword mail login`. "
        "IMAP and authenticated SMTP must be allowed for the mailbox. If the application is for "
        "a single tenant, put your tenant's id in place of `common` in both addresses of [oauth2].",
        oauth2={
            "authorize_url": f"{_MICROSOFT}/authorize",
            "token_url": f"{_MICROSOFT}/token",
            "scopes": [
                "https://outlook.office.com/IMAP.AccessAsUser.All",
                "https://outlook.office.com/SMTP.Send",
                "offline_access",
            ],
        },
    ),
    "fastmail": Provider(
        domains=("fastmail.com", "fastmail.fm"),
        imap="imap.fastmail.com",
        smtp="smtp.fastmail.com",
        smtp_port=465,
        caldav="https://caldav.fastmail.com/dav/principals/user/{address}/",
        advice="Make an app password for mail and calendars in Fastmail's settings, under "
        "Privacy & Security, and put it in MAIL_PASSWORD.",
        sent_folder="Sent",
    ),
    "icloud": Provider(
        domains=("icloud.com", "me.com", "mac.com"),
        imap="imap.mail.me.com",
        smtp="smtp.mail.me.com",
        smtp_port=587,
        caldav="https://caldav.icloud.com/",
        advice="Make an app-specific password in your Apple Account, under Sign-In and Security, "
        "and put it in MAIL_PASSWORD.",
        sent_folder="Sent Messages",
        is_imap_user_local_part=True,
    ),
}


def of_address(address: str) -> Provider | None:
    domain = address.rpartition("@")[2].lower()
    return next((one for one in PROVIDERS.values() if domain in one.domains), None)


def of_host(host: str) -> Provider | None:
    return next((one for one in PROVIDERS.values() if host in (one.imap, one.smtp)), None)


def config_text(
    address: str, name: str, timezone: str, provider: Provider | None, show_triage: str | None
) -> str:
    """Fill in the commented config file for an address."""
    local, _, domain = address.rpartition("@")
    tables = {
        "inbox": f"{_keys(host=f'imap.{domain}')}\n{_PASSWORD}",
        "smtp": f'# [smtp]\n# host = "smtp.example.com"\n# {_PASSWORD}',
        "calendar": '# url = "https://dav.example.com/"  # in place of path, with a secret_env',
        "oauth2": "",
    }
    if provider:
        login = "oauth2 = true" if provider.oauth2 else _PASSWORD
        user = local if provider.is_imap_user_local_part else None
        inbox = _keys(host=provider.imap, port=993, user=user, sent_folder=provider.sent_folder)
        tables["inbox"] = f"{inbox}\n{login}"
        tables["smtp"] = f"[smtp]\n{_keys(host=provider.smtp, port=provider.smtp_port)}\n{login}"
        tables["calendar"] = "# This provider has no CalDAV."
    if provider and provider.caldav:
        lines = [_keys(url=provider.caldav.format(address=quote(address, "@"))), login]
        if not find_spec("caldav"):
            lines = [f"# {one}" for one in ("These need the caldav extra:", *lines)]
        tables["calendar"] = "\n".join(lines)
    if provider and provider.oauth2:
        tables["oauth2"] = f"\n[oauth2]\n{_keys(client_id='', **provider.oauth2)}\n"
    tables["show"] = f'{"# " * (not show_triage)}show_triage = "{show_triage or "folders"}"'
    template = (resources.files("afterword.mail") / "template.toml").read_text("utf-8")
    return template.format(owner=_keys(address=address, name=name, timezone=timezone), **tables)


def _keys(**values: object) -> str:
    given = ((key, value) for key, value in values.items() if value is not None)
    return "\n".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in given)
