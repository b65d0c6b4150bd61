"""Reading what the probation rules need: which bots serve a queue, and how their jobs have gone.

The package's docstring defines streaks and peers.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.matching.crews import BOTS_OF_QUEUE
from taskqueues.matching.probation.streaks import UNIT_TRAIT, Streak
from taskqueues.model.resources import Amounts
from taskqueues.settings import Settings
from taskqueues.store.queries.evidence import GoodAttempt, good_runs

# At most this many of a queue's bots are compared. That is enough to tell whether others fail too.
_SAMPLE = 200

_CREWS = text(f"""SET LOCAL jit = off;
    SELECT given.queue, coalesce(resources, '{{}}') AS wanted, bot.id,
        coalesce(bot.node, bot.id) AS node, coalesce(bot.devices, '{{}}') AS devices,
        ARRAY(
            SELECT device || '=' || unit FROM taskqueues.quarantines
            WHERE bot_id = bot.id AND unit <> ''
        ) AS quarantined,
        (SELECT coalesce(json_agg(json_build_array(
            device, unit, failures, queues, date_part('epoch', taskqueues.now() - failed_at),
            date_part('epoch', taskqueues.now() - full_at),
            date_part('epoch', taskqueues.now() - probation_since),
            ARRAY(
                SELECT job FROM unnest(jobs, starts) AS failure (job, start)
                WHERE jobs && CAST(:jobs AS text[]) AND job = ANY(CAST(:jobs AS text[]))
                    AND start <> ALL(CAST(:starts AS timestamptz[]))))), '[]')
        FROM taskqueues.streaks WHERE bot_id = bot.id) AS streaks
    FROM unnest(CAST(:queues AS text[])) AS given (queue),
        LATERAL (SELECT DISTINCT ON (id) * FROM ({BOTS_OF_QUEUE} LIMIT :limit) AS bot) AS bot
""")


class PeerStreak(NamedTuple):
    """The streak of a peer, or of one of its units. Times are in seconds before now.

    A success resets `failures` to 0, but `failed_ago` still says when the last failure was.
    """

    device: str
    unit: str
    failures: int
    queues: list[str]
    failed_ago: float
    # When its failures in a row last reached `probation_after`.
    full_ago: float
    probation_ago: float | None
    # Those jobs of the streak under review that have failed here too, in another attempt.
    shared_jobs: list[str]


class Peer(NamedTuple):
    """A live bot that serves a queue."""

    queue: str
    # The resources that each of the queue's jobs needs.
    wanted: Amounts
    id: str
    node: str
    devices: dict[str, list[str]]
    # The labels of its quarantined units.
    quarantined: list[str]
    streaks: list[PeerStreak]


def crews(sql: Sql, settings: Settings, queues: Collection[str]) -> list[Peer]:
    """Return the live bots that serve each of the queues."""
    return _read_crews(sql, settings, queues=list(queues), limit=None, jobs=[], starts=[])


def sample(sql: Sql, settings: Settings, streak: Streak) -> list[Peer]:
    """Return some of the live bots of each of the streak's queues, to compare it with."""
    return _read_crews(
        sql, settings, queues=streak.queues, limit=_SAMPLE, jobs=streak.jobs, starts=streak.starts
    )


def _read_crews(sql: Sql, settings: Settings, **params: object) -> list[Peer]:
    rows = sql.fetch(_CREWS, {**params, "bot_timeout": settings.bot_silent_seconds}).rows
    members = (Peer(*row) for row in rows)
    return [each._replace(streaks=list(map(PeerStreak._make, each.streaks))) for each in members]


def runs(sql: Sql, streak: Streak, seconds: float) -> list[GoodAttempt]:
    """Return the attempts in the streak's queues that are running or succeeded within `seconds`.

    An attempt `is_alike` if its job has the task and the tags that all of the streak's jobs share.
    """
    traits = [trait for trait in streak.traits if not trait.startswith(UNIT_TRAIT)]
    return good_runs(sql, streak.queues, traits, seconds)
