"""Rolling cursors: periodic work that runs for every period, in order, one period at a time.

A cursor is one row. It holds a lock and a "watermark", which is the start of the next period to
run. A runner takes the lock, calls the user's function, and advances the watermark in the same
transaction as the function's writes.

Start with `runner.py`, which does that, and then `lock.py`. `rolling.py` is the
`@app.rolling_cursor` decorator, and `api.py` is `app.cursors`.
"""

from taskqueues.cursor.errors import AlreadyCompleted, CursorHeld, LockInUse, LockLost
from taskqueues.cursor.runner import CursorRun

__all__ = ["AlreadyCompleted", "CursorHeld", "CursorRun", "LockInUse", "LockLost"]
