import io
import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from afterword.testing import ScriptedModel

ROOT = Path(__file__).parents[1]


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def texts(records):
    return [record.text for record in records]


def exported(scope):
    output = io.StringIO()
    scope.export(output)
    return output.getvalue()


def start_python(code, *arguments, **options):
    """Run code in another process, with Memory and FakeEncoder imported."""
    imports = "import sys\nfrom afterword import *\nfrom afterword.testing import FakeEncoder\n"
    command = [sys.executable, "-c", imports + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def finish(process):
    output, errors = process.communicate(timeout=180)
    assert process.returncode == 0, errors
    return output


def proposing(*pairs):
    return {"facts": [{"quote": quote, "fact": fact} for quote, fact in pairs]}


def learn(scope, *messages):
    scope.thread("t").add(list(messages))
    return scope.thread("t").learn()


def noting(action="replace", id="f1"):
    """A scripted model that takes each of the user's sentences for a fact, and compares rashly."""

    def reply(messages):
        asked = messages[-1].text
        if "Known facts:" in asked:
            return {"action": action, "id": id}
        lines = [
            line.partition(": ")[2] for line in asked.splitlines()[1:] if not line.startswith("(")
        ]
        said = [sentence for line in lines for sentence in line.split(". ")]
        return {"facts": [{"quote": sentence, "fact": sentence} for sentence in said]}

    return ScriptedModel(reply)


LOOK_ALIKES = [
    ("john_doe",), ("john-doe",), ("john.doe",), ("foo",), ("foobar",), ("*",), ("%",), ("_",),
    ("Al",), ("al",), ("al ",), ("a/b",), ("a", "b"), ("a%2Fb",), ("é",), ("e\u0301",), ("\0",),
    ("\ud800",), ("'; --",),
]  # fmt: skip


def step(tool, arguments, result, id="call"):
    """A tool call and its result."""
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = assistant(None, tool_calls=[{"id": id, "type": "function", "function": function}])
    return [call, {"role": "tool", "tool_call_id": id, "content": result}]
