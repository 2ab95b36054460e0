"""Setting up an account: providers, OAuth2, CalDAV discovery and `mail check`."""

import json
import stat
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from mailroom import MONDAY_AFTER, WEEKLY, calendar, command, decide, mail, scripted_model
from oauth_server import OAuthServer
from servers import PASSWORD, Dovecot, issue_certificate, radicale

from afterword import InvalidInputError
from afterword.mail import config, dav
from afterword.mail.errors import MailError


@pytest.mark.parametrize(
    ("arguments", "imap", "smtp", "has_oauth"),
    [
        (["al@gmail.com"], "imap.gmail.com", ("smtp.gmail.com", 465, "tls"), True),
        (
            ["al@acme.example", "--provider", "microsoft"],
            "outlook.office365.com",
            ("smtp.office365.com", 587, "starttls"),
            True,
        ),
        (["al@fastmail.com"], "imap.fastmail.com", ("smtp.fastmail.com", 465, "tls"), False),
        (["al@icloud.com"], "imap.mail.me.com", ("smtp.mail.me.com", 587, "starttls"), False),
    ],
)
def test_init_knows_the_providers(tmp_path, arguments, imap, smtp, has_oauth):
    command("init", "--address", *arguments, config=(path := tmp_path / "mail.toml"))
    found = config.load(path)
    assert (found.imap.host, found.imap.port, found.imap.security) == (imap, 993, "tls")
    assert (found.smtp.host, found.smtp.port, found.smtp.security) == smtp
    assert bool(found.imap.login.oauth) == bool(found.smtp.login.oauth) == has_oauth
    assert (found.calendar_url is None) == ("microsoft" in arguments)


@pytest.mark.parametrize(
    ("address", "advice"), [("al@gmail.com", "seven days"), ("al@outlook.com", "single tenant")]
)
def test_init_warns_of_what_ends_a_sign_in_and_offers_folders(tmp_path, address, advice):
    said = " ".join(command("init", "--address", address, config=tmp_path / "a.toml").split())
    assert advice in said and "show_triage" in said
    command("init", "--show-triage", "labels", config=tmp_path / "b.toml")
    shown = [config.load(tmp_path / one).show_triage for one in ("a.toml", "b.toml")]
    assert shown == [None, "labels"]


@pytest.mark.parametrize(("default", "first"), [("/c/work/", "work"), (None, "al@acme.example")])
def test_new_meetings_go_into_the_default_calendar(monkeypatch, default, first):
    def entry(path, properties):
        found = f"<prop>{properties}</prop><status>HTTP/1.1 200 OK</status>"
        return f"<response><href>{path}</href><propstat>{found}</propstat></response>"

    class Account(BaseHTTPRequestHandler):
        def do_PROPFIND(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            links = {"current-user-principal": "/al/", "c:calendar-home-set": "/c/"}
            links["c:schedule-inbox-URL"] = "/in/"
            if default and self.path == "/in/":
                links["c:schedule-default-calendar-URL"] = default
            body = entry(
                self.path, "".join(f"<{x}><href>{y}</href></{x}>" for x, y in links.items())
            )
            for name in ("a-family", "al@acme.example", "work") * (self.headers["Depth"] == "1"):
                kind = (
                    f"<resourcetype><c:calendar/></resourcetype><displayname>{name}</displayname>"
                )
                body += entry(f"/c/{name}/", kind)
            spaces = 'xmlns="DAV:" xmlns:c="urn:ietf:params:xml:ns:caldav"'
            self.send_response(207)
            self.send_header("Content-Type", "application/xml")
            self.end_headers()
            self.wfile.write(f"<multistatus {spaces}>{body}</multistatus>".encode())

    monkeypatch.setenv("MAIL_PASSWORD", PASSWORD)
    login = config.Login(user="al@acme.example", secret_env="MAIL_PASSWORD")
    with HTTPServer(("127.0.0.1", 0), Account) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with dav.calendars(f"http://127.0.0.1:{server.server_port}/al/", login, ()) as found:
                assert found[0].name == first
        finally:
            server.shutdown()


def test_an_unknown_provider_is_refused_and_a_known_host_gets_its_port(tmp_path):
    with pytest.raises(InvalidInputError, match="gmail, microsoft"):
        command("init", "--provider", "aol", config=(path := tmp_path / "mail.toml"))
    path.write_text('address = "al@acme.example"\n[smtp]\nhost = "smtp.office365.com"')
    assert config.load(path).smtp.port == 587


def checked(account):
    return {
        one["name"]: one
        for one in json.loads(command("check", "--json", config=account.file, ok=None))
    }


@pytest.mark.slow
def test_sign_in_and_refresh_for_imap_smtp_and_caldav(account, smtp, tmp_path, monkeypatch):
    def browser(url):
        threading.Thread(target=lambda: httpx.get(url, follow_redirects=True, timeout=60)).start()

    monkeypatch.setattr("webbrowser.open", browser)
    issue_certificate(own := Path(tempfile.mkdtemp(dir=account.dovecot.folder)))
    own.chmod(0o755)
    with (
        radicale(tmp_path) as url,
        OAuthServer(account.user, url).serving() as provider,
        Dovecot(own, provider.introspection_url).serving() as dovecot,
    ):
        smtp.is_token = provider.is_valid
        account.file.write_text(f"""
            address = "al@acme.example"
            database = "memory.db"
            [inbox]
            host = "localhost"
            port = {dovecot.port}
            user = "{account.user}"
            ca_file = "{own}/ca.pem"
            oauth2 = true
            [smtp]
            host = "localhost"
            port = {smtp.port}
            security = "starttls"
            {account.trust}
            oauth2 = true
            [calendar]
            url = "{provider.url}/al/work/"
            oauth2 = true
            [oauth2]
            client_id = "afterword"
            authorize_url = "{provider.url}/authorize"
            token_url = "{provider.url}/token"
        """)
        assert "mail login" in checked(account)["inbox"]["detail"]
        assert "Signed in" in command("login", config=account.file)
        token_file = account.file.with_suffix(".token")
        assert stat.S_IMODE(token_file.stat().st_mode) == 0o600
        assert [one for one in checked(account).values() if not one["ok"]] == []
        assert provider.grants == ["authorization_code"]

        # The token expires, and later the provider withdraws one that has not.
        with dovecot.client(account.user) as client:
            client.append("INBOX", mail())
        provider.access_token = None
        expired = {**json.loads(token_file.read_text()), "expires_at": int(time.time()) - 1}
        token_file.write_text(json.dumps(expired))
        with account.assistant(scripted_model()) as assistant:
            (case,) = assistant.run()
            provider.access_token = None
            assert decide(assistant, case, "approve").status == "sent"
        assert provider.grants == ["authorization_code", "refresh_token", "refresh_token"]
        assert "method=XOAUTH2" in (own / "dovecot.log").read_text()

        provider.access_token = provider.refresh_token = None
        with pytest.raises(MailError, match=r"invalid_grant.*mail login"):
            account.run()
        account.file.write_text(
            f'address = "al@acme.example"\n[calendar]\nurl = "{provider.url}/al/work/"\n'
            'secret_env = "MAIL_PASSWORD"'
        )
        assert "calendar.oauth2 = true" in checked(account)["calendar"]["detail"]


@pytest.mark.slow
def test_an_accounts_calendars_are_found_or_named_as_missing(account, tmp_path):
    def free(path, more=""):
        login = 'user = "al"\nsecret_env = "MAIL_PASSWORD"'
        account.configure(rest=f'[calendar]\nurl = "{root}{path}"\n{login}\n{more}')
        return command("free", "--start", MONDAY_AFTER, "--days", 1, config=account.file)[15:-1]

    with radicale(tmp_path) as url:
        root, login = url.removesuffix("/al/work/"), ("al", PASSWORD)
        httpx.request("MKCALENDAR", f"{root}/al/home/", auth=login).raise_for_status()
        httpx.put(f"{url}a.ics", content=calendar(WEEKLY), auth=login).raise_for_status()
        later = calendar(WEEKLY.replace("T10", "T12").replace("T09", "T10"))
        httpx.put(f"{root}/al/home/b.ics", content=later, auth=login).raise_for_status()
        assert free("/al/work/") == free("/al/", 'names = ["al/work"]') == "10:00-17:00"
        assert free("/al/") == free("/") == "12:00-17:00"
        assert free("/al/work/", f'also = ["{root}/al/home/"]') == "12:00-17:00"
        with pytest.raises(MailError, match="no calendar at"):
            free("/al/wrok/")
        with pytest.raises(MailError, match="There are: 'al/home', 'al/work'"):
            free("/al/", 'names = ["Play"]')


@pytest.mark.slow
def test_check_names_each_remedy(account, smtp, monkeypatch):
    account.configure(smtp, 'folder = "Post"', '[calendar]\npath = "gone.ics"')
    found = checked(account)
    assert [one["ok"] for one in found.values()] == [False, True, False, True]
    assert "Set `folder` to one of" in found["inbox"]["detail"]
    monkeypatch.setenv("MAIL_PASSWORD", "wrong")
    assert all("app password" in checked(account)[name]["detail"] for name in ("inbox", "smtp"))
    assert "FAILED" in command("check", config=account.file, ok=False) and not smtp.messages
