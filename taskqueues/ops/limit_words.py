"""How the commands and the pages speak of a limit and its pause."""

import math

from taskqueues.db.sql import Sql
from taskqueues.model.display import duration
from taskqueues.model.text import show
from taskqueues.store.flow_control import limit_pauses
from taskqueues.store.flow_control.flows import Bucket


def named(name: str, key: str | None) -> str:
    return f"the key {show(key)} of the limit {name!r}" if key else f"the limit {name!r}"


def time_left(seconds: float) -> str:
    """Round up, so that a pause which still holds does not show as 0s."""
    return duration(math.ceil(seconds))


def paused_now(sql: Sql, name: str, key: str | None) -> str:
    """Report the pause that is in force, which can be longer than the one just asked for."""
    seconds = limit_pauses.seconds_left(sql).get(Bucket(name, key or ""), 0)
    return f"Paused {named(name, key)}, with {time_left(seconds)} left."


def rate_with_unit(rate: str | float | None) -> str | None:
    """A bare number is so many a second."""
    return None if rate is None else f"{rate}{'' if '/' in str(rate) else '/s'}"
