-- Whether a bot matches. `satisfies.py` says the same in Python, and a test holds the two equal.
-- `migrate` installs this file, so a change here needs a new revision.
--
-- `has` is a bot's sorted pairs. One of a job's flat sets is split into its literal `pairs`, which an
-- index can look up, and its `tests`, such as 'vram>=:24', which are NULL if there are none.

CREATE OR REPLACE FUNCTION taskqueues.version(value text) RETURNS numeric[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN value ~ '^[0-9]+(\.[0-9]+)*$' THEN
        CAST(string_to_array(regexp_replace(value, '(\.0+)+$', ''), '.') AS numeric[]) END
$$;

CREATE OR REPLACE FUNCTION taskqueues.compares(has text[], tests text[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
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

CREATE OR REPLACE FUNCTION taskqueues.is_reserved_for(has text[], needs text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT has && ARRAY(
        SELECT '!only:' || btrim(split_part(need, ':', 1), '#<>=') FROM unnest(needs) AS need)
$$;

-- The planner inlines it, so the first condition can use an index, and the others cost nothing
-- unless there is a comparison or a reservation.
CREATE OR REPLACE FUNCTION taskqueues.satisfies(has text[], pairs text[], tests text[])
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT has @> pairs AND (tests IS NULL OR taskqueues.compares(has, tests))
        AND (NOT has[1] ^@ '!only:' OR taskqueues.is_reserved_for(has, pairs || tests))
$$
