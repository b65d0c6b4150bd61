"""`app.jobs`: looking at jobs, cancelling them and running them again."""

from collections.abc import Callable, Sequence
from functools import partial

from taskqueues._text import check_name, show
from taskqueues.broker import Hints
from taskqueues.db.engine import Database
from taskqueues.errors import JobNotFound, TaskQueuesError
from taskqueues.result_hints import announce_ready
from taskqueues.settings import Settings
from taskqueues.store import history, report, workflows
from taskqueues.store.cancel import cancel
from taskqueues.store.records import Attempt, Job
from taskqueues.store.revive import go_on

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


def not_found(job_id: str) -> JobNotFound:
    return JobNotFound(
        f"there is no job {show(job_id)}: it is uncommitted, rolled back, pruned, "
        "or a step that its chain has not reached"
    )
