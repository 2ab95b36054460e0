"""Obtains OAuth2 tokens in the owner's browser, keeps them in a private file and refreshes them."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from afterword.base.files import whole_file
from afterword.mail import text
from afterword.mail.errors import MailError

_SIGN_IN = "Run `afterword mail login`."
_WAIT_SECONDS = 300
# A token is refreshed this long before it expires, so that it outlasts a connection's login.
_MARGIN_SECONDS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class OAuth:
    client_id: str
    client_secret: Callable[[], str | None]
    authorize_url: str
    token_url: str
    scopes: tuple[str, ...]
    token_file: Path
    ca_file: Path | None = None

    def access_token(self, *, renew: bool = False) -> str:
        """Return a valid access token. `renew` replaces one that a server has refused."""
        token = self._load()
        if renew or token.get("expires_at", float("inf")) < time.time() + _MARGIN_SECONDS:
            if not token.get("refresh_token"):
                raise MailError(f"The sign-in has expired. {_SIGN_IN}")
            with self._session() as session:
                fresh = session.refresh_token(self.token_url, refresh_token=token["refresh_token"])
            self._save(token := {"refresh_token": token["refresh_token"], **fresh})
        return str(token["access_token"])

    def sign_in(
        self, address: str, show: Callable[[str], None], ask: Callable[[], str] | None = None
    ) -> None:
        """Sign in by the authorization code flow with PKCE (RFC 8252).

        `show` gets the page to open. The browser then returns to a port on this computer, or, from
        another computer, `ask` gets the address that it ended on.
        """
        verifier = secrets.token_urlsafe(64)
        with _Receiver() as receiver:
            options = {"redirect_uri": f"http://localhost:{receiver.server_port}/"}
            with self._session(**options, code_challenge_method="S256") as session:
                url, state = session.create_authorization_url(
                    self.authorize_url, code_verifier=verifier, login_hint=address
                )
                show(url)
                answer = _query(ask()) if ask else receiver.wait_for(state)
                if answer.get("state") != state:
                    raise MailError("That address does not answer this sign-in. Start again.")
                if "code" not in answer:
                    cause = answer.get("error_description") or answer.get("error", "")
                    raise MailError(f"The sign-in was refused: {text.one_line(cause)}")
                grant = {"grant_type": "authorization_code", "code": answer["code"]}
                self._save(session.fetch_token(self.token_url, **grant, code_verifier=verifier))

    @contextmanager
    def _session(self, **options: str) -> Iterator[Any]:
        from authlib.common.errors import AuthlibBaseError
        from authlib.integrations.requests_client import OAuth2Session

        if not self.client_id:
            raise MailError("`oauth2.client_id` is empty. Give the id of your OAuth client.")
        secret = self.client_secret()
        session: Any = OAuth2Session(
            self.client_id,
            secret,
            token_endpoint_auth_method="client_secret_post" if secret else "none",
            scope=" ".join(self.scopes),
            default_timeout=60,
            **options,  # type: ignore[arg-type]
        )
        session.verify = str(self.ca_file) if self.ca_file else True
        try:
            with session:
                yield session
        except AuthlibBaseError as error:
            cause = text.one_line(str(error))
            remedy = "Check [oauth2]." if error.error == "invalid_client" else _SIGN_IN
            raise MailError(f"{self.token_url} gave no token ({cause}). {remedy}") from error
        except (OSError, ValueError) as error:
            raise MailError(f"{self.token_url} failed: {text.one_line(str(error))}") from error

    def _load(self) -> dict[str, Any]:
        try:
            token = json.loads(self.token_file.read_bytes())
        except FileNotFoundError:
            raise MailError(f"You are not signed in. {_SIGN_IN}") from None
        except (OSError, ValueError) as error:
            raise MailError(f"{self.token_file} cannot be read ({error}). {_SIGN_IN}") from error
        if not isinstance(token, dict) or "access_token" not in token:
            raise MailError(f"{self.token_file} holds no token. {_SIGN_IN}")
        return token

    def _save(self, token: dict[str, Any]) -> None:
        if "access_token" not in token:
            raise MailError(f"{self.token_url} answered with no token. Check `oauth2.token_url`.")
        try:
            self.token_file.parent.mkdir(parents=True, exist_ok=True)
            with whole_file(self.token_file) as private:
                private.write_text(json.dumps(token), "utf-8")
        except OSError as error:
            raise MailError(f"{self.token_file} cannot be written: {error.strerror}.") from error


def _query(url: str) -> dict[str, str]:
    return {name: values[0] for name, values in parse_qs(urlsplit(url.strip()).query).items()}


class _Receiver(HTTPServer):
    """Listens on loopback for the browser's return from the provider."""

    timeout = 1

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Page)
        self.answer: dict[str, str] = {}

    def wait_for(self, state: str) -> dict[str, str]:
        deadline = time.monotonic() + _WAIT_SECONDS
        while self.answer.get("state") != state:
            if time.monotonic() > deadline:
                raise MailError("The browser did not return. On another computer, use --paste.")
            self.handle_request()
        return self.answer


class _Page(BaseHTTPRequestHandler):
    server: _Receiver
    # Browsers open spare connections and send nothing on them.
    timeout = 2

    def do_GET(self) -> None:
        self.server.answer = _query(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(b"You can close this page. The terminal shows the result.")

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because the address holds the authorization code."""
