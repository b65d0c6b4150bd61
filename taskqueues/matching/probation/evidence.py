"""Reading who else serves a streak's queues, and how their jobs have gone."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.matching.crews import BOTS_OF_QUEUE
from taskqueues.matching.probation.streaks import UNIT_TRAIT, Streak
from taskqueues.model.resources import Amounts
from taskqueues.settings import Settings
from taskqueues.store.queries.evidence import GoodAttempt, good_runs

# Of a large fleet, a sample is enough to tell whether the others fail too.
SAMPLE = 200

_CREWS = text(f"""SET LOCAL jit = off;
    SELECT given.queue, coalesce(resources, '{{}}') AS wanted, bot.id,
        coalesce(bot.node, bot.id) AS node, coalesce(bot.devices, '{{}}') AS devices,
        ARRAY(
            SELECT device || '=' || unit FROM taskqueues.quarantines
            WHERE bot_id = bot.id AND unit <> ''
        ) AS quarantined,
        (SELECT coalesce(json_agg(json_build_array(
            device, unit, failures, queues, date_part('epoch', taskqueues.now() - failed_at),
            date_part('epoch', taskqueues.now() - probation_since))), '[]')
        FROM taskqueues.streaks WHERE bot_id = bot.id) AS streaks
    FROM unnest(CAST(:queues AS text[])) AS given (queue),
        LATERAL (SELECT DISTINCT ON (id) * FROM ({BOTS_OF_QUEUE} LIMIT :limit) AS bot) AS bot
""")


class PeerStreak(NamedTuple):
    """A streak of some bot of the crew. After a success it has no failures, but keeps its time."""

    device: str
    unit: str
    failures: int
    queues: list[str]
    failed_ago: float
    probation_ago: float | None


class Peer(NamedTuple):
    """A live bot that serves a queue."""

    queue: str
    # What each of the queue's jobs holds.
    wanted: Amounts
    id: str
    node: str
    devices: dict[str, list[str]]
    # The labels of its quarantined units.
    quarantined: list[str]
    streaks: list[PeerStreak]


def crews(
    sql: Sql, settings: Settings, queues: Collection[str], limit: int | None = None
) -> list[Peer]:
    timeout = settings.bot_silent_seconds
    rows = sql.fetch(_CREWS, {"queues": list(queues), "limit": limit, "bot_timeout": timeout}).rows
    members = (Peer(*row) for row in rows)
    return [each._replace(streaks=list(map(PeerStreak._make, each.streaks))) for each in members]


def runs(sql: Sql, streak: Streak, seconds: float) -> list[GoodAttempt]:
    """Return what runs from the streak's queues, and what has succeeded in the last `seconds`."""
    traits = [trait for trait in streak.traits if not trait.startswith(UNIT_TRAIT)]
    return good_runs(sql, streak.queues, traits, seconds)
