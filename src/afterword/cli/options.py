"""The options that commands share, and the database and scope that they name.

A command takes shared options as a group: a parameter whose type is a dataclass, such as `Place` or
`Output`, stands for that dataclass's fields. What a group opens is closed when the command ends.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option, Typer

from afterword import InvalidInputError, NotFoundError, StorageError, ThreadInfo
from afterword.base import paths

if TYPE_CHECKING:
    from afterword import Memory, Scope, Thread

Db = Annotated[
    str | None,
    Option(
        "--db",
        envvar="AFTERWORD_DB",
        metavar="PATH|URL",
        help="A SQLite file or a postgresql:// URL. By default, memory.db in your data folder.",
    ),
]
ScopePath = Annotated[
    str,
    Option(
        "--scope",
        envvar="AFTERWORD_SCOPE",
        metavar="LABELS",
        show_default=False,
        help="Whose memory, such as acme/al, each label percent-encoded. The root is /.",
    ),
]
_MODEL = Option(
    envvar="AFTERWORD_MODEL", metavar="NAME", help="A chat model, such as ollama:llama3.2."
)
Model = Annotated[str, _MODEL]
AnyModel = Annotated[str | None, _MODEL]
LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"],
    Option(
        envvar="AFTERWORD_LOG_LEVEL", case_sensitive=False, help="What to log to standard error."
    ),
]
MaskSecrets = Annotated[
    bool, Option("--mask-secrets", help="Mask keys, tokens and passwords before they are stored.")
]
Timezone = Annotated[
    str | None, Option(metavar="ZONE", help="Store the scope's time zone, such as Europe/Berlin.")
]
ThreadName = Annotated[str, Argument(help="The thread's name, from `afterword list threads`.")]
Metadata = Annotated[str | None, Option(metavar="JSON", help="An object to keep with it.")]
Budget = Annotated[int | None, Option(help="The most tokens that the result may take.")]
AsPrompt = Annotated[bool, Option("--prompt", help="Print the text for a model's prompt.")]
DryRun = Annotated[bool, Option("--dry-run", help="Change nothing, and show what would change.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask first.")]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Return a function for Typer, which has each group's fields in place of the group."""
    own = signature(function).parameters.values()
    groups: dict[str, Any] = {
        one.name: one.annotation for one in own if is_dataclass(one.annotation)
    }

    @wraps(function)
    def run(**given: Any) -> None:
        for name, kind in groups.items():
            given[name] = kind(**{one.name: given.pop(one.name) for one in fields(kind)})
        function(**given)

    shown = [one for one in own if one.name not in groups]
    shown += [one for kind in groups.values() for one in signature(kind).parameters.values()]
    vars(run)["__signature__"] = Signature(
        [one.replace(kind=Parameter.KEYWORD_ONLY) for one in shown]
    )
    return run


def subcommands(help: str, **functions: Callable[..., None]) -> Typer:
    app = Typer(help=help, no_args_is_help=True)
    for name, function in functions.items():
        app.command(name)(command(function))
    return app


@dataclass
class Database:
    context: Context
    db: Db = None

    def open_memory(self, **options: Any) -> "Memory":
        return self.context.with_resource(open_memory(self.db, **options))


@dataclass
class Place(Database):
    """A database, and a scope in it."""

    scope: ScopePath = ""

    @property
    def labels(self) -> paths.Labels:
        return paths.from_path(self.scope)

    def open(
        self,
        *,
        create: bool = False,
        encode: bool = False,
        timezone: str | None = None,
        model: str | None = None,
        mask_secrets: bool = False,
        may_be_root: bool = False,
    ) -> "Scope":
        """Open the scope. A command that adds to it passes `create`, which makes the database."""
        labels = self.labels
        mask_secrets = mask_secrets or ((create or encode) and _is_masked_project(labels))
        memory = self.open_memory(
            create=create, encode=encode, model=model, mask_secrets=mask_secrets
        )
        if create and not may_be_root:
            self.require_named_root(memory)
        return memory.scope(*labels, timezone=timezone)

    def require_named_root(self, memory: "Memory") -> None:
        """Refuse to write to the root by default if there are scopes below, which all read it."""
        if not self.scope and (others := [one for one in memory.scopes(limit=2) if one.labels]):
            raise InvalidInputError(
                f"Say whose memory this is, as in --scope {others[0].path}. "
                "To write to the root, which every scope reads, use --scope /."
            )

    def require_scope(self, what: str) -> None:
        """Refuse an empty scope, so that an unset shell variable cannot select the root."""
        if not self.scope:
            raise InvalidInputError(f"Name {what} with --scope. For everything, use --scope /.")


def location(db: str | None) -> str:
    from platformdirs import user_data_path

    return str(user_data_path("afterword", appauthor=False) / "memory.db") if db is None else db


def exists(db: str | None) -> bool:
    """Whether there is a database to open. One on a server is taken to be there."""
    return "://" in location(db) or Path(location(db)).expanduser().exists()


def open_memory(
    db: str | None,
    *,
    create: bool = False,
    encode: bool = False,
    model: str | None = None,
    mask_secrets: bool = False,
) -> "Memory":
    """Open the database. Without `encode` no encoder is loaded, so any database opens."""
    from afterword import Memory

    named = location(db)
    is_file = named and not re.search(r"://|^postgres|=", named)
    if is_file and not create and not exists(named):
        raise StorageError(f"There is no database at {named}. `import` or `remember` makes one.")
    encoder: Literal[False] | None = None if encode else False
    return Memory(named, encoder=encoder, model=model, worker=False, mask_secrets=mask_secrets)


def _is_masked_project(labels: paths.Labels) -> bool:
    """Whether a scope is a repository's, and the extra that coding agents need is installed."""
    from afterword.base import masking, projects

    if not labels or not masking.has_detector():
        return False
    return projects.is_label(labels[-1]) or labels[-1] == projects.label_of(".")


def thread_with_messages(scope: "Scope", name: str) -> "Thread":
    thread = scope.thread(name)
    if not thread.messages(last=1):
        raise NotFoundError(f"There is no thread {name!r} in {paths.describe(scope.labels)}.")
    return thread


def chosen_threads(scope: "Scope", name: str | None) -> list[ThreadInfo]:
    """List the thread that --thread names, or without a name all of them."""
    found = [one for one in scope.threads() if name in (None, one.name)]
    if name is not None and not found:
        raise NotFoundError(f"There is no thread {name!r} in {paths.describe(scope.labels)}.")
    return found


def json_option(text: str | None, option: str = "--metadata") -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"""{option} must be a JSON object, such as '{{"topic": "food"}}': {error}."""
        ) from None


def local_zone() -> str | None:
    """Return the name of this machine's time zone, if it has one."""
    import tzlocal

    try:
        return tzlocal.get_localzone_name()
    except (LookupError, ValueError):
        return None
