"""Deciding which jobs are published to a detour, and maintaining the detours that are in use.

A *detour* is an extra list in Redis to which only some of a queue's workers listen
(`model/detours.py`). The relay uses one to keep a job away from the bot on which it has failed, or
from workers that lack its task.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain

from sqlalchemy import text

from taskqueues.broker import lists
from taskqueues.broker.broadcasts import announce_busy
from taskqueues.broker.connection import Broker
from taskqueues.db.sql import BY_INDEX, Sql
from taskqueues.matching.crews import BOTS_OF_QUEUE
from taskqueues.model.detours import Detour
from taskqueues.model.records import Taken
from taskqueues.model.resources import ONE
from taskqueues.settings import Settings
from taskqueues.store.dispatch.detoured import failed_on, in_use, note, recall, recall_overdue
from taskqueues.store.presence import CONSUMERS
from taskqueues.store.queries.evidence import LATEST_SUCCESSES

_ANNOUNCE_SECONDS = 1
# A detour's list expires in Redis this long after it last had a queued job.
_LIST_SECONDS = 60
# How long a failed job waits for a different bot or unit, if those are busy. After that, it may run
# again where it failed.
_AVOID_SECONDS = 600
# It waits only this many seconds if the bot has since done well at this many jobs of its task.
_AVOID_SOUND_SECONDS, _SOUND_JOBS = 5, 5

_ON_PROBATION = (
    "SELECT FROM taskqueues.streaks WHERE bot_id = bot.id AND probation_since IS NOT NULL"
)
# The bot can run a job that avoids the node `avoids`, or only that node's `units`. It is not on
# probation, and it has enough units that are not avoided, on probation or quarantined.
_IS_ALTERNATIVE = f"""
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
            SELECT tasks FROM ({BOTS_OF_QUEUE}) AS bot WHERE avoids = '' OR ({_IS_ALTERNATIVE})
        ) AS worker
        WHERE tasks IS NOT NULL AND (task = '' OR task = ANY(tasks)) LIMIT 1)
""")
# The detours that avoid a bot which has shown that it works: neither it nor any of its units has a
# streak, and enough jobs of the task have succeeded on it since its last failure.
_NEEDLESS_DETOURS = text(f"""{BY_INDEX}
    WITH sound AS (
        SELECT node, max(failed_at) AS failed_at FROM taskqueues.streaks
        WHERE node = ANY(:avoided) GROUP BY node HAVING max(failures) = 0)
    SELECT name FROM unnest(
        CAST(:names AS text[]), CAST(:tasks AS text[]), CAST(:avoided AS text[])
    ) AS given (name, task, node) JOIN sound USING (node)
        JOIN {LATEST_SUCCESSES} AS success
            ON (success.worker, success.task) = (node, given.task) AND ended_at > failed_at
    GROUP BY name HAVING count(*) >= {_SOUND_JOBS}
""")


def with_detours(sql: Sql, settings: Settings, jobs: Sequence[Taken]) -> list[Taken]:
    """Return the jobs, with `detour` set on those that need one, and record that in their rows.

    A job whose last attempt failed prefers another bot, and then another unit of the same bot. A
    job that a worker gave back as unknown needs a worker that knows its task. Each job gets its
    first choice to which a live worker would listen, and otherwise goes to its queue's own list.
    """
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


class DetourMaintainer:
    def __init__(self, db: Sql, settings: Settings, broker: Broker) -> None:
        self._db = db
        self._settings = settings
        self._broker = broker

    def run_once(self) -> float:
        """Tell workers which detours have jobs, and return the seconds until the next round.

        A job is made pending again if no live worker would listen to its detour any more, or if it
        has waited too long for a different bot.
        """
        if not (lanes := in_use(self._db)):
            return _ANNOUNCE_SECONDS
        used = {Detour.named(lane.queue) for lane in lanes}
        unserved = [each.name for each in used - served_detours(self._db, self._settings, used)]
        avoiding = [each for each in used if each.avoids]
        recall_overdue(self._db, [each.name for each in avoiding], _AVOID_SECONDS)
        recall_overdue(self._db, _needless(self._db, avoiding), _AVOID_SOUND_SECONDS)
        with self._broker.link() as link:
            if unserved:
                lists.delete(link, unserved)
                recall(self._db, unserved)
            # Let each list expire once it has no jobs. Only obsolete messages can be left in it
            # then, and there may be no worker listening that would drop them.
            lists.keep_for(link, lanes, _LIST_SECONDS)
            announce_busy(link, {lane.queue for lane in lanes}.difference(unserved))
        return _ANNOUNCE_SECONDS


def _needless(sql: Sql, detours: Collection[Detour]) -> list[str]:
    if not detours:
        return []
    given = [(each.name, each.task, each.avoids) for each in detours]
    names, tasks, avoided = map(list, zip(*given, strict=True))
    return sql.values(str, _NEEDLESS_DETOURS, names=names, tasks=tasks, avoided=avoided)


def served_detours(sql: Sql, settings: Settings, detours: Collection[Detour]) -> set[Detour]:
    """Return those of the detours to which at least one live worker would listen."""
    if not detours:
        return set()
    queues, tasks, avoided, units = map(list, zip(*detours, strict=True))
    params = {"queues": queues, "tasks": tasks, "avoided": avoided, "units": units}
    return set(sql.rows(Detour, _SERVED_DETOURS, **params, bot_timeout=settings.bot_silent_seconds))
