"""HTTP and the command line offer each public method and argument, or say why they do not."""

import inspect
from fnmatch import fnmatchcase

import pytest
import typer

from afterword import Episodes, Instructions, Memory, Scope, Thread
from afterword.cli import app
from afterword.server.app import create_app

# Each method's route and command, or None where a reason below applies.
OFFERS = {
    "Memory.backup": (None, "backup"),
    "Memory.close": (None, None),
    "Memory.copy_to": (None, "copy"),
    "Memory.doctor": (None, "doctor"),
    "Memory.reindex": (None, "reindex"),
    "Memory.scope": ("PATCH /scope", "remember"),
    "Memory.scopes": ("GET /scopes", "list"),
    "Memory.scrub": (None, "scrub"),
    "Memory.work": (None, "worker"),
    "Scope.approve": ("POST /facts/{id}/approve", "approve"),
    "Scope.delete_document": ("DELETE /documents", "forget"),
    "Scope.dismiss": ("DELETE /profile/{id}", "dismiss"),
    "Scope.documents": ("GET /documents", "list"),
    "Scope.edit": ("PATCH /facts/{id}", "edit"),
    "Scope.episode_names": ("GET /episode-sets", "list"),
    "Scope.episodes": ("GET /episodes", "episodes list"),
    "Scope.erase": ("DELETE /scope", "erase"),
    "Scope.export": ("GET /export", "export"),
    "Scope.fact": ("GET /facts/{id}", "history"),
    "Scope.facts": ("GET /facts", "list"),
    "Scope.feedback": ("POST /feedback", "feedback"),
    "Scope.forget": ("POST /forget", "forget"),
    "Scope.history": ("GET /facts/{id}/history", "history"),
    "Scope.import_file": (None, "import"),
    "Scope.instruction_names": ("GET /instructions", "list"),
    "Scope.instructions": ("PUT /instructions", "instructions show"),
    "Scope.jobs": ("GET /jobs", "jobs"),
    "Scope.learning": ("GET /scope", "learning"),
    "Scope.lessons": ("GET /lessons", "list"),
    "Scope.profile": ("GET /profile", "profile"),
    "Scope.promote": ("POST /profile/{id}/promote", "promote"),
    "Scope.prune": ("POST /prune", "prune"),
    "Scope.recall": ("POST /recall", "recall"),
    "Scope.refused": ("GET /refused", "refused"),
    "Scope.remember": ("POST /facts", "remember"),
    "Scope.remember_many": ("POST /facts/remember-many", None),
    "Scope.retire": ("POST /facts/{id}/retire", "retire"),
    "Scope.retire_many": ("POST /facts/retire-many", None),
    "Scope.retry_jobs": ("POST /jobs/retry", "jobs"),
    "Scope.set_learning": ("PATCH /scope", "learning"),
    "Scope.settle": ("POST /facts/{id}/settle", "settle"),
    "Scope.stats": ("GET /scope", "stats"),
    "Scope.thread": ("POST /messages", "context"),
    "Scope.threads": ("GET /threads", "list"),
    "Scope.undo": ("POST /facts/{id}/undo", "undo"),
    "Scope.withheld": ("GET /withheld", "withheld"),
    "Thread.add": ("POST /messages", None),
    "Thread.context": ("POST /context", "context"),
    "Thread.delete": ("DELETE /threads", "forget"),
    "Thread.learn": ("POST /learn", "learn"),
    "Thread.message": ("GET /message", None),
    "Thread.messages": ("GET /messages", "list"),
    "Thread.release": ("POST /release", "release"),
    "Thread.report": ("POST /report", "report"),
    "Thread.withhold": ("POST /withhold", "withhold"),
    "Episodes.add": ("POST /episodes", "episodes add"),
    "Episodes.all": ("GET /episodes", "episodes list"),
    "Episodes.predict": ("POST /episodes/predict", "episodes predict"),
    "Episodes.restore": ("POST /episodes/{id}/restore", "episodes restore"),
    "Episodes.retire": ("POST /episodes/{id}/retire", "episodes retire"),
    "Episodes.similar": ("POST /episodes/similar", "episodes similar"),
    "Instructions.approve": ("POST /instructions/approve", "instructions approve"),
    "Instructions.history": ("GET /instructions/history", "instructions history"),
    "Instructions.learn": ("POST /feedback", "feedback"),
    "Instructions.lock": ("POST /instructions/lock", "instructions lock"),
    "Instructions.reject": ("POST /instructions/reject", "instructions reject"),
    "Instructions.rollback": ("POST /instructions/rollback", "instructions rollback"),
    "Instructions.rules": ("GET /instructions", "instructions show"),
    "Instructions.set": ("PUT /instructions", "instructions set"),
    "Instructions.unlock": ("POST /instructions/unlock", "instructions unlock"),
}

# The keys below are patterns for "Class.method" or "Class.method(argument)".
RENAMED = {
    "*(labels)": "scope",
    "*(fact)": "id",
    "*(entry)": "id",
    "*(episode)": "id",
    "*(memories)": "ids",
    "*(older_than)": "days",
    "Scope.thread(name)": "thread",
    "Thread.release(messages)": "ids",
    "Thread.withhold(messages)": "ids",
    "Instructions.learn(feedback)": "text",
}
RENAMED_FOR_HTTP = {
    "*(rule)": "text",
    "Scope.retire_many(facts)": "ids",
    "Scope.retry_jobs(ids)": "id",
}
RENAMED_FOR_COMMANDS = {
    "*(pinned)": "pin",
    "*(roles)": "role",
    "Memory.copy_to(database)": "target",
    "Memory.doctor(repair)": "dry_run",
    "Episodes.add(output)": "result",
}
LEFT_OUT = {
    "*(progress)": "It is a Python function.",
    "Memory.close": "The process opens and closes the database.",
    "Memory.scope(also)": "A program decides what its scopes read, and a token reaches no further.",
    "Scope.fenced": "It guards a block of Python.",
    "Scope.profile_as": "It takes a Pydantic class. The fields are facts, which can be listed.",
    "Scope.values": "They are a program's own state, such as the email assistant's cases.",
}
LEFT_OUT_OF_HTTP = {
    "*(by)": "The author is the token.",
    **dict.fromkeys(
        ("Memory.backup", "Memory.copy_to", "Memory.doctor", "Memory.reindex", "Memory.scrub"),
        "It concerns the whole database, and a token is for a scope.",
    ),
    "Memory.work": "The server runs the jobs itself.",
    "Scope.export(file)": "The export is the response.",
    "Scope.import_file": "It reads the server's files, and an import may outgrow any request.",
}
LEFT_OUT_OF_COMMANDS = {
    "*(by)": "The author is whoever is at the terminal.",
    "*(if_version)": "It is for programs that read and then write.",
    **dict.fromkeys(
        ("*(after)", "*.scopes(limit)", "*.facts(limit)", "*.threads(limit)", "*.messages(l*)"),
        "A list is printed whole, for `head` and `tail` to cut.",
    ),
    "Memory.work(*)": "A worker serves the whole database until nothing is left.",
    "Scope.remember(sources)": "A fact that is typed comes from no message.",
    "Scope.remember_many": "`import` takes many facts.",
    "Scope.retire_many": "`retire` can be run for each.",
    "Scope.thread(private)": "`withhold` makes a thread private.",
    "Thread.add": "`import -` takes messages.",
    "Thread.message": "`list --thread` shows the messages.",
    "Episodes.add(sources)": "A case that is typed comes from no message.",
    "Instructions.learn(verbatim)": "It is for text that a program wrote.",
}


def routes():
    """Each route, with the names in its path, its query and its body."""
    document = create_app(None).openapi()

    def fields(schema):
        for choice in schema.get("anyOf", [schema]):
            if "$ref" in choice:
                named = document["components"]["schemas"][choice["$ref"].split("/")[-1]]
                for name, inner in named["properties"].items():
                    yield from (name, *fields(inner))

    found = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            names = {one["name"] for one in operation.get("parameters", ())}
            if body := operation.get("requestBody"):
                names.update(fields(body["content"]["application/json"]["schema"]))
            found[f"{method.upper()} {path.removeprefix('/v1')}"] = names
    return found


def commands():
    """Each command, with the names of its options and arguments."""
    found = dict(typer.main.get_command(app).commands)
    for group in [name for name, one in found.items() if hasattr(one, "commands")]:
        found |= {f"{group} {name}": one for name, one in found.pop(group).commands.items()}
    return {name: {one.name for one in command.params} for name, command in found.items()}


def not_offered(column, offered, renamed):
    for cls in (Memory, Scope, Thread, Episodes, Instructions):
        for name, function in inspect.getmembers(cls, inspect.isfunction):
            method = f"{cls.__name__}.{name}"
            if name.startswith("_"):
                continue
            if (offer := OFFERS.get(method, (None, None))[column]) is None:
                yield method
                continue
            names = offered[offer]
            for argument in list(inspect.signature(function).parameters)[1:]:
                full = f"{method}({argument})"
                known_as = (new for old, new in renamed.items() if fnmatchcase(full, old))
                if next(known_as, argument) not in names:
                    yield full


@pytest.mark.parametrize(
    ("column", "offered", "renamed", "reasons"),
    [
        pytest.param(0, routes, RENAMED_FOR_HTTP, LEFT_OUT_OF_HTTP, id="http"),
        pytest.param(1, commands, RENAMED_FOR_COMMANDS, LEFT_OUT_OF_COMMANDS, id="commands"),
    ],
)
def test_each_method_and_argument_is_offered_or_left_out_for_a_reason(
    column, offered, renamed, reasons
):
    missing, reasons = list(not_offered(column, offered(), RENAMED | renamed)), LEFT_OUT | reasons
    unexplained = [one for one in missing if not any(fnmatchcase(one, key) for key in reasons)]
    outdated = [key for key in reasons if not any(fnmatchcase(one, key) for one in missing)]
    assert (unexplained, outdated) == ([], [])
