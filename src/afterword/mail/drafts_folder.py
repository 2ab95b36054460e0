"""Saves replies where the owner's mail program keeps drafts, and takes back untouched ones."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from email.message import EmailMessage

from imapclient.exceptions import IMAPClientAbortError

from afterword.mail import imap, parsing
from afterword.mail.config import Config
from afterword.mail.errors import MailError, UncertainError, UnreadableError


def fingerprint(data: bytes) -> str | None:
    """Hash what the owner could change in a draft, and not how a server encodes it."""
    with suppress(UnreadableError):
        email = parsing.parse(data)
        seen = (email.id, email.to, email.cc, email.bcc, email.attachments)
        return hashlib.sha256(ascii(seen).encode()).hexdigest()[:24]
    return None


def save(config: Config, message: EmailMessage, begin: Callable[[], object]) -> None:
    """Add a draft. `begin` is called just before it is written."""
    if config.drafts_path:
        path = config.drafts_path / f"{message['Message-ID'][1:25]}.eml"
        # A file that is still there holds the owner's edits.
        while path.exists():
            path = path.with_stem(f"{path.stem}-new")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            begin()
            with path.open("wb") as file:
                file.write(b"X-Unsent: 1\r\n" + message.as_bytes())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise MailError(f"The draft {path} cannot be written: {error.strerror}.") from error
    elif config.imap:
        with imap.connected(config.imap) as client:
            folder = imap.folder_for(client, config.drafts_folder, imap.DRAFTS)
            begin()
            try:
                client.append(folder, message.as_bytes(), [rb"\Draft"])
            except (IMAPClientAbortError, OSError) as error:
                cause = f"The connection broke while it was saved ({error})."
                raise UncertainError(cause) from error
    else:
        raise MailError("There is nowhere to put a reply. Give [smtp] or `drafts_path`.")


def withdraw(config: Config, message_id: str, untouched: str) -> tuple[bool, bytes | None]:
    """Remove the draft that has this id and fingerprint.

    Return whether it was there, and any copy with that id that the owner has edited.
    """
    was_there, edited = False, None
    if config.drafts_path:
        try:
            for path in sorted(config.drafts_path.glob(f"{message_id[1:25]}*.eml")):
                if fingerprint(data := path.read_bytes()) == untouched:
                    path.unlink()
                    was_there = True
                else:
                    edited = data
        except OSError as error:
            raise MailError(f"{error.filename} cannot be removed: {error.strerror}.") from error
    elif config.imap:
        with imap.connected(config.imap) as client:
            if (folder := imap.find_folder(client, config.drafts_folder, imap.DRAFTS)) is None:
                return False, None
            client.select_folder(folder)
            uids = client.search(["UNDELETED", "HEADER", "Message-ID", message_id])
            for uid, answer in sorted(client.fetch(uids, ["BODY.PEEK[]"]).items()):
                if fingerprint(answer[b"BODY[]"]) != untouched:
                    edited = answer[b"BODY[]"]
                    continue
                client.delete_messages([uid])
                was_there = True
                # A plain EXPUNGE would also remove what the owner has marked as deleted.
                if client.has_capability("UIDPLUS"):
                    client.uid_expunge([uid])
    return was_there, edited


def still_drafted(config: Config, answered: dict[str, str | None]) -> set[str]:
    """Return those of the drafts' ids that are still there, perhaps saved again under another.

    `answered` gives, for each draft, the Message-ID of the email that it answers.
    """
    if config.drafts_path or not config.imap:
        folder = config.drafts_path
        return {id for id in answered if not folder or any(folder.glob(f"{id[1:25]}*.eml"))}
    with imap.connected(config.imap) as client:
        if (name := imap.find_folder(client, config.drafts_folder, imap.DRAFTS)) is None:
            return set(answered)
        client.select_folder(name, readonly=True)
        return {
            id
            for id, other in answered.items()
            if client.search(["UNDELETED", "HEADER", "Message-ID", id])
            or (other and client.search(["UNDELETED", "HEADER", "In-Reply-To", other]))
        }
