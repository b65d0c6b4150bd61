-- The jobs that `add_jobs` was given, as rows, each with its flow, its due time and its expiry.
CREATE OR REPLACE FUNCTION taskqueues.given_jobs(jobs json) RETURNS TABLE (
    id text, task text, envelope text, body text, queue text, route text, priority smallint,
    key_digest text, on_key text, on_end text, tags jsonb, weight float8, max_delay float8,
    idempotency_digest text, number bigint, flow text, due timestamptz, expiry timestamptz
) LANGUAGE sql STABLE AS $$
    SELECT id, task, envelope, body, queue, route, priority, key_digest, on_key, on_end, tags, weight,
        max_delay, idempotency_digest, ordinality, flow_now,
        least(
            greatest(taskqueues.now() + coalesce(countdown, 0) * interval '1 second', eta),
            taskqueues.now() + max_delay * interval '1 second'),
        coalesce(taskqueues.now() + expires_in * interval '1 second', expires_at)
    FROM ROWS FROM (json_to_recordset(jobs) AS (
        id text, task text, envelope text, body text, queue text, route text, priority smallint,
        key_digest text, on_key text, on_end text, tags jsonb, weight float8, max_delay float8,
        idempotency_digest text, countdown float8, eta timestamptz, expires_in float8,
        expires_at timestamptz)) WITH ORDINALITY AS job,
        taskqueues.flow_of(task, queue, NULL, CAST(route AS jsonb), tags)
$$;

-- Every new job is inserted here. This is a function so that its plans are cached on the producer's
-- own connection, and so that older producers keep working when the tables change. `migrate`
-- installs this file after the last migration, so changing its code needs a new revision.
--
-- `jobs` is a JSON list of objects with the fields of `NewJob`. Conflicts are handled as follows.
-- None raises an error, since that would abort the caller's transaction.
--
-- - If a waiting job has the same key, it is the new job's "twin". The new job is merged into the
--   twin, as `on_key` says.
-- - A job with the same idempotency key is a twin in any state, and is left unchanged.
-- - If the id belongs to a job that has ended, the old job is deleted and the id is reused.
-- - If the id belongs to a live job, the new job is skipped. With `refuse_taken_ids`, nothing at
--   all is added, and the id is returned as `taken_id`.
CREATE OR REPLACE FUNCTION taskqueues.add_jobs(
    jobs text, refuse_taken_ids boolean,
    OUT xid text, OUT merged_ids text[], OUT twin_ids text[], OUT taken_id text
) LANGUAGE plpgsql SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    first_tasks jsonb := '{}';
    wanted json := CAST(jobs AS json);
    added_ids text[];
    generations bigint[];
    live_generations bigint[];
    live_ids text[];
    stored_ids text[];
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
            SELECT *, nextval('taskqueues.generations') AS generation
            FROM taskqueues.given_jobs(wanted)),
        live AS (
            INSERT INTO taskqueues.live_jobs (
                id, task, key_digest, queue, priority, routed, slice, bytes, generation,
                flow, due_at, expires_at, deadline_at)
            SELECT id, task, key_digest, queue, coalesce(priority, 0), route IS NOT NULL,
                CASE WHEN queue = '' THEN -1 END,
                octet_length(envelope) + octet_length(body), generation,
                flow, due, expiry, least(expiry, CASE WHEN queue = '' THEN due END)
            FROM given ON CONFLICT DO NOTHING RETURNING id, generation),
        -- If several of the jobs have the same idempotency key, ORDER BY makes the first one win.
        stored AS (
            INSERT INTO taskqueues.payloads (
                id, task, envelope, body, on_end, priority, route, tags, weight,
                idempotency_digest)
            SELECT id, task, envelope, body, on_end, coalesce(priority, 0),
                CAST(route AS jsonb), tags, weight, idempotency_digest
            FROM given WHERE generation IN (SELECT generation FROM live) ORDER BY generation
            ON CONFLICT DO NOTHING RETURNING id)
        SELECT ARRAY(SELECT generation FROM given), array_agg(generation), array_agg(id),
            ARRAY(SELECT id FROM stored)
        FROM live INTO generations, live_generations, live_ids, stored_ids;
        added_ids := added_ids || stored_ids;
        done := cardinality(stored_ids) = cardinality(generations);
        EXIT WHEN done;

        reused_ids := ARRAY(SELECT unnest(live_ids) EXCEPT SELECT unnest(stored_ids));
        -- With `eta` and `expires_at`, a row can be given to the next round as a job.
        left_over := ARRAY(
            SELECT to_json(given) FROM (
                SELECT *, due AS eta, expiry AS expires_at
                FROM taskqueues.given_jobs(wanted)) AS given
            WHERE id IN (SELECT unnest(reused_ids))
                OR generations[number] NOT IN (SELECT unnest(live_generations))
            ORDER BY number);

        -- These jobs got a row in `live_jobs` but none in `payloads`, so undo their insert. Either
        -- their idempotency key is in use, or an ended job with the same id still has its payload.
        -- In the second case the old job is deleted below, and the next round adds the new one.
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
            -- Replacing a twin that has been published moves it to the back of its list in Redis.
            -- With a backlog and frequent calls, it would never run. So once it is older than
            -- `max_delay`, the twin loses its key and keeps its place, and the new job is added
            -- separately.
            IF twin_id IS NOT NULL AND job ->> 'max_delay' IS NOT NULL THEN
                UPDATE taskqueues.live_jobs SET key_digest = NULL, order_key = key_digest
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

        -- A job that was replaced with a canvas passes its id on to that canvas's last step.
        SELECT first_tasks || coalesce(jsonb_object_agg(id, coalesce(first_task, old.task)), '{}')
        INTO first_tasks FROM taskqueues.ended_jobs AS old JOIN taskqueues.payloads USING (id)
        WHERE id = ANY(again_ids) AND status = 'IGNORED';
        WITH ended AS (DELETE FROM taskqueues.ended_jobs WHERE id = ANY(again_ids) RETURNING id),
        history AS (
            DELETE FROM taskqueues.attempts WHERE job_id = ANY(ARRAY(SELECT id FROM ended))),
        unread AS (
            DELETE FROM taskqueues.job_events WHERE job_id = ANY(ARRAY(SELECT id FROM ended)))
        DELETE FROM taskqueues.payloads WHERE id = ANY(ARRAY(SELECT id FROM ended));
        wanted := array_to_json(again);
    END LOOP;
    IF NOT done THEN
        RAISE 'taskqueues has a payload without a job for one of the ids %', again_ids;
    END IF;
    IF first_tasks <> '{}' THEN
        UPDATE taskqueues.payloads SET first_task = first_tasks ->> id
        WHERE id = ANY(ARRAY(SELECT jsonb_object_keys(first_tasks)));
    END IF;
    -- Few jobs have a deadline, so the others are spared this statement.
    IF strpos(jobs, ',"stop_') > 0 THEN
        UPDATE taskqueues.payloads AS payload
        SET stop_at = coalesce(created_at + stop_in * interval '1 second', given.stop_at),
            deadline = coalesce(stop_in, date_part('epoch', given.stop_at - created_at))
        FROM json_to_recordset(CAST(jobs AS json))
            AS given (id text, stop_in float8, stop_at timestamptz)
        WHERE payload.id = given.id AND given.id IN (SELECT unnest(added_ids))
            AND num_nonnulls(stop_in, given.stop_at) > 0;
    END IF;
    -- Change the twins last, because the early return for a taken id could not undo these changes.
    FOREACH job IN ARRAY coalesce(changes, '{}') LOOP
        PERFORM taskqueues.change_twin(job);
    END LOOP;
END $$
