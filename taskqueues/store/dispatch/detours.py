"""The queued jobs whose messages are in a detour. `model/detours.py` says what that is."""

from collections.abc import Collection, Mapping

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model.records import Lane
from taskqueues.store.lifecycle.transitions import PUT_BACK, QUEUED, is_in

_NOTE = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs AS job SET detour = given.detour
    FROM unnest(CAST(:ids AS text[]), CAST(:detours AS text[])) AS given (id, detour)
    WHERE job.id = given.id AND job.id IN (
        SELECT id FROM taskqueues.live_jobs WHERE id = given.id AND {is_in(QUEUED)}
        FOR UPDATE SKIP LOCKED)
""")
# `num_nonnulls` keeps the planner from choosing the index of all queued jobs.
_IN_USE = text(f"""{BY_PROBES}
    SELECT DISTINCT detour AS queue, priority FROM taskqueues.live_jobs
    WHERE detour IS NOT NULL AND token IS NULL AND num_nonnulls(queued_at) = 1
""")
_RECALL = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs SET queued_at = NULL, detour = NULL
    WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.live_jobs WHERE detour = ANY(:detours) AND {PUT_BACK.guard}
        FOR UPDATE SKIP LOCKED))
    RETURNING queue
""")


def note(sql: Sql, by_id: Mapping[str, str]) -> None:
    if by_id:
        sql.execute(_NOTE, ids=list(by_id), detours=list(by_id.values()))


def in_use(sql: Sql) -> list[Lane]:
    """Return a lane for each detour and priority that has jobs. Its queue is the detour's name."""
    return sql.rows(Lane, _IN_USE)


def recall(sql: Sql, detours: Collection[str]) -> None:
    """Make their jobs pending again."""
    sql.wake_relays(set(sql.values(str, _RECALL, detours=list(detours))))
