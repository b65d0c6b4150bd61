"""The locking rolling cursor: periodic work, done for every period, in order, one at a time."""

from taskqueues.cursor.errors import AlreadyCompleted, CursorHeld, LockInUse, LockLost
from taskqueues.cursor.runner import CursorRun

__all__ = ["AlreadyCompleted", "CursorHeld", "CursorRun", "LockInUse", "LockLost"]
