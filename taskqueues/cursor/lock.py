"""A cursor's lock, which expires unless it is renewed.

Each acquisition gets a random token and increments the cursor's `fence`. An operator's `set` also
increments `fence`. A runner can only advance the cursor while both still match, so a runner that
has lost its lock or been overruled commits nothing.
"""

import os
import socket
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.cursor.errors import AlreadyCompleted, CursorHeld, LockInUse
from taskqueues.cursor.terms import CursorKey, Terms
from taskqueues.db.engine import Database
from taskqueues.db.errors import sqlstate
from taskqueues.db.marks import Mark, disconnecting
from taskqueues.db.sql import Transaction
from taskqueues.errors import DatabaseUnavailable, TaskQueuesError

_LOCK_NOT_AVAILABLE = "55P03"
_ERROR_LENGTH = 2000

_ROW = "name = :name AND scope = :scope"
# The row lock is normally held only for a moment. If a runner froze while holding it, give up after
# a second and report `LockInUse`.
_NOW = text("SET LOCAL lock_timeout = '1s'; SELECT taskqueues.now()")
_CREATE = text("""
    INSERT INTO taskqueues.cursors (name, scope, watermark) VALUES (:name, :scope, :watermark)
    ON CONFLICT DO NOTHING
""")
_READ = text(f"""
    SELECT watermark, CAST(token AS text), holder, locked_until, held, attempts,
        taskqueues.now() AS now
    FROM taskqueues.cursors WHERE {_ROW} FOR UPDATE
""")
_TAKE = text(f"""
    UPDATE taskqueues.cursors
    SET fence = fence + 1, attempts = attempts + 1, token = :token, holder = :holder,
        locked_until = taskqueues.now() + :lock * interval '1 second',
        deadline = taskqueues.now() + :timeout * interval '1 second'
    WHERE {_ROW} RETURNING fence
""")
_UNLOCKED = "token = NULL, holder = NULL, locked_until = NULL, deadline = NULL"
# Record the error and the hold only if the fence is unchanged. If an operator has moved the cursor
# meanwhile, the period that failed is no longer the one at the watermark.
_UNLOCK = text(f"""
    UPDATE taskqueues.cursors
    SET {_UNLOCKED}, held = held OR (:hold AND fence = coalesce(:fence, fence)),
        error = CASE WHEN fence = coalesce(:fence, fence) THEN :error ELSE error END
    WHERE {_ROW} AND token = :token
""")
_RENEW = text(f"""
    UPDATE taskqueues.cursors
    SET locked_until = least(taskqueues.now() + :lock * interval '1 second', deadline)
    WHERE {_ROW} AND token = :token
""")
_ROLL = text(f"""
    UPDATE taskqueues.cursors
    SET watermark = :next, attempts = 0, error = NULL, completed_at = taskqueues.now(), {_UNLOCKED}
    WHERE {_ROW} AND token = :token AND fence = :fence AND taskqueues.now() < deadline
    RETURNING 1
""")


# Ends the database session of a runner whose lock has expired. Its open transaction can no longer
# commit, but its row locks could block the next runner.
_DISCONNECT = disconnecting(Mark.CURSOR, "held.objid = CAST(hashtext(:token) AS oid)")


class _Row(NamedTuple):
    watermark: datetime
    token: str | None
    holder: str | None
    locked_until: datetime | None
    held: bool
    attempts: int
    now: datetime


@dataclass(frozen=True)
class Lock:
    key: CursorKey
    token: str
    fence: int
    watermark: datetime

    def renew(self, db: Database, seconds: float) -> None:
        db.execute(_RENEW, **vars(self.key), token=self.token, lock=seconds)

    def roll_forward(self, transaction: Transaction, interval: timedelta) -> bool:
        """Advance and unlock the cursor. Return False if it was moved, or we lost the lock."""
        params = {"token": self.token, "fence": self.fence, "next": self.watermark + interval}
        return bool(transaction.execute(_ROLL, **vars(self.key), **params))

    def unlock(self, db: Database, error: str, *, hold: bool) -> None:
        params = {"token": self.token, "fence": self.fence, "hold": hold}
        db.execute(_UNLOCK, **vars(self.key), **params, error=db.storable(error[:_ERROR_LENGTH]))


def acquire(db: Database, key: CursorKey, terms: Terms) -> Lock:
    try:
        # `_acquire` returns its error instead of raising it. Raising would roll back the
        # transaction, and with it a newly created cursor or a new hold.
        outcome = db.transact(lambda transaction: _acquire(transaction, key, terms))
    except DatabaseUnavailable as error:
        if sqlstate(error.__cause__) != _LOCK_NOT_AVAILABLE:
            raise
        raise LockInUse(f"the lock of {key} is in use; try again later") from None
    if isinstance(outcome, TaskQueuesError):
        raise outcome
    return outcome


def _acquire(transaction: Transaction, key: CursorKey, terms: Terms) -> Lock | TaskQueuesError:
    where = vars(key)
    first = terms.first_watermark(transaction.values(datetime, _NOW)[0])
    transaction.execute(_CREATE, **where, watermark=first)
    [row] = transaction.rows(_Row, _READ, **where)
    watermark = row.watermark.astimezone(UTC)
    if row.locked_until and row.locked_until > row.now:
        return LockInUse(
            f"the lock of {key} is in use by {row.holder}, "
            f"at least until {row.locked_until.astimezone(UTC)}; try again later"
        )
    # A leftover token means that the previous runner crashed. If `attempts` is zero, an operator
    # has moved the cursor since then, so there is nothing left for them to decide.
    hold = bool(row.token and row.attempts and terms.hold_on_crash)
    if row.token:
        transaction.execute(_DISCONNECT, token=row.token)
        crash = {"token": row.token, "fence": None, "error": f"{row.holder} did not finish in time"}
        transaction.execute(_UNLOCK, **where, **crash, hold=hold)
    if row.held or hold:
        return CursorHeld(
            f"{key} is held, because its period {watermark} may be half done; repeat that with "
            "`taskqueues cursor resume`, or pass it with `taskqueues cursor set`"
        )
    if watermark > row.now:
        return AlreadyCompleted(f"{key} is done until {watermark}; call again then")

    token = str(uuid.uuid4())
    holder = f"pid {os.getpid()} on {socket.gethostname()}"
    times = {"lock": terms.lock_seconds, "timeout": terms.timeout}
    [fence] = transaction.values(int, _TAKE, **where, **times, token=token, holder=holder)
    return Lock(key, token, fence, watermark)
