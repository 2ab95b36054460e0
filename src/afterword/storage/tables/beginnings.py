"""The beginnings of the prompts of open exchanges. `prompt.beginnings` says why."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import and_, bindparam, delete, or_, select

from afterword.base.serialization import fingerprint
from afterword.storage.prepared import Prepared
from afterword.storage.rows import BeginningRow, select_for
from afterword.storage.schema import beginnings
from afterword.storage.transaction import Transaction, own

_MOST_FOR_A_THREAD = 32
# No later message ends an exchange that is not in the log, so its beginning expires.
_UNRECORDED_LIFETIME = timedelta(days=1)

_IN_THREAD = and_(own(beginnings), beginnings.c.thread == bindparam("wanted"))
_OF_THREAD = Prepared(select_for(BeginningRow, beginnings).where(_IN_THREAD))
_OLDEST = (
    select(beginnings.c.key)
    .where(_IN_THREAD)
    .order_by(beginnings.c.stored_at.desc())
    .offset(_MOST_FOR_A_THREAD - 1)
)
_MAKE_WAY = Prepared(
    delete(beginnings).where(
        _IN_THREAD,
        or_(
            beginnings.c.key == bindparam("replaced"),
            beginnings.c.key.in_(_OLDEST.correlate(None)),
            and_(beginnings.c.exchange > 0, beginnings.c.exchange < bindparam("current")),
        ),
    )
)
_EXPIRE = delete(beginnings).where(
    own(beginnings), beginnings.c.exchange == 0, beginnings.c.stored_at < bindparam("before")
)


def of_thread(transaction: Transaction, thread: str) -> list[BeginningRow]:
    return transaction.rows(BeginningRow, _OF_THREAD, wanted=fingerprint(thread))


def put(transaction: Transaction, thread: str, row: BeginningRow) -> None:
    """Store a beginning, and delete those of the thread's earlier exchanges."""
    number, now = fingerprint(thread), datetime.now(UTC)
    transaction.run(_MAKE_WAY, wanted=number, replaced=row.key, current=row.exchange)
    if not row.exchange:
        transaction.run(_EXPIRE, before=now - _UNRECORDED_LIFETIME)
    transaction.insert(beginnings, [{**row._asdict(), "thread": number, "stored_at": now}])


def remove(transaction: Transaction, thread: str) -> None:
    transaction.run(delete(beginnings).where(_IN_THREAD), wanted=fingerprint(thread))
