"""What the command line and the server need of a Memory beyond its public methods."""

import json
from pathlib import Path
from typing import Any

from afterword.api.handles import handle_of
from afterword.api.memory import Memory
from afterword.api.scope import Scope
from afterword.errors import InvalidInputError
from afterword.models import model_files
from afterword.models.embeddings import choose_encoder
from afterword.models.encoder import TRIAL
from afterword.models.model_files import DEFAULT_MODEL
from afterword.operations import doctor, rebuilding
from afterword.records import Problem
from afterword.storage.tables import settings


def load_model(memory: Memory) -> None:
    """Set up the chat model now, so that a wrong name fails before any job is taken."""
    handle_of(memory).core.require_model().load()


def start_worker(memory: Memory, only: tuple[str, ...] | None = None) -> None:
    """Run all jobs, or `only` one scope's, in a background thread, even with no model."""
    memory._worker.start(only)


def serve_jobs(memory: Memory) -> int:
    """Run jobs in this thread until the Memory is closed. Returns how many were done."""
    return memory._worker.serve()


def finish_rebuilds(memory: Memory) -> None:
    """Finish whatever an upgrade left to rebuild."""
    rebuilding.finish(handle_of(memory).core)


def own_learning(scope: Scope) -> dict[str, Any]:
    """Return the learning settings that a scope has itself, without those that it inherits."""
    with handle_of(scope).reading() as transaction:
        return dict(json.loads(transaction.state.learning or "{}"))


def concerns(memory: Memory, *, thorough: bool = False) -> dict[str, str]:
    """Describe a missing encoder, waiting passages and failed jobs, as far as there are any."""
    return doctor.concerns(handle_of(memory).core, thorough=thorough)


def fetch_encoder(name: str | None, memory: Memory | None) -> tuple[str, Path]:
    """Download an encoder, by default the database's, and try it. Returns its name and place."""
    recorded = None
    if name is None and memory is not None:
        with handle_of(memory).core.database.transaction(write=False) as connection:
            recorded = settings.read(connection, "encoder")
        if recorded and not recorded["reopens"]:
            raise InvalidInputError(
                f"This database's encoder, {recorded['name']}, is one that its program brings. "
                "There is nothing to fetch."
            )
        name = recorded and recorded["name"]
    encoder = choose_encoder(DEFAULT_MODEL if name is None else name)
    if recorded:
        encoder.keep_to(recorded["fingerprint"], recorded["kept"] or {})
    encoder.encode([TRIAL])
    return encoder.name, model_files.place_of(encoder.name)


def note_server(memory: Memory, url: str) -> None:
    """Keep where a server of this database listens, for the sign-in links that are made later."""
    database = handle_of(memory).core.database
    with database.transaction(write=True) as connection:
        # Several servers may start at once, and only one of them can add the row.
        if settings.read_or_set(connection, database.insert_if_absent, "server", url) != url:
            settings.write(connection, "server", url)


def last_server(scope: Scope) -> str | None:
    """Return the URL of the server that last started on this database."""
    with handle_of(scope).core.database.transaction(write=False) as connection:
        url: str | None = settings.read(connection, "server")
    return url


def salvage(damaged: Path, into: Memory) -> list[Problem]:
    """Copy what can be read of a damaged SQLite file, and report what could not."""
    return doctor.save(damaged, handle_of(into).core)


def sent_forms(memory: Memory) -> list[str]:
    """List the signatures of the latest forms that any server of this database carried out."""
    with handle_of(memory).core.database.transaction(write=False) as connection:
        return settings.read(connection, "forms") or []


def note_form(memory: Memory, signature: str) -> None:
    database = handle_of(memory).core.database
    with database.transaction(write=True) as connection:
        known = settings.read_or_set(connection, database.insert_if_absent, "forms", [])
        settings.write(connection, "forms", [*known, signature][-32:])
