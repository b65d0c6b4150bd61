"""Starting and ending probations, and telling a bot which of its parts may not take jobs.

That answer is the bot's *standing*. The package's docstring defines the other terms.
"""

import logging
from collections import defaultdict
from collections.abc import Collection

from taskqueues.db.engine import Database
from taskqueues.db.sql import Sql, Transaction
from taskqueues.matching import quarantines
from taskqueues.matching.bots import queues_of
from taskqueues.matching.probation import evidence, rules, streaks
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
    look_back = min(max(*streak.starts_ago, rules.RECENT_SECONDS), _LONGEST_LOOK_BACK)
    runs = evidence.runs(db, streak, look_back)
    crew = evidence.sample(db, settings, streak)
    finding = rules.judge(streak, crew, runs, settings.probation_after)
    held = Restriction() if finding.is_to_blame else rules.restriction_of_suspect(streak, finding)
    if held is None:
        return None

    def restrict_if_spare(transaction: Transaction) -> Restriction | None:
        # Without the lock, two bots could each find that their queue can spare one more, and both
        # go on probation.
        streaks.lock_fleet(transaction)
        needed = _queues_that_need(transaction, settings, bot_id, streak)
        if needed.issuperset(streak.queues):
            return None
        wait = rules.TRIAL_WAITS[0]
        if finding.is_to_blame and streaks.begin_probation(transaction, bot_id, streak.part, wait):
            name = _name(bot_id, streak.part)
            logger.warning("%s is on probation: %d jobs in a row failed", name, streak.failures)
        return held._replace(except_for=needed)

    return db.transact(restrict_if_spare)


def _review_probation(
    db: Database, settings: Settings, bot_id: str, streak: Streak
) -> Restriction | None:
    """Return the restriction of a part on probation, or end the probation and return None.

    It ends if all of the streak's queues need the part, or if the rules clear it.
    """
    name = _name(bot_id, streak.part)
    needed = _queues_that_need(db, settings, bot_id, streak)
    if needed.issuperset(streak.queues):
        streaks.lift_probation(db, bot_id, streak.part)
        logger.warning("%s is off probation: too few others are left", name)
        return None
    runs = evidence.runs(db, streak, rules.RECENT_SECONDS)
    crew = evidence.sample(db, settings, streak)
    finding = rules.judge(streak, crew, runs, settings.probation_after)
    if finding.is_cleared:
        streaks.lift_probation(db, bot_id, streak.part)
        logger.warning("%s is off probation: it does no worse than the others", name)
        return None
    wait = streak.seconds_to_trial
    if streak.trial_has_failed:
        trials, wait = rules.after_failed_trial(streak, finding)
        streaks.plan_trial(db, bot_id, streak.part, trials, wait)
    return Restriction(wait <= 0 and not _is_on_trial(streak, runs), needed, is_brief=0 < wait < 1)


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
