"""The named parts of a job's function: its steps and its waits. Each is done once for the job."""

import time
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

# Stores something under the claim's fence, and returns it. It returns None if the fence refuses.
Write = Callable[[Claim, FencedSession | None], Saved | None]


# Each attempt reads all of the job's parts.
MOST_PARTS = 10_000

_inside: ContextVar["Step | None"] = ContextVar("taskqueues_step", default=None)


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


def come_to(run: Run, name: str, kind: Kind) -> Saved | None:
    """Note that the attempt has come to a part, and return what has been saved of it."""
    if run.left_with:
        run.leave(run.left_with)
    check_name(name, f"the name of the {kind}")
    if (step := _inside.get()) and step.run is run:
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
        """As read back from JSON, so that it is the same in every attempt."""
        assert self.saved
        return value_of(self.saved)

    @contextmanager
    def running(self) -> Iterator[Callable[[object], None]]:
        """The block is to give its value to the function that this yields.

        If it raises, what it has written is undone, and the step's name can be used again.
        """
        run, began, values = self.run, time.monotonic(), list[str]()
        undo, earlier_hooks = run.transaction.savepoint(), len(run.after_commit)
        what = f"the value of the step {show(self.name)}"
        try:
            with Scoped(_inside, self):
                yield lambda value: values.append(encoded(run, value, what))
        except Exception as error:
            run.parts.raised.append((error, None))
            run.parts.names.discard(self.name)
            del run.after_commit[earlier_hooks:]
            undo()
            raise
        self.saved = Saved(self.name, Kind.STEP, values[0], number=_next_number(run))
        save(run, self.saved, time.monotonic() - began)
        # The step will not run again to register these, so they cannot wait for the job's end.
        while run.claim and len(run.after_commit) > earlier_hooks:
            call_logged(run.after_commit.pop(earlier_hooks))


def wait(run: Run, name: str, kind: Kind, begin: Callable[[Wait], Wait]) -> Saved:
    """Return a wait that has ended, or suspend the job. `begin` fills in its terms."""
    assert run.claim
    saved = come_to(run, name, kind)
    if not (saved and saved.ended_at):
        asked = Wait(name, kind, _next_number(run))
        asked = asked if saved and kind == Kind.CALL else begin(asked)
        saved = commit(run, lambda claim, session: run.servers.wait(claim, asked, session))
    if not saved.ended_at:
        run.leave(Ending(run.claim.id, Outcome.SUSPENDED, waits_for=name))
    return saved


def _next_number(run: Run) -> int:
    known = saved_by(run)
    return len(known) - (CHECKPOINT in known) + 1
