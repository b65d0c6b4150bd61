"""A *turn*: what a pool process does from the moment it is given a job until it reports back.

It claims and runs that job. It then takes about 20 ms of further jobs from Redis, a *set*, and in
one round trip commits the last job and claims those. It goes on like that from set to set. The turn
ends when the process finds nothing more to take, when a job has run long, or after `_TURN_SECONDS`.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from billiard.einfo import ExceptionInfo
from celery import Task, current_app

from taskqueues.celery_hooks.patches import prefork
from taskqueues.celery_hooks.patches.tracer import Tracer
from taskqueues.db.outage import retry_during_outage
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Delivery, Outcome, succeeded_or_failed
from taskqueues.model.batching import LATEST_START_SECONDS, batching_of
from taskqueues.model.messages.payload import Decoded
from taskqueues.running.run import NO_LONGER_OURS, Stopped
from taskqueues.running.slot import Slot, Uncommitted
from taskqueues.servers.interface import direct_servers_of
from taskqueues.worker import events, programs
from taskqueues.worker.bot import units
from taskqueues.worker.bot.resources import Holding
from taskqueues.worker.logs.jobs import Capture
from taskqueues.worker.pool import attempt, own_process
from taskqueues.worker.pool.attempt import Finished, new_run, run_one
from taskqueues.worker.pool.batch import Batch
from taskqueues.worker.pool.execute import Executor
from taskqueues.worker.pool.taking import Permission, Taker

logger = logging.getLogger(__name__)

# So a change in what the worker should take, such as a new queue or a `rate_limit`, reaches every
# pool process within this time.
_TURN_SECONDS = 0.25
# A pool process whose turn has lasted this long gives its idle connections back to PostgreSQL.
_LONG_SECONDS = 2
# A bot must not fail a whole queue before its main process can put it on probation. So a turn ends
# if its first job fails, or later after this many failures in a row.
_MOST_FAILURES = 2


class Handover(NamedTuple):
    """What the main process gives to the pool."""

    task: Task
    delivery: Delivery
    slot: Slot
    holding: Holding
    capture: Capture
    has_own_process: bool = False
    # None if the pool is to run only this delivery.
    permission: Permission | None = None
    # The fields of the job's `Request`, if the main process has made one. That sends its events.
    request: Decoded | None = None
    sends_events: bool = False
    # By task: how many failures in a row have a prefork process replaced. See `own_process.py`.
    patience: Mapping[str, int] = {}
    # In a pool that shares the main process: tells the stand-in of jobs.
    before_claim: Callable[[Delivery], None] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """Send the task by its name, since a package's own task class may not be picklable."""
        return _handover_of, (self.task.name, *self[1:])


def _handover_of(task_name: str, *rest: object) -> Handover:
    return Handover._make((current_app.tasks[task_name], *rest))


@dataclass
class Report:
    """What the pool gives back."""

    # How many jobs of each task have run.
    jobs: Counter[str] = field(default_factory=Counter)
    # The jobs that could not be claimed, as after a revoke.
    unclaimed: list[str] = field(default_factory=list)
    # For the bot's probation: whether any job has succeeded, and how many have failed since.
    any_succeeded: bool = False
    failures: int = 0
    patience: dict[str, int] = field(default_factory=dict)
    # For a job that has a `Request` and has committed: the argument of its `on_success`.
    outcome: tuple[bool, ExceptionInfo | str | None, float | None] | None = None

    def note(self, succeeded: bool | None) -> None:
        """Count a job for the bot's probation. None means that it neither succeeded nor failed."""
        if succeeded is not None:
            self.any_succeeded |= succeeded
            self.failures = 0 if succeeded else self.failures + 1


def celerys_tracer(task: Task) -> Tracer:
    tracer: Tracer = task.__trace__
    return tracer


def run_turn(handover: Handover) -> Report:
    """The function that the pool is given."""
    turn, slot = Turn(handover, celerys_tracer), handover.slot
    if not slot.enter():
        return turn.report
    try:
        with ExitStack() as cleanup:
            if handover.has_own_process:
                cleanup.enter_context(own_process.sigterm.deferred(slot))
                cleanup.enter_context(turn.servers.closing_idle_connections_after(_LONG_SECONDS))
                cleanup.callback(programs.set_mark, None)
            turn.run_or_lose()
        if not slot.leave():
            raise Stopped
    except Stopped:
        if handover.has_own_process:
            raise
    return turn.report


class Turn:
    def __init__(self, handover: Handover, tracer_of: Callable[[Task], Tracer]) -> None:
        self._handover, self._slot, app = handover, handover.slot, handover.task.app
        self._tasks = app.tasks
        # A remote worker has no `DirectServers`. It never needs their methods, since it has no
        # permission to take jobs, and its job comes claimed.
        self.servers = direct_servers_of(app)
        # The set that has been taken last.
        self._delivery = handover.delivery
        self.execute = Executor(
            app,
            handover.delivery.worker,
            handover.request,
            tracer_of,
            handover.capture,
            sends_events=handover.sends_events,
        )
        self._taker = handover.permission and Taker(
            self.servers, handover.permission, handover.task, handover.delivery
        )
        self._ends_at = time.monotonic() + _TURN_SECONDS
        self.report = Report()

    def run_or_lose(self) -> None:
        try:
            self.run()
        except units.UnitTaken as error:
            retry_during_outage(partial(self._return_unstarted, str(error)))
        except Exception as error:  # a thread pool would swallow it
            logger.exception("The attempt at job %r broke off", self._delivery.ids[0])
            with suppress(TaskQueuesError):  # if this fails too, the relay takes the jobs back
                endings = self._delivery.all_ending(Outcome.LOST, f"it raised {error!r}")
                self.servers.settle(self._delivery, endings)

    def run(self) -> None:
        delivery, claims = self._delivery, list[Claim]()
        if self._taker and (taken := self._taker.first_set()) is not delivery:
            self._slot.expect(taken)
            delivery = self._taker.next_set()
        with units.holding(self._handover.holding.locks, programs.mark_of(delivery.token)):
            while True:
                self._delivery = delivery
                if len(claims) < len(delivery.ids):
                    claims = self._claim(delivery)
                finished, upcoming = self._run_set(delivery, claims)
                claims = self._commit(delivery, finished, upcoming)
                if upcoming is None:
                    return
                delivery = upcoming

    def _return_unstarted(self, reason: str) -> None:
        if (delivery := self._delivery).granted:
            self.servers.settle(delivery, delivery.all_ending(Outcome.REQUEUED, reason))
        else:
            self.servers.give_back(delivery, delivery.ids)

    def _claim(self, delivery: Delivery) -> list[Claim]:
        if self._handover.before_claim:
            self._handover.before_claim(delivery)
        if delivery.granted:
            return [delivery.granted]
        claims = retry_during_outage(lambda: self.servers.claim(delivery))
        if len(claims) < len(delivery.ids):
            for job_id in set(delivery.ids).difference(claim.id for claim in claims):
                logger.info("Job %r is not this worker's to run; dropping the message", job_id)
                self.report.unclaimed.append(job_id)
        return claims

    def _run_set(
        self, delivery: Delivery, claims: list[Claim]
    ) -> tuple[list[Finished], Delivery | None]:
        """Run the jobs. Return those that are yet to commit, and the next set, if there is one."""
        held = self._taker.held if self._taker else None
        self._slot.hold(delivery, claims, held)
        is_batch = bool(claims and batching_of(self._tasks[claims[0].task]))
        finished, begun = (self._run_batch if is_batch else self._run_in_order)(delivery, claims)
        if not self._slot.close_set():
            # The main process has taken over all but the latest job.
            latest = claims[begun - 1].id
            return [job for job in finished if is_batch or job.ending.id == latest], None
        rest = [claim.id for claim in claims[begun:]]
        if self._taker and not rest and self._may_go_on(self._taker):
            return finished, self._next_set(self._taker, delivery, finished)
        self._commit(delivery, finished)
        # Each give-back goes to the front of the list, so the later jobs go first.
        if held:
            retry_during_outage(lambda: self.servers.give_back(held, held.ids))
        if rest and not delivery.granted:  # else the worker is stopping, and will tell the gateway
            retry_during_outage(lambda: self.servers.give_back(delivery, rest))
        return [], None

    def _run_in_order(self, delivery: Delivery, claims: list[Claim]) -> tuple[list[Finished], int]:
        """Return the jobs that are yet to commit, and how many have begun."""
        slot, mark, waiting = self._slot, programs.mark_of(delivery.token), list[Finished]()
        previous, now = None, time.monotonic()
        latest_start = now + LATEST_START_SECONDS
        for index, claim in enumerate(claims):
            must_stop = index and (now > latest_start or self._must_report())
            if must_stop or not slot.begin(index, previous):
                return waiting, index
            if self._handover.has_own_process:
                programs.set_mark(mark + index)
            run, began, previous = new_run(self.servers, claim, slot), now, None
            run.devices = self._handover.holding.devices
            try:
                job = run_one(run, claim, self.execute)
                if self._handover.has_own_process and _was_cut_off(job.ending.error):
                    own_process.kill_programs(mark + index)
                if job.can_wait:
                    # Its own run has nothing more to commit, and keeping hundreds of those would
                    # cost garbage collections.
                    waiting.append(Finished(waiting[0].run, *job[1:]) if waiting else job)
                    previous = Uncommitted(job.ending, self.execute.events.get(claim.id, []))
                else:
                    self._commit(delivery, [job])
            finally:
                run.transaction.close()
            now = time.monotonic()
            self._count(delivery, claim.task, [job], now - began)
        return waiting, len(claims)

    def _run_batch(self, delivery: Delivery, claims: list[Claim]) -> tuple[list[Finished], int]:
        if not self._slot.begin(0):
            return [], 0
        if self._handover.has_own_process:
            programs.set_mark(programs.mark_of(delivery.token))
        task, finished = self._tasks[claims[0].task], list[Finished]()

        def commit(jobs: list[Finished]) -> None:
            self._commit(delivery, jobs)
            finished.extend(jobs)

        devices = self._handover.holding.devices
        waiting = Batch(task, self._slot, devices, self.execute, commit).run(claims)
        self._count(delivery, task.name, finished + waiting, 0)
        return waiting, len(claims)

    def _may_go_on(self, taker: Taker) -> bool:
        is_stopping = self._slot.stopping or self._slot.is_stopped
        return not (is_stopping or taker.is_stale or self._must_report() or self._jobs_left() < 1)

    def _next_set(
        self, taker: Taker, delivery: Delivery, finished: list[Finished]
    ) -> Delivery | None:
        if not taker.held and time.monotonic() < self._ends_at:
            endings = [job.ending for job in finished]
            if taken := taker.take(self._jobs_left(), endings, delivery.lane):
                self._slot.expect(taken)
        return taker.next_set() if taker.held else None

    def _commit(
        self, delivery: Delivery, jobs: list[Finished], upcoming: Delivery | None = None
    ) -> list[Claim]:
        """Settle the jobs and send their events. Return any `upcoming` jobs that it has claimed."""
        if not jobs:
            return []
        if upcoming:
            if self._handover.before_claim:
                self._handover.before_claim(upcoming)
            committed, claims = attempt.settle_and_claim(self.servers, delivery, jobs, upcoming)
        else:
            committed, claims = attempt.settle(self.servers, delivery, jobs), []
        if unsent := self.execute.events:
            found = [event for job in committed for event in unsent.pop(job.ending.id, ())]
            events.send(self.servers, delivery.worker, found)
        if self._handover.request and committed and (traced := self.execute.traced):
            shown = traced.retval if traced.info else traced.retstr
            self.report.outcome = bool(traced.info), shown, traced.runtime
        return claims

    def _count(self, delivery: Delivery, task: str, jobs: Sequence[Finished], took: float) -> None:
        """Count one job, or one batch."""
        report, endings = self.report, [job.ending for job in jobs]
        verdict = endings[0].outcome is Outcome.SUCCEEDED or succeeded_or_failed(endings)
        if report.jobs and self._handover.has_own_process:  # the pool has counted the first
            prefork.tasks_of_process.left -= 1
        report.jobs[task] += len(jobs)
        if self._taker:
            self._taker.timings.note(task, took)
        if delivery.bot:
            report.note(verdict)
        if self._handover.has_own_process and verdict is not None:
            known = report.patience.get(task) or self._handover.patience.get(task)
            if learnt := own_process.failures.note(task, endings[0].id, known, succeeded=verdict):
                report.patience[task] = learnt

    def _must_report(self) -> bool:
        """Say whether the bot may be broken, or this process must be replaced."""
        is_failing = self.report.failures >= (_MOST_FAILURES if self.report.any_succeeded else 1)
        return is_failing or prefork.tasks_of_process.is_leaving or prefork.is_over_memory()

    def _jobs_left(self) -> float:
        """Return how many more jobs this process may take under `max_tasks_per_child`."""
        return prefork.tasks_of_process.left if self._handover.has_own_process else math.inf


def _was_cut_off(error: str | None) -> bool:
    """Say whether the attempt has ended without waiting for its programs.

    After a timeout, `subprocess` kills only the shell, and not the programs that it has started.
    """
    causes = (NO_LONGER_OURS, "SoftTimeLimitExceeded", "subprocess.TimeoutExpired")
    return error is not None and any(cause in error for cause in causes)
