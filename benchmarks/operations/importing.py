"""The rate of an import beside the bare encoder's, and its RAM as the file grows."""

import json
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from afterword import Memory
from afterword.models.model_files import DEFAULT_MODEL
from afterword.models.onnx import OnnxEncoder
from benchmarks import corpus, datasets

SIZES = (10_000, 100_000)
_PEAK = """
import sys
from afterword import Memory
from afterword.testing import FakeEncoder
class Instant(FakeEncoder):
    def encode(self, texts):
        return super().encode(["a few words, for their bits"]) * len(texts)
Memory(sys.argv[1] + ".db", encoder=Instant()).scope("al").import_file(sys.argv[1])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def write(file: Path, turns: list[dict], count: int) -> Path:
    with file.open("w") as output:
        for place, turn in enumerate(islice(cycle(turns), count)):
            output.write(json.dumps({**turn, "thread": f"t{place // 30}"}, default=str) + "\n")
    return file


def main() -> None:
    options = datasets.arguments(__doc__).parse_args()
    turns, is_postgres = corpus.turns(options.data), "://" in options.db
    texts, encoder = [one["content"] for one in turns], OnnxEncoder(DEFAULT_MODEL)
    encoder.encode(texts[:100])
    with tempfile.TemporaryDirectory() as folder:
        file = write(Path(folder, "chat.jsonl"), turns, len(turns))
        started = time.perf_counter()
        encoder.encode(texts)
        bare = len(texts) / (time.perf_counter() - started)
        with Memory(options.db if is_postgres else Path(folder, "m.db")) as memory:
            started = time.perf_counter()
            memory.scope("al").import_file(file)
            rate = len(texts) / (time.perf_counter() - started)
            size = memory.scope().stats().bytes / len(texts)
        print(
            f"Encoder {bare:.0f} a second, import {rate:.0f}: {rate / bare:.0%}. {size:,.0f} bytes a message"
        )
        for count in () if is_postgres else SIZES:
            file = write(Path(folder, f"{count}.jsonl"), turns, count)
            peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, file])) / 1024
            print(f"Peak RAM for {count:,} messages, with a stand-in encoder: {peak:.0f} MB")


if __name__ == "__main__":
    main()
