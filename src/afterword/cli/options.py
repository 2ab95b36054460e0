"""Defines the options that commands share, and opens the database and scope that they name."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from afterword import InvalidInputError, StorageError
from afterword.base import paths

if TYPE_CHECKING:
    from afterword import Memory, Scope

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
        help="Such as acme/al, each label percent-encoded. The root is /.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Model = Annotated[
    str,
    Option(envvar="AFTERWORD_MODEL", metavar="NAME", help="A chat model, such as ollama:llama3.2."),
]
AnyModel = Annotated[
    str | None,
    Option(envvar="AFTERWORD_MODEL", metavar="NAME", help="A chat model, such as ollama:llama3.2."),
]
LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"],
    Option(
        envvar="AFTERWORD_LOG_LEVEL", case_sensitive=False, help="What to log to standard error."
    ),
]
MaskSecrets = Annotated[
    bool, Option("--mask-secrets", help="Store [secret] in place of keys, tokens and passwords.")
]
Timezone = Annotated[
    str | None, Option(metavar="ZONE", help="Store the scope's time zone, such as Europe/Berlin.")
]


def location(db: str | None) -> str:
    from platformdirs import user_data_path

    return str(user_data_path("afterword", appauthor=False) / "memory.db") if db is None else db


@contextmanager
def open_memory(
    db: str | None,
    *,
    create: bool = False,
    encode: bool = False,
    model: str | None = None,
    worker: bool = False,
    mask_secrets: bool = False,
) -> Iterator["Memory"]:
    """Open the database. Without `encode` no encoder is loaded, so any database opens."""
    from afterword import Memory

    named = location(db)
    is_file = named and not re.search(r"://|^postgres|=", named)
    if is_file and not create and not Path(named).expanduser().exists():
        raise StorageError(f"There is no database at {named}. `import` or `remember` makes one.")
    with Memory(
        named,
        encoder=None if encode else False,
        model=model,
        worker=worker,
        mask_secrets=mask_secrets,
    ) as memory:
        yield memory


@contextmanager
def open_scope(
    db: str | None,
    scope: str,
    *,
    create: bool = False,
    encode: bool = False,
    timezone: str | None = None,
    model: str | None = None,
    mask_secrets: bool = False,
) -> Iterator["Scope"]:
    labels = paths.from_path(scope)
    mask_secrets = mask_secrets or ((create or encode) and is_masked_project(labels))
    with open_memory(
        db, create=create, encode=encode, model=model, mask_secrets=mask_secrets
    ) as memory:
        if create:
            require_named_root(memory, scope)
        yield memory.scope(*labels, timezone=timezone)


def require_named_root(memory: "Memory", scope: str) -> None:
    """Refuse to write to the root by default where it has scopes below it, which all read it."""
    if not scope and (others := [one for one in memory.scopes(limit=2) if one.labels]):
        raise InvalidInputError(
            f"Say whose memory this is, as in --scope {others[0].path}. "
            "To write to the root, which every scope reads, use --scope /."
        )


def is_masked_project(labels: tuple[str, ...]) -> bool:
    """Whether a scope is a repository's, and the extra that coding agents need is installed."""
    from afterword.base import masking, projects

    if not labels or not masking.has_detector():
        return False
    return projects.is_label(labels[-1]) or labels[-1] == projects.label_of(".")


def named_scope(scope: str, what: str) -> str:
    """Refuse an empty scope, so that an unset shell variable cannot select the root."""
    if not scope:
        raise InvalidInputError(f"Name {what} with --scope. For everything, use --scope /.")
    return scope


def json_option(text: str | None, option: str) -> Any:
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
