-- The two statements that every attempt needs. They are functions so that a worker can end some jobs
-- and claim the next in one round trip, and so that their plans are cached on any connection: behind
-- a pooler, and in a task's own transaction. `migrate` installs this file, so changing its code
-- needs a new revision.
--
-- A cached plan stays in use as the tables grow. So the settings allow only index lookups.

-- `claim.py` describes this. A NULL generation stands for a job that the worker has just added
-- itself, as its chain's next step. It is claimed only if a relay would have published it at once.
CREATE OR REPLACE FUNCTION taskqueues.claim_jobs(
    ids text[], generations bigint[], tasks text[], max_lost_by_task jsonb, new_token uuid,
    node text, lease float8, matched_queue text, units jsonb, is_unconfirmed boolean,
    is_shared boolean, starts_at_once boolean
) RETURNS TABLE (
    id text, task text, token text, number int, queue text, priority smallint, slice smallint,
    plan text, expires_at timestamptz, has_dependants boolean, redelivered boolean, bytes int,
    tags jsonb, weight float8, envelope text, body text
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
#variable_conflict use_column
DECLARE
    moment timestamptz := taskqueues.now();
    locked text[];
    may_be_behind boolean;
    may_be_gated boolean;
    may_have_deadline boolean;
BEGIN
    SELECT coalesce(array_agg(job.id), '{}'), bool_or(job.other IS NOT NULL),
        EXISTS (SELECT FROM taskqueues.task_rules WHERE task = ANY(tasks) AND limits <> '{}')
            OR EXISTS (SELECT FROM taskqueues.pauses WHERE task IS NULL OR task = ANY(tasks)),
        EXISTS (SELECT FROM taskqueues.task_rules WHERE task = ANY(tasks) AND deadline IS NOT NULL)
    FROM unnest(ids, generations) AS given (id, generation), LATERAL (
        SELECT id, coalesce(taskqueues.order_key_of(key_digest, order_key), behind_id) AS other
        FROM taskqueues.live_jobs
        WHERE id = given.id AND token IS NULL
            AND coalesce(generation = given.generation, flow = '~' AND due_at <= moment)
            AND (deadline_at IS NULL OR deadline_at > moment)
            AND (NOT routed OR queue = matched_queue)
        FOR UPDATE SKIP LOCKED) AS job
    INTO locked, may_be_behind, may_be_gated, may_have_deadline;

    IF may_be_behind THEN
        locked := taskqueues.not_behind(locked);
    END IF;

    -- A producer that sends a task by its name does not know the task's deadline.
    IF may_have_deadline THEN
        UPDATE taskqueues.payloads AS payload
        SET deadline = rules.deadline, stop_at = created_at + rules.deadline * interval '1 second'
        FROM taskqueues.task_rules AS rules
        WHERE id = ANY(locked) AND payload.deadline IS NULL
            AND rules.task = payload.task AND rules.deadline IS NOT NULL;
    END IF;

    IF may_be_gated THEN
        SELECT taskqueues.admit(
            array_agg(id ORDER BY due_at, generation),
            array_agg(attempts + 1 ORDER BY due_at, generation),
            array_agg(
                taskqueues.flow_after(flow_now, id, attempts, is_waking)
                ORDER BY due_at, generation))
        INTO locked
        FROM taskqueues.live_jobs AS job JOIN taskqueues.payloads AS payload USING (id),
            taskqueues.flow_of(job.task, job.queue, job.slice, payload.route, payload.tags)
        WHERE id = ANY(locked);
    END IF;

    -- If a remote worker never confirms its claim, the gateway's answer may have been lost, so that
    -- is not counted against the job. After three setbacks it is, because the job may be crashing
    -- its workers before they can confirm.
    RETURN QUERY UPDATE taskqueues.live_jobs AS job
    SET token = new_token, worker = node, attempts = attempts + 1, started_at = moment,
        lease_expires_at = moment + lease * interval '1 second',
        queued_at = coalesce(queued_at, moment), devices = units,
        max_lost = CAST(max_lost_by_task -> job.task AS int),
        in_company = cardinality(locked) > 1 AND NOT starts_at_once, shares_process = is_shared,
        unconfirmed = is_unconfirmed AND setbacks < 3,
        order_key = taskqueues.order_key_of(key_digest, order_key), key_digest = NULL,
        is_behind = false, behind_id = NULL,
        deadline_before_claim = deadline_at, deadline_at = NULL,
        refused = false, detour = NULL, gathers_until = NULL
    FROM taskqueues.payloads AS payload WHERE job.id = ANY(locked) AND payload.id = job.id
    RETURNING job.id, job.task, CAST(token AS text), attempts, queue, job.priority, slice,
        CAST(route AS text), expires_at, on_end IS NOT NULL OR (
            SELECT true FROM taskqueues.chord_parts WHERE member_id = job.id LIMIT 1) IS NOT NULL
            OR attempts > 1 AND (
                SELECT true FROM taskqueues.saved
                WHERE job_id = job.id AND kind IN ('call', 'defer') LIMIT 1) IS NOT NULL,
        lost + setbacks > 0, bytes, tags, weight, envelope, body;
END $$;

-- `end.py` describes this. With `fence`, a job is skipped unless it runs under that token.
CREATE OR REPLACE FUNCTION taskqueues.end_jobs(
    ids text[], states text[], outcomes text[], more_lost int[], statuses text[], records text[],
    errors text[], causes text[], fence uuid, let_finish boolean
) RETURNS TABLE (id text, frees_others boolean) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
#variable_conflict use_column
DECLARE
    moment timestamptz := taskqueues.now();
    ended text[];
    keys text[];
    has_freed boolean;
BEGIN
    WITH gone AS (
        DELETE FROM taskqueues.live_jobs AS job
        USING unnest(ids, states, outcomes, more_lost, statuses, records, errors, causes)
            AS given (id, state, outcome, lost, status, record, error, cause)
        WHERE job.id = given.id AND (fence IS NULL OR token = fence)
        RETURNING job.id, task, given.state, queue, slice, due_at, expires_at, attempts,
            job.lost + given.lost AS lost,
            CASE WHEN token IS NOT NULL THEN given.outcome END AS outcome, worker, started_at, token,
            CASE WHEN let_finish THEN token END AS kept_token,
            given.status, given.record, given.error, given.cause,
            CASE WHEN token IS NOT NULL THEN devices END AS devices,
            CASE WHEN let_finish THEN lease_expires_at END AS runs_until,
            taskqueues.order_key_of(key_digest, order_key) AS key),
    freed AS (
        DELETE FROM taskqueues.permits WHERE job_id = ANY(ARRAY(SELECT id FROM gone)) RETURNING 1),
    added AS (
        INSERT INTO taskqueues.ended_jobs (
            id, task, state, queue, slice, due_at, expires_at, attempts, lost, outcome, worker,
            started_at, ended_at, attempt_token, token, status, result, error, cause, devices,
            runs_until, order_key)
        SELECT id, task, state, queue, slice, due_at, expires_at, attempts, lost, outcome, worker,
            started_at, moment, token, kept_token, status, record, error, cause, devices,
            runs_until, CASE WHEN state <> 'succeeded' THEN key END
        FROM gone)
    SELECT array_agg(id), array_agg(key) FILTER (WHERE key IS NOT NULL), EXISTS (SELECT FROM freed)
    FROM gone INTO ended, keys, has_freed;
    IF keys IS NOT NULL THEN
        has_freed := taskqueues.release_keys(keys) OR has_freed;
    END IF;
    RETURN QUERY SELECT unnest(ended), has_freed;
END $$;

-- Marks workflow steps as having jobs, and returns those that were cancelled before they got one.
-- A cancel updates the same row, so the row lock decides a race between the two. A callback (Celery's
-- `link`) has no row in `steps`, and revoking one only stores a REVOKED result. So this looks for
-- such results too.
CREATE OR REPLACE FUNCTION taskqueues.reach(ids text[]) RETURNS SETOF text LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
SET enable_bitmapscan = off AS $$
BEGIN
    RETURN QUERY WITH reached AS (
        UPDATE taskqueues.steps SET reached = true WHERE id = ANY(ids) AND NOT reached
        RETURNING id, cancelled),
    revoked AS (
        DELETE FROM taskqueues.results
        WHERE id = ANY(ids) AND status = 'REVOKED' AND cause_id IS NULL
            AND id NOT IN (SELECT id FROM reached)
        RETURNING id)
    SELECT id FROM reached WHERE cancelled UNION ALL SELECT id FROM revoked;
END $$;

-- Adds the next steps of jobs that the same statement has ended. If one of those jobs was not the
-- worker's, or a step has been cancelled, it undoes the statement, and `settle.py` sorts that out.
CREATE OR REPLACE FUNCTION taskqueues.add_next_steps(jobs text, ids text[], all_ended boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF all_ended THEN
        PERFORM taskqueues.add_jobs(jobs, false);
        IF NOT EXISTS (SELECT FROM taskqueues.reach(ids)) THEN
            RETURN true;
        END IF;
    END IF;
    RAISE 'taskqueues: a job or its next step was cancelled, so it will be settled again by itself';
END $$
