"""The clock, the outbox, results, queues and bots."""

from taskqueues.db.migrations.steps import Change

_TABLES = """
CREATE TABLE taskqueues.revisions (
    revision text COLLATE "C" PRIMARY KEY,
    oldest_reader text COLLATE "C" NOT NULL
);
INSERT INTO taskqueues.revisions VALUES ('0001', '0001');

CREATE FUNCTION taskqueues.now() RETURNS timestamptz
    LANGUAGE sql STABLE PARALLEL SAFE AS 'SELECT pg_catalog.statement_timestamp()';

CREATE SEQUENCE taskqueues.tickets;

CREATE TABLE taskqueues.jobs (
    id text COLLATE "C" PRIMARY KEY,
    task text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL DEFAULT 'pending',
    envelope text NOT NULL,
    body text NOT NULL,
    key_digest text COLLATE "C",
    queue text COLLATE "C" NOT NULL,
    priority smallint NOT NULL,
    batch_size smallint NOT NULL DEFAULT 1,
    route jsonb,
    slice smallint,
    ticket bigint NOT NULL DEFAULT nextval('taskqueues.tickets'),
    due_at timestamptz NOT NULL,
    expires_at timestamptz,
    review_at timestamptz,
    queued_at timestamptz,
    resends integer NOT NULL DEFAULT 0,
    unknown_since timestamptz,
    revived boolean NOT NULL DEFAULT false,
    token uuid,
    lease_expires_at timestamptz,
    worker text,
    attempts integer NOT NULL DEFAULT 0,
    lost integer NOT NULL DEFAULT 0,
    status text,
    result text,
    error text,
    created_at timestamptz NOT NULL DEFAULT taskqueues.now(),
    started_at timestamptz,
    ended_at timestamptz,
    CONSTRAINT jobs_state CHECK (CASE
        WHEN state IN ('pending', 'queued') THEN ended_at IS NULL AND token IS NULL
        WHEN state = 'running'
            THEN ended_at IS NULL AND token IS NOT NULL AND lease_expires_at IS NOT NULL
        ELSE ended_at IS NOT NULL
            AND state IN ('succeeded', 'failed', 'expired', 'no_resource', 'cancelled') END),
    CONSTRAINT jobs_waiting_only CHECK (
        state IN ('pending', 'queued') OR (key_digest IS NULL AND review_at IS NULL)),
    CONSTRAINT jobs_priority CHECK (priority BETWEEN 0 AND 9)
) WITH (
    fillfactor = 85,
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 1
);
CREATE INDEX jobs_pending ON taskqueues.jobs (queue, priority, due_at, ticket)
    WHERE state = 'pending';
CREATE INDEX jobs_queued ON taskqueues.jobs (queue, priority, queued_at) WHERE state = 'queued';
CREATE INDEX jobs_running ON taskqueues.jobs (queue) WHERE state = 'running';
CREATE INDEX jobs_ended ON taskqueues.jobs (state, ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX jobs_review ON taskqueues.jobs (review_at) WHERE review_at IS NOT NULL;
CREATE UNIQUE INDEX jobs_key ON taskqueues.jobs (key_digest) WHERE key_digest IS NOT NULL;

CREATE TABLE taskqueues.results (
    id text COLLATE "C" PRIMARY KEY,
    status text NOT NULL,
    result text NOT NULL,
    stored_at timestamptz NOT NULL
);
CREATE INDEX results_stored ON taskqueues.results (stored_at);

CREATE TABLE taskqueues.chord_members (
    chord_id text COLLATE "C" REFERENCES taskqueues.jobs ON DELETE CASCADE,
    member_id text COLLATE "C",
    PRIMARY KEY (chord_id, member_id)
);
CREATE INDEX chord_members_member ON taskqueues.chord_members (member_id);

CREATE TABLE taskqueues.queues (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    number bigint NOT NULL,
    dimensions jsonb NOT NULL,
    scanned boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT taskqueues.now(),
    expires_at timestamptz NOT NULL
);
CREATE INDEX queues_expiry ON taskqueues.queues (expires_at, id);
CREATE INDEX queues_unscanned ON taskqueues.queues (id) WHERE NOT scanned;

CREATE TABLE taskqueues.queue_sets (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue_id bigint NOT NULL REFERENCES taskqueues.queues ON DELETE CASCADE,
    scope text COLLATE "C" NOT NULL,
    pairs text[] COLLATE "C" NOT NULL
);
CREATE INDEX queue_sets_queue ON taskqueues.queue_sets (queue_id);
CREATE INDEX queue_sets_scope ON taskqueues.queue_sets (scope, id);

CREATE SEQUENCE taskqueues.rescan_counters;

CREATE TABLE taskqueues.bots (
    id text COLLATE "C" PRIMARY KEY,
    pairs text[] COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    owner text,
    created_at timestamptz NOT NULL DEFAULT taskqueues.now(),
    seen_at timestamptz NOT NULL,
    rescan_counter bigint NOT NULL,
    rescan_due_at timestamptz,
    rescan_reason text,
    rescan_enqueued_at timestamptz,
    rescan_finished_at timestamptz
) WITH (fillfactor = 70);
CREATE INDEX bots_pairs ON taskqueues.bots USING gin (pairs) WITH (fastupdate = off);

CREATE TABLE taskqueues.matches (
    bot_id text COLLATE "C" REFERENCES taskqueues.bots ON DELETE CASCADE,
    queue_id bigint REFERENCES taskqueues.queues ON DELETE CASCADE,
    PRIMARY KEY (bot_id, queue_id)
);
CREATE INDEX matches_queue ON taskqueues.matches (queue_id);

CREATE TABLE taskqueues.quarantines (
    bot_id text COLLATE "C" PRIMARY KEY,
    reason text NOT NULL,
    since timestamptz NOT NULL DEFAULT taskqueues.now()
);
"""

STEPS = [Change(_TABLES)]
