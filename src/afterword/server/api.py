"""The JSON API. Names are never part of a path, since they may hold any character."""

import tempfile
from datetime import timedelta
from operator import attrgetter
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Security
from fastapi.security import HTTPBearer
from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

from afterword import (
    Episode,
    Fact,
    FactVersion,
    Forgotten,
    InstructionVersion,
    Job,
    Message,
    Prediction,
    RefusedFact,
    Scope,
    Source,
    ThreadInfo,
)
from afterword.base import paths
from afterword.base.serialization import to_jsonable
from afterword.server import models
from afterword.server.models import (
    After,
    Caller,
    Erasing,
    IfVersion,
    Limit,
    Name,
    Reading,
    ScopePath,
    Time,
    Writing,
)
from afterword.server.replies import (
    RefusedError,
    page,
    page_of_all,
    paged_schema,
    public_schema,
    reply,
)


async def _no_unknown_parameters(request: Request) -> None:
    """Refuse query parameters that the route does not have.

    A mistyped `scope` would otherwise select the token's own scope, which others inherit from.
    """
    if not request.scope["query_string"]:
        return
    operation = request.app.openapi()["paths"][request.scope["route"].path][request.method.lower()]
    known = [one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"]
    for name in request.query_params:
        if name not in known:
            cause = f"query.{name}: unknown. This route takes {', '.join(known)}."
            raise RefusedError(422, "invalid", cause)


router = APIRouter(
    prefix="/v1",
    # The guard has already checked the token. HTTPBearer only declares it in the OpenAPI document.
    dependencies=[Security(HTTPBearer(auto_error=False)), Depends(_no_unknown_parameters)],
    responses={status: {"model": models.Refusal} for status in ("4XX", "5XX")},
    generate_unique_id_function=lambda route: route.name,
)
_id = attrgetter("id")


def _by(caller: Caller) -> str:
    return f"token:{caller.token.name or caller.token.id}"[:200] if caller.token else "user"


def _arguments(body: models.Body, *left_out: str) -> dict[str, Any]:
    given = {name: value for name, value in body.given().items() if name not in left_out}
    if isinstance(given.get("sources"), list):
        given["sources"] = [Source(**one) for one in given["sources"]]
    return given


def _info(caller: Caller, scope: Scope) -> Response:
    # The size and the encoder describe the whole database, so a scope's reply omits them.
    counts = {
        name: one
        for name, one in to_jsonable(scope.stats()).items()
        if name not in ("bytes", "encoder")
    }
    settings = {"timezone": str(scope.timezone), "learning": scope.learning()}
    return reply({"scope": scope.path, "access": caller.level, **settings, "counts": counts})


@router.get("/scope", response_model=models.ScopeInfo)
def get_scope(caller: Caller, scope: Reading) -> Response:
    return _info(caller, scope)


@router.patch("/scope", response_model=models.ScopeInfo)
def set_scope(caller: Caller, scope: Writing, body: models.Settings) -> Response:
    caller.scope(scope.path, "write", timezone=body.timezone)
    if body.learning is not None:
        scope.set_learning(**body.learning.given())
    return _info(caller, scope)


@router.delete("/scope", response_model=public_schema(Forgotten))
def erase_scope(caller: Caller, scope: Annotated[str, Query(min_length=1)]) -> Response:
    """Remove a scope, its descendants and their tokens for good. Name the root as '/'."""
    return reply(caller.scope(scope, "erase").erase())


@router.get("/scopes", response_model=paged_schema(str))
def list_scopes(
    caller: Caller, scope: ScopePath = None, after: After = None, limit: Limit = 100
) -> Response:
    last = None if after is None else paths.from_path(after)
    found = caller.scopes_within(scope, after=last, limit=limit + 1)
    return reply(page([one.path or "/" for one in found], limit, str))


@router.post("/recall", response_model=models.Recalled)
def recall(scope: Reading, body: models.Question) -> Response:
    found = scope.recall(**body.given())
    return reply(
        {
            "hits": list(found),
            "pinned": found.pinned,
            "dropped": found.dropped,
            "prompt": str(found),
        }
    )


@router.get("/profile", response_model=models.Profile)
def get_profile(
    scope: Reading, budget: Annotated[int | None, Query(ge=0, le=1_000_000)] = None
) -> Response:
    """What is known about the user, the core first."""
    found = scope.profile(budget=budget)
    return reply({"entries": list(found), "prompt": str(found)})


@router.delete("/profile/{id}", response_model=models.Profile)
def dismiss_entry(caller: Caller, scope: Writing, id: str) -> Response:
    """Take an entry out of the profile, and return the rest. A fact is retired."""
    scope.dismiss(id, by=_by(caller))
    return get_profile(scope)


@router.post("/profile/{id}/promote", response_model=public_schema(Fact))
def promote_entry(
    caller: Caller, scope: Writing, id: str, body: models.Wording | None = None
) -> Response:
    """Turn a statement into a fact."""
    return reply(scope.promote(id, body.text if body else None, by=_by(caller)))


@router.get("/facts", response_model=paged_schema(Fact))
def list_facts(
    scope: Reading,
    at: Time | None = None,
    all: bool = False,
    key: Name | None = None,
    after: After = None,
    limit: Limit = 100,
) -> Response:
    found = scope.facts(at=at, all=all, key=key, after=after, limit=limit + 1)
    return reply(page(found, limit, _id))


@router.post("/facts", response_model=public_schema(Fact))
def remember(caller: Caller, scope: Writing, body: models.NewFact) -> Response:
    return reply(scope.remember(**_arguments(body), by=_by(caller)))


@router.get("/facts/{id}", response_model=public_schema(Fact))
def get_fact(scope: Reading, id: str) -> Response:
    return reply(scope.fact(id))


@router.patch("/facts/{id}", response_model=public_schema(Fact))
def edit_fact(
    caller: Caller, scope: Writing, id: str, body: models.FactEdit, if_version: IfVersion = None
) -> Response:
    return reply(scope.edit(id, **body.given(), by=_by(caller), if_version=if_version))


@router.get("/facts/{id}/history", response_model=paged_schema(FactVersion))
def fact_history(scope: Reading, id: str, after: After = None, limit: Limit = 100) -> Response:
    return reply(
        page_of_all(scope.history(id), after, limit, lambda one: f"{one.id}.{one.version}")
    )


@router.post("/facts/{id}/retire", response_model=public_schema(Fact))
def retire_fact(caller: Caller, scope: Writing, id: str, if_version: IfVersion = None) -> Response:
    return reply(scope.retire(id, by=_by(caller), if_version=if_version))


@router.post("/facts/{id}/approve", response_model=public_schema(Fact))
def approve_fact(caller: Caller, scope: Writing, id: str, if_version: IfVersion = None) -> Response:
    return reply(scope.approve(id, by=_by(caller), if_version=if_version))


@router.post("/facts/{id}/settle", response_model=public_schema(Fact))
def settle_fact(
    caller: Caller, scope: Writing, id: str, body: models.Settlement, if_version: IfVersion = None
) -> Response:
    """Decide whether a fact that is perhaps outdated has been replaced."""
    return reply(scope.settle(id, replace=body.replace, by=_by(caller), if_version=if_version))


@router.post("/facts/{id}/undo", response_model=public_schema(Fact))
def undo_fact(
    caller: Caller,
    scope: Writing,
    id: str,
    version: int | None = None,
    if_version: IfVersion = None,
) -> Response:
    return reply(scope.undo(id, version, by=_by(caller), if_version=if_version))


@router.get("/threads", response_model=paged_schema(ThreadInfo))
def list_threads(scope: Reading, after: After = None, limit: Limit = 100) -> Response:
    return reply(page(scope.threads(after=after, limit=limit + 1), limit, attrgetter("name")))


@router.delete("/threads", response_model=public_schema(Forgotten))
def delete_thread(scope: Erasing, thread: Name) -> Response:
    return reply(scope.thread(thread).delete())


@router.get("/messages", response_model=paged_schema(Message))
def list_messages(
    scope: Reading, thread: Name, after: After = None, limit: Limit = 100
) -> Response:
    return reply(page(scope.thread(thread).messages(after=after, limit=limit + 1), limit, _id))


@router.post("/messages", response_model=paged_schema(Message))
def add_messages(scope: Writing, body: models.NewMessages) -> Response:
    """Add all of the messages or none. A message that is sent again with its id is ignored."""
    thread = scope.thread(body.thread, private=body.private)
    return reply({"items": thread.add(body.messages), "next": None})


@router.post("/withhold", status_code=204)
def withhold(scope: Writing, body: models.SomeMessages) -> None:
    """Keep messages in their thread, and never bring them up in another."""
    scope.thread(body.thread).withhold(body.ids)


@router.post("/release", status_code=204)
def release(scope: Writing, body: models.SomeMessages) -> None:
    """Let withheld messages be brought up again."""
    scope.thread(body.thread).release(body.ids)


@router.post("/report", status_code=204)
def report(scope: Writing, body: models.Report) -> None:
    """Say how a thread's latest run turned out."""
    scope.thread(body.thread).report(body.worked, body.feedback)


@router.post("/context", response_model=models.Context)
def get_context(scope: Reading, body: models.ContextRequest) -> Response:
    context = scope.thread(body.thread).context(**_arguments(body, "thread"))
    return reply(context if isinstance(context, dict) else {"messages": context})


@router.post("/learn", response_model=paged_schema(FactVersion))
def learn(scope: Writing, body: models.InThread) -> Response:
    """Learn facts from a thread now, with the server's model."""
    return reply({"items": scope.thread(body.thread).learn(), "next": None})


@router.get("/refused", response_model=paged_schema(RefusedFact))
def list_refused(scope: Reading, after: After = None, limit: Limit = 100) -> Response:
    """List what a model proposed and learning refused, newest first."""
    return reply(page_of_all(scope.refused(), after, limit, _id))


@router.get("/episode-sets", response_model=paged_schema(str))
def list_episode_sets(scope: Reading, after: After = None, limit: Limit = 100) -> Response:
    return reply(page_of_all(scope.episode_names(), after, limit, str))


@router.get("/episodes", response_model=paged_schema(Episode))
def list_episodes(scope: Reading, name: Name, after: After = None, limit: Limit = 100) -> Response:
    return reply(page_of_all(scope.episodes(name).all(), after, limit, _id))


@router.post("/episodes", response_model=public_schema(Episode))
def add_episode(scope: Writing, body: models.NewEpisode) -> Response:
    return reply(scope.episodes(body.name).add(**_arguments(body, "name")))


@router.post("/episodes/similar", response_model=paged_schema(Episode))
def similar_episodes(
    scope: Reading, body: models.EpisodeQuery, limit: Annotated[int, Query(ge=1, le=50)] = 3
) -> Response:
    return reply(
        {"items": scope.episodes(body.name).similar(body.input, limit=limit), "next": None}
    )


@router.post("/episodes/predict", response_model=public_schema(Prediction))
def predict(scope: Reading, body: models.EpisodeQuery) -> Response:
    return reply(scope.episodes(body.name).predict(body.input))


@router.post("/episodes/{id}/retire", status_code=204)
def retire_episode(scope: Writing, id: str, name: Name) -> None:
    scope.episodes(name).retire(id)


@router.post("/episodes/{id}/restore", status_code=204)
def restore_episode(scope: Writing, id: str, name: Name) -> None:
    scope.episodes(name).restore(id)


@router.get("/instructions", response_model=paged_schema(models.Part))
def list_instructions(scope: Reading, after: After = None, limit: Limit = 100) -> Response:
    found = page_of_all(scope.instruction_names(), after, limit, str)
    parts = map(scope.instructions, found["items"])
    return reply(
        {
            **found,
            "items": [
                # The version is read first, so that it is never newer than the rules beside it.
                {"name": one.name, "version": one.version, "text": one.text, "rules": one.rules()}
                for one in parts
            ],
        }
    )


@router.put("/instructions", response_model=public_schema(InstructionVersion))
def set_instructions(
    caller: Caller, scope: Writing, body: models.PartText, if_version: IfVersion = None
) -> Response:
    return reply(
        scope.instructions(body.name).set(body.text, by=_by(caller), if_version=if_version)
    )


@router.get("/instructions/history", response_model=paged_schema(InstructionVersion))
def instruction_history(
    scope: Reading, name: Name, after: After = None, limit: Limit = 100
) -> Response:
    return reply(page_of_all(scope.instructions(name).history(), after, limit, _id))


@router.post("/instructions/rollback", response_model=public_schema(InstructionVersion))
def roll_back_instructions(
    caller: Caller, scope: Writing, body: models.PartVersion, if_version: IfVersion = None
) -> Response:
    return reply(
        scope.instructions(body.name).rollback(body.version, by=_by(caller), if_version=if_version)
    )


@router.post("/instructions/approve", response_model=public_schema(InstructionVersion))
def approve_instructions(
    caller: Caller, scope: Writing, body: models.PartVersion, if_version: IfVersion = None
) -> Response:
    return reply(
        scope.instructions(body.name).approve(body.version, by=_by(caller), if_version=if_version)
    )


@router.post("/instructions/reject", response_model=public_schema(InstructionVersion))
def reject_instructions(scope: Writing, body: models.PartVersion) -> Response:
    return reply(scope.instructions(body.name).reject(body.version))


@router.post("/instructions/lock", response_model=public_schema(InstructionVersion))
def lock_rule(
    caller: Caller, scope: Writing, body: models.PartText, if_version: IfVersion = None
) -> Response:
    return reply(
        scope.instructions(body.name).lock(body.text, by=_by(caller), if_version=if_version)
    )


@router.post("/instructions/unlock", response_model=public_schema(InstructionVersion))
def unlock_rule(
    caller: Caller, scope: Writing, body: models.PartText, if_version: IfVersion = None
) -> Response:
    return reply(
        scope.instructions(body.name).unlock(body.text, by=_by(caller), if_version=if_version)
    )


@router.post("/feedback", response_model=paged_schema(InstructionVersion))
def give_feedback(caller: Caller, scope: Writing, body: models.Feedback) -> Response:
    options = {**_arguments(body, "text", "name"), "by": _by(caller)}
    if body.name is None:
        return reply({"items": scope.feedback(body.text, **options), "next": None})
    version = scope.instructions(body.name).learn(body.text, **options)
    return reply({"items": [version] if version else [], "next": None})


@router.get("/jobs", response_model=paged_schema(Job))
def list_jobs(scope: Reading, after: After = None, limit: Limit = 100) -> Response:
    return reply(page_of_all(scope.jobs(), after, limit, _id))


@router.post("/jobs/retry", response_model=dict[str, int])
def retry_jobs(scope: Writing, id: Name | None = None) -> Response:
    """Retry one job, or every job that has an error."""
    return reply({"retried": scope.retry_jobs(*filter(None, [id]))})


@router.post("/forget", response_model=public_schema(Forgotten))
def forget(scope: Erasing, body: models.Forgetting) -> Response:
    return reply(scope.forget(*body.ids, **_arguments(body, "ids")))


@router.post("/prune", response_model=public_schema(Forgotten))
def prune(
    scope: Erasing, days: Annotated[int, Query(ge=1, le=100_000)], dry_run: bool = False
) -> Response:
    return reply(scope.prune(timedelta(days=days), dry_run=dry_run))


@router.get(
    "/export",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/jsonl": {}}}},
)
def export(scope: Reading) -> Response:
    """Export the scope and its descendants, in the format that `afterword import` restores."""
    # The export goes to a file first, so that a slow client holds no transaction open.
    file = tempfile.TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115
    scope.export(file)
    file.seek(0)
    chunks = iter(lambda: file.read(2**16), "")
    return StreamingResponse(
        chunks, media_type="application/jsonl", background=BackgroundTask(file.close)
    )
