"""Keeping leases, and cutting off those who lost theirs."""

from collections.abc import Collection

from sqlalchemy import Connection, text

from taskqueues.db.engine import BY_INDEX, Database

# The first half of the advisory lock that marks a job's transaction; "tq" and "jb" in ASCII.
_LOCK_CLASS = 0x7471_6A62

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
_MARK = text(f"""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock_shared({_LOCK_CLASS}, hashtext(:token))
""")

# pg_locks is read later than the snapshot, so a young transaction's claim may not be visible yet.
# Another user's xact_start reads as NULL, and its backend could not be signalled anyway.
_END_ORPHANS = text(f"""{BY_INDEX}
    WITH orphans AS MATERIALIZED (
        SELECT held.pid FROM pg_locks AS held JOIN pg_stat_activity AS backend USING (pid)
        WHERE held.locktype = 'advisory' AND held.classid = {_LOCK_CLASS} AND held.objsubid = 2
            AND backend.datname = current_database()
            AND backend.xact_start < statement_timestamp() - interval '1 second'
            AND pg_has_role(backend.usesysid, 'USAGE')
            AND held.objid NOT IN (
                SELECT CAST(hashtext(CAST(token AS text)) AS oid)
                FROM taskqueues.jobs WHERE state = 'running'))
    SELECT pg_terminate_backend(pid) FROM orphans
""")


def renew(db: Database, jobs: Collection[tuple[str, str]], lease: float) -> set[str]:
    """Extend the leases of these (job id, token) pairs, and return the tokens that still hold."""
    ids, tokens = zip(*jobs, strict=True)
    return {row[0] for row in db.execute(_RENEW, ids=list(ids), tokens=list(tokens), lease=lease)}


def mark_transaction(connection: Connection, token: str | None) -> None:
    """Begin a transaction that `end_orphaned_transactions` can trace to its lease, if any."""
    connection.execute(_MARK, {"token": token})


def end_orphaned_transactions(db: Database) -> int:
    """Disconnect the sessions that can never commit, whose locks would block their successors."""
    return len(db.execute(_END_ORPHANS))
