"""Bearer tokens, and the one check of what their holder may reach."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

from afterword.api.handles import handle_of
from afterword.api.memory import Memory
from afterword.api.scope import Scope
from afterword.base import paths, validation
from afterword.base.paths import Labels
from afterword.errors import AfterwordError, NotFoundError
from afterword.storage.rows import TokenRow
from afterword.storage.tables import tokens

# Each level of access includes those before it.
Level = Literal["read", "write", "erase"]
LEVELS: tuple[Level, ...] = get_args(Level)
# The name of the tokens that sign-in links are exchanged for.
BROWSER = "browser"
LINK_LIFETIME, SIGN_IN_LIFETIME = timedelta(days=1), timedelta(days=30)


class ForbiddenError(AfterwordError):
    """The token does not reach that far."""


@dataclass(frozen=True, slots=True)
class Token:
    id: str
    name: str
    scope: Labels
    access: Level
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True, slots=True)
class Access:
    """What one caller may reach. Routes, tools and pages get their scopes only from this."""

    _memory: Memory
    labels: Labels
    level: Level
    # There is no token over stdio, where whoever starts the process sets its scope.
    token: Token | None = None
    secret: str = ""

    def __repr__(self) -> str:
        return f"<Access to {self.level} {paths.describe(self.labels)}>"

    def allows(self, level: Level) -> bool:
        return LEVELS.index(self.level) >= LEVELS.index(level)

    def scope(self, path: str | None, level: Level, *, timezone: str | None = None) -> Scope:
        """Return the scope at `path`, or by default the token's own, if `level` is allowed there.

        The `ForbiddenError` for a refusal does not reveal whether the scope exists.
        """
        labels = self.labels if path is None else paths.from_path(path)
        if not paths.contains(self.labels, labels):
            raise ForbiddenError(
                f"This token reaches only {paths.describe(self.labels)} and below."
            )
        if timezone is not None and level == "read":
            level = "write"  # The zone is stored.
        if not self.allows(level):
            raise ForbiddenError(
                f"This needs the right to {level}, and the token may {self.level}."
            )
        return self._memory.scope(*labels, timezone=timezone)

    def scopes_within(
        self, path: str | None, *, after: tuple[str, ...] | None = None, limit: int | None = None
    ) -> list[Scope]:
        return self._memory.scopes(*self.scope(path, "read").labels, after=after, limit=limit)

    def is_revoked(self) -> bool:
        return self.token is not None and verify(self._memory, self.secret) is None


def _digest(secret: str) -> bytes:
    """Hash a token for storage. A token has 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _token(row: TokenRow) -> Token:
    scope = paths.from_path(row.path)
    return Token(row.id, row.name, scope, row.access, row.created_at, row.expires_at)


def _is_live(row: TokenRow) -> bool:
    return row.expires_at is None or bool(row.expires_at > datetime.now(UTC))


def issue(
    scope: Scope, level: str, name: str, lifetime: timedelta | None, *, is_link: bool = False
) -> tuple[str, Token]:
    """Create a token, and return its secret and its record. Only a hash of the secret is kept."""
    validation.one_of(level, LEVELS, "access")
    secret, now = f"aw_{secrets.token_urlsafe(32)}", datetime.now(UTC)
    row = {"id": secrets.token_hex(4), "digest": _digest(secret), "access": level}
    times = {"created_at": now, "expires_at": lifetime and now + lifetime}
    with handle_of(scope).writing() as transaction:
        named = {"name": name and validation.name(name, "A token's name"), "is_link": is_link}
        tokens.add(transaction, {**row, **times, **named})
        stored = tokens.by_digest(transaction.connection, _digest(secret))
    assert stored is not None
    return secret, _token(stored)


def verify(memory: Memory, secret: str) -> Access | None:
    with handle_of(memory).core.database.transaction(write=False) as connection:
        row = tokens.by_digest(connection, _digest(secret))
    if row is None or row.is_link or not _is_live(row):
        return None
    return Access(memory, (token := _token(row)).scope, token.access, token, secret)


def redeem(memory: Memory, code: str) -> str | None:
    """Exchange a sign-in link's code for a browser's token. A used or expired code gives None."""
    with handle_of(memory).core.database.transaction(write=True) as connection:
        row = tokens.by_digest(connection, _digest(code))
        if not (row and row.is_link and tokens.remove(connection, row.digest) and _is_live(row)):
            return None
    return issue(memory.scope(*paths.from_path(row.path)), row.access, BROWSER, SIGN_IN_LIFETIME)[0]


def listed(scope: Scope, *, links: bool = True) -> list[Token]:
    with handle_of(scope).core.database.transaction(write=False) as connection:
        rows = tokens.listed(connection, scope.labels)
    return [_token(row) for row in rows if _is_live(row) and (links or not row.is_link)]


def revoke(scope: Scope, id: str) -> None:
    with handle_of(scope).core.database.transaction(write=True) as connection:
        for row in tokens.listed(connection, scope.labels):
            if row.id == id:
                tokens.remove(connection, row.digest)
                return
    raise NotFoundError(f"No token has the id {id!r} under {paths.describe(scope.labels)}.")
