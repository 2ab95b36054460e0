"""Hands messages to the SMTP server, and tells a refusal from a send that may have arrived."""

import smtplib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.message import EmailMessage
from functools import partial
from ssl import SSLCertVerificationError

from afterword.mail import imap, providers
from afterword.mail.config import Config, Server
from afterword.mail.errors import MailError, UncertainError


@contextmanager
def connected(server: Server) -> Iterator[smtplib.SMTP]:
    name, login = f"The SMTP server {server.host}", server.login
    secret = login.secret()
    client: smtplib.SMTP | None = None
    try:
        if server.security == "tls":
            client = smtplib.SMTP_SSL(server.host, server.port, timeout=60, context=login.tls())
        else:
            client = smtplib.SMTP(server.host, server.port, timeout=60)
        if server.security == "starttls":
            client.starttls(context=login.tls())
        client.ehlo_or_helo_if_needed()
        if secret and login.is_token:
            give = partial(_xoauth2, client, login.user)
            login.give_token(give, secret, smtplib.SMTPAuthenticationError)
        elif secret:
            client.login(login.user, secret)
        yield client
    except SSLCertVerificationError as error:
        raise MailError(
            f"{name} has a certificate that is not trusted ({error.verify_message}). "
            "If it comes from your own authority, name that in `ca_file`."
        ) from error
    except smtplib.SMTPAuthenticationError as error:
        cause = f"{name} refused the login of {login.user}: {error}"
        raise MailError(f"{cause} {server.login_remedy}") from error
    except smtplib.SMTPResponseException as error:
        raise MailError(f"{name} refused: {error}") from error
    except (OSError, UnicodeError) as error:
        raise MailError(f"{name} failed: {error}. Check `host`, `port` and `security`.") from error
    finally:
        if client is not None:
            # A failed QUIT is harmless, because the work is done or its error is raised.
            with suppress(OSError):
                client.quit()
            client.close()


def _xoauth2(client: smtplib.SMTP, user: str, token: str) -> None:
    answer = f"user={user}\x01auth=Bearer {token}\x01\x01"
    client.auth("XOAUTH2", lambda challenge=None: "" if challenge else answer)


def send(server: Server, message: EmailMessage, begin: Callable[[], None]) -> None:
    """Send a message, either to all of its recipients or to none.

    `begin` is called just before the step that cannot be undone. `UncertainError` means that the
    message may have arrived, and any other `MailError` means that it has not.
    """
    headers = filter(None, (message["From"], message["To"], message["Cc"]))
    sender, *to = (one.addr_spec for header in headers for one in header.addresses)
    with connected(server) as client:
        options = [] if "".join([sender, *to]).isascii() else ["SMTPUTF8"]
        answers = [client.mail(sender, options), *map(client.rcpt, to)]
        for one, (code, words) in zip([sender, *to], answers, strict=True):
            if code not in (250, 251):
                raise MailError(f"The SMTP server refused {one}: {words.decode(errors='replace')}")
        data = message.as_bytes()
        begin()
        try:
            code, words = client.data(data)
        except smtplib.SMTPDataError:
            raise
        except OSError as error:
            raise UncertainError(f"The connection broke while it was sent ({error}).") from error
        if code != 250:
            raise MailError(f"The SMTP server refused it: {words.decode(errors='replace')}")


def keep_sent_copy(config: Config, message: EmailMessage) -> None:
    """Put a copy in Sent, unless the provider is known to do that or has done it."""
    provider = providers.of_host(config.smtp.host) if config.smtp else None
    if config.imap and (config.sent_folder or not provider or provider.sent_folder):
        with imap.connected(config.imap) as client:
            folder = imap.find_folder(client, config.sent_folder, imap.SENT)
            folder = folder or imap.folder_for(client, config.sent_folder or "Sent", imap.SENT)
            client.select_folder(folder, readonly=True)
            if not client.search(["HEADER", "Message-ID", str(message["Message-ID"])]):
                client.append(folder, message.as_bytes(), [rb"\Seen"])
