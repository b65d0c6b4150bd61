"""Handling the waiting jobs whose deadline has passed: each expires or moves to its next slice.

A *slice* is one set of dimensions, with the time for which the job is offered to the bots that have
them. For example, a job may ask for a GPU for 60 seconds, and then for any machine. A new job with
slices has no queue yet, and is placed in its first slice here too.
"""

from collections.abc import Callable

from taskqueues.db.engine import Database
from taskqueues.matching.capacity import Capacity
from taskqueues.matching.identity import Needs
from taskqueues.matching.routes import GarbledRoute, slices_of
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import NO_SLICE_YET
from taskqueues.settings import Settings
from taskqueues.store.dispatch import expiry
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
        answers: dict[str, bool] = {}

        def has_capacity(needs: Needs) -> bool:
            if needs.name not in answers:
                answers[needs.name] = self._capacity.certainly(needs)
            return answers[needs.name]

        verdicts = [(job, decide(job, has_capacity)) for job in jobs]
        moves = [(job, verdict) for job, verdict in verdicts if isinstance(verdict, Placement)]
        self._on_placed(expiry.place(self._db, moves))
        if endings := [verdict for _, verdict in verdicts if isinstance(verdict, Ending)]:
            generations = [job.generation for job in jobs]
            self._db.transact(
                lambda sql: conclude_waiting(sql, self._settings, endings, generations)
            )
        return bool(jobs)


def decide(job: Overdue, has_capacity: Callable[[Needs], bool]) -> Placement | Ending:
    """Move the job to its next usable slice, or end it if there is none.

    A slice is usable if it has not run out, and it has a live bot or `wait_for_capacity`.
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
        elif piece.wait_for_capacity or has_capacity(piece.needs):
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
