"""Runs an earlier release in a process of its own, from its source in `tests/released`."""

import json
import os
import subprocess
import sys
import tarfile
import textwrap

from helpers import ROOT

_SERVE = """
import json, sys
import afterword
from afterword import *

assert afterword.__file__.startswith(sys.argv[1])
m = Memory(sys.argv[2], encoder=json.loads(sys.argv[3]))
print("null", flush=True)
for line in sys.stdin:
    try:
        exec(json.loads(line))
        print("null", flush=True)
    except Exception as error:
        print(json.dumps(f"{type(error).__name__}: {error}"), flush=True)
"""


class OldProcess:
    """The release that wrote a format, with a database open as `m`."""

    def __init__(self, format, location, folder, encoder=False):
        source = folder / f"source-{format}"
        with tarfile.open(ROOT / "tests" / "released" / f"source-{format}.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(source)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, source, location, json.dumps(encoder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": str(source)},
        )
        assert self.outcome() is None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def start(self, code):
        print(json.dumps(textwrap.dedent(code)), file=self._process.stdin, flush=True)

    def outcome(self):
        """Wait for the code that was started, and return its error, if it raised one."""
        return json.loads(self._process.stdout.readline())

    def error_of(self, code):
        self.start(code)
        return self.outcome()

    def run(self, code):
        assert (error := self.error_of(code)) is None, f"{code}: {error}"
