"""The tables as the code sees them. The migrations create them, and a test compares the two."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    SmallInteger,
    Table,
    Text,
    false,
)

from afterword.storage.columns import AnyText, Moment, Moments, Signs, SortedText, Terms

tables = MetaData()


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, autoincrement=False)


def _serial(stored_as: str = "item", key: str = "serial") -> Column[Any]:
    """A memory's number within its scope, which is stored under the name that format 1 gave it."""
    return Column(stored_as, BigInteger, key=key, nullable=False, autoincrement=False)


def _renamed(stored_as: str, formerly: str, kind: Any, key: str | None = None) -> Column[Any]:
    """A column that format 3 renamed. Unless it has a `key`, the code knows it by its old name."""
    return Column(stored_as, kind, key=key or formerly, nullable=False, info={"formerly": formerly})


def _writers() -> Column[Any]:
    """A row's latest writers, which `storage.epochs` explains."""
    return Column("writers", Text, nullable=False, server_default="0:0")


def _scoped(name: str, key: list[str], *columns: Column[Any], clustered: bool = False) -> Table:
    """Every key starts with `tenant`, a hash of the first label, so rows can be sharded by it."""
    return Table(
        name,
        tables,
        _required("tenant", BigInteger),
        _required("scope", BigInteger),
        *columns,
        PrimaryKeyConstraint("tenant", "scope", *key),
        sqlite_with_rowid=not clustered,
    )


def _index(table: Table, *columns: str, unique: bool = False) -> None:
    keys = [table.c[column] for column in ("tenant", "scope", *columns)]
    Index(f"{table.name}_by_{columns[0]}", *keys, unique=unique)


settings = Table(
    "settings", tables, Column("name", Text, primary_key=True), _required("value", Text)
)

scopes = _scoped(
    "scopes",
    [],
    _required("path", Text),
    Column("timezone", Text),
    Column("learning", Text),
    # Random, so it tells the scope from an erased one that had the same names.
    _renamed("life", "epoch", BigInteger, key="life"),
    # The fingerprint of the encoder that made this scope's vectors.
    Column("encoder", Text),
    _required("last_thread", BigInteger),
    _serial("last_item", "last_serial"),
    # Counts changes to passages. Writers hold this row's lock, so it rises in commit order.
    _required("version", BigInteger),
    _required("removals", BigInteger),
    # JSON: the address ranges of the last few removals, so that an index in RAM need not look.
    _required("last_removed", Text),
    _required("episode_changes", BigInteger),
    _required("passages", BigInteger),
    _required("unencoded", BigInteger),
    # Counts writes of any kind, so that a watcher can tell cheaply that there were none.
    _required("writes", BigInteger),
    # These count changes to statements and facts, so that a profile in RAM knows if it is stale.
    Column("statement_writes", BigInteger, nullable=False, server_default="0"),
    Column("fact_writes", BigInteger, nullable=False, server_default="0"),
    # An erased scope reads as empty at once, and keeps this row until all of its others are gone.
    Column("erasing", Boolean, nullable=False, server_default=false()),
    # How many stretches are withheld, so that a scope with none need not look.
    Column("withholdings", BigInteger, nullable=False, server_default="0"),
    _writers(),
)

threads = _scoped(
    "threads",
    ["number"],
    _required("number", BigInteger),
    _required("name", AnyText),
    Column("title", AnyText),
    _required("last_place", BigInteger),
    # For a graph's thread: the first serial that its state held, and JSON runs of the later ones
    # that the state no longer holds. Both are worked out again by the next run.
    Column("state_from", BigInteger),
    Column("aside", Text),
    # Only format 2 used this, and the oldest SQLite cannot drop a column.
    Column("quoting_from", BigInteger),
    # Set if a caller holds the history too, where no removal reaches, and may send it again. It is
    # a hash of the id of the user's last message there.
    Column("held_up_to", BigInteger),
    # A hash of the path of the file whose row numbers are its messages' ids; -1 for a transcript,
    # and 0 for any other imported file.
    Column("origin", BigInteger),
    # JSON: how the history that a framework goes on from differs from the log.
    Column("history", Text),
)
_index(threads, "name", unique=True)


def _message_columns() -> list[Column[Any]]:
    return [
        _serial(),
        _required("at", Moment),
        _required("stored_at", Moment),
        _required("shape", Text),
        _required("digest", LargeBinary),
        Column("metadata", AnyText),
        _required("body", AnyText),
    ]


messages = _scoped(
    "messages",
    ["serial"],
    _required("thread", BigInteger),
    _required("id", AnyText),
    _required("learned", Boolean),
    *_message_columns(),
)
_index(messages, "learned", "serial")
_index(messages, "at", "serial")
_index(messages, "id", "thread", unique=True)

# What a message said before it was revised. Never recalled.
revisions = _scoped(
    "revisions", ["serial", "revision"], _required("revision", Integer), *_message_columns()
)

# The stretches of messages that are never brought up in another thread.
withheld = _scoped(
    "withheld",
    ["first"],
    _required("first", BigInteger),
    _required("last", BigInteger),
    clustered=True,
)

# A hash of each forgotten memory's id, so that a replay or an import cannot bring it back.
forgotten = _scoped(
    "forgotten",
    ["marker"],
    _required("marker", LargeBinary),
    # The serial that a fact had, so that a page of facts can still start after it.
    Column("fact", BigInteger),
    clustered=True,
)

# Which of several facts holds is worked out when they are read, and is not stored.
facts = _scoped(
    "facts",
    ["serial"],
    _serial(),
    _required("id", AnyText),
    _required("digest", LargeBinary),
    # active, retired or proposed
    _required("state", Text),
    _required("pinned", Boolean),
    Column("key", AnyText),
    Column("replaces", AnyText),
    # The id of the first fact in its line of replacements.
    _required("line", AnyText),
    # Every time that it was said, and the last of them.
    _required("said", Moments),
    _required("at", Moment),
    _required("stored_at", Moment),
    Column("valid_from", Moment),
    Column("valid_until", Moment),
    Column("metadata", AnyText),
    _required("text", AnyText),
    # The id of a fact that a model took this one to replace, until a person settles that.
    Column("perhaps_replaces", AnyText),
)
_index(facts, "id", unique=True)
for _column in ("digest", "key", "line", "valid_until", "perhaps_replaces"):
    _index(facts, _column)
_index(facts, "pinned", "serial")

fact_changes = _scoped(
    "fact_changes",
    ["serial", "version"],
    _serial(),
    _required("version", Integer),
    _required("action", Text),
    _required("actor", AnyText),
    _required("stored_at", Moment),
    Column("said_at", Moment),
    Column("unsaid_at", Moment),
    Column("undoes", Integer),
    # JSON: the columns of `facts` that this version set.
    _required("fields", AnyText),
)

fact_sources = _scoped(
    "fact_sources",
    ["serial", "version", "message"],
    _serial(),
    _required("version", Integer),
    _required("message", BigInteger),
    Column("quote", AnyText),
)
_index(fact_sources, "message", "version")

# The latest proposals that learning refused.
refusals = _scoped(
    "refusals",
    ["number"],
    _required("number", BigInteger),
    # The serials of the message that it is about, and of the first and last that the model read.
    _required("message", BigInteger),
    _required("first_read", BigInteger),
    _required("last_read", BigInteger),
    _required("id", AnyText),
    _required("actor", AnyText),
    _required("stored_at", Moment),
    _required("reason", AnyText),
    _required("text", AnyText),
    Column("quote", AnyText),
)

episodes = _scoped(
    "episodes",
    ["serial"],
    _serial(),
    _required("id", AnyText),
    _required("name", AnyText),
    # Of the input, so that a later answer to it is known for a correction.
    _required("digest", LargeBinary),
    _required("retired", Boolean),
    # JSON: the serials of the messages that it was made from.
    Column("sources", Text),
    _required("at", Moment),
    _required("stored_at", Moment),
    Column("metadata", AnyText),
    _required("body", AnyText),
    # The path of the scope in which a lesson is shared. The row stays with its user.
    Column("team", Text),
)
Index("episodes_by_team", episodes.c.team, episodes.c.digest)
_index(episodes, "id", unique=True)
_index(episodes, "name", "serial")
_index(episodes, "digest")

instructions = _scoped(
    "instructions",
    ["name", "version"],
    _required("name", AnyText),
    _required("version", Integer),
    _required("id", AnyText),
    _required("status", Text),
    _required("action", Text),
    _required("actor", AnyText),
    _required("stored_at", Moment),
    # The serials of the messages that a model was shown with the feedback.
    Column("first_read", BigInteger),
    Column("last_read", BigInteger),
    Column("cause", AnyText),
    # JSON: the scope's own rules after this version, and the rules that left and joined the whole.
    _required("layer", AnyText),
    _required("removed", AnyText),
    _required("added", AnyText),
)

# Feedback that waits for a job.
feedback = _scoped("waiting_feedback", ["serial"], _serial(), _required("body", AnyText))
feedback.info["formerly"] = "feedback"

summaries = _scoped("summaries", ["serial"], _serial(), _required("text", AnyText))

# What the prompts of a thread's open exchange begin with. `thread` is a hash of the thread's name,
# and `key` one of the user's message and the settings.
beginnings = _scoped(
    "beginnings",
    ["thread", "key"],
    _required("thread", BigInteger),
    _required("key", BigInteger),
    # The serial of the user's message, or 0 if that is not in the log.
    _required("exchange", BigInteger),
    _required("stored_at", Moment),
    # JSON: references to the memories that it shows, and none of their words.
    Column("body", AnyText),
)
_index(beginnings, "exchange", "stored_at")

# A job names its thread and holds no text. It is deleted when it is done.
jobs = _scoped(
    "jobs",
    ["id"],
    _required("id", Text),
    _required("kind", Text),
    Column("thread", BigInteger),
    _required("created_at", Moment),
    _required("run_at", Moment),
    Column("deadline", Moment),
    # How often it was asked for, so that a worker notices what arrived while it ran.
    _required("causes", BigInteger),
    _required("attempts", Integer),
    _required("failed", Boolean),
    Column("lease", Text),
    Column("leased_until", Moment),
    Column("error", AnyText),
)
_index(jobs, "thread", "kind", unique=True)
Index("jobs_by_run_at", jobs.c.run_at)

usage = _scoped(
    "usage",
    ["model"],
    _required("model", AnyText),
    _required("calls", BigInteger),
    _required("input_tokens", BigInteger),
    _required("output_tokens", BigInteger),
)

# Bearer tokens for the server. Only a hash of each is kept.
tokens = _scoped(
    "tokens",
    ["id"],
    _required("id", Text),
    _required("digest", LargeBinary),
    _required("name", AnyText),
    _renamed("access_level", "access", Text),
    # A sign-in link's token is only good for getting another.
    _required("is_link", Boolean),
    _required("created_at", Moment),
    Column("expires_at", Moment),
)
Index("tokens_by_digest", tokens.c.digest)

# A LangGraph store's items, and the values of `Scope.values`.
items = _scoped(
    "items",
    ["serial"],
    _serial(),
    _required("namespace", SortedText),
    _required("key", SortedText),
    # Shared by a namespace's items, which are listed together.
    _required("place", BigInteger),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    Column("lifetime", BigInteger),
    Column("expires_at", Moment),
    # What is searched, if anything.
    Column("text", AnyText),
    _required("value", AnyText),
    # The path of the scope whose run wrote it, if that is not its own. It is erased with that one.
    Column("writer", Text),
)
Index("items_by_writer", items.c.writer)
_index(items, "namespace", "key", unique=True)
_index(items, "expires_at")

# Who owns each LangGraph thread. Its row is the lock for the four tables after it, and erasure
# goes through the tables in this order, so it waits for a checkpoint that is being written.
graph_threads = _scoped(
    "graph_threads",
    ["thread"],
    _required("thread", BigInteger),
    _required("name", AnyText),
    _required("path", Text),
    _renamed("is_bound", "bound", Boolean),
    # A random number, drawn again whenever one of the thread's parts is changed or deleted.
    Column("stamp", BigInteger, nullable=False, server_default="0"),
    _writers(),
)
Index("graph_threads_by_thread", graph_threads.c.thread, unique=True)

# Each distinct message or value of a thread, once. `layout` columns name them by number.
graph_parts = _scoped(
    "graph_parts",
    ["thread", "number"],
    _required("thread", BigInteger),
    _required("number", BigInteger),
    Column("digest", BigInteger),
    # For a message: its id, a hash of its text, and JSON for what stands in if it is forgotten.
    Column("message_id", AnyText),
    Column("said", BigInteger),
    Column("stub", AnyText),
    # "recall" or "summary", for a message that only repeats other memories.
    Column("repeats", Text),
    _required("type", Text),
    Column("data", LargeBinary),
)
_index(graph_parts, "thread", "digest")
_index(graph_parts, "said")


def _in_graph() -> list[Column[Any]]:
    """`space` is a hash of the subgraph's namespace."""
    return [_required("thread", BigInteger), _required("space", BigInteger)]


checkpoints = _scoped(
    "checkpoints",
    ["thread", "space", "id"],
    *_in_graph(),
    _required("id", SortedText),
    _required("namespace", AnyText),
    Column("parent", SortedText),
    Column("run", BigInteger),
    _required("layout", Text),
    _required("type", Text),
    _required("data", LargeBinary),
)
_index(checkpoints, "run")
_index(checkpoints, "thread", "id")

checkpoint_writes = _scoped(
    "checkpoint_writes",
    ["thread", "space", "id", "task", "position"],
    *_in_graph(),
    _required("id", SortedText),
    _required("task", SortedText),
    _required("position", Integer),
    _required("task_path", AnyText),
    _required("channel", AnyText),
    _required("layout", Text),
    clustered=True,
)

transcripts = _scoped(
    "transcripts",
    ["thread", "space", "id"],
    *_in_graph(),
    _required("id", SortedText),
    Column("parent", SortedText),
    Column("fork_seq", BigInteger),
    _required("head", BigInteger),
    _required("layout", Text),
)

GRAPH_TABLES = (graph_parts, checkpoints, checkpoint_writes, transcripts)

# The last week's removals, which `storage.fence` checks. A subject is a hash of what was touched.
removals = Table(
    "removals",
    tables,
    _required("stamp", BigInteger),
    _required("subject", LargeBinary),
    _required("at", Moment),
    PrimaryKeyConstraint("stamp", "subject"),
)
Index("removals_by_at", removals.c.at)
Index("removals_by_subject", removals.c.subject)

# Threads that lost messages while a caller held their history, as hashes of name and scope.
# The markers of a transcript's removed messages are kept here too.
removed_histories = Table(
    "removed_histories",
    tables,
    Column("subject", LargeBinary, primary_key=True),
    _required("owner", LargeBinary),
    Column("held_up_to", BigInteger),
    _required("at", Moment),
)

# Removals that have begun and are not finished. `operations.removal.pending` explains the steps.
pending_removals = Table(
    "pending_removals",
    tables,
    _renamed("removal", "id", Text),
    _required("step", Text),
    Column("path", Text),
    # A deleted thread's last serial, or the moment before which messages are pruned.
    Column("bound", BigInteger),
    _required("holder", Text),
    _required("touched_at", Moment),
    PrimaryKeyConstraint("id"),
)

# The tables below are derived from those above, and `reindex` rebuilds them.

passages = _scoped(
    "passages",
    ["address"],
    _required("address", BigInteger),
    _required("version", BigInteger),
    _required("kind", SmallInteger),
    _required("voice", SmallInteger),
    _required("at", BigInteger),
    _required("start", Integer),
    _required("stop", Integer),
    _required("length", SmallInteger),
    # The percentage of the passage that is questions, and whether it has words of time.
    _required("asking", SmallInteger),
    _required("timed", Boolean),
    _required("terms", Terms),
    Column("signs", Signs),
    clustered=True,
)
_index(passages, "version")
# PostgreSQL's migration adds a word index and a vector index, which `postgres.finder` explains.

vectors = _scoped(
    "vectors",
    ["address"],
    _required("address", BigInteger),
    _required("vector", LargeBinary),
    Column("tokens", LargeBinary),
)

# Passages that wait for the encoder. They commit with their text, so none is ever missed.
unencoded = _scoped(
    "unencoded",
    ["address"],
    _required("address", BigInteger),
    _required("version", BigInteger),
    _required("text", AnyText),
)
_index(unencoded, "version")

# The sentences in which users say something lasting about themselves. They are derived too.
statements = _scoped(
    "statements",
    ["serial", "start"],
    _serial(),
    _required("start", Integer),
    _required("id", Text),
    _required("at", Moment),
    Column("speaker", AnyText),
    _required("learned", Boolean),
    Column("grade", SmallInteger),
    _required("topic", Text),
    _required("setting", Text),
    _required("confidence", SmallInteger),
    _required("chances", LargeBinary),
    _required("part_start", SmallInteger),
    _required("part_stop", SmallInteger),
    Column("valid_from", Moment),
    Column("valid_until", Moment),
    Column("vector", LargeBinary),
    _required("text", AnyText),
)
_index(statements, "grade", "serial")

# Derived data that a migration marked for a rebuild. A row goes when its rebuild is finished.
rebuilds = _scoped("rebuilds", ["name"], _required("name", Text), _required("cursor", BigInteger))

DERIVED_TABLES = (passages, vectors, unencoded)
SCOPED_TABLES = [table for table in tables.tables.values() if "scope" in table.c]
