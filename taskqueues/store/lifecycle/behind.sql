-- A job that is *behind* another must not start yet. The claim finds that out, and makes the job
-- pending again. `migrate` installs this file, so changing it needs a new revision.
--
-- - Jobs that have the same `key=` run one at a time, in the order in which they were enqueued.
--   Otherwise the retry of an old job could overwrite what a newer one has written. Only the newest
--   still has `key_digest`, into which further calls merge. The others have it in `order_key`.
-- - A called job that an operator has retried waits until its caller has its place in an
--   `across_waits` limit again. A deferred job waits until its cancelled function has stopped
--   running, or it could clean up before a step has made its mess. Both name that job in
--   `behind_id`.

-- The library's own keys start with '~'. They only merge calls: a rolling cursor's next job must be
-- able to take over from one that hangs.
CREATE OR REPLACE FUNCTION taskqueues.order_key_of(key_digest text, order_key text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN key_digest IS NULL THEN order_key WHEN NOT key_digest ^@ '~' THEN key_digest END
$$;

CREATE OR REPLACE FUNCTION taskqueues.is_earlier(one text, other text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT (a.created_at, a.id) < (b.created_at, b.id)
    FROM taskqueues.payloads AS a, taskqueues.payloads AS b WHERE a.id = one AND b.id = other
$$;

-- The jobs with this key that must end, and stop running, before the given job may start.
CREATE OR REPLACE FUNCTION taskqueues.ahead_of(own_id text, key text)
RETURNS TABLE (id text, due_at timestamptz) LANGUAGE sql STABLE AS $$
    SELECT id, due_at FROM taskqueues.live_jobs
    WHERE order_key = key AND id <> own_id AND (token IS NOT NULL OR taskqueues.is_earlier(id, own_id))
    UNION ALL
    SELECT id, due_at FROM taskqueues.ended_jobs
    WHERE order_key = key AND coalesce(runs_until > taskqueues.now(), false)
    UNION ALL
    -- See `kept_places.py`.
    SELECT id, due_at FROM taskqueues.permits JOIN taskqueues.ended_jobs ON id = job_id
    WHERE name = '' AND permits.key = ahead_of.key AND coalesce(runs_until > taskqueues.now(), false)
$$;

CREATE OR REPLACE FUNCTION taskqueues.is_in_the_way(other_id text) RETURNS boolean
LANGUAGE sql STABLE STRICT AS $$
    SELECT EXISTS (
        SELECT FROM taskqueues.ended_jobs WHERE id = other_id AND runs_until > taskqueues.now())
    OR EXISTS (
        SELECT FROM taskqueues.live_jobs WHERE id = other_id AND token IS NULL AND NOT is_waking
            AND NOT EXISTS (SELECT FROM taskqueues.permits WHERE job_id = other_id))
$$;

-- The claim calls this after it has locked the jobs' rows. It returns the ids of those that may
-- start, and makes the others pending again.
CREATE OR REPLACE FUNCTION taskqueues.not_behind(ids text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    behind text[];
BEGIN
    -- This comes first because it waits for an operator's retry of an earlier job that is under
    -- way. The next statement then sees that job among the live ones.
    UPDATE taskqueues.ended_jobs AS earlier
    SET superseded_by = job.id,
        order_key = CASE WHEN runs_until > taskqueues.now() THEN earlier.order_key END
    FROM taskqueues.live_jobs AS job
    WHERE job.id = ANY(ids) AND earlier.order_key = taskqueues.order_key_of(key_digest, job.order_key)
        AND taskqueues.is_earlier(earlier.id, job.id);

    -- Such a job is tried again after a pause, unless `release_keys` makes it due sooner. Its slices
    -- start again then, since no bot is to blame for the wait.
    WITH found AS (
        SELECT job.id, greatest(
            taskqueues.now() + CASE WHEN is_behind THEN 3 ELSE 1 END * interval '1 second',
            other.due_at) AS due
        FROM taskqueues.live_jobs AS job LEFT JOIN LATERAL (
            -- The pause is long only if we can lock the other job. Whoever ends that job then does
            -- so after our commit, and so sees this one in `release_keys`.
            SELECT id, CASE WHEN due_at > taskqueues.now() + interval '3 seconds' AND EXISTS (
                SELECT FROM taskqueues.live_jobs WHERE id = ahead.id FOR KEY SHARE SKIP LOCKED)
                THEN least(due_at, taskqueues.now() + interval '1 minute') END AS due_at
            FROM taskqueues.ahead_of(job.id, taskqueues.order_key_of(key_digest, order_key)) AS ahead
            LIMIT 1) AS other ON true
        WHERE job.id = ANY(ids) AND (other.id IS NOT NULL OR taskqueues.is_in_the_way(behind_id))),
    held AS (
        UPDATE taskqueues.live_jobs AS job
        SET generation = DEFAULT, queued_at = NULL, resends = 0, refused = false, detour = NULL,
            gathers_until = NULL, order_key = coalesce(key_digest, order_key), is_behind = true,
            due_at = due, queue = CASE WHEN slice IS NULL THEN queue ELSE '' END,
            slice = CASE WHEN slice IS NOT NULL THEN -1 END,
            deadline_at = least(expires_at, CASE WHEN slice IS NOT NULL THEN due END)
        FROM found WHERE job.id = found.id RETURNING job.id)
    SELECT array_agg(id) FROM held INTO behind;
    RETURN CASE WHEN behind IS NULL THEN ids
        ELSE ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(behind)) END;
END $$;

-- Jobs with these keys have ended. Make the next job of each due, and say whether there were any.
-- Locked rows are skipped, since a producer that repeats a key locks its job until it commits.
CREATE OR REPLACE FUNCTION taskqueues.release_keys(keys text[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE taskqueues.live_jobs
    SET due_at = taskqueues.now(),
        deadline_at = least(deadline_at, CASE WHEN slice IS NOT NULL THEN taskqueues.now() END)
    WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.live_jobs
        WHERE is_behind AND due_at > taskqueues.now() AND id = ANY(ARRAY(
            SELECT DISTINCT ON (order_key) id
            FROM taskqueues.live_jobs JOIN taskqueues.payloads USING (id)
            WHERE order_key = ANY(keys) ORDER BY order_key, created_at, id))
        FOR UPDATE SKIP LOCKED));
    RETURN FOUND;
END $$
