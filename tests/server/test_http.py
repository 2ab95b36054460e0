import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from helpers import eventually, exported, learn, noting, proposing, step, user
from servers import serving
from starlette.testclient import TestClient
from typer.testing import CliRunner

from afterword import InvalidInputError, Memory, Scope
from afterword.api import access
from afterword.cli import app as commands
from afterword.core import ScopeHandle
from afterword.jobs import queue
from afterword.mail.cases import Case, Cases, Draft
from afterword.server import api, guard, inspector
from afterword.server.app import create_app
from afterword.server.inspector.forms import form_token
from afterword.testing import ScriptedModel

SECRET = "quokka"


@pytest.fixture
def client(memory):
    with TestClient(create_app(memory), "http://localhost", follow_redirects=False) as opened:
        yield opened


def bearer(scope, level="erase", lifetime=None):
    return {"Authorization": f"Bearer {access.issue(scope, level, '', lifetime)[0]}"}


def fill(scope):
    """One of everything. Returns the values that routes may ask for."""
    scope.thread("n").add([user(f"The word is {SECRET}", id="m")])
    scope.instructions("n").set(f"Say {SECRET}")
    scope.instructions("n").learn(f"Shout {SECRET}", review=True)
    with scope._scope.writing() as transaction:
        queue.enqueue(transaction, "learn", 1, scope._scope.core.schedule)
    draft = Draft(to=["cy@x.example"], body=SECRET)
    Cases(scope).add(
        Case(
            id="c1",
            sender="",
            subject=SECRET,
            received="2027-01-01T00:00+00:00",
            status="waiting",
            draft=draft,
        )
    )
    ids = [
        scope.remember(f"Likes {SECRET}").id,
        scope.episodes("n").add("The word", SECRET).id,
        "m",
        "c1",
        scope.jobs()[0].id,
    ]
    words = dict.fromkeys(("question", "q", "text", "input", "output", "body"), "The word")
    named = {
        "name": "n",
        "thread": "n",
        "document": "n",
        "facts": [{"text": "The word"}],
        "version": 1,
        "days": 1,
        "seen": 0,
        "replace": True,
        "worked": True,
        "kind": "fact",
        "confirm": scope.labels[-1],
    }
    return [{**words, **named, "id": id, "ids": [id], "messages": [user("Hi")]} for id in ids]


def every_request(client, values):
    """A well-formed request for each route, found from the routers and the OpenAPI document."""
    schemas = client.get("/v1/openapi.json").json()
    for route in [one for router in (api.router, *inspector.ROUTERS) for one in router.routes]:
        (method,) = route.methods
        if route.path in ("/login", "/logout", "/style.css"):
            continue
        options = {
            "params": {name: one for name, one in values.items() if isinstance(one, str | int)}
        }
        if operation := schemas["paths"].get(route.path, {}).get(method.lower(), {}):
            known = {one["name"] for one in operation["parameters"] if one["in"] == "query"}
            options["params"] = {name: values[name] for name in known & options["params"].keys()}
        if body := operation.get("requestBody"):
            given = body["content"]["application/json"]["schema"]
            # An optional body is a choice between its schema and null.
            named = given.get("anyOf", [given])[0]["$ref"]
            schema = schemas["components"]["schemas"][named.split("/")[-1]]
            options["json"] = {name: values[name] for name in schema.get("required", ())}
            options["json"] |= {"pinned": True} if "pinned" in schema["properties"] else {}
        elif method == "POST" and not route.path.startswith("/v1"):
            actions = {"/do/fact": "retire", "/do/version": "rollback", "/do/mail": "reject"}
            options["data"] = {**options["params"], "action": actions.get(route.path, "")}
        yield method, route.path.format(**values), options


@pytest.mark.slow
def test_no_route_reaches_past_its_token(memory, client, al):
    every_id, bob = fill(al), memory.scope("acme", "al2")
    child = memory.scope("acme", "al", "child")
    before = exported(al)
    reads = ("/v1/recall", "/v1/context", "/v1/episodes/similar", "/v1/episodes/predict")

    def walk(headers, scope=None, values=every_id[0]):
        caller = access.verify(memory, headers.get("Authorization", " ").split(" ")[1])
        for method, path, options in every_request(client, values):
            options["params"] |= {} if scope is None else {"scope": scope}
            options.get("data", {}).update(csrf=form_token(caller) if caller else "")
            # Erasing its own scope would end the token before the walk does.
            if scope is not None or (method, path) not in (
                ("DELETE", "/v1/scope"),
                ("POST", "/do/erase"),
            ):
                yield (method, path), client.request(method, path, headers=headers, **options)

    expired = bearer(al, lifetime=timedelta(microseconds=1))
    link = {"Authorization": f"Bearer {access.issue(al, 'erase', '', None, is_link=True)[0]}"}
    for headers in ({}, expired, link):
        assert {one.status_code for _, one in walk(headers, "acme/al")} == {401, 303, 307}
    for (method, path), response in walk(bearer(al, "read"), "acme/al"):
        is_read = (method == "GET" and path not in ("/forget", "/erase")) or path in reads
        assert response.status_code in ((200, 404) if is_read else (403,)), (path, response.text)
    for scope, path in (
        (bob, "acme/al"),
        (bob, "acme"),
        (bob, "/"),
        (child, "acme/al"),
        (bob, "acme/none"),
    ):
        assert {one.status_code for _, one in walk(bearer(scope), path)} == {403}
    for values in every_id:
        for route, response in walk(bearer(bob), values=values):
            assert SECRET not in response.text and response.status_code < 500, route
    # A descendant reads what it inherits, but no messages, and changes none of it.
    for values in every_id[:2]:
        for route, response in walk(bearer(child), values=values):
            assert f"word is {SECRET}" not in response.text and "Shout" not in response.text, route
    child.erase()
    assert exported(al) == before
    refused = {
        route for route, one in walk(bearer(al, "write"), "acme/al") if one.status_code == 403
    }
    assert {path for _, path in refused} == {
        "/v1/scope",
        "/v1/threads",
        "/v1/documents",
        "/v1/forget",
        "/v1/prune",
        "/forget",
        "/erase",
        "/do/forget",
        "/do/erase",
    }
    assert exported(al) != before


def test_a_removal_with_misplaced_or_missing_arguments_removes_nothing(client, memory, al):
    al.thread("t").add(user("Long ago", at="2020-01-01T00:00:00Z"))
    client.headers.update(bearer(memory.scope()))
    body = {"scope": "other", "dry_run": True}
    answers = [
        client.post("/v1/prune?days=30&scope=/", json=body),
        client.request("DELETE", "/v1/scope?scope=acme", json=body),
        client.post("/v1/prune?days=30"),
        client.post("/v1/withhold?scope=acme/al", json={"thread": "mistyped"}),
    ]
    assert [one.status_code for one in answers] == [422, 422, 400, 404]
    assert [one.name for one in al.threads()] == ["t"] and al.thread("t").messages()
    assert client.post("/v1/prune?days=30&scope=/").json()["messages"] == 1


def test_a_dry_run_names_what_would_hold_again(client, al):
    al.remember("Lives in Tulsa", key="home")
    newer = al.remember("Lives in Omaha", key="home")
    asked = {"ids": [newer.id], "dry_run": True}
    answer = client.post("/v1/forget", json=asked, headers=bearer(al))
    assert answer.json()["revived"] == ["Lives in Tulsa"]


def test_a_form_that_is_sent_while_signed_out_shows_what_was_typed(client, al):
    fact = al.remember("Lives in Tulsa")
    form = {"id": fact.id, "text": "Lives in <Omaha>"}
    answer = client.post("/do/edit?scope=acme/al", data=form, follow_redirects=True)
    assert answer.status_code == 401 and "Lives in &lt;Omaha&gt;" in answer.text
    assert al.fact(fact.id).text == "Lives in Tulsa"


def test_a_mistyped_request_is_refused_and_stores_nothing(client, al):
    client.headers.update(bearer(al))
    mistyped = client.post("/v1/facts?scop=acme/al/own", json={"text": "Private"})
    assert mistyped.status_code == 422 and "query.scop" in mistyped.text
    assert "Content-Type" in client.post("/v1/facts", data={"text": "Private"}).text
    assert "body.thread" in client.post("/v1/learn", json={}).text and not al.facts()


def test_every_kind_of_memory_over_the_api(client, al):
    client.headers.update(bearer(al))

    def call(method, path, body=None, **params):
        response = client.request(
            method,
            f"/v1{path}",
            content=body and json.dumps(body),
            params=params,
            headers={"Content-Type": "application/json"},
        )
        assert response.is_success, response.text
        return response.json()

    def walk(path, **params):
        page = call("GET", path, limit=2, **params)
        return page["items"] + (
            walk(path, **{**params, "after": page["next"]}) if page["next"] else []
        )

    assert call("PATCH", "/scope", {"timezone": "Europe/Berlin"})["timezone"] == "Europe/Berlin"
    said = [user(f"Tea {n} \x00\ud800", id=str(n)) for n in range(5)]
    call("POST", "/messages", {"thread": "a/../b", "messages": said})
    assert [one["content"] for one in walk("/messages", thread="a/../b")] == [
        one["content"] for one in said
    ]
    cited = [{"thread": "a/../b", "id": "0"}]
    facts = [call("POST", "/facts", {"text": f"Likes tea {n}", "sources": cited}) for n in range(3)]
    facts += [
        {"id": Scope(ScopeHandle(al._scope.core, ("acme",))).remember(f"Shared {n}").id}
        for n in range(2)
    ]
    assert [one["id"] for one in walk("/facts")] == [one["id"] for one in facts]
    assert call("PATCH", f"/facts/{facts[0]['id']}", {"pinned": True})["text"] == "Likes tea 0"
    assert "Likes tea 0" in call("POST", "/recall", {"question": "Which tea?"})["prompt"]
    assert (
        "Likes tea 0"
        in call("POST", "/context", {"thread": "a/../b", "format": "anthropic"})["system"]
    )
    call("POST", "/episodes", {"name": "t", "input": {"subject": "Digest"}, "output": "ignore"})
    assert call("POST", "/episodes/predict", {"name": "t", "input": "Digest"})["output"] == "ignore"
    call("PUT", "/instructions", {"name": "tone", "text": "Be warm."})
    call("POST", "/feedback", {"text": "Be brief."})
    call("POST", "/instructions/rollback", {"name": "tone", "version": 1})
    assert walk("/instructions")[0]["text"] == "Be warm."
    assert client.get("/v1/export").text == exported(al)
    assert call("POST", "/forget", {"ids": ["0"]})["facts"] == 3
    assert call("DELETE", "/scope", scope="acme/al")["messages"] == 4
    assert client.get("/v1/scope").status_code == 401


def test_links_refusals_and_learning_settings_over_the_api(client, al, with_model):
    learner = with_model(noting()).scope("acme", "al")
    rent, own = learn(learner, "I rent a flat", "We bought a house")
    learn(with_model(ScriptedModel([proposing(("I sail", "Sails"))])).scope("acme", "al"), "Hi")
    client.headers.update(bearer(al))

    old = client.get(f"/v1/facts/{rent.id}").json()
    assert (old["perhaps_replaced_by"], old["quote"]) == (own.id, "I rent a flat")
    assert client.post(f"/v1/facts/{rent.id}/settle", json={"replace": True}).status_code == 200
    assert al.fact(rent.id).replaced_by == own.id
    again = client.post(f"/v1/facts/{rent.id}/settle", json={"replace": False})
    assert again.is_client_error and "no possible replacement" in again.text
    (refused,) = client.get("/v1/refused").json()["items"]
    assert (refused["text"], refused["reason"]) == ("Sails", al.refused()[0].reason)

    settings = {"trust": True, "profile": {"properties": {"city": {"type": "string"}}}}
    shown = client.patch("/v1/scope", json={"learning": settings}).json()["learning"]
    assert settings.items() <= shown.items()


def test_the_profile_is_shown_and_its_entries_are_dismissed_or_promoted(client, al):
    client.headers.update(bearer(al))
    al.thread("t").add(["I'm allergic to celery.", "I live in Graz."])
    allergy, home = client.get("/v1/profile").json()["entries"]
    assert (allergy["topic"], allergy["source"]["thread"]) == ("health", "t")
    assert client.delete(f"/v1/profile/{allergy['id']}").json()["entries"] == [home]
    assert client.post(f"/v1/profile/{home['id']}/promote").json()["text"] == "I live in Graz."
    assert client.delete(f"/v1/profile/{allergy['id']}").status_code == 404


def test_facts_in_batches_and_by_their_metadata(client, al):
    client.headers.update(bearer(al))
    facts = [{"text": f"Saw film {n}", "metadata": {"stars": n}} for n in range(3)]
    signed = client.post("/v1/facts/remember-many", json={"facts": [{"text": "x", "by": "bob"}]})
    assert signed.status_code == 422
    made = client.post("/v1/facts/remember-many", json={"facts": facts}).json()["items"]
    assert al.history(made[0]["id"])[0].by.startswith("token:")
    best = client.get("/v1/facts", params={"metadata": '{"stars": {"$gte": 2}}'})
    assert best.json()["items"] == made[2:]
    for wrong in ("{", "[]", "[" * 5000):
        assert client.get("/v1/facts", params={"metadata": wrong}).status_code == 422
    client.post("/v1/facts/retire-many", json={"ids": [one["id"] for one in made[:2]]})
    assert [one.text for one in al.facts()] == ["Saw film 2"]
    markdown = client.get("/v1/export?format=markdown")
    assert markdown.headers["Content-Type"].startswith("text/markdown") and "film" in markdown.text


def test_documents_and_withheld_messages_are_listed(client, al, tmp_path):
    client.headers.update(bearer(al))
    (tmp_path / "notes.md").write_text("# Tea\nSteep it for three minutes.")
    al.import_file(tmp_path / "notes.md")
    (document,) = client.get("/v1/documents").json()["items"]
    assert client.delete("/v1/documents?document=a%00").status_code == 422
    assert client.delete("/v1/documents", params={"document": document["name"]}).json()["facts"]
    assert not al.documents()

    for thread in "ab":
        al.thread(thread).add([user("Hello", id="0"), user("I owe money", id="1")])
        assert client.post("/v1/withhold", json={"thread": thread, "ids": ["1"]}).status_code == 204
    first = client.get("/v1/withheld?limit=1").json()
    second = client.get("/v1/withheld", params={"after": first["next"]}).json()
    assert [one["thread"] for one in first["items"] + second["items"]] == ["a", "b"]
    assert client.get("/v1/message?thread=a&id=1").json() == first["items"][0]
    assert client.get("/v1/messages?thread=a&last=1").json()["items"] == first["items"]


def test_lessons_name_no_scope_beyond_the_token(client, memory):
    (team := memory.scope("acme")).set_learning(share_lessons=True)
    for member in (memory.scope("acme", "bo"), memory.scope("guest", also=[team])):
        for messages in (
            "Pay for order 7.",
            step("pay", {"order": "7", "method": "gift_1"}, "Error: gift_1 is 12 short", "a"),
            step("pay", {"order": "7", "method": "card_9"}, "Paid", "b"),
            {"role": "assistant", "content": "It is paid."},
        ):
            member.thread("t").add(messages)
    (lesson,) = client.get("/v1/lessons", headers=bearer(team, "read")).json()["items"]
    assert lesson["helped"] == 2 and [one[0] for one in lesson["sources"]] == [["acme", "bo"]]


def test_the_document_gives_an_edit_no_defaults_that_a_client_would_send(client):
    edit = client.get("/v1/openapi.json").json()["components"]["schemas"]["EditFactRequest"]
    assert "required" not in edit
    assert not any("default" in one for one in edit["properties"].values())


def test_the_guard_says_why_it_refuses(client, memory, al):
    headers = bearer(al)

    def refusal(method="GET", path="/v1/facts", **options):
        response = client.request(
            method, path, headers=headers | options.pop("more", {}), **options
        )
        return response.status_code, response.json()["error"]["code"]

    assert refusal(more={"Host": "evil.example"}) == (421, "unknown_host")
    for origin in ("https://evil.example", "http://localhost:1", "null"):
        assert refusal(path="/mcp", more={"Origin": origin}) == (403, "other_origin")
    large = b"x" * (guard.MAX_BODY_BYTES + 1)
    assert (
        refusal("POST", content=large)
        == refusal("POST", content=iter([large]))
        == (413, "too_large")
    )
    assert refusal("POST", json={"txet": "Hi"}) == (422, "invalid")
    assert refusal(path="/v1/facts/nope") == refusal(path="/v1/nothing") == (404, "not_found")
    assert client.get("/health").json() == {"status": "ok"}
    memory.close()
    assert (
        client.get("/health").status_code == 500 and "memory.db" not in client.get("/health").text
    )


def test_too_many_waiting_requests_are_refused(client, al, monkeypatch):
    monkeypatch.setattr(guard, "MAX_WAITING", 2)
    headers, release, held = bearer(al), threading.Event(), []
    monkeypatch.setattr(
        Scope, "instruction_names", lambda scope: held.append(scope) or (release.wait(60) and [])
    )
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(client.get, "/v1/instructions", headers=headers) for _ in range(2)]
        eventually(lambda: len(held) == 2)
        refused = client.get("/v1/jobs", headers=headers)
        release.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert [one.result().status_code for one in waiting] == [200, 200]
    assert client.get("/v1/jobs", headers=headers).is_success


def test_a_link_signs_in_once_and_forms_cannot_be_forged(client, al):
    code, _ = access.issue(al, "write", "", access.LINK_LIFETIME, is_link=True)
    assert "HttpOnly" in client.get("/login", params={"code": code}).headers["Set-Cookie"]
    stranger = TestClient(client.app, str(client.base_url))
    assert stranger.get("/login", params={"code": code}).status_code == 401
    csrf = re.search(r'name="csrf" value="(\w+)"', client.get("/facts").text)[1]
    assert client.get("/v1/facts").status_code == 401
    for forged in ({}, {"csrf": "0" * 64}):
        assert client.post("/do/remember", data={"text": "Forged", **forged}).status_code == 403
    assert client.post("/do/remember", data={"text": "Mine", "csrf": csrf}).status_code == 303
    assert [one.text for one in al.facts()] == ["Mine"]
    client.post("/logout", data={"csrf": csrf})
    assert not access.listed(al) and client.get("/facts").headers["Location"] == "/login"


def test_tokens_are_kept_hashed_and_can_be_revoked(memory, location, client):
    def token(*arguments):
        return (
            CliRunner()
            .invoke(commands, ["token", *arguments, "--db", location], catch_exceptions=False)
            .stdout
        )

    made = json.loads(token("create", "--scope", "acme", "--access", "read", "--json"))
    headers = {"Authorization": f"Bearer {made['token']}"}
    assert client.get("/v1/scope", headers=headers).json()["access"] == "read"
    with memory._core.database.transaction(write=False) as connection:
        assert made["token"][3:] not in str(
            connection.exec_driver_sql("SELECT * FROM tokens").all()
        )
    assert made["id"] in token("list")
    token("revoke", made["id"])
    assert client.get("/v1/scope", headers=headers).status_code == 401


@pytest.mark.slow
def test_generated_requests_cause_no_server_error(tmp_path):
    """AFTERWORD_TEST_EXAMPLES makes it a long run."""
    location = str(tmp_path / "m.db")
    with Memory(location) as memory:
        fill(memory.scope("al"))
        header = "Authorization: " + bearer(memory.scope("al"))["Authorization"]
    # Random scopes would nearly all be refused before they reach anything.
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"query.scope" = "al"\n'
        '[[operations]]\ninclude-operation-id = "erase_scope"\n'
        'parameters = {"query.scope" = "al/x"}\n'
    )
    examples = os.environ.get("AFTERWORD_TEST_EXAMPLES")
    with serving(location) as (url, _):
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/v1/openapi.json"]
        command += ["--seed", "8", "--header", header, "--max-examples", examples or "5"]
        command += ["--checks", "not_a_server_error,response_schema_conformance"]
        command += ["--phases", "examples,coverage,fuzzing" if examples else "examples,fuzzing"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(done.stdout[-6000:])
    assert done.returncode == 0


@pytest.mark.parametrize("command", ["create", "link"])
def test_an_unset_scope_gives_no_access_to_the_root(command, memory, location):
    with pytest.raises(InvalidInputError, match="--scope /"):
        arguments = ["token", command, "--scope", "", "--db", location]
        CliRunner().invoke(commands, arguments, catch_exceptions=False)
    assert not access.listed(memory.scope())
