
-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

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
                least(
                    greatest(taskqueues.now() + coalesce(countdown, 0) * interval '1 second', eta),
                    taskqueues.now() + max_delay * interval '1 second') AS due,
                coalesce(taskqueues.now() + expires_in * interval '1 second', expires_at) AS expiry
            FROM json_to_recordset(wanted) AS job (
                id text, task text, envelope text, body text, queue text, route text,
                priority smallint, batch_size smallint, key_digest text, on_key text, on_end text,
                tags jsonb, weight float8, max_delay float8, idempotency_digest text,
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
        -- Of several jobs with one idempotency key, the order makes the first the one that is kept.
        stored AS (
            INSERT INTO taskqueues.payloads (
                id, task, envelope, body, on_end, priority, batch_size, route, tags, weight,
                idempotency_digest)
            SELECT id, task, envelope, body, on_end, coalesce(priority, 0), coalesce(batch_size, 1),
                CAST(route AS jsonb), tags, weight, idempotency_digest
            FROM given WHERE generation IN (SELECT generation FROM live) ORDER BY generation
            ON CONFLICT DO NOTHING RETURNING id),
        reused AS (SELECT id FROM live EXCEPT SELECT id FROM stored)
        SELECT added_ids || ARRAY(SELECT id FROM stored), ARRAY(SELECT id FROM reused), ARRAY(
            SELECT to_json(given) FROM given WHERE id IN (SELECT id FROM reused)
                OR NOT EXISTS (SELECT FROM live WHERE live.generation = given.generation)
            ORDER BY generation)
        INTO added_ids, reused_ids, left_over;
        done := cardinality(left_over) = 0;
        EXIT WHEN done;

        -- These jobs got no payload, so undo their insert. Either their idempotency key is in use,
        -- or their id still has the payload of an ended job. The next round adds the latter again,
        -- after the old job's rows are deleted below.
        IF cardinality(reused_ids) > 0 THEN
            DELETE FROM taskqueues.live_jobs WHERE id = ANY(reused_ids);
        END IF;
        again := NULL;
        again_ids := NULL;
        FOREACH job IN ARRAY left_over LOOP
            IF job ->> 'idempotency_digest' IS NOT NULL THEN
                SELECT id INTO twin_id FROM taskqueues.payloads
                WHERE idempotency_digest = job ->> 'idempotency_digest';
            -- The lock keeps the twin from being claimed before the caller's data is committed.
            ELSIF job ->> 'on_key' IS NULL THEN
                SELECT id INTO twin_id FROM taskqueues.live_jobs
                WHERE key_digest = job ->> 'key_digest' FOR SHARE;
            ELSE
                SELECT id INTO twin_id FROM taskqueues.live_jobs
                WHERE key_digest = job ->> 'key_digest' FOR UPDATE;
            END IF;
            -- Replacing a published twin sends it to the back of its list in Redis, so behind a
            -- backlog it would never run. Once past its `max_delay`, it gives up its key instead.
            IF twin_id IS NOT NULL AND job ->> 'max_delay' IS NOT NULL THEN
                UPDATE taskqueues.live_jobs SET key_digest = NULL
                WHERE id = twin_id AND queued_at IS NOT NULL AND taskqueues.now() >= (
                    SELECT created_at + CAST(job ->> 'max_delay' AS float8) * interval '1 second'
                    FROM taskqueues.payloads WHERE id = twin_id);
                IF FOUND THEN
                    twin_id := NULL;
                END IF;
            END IF;
            IF twin_id IS NOT NULL THEN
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
    -- Change the twins last, because the refusal of a taken id, above, could not undo that.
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
            -- `flows.py` has the 3 seconds too, as `RESERVED_SECONDS`. A job that meets a paused
            -- limit has lost its room to nobody, and its worker must not linger for that room.
            UPDATE taskqueues.live_jobs
            SET queued_at = NULL, flow = flows[job], refused = flows[job] ^@ '+'
                AND (refused OR queued_at < taskqueues.now() - interval '3 seconds' AND NOT EXISTS (
                    SELECT FROM taskqueues.buckets_of(flows[job]) AS used
                        JOIN taskqueues.limit_pauses AS pause USING (name)
                    WHERE pause.key = ANY(ARRAY['', used.key]) AND ends_at > moment)) IS TRUE
            WHERE id = ids[job];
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
        due timestamptz, expiry timestamptz, max_delay float8);

    IF given.on_key = 'sooner' THEN
        -- Keep the earlier due time and the later expiry, where NULL (never) is the latest. If the
        -- twin is in a slice, its deadline is also capped by the end of that slice.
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

    IF given.max_delay IS NOT NULL THEN
        given.due := least(given.due, (
            SELECT created_at + given.max_delay * interval '1 second'
            FROM taskqueues.live_jobs JOIN taskqueues.payloads USING (id)
            WHERE key_digest = given.key_digest));
    END IF;

    -- `replace`: the new generation kills any message that still holds the old arguments.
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
            SELECT '!' || pause_id
            FROM taskqueues.pauses_of(job_task, job_queue, job_slice, job_route, job_tags)
            ORDER BY pause_id LIMIT 1),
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
    AS $$ SELECT to_timestamp(1798783158.680477) $$;
CREATE FUNCTION taskqueues.pauses_of(job_task text, job_queue text, job_slice integer, job_route jsonb, job_tags jsonb) RETURNS TABLE(pause_id text)
    LANGUAGE sql STABLE
    AS $$
    SELECT id FROM taskqueues.pauses
    WHERE (task IS NULL OR task = job_task) AND (queue IS NULL OR queue = job_queue)
        AND (tags IS NULL OR tags <@ job_tags)
        AND (dimensions IS NULL OR dimensions <@ (coalesce(
            job_route -> 'slices' -> nullif(job_slice, -1), job_route) -> 'dimensions'))
$$;
CREATE FUNCTION taskqueues.room_in(bucket_name text, bucket_key text, moment timestamp with time zone) RETURNS TABLE(permits integer, tokens double precision, concurrency integer, per_second double precision, most_tokens double precision)
    LANGUAGE sql STABLE
    AS $$
    SELECT
        CASE WHEN (
            SELECT max(ends_at) FROM taskqueues.limit_pauses
            WHERE name = bucket_name AND key = ANY(ARRAY['', bucket_key])) > moment THEN 0
        WHEN concurrency IS NOT NULL THEN concurrency - (
            SELECT CAST(count(*) AS int) FROM taskqueues.permits
            WHERE name = bucket_name AND key = bucket_key) END,
        CASE WHEN per_second IS NOT NULL THEN least(most_tokens, (
            SELECT tokens + per_second * greatest(extract(epoch FROM moment - counted_at), 0)
            FROM taskqueues.buckets WHERE name = bucket_name AND key = bucket_key)) END,
        concurrency, per_second, most_tokens
    FROM (
        SELECT concurrency, per_second, most_tokens, 1 AS rank FROM taskqueues.key_limits
        WHERE name = bucket_name AND key = bucket_key
        UNION ALL
        SELECT concurrency, per_second, most_tokens, 2 FROM taskqueues.limits
        WHERE name = bucket_name
        ORDER BY rank LIMIT 1) AS terms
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
    error text,
    token uuid,
    devices jsonb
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
    node text,
    tasks text[],
    kept_for text,
    draining_owner text,
    devices jsonb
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
    attempt_token uuid,
    devices jsonb,
    runs_until timestamp with time zone,
    CONSTRAINT ended_jobs_state CHECK ((state = ANY ('{succeeded,failed,expired,no_resource,cancelled}'::text[])))
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_threshold='5000');
CREATE TABLE taskqueues.events (
    name text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL,
    emitted_at timestamp with time zone NOT NULL,
    tags jsonb DEFAULT '{}'::jsonb NOT NULL
);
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
    refused boolean DEFAULT false NOT NULL,
    detour text,
    devices jsonb,
    max_lost integer,
    detour_spent integer,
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
    weight double precision,
    idempotency_digest text COLLATE pg_catalog."C"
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
CREATE TABLE taskqueues.key_limits (
    name text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    overrides jsonb NOT NULL,
    concurrency integer,
    per_second double precision,
    most_tokens double precision
);
CREATE TABLE taskqueues.limit_pauses (
    name text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    ends_at timestamp with time zone NOT NULL
);
CREATE TABLE taskqueues.limits (
    name text NOT NULL COLLATE pg_catalog."C",
    declared jsonb NOT NULL,
    overrides jsonb NOT NULL,
    concurrency integer,
    per_second double precision,
    most_tokens double precision,
    keys_version uuid
);
CREATE TABLE taskqueues.log_chunks (
    job_id text NOT NULL COLLATE pg_catalog."C",
    attempt integer NOT NULL,
    start bigint NOT NULL,
    size integer NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE taskqueues.matches (
    bot_id text NOT NULL COLLATE pg_catalog."C",
    queue_id bigint NOT NULL
);
CREATE TABLE taskqueues.packing (
    task text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    size smallint NOT NULL,
    wait double precision,
    worker text,
    valid_until timestamp with time zone NOT NULL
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
    trouble text,
    node text,
    tasks text[]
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
CREATE TABLE taskqueues.saved (
    job_id text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    value text,
    target text COLLATE pg_catalog."C",
    ends_by timestamp with time zone,
    started_at timestamp with time zone NOT NULL,
    ended_at timestamp with time zone,
    number integer DEFAULT 0 NOT NULL,
    error text
);
CREATE TABLE taskqueues.steps (
    id text NOT NULL COLLATE pg_catalog."C",
    workflow_id text NOT NULL COLLATE pg_catalog."C",
    reached boolean NOT NULL,
    cancelled boolean DEFAULT false NOT NULL
)
WITH (fillfactor='85');
CREATE TABLE taskqueues.streaks (
    bot_id text NOT NULL COLLATE pg_catalog."C",
    device text NOT NULL COLLATE pg_catalog."C",
    unit text NOT NULL COLLATE pg_catalog."C",
    node text NOT NULL,
    failures integer NOT NULL,
    jobs text[] NOT NULL,
    starts timestamp with time zone[] NOT NULL,
    seconds double precision[] NOT NULL,
    queues text[] NOT NULL,
    traits text[] NOT NULL,
    cause text,
    failed_at timestamp with time zone NOT NULL,
    checked_at timestamp with time zone NOT NULL,
    full_at timestamp with time zone NOT NULL,
    probation_since timestamp with time zone,
    trials integer DEFAULT 0 NOT NULL,
    trial_at timestamp with time zone
);
CREATE TABLE taskqueues.task_rules (
    task text NOT NULL COLLATE pg_catalog."C",
    fair_by text,
    limits jsonb NOT NULL
);
CREATE TABLE taskqueues.tokens (
    name text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    tasks text[] NOT NULL,
    pools text[] NOT NULL,
    tags jsonb NOT NULL,
    created_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone
);
CREATE TABLE taskqueues.unit_quarantines (
    bot_id text NOT NULL COLLATE pg_catalog."C",
    device text NOT NULL COLLATE pg_catalog."C",
    unit text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL,
    since timestamp with time zone DEFAULT taskqueues.now() NOT NULL
);
CREATE TABLE taskqueues.wakeups (
    id bigint NOT NULL,
    target text NOT NULL COLLATE pg_catalog."C",
    after_job_id text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE taskqueues.wakeups ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME taskqueues.wakeups_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE taskqueues.workflows (
    id text NOT NULL COLLATE pg_catalog."C",
    shape text NOT NULL,
    checked_at timestamp with time zone DEFAULT taskqueues.now() NOT NULL,
    parent_id text COLLATE pg_catalog."C"
);
INSERT INTO public.effects VALUES ('plain', '');
INSERT INTO public.effects VALUES ('retried', 'w');
INSERT INTO public.effects VALUES ('in-call first', 'w');
INSERT INTO public.effects VALUES ('in-sleep first', 'w');
INSERT INTO public.effects VALUES ('in-handled-errors first', 'w');
INSERT INTO public.effects VALUES ('in-event first', 'w');
INSERT INTO public.effects VALUES ('emitted first', 'w');
INSERT INTO public.effects VALUES ('bad-call first', 'w');
INSERT INTO public.effects VALUES ('idempotent', 'w');
INSERT INTO public.effects VALUES ('count 0', 'w');
INSERT INTO public.effects VALUES ('count 1', 'w');
INSERT INTO taskqueues.alembic_version VALUES ('0015');
INSERT INTO taskqueues.attempts VALUES ('spent', 1, 'w@local', '2027-01-01 05:59:14.265265+00', '2027-01-01 05:59:14.282378+00', 'retried', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 245, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/task.py", line 963, in retry
    raise ret
celery.exceptions.Retry: Retry in 0.2s: KeyError(''spent'')
', '22157719-4bd4-43fb-b7d2-bef0944e4556', NULL);
INSERT INTO taskqueues.attempts VALUES ('spent', 2, 'w@local', '2027-01-01 05:59:14.488829+00', '2027-01-01 05:59:14.496951+00', 'retried', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 245, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/task.py", line 963, in retry
    raise ret
celery.exceptions.Retry: Retry in 0.2s: KeyError(''spent'')
', '75cfe25a-f4c6-43ec-8840-d32cff285cf4', NULL);
INSERT INTO taskqueues.attempts VALUES ('spent', 3, 'w@local', '2027-01-01 05:59:14.703263+00', '2027-01-01 05:59:14.709522+00', 'retried', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 245, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/task.py", line 963, in retry
    raise ret
celery.exceptions.Retry: Retry in 0.2s: KeyError(''spent'')
', 'eb3e572a-acfc-4e72-a1c7-8c6831936bd2', NULL);
INSERT INTO taskqueues.attempts VALUES ('retried', 1, 'w@local', '2027-01-01 05:59:15.828098+00', '2027-01-01 05:59:15.842693+00', 'retried', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 245, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/task.py", line 963, in retry
    raise ret
celery.exceptions.Retry: Retry in 0.2s: KeyError(''retried'')
', 'aef439b2-ebc1-48db-96e3-ccd998b9507c', NULL);
INSERT INTO taskqueues.attempts VALUES ('retried', 2, 'w@local', '2027-01-01 05:59:16.059859+00', '2027-01-01 05:59:16.076733+00', 'retried', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 245, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/task.py", line 963, in retry
    raise ret
celery.exceptions.Retry: Retry in 0.2s: KeyError(''retried'')
', '88b86e28-e618-4c71-be5a-658df0bb62c2', NULL);
INSERT INTO taskqueues.attempts VALUES ('in-sleep', 1, 'w@local', '2027-01-01 05:59:16.338811+00', '2027-01-01 05:59:16.440967+00', 'suspended', NULL, '3276a1d9-8470-4b17-877c-3d663c8091f4', NULL);
INSERT INTO taskqueues.attempts VALUES ('in-call', 1, 'w@local', '2027-01-01 05:59:16.334795+00', '2027-01-01 05:59:16.445409+00', 'suspended', NULL, '126e87c5-f431-4769-a50b-f7cead701782', NULL);
INSERT INTO taskqueues.attempts VALUES ('emitted', 1, 'w@local', '2027-01-01 05:59:16.467781+00', '2027-01-01 05:59:16.508039+00', 'suspended', NULL, 'cf0a3cc5-f870-48fa-92bf-5cd3f0e507fe', NULL);
INSERT INTO taskqueues.attempts VALUES ('in-handled-errors', 1, 'w@local', '2027-01-01 05:59:16.375894+00', '2027-01-01 05:59:16.512169+00', 'suspended', NULL, '926c8e67-1053-4e84-9020-be8a70632ed9', NULL);
INSERT INTO taskqueues.attempts VALUES ('in-event', 1, 'w@local', '2027-01-01 05:59:16.393634+00', '2027-01-01 05:59:16.516747+00', 'suspended', NULL, 'f4145bff-1368-4077-a90e-fa75e955b491', NULL);
INSERT INTO taskqueues.attempts VALUES ('bad-call', 1, 'w@local', '2027-01-01 05:59:16.483387+00', '2027-01-01 05:59:16.55432+00', 'suspended', NULL, '2ae090ef-ff25-4c70-b8c1-353005bf5ce1', NULL);
INSERT INTO taskqueues.attempts VALUES ('in-handled-errors', 2, 'w@local', '2027-01-01 05:59:16.570727+00', '2027-01-01 05:59:16.585619+00', 'suspended', NULL, '7e268426-e544-4ef7-aeea-6f4e3d265d3d', NULL);
INSERT INTO taskqueues.bots VALUES ('phones', '{#phone:2,id:phones,os:android,pool:default}', 'd7100e15fb9928091d55ec6cbcb57735', 'pid 28103 on host (f9843326)', '2027-01-01 05:59:14.078939+00', '2027-01-01 05:59:14.088784+00', 1, '2027-01-01 06:22:24.748473+00', '+#phone:2 +id:phones +os:android +pool:default', '2027-01-01 05:59:14.078939+00', '2027-01-01 05:59:14.146462+00', 'phones@local', '{celery.accumulate,celery.backend_cleanup,celery.chain,celery.chord,celery.chord_unlock,celery.chunks,celery.group,celery.map,celery.starmap,ordered,paced,rescan-matching-task-sets,taskqueues-call-errbacks,taskqueues-cron-run-ended,taskqueues-cron-sweep,taskqueues-cron-tick,taskqueues-finish-chord,taskqueues-join-chord,taskqueues-prune,taskqueues-report-ends,tests.project.add,tests.project.adds_members,tests.project.announces,tests.project.asynchronous,tests.project.auto,tests.project.batched,tests.project.boom,tests.project.count_then_wait,tests.project.counted,tests.project.counts_up,tests.project.describe,tests.project.echo,tests.project.effect,tests.project.fails_until,tests.project.flaky,tests.project.hooked,tests.project.limited,tests.project.lineage,tests.project.misbehave,tests.project.on_error,tests.project.own_base,tests.project.parent,tests.project.plain,tests.project.progress,tests.project.quiet,tests.project.quiet_echo,tests.project.raises,tests.project.render,tests.project.replaced,tests.project.requeues,tests.project.retries_once,tests.project.sleeps,tests.project.sleeps_in_sql,tests.project.slot,tests.project.suicide,tests.project.tagged,tests.project.total,tests.project.train,tests.project.waits,tests.project.where,tests.released.tasks.counts,tests.released.tasks.doubles,tests.released.tasks.function,tests.released.tasks.returns_a_set,tidy-task-dimension-sets,two,update-bot-matches}', NULL, NULL, '{"phone": ["A", "B"]}');
INSERT INTO taskqueues.bots VALUES ('quarantined', '{id:quarantined,os:late,pool:default}', '6a890881adecd93d51184928aaedb799', NULL, '2027-01-01 05:59:18.24649+00', '2027-01-01 05:59:18.24649+00', 2, '2027-01-01 06:32:00.747177+00', '+id:quarantined +os:late +pool:default', '2027-01-01 05:59:18.24649+00', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.bots VALUES ('idle', '{id:idle,os:other,pool:farm}', '204e4db1158076c1fef76f9c0010a947', NULL, '2027-01-01 05:59:18.267173+00', '2027-01-01 05:59:18.267173+00', 3, '2027-01-01 06:39:15.617914+00', '+id:idle +os:other +pool:farm', '2027-01-01 05:59:18.267173+00', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.buckets VALUES ('slots', 'acme', NULL, NULL, NULL);
INSERT INTO taskqueues.chord_counters VALUES ('01a2cfd4-be22-7a7c-af0e-ae9995742d3c', 0, 0);
INSERT INTO taskqueues.chord_counters VALUES ('01a2cfd4-be22-7a7c-af0e-ae9995742d3c', 1, 0);
INSERT INTO taskqueues.chord_counters VALUES ('call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', 1, 1);
INSERT INTO taskqueues.chord_counters VALUES ('call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', 0, 0);
INSERT INTO taskqueues.chord_counters VALUES ('call:01a2cfd4-c0e5-743b-af76-7c3d6e82fc84', 0, 0);
INSERT INTO taskqueues.chord_counters VALUES ('call:01a2cfd4-c12b-7aec-9379-c4acf168ab19', 0, 0);
INSERT INTO taskqueues.chord_counters VALUES ('01a2cfd4-c473-7e48-82d5-36484c4e3f52', 1, 1);
INSERT INTO taskqueues.chord_counters VALUES ('01a2cfd4-c473-7e48-82d5-36484c4e3f52', 0, 0);
INSERT INTO taskqueues.chord_parts VALUES ('01a2cfd4-be22-7a7c-af0e-ae9995742d3c', 0, 'c74445ad-1b3d-4950-8791-241c5cfe6dd0', 0, true);
INSERT INTO taskqueues.chord_parts VALUES ('01a2cfd4-be22-7a7c-af0e-ae9995742d3c', 1, 'failed-member', 1, true);
INSERT INTO taskqueues.chord_parts VALUES ('call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', 1, '52c45598-a52a-4b9b-bbd1-409f6ba2c464', 1, false);
INSERT INTO taskqueues.chord_parts VALUES ('call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', 0, '9bfd1b12-4dd4-46b7-b99e-f1a0a5465978', 0, true);
INSERT INTO taskqueues.chord_parts VALUES ('call:01a2cfd4-c0e5-743b-af76-7c3d6e82fc84', 0, '01a2cfd4-c0cc-7d10-90d6-0775a9d9439f', 0, true);
INSERT INTO taskqueues.chord_parts VALUES ('call:01a2cfd4-c12b-7aec-9379-c4acf168ab19', 0, '01a2cfd4-c11a-796e-af3e-b4d680ccc93e', 0, true);
INSERT INTO taskqueues.chord_parts VALUES ('01a2cfd4-c473-7e48-82d5-36484c4e3f52', 1, '17d2920c-48db-4287-9b51-4ca39dae863a', 1, false);
INSERT INTO taskqueues.chord_parts VALUES ('01a2cfd4-c473-7e48-82d5-36484c4e3f52', 0, '9b565a6f-b730-4933-888c-93f1c27a9f3a', 0, true);
INSERT INTO taskqueues.chords VALUES ('01a2cfd4-be22-7a7c-af0e-ae9995742d3c', 'df798343-96f8-45c1-aa94-ed3459f8e2a6', 'failed-body', '{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"failed-body","taskqueues_tags":{},"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb","group_id":"df798343-96f8-45c1-aa94-ed3459f8e2a6"},"subtask_type":null,"immutable":false}', NULL, '{failed-body}', 0, false, '2027-01-01 05:59:15.787841+00');
INSERT INTO taskqueues.chords VALUES ('call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', 'call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', NULL, 'null', '[0, 1]', '{}', 1, NULL, NULL);
INSERT INTO taskqueues.chords VALUES ('call:01a2cfd4-c0e5-743b-af76-7c3d6e82fc84', 'call:01a2cfd4-c0e5-743b-af76-7c3d6e82fc84', NULL, 'null', '0', '{}', 0, false, '2027-01-01 05:59:16.558471+00');
INSERT INTO taskqueues.chords VALUES ('call:01a2cfd4-c12b-7aec-9379-c4acf168ab19', 'call:01a2cfd4-c12b-7aec-9379-c4acf168ab19', NULL, 'null', '0', '{}', 0, false, '2027-01-01 05:59:16.56701+00');
INSERT INTO taskqueues.chords VALUES ('01a2cfd4-c473-7e48-82d5-36484c4e3f52', '41d0551b-d703-4908-a87d-229bb8c27d4b', 'chord-body', '{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"chord-body","taskqueues_tags":{},"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb","group_id":"41d0551b-d703-4908-a87d-229bb8c27d4b"},"subtask_type":null,"immutable":false}', NULL, '{chord-body}', 1, NULL, NULL);
INSERT INTO taskqueues.cron_slots VALUES ('manual', '2027-01-01 05:59:18.190635+00', 'trigger', 'started', '0e1dac01-09c3-4d86-97c7-281bec8444cc', NULL, NULL);
INSERT INTO taskqueues.crons VALUES ('hourly', 'with 1h interval', 'UTC', '{"args": [], "kwargs": {}, "options": {"taskqueues_fallback": {}}, "task": "tests.project.slot"}', 'latest', 'skip', 0, true, 2, '2027-01-01 05:59:18.16271+00', '2027-01-01 06:59:18.16271+00', 8670838334349210218, 0);
INSERT INTO taskqueues.crons VALUES ('manual', 'triggered', 'UTC', '{"args": ["triggered"], "kwargs": {}, "options": {"taskqueues_fallback": {}}, "task": "tests.project.effect"}', 'latest', 'skip', 0, true, 2, '2027-01-01 05:59:18.18423+00', '9000-01-01 00:00:00+00', 6908538108010448283, 0);
INSERT INTO taskqueues.crons VALUES ('paused', '0 9 * * *', 'Europe/Berlin', '{"args": ["paused"], "kwargs": {}, "options": {"taskqueues_fallback": {}}, "task": "tests.project.effect"}', 'latest', 'skip', 0, false, 3, NULL, NULL, NULL, 0);
INSERT INTO taskqueues.cursors VALUES ('export', 'com', '2026-12-30 17:59:18.23518+00', 0, NULL, NULL, NULL, NULL, false, 0, NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:14.08057+00', NULL, '2027-01-01 05:59:14.136097+00', '2027-01-01 05:59:14.149907+00', NULL, 1, 0, NULL, '01a2cfd4-b79f-76c6-806f-3d7c78aabe4b', 'rescan-matching-task-sets', 'rescan-matching-task-sets', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL, '067792ea-cc45-49d3-be91-f3b99705eac3', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:14.152087+00', NULL, '2027-01-01 05:59:14.178216+00', '2027-01-01 05:59:14.182309+00', NULL, 1, 0, NULL, 'succeeded', 'tests.project.echo', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":[["a\u0000b \ud83e\udd80",{"deep":[1.5,null]}],{}],"traceback":null,"children":[],"date_done":"2027-01-01T05:59:14.179778+00:00"}', NULL, NULL, 'be8c3f95-7395-47ed-8522-e049a141eb6d', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:14.208263+00', NULL, '2027-01-01 05:59:14.225642+00', '2027-01-01 05:59:14.24596+00', NULL, 1, 0, NULL, 'failed', 'tests.project.boom', 'celery', 'failed', 'failed', 'w@local', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["failed"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"/celery/app/trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 84, in body\n    return as_job(task, run, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 131, in as_job\n    value = _until_it_leaves(run, partial(_without_exit, call))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 150, in _until_it_leaves\n    value = call()\n            ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 164, in _without_exit\n    return call()\n           ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 71, in call\n    return _value_of(task, function(*args, **kwargs))\n                           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/tests/project.py\", line 231, in boom\n    raise ValueError(label)\nValueError: failed\n","children":[],"date_done":"2027-01-01T05:59:14.243373+00:00"}', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 231, in boom
    raise ValueError(label)
ValueError: failed
', 'ValueError: failed', 'e896debf-6e4d-46d9-9940-3549dc18e1fe', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:14.910983+00', NULL, '2027-01-01 05:59:14.921999+00', '2027-01-01 05:59:14.936611+00', NULL, 4, 0, NULL, 'spent', 'tests.project.flaky', 'celery', 'failed', 'failed', 'w@local', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"KeyError","exc_message":["spent"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"/celery/app/trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 84, in body\n    return as_job(task, run, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 131, in as_job\n    value = _until_it_leaves(run, partial(_without_exit, call))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 150, in _until_it_leaves\n    value = call()\n            ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 164, in _without_exit\n    return call()\n           ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 71, in call\n    return _value_of(task, function(*args, **kwargs))\n                           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/tests/project.py\", line 245, in flaky\n    raise self.retry(countdown=0.2, exc=KeyError(label))\n          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/task.py\", line 942, in retry\n    raise_with_context(exc)\n  File \"/celery/utils/serialization.py\", line 273, in raise_with_context\n    raise exc from exc_info[1]\nKeyError: ''spent''\n","children":[],"date_done":"2027-01-01T05:59:14.932711+00:00","parent_id":"spent"}', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 245, in flaky
    raise self.retry(countdown=0.2, exc=KeyError(label))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/task.py", line 942, in retry
    raise_with_context(exc)
  File "/celery/utils/serialization.py", line 273, in raise_with_context
    raise exc from exc_info[1]
KeyError: ''spent''
', 'KeyError:', '8b58fde2-c927-4af6-879a-78f9e9844eca', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:14.967144+00', '2027-01-01 05:59:15.067144+00', NULL, '2027-01-01 05:59:15.568155+00', NULL, 0, 0, NULL, 'expired', 'tests.project.effect', 'elsewhere', 'expired', NULL, NULL, 'REVOKED', '{"status": "REVOKED", "result": {"exc_type": "TaskRevokedError", "exc_module": "celery.exceptions", "exc_message": ["expired before it started"]}, "traceback": null, "date_done": "2027-01-01T05:59:15.567064+00:00"}', 'expired before it started', 'expired before it started', NULL, NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:15.569842+00', NULL, '2027-01-01 05:59:15.594938+00', '2027-01-01 05:59:15.607988+00', NULL, 1, 0, NULL, '01a2cfd4-bd71-75f4-be18-2185e44feb4a', 'taskqueues-report-ends', 'taskqueues-system', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL, 'e0baba7e-046b-496c-9bdb-fdb942dc5acc', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:15.605931+00', NULL, NULL, '2027-01-01 05:59:15.651878+00', NULL, 0, 0, -1, 'refused', 'tests.project.effect', '', 'no_resource', NULL, NULL, 'FAILURE', '{"status": "FAILURE", "result": {"exc_type": "TaskQueuesError", "exc_module": "taskqueues.errors", "exc_message": ["no live bot matches any of its slices"]}, "traceback": null, "date_done": "2027-01-01T05:59:15.650959+00:00"}', 'no live bot matches any of its slices', 'no live bot matches any of its slices', NULL, NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:15.654654+00', NULL, '2027-01-01 05:59:15.673693+00', '2027-01-01 05:59:15.679652+00', NULL, 1, 0, NULL, '01a2cfd4-bdc6-791f-a34e-7bbfe483e273', 'taskqueues-report-ends', 'taskqueues-system', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL, 'cf50fd7f-2b29-4fcb-9bd7-cce94ca6dc98', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 06:00:15.680486+00', NULL, NULL, '2027-01-01 05:59:15.685136+00', NULL, 0, 0, NULL, 'cancelled', 'tests.project.effect', 'celery', 'cancelled', NULL, NULL, 'REVOKED', '{"status": "REVOKED", "result": {"exc_type": "TaskRevokedError", "exc_module": "celery.exceptions", "exc_message": ["cancelled"]}, "traceback": null, "date_done": "2027-01-01T05:59:15.684570+00:00"}', 'cancelled', 'cancelled', NULL, NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:15.693451+00', NULL, '2027-01-01 05:59:15.712433+00', '2027-01-01 05:59:15.714928+00', NULL, 1, 0, NULL, '820878d8-cd46-48ac-a855-73d596bc2e49', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":2,"traceback":null,"children":[],"date_done":"2027-01-01T05:59:15.714289+00:00","group_id":"saved-group"}', NULL, NULL, '7c2f0641-61bd-43a6-b20a-7925e67fe75a', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:15.693451+00', NULL, '2027-01-01 05:59:15.715191+00', '2027-01-01 05:59:15.724999+00', NULL, 1, 0, NULL, 'fe2661b7-3abe-4b91-b61f-5d0f1dbf7dd8', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":4,"traceback":null,"children":[],"date_done":"2027-01-01T05:59:15.722283+00:00","group_id":"saved-group"}', NULL, NULL, 'fb55b163-5f4c-419a-9199-288a0e1ca1a5', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:15.752581+00', NULL, '2027-01-01 05:59:15.763419+00', '2027-01-01 05:59:15.765106+00', NULL, 1, 0, NULL, 'c74445ad-1b3d-4950-8791-241c5cfe6dd0', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":3,"traceback":null,"children":[],"date_done":"2027-01-01T05:59:15.764410+00:00","group_id":"df798343-96f8-45c1-aa94-ed3459f8e2a6"}', NULL, NULL, '0331d6a9-43f2-448d-8e11-c1e552ff48b4', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:15.752581+00', NULL, '2027-01-01 05:59:15.764195+00', '2027-01-01 05:59:15.770311+00', NULL, 1, 0, NULL, 'failed-member', 'tests.project.fails_until', 'celery', 'failed', 'failed', 'w@local', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["mended"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"/celery/app/trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 84, in body\n    return as_job(task, run, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 131, in as_job\n    value = _until_it_leaves(run, partial(_without_exit, call))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 150, in _until_it_leaves\n    value = call()\n            ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 164, in _without_exit\n    return call()\n           ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 71, in call\n    return _value_of(task, function(*args, **kwargs))\n                           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/tests/project.py\", line 118, in fails_until\n    raise ValueError(gate)\nValueError: mended\n","children":[],"date_done":"2027-01-01T05:59:15.767983+00:00","group_id":"df798343-96f8-45c1-aa94-ed3459f8e2a6"}', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 118, in fails_until
    raise ValueError(gate)
ValueError: mended
', 'ValueError: mended', 'e9bd6f22-b33c-4ffd-955d-3e1a72393e1b', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:15.774459+00', NULL, '2027-01-01 05:59:15.782785+00', '2027-01-01 05:59:15.789515+00', NULL, 1, 0, NULL, '01a2cfd4-be3e-7563-b44d-441a65a21a97', 'taskqueues-finish-chord', 'taskqueues-system', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL, '3b7dc08b-ae47-4e7a-a47d-7f30dcfabedc', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:16.286234+00', NULL, '2027-01-01 05:59:16.29507+00', '2027-01-01 05:59:16.312349+00', NULL, 3, 0, NULL, 'retried', 'tests.project.flaky', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":"w","traceback":null,"children":[],"date_done":"2027-01-01T05:59:16.310708+00:00","parent_id":"retried"}', NULL, NULL, '0bd0f4cf-6e66-4c0b-818b-490b171e76b6', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:16.404027+00', NULL, '2027-01-01 05:59:16.531917+00', '2027-01-01 05:59:16.537883+00', NULL, 1, 0, NULL, '9bfd1b12-4dd4-46b7-b99e-f1a0a5465978', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":3,"traceback":null,"children":[],"date_done":"2027-01-01T05:59:16.534879+00:00","group_id":"f09d1828-3f20-47c6-8c38-d53613afcbb4","parent_id":"in-call"}', NULL, NULL, '5271760e-56c8-4571-8e93-a8ac6ef96ce3', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:16.473113+00', NULL, '2027-01-01 05:59:16.546103+00', '2027-01-01 05:59:16.556829+00', NULL, 1, 0, NULL, '01a2cfd4-c0cc-7d10-90d6-0775a9d9439f', 'tests.project.raises', 'celery', 'failed', 'failed', 'w@local', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["declined"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"/celery/app/trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 84, in body\n    return as_job(task, run, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 131, in as_job\n    value = _until_it_leaves(run, partial(_without_exit, call))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 150, in _until_it_leaves\n    value = call()\n            ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 164, in _without_exit\n    return call()\n           ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 71, in call\n    return _value_of(task, function(*args, **kwargs))\n                           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/tests/project.py\", line 94, in raises\n    raise ValueError(message * times)\nValueError: declined\n","children":[],"date_done":"2027-01-01T05:59:16.553034+00:00","parent_id":"in-handled-errors"}', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 94, in raises
    raise ValueError(message * times)
ValueError: declined
', 'ValueError: declined', 'f9c3ecdc-f8ce-45a3-a361-01a9a67ceecb', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:16.533456+00', NULL, '2027-01-01 05:59:16.555624+00', '2027-01-01 05:59:16.56423+00', NULL, 1, 0, NULL, '01a2cfd4-c11a-796e-af3e-b4d680ccc93e', 'tests.project.fails_until', 'celery', 'failed', 'failed', 'w@local', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["mended"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"/celery/app/trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 84, in body\n    return as_job(task, run, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 131, in as_job\n    value = _until_it_leaves(run, partial(_without_exit, call))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 150, in _until_it_leaves\n    value = call()\n            ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 164, in _without_exit\n    return call()\n           ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 71, in call\n    return _value_of(task, function(*args, **kwargs))\n                           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/tests/project.py\", line 118, in fails_until\n    raise ValueError(gate)\nValueError: mended\n","children":[],"date_done":"2027-01-01T05:59:16.559149+00:00","parent_id":"bad-call"}', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 118, in fails_until
    raise ValueError(gate)
ValueError: mended
', 'ValueError: mended', '220edff5-7985-43a0-ae7b-41a08c5abb80', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:16.65033+00', NULL, '2027-01-01 05:59:16.67681+00', '2027-01-01 05:59:16.695714+00', NULL, 1, 0, NULL, 'not-json', 'tests.released.tasks.returns_a_set', 'celery', 'failed', 'failed', 'w@local', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"PayloadError","exc_message":["the result cannot be serialised as JSON (Object of type set is not JSON serializable); use plain data. If nobody reads it, set ignore_result=True"],"exc_module":"taskqueues.messages.payload"},"traceback":"Traceback (most recent call last):\n  File \"/taskqueues/model/messages/payload.py\", line 43, in to_json\n    encoded: str = _encode(value)\n                   ^^^^^^^^^^^^^^\n  File \"/json/encoder.py\", line 200, in encode\n    chunks = self.iterencode(o, _one_shot=True)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/json/encoder.py\", line 258, in iterencode\n    return _iterencode(o, 0)\n           ^^^^^^^^^^^^^^^^^\n  File \"/kombu/utils/json.py\", line 47, in default\n    return super().default(o)\n           ^^^^^^^^^^^^^^^^^^\n  File \"/json/encoder.py\", line 180, in default\n    raise TypeError(f''Object of type {o.__class__.__name__} ''\nTypeError: Object of type set is not JSON serializable\n\nThe above exception was the direct cause of the following exception:\n\nTraceback (most recent call last):\n  File \"/taskqueues/model/messages/results.py\", line 26, in encode\n    encoded = to_json(record, \"the result\", max_bytes, \"MAX_RESULT_BYTES\")\n              ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/model/messages/payload.py\", line 49, in to_json\n    raise PayloadError(\ntaskqueues.messages.payload.PayloadError: the result cannot be serialised as JSON (Object of type set is not JSON serializable); use plain data\n\nThe above exception was the direct cause of the following exception:\n\nTraceback (most recent call last):\n  File \"/celery/app/trace.py\", line 606, in trace_task\n    task.backend.mark_as_done(\n  File \"/taskqueues/celery_hooks/results/backend.py\", line 58, in mark_as_done\n    super().mark_as_done(task_id, result, request, store_result, **more)\n  File \"/celery/backends/base.py\", line 294, in mark_as_done\n    self.store_result(task_id, result, state, request=request)\n  File \"/celery/backends/base.py\", line 873, in store_result\n    self._ensure_retryable(\n  File \"/celery/backends/base.py\", line 833, in _ensure_retryable\n    return func(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/results/backend.py\", line 213, in _store_result\n    stored = self._encode_record(self._get_result_meta(result, state, traceback, request))\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/results/backend.py\", line 246, in _encode_record\n    return encode(record, self._servers.settings.max_result_bytes)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/model/messages/results.py\", line 28, in encode\n    raise PayloadError(f\"{error}. If nobody reads it, set ignore_result=True\") from error\ntaskqueues.messages.payload.PayloadError: the result cannot be serialised as JSON (Object of type set is not JSON serializable); use plain data. If nobody reads it, set ignore_result=True\n","children":[],"date_done":"2027-01-01T05:59:16.684613+00:00"}', 'Traceback (most recent call last):
  File "/taskqueues/model/messages/payload.py", line 43, in to_json
    encoded: str = _encode(value)
                   ^^^^^^^^^^^^^^
  File "/json/encoder.py", line 200, in encode
    chunks = self.iterencode(o, _one_shot=True)
             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/json/encoder.py", line 258, in iterencode
    return _iterencode(o, 0)
           ^^^^^^^^^^^^^^^^^
  File "/kombu/utils/json.py", line 47, in default
    return super().default(o)
           ^^^^^^^^^^^^^^^^^^
  File "/json/encoder.py", line 180, in default
    raise TypeError(f''Object of type {o.__class__.__name__} ''
TypeError: Object of type set is not JSON serializable

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "/taskqueues/model/messages/results.py", line 26, in encode
    encoded = to_json(record, "the result", max_bytes, "MAX_RESULT_BYTES")
              ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/model/messages/payload.py", line 49, in to_json
    raise PayloadError(
taskqueues.messages.payload.PayloadError: the result cannot be serialised as JSON (Object of type set is not JSON serializable); use plain data

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "/celery/app/trace.py", line 606, in trace_task
    task.backend.mark_as_done(
  File "/taskqueues/celery_hooks/results/backend.py", line 58, in mark_as_done
    super().mark_as_done(task_id, result, request, store_result, **more)
  File "/celery/backends/base.py", line 294, in mark_as_done
    self.store_result(task_id, result, state, request=request)
  File "/celery/backends/base.py", line 873, in store_result
    self._ensure_retryable(
  File "/celery/backends/base.py", line 833, in _ensure_retryable
    return func(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/results/backend.py", line 213, in _store_result
    stored = self._encode_record(self._get_result_meta(result, state, traceback, request))
             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/results/backend.py", line 246, in _encode_record
    return encode(record, self._servers.settings.max_result_bytes)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/model/messages/results.py", line 28, in encode
    raise PayloadError(f"{error}. If nobody reads it, set ignore_result=True") from error
taskqueues.messages.payload.PayloadError: the result cannot be serialised as JSON (Object of type set is not JSON serializable); use plain data. If nobody reads it, set ignore_result=True
', 'taskqueues.messages.payload.PayloadError: the result cannot be serialised as JSON (Object of type set is not JSON serializable); use plain data. If nobody reads it, set ignore_result=True', '492bb909-3cb0-498e-920c-2d45321dcee3', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:16.741607+00', NULL, '2027-01-01 05:59:16.765199+00', '2027-01-01 05:59:16.783382+00', NULL, 1, 0, NULL, 'idempotent', 'tests.project.effect', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":"idempotent","traceback":null,"children":[],"date_done":"2027-01-01T05:59:16.779703+00:00"}', NULL, NULL, '202330c7-cc57-492e-b9e3-429b9e6f9a07', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:17.508637+00', NULL, '2027-01-01 05:59:17.532749+00', '2027-01-01 05:59:17.541284+00', NULL, 1, 0, NULL, '01a2cfd4-c504-774c-b993-4431eb3b8095', 'update-bot-matches', 'update-bot-matches', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL, 'd7fd50dc-6437-4695-97c3-cd73b4c9cdf9', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:16.570252+00', NULL, '2027-01-01 05:59:16.582216+00', '2027-01-01 05:59:16.610099+00', NULL, 2, 0, NULL, 'bad-call', 'tests.released.tasks.function', 'celery', 'failed', 'failed', 'w@local', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["mended"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"/celery/app/trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 84, in body\n    return as_job(task, run, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 131, in as_job\n    value = _until_it_leaves(run, partial(_without_exit, call))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 150, in _until_it_leaves\n    value = call()\n            ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 164, in _without_exit\n    return call()\n           ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 71, in call\n    return _value_of(task, function(*args, **kwargs))\n                           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/tests/released/tasks.py\", line 22, in function\n    got = job.call(\"call\", fails_until.s(\"mended\"))\n          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/api/current.py\", line 111, in call\n    return cast(T, self._wait(name, Kind.CALL, partial(self._begin_call, signature)))\n                   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/api/current.py\", line 146, in _wait\n    raise error\nValueError: mended\nIt came from the call ''call''.\nTraceback (most recent call last):\n  File \"/celery/app/trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 84, in body\n    return as_job(task, run, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 131, in as_job\n    value = _until_it_leaves(run, partial(_without_exit, call))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 150, in _until_it_leaves\n    value = call()\n            ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 164, in _without_exit\n    return call()\n           ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 71, in call\n    return _value_of(task, function(*args, **kwargs))\n                           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/tests/project.py\", line 118, in fails_until\n    raise ValueError(gate)\nValueError: mended\n\n","children":[],"date_done":"2027-01-01T05:59:16.607545+00:00"}', 'Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/released/tasks.py", line 22, in function
    got = job.call("call", fails_until.s("mended"))
          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/api/current.py", line 111, in call
    return cast(T, self._wait(name, Kind.CALL, partial(self._begin_call, signature)))
                   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/api/current.py", line 146, in _wait
    raise error
ValueError: mended
It came from the call ''call''.
Traceback (most recent call last):
  File "/celery/app/trace.py", line 564, in trace_task
    R = retval = fun(*args, **kwargs)
                 ^^^^^^^^^^^^^^^^^^^^
  File "/celery/app/trace.py", line 883, in __protected_call__
    return self.run(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 84, in body
    return as_job(task, run, call)
           ^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 131, in as_job
    value = _until_it_leaves(run, partial(_without_exit, call))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 150, in _until_it_leaves
    value = call()
            ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 164, in _without_exit
    return call()
           ^^^^^^
  File "/taskqueues/celery_hooks/running/task.py", line 71, in call
    return _value_of(task, function(*args, **kwargs))
                           ^^^^^^^^^^^^^^^^^^^^^^^^^
  File "/tests/project.py", line 118, in fails_until
    raise ValueError(gate)
ValueError: mended

', 'ValueError: mended', '5786ce3b-098a-46c1-adfb-4c1d6191e5c4', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:17.320883+00', NULL, '2027-01-01 05:59:17.332818+00', '2027-01-01 05:59:17.345638+00', NULL, 1, 0, NULL, 'fd371848-137a-4f20-b86a-9421a2d58fce', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":3,"traceback":null,"children":[[["6b32276d-00a1-4448-a4bd-19a14d624a50",null],null]],"date_done":"2027-01-01T05:59:17.338259+00:00"}', NULL, NULL, 'dad45e93-c90b-4c3a-b779-5c60f03aeaa3', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:17.374402+00', NULL, '2027-01-01 05:59:17.389623+00', '2027-01-01 05:59:17.39363+00', NULL, 1, 0, NULL, '9b565a6f-b730-4933-888c-93f1c27a9f3a', 'tests.project.add', 'celery', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', '{"status":"SUCCESS","result":3,"traceback":null,"children":[],"date_done":"2027-01-01T05:59:17.391166+00:00","group_id":"41d0551b-d703-4908-a87d-229bb8c27d4b"}', NULL, NULL, '3ac64c92-dd48-41eb-8876-6bc4c6de2d70', NULL, NULL);
INSERT INTO taskqueues.ended_jobs VALUES ('2027-01-01 05:59:17.483031+00', NULL, '2027-01-01 05:59:17.497401+00', '2027-01-01 05:59:17.513961+00', NULL, 1, 0, NULL, '01a2cfd4-c4ea-7775-92a0-2aacd6c4810c', 'update-bot-matches', 'update-bot-matches', 'succeeded', 'succeeded', 'w@local', 'SUCCESS', NULL, NULL, NULL, 'd5eb781d-3210-41ca-9f70-77170304ba81', NULL, NULL);
INSERT INTO taskqueues.events VALUES ('go:emitted', '"before"', '2027-01-01 05:59:18.40191+00', '{}');
INSERT INTO taskqueues.key_limits VALUES ('slots', 'globex', '{"concurrency": 3}', 3, NULL, NULL);
INSERT INTO taskqueues.limit_pauses VALUES ('slots', 'initech', '2027-01-02 05:59:18.432841+00');
INSERT INTO taskqueues.limits VALUES ('order', '{"per": null, "name": "order", "rate": null, "burst": null, "concurrency": 1}', '{}', 1, NULL, NULL, NULL);
INSERT INTO taskqueues.limits VALUES ('vendor', '{"per": null, "name": "vendor", "rate": "10/s", "burst": null, "concurrency": null}', '{}', NULL, 10, 1.5, NULL);
INSERT INTO taskqueues.limits VALUES ('slots', '{"per": "tenant", "name": "slots", "rate": null, "burst": null, "concurrency": 2}', '{"concurrency": 1}', 1, NULL, NULL, '467fa957-9d98-4903-b9ba-c546f1e01ba8');
INSERT INTO taskqueues.live_jobs VALUES (29, '2027-01-01 06:14:16.403874+00', NULL, NULL, '2027-01-01 06:14:16.403874+00', NULL, NULL, '2027-01-01 05:59:16.338811+00', NULL, NULL, 151, 1, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'in-sleep', 'tests.released.tasks.function', 'celery', NULL, 'w@local', NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (30, '2126-12-08 05:59:16.451709+00', NULL, NULL, '2126-12-08 05:59:16.451709+00', NULL, NULL, '2027-01-01 05:59:16.334795+00', NULL, NULL, 149, 1, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'in-call', 'tests.released.tasks.function', 'celery', NULL, 'w@local', NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (33, '2126-12-08 05:59:16.519162+00', NULL, NULL, '2126-12-08 05:59:16.519162+00', NULL, NULL, '2027-01-01 05:59:16.393634+00', NULL, NULL, 151, 1, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'in-event', 'tests.released.tasks.function', 'celery', NULL, 'w@local', NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (37, '2027-01-01 06:14:16.582416+00', NULL, NULL, '2027-01-01 06:14:16.582416+00', NULL, NULL, '2027-01-01 05:59:16.570727+00', NULL, NULL, 169, 2, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'in-handled-errors', 'tests.released.tasks.function', 'celery', NULL, 'w@local', NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (45, '2027-01-01 05:59:17.346809+00', NULL, NULL, NULL, '2027-01-01 05:59:17.362472+00', NULL, NULL, NULL, NULL, 419, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, '6b32276d-00a1-4448-a4bd-19a14d624a50', 'tests.project.add', 'elsewhere', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (28, '2027-01-01 05:59:16.404027+00', NULL, NULL, NULL, '2027-01-01 05:59:16.433034+00', NULL, NULL, NULL, NULL, 241, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, '52c45598-a52a-4b9b-bbd1-409f6ba2c464', 'tests.project.add', 'elsewhere', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (40, '2027-01-01 05:59:16.799402+00', NULL, NULL, NULL, '2027-01-01 05:59:16.80819+00', NULL, '2027-01-01 05:59:16.813923+00', '2027-01-01 05:59:46.813923+00', '3c466bfa-7b5b-4966-83de-65063e0ac2de', 133, 1, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'counting', 'tests.released.tasks.counts', 'celery', NULL, 'w@local', NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (32, '2126-12-08 05:59:16.511025+00', NULL, NULL, '2126-12-08 05:59:16.511025+00', NULL, NULL, '2027-01-01 05:59:16.467781+00', NULL, NULL, 150, 1, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'emitted', 'tests.released.tasks.function', 'celery', NULL, 'w@local', NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (41, '2027-01-01 05:59:17.187035+00', NULL, NULL, '2027-01-01 06:09:17.190972+00', '2027-01-01 05:59:17.213378+00', NULL, NULL, NULL, NULL, 134, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, 'batch-0', 'tests.released.tasks.doubles', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (42, '2027-01-01 05:59:17.234759+00', NULL, NULL, '2027-01-01 06:09:17.190719+00', '2027-01-01 05:59:17.242055+00', NULL, NULL, NULL, NULL, 134, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, 'batch-1', 'tests.released.tasks.doubles', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (43, '2027-01-01 05:59:17.275225+00', NULL, NULL, '2027-01-01 06:09:17.19074+00', '2027-01-01 05:59:17.282421+00', NULL, NULL, NULL, NULL, 134, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, 'batch-2', 'tests.released.tasks.doubles', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (47, '2027-01-01 05:59:17.374402+00', NULL, NULL, NULL, '2027-01-01 05:59:17.384358+00', NULL, NULL, NULL, NULL, 453, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, '17d2920c-48db-4287-9b51-4ca39dae863a', 'tests.project.add', 'elsewhere', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (48, '2027-01-01 05:59:17.408371+00', NULL, NULL, NULL, '2027-01-01 05:59:17.424491+00', NULL, NULL, NULL, NULL, 141, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'queued', 'tests.project.effect', 'elsewhere', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (50, '2027-01-01 05:59:17.456495+00', NULL, '2027-01-01 06:09:17.456495+00', NULL, NULL, NULL, NULL, NULL, NULL, 141, 0, 0, 0, 0, 0, 1, 0, true, false, false, false, 'sliced', 'tests.project.effect', 'dim.pool=default.os=none.ef852bce5a45aa8cf18285aaa7e97516', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (55, '2027-01-01 05:59:17.547105+00', NULL, NULL, NULL, '2027-01-01 05:59:17.564996+00', NULL, '2027-01-01 05:59:17.580941+00', '2027-01-01 05:59:47.580941+00', '2d0721ac-d6f4-48b5-af4b-ff0157253bef', 153, 1, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'limited-0', 'two', 'celery', NULL, 'w@local', NULL, NULL, NULL, '+
slots	acme', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (61, '2027-01-01 05:59:18.14186+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 154, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, '01a2cfd4-c77a-7442-8220-9e58818b58f9', 'tests.project.batched', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (62, '2027-01-01 05:59:18.14186+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 154, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, '01a2cfd4-c77a-7dc4-878c-525a3a3de91d', 'tests.project.batched', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (63, '2027-01-01 05:59:18.14186+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 154, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, '01a2cfd4-c77a-7815-8eaf-392f161c09ab', 'tests.project.batched', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (64, '2027-01-01 05:59:18.14186+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 154, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, '01a2cfd4-c77a-701f-bdf6-dbb8193a9423', 'tests.project.batched', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (65, '2027-01-01 05:59:18.14186+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 154, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, '01a2cfd4-c77a-7e43-a09f-c4141cdb6775', 'tests.project.batched', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (66, '2027-01-01 06:59:18.16271+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 90, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'cron-tick-8670838334349210218', 'taskqueues-cron-tick', 'taskqueues-system', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (67, '2027-01-01 05:59:18.195196+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 232, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, '0e1dac01-09c3-4d86-97c7-281bec8444cc', 'tests.project.effect', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (68, '2027-01-01 08:00:00+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 90, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'cron-tick-8589388225809051248', 'taskqueues-cron-tick', 'taskqueues-system', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (69, '2027-01-01 05:59:18.247032+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 116, 0, 0, 0, 0, 0, 20, NULL, false, false, false, false, '01a2cfd4-c7e6-7db5-88eb-b232d5dd58e6', 'rescan-matching-task-sets', 'rescan-matching-task-sets', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (70, '2027-01-01 05:59:18.267555+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 100, 0, 0, 0, 0, 0, 20, NULL, false, false, false, false, '01a2cfd4-c7fb-7912-948a-bd7b00dc80c2', 'rescan-matching-task-sets', 'rescan-matching-task-sets', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (71, '2027-01-01 05:59:18.289131+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 144, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'limited-1', 'two', 'celery', NULL, NULL, NULL, NULL, NULL, '+
slots	acme', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (52, '2027-01-01 05:59:17.494482+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 141, 0, 0, 0, 0, 0, 1, NULL, true, false, false, false, 'routed', 'tests.project.effect', 'dim.pool=default.os=late.dd7a34e46cd62de449bbb05d66408645', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (53, '2027-01-01 05:59:17.498111+00', NULL, NULL, NULL, '2027-01-01 05:59:17.521838+00', NULL, '2027-01-01 05:59:17.530996+00', '2027-01-01 05:59:47.530996+00', 'ce3737b5-493d-4b06-afce-3a6006180f7d', 149, 1, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'running', 'tests.project.effect', 'celery', NULL, 'w@local', NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (56, '2027-01-01 05:59:18.111109+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 140, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'keyed', 'tests.project.effect', 'celery', '6462924843ed9f9a17803f7b69b2d959e8980b84f0f815bf513900e12d257a92', NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (57, '2027-01-01 06:14:18.115128+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 142, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'delayed', 'tests.project.effect', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (58, '2027-01-01 06:14:18.122373+00', '2027-01-01 06:04:18.122373+00', '2027-01-01 06:04:18.122373+00', NULL, NULL, NULL, NULL, NULL, NULL, 141, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'doomed', 'tests.project.effect', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (59, '2027-01-01 05:59:18.129231+00', NULL, '2027-01-01 05:59:18.129231+00', NULL, NULL, NULL, NULL, NULL, NULL, 143, 0, 0, 0, 0, 0, 1, -1, true, false, false, false, 'unplaced', 'tests.project.effect', '', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (60, '2027-01-01 05:59:18.135054+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 261, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'errback', 'tests.project.boom', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (74, '2027-01-01 05:59:18.332206+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 133, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'paused', 'tests.project.tagged', 'celery', NULL, NULL, NULL, NULL, NULL, '!b76dceb385d3d1d5', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (75, '2027-01-01 05:59:18.341917+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 379, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'tagged-start', 'tests.project.add', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (76, '2027-01-01 05:59:18.35171+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 143, 0, 0, 0, 0, 0, 1, NULL, true, false, false, false, 'compared', 'tests.project.effect', 'dim.pool=default.os=gpu.vram-ge=24.d3005c7c4d652ca648f1c0c57db81ede', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (77, '2027-01-01 05:59:18.355806+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 144, 0, 0, 0, 0, 0, 1, NULL, true, false, false, false, 'needs-gpu', 'tests.project.train', 'dim.pool=default._gpu-ge=1.os=gpu.8e408ef44e656e59f780ad2ef28b02de', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (78, '2027-01-01 05:59:18.359911+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 327, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'before-skipped', 'tests.project.add', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (81, '2027-01-01 06:14:18.39193+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 144, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'debounced', 'tests.project.effect', 'celery', 'acaa82a02405b47a0970c2c8afa4db022b6f8301996084498540978bfe4696d1', NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (84, '2027-01-01 05:59:18.443368+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 146, 0, 0, 0, 0, 0, 1, NULL, true, false, false, false, 'needs-phone', 'tests.project.train', 'dim.pool=default._phone-ge=1.os=android.da4b69818cbb61397dc52e30542a6565', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (72, '2027-01-01 05:59:18.295504+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 144, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'limited-2', 'two', 'celery', NULL, NULL, NULL, NULL, NULL, '+
slots	acme', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (73, '2027-01-01 05:59:18.301353+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 140, 0, 0, 0, 0, 0, 5, NULL, false, false, false, false, 'paced', 'paced', 'celery', NULL, NULL, NULL, NULL, NULL, '+
vendor	', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (82, '2027-01-01 05:59:18.411089+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 134, 0, 0, 0, 0, 0, 10, NULL, false, false, false, false, 'batch-3', 'tests.released.tasks.doubles', 'celery', NULL, NULL, NULL, NULL, NULL, '~', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.live_jobs VALUES (83, '2027-01-01 05:59:18.437217+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 145, 0, 0, 0, 0, 0, 1, NULL, false, false, false, false, 'key-paused', 'two', 'celery', NULL, NULL, NULL, NULL, NULL, '+
slots	initech', false, NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.log_chunks VALUES ('in-call', 1, 0, 19, '\x696e2d63616c6c20646f65732066697273740a');
INSERT INTO taskqueues.log_chunks VALUES ('in-sleep', 1, 0, 20, '\x696e2d736c65657020646f65732066697273740a');
INSERT INTO taskqueues.log_chunks VALUES ('in-sleep', 1, 20, 97, '\x323032372d30312d30312030353a35393a31365a20494e464f2063656c6572792e6170702e74726163653a205461736b2074657374732e72656c65617365642e7461736b732e66756e6374696f6e5b696e2d736c6565705d2069676e6f7265640a');
INSERT INTO taskqueues.log_chunks VALUES ('in-sleep', 1, 117, 0, '\x');
INSERT INTO taskqueues.log_chunks VALUES ('in-call', 1, 19, 96, '\x323032372d30312d30312030353a35393a31365a20494e464f2063656c6572792e6170702e74726163653a205461736b2074657374732e72656c65617365642e7461736b732e66756e6374696f6e5b696e2d63616c6c5d2069676e6f7265640a');
INSERT INTO taskqueues.log_chunks VALUES ('in-call', 1, 115, 0, '\x');
INSERT INTO taskqueues.log_chunks VALUES ('emitted', 1, 0, 115, '\x656d697474656420646f65732066697273740a323032372d30312d30312030353a35393a31365a20494e464f2063656c6572792e6170702e74726163653a205461736b2074657374732e72656c65617365642e7461736b732e66756e6374696f6e5b656d69747465645d2069676e6f7265640a');
INSERT INTO taskqueues.log_chunks VALUES ('emitted', 1, 115, 0, '\x');
INSERT INTO taskqueues.log_chunks VALUES ('in-event', 1, 0, 117, '\x696e2d6576656e7420646f65732066697273740a323032372d30312d30312030353a35393a31365a20494e464f2063656c6572792e6170702e74726163653a205461736b2074657374732e72656c65617365642e7461736b732e66756e6374696f6e5b696e2d6576656e745d2069676e6f7265640a');
INSERT INTO taskqueues.log_chunks VALUES ('in-event', 1, 117, 0, '\x');
INSERT INTO taskqueues.log_chunks VALUES ('in-handled-errors', 1, 0, 135, '\x696e2d68616e646c65642d6572726f727320646f65732066697273740a323032372d30312d30312030353a35393a31365a20494e464f2063656c6572792e6170702e74726163653a205461736b2074657374732e72656c65617365642e7461736b732e66756e6374696f6e5b696e2d68616e646c65642d6572726f72735d2069676e6f7265640a');
INSERT INTO taskqueues.log_chunks VALUES ('in-handled-errors', 1, 135, 0, '\x');
INSERT INTO taskqueues.log_chunks VALUES ('bad-call', 1, 0, 117, '\x6261642d63616c6c20646f65732066697273740a323032372d30312d30312030353a35393a31365a20494e464f2063656c6572792e6170702e74726163653a205461736b2074657374732e72656c65617365642e7461736b732e66756e6374696f6e5b6261642d63616c6c5d2069676e6f7265640a');
INSERT INTO taskqueues.log_chunks VALUES ('bad-call', 1, 117, 0, '\x');
INSERT INTO taskqueues.log_chunks VALUES ('in-handled-errors', 2, 0, 106, '\x323032372d30312d30312030353a35393a31365a20494e464f2063656c6572792e6170702e74726163653a205461736b2074657374732e72656c65617365642e7461736b732e66756e6374696f6e5b696e2d68616e646c65642d6572726f72735d2069676e6f7265640a');
INSERT INTO taskqueues.log_chunks VALUES ('in-handled-errors', 2, 106, 0, '\x');
INSERT INTO taskqueues.log_chunks VALUES ('bad-call', 2, 0, 3153, '\x323032372d30312d30312030353a35393a31365a204552524f522063656c6572792e6170702e74726163653a205461736b2074657374732e72656c65617365642e7461736b732e66756e6374696f6e5b6261642d63616c6c5d2072616973656420756e65787065637465643a2056616c75654572726f7228276d656e64656427290a54726163656261636b20286d6f737420726563656e742063616c6c206c617374293a0a202046696c6520222f776f726b2f6d61696e2f2e76656e762f6c69622f707974686f6e332e31312f736974652d7061636b616765732f63656c6572792f6170702f74726163652e7079222c206c696e65203536342c20696e2074726163655f7461736b0a2020202052203d2072657476616c203d2066756e282a617267732c202a2a6b7761726773290a20202020202020202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f776f726b2f6d61696e2f2e76656e762f6c69622f707974686f6e332e31312f736974652d7061636b616765732f63656c6572792f6170702f74726163652e7079222c206c696e65203838332c20696e205f5f70726f7465637465645f63616c6c5f5f0a2020202072657475726e2073656c662e72756e282a617267732c202a2a6b7761726773290a20202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f63656c6572795f686f6f6b732f72756e6e696e672f7461736b2e7079222c206c696e652038342c20696e20626f64790a2020202072657475726e2061735f6a6f62287461736b2c2072756e2c2063616c6c290a20202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f63656c6572795f686f6f6b732f72756e6e696e672f7461736b2e7079222c206c696e65203133312c20696e2061735f6a6f620a2020202076616c7565203d205f756e74696c5f69745f6c65617665732872756e2c207061727469616c285f776974686f75745f657869742c2063616c6c29290a2020202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f63656c6572795f686f6f6b732f72756e6e696e672f7461736b2e7079222c206c696e65203135302c20696e205f756e74696c5f69745f6c65617665730a2020202076616c7565203d2063616c6c28290a2020202020202020202020205e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f63656c6572795f686f6f6b732f72756e6e696e672f7461736b2e7079222c206c696e65203136342c20696e205f776974686f75745f657869740a2020202072657475726e2063616c6c28290a20202020202020202020205e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f63656c6572795f686f6f6b732f72756e6e696e672f7461736b2e7079222c206c696e652037312c20696e2063616c6c0a2020202072657475726e205f76616c75655f6f66287461736b2c2066756e6374696f6e282a617267732c202a2a6b776172677329290a2020202020202020202020202020202020202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f74657374732f72656c65617365642f7461736b732e7079222c206c696e652032322c20696e2066756e6374696f6e0a20202020676f74203d206a6f622e63616c6c282263616c6c222c206661696c735f756e74696c2e7328226d656e6465642229290a202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f6170692f63757272656e742e7079222c206c696e65203131312c20696e2063616c6c0a2020202072657475726e206361737428542c2073656c662e5f77616974286e616d652c204b696e642e43414c4c2c207061727469616c2873656c662e5f626567696e5f63616c6c2c207369676e61747572652929290a202020202020202020202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f6170692f63757272656e742e7079222c206c696e65203134362c20696e205f776169740a202020207261697365206572726f720a56616c75654572726f723a206d656e6465640a49742063616d652066726f6d207468652063616c6c202763616c6c272e0a54726163656261636b20286d6f737420726563656e742063616c6c206c617374293a0a202046696c6520222f776f726b2f6d61696e2f2e76656e762f6c69622f707974686f6e332e31312f736974652d7061636b616765732f63656c6572792f6170702f74726163652e7079222c206c696e65203536342c20696e2074726163655f7461736b0a2020202052203d2072657476616c203d2066756e282a617267732c202a2a6b7761726773290a20202020202020202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f776f726b2f6d61696e2f2e76656e762f6c69622f707974686f6e332e31312f736974652d7061636b616765732f63656c6572792f6170702f74726163652e7079222c206c696e65203838332c20696e205f5f70726f7465637465645f63616c6c5f5f0a2020202072657475726e2073656c662e72756e282a617267732c202a2a6b7761726773290a20202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f63656c6572795f686f6f6b732f72756e6e696e672f7461736b2e7079222c206c696e652038342c20696e20626f64790a2020202072657475726e2061735f6a6f62287461736b2c2072756e2c2063616c6c290a20202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f63656c6572795f686f6f6b732f72756e6e696e672f7461736b2e7079222c206c696e65203133312c20696e2061735f6a6f620a2020202076616c7565203d205f756e74696c5f69745f6c65617665732872756e2c207061727469616c285f776974686f75745f657869742c2063616c6c29290a2020202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f63656c6572795f686f6f6b732f72756e6e696e672f7461736b2e7079222c206c696e65203135302c20696e205f756e74696c5f69745f6c65617665730a2020202076616c7565203d2063616c6c28290a2020202020202020202020205e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f63656c6572795f686f6f6b732f72756e6e696e672f7461736b2e7079222c206c696e65203136342c20696e205f776974686f75745f657869740a2020202072657475726e2063616c6c28290a20202020202020202020205e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f7461736b7175657565732f63656c6572795f686f6f6b732f72756e6e696e672f7461736b2e7079222c206c696e652037312c20696e2063616c6c0a2020202072657475726e205f76616c75655f6f66287461736b2c2066756e6374696f6e282a617267732c202a2a6b776172677329290a2020202020202020202020202020202020202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c6520222f746d702f772f7265632f74657374732f70726f6a6563742e7079222c206c696e65203131382c20696e206661696c735f756e74696c0a2020202072616973652056616c75654572726f722867617465290a56616c75654572726f723a206d656e6465640a0a');
INSERT INTO taskqueues.log_chunks VALUES ('bad-call', 2, 3153, 0, '\x');
INSERT INTO taskqueues.log_chunks VALUES ('counting', 1, 0, 15, '\x617420300a617420310a617420320a');
INSERT INTO taskqueues.matches VALUES ('quarantined', 2);
INSERT INTO taskqueues.packing VALUES ('tests.released.tasks.doubles', '', 10, 600, NULL, 'infinity');
INSERT INTO taskqueues.pauses VALUES ('b76dceb385d3d1d5', NULL, NULL, NULL, '{"tenant": "late payer"}', '2027-01-01 05:59:18.307149+00');
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-b79f-76c6-806f-3d7c78aabe4b', 'rescan-matching-task-sets', '{"headers":{"ignore_result":true},"properties":{}}', '[["phones",1,"+#phone:2 +id:phones +os:android +pool:default"],{},{}]', 0, 20, NULL, '2027-01-01 05:59:14.08057+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('succeeded', 'tests.project.echo', '{"headers":{"argsrepr":"(''a\u0000b \ud83e\udd80'', {''deep'': [1.5, None]})","origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["a\u0000b \ud83e\udd80",{"deep":[1.5,null]}],{},{}]', 0, 1, NULL, '2027-01-01 05:59:14.152087+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('failed', 'tests.project.boom', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["failed","mended"],{},{"chain":[{"task":"tests.project.effect","args":["cut-off"],"kwargs":{},"options":{"task_id":"cut-off","reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"},"subtask_type":null,"immutable":true}]}]', 0, 1, NULL, '2027-01-01 05:59:14.208263+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('9bfd1b12-4dd4-46b7-b99e-f1a0a5465978', 'tests.project.add', '{"headers":{"root_id":"in-call","group":"f09d1828-3f20-47c6-8c38-d53613afcbb4","group_index":0,"parent_id":"in-call","origin":"gen28096@host","ignore_result":false},"properties":{"reply_to":"8a4e235a-fd2d-3637-8684-a22613110d67"}}', '[[1,2],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.404027+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('52c45598-a52a-4b9b-bbd1-409f6ba2c464', 'tests.project.add', '{"headers":{"root_id":"in-call","group":"f09d1828-3f20-47c6-8c38-d53613afcbb4","group_index":1,"parent_id":"in-call","origin":"gen28096@host","ignore_result":false},"properties":{"reply_to":"8a4e235a-fd2d-3637-8684-a22613110d67"}}', '[[3,4],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.404027+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('spent', 'tests.project.flaky', '{"headers":{"retries":3,"parent_id":"spent","origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb","origin":"gen27820@host"}}', '[["spent",9],{},{}]', 0, 1, NULL, '2027-01-01 05:59:14.256893+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('expired', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["expired"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:14.967144+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-bd71-75f4-be18-2185e44feb4a', 'taskqueues-report-ends', '{"headers":{"ignore_result":true},"properties":{}}', '[["expired"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:15.569842+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('refused', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["refused"],{},{}]', 0, 1, '{"slices": [{"dimensions": {"os": ["none"], "pool": ["default"]}, "expiration": 60.0, "wait_for_capacity": false}]}', '2027-01-01 05:59:15.605931+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-bdc6-791f-a34e-7bbfe483e273', 'taskqueues-report-ends', '{"headers":{"ignore_result":true},"properties":{}}', '[["refused"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:15.654654+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('cancelled', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["cancelled"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:15.680486+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('820878d8-cd46-48ac-a855-73d596bc2e49', 'tests.project.add', '{"headers":{"group":"saved-group","group_index":0,"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[1,1],{},{}]', 0, 1, NULL, '2027-01-01 05:59:15.693451+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('fe2661b7-3abe-4b91-b61f-5d0f1dbf7dd8', 'tests.project.add', '{"headers":{"group":"saved-group","group_index":1,"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[2,2],{},{}]', 0, 1, NULL, '2027-01-01 05:59:15.693451+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('c74445ad-1b3d-4950-8791-241c5cfe6dd0', 'tests.project.add', '{"headers":{"group":"df798343-96f8-45c1-aa94-ed3459f8e2a6","group_index":0,"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[1,2],{},{"chord":{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"failed-body","taskqueues_tags":{},"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb","group_id":"df798343-96f8-45c1-aa94-ed3459f8e2a6"},"subtask_type":null,"immutable":false}}]', 0, 1, NULL, '2027-01-01 05:59:15.752581+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('failed-member', 'tests.project.fails_until', '{"headers":{"group":"df798343-96f8-45c1-aa94-ed3459f8e2a6","group_index":1,"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["mended"],{},{"chord":{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"failed-body","taskqueues_tags":{},"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb","group_id":"df798343-96f8-45c1-aa94-ed3459f8e2a6"},"subtask_type":null,"immutable":false}}]', 0, 1, NULL, '2027-01-01 05:59:15.752581+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-be3e-7563-b44d-441a65a21a97', 'taskqueues-finish-chord', '{"headers":{"ignore_result":true},"properties":{}}', '[["01a2cfd4-be22-7a7c-af0e-ae9995742d3c"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:15.774459+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c0cc-7d10-90d6-0775a9d9439f', 'tests.project.raises', '{"headers":{"root_id":"in-handled-errors","parent_id":"in-handled-errors","origin":"gen28099@host","ignore_result":false},"properties":{"reply_to":"7dccfcba-fa77-38d3-9f29-cfcf59b340f1"}}', '[["declined"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.473113+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('retried', 'tests.project.flaky', '{"headers":{"retries":2,"parent_id":"retried","origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb","origin":"gen27820@host"}}', '[["retried",2],{},{}]', 0, 1, NULL, '2027-01-01 05:59:15.821073+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('in-call', 'tests.released.tasks.function', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["in-call","call"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.317015+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('in-sleep', 'tests.released.tasks.function', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["in-sleep","sleep"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.319399+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('in-event', 'tests.released.tasks.function', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["in-event","event"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.322293+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('in-handled-errors', 'tests.released.tasks.function', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["in-handled-errors","handled errors"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.323642+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('emitted', 'tests.released.tasks.function', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["emitted","event"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.32656+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('bad-call', 'tests.released.tasks.function', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["bad-call","failed call"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.331313+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c11a-796e-af3e-b4d680ccc93e', 'tests.project.fails_until', '{"headers":{"root_id":"bad-call","parent_id":"bad-call","origin":"gen28098@host","ignore_result":false},"properties":{"reply_to":"2834ffeb-057c-3a71-8934-0e6a0a6365e5"}}', '[["mended"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.533456+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('not-json', 'tests.released.tasks.returns_a_set', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.65033+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('idempotent', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["idempotent"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.741607+00', NULL, NULL, NULL, '7f96eac184b010e95c98bc50c8964e32dcc802d994bc3a0d40081ee5cd6bdf7b');
INSERT INTO taskqueues.payloads VALUES ('counting', 'tests.released.tasks.counts', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[],{},{}]', 0, 1, NULL, '2027-01-01 05:59:16.799402+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('batch-0', 'tests.released.tasks.doubles', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"17508269-ff10-354b-a883-422b5fbc2527"}}', '[[0],{},{}]', 0, 10, NULL, '2027-01-01 05:59:17.187035+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('batch-1', 'tests.released.tasks.doubles', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"17508269-ff10-354b-a883-422b5fbc2527"}}', '[[1],{},{}]', 0, 10, NULL, '2027-01-01 05:59:17.234759+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('batch-2', 'tests.released.tasks.doubles', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"17508269-ff10-354b-a883-422b5fbc2527"}}', '[[2],{},{}]', 0, 10, NULL, '2027-01-01 05:59:17.275225+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('fd371848-137a-4f20-b86a-9421a2d58fce', 'tests.project.add', '{"headers":{"argsrepr":"(1, 2)","kwargsrepr":"{}","origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[1,2],{},{"chain":[{"task":"tests.project.add","args":[4],"kwargs":{},"options":{"task_id":"chain-end","reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"},"subtask_type":null,"immutable":false},{"task":"tests.project.add","args":[3],"kwargs":{},"options":{"queue":"elsewhere","task_id":"6b32276d-00a1-4448-a4bd-19a14d624a50","reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"},"subtask_type":null,"immutable":false}]}]', 0, 1, NULL, '2027-01-01 05:59:17.320883+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('9b565a6f-b730-4933-888c-93f1c27a9f3a', 'tests.project.add', '{"headers":{"group":"41d0551b-d703-4908-a87d-229bb8c27d4b","group_index":0,"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[1,2],{},{"chord":{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"chord-body","taskqueues_tags":{},"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb","group_id":"41d0551b-d703-4908-a87d-229bb8c27d4b"},"subtask_type":null,"immutable":false}}]', 0, 1, NULL, '2027-01-01 05:59:17.374402+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('17d2920c-48db-4287-9b51-4ca39dae863a', 'tests.project.add', '{"headers":{"group":"41d0551b-d703-4908-a87d-229bb8c27d4b","group_index":1,"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[3,4],{},{"chord":{"task":"tests.project.total","args":[],"kwargs":{},"options":{"task_id":"chord-body","taskqueues_tags":{},"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb","group_id":"41d0551b-d703-4908-a87d-229bb8c27d4b"},"subtask_type":null,"immutable":false}}]', 0, 1, NULL, '2027-01-01 05:59:17.374402+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('queued', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["queued"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:17.408371+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('sliced', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["sliced"],{},{}]', 0, 1, '{"slices": [{"dimensions": {"os": ["none"], "pool": ["default"]}, "expiration": 600.0, "wait_for_capacity": true}, {"dimensions": {"os": ["late"], "pool": ["default"]}, "expiration": 86400.0, "wait_for_capacity": true}]}', '2027-01-01 05:59:17.456495+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('routed', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["routed"],{},{}]', 0, 1, '{"dimensions": {"os": ["late"], "pool": ["default"]}}', '2027-01-01 05:59:17.494482+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('running', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["running","gate"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:17.498111+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('limited-0', 'two', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"17508269-ff10-354b-a883-422b5fbc2527"}}', '[["limited-0",0,"gate"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:17.547105+00', NULL, '{"tenant": "acme"}', NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('keyed', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["keyed"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.111109+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('delayed', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["delayed"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.115128+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('doomed', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["doomed"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.122373+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('unplaced', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["unplaced"],{},{}]', 0, 1, '{"slices": [{"dimensions": {"os": ["late"], "pool": ["default"]}, "expiration": 86400.0, "wait_for_capacity": true}]}', '2027-01-01 05:59:18.129231+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('errback', 'tests.project.boom', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["errback"],{},{"errbacks":[{"task":"tests.project.on_error","args":[],"kwargs":{},"options":{},"subtask_type":null,"immutable":false}]}]', 0, 1, NULL, '2027-01-01 05:59:18.135054+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c77a-7442-8220-9e58818b58f9', 'tests.project.batched', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["batched 0","session"],{},{}]', 0, 10, NULL, '2027-01-01 05:59:18.14186+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c77a-7dc4-878c-525a3a3de91d', 'tests.project.batched', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["batched 1","session"],{},{}]', 0, 10, NULL, '2027-01-01 05:59:18.14186+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c77a-7815-8eaf-392f161c09ab', 'tests.project.batched', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["batched 2","session"],{},{}]', 0, 10, NULL, '2027-01-01 05:59:18.14186+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c77a-701f-bdf6-dbb8193a9423', 'tests.project.batched', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["batched 3","session"],{},{}]', 0, 10, NULL, '2027-01-01 05:59:18.14186+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c77a-7e43-a09f-c4141cdb6775', 'tests.project.batched', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["batched 4","session"],{},{}]', 0, 10, NULL, '2027-01-01 05:59:18.14186+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('cron-tick-8670838334349210218', 'taskqueues-cron-tick', '{"headers":{"ignore_result":true},"properties":{}}', '[["hourly","8670838334349210218"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.164843+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('0e1dac01-09c3-4d86-97c7-281bec8444cc', 'tests.project.effect', '{"headers":{"argsrepr":"[''triggered'']","origin":"gen27820@host","cron_slot":{"__type__":"datetime","__value__":"2027-01-01T05:59:18.190635+00:00"}},"properties":{"reply_to":"17508269-ff10-354b-a883-422b5fbc2527"}}', '[["triggered"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.195196+00', '["taskqueues-cron-run-ended", "manual", "2027-01-01T05:59:18.190635+00:00", "0e1dac01-09c3-4d86-97c7-281bec8444cc"]', NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('cron-tick-8589388225809051248', 'taskqueues-cron-tick', '{"headers":{"ignore_result":true},"properties":{}}', '[["paused","8589388225809051248"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.215871+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c7e6-7db5-88eb-b232d5dd58e6', 'rescan-matching-task-sets', '{"headers":{"ignore_result":true},"properties":{}}', '[["quarantined",2,"+id:quarantined +os:late +pool:default"],{},{}]', 0, 20, NULL, '2027-01-01 05:59:18.247032+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('6b32276d-00a1-4448-a4bd-19a14d624a50', 'tests.project.add', '{"headers":{"root_id":"fd371848-137a-4f20-b86a-9421a2d58fce","parent_id":"fd371848-137a-4f20-b86a-9421a2d58fce","origin":"gen28098@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[3,3],{},{"chain":[{"task":"tests.project.add","args":[4],"kwargs":{},"options":{"task_id":"chain-end","reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"},"subtask_type":null,"immutable":false}]}]', 0, 1, NULL, '2027-01-01 05:59:17.346809+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c4ea-7775-92a0-2aacd6c4810c', 'update-bot-matches', '{"headers":{"ignore_result":true},"properties":{}}', '[[1,[["os:none","pool:default"]],"2027-01-01T05:59:17.480916+00:00"],{},{}]', 0, 20, NULL, '2027-01-01 05:59:17.483031+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c504-774c-b993-4431eb3b8095', 'update-bot-matches', '{"headers":{"ignore_result":true},"properties":{}}', '[[2,[["os:late","pool:default"]],"2027-01-01T05:59:17.507105+00:00"],{},{}]', 0, 20, NULL, '2027-01-01 05:59:17.508637+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('01a2cfd4-c7fb-7912-948a-bd7b00dc80c2', 'rescan-matching-task-sets', '{"headers":{"ignore_result":true},"properties":{}}', '[["idle",3,"+id:idle +os:other +pool:farm"],{},{}]', 0, 20, NULL, '2027-01-01 05:59:18.267555+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('limited-1', 'two', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"17508269-ff10-354b-a883-422b5fbc2527"}}', '[["limited-1"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.289131+00', NULL, '{"tenant": "acme"}', 2, NULL);
INSERT INTO taskqueues.payloads VALUES ('limited-2', 'two', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"17508269-ff10-354b-a883-422b5fbc2527"}}', '[["limited-2"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.295504+00', NULL, '{"tenant": "acme"}', 2, NULL);
INSERT INTO taskqueues.payloads VALUES ('paced', 'paced', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"17508269-ff10-354b-a883-422b5fbc2527"}}', '[["paced"],{},{}]', 0, 5, NULL, '2027-01-01 05:59:18.301353+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('batch-3', 'tests.released.tasks.doubles', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"17508269-ff10-354b-a883-422b5fbc2527"}}', '[[3],{},{}]', 0, 10, NULL, '2027-01-01 05:59:18.411089+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('key-paused', 'two', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"17508269-ff10-354b-a883-422b5fbc2527"}}', '[["key-paused"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.437217+00', NULL, '{"tenant": "initech"}', NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('paused', 'tests.project.tagged', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.332206+00', NULL, '{"tenant": "late payer"}', NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('tagged-start', 'tests.project.add', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[1,2],{},{"chain":[{"task":"tests.project.tagged","args":[],"kwargs":{},"options":{"task_id":"tagged-end","taskqueues_tags":{"tenant":"acme"},"taskqueues_weight":2,"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"},"subtask_type":null,"immutable":true}]}]', 0, 1, NULL, '2027-01-01 05:59:18.341917+00', NULL, '{"tenant": "acme"}', 2, NULL);
INSERT INTO taskqueues.payloads VALUES ('compared', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["compared"],{},{}]', 0, 1, '{"dimensions": {"os": ["gpu"], "pool": ["default"], "vram>=": ["24"]}}', '2027-01-01 05:59:18.35171+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('needs-gpu', 'tests.project.train', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["needs-gpu"],{},{}]', 0, 1, '{"dimensions": {"os": ["gpu"], "pool": ["default"], "#gpu>=": ["1"]}}', '2027-01-01 05:59:18.355806+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('before-skipped', 'tests.project.add', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[[1,2],{},{"chain":[{"task":"tests.project.effect","args":["skipped"],"kwargs":{},"options":{"task_id":"skipped","reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"},"subtask_type":null,"immutable":true}]}]', 0, 1, NULL, '2027-01-01 05:59:18.359911+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('debounced', 'tests.project.effect', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["debounced"],{},{}]', 0, 1, NULL, '2027-01-01 05:59:18.385482+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.payloads VALUES ('needs-phone', 'tests.project.train', '{"headers":{"origin":"gen27820@host","ignore_result":false},"properties":{"reply_to":"2eab8722-883f-3d0e-a627-e2b4052d4fbb"}}', '[["needs-phone"],{},{}]', 0, 1, '{"dimensions": {"os": ["android"], "pool": ["default"], "#phone>=": ["1"]}}', '2027-01-01 05:59:18.443368+00', NULL, NULL, NULL, NULL);
INSERT INTO taskqueues.permits VALUES ('limited-0', 1, 'slots', 'acme');
INSERT INTO taskqueues.presence VALUES ('worker', 'host', 28072, '{celery,rescan-matching-task-sets,taskqueues-system,update-bot-matches}', '2027-01-01 05:59:13.813857+00', '2027-01-01 05:59:43.813857+00', NULL, 'w@local', '{celery.accumulate,celery.backend_cleanup,celery.chain,celery.chord,celery.chord_unlock,celery.chunks,celery.group,celery.map,celery.starmap,ordered,paced,rescan-matching-task-sets,taskqueues-call-errbacks,taskqueues-cron-run-ended,taskqueues-cron-sweep,taskqueues-cron-tick,taskqueues-finish-chord,taskqueues-join-chord,taskqueues-prune,taskqueues-report-ends,tests.project.add,tests.project.adds_members,tests.project.announces,tests.project.asynchronous,tests.project.auto,tests.project.batched,tests.project.boom,tests.project.count_then_wait,tests.project.counted,tests.project.counts_up,tests.project.describe,tests.project.echo,tests.project.effect,tests.project.fails_until,tests.project.flaky,tests.project.hooked,tests.project.limited,tests.project.lineage,tests.project.misbehave,tests.project.on_error,tests.project.own_base,tests.project.parent,tests.project.plain,tests.project.progress,tests.project.quiet,tests.project.quiet_echo,tests.project.raises,tests.project.render,tests.project.replaced,tests.project.requeues,tests.project.retries_once,tests.project.sleeps,tests.project.sleeps_in_sql,tests.project.slot,tests.project.suicide,tests.project.tagged,tests.project.total,tests.project.train,tests.project.waits,tests.project.where,tests.released.tasks.counts,tests.released.tasks.doubles,tests.released.tasks.function,tests.released.tasks.returns_a_set,tidy-task-dimension-sets,two,update-bot-matches}');
INSERT INTO taskqueues.quarantines VALUES ('quarantined', 'a bad disk', '2027-01-01 05:59:18.259433+00');
INSERT INTO taskqueues.queue_sets OVERRIDING SYSTEM VALUE VALUES (1, 1, 'pool:default', '{os:none,pool:default}', NULL);
INSERT INTO taskqueues.queue_sets OVERRIDING SYSTEM VALUE VALUES (2, 2, 'pool:default', '{os:late,pool:default}', NULL);
INSERT INTO taskqueues.queues OVERRIDING SYSTEM VALUE VALUES (1, 'dim.pool=default.os=none.ef852bce5a45aa8cf18285aaa7e97516', 3681719246, '{"os": ["none"], "pool": ["default"]}', true, '2027-01-01 05:59:17.480916+00', '2027-01-01 11:10:33.08475+00', NULL);
INSERT INTO taskqueues.queues OVERRIDING SYSTEM VALUE VALUES (2, 'dim.pool=default.os=late.dd7a34e46cd62de449bbb05d66408645', 3877611878, '{"os": ["late"], "pool": ["default"]}', true, '2027-01-01 05:59:17.507105+00', '2027-01-01 11:12:06.861872+00', NULL);
INSERT INTO taskqueues.results VALUES ('cut-off', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["failed"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"/celery/app/trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 84, in body\n    return as_job(task, run, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 131, in as_job\n    value = _until_it_leaves(run, partial(_without_exit, call))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 150, in _until_it_leaves\n    value = call()\n            ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 164, in _without_exit\n    return call()\n           ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 71, in call\n    return _value_of(task, function(*args, **kwargs))\n                           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/tests/project.py\", line 231, in boom\n    raise ValueError(label)\nValueError: failed\n","children":[],"date_done":"2027-01-01T05:59:14.243676+00:00"}', '2027-01-01 05:59:14.247301+00', 'failed');
INSERT INTO taskqueues.results VALUES ('group:saved-group', 'SUCCESS', '{"status":"SUCCESS","result":[["saved-group",null],[[["820878d8-cd46-48ac-a855-73d596bc2e49",null],null],[["fe2661b7-3abe-4b91-b61f-5d0f1dbf7dd8",null],null]]]}', '2027-01-01 05:59:15.701601+00', NULL);
INSERT INTO taskqueues.results VALUES ('plain', 'SUCCESS', '{"status":"SUCCESS","result":"plain","traceback":null,"children":[],"date_done":"2027-01-01T05:59:15.742336+00:00"}', '2027-01-01 05:59:15.742991+00', NULL);
INSERT INTO taskqueues.results VALUES ('failed-body', 'FAILURE', '{"status":"FAILURE","result":{"exc_type":"ChordError","exc_message":["Dependency failed-member raised ValueError(''mended'')"],"exc_module":"celery.exceptions"},"traceback":"ValueError: mended\n\nThe above exception was the direct cause of the following exception:\n\nTraceback (most recent call last):\n  File \"/taskqueues/celery_hooks/system/chords.py\", line 58, in _fail\n    raise error\ncelery.exceptions.ChordError: Dependency failed-member raised ValueError(''mended'')\n","children":[],"date_done":"2027-01-01T05:59:15.787431+00:00"}', '2027-01-01 05:59:15.79035+00', '01a2cfd4-be22-7a7c-af0e-ae9995742d3c');
INSERT INTO taskqueues.results VALUES ('skipped', 'REVOKED', '{"status": "REVOKED", "result": {"exc_type": "TaskRevokedError", "exc_module": "celery.exceptions", "exc_message": ["cancelled"]}, "traceback": null, "date_done": "2027-01-01T05:59:18.369043+00:00"}', '2027-01-01 05:59:18.369966+00', NULL);
INSERT INTO taskqueues.revisions VALUES ('0001', '0001');
INSERT INTO taskqueues.revisions VALUES ('0002', '0001');
INSERT INTO taskqueues.revisions VALUES ('0003', '0001');
INSERT INTO taskqueues.revisions VALUES ('0004', '0004');
INSERT INTO taskqueues.revisions VALUES ('0005', '0005');
INSERT INTO taskqueues.revisions VALUES ('0006', '0006');
INSERT INTO taskqueues.revisions VALUES ('0007', '0007');
INSERT INTO taskqueues.revisions VALUES ('0008', '0007');
INSERT INTO taskqueues.revisions VALUES ('0009', '0007');
INSERT INTO taskqueues.revisions VALUES ('0010', '0007');
INSERT INTO taskqueues.revisions VALUES ('0011', '0007');
INSERT INTO taskqueues.revisions VALUES ('0012', '0007');
INSERT INTO taskqueues.revisions VALUES ('0013', '0007');
INSERT INTO taskqueues.revisions VALUES ('0014', '0007');
INSERT INTO taskqueues.revisions VALUES ('0015', '0007');
INSERT INTO taskqueues.saved VALUES ('in-call', 'first', 'step', '{"step":"first"}', NULL, NULL, '2027-01-01 05:59:16.353402+00', '2027-01-01 05:59:16.371424+00', 1, NULL);
INSERT INTO taskqueues.saved VALUES ('in-sleep', 'first', 'step', '{"step":"first"}', NULL, NULL, '2027-01-01 05:59:16.354193+00', '2027-01-01 05:59:16.392878+00', 1, NULL);
INSERT INTO taskqueues.saved VALUES ('in-call', 'call', 'call', NULL, 'call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', NULL, '2027-01-01 05:59:16.402375+00', NULL, 2, NULL);
INSERT INTO taskqueues.saved VALUES ('in-sleep', 'sleep', 'sleep', NULL, NULL, '2027-01-01 06:14:16.403432+00', '2027-01-01 05:59:16.403432+00', NULL, 2, NULL);
INSERT INTO taskqueues.saved VALUES ('in-handled-errors', 'first', 'step', '{"step":"first"}', NULL, NULL, '2027-01-01 05:59:16.392655+00', '2027-01-01 05:59:16.422877+00', 1, NULL);
INSERT INTO taskqueues.saved VALUES ('in-event', 'first', 'step', '{"step":"first"}', NULL, NULL, '2027-01-01 05:59:16.41407+00', '2027-01-01 05:59:16.446914+00', 1, NULL);
INSERT INTO taskqueues.saved VALUES ('in-event', 'go:in-event', 'event', NULL, 'event:go:in-event', NULL, '2027-01-01 05:59:16.465927+00', NULL, 2, NULL);
INSERT INTO taskqueues.saved VALUES ('emitted', 'first', 'step', '{"step":"first"}', NULL, NULL, '2027-01-01 05:59:16.479462+00', '2027-01-01 05:59:16.493097+00', 1, NULL);
INSERT INTO taskqueues.saved VALUES ('emitted', 'go:emitted', 'event', NULL, 'event:go:emitted', NULL, '2027-01-01 05:59:16.4955+00', NULL, 2, NULL);
INSERT INTO taskqueues.saved VALUES ('bad-call', 'first', 'step', '{"step":"first"}', NULL, NULL, '2027-01-01 05:59:16.492646+00', '2027-01-01 05:59:16.502144+00', 1, NULL);
INSERT INTO taskqueues.saved VALUES ('in-handled-errors', 'call', 'call', NULL, 'call:01a2cfd4-c0e5-743b-af76-7c3d6e82fc84', NULL, '2027-01-01 05:59:16.469002+00', '2027-01-01 05:59:16.577913+00', 2, '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["declined"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"/celery/app/trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 84, in body\n    return as_job(task, run, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 131, in as_job\n    value = _until_it_leaves(run, partial(_without_exit, call))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 150, in _until_it_leaves\n    value = call()\n            ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 164, in _without_exit\n    return call()\n           ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 71, in call\n    return _value_of(task, function(*args, **kwargs))\n                           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/tests/project.py\", line 94, in raises\n    raise ValueError(message * times)\nValueError: declined\n","children":[],"date_done":"2027-01-01T05:59:16.553034+00:00","parent_id":"in-handled-errors"}');
INSERT INTO taskqueues.saved VALUES ('in-handled-errors', 'never', 'event', NULL, 'event:never', '2027-01-01 05:59:16.579568+00', '2027-01-01 05:59:16.579568+00', '2027-01-01 05:59:16.580474+00', 3, '{"status": "FAILURE", "result": {"exc_type": "WaitTimeout", "exc_module": "taskqueues.errors", "exc_message": ["the event ''never'' was not emitted in time"]}, "traceback": null, "date_done": "2027-01-01T05:59:16.580369+00:00"}');
INSERT INTO taskqueues.saved VALUES ('in-handled-errors', 'sleep', 'sleep', NULL, NULL, '2027-01-01 06:14:16.582283+00', '2027-01-01 05:59:16.582283+00', NULL, 4, NULL);
INSERT INTO taskqueues.saved VALUES ('bad-call', 'call', 'call', NULL, 'call:01a2cfd4-c12b-7aec-9379-c4acf168ab19', NULL, '2027-01-01 05:59:16.531389+00', NULL, 2, '{"status":"FAILURE","result":{"exc_type":"ValueError","exc_message":["mended"],"exc_module":"builtins"},"traceback":"Traceback (most recent call last):\n  File \"/celery/app/trace.py\", line 564, in trace_task\n    R = retval = fun(*args, **kwargs)\n                 ^^^^^^^^^^^^^^^^^^^^\n  File \"/celery/app/trace.py\", line 883, in __protected_call__\n    return self.run(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 84, in body\n    return as_job(task, run, call)\n           ^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 131, in as_job\n    value = _until_it_leaves(run, partial(_without_exit, call))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 150, in _until_it_leaves\n    value = call()\n            ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 164, in _without_exit\n    return call()\n           ^^^^^^\n  File \"/taskqueues/celery_hooks/running/task.py\", line 71, in call\n    return _value_of(task, function(*args, **kwargs))\n                           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/tests/project.py\", line 118, in fails_until\n    raise ValueError(gate)\nValueError: mended\n","children":[],"date_done":"2027-01-01T05:59:16.559149+00:00","parent_id":"bad-call"}');
INSERT INTO taskqueues.saved VALUES ('counting', '', 'checkpoint', '2', NULL, NULL, '2027-01-01 05:59:16.829702+00', '2027-01-01 05:59:16.839893+00', 0, NULL);
INSERT INTO taskqueues.steps VALUES ('cut-off', '01a2cfd4-b81f-7c08-81be-2e731ecf41a1', false, false);
INSERT INTO taskqueues.steps VALUES ('failed', '01a2cfd4-b81f-7c08-81be-2e731ecf41a1', true, false);
INSERT INTO taskqueues.steps VALUES ('820878d8-cd46-48ac-a855-73d596bc2e49', '01a2cfd4-bdec-730e-a28b-95c3d9546516', true, false);
INSERT INTO taskqueues.steps VALUES ('fe2661b7-3abe-4b91-b61f-5d0f1dbf7dd8', '01a2cfd4-bdec-730e-a28b-95c3d9546516', true, false);
INSERT INTO taskqueues.steps VALUES ('saved-group', '01a2cfd4-bdec-730e-a28b-95c3d9546516', true, false);
INSERT INTO taskqueues.steps VALUES ('failed-body', '01a2cfd4-be27-7a03-9b34-92ddd6e28666', false, false);
INSERT INTO taskqueues.steps VALUES ('c74445ad-1b3d-4950-8791-241c5cfe6dd0', '01a2cfd4-be27-7a03-9b34-92ddd6e28666', true, false);
INSERT INTO taskqueues.steps VALUES ('df798343-96f8-45c1-aa94-ed3459f8e2a6', '01a2cfd4-be27-7a03-9b34-92ddd6e28666', true, false);
INSERT INTO taskqueues.steps VALUES ('failed-member', '01a2cfd4-be27-7a03-9b34-92ddd6e28666', true, false);
INSERT INTO taskqueues.steps VALUES ('52c45598-a52a-4b9b-bbd1-409f6ba2c464', 'call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', true, false);
INSERT INTO taskqueues.steps VALUES ('9bfd1b12-4dd4-46b7-b99e-f1a0a5465978', 'call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', true, false);
INSERT INTO taskqueues.steps VALUES ('f09d1828-3f20-47c6-8c38-d53613afcbb4', 'call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', true, false);
INSERT INTO taskqueues.steps VALUES ('01a2cfd4-c0cc-7d10-90d6-0775a9d9439f', 'call:01a2cfd4-c0e5-743b-af76-7c3d6e82fc84', true, false);
INSERT INTO taskqueues.steps VALUES ('01a2cfd4-c11a-796e-af3e-b4d680ccc93e', 'call:01a2cfd4-c12b-7aec-9379-c4acf168ab19', true, false);
INSERT INTO taskqueues.steps VALUES ('chain-end', '01a2cfd4-c445-74f1-b957-23ef19b9eae3', false, false);
INSERT INTO taskqueues.steps VALUES ('fd371848-137a-4f20-b86a-9421a2d58fce', '01a2cfd4-c445-74f1-b957-23ef19b9eae3', true, false);
INSERT INTO taskqueues.steps VALUES ('6b32276d-00a1-4448-a4bd-19a14d624a50', '01a2cfd4-c445-74f1-b957-23ef19b9eae3', true, false);
INSERT INTO taskqueues.steps VALUES ('chord-body', '01a2cfd4-c47b-7bfb-bf1c-fba8e41d57f6', false, false);
INSERT INTO taskqueues.steps VALUES ('17d2920c-48db-4287-9b51-4ca39dae863a', '01a2cfd4-c47b-7bfb-bf1c-fba8e41d57f6', true, false);
INSERT INTO taskqueues.steps VALUES ('41d0551b-d703-4908-a87d-229bb8c27d4b', '01a2cfd4-c47b-7bfb-bf1c-fba8e41d57f6', true, false);
INSERT INTO taskqueues.steps VALUES ('9b565a6f-b730-4933-888c-93f1c27a9f3a', '01a2cfd4-c47b-7bfb-bf1c-fba8e41d57f6', true, false);
INSERT INTO taskqueues.steps VALUES ('tagged-end', '01a2cfd4-c844-7db0-95a4-6788fea33ae5', false, false);
INSERT INTO taskqueues.steps VALUES ('tagged-start', '01a2cfd4-c844-7db0-95a4-6788fea33ae5', true, false);
INSERT INTO taskqueues.steps VALUES ('before-skipped', '01a2cfd4-c856-7d2a-91b1-75e81f11e60b', true, false);
INSERT INTO taskqueues.steps VALUES ('skipped', '01a2cfd4-c856-7d2a-91b1-75e81f11e60b', false, true);
INSERT INTO taskqueues.task_rules VALUES ('ordered', NULL, '{"order": ""}');
INSERT INTO taskqueues.task_rules VALUES ('paced', NULL, '{"vendor": ""}');
INSERT INTO taskqueues.task_rules VALUES ('two', NULL, '{"slots": "tenant"}');
INSERT INTO taskqueues.tokens VALUES ('shop', 'e48b764f98c88195b8e4ec27a6bead82c41ec1dcabc4497f3617bccaca349f06', '{tests.*}', '{}', '{"tenant": "acme"}', '2027-01-01 05:59:18.545082+00', NULL);
INSERT INTO taskqueues.tokens VALUES ('office', 'a2eec8862554bdb1c21fb1d249a2490f1ae23c7d43d461b481f8c76241ef9f19', '{}', '{office}', '{}', '2027-01-01 05:59:18.668431+00', NULL);
INSERT INTO taskqueues.unit_quarantines VALUES ('phones', 'phone', 'A', 'a cracked screen', '2027-01-01 05:59:18.441276+00');
INSERT INTO taskqueues.wakeups OVERRIDING SYSTEM VALUE VALUES (3, 'event:go:emitted', '');
INSERT INTO taskqueues.workflows VALUES ('01a2cfd4-b81f-7c08-81be-2e731ecf41a1', '{"chain":[{"id":"failed","task":"tests.project.boom"},{"id":"cut-off","task":"tests.project.effect"}]}', '2027-01-01 05:59:14.217629+00', NULL);
INSERT INTO taskqueues.workflows VALUES ('01a2cfd4-bdec-730e-a28b-95c3d9546516', '{"group":[{"id":"820878d8-cd46-48ac-a855-73d596bc2e49","task":"tests.project.add"},{"id":"fe2661b7-3abe-4b91-b61f-5d0f1dbf7dd8","task":"tests.project.add"}]}', '2027-01-01 05:59:15.696039+00', NULL);
INSERT INTO taskqueues.workflows VALUES ('01a2cfd4-be27-7a03-9b34-92ddd6e28666', '{"chord":[{"id":"c74445ad-1b3d-4950-8791-241c5cfe6dd0","task":"tests.project.add"},{"id":"failed-member","task":"tests.project.fails_until"}],"body":{"id":"failed-body","task":"tests.project.total"}}', '2027-01-01 05:59:15.756345+00', NULL);
INSERT INTO taskqueues.workflows VALUES ('call:01a2cfd4-c0a3-7e14-88ea-5e11ee63d6c1', '{"group":[{"id":"9bfd1b12-4dd4-46b7-b99e-f1a0a5465978","task":"tests.project.add"},{"id":"52c45598-a52a-4b9b-bbd1-409f6ba2c464","task":"tests.project.add"}]}', '2027-01-01 05:59:16.41415+00', 'in-call');
INSERT INTO taskqueues.workflows VALUES ('call:01a2cfd4-c0e5-743b-af76-7c3d6e82fc84', '{"id":"01a2cfd4-c0cc-7d10-90d6-0775a9d9439f","task":"tests.project.raises"}', '2027-01-01 05:59:16.492185+00', 'in-handled-errors');
INSERT INTO taskqueues.workflows VALUES ('call:01a2cfd4-c12b-7aec-9379-c4acf168ab19', '{"id":"01a2cfd4-c11a-796e-af3e-b4d680ccc93e","task":"tests.project.fails_until"}', '2027-01-01 05:59:16.542276+00', 'bad-call');
INSERT INTO taskqueues.workflows VALUES ('01a2cfd4-c445-74f1-b957-23ef19b9eae3', '{"chain":[{"id":"fd371848-137a-4f20-b86a-9421a2d58fce","task":"tests.project.add"},{"id":"6b32276d-00a1-4448-a4bd-19a14d624a50","task":"tests.project.add"},{"id":"chain-end","task":"tests.project.add"}]}', '2027-01-01 05:59:17.321737+00', NULL);
INSERT INTO taskqueues.workflows VALUES ('01a2cfd4-c47b-7bfb-bf1c-fba8e41d57f6', '{"chord":[{"id":"9b565a6f-b730-4933-888c-93f1c27a9f3a","task":"tests.project.add"},{"id":"17d2920c-48db-4287-9b51-4ca39dae863a","task":"tests.project.add"}],"body":{"id":"chord-body","task":"tests.project.total"}}', '2027-01-01 05:59:17.377915+00', NULL);
INSERT INTO taskqueues.workflows VALUES ('01a2cfd4-c844-7db0-95a4-6788fea33ae5', '{"chain":[{"id":"tagged-start","task":"tests.project.add"},{"id":"tagged-end","task":"tests.project.tagged"}]}', '2027-01-01 05:59:18.34592+00', NULL);
INSERT INTO taskqueues.workflows VALUES ('01a2cfd4-c856-7d2a-91b1-75e81f11e60b', '{"chain":[{"id":"before-skipped","task":"tests.project.add"},{"id":"skipped","task":"tests.project.effect"}]}', '2027-01-01 05:59:18.360637+00', NULL);
SELECT pg_catalog.setval('taskqueues.generations', 84, true);
SELECT pg_catalog.setval('taskqueues.queue_sets_id_seq', 2, true);
SELECT pg_catalog.setval('taskqueues.queues_id_seq', 2, true);
SELECT pg_catalog.setval('taskqueues.rescan_counters', 3, true);
SELECT pg_catalog.setval('taskqueues.wakeups_id_seq', 3, true);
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
ALTER TABLE ONLY taskqueues.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (name, tags);
ALTER TABLE ONLY taskqueues.key_limits
    ADD CONSTRAINT key_limits_pkey PRIMARY KEY (name, key);
ALTER TABLE ONLY taskqueues.limit_pauses
    ADD CONSTRAINT limit_pauses_pkey PRIMARY KEY (name, key);
ALTER TABLE ONLY taskqueues.limits
    ADD CONSTRAINT limits_pkey PRIMARY KEY (name);
ALTER TABLE ONLY taskqueues.live_jobs
    ADD CONSTRAINT live_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.log_chunks
    ADD CONSTRAINT log_chunks_pkey PRIMARY KEY (job_id, attempt, start);
ALTER TABLE ONLY taskqueues.matches
    ADD CONSTRAINT matches_pkey PRIMARY KEY (bot_id, queue_id);
ALTER TABLE ONLY taskqueues.packing
    ADD CONSTRAINT packing_pkey PRIMARY KEY (task, queue);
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
ALTER TABLE ONLY taskqueues.saved
    ADD CONSTRAINT saved_pkey PRIMARY KEY (job_id, name);
ALTER TABLE ONLY taskqueues.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (id);
ALTER TABLE ONLY taskqueues.streaks
    ADD CONSTRAINT streaks_pkey PRIMARY KEY (bot_id, device, unit);
ALTER TABLE ONLY taskqueues.task_rules
    ADD CONSTRAINT task_rules_pkey PRIMARY KEY (task);
ALTER TABLE ONLY taskqueues.tokens
    ADD CONSTRAINT tokens_digest_key UNIQUE (digest);
ALTER TABLE ONLY taskqueues.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (name);
ALTER TABLE ONLY taskqueues.unit_quarantines
    ADD CONSTRAINT unit_quarantines_pkey PRIMARY KEY (bot_id, device, unit);
ALTER TABLE ONLY taskqueues.wakeups
    ADD CONSTRAINT wakeups_pkey PRIMARY KEY (id);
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
CREATE INDEX ended_jobs_stopping ON taskqueues.ended_jobs USING btree (runs_until) WHERE (runs_until IS NOT NULL);
CREATE INDEX ended_jobs_time ON taskqueues.ended_jobs USING btree (state, ended_at);
CREATE INDEX events_emitted ON taskqueues.events USING btree (emitted_at);
CREATE INDEX live_jobs_deadline ON taskqueues.live_jobs USING btree (deadline_at) WHERE (deadline_at IS NOT NULL);
CREATE INDEX live_jobs_detour ON taskqueues.live_jobs USING btree (detour) WHERE (detour IS NOT NULL);
CREATE UNIQUE INDEX live_jobs_key ON taskqueues.live_jobs USING btree (key_digest) WHERE (key_digest IS NOT NULL);
CREATE INDEX live_jobs_pending ON taskqueues.live_jobs USING btree (queue, priority, flow, due_at, generation) WHERE (queued_at IS NULL);
CREATE INDEX live_jobs_sent ON taskqueues.live_jobs USING btree (renewed, queue, priority, queued_at) WHERE (queued_at IS NOT NULL);
CREATE INDEX matches_queue ON taskqueues.matches USING btree (queue_id);
CREATE UNIQUE INDEX payloads_idempotency ON taskqueues.payloads USING btree (idempotency_digest) WHERE (idempotency_digest IS NOT NULL);
CREATE INDEX payloads_tags ON taskqueues.payloads USING gin (tags jsonb_path_ops) WHERE (tags IS NOT NULL);
CREATE INDEX permits_bucket ON taskqueues.permits USING btree (name, key);
CREATE INDEX queue_sets_queue ON taskqueues.queue_sets USING btree (queue_id);
CREATE INDEX queue_sets_scope ON taskqueues.queue_sets USING btree (scope, id);
CREATE INDEX queues_expiry ON taskqueues.queues USING btree (expires_at, id);
CREATE INDEX queues_unscanned ON taskqueues.queues USING btree (id) WHERE (NOT scanned);
CREATE INDEX results_stored ON taskqueues.results USING btree (stored_at);
CREATE INDEX saved_waits ON taskqueues.saved USING btree (target, job_id) WHERE ((ended_at IS NULL) AND (target IS NOT NULL));
CREATE INDEX steps_workflow ON taskqueues.steps USING btree (workflow_id);
CREATE INDEX workflows_checked ON taskqueues.workflows USING btree (checked_at);
CREATE INDEX workflows_parent ON taskqueues.workflows USING btree (parent_id) WHERE (parent_id IS NOT NULL);
CREATE TRIGGER write_as_0003 INSTEAD OF INSERT OR DELETE OR UPDATE ON taskqueues.jobs FOR EACH ROW EXECUTE FUNCTION taskqueues.write_as_0003();
ALTER TABLE ONLY taskqueues.chord_members
    ADD CONSTRAINT chord_members_chord_id_fkey FOREIGN KEY (chord_id) REFERENCES taskqueues.payloads(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.cron_slots
    ADD CONSTRAINT cron_slots_name_fkey FOREIGN KEY (name) REFERENCES taskqueues.crons(name) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.log_chunks
    ADD CONSTRAINT log_chunks_job_id_fkey FOREIGN KEY (job_id) REFERENCES taskqueues.payloads(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.matches
    ADD CONSTRAINT matches_bot_id_fkey FOREIGN KEY (bot_id) REFERENCES taskqueues.bots(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.matches
    ADD CONSTRAINT matches_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES taskqueues.queues(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.queue_sets
    ADD CONSTRAINT queue_sets_queue_id_fkey FOREIGN KEY (queue_id) REFERENCES taskqueues.queues(id) ON DELETE CASCADE;
ALTER TABLE ONLY taskqueues.saved
    ADD CONSTRAINT saved_job_id_fkey FOREIGN KEY (job_id) REFERENCES taskqueues.payloads(id) ON DELETE CASCADE;
