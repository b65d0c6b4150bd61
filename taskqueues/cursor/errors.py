"""The errors that say why a cursor did not run a period."""

from taskqueues.errors import TaskQueuesError


class LockInUse(TaskQueuesError):
    """Another runner has the cursor. Try again later."""


class AlreadyCompleted(TaskQueuesError):
    """The cursor is up to date: its next period has not begun yet."""


class CursorHeld(TaskQueuesError):
    """A runner died mid-period, and `on_crash="hold"` leaves the decision to an operator."""


class LockLost(TaskQueuesError):
    """The run outlasted its lock, or the cursor was moved. Nothing was committed."""
