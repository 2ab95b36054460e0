"""What a prompt keeps of a long tool loop, how much of it repeats, and what a late step costs."""

import argparse
import json
import re
import time
import tracemalloc
from itertools import pairwise
from os.path import commonprefix
from statistics import mean
from tempfile import TemporaryDirectory

from afterword import Memory, Thread, Toolbox

BUDGET, TASK, VALUE = 8_000, "Migrate every service, then list those that failed.", "7Q-4411"
FAILURES = {
    9: "ERROR: lock timeout",
    41: "Exit code 2\nno such schema",
    77: '{"error": "disk quota"}',
    120: "Traceback (most recent call last):\nKeyError: 'tenant'",
    163: "the replica went away",
}
_FIRST, _TIMED = 200, 48


def step(thread: Thread, number: int) -> list[dict[str, object]]:
    rows = [f"copied table t{number}_{row}: {row * 37} rows ok" for row in range(40)]
    rows[20] += f" {VALUE}" * (number == 3)
    function = {"name": "migrate", "arguments": json.dumps({"service": f"svc_{number}"})}
    call = {"id": f"c{number}", "type": "function", "function": function}
    result = FAILURES.get(number, "\n".join(rows))
    thread.add({"role": "assistant", "content": None, "tool_calls": [call]})
    thread.add({"role": "tool", "tool_call_id": f"c{number}", "content": result})
    return list(thread.context(BUDGET))


def cost(thread: Thread, first: int) -> str:
    """Time some steps by this thread's processor time, and then trace the memory of as many."""
    began = time.thread_time()
    for number in range(first, first + _TIMED):
        step(thread, number)
    spent, peaks = (time.thread_time() - began) / _TIMED, []
    for number in range(first + _TIMED, first + 2 * _TIMED):
        tracemalloc.start()
        step(thread, number)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return f"{1000 * spent:.1f} ms, and {mean(peaks) / 1000:.0f} kB at its peak"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2_000)
    parser.add_argument("--show", action="store_true", help="print the 200th prompt's record")
    options = parser.parse_args()
    with TemporaryDirectory() as folder, Memory(f"{folder}/run.db", encoder=False) as memory:
        thread = memory.scope("agent").thread("run")
        thread.add(TASK)
        thread.context(BUDGET)
        prompts = [step(thread, number) for number in range(_FIRST)]
        sent = list(map(json.dumps, prompts))
        repeated = sum(len(commonprefix(pair)) for pair in pairwise(sent))  # noqa: RUF071
        print(f"repeated: {repeated / sum(map(len, sent[1:])):.1%}")
        held = sum(one.split()[-1].strip('"}') in sent[-1] for one in FAILURES.values())
        print(f"the last prompt has the task: {TASK in sent[-1]}, and {held} of 5 failures")
        (handle,) = re.findall(r"(#\d+) svc_3\b", sent[-1])
        read = Toolbox(thread).run("read_tool_result", {"handle": handle})
        print(f"step 3's value is read back by its handle: {VALUE in read}")
        print(prompts[-1][1]["content"] if options.show else "", end="\n" * options.show)
        print(f"a step after the {_FIRST}th: {cost(thread, _FIRST)}")
        for number in range(_FIRST + 2 * _TIMED, options.steps):
            step(thread, number)
        print(f"a step after the {options.steps:,}th: {cost(thread, options.steps)}")


if __name__ == "__main__":
    main()
