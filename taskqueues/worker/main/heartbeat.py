"""Renewing a worker's leases, and stopping the runs that have lost theirs.

It has a thread of its own in the main process, since the event loop stops while the broker is away,
and while a solo or gevent pool runs a task that does not yield. For a task that holds the main
process's GIL, see `stand_in.py`.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from taskqueues.background import Loop
from taskqueues.model.attempts import Delivery, Lease, Leases
from taskqueues.servers.interface import Servers
from taskqueues.worker.main.stand_in import StandIn
from taskqueues.worker.main.supervisor import Assignment, Cause

_BEATS_PER_LEASE = 3
# Between two renewals, however often `beat_soon` is called.
_SHORTEST_PAUSE = 0.05


class Heartbeat:
    def __init__(
        self,
        servers: Servers,
        assignments: Callable[[], list[Assignment]],
        postponed: Callable[[], list[Delivery]],
        stop: Callable[[Assignment, Cause], None],
        stand_in: StandIn | None,
        *,
        hears_broadcasts: bool,
        beside_gevent: bool,
    ) -> None:
        """`postponed` returns the deliveries that wait for `rate_limit`, or for a process."""
        self._hears_broadcasts = hears_broadcasts
        self._servers = servers
        self._assignments = assignments
        self._stop = stop
        self._postponed = postponed
        self._stand_in = stand_in
        self._arriving: list[Delivery] = []
        self._lease = servers.settings.lease_seconds
        self._interval = self._lease / _BEATS_PER_LEASE
        # When the last renewal that worked began.
        self._renewed_at = time.monotonic()
        # It never stops: a warm shutdown waits for the running jobs, which still need their leases.
        self.loop = Loop("renewing leases", self._beat, 0.3, beside_gevent=beside_gevent)
        self.is_shutting_down = False

    def beat_soon(self) -> None:
        """This takes no lock, so a signal handler or a greenlet may call it."""
        self.loop.wake()

    @contextmanager
    def keeping(self, arriving: list[Delivery]) -> Iterator[None]:
        """Keep the leases of jobs that a gateway has claimed, while they are passed to Celery.

        The first of them may take the GIL before the others have reached the pool.
        """
        self._arriving = arriving
        if self._stand_in:
            self._stand_in.before_claim(*arriving)
        try:
            yield
        finally:
            self._arriving = []

    def note_shutdown(self) -> None:
        """Flag the leases, so that if the worker is killed next, its jobs do not count as lost."""
        self.is_shutting_down, self._hears_broadcasts = True, False
        for each in self._assignments():
            each.slot.note_shutdown()
        self.beat_soon()

    def lease_left(self, age: float) -> float:
        """Return the seconds until the lease of a job that began `age` seconds ago may run out."""
        by_stand_in = self._stand_in.renewed_at.value if self._stand_in else 0
        return self._lease - min(time.monotonic() - max(self._renewed_at, by_stand_in), age)

    def _beat(self) -> float:
        began = time.monotonic()
        # These are read in the order in which a job passes through them, so that none is missed.
        arriving, postponed = self._arriving, self._postponed()
        # A job has no lease before its claim or after its settle. So one has lost its lease only
        # if its task was running both before and after the renewal.
        assignments = self._assignments()
        running = [each for each in assignments if each.slot.is_in_job]
        held = {each: each.deliveries() for each in assignments}
        deliveries = [
            delivery._replace(waited=each.seconds_waited) if each.seconds_waited else delivery
            for each, its in held.items()
            for delivery in its
        ]
        if deliveries:
            leases = self._servers.renew(deliveries, stopping=self.is_shutting_down)
            for each in running:
                self._act_on(each, held[each], leases)
        self._renewed_at = began
        if self._stand_in:
            claimed = [*deliveries, *arriving, *(each for each in postponed if each.granted)]
            self._stand_in.after_renewal(claimed, began, stopping=self.is_shutting_down)
        if postponed:
            self._servers.postpone(postponed)
        # A worker that hears no broadcasts learns of a cancel only by renewing.
        interval = self._interval if self._hears_broadcasts else min(self._interval, 1)
        time.sleep(_SHORTEST_PAUSE)
        return began + interval - time.monotonic()

    def _act_on(self, assignment: Assignment, renewed: list[Delivery], leases: Leases) -> None:
        remainder = assignment.remainder
        if not (remainder and any(each is remainder.delivery for each in renewed)):
            # Until its set is cut, a signal could hit another job. So look again after that.
            its = (leases.get((each.token, job)) for each in renewed for job in each.ids)
            if any(lease in (Lease.CANCELLED, Lease.TERMINATED) for lease in its):
                self.beat_soon()
            return
        if not assignment.slot.is_in_job:
            return
        delivery = remainder.delivery
        found = {leases.get((delivery.token, job_id)) for job_id in delivery.ids} - {None}
        if Lease.HELD not in found:
            assignment.slot.note_cancelled()
        if not found or Lease.TERMINATED in found:
            self._stop(assignment, Cause.TERMINATED if found else Cause.LEASE_LOST)
