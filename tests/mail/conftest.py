"""Assistants on files, and accounts on real servers."""

import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from email import message_from_bytes
from email.policy import default
from itertools import count
from pathlib import Path

import pytest
from mailroom import BERLIN
from servers import PASSWORD, Dovecot, Smtp, issue_certificate

from afterword.mail import config
from afterword.mail.assistant import Assistant, open_memory
from afterword.mail.config import Config
from afterword.testing import FakeEncoder


@pytest.fixture
def make_assistant(tmp_path, prepared):
    opened = []

    def assistant(model=None, location=None, **settings):
        places = {f"{name}_path": tmp_path / name for name in ("inbox", "sent", "drafts")}
        for name in ("inbox", "sent"):
            (tmp_path / name).mkdir(exist_ok=True)
        config = Config(address="al@acme.example", scope=("al",), zone=BERLIN, **places, **settings)
        location = prepared(location or str(tmp_path / "m.db"))
        opened.append(open_memory(location, model, encoder=FakeEncoder()))
        return Assistant(config, opened[-1], model, pytest.fail)

    yield assistant
    for memory in opened:
        memory.close()


@pytest.fixture
def put(tmp_path):
    """Puts a message in the inbox, or in the folder of sent mail."""
    numbers = count()

    def write(data, folder="inbox"):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{next(numbers):03}.eml").write_bytes(data)

    return write


@pytest.fixture
def saved(tmp_path):
    """Reads the saved drafts, oldest first."""

    def read():
        files = sorted((tmp_path / "drafts").glob("*"), key=lambda one: one.stat().st_mtime_ns)
        return [
            message_from_bytes(one.read_bytes().replace(b"\r", b""), policy=default)
            for one in files
        ]

    return read


@pytest.fixture(scope="module")
def folder():
    """Not pytest's own, which the servers' users cannot enter."""
    made = Path(tempfile.mkdtemp(prefix="afterword-mail-"))
    made.chmod(0o755)
    issue_certificate(made)
    yield made
    shutil.rmtree(made)


@pytest.fixture(scope="module")
def dovecot(folder):
    with Dovecot(folder, sent_folder="Gesendet").serving() as server:
        yield server


@pytest.fixture
def smtp(folder):
    with Smtp(folder).serving() as server:
        yield server


class Account:
    def __init__(self, dovecot, folder):
        self.dovecot, self.user, self.file = dovecot, uuid.uuid4().hex, folder / "mail.toml"
        self.trust = f'ca_file = "{dovecot.folder}/ca.pem"'

    def configure(self, smtp=None, inbox="", rest="", **changed):
        given = {"host": "localhost", "port": self.dovecot.port, "trust": self.trust, **changed}
        secret = 'secret_env = "MAIL_PASSWORD"'
        self.file.write_text(f"""
            address = "al@acme.example"
            timezone = "Europe/Berlin"
            database = "memory.db"
            [inbox]
            host = "{given["host"]}"
            port = {given["port"]}
            user = "{self.user}"
            {secret}\n{given["trust"]}\n{inbox}
            {f'[smtp]{chr(10)}host = "localhost"{chr(10)}security = "starttls"' if smtp else ""}
            {f"port = {smtp.port}{chr(10)}{secret}{chr(10)}{self.trust}" if smtp else ""}
            {rest}
        """)

    def receive(self, *messages, days_old=0, folder="INBOX", flags=()):
        with self.dovecot.client(self.user) as client:
            for one in messages:
                client.append(folder, one, flags, datetime.now(UTC) - timedelta(days=days_old))

    def messages(self, name):
        with self.dovecot.client(self.user) as client:
            if not client.folder_exists(name):
                return []
            client.select_folder(name, readonly=True)
            found = client.fetch(client.search(), ["BODY.PEEK[]"]).values()
        return [message_from_bytes(one[b"BODY[]"], policy=default) for one in found]

    def flags(self, name):
        with self.dovecot.client(self.user) as client:
            client.select_folder(name, readonly=True)
            return [set(one) - {rb"\Recent"} for one in client.get_flags(client.search()).values()]

    def _holding(self, client, subject):
        for _, _, name in client.list_folders():
            client.select_folder(name)
            found = client.fetch(client.search(["SUBJECT", subject]), ["ENVELOPE"]).items()
            if uids := [uid for uid, one in found if one[b"ENVELOPE"].subject == subject.encode()]:
                return name, uids
        raise LookupError(subject)

    def whereabouts(self, subject):
        """Name a message's labels, or else its folder."""
        with self.dovecot.client(self.user) as client:
            name, uids = self._holding(client, subject)
            flags = (one.decode() for one in client.get_flags(uids)[uids[0]])
            return [one for one in flags if one.startswith("Afterword")] or [name]

    def move(self, subject, name):
        with self.dovecot.client(self.user) as client:
            if not client.folder_exists(name):
                client.create_folder(name)
            client.move(self._holding(client, subject)[1], name)

    def label(self, subject, name):
        with self.dovecot.client(self.user) as client:
            client.add_flags(self._holding(client, subject)[1], [name])

    @contextmanager
    def assistant(self, model=None, progress=None):
        settings = config.load(self.file)
        with open_memory(settings.database, model, encoder=False) as memory:
            yield Assistant(settings, memory, model, pytest.fail, progress)

    def run(self, since=None):
        with self.assistant() as assistant:
            return [case.subject for case in assistant.run(since)]

    def command(self, *arguments):
        whole = [sys.executable, "-m", "afterword", "mail", *arguments, "--config", self.file]
        return subprocess.Popen(whole, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def account(dovecot, tmp_path, monkeypatch):
    monkeypatch.setenv("MAIL_PASSWORD", PASSWORD)
    return Account(dovecot, tmp_path)
