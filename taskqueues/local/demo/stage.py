"""The harness for both demos: it runs the stack, starts bots, sends jobs and checks the results."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest

from rich.console import Console
from sqlalchemy import select
from sqlalchemy.orm import Session

from taskqueues.api.enqueue import enqueue
from taskqueues.errors import TaskQueuesError
from taskqueues.local.account import private_folder
from taskqueues.local.child import Child
from taskqueues.local.demo.tasks import APP_PATH, app, runs, work
from taskqueues.local.stack import Stack, local_stack
from taskqueues.model.dimensions import Dimensions, Normalised, normalise_bot, normalise_task
from taskqueues.model.records import JobState

_LONGEST_WAIT = 60


@dataclass(frozen=True)
class SentJob:
    label: str
    job_id: str
    needs: Normalised

    def has_ended(self) -> bool:
        return app.jobs.get(self.job_id).ended_at is not None


class Demo:
    def __init__(self, stack: Stack, console: Console) -> None:
        self.stack = stack
        self.console = console
        self.bots: dict[str, Normalised] = {}

    def start_bot(self, name: str, dimensions: Dimensions, *options: str) -> Child:
        self.bots[name] = has = normalise_bot({"id": name, **dimensions})
        flags = [f"--dimension={key}={value}" for key, values in has.items() for value in values]
        # Each bot stands for a machine, and a machine's workers lock their devices in TMPDIR.
        env = {"TMPDIR": str(private_folder(self.stack.folder / name))}
        return self.stack.worker(name, "--concurrency=1", *flags, *options, env=env)

    def send(self, session: Session, label: str, dimensions: Dimensions) -> SentJob:
        result = enqueue(session, work.s(), dimensions=dimensions)
        return SentJob(label, result.id, normalise_task(dimensions))

    def wait(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT
        while not condition():
            self.stack.check()
            if time.monotonic() > deadline:
                raise TaskQueuesError(f"gave up waiting for {what} after {_LONGEST_WAIT} seconds")
            time.sleep(0.1)

    def wait_for(self, sent_jobs: Sequence[SentJob]) -> None:
        for sent in sent_jobs:
            self.wait(sent.label, sent.has_ended)

    def notes_of(self, job_id: str) -> list[str]:
        """Return the notes that the demo's tasks wrote under this job id or label, in order."""
        notes = select(runs.c.note).where(runs.c.job_id == job_id).order_by(runs.c.number)
        with app.engine.connect() as connection:
            return list(connection.scalars(notes))

    def workers_that_ran(self, sent: SentJob) -> list[str]:
        return self.notes_of(sent.job_id)

    def fault_of(self, sent: SentJob) -> str | None:
        """Say what went wrong, unless the job ran once on a worker that has what it needs."""
        job, workers = app.jobs.get(sent.job_id), self.workers_that_ran(sent)
        if job.state != JobState.SUCCEEDED:
            return f"{sent.label} is {job.state}: {job.error}"
        if len(workers) != 1:
            return f"{sent.label} ran {len(workers)} times"
        if not satisfies(self.bots.get(workers[0], {}), sent.needs):
            return f"{sent.label} ran on {workers[0]}, which does not match"
        return None


def satisfies(has: Normalised, needs: Normalised) -> bool:
    """Return True if a bot with the dimensions `has` meets `needs`.

    This deliberately does not use the library's matching code, since it is used to check that.
    """

    def meets(key: str, value: str) -> bool:
        if key.endswith("!="):
            return value not in has.get(key[:-2], ())
        if key == (name := key.rstrip("<>=")):
            return any(operand in has.get(key, ()) for operand in value.split("|"))
        bounds = [
            (k[len(name) :], v) for k in needs if k.rstrip("<>=") == name != k for v in needs[k]
        ]
        return any(all(_holds(own, *bound) for bound in bounds) for own in has.get(name, ()))

    return all(meets(key, value) for key, values in needs.items() for value in values)


def _holds(own: str, comparison: str, bound: str) -> bool:
    if not all(part.isascii() and part.isdigit() for part in own.split(".")):
        return False
    parts = zip_longest(map(int, own.split(".")), map(int, bound.split(".")), fillvalue=0)
    difference = next((a - b for a, b in parts if a != b), 0)
    return ("<" if difference < 0 else ">" if difference else "=") in comparison


def fail_on(faults: Sequence[str | None]) -> None:
    if found := [fault for fault in faults if fault]:
        raise TaskQueuesError(f"{len(found)} things went wrong: " + "; ".join(found[:5]))


@contextmanager
def running_demo(console: Console) -> Iterator[Demo]:
    console.print("Starting PostgreSQL, Redis, a relay and a system worker ...")
    with local_stack(app, APP_PATH) as stack:
        runs.create(app.engine, checkfirst=True)
        try:
            stack.relay()
            stack.system_worker()
            yield Demo(stack, console)
        finally:
            stack.retire(stack.roles)
            runs.drop(app.engine)
