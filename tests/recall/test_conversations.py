from datetime import UTC, datetime, timedelta

from helpers import assistant, user

from afterword.recall import conversations
from afterword.storage.tables.timeline import Within

NOW = datetime(2027, 3, 17, 12, tzinfo=UTC)


def test_a_pause_splits_a_thread_and_threads_may_interleave(al):
    for hours, thread in [(50, "a"), (3, "a"), (2, "b"), (1, "a")]:
        at = NOW - timedelta(hours=hours)
        al.thread(thread).add([user(f"Said {hours} hours ago", at=at), assistant("Yes.", at=at)])
    with al._scope.reading() as transaction:
        listed = list(conversations.walk(transaction, Within(), newest_first=True))
        within = Within(until=NOW - timedelta(hours=2.5))
        earlier = [next(conversations.walk(transaction, within, newest_first=True))]
    assert [(one.thread, one.opening, len(one.serials)) for one in listed + earlier] == [
        ("a", "Said 3 hours ago", 4),
        ("b", "Said 2 hours ago", 2),
        ("a", "Said 50 hours ago", 2),
        ("a", "Said 3 hours ago", 2),
    ]
    assert listed[0].last_at - listed[0].first_at == timedelta(hours=2)
