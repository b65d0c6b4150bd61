"""The relay's part in workflows: it stops those that are overdue, and wakes suspended jobs."""

from functools import partial

from taskqueues.broker.broadcasts import ask_to_check_leases
from taskqueues.broker.connection import Hints
from taskqueues.db.engine import Database
from taskqueues.settings import Settings
from taskqueues.store.functions import wakeups
from taskqueues.store.queries import runs
from taskqueues.store.workflows import deadlines

_NEVER = 10**9


def wake_or_stop_some(db: Database, settings: Settings) -> bool:
    """Do one batch of each. Return False if there was nothing to do."""
    has_stopped = db.transact(partial(deadlines.stop_some, settings=settings))
    return db.transact(wakeups.deliver_some) or has_stopped


def tell_of_stopped_jobs(db: Database, hints: Hints) -> float:
    """Tell workers of the jobs that have ended while their tasks run, so they notice at once."""
    ask_to_check_leases(hints, runs.stopping_ids(db))
    return _NEVER
