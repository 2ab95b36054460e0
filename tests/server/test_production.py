"""Runs the commands of the production page's service unit, as two processes on one database."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from helpers import ROOT, eventually
from servers import free_port, running
from typer.testing import CliRunner

from afterword import Memory
from afterword.api import access
from afterword.cli import app

PAGE = (ROOT / "docs" / "how-to" / "server.md").read_text()


def command(setting, port):
    line = re.search(rf"^{setting}=-?(.*)", PAGE, re.M)[1].replace("%i", str(port))
    return shlex.split(line.replace("/opt/afterword/bin", str(Path(sys.executable).parent)))


@pytest.mark.slow
def test_two_units_share_a_database_and_need_no_download(location):
    settings = os.environ | {"AFTERWORD_DB": location}
    subprocess.run(command("ExecStartPre", 0), env=settings, check=True)
    with Memory(location) as memory:
        secret, _ = access.issue(memory.scope("al"), "write", "", None)
    with ExitStack() as stack:
        clients, processes = [], []
        for port in (free_port() for _ in range(2)):
            unit = running(command("ExecStart", port), port, env=settings | {"HF_HUB_OFFLINE": "1"})
            processes.append(stack.enter_context(unit))
            headers = {"Authorization": f"Bearer {secret}"}
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60)
            clients.append(stack.enter_context(client))
        first, second = clients
        fact = first.post("/v1/facts", json={"text": "Has a thermostat"}).json()
        found = second.post("/v1/recall", json={"question": "Which heating device?"}).json()
        assert [one["id"] for one in found["hits"]] == [fact["id"]]
        path = f"/v1/facts/{fact['id']}?if_version=1"
        assert [one.patch(path, json={"pinned": True}).status_code for one in clients] == [200, 409]
        assert [one.get("/health").json() for one in clients] == [{"status": "ok"}] * 2
    assert [one.returncode for one in processes] == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("is_journal", [True, False])
def test_the_owners_link_stays_out_of_the_journal(tmp_path, is_journal):
    log, port = tmp_path / "log", free_port()
    with log.open("w") as output:
        stream = (log if is_journal else tmp_path).stat()
        settings = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        with subprocess.Popen(command("ExecStart", port), stdout=output, env=settings) as unit:
            try:
                eventually(lambda: "as the owner" in log.read_text())
            finally:
                unit.terminate()
    assert ("/login?code=" in log.read_text()) != is_journal
    if is_journal:
        advised = log.read_text().partition("run: afterword")[2].split()
        done = CliRunner().invoke(app, advised)
        assert f"http://127.0.0.1:{port}/login?code=" in done.stdout
