"""Readers are answered while many writers wait for a lock."""

import asyncio
import inspect
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn
from helpers import eventually, texts
from starlette.testclient import TestClient

from afterword import AsyncMemory, Memory
from afterword.api import access
from afterword.server import api, guard, lanes, processes
from afterword.server.app import create_app
from afterword.server.mcp_server import MemoryServer
from afterword.testing import FakeEncoder

WRITERS = 50


@contextmanager
def locked(location, *labels):
    """Hold a scope's write lock, as another process would."""
    with Memory(location, encoder=False) as other, other._core.database.writing(labels):
        yield


def test_async_reads_do_not_wait_for_writers(location):
    async def main():
        async with AsyncMemory(location, encoder=FakeEncoder()) as memory:
            reader = memory.scope("reader", timezone="Europe/Berlin")
            await reader.remember("Likes tea")
            with locked(location, "busy"):
                busy = memory.scope("busy", timezone="Asia/Tokyo")
                writes = [
                    asyncio.create_task(busy.values("v").set(f"{n}", n)) for n in range(WRITERS)
                ]
                await asyncio.sleep(0.1)
                again = memory.scope("reader", timezone="Europe/Berlin")
                assert texts(await again.recall("tea")) == ["Likes tea"]
                assert not any(one.done() for one in writes)
            await asyncio.gather(*writes)
            assert len(await busy.values("v").items()) == WRITERS
            assert str(await busy.timezone) == "Asia/Tokyo"

    asyncio.run(main())


def test_a_read_with_text_to_encode_does_not_wait_for_the_lock(memory, location):
    with Memory(location, encoder=False) as unencoded:
        unencoded.scope("al").thread("t").add("I am allergic to tea.")
    al = memory.scope("al")
    with locked(location, "al"):
        assert al.recall("tea") and "allergic" in str(al.thread("u").context(query="tea"))
    assert al.stats().unencoded == 1


def test_the_server_answers_readers_while_writers_wait(memory, location, monkeypatch):
    monkeypatch.setattr(guard, "MAX_WAITING", WRITERS)
    memory.scope("reader").remember("Likes tea")
    headers = {"Authorization": f"Bearer {access.issue(memory.scope(), 'write', '', None)[0]}"}
    arrived, writer = [], lanes.Lanes.writer
    monkeypatch.setattr(lanes.Lanes, "writer", lambda *given: arrived.append(1) or writer(*given))
    with (
        TestClient(create_app(memory), "http://localhost", headers=headers) as client,
        ThreadPoolExecutor(WRITERS) as pool,
    ):
        with locked(location, "busy"):
            post = lambda n: client.post("/v1/facts?scope=busy", json={"text": f"Fact {n}"})  # noqa: E731
            writes = [pool.submit(post, n) for n in range(WRITERS)]
            eventually(lambda: len(arrived) == WRITERS)
            assert post(99).status_code == 503 and client.get("/health").is_success
            found = client.post("/v1/recall?scope=reader", json={"question": "tea"})
            assert "Likes tea" in found.text and not any(one.done() for one in writes)
        assert {one.result().status_code for one in writes} == {200}


def test_on_postgres_writers_do_not_wait_for_another_scopes(postgres):
    with Memory(postgres, encoder=False) as memory, ThreadPoolExecutor(WRITERS) as pool:
        with locked(postgres, "busy"):
            values = memory.scope("busy").values("v")
            writes = [pool.submit(values.set, f"{n}", n) for n in range(WRITERS)]
            eventually(lambda: all(one.running() for one in writes))
            assert memory.scope("other").remember("Goes ahead") == memory.scope("other").facts()[0]
        assert [one.result() for one in writes] == [None] * WRITERS


def test_the_lanes_know_every_route_and_tool_that_only_reads():
    reading = {
        route.path
        for route in api.router.routes
        if "POST" in route.methods
        and inspect.signature(route.endpoint).parameters["scope"].annotation is api.Reading
    }
    assert reading == set(lanes.READING_POSTS)
    tools = asyncio.run(MemoryServer().list_tools())
    assert {one.name for one in tools if one.annotations.read_only_hint} == set(lanes.READING_TOOLS)


@pytest.mark.slow
def test_stalled_clients_hold_up_no_one_and_are_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "HEAD_SECONDS", 2)
    monkeypatch.setattr(guard, "MAX_WAITING", 3)
    with ExitStack() as stack:
        memory = stack.enter_context(Memory(tmp_path / "m.db", encoder=False))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        settings = uvicorn.Config(create_app(memory), http=processes.Connection, log_level="error")
        server = uvicorn.Server(settings)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        eventually(lambda: server.started)

        def sent(text):
            client = stack.enter_context(socket.create_connection(listener.getsockname(), 60))
            client.sendall(text.encode())
            return client

        head = "HTTP/1.1\r\nHost: localhost\r\n"
        for _ in range(5):
            sent(f"POST /login {head}Content-Length: 10\r\n\r\n")
        served = sent(f"GET /health {head}\r\nGET /health {head}")
        silent, half = sent(""), sent(f"GET /health {head}")
        assert b"200 OK" in served.makefile("rb").read()
        assert silent.recv(1) == half.recv(1) == b""
