-- Applies a new job's `on_key` to its twin, the waiting job with the same key. `add_jobs` has
-- locked the twin, and passes the new job with its `due`, `expiry` and `flow` worked out.
CREATE OR REPLACE FUNCTION taskqueues.change_twin(job json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    given record;
BEGIN
    SELECT * INTO given FROM json_to_record(job) AS fields (
        key_digest text, on_key text, envelope text, body text, queue text, route text, flow text,
        priority smallint, tags jsonb, weight float8,
        due timestamptz, expiry timestamptz, max_delay float8);

    IF given.on_key = 'sooner' THEN
        -- Keep the earlier due time and the later expiry, where NULL (never) is the latest. If the
        -- twin is in a slice, its deadline is also capped by the end of that slice.
        UPDATE taskqueues.live_jobs AS twin SET (due_at, expires_at, deadline_at) = (
            SELECT due, expiry, least(expiry, CASE WHEN twin.slice < 0 THEN due END, (
                SELECT due + sum(CAST(piece ->> 'expiration' AS float8)) * interval '1 second'
                FROM taskqueues.payloads,
                    jsonb_array_elements(route -> 'slices')
                        WITH ORDINALITY AS slices (piece, number)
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

    -- `on_key` is 'replace'. The new generation makes workers ignore any published ticket, which
    -- may be in another queue, or too early.
    WITH twin AS (
        UPDATE taskqueues.live_jobs
        SET generation = DEFAULT, queued_at = NULL, resume_at = NULL, resends = 0, is_behind = false,
            queue = given.queue, priority = given.priority, flow = given.flow,
            routed = given.route IS NOT NULL, slice = CASE WHEN given.queue = '' THEN -1 END,
            bytes = octet_length(given.envelope) + octet_length(given.body),
            due_at = given.due, expires_at = given.expiry,
            deadline_at = least(given.expiry, CASE WHEN given.queue = '' THEN given.due END)
        WHERE key_digest = given.key_digest RETURNING id)
    UPDATE taskqueues.payloads
    SET envelope = given.envelope, body = given.body, priority = given.priority,
        route = CAST(given.route AS jsonb), tags = given.tags,
        weight = given.weight
    WHERE id = (SELECT id FROM twin);
END $$
