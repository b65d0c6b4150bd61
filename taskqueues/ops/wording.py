"""Phrases about bots and limits, so that the command and the dashboard use the same words."""

import math

from taskqueues.db.sql import Sql
from taskqueues.matching.report import ListedBot
from taskqueues.model.display import counted, duration
from taskqueues.model.text import show
from taskqueues.store.flow_control import limit_pauses
from taskqueues.store.flow_control.flows import Bucket

# Why a bulk retry leaves some of the matching jobs alone.
NOT_RETRIED = (
    "had moved on, were handled by their callers, had sent their deferred jobs, "
    "or were superseded by a later job with their key"
)


def bot_conditions(bot: ListedBot) -> list[str]:
    found = bot_states("probation" if bot["on_probation"] else bot["state"], bot["silent_seconds"])
    if bot["units_on_probation"] and not bot["on_probation"]:
        found.append(f"probation of {counted(len(bot['units_on_probation']), 'unit')}")
    if bot["draining"] and bot["state"] != "draining":
        found.append("draining")
    return found if bot["seen_at"] else [*found, "stopped"]


def bot_states(state: str, silent_seconds: float | None) -> list[str]:
    if not silent_seconds or state == "dead":
        return [state]
    silent = f"silent for {duration(silent_seconds)}"
    return [silent] if state == "live" else [state, silent]


def bot_or_unit(bot_id: str, device: str | None) -> str:
    return f"{show(device)} of {show(bot_id)}" if device else show(bot_id)


def limit_or_key(name: str, key: str | None) -> str:
    return f"the key {show(key)} of the limit {name!r}" if key else f"the limit {name!r}"


def time_left(seconds: float) -> str:
    """Format a pause's time left, rounding up so that an active pause never shows as 0s."""
    return duration(math.ceil(seconds))


def paused_now(sql: Sql, name: str, key: str | None) -> str:
    """Describe the pause that is now in force, which may be longer than the one just requested."""
    seconds = limit_pauses.seconds_left(sql).get(Bucket(name, key or ""), 0)
    return f"Paused {limit_or_key(name, key)}, with {time_left(seconds)} left."


def rate_with_unit(rate: str | float | None) -> str | None:
    """Add "/s" to a rate that is a bare number."""
    return None if rate is None else f"{rate}{'' if '/' in str(rate) else '/s'}"


def why_resent(queue: str, resends: int) -> str | None:
    """Name the likely cause if a job's tickets keep vanishing. One may simply have been lost."""
    if resends < 2:
        return None
    return (
        f"Messages keep leaving the queue {queue!r}, but no worker claims their jobs. Most likely "
        "a plain Celery worker consumes it. That cannot run a job, so start it with a "
        "taskqueues.App. Or a worker uses another database, or cannot reach this one."
    )
