"""`app.jobs`: looking at jobs, cancelling them and running them again."""

from collections.abc import Sequence
from dataclasses import fields

from sqlalchemy import Connection, text

from taskqueues._text import check_name, show
from taskqueues.celery_hooks.canvas import step_ids
from taskqueues.errors import JobNotFound, TaskQueuesError
from taskqueues.parts import Outbox
from taskqueues.store import results
from taskqueues.store.conclude import pending_again
from taskqueues.store.end import end_jobs, request_of
from taskqueues.store.records import Job, JobState

CHECK_LEASES = "taskqueues_check_leases"

JOB_COLUMNS = ", ".join(field.name for field in fields(Job))

_GET = text(f"SELECT {JOB_COLUMNS} FROM taskqueues.jobs WHERE id = :id")
_LOCK = text("""
    SELECT id, task, state, envelope, body FROM taskqueues.jobs
    WHERE id = ANY(:ids) ORDER BY id FOR UPDATE
""")
_DROP_TOKEN = text("UPDATE taskqueues.jobs SET token = NULL WHERE id = :id")
_RETRY = text(f"""
    UPDATE taskqueues.jobs
    SET ended_at = NULL, error = NULL, status = NULL, result = NULL, lost = 0,
        unknown_since = NULL, revived = true, {pending_again("taskqueues.now()", "NULL")}
    WHERE id = :id RETURNING queue
""")

_WAITING = (JobState.PENDING, JobState.QUEUED)
_RETRIABLE = (JobState.FAILED, JobState.EXPIRED, JobState.NO_RESOURCE, JobState.CANCELLED)


class Jobs:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    def get(self, job_id: str) -> Job:
        for row in self._outbox.db.execute(_GET, id=check_name(job_id, "the job id")):
            return Job(**{**row._mapping, "state": JobState(row.state), "queue": row.queue or None})
        raise _not_found(job_id)

    def cancel(self, job_id: str, *, terminate: bool = False) -> bool:
        """End a job and the rest of its chain. Return False if it had already ended.

        A running job can commit nothing afterwards. With `terminate`, a prefork worker kills it.
        """
        check_name(job_id, "the job id")

        def work(connection: Connection) -> bool:
            if not connection.execute(_LOCK, {"ids": [job_id]}).first():
                raise _not_found(job_id)
            ended = end_jobs(
                self._outbox, connection, [job_id], JobState.CANCELLED, "cancelled", let_finish=True
            )
            if terminate:
                connection.execute(_DROP_TOKEN, {"id": job_id})
            return bool(ended)

        cancelled = self._outbox.db.transact(work)
        if terminate:  # else the worker would find out at its next heartbeat
            self._outbox.hints.attempt(lambda link: link.tell_workers(CHECK_LEASES, job_id=job_id))
        return cancelled

    def retry(self, job_id: str) -> None:
        """Run a job again that ended without success. It loses its `expires`; its chain goes on."""
        check_name(job_id, "the job id")

        def work(connection: Connection) -> str:
            row = connection.execute(_LOCK, {"ids": [job_id]}).first()
            if row is None:
                raise _not_found(job_id)
            if row.state not in _RETRIABLE:
                raise TaskQueuesError(
                    f"job {show(job_id)} is {row.state}; only one that ended without success "
                    "can be retried"
                )
            results.forget(connection, list(step_ids(request_of(row).chain)))
            queue: str = connection.execute(_RETRY, {"id": job_id}).scalar_one()
            return queue

        self._outbox.waker.wake([self._outbox.db.transact(work)])


def revoke(outbox: Outbox, job_ids: Sequence[str], *, terminate: bool) -> None:
    """Make Celery's `revoke` last: workers remember it only in memory, if they hear it at all."""

    def work(connection: Connection) -> None:
        rows = connection.execute(_LOCK, {"ids": list(job_ids)})
        ids = [row.id for row in rows if terminate or row.state in _WAITING]
        end_jobs(outbox, connection, ids, JobState.CANCELLED, "revoked")

    outbox.db.transact(work)


def _not_found(job_id: str) -> JobNotFound:
    return JobNotFound(
        f"there is no job {show(job_id)}: it is uncommitted, rolled back, pruned, "
        "or a step that its chain has not reached"
    )
