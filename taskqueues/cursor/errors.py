"""Why a cursor's period was not done."""

from taskqueues.errors import TaskQueuesError


class LockInUse(TaskQueuesError):
    """Another runner has the cursor. Try again later."""


class AlreadyCompleted(TaskQueuesError):
    """The next period has not begun."""


class CursorHeld(TaskQueuesError):
    """A runner died mid-period, and `on_crash="hold"` leaves the decision to an operator."""


class LockLost(TaskQueuesError):
    """The run outlasted its lock, or the cursor was moved. Nothing was committed."""
