"""Working out whether a wait is over, and recording what a suspended job waits for."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import text

from taskqueues.db import clock
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.parsing.durations import CENTURY
from taskqueues.model.saved import CALL, EVENT, Saved
from taskqueues.settings import Settings
from taskqueues.store.functions import events
from taskqueues.store.functions.saved import COLUMNS

# A call to an empty group is over without being closed, and an old call may have been pruned.
_CALLS_OVER = text(f"""{BY_PROBES}
    SELECT target, coalesce(closed_at, 'epoch') FROM unnest(CAST(:targets AS text[])) AS target
    LEFT JOIN taskqueues.chords ON id = target
    WHERE closed_at IS NOT NULL OR coalesce(waiting, 0) = 0
""")
_NOTE = text("""
    INSERT INTO taskqueues.awaited (job_id, name, target)
    SELECT :id, :name, unnest(CAST(:targets AS text[])) ON CONFLICT DO NOTHING
""")
_WAITS = text(f"""{BY_PROBES}
    SELECT {COLUMNS}, ARRAY(
        SELECT target FROM taskqueues.awaited WHERE job_id = :id AND name = saved.name)
    FROM taskqueues.saved WHERE job_id = :id AND name = ANY(:names)
""")
_WAITS_FOR = text("""
    SELECT name FROM taskqueues.awaited JOIN taskqueues.saved USING (job_id, name)
    WHERE job_id = :id AND awaited.target = :target AND started_at <= :since
        AND EXISTS (SELECT FROM taskqueues.live_jobs WHERE id = :id)
""")
# An earlier attempt may have begun waits that this one has not reached, as after a deploy.
_DROP_OTHERS = text("DELETE FROM taskqueues.awaited WHERE job_id = :id AND name <> ALL(:names)")


def note_targets(sql: Sql, job_id: str, name: str, targets: Sequence[str]) -> None:
    if targets:
        sql.execute(_NOTE, id=job_id, name=name, targets=list(targets))


def first_ready(
    sql: Sql, settings: Settings, job_id: str, targets: Sequence[str], ends_by: datetime | None
) -> str | None:
    """Return the target that was ready first, unless none was ready by `ends_by`."""
    calls = [each for each in targets if each.startswith(CALL)]
    ready = sql.mapping(dict[str, datetime], _CALLS_OVER, targets=calls) if calls else {}
    for target in (each for each in targets if each.startswith(EVENT)):
        if event := events.next_for(sql, settings, job_id, target.removeprefix(EVENT)):
            ready[target] = event.emitted_at
    in_time = (x for x in targets if x in ready and not (ends_by and ends_by < ready[x]))
    return min(in_time, key=ready.__getitem__, default=None)


def targets_of(sql: Sql, job_id: str, names: Sequence[str]) -> dict[Saved, list[str]]:
    rows = sql.fetch(_WAITS, {"id": job_id, "names": list(names)}).rows
    return {Saved(*wait): targets for *wait, targets in rows}


def seconds_left(sql: Sql, settings: Settings, job_id: str, names: Sequence[str]) -> float:
    """Return when the first of these waits ends if nothing wakes the job, or 0 if one is over."""
    waits, left = targets_of(sql, job_id, names), [float(CENTURY)]
    for wait, targets in waits.items():
        if wait.ended_at or first_ready(sql, settings, job_id, targets, wait.ends_by):
            return 0
        if wait.ends_by:
            left.append(max((wait.ends_by - clock.now(sql)).total_seconds(), 0))
    return min(left) if waits else 0


def still_waits_for(sql: Sql, settings: Settings, job_id: str, event: str, since: datetime) -> bool:
    """Say whether a wait for this event, which had begun by `since`, is still not over."""
    names = sql.values(str, _WAITS_FOR, id=job_id, target=EVENT + event, since=since)
    return bool(names and seconds_left(sql, settings, job_id, names))


def suspend(sql: Sql, settings: Settings, job_id: str, names: Sequence[str]) -> float:
    """Return for how long to suspend a job that is in these waits.

    The caller must have locked the job's row, or a wake-up could be missed.
    """
    sql.execute(_DROP_OTHERS, id=job_id, names=list(names))
    return seconds_left(sql, settings, job_id, names)
