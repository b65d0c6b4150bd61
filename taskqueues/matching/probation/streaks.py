"""Storing *streaks*: the jobs that have failed on a bot, or on a unit, since its last success.

A success does not write to its streak. Instead, each statement that reads or extends a streak first
looks in `ended_jobs` for a success since the last failure, and resets the streak if there is one.
The other sound endings, such as a wait or a poll, leave no row there, so they reset it themselves.
"""

import re
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.matching.identity import QUEUE_PREFIX
from taskqueues.model.attempts import Delivery, Ending, Outcome
from taskqueues.model.service import WHOLE_BOT, BotPart, units_in
from taskqueues.model.text import cut_to, exception_line
from taskqueues.settings import Settings
from taskqueues.store.queries.evidence import SETTLED_ATTEMPT, SUCCESSES

# A row keeps this many times `probation_after` of its part's latest failures.
_KEPT_FAILURES_FACTOR = 10
_KEPT_QUEUES = 20
_LONGEST_ERROR = 300
# Celery words the error of a retry as "Retry in 5s: OSError('no disk')".
_RETRIED = re.compile(r"""^celery\.exceptions\.Retry: .*?: (\w+)\(['"]?(.*?)['"]?\)$""")

# A streak's *traits* are what all of its failed jobs have in common: a task, tags, or units. A
# unit's trait has this prefix.
UNIT_TRAIT = "unit:"

# This keeps two transactions from locking a bot's rows in different orders.
_LOCK_BOT = "SELECT pg_advisory_xact_lock(hashtextextended('taskqueues streaks ' || :bot, 0));"
_RESET = "failures = 0, probation_since = NULL, trial_at = NULL, trials = 0"
_GIVEN_PARTS = "unnest(CAST(:devices AS text[]), CAST(:units AS text[])) AS part (device, unit)"

# Resets the bot's streaks that a success has ended, and those not on probation that have had no
# failure for a day. Only the successes since `checked_at` are read, and those of a few seconds
# before it, which may have committed late.
_RESET_AFTER_SUCCESS = f"""{BY_PROBES} SET LOCAL synchronous_commit = off; {_LOCK_BOT}
    UPDATE taskqueues.streaks AS streak SET {_RESET}
    WHERE bot_id = :bot AND failures > 0 AND (
        (probation_since IS NULL AND failed_at < taskqueues.now() - interval '1 day') OR (
            SELECT true FROM {SUCCESSES} AS success
            WHERE worker = streak.node AND queue ^@ '{QUEUE_PREFIX}'
                AND ended_at > greatest(failed_at, checked_at - interval '5 seconds',
                    taskqueues.now() - interval '1 hour')
                AND (device = '' OR devices -> device ? unit) LIMIT 1));
    UPDATE taskqueues.streaks SET checked_at = taskqueues.now()
    WHERE bot_id = :bot AND failures > 0;
"""
_END = text(f"""SET LOCAL synchronous_commit = off; {_LOCK_BOT}
    UPDATE taskqueues.streaks SET {_RESET}
    WHERE bot_id = :bot AND failures > 0 AND (device, unit) IN (SELECT * FROM {_GIVEN_PARTS})
""")
_IS_UNBROKEN = "streak.failures > 0"
_HAS_JOB = f"{_IS_UNBROKEN} AND streak.jobs[1 : cardinality(streak.seconds)] @> excluded.jobs"
# The new length of the streak. A job that is already in it is not counted again.
_FAILURES = f"streak.failures + CAST(NOT ({_HAS_JOB}) AS int)"


def _latest(column: str, count: object) -> str:
    """Return SQL for an array column with the new failure's value in front, cut to `count`."""
    return f"(excluded.{column} || CASE WHEN {_IS_UNBROKEN} THEN streak.{column} END)[1 : {count}]"


_ADD = text(f"""{_RESET_AFTER_SUCCESS}
    INSERT INTO taskqueues.streaks AS streak (
        bot_id, device, unit, node, failures, jobs, starts, seconds, queues, traits, cause,
        failed_at, checked_at, full_at)
    SELECT :bot, device, unit, :node, 1, ARRAY[attempt.id], ARRAY[started_at],
        ARRAY[date_part('epoch', ended_at - started_at)], ARRAY[:queue],
        attempt.traits || CAST(:unit_traits AS text[]), :cause, ended_at, taskqueues.now(),
        CASE WHEN :after = 1 THEN ended_at ELSE 'epoch' END
    FROM {_GIVEN_PARTS}, {SETTLED_ATTEMPT} AS attempt
    ON CONFLICT (bot_id, device, unit) DO UPDATE
    SET node = excluded.node, failures = {_FAILURES}, cause = excluded.cause,
        jobs = (excluded.jobs || streak.jobs)[1 : :kept],
        starts = (excluded.starts || streak.starts)[1 : :kept],
        seconds = {_latest("seconds", ":kept")},
        queues = CASE WHEN {_IS_UNBROKEN} AND streak.queues @> excluded.queues THEN streak.queues
            ELSE {_latest("queues", _KEPT_QUEUES)} END,
        traits = CASE WHEN {_IS_UNBROKEN}
            THEN ARRAY(SELECT unnest(streak.traits) INTERSECT SELECT unnest(excluded.traits))
            ELSE excluded.traits END,
        failed_at = greatest(streak.failed_at, excluded.failed_at),
        checked_at = excluded.checked_at,
        full_at = CASE WHEN streak.failures < :after AND {_FAILURES} = :after
            THEN excluded.failed_at ELSE streak.full_at END
""")
_READ = text(f"""{_RESET_AFTER_SUCCESS}
    SELECT device, unit, node, failures, queues, traits,
        jobs[1 : cardinality(seconds)] AS jobs, starts[1 : cardinality(seconds)] AS starts, seconds,
        taskqueues.now() AS read_at,
        date_part('epoch', taskqueues.now() - failed_at) AS failed_ago,
        date_part('epoch', taskqueues.now() - full_at) AS full_ago,
        date_part('epoch', taskqueues.now() - probation_since) AS probation_ago, trials, trial_at
    FROM taskqueues.streaks
    WHERE bot_id = :bot AND (failures >= :after OR probation_since IS NOT NULL)
    ORDER BY device DESC, unit
""")
_ONE = "(bot_id, device, unit) = (:bot, :device, :unit)"
_BEGIN = text(f"""
    UPDATE taskqueues.streaks
    SET probation_since = taskqueues.now(),
        trial_at = taskqueues.now() + :seconds * interval '1 second'
    WHERE {_ONE} AND failures > 0 AND probation_since IS NULL RETURNING 1
""")
_PLAN_TRIAL = text(f"""
    UPDATE taskqueues.streaks
    SET trials = :trials, trial_at = taskqueues.now() + :seconds * interval '1 second'
    WHERE {_ONE} AND probation_since IS NOT NULL
""")
_LOCK_FLEET = text("SELECT pg_advisory_xact_lock(hashtextextended('taskqueues probation', 0))")
_LIFT = text(f"""
    UPDATE taskqueues.streaks SET probation_since = NULL, trial_at = NULL, trials = 0 WHERE {_ONE}
""")
_FORGET = text(f"""{_LOCK_BOT}
    DELETE FROM taskqueues.streaks
    WHERE bot_id = :bot AND (:device = '' OR (device, unit) = (:device, :unit))
    RETURNING probation_since IS NOT NULL
""")
_FORGET_OLD = text("""
    DELETE FROM taskqueues.streaks WHERE (bot_id, device, unit) IN (
        SELECT bot_id, device, unit FROM taskqueues.streaks
        WHERE checked_at < taskqueues.now() - interval '7 days' FOR UPDATE SKIP LOCKED)
""")


class Streak(NamedTuple):
    """The streak of one bot or unit. The fields that end in `_ago` are in seconds before now."""

    device: str
    unit: str
    node: str
    # A job that fails again and again counts once.
    failures: int
    queues: list[str]
    # What all of its jobs have in common. See `UNIT_TRAIT`.
    traits: list[str]
    # The job, the start and the duration of each of its latest failures, newest first.
    jobs: list[str]
    starts: list[datetime]
    seconds: list[float]
    read_at: datetime
    failed_ago: float
    # When `failures` reached `probation_after`.
    full_ago: float
    probation_ago: float | None = None
    # How many failed trials have counted against the part, and when the next one is due.
    trials: int = 0
    trial_at: datetime | None = None

    @property
    def part(self) -> BotPart:
        return BotPart(self.device, self.unit)

    @property
    def starts_ago(self) -> list[float]:
        return [(self.read_at - start).total_seconds() for start in self.starts]

    @property
    def seconds_to_trial(self) -> float:
        return ((self.trial_at or self.read_at) - self.read_at).total_seconds()

    @property
    def trial_has_failed(self) -> bool:
        return self.trial_at is not None and max(self.starts) >= self.trial_at


def note(sql: Sql, settings: Settings, delivery: Delivery, settled: Sequence[Ending]) -> None:
    """End the streaks of the delivery's bot and units, or extend them if its jobs only failed."""
    has_succeeded = any(ending.outcome == Outcome.SUCCEEDED for ending in settled)
    if has_succeeded or not (delivery.bot and settings.probation_after):
        return
    units = units_in(delivery.devices)
    devices, names = map(list, zip(WHOLE_BOT, *units, strict=True))
    if any(ending.is_sound for ending in settled):
        sql.execute(_END, bot=delivery.bot, devices=devices, units=names)
        return
    if not (failure := next((ending for ending in settled if ending.is_failure), None)):
        return
    error = sql.storable(failure.error)
    sql.execute(
        _ADD,
        bot=delivery.bot,
        node=delivery.worker,
        queue=delivery.matched_queue,
        token=delivery.token,
        id=failure.id,
        cause=cut_to(_LONGEST_ERROR, _RETRIED.sub(r"\1: \2", exception_line(error))),
        devices=devices,
        units=names,
        unit_traits=[UNIT_TRAIT + unit.label for unit in units],
        after=settings.probation_after,
        kept=_KEPT_FAILURES_FACTOR * settings.probation_after,
    )


def at_threshold(sql: Sql, settings: Settings, bot_id: str) -> Collection[Streak]:
    """Return the bot's streaks that have reached `probation_after`, or are on probation.

    Those of its units come first.
    """
    return sql.rows(Streak, _READ, bot=bot_id, after=settings.probation_after)


def lock_fleet(transaction: Transaction) -> None:
    """Take the global lock under which a probation is started."""
    transaction.execute(_LOCK_FLEET)


def begin_probation(sql: Sql, bot_id: str, part: BotPart, seconds_to_trial: float) -> bool:
    return bool(sql.execute(_BEGIN, bot=bot_id, **part._asdict(), seconds=seconds_to_trial))


def plan_trial(sql: Sql, bot_id: str, part: BotPart, trials: int, seconds: float) -> None:
    sql.execute(_PLAN_TRIAL, bot=bot_id, **part._asdict(), trials=trials, seconds=seconds)


def lift_probation(sql: Sql, bot_id: str, part: BotPart) -> None:
    sql.execute(_LIFT, bot=bot_id, **part._asdict())


def forget(sql: Sql, bot_id: str, part: BotPart = WHOLE_BOT) -> bool:
    """Forget a unit's streak, or all of a bot's. Return whether that ended a probation."""
    return any(sql.values(bool, _FORGET, bot=bot_id, **part._asdict()))


def forget_old(sql: Sql) -> None:
    sql.execute(_FORGET_OLD)
