"""Values that belong to the whole database: its format, its encoder and its server's URL."""

import json
from typing import Any

from sqlalchemy import Connection, bindparam, select

from afterword.storage.prepared import Prepared
from afterword.storage.schema import settings

_READ = Prepared(select(settings.c.value).where(settings.c.name == bindparam("name")))


def read(connection: Connection, name: str) -> Any:
    stored = _READ.run(connection, {"name": name}).scalar()
    return None if stored is None else json.loads(stored)


def write(connection: Connection, name: str, value: object) -> None:
    change = settings.update().where(settings.c.name == name).values(value=json.dumps(value))
    if not connection.execute(change).rowcount:
        connection.execute(settings.insert().values(name=name, value=json.dumps(value)))


def replace(connection: Connection, name: str, old: object, new: object) -> Any:
    """Return a setting, after storing `new` as that setting if it is still `old`."""
    is_old = (settings.c.name == name, settings.c.value == json.dumps(old))
    connection.execute(settings.update().where(*is_old).values(value=json.dumps(new)))
    return read(connection, name)


def read_or_set(connection: Connection, insert_if_absent: Any, name: str, value: object) -> Any:
    """Return a setting, after storing `value` as that setting if no process has set it."""
    if (stored := read(connection, name)) is not None:
        return stored
    connection.execute(insert_if_absent(settings), {"name": name, "value": json.dumps(value)})
    return read(connection, name)
