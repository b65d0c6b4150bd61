"""The tests' project, for processes that form the same sets however busy the machine is."""

from taskqueues.relay.publishing import windows
from taskqueues.worker.pool.timings import TaskTimings
from tests.project import app

__all__ = ["app"]

windows.FEWEST_TICKETS = 100
TaskTimings.milliseconds = lambda *_: 0.01
