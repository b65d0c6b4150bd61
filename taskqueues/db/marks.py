"""Labelling a task's transaction, so that it can be terminated if its worker loses the lease.

Such a transaction can no longer commit, but its row locks would block the job's next attempt. The
label, or *mark*, is an advisory lock, which other sessions can see in `pg_locks`. Its two keys are
the kind of lease (a job's or a cursor's) and a hash of the lease's token.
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


# The transaction must be READ COMMITTED. It updates the job's row at its end, and heartbeats update
# that row meanwhile, which a stricter level would report as a serialization failure.
_MARK = text("""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT pg_backend_pid() AS pid, statement_timestamp() AS began,
        CAST(current_setting('transaction_read_only') AS boolean) AS read_only
    FROM pg_advisory_xact_lock_shared(:mark, hashtext(:token))
""")


def mark_transaction(transaction: Transaction, mark: Mark, token: str | None) -> Marked:
    """Mark the transaction, unless `token` is None. This must be its first statement."""
    return transaction.rows(Marked, _MARK, mark=mark.value, token=token)[0]


def disconnecting(mark: Mark, condition: str) -> TextClause:
    """Build a statement that terminates marked transactions, and returns how many.

    `condition` is SQL that picks the transactions. It can refer to `held`, the mark's row in
    `pg_locks`, and to `backend`, the session's row in `pg_stat_activity`. It must not read the
    library's tables, because it runs as the login user, who may have no rights on them (see
    `roles.py`).
    """
    # `pg_has_role` skips other users' sessions. Trying to terminate one would raise an error.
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
