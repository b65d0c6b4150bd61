"""The one step out of `running`, and out of a wait that ends without a start.

It applies `costs.py`, records the attempt, frees the job's lease and permits, and tells what
depends on the job.
"""

import logging
from collections.abc import Sequence

from sqlalchemy import text

from taskqueues.db.sql import BY_INDEX, Sql, Transaction
from taskqueues.model.attempts import Ending
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.again import again
from taskqueues.store.lifecycle.costs import FINAL, Again, End, Standing, end_of, next_step
from taskqueues.store.lifecycle.end import end
from taskqueues.store.lifecycle.transitions import WAITING, is_in
from taskqueues.store.workflows.chords import OnReady
from taskqueues.store.workflows.dependants import tell_dependants

logger = logging.getLogger("taskqueues.store.conclude")

# In the order of their ids, so that two of these cannot deadlock.
_LOCK = text(f"""{BY_INDEX}
    SELECT id, task, queue, token IS NOT NULL AS running,
        token IS NOT NULL AND batch_size > 1 AS in_batch, lost, setbacks,
        coalesce(CAST(extract(epoch FROM taskqueues.now() - unknown_since) AS float8), 0)
            AS unknown_for
    FROM taskqueues.live_jobs
    WHERE id = ANY(:ids) AND (CAST(:token AS uuid) IS NULL OR token = :token)
    ORDER BY id FOR UPDATE
""")
# A producer that repeated a job's key can hold its row for long, so that row is left for later.
_LOCK_WAITING = text(f"""{BY_INDEX}
    SELECT id FROM taskqueues.live_jobs
    WHERE id = ANY(:ids) AND generation = ANY(:generations) AND {is_in(*WAITING)}
    FOR UPDATE SKIP LOCKED
""")


def conclude(
    sql: Sql,
    settings: Settings,
    endings: Sequence[Ending],
    token: str | None = None,
    *,
    let_finish: bool = False,
    on_ready: OnReady | None = None,
) -> set[str]:
    """Apply the endings, and return the ids of the jobs that they were applied to.

    With a `token` this is the fence: a job that is no longer running under it is left alone. With
    `let_finish`, an ended job keeps its token, so that its worker does not kill the run.

    `sql` must be a transaction, unless every ending is final and traced and no job has
    dependants. Those take a single statement.
    """
    steps: list[End | Again] = [end_of(each) for each in endings if each.outcome in FINAL]
    if open_ended := {each.id: each for each in endings if each.outcome not in FINAL}:
        for job in sql.rows(Standing, _LOCK, ids=list(open_ended), token=token):
            steps.append(step := next_step(open_ended[job.id], job, settings))
            if step.lost:
                logger.warning("Job %r lost a delivery: %s", job.id, step.ending.error)
    going_on = [step for step in steps if isinstance(step, Again)]
    again(sql, going_on)
    ended = end(sql, [step for step in steps if isinstance(step, End)], token, let_finish)
    tell_dependants(sql, ended, on_ready)
    return {step.ending.id for step in going_on} | {job.end.ending.id for job in ended}


def conclude_waiting(
    transaction: Transaction,
    settings: Settings,
    endings: Sequence[Ending],
    generations: Sequence[int],
) -> set[str]:
    """Apply the endings to those of the jobs that still wait in one of these generations."""
    ids = [ending.id for ending in endings]
    waiting = set(transaction.values(str, _LOCK_WAITING, ids=ids, generations=list(generations)))
    return conclude(transaction, settings, [each for each in endings if each.id in waiting])
