"""Keeping leases, and cutting off those who lost theirs."""

from collections.abc import Collection

from sqlalchemy import Connection, text

from taskqueues.db.engine import BY_INDEX, Database

# A fenced transaction is marked by an advisory lock: one of these, and a hash of its token.
JOB_MARK = int.from_bytes(b"tqjb")
CURSOR_MARK = int.from_bytes(b"tqcu")

# A lapsed lease is renewed like any other: nobody has taken it while the token is still there.
_RENEW = text("""
    WITH renewed AS (
        UPDATE taskqueues.jobs
        SET lease_expires_at = taskqueues.now() + :lease * interval '1 second'
        WHERE id = ANY(ARRAY(
            SELECT id FROM taskqueues.jobs
            WHERE id = ANY(:ids) AND token = ANY(CAST(:tokens AS uuid[])) FOR UPDATE SKIP LOCKED)))
    SELECT CAST(token AS text) FROM taskqueues.jobs
    WHERE id = ANY(:ids) AND token = ANY(CAST(:tokens AS uuid[]))
""")

# READ COMMITTED, because heartbeats change the row that this transaction must update at its end.
_MARK = text("""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock_shared(:mark, hashtext(:token))
""")

# Another user's backend could not be signalled.
_END_MARKED = f"""{BY_INDEX}
    WITH marked AS MATERIALIZED (
        SELECT held.pid FROM pg_locks AS held JOIN pg_stat_activity AS backend USING (pid)
        WHERE held.locktype = 'advisory' AND held.classid = :mark AND held.objsubid = 2
            AND backend.datname = current_database() AND pg_has_role(backend.usesysid, 'USAGE')
            AND {{which}})
    SELECT pg_terminate_backend(pid) FROM marked
"""
_END_ONE = text(_END_MARKED.format(which="held.objid = CAST(hashtext(:token) AS oid)"))
# pg_locks is read later than the snapshot, so a young transaction's claim may not be visible yet.
_END_ORPHANS = text(
    _END_MARKED.format(
        which="""
            backend.xact_start < statement_timestamp() - interval '1 second' AND held.objid NOT IN (
                SELECT CAST(hashtext(CAST(token AS text)) AS oid)
                FROM taskqueues.jobs WHERE state = 'running')
        """
    )
)


def renew(db: Database, jobs: Collection[tuple[str, str]], lease: float) -> set[str]:
    """Extend the leases of these (job id, token) pairs, and return the tokens that still hold."""
    ids, tokens = zip(*jobs, strict=True)
    return {
        row[0] for row in db.execute(_RENEW, ids=list(ids), tokens=list(set(tokens)), lease=lease)
    }


def mark_transaction(connection: Connection, mark: int, token: str | None) -> None:
    """Begin a transaction that can be traced to its lease, if it has one."""
    connection.execute(_MARK, {"mark": mark, "token": token})


def end_transactions_of(connection: Connection, mark: int, token: str) -> None:
    connection.execute(_END_ONE, {"mark": mark, "token": token})


def end_orphaned_transactions(db: Database) -> int:
    """Disconnect the jobs' sessions that can never commit, whose locks would block successors."""
    return len(db.execute(_END_ORPHANS, mark=JOB_MARK))
