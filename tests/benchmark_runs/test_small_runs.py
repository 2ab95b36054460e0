"""Every benchmark still runs. What it measures at these sizes means nothing."""

import json
import os
import re
import subprocess
import sys

import pytest
import small_runs
import tiny_data
from helpers import ROOT
from servers import program
from small_runs import MODEL, RUNS

ANSWERS = {
    "facts": [],
    "edits": [],
    "parts": [],
    "reason": "It asks.",
    "triage": "respond",
    "urgent": False,
    "gives": "An answer.",
    "is_right": True,
}


def reply(request):
    if schema := request.get("format"):
        return json.dumps({name: ANSWERS.get(name) for name in schema["properties"]})
    return "Noted."


def test_every_benchmark_has_a_small_run():
    folder = ROOT / "benchmarks"
    programs = {
        ".".join(file.relative_to(folder).with_suffix("").parts)
        for file in folder.rglob("*.py")
        if 'if __name__ == "__main__"' in file.read_text("utf-8")
    }
    assert programs == RUNS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_benchmark_prints_its_result(name, tmp_path, model_server):
    run, model_server.script = RUNS[name], reply
    if run.program:
        program(run.program)
    tiny_data.write(tmp_path / "data")
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, small_runs.__file__, name],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=180,
    )
    output = done.stdout + done.stderr
    assert done.returncode == 0 and "Traceback" not in output, output
    assert re.search(f"^{run.result}", done.stdout, re.MULTILINE), output
    assert bool(model_server.requests) == (MODEL in run.options)
