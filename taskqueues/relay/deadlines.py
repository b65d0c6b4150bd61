"""Deciding on waiting jobs whose time has come: expiring them, or moving them to a slice."""

from collections import defaultdict

from sqlalchemy import Connection, text

from taskqueues.db.engine import BY_INDEX
from taskqueues.matching.routes import Placement, Unplaceable, Waiting
from taskqueues.parts import Outbox
from taskqueues.store.end import end_jobs
from taskqueues.store.records import JobState

_BATCH = 200
_EXPIRED = Unplaceable(JobState.EXPIRED, "expired before it started")

_ANY_DUE = text(f"""{BY_INDEX}
    SELECT 1 FROM taskqueues.jobs WHERE review_at <= taskqueues.now() LIMIT 1
""")
_LOCK_DUE = text(f"""{BY_INDEX}
    SELECT id, route, slice, due_at, taskqueues.now() AS now,
        slice IS NULL OR expires_at <= taskqueues.now() AS expired
    FROM taskqueues.jobs WHERE review_at <= taskqueues.now()
    ORDER BY review_at LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
""")
# The new ticket outdates the message in the slice that the job leaves.
_PLACE = text("""
    UPDATE taskqueues.jobs AS job
    SET state = 'pending', ticket = DEFAULT, resends = 0,
        queue = placed.queue, slice = placed.slice, review_at = least(placed.deadline, expires_at)
    FROM unnest(
        CAST(:ids AS text[]), CAST(:queues AS text[]),
        CAST(:slices AS smallint[]), CAST(:deadlines AS timestamptz[])
    ) AS placed (id, queue, slice, deadline)
    WHERE job.id = placed.id
""")


def review(outbox: Outbox) -> tuple[set[str], bool]:
    """Review one batch. Return the queues that gained jobs, and whether more may be due."""

    def work(connection: Connection) -> tuple[set[str], bool]:
        rows = connection.execute(_LOCK_DUE).all()
        sliced = [row for row in rows if not row.expired]
        waiting = [Waiting(row.route, row.slice, row.due_at) for row in sliced]
        verdicts = outbox.router.place(waiting, rows[0].now) if sliced else []

        placed: dict[str, Placement] = {}
        ended: dict[Unplaceable, list[str]] = defaultdict(list)
        for row in rows:
            if row.expired:
                ended[_EXPIRED].append(row.id)
        for row, verdict in zip(sliced, verdicts, strict=True):
            if isinstance(verdict, Placement):
                placed[row.id] = verdict
            else:
                ended[verdict].append(row.id)

        for verdict, ids in ended.items():
            end_jobs(outbox, connection, ids, verdict.state, verdict.reason)
        queues = [place.queue for place in placed.values()]
        if placed:
            slices = [place.slice for place in placed.values()]
            deadlines = [place.deadline for place in placed.values()]
            connection.execute(
                _PLACE,
                {"ids": list(placed), "queues": queues, "slices": slices, "deadlines": deadlines},
            )
        return set(queues), len(rows) == _BATCH

    return outbox.db.transact(work) if outbox.db.execute(_ANY_DUE) else (set(), False)
