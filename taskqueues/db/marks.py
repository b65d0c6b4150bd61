"""Marking a transaction with its lease, so that it can be disconnected once that lease is lost.

It could commit nothing by then, but its locks would block the successor. The mark is an advisory
lock on two keys: what kind of lease it is, and a hash of the lease's token.
"""

from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from sqlalchemy import TextClause, text

from taskqueues.db.roles import AS_LOGIN
from taskqueues.db.sql import Transaction


class Mark(IntEnum):
    JOB = int.from_bytes(b"tqjb")
    CURSOR = int.from_bytes(b"tqcu")


class Marked(NamedTuple):
    pid: int
    began: datetime
    read_only: bool


# READ COMMITTED, because heartbeats change the row that this transaction must update at its end.
_MARK = text("""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT pg_backend_pid() AS pid, statement_timestamp() AS began,
        CAST(current_setting('transaction_read_only') AS boolean) AS read_only
    FROM pg_advisory_xact_lock_shared(:mark, hashtext(:token))
""")


def mark_transaction(transaction: Transaction, mark: Mark, token: str | None) -> Marked:
    """This must be the transaction's first statement. Without a token it leaves no mark."""
    return transaction.rows(Marked, _MARK, mark=mark.value, token=token)[0]


def disconnecting(mark: Mark, condition: str) -> TextClause:
    """Return a statement that ends the marked `backend`s whose `held` lock meets a condition.

    It returns their number. The condition must read none of the library's tables, on which the user
    who logged in may have no rights.
    """
    # Another database user's backend could not be signalled.
    return text(f"""
        SELECT set_config('taskqueues.role', current_setting('role'), true); {AS_LOGIN}
        WITH marked AS MATERIALIZED (
            SELECT held.pid FROM pg_locks AS held JOIN pg_stat_activity AS backend USING (pid)
            WHERE held.locktype = 'advisory' AND held.classid = {mark.value} AND held.objsubid = 2
                AND backend.datname = current_database() AND pg_has_role(backend.usesysid, 'USAGE')
                AND {condition}),
        ended AS MATERIALIZED (SELECT count(pg_terminate_backend(pid)) FROM marked)
        SELECT count, set_config('role', current_setting('taskqueues.role'), true) FROM ended
    """)
