"""`app.jobs`: looking at jobs, pausing them, cancelling them and running them again."""

from collections.abc import Callable, Sequence
from functools import partial

from celery import Task

from taskqueues._tags import Tags, check_tags
from taskqueues._text import check_name, show
from taskqueues.broker import Hints
from taskqueues.db.engine import Database
from taskqueues.dimensions import Dimensions
from taskqueues.errors import JobNotFound, TaskQueuesError
from taskqueues.matching.identity import as_filter
from taskqueues.result_hints import announce_ready
from taskqueues.settings import Settings
from taskqueues.store import history, pauses, report, workflows
from taskqueues.store.cancel import cancel
from taskqueues.store.pauses import Pause
from taskqueues.store.records import Attempt, Job
from taskqueues.store.revive import go_on
from taskqueues.store.system import SYSTEM_QUEUES

CHECK_LEASES = "taskqueues_check_leases"


class Jobs:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        hints: Hints,
        after_cancel: Callable[[Sequence[str]], None],
    ) -> None:
        self._db = db
        self._settings = settings
        self._hints = hints
        self._after_cancel = after_cancel

    def get(self, job_id: str) -> Job:
        if job := report.get(self._db, check_name(job_id, "the job id")):
            return job
        raise not_found(job_id)

    def history(self, job_id: str) -> list[Attempt]:
        """Return the job's latest 25 attempts, oldest first."""
        return history.read(self._db, self.get(job_id).id)

    def cancel(self, job_id: str, *, terminate: bool = False) -> bool:
        """End a job and the rest of its chain. Return False if it had already ended.

        A running job can commit nothing afterwards. With `terminate`, a prefork worker kills it.
        A step that its workflow has yet to reach is cancelled when it is reached.
        """
        ids = [check_name(job_id, "the job id")]
        cancelled = self._cancel(ids, "cancelled", running_too=True, terminate=terminate)
        if not cancelled and not workflows.is_unreached(self._db, job_id):
            self.get(job_id)
        if terminate:  # else the worker would find out at its next heartbeat
            self._hints.attempt(lambda link: link.tell_workers(CHECK_LEASES, job_id=job_id))
        return cancelled

    def retry(self, job_id: str) -> None:
        """Run a job again that ended without success, with all of its retries before it.

        It loses its `expires`, and its workflow goes on. Given a chord, or a step that a failure
        has cut off, this retries the jobs that are to blame.
        """
        if not self._db.transact(partial(go_on, some_id=check_name(job_id, "the job id"))):
            raise TaskQueuesError(
                f"job {show(job_id)} is {self.get(job_id).state}; only one that ended without "
                "success can be retried"
            )

    def pause(
        self,
        *,
        task: Task | str | None = None,
        queue: str | None = None,
        dimensions: Dimensions | None = None,
        tags: Tags | None = None,
    ) -> bool:
        """Start no more of the jobs that have all of these. Return False if they were paused.

        Running jobs finish. The pause lasts until `resume` is given the same arguments.
        """
        return pauses.add(self._db, pause_of(task, queue, dimensions, tags))

    def resume(
        self,
        *,
        task: Task | str | None = None,
        queue: str | None = None,
        dimensions: Dimensions | None = None,
        tags: Tags | None = None,
    ) -> bool:
        """Lift the pause that was given these arguments. Return False if there is none."""
        return pauses.remove(self._db, pause_of(task, queue, dimensions, tags))

    def _revoke(self, job_ids: Sequence[str], *, terminate: bool) -> None:
        """Make Celery's `revoke` last: workers remember it only in memory, if they hear it."""
        self._cancel(job_ids, "revoked", running_too=terminate, terminate=terminate)

    def _cancel(self, ids: Sequence[str], reason: str, running_too: bool, terminate: bool) -> bool:
        cancelled = self._db.transact(
            lambda transaction: cancel(
                transaction,
                self._settings,
                ids,
                reason,
                running_too=running_too,
                terminate=terminate,
            )
        )
        announce_ready(self._hints, cancelled)
        self._after_cancel(sorted(cancelled))
        return bool(cancelled)


def pause_of(
    task: Task | str | None, queue: str | None, dimensions: Dimensions | None, tags: Tags | None
) -> Pause:
    pause = Pause(
        None if task is None else check_name(getattr(task, "name", task), "task"),
        None if queue is None else check_name(queue, "queue"),
        None if dimensions is None else as_filter(dimensions) or None,
        None if tags is None else check_tags(tags) or None,
    )
    if not any(pause):
        raise TaskQueuesError("a pause names nothing; give a task, a queue, dimensions or tags")
    if queue in SYSTEM_QUEUES:
        raise TaskQueuesError(f"queue {show(queue)} is the system's own, and cannot be paused")
    return pause


def not_found(job_id: str) -> JobNotFound:
    return JobNotFound(
        f"there is no job {show(job_id)}: it is uncommitted, rolled back, pruned, "
        "or a step that its chain has not reached"
    )
