"""Listing, for operators, the bots and units on probation and the quarantined units.

A *unit* is one of a bot's devices, such as one phone. Probation is automatic (`probation/`), and a
quarantine is set by an operator (`quarantines.py`).
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.matching.criteria import IS_CAPACITY
from taskqueues.model.display import counted, duration
from taskqueues.settings import Settings

_DEVICE = "nullif(device || '=' || unit, '=') AS device"
_IS_WANTED = "(CAST(:ids AS text[]) IS NULL OR bot_id = ANY(:ids))"
# An SQL condition on the aliases `streak` and `bot`. A probation is not listed once an operator has
# dealt with it, by quarantining or stopping the bot.
IS_LISTED_PROBATION = f"""
    streak.bot_id = bot.id AND probation_since IS NOT NULL AND {IS_CAPACITY} AND NOT EXISTS (
        SELECT FROM taskqueues.quarantines
        WHERE (bot_id, device, unit) = (streak.bot_id, streak.device, streak.unit))
"""
_FIND = text(f"""
    SELECT bot_id AS bot, {_DEVICE}, 'probation' AS state, probation_since AS since,
        coalesce(cause, '') AS reason, failures,
        greatest(date_part('epoch', trial_at - taskqueues.now()), 0) AS next_trial_seconds,
        jobs[1] AS job_id
    FROM taskqueues.streaks AS streak, taskqueues.bots AS bot
    WHERE {_IS_WANTED} AND {IS_LISTED_PROBATION}
    UNION ALL
    SELECT bot_id, {_DEVICE}, 'quarantined', since, reason, NULL, NULL, NULL
    FROM taskqueues.quarantines WHERE unit <> '' AND {_IS_WANTED}
    ORDER BY state, bot, device NULLS FIRST
""")


class OutOfServiceRow(NamedTuple):
    bot: str
    # Such as "phone=3A1B". None stands for the whole bot.
    device: str | None
    # "probation" or "quarantined".
    state: str
    since: datetime
    # For a probation, the latest error's message. For a quarantine, the operator's reason.
    reason: str
    failures: int | None
    next_trial_seconds: float | None
    # For a probation, the job that failed last.
    job_id: str | None

    @property
    def is_on_probation(self) -> bool:
        return self.state == "probation"

    @property
    def why(self) -> str:
        if not self.is_on_probation:
            return self.reason
        wait = self.next_trial_seconds
        return (
            f"{counted(self.failures or 0, 'job')} in a row failed there while others did not, "
            f"the last with {self.reason!r}; its next trial is "
            + (f"in {duration(wait)}" if wait else "due")
        )

    def __str__(self) -> str:
        who = f"The unit {self.device} of the bot" if self.device else "The bot"
        state = "on probation" if self.is_on_probation else self.state
        job = f" The last was the job {self.job_id!r}." if self.job_id else ""
        return f"{who} {self.bot!r} is {state}{': ' if self.why else ''}{self.why}.{job}"


def out_of_service(
    sql: Sql, settings: Settings, bot_ids: Collection[str] | None = None
) -> list[OutOfServiceRow]:
    ids = None if bot_ids is None else list(bot_ids)
    return sql.rows(OutOfServiceRow, _FIND, ids=ids, bot_timeout=settings.bot_timeout_seconds)
