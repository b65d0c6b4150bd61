"""Split a job's row into its payload, a live row and an end row. Add attempts, chords and steps.

The old table becomes `payloads` in place, so the arguments are not copied. A view takes its name.
Revision 0016 drops that view's trigger.
"""

from taskqueues.db.migrations.steps import Backfill, Change, grant_as_on

_TABLES = """
INSERT INTO taskqueues.revisions VALUES ('0004', '0004');

ALTER TABLE taskqueues.jobs RENAME TO payloads;
ALTER TABLE taskqueues.payloads RENAME CONSTRAINT jobs_pkey TO payloads_pkey;
ALTER SEQUENCE taskqueues.tickets RENAME TO generations;
ALTER TABLE taskqueues.presence ADD COLUMN trouble text;

CREATE TABLE taskqueues.live_jobs (
    generation bigint NOT NULL DEFAULT nextval('taskqueues.generations'),
    due_at timestamptz NOT NULL,
    expires_at timestamptz,
    deadline_at timestamptz,
    resume_at timestamptz,
    queued_at timestamptz,
    unknown_since timestamptz,
    started_at timestamptz,
    lease_expires_at timestamptz,
    token uuid,
    bytes integer NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    lost integer NOT NULL DEFAULT 0,
    setbacks integer NOT NULL DEFAULT 0,
    resends integer NOT NULL DEFAULT 0,
    priority smallint NOT NULL,
    batch_size smallint NOT NULL,
    slice smallint,
    routed boolean NOT NULL,
    revived boolean NOT NULL DEFAULT false,
    renewed boolean NOT NULL DEFAULT false,
    worker_stopping boolean NOT NULL DEFAULT false,
    id text COLLATE "C" NOT NULL,
    task text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    key_digest text COLLATE "C",
    worker text,
    status text,
    result text,
    error text,
    CONSTRAINT live_jobs_lease CHECK (CASE
        WHEN token IS NULL THEN lease_expires_at IS NULL AND NOT renewed
        ELSE num_nulls(lease_expires_at, queued_at) + num_nonnulls(key_digest, deadline_at) = 0 END)
) WITH (
    fillfactor = 50,
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 1
);
ALTER TABLE taskqueues.live_jobs ADD PRIMARY KEY (id);
CREATE INDEX live_jobs_pending ON taskqueues.live_jobs (queue, priority, due_at, generation)
    WHERE queued_at IS NULL;
CREATE INDEX live_jobs_sent ON taskqueues.live_jobs (renewed, queue, priority, queued_at)
    WHERE queued_at IS NOT NULL;
CREATE INDEX live_jobs_deadline ON taskqueues.live_jobs (deadline_at) WHERE deadline_at IS NOT NULL;
CREATE UNIQUE INDEX live_jobs_key ON taskqueues.live_jobs (key_digest) WHERE key_digest IS NOT NULL;

CREATE TABLE taskqueues.ended_jobs (
    due_at timestamptz NOT NULL,
    expires_at timestamptz,
    started_at timestamptz,
    ended_at timestamptz NOT NULL,
    token uuid,
    attempts integer NOT NULL,
    lost integer NOT NULL,
    slice smallint,
    id text COLLATE "C" NOT NULL,
    task text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    outcome text,
    worker text,
    status text,
    result text,
    error text,
    CONSTRAINT ended_jobs_state CHECK (
        state = ANY('{succeeded,failed,expired,no_resource,cancelled}'))
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 5000);
ALTER TABLE taskqueues.ended_jobs ADD PRIMARY KEY (id);
CREATE INDEX ended_jobs_time ON taskqueues.ended_jobs (state, ended_at);

CREATE TABLE taskqueues.attempts (
    job_id text COLLATE "C",
    number integer,
    worker text NOT NULL,
    started_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    outcome text NOT NULL,
    error text,
    PRIMARY KEY (job_id, number)
);

ALTER TABLE taskqueues.results ADD COLUMN cause_id text COLLATE "C";

CREATE TABLE taskqueues.chords (
    id text COLLATE "C" PRIMARY KEY,
    group_id text COLLATE "C" NOT NULL,
    body_id text COLLATE "C",
    body text NOT NULL,
    nesting text,
    step_ids text[] NOT NULL,
    waiting integer NOT NULL,
    started boolean,
    closed_at timestamptz,
    CONSTRAINT chords_closed CHECK ((started IS NULL) = (closed_at IS NULL))
);
CREATE INDEX chords_group ON taskqueues.chords (group_id);
CREATE INDEX chords_body ON taskqueues.chords (body_id);
CREATE INDEX chords_closing ON taskqueues.chords (started, closed_at) WHERE closed_at IS NOT NULL;

CREATE TABLE taskqueues.chord_counters (
    chord_id text COLLATE "C",
    number integer,
    waiting integer NOT NULL,
    PRIMARY KEY (chord_id, number)
) WITH (fillfactor = 50);

CREATE TABLE taskqueues.chord_parts (
    chord_id text COLLATE "C",
    position integer,
    member_id text COLLATE "C" NOT NULL,
    counter integer NOT NULL,
    done boolean NOT NULL,
    PRIMARY KEY (chord_id, position)
) WITH (fillfactor = 85);
CREATE INDEX chord_parts_member ON taskqueues.chord_parts (member_id);

CREATE TABLE taskqueues.workflows (
    id text COLLATE "C" PRIMARY KEY,
    shape text NOT NULL,
    checked_at timestamptz NOT NULL DEFAULT taskqueues.now()
);
CREATE INDEX workflows_checked ON taskqueues.workflows (checked_at);

CREATE TABLE taskqueues.steps (
    id text COLLATE "C" PRIMARY KEY,
    workflow_id text COLLATE "C" NOT NULL,
    reached boolean NOT NULL,
    cancelled boolean NOT NULL DEFAULT false
) WITH (fillfactor = 85);
CREATE INDEX steps_workflow ON taskqueues.steps (workflow_id);
"""

_COPY_LIVE = """
INSERT INTO taskqueues.live_jobs (
    generation, due_at, expires_at, deadline_at, queued_at, unknown_since, started_at,
    lease_expires_at, token, bytes, attempts, lost, resends, priority, batch_size, slice, routed,
    revived, id, task, queue, key_digest, worker, status, result, error)
SELECT ticket, due_at, expires_at, review_at,
    CASE WHEN state <> 'pending' THEN coalesce(queued_at, due_at) END, unknown_since, started_at,
    CASE WHEN state = 'running' THEN lease_expires_at END, token,
    octet_length(envelope) + octet_length(body), attempts, lost, resends, priority,
    CASE WHEN lost > 0 THEN 1 ELSE batch_size END, slice, route IS NOT NULL,
    revived, id, task, queue, key_digest, worker, status, result, error
FROM taskqueues.payloads WHERE id = ANY(:ids)
"""

# An expired job was waiting when it ended. Of a cancelled one the old row does not tell.
_COPY_ENDED = """
INSERT INTO taskqueues.ended_jobs
SELECT due_at, expires_at, started_at, ended_at, token, attempts, lost, slice, id, task, queue,
    state, CASE WHEN attempts > 0 AND state IN ('succeeded', 'failed') THEN state END,
    worker, status, result, error
FROM taskqueues.payloads WHERE id = ANY(:ids)
"""

_DROP_COPIED_COLUMNS = """
ALTER TABLE taskqueues.payloads
    DROP CONSTRAINT jobs_priority,
    DROP state, DROP key_digest, DROP queue, DROP slice, DROP ticket, DROP due_at, DROP expires_at,
    DROP review_at, DROP queued_at, DROP resends, DROP unknown_since, DROP revived, DROP token,
    DROP lease_expires_at, DROP worker, DROP attempts, DROP lost, DROP status, DROP result,
    DROP error, DROP started_at, DROP ended_at,
    RESET (fillfactor, autovacuum_vacuum_cost_delay),
    SET (autovacuum_vacuum_scale_factor = 0.05);
"""

# FOR SHARE is refused on the nullable side of a join, but passes over the tables of a WITH clause.
_VIEW = """
CREATE VIEW taskqueues.jobs AS
WITH live AS NOT MATERIALIZED (SELECT * FROM taskqueues.live_jobs),
    ended AS NOT MATERIALIZED (SELECT * FROM taskqueues.ended_jobs)
SELECT payload.id, payload.task,
    CASE WHEN live.id IS NULL THEN ended.state WHEN live.token IS NOT NULL THEN 'running'
        WHEN live.queued_at IS NOT NULL THEN 'queued' ELSE 'pending' END AS state,
    payload.envelope, payload.body, payload.on_end, payload.priority, payload.batch_size,
    payload.route, payload.created_at, live.key_digest, live.generation AS ticket,
    live.deadline_at AS review_at, live.queued_at, live.resends, live.unknown_since, live.revived,
    live.lease_expires_at, ended.ended_at,
    coalesce(live.queue, ended.queue) AS queue,
    coalesce(live.slice, ended.slice) AS slice,
    coalesce(live.due_at, ended.due_at) AS due_at,
    coalesce(live.expires_at, ended.expires_at) AS expires_at,
    coalesce(live.token, ended.token) AS token,
    coalesce(live.worker, ended.worker) AS worker,
    coalesce(live.attempts, ended.attempts) AS attempts,
    coalesce(live.lost, ended.lost) AS lost,
    coalesce(live.status, ended.status) AS status,
    coalesce(live.result, ended.result) AS result,
    coalesce(live.error, ended.error) AS error,
    coalesce(live.started_at, ended.started_at) AS started_at
FROM taskqueues.payloads AS payload
LEFT JOIN live ON live.id = payload.id LEFT JOIN ended ON ended.id = payload.id;

CREATE FUNCTION taskqueues.write_as_0003() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        PERFORM FROM taskqueues.add_jobs(CAST(json_build_array(json_build_object(
            'id', NEW.id, 'task', NEW.task, 'envelope', NEW.envelope, 'body', NEW.body,
            'key_digest', NEW.key_digest, 'on_end', NEW.on_end, 'queue', NEW.queue,
            'priority', NEW.priority, 'batch_size', NEW.batch_size, 'eta', NEW.due_at,
            'route', CAST(NEW.route AS text), 'expires_at', NEW.expires_at)) AS text), true)
        WHERE merged_ids IS NULL AND taken_id IS NULL;
        RETURN CASE WHEN FOUND THEN NEW END;
    ELSIF TG_OP = 'DELETE' THEN
        IF OLD.ended_at IS NULL THEN
            DELETE FROM taskqueues.live_jobs WHERE id = OLD.id;
        ELSE
            DELETE FROM taskqueues.ended_jobs WHERE id = OLD.id;
        END IF;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
        DELETE FROM taskqueues.attempts WHERE job_id = OLD.id;
        DELETE FROM taskqueues.payloads WHERE id = OLD.id;
        RETURN OLD;
    END IF;
    RAISE 'this release of taskqueues is too old to change jobs in this database; upgrade it';
END $$;
CREATE TRIGGER write_as_0003 INSTEAD OF INSERT OR UPDATE OR DELETE ON taskqueues.jobs
    FOR EACH ROW EXECUTE FUNCTION taskqueues.write_as_0003();
"""

_GRANTS = grant_as_on(
    *("payloads", "jobs", "live_jobs", "ended_jobs", "attempts"),
    *("chords", "chord_counters", "chord_parts", "workflows", "steps"),
)

STEPS = [
    Change(
        _TABLES,
        ("jobs", "presence", "results"),
        breaks_older_roles="SELECT * FROM taskqueues.jobs WHERE state = 'running'",
    ),
    Backfill("payloads", _COPY_LIVE, where="ended_at IS NULL"),
    Backfill("payloads", _COPY_ENDED, where="ended_at IS NOT NULL"),
    Change(_DROP_COPIED_COLUMNS + _VIEW + _GRANTS, ("payloads",)),
]
