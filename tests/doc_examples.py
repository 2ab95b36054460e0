"""Finds and runs the examples on a page of the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

from afterword.testing import ScriptedModel

BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.M | re.S)


def echo(request):
    """Any provider that an example names finds no facts, and repeats the prompt as its answer."""
    is_learning = "response_format" in request or "output_config" in request
    return '{"facts": []}' if is_learning else str(request.get("messages") or request["input"])


def run_blocks(name, blocks, folder, monkeypatch):
    """Run a page's blocks in order, in `folder`. Return the names that its Python defined."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names = {"model": ScriptedModel(lambda messages: " ".join(one.text for one in messages))}
    for language, code in blocks:
        if language == "python":
            exec(compile(code, name, "exec"), names)
        else:
            done = subprocess.run(["sh", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    return names
