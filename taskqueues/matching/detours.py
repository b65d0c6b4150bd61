"""The queued jobs whose messages are in a detour. `model/detours.py` says what that is."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.broker import lists
from taskqueues.broker.broadcasts import announce_busy
from taskqueues.broker.connection import Broker
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.matching.crews import BOTS_OF_QUEUE
from taskqueues.model.attempts import FAILURES
from taskqueues.model.detours import Detour
from taskqueues.model.records import Lane, Taken
from taskqueues.model.resources import ONE
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.transitions import PUT_BACK, QUEUED, is_in
from taskqueues.store.presence import CONSUMERS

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
# A job that was failed by a call's error or by a time-out has nothing against its bot.
_FAILED_ON = text(f"""{BY_PROBES}
    SELECT job.id, attempt.worker, CAST(attempt.devices AS text) AS units
    FROM taskqueues.live_jobs AS job
        JOIN taskqueues.attempts AS attempt ON job_id = job.id AND number = job.attempts
    WHERE job.id = ANY(:ids) AND outcome = ANY(:failures)
        AND detour_spent IS DISTINCT FROM job.attempts
        AND NOT EXISTS (
            SELECT FROM taskqueues.saved
            WHERE saved.job_id = job.id AND saved.ended_at IS NULL AND saved.error IS NOT NULL)
""")
_RECALL_OVERDUE = text(f"""{BY_PROBES}
    UPDATE taskqueues.live_jobs SET queued_at = NULL, detour = NULL, detour_spent = attempts
    WHERE id = ANY(ARRAY(
        SELECT id FROM taskqueues.live_jobs WHERE detour = ANY(:detours) AND {PUT_BACK.guard}
            AND queued_at + least(:seconds * interval '1 second', (deadline_at - queued_at) / 2)
                < taskqueues.now()
        FOR UPDATE SKIP LOCKED))
    RETURNING queue
""")
_OF_JOB = text(f"SELECT detour FROM taskqueues.live_jobs WHERE id = :id AND {is_in(QUEUED)}")


_ANNOUNCE_SECONDS = 1
_LIST_SECONDS = 60
# A job waits this long for another bot or unit that is busy. Then the one that failed it will do.
_AVOID_SECONDS = 600


class FailedOn(NamedTuple):
    id: str
    worker: str
    # As `Detour.units`.
    units: str | None


def failed_on(sql: Sql, ids: Collection[str]) -> list[FailedOn]:
    """Return where the jobs' last attempts ran, for those that failed or were lost."""
    failures = [outcome.value for outcome in FAILURES]
    return sql.rows(FailedOn, _FAILED_ON, ids=list(ids), failures=failures) if ids else []


def of_job(sql: Sql, job_id: str) -> Detour | None:
    name = sql.value(str, _OF_JOB, id=job_id)
    return Detour.named(name) if name else None


def note(sql: Sql, by_id: Mapping[str, str]) -> None:
    if by_id:
        sql.execute(_NOTE, ids=list(by_id), detours=list(by_id.values()))


def in_use(sql: Sql) -> list[Lane]:
    """Return a lane for each detour and priority that has jobs. Its queue is the detour's name."""
    return sql.rows(Lane, _IN_USE)


def recall(sql: Sql, detours: Collection[str]) -> None:
    """Make their jobs pending again."""
    sql.wake_relays(set(sql.values(str, _RECALL, detours=list(detours))))


def recall_overdue(sql: Sql, detours: Collection[str], seconds: float) -> None:
    """Let any bot take the jobs that have waited this long, or half the time until they expire."""
    if detours:
        queues = sql.values(str, _RECALL_OVERDUE, detours=list(detours), seconds=seconds)
        sql.wake_relays(set(queues))


def with_detours(sql: Sql, settings: Settings, jobs: Sequence[Taken]) -> list[Taken]:
    """Give each job the first of the detours that it wants to which a live worker would listen."""
    tried = {job.id: job for job in jobs if job.was_tried}
    wanted: dict[str, list[Detour]] = defaultdict(list)
    for job_id, worker, units in failed_on(sql, tried):
        another_bot = Detour(tried[job_id].queue, tried[job_id].task, worker)
        wanted[job_id].append(another_bot)
        if units:
            wanted[job_id].append(another_bot._replace(units=units))
    for job in jobs:
        if job.was_unknown:
            wanted[job.id].append(Detour(job.queue, job.task))
    served = served_detours(sql, settings, set(chain(*wanted.values())))
    names = {
        job_id: detour.name
        for job_id, choices in wanted.items()
        if (detour := next((each for each in choices if each in served), None))
    }
    note(sql, names)
    return [job._replace(detour=names[job.id]) if job.id in names else job for job in jobs]


class Detours:
    def __init__(self, db: Sql, settings: Settings, broker: Broker) -> None:
        self._db = db
        self._settings = settings
        self._broker = broker

    def turn(self) -> float:
        """Announce the detours that have jobs. Recall the jobs of those that nobody listens to."""
        if not (lanes := in_use(self._db)):
            return _ANNOUNCE_SECONDS
        used = {Detour.named(lane.queue) for lane in lanes}
        deserted = [each.name for each in used - served_detours(self._db, self._settings, used)]
        recall_overdue(self._db, [each.name for each in used if each.avoids], _AVOID_SECONDS)
        with self._broker.link() as link:
            if deserted:
                lists.delete(link, deserted)
                recall(self._db, deserted)
            # What is left in a list once its jobs have gone is dead, and nobody may be listening.
            lists.keep_for(link, lanes, _LIST_SECONDS)
            announce_busy(link, {lane.queue for lane in lanes}.difference(deserted))
        return _ANNOUNCE_SECONDS


_ON_PROBATION = (
    "SELECT FROM taskqueues.streaks WHERE bot_id = bot.id AND probation_since IS NOT NULL"
)


# The bot is not on probation, and has enough units that are neither out of service nor avoided.
_IS_ANOTHER = f"""
    (node <> avoids OR units <> '') AND NOT EXISTS ({_ON_PROBATION} AND device = '')
    AND NOT EXISTS (
        SELECT FROM jsonb_each(bot.devices) AS has (kind, names)
        WHERE CAST(resources ->> kind AS bigint) > {ONE} * (
            SELECT count(*) FROM jsonb_array_elements_text(names) AS listed (name)
            WHERE (node = avoids AND CAST(nullif(units, '') AS jsonb) -> kind ? name) IS NOT TRUE
                AND NOT EXISTS ({_ON_PROBATION} AND device = kind AND unit = name)
                AND NOT EXISTS (
                    SELECT FROM taskqueues.quarantines
                    WHERE bot_id = bot.id AND device = kind AND unit = name)))
"""


# A bot that only calls `assert_bot` has no `tasks`, and listens to no detour.
_SERVED_DETOURS = text(f"""SET LOCAL jit = off;
    SELECT queue, task, avoids, units FROM unnest(
        CAST(:queues AS text[]), CAST(:tasks AS text[]), CAST(:avoided AS text[]),
        CAST(:units AS text[])) AS given (queue, task, avoids, units)
    WHERE (
        SELECT true FROM (
            SELECT tasks FROM ({CONSUMERS}) AS plain WHERE node <> avoids
            UNION ALL
            SELECT tasks FROM ({BOTS_OF_QUEUE}) AS bot WHERE avoids = '' OR ({_IS_ANOTHER})
        ) AS worker
        WHERE tasks IS NOT NULL AND (task = '' OR task = ANY(tasks)) LIMIT 1)
""")


def served_detours(sql: Sql, settings: Settings, detours: Collection[Detour]) -> set[Detour]:
    """Return those of the detours that some worker of their queue's crew would listen to."""
    if not detours:
        return set()
    queues, tasks, avoided, units = map(list, zip(*detours, strict=True))
    params = {"queues": queues, "tasks": tasks, "avoided": avoided, "units": units}
    return set(sql.rows(Detour, _SERVED_DETOURS, **params, bot_timeout=settings.bot_silent_seconds))
