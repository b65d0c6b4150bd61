"""All the code that exists only for the data and the producers of schema revision 0003.

That release made a chord as a job which polls for its members' results, and its producers still
do. They write through the view `jobs`, whose trigger is in the migration to revision 0004.
"""

from typing import Any

from sqlalchemy import Column, ForeignKey, Index, Table, text

from taskqueues.db.schema import Name, metadata
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.store import results
from taskqueues.store.system import SystemTask
from taskqueues.store.tables import payloads

JOIN_CHORD = SystemTask("taskqueues-join-chord")
# The older name of `REPORT_ENDS`.
CALL_ERRBACKS = SystemTask("taskqueues-call-errbacks")

# `chord_id` is the id of a job of `JOIN_CHORD`.
chord_members = Table(
    "chord_members",
    metadata,
    Column("chord_id", Name, ForeignKey(payloads.c.id, ondelete="CASCADE"), primary_key=True),
    Column("member_id", Name, primary_key=True),
    Index("chord_members_member", "member_id"),
)

# True while a live `JOIN_CHORD` job waits for this result, which must then not be pruned.
IS_AWAITED = """EXISTS (
    SELECT FROM taskqueues.chord_members
    JOIN taskqueues.live_jobs AS chord ON chord.id = chord_id WHERE member_id = {id})"""

_LONGEST_PAUSE = 5
_ANY_UNFINISHED = text(f"""{BY_PROBES}
    SELECT 1
    FROM (SELECT member_id AS id FROM taskqueues.chord_members WHERE chord_id = :chord_id) AS wanted
    {results.LOOK_UP}
    WHERE {results.STATUS} NOT IN ('SUCCESS', 'FAILURE', 'REVOKED') LIMIT 1
""")


def join_chord(task: Any, sql: Sql, group_id: str, members: object, body: object) -> None:
    """The body of the Celery task `JOIN_CHORD`."""
    if sql.execute(_ANY_UNFINISHED, chord_id=task.request.id):
        # Wait about a tenth of the time waited so far.
        pause = 0.2 * 1.1 ** min(task.request.retries, 100)
        raise task.retry(countdown=min(pause, _LONGEST_PAUSE))
    task.app.tasks["celery.chord_unlock"](group_id, body, result=members)
