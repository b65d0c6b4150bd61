"""Saving a value for a job's later attempts, together with what the job has written so far."""

from collections.abc import Callable
from typing import Any

from taskqueues.db.fenced import FencedSession
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.messages.payload import from_json, to_json
from taskqueues.model.saved import Saved
from taskqueues.running.run import Run, call_logged

# Stores something under the claim's fence, and returns it. It returns None if the fence refuses.
Write = Callable[[Claim, FencedSession | None], Saved | None]


def saved_by(run: Run) -> dict[str, Saved]:
    if run.saved is None:
        claim, found = run.claim, []
        if claim and claim.number > 1:
            found = run.wait_out(lambda: run.servers.saved(claim))
        run.saved = {each.name: each for each in found}
    return run.saved


def value_of(saved: Saved) -> Any:
    return from_json(saved.value or "null")


def encoded(run: Run, value: object, what: str) -> str:
    return to_json(value, what, run.servers.settings.max_payload_bytes)


def save(run: Run, saved: Saved, seconds: float = 0) -> None:
    """Return once it is on disk. If the job is no longer this run's, end the attempt instead."""

    def write(claim: Claim, transaction: FencedSession | None) -> Saved | None:
        return saved if run.servers.save(claim, saved, seconds, transaction) else None

    if run.claim:
        commit(run, write)
    else:
        saved_by(run)[saved.name] = saved


def commit(run: Run, write: Write) -> Saved:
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
        return run.wait_out(lambda: write(claim, None))
    try:
        return write(claim, run.transaction)
    except Exception as error:
        # The commit may have gone through. Only the next attempt can know, so this one must end.
        if trouble := run.trouble_behind(error):
            run.leave(trouble)
        raise
