"""Reading a job's saved steps, waits and checkpoint, for operators' views."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.records import HIDES_VALUES
from taskqueues.model.saved import CHECKPOINT, WAITS, Kind, Saved
from taskqueues.store.functions.saved import COLUMNS

_SHOWN = text(f"""{BY_PROBES}
    SELECT job_id, name, kind, target, started_at, ended_at, ends_by, error, of_all, is_awaited,
        CASE WHEN kind <> '{Kind.DEFER}' THEN left(value, :characters) END AS value,
        (SELECT strpos(envelope, '{HIDES_VALUES}') > 0 FROM taskqueues.payloads WHERE id = job_id)
            AS is_hidden
    FROM (
        SELECT *, count(*) OVER (PARTITION BY job_id) AS of_all,
            row_number() OVER (PARTITION BY job_id ORDER BY number DESC) AS from_last,
            count(error) OVER (PARTITION BY job_id ORDER BY number DESC) AS errors_from_last
        FROM taskqueues.saved WHERE job_id = ANY(:ids) AND kind <> '{Kind.CHECKPOINT}') AS part
    WHERE from_last <= :latest OR ended_at IS NULL OR target = ANY(:targets)
        OR (error IS NOT NULL AND errors_from_last <= :latest)
    ORDER BY job_id, number
""")
_OPEN = text(f"""
    SELECT {COLUMNS} FROM taskqueues.saved WHERE job_id = :id AND ended_at IS NULL
    ORDER BY error IS NULL DESC, number DESC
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
    is_awaited: bool
    value: str | None
    is_hidden: bool


def latest_parts(
    sql: Sql, job_ids: Collection[str], latest: int, targets: Collection[str], characters: int
) -> list[SavedPart]:
    """Return each job's `latest` parts, and as many of its latest failed parts.

    Its unfinished parts, and its calls with these `targets`, are returned too. Each value is
    truncated to `characters`.
    """
    given = {"ids": list(job_ids), "targets": list(targets)}
    return sql.rows(SavedPart, _SHOWN, **given, latest=latest, characters=characters)


def open_parts(sql: Sql, job_id: str) -> list[Saved]:
    """Return the parts that have no outcome, latest first, and then those that failed the job."""
    return sql.rows(Saved, _OPEN, id=job_id)


def open_wait(sql: Sql, job_id: str) -> Saved | None:
    """Return the job's current wait, or else the wait whose error made the job fail."""
    return next((x for x in open_parts(sql, job_id) if x.kind in WAITS and x.is_awaited), None)


def checkpoint(sql: Sql, job_id: str) -> Saved | None:
    return sql.row(Saved, _CHECKPOINT, id=job_id, name=CHECKPOINT)


def has_call(sql: Sql, job_id: str, target: str) -> bool:
    return bool(sql.execute(_HAS_CALL, id=job_id, target=target))
