"""Commands that serve the memory, and manage the tokens for its clients."""

import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from afterword import MissingExtraError, StorageError
from afterword.base import paths
from afterword.base.serialization import to_jsonable
from afterword.cli import output
from afterword.cli.coding import project_label
from afterword.cli.options import (
    AnyModel,
    Db,
    LogLevel,
    MaskSecrets,
    Place,
    Timezone,
    location,
    open_memory,
    subcommands,
)
from afterword.cli.output import Output

if TYPE_CHECKING:
    from afterword import Memory, Scope

_DEFAULT_PORT = 7438
AccessLevel = Annotated[
    str,
    Option("--access", metavar="read|write|erase", help="Its rights. Each includes those before."),
]


def _require_extra() -> None:
    if not all(map(find_spec, ("mcp", "fastapi", "uvicorn", "jinja2"))):
        raise MissingExtraError.of("server", "Serving")


@contextmanager
def _serving(
    db: str | None,
    model: str | None,
    mask_secrets: bool = False,
    only: tuple[str, ...] | None = None,
) -> Iterator["Memory"]:
    from afterword.api import administration

    _require_extra()
    log = logging.getLogger("afterword")
    log.handlers, log.propagate = [output.Notices()], False
    with open_memory(
        db, create=True, encode=True, model=model, mask_secrets=mask_secrets
    ) as memory:
        # Feedback may be waiting, and it needs no model.
        administration.start_worker(memory, only)
        yield memory


def mcp(
    place: Place,
    read_only: Annotated[bool, Option("--read-only", help="Refuse the tools that write.")] = False,
    project: Annotated[
        str | None,
        Option(metavar="FOLDER", help="Serve this repository's scope below --scope, with masking."),
    ] = None,
    mask_secrets: MaskSecrets = False,
    model: AnyModel = None,
    timezone: Timezone = None,
) -> None:
    """Serve one scope to an MCP client, over standard input and output."""
    label = None if project is None else project_label(project)
    # The client gave this process a model and a key for this scope's chats, and for no others.
    own = place.labels if label is None else (*place.labels, label)
    with _serving(place.db, model, mask_secrets or label is not None, own) as memory:
        from afterword.api.access import Access
        from afterword.server.mcp_server import MemoryServer

        if not (read_only or label):
            place.require_named_root(memory)
        labels = memory.scope(*place.labels, timezone=timezone).labels
        MemoryServer(Access(memory, labels, "read" if read_only else "write"), label).run()


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 picks one.")] = _DEFAULT_PORT,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another host name that clients may use.")
    ] = None,
    model: AnyModel = None,
    mask_secrets: MaskSecrets = False,
    log_level: LogLevel = "info",
    processes: Annotated[
        int | None, Option(min=1, max=256, help="How many serve. On Linux, by default one a core.")
    ] = None,
    db: Db = None,
) -> None:
    """Serve MCP, the JSON API and the inspector over HTTP, and run background jobs."""
    # The server catches SIGTERM, finishes its requests, and then raises the signal again.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    _require_extra()
    from afterword.server import processes as serving

    @contextmanager
    def opened() -> Iterator["Memory"]:
        with _serving(db, model, mask_secrets) as memory:
            output.show_log(log_level)
            yield memory

    count = serving.count_for(location(db), processes)
    serving.serve(opened, host, port, allow_host or (), _announce, count)


def _announce(memory: "Memory", url: str) -> None:
    from afterword.api import access, administration

    for concern in administration.concerns(memory).values():
        logging.getLogger("afterword").warning("%s", concern)
    try:
        administration.note_server(memory, url)
    except StorageError as error:  # A database that is only read can still be served.
        output.notice(f"Warning: `token link` will need --url. {error}")
    output.say(f"Serving {url}, with MCP at /mcp and the API under /v1.")
    root = memory.scope()
    if not any(not one.scope for one in access.listed(root, links=False)):
        if _prints_to_journal():
            output.say("To sign in as the owner, run: afterword token link --scope /")
        else:
            output.say(f"Sign in as the owner, once: {_link(root, 'erase', url)}")
    sys.stdout.flush()


def _prints_to_journal() -> bool:
    """Whether standard output goes to systemd's journal, which other people may read."""
    if not (journal := os.environ.get("JOURNAL_STREAM")):
        return False
    try:
        stream = os.fstat(sys.stdout.fileno())
    except io.UnsupportedOperation:  # it is no file at all
        return False
    return journal == f"{stream.st_dev}:{stream.st_ino}"


def _link(scope: "Scope", level: str, url: str) -> str:
    from afterword.api import access

    code, _ = access.issue(scope, level, "sign-in link", access.LINK_LIFETIME, is_link=True)
    return f"{url.rstrip('/')}/login?code={code}"


def create(
    place: Place,
    out: Output,
    level: AccessLevel = "write",
    name: Annotated[str, Option(help="A name that says what it is for.")] = "",
    days: Annotated[
        int | None, Option(min=1, max=36_500, help="How long it lasts. By default, for ever.")
    ] = None,
) -> None:
    """Print a new token that reaches a scope and those below it. It is shown only once."""
    from afterword.api import access

    place.require_scope("the token's scope")
    lifetime = timedelta(days=days) if days else None
    secret, made = access.issue(place.open(create=True), level, name, lifetime)
    out.lines({"token": secret, **to_jsonable(made)}, secret)
    if not out.as_json:
        where = paths.describe(made.scope)
        output.notice(f"It may {level} in {where}, and is not shown again. Its id is {made.id}.")


def link(
    place: Place,
    level: AccessLevel = "erase",
    url: Annotated[
        str | None, Option(help="The server's address. By default, where `serve` last listened.")
    ] = None,
) -> None:
    """Print a link that signs one browser in to the inspector, within a day."""
    from afterword.api import administration

    place.require_scope("the scope to sign in to")
    scope = place.open()
    url = url or administration.last_server(scope) or f"http://127.0.0.1:{_DEFAULT_PORT}"
    output.say(_link(scope, level, url))
    output.notice(f"It may {level} in {paths.describe(scope.labels)}.")


def list_tokens(place: Place, out: Output) -> None:
    """List the tokens of a scope and those below it."""
    from afterword.api import access

    found = access.listed(place.open())
    rows = [(one.id, one.access, one.expires_at, output.path(one.scope), one.name) for one in found]
    out.table(found, ("Id", "Access", "Expires", "Scope", "Name"), rows, "There are no tokens.")


def revoke(place: Place, id: Annotated[str, Argument(help="Its id, from `token list`.")]) -> None:
    """End a token, at once and on every server."""
    from afterword.api import access

    access.revoke(place.open(), id)
    output.say(f"Revoked {id}.")


token = subcommands(
    "Make and end the tokens that clients of `serve` sign in with.",
    create=create,
    link=link,
    list=list_tokens,
    revoke=revoke,
)
