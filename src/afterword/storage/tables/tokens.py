"""The rows of bearer tokens."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, delete

from afterword.base.paths import Labels
from afterword.storage.prepared import Prepared
from afterword.storage.rows import TokenRow, every, first, select_for
from afterword.storage.schema import scopes, tokens
from afterword.storage.tables.scopes import in_scope, within
from afterword.storage.transaction import Transaction

_WITH_PATH = select_for(TokenRow, tokens, path=scopes.c.path).join_from(
    tokens, scopes, in_scope(tokens)
)
_BY_DIGEST = Prepared(_WITH_PATH.where(tokens.c.digest == bindparam("hashed")))


def add(transaction: Transaction, row: Mapping[str, Any]) -> None:
    transaction.insert(tokens, [row])


def by_digest(connection: Connection, digest: bytes) -> TokenRow | None:
    return first(TokenRow, _BY_DIGEST.run(connection, {"hashed": digest}))


def listed(connection: Connection, labels: Labels) -> list[TokenRow]:
    found = _WITH_PATH.where(within(labels)).order_by(tokens.c.created_at)
    return every(TokenRow, connection.execute(found))


def remove(connection: Connection, digest: bytes) -> bool:
    return bool(connection.execute(delete(tokens).where(tokens.c.digest == digest)).rowcount)
