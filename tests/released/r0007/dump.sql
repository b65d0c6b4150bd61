SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA taskqueues;
CREATE FUNCTION taskqueues.add_jobs(jobs text, refuse_taken_ids boolean, OUT xid text, OUT merged_ids text[], OUT twin_ids text[], OUT taken_id text) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    wanted json := CAST(jobs AS json);
    added_ids text[];
    reused_ids text[];
    left_over json[];
    again json[];
    again_ids text[];
    changes json[];
    job json;
    twin_id text;
    done boolean;
BEGIN
    xid := pg_current_xact_id();
    FOR round IN 1..100 LOOP
        WITH given AS MATERIALIZED (
            SELECT job.*, flow_now AS flow, nextval('taskqueues.generations') AS generation,
                greatest(taskqueues.now() + coalesce(countdown, 0) * interval '1 second', eta) AS due,
                coalesce(taskqueues.now() + expires_in * interval '1 second', expires_at) AS expiry
            FROM json_to_recordset(wanted) AS job (
                id text, task text, envelope text, body text, queue text, route text,
                priority smallint, batch_size smallint, key_digest text, on_key text, on_end text,
                tags jsonb, weight float8,
                countdown float8, eta timestamptz, expires_in float8, expires_at timestamptz),
                taskqueues.flow_of(task, queue, NULL, CAST(route AS jsonb), tags)),
        live AS (
            INSERT INTO taskqueues.live_jobs (
                id, task, key_digest, queue, priority, routed, slice, batch_size, bytes, generation,
                flow, due_at, expires_at, deadline_at)
            SELECT id, task, key_digest, queue, coalesce(priority, 0), route IS NOT NULL,
                CASE WHEN queue = '' THEN -1 END, coalesce(batch_size, 1),
                octet_length(envelope) + octet_length(body), generation,
                flow, due, expiry, least(expiry, CASE WHEN queue = '' THEN due END)
            FROM given ON CONFLICT DO NOTHING RETURNING id, generation),
        stored AS (
            INSERT INTO taskqueues.payloads (
                id, task, envelope, body, on_end, priority, batch_size, route, tags, weight)
            SELECT id, task, envelope, body, on_end, coalesce(priority, 0), coalesce(batch_size, 1),
                CAST(route AS jsonb), tags, weight
            FROM given WHERE generation IN (SELECT generation FROM live)
            ON CONFLICT DO NOTHING RETURNING id),
        reused AS (SELECT id FROM live EXCEPT SELECT id FROM stored)
        SELECT added_ids || ARRAY(SELECT id FROM stored), ARRAY(SELECT id FROM reused), ARRAY(
            SELECT to_json(given) FROM given WHERE id IN (SELECT id FROM reused)
                OR NOT EXISTS (SELECT FROM live WHERE live.generation = given.generation)
            ORDER BY generation)
        INTO added_ids, reused_ids, left_over;
        done := cardinality(left_over) = 0;
        EXIT WHEN done;
        -- These met the payload of a job that has ended. They come again once that is gone.
        IF cardinality(reused_ids) > 0 THEN
            DELETE FROM taskqueues.live_jobs WHERE id = ANY(reused_ids);
        END IF;
        again := NULL;
        again_ids := NULL;
        FOREACH job IN ARRAY left_over LOOP
            -- The lock keeps the twin from being claimed before the caller's data is committed.
            IF job ->> 'on_key' IS NULL THEN
                SELECT id INTO twin_id FROM taskqueues.live_jobs
                WHERE key_digest = job ->> 'key_digest' FOR SHARE;
            ELSE
                SELECT id INTO twin_id FROM taskqueues.live_jobs
                WHERE key_digest = job ->> 'key_digest' FOR UPDATE;
            END IF;
            IF FOUND THEN
                IF job ->> 'on_key' IS NOT NULL THEN
                    changes := array_append(changes, job);
                END IF;
                merged_ids := array_append(merged_ids, job ->> 'id');
                twin_ids := array_append(twin_ids, twin_id);
            ELSIF NOT EXISTS (SELECT FROM taskqueues.live_jobs WHERE id = job ->> 'id') THEN
                again := array_append(again, job);
                again_ids := array_append(again_ids, job ->> 'id');
            ELSIF refuse_taken_ids THEN
                DELETE FROM taskqueues.live_jobs WHERE id = ANY(added_ids);
                DELETE FROM taskqueues.payloads WHERE id = ANY(added_ids);
                taken_id := job ->> 'id';
                RETURN;
            END IF;
        END LOOP;
        done := again IS NULL;
        EXIT WHEN done;
        WITH ended AS (DELETE FROM taskqueues.ended_jobs WHERE id = ANY(again_ids) RETURNING id),
        history AS (
            DELETE FROM taskqueues.attempts WHERE job_id = ANY(ARRAY(SELECT id FROM ended)))
        DELETE FROM taskqueues.payloads WHERE id = ANY(ARRAY(SELECT id FROM ended));
        wanted := array_to_json(again);
    END LOOP;
    IF NOT done THEN
        RAISE 'taskqueues has a payload without a job for one of the ids %', again_ids;
    END IF;
    -- These come last, since a refusal could not undo them.
    FOREACH job IN ARRAY coalesce(changes, '{}') LOOP
        PERFORM taskqueues.change_twin(job);
    END LOOP;
END $$;
CREATE FUNCTION taskqueues.admit(ids text[], flows text[]) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    admitted text[];
    moment timestamptz;
    fits boolean;
BEGIN
    -- All buckets are locked first and in one order, so that two claims cannot deadlock. Each later
    -- statement has a snapshot of its own, and so sees the permits of whoever held them before.
    INSERT INTO taskqueues.buckets AS bucket (name, key)
    SELECT DISTINCT name, key FROM unnest(flows) AS flow, taskqueues.buckets_of(flow) ORDER BY 1, 2
    ON CONFLICT (name, key) DO UPDATE SET tokens = bucket.tokens;
    moment := taskqueues.now() + (clock_timestamp() - statement_timestamp());
    FOR job IN 1..cardinality(ids) LOOP
        SELECT coalesce(bool_and(coalesce(least(permits, tokens), 1) >= 1), flows[job] ^@ '+')
        INTO fits FROM taskqueues.buckets_of(flows[job]), taskqueues.room_in(name, key, moment);
        WITH counted AS (
            UPDATE taskqueues.buckets AS bucket
            SET tokens = room.tokens - CAST(fits AS int), counted_at = moment, full_at = moment
                + (most_tokens - room.tokens + CAST(fits AS int)) / per_second * interval '1 second'
            FROM taskqueues.buckets_of(flows[job]) AS used,
                taskqueues.room_in(used.name, used.key, moment) AS room
            WHERE bucket.name = used.name AND bucket.key = used.key AND per_second IS NOT NULL)
        INSERT INTO taskqueues.permits (job_id, attempt, name, key)
        SELECT id, attempts + 1, name, key
        FROM taskqueues.live_jobs, taskqueues.buckets_of(flows[job]) WHERE id = ids[job] AND fits;
        IF fits THEN
            admitted := array_append(admitted, ids[job]);
        ELSE
            UPDATE taskqueues.live_jobs SET queued_at = NULL, flow = flows[job] WHERE id = ids[job];
        END IF;
    END LOOP;
    RETURN admitted;
END $$;
CREATE FUNCTION taskqueues.buckets_of(flow text) RETURNS TABLE(name text, key text)
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT split_part(line, E'\t', 1), split_part(line, E'\t', 2)
    FROM unnest((string_to_array(flow, E'\n'))[2:]) AS line
$$;
CREATE FUNCTION taskqueues.change_twin(job json) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    given record;
BEGIN
    SELECT * INTO given FROM json_to_record(job) AS fields (
        key_digest text, on_key text, envelope text, body text, queue text, route text, flow text,
        priority smallint, batch_size smallint, tags jsonb, weight float8,
        due timestamptz, expiry timestamptz);
    IF given.on_key = 'sooner' THEN
        -- No expiry is the latest of all. A job that is in a slice must also keep to that one's end.
        UPDATE taskqueues.live_jobs AS twin SET (due_at, expires_at, deadline_at) = (
            SELECT due, expiry, least(expiry, CASE WHEN twin.slice < 0 THEN due END, (
                SELECT due + sum(CAST(piece ->> 'expiration' AS float8)) * interval '1 second'
                FROM taskqueues.payloads,
                    jsonb_array_elements(route -> 'slices') WITH ORDINALITY AS slices (piece, number)
                WHERE id = twin.id AND number <= twin.slice + 1))
            FROM (
                SELECT least(twin.due_at, given.due) AS due,
                    CASE WHEN num_nulls(twin.expires_at, given.expiry) = 0
                        THEN greatest(twin.expires_at, given.expiry) END AS expiry) AS times)
        WHERE key_digest = given.key_digest;
        RETURN;
    END IF;
    -- The new generation outdates a message that holds the old arguments.
    WITH twin AS (
        UPDATE taskqueues.live_jobs
        SET generation = DEFAULT, queued_at = NULL, resume_at = NULL, resends = 0,
            queue = given.queue, priority = given.priority, flow = given.flow,
            routed = given.route IS NOT NULL, slice = CASE WHEN given.queue = '' THEN -1 END,
            batch_size = given.batch_size,
            bytes = octet_length(given.envelope) + octet_length(given.body),
            due_at = given.due, expires_at = given.expiry,
            deadline_at = least(given.expiry, CASE WHEN given.queue = '' THEN given.due END)
        WHERE key_digest = given.key_digest RETURNING id)
    UPDATE taskqueues.payloads
    SET envelope = given.envelope, body = given.body, priority = given.priority,
        batch_size = given.batch_size, route = CAST(given.route AS jsonb), tags = given.tags,
        weight = given.weight
    WHERE id = (SELECT id FROM twin);
END $$;
CREATE FUNCTION taskqueues.compares(has text[], tests text[]) RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $$
DECLARE
    test text;
    head text;
    key text;
    last_key text;
    pair text;
    bound numeric[];
    -- The bot's values of the key that have passed all of its tests so far. Those are adjacent.
    passed text[];
    passing text[];
    value text;
BEGIN
    FOREACH test IN ARRAY coalesce(tests, '{}') LOOP
        head := split_part(test, ':', 1);
        key := rtrim(head, '<>!=');
        IF head = key || '!=' THEN
            IF key || substr(test, length(head) + 1) = ANY(has) THEN
                RETURN false;
            END IF;
            CONTINUE;
        END IF;
        IF key IS DISTINCT FROM last_key THEN
            last_key := key;
            passed := '{}';
            FOREACH pair IN ARRAY has LOOP
                IF pair ^@ (key || ':') THEN
                    passed := array_append(passed, substr(pair, length(key) + 2));
                END IF;
            END LOOP;
        END IF;
        bound := taskqueues.version(split_part(test, ':', 2));
        passing := '{}';
        FOREACH value IN ARRAY passed LOOP
            IF (CASE substr(head, length(key) + 1)
                WHEN '>=' THEN taskqueues.version(value) >= bound
                WHEN '>' THEN taskqueues.version(value) > bound
                WHEN '<=' THEN taskqueues.version(value) <= bound
                ELSE taskqueues.version(value) < bound END)
            THEN
                passing := array_append(passing, value);
            END IF;
        END LOOP;
        IF cardinality(passing) = 0 THEN
            RETURN false;
        END IF;
        passed := passing;
    END LOOP;
    RETURN true;
END $$;
CREATE FUNCTION taskqueues.flow_of(job_task text, job_queue text, job_slice integer, job_route jsonb, job_tags jsonb) RETURNS TABLE(flow_now text)
    LANGUAGE sql STABLE
    AS $$
    SELECT coalesce(
        (
            SELECT '!' || id FROM taskqueues.pauses
            WHERE (task IS NULL OR task = job_task) AND (queue IS NULL OR queue = job_queue)
                AND (tags IS NULL OR tags <@ job_tags)
                AND (dimensions IS NULL OR dimensions <@ (coalesce(
                    job_route -> 'slices' -> nullif(job_slice, -1), job_route) -> 'dimensions'))
            ORDER BY id LIMIT 1),
        (
            SELECT nullif('+' || coalesce(job_tags ->> fair_by, '') || coalesce((
                SELECT string_agg(
                    E'\n' || key || E'\t' || coalesce(job_tags ->> value, ''), '' ORDER BY key)
                FROM jsonb_each_text(limits)), ''), '+')
            FROM taskqueues.task_rules WHERE task = ANY(ARRAY[job_task, ''])
            ORDER BY task DESC LIMIT 1),
        '~')
    OFFSET 0
$$;
CREATE FUNCTION taskqueues.is_reserved_for(has text[], needs text[]) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT has && ARRAY(
        SELECT '!only:' || btrim(split_part(need, ':', 1), '#<>=') FROM unnest(needs) AS need)
$$;
CREATE FUNCTION taskqueues.now() RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$ SELECT to_timestamp(1798287434.43396) $$;
CREATE FUNCTION taskqueues.room_in(bucket_name text, bucket_key text, moment timestamp with time zone) RETURNS TABLE(permits integer, tokens double precision, concurrency integer, per_second double precision, most_tokens double precision)
    LANGUAGE sql STABLE
    AS $$
    SELECT
        CASE WHEN concurrency IS NOT NULL THEN concurrency - (
            SELECT CAST(count(*) AS int) FROM taskqueues.permits
            WHERE name = bucket_name AND key = bucket_key) END,
        least(most_tokens, (
            SELECT tokens + per_second * greatest(extract(epoch FROM moment - counted_at), 0)
            FROM taskqueues.buckets WHERE name = bucket_name AND key = bucket_key)),
        concurrency, per_second, most_tokens
    FROM taskqueues.limits WHERE name = bucket_name
$$;
CREATE FUNCTION taskqueues.satisfies(has text[], pairs text[], tests text[]) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT has @> pairs AND (tests IS NULL OR taskqueues.compares(has, tests))
        AND (NOT has[1] ^@ '!only:' OR taskqueues.is_reserved_for(has, pairs || tests))
$$;
CREATE FUNCTION taskqueues.version(value text) RETURNS numeric[]
    LANGUAGE sql IMMUTABLE
    AS $_$
    SELECT CASE WHEN value ~ '^[0-9]+(\.[0-9]+)*$' THEN
        CAST(string_to_array(regexp_replace(value, '(\.0+)+$', ''), '.') AS numeric[]) END
$_$;
CREATE FUNCTION taskqueues.write_as_0003() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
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
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.counters (
    name text NOT NULL,
    value integer NOT NULL
);
CREATE TABLE public.deferred (
    value integer
);
CREATE TABLE public.effects (
    label text NOT NULL,
    worker text
);
CREATE TABLE taskqueues.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE taskqueues.attempts (
    job_id text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    worker text NOT NULL,
    started_at timestamp with time zone NOT NULL,
    ended_at timestamp with time zone NOT NULL,
    outcome text NOT NULL,
    error text
);
CREATE TABLE taskqueues.bots (
    id text NOT NULL COLLATE pg_catalog."C",
    pairs text[] NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    owner text,
    created_at timestamp with time zone DEFAULT taskqueues.now() NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    rescan_counter bigint NOT NULL,
    rescan_due_at timestamp with time zone,
    rescan_reason text,
    rescan_enqueued_at timestamp with time zone,
    rescan_finished_at timestamp with time zone,
    node text
)
WITH (fillfactor='70');
CREATE TABLE taskqueues.buckets (
    name text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    tokens double precision,
    counted_at timestamp with time zone,
    full_at timestamp with time zone
)
WITH (fillfactor='50');
CREATE TABLE taskqueues.chord_counters (
    chord_id text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    waiting integer NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE taskqueues.chord_members (
    chord_id text NOT NULL COLLATE pg_catalog."C",
    member_id text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE taskqueues.chord_parts (
    chord_id text NOT NULL COLLATE pg_catalog."C",
    "position" integer NOT NULL,
    member_id text NOT NULL COLLATE pg_catalog."C",
    counter integer NOT NULL,
    done boolean NOT NULL
)
WITH (fillfactor='85');
CREATE TABLE taskqueues.chords (
    id text NOT NULL COLLATE pg_catalog."C",
    group_id text NOT NULL COLLATE pg_catalog."C",
    body_id text COLLATE pg_catalog."C",
    body text NOT NULL,
    nesting text,
    step_ids text[] NOT NULL,
    waiting integer NOT NULL,
    started boolean,
    closed_at timestamp with time zone,
    CONSTRAINT chords_closed CHECK (((started IS NULL) = (closed_at IS NULL)))
);
CREATE TABLE taskqueues.cron_slots (
    name text NOT NULL COLLATE pg_catalog."C",
    slot timestamp with time zone NOT NULL,
    origin text NOT NULL,
    state text NOT NULL,
    job_id text COLLATE pg_catalog."C",
    reason text,
    closed_at timestamp with time zone,
    CONSTRAINT cron_slots_closed CHECK (((state = ANY (ARRAY['waiting'::text, 'started'::text])) = (closed_at IS NULL)))
);
CREATE TABLE taskqueues.crons (
    name text NOT NULL COLLATE pg_catalog."C",
    schedule text NOT NULL,
    timezone text NOT NULL,
    signature text NOT NULL,
    catch_up text NOT NULL,
    overlap text NOT NULL,
    jitter double precision NOT NULL,
    enabled boolean DEFAULT false NOT NULL,
    generation bigint DEFAULT 0 NOT NULL,
    last_rewind timestamp with time zone,
    tick_at timestamp with time zone,
    tick_nonce bigint,
    failures integer DEFAULT 0 NOT NULL,
    CONSTRAINT crons_tick CHECK (((tick_at IS NULL) = (tick_nonce IS NULL)))
);
CREATE TABLE taskqueues.cursors (
    name text NOT NULL COLLATE pg_catalog."C",
    scope text NOT NULL COLLATE pg_catalog."C",
    watermark timestamp with time zone NOT NULL,
    fence bigint DEFAULT 0 NOT NULL,
    token uuid,
    holder text,
    locked_until timestamp with time zone,
    deadline timestamp with time zone,
    held boolean DEFAULT false NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    error text,
    completed_at timestamp with time zone,
    CONSTRAINT cursors_lock CHECK (((token IS NULL) OR (locked_until <= deadline))),
    CONSTRAINT cursors_unlocked CHECK (((token IS NULL) = (locked_until IS NULL)))
);
CREATE TABLE taskqueues.ended_jobs (
    due_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    token uuid,
    attempts integer NOT NULL,
    lost integer NOT NULL,
    slice smallint,
    id text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    outcome text,
    worker text,
    status text,
    result text,
    error text,
    cause text COLLATE pg_catalog."C",
    CONSTRAINT ended_jobs_state CHECK ((state = ANY ('{succeeded,failed,expired,no_resource,cancelled}'::text[])))
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_threshold='5000');
CREATE SEQUENCE taskqueues.generations
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE taskqueues.live_jobs (
    generation bigint DEFAULT nextval('taskqueues.generations'::regclass) NOT NULL,
    due_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone,
    deadline_at timestamp with time zone,
    resume_at timestamp with time zone,
    queued_at timestamp with time zone,
    unknown_since timestamp with time zone,
    started_at timestamp with time zone,
    lease_expires_at timestamp with time zone,
    token uuid,
    bytes integer NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    lost integer DEFAULT 0 NOT NULL,
    setbacks integer DEFAULT 0 NOT NULL,
    resends integer DEFAULT 0 NOT NULL,
    priority smallint NOT NULL,
    batch_size smallint NOT NULL,
    slice smallint,
    routed boolean NOT NULL,
    revived boolean DEFAULT false NOT NULL,
    renewed boolean DEFAULT false NOT NULL,
    worker_stopping boolean DEFAULT false NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    key_digest text COLLATE pg_catalog."C",
    worker text,
    status text,
    result text,
    error text,
    flow text DEFAULT '~'::text NOT NULL COLLATE pg_catalog."C",
    CONSTRAINT live_jobs_lease CHECK (
CASE
    WHEN (token IS NULL) THEN ((lease_expires_at IS NULL) AND (NOT renewed))
    ELSE ((num_nulls(lease_expires_at, queued_at) + num_nonnulls(key_digest, deadline_at)) = 0)
END)
)
WITH (fillfactor='50', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='1');
CREATE TABLE taskqueues.payloads (
    id text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    envelope text NOT NULL,
    body text NOT NULL,
    priority smallint NOT NULL,
    batch_size smallint DEFAULT 1 NOT NULL,
    route jsonb,
    created_at timestamp with time zone DEFAULT taskqueues.now() NOT NULL,
    on_end text,
    tags jsonb,
    weight double precision
)
WITH (autovacuum_vacuum_threshold='5000', autovacuum_vacuum_scale_factor='0.05');
CREATE VIEW taskqueues.jobs AS
 WITH live AS NOT MATERIALIZED (
         SELECT live_jobs.generation,
            live_jobs.due_at,
            live_jobs.expires_at,
            live_jobs.deadline_at,
            live_jobs.resume_at,
            live_jobs.queued_at,
            live_jobs.unknown_since,
            live_jobs.started_at,
            live_jobs.lease_expires_at,
            live_jobs.token,
            live_jobs.bytes,
            live_jobs.attempts,
            live_jobs.lost,
            live_jobs.setbacks,
            live_jobs.resends,
            live_jobs.priority,
            live_jobs.batch_size,
            live_jobs.slice,
            live_jobs.routed,
            live_jobs.revived,
            live_jobs.renewed,
            live_jobs.worker_stopping,
            live_jobs.id,
            live_jobs.task,
            live_jobs.queue,
            live_jobs.key_digest,
            live_jobs.worker,
            live_jobs.status,
            live_jobs.result,
            live_jobs.error
           FROM taskqueues.live_jobs
        ), ended AS NOT MATERIALIZED (
         SELECT ended_jobs.due_at,
            ended_jobs.expires_at,
            ended_jobs.started_at,
            ended_jobs.ended_at,
            ended_jobs.token,
            ended_jobs.attempts,
            ended_jobs.lost,
            ended_jobs.slice,
            ended_jobs.id,
            ended_jobs.task,
            ended_jobs.queue,
            ended_jobs.state,
            ended_jobs.outcome,
            ended_jobs.worker,
            ended_jobs.status,
            ended_jobs.result,
            ended_jobs.error
           FROM taskqueues.ended_jobs
        )
 SELECT payload.id,
    payload.task,
        CASE
            WHEN (live.id IS NULL) THEN ended.state
            WHEN (live.token IS NOT NULL) THEN 'running'::text
            WHEN (live.queued_at IS NOT NULL) THEN 'queued'::text
            ELSE 'pending'::text
        END AS state,
    payload.envelope,
    payload.body,
    payload.on_end,
    payload.priority,
    payload.batch_size,
    payload.route,
    payload.created_at,
    live.key_digest,
    live.generation AS ticket,
    live.deadline_at AS review_at,
    live.queued_at,
    live.resends,
    live.unknown_since,
    live.revived,
    live.lease_expires_at,
    ended.ended_at,
    COALESCE(live.queue, ended.queue) AS queue,
    COALESCE(live.slice, ended.slice) AS slice,
    COALESCE(live.due_at, ended.due_at) AS due_at,
    COALESCE(live.expires_at, ended.expires_at) AS expires_at,
    COALESCE(live.token, ended.token) AS token,
    COALESCE(live.worker, ended.worker) AS worker,
    COALESCE(live.attempts, ended.attempts) AS attempts,
    COALESCE(live.lost, ended.lost) AS lost,
    COALESCE(live.status, ended.status) AS status,
    COALESCE(live.result, ended.result) AS result,
    COALESCE(live.error, ended.error) AS error,
    COALESCE(live.started_at, ended.started_at) AS started_at
   FROM ((taskqueues.payloads payload
     LEFT JOIN live ON ((live.id = payload.id)))
     LEFT JOIN ended ON ((ended.id = payload.id)));
CREATE TABLE taskqueues.limits (
    name text NOT NULL COLLATE pg_catalog."C",
    declared jsonb NOT NULL,
    overrides jsonb NOT NULL,
    concurrency integer,
    per_second double precision,
    most_tokens double precision
);
CREATE TABLE taskqueues.matches (
    bot_id text NOT NULL COLLATE pg_catalog."C",
    queue_id bigint NOT NULL
);
CREATE TABLE taskqueues.pauses (
    id text NOT NULL COLLATE pg_catalog."C",
    task text COLLATE pg_catalog."C",
    queue text COLLATE pg_catalog."C",
    dimensions jsonb,
    tags jsonb,
    paused_at timestamp with time zone DEFAULT taskqueues.now() NOT NULL
);
CREATE TABLE taskqueues.permits (
    job_id text NOT NULL COLLATE pg_catalog."C",
    attempt integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000');
CREATE TABLE taskqueues.presence (
    role text NOT NULL COLLATE pg_catalog."C",
    host text NOT NULL COLLATE pg_catalog."C",
    pid integer NOT NULL,
    queues text[] NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    alive_until timestamp with time zone NOT NULL,
    trouble text
);
CREATE TABLE taskqueues.quarantines (
    bot_id text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL,
    since timestamp with time zone DEFAULT taskqueues.now() NOT NULL
);
CREATE TABLE taskqueues.queue_sets (
    id bigint NOT NULL,
    queue_id bigint NOT NULL,
    scope text NOT NULL COLLATE pg_catalog."C",
    pairs text[] NOT NULL COLLATE pg_catalog."C",
    tests text[] COLLATE pg_catalog."C"
);
ALTER TABLE taskqueues.queue_sets ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME taskqueues.queue_sets_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE taskqueues.queues (
    id bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    dimensions jsonb NOT NULL,
    scanned boolean DEFAULT false NOT NULL,
    created_at timestamp with time zone DEFAULT taskqueues.now() NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    resources jsonb
);
ALTER TABLE taskqueues.queues ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME taskqueues.queues_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE SEQUENCE taskqueues.rescan_counters
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE taskqueues.results (
    id text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL,
    result text NOT NULL,
    stored_at timestamp with time zone NOT NULL,
    cause_id text COLLATE pg_catalog."C"
);
CREATE TABLE taskqueues.revisions (
    revision text NOT NULL COLLATE pg_catalog."C",
    oldest_reader text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE taskqueues.steps (
    id text NOT NULL COLLATE pg_catalog."C",
    workflow_id text NOT NULL COLLATE pg_catalog."C",
    reached boolean NOT NULL,
    cancelled boolean DEFAULT false NOT NULL
)
WITH (fillfactor='85');
CREATE TABLE taskqueues.task_rules (
    task text NOT NULL COLLATE pg_catalog."C",
    fair_by text,
    limits jsonb NOT NULL
);
CREATE TABLE taskqueues.workflows (
    id text NOT NULL COLLATE pg_catalog."C",
    shape text NOT NULL,
    checked_at timestamp with time zone DEFAULT taskqueues.now() NOT NULL
);
INSERT INTO public.effects VALUES ('plain', '');
INSERT INTO public.effects VALUES ('retried', 'w');
INSERT INTO taskqueues.alembic_version VALUES ('0007');
INSERT INTO taskqueues.attempts VALUES ('spent', 1, 'w@local', '2026-12-26 12:17:11.782143+00', '2026-12-26 12:17:11.800411+00', 'retried', 'Traceback (most recent call last):
  File "trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 86, in body
    return _as_job(run, run.claim, call)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 114, in _as_job
    value = _without_exit(call)
            ^^^^^^^^^^^^^^^^^^^
  File "task.py", line 132, in _without_exit
    return call()
           ^^^^^^
  File "task.py", line 70, in call
    value = function(*args, **kwargs)
            ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "project.py", line 241, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 963, in retry
    raise ret
celery.exceptions.Retry: Retry in 0.2s: KeyError(''spent'')
');
INSERT INTO taskqueues.attempts VALUES ('spent', 2, 'w@local', '2026-12-26 12:17:12.010483+00', '2026-12-26 12:17:12.023879+00', 'retried', 'Traceback (most recent call last):
  File "trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 86, in body
    return _as_job(run, run.claim, call)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 114, in _as_job
    value = _without_exit(call)
            ^^^^^^^^^^^^^^^^^^^
  File "task.py", line 132, in _without_exit
    return call()
           ^^^^^^
  File "task.py", line 70, in call
    value = function(*args, **kwargs)
            ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "project.py", line 241, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 963, in retry
    raise ret
celery.exceptions.Retry: Retry in 0.2s: KeyError(''spent'')
');
INSERT INTO taskqueues.attempts VALUES ('spent', 3, 'w@local', '2026-12-26 12:17:12.236048+00', '2026-12-26 12:17:12.247878+00', 'retried', 'Traceback (most recent call last):
  File "trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 86, in body
    return _as_job(run, run.claim, call)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 114, in _as_job
    value = _without_exit(call)
            ^^^^^^^^^^^^^^^^^^^
  File "task.py", line 132, in _without_exit
    return call()
           ^^^^^^
  File "task.py", line 70, in call
    value = function(*args, **kwargs)
            ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "project.py", line 241, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 963, in retry
    raise ret
celery.exceptions.Retry: Retry in 0.2s: KeyError(''spent'')
');
INSERT INTO taskqueues.attempts VALUES ('retried', 1, 'w@local', '2026-12-26 12:17:13.292242+00', '2026-12-26 12:17:13.302572+00', 'retried', 'Traceback (most recent call last):
  File "trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 86, in body
    return _as_job(run, run.claim, call)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 114, in _as_job
    value = _without_exit(call)
            ^^^^^^^^^^^^^^^^^^^
  File "task.py", line 132, in _without_exit
    return call()
           ^^^^^^
  File "task.py", line 70, in call
    value = function(*args, **kwargs)
            ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "project.py", line 241, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 963, in retry
    raise ret
celery.exceptions.Retry: Retry in 0.2s: KeyError(''retried'')
');
INSERT INTO taskqueues.attempts VALUES ('retried', 2, 'w@local', '2026-12-26 12:17:13.510604+00', '2026-12-26 12:17:13.52181+00', 'retried', 'Traceback (most recent call last):
  File "trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 86, in body
    return _as_job(run, run.claim, call)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 114, in _as_job
    value = _without_exit(call)
            ^^^^^^^^^^^^^^^^^^^
  File "task.py", line 132, in _without_exit
    return call()
           ^^^^^^
  File "task.py", line 70, in call
    value = function(*args, **kwargs)
            ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "project.py", line 241, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 963, in retry
    raise ret
celery.exceptions.Retry: Retry in 0.2s: KeyError(''retried'')
');
INSERT INTO taskqueues.bots VALUES ('quarantined', '{id:quarantined,os:late,pool:default}', '6a890881adecd93d51184928aaedb799', NULL, '2026-12-26 12:17:14.341005+00', '2026-12-26 12:17:14.341005+00', 1, '2026-12-26 12:45:11.003613+00', '+id:quarantined +os:late +pool:default', '2026-12-26 12:17:14.341005+00', NULL, NULL);
INSERT INTO taskqueues.bots VALUES ('idle', '{id:idle,os:other,pool:farm}', '204e4db1158076c1fef76f9c0010a947', NULL, '2026-12-26 12:17:14.352146+00', '2026-12-26 12:17:14.352146+00', 2, '2026-12-26 12:50:07.970032+00', '+id:idle +os:other +pool:farm', '2026-12-26 12:17:14.352146+00', NULL, NULL);
INSERT INTO taskqueues.buckets VALUES ('slots', 'acme', NULL, NULL, NULL);
INSERT INTO taskqueues.chord_counters VALUES ('01a2b248-9dd6-7f0d-8286-344b399b6be6', 0, 0);
INSERT INTO taskqueues.chord_counters VALUES ('01a2b248-9dd6-7f0d-8286-344b399b6be6', 1, 0);
INSERT INTO taskqueues.chord_counters VALUES ('01a2b248-a028-769d-ae03-5ce500fe5ae8', 1, 1);
INSERT INTO taskqueues.chord_counters VALUES ('01a2b248-a028-769d-ae03-5ce500fe5ae8', 0, 0);
INSERT INTO taskqueues.chord_parts VALUES ('01a2b248-9dd6-7f0d-8286-344b399b6be6', 0, '7dbdb1b5-753d-4ad5-9acf-0544735c9b07', 0, true);
INSERT INTO taskqueues.chord_parts VALUES ('01a2b248-9dd6-7f0d-8286-344b399b6be6', 1, 'failed-member', 1, true);
INSERT INTO taskqueues.chord_parts VALUES ('01a2b248-a028-769d-ae03-5ce500fe5ae8', 1, 'a8250235-3bf3-4d62-bf9c-b5e80c047fb5', 1, false);
INSERT INTO taskqueues.chord_parts VALUES ('01a2b248-a028-769d-ae03-5ce500fe5ae8', 0, '098c6318-f3a7-4d33-9c80-45f19b0a51e1', 0, true);
INSERT INTO taskqueues.chords VALUES ('01a2b248-9dd6-7f0d-8286-344b399b6be6', '56736ba1-2576-4431-8af1-ed135f962ca6', 'failed-body', '{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"failed-body","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a","group_id":"56736ba1-2576-4431-8af1-ed135f962ca6"},"subtask_type":null,"immutable":false}', NULL, '{failed-body}', 0, false, '2026-12-26 12:17:13.24493+00');
INSERT INTO taskqueues.chords VALUES ('01a2b248-a028-769d-ae03-5ce500fe5ae8', '59a3ba24-5b61-423c-adc5-4814ad71ad2d', 'chord-body', '{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"chord-body","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a","group_id":"59a3ba24-5b61-423c-adc5-4814ad71ad2d"},"subtask_type":null,"immutable":false}', NULL, '{chord-body}', 1, NULL, NULL);
INSERT INTO taskqueues.cron_slots VALUES ('manual', '2026-12-26 12:17:14.310664+00', 'trigger', 'started', '9e7f320e-530e-4bf8-ae0a-405e09e1ecc1', NULL, NULL);
INSERT INTO taskqueues.crons VALUES ('hourly', 'with 1h interval', 'UTC', '{"args": [], "kwargs": {}, "options": {"taskqueues_fallback": {}}, "task": "tests.project.slot"}', 'latest', 'skip', 0, true, 2, '2026-12-26 12:17:14.29886+00', '2026-12-26 13:17:14.29886+00', 6559926261472933026, 0);
INSERT INTO taskqueues.crons VALUES ('manual', 'triggered', 'UTC', '{"args": ["triggered"], "kwargs": {}, "options": {"taskqueues_fallback": {}}, "task": "tests.project.effect"}', 'latest', 'skip', 0, true, 2, '2026-12-26 12:17:14.307404+00', '9000-01-01 00:00:00+00', 1126527587426073705, 0);
INSERT INTO taskqueues.crons VALUES ('paused', '0 9 * * *', 'Europe/Berlin', '{"args": ["paused"], "kwargs": {}, "options": {"taskqueues_fallback": {}}, "task": "tests.project.effect"}', 'latest', 'skip', 0, false, 3, NULL, NULL, NULL, 0);
INSERT INTO taskqueues.cursors VALUES ('export', 'com', '2026-12-25 00:17:14.334813+00', 0, NULL, NULL, NULL, NULL, false, 0, NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:11.604043+00', NULL, '2026-12-26 12:17:11.65138+00', '2026-12-26 12:17:11.663724+00', NULL, 1, 0, NULL, 'succeeded', 'tests.project.echo', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":[["a\u0000b \ud83e\udd80",{"deep":[1.5,null]}],{}],"traceback":null,"children":[],"date_done":"2026-12-26T12:17:11.657334+00:00"}', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:11.681264+00', NULL, '2026-12-26 12:17:11.702471+00', '2026-12-26 12:17:11.724016+00', NULL, 1, 0, NULL, 'failed', 'tests.project.boom', 'celery', 'failed', 'failed', 'w@local', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["failed"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 86, in body\n    return _as_job(run, run.claim, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 114, in _as_job\n    value = _without_exit(call)\n            ^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 132, in _without_exit\n    return call()\n           ^^^^^^\n  File \"task.py\", line 70, in call\n    value = function(*args, **kwargs)\n            ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"project.py\", line 227, in boom\n    raise ValueError(label)\nValueError: failed\n","children":[],"date_done":"2026-12-26T12:17:11.719298+00:00"}', 'Traceback (most recent call last):
  File "trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 86, in body
    return _as_job(run, run.claim, call)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 114, in _as_job
    value = _without_exit(call)
            ^^^^^^^^^^^^^^^^^^^
  File "task.py", line 132, in _without_exit
    return call()
           ^^^^^^
  File "task.py", line 70, in call
    value = function(*args, **kwargs)
            ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "project.py", line 227, in boom
    raise ValueError(label)
ValueError: failed
', 'ValueError: failed');
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:12.449242+00', NULL, '2026-12-26 12:17:12.457188+00', '2026-12-26 12:17:12.467258+00', NULL, 4, 0, NULL, 'spent', 'tests.project.flaky', 'celery', 'failed', 'failed', 'w@local', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"KeyError","exc_message":["spent"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 86, in body\n    return _as_job(run, run.claim, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 114, in _as_job\n    value = _without_exit(call)\n            ^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 132, in _without_exit\n    return call()\n           ^^^^^^\n  File \"task.py\", line 70, in call\n    value = function(*args, **kwargs)\n            ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"project.py\", line 241, in flaky\n    raise self.retry(countdown=0.2, exc=KeyError(label))\n          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 942, in retry\n    raise_with_context(exc)\n  File \"serialization.py\", line 273, in raise_with_context\n    raise exc from exc_info[1]\nKeyError: ''spent''\n","children":[],"date_done":"2026-12-26T12:17:12.464939+00:00","parent_id":"spent"}', 'Traceback (most recent call last):
  File "trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 86, in body
    return _as_job(run, run.claim, call)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 114, in _as_job
    value = _without_exit(call)
            ^^^^^^^^^^^^^^^^^^^
  File "task.py", line 132, in _without_exit
    return call()
           ^^^^^^
  File "task.py", line 70, in call
    value = function(*args, **kwargs)
            ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "project.py", line 241, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 942, in retry
    raise_with_context(exc)
  File "serialization.py", line 273, in raise_with_context
    raise exc from exc_info[1]
KeyError: ''spent''
', 'KeyError:');
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:12.492284+00', '2026-12-26 12:17:12.592284+00', NULL, '2026-12-26 12:17:13.018714+00', NULL, 0, 0, NULL, 'expired', 'tests.project.effect', 'elsewhere', 'expired', NULL, NULL, 'REVOKED', '{"status": "REVOKED", "result": {"exc_type": "TaskRevokedError", "exc_module": "celery.exceptions", "exc_message": ["expired before it started"]}, "traceback": null, "date_done": "2026-12-26T12:17:13.017052+00:00"}', 'expired before it started', 'expired before it started');
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.02129+00', NULL, '2026-12-26 12:17:13.038124+00', '2026-12-26 12:17:13.044396+00', NULL, 1, 0, NULL, '01a2b248-9d3c-7954-b686-5cc742dd1da6', 'taskqueues-report-ends', 'taskqueues-system', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.053313+00', NULL, NULL, '2026-12-26 12:17:13.070028+00', NULL, 0, 0, -1, 'refused', 'tests.project.effect', '', 'no_resource', NULL, NULL, 'FAILURE', '{"status": "FAILURE", "result": {"exc_type": "TaskQueuesError", "exc_module": "taskqueues.errors", "exc_message": ["no live bot matches any of its slices"]}, "traceback": null, "date_done": "2026-12-26T12:17:13.068914+00:00"}', 'no live bot matches any of its slices', 'no live bot matches any of its slices');
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.072558+00', NULL, '2026-12-26 12:17:13.093046+00', '2026-12-26 12:17:13.099562+00', NULL, 1, 0, NULL, '01a2b248-9d70-7441-8df2-c5a1acfc3b4d', 'taskqueues-report-ends', 'taskqueues-system', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:18:13.092191+00', NULL, NULL, '2026-12-26 12:17:13.102271+00', NULL, 0, 0, NULL, 'cancelled', 'tests.project.effect', 'celery', 'cancelled', NULL, NULL, 'REVOKED', '{"status": "REVOKED", "result": {"exc_type": "TaskRevokedError", "exc_module": "celery.exceptions", "exc_message": ["cancelled"]}, "traceback": null, "date_done": "2026-12-26T12:17:13.100773+00:00"}', 'cancelled', 'cancelled');
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.113615+00', NULL, '2026-12-26 12:17:13.128213+00', '2026-12-26 12:17:13.133925+00', NULL, 1, 0, NULL, 'd8011258-0f71-4471-a9d5-99ac9153d2ec', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":2,"traceback":null,"children":[],"date_done":"2026-12-26T12:17:13.131975+00:00","group_id":"saved-group"}', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.113615+00', NULL, '2026-12-26 12:17:13.140744+00', '2026-12-26 12:17:13.149577+00', NULL, 1, 0, NULL, 'bfce9bca-0f48-4bbe-ae52-91071a72c724', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":4,"traceback":null,"children":[],"date_done":"2026-12-26T12:17:13.146263+00:00","group_id":"saved-group"}', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.178105+00', NULL, '2026-12-26 12:17:13.189815+00', '2026-12-26 12:17:13.192916+00', NULL, 1, 0, NULL, '7dbdb1b5-753d-4ad5-9acf-0544735c9b07', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":3,"traceback":null,"children":[],"date_done":"2026-12-26T12:17:13.191555+00:00","group_id":"56736ba1-2576-4431-8af1-ed135f962ca6"}', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.178105+00', NULL, '2026-12-26 12:17:13.190386+00', '2026-12-26 12:17:13.203554+00', NULL, 1, 0, NULL, 'failed-member', 'tests.project.fails_until', 'celery', 'failed', 'failed', 'w@local', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["mended"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 86, in body\n    return _as_job(run, run.claim, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 114, in _as_job\n    value = _without_exit(call)\n            ^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 132, in _without_exit\n    return call()\n           ^^^^^^\n  File \"task.py\", line 70, in call\n    value = function(*args, **kwargs)\n            ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"project.py\", line 114, in fails_until\n    raise ValueError(gate)\nValueError: mended\n","children":[],"date_done":"2026-12-26T12:17:13.199122+00:00","group_id":"56736ba1-2576-4431-8af1-ed135f962ca6"}', 'Traceback (most recent call last):
  File "trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 86, in body
    return _as_job(run, run.claim, call)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "task.py", line 114, in _as_job
    value = _without_exit(call)
            ^^^^^^^^^^^^^^^^^^^
  File "task.py", line 132, in _without_exit
    return call()
           ^^^^^^
  File "task.py", line 70, in call
    value = function(*args, **kwargs)
            ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "project.py", line 114, in fails_until
    raise ValueError(gate)
ValueError: mended
', 'ValueError: mended');
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.213581+00', NULL, '2026-12-26 12:17:13.234198+00', '2026-12-26 12:17:13.247284+00', NULL, 1, 0, NULL, '01a2b248-9dfc-7281-ac30-84dceebd785f', 'taskqueues-finish-chord', 'taskqueues-system', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.72308+00', NULL, '2026-12-26 12:17:13.729266+00', '2026-12-26 12:17:13.734658+00', NULL, 3, 0, NULL, 'retried', 'tests.project.flaky', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":"w","traceback":null,"children":[],"date_done":"2026-12-26T12:17:13.733412+00:00","parent_id":"retried"}', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.742275+00', NULL, '2026-12-26 12:17:13.751827+00', '2026-12-26 12:17:13.755576+00', NULL, 1, 0, NULL, '7b0f3022-6d6d-4fd4-9f73-7ae90a979fa5', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":3,"traceback":null,"children":[[["3db58578-cb51-4451-8022-15f21e0ceb2c",null],null]],"date_done":"2026-12-26T12:17:13.754238+00:00"}', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.772062+00', NULL, '2026-12-26 12:17:13.784884+00', '2026-12-26 12:17:13.787969+00', NULL, 1, 0, NULL, '098c6318-f3a7-4d33-9c80-45f19b0a51e1', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":3,"traceback":null,"children":[],"date_done":"2026-12-26T12:17:13.785979+00:00","group_id":"59a3ba24-5b61-423c-adc5-4814ad71ad2d"}', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.856024+00', NULL, '2026-12-26 12:17:13.867333+00', '2026-12-26 12:17:13.880675+00', NULL, 1, 0, NULL, '01a2b248-a07f-7761-abc1-234a325fce27', 'update-bot-matches', 'update-bot-matches', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2026-12-26 12:17:13.887981+00', NULL, '2026-12-26 12:17:13.898858+00', '2026-12-26 12:17:13.90495+00', NULL, 1, 0, NULL, '01a2b248-a09f-7ae1-98fd-ab99d01ecfa8', 'update-bot-matches', 'update-bot-matches', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL);
INSERT INTO taskqueues.limits VALUES ('order', '{"per": null, "name": "order", "rate": null, "burst": null, "concurrency": 1}', '{}', 1, NULL, NULL);
INSERT INTO taskqueues.limits VALUES ('vendor', '{"per": null, "name": "vendor", "rate": "10/s", "burst": null, "concurrency": null}', '{}', NULL, 10, 1.5);
INSERT INTO taskqueues.limits VALUES ('slots', '{"per": "tenant", "name": "slots", "rate": null, "burst": null, "concurrency": 2}', '{"concurrency": 1}', 1, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (28, '2026-12-26 12:17:13.876544+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 141, 0, 0, 0, 0, 0, 1, NULL, true, false, false, false, 'routed', 'tests.project.effect', 'dim.pool=default.os=late.dd7a34e46cd62de449bbb05d66408645', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (21, '2026-12-26 12:17:13.756666+00', NULL, NULL, NULL, '2026-12-26 12:17:13.768426+00', NULL, NULL, NULL, NULL, 419, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, '3db58578-cb51-4451-8022-15f21e0ceb2c', 'tests.project.add', 'elsewhere', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (23, '2026-12-26 12:17:13.772062+00', NULL, NULL, NULL, '2026-12-26 12:17:13.778275+00', NULL, NULL, NULL, NULL, 432, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'a8250235-3bf3-4d62-bf9c-b5e80c047fb5', 'tests.project.add', 'elsewhere', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (24, '2026-12-26 12:17:13.79354+00', NULL, NULL, NULL, '2026-12-26 12:17:13.797912+00', NULL, NULL, NULL, NULL, 141, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'queued', 'tests.project.effect', 'elsewhere', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (26, '2026-12-26 12:17:13.834305+00', NULL, '2026-12-26 12:27:13.834305+00', NULL, NULL, NULL, NULL, NULL, NULL, 141, 0, 0, 0, 0, 0, 1, 0, true, false, false, false, 'sliced', 'tests.project.effect', 'dim.pool=default.os=none.ef852bce5a45aa8cf18285aaa7e97516', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (29, '2026-12-26 12:17:13.880046+00', NULL, NULL, NULL, '2026-12-26 12:17:13.894014+00', NULL, '2026-12-26 12:17:13.898416+00', '2026-12-26 12:17:43.898416+00', 'aed939c4-6e14-4c44-a80e-21c3cc1bfe68', 149, 1, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'running', 'tests.project.effect', 'celery', NULL, 'w@local', NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (31, '2026-12-26 12:17:13.949178+00', NULL, NULL, NULL, '2026-12-26 12:17:13.969134+00', NULL, '2026-12-26 12:17:13.976247+00', '2026-12-26 12:17:43.976247+00', '1893335b-d43b-4f33-8c16-a01cf4eb0d9c', 153, 1, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'limited-0', 'two', 'celery', NULL, 'w@local', NULL, NULL, NULL, '+
slots	acme');
INSERT INTO taskqueues.live_jobs VALUES (32, '2026-12-26 12:17:14.26451+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 140, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'keyed', 'tests.project.effect', 'celery', '6462924843ed9f9a17803f7b69b2d959e8980b84f0f815bf513900e12d257a92', NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (33, '2026-12-26 12:32:14.268978+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 142, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'delayed', 'tests.project.effect', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (34, '2026-12-26 12:32:14.272909+00', '2026-12-26 12:22:14.272909+00', '2026-12-26 12:22:14.272909+00', NULL, NULL, NULL, NULL, NULL, NULL, 141, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'doomed', 'tests.project.effect', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (35, '2026-12-26 12:17:14.276579+00', NULL, '2026-12-26 12:17:14.276579+00', NULL, NULL, NULL, NULL, NULL, NULL, 143, 0, 0, 0, 0, 0, 1, -1, true, false, false, false, 'unplaced', 'tests.project.effect', '', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (36, '2026-12-26 12:17:14.27945+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 261, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'errback', 'tests.project.boom', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (37, '2026-12-26 12:17:14.283242+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 154, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, '01a2b248-a229-7c4c-9fc6-f087042d900c', 'tests.project.batched', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (38, '2026-12-26 12:17:14.283242+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 154, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, '01a2b248-a22a-7707-8a74-15e1f1b4329a', 'tests.project.batched', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (39, '2026-12-26 12:17:14.283242+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 154, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, '01a2b248-a22a-76e5-ad0c-c615125e76ab', 'tests.project.batched', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (40, '2026-12-26 12:17:14.283242+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 154, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, '01a2b248-a22a-78a4-9439-722d6a4b0908', 'tests.project.batched', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (41, '2026-12-26 12:17:14.283242+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 154, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, '01a2b248-a22a-7e96-ad75-246231b91cc7', 'tests.project.batched', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (42, '2026-12-26 13:17:14.29886+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 90, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'cron-tick-6559926261472933026', 'taskqueues-cron-tick', 'taskqueues-system', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (43, '2026-12-26 12:17:14.314964+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 232, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, '9e7f320e-530e-4bf8-ae0a-405e09e1ecc1', 'tests.project.effect', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (44, '2026-12-27 08:00:00+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 90, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'cron-tick-8495995784750665692', 'taskqueues-cron-tick', 'taskqueues-system', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (45, '2026-12-26 12:17:14.341922+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 116, 0, 0, 0, 0, 0, 20, NULL, false, false, false, false, '01a2b248-a265-7b8c-a7bb-869ddaa6c315', 'rescan-matching-task-sets', 'rescan-matching-task-sets', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (46, '2026-12-26 12:17:14.35273+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 100, 0, 0, 0, 0, 0, 20, NULL, false, false, false, false, '01a2b248-a270-7ad4-aa3a-568c9247a80e', 'rescan-matching-task-sets', 'rescan-matching-task-sets', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (47, '2026-12-26 12:17:14.36233+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 144, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'limited-1', 'two', 'celery', NULL, NULL, NULL, NULL, NULL, '+
slots	acme');
INSERT INTO taskqueues.live_jobs VALUES (48, '2026-12-26 12:17:14.366056+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 144, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'limited-2', 'two', 'celery', NULL, NULL, NULL, NULL, NULL, '+
slots	acme');
INSERT INTO taskqueues.live_jobs VALUES (49, '2026-12-26 12:17:14.369675+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 140, 0, 0, 0, 0, 0, 5, NULL, false, false, false, false, 'paced', 'paced', 'celery', NULL, NULL, NULL, NULL, NULL, '+
vendor	');
INSERT INTO taskqueues.live_jobs VALUES (50, '2026-12-26 12:17:14.393041+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 133, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'paused', 'tests.project.tagged', 'celery', NULL, NULL, NULL, NULL, NULL, '!b76dceb385d3d1d5');
INSERT INTO taskqueues.live_jobs VALUES (51, '2026-12-26 12:17:14.399119+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 379, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'tagged-start', 'tests.project.add', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (52, '2026-12-26 12:17:14.40417+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 143, 0, 0, 0, 0, 0, 1, NULL, true, false, false, false, 'compared', 'tests.project.effect', 'dim.pool=default.os=gpu.vram-ge=24.d3005c7c4d652ca648f1c0c57db81ede', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (53, '2026-12-26 12:17:14.408953+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 144, 0, 0, 0, 0, 0, 1, NULL, true, false, false, false, 'needs-gpu', 'tests.project.train', 'dim.pool=default._gpu-ge=1.os=gpu.8e408ef44e656e59f780ad2ef28b02de', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (54, '2026-12-26 12:17:14.415879+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 327, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'before-skipped', 'tests.project.add', 'celery', NULL, NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.live_jobs VALUES (57, '2026-12-26 12:32:14.429458+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 144, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'debounced', 'tests.project.effect', 'celery', 'acaa82a02405b47a0970c2c8afa4db022b6f8301996084498540978bfe4696d1', NULL, NULL, NULL, NULL, '~');
INSERT INTO taskqueues.matches VALUES ('quarantined', 2);
INSERT INTO taskqueues.pauses VALUES ('b76dceb385d3d1d5', NULL, NULL, NULL, '{"tenant": "late payer"}', '2026-12-26 12:17:14.371837+00');
INSERT INTO taskqueues.payloads VALUES ('succeeded', 'tests.project.echo', '{"headers":{"argsrepr":"(''a\u0000b \ud83e\udd80'', {''deep'': [1.5, None]})","origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["a\u0000b \ud83e\udd80",{"deep":[1.5,null]}],{},{}]', 0, 1, NULL, '2026-12-26 12:17:11.604043+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('failed', 'tests.project.boom', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["failed","mended"],{},{"chain":[{"task":"tests.project.effect","args":["cut-off"],"kwargs":{},"options":{"task_id":"cut-off","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"},"subtask_type":null,"immutable":true}]}]', 0, 1, NULL, '2026-12-26 12:17:11.681264+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('queued', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["queued"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:13.79354+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('sliced', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["sliced"],{},{}]', 0, 1, '{"slices": [{"dimensions": {"os": ["none"], "pool": ["default"]}, "expiration": 600.0, "wait_for_capacity": true}, {"dimensions": {"os": ["late"], "pool": ["default"]}, "expiration": 86400.0, "wait_for_capacity": true}]}', '2026-12-26 12:17:13.834305+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('spent', 'tests.project.flaky', '{"headers":{"retries":3,"parent_id":"spent","origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a","origin":"gen20822@host"}}', '[["spent",9],{},{}]', 0, 1, NULL, '2026-12-26 12:17:11.768753+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('expired', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["expired"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:12.492284+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-9d3c-7954-b686-5cc742dd1da6', 'taskqueues-report-ends', '{"headers":{"ignore_result":true},"properties":{}}', '[["expired"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:13.02129+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('refused', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["refused"],{},{}]', 0, 1, '{"slices": [{"dimensions": {"os": ["none"], "pool": ["default"]}, "expiration": 60.0, "wait_for_capacity": false}]}', '2026-12-26 12:17:13.053313+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-9d70-7441-8df2-c5a1acfc3b4d', 'taskqueues-report-ends', '{"headers":{"ignore_result":true},"properties":{}}', '[["refused"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:13.072558+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('cancelled', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["cancelled"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:13.092191+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('d8011258-0f71-4471-a9d5-99ac9153d2ec', 'tests.project.add', '{"headers":{"group":"saved-group","group_index":0,"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[[1,1],{},{}]', 0, 1, NULL, '2026-12-26 12:17:13.113615+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('bfce9bca-0f48-4bbe-ae52-91071a72c724', 'tests.project.add', '{"headers":{"group":"saved-group","group_index":1,"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[[2,2],{},{}]', 0, 1, NULL, '2026-12-26 12:17:13.113615+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('7dbdb1b5-753d-4ad5-9acf-0544735c9b07', 'tests.project.add', '{"headers":{"group":"56736ba1-2576-4431-8af1-ed135f962ca6","group_index":0,"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[[1,2],{},{"chord":{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"failed-body","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a","group_id":"56736ba1-2576-4431-8af1-ed135f962ca6"},"subtask_type":null,"immutable":false}}]', 0, 1, NULL, '2026-12-26 12:17:13.178105+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('failed-member', 'tests.project.fails_until', '{"headers":{"group":"56736ba1-2576-4431-8af1-ed135f962ca6","group_index":1,"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["mended"],{},{"chord":{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"failed-body","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a","group_id":"56736ba1-2576-4431-8af1-ed135f962ca6"},"subtask_type":null,"immutable":false}}]', 0, 1, NULL, '2026-12-26 12:17:13.178105+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-9dfc-7281-ac30-84dceebd785f', 'taskqueues-finish-chord', '{"headers":{"ignore_result":true},"properties":{}}', '[["01a2b248-9dd6-7f0d-8286-344b399b6be6"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:13.213581+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-a07f-7761-abc1-234a325fce27', 'update-bot-matches', '{"headers":{"ignore_result":true},"properties":{}}', '[[1,[["os:none","pool:default"]],"2026-12-26T12:17:13.853691+00:00"],{},{}]', 0, 20, NULL, '2026-12-26 12:17:13.856024+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('retried', 'tests.project.flaky', '{"headers":{"retries":2,"parent_id":"retried","origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a","origin":"gen20822@host"}}', '[["retried",2],{},{}]', 0, 1, NULL, '2026-12-26 12:17:13.280713+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('7b0f3022-6d6d-4fd4-9f73-7ae90a979fa5', 'tests.project.add', '{"headers":{"argsrepr":"(1, 2)","kwargsrepr":"{}","origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[[1,2],{},{"chain":[{"task":"tests.project.add","args":[4],"kwargs":{},"options":{"task_id":"chain-end","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"},"subtask_type":null,"immutable":false},{"task":"tests.project.add","args":[3],"kwargs":{},"options":{"queue":"elsewhere","task_id":"3db58578-cb51-4451-8022-15f21e0ceb2c","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"},"subtask_type":null,"immutable":false}]}]', 0, 1, NULL, '2026-12-26 12:17:13.742275+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('3db58578-cb51-4451-8022-15f21e0ceb2c', 'tests.project.add', '{"headers":{"root_id":"7b0f3022-6d6d-4fd4-9f73-7ae90a979fa5","parent_id":"7b0f3022-6d6d-4fd4-9f73-7ae90a979fa5","origin":"gen20875@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[[3,3],{},{"chain":[{"task":"tests.project.add","args":[4],"kwargs":{},"options":{"task_id":"chain-end","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"},"subtask_type":null,"immutable":false}]}]', 0, 1, NULL, '2026-12-26 12:17:13.756666+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('098c6318-f3a7-4d33-9c80-45f19b0a51e1', 'tests.project.add', '{"headers":{"group":"59a3ba24-5b61-423c-adc5-4814ad71ad2d","group_index":0,"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[[1,2],{},{"chord":{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"chord-body","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a","group_id":"59a3ba24-5b61-423c-adc5-4814ad71ad2d"},"subtask_type":null,"immutable":false}}]', 0, 1, NULL, '2026-12-26 12:17:13.772062+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('a8250235-3bf3-4d62-bf9c-b5e80c047fb5', 'tests.project.add', '{"headers":{"group":"59a3ba24-5b61-423c-adc5-4814ad71ad2d","group_index":1,"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[[3,4],{},{"chord":{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"chord-body","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a","group_id":"59a3ba24-5b61-423c-adc5-4814ad71ad2d"},"subtask_type":null,"immutable":false}}]', 0, 1, NULL, '2026-12-26 12:17:13.772062+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('routed', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["routed"],{},{}]', 0, 1, '{"dimensions": {"os": ["late"], "pool": ["default"]}}', '2026-12-26 12:17:13.876544+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('running', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["running","gate"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:13.880046+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('keyed', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["keyed"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:14.26451+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('delayed', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["delayed"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:14.268978+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('doomed', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["doomed"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:14.272909+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('unplaced', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["unplaced"],{},{}]', 0, 1, '{"slices": [{"dimensions": {"os": ["late"], "pool": ["default"]}, "expiration": 86400.0, "wait_for_capacity": true}]}', '2026-12-26 12:17:14.276579+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('errback', 'tests.project.boom', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["errback"],{},{"errbacks":[{"task":"tests.project.on_error","args":[],"kwargs":{},"options":{},"subtask_type":null,"immutable":false}]}]', 0, 1, NULL, '2026-12-26 12:17:14.27945+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-a09f-7ae1-98fd-ab99d01ecfa8', 'update-bot-matches', '{"headers":{"ignore_result":true},"properties":{}}', '[[2,[["os:late","pool:default"]],"2026-12-26T12:17:13.886750+00:00"],{},{}]', 0, 20, NULL, '2026-12-26 12:17:13.887981+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('limited-0', 'two', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"8d4d6e2e-e61e-31c2-9fe0-95f5e60c3103"}}', '[["limited-0",0,"gate"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:13.949178+00', NULL, '{"tenant": "acme"}', NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-a229-7c4c-9fc6-f087042d900c', 'tests.project.batched', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["batched 0","session"],{},{}]', 0, 10, NULL, '2026-12-26 12:17:14.283242+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-a22a-7707-8a74-15e1f1b4329a', 'tests.project.batched', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["batched 1","session"],{},{}]', 0, 10, NULL, '2026-12-26 12:17:14.283242+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-a22a-76e5-ad0c-c615125e76ab', 'tests.project.batched', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["batched 2","session"],{},{}]', 0, 10, NULL, '2026-12-26 12:17:14.283242+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-a22a-78a4-9439-722d6a4b0908', 'tests.project.batched', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["batched 3","session"],{},{}]', 0, 10, NULL, '2026-12-26 12:17:14.283242+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-a22a-7e96-ad75-246231b91cc7', 'tests.project.batched', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["batched 4","session"],{},{}]', 0, 10, NULL, '2026-12-26 12:17:14.283242+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('cron-tick-6559926261472933026', 'taskqueues-cron-tick', '{"headers":{"ignore_result":true},"properties":{}}', '[["hourly","6559926261472933026"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:14.300869+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('9e7f320e-530e-4bf8-ae0a-405e09e1ecc1', 'tests.project.effect', '{"headers":{"argsrepr":"[''triggered'']","origin":"gen20822@host","cron_slot":{"__type__":"datetime","__value__":"2026-12-26T12:17:14.310664+00:00"}},"properties":{"reply_to":"8d4d6e2e-e61e-31c2-9fe0-95f5e60c3103"}}', '[["triggered"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:14.314964+00', '["taskqueues-cron-run-ended", "manual", "2026-12-26T12:17:14.310664+00:00", "9e7f320e-530e-4bf8-ae0a-405e09e1ecc1"]', NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('cron-tick-8495995784750665692', 'taskqueues-cron-tick', '{"headers":{"ignore_result":true},"properties":{}}', '[["paused","8495995784750665692"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:14.325775+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-a265-7b8c-a7bb-869ddaa6c315', 'rescan-matching-task-sets', '{"headers":{"ignore_result":true},"properties":{}}', '[["quarantined",1,"+id:quarantined +os:late +pool:default"],{},{}]', 0, 20, NULL, '2026-12-26 12:17:14.341922+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2b248-a270-7ad4-aa3a-568c9247a80e', 'rescan-matching-task-sets', '{"headers":{"ignore_result":true},"properties":{}}', '[["idle",2,"+id:idle +os:other +pool:farm"],{},{}]', 0, 20, NULL, '2026-12-26 12:17:14.35273+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('limited-1', 'two', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"8d4d6e2e-e61e-31c2-9fe0-95f5e60c3103"}}', '[["limited-1"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:14.36233+00', NULL, '{"tenant": "acme"}', 2);
INSERT INTO taskqueues.payloads VALUES ('limited-2', 'two', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"8d4d6e2e-e61e-31c2-9fe0-95f5e60c3103"}}', '[["limited-2"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:14.366056+00', NULL, '{"tenant": "acme"}', 2);
INSERT INTO taskqueues.payloads VALUES ('paced', 'paced', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"8d4d6e2e-e61e-31c2-9fe0-95f5e60c3103"}}', '[["paced"],{},{}]', 0, 5, NULL, '2026-12-26 12:17:14.369675+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('paused', 'tests.project.tagged', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[[],{},{}]', 0, 1, NULL, '2026-12-26 12:17:14.393041+00', NULL, '{"tenant": "late payer"}', NULL);
INSERT INTO taskqueues.payloads VALUES ('tagged-start', 'tests.project.add', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[[1,2],{},{"chain":[{"task":"tests.project.tagged","args":[],"kwargs":{},"options":{"task_id":"tagged-end","taskqueues_tags":{"tenant":"acme"},"taskqueues_weight":2,"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"},"subtask_type":null,"immutable":true}]}]', 0, 1, NULL, '2026-12-26 12:17:14.399119+00', NULL, '{"tenant": "acme"}', 2);
INSERT INTO taskqueues.payloads VALUES ('compared', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["compared"],{},{}]', 0, 1, '{"dimensions": {"os": ["gpu"], "pool": ["default"], "vram>=": ["24"]}}', '2026-12-26 12:17:14.40417+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('needs-gpu', 'tests.project.train', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["needs-gpu"],{},{}]', 0, 1, '{"dimensions": {"os": ["gpu"], "pool": ["default"], "#gpu>=": ["1"]}}', '2026-12-26 12:17:14.408953+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('before-skipped', 'tests.project.add', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[[1,2],{},{"chain":[{"task":"tests.project.effect","args":["skipped"],"kwargs":{},"options":{"task_id":"skipped","reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"},"subtask_type":null,"immutable":true}]}]', 0, 1, NULL, '2026-12-26 12:17:14.415879+00', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('debounced', 'tests.project.effect', '{"headers":{"origin":"gen20822@host","ignore_result":false},"properties":{"reply_to":"533e9809-b1f7-3a75-b8ed-82f44353d23a"}}', '[["debounced"],{},{}]', 0, 1, NULL, '2026-12-26 12:17:14.425738+00', NULL, NULL, NULL);
INSERT INTO taskqueues.permits VALUES ('limited-0', 1, 'slots', 'acme');
INSERT INTO taskqueues.presence VALUES ('worker', 'host', 20856, '{celery,rescan-matching-task-sets,taskqueues-system,update-bot-matches}', '2026-12-26 12:17:11.527305+00', '2026-12-26 12:17:41.527305+00', NULL);
INSERT INTO taskqueues.quarantines VALUES ('quarantined', 'a bad disk', '2026-12-26 12:17:14.348892+00');
INSERT INTO taskqueues.queue_sets OVERRIDING SYSTEM VALUE VALUES (1, 1, 'pool:default', '{os:none,pool:default}', NULL);
INSERT INTO taskqueues.queue_sets OVERRIDING SYSTEM VALUE VALUES (2, 2, 'pool:default', '{os:late,pool:default}', NULL);
INSERT INTO taskqueues.queues OVERRIDING SYSTEM VALUE VALUES (1, 'dim.pool=default.os=none.ef852bce5a45aa8cf18285aaa7e97516', 3681719246, '{"os": ["none"], "pool": ["default"]}', true, '2026-12-26 12:17:13.853691+00', '2026-12-26 17:21:37.306075+00', NULL);
INSERT INTO taskqueues.queues OVERRIDING SYSTEM VALUE VALUES (2, 'dim.pool=default.os=late.dd7a34e46cd62de449bbb05d66408645', 3877611878, '{"os": ["late"], "pool": ["default"]}', true, '2026-12-26 12:17:13.88675+00', '2026-12-26 17:38:27.387096+00', NULL);
INSERT INTO taskqueues.results VALUES ('cut-off', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["failed"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 86, in body\n    return _as_job(run, run.claim, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 114, in _as_job\n    value = _without_exit(call)\n            ^^^^^^^^^^^^^^^^^^^\n  File \"task.py\", line 132, in _without_exit\n    return call()\n           ^^^^^^\n  File \"task.py\", line 70, in call\n    value = function(*args, **kwargs)\n            ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"project.py\", line 227, in boom\n    raise ValueError(label)\nValueError: failed\n","children":[],"date_done":"2026-12-26T12:17:11.719757+00:00"}', '2026-12-26 12:17:11.727521+00', 'failed');
INSERT INTO taskqueues.results VALUES ('group:saved-group', 'SUCCESS', '{"status":"SUCCESS","result":[["saved-group",null],[[["d8011258-0f71-4471-a9d5-99ac9153d2ec",null],null],[["bfce9bca-0f48-4bbe-ae52-91071a72c724",null],null]]]}', '2026-12-26 12:17:13.119925+00', NULL);
INSERT INTO taskqueues.results VALUES ('plain', 'SUCCESS', '{"status":"SUCCESS","result":"plain","traceback":null,"children":[],"date_done":"2026-12-26T12:17:13.167787+00:00"}', '2026-12-26 12:17:13.169115+00', NULL);
INSERT INTO taskqueues.results VALUES ('failed-body', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ChordError","exc_message":["Dependency failed-member raised ValueError(''mended'')"],"exc_module":"celery.exceptions"},"traceback":"ValueError: mended\n\nThe above exception was the direct cause of the following exception:\n\nTraceback (most recent call last):\n  File \"chords.py\", line 138, in _fail\n    raise error\ncelery.exceptions.ChordError: Dependency failed-member raised ValueError(''mended'')\n","children":[],"date_done":"2026-12-26T12:17:13.244168+00:00"}', '2026-12-26 12:17:13.249661+00', '01a2b248-9dd6-7f0d-8286-344b399b6be6');
INSERT INTO taskqueues.results VALUES ('skipped', 'REVOKED', '{"status": "REVOKED", "result": {"exc_type": "TaskRevokedError", "exc_module": "celery.exceptions", "exc_message": ["cancelled"]}, "traceback": null, "date_done": "2026-12-26T12:17:14.419979+00:00"}', '2026-12-26 12:17:14.420347+00', NULL);
INSERT INTO taskqueues.revisions VALUES ('0001', '0001');
INSERT INTO taskqueues.revisions VALUES ('0002', '0001');
INSERT INTO taskqueues.revisions VALUES ('0003', '0001');
INSERT INTO taskqueues.revisions VALUES ('0004', '0004');
INSERT INTO taskqueues.revisions VALUES ('0005', '0005');
INSERT INTO taskqueues.revisions VALUES ('0006', '0006');
INSERT INTO taskqueues.revisions VALUES ('0007', '0007');
INSERT INTO taskqueues.steps VALUES ('cut-off', '01a2b248-97ff-710c-bd70-93493de5603f', false, false);
INSERT INTO taskqueues.steps VALUES ('failed', '01a2b248-97ff-710c-bd70-93493de5603f', true, false);
INSERT INTO taskqueues.steps VALUES ('bfce9bca-0f48-4bbe-ae52-91071a72c724', '01a2b248-9d98-7e4e-9c88-fa7aecad3205', true, false);
INSERT INTO taskqueues.steps VALUES ('d8011258-0f71-4471-a9d5-99ac9153d2ec', '01a2b248-9d98-7e4e-9c88-fa7aecad3205', true, false);
INSERT INTO taskqueues.steps VALUES ('saved-group', '01a2b248-9d98-7e4e-9c88-fa7aecad3205', true, false);
INSERT INTO taskqueues.steps VALUES ('failed-body', '01a2b248-9dd9-726c-b26b-de3a231d5994', false, false);
INSERT INTO taskqueues.steps VALUES ('56736ba1-2576-4431-8af1-ed135f962ca6', '01a2b248-9dd9-726c-b26b-de3a231d5994', true, false);
INSERT INTO taskqueues.steps VALUES ('7dbdb1b5-753d-4ad5-9acf-0544735c9b07', '01a2b248-9dd9-726c-b26b-de3a231d5994', true, false);
INSERT INTO taskqueues.steps VALUES ('failed-member', '01a2b248-9dd9-726c-b26b-de3a231d5994', true, false);
INSERT INTO taskqueues.steps VALUES ('chain-end', '01a2b248-a00d-7b71-9145-184a0282a77d', false, false);
INSERT INTO taskqueues.steps VALUES ('7b0f3022-6d6d-4fd4-9f73-7ae90a979fa5', '01a2b248-a00d-7b71-9145-184a0282a77d', true, false);
INSERT INTO taskqueues.steps VALUES ('3db58578-cb51-4451-8022-15f21e0ceb2c', '01a2b248-a00d-7b71-9145-184a0282a77d', true, false);
INSERT INTO taskqueues.steps VALUES ('chord-body', '01a2b248-a02b-7ca5-a710-b5af30c1a93a', false, false);
INSERT INTO taskqueues.steps VALUES ('098c6318-f3a7-4d33-9c80-45f19b0a51e1', '01a2b248-a02b-7ca5-a710-b5af30c1a93a', true, false);
INSERT INTO taskqueues.steps VALUES ('59a3ba24-5b61-423c-adc5-4814ad71ad2d', '01a2b248-a02b-7ca5-a710-b5af30c1a93a', true, false);
INSERT INTO taskqueues.steps VALUES ('a8250235-3bf3-4d62-bf9c-b5e80c047fb5', '01a2b248-a02b-7ca5-a710-b5af30c1a93a', true, false);
INSERT INTO taskqueues.steps VALUES ('tagged-end', '01a2b248-a29d-7380-9360-2d0fe1efc53c', false, false);
INSERT INTO taskqueues.steps VALUES ('tagged-start', '01a2b248-a29d-7380-9360-2d0fe1efc53c', true, false);
INSERT INTO taskqueues.steps VALUES ('before-skipped', '01a2b248-a2ae-78fd-a0e5-bb866a16dcc6', true, false);
INSERT INTO taskqueues.steps VALUES ('skipped', '01a2b248-a2ae-78fd-a0e5-bb866a16dcc6', false, true);
INSERT INTO taskqueues.task_rules VALUES ('two', NULL, '{"slots": "tenant"}');
INSERT INTO taskqueues.task_rules VALUES ('ordered', NULL, '{"order": ""}');
INSERT INTO taskqueues.task_rules VALUES ('paced', NULL, '{"vendor": ""}');
INSERT INTO taskqueues.workflows VALUES ('01a2b248-97ff-710c-bd70-93493de5603f', '{"chain":[{"id":"failed","task":"tests.project.boom"},{"id":"cut-off","task":"tests.project.effect"}]}', '2026-12-26 12:17:11.691407+00');
INSERT INTO taskqueues.workflows VALUES ('01a2b248-9d98-7e4e-9c88-fa7aecad3205', '{"group":[{"id":"d8011258-0f71-4471-a9d5-99ac9153d2ec","task":"tests.project.add"},{"id":"bfce9bca-0f48-4bbe-ae52-91071a72c724","task":"tests.project.add"}]}', '2026-12-26 12:17:13.116752+00');
INSERT INTO taskqueues.workflows VALUES ('01a2b248-9dd9-726c-b26b-de3a231d5994', '{"chord":[{"id":"7dbdb1b5-753d-4ad5-9acf-0544735c9b07","task":"tests.project.add"},{"id":"failed-member","task":"tests.project.fails_until"}],"body":{"id":"failed-body","task":"tests.project.total"}}', '2026-12-26 12:17:13.181565+00');
INSERT INTO taskqueues.workflows VALUES ('01a2b248-a00d-7b71-9145-184a0282a77d', '{"chain":[{"id":"7b0f3022-6d6d-4fd4-9f73-7ae90a979fa5","task":"tests.project.add"},{"id":"3db58578-cb51-4451-8022-15f21e0ceb2c","task":"tests.project.add"},{"id":"chain-end","task":"tests.project.add"}]}', '2026-12-26 12:17:13.743779+00');
INSERT INTO taskqueues.workflows VALUES ('01a2b248-a02b-7ca5-a710-b5af30c1a93a', '{"chord":[{"id":"098c6318-f3a7-4d33-9c80-45f19b0a51e1","task":"tests.project.add"},{"id":"a8250235-3bf3-4d62-bf9c-b5e80c047fb5","task":"tests.project.add"}],"body":{"id":"chord-body","task":"tests.project.total"}}', '2026-12-26 12:17:13.774253+00');
INSERT INTO taskqueues.workflows VALUES ('01a2b248-a29d-7380-9360-2d0fe1efc53c', '{"chain":[{"id":"tagged-start","task":"tests.project.add"},{"id":"tagged-end","task":"tests.project.tagged"}]}', '2026-12-26 12:17:14.401526+00');
INSERT INTO taskqueues.workflows VALUES ('01a2b248-a2ae-78fd-a0e5-bb866a16dcc6', '{"chain":[{"id":"before-skipped","task":"tests.project.add"},{"id":"skipped","task":"tests.project.effect"}]}', '2026-12-26 12:17:14.418036+00');
SELECT pg_catalog.setval('taskqueues.generations', 57, true);
SELECT pg_catalog.setval('taskqueues.queue_sets_id_seq', 2, true);
SELECT pg_catalog.setval('taskqueues.queues_id_seq', 2, true);
SELECT pg_catalog.setval('taskqueues.rescan_counters', 2, true);
ALTER TABLE ONLY public.counters
    ADD CONSTRAINT counters_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.deferred
    ADD CONSTRAINT deferred_value_key UNIQUE (value) DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE ONLY taskqueues.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY taskqueues.attempts
    ADD CONSTRAINT attempts_pkey PRIMARY KEY (job_id, number);
ALTER TABLE ONLY taskqueues.bots
    ADD CONSTRAINT bots_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.buckets
    ADD CONSTRAINT buckets_pkey PRIMARY KEY (name, key);
ALTER TABLE ONLY taskqueues.chord_counters
    ADD CONSTRAINT chord_counters_pkey PRIMARY KEY (chord_id, number);
ALTER TABLE ONLY taskqueues.chord_members
    ADD CONSTRAINT chord_members_pkey PRIMARY KEY (chord_id, member_id);
ALTER TABLE ONLY taskqueues.chord_parts
    ADD CONSTRAINT chord_parts_pkey PRIMARY KEY (chord_id, "position");
ALTER TABLE ONLY taskqueues.chords
    ADD CONSTRAINT chords_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.cron_slots
    ADD CONSTRAINT cron_slots_pkey PRIMARY KEY (name, slot);
ALTER TABLE ONLY taskqueues.crons
    ADD CONSTRAINT crons_pkey PRIMARY KEY (name);
ALTER TABLE ONLY taskqueues.cursors
    ADD CONSTRAINT cursors_pkey PRIMARY KEY (name, scope);
ALTER TABLE ONLY taskqueues.ended_jobs
    ADD CONSTRAINT ended_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.limits
    ADD CONSTRAINT limits_pkey PRIMARY KEY (name);
ALTER TABLE ONLY taskqueues.live_jobs
    ADD CONSTRAINT live_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.matches
    ADD CONSTRAINT matches_pkey PRIMARY KEY (bot_id, queue_id);
ALTER TABLE ONLY taskqueues.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.payloads
    ADD CONSTRAINT payloads_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.permits
    ADD CONSTRAINT permits_pkey PRIMARY KEY (job_id, attempt, name);
ALTER TABLE ONLY taskqueues.presence
    ADD CONSTRAINT presence_pkey PRIMARY KEY (role, host, pid);
ALTER TABLE ONLY taskqueues.quarantines
    ADD CONSTRAINT quarantines_pkey PRIMARY KEY (bot_id);
ALTER TABLE ONLY taskqueues.queue_sets
    ADD CONSTRAINT queue_sets_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.queues
    ADD CONSTRAINT queues_name_key UNIQUE (name);
ALTER TABLE ONLY taskqueues.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.results
    ADD CONSTRAINT results_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.revisions
    ADD CONSTRAINT revisions_pkey PRIMARY KEY (revision);
ALTER TABLE ONLY taskqueues.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.task_rules
    ADD CONSTRAINT task_rules_pkey PRIMARY KEY (task);
ALTER TABLE ONLY taskqueues.workflows
    ADD CONSTRAINT workflows_pkey PRIMARY KEY (id);
CREATE INDEX bots_pairs ON taskqueues.bots USING gin (pairs) WITH (fastupdate=off);
CREATE INDEX chord_members_member ON taskqueues.chord_members USING btree (member_id);
CREATE INDEX chord_parts_member ON taskqueues.chord_parts USING btree (member_id);
CREATE INDEX chords_body ON taskqueues.chords USING btree (body_id);
CREATE INDEX chords_closing ON taskqueues.chords USING btree (started, closed_at) WHERE (closed_at IS NOT NULL);
CREATE INDEX chords_group ON taskqueues.chords USING btree (group_id);
CREATE INDEX cron_slots_history ON taskqueues.cron_slots USING btree (closed_at) WHERE (closed_at IS NOT NULL);
CREATE INDEX cron_slots_open ON taskqueues.cron_slots USING btree (name, state, slot) WHERE (closed_at IS NULL);
CREATE INDEX ended_jobs_time ON taskqueues.ended_jobs USING btree (state, ended_at);
CREATE INDEX live_jobs_deadline ON taskqueues.live_jobs USING btree (deadline_at) WHERE (deadline_at IS NOT NULL);
CREATE UNIQUE INDEX live_jobs_key ON taskqueues.live_jobs USING btree (key_digest) WHERE (key_digest IS NOT NULL);
CREATE INDEX live_jobs_pending ON taskqueues.live_jobs USING btree (queue, priority, flow, due_at, generation) WHERE (queued_at IS NULL);
CREATE INDEX live_jobs_sent ON taskqueues.live_jobs USING btree (renewed, queue, priority, queued_at) WHERE (queued_at IS NOT NULL);
CREATE INDEX matches_queue ON taskqueues.matches USING btree (queue_id);
CREATE INDEX payloads_tags ON taskqueues.payloads USING gin (tags jsonb_path_ops) WHERE (tags IS NOT NULL);
CREATE INDEX permits_bucket ON taskqueues.permits USING btree (name, key);
CREATE INDEX queue_sets_queue ON taskqueues.queue_sets USING btree (queue_id);
CREATE INDEX queue_sets_scope ON taskqueues.queue_sets USING btree (scope, id);
CREATE INDEX queues_expiry ON taskqueues.queues USING btree (expires_at, id);
CREATE INDEX queues_unscanned ON taskqueues.queues USING btree (id) WHERE (NOT scanned);
CREATE INDEX results_stored ON taskqueues.results USING btree (stored_at);
CREATE INDEX steps_workflow ON taskqueues.steps USING btree (workflow_id);
CREATE INDEX workflows_checked ON taskqueues.workflows USING btree (checked_at);
CREATE TRIGGER write_as_0003 INSTEAD OF INSERT OR DELETE OR UPDATE ON taskqueues.jobs FOR EACH ROW EXECUTE FUNCTION taskqueues.write_as_0003();
ALTER TABLE ONLY taskqueues.chord_members
    ADD CONSTRAINT chord_members_chord_id_fkey FOREIGN KEY (chord_id) REFERENCES taskqueues.payloads(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.cron_slots
    ADD CONSTRAINT cron_slots_name_fkey FOREIGN KEY (name) REFERENCES taskqueues.crons(name) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.matches
    ADD CONSTRAINT matches_bot_id_fkey FOREIGN KEY (bot_id) REFERENCES taskqueues.bots(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.matches
    ADD CONSTRAINT matches_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES taskqueues.queues(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.queue_sets
    ADD CONSTRAINT queue_sets_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES taskqueues.queues(id) ON DELETE CASCADE;
