"""`current_job()`: a running task's access to its own job, its checkpoint, steps and waits."""

from collections.abc import Callable, Coroutine
from functools import partial
from inspect import iscoroutine, iscoroutinefunction
from typing import Any, Literal, NoReturn, ParamSpec, TypeVar, cast

from celery import Signature, current_app
from sqlalchemy.orm import Session

from taskqueues.api.options import Sendable
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.messages.payload import from_json
from taskqueues.model.parsing.durations import CENTURY, Duration, to_seconds
from taskqueues.model.saved import CHECKPOINT, EVENT, Kind, Saved, Wait
from taskqueues.model.text import show
from taskqueues.producer import calls
from taskqueues.running.functions import parts
from taskqueues.running.functions.parts import Step
from taskqueues.running.run import Run, current_run
from taskqueues.servers.remote_calls import call_of

P = ParamSpec("P")
T = TypeVar("T")


def current_job() -> "CurrentJob":
    """Return the job that this thread or coroutine is running."""
    if run := current_run():
        return CurrentJob(run)
    raise TaskQueuesError(
        "no task is running here; call current_job() in the task's own thread, and pass it on"
    )


class CurrentJob:
    """The job that a task is running as.

    If the task was called directly, there is no job, and checkpoints and steps are only kept in
    memory.
    """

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
        """The device units that the job holds, such as `{"gpu": ["0", "1"]}`."""
        return {name: list(units) for name, units in self._run.devices.items()}

    @property
    def session(self) -> Session:
        """The job's own transaction, which a bound task also has as `self.session`."""
        return self._run.session()

    @property
    def stopping(self) -> Literal["cancelled", "shutdown"] | None:
        """Why the task should stop soon, or None. This reads only memory, so check it freely."""
        return self._run.slot.stopping

    @property
    def checkpoint(self) -> Any:
        """The latest checkpoint that this attempt or an earlier one has saved, or None."""
        saved = parts.saved_by(self._run).get(CHECKPOINT)
        return parts.value_of(saved) if saved else None

    def save_checkpoint(self, value: object) -> None:
        """Commit a JSON value, together with what the job has written through its session.

        If the job has been cancelled or given to another worker, this ends the attempt instead.
        """
        self._refuse_in_batch("a checkpoint")
        encoded = parts.encoded(self._run, value, "the checkpoint")
        parts.save(self._run, Saved(CHECKPOINT, Kind.CHECKPOINT, encoded))

    def hand_back(self) -> NoReturn:
        """End this attempt and requeue the job, so that it can continue from its checkpoint.

        This counts as neither a retry nor a lost delivery. Whatever the task has written through
        its session since the last checkpoint is rolled back.
        """
        job_id = self._claim("anything to hand back").id
        self._run.leave(Ending(job_id, Outcome.HANDED_BACK, "its task handed it back"))

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the function and save its return value under `name`.

        If an earlier attempt has saved this step, return the saved value without calling the
        function. What the function writes through the job's session commits together with the
        value. If the function is `async`, await what this returns.
        """
        self._refuse_in_batch("steps")
        step = Step(self._run, name, parts.enter_part(self._run, name, Kind.STEP))
        if iscoroutinefunction(function):
            return cast(T, _awaited(step, lambda: function(*args, **kwargs)))
        if step.saved is None:
            with step.running() as keep:
                keep(_refuse_coroutine(name, function(*args, **kwargs)))
        return cast(T, step.value)

    def call(self, name: str, signature: Sendable[T]) -> T:
        """Enqueue a job or a canvas, wait for it, and return its result or raise its error.

        The waiting job releases its worker, and later runs again from the top. The signature is
        enqueued only the first time that the job reaches `name`.
        """
        return cast(T, self._wait(name, Kind.CALL, partial(self._begin_call, signature)))

    def sleep(self, name: str, duration: Duration) -> None:
        """Suspend the job until `duration` has passed since it first reached this call."""
        seconds = max(to_seconds(duration, "the duration", least=-CENTURY), 0)
        self._wait(name, Kind.SLEEP, lambda wait: wait._replace(seconds=seconds))

    def wait_for(self, name: str, timeout: Duration | None = None) -> Any:
        """Suspend the job until the event `name` is emitted, and return the event's value.

        Raise `WaitTimeout` if `timeout` passes first.
        """
        seconds = (
            None if timeout is None else max(to_seconds(timeout, "timeout", least=-CENTURY), 0)
        )
        return self._wait(
            name, Kind.EVENT, lambda wait: wait._replace(target=EVENT + name, seconds=seconds)
        )

    def _begin_call(self, signature: Signature, wait: Wait) -> Wait:
        if not isinstance(signature, Signature):
            raise TaskQueuesError(
                f"call was given {show(signature)}; give a signature: task.s(...)"
            )
        if self._run.servers.settings.gateway_url:
            return wait._replace(call=call_of(signature.app, signature))
        return calls.with_jobs(self._run.servers, self.id, signature, wait)

    def _wait(self, name: str, kind: Kind, begin: Callable[[Wait], Wait]) -> Any:
        self._claim("a way to wait")
        saved = parts.wait(self._run, name, kind, begin)
        if saved.error is None:
            return parts.value_of(saved)
        record = from_json(saved.error)
        error = current_app.backend.exception_to_python(record["result"])
        if kind == Kind.CALL:
            error.add_note(f"It came from the call {show(name)}.\n{record['traceback'] or ''}")
        self._run.parts.raised.append((error, name))
        raise error

    def _refuse_in_batch(self, what: str) -> None:
        if self._run.batch:
            raise TaskQueuesError(f"a batch task runs for many jobs, so it does not have {what}")

    def _claim(self, what: str) -> Claim:
        self._refuse_in_batch(what)
        if self._run.claim is None:
            raise TaskQueuesError(
                f"this task is not running as a job, so it does not have {what}; "
                "in a test, enqueue it and call drain()"
            )
        return self._run.claim


async def _awaited(step: Step, start: Callable[[], Coroutine[Any, Any, object]]) -> Any:
    if step.saved is None:
        with step.running() as keep:
            keep(await start())
    return step.value


def _refuse_coroutine(name: str, value: object) -> object:
    """Return a step's value, or raise an error if a plain function has returned a coroutine.

    A later attempt would skip the function, and so could not know that the task expects something
    to await.
    """
    if iscoroutine(value):
        value.close()
        raise TaskQueuesError(
            f"the function of the step {show(name)} returned a coroutine; "
            "give the `async def` function itself, followed by its arguments"
        )
    return value
