"""Reading who else serves a streak's queues, and how their jobs have gone."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.matching.crews import BOTS_OF_QUEUE
from taskqueues.matching.probation.streaks import TRAITS, UNIT_TRAIT, Streak
from taskqueues.model.resources import Amounts
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.transitions import RUNNING, is_in

# Of a large fleet, a sample is enough to tell whether the others fail too.
SAMPLE = 200
_SUCCESSES = 2000

_CREWS = text(f"""SET LOCAL jit = off;
    SELECT given.queue, coalesce(resources, '{{}}') AS wanted, bot.id,
        coalesce(bot.node, bot.id) AS node, coalesce(bot.devices, '{{}}') AS devices,
        ARRAY(
            SELECT device || '=' || unit FROM taskqueues.unit_quarantines WHERE bot_id = bot.id
        ) AS quarantined,
        (SELECT coalesce(json_agg(json_build_array(
            device, unit, failures, queues, date_part('epoch', taskqueues.now() - failed_at),
            date_part('epoch', taskqueues.now() - probation_since))), '[]')
        FROM taskqueues.streaks WHERE bot_id = bot.id) AS streaks
    FROM unnest(CAST(:queues AS text[])) AS given (queue),
        LATERAL (SELECT DISTINCT ON (id) * FROM ({BOTS_OF_QUEUE} LIMIT :limit) AS bot) AS bot
""")
_RUNS = text(f"""{BY_PROBES}
    SELECT worker AS node, devices, date_part('epoch', taskqueues.now() - started_at) AS began_ago,
        date_part('epoch', taskqueues.now() - ended_at) AS succeeded_ago,
        {TRAITS} @> CAST(:traits AS text[]) AS is_alike
    FROM (
        SELECT id, worker, devices, started_at, NULL AS ended_at FROM taskqueues.live_jobs
        WHERE {is_in(RUNNING)} AND queue = ANY(:queues) AND lease_expires_at > taskqueues.now()
        UNION ALL (
            SELECT id, worker, devices, started_at, ended_at FROM taskqueues.ended_jobs
            WHERE state = 'succeeded' AND queue = ANY(:queues) AND started_at IS NOT NULL
                AND ended_at > taskqueues.now() - :seconds * interval '1 second'
            ORDER BY ended_at DESC LIMIT {_SUCCESSES})) AS run
    JOIN taskqueues.payloads AS payload USING (id)
""")


class Record(NamedTuple):
    """A streak of some bot of the crew. After a success it has no failures, but keeps its time."""

    device: str
    unit: str
    failures: int
    queues: list[str]
    failed_ago: float
    probation_ago: float | None


class Member(NamedTuple):
    """A live bot that serves a queue."""

    queue: str
    # What each of the queue's jobs holds.
    wanted: Amounts
    id: str
    node: str
    devices: dict[str, list[str]]
    # The labels of its quarantined units.
    quarantined: list[str]
    streaks: list[Record]


class Run(NamedTuple):
    """An attempt that has succeeded, or is still going."""

    node: str
    devices: dict[str, list[str]] | None
    began_ago: float
    succeeded_ago: float | None
    # Its job has all that the streak's jobs have in common.
    is_alike: bool


def crews(
    sql: Sql, settings: Settings, queues: Collection[str], limit: int | None = None
) -> list[Member]:
    timeout = settings.bot_silent_seconds
    rows = sql.fetch(_CREWS, {"queues": list(queues), "limit": limit, "bot_timeout": timeout}).rows
    members = (Member(*row) for row in rows)
    return [each._replace(streaks=list(map(Record._make, each.streaks))) for each in members]


def runs(sql: Sql, streak: Streak, seconds: float) -> list[Run]:
    """Return what runs from the streak's queues, and what has succeeded in the last `seconds`."""
    traits = [trait for trait in streak.traits if not trait.startswith(UNIT_TRAIT)]
    return sql.rows(Run, _RUNS, queues=streak.queues, traits=traits, seconds=seconds)
