"""Handling the waiting jobs whose deadline has passed: each expires or moves to its next slice.

A *slice* is one set of dimensions, with the time for which the job is offered to the bots that have
them. For example, a job may ask for a GPU for 60 seconds, and then for any machine. A new job with
slices has no queue yet, and is placed in its first slice here too.
"""

from collections.abc import Callable
from functools import partial

from taskqueues.db.engine import Database
from taskqueues.matching.capacity import Capacity
from taskqueues.matching.identity import Needs
from taskqueues.matching.routes import GarbledRoute, slices_of
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import NO_SLICE_YET
from taskqueues.settings import Settings
from taskqueues.store.dispatch import expiry
from taskqueues.store.dispatch.detoured import failed_on
from taskqueues.store.dispatch.expiry import Overdue, Placement
from taskqueues.store.lifecycle.conclude import conclude_waiting


class Expirer:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        capacity: Capacity,
        on_placed: Callable[[set[str]], None] = lambda _: None,
    ) -> None:
        """`on_placed` is called with the queues into which jobs have been moved."""
        self._db = db
        self._settings = settings
        self._capacity = capacity
        self._on_placed = on_placed
        self._newest_first = False

    def decide_some(self) -> bool:
        """Expire or move one batch of overdue jobs, and return whether there were any.

        Calls alternate between the oldest and the newest overdue jobs. So a job whose slice has
        just begun is placed in time, even behind a large backlog of expired jobs.
        """
        jobs = expiry.overdue(self._db, newest_first=self._newest_first)
        self._newest_first = bool(jobs) and not self._newest_first
        answers: dict[tuple[str, str], bool] = {}

        def has_capacity(needs: Needs, besides: str = "") -> bool:
            if (key := (needs.name, besides)) not in answers:
                capacity = self._capacity
                answers[key] = (
                    capacity.besides(needs, besides) if besides else capacity.certainly(needs)
                )
            return answers[key]

        retried = [job.id for job in jobs if job.slice == NO_SLICE_YET and job.attempts]
        failed = {each.id: each.worker for each in failed_on(self._db, retried)}

        def verdict_for(job: Overdue) -> Placement | Ending:
            # A retry passes over the slices that only the bot on which it failed can serve.
            if node := failed.get(job.id):
                elsewhere = decide(job, partial(has_capacity, besides=node), waits=False)
                if isinstance(elsewhere, Placement):
                    return elsewhere
            return decide(job, has_capacity)

        verdicts = [(job, verdict_for(job)) for job in jobs]
        moves = [(job, verdict) for job, verdict in verdicts if isinstance(verdict, Placement)]
        self._on_placed(expiry.place(self._db, moves))
        if endings := [verdict for _, verdict in verdicts if isinstance(verdict, Ending)]:
            generations = [job.generation for job in jobs]
            self._db.transact(
                lambda sql: conclude_waiting(sql, self._settings, endings, generations)
            )
        return bool(jobs)


def decide(
    job: Overdue, has_capacity: Callable[[Needs], bool], *, waits: bool = True
) -> Placement | Ending:
    """Move the job to its next usable slice, or end it if there is none.

    A slice is usable if it has not run out, and it has a live bot. With `waits`, its
    `wait_for_capacity` will do too.
    """
    if job.expired or job.slice is None:
        return Ending(job.id, Outcome.EXPIRED, "expired before it started")
    try:
        slices = slices_of(job.plan)
    except GarbledRoute as error:
        return Ending(job.id, Outcome.FAILED, str(error))
    deadline, any_ran_out = job.due_at, job.slice != NO_SLICE_YET
    for index, piece in enumerate(slices):
        deadline += piece.expiration
        if index <= job.slice:
            continue
        if deadline <= job.now:
            any_ran_out = True
        elif (waits and piece.wait_for_capacity) or has_capacity(piece.needs):
            return Placement(piece.needs.name, index, deadline)
    if job.is_half_done:
        # The task suspended itself or handed itself back, so expiring the job would lose work. It
        # waits with no deadline, in the first slice that has a live bot, or else in its first
        # slice.
        index = next((n for n, piece in enumerate(slices) if has_capacity(piece.needs)), 0)
        return Placement(slices[index].needs.name, index, None)
    if any_ran_out:
        return Ending(job.id, Outcome.EXPIRED, "its slices ran out before a bot claimed it")
    return Ending(job.id, Outcome.NO_RESOURCE, "no live bot matches any of its slices")
