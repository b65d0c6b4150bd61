"""All that release 0.4.0 changes.

The steps that older relays and workers can live with come first. So `migrate` can do the slow work
while they run, and they need to be stopped only for the last few steps. Neither release can start
between the step that breaks them and the end, so no step after that one may wait for a lock.
"""

import json
from typing import Any

from sqlalchemy import text

from taskqueues.db.migrations.steps import Backfill, Change, Index, grant_as_on
from taskqueues.db.sql import Transaction
from taskqueues.model.signatures import step_ids

_NEW_LIVE_COLUMNS = """
ALTER TABLE taskqueues.live_jobs
    ADD unconfirmed boolean NOT NULL DEFAULT false, ADD held_until timestamptz,
    ADD losses integer NOT NULL DEFAULT 0, ADD gathers_until timestamptz,
    ADD in_company boolean NOT NULL DEFAULT false, ADD order_key text COLLATE "C",
    ADD is_behind boolean NOT NULL DEFAULT false, ADD behind_id text COLLATE "C",
    ADD shares_process boolean NOT NULL DEFAULT false,
    ADD is_waking boolean NOT NULL DEFAULT false,
    ADD deadline_before_claim timestamptz, ALTER batch_size SET DEFAULT 1
"""

_NEW_ENDED_COLUMNS = """
ALTER TABLE taskqueues.ended_jobs ADD order_key text COLLATE "C", ADD superseded_by text COLLATE "C"
"""

_NEW_ATTEMPT_COLUMNS = """
ALTER TABLE taskqueues.attempts
    ADD task text COLLATE "C", ADD queue text COLLATE "C", ADD due_at timestamptz
"""

_STATS = """
CREATE TABLE taskqueues.stats (
    kind text COLLATE "C", step integer, starts_at timestamptz, name text COLLATE "C", label text,
    succeeded bigint NOT NULL, failed bigint NOT NULL, expired bigint NOT NULL,
    retried bigint NOT NULL, busy float8 NOT NULL, waits numeric NOT NULL, runs numeric NOT NULL,
    longest_wait float8 NOT NULL, longest_run float8 NOT NULL, backlog bigint NOT NULL,
    oldest_wait float8 NOT NULL, PRIMARY KEY (kind, step, starts_at, name));
CREATE TABLE taskqueues.stats_cursor (
    is_only boolean PRIMARY KEY DEFAULT true, recorded_until timestamptz NOT NULL);
"""

# This also drops the trigger through which release 0.1.0 wrote to the view `jobs`. The view itself
# stays, since people may have built their own views and grants on it. It is not named in `locks`,
# because LOCK on a view would lock all of its tables too.
_DROP_TRIGGER = "DROP FUNCTION taskqueues.write_as_0003 CASCADE"

# An older worker would take a unit's quarantine for that of its whole bot.
_ONE_TABLE_OF_QUARANTINES = """
ALTER TABLE taskqueues.quarantines
    ADD device text COLLATE "C" NOT NULL DEFAULT '', ADD unit text COLLATE "C" NOT NULL DEFAULT '',
    DROP CONSTRAINT quarantines_pkey, ADD PRIMARY KEY (bot_id, device, unit);
INSERT INTO taskqueues.quarantines (bot_id, device, unit, reason, since)
SELECT bot_id, device, unit, reason, since FROM taskqueues.unit_quarantines;
DROP TABLE taskqueues.unit_quarantines;
"""

# lz4 is several times faster than the default. It needs PostgreSQL 14, built with that library.
_FASTER_COMPRESSION = """
DO $$ BEGIN
    EXECUTE 'ALTER TABLE taskqueues.payloads ALTER body SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN NULL;
END $$
"""
# With this key, dropping the table would need the busy `payloads` and four other tables at once.
_DROP_FOREIGN_KEY = (
    "ALTER TABLE taskqueues.chord_members DROP CONSTRAINT chord_members_chord_id_fkey"
)
_BATCH_TASKS = """
CREATE TABLE taskqueues.batch_tasks (
    task text COLLATE "C" PRIMARY KEY, size smallint NOT NULL, wait float8 NOT NULL);
"""
_NO_PACKS = """
UPDATE taskqueues.live_jobs SET in_company = true
WHERE queued_at IS NOT NULL AND token IS NOT NULL AND batch_size > 1;
INSERT INTO taskqueues.batch_tasks SELECT task, size, wait FROM taskqueues.packing WHERE queue = '';
DROP TABLE taskqueues.packing;
DROP FUNCTION IF EXISTS taskqueues.admit(text[], text[]);
"""

_NEW_DEADLINE = "ALTER TABLE taskqueues.{} ADD deadline float8, ADD stop_at timestamptz"
_NEW_CHORD_COLUMNS = (
    "ALTER TABLE taskqueues.chords ADD fails_fast boolean NOT NULL DEFAULT false, ADD error text"
)
_NEW_FUNCTION_TABLES = """
ALTER TABLE taskqueues.saved ADD is_awaited boolean NOT NULL DEFAULT true;
CREATE TABLE taskqueues.awaited (
    job_id text COLLATE "C", name text COLLATE "C", target text COLLATE "C",
    PRIMARY KEY (job_id, name, target),
    FOREIGN KEY (job_id, name) REFERENCES taskqueues.saved (job_id, name) ON DELETE CASCADE);
CREATE INDEX awaited_target ON taskqueues.awaited (target, job_id);
CREATE TABLE taskqueues.job_events (
    job_id text COLLATE "C", name text COLLATE "C", number bigint GENERATED ALWAYS AS IDENTITY,
    value text NOT NULL, emitted_at timestamptz NOT NULL, PRIMARY KEY (job_id, name, number));
"""
# Whoever may emit an event may replace an old one, and send one to a job. Whoever may reuse an id
# must be able to delete that job's events.
_RIGHTS_ON_FUNCTION_TABLES = ";".join(
    [
        grant_as_on("saved", "awaited", "job_events"),
        grant_as_on("attempts", "job_events"),
        grant_as_on("events", "events", "job_events", insert_gives="SELECT, INSERT, DELETE"),
    ]
)
_NEW_RIGHTS = """
ALTER TABLE taskqueues.tokens
    ADD send_pools text[] NOT NULL DEFAULT '{}', ADD may_tag text[] NOT NULL DEFAULT '{}',
    ADD priority smallint, ADD any_resources boolean NOT NULL DEFAULT false,
    ADD max_waiting integer NOT NULL DEFAULT 1000000, ADD max_bots integer NOT NULL DEFAULT 10000,
    ADD max_queues integer NOT NULL DEFAULT 1000, ADD max_park float8 NOT NULL DEFAULT 2592000,
    ADD time_limit float8,
    ADD alias text COLLATE "C", ADD old_digest text COLLATE "C" UNIQUE, ADD old_until timestamptz;
CREATE TABLE taskqueues.token_queues (
    name text COLLATE "C" REFERENCES taskqueues.tokens (name) ON DELETE CASCADE,
    queue text COLLATE "C", used_at timestamptz NOT NULL, PRIMARY KEY (name, queue));
"""
_EVENTS_SENDERS = """
ALTER TABLE taskqueues.events ADD sender text COLLATE "C" NOT NULL DEFAULT '', ADD tasks text[],
    DROP CONSTRAINT events_pkey, ADD PRIMARY KEY (name, tags, sender)
"""
_NOTE_OPEN_WAITS = """
    INSERT INTO taskqueues.awaited (job_id, name, target)
    SELECT job_id, name, target FROM taskqueues.saved
    WHERE job_id = ANY(:ids) AND ended_at IS NULL AND target IS NOT NULL AND error IS NULL
"""

_READ_OLD_JOBS = text("SELECT id, task, body FROM taskqueues.payloads WHERE id = ANY(:ids)")
_ADD_CHORD = text("""
    WITH counter AS (
        INSERT INTO taskqueues.chord_counters (chord_id, number, waiting)
        VALUES (:id, 0, cardinality(CAST(:member_ids AS text[])))),
    parts AS (
        INSERT INTO taskqueues.chord_parts (chord_id, position, member_id, counter, done)
        SELECT :id, position - 1, member_id, 0, false
        FROM unnest(CAST(:member_ids AS text[])) WITH ORDINALITY AS given (member_id, position))
    INSERT INTO taskqueues.chords (id, group_id, body_id, body, nesting, step_ids, waiting)
    VALUES (:id, :group_id, :body_id, :body, :nesting, :step_ids, :waiting)
""")
_REWRITE_JOB = text("""
    WITH payload AS (
        UPDATE taskqueues.payloads
        SET task = :task, body = :body,
            envelope = '{"headers":{"ignore_result"\\:true},"properties":{}}'
        WHERE id = :id)
    UPDATE taskqueues.live_jobs SET task = :task WHERE id = :id
""")


def _convert_system_jobs(transaction: Transaction, ids: list[str]) -> None:
    """Turn the waiting jobs of two system tasks of release 0.1.0 into jobs of today's tasks."""
    for job_id, task, body in transaction.fetch(_READ_OLD_JOBS, {"ids": ids}).rows:
        if task == "taskqueues-call-errbacks":
            transaction.execute(_REWRITE_JOB, id=job_id, task="taskqueues-report-ends", body=body)
        else:
            _add_chord(transaction, job_id, *json.loads(body)[0])
            # This task counts the members that have already finished.
            finish = {"task": "taskqueues-finish-chord", "body": json.dumps([[job_id], {}, {}])}
            transaction.execute(_REWRITE_JOB, id=job_id, **finish)


def _add_chord(
    transaction: Transaction, chord_id: str, group_id: str, members: list[Any], body: dict[str, Any]
) -> None:
    """Release 0.1.0 stored a chord as a job that polled for the results of `members`."""
    member_ids: list[str] = []

    def position_of(result: list[Any]) -> object:
        (result_id, _parent), group_members = result  # as from Celery's `as_tuple`
        if group_members is not None:
            return [position_of(each) for each in group_members]
        member_ids.append(result_id)
        return len(member_ids) - 1

    nesting = json.dumps([position_of(each) for each in members])
    transaction.execute(
        _ADD_CHORD,
        id=chord_id,
        group_id=group_id,
        body_id=body["options"].get("task_id"),
        body=json.dumps(body),
        nesting=nesting,
        step_ids=list(step_ids([body, body["options"].get("chain")])),
        member_ids=member_ids,
        waiting=min(len(member_ids), 1),
    )


STEPS = [
    Change("ALTER TABLE taskqueues.presence ADD version text", ("presence",)),
    Change("ALTER TABLE taskqueues.bots ADD version text", ("bots",)),
    Change(_DROP_TRIGGER),
    Change(_NEW_LIVE_COLUMNS, ("live_jobs",)),
    Index(
        "live_jobs_gathering",
        "live_jobs",
        "(queue, priority, task, gathers_until) WHERE gathers_until IS NOT NULL",
    ),
    Index("live_jobs_order", "live_jobs", "(order_key) WHERE order_key IS NOT NULL"),
    Change(_NEW_ENDED_COLUMNS, ("ended_jobs",)),
    Index("ended_jobs_order", "ended_jobs", "(order_key) WHERE order_key IS NOT NULL"),
    Change(_FASTER_COMPRESSION, ("payloads",)),
    Change(_DROP_FOREIGN_KEY, ("payloads", "chord_members")),
    Change(_BATCH_TASKS + grant_as_on("packing", "batch_tasks")),
    Change(_NEW_DEADLINE.format("payloads"), ("payloads",)),
    Change('ALTER TABLE taskqueues.payloads ADD first_task text COLLATE "C"', ("payloads",)),
    Change("ALTER TABLE taskqueues.steps ADD cancel_reason text", ("steps",)),
    Index("payloads_stop", "payloads", "(stop_at) WHERE stop_at IS NOT NULL"),
    Change(_NEW_DEADLINE.format("workflows"), ("workflows",)),
    Index("workflows_stop", "workflows", "(stop_at) WHERE stop_at IS NOT NULL"),
    Change("ALTER TABLE taskqueues.task_rules ADD deadline float8", ("task_rules",)),
    Change(_NEW_CHORD_COLUMNS, ("chords",)),
    Change('ALTER TABLE taskqueues.wakeups ADD job_id text COLLATE "C"', ("wakeups",)),
    Change(_NEW_FUNCTION_TABLES + _RIGHTS_ON_FUNCTION_TABLES, ("saved",)),
    Change(_NEW_RIGHTS + grant_as_on("tokens", "token_queues"), ("tokens",)),
    Change(_EVENTS_SENDERS, ("events",)),
    Change(_NEW_ATTEMPT_COLUMNS, ("attempts",)),
    Index("attempts_time", "attempts", "(ended_at)"),
    Change(_STATS + grant_as_on("presence", "stats", "stats_cursor")),
    Change("ALTER TABLE taskqueues.presence ADD places integer", ("presence",)),
    Change("ALTER TABLE taskqueues.bots ADD places integer", ("bots",)),
    Change(
        f"""{_ONE_TABLE_OF_QUARANTINES} {_NO_PACKS}
        DROP TABLE taskqueues.chord_members; DROP INDEX taskqueues.saved_waits""",
        ("quarantines", "unit_quarantines", "packing", "chord_members", "saved"),
        breaks_older_roles="""
            SELECT * FROM taskqueues.live_jobs WHERE queued_at IS NOT NULL AND token IS NOT NULL
        """,
    ),
    Backfill(
        "live_jobs",
        _convert_system_jobs,
        where="task IN ('taskqueues-join-chord', 'taskqueues-call-errbacks')",
    ),
    Backfill("live_jobs", _NOTE_OPEN_WAITS, where="attempts > 0"),
    Change("INSERT INTO taskqueues.revisions VALUES ('0016', '0016')"),
]
