-- Jobs that have the same `key=` run one at a time, in the order in which they were enqueued.
-- Otherwise the retry of an old job could overwrite what a newer one has written.
--
-- Only the newest of them still has `key_digest`, into which further calls merge. The others have
-- the same value in `order_key`. `migrate` installs this file, so changing it needs a new revision.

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

-- The claim calls this after it has locked the jobs' rows. It returns the ids of those that may
-- start, and makes the others pending again.
CREATE OR REPLACE FUNCTION taskqueues.first_of_their_keys(ids text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    behind text[];
BEGIN
    -- This comes first because it waits for an operator's retry of an earlier job that is under
    -- way. The next statement then sees that job among the live ones.
    UPDATE taskqueues.ended_jobs AS earlier SET order_key = NULL, superseded_by = job.id
    FROM taskqueues.live_jobs AS job
    WHERE job.id = ANY(ids) AND earlier.order_key = taskqueues.order_key_of(key_digest, job.order_key)
        AND taskqueues.is_earlier(earlier.id, job.id);

    -- `release_keys` makes such a job due again. The due time that it gets here matters only if that
    -- misses it, which is most likely when the earlier job is ending at this moment.
    WITH held AS (
        UPDATE taskqueues.live_jobs AS job
        SET generation = DEFAULT, queued_at = NULL, resends = 0, refused = false, detour = NULL,
            gathers_until = NULL, order_key = coalesce(key_digest, order_key), is_behind = true,
            due_at = taskqueues.now() + CASE WHEN is_behind THEN 30 ELSE 1 END * interval '1 second'
        WHERE id = ANY(ids) AND EXISTS (
            SELECT FROM taskqueues.live_jobs AS other
            WHERE other.order_key = taskqueues.order_key_of(job.key_digest, job.order_key)
                AND other.id <> job.id
                AND (other.token IS NOT NULL OR taskqueues.is_earlier(other.id, job.id)))
        RETURNING id)
    SELECT array_agg(id) FROM held INTO behind;
    RETURN CASE WHEN behind IS NULL THEN ids
        ELSE ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(behind)) END;
END $$;

-- Jobs with these keys have ended. Make the jobs behind them due, and say whether there were any.
-- Locked rows are skipped, since a producer that repeats a key locks its job until it commits.
CREATE OR REPLACE FUNCTION taskqueues.release_keys(keys text[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE taskqueues.live_jobs SET due_at = taskqueues.now() WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.live_jobs
        WHERE order_key = ANY(keys) AND is_behind AND due_at > taskqueues.now()
        FOR UPDATE SKIP LOCKED));
    RETURN FOUND;
END $$
