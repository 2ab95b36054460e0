import io
import subprocess
import sys
import textwrap
from pathlib import Path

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
    imports = "import sys\nfrom afterword import *\nfrom afterword.testing import *\n"
    command = [sys.executable, "-c", imports + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def finish(process):
    output, errors = process.communicate(timeout=180)
    assert process.returncode == 0, errors
    return output
