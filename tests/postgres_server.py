"""A throwaway PostgreSQL on loopback, from the binaries on PATH."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "correct-horse"


def _binaries():
    initdb = shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def why_unavailable():
    if (binaries := _binaries()) is None:
        return "There is no initdb on PATH."
    config = binaries / "pg_config"
    if not config.exists():
        return f"There is no pg_config in {binaries}."
    shared = subprocess.check_output([config, "--sharedir"], text=True).strip()
    if not Path(shared, "extension", "vector.control").exists():
        return f"The PostgreSQL in {binaries} has no pgvector."
    return None


class PostgresServer:
    def __init__(self, *, durable=False):
        self._durable = durable

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="afterword-postgres-"))
        self._data = self._folder / "data"
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, self._user)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://admin:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        login = ("--username=admin", "--pwfile=password", "--auth=scram-sha-256")
        self._run("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        with (self._data / "postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            settings.write("unix_socket_directories = ''\n")
            # The tests stop the server, never the machine.
            settings.write("" if self._durable else "fsync = off\n")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=server.log")

    def stop(self, mode):
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def _run(self, program, *arguments):
        command = [_binaries() / program, f"--pgdata={self._data}", *arguments]
        done = subprocess.run(
            command, user=self._user, cwd=self._folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
