"""Queries that list cron jobs and their slots, for the command and the dashboard."""

from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict

from sqlalchemy import text

from taskqueues.cron.definition import StoredCron
from taskqueues.cron.slots import NOT_ENQUEUED
from taskqueues.db.sql import Sql
from taskqueues.model.display import duration
from taskqueues.store.queries.search import FAILURES

# The same threshold as the Prometheus alert CronLate.
_LATE_SECONDS = 300

_LIST = text("""
    SELECT cron.*, taskqueues.now() AS now, open.*, last.*, ended.*
    FROM (SELECT * FROM taskqueues.crons WHERE name = coalesce(:name, name)) AS cron,
    LATERAL (
        SELECT count(*) FILTER (WHERE state = 'started') AS running,
            count(*) FILTER (WHERE state = 'waiting') AS waiting
        FROM taskqueues.cron_slots WHERE name = cron.name AND closed_at IS NULL) AS open
    LEFT JOIN LATERAL (
        SELECT slot AS last_slot, state AS last_state, reason AS last_reason
        FROM taskqueues.cron_slots
        WHERE name = cron.name ORDER BY slot DESC LIMIT 1) AS last ON true
    LEFT JOIN LATERAL (
        SELECT state AS last_outcome, job_id AS last_outcome_job_id FROM (
            SELECT * FROM taskqueues.cron_slots WHERE name = cron.name ORDER BY slot DESC LIMIT 100
        ) AS recent WHERE closed_at IS NOT NULL AND job_id IS NOT NULL LIMIT 1) AS ended ON true
    ORDER BY name
""")
_SLOTS = text("""
    SELECT slot, origin, state, job_id, reason FROM taskqueues.cron_slots
    WHERE name = :name ORDER BY slot DESC LIMIT :limit OFFSET :offset
""")
_COUNT_SLOTS = text("SELECT count(*) FROM taskqueues.cron_slots WHERE name = :name")
_STARTED = text("""
    SELECT slot, origin, state, job_id, reason FROM taskqueues.cron_slots
    WHERE name = :name AND closed_at IS NULL AND state = 'started' ORDER BY slot LIMIT 1
""")


class ListedCron(TypedDict):
    name: str
    schedule: str
    timezone: str
    task: str
    catch_up: str
    overlap: str
    paused: bool
    next_at: datetime | None
    lag_seconds: float
    running: int
    waiting: int
    last_slot: datetime | None
    last_state: str | None
    last_outcome: str | None
    last_outcome_job_id: str | None
    failures: int
    # Its latest run failed, expired or found no worker, or could not even be enqueued.
    failing: bool


class ListedSlot(TypedDict):
    slot: datetime
    origin: str
    state: str
    job_id: str | None
    reason: str | None


@dataclass(frozen=True)
class _Row(StoredCron):
    now: datetime
    running: int
    waiting: int
    last_slot: datetime | None
    last_state: str | None
    last_reason: str | None
    last_outcome: str | None
    last_outcome_job_id: str | None


def list_crons(sql: Sql, name: str | None = None) -> list[ListedCron]:
    """List the cron jobs by name, with the failing ones first."""
    found = map(_listed, sql.rows(_Row, _LIST, name=name))
    return sorted(found, key=lambda cron: not cron["failing"])


def cron_states(cron: ListedCron) -> list[str]:
    """Return the words by which the command and the dashboard describe a cron job."""
    states = {
        "failing": cron["failing"],
        "paused": cron["paused"],
        f"behind by {duration(cron['lag_seconds'])}": cron["lag_seconds"] > _LATE_SECONDS,
        "unfinished run": cron["running"],
        "skipped": cron["last_state"] == "skipped",
    }
    return [state for state, holds in states.items() if holds] or ["idle"]


def list_slots(sql: Sql, name: str, limit: int, offset: int = 0) -> list[ListedSlot]:
    return sql.rows(ListedSlot, _SLOTS, name=name, limit=limit, offset=offset)


def count_slots(sql: Sql, name: str) -> int:
    return sql.values(int, _COUNT_SLOTS, name=name)[0]


def unfinished_run(sql: Sql, name: str) -> ListedSlot | None:
    """Return the slot of the oldest run that has not ended, which later slots may wait for."""
    return sql.row(ListedSlot, _STARTED, name=name)


def _listed(row: _Row) -> ListedCron:
    due = row.next_at
    return ListedCron(
        name=row.name,
        schedule=row.schedule,
        timezone=row.timezone,
        task=row.call["task"],
        catch_up=row.catch_up,
        overlap=row.overlap,
        paused=not row.enabled,
        next_at=due,
        lag_seconds=max((row.now - due).total_seconds(), 0) if due else 0,
        running=row.running,
        waiting=row.waiting,
        last_slot=row.last_slot,
        last_state=row.last_state,
        last_outcome=row.last_outcome,
        last_outcome_job_id=row.last_outcome_job_id,
        failures=row.failures,
        failing=row.last_outcome in FAILURES or (row.last_reason or "").startswith(NOT_ENQUEUED),
    )
