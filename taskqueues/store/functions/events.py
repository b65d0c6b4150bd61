"""Events: named values that jobs wait for.

An event that is sent to one job queues up for it, and is removed when the job receives it. Any
other event is for every job, and each job can receive it once.
"""

import json
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.errors import JobNotFound
from taskqueues.model.grants import Grant
from taskqueues.model.records import JobState
from taskqueues.model.saved import EVENT
from taskqueues.model.text import show
from taskqueues.settings import Settings
from taskqueues.store.functions import wakeups
from taskqueues.store.lifecycle.transitions import UNSUCCESSFUL
from taskqueues.store.queries import behind

# An old event can still be here for the sake of an old job. It must not keep its name taken.
_DELETE_OLD = text("""
    DELETE FROM taskqueues.events WHERE name = :name AND tags = CAST(:tags AS jsonb)
        AND sender = :sender
        AND emitted_at < taskqueues.now() - CAST(:keep AS float8) * interval '1 second'
""")
_EMIT = text("""
    INSERT INTO taskqueues.events (name, value, tags, sender, tasks, emitted_at)
    VALUES (:name, :value, CAST(:tags AS jsonb), :sender, :tasks, taskqueues.now())
    ON CONFLICT DO NOTHING RETURNING 1
""")
# A job that has replaced itself with a canvas has succeeded, but its id is that of a future step.
_STATE = text("""
    SELECT coalesce(
        (SELECT 'future' FROM taskqueues.steps WHERE id = :id AND NOT reached),
        (SELECT state FROM taskqueues.ended_jobs WHERE id = :id),
        (SELECT 'live' FROM taskqueues.live_jobs WHERE id = :id))
""")
_SEND = text("""
    INSERT INTO taskqueues.job_events (job_id, name, value, emitted_at)
    VALUES (:id, :name, :value, taskqueues.now())
""")
# A part keeps its `target` only if it has received an event that is for every job.
_NEXT = text(f"""{BY_PROBES}
    (
        SELECT value, emitted_at, number FROM taskqueues.job_events
        WHERE job_id = :id AND name = :name ORDER BY number LIMIT 1)
    UNION ALL
    SELECT value, emitted_at, NULL FROM taskqueues.events, taskqueues.payloads AS job
    WHERE name = :name AND job.id = :id AND events.tags <@ coalesce(job.tags, '{{}}')
        AND (events.tasks IS NULL OR job.task LIKE ANY(events.tasks))
        AND emitted_at >= job.created_at - :keep * interval '1 second'
        AND NOT EXISTS (
            SELECT FROM taskqueues.saved WHERE job_id = :id AND target = '{EVENT}' || events.name
                AND error IS NULL AND ended_at >= emitted_at)
    ORDER BY emitted_at LIMIT 1
""")
_REMOVE = text(
    "DELETE FROM taskqueues.job_events WHERE (job_id, name, number) = (:id, :name, :number)"
)
_UNREAD = text("""
    SELECT name, count(*) FROM taskqueues.job_events WHERE job_id = :id
    GROUP BY name ORDER BY name LIMIT 5
""")
_VALUE = text("SELECT value FROM taskqueues.events WHERE name = :name AND tags = '{}'")


class Event(NamedTuple):
    value: str
    emitted_at: datetime
    # None if the event is for every job.
    number: int | None


def emit(
    transaction: Transaction,
    settings: Settings,
    name: str,
    value: str,
    to: str | None = None,
    by: Grant | None = None,
) -> bool:
    """Store an event, and wake the jobs that wait for it. Return False if no job can receive it.

    That is so if the job `to` has succeeded or cannot be retried, or, without `to`, if the same
    sender has emitted this name before. A token's event reaches only the jobs that it can see.
    """
    if to is None:
        tags, sender, tasks = (by.scope, by.sender, by.task_patterns) if by else ({}, "", None)
        which = {"name": name, "tags": json.dumps(tags), "sender": sender}
        transaction.execute(_DELETE_OLD, **which, keep=settings.keep_events_seconds)
        if not transaction.execute(_EMIT, **which, value=value, tasks=tasks):
            return False
    elif (state := transaction.value(str, _STATE, id=to)) is None:
        raise JobNotFound(
            f"there is no job {show(to)} to send the event {show(name)} to: "
            "it may be uncommitted, rolled back or pruned"
        )
    elif state == JobState.SUCCEEDED or (
        state in UNSUCCESSFUL and behind.is_past_retry(transaction, to)
    ):
        return False
    else:
        transaction.execute(_SEND, id=to, name=name, value=value)
    wakeups.add(transaction, [EVENT + name], to)
    return True


def unread(sql: Sql, job_id: str) -> dict[str, int]:
    """Count by name the events that were sent to the job, and that it has not received."""
    return sql.mapping(dict[str, int], _UNREAD, id=job_id)


def next_for(sql: Sql, settings: Settings, job_id: str, name: str) -> Event | None:
    """Return the earliest event of this name that the job has not received yet."""
    return sql.row(Event, _NEXT, id=job_id, name=name, keep=settings.keep_events_seconds)


def remove(sql: Sql, job_id: str, name: str, number: int) -> None:
    sql.execute(_REMOVE, id=job_id, name=name, number=number)


def value_for_all(sql: Sql, name: str) -> str | None:
    return sql.value(str, _VALUE, name=name)
