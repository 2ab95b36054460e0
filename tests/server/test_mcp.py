"""The official client against real server processes."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from servers import serving

from afterword import Memory
from afterword.api import access
from afterword.api.access import Access
from afterword.server.mcp_guidance import GUIDANCE
from afterword.server.mcp_server import MemoryServer

MODES = {"auto": "2026-07-28", "legacy": "2025-11-25"}
THREAD = "support/17?"
THREAD_URI = "afterword://threads/support%2F17%3F"
SUPPORT = [
    {"role": "user", "content": "My thermostat is offline.", "id": "m1"},
    {"role": "assistant", "content": "Which model is it?"},
    {"role": "user", "content": "The Hearth T3 in the hallway."},
]
pytestmark = pytest.mark.filterwarnings("ignore:resources/(un)?subscribe")


@asynccontextmanager
async def over_http(url, secret, mode, query="", **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {secret}"}, timeout=60) as http,
        Client(
            streamable_http_client(f"{url}/mcp{query}", http_client=http), mode=mode, **options
        ) as client,
    ):
        yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def read(client, uri):
    return json.loads((await client.read_resource(uri)).contents[0].text)


async def record(connect, mode):
    async with connect as client:
        assert client.protocol_version == MODES[mode]
        recorded = await call(client, "record_messages", thread=THREAD, messages=SUPPORT)
    assert recorded["ids"][0] == "m1"


async def look_up(connect):
    async with connect as client:
        log = await read(client, THREAD_URI)
        found = await call(client, "recall", question="Which heating device do I have?")
    assert [one["text"] for one in log["items"]] == [one["content"] for one in SUPPORT]
    assert any("Hearth T3" in hit["text"] and hit["thread"] == THREAD for hit in found["hits"])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.slow
def test_a_conversation_outlasts_a_restart_over_stdio(tmp_path, mode):
    arguments = ["-m", "afterword", "mcp", "--scope", "acme/al", "--db", str(tmp_path / "m.db")]
    process = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    asyncio.run(record(Client(process, mode=mode), mode))
    asyncio.run(look_up(Client(process, mode=mode)))


@pytest.mark.slow
def test_a_conversation_outlasts_a_restart_over_http(location):
    with Memory(location) as memory:
        secrets = {mode: access.issue(memory.scope(mode), "write", "", None)[0] for mode in MODES}
    with serving(location) as (url, _):
        for mode, secret in secrets.items():
            asyncio.run(record(over_http(url, secret, mode), mode))
    with serving(location) as (url, _):
        for mode, secret in secrets.items():
            asyncio.run(look_up(over_http(url, secret, mode)))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    location = str(tmp_path_factory.mktemp("mcp") / "m.db")
    with Memory(location) as memory, serving(location) as (url, _):
        yield memory, url


@asynccontextmanager
async def hearing(url, secret, mode, uris):
    """Yields a queue of the URIs that changed, and None once the stream has ended."""
    heard = asyncio.Queue()

    async def on_message(message):
        if getattr(message, "method", "") == "notifications/resources/updated" and mode == "legacy":
            heard.put_nowait(str(message.params.uri))

    async def forward(events):
        async for event in events:
            heard.put_nowait(event.uri)
        heard.put_nowait(None)

    async with over_http(url, secret, mode, message_handler=on_message) as client:
        if mode == "legacy":
            for uri in uris:
                await client.subscribe_resource(uri)
            yield heard
        else:
            async with client.listen(resource_subscriptions=uris) as events:
                task = asyncio.create_task(forward(events))
                yield heard
                task.cancel()


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_notices_come_from_any_process_and_only_for_what_the_token_reads(served, mode):
    memory, url = served
    org, al = memory.scope(f"org-{mode}"), memory.scope(f"org-{mode}", "al")
    secret, token = access.issue(al, "read", "", None)

    async def listen():
        async with hearing(
            url, secret, mode, ["afterword://facts", "afterword://threads/chat"]
        ) as heard:
            memory.scope(*org.labels, "bob").remember("Bob's")
            org.thread("chat").add("Not inherited")
            al.thread("chat").add("Hello")
            assert await asyncio.wait_for(heard.get(), 30) == "afterword://threads/chat"
            org.remember("Inherited")
            assert await asyncio.wait_for(heard.get(), 30) == "afterword://facts"
            access.revoke(al, token.id)
            al.remember("After the token's end")
            await asyncio.sleep(1.5)
            assert heard.empty() if mode == "legacy" else await heard.get() is None

    asyncio.run(listen())


def arguments_for(tool, fact):
    given = {"id": fact.id, "messages": SUPPORT, "name": "set", "question": "What secret?"}
    if tool.name == "read_conversation":
        given = {"thread": "set", "id": "said"}
    return {name: given.get(name, "secret") for name in tool.input_schema.get("required", ())}


@pytest.mark.parametrize("mode", MODES)
def test_no_tool_or_resource_reaches_past_its_token(served, mode):
    memory, url = served
    al, bob = memory.scope(mode, "al"), memory.scope(mode, "bob")
    fact = al.remember("The secret is quokka")
    al.thread("set").add({"role": "user", "content": "The secret is quokka", "id": "said"})
    al.episodes("set").add("secret", "quokka")
    al.instructions("set").set("quokka")
    reader, other = (access.issue(*one, "", None)[0] for one in ((al, "read"), (bob, "erase")))
    before = al.stats()

    async def walk(secret, query):
        """What each tool and resource answered, or None for a refusal."""
        answers = {}
        async with over_http(url, secret, mode, query) as client:
            for tool in (await client.list_tools()).tools:
                result = await client.call_tool(tool.name, arguments_for(tool, fact))
                answers[tool.name, tool.annotations.read_only_hint] = (
                    None if result.is_error else str(result)
                )
            uris = [str(one.uri) for one in (await client.list_resources()).resources]
            templates = (await client.list_resource_templates()).resource_templates
            uris += [one.uri_template.format(id=fact.id, name="set") for one in templates]
            for uri in uris:
                try:
                    answers[uri, True] = str(await read(client, uri))
                except MCPError:
                    answers[uri, True] = None
            answers["instructions", True] = client.instructions.removeprefix(GUIDANCE)
            try:
                answers["catch_up", True] = str(await client.get_prompt("catch_up"))
            except MCPError:
                answers["catch_up", True] = None
            if query:
                with pytest.raises(MCPError, match="reaches only"):
                    if mode == "legacy":
                        await client.subscribe_resource(uris[0])
                    async with client.listen(resource_subscriptions=uris):
                        pass
        return answers

    own = asyncio.run(walk(reader, ""))
    assert len(own) == 24 and all(bool(answer) == reads for (_, reads), answer in own.items())
    assert "quokka" not in str(asyncio.run(walk(other, "")))
    assert not any(asyncio.run(walk(other, f"?scope={mode}/al")).values())
    with pytest.raises(Exception, match=r"TaskGroup|Server returned|401"):
        asyncio.run(walk("aw_guessed", ""))
    assert al.facts() == [fact] and al.stats().messages == before.messages


def test_a_session_cannot_be_taken_over_with_another_token(served):
    memory, url = served
    al, bob = (access.issue(memory.scope(name), "read", "", None)[0] for name in ("al", "bob"))

    def post(secret, method, params, **headers):
        headers |= {
            "Authorization": f"Bearer {secret}",
            "Accept": "application/json, text/event-stream",
        }
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return httpx2.post(f"{url}/mcp", json=message, headers=headers)

    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    session = {"mcp-session-id": post(al, "initialize", hello).headers["mcp-session-id"]}
    assert [post(one, "ping", {}, **session).status_code for one in (al, bob)] == [200, 404]


def test_the_tools_and_their_errors(memory, al):
    async def use():
        async with Client(MemoryServer(Access(memory, al.labels, "write"))) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert [name for name, one in tools.items() if one.annotations.destructive_hint] == [
                "retire",
                "withhold",
            ]
            assert all(one.output_schema and one.description for one in tools.values())
            first = await call(client, "remember", text="Lives in Paris")
            second = await call(client, "remember", text="Lives in Rome", replaces=first["id"])
            assert [one["text"] for one in (await read(client, "afterword://facts"))["items"]] == [
                "Lives in Rome"
            ]
            assert await call(client, "list_facts") == {"facts": [second], "next": None}
            assert (await call(client, "retire", id=second["id"]))["status"] == "retired"
            assert (
                "No fact has the id"
                in (await client.call_tool("retire", {"id": "x"})).content[0].text
            )
            await call(
                client, "record_episode", name="triage", input="Weekly digest", output="ignore"
            )
            cases = await call(client, "find_episodes", name="triage", input="Monthly digest")
            assert cases["episodes"][0]["output"] == "ignore"
            await call(client, "give_feedback", text="Keep replies short")
            assert (await read(client, "afterword://instructions/general"))[
                "text"
            ] == "Keep replies short"
            al.thread("long").add([f"odd \ud800 {n}" for n in range(201)])
            assert (await call(client, "recall", question="odd"))["hits"]
            page = await read(client, "afterword://threads/long")
            assert len((await read(client, page["next"]))["items"]) == 1
            (listed,) = (await call(client, "list_conversations", period="today"))["conversations"]
            assert (listed["thread"], listed["message_count"]) == ("long", 201)
            around = await call(
                client, "read_conversation", thread="long", id=listed["id"], after=1
            )
            assert [one["text"] for one in around["messages"]] == ["odd \ufffd 0", "odd \ufffd 1"]
            assert (around["has_earlier"], around["has_later"]) == (False, True)
            al.set_learning(review=True)
            assert (await call(client, "remember", text="Likes tea"))["status"] == "proposed"

    asyncio.run(use())
