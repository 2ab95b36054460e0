"""Logs, spans and metrics, read with OpenTelemetry's own in-memory exporters."""

import asyncio
import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass

import anyio
import pytest
from graphs import calling
from helpers import eventually, finish, noting, start_python
from langchain.agents import create_agent
from mcp import Client
from mcp.shared.exceptions import MCPError
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette.testclient import TestClient

from afterword import AfterwordWarning, Completion, Memory, NotFoundError
from afterword.api import access
from afterword.langchain import Checkpointer, MemoryMiddleware
from afterword.server.app import create_app
from afterword.server.inspector.forms import form_token
from afterword.server.mcp_server import MemoryServer
from afterword.testing import FakeEncoder, ScriptedModel

PLANTED, DURATION = "quokka", "afterword.operation.duration"


@dataclass
class Watcher:
    tracer: trace.Tracer
    exporter: InMemorySpanExporter
    reader: InMemoryMetricReader
    caplog: pytest.LogCaptureFixture

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    @property
    def records(self):
        return [one for one in self.caplog.records if one.name.startswith("afterword")]

    def span(self, name):
        return next(one for one in self.spans if one.name == name)

    def points(self, name):
        (resource,) = self.reader.get_metrics_data().resource_metrics
        found = (one for scope in resource.scope_metrics for one in scope.metrics)
        return [point for one in found if one.name == name for point in one.data.data_points]

    def everything(self):
        spans, lines = [one.to_json() for one in self.spans], list(map(vars, self.records))
        return f"{spans} {lines} {self.reader.get_metrics_data().to_json()}".lower()

    def one_trace(self):
        """Check that all spans are timed and form one tree, and return their names."""
        ids = {one.context.span_id for one in self.spans}
        assert len({one.context.trace_id for one in self.spans}) == 1
        assert sum(one.parent is None or one.parent.span_id not in ids for one in self.spans) == 1
        assert all(one.end_time > one.start_time for one in self.spans)
        return {one.name for one in self.spans}


@pytest.fixture
def watcher(monkeypatch, caplog):
    """The global providers can be set only once, so each test stands in for their getters."""
    exporter, reader, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    meters = MeterProvider([reader])
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracers)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)
    monkeypatch.setattr(logging.getLogger("afterword"), "propagate", True)
    caplog.set_level(logging.DEBUG, "afterword")
    return Watcher(tracers.get_tracer("application"), exporter, reader, caplog)


@pytest.fixture
def lite(tmp_path):
    with Memory(tmp_path / "m.db", encoder=FakeEncoder()) as opened:
        yield opened


@pytest.mark.parametrize("way", ["alone", "asyncio", "in a span"])
def test_an_agents_turn_is_one_trace_that_holds_nothing_remembered(lite, watcher, way):
    lite.scope(PLANTED).remember(f"Keeps a {PLANTED}")
    model = ScriptedModel([calling("remember", fact=f"Feeds the {PLANTED}"), f"A {PLANTED}!", "Hm"])
    agent = create_agent(
        model, middleware=[MemoryMiddleware(lite, tools=True)], checkpointer=Checkpointer(lite)
    )
    turn = (
        {"messages": [("user", f"I feed my {PLANTED} daily.")]},
        {"configurable": {"scope": PLANTED, "thread_id": PLANTED}},
    )
    watcher.exporter.clear()
    if way == "in a span":
        with watcher.tracer.start_as_current_span("turn"):
            agent.invoke(*turn)
    else:
        asyncio.run(agent.ainvoke(*turn)) if way == "asyncio" else agent.invoke(*turn)

    wanted = ("recall", "context", "agent.record", "tool.remember", "encode", "checkpoint.write")
    names = watcher.one_trace()
    assert {f"afterword.{name}" for name in wanted} <= names
    assert ("afterword.turn" in names) == (way != "in a span")
    recall, context = watcher.span("afterword.recall"), watcher.span("afterword.context")
    assert recall.parent.span_id == context.context.span_id
    assert recall.attributes["afterword.results"] == 1
    timed = {one.attributes["afterword.operation"] for one in watcher.points(DURATION)}
    assert set(wanted) <= timed
    assert any(one.getMessage().startswith("afterword.recall ") for one in watcher.records)
    assert PLANTED not in watcher.everything()
    agent.invoke(*turn)
    assert len({one.context.trace_id for one in watcher.spans}) == 2


def test_a_turn_of_pydantic_ai_is_one_trace(lite, watcher):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    from afterword.pydantic_ai import MemoryCapability

    agent = Agent(TestModel(), capabilities=[MemoryCapability(lite)])
    asyncio.run(agent.run(f"I keep a {PLANTED}.", user_id=PLANTED, conversation_id=PLANTED))
    assert {"afterword.recall", "afterword.agent.record"} <= watcher.one_trace()
    assert PLANTED not in watcher.everything()


@pytest.mark.slow
def test_a_turn_of_the_agents_sdk_is_one_trace(lite, watcher, model_server):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner
    from openai import AsyncOpenAI

    from afterword.openai.agents import Session

    model_server.script = lambda _: f"A {PLANTED}!"
    agent = Agent("helper", model=OpenAIChatCompletionsModel("scripted", AsyncOpenAI()))
    session = Session(lite.scope(PLANTED).thread(PLANTED))
    settings = session.run_config(RunConfig(tracing_disabled=True))
    asyncio.run(Runner.run(agent, f"I keep a {PLANTED}.", session=session, run_config=settings))
    assert {"afterword.recall", "afterword.agent.record"} <= watcher.one_trace()
    assert PLANTED not in watcher.everything()


def test_a_fenced_block_is_one_trace(lite, watcher):
    with (al := lite.scope("al")).fenced():
        al.thread("t").add("Where is my kayak?")
        al.thread("t").context()
    assert {"afterword.thread.add", "afterword.recall"} <= watcher.one_trace()


@pytest.mark.slow
def test_a_model_call_follows_the_conventions(watcher, model_server):
    def tiny(messages, schema):
        return Completion('{"facts": []}', "stop", 120, 7)

    model_server.script = lambda _: '{"facts": []}'
    for model in (tiny, "openai:scripted"):
        with Memory(":memory:", encoder=False, model=model, worker=False) as memory:
            memory.scope("al").thread("t").add(f"I keep a {PLANTED}.")
            memory.work()
    call = watcher.span("chat tiny")
    assert call.kind == trace.SpanKind.CLIENT
    assert call.parent.span_id == watcher.span("afterword.job.learn").context.span_id
    assert dict(call.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "other",
        "gen_ai.request.model": "tiny",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.usage.output_tokens": 7,
    }
    assert watcher.span("chat scripted").attributes["gen_ai.provider.name"] == "openai"
    used = watcher.points("gen_ai.client.token.usage")
    own = [one for one in used if one.attributes["gen_ai.request.model"] == "tiny"]
    assert {one.attributes["gen_ai.token.type"]: one.sum for one in own} == {
        "input": 120,
        "output": 7,
    }
    assert len(watcher.points("gen_ai.client.operation.duration")) == 2
    assert PLANTED not in watcher.everything()


def test_a_failure_is_reported_by_its_type_alone(tmp_path, watcher):
    def failing(messages, schema):
        raise RuntimeError(f"400 Cannot read {messages}")

    with Memory(tmp_path / "m.db", encoder=False, model=failing, learn_after=0) as memory:
        with pytest.raises(NotFoundError, match=PLANTED):
            memory.scope("al").forget(PLANTED)
        memory.scope("al").thread("t").add(f"I keep a {PLANTED}.")
        eventually(lambda: any(one.levelname == "WARNING" for one in watcher.records))
        assert PLANTED in memory.scope().jobs()[0].error
    for name, kind in (("scope.forget", "NotFoundError"), ("job.learn", "ModelError")):
        span = watcher.span(f"afterword.{name}")
        assert (span.status.is_ok, span.attributes["error.type"]) == (False, kind)
    assert "RuntimeError: 400" in watcher.caplog.text and PLANTED not in watcher.everything()


def test_each_request_is_reported_without_its_words_or_its_token(lite, watcher):
    secret, token = access.issue(lite.scope(), "erase", PLANTED, None)
    code, _ = access.issue(lite.scope(), "erase", "", None, is_link=True)
    caller, place = "00-" + "a" * 32 + "-" + "b" * 16 + "-01", {"scope": PLANTED}
    with TestClient(create_app(lite), "http://localhost") as client:
        client.get("/login", params={"code": code})
        client.get(f"/v1/{PLANTED}")
        client.headers["Authorization"] = f"Bearer {secret}"
        client.post(
            "/v1/facts", params=place, json={"text": PLANTED}, headers={"traceparent": caller}
        )
        client.get("/recall", params={**place, "q": PLANTED})
        client.get(f"/v1/facts/{PLANTED}")
        form = {"csrf": form_token(access.verify(lite, secret)), "back": "/facts", "text": PLANTED}
        assert client.post("/do/remember", data={**form, "valid_from": PLANTED}).status_code == 400
        client.request("DELETE", "/v1/scope", params=place)
    write, request = watcher.span("afterword.scope.remember"), watcher.span("POST /v1/facts")
    assert write.parent.span_id == request.context.span_id
    assert f"{request.context.trace_id:x}" == "a" * 32
    lines = [one for one in watcher.records if one.name == "afterword.requests"]
    assert [one.afterword["http.response.status_code"] for one in lines] == [
        *(303, 200, 401, 200, 200, 404, 400, 200)
    ]
    assert lines[-3].getMessage().startswith("GET /v1/facts/{id} ")
    assert lines[-1].afterword["afterword.token_id"] == token.id
    assert watcher.span("afterword.scope.erase").attributes["afterword.facts"] == 1
    assert sum(one.count for one in watcher.points("http.server.request.duration")) == len(lines)
    everything = watcher.everything()
    assert not [one for one in (PLANTED, secret, code) if one.lower() in everything]


@pytest.mark.slow
def test_nothing_is_imported_or_printed_until_the_application_asks():
    code = """
        with Memory(":memory:", encoder=False) as memory:
            memory.scope("al").remember("Keeps bees")
            print([name for name in sys.modules if name.startswith("opentelemetry")])
            from opentelemetry import trace
            from opentelemetry.sdk.trace import TracerProvider, export
            trace.set_tracer_provider(provider := TracerProvider())
            provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
            memory.scope("al").recall("bees")
    """
    imported, _, span = finish(start_python(code)).partition("\n")
    assert imported == "[]" and json.loads(span)["name"] == "afterword.recall"


def test_health_names_what_is_amiss_and_still_says_ok(location, tmp_path):
    model = ScriptedModel([RuntimeError("429")])
    with (
        Memory(location, encoder=tmp_path / PLANTED, model=model, worker=False) as memory,
        TestClient(create_app(memory), "http://localhost") as client,
    ):
        assert client.get("/health").json().keys() == {"status", "encoder"}
        with pytest.warns(AfterwordWarning):
            memory.scope("al").thread("t").add("Hello")
            memory.work()
        answer = client.get("/health")
        assert (answer.status_code, answer.json()["status"]) == (200, "ok")
        assert "words: 1." in answer.json()["passages"] and "failed: 1," in answer.json()["jobs"]
        assert PLANTED not in answer.text
        with Memory(location, encoder=FakeEncoder(), model=noting(), worker=False) as mended:
            mended.work(), mended.reindex(pending=True)
        assert client.get("/health").json().keys() == {"status", "encoder"}


@pytest.mark.slow
def test_the_doctor_warns_of_an_encoder_that_is_not_on_the_machine(tmp_path):
    def afterword(*arguments):
        cache = {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, "-m", "afterword", *arguments]
        return subprocess.run(command, env=os.environ | cache, capture_output=True, text=True)

    with Memory(os.environ["AFTERWORD_DB"], encoder=False) as memory:
        memory.scope("al").remember("Keeps bees")
    done = afterword("doctor")
    assert done.returncode == 0 and "No problems" not in done.stdout
    assert "is not on this machine" in done.stdout and "words: 1." in done.stdout
    strict = afterword("doctor", "--strict", "--json")
    assert (strict.returncode, len(json.loads(strict.stdout))) == (1, 2)
    failed = afterword("fetch-encoder")
    assert failed.returncode == 1 and "cannot be loaded" in failed.stderr


def test_the_mcp_sdks_spans_hold_no_errors_message(lite, watcher, monkeypatch):
    # The SDK takes its tracer once, when it is imported.
    monkeypatch.setattr("mcp.shared._otel._tracer", watcher.tracer)

    async def use():
        async with Client(MemoryServer(access.Access(lite, ("al",), "write"))) as client:
            with pytest.raises(MCPError, match=PLANTED):
                await client.read_resource(f"afterword://facts/{PLANTED}")
            assert (await client.call_tool("retire", {"id": PLANTED})).is_error

    anyio.run(use)
    served = [one for one in watcher.spans if one.kind == trace.SpanKind.SERVER]
    failed = [one.name for one in served if not one.status.is_ok and one.attributes["error.type"]]
    assert failed == ["resources/read", "tools/call retire"]
    assert PLANTED not in str([one.to_json() for one in served])
