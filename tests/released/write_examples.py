"""Keeps a release's documented examples, which today's code must run. Run it at each release:

PYTHONPATH=tests python tests/released/write_examples.py REVISION
"""

import subprocess
import sys
from pathlib import Path

import tomlkit
from doc_examples import BLOCK

FOLDER = Path(__file__).parent


def git(*arguments):
    return subprocess.check_output(["git", "-C", FOLDER.parents[1], *arguments], encoding="utf-8")


def main(revision):
    paths = git("ls-tree", "-r", "--name-only", revision, "README.md", "docs", "examples").split()
    kept = {"revision": git("rev-parse", "--short", revision).strip(), "files": {}, "blocks": []}
    for path in paths:
        if path.startswith("examples/"):
            kept["files"][path] = tomlkit.string(git("show", f"{revision}:{path}"), multiline=True)
        elif path.endswith(".md"):
            kept["blocks"] += [
                {"page": path, "language": language, "code": tomlkit.string(code, multiline=True)}
                for language, code in BLOCK.findall(git("show", f"{revision}:{path}"))
            ]
    (FOLDER / "examples.toml").write_text(tomlkit.dumps(kept), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
