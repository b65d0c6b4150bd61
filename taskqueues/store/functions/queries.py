"""Reading a job's saved steps, waits and checkpoint, for operators' views."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.saved import CHECKPOINT, Kind, Saved
from taskqueues.store.functions.saved import COLUMNS

_SHOWN = text(f"""{BY_PROBES}
    SELECT job_id, name, kind, target, started_at, ended_at, ends_by, error, of_all,
        left(value, :characters) AS value
    FROM (
        SELECT *, count(*) OVER (PARTITION BY job_id) AS of_all,
            row_number() OVER (PARTITION BY job_id ORDER BY number DESC) AS from_last
        FROM taskqueues.saved WHERE job_id = ANY(:ids) AND kind <> '{Kind.CHECKPOINT}') AS part
    WHERE from_last <= :latest OR ended_at IS NULL OR target = ANY(:targets)
    ORDER BY job_id, number
""")
_OPEN_WAIT = text(f"""
    SELECT {COLUMNS} FROM taskqueues.saved WHERE job_id = :id AND ended_at IS NULL
    ORDER BY error IS NULL DESC, number DESC LIMIT 1
""")
_CHECKPOINT = text(f"SELECT {COLUMNS} FROM taskqueues.saved WHERE job_id = :id AND name = :name")
_HAS_CALL = text("SELECT 1 FROM taskqueues.saved WHERE job_id = :id AND target = :target")


class SavedPart(NamedTuple):
    job_id: str
    name: str
    kind: str
    target: str | None
    started_at: datetime
    ended_at: datetime | None
    ends_by: datetime | None
    error: str | None
    # The total number of parts that the job has, including those that were not returned.
    of_all: int
    value: str | None


def latest_parts(
    sql: Sql, job_ids: Collection[str], latest: int, targets: Collection[str], characters: int
) -> list[SavedPart]:
    """Return each job's `latest` parts, its unfinished parts, and its calls with these `targets`.

    Each value is truncated to `characters`.
    """
    given = {"ids": list(job_ids), "targets": list(targets)}
    return sql.rows(SavedPart, _SHOWN, **given, latest=latest, characters=characters)


def open_wait(sql: Sql, job_id: str) -> Saved | None:
    """Return the job's current wait, or else the wait whose error made the job fail."""
    return sql.row(Saved, _OPEN_WAIT, id=job_id)


def checkpoint(sql: Sql, job_id: str) -> Saved | None:
    return sql.row(Saved, _CHECKPOINT, id=job_id, name=CHECKPOINT)


def has_call(sql: Sql, job_id: str, target: str) -> bool:
    return bool(sql.execute(_HAS_CALL, id=job_id, target=target))
