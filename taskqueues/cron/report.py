"""Cron jobs as operators see them."""

from typing import Any

from sqlalchemy import text

from taskqueues.cron.definition import Definition
from taskqueues.cron.machine import DISTANT_FUTURE
from taskqueues.db.engine import Database

_LIST = text("""
    SELECT cron.*, taskqueues.now() AS now, open.*, last.*
    FROM (SELECT * FROM taskqueues.crons ORDER BY name LIMIT :limit OFFSET :offset) AS cron,
    LATERAL (
        SELECT count(*) FILTER (WHERE state = 'started') AS running,
            count(*) FILTER (WHERE state = 'waiting') AS waiting
        FROM taskqueues.cron_slots WHERE name = cron.name AND closed_at IS NULL) AS open
    LEFT JOIN LATERAL (
        SELECT slot AS last_slot, state AS last_state FROM taskqueues.cron_slots
        WHERE name = cron.name ORDER BY slot DESC LIMIT 1) AS last ON true
    ORDER BY name
""")
_SLOTS = text("""
    SELECT slot, origin, state, job_id, reason FROM taskqueues.cron_slots
    WHERE name = :name ORDER BY slot DESC LIMIT :limit
""")


def list_crons(db: Database, limit: int | None = None, offset: int = 0) -> list[dict[str, Any]]:
    listed = []
    for row in db.execute(_LIST, limit=limit, offset=offset):
        definition = Definition.of_row(row)
        armed = row.tick_at not in (None, DISTANT_FUTURE)
        due = row.tick_at + definition.delay(row.name) if armed else None
        listed.append(
            {
                "name": row.name,
                "schedule": row.schedule,
                "timezone": row.timezone,
                "task": definition.call["task"],
                "catch_up": row.catch_up,
                "overlap": row.overlap,
                "paused": not row.enabled,
                "next_at": due,
                "lag_seconds": max((row.now - due).total_seconds(), 0) if due else 0,
                "running": row.running,
                "waiting": row.waiting,
                "last_slot": row.last_slot,
                "last_state": row.last_state,
                "failures": row.failures,
            }
        )
    return listed


def list_slots(db: Database, name: str, limit: int) -> list[dict[str, Any]]:
    return [dict(row._mapping) for row in db.execute(_SLOTS, name=name, limit=limit)]
