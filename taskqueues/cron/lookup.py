"""Cron jobs as `app.crons.get` and `app.crons.list` return them."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import text

from taskqueues.cron.definition import StoredCron
from taskqueues.db.sql import Sql
from taskqueues.errors import TaskQueuesError
from taskqueues.model.tags import Tags, check_tags

_NAMED = text("SELECT * FROM taskqueues.crons WHERE name = :name")
# A rough text search, which `crons_tagged` then refines in Python. We cannot query the tags as
# JSON, because they are inside the signature, which may contain a NUL that PostgreSQL's JSON types
# reject. Dashes are ignored because a UUID is stored there without them.
_MENTIONING = text("""
    SELECT * FROM taskqueues.crons
    WHERE NOT EXISTS (
        SELECT FROM unnest(CAST(:values AS text[])) AS value
        WHERE strpos(replace(signature, '-', ''), replace(value, '-', '')) = 0)
    ORDER BY name
""")


@dataclass(frozen=True, kw_only=True)
class Cron:
    """A snapshot of one cron job. `next_at` is None if no timer is set, as when it is paused."""

    name: str
    schedule: str
    timezone: str
    task: str
    args: list[Any] = field(hash=False)
    kwargs: dict[str, Any] = field(hash=False)
    tags: dict[str, str] = field(hash=False)
    catch_up: str
    overlap: str
    jitter: float
    paused: bool
    next_at: datetime | None


def find_cron(sql: Sql, name: str) -> Cron | None:
    row = sql.row(StoredCron, _NAMED, name=name)
    return _as_cron(row) if row else None


def crons_tagged(sql: Sql, tags: Tags) -> list[Cron]:
    wanted = check_tags(tags)
    # `check_tags` drops tags whose value is None. If we ignored that, a call with `tags={"tenant":
    # None}` would return the cron jobs of every tenant.
    if unset := tags.keys() - wanted.keys():
        raise TaskQueuesError(f"tag {min(unset)!r} is None; give the value to look for")
    values = [json.dumps(value)[1:-1] for value in wanted.values()]
    found = map(_as_cron, sql.rows(StoredCron, _MENTIONING, values=values))
    return [cron for cron in found if wanted.items() <= cron.tags.items()]


def _as_cron(row: StoredCron) -> Cron:
    call = row.call
    return Cron(
        name=row.name,
        schedule=row.schedule,
        timezone=row.timezone,
        task=call["task"],
        args=call["args"],
        kwargs=call["kwargs"],
        tags=check_tags(call["options"].get("tags") or {}),
        catch_up=row.catch_up,
        overlap=row.overlap,
        jitter=row.jitter,
        paused=not row.enabled,
        next_at=row.next_at,
    )
