"""32 clients on `afterword serve`, each in its own scope: a write for every three recalls."""

import http.client
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from urllib.parse import urlsplit

import numpy as np

from afterword import Memory
from afterword.api import access
from benchmarks import corpus, datasets

CLIENTS, REQUESTS, MEMORIES = 32, 100, 200


def client(
    address: str, questions: list[tuple[int, str]], secret: str
) -> list[tuple[str, float, int]]:
    connection, taken = http.client.HTTPConnection(address, timeout=120), []
    headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json"}
    for number, text in questions:
        route, body = "recall", {"question": text}
        if number % 4 == 0:
            message = {"role": "user", "content": text, "id": str(number)}
            route, body = "messages", {"thread": "load", "messages": [message]}
        started = time.perf_counter()
        connection.request("POST", f"/v1/{route}", json.dumps(body), headers)
        (response := connection.getresponse()).read()
        taken.append((route, time.perf_counter() - started, response.status))
    return taken


def lost_writes(location: str) -> int:
    wanted = [str(number) for number in range(0, REQUESTS, 4)]
    with Memory(location, encoder=False) as memory:
        threads = (memory.scope("load", str(number)).thread("load") for number in range(CLIENTS))
        return sum([one.id for one in thread.messages()] != wanted for thread in threads)


def fill(location: str, messages: list[dict]) -> list[str]:
    """Give each client a scope of messages, and return their tokens."""
    with Memory(location, encoder=corpus.CachingEncoder()) as memory:
        scopes = [memory.scope("load", str(number)) for number in range(CLIENTS)]
        for scope in scopes:
            corpus.fill(scope, messages, MEMORIES)
        return [access.issue(scope, "write", "", None)[0] for scope in scopes]


def main() -> None:
    options = datasets.arguments(__doc__).parse_args()
    # Each client has its own questions, since a server remembers what it has read and encoded.
    asked = cycle(one.text for chat in datasets.locomo(options.data) for one in chat.questions)
    questions = [list(enumerate(islice(asked, REQUESTS))) for _ in range(CLIENTS)]
    with tempfile.TemporaryDirectory() as folder:
        location = options.db if "://" in options.db else f"{folder}/memory.db"
        secrets = fill(location, corpus.turns(options.data))
        command = [sys.executable, "-m", "afterword", "serve", "--db", location, "--port", "0"]
        with ExitStack() as stack, ThreadPoolExecutor(CLIENTS) as pool:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            server = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(server.terminate)
            address = urlsplit(server.stdout.readline().split()[1].rstrip(",")).netloc
            list(pool.map(partial(client, address, [(1, "A question to warm up")]), secrets))
            started = time.perf_counter()
            each = pool.map(partial(client, address), questions, secrets)
            requests = [one for taken in each for one in taken]
            seconds = time.perf_counter() - started
        errors = sum(status != 200 for *_, status in requests)
        p50, p99 = 1000 * np.percentile([taken for _, taken, _ in requests], [50, 99])
        print(
            f"{len(requests) / seconds:.0f} requests a second; p50 {p50:.0f} ms, p99 {p99:.0f} ms; "
            f"{errors} errors in {len(requests)}; {lost_writes(location)} scopes with a lost write"
        )


if __name__ == "__main__":
    main()
