"""The worker's side of `job.step`, `job.call`, `job.sleep`, `job.wait_for` and checkpoints.

Each attempt runs the task's function from the top. Steps and waits, together called *parts*, have
names, and their results are saved in PostgreSQL. When an attempt reaches a part that an earlier
attempt has finished, it gets the saved result instead of doing the work again.

`api/current.py` has the public methods, and `store/functions/` has the storage.
"""

import time
from asyncio import CancelledError
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from taskqueues.db.context import Scoped
from taskqueues.db.fenced import FencedSession
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.messages.payload import from_json, to_json
from taskqueues.model.saved import CHECKPOINT, Kind, Saved, Wait
from taskqueues.model.text import check_name, show
from taskqueues.running.run import Run, call_logged

# A function that stores a part and returns it. It stores nothing, and returns None, if the job is
# no longer running under the claim.
Write = Callable[[Claim, FencedSession | None], Saved | None]


# The most parts that one job may have. Each attempt loads them all.
MOST_PARTS = 10_000

_current_step: ContextVar["Step | None"] = ContextVar("taskqueues_step", default=None)


def saved_by(run: Run) -> dict[str, Saved]:
    """Return what the job has saved, by name. It is loaded on first use."""
    if run.saved is None:
        claim, found = run.claim, []
        if claim and claim.number > 1:
            found = run.retry_during_outage(lambda: run.servers.saved(claim))
        run.saved = {each.name: each for each in found}
    return run.saved


def value_of(saved: Saved) -> Any:
    return from_json(saved.value or "null")


def encoded(run: Run, value: object, what: str) -> str:
    return to_json(value, what, run.servers.settings.max_payload_bytes)


def save(run: Run, saved: Saved, seconds: float = 0) -> None:
    """Commit a checkpoint or a step. If this worker has lost the job, end the attempt instead.

    If the task is not running as a job, as in a direct call, the value is only kept in memory.
    """

    def write(claim: Claim, transaction: FencedSession | None) -> Saved | None:
        return saved if run.servers.save(claim, saved, seconds, transaction) else None

    if run.claim:
        commit(run, write)
    else:
        saved_by(run)[saved.name] = saved


def commit(run: Run, write: Write) -> Saved:
    """Commit `write` together with what the task has written through its session.

    If this worker has lost the job, end the attempt instead.
    """
    known, claim = saved_by(run), run.claim
    assert claim
    if run.left_with:
        run.leave(run.left_with)
    if (saved := _with_session(run, claim, write)) is None:
        run.leave(Ending(claim.id, Outcome.INTERRUPTED, "it was no longer this worker's"))
    known[saved.name] = saved
    hooks, run.transaction.on_commit = run.transaction.on_commit, []
    for hook in hooks:
        call_logged(hook)
    return saved


def _with_session(run: Run, claim: Claim, write: Write) -> Saved | None:
    run.transaction.gather()
    if not run.transaction.is_open:
        return run.retry_during_outage(lambda: write(claim, None))
    try:
        return write(claim, run.transaction)
    except Exception as error:
        # If the connection failed, the commit may or may not have happened. Only a new attempt,
        # which reloads the saved parts, can know. So end this one.
        if trouble := run.ending_for_database_error(error):
            run.leave(trouble)
        raise


def enter_part(run: Run, name: str, kind: Kind) -> Saved | None:
    """Record that the attempt has reached the part `name`, and return its saved row, if any.

    Raise an error if the part is inside a step, reuses a name, or is one too many for the job.
    """
    if run.left_with:
        run.leave(run.left_with)
    check_name(name, f"the name of the {kind}")
    if (step := _current_step.get()) and step.run is run:
        raise TaskQueuesError(
            f"the {kind} {show(name)} is inside the step {show(step.name)}, which is saved whole; "
            "move it out, or call that step's function directly"
        )
    if name in run.parts.names:
        raise TaskQueuesError(
            f"the name {show(name)} is used twice in one attempt; give each part its own, "
            "and in a loop add the round's number"
        )
    known = saved_by(run)
    if (saved := known.get(name)) and saved.kind != kind:
        raise TaskQueuesError(
            f"this job has saved {show(name)} as a part of the kind {saved.kind}, not {kind}; "
            "give the new part another name"
        )
    if saved is None and _next_number(run) > MOST_PARTS:
        raise TaskQueuesError(
            f"{show(name)} is over the limit of {MOST_PARTS:,} parts for one job; "
            "use a checkpoint for a long loop, or go on in a new job with self.replace"
        )
    run.parts.names.add(name)
    return saved


@dataclass
class Step:
    run: Run
    name: str
    saved: Saved | None = None

    @property
    def value(self) -> Any:
        """The value as decoded from JSON, so that the first attempt sees what later ones do."""
        assert self.saved
        return value_of(self.saved)

    @contextmanager
    def running(self) -> Iterator[Callable[[object], None]]:
        """Run the `with` block as the step, and then save the step's value.

        The block must pass that value to the function that this yields. If the block raises, its
        database writes are rolled back, and the step's name can be used again.
        """
        run, began, values = self.run, time.monotonic(), list[str]()
        undo, earlier_hooks = run.transaction.savepoint(), len(run.after_commit)
        what = f"the value of the step {show(self.name)}"
        try:
            with Scoped(_current_step, self):
                yield lambda value: values.append(encoded(run, value, what))
        except (Exception, CancelledError) as error:
            run.parts.raised.append((error, None))
            run.parts.names.discard(self.name)
            del run.after_commit[earlier_hooks:]
            undo()
            raise
        self.saved = Saved(self.name, Kind.STEP, values[0], number=_next_number(run))
        save(run, self.saved, time.monotonic() - began)
        # Call the `after_commit` functions that the step has registered now. If they waited for the
        # job's end and this attempt failed, they would be lost, as the step never runs again.
        while run.claim and len(run.after_commit) > earlier_hooks:
            call_logged(run.after_commit.pop(earlier_hooks))


def wait(run: Run, name: str, kind: Kind, begin: Callable[[Wait], Wait]) -> Saved:
    """Return the wait's row if it has ended. Otherwise suspend the job, which ends the attempt.

    `begin` completes a new `Wait` with its details, such as a timeout or the jobs to send.
    """
    assert run.claim
    saved = enter_part(run, name, kind)
    if not (saved and saved.ended_at):
        asked = Wait(name, kind, _next_number(run))
        # A call that is already saved has sent its jobs, and must not build them again.
        if not (saved and kind == Kind.CALL):
            asked = begin(asked)
        saved = commit(run, lambda claim, session: run.servers.wait(claim, asked, session))
    if not saved.ended_at:
        run.leave(Ending(run.claim.id, Outcome.SUSPENDED, waits_for=name))
    return saved


def _next_number(run: Run) -> int:
    known = saved_by(run)
    parts = len(known) - 1 if CHECKPOINT in known else len(known)
    return parts + 1
