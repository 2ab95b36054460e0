"""The JSON API. Names are never part of a path, since they may hold any character.

Most routes are methods of the Python API, which `offer` reads their arguments and answers from.
The table of routes is at the end, after the functions for those that differ from any one method.
"""

import tempfile
from dataclasses import replace
from datetime import timedelta
from operator import attrgetter
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import AfterValidator, Field, TypeAdapter, conlist
from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

from afterword import (
    Episode,
    Episodes,
    Forgotten,
    Instructions,
    InstructionVersion,
    InvalidInputError,
    Lesson,
    Message,
    NotFoundError,
    Profile,
    Recalled,
    Scope,
    Thread,
)
from afterword.base import paths
from afterword.base.serialization import to_jsonable
from afterword.records import Role
from afterword.server import models
from afterword.server.models import (
    After,
    Author,
    Caller,
    Erasing,
    Ids,
    Limit,
    Name,
    Reading,
    Text,
    Writing,
)
from afterword.server.replies import (
    following,
    public_schema,
    reply,
)
from afterword.server.routing import offer
from afterword.server.routing import router as router


def get_scope(scope: Scope, caller: Caller) -> models.ScopeInfo:
    """Read a scope's settings, and count what it and its descendants hold."""
    counts = to_jsonable(scope.stats())
    # The size and the encoder describe the whole database, so a scope's reply omits them.
    del counts["bytes"], counts["encoder"]
    return models.ScopeInfo(scope.path, caller.level, str(scope.timezone), scope.learning(), counts)


def set_scope(
    scope: Scope,
    caller: Caller,
    timezone: Annotated[Name | None, Field(examples=["Europe/Berlin"])] = None,
    learning: dict[str, Any] | None = None,
) -> models.ScopeInfo:
    """Set a scope's time zone, or replace its own settings for learning."""
    caller.scope(scope.path, "write", timezone=timezone)
    if learning is not None:
        scope.set_learning(**learning)
    return get_scope(scope, caller)


@router.delete("/scope", response_model=public_schema(Forgotten))
def erase_scope(caller: Caller, scope: Annotated[str, Query(min_length=1)]) -> Response:
    """Remove a scope, its descendants and their tokens for good. Name the root as '/'."""
    return reply(caller.scope(scope, "erase").erase())


def list_scopes(scope: Scope, caller: Caller, after: After, limit: Limit) -> list[str]:
    """List the paths of a scope and its descendants, as far as they were written to."""
    last = None if after is None else paths.from_path(after)
    return [one.path or "/" for one in caller.scopes_within(scope.path, after=last, limit=limit)]


def _recalled(found: Recalled) -> models.Recalled:
    return models.Recalled(found.hits, found.pinned, found.dropped, str(found))


def _profile(found: Profile) -> models.Profile:
    return models.Profile(found, str(found))


def dismiss_entry(scope: Scope, id: str, by: Author) -> models.Profile:
    """Take an entry out of the profile, and return the rest. A fact is retired."""
    scope.dismiss(id, by=by)
    return _profile(scope.profile())


def list_messages(
    scope: Scope,
    thread: Name,
    after: After,
    limit: Limit,
    last: Annotated[int | None, Query(ge=0, le=1000)] = None,
) -> list[Message]:
    """List a thread's messages in order. `last` starts that many from the end, not at `after`."""
    most = limit if last is None else None
    return scope.thread(thread).messages(last=last, after=after, limit=most)


def add_messages(
    scope: Scope,
    thread: Name,
    messages: Annotated[
        list[dict[str, Any]],
        Field(
            max_length=1000,
            description="As for OpenAI or Anthropic. Add `id`, `name`, `at` or `metadata` at will.",
            examples=[[{"role": "user", "content": "My thermostat is offline."}]],
        ),
    ],
    private: Annotated[bool, Field(description="Withhold the whole thread from others.")] = False,
) -> list[Message]:
    """Add all of the messages or none. A message that is sent again with its id is ignored."""
    return scope.thread(thread, private=private).add(messages)


def withhold(scope: Scope, thread: Name, messages: list[str] | None = None) -> None:
    """Keep messages in their thread, and never bring them up in another."""
    if not scope.thread(thread).messages(last=1):
        raise NotFoundError(
            f"The thread {thread!r} has no messages. To begin one so, see `private`."
        )
    scope.thread(thread).withhold(messages)


def list_lessons(scope: Scope) -> list[Lesson]:
    """List what has overcome the errors of tools: here, or in all scopes that share here."""
    found = []
    for lesson in scope.lessons():
        # A scope that reads this one through `also` shares here, but is beyond the token's reach.
        within = (one for one in lesson.sources if paths.contains(scope.labels, one[0]))
        found.append(replace(lesson, sources=tuple(within)))
    return found


def list_instructions(scope: Scope, after: After, limit: Limit) -> list[models.Part]:
    """List the parts of the instructions, with the rules in force."""
    parts = map(scope.instructions, following(scope.instruction_names(), after, str)[:limit])
    # The version is read first, so that it is never newer than the rules beside it.
    return [models.Part(one.name, one.version, one.text, one.rules()) for one in parts]


def give_feedback(
    scope: Scope,
    by: Author,
    text: Text,
    name: Annotated[Name | None, Field(description="The part, if not those concerned.")] = None,
    thread: Name | None = None,
    review: bool | None = None,
    background: bool = False,
    verbatim: Annotated[bool, Field(description="Whether the text itself may be a rule.")] = True,
) -> list[InstructionVersion]:
    """Change the instructions to follow a piece of feedback."""
    options: dict[str, Any] = {"thread": thread, "review": review, "background": background}
    if name is not None:
        version = scope.instructions(name).learn(text, by=by, verbatim=verbatim, **options)
        return [version] if version else []
    if not verbatim:
        raise InvalidInputError("`verbatim` can be false only with the `name` of a part.")
    return scope.feedback(text, by=by, **options)


def retry_jobs(scope: Scope, id: Annotated[Name | None, Query()] = None) -> dict[str, int]:
    """Retry one job, or every job that has an error."""
    return {"retried": scope.retry_jobs(*filter(None, [id]))}


def forget(
    scope: Scope, ids: Ids, thread: Name | None = None, sources: bool = False, dry_run: bool = False
) -> Forgotten:
    """Remove memories for good, all or none, with their versions and what came from them."""
    return scope.forget(*ids, thread=thread, sources=sources, dry_run=dry_run)


@router.post("/prune", response_model=public_schema(Forgotten))
def prune(
    caller: Caller,
    days: Annotated[int, Query(ge=1, le=100_000)],
    scope: models.ScopePath = None,
    dry_run: bool = False,
) -> Response:
    """Remove the messages that are older than `days`, in the descendants too. Facts stay."""
    pruned = caller.scope(scope, "erase")
    if not (scope or pruned.labels):
        raise InvalidInputError("Name the scope to prune, or all of them as scope=/.")
    return reply(pruned.prune(timedelta(days=days), dry_run=dry_run))


_EXPORTS = {"jsonl": "application/jsonl", "markdown": "text/markdown"}


@router.get(
    "/export",
    response_class=StreamingResponse,
    responses={200: {"content": {one: {} for one in _EXPORTS.values()}}},
)
def export(scope: Reading, format: Literal["jsonl", "markdown"] = "jsonl") -> Response:
    """Export the scope and its descendants. `afterword import` restores the JSON Lines."""
    # The export goes to a file first, so that a slow client holds no transaction open.
    file = tempfile.TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115
    scope.export(file, format=format)
    file.seek(0)
    chunks = iter(lambda: file.read(2**16), "")
    closing = BackgroundTask(file.close)
    return StreamingResponse(chunks, media_type=_EXPORTS[format], background=closing)


_Learning = models.object_of(
    "LearningSettings",
    Scope.set_learning,
    roles=list[Role] | None,
    profile=Annotated[
        dict[str, Any] | Literal[False] | None,
        Field(description="A typed profile's JSON schema, or false for none."),
    ],
)
_NewFacts = conlist(models.object_of("NewFact", Scope.remember), max_length=1000)
_OBJECT = TypeAdapter(dict[str, Any])
_Filter = Annotated[
    str,
    Field(description="A filter on metadata, as JSON.", examples=['{"stars": {"$gte": 8}}']),
    AfterValidator(lambda text: _OBJECT.validate_json(text)),
]
_SomeMessages = Annotated[
    list[Name] | None,
    Field(alias="ids", max_length=1000, description="By default, all that is or will be in it."),
]
_name = attrgetter("name")

offer("GET /scope", Reading, get_scope)
offer("PATCH /scope", Writing, set_scope, types={"learning": _Learning | None})
offer("GET /scopes", Reading, list_scopes)
offer("GET /jobs", Reading, Scope.jobs, "list_jobs")
offer("POST /jobs/retry", Writing, retry_jobs)
offer("POST /forget", Erasing, forget)

offer(
    "POST /recall",
    Reading,
    Scope.recall,
    types={"limit": Annotated[int, Field(ge=0, le=200)], "thread": Name | Ids | None},
    shape=_recalled,
)
offer(
    "POST /context",
    Reading,
    Thread.context,
    "get_context",
    types={"return": models.Context},
    shape=lambda found: found if isinstance(found, dict) else {"messages": found},
)
offer("GET /profile", Reading, Scope.profile, "get_profile", shape=_profile)
offer("DELETE /profile/{id}", Writing, dismiss_entry)
offer("POST /profile/{id}/promote", Writing, Scope.promote, "promote_entry")

offer("GET /facts", Reading, Scope.facts, "list_facts", types={"metadata": _Filter | None})
offer("POST /facts", Writing, Scope.remember)
offer("POST /facts/remember-many", Writing, Scope.remember_many, types={"facts": _NewFacts})
offer(
    "POST /facts/retire-many",
    Writing,
    Scope.retire_many,
    types={"facts": Annotated[Ids, Field(alias="ids")]},
)
offer("GET /facts/{id}", Reading, Scope.fact, "get_fact")
offer("PATCH /facts/{id}", Writing, Scope.edit, "edit_fact")
offer(
    "GET /facts/{id}/history",
    Reading,
    Scope.history,
    "fact_history",
    cursor=lambda one: f"{one.id}.{one.version}",
)
offer("POST /facts/{id}/retire", Writing, Scope.retire, "retire_fact")
offer("POST /facts/{id}/approve", Writing, Scope.approve, "approve_fact")
offer("POST /facts/{id}/settle", Writing, Scope.settle, "settle_fact")
offer(
    "POST /facts/{id}/undo",
    Writing,
    Scope.undo,
    "undo_fact",
    types={"version": Annotated[int | None, Query()]},
)
offer("GET /refused", Reading, Scope.refused, "list_refused")
offer("GET /documents", Reading, Scope.documents, "list_documents", cursor=attrgetter("file"))
offer("DELETE /documents", Erasing, Scope.delete_document)

offer("GET /threads", Reading, Scope.threads, "list_threads", cursor=_name)
offer("DELETE /threads", Erasing, Thread.delete, "delete_thread")
offer("GET /messages", Reading, list_messages)
offer("POST /messages", Writing, add_messages)
offer("GET /message", Reading, Thread.message, "get_message")
offer(
    "GET /withheld",
    Reading,
    Scope.withheld,
    "list_withheld",
    cursor=lambda one: paths.to_path((one.thread, one.id)),
)
offer("POST /withhold", Writing, withhold, types={"messages": _SomeMessages})
offer("POST /release", Writing, Thread.release, types={"messages": _SomeMessages})
offer("POST /learn", Writing, Thread.learn)
offer("POST /report", Writing, Thread.report, types={"return": None})
offer("GET /lessons", Reading, list_lessons)

offer("GET /episode-sets", Reading, Scope.episode_names, "list_episode_sets")
offer("GET /episodes", Reading, Episodes.all, "list_episodes")
offer("POST /episodes", Writing, Episodes.add, "add_episode")
offer(
    "POST /episodes/similar",
    Reading,
    Episodes.similar,
    "similar_episodes",
    types={"limit": Annotated[int, Query(ge=1, le=50)], "return": list[Episode]},
)
offer("POST /episodes/predict", Reading, Episodes.predict)
_in_query = {"name": Annotated[Name, Query()]}
offer("POST /episodes/{id}/retire", Writing, Episodes.retire, "retire_episode", types=_in_query)
offer("POST /episodes/{id}/restore", Writing, Episodes.restore, "restore_episode", types=_in_query)

offer("GET /instructions", Reading, list_instructions, cursor=_name)
offer("PUT /instructions", Writing, Instructions.set, "set_instructions", types={"text": str})
offer("GET /instructions/history", Reading, Instructions.history, "instruction_history")
offer("POST /instructions/rollback", Writing, Instructions.rollback, "roll_back_instructions")
offer("POST /instructions/approve", Writing, Instructions.approve, "approve_instructions")
offer("POST /instructions/reject", Writing, Instructions.reject, "reject_instructions")
offer("POST /instructions/lock", Writing, Instructions.lock, "lock_rule")
offer("POST /instructions/unlock", Writing, Instructions.unlock, "unlock_rule")
offer("POST /feedback", Writing, give_feedback)
