"""Times each hook's whole process, from the shell's start to its end, among 10,000 memories."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from afterword import Memory
from afterword.base import projects
from afterword.coding import channel, clients
from benchmarks import corpus, datasets

_MESSAGES, _FACTS, _TURNS, _STARTS = 9_500, 500, 100, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as name:
        folder, db = Path(name), f"{name}/memory.db"
        os.environ.update(XDG_RUNTIME_DIR=name, XDG_STATE_HOME=name, CLAUDE_PROJECT_DIR=name)
        turns = corpus.turns(data)
        with Memory(db, encoder=corpus.CachingEncoder()) as memory:
            scope = memory.scope("me", projects.label_of(folder))
            corpus.fill(scope, turns, _MESSAGES)
            scope.remember_many([f"{n}: {one['content']}" for n, one in enumerate(turns[:_FACTS])])
        files = clients.entries("claude-code", ["--db", db, "--scope", "me"], [])
        command = next(iter(files.values()))[0].value["command"]
        transcript = folder / "transcript.jsonl"

        def fire(event: str, **fields: object) -> tuple[float, bool]:
            given = {
                "hook_event_name": event,
                "session_id": "s",
                "transcript_path": str(transcript),
            }
            started = time.perf_counter()
            done = subprocess.run(
                command,
                shell=True,
                input=json.dumps(given | fields),
                capture_output=True,
                text=True,
            )
            if done.returncode or done.stderr:
                sys.exit(done.stderr)
            return 1_000 * (time.perf_counter() - started), bool(done.stdout)

        times = {"SessionStart, cold": [fire("SessionStart", source="startup")]}
        questions = (one.text for case in datasets.locomo(data) for one in case.questions)
        for place, prompt in enumerate(islice(questions, _TURNS)):
            times.setdefault("UserPromptSubmit", []).append(fire("UserPromptSubmit", prompt=prompt))
            with transcript.open("a") as file:
                for role, text in (("user", prompt), ("assistant", turns[place]["content"])):
                    record = {"type": role, "uuid": f"{role}{place}", "message": {"content": text}}
                    print(json.dumps(record), file=file)
            times.setdefault("Stop", []).append(fire("Stop"))
        times["SessionStart"] = [fire("SessionStart", source="startup") for _ in range(_STARTS)]
        channel.stop_helpers()
        time.sleep(3)
    for event, found in times.items():
        each = sorted(milliseconds for milliseconds, _ in found)
        print(
            f"{event}: p50 {statistics.median(each):.0f} ms, p95 {each[len(each) * 95 // 100]:.0f} ms;"
            f" {sum(supplied for _, supplied in found)} of {len(found)} supplied memories"
        )


if __name__ == "__main__":
    main()
