-- The functions that decide which pauses and limits apply to a job, and whether it may start.
-- Producers, relays, claims and `explain` all call them, so they cannot disagree. `migrate`
-- installs this file, so changing its code needs a new revision. `__init__.py` defines the terms.

-- The pauses that match a job. This function and `flow_of` return tables, because the planner does
-- not inline them otherwise.
CREATE OR REPLACE FUNCTION taskqueues.pauses_of(
    job_task text, job_queue text, job_slice int, job_route jsonb, job_tags jsonb
) RETURNS TABLE (pause_id text) LANGUAGE sql STABLE AS $$
    SELECT id FROM taskqueues.pauses
    WHERE (task IS NULL OR task = job_task) AND (queue IS NULL OR queue = job_queue)
        AND (tags IS NULL OR tags <@ job_tags)
        AND (dimensions IS NULL OR dimensions <@ (coalesce(
            job_route -> 'slices' -> nullif(job_slice, -1), job_route) -> 'dimensions'))
$$;

-- A job's flow under the current rules. `flows.py` describes the format of the name.
CREATE OR REPLACE FUNCTION taskqueues.flow_of(
    job_task text, job_queue text, job_slice int, job_route jsonb, job_tags jsonb
) RETURNS TABLE (flow_now text) LANGUAGE sql STABLE AS $$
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

CREATE OR REPLACE FUNCTION taskqueues.buckets_of(flow text)
RETURNS TABLE (name text, key text) LANGUAGE sql IMMUTABLE AS $$
    SELECT split_part(line, E'\t', 1), split_part(line, E'\t', 2)
    FROM unnest((string_to_array(flow, E'\n'))[2:]) AS line
$$;

-- The flow of a job that has run before, given the one from `flow_of`. The job needs no permit in a
-- limit in which it has kept one, and no token if it is only waking.
CREATE OR REPLACE FUNCTION taskqueues.flow_after(
    flow text, own_id text, attempts int, is_waking boolean
) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF attempts = 0 OR strpos(flow, E'\n') = 0 THEN
        RETURN flow;
    END IF;
    RETURN coalesce(nullif(split_part(flow, E'\n', 1) || coalesce((
        SELECT string_agg(
            E'\n' || name || E'\t' || key || CASE WHEN is_waking THEN E'\twaking' ELSE '' END, '')
        FROM taskqueues.buckets_of(flow) AS bucket WHERE NOT EXISTS (
            SELECT FROM taskqueues.permits WHERE job_id = own_id AND name = bucket.name)),
        ''), '+'), '~');
END $$;

CREATE OR REPLACE FUNCTION taskqueues.spends_tokens(flow text)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT split_part(split_part(flow, E'\n', 2), E'\t', 3) = ''
$$;

-- The permits and the rate tokens that a bucket has left. `permits` is NULL if the limit has no
-- concurrency, and `tokens` if it has no rate. A paused bucket has 0 permits.
CREATE OR REPLACE FUNCTION taskqueues.room_in(bucket_name text, bucket_key text, moment timestamptz)
RETURNS TABLE (permits int, tokens float8, concurrency int, per_second float8, most_tokens float8)
LANGUAGE sql STABLE AS $$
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

-- The exact check of limits and pauses. The claim calls it after locking the jobs' rows, with the
-- jobs in order. If all of a job's buckets have room, the job takes a permit and a token from each,
-- and its id is returned. Otherwise it takes nothing, and becomes pending again.
CREATE OR REPLACE FUNCTION taskqueues.admit(ids text[], numbers int[], flows text[])
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz;
    refused_ids text[];
BEGIN
    -- Lock all the buckets first, in sorted order, so that two claims cannot deadlock. Each later
    -- statement takes a new snapshot, and so sees the permits added by the locks' previous holder.
    INSERT INTO taskqueues.buckets AS bucket (name, key)
    SELECT DISTINCT name, key
    FROM (SELECT DISTINCT unnest(flows) AS flow) AS given, taskqueues.buckets_of(flow) ORDER BY 1, 2
    ON CONFLICT (name, key) DO UPDATE SET tokens = bucket.tokens WHERE false;
    moment := taskqueues.now() + (clock_timestamp() - statement_timestamp());

    -- A bucket with room for n jobs refuses all but the first n that want it.
    refused_ids := ARRAY(
        SELECT id FROM unnest(ids, flows) AS job (id, flow) WHERE flow ^@ '!'
        UNION
        SELECT unnest(wanting[greatest(least(permits, cardinality(wanting)), 0) + 1:] || starting[
            CAST(floor(greatest(least(tokens, cardinality(wanting)), 0)) AS int) + 1:])
        FROM (
            SELECT name, key, array_agg(id ORDER BY position) AS wanting,
                array_agg(id ORDER BY position) FILTER (WHERE taskqueues.spends_tokens(flow))
                    AS starting
            FROM unnest(ids, flows) WITH ORDINALITY AS job (id, flow, position),
                taskqueues.buckets_of(flow)
            GROUP BY name, key) AS bucket,
            taskqueues.room_in(name, key, moment));

    WITH taken AS (
        INSERT INTO taskqueues.permits (job_id, attempt, name, key)
        SELECT id, number, name, key
        FROM unnest(ids, numbers, flows) AS job (id, number, flow), taskqueues.buckets_of(flow)
        WHERE id <> ALL(refused_ids) RETURNING job_id, name, key)
    UPDATE taskqueues.buckets AS bucket
    SET tokens = room.tokens - jobs, counted_at = moment,
        full_at = moment + (most_tokens - room.tokens + jobs) / per_second * interval '1 second'
    FROM (
        SELECT name, key, count(*) AS jobs FROM taken WHERE job_id <> ALL(ARRAY(
            SELECT id FROM unnest(ids, flows) AS job (id, flow)
            WHERE NOT taskqueues.spends_tokens(flow)))
        GROUP BY name, key) AS used,
        taskqueues.room_in(used.name, used.key, moment) AS room
    WHERE bucket.name = used.name AND bucket.key = used.key AND per_second IS NOT NULL;

    IF cardinality(refused_ids) = 0 THEN
        RETURN ids;
    END IF;
    -- Mark a job as `refused` if its reservation had lapsed (see `allowance.py`). The 3 seconds must
    -- equal `RESERVED_SECONDS` in `flows.py`. A paused limit is not a reason for the mark: no other
    -- job has taken this one's place, and the mark would make its worker keep retrying the claim.
    UPDATE taskqueues.live_jobs AS job
    SET queued_at = NULL, flow = given.flow, refused = given.flow ^@ '+'
        AND (refused OR queued_at < taskqueues.now() - interval '3 seconds' AND NOT EXISTS (
            SELECT FROM taskqueues.buckets_of(given.flow) AS used
                JOIN taskqueues.limit_pauses AS pause USING (name)
            WHERE pause.key = ANY(ARRAY['', used.key]) AND ends_at > moment)) IS TRUE
    FROM unnest(ids, flows) AS given (id, flow)
    WHERE job.id = given.id AND given.id = ANY(refused_ids);
    RETURN ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(refused_ids));
END $$
