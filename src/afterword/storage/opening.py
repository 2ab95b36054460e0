"""Chooses the database that a location names."""

import os
import re

from afterword.errors import InvalidInputError
from afterword.storage.database import Database
from afterword.storage.sqlite import SqliteDatabase


def open_database(location: object) -> Database:
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise InvalidInputError(f"The database must be the path of a file, not {location!r}.")
    location = os.fsdecode(location)
    if scheme := re.match(r"([A-Za-z][\w+.-]+)://", location):
        raise InvalidInputError(f"'{scheme[1]}://' is not supported. Give the path of a file.")
    return SqliteDatabase(location)
