"""Saving a value for a job's later attempts, together with what the job has written so far."""

from typing import Any

from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.messages.payload import from_json, to_json
from taskqueues.model.saved import Saved
from taskqueues.worker.run import Run, call_logged


def saved_by(run: Run) -> dict[str, Saved]:
    if run.saved is None:
        claim, found = run.claim, []
        if claim and claim.number > 1:
            found = run.wait_out(lambda: run.servers.saved(claim.id))
        run.saved = {each.name: each for each in found}
    return run.saved


def value_of(saved: Saved) -> Any:
    return from_json(saved.value or "null")


def encoded(run: Run, value: object, what: str) -> str:
    return to_json(value, what, run.servers.settings.max_payload_bytes)


def save(run: Run, saved: Saved, seconds: float = 0) -> None:
    """Return once it is on disk. If the job is no longer this run's, end the attempt instead."""
    known = saved_by(run)
    if run.left_with:
        run.leave(run.left_with)
    if run.claim and not _commit(run, saved, seconds):
        run.leave(Ending(run.claim.id, Outcome.INTERRUPTED, "it was no longer this worker's"))
    known[saved.name] = saved
    hooks, run.transaction.on_commit = run.transaction.on_commit, []
    for hook in hooks:
        call_logged(hook)


def _commit(run: Run, saved: Saved, seconds: float) -> bool:
    claim = run.claim
    assert claim
    run.transaction.gather()
    if not run.transaction.is_open:
        return run.wait_out(lambda: run.servers.save(claim, saved, seconds, None))
    try:
        return run.servers.save(claim, saved, seconds, run.transaction)
    except Exception as error:
        # The commit may have gone through. Only the next attempt can know, so this one must end.
        if trouble := run.trouble_behind(error):
            run.leave(trouble)
        raise
