CREATE TABLE settings (
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (name)
);

CREATE TABLE scopes (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    path TEXT NOT NULL,
    timezone TEXT,
    learning TEXT,
    epoch BIGINT NOT NULL,
    encoder TEXT,
    last_thread BIGINT NOT NULL,
    last_item BIGINT NOT NULL,
    version BIGINT NOT NULL,
    removals BIGINT NOT NULL,
    last_removed TEXT NOT NULL,
    episode_changes BIGINT NOT NULL,
    passages BIGINT NOT NULL,
    unencoded BIGINT NOT NULL,
    writes BIGINT NOT NULL,
    PRIMARY KEY (tenant, scope)
);

CREATE TABLE threads (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    number BIGINT NOT NULL,
    name TEXT NOT NULL,
    title TEXT,
    last_place BIGINT NOT NULL,
    state_from BIGINT,
    aside TEXT,
    PRIMARY KEY (tenant, scope, number)
);
CREATE UNIQUE INDEX threads_by_name ON threads (tenant, scope, name);

CREATE TABLE messages (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    id TEXT NOT NULL,
    learned BOOLEAN NOT NULL,
    item BIGINT NOT NULL,
    at BIGINT NOT NULL,
    stored_at BIGINT NOT NULL,
    shape TEXT NOT NULL,
    digest BLOB NOT NULL,
    metadata TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, item)
);
CREATE UNIQUE INDEX messages_by_id ON messages (tenant, scope, id, thread);
CREATE INDEX messages_by_learned ON messages (tenant, scope, learned, item);

CREATE TABLE revisions (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    revision INTEGER NOT NULL,
    item BIGINT NOT NULL,
    at BIGINT NOT NULL,
    stored_at BIGINT NOT NULL,
    shape TEXT NOT NULL,
    digest BLOB NOT NULL,
    metadata TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, item, revision)
);

CREATE TABLE forgotten (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    marker BLOB NOT NULL,
    PRIMARY KEY (tenant, scope, marker)
) WITHOUT ROWID;

CREATE TABLE facts (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    item BIGINT NOT NULL,
    id TEXT NOT NULL,
    digest BLOB NOT NULL,
    state TEXT NOT NULL,
    pinned BOOLEAN NOT NULL,
    "key" TEXT,
    replaces TEXT,
    line TEXT NOT NULL,
    said TEXT NOT NULL,
    at BIGINT NOT NULL,
    stored_at BIGINT NOT NULL,
    valid_from BIGINT,
    valid_until BIGINT,
    metadata TEXT,
    text TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, item)
);
CREATE INDEX facts_by_digest ON facts (tenant, scope, digest);
CREATE UNIQUE INDEX facts_by_id ON facts (tenant, scope, id);
CREATE INDEX facts_by_key ON facts (tenant, scope, "key");
CREATE INDEX facts_by_line ON facts (tenant, scope, line);
CREATE INDEX facts_by_pinned ON facts (tenant, scope, pinned, item);
CREATE INDEX facts_by_valid_until ON facts (tenant, scope, valid_until);

CREATE TABLE fact_changes (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    item BIGINT NOT NULL,
    version INTEGER NOT NULL,
    action TEXT NOT NULL,
    actor TEXT NOT NULL,
    stored_at BIGINT NOT NULL,
    said_at BIGINT,
    unsaid_at BIGINT,
    undoes INTEGER,
    fields TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, item, version)
);

CREATE TABLE fact_sources (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    item BIGINT NOT NULL,
    version INTEGER NOT NULL,
    message BIGINT NOT NULL,
    quote TEXT,
    PRIMARY KEY (tenant, scope, item, version, message)
);
CREATE INDEX fact_sources_by_message ON fact_sources (tenant, scope, message, version);

CREATE TABLE episodes (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    item BIGINT NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    digest BLOB NOT NULL,
    retired BOOLEAN NOT NULL,
    sources TEXT,
    at BIGINT NOT NULL,
    stored_at BIGINT NOT NULL,
    metadata TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, item)
);
CREATE INDEX episodes_by_digest ON episodes (tenant, scope, digest);
CREATE UNIQUE INDEX episodes_by_id ON episodes (tenant, scope, id);
CREATE INDEX episodes_by_name ON episodes (tenant, scope, name, item);

CREATE TABLE instructions (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    id TEXT NOT NULL,
    status TEXT NOT NULL,
    action TEXT NOT NULL,
    actor TEXT NOT NULL,
    stored_at BIGINT NOT NULL,
    first_read BIGINT,
    last_read BIGINT,
    cause TEXT,
    layer TEXT NOT NULL,
    removed TEXT NOT NULL,
    added TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, name, version)
);

CREATE TABLE feedback (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    item BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, item)
);

CREATE TABLE summaries (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    item BIGINT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, item)
);

CREATE TABLE jobs (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    thread BIGINT,
    created_at BIGINT NOT NULL,
    run_at BIGINT NOT NULL,
    deadline BIGINT,
    causes BIGINT NOT NULL,
    attempts INTEGER NOT NULL,
    failed BOOLEAN NOT NULL,
    lease TEXT,
    leased_until BIGINT,
    error TEXT,
    PRIMARY KEY (tenant, scope, id)
);
CREATE INDEX jobs_by_run_at ON jobs (run_at);
CREATE UNIQUE INDEX jobs_by_thread ON jobs (tenant, scope, thread, kind);

CREATE TABLE usage (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    model TEXT NOT NULL,
    calls BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    PRIMARY KEY (tenant, scope, model)
);

CREATE TABLE tokens (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    id TEXT NOT NULL,
    digest BLOB NOT NULL,
    name TEXT NOT NULL,
    access TEXT NOT NULL,
    is_link BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    PRIMARY KEY (tenant, scope, id)
);
CREATE INDEX tokens_by_digest ON tokens (digest);

CREATE TABLE items (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    item BIGINT NOT NULL,
    namespace BLOB NOT NULL,
    "key" BLOB NOT NULL,
    place BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    lifetime BIGINT,
    expires_at BIGINT,
    text TEXT,
    value TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, item)
);
CREATE INDEX items_by_expires_at ON items (tenant, scope, expires_at);
CREATE UNIQUE INDEX items_by_namespace ON items (tenant, scope, namespace, "key");

CREATE TABLE graph_threads (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    name TEXT NOT NULL,
    path TEXT NOT NULL,
    bound BOOLEAN NOT NULL,
    PRIMARY KEY (tenant, scope, thread)
);
CREATE UNIQUE INDEX graph_threads_by_thread ON graph_threads (thread);

CREATE TABLE graph_parts (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    number BIGINT NOT NULL,
    digest BIGINT,
    message_id TEXT,
    said BIGINT,
    stub TEXT,
    repeats TEXT,
    type TEXT NOT NULL,
    data BLOB,
    PRIMARY KEY (tenant, scope, thread, number)
);
CREATE INDEX graph_parts_by_thread ON graph_parts (tenant, scope, thread, digest);

CREATE TABLE checkpoints (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    space BIGINT NOT NULL,
    id BLOB NOT NULL,
    namespace TEXT NOT NULL,
    parent BLOB,
    run BIGINT,
    layout TEXT NOT NULL,
    type TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (tenant, scope, thread, space, id)
);
CREATE INDEX checkpoints_by_run ON checkpoints (tenant, scope, run);

CREATE TABLE checkpoint_writes (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    space BIGINT NOT NULL,
    id BLOB NOT NULL,
    task BLOB NOT NULL,
    position INTEGER NOT NULL,
    task_path TEXT NOT NULL,
    channel TEXT NOT NULL,
    layout TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, thread, space, id, task, position)
) WITHOUT ROWID;

CREATE TABLE transcripts (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    space BIGINT NOT NULL,
    id BLOB NOT NULL,
    parent BLOB,
    fork_seq BIGINT,
    head BIGINT NOT NULL,
    layout TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, thread, space, id)
);

CREATE TABLE passages (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    address BIGINT NOT NULL,
    version BIGINT NOT NULL,
    kind SMALLINT NOT NULL,
    voice SMALLINT NOT NULL,
    at BIGINT NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    length SMALLINT NOT NULL,
    asking SMALLINT NOT NULL,
    timed BOOLEAN NOT NULL,
    terms BLOB NOT NULL,
    signs BLOB,
    PRIMARY KEY (tenant, scope, address)
) WITHOUT ROWID;
CREATE INDEX passages_by_version ON passages (tenant, scope, version);

CREATE TABLE vectors (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    address BIGINT NOT NULL,
    vector BLOB NOT NULL,
    tokens BLOB,
    PRIMARY KEY (tenant, scope, address)
);

CREATE TABLE unencoded (
    tenant BIGINT NOT NULL,
    scope BIGINT NOT NULL,
    address BIGINT NOT NULL,
    version BIGINT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (tenant, scope, address)
);
CREATE INDEX unencoded_by_version ON unencoded (tenant, scope, version);
