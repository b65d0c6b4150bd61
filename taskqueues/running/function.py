"""The named parts of a job's function: its steps and its waits. Each is done once for the job."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from taskqueues.db.context import Setting
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.saved import CHECKPOINT, Kind, Saved, Wait
from taskqueues.model.text import check_name, show
from taskqueues.running import saving
from taskqueues.running.run import Run, call_logged

# Each attempt reads all of the job's parts.
MOST_PARTS = 10_000

_inside: ContextVar["Step | None"] = ContextVar("taskqueues_step", default=None)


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
    known = saving.saved_by(run)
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
        return saving.value_of(self.saved)

    @contextmanager
    def running(self) -> Iterator[Callable[[object], None]]:
        """The block is to give its value to the function that this yields.

        If it raises, what it has written is undone, and the step's name can be used again.
        """
        run, began, values = self.run, time.monotonic(), list[str]()
        undo, earlier_hooks = run.transaction.savepoint(), len(run.after_commit)
        what = f"the value of the step {show(self.name)}"
        try:
            with Setting(_inside, self):
                yield lambda value: values.append(saving.encoded(run, value, what))
        except Exception as error:
            run.parts.raised.append((error, None))
            run.parts.names.discard(self.name)
            del run.after_commit[earlier_hooks:]
            undo()
            raise
        self.saved = Saved(self.name, Kind.STEP, values[0], number=_next_number(run))
        saving.save(run, self.saved, time.monotonic() - began)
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
        saved = saving.commit(run, lambda claim, session: run.servers.wait(claim, asked, session))
    if not saved.ended_at:
        run.leave(Ending(run.claim.id, Outcome.SUSPENDED, waits_for=name))
    return saved


def _next_number(run: Run) -> int:
    known = saving.saved_by(run)
    return len(known) - (CHECKPOINT in known) + 1
