"""`current_job()`: what a running task can ask of its own job."""

from typing import Any, Literal, NoReturn

from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.saved import CHECKPOINT, Kind, Saved
from taskqueues.worker import saving
from taskqueues.worker.run import Run, current_run


def current_job() -> "CurrentJob":
    """Return the job that this thread or coroutine is running."""
    if run := current_run():
        return CurrentJob(run)
    raise TaskQueuesError(
        "no task is running here; call current_job() in the task's own thread, and pass it on"
    )


class CurrentJob:
    """A running job. In a task that was called directly, what it saves stays in memory."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def id(self) -> str:
        return self._claim("an id").id

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1."""
        return self._run.claim.number if self._run.claim else 1

    @property
    def tags(self) -> dict[str, str]:
        return dict((self._run.claim and self._run.claim.tags) or {})

    @property
    def devices(self) -> dict[str, list[str]]:
        """The units that it holds, by the device's name."""
        return {name: list(units) for name, units in self._run.devices.items()}

    @property
    def stopping(self) -> Literal["cancelled", "shutdown"] | None:
        """Why the task should stop soon, if it should. Reading this costs nothing."""
        return self._run.slot.stopping

    @property
    def checkpoint(self) -> Any:
        """The value that this attempt or an earlier one saved last, or None."""
        saved = saving.saved_by(self._run).get(CHECKPOINT)
        return saving.value_of(saved) if saved else None

    def save_checkpoint(self, value: object) -> None:
        """Commit a JSON value, together with what the job has written through its session.

        If the job has been cancelled or given to another worker, this ends the attempt instead.
        """
        encoded = saving.encoded(self._run, value, "the checkpoint")
        saving.save(self._run, Saved(CHECKPOINT, Kind.CHECKPOINT, encoded))

    def hand_back(self) -> NoReturn:
        """End this attempt at no cost, so that the job goes on from its checkpoint elsewhere.

        What it has written through its session since then is rolled back.
        """
        job_id = self._claim("anything to hand back").id
        self._run.leave(Ending(job_id, Outcome.HANDED_BACK, "its task handed it back"))

    def _claim(self, what: str) -> Claim:
        if self._run.claim is None:
            raise TaskQueuesError(
                f"this task is not running as a job, so it does not have {what}; "
                "in a test, enqueue it and call drain()"
            )
        return self._run.claim
