"""Starting and ending probations, and telling a bot which of its parts may not take jobs.

That answer is the bot's *standing*. The package's docstring defines the other terms.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence

from taskqueues.db.engine import Database
from taskqueues.db.sql import Sql, Transaction
from taskqueues.matching import quarantines
from taskqueues.matching.bots import queues_of
from taskqueues.matching.probation import evidence, rules, streaks
from taskqueues.matching.probation.rules import Finding
from taskqueues.matching.probation.streaks import Streak
from taskqueues.model.service import WHOLE_BOT, BotPart, OutOfService, Restriction, units_in
from taskqueues.settings import Settings
from taskqueues.store.dispatch.queues import with_messages
from taskqueues.store.queries.evidence import GoodAttempt

logger = logging.getLogger(__name__)

# Successes older than this many seconds are not read.
_LONGEST_LOOK_BACK = 600


def out_of_service_parts(db: Database, settings: Settings, bot_id: str) -> OutOfService:
    """Start or end the probations of a bot and its units, and return the parts out of service.

    Those are its quarantined units, its parts on probation, and any that is about to be judged.
    """
    restrictions = dict.fromkeys(quarantines.units_of(db, bot_id), Restriction())
    if not settings.probation_after:
        streaks.forget(db, bot_id)
        return restrictions
    for streak in streaks.at_threshold(db, settings, bot_id):
        decide = _consider_probation if streak.probation_ago is None else _review_probation
        if streak.part not in restrictions and (
            restriction := decide(db, settings, bot_id, streak)
        ):
            restrictions[streak.part] = restriction
    return restrictions


def _consider_probation(
    db: Database, settings: Settings, bot_id: str, streak: Streak
) -> Restriction | None:
    """Put a part on probation if the rules say so. Return its restriction, if it gets one."""
    runs = evidence.runs(db, streak, min(streak.began_ago, _LONGEST_LOOK_BACK))
    finding = _judge(db, settings, streak, runs)
    if finding not in (Finding.OUTLIER, Finding.TOO_EARLY):
        return None

    def restrict_if_spare(transaction: Transaction) -> Restriction | None:
        # Without the lock, two bots could each find that their queue can spare one more, and both
        # go on probation.
        streaks.lock_fleet(transaction)
        needed = _queues_that_need(transaction, settings, bot_id, streak)
        if needed.issuperset(streak.queues):
            return None
        if finding is Finding.OUTLIER and streaks.begin_probation(transaction, bot_id, streak.part):
            name = _name(bot_id, streak.part)
            logger.warning("%s is on probation: %d jobs in a row failed", name, streak.failures)
        return Restriction(except_for=needed, is_brief=finding is Finding.TOO_EARLY)

    return db.transact(restrict_if_spare)


def _review_probation(
    db: Database, settings: Settings, bot_id: str, streak: Streak
) -> Restriction | None:
    """Return the restriction of a part on probation, or end the probation and return None.

    It ends if all of the streak's queues need the part, or if most of its peers now fail too.
    """
    runs = evidence.runs(db, streak, rules.RECENT_SECONDS)
    needed = _queues_that_need(db, settings, bot_id, streak)
    if needed.issuperset(streak.queues) or _judge(db, settings, streak, runs) is Finding.ALL_ALIKE:
        streaks.lift_probation(db, bot_id, streak.part)
        name = _name(bot_id, streak.part)
        logger.warning("%s is off probation: too few others are left that do better", name)
        return None
    return Restriction(streak.trial_is_due and not _is_on_trial(streak, runs), needed)


def _judge(sql: Sql, settings: Settings, streak: Streak, runs: Sequence[GoodAttempt]) -> Finding:
    sample = evidence.crews(sql, settings, streak.queues, evidence.SAMPLE)
    return rules.judge(streak, sample, runs, settings.probation_after)


def _queues_that_need(sql: Sql, settings: Settings, bot_id: str, streak: Streak) -> frozenset[str]:
    """Return the queues that cannot spare the part, among the streak's and the bot's busy ones."""
    busy = with_messages(sql, queues_of(sql, bot_id).names)
    queues = {*(each.queue for each in busy), *streak.queues}
    crews = defaultdict(list)
    for member in evidence.crews(sql, settings, queues):
        crews[member.queue].append(member)
    return frozenset(q for q in queues if not rules.can_spare(crews[q], bot_id, streak.part))


def _name(bot_id: str, part: BotPart) -> str:
    return f"Unit {part.label} of bot {bot_id!r}" if part.device else f"Bot {bot_id!r}"


def _is_on_trial(streak: Streak, runs: Collection[GoodAttempt]) -> bool:
    """Say whether the part is running a job that began during its probation."""
    return any(
        run.node == streak.node
        and run.succeeded_ago is None
        and run.began_ago < (streak.probation_ago or 0)
        and streak.part in (WHOLE_BOT, *units_in(run.devices))
        for run in runs
    )
