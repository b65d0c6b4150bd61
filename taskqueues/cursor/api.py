"""`app.cursors`."""

from collections.abc import Callable
from datetime import datetime

from sqlalchemy import text

from taskqueues.cursor.runner import CursorRun, run_period
from taskqueues.cursor.terms import CursorKey, Terms
from taskqueues.db.engine import Database
from taskqueues.errors import TaskQueuesError
from taskqueues.model.parsing.durations import Duration, check_moment

# What `set` and `resume` have in common. They lift a hold, and also clear an expired lock.
# Otherwise the next runner would take that lock for a new crash and hold the cursor again. An
# unexpired lock stays, because its runner may still be writing to other systems.
_DECIDED = """
    held = false,
    token = CASE WHEN old.locked_until > taskqueues.now() THEN old.token END,
    locked_until = CASE WHEN old.locked_until > taskqueues.now() THEN old.locked_until END
"""
_SET = text(f"""
    INSERT INTO taskqueues.cursors AS old (name, scope, watermark)
    VALUES (:name, :scope, :watermark)
    ON CONFLICT (name, scope) DO UPDATE
        SET watermark = :watermark, fence = old.fence + 1, attempts = 0, error = NULL, {_DECIDED}
""")
# The error that caused the hold is cleared, or the cursor would be listed as failing.
_RESUME = text(f"""
    WITH found AS (
        SELECT held OR (token IS NOT NULL AND locked_until <= taskqueues.now()) AS was_held
        FROM taskqueues.cursors WHERE name = :name AND scope = :scope FOR UPDATE)
    UPDATE taskqueues.cursors AS old SET error = CASE WHEN NOT was_held THEN error END, {_DECIDED}
    FROM found WHERE name = :name AND scope = :scope RETURNING was_held
""")


class Cursors:
    def __init__(self, db: Database) -> None:
        self._db = db

    def lock_run_and_roll_forward(
        self,
        name: str,
        fn: Callable[[CursorRun], object],
        *,
        interval: Duration,
        timeout: Duration,
        scope: str = "",
        start: datetime | None = None,
        lease: Duration | None = None,
        on_crash: str = "retry",
    ) -> datetime:
        """Call `fn` for the next due period, advance the cursor, and return that period's start.

        Raises `LockInUse`, `AlreadyCompleted`, `CursorHeld`, `LockLost`, or whatever `fn` raises.
        """
        terms = Terms.checked(interval, timeout, lease, start, on_crash)
        return run_period(self._db, CursorKey.checked(name, scope), terms, fn)

    def set(self, name: str, watermark: datetime, *, scope: str = "") -> None:
        """Make `watermark` the next period to run. A run in progress can no longer commit."""
        key = CursorKey.checked(name, scope)
        self._db.execute(_SET, **vars(key), watermark=check_moment(watermark, "the watermark"))

    def resume(self, name: str, *, scope: str = "") -> bool:
        """Let a held cursor repeat the period in which its runner died.

        Return False if it was not held.
        """
        key = CursorKey.checked(name, scope)
        for was_held in self._db.values(bool, _RESUME, **vars(key)):
            return was_held
        raise TaskQueuesError(f"there is no {key}; see `taskqueues cursor list`")
