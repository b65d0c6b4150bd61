"""The gateway's queries. It keeps no state between requests, so it looks everything up."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.signatures import tasks_among
from taskqueues.store import results
from taskqueues.store.lifecycle.transitions import RUNNING, is_in
from taskqueues.store.queries.runs import IS_STOPPING

_ATTEMPT = Prepared(
    "remote_attempt",
    """
    SELECT found.*, task, priority FROM (
        SELECT worker, attempts AS number, devices, NULL AS outcome FROM taskqueues.live_jobs
        WHERE id = :id AND token = :token
        UNION ALL
        SELECT worker, attempts, devices, outcome FROM taskqueues.ended_jobs
        WHERE id = :id AND attempt_token = :token
        UNION ALL
        SELECT worker, number, devices, outcome FROM taskqueues.attempts
        WHERE job_id = :id AND token = :token
        LIMIT 1) AS found, taskqueues.payloads WHERE id = :id
    """,
    BY_PROBES,
    id="text",
    token="uuid",
)
_HELD = text(f"""
    SELECT queue, devices FROM taskqueues.live_jobs WHERE {is_in(RUNNING)} AND worker = :worker
    UNION ALL
    SELECT queue, devices FROM taskqueues.ended_jobs WHERE {IS_STOPPING} AND worker = :worker
""")
# An envelope is read only if it has a time limit of its own.
_RUNNING = text(f"""{BY_PROBES}
    SELECT id, CAST(token AS text), worker, task,
        date_part('epoch', taskqueues.now() - started_at) AS seconds, (
            SELECT envelope FROM taskqueues.payloads
            WHERE id = job.id AND strpos(envelope, '"timelimit"') > 0)
    FROM taskqueues.live_jobs AS job WHERE id = ANY(:ids) AND token IS NOT NULL
    UNION ALL
    SELECT id, CAST(attempt_token AS text), worker, task, NULL, NULL FROM taskqueues.ended_jobs
    WHERE id = ANY(:ids) AND attempt_token IS NOT NULL
""")
_JOBS = text(f"""{BY_PROBES}
    SELECT id, task, first_task, coalesce(tags, '{{}}') AS tags
    FROM taskqueues.payloads WHERE id = ANY(:ids)
""")
_WORKFLOWS_OF = text(f"""{BY_PROBES}
    SELECT workflow_id, ARRAY(SELECT id FROM taskqueues.steps WHERE workflow_id = its.workflow_id)
    FROM (SELECT DISTINCT workflow_id FROM taskqueues.steps WHERE id = ANY(:ids)) AS its
""")
_WITH_LATER_STEPS = text(f"""{BY_PROBES}
    SELECT body FROM taskqueues.payloads WHERE id = ANY(:ids) AND strpos(body, '"chain":') > 0
    UNION SELECT body FROM taskqueues.chords WHERE group_id = ANY(:ids)
""")
_WITH_CALLBACKS = text(f"""{BY_PROBES}
    SELECT body FROM taskqueues.payloads WHERE id = ANY(:ids) AND body ~ '"(call|err)backs": ?\\['
""")
_CANCELLED_BY_OPERATOR = text(f"""{BY_PROBES}
    SELECT id FROM taskqueues.ended_jobs
    WHERE id = ANY(:ids) AND state = 'cancelled' AND error IN ('cancelled', 'revoked')
    UNION SELECT id FROM taskqueues.steps
    WHERE id = ANY(:ids) AND cancelled AND NOT reached
        AND coalesce(cancel_reason, 'cancelled') IN ('cancelled', 'revoked')
""")
_RESULT_SIZES = text(f"""{BY_PROBES}
    SELECT wanted.id, coalesce(
        octet_length(other.result), octet_length(ended.result), octet_length(live.result), 0)
    FROM unnest(CAST(:ids AS text[])) AS wanted (id) {results.LOOK_UP}
""")
_ENDED = text(f"""{BY_PROBES}
    SELECT wanted.id FROM unnest(CAST(:ids AS text[])) AS wanted (id) {results.LOOK_UP}
    WHERE ended.id IS NOT NULL OR {results.STATUS} = ANY(:ready)
""")
_SAVED_SIZE = text("""
    SELECT count(*), coalesce(sum(octet_length(value)), 0) + coalesce(sum(octet_length(error)), 0)
    FROM taskqueues.saved WHERE job_id = :id
""")
_LOG_SIZE = text("""
    SELECT coalesce(max(start + size) FILTER (WHERE attempt = :number), 0),
        coalesce(sum(size + 100), 0)
    FROM taskqueues.log_chunks WHERE job_id = :id
""")
_COUNT_BOTS = text(f"""{BY_PROBES}
    SELECT count(*) FROM taskqueues.bots WHERE id >= :prefix AND id < :beyond
        AND NOT EXISTS (SELECT FROM taskqueues.bots WHERE id = :id)
""")
_COUNT_EVENTS = text("SELECT count(*) FROM taskqueues.events WHERE sender = :sender")
_COUNT_UNREAD = text("SELECT count(*) FROM taskqueues.job_events WHERE job_id = :id")


class Running(NamedTuple):
    """An attempt whose task may still run. `seconds` is None if its job has ended."""

    id: str
    token: str
    worker: str
    task: str
    seconds: float | None
    envelope: str | None


class Labels(NamedTuple):
    id: str
    task: str
    first_task: str | None
    tags: dict[str, str]


class RecordedAttempt(NamedTuple):
    worker: str
    number: int
    devices: dict[str, list[str]] | None
    # None while the attempt is running.
    outcome: str | None
    task: str
    priority: int


class HeldUnits(NamedTuple):
    queue: str
    devices: dict[str, list[str]] | None


def attempt(sql: Sql, job_id: str, token: str) -> RecordedAttempt | None:
    return sql.row(RecordedAttempt, _ATTEMPT, id=job_id, token=token)


def held_by(sql: Sql, worker: str) -> list[HeldUnits]:
    """Return the queue and the device units of each job that the worker is running.

    This includes cancelled jobs whose tasks have not stopped yet.
    """
    return sql.rows(HeldUnits, _HELD, worker=worker)


def running(sql: Sql, job_ids: Collection[str]) -> list[Running]:
    return sql.rows(Running, _RUNNING, ids=list(job_ids))


def labels(sql: Sql, ids: Collection[str]) -> list[Labels]:
    """Return the task and the tags of those of the ids that have a job."""
    return sql.rows(Labels, _JOBS, ids=list(ids))


def workflows_of(sql: Sql, ids: Collection[str]) -> list[list[str]]:
    """Return all the ids of each workflow that has one of these."""
    return list(sql.mapping(dict[str, list[str]], _WORKFLOWS_OF, ids=list(ids)).values())


def later_signatures(sql: Sql, ids: Collection[str]) -> Iterator[Mapping[str, Any]]:
    """Yield the signatures of the steps that follow these jobs and chords."""
    for stored in map(json.loads, sql.values(str, _WITH_LATER_STEPS, ids=list(ids))):
        if isinstance(stored, list):
            yield from tasks_among(stored[2].get("chain"))
        elif stored:
            yield from tasks_among([stored, stored["options"].get("chain")])


def callbacks(sql: Sql, ids: Collection[str]) -> Iterator[Mapping[str, Any]]:
    """Yield the signatures of the callbacks and errbacks of these jobs and their later steps."""

    def links_of(steps: object) -> Iterator[Mapping[str, Any]]:
        for step in tasks_among(steps):
            yield from with_links([step["options"].get(x) for x in ("link", "link_error")])

    def with_links(steps: object) -> Iterator[Mapping[str, Any]]:
        yield from tasks_among(steps)
        yield from links_of(steps)

    yield from links_of(list(later_signatures(sql, ids)))
    for stored in map(json.loads, sql.values(str, _WITH_CALLBACKS, ids=list(ids))):
        yield from with_links([stored[2].get("callbacks"), stored[2].get("errbacks")])


def cancelled_by_operator(sql: Sql, ids: Collection[str]) -> set[str]:
    return set(sql.values(str, _CANCELLED_BY_OPERATOR, ids=list(ids)))


def result_sizes(sql: Sql, ids: Collection[str]) -> dict[str, int]:
    return sql.mapping(dict[str, int], _RESULT_SIZES, ids=list(ids))


def ended(sql: Sql, ids: Collection[str]) -> set[str]:
    """Return the ids of the jobs that have ended, and of the steps that have a result."""
    return set(sql.values(str, _ENDED, ids=list(ids), ready=list(results.READY)))


def saved_size(sql: Sql, job_id: str) -> tuple[int, int]:
    """Return how many rows the job has saved, and their bytes."""
    [(rows, size)] = sql.fetch(_SAVED_SIZE, {"id": job_id}).rows
    return rows, size


def log_size(sql: Sql, job_id: str, number: int) -> tuple[int, int]:
    """Return where this attempt's log ends, and about how long all the job's logs are."""
    [(end, size)] = sql.fetch(_LOG_SIZE, {"id": job_id, "number": number}).rows
    return end, size


def count_other_bots(sql: Sql, prefix: str, bot_id: str) -> int:
    """Return how many bots have ids with this prefix, or 0 if `bot_id` is registered already."""
    beyond = prefix[:-1] + chr(ord(prefix[-1]) + 1)
    return sql.value(int, _COUNT_BOTS, prefix=prefix, beyond=beyond, id=bot_id) or 0


def count_events(sql: Sql, sender: str) -> int:
    return sql.value(int, _COUNT_EVENTS, sender=sender) or 0


def count_unread_events(sql: Sql, job_id: str) -> int:
    return sql.value(int, _COUNT_UNREAD, id=job_id) or 0
