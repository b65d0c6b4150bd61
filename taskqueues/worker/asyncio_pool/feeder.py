"""Taking, claiming and committing the asyncio pool's jobs in sets.

The main process fetches one job. For the next second, or until there is nothing more to take, one
thread then claims as many further jobs as the pool has free places. Another commits whichever jobs
have finished since its last commit. Neither waits for more jobs to gather.
"""

import logging
import time
import uuid
from collections import defaultdict
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from taskqueues.background import Loop
from taskqueues.db.outage import retry_during_outage
from taskqueues.model.attempts import Claim, Delivery, Outcome, succeeded_or_failed
from taskqueues.model.records import Lane
from taskqueues.running.run import Stopped
from taskqueues.running.slot import Slot
from taskqueues.worker.asyncio_pool.bridge import Job
from taskqueues.worker.asyncio_pool.loop import SharedLoop
from taskqueues.worker.bot.resources import NOTHING
from taskqueues.worker.main.consumer import has_own_strategy
from taskqueues.worker.main.cuts import Remainder, tell_of_revoked
from taskqueues.worker.main.process import MainProcess
from taskqueues.worker.main.supervisor import Assignment
from taskqueues.worker.pool import attempt
from taskqueues.worker.pool.attempt import Finished, new_run, run_one
from taskqueues.worker.pool.execute import Executor
from taskqueues.worker.pool.taking import Taker
from taskqueues.worker.pool.turn import Handover, Report, celerys_tracer

if TYPE_CHECKING:
    from taskqueues.worker.asyncio_pool.pool import Places

logger = logging.getLogger(__name__)

_TURN_SECONDS = 1
# Larger sets would start, end and commit in waves, with the loop idle in between.
_MOST_AT_ONCE = 50
# The supervisor leaves a new job alone for this long, unless it is to be stopped.
_UNWATCHED_SECONDS = 0.2
# The least time between two commits, so that jobs which finish one by one still share them.
_COMMIT_PAUSE = 0.004


class _Done(NamedTuple):
    assignment: Assignment
    claim: Claim
    execute: Executor
    # None if the run has been stopped or has broken off.
    job: Finished | None
    is_committed: bool


class Feeder:
    def __init__(self, main: MainProcess, loop: SharedLoop, places: "Places") -> None:
        self._main, self._loop, self._places = main, loop, places
        self._servers = main.direct_servers
        self._turns: SimpleQueue[Handover] = SimpleQueue()
        self._done: SimpleQueue[_Done] = SimpleQueue()
        self._threads = Loop("taking jobs", self._take_turn), Loop("committing", self._commit_some)
        self.is_taking = False
        # The jobs that it has taken and not yet committed. Celery has no `Request` for them.
        self.running: set[Assignment] = set()
        self._tasks = [
            task
            for task in main.worker.app.tasks.values()
            if main.runs_on_loop(task) and not has_own_strategy(task)
        ]

    def begin_turn(self, first: Handover) -> None:
        if not self.is_taking:
            self.is_taking = True
            self._turns.put(first)
            for thread in self._threads:
                thread.start()

    def _take_turn(self) -> float:
        first = self._turns.get()
        try:
            self._take_after(first)
        finally:
            self.is_taking = False
            self._main.on_free_place()
        return 0

    def _take_after(self, first: Handover) -> None:
        main, ends_at = self._main, time.monotonic() + _TURN_SECONDS
        assert first.permission
        taker = Taker(self._servers, first.permission, first.task, first.delivery)
        tasks = [task for task in self._tasks if not main.needs_request(task)]
        for task in tasks:
            main.logs.capture_for(task)
        execute = Executor(
            main.worker.app,
            first.delivery.worker,
            None,
            celerys_tracer,
            first.capture,
            sends_events=first.sends_events,
        )
        # Jobs can commit together only if they share a token. So a lane keeps its token for the
        # whole turn, unless a job comes a second time: its last attempt may still be running.
        tokens, seen = defaultdict[Lane, str](lambda: str(uuid.uuid4())), set[str]()
        while (left := ends_at - time.monotonic()) > 0:
            places, claims = self._places.take(_MOST_AT_ONCE, left), list[Claim]()
            try:
                if not places or main.heartbeat.is_shutting_down:
                    return
                if not (delivery := taker.take_to_start_at_once(tasks, places)):
                    return
                if not seen.isdisjoint(delivery.ids):
                    tokens.clear()
                    seen.clear()
                seen.update(delivery.ids)
                delivery = delivery._replace(token=tokens[delivery.lane])
                if first.before_claim:
                    first.before_claim(delivery)
                claims = retry_during_outage(partial(self._servers.claim, delivery))
                self._start(delivery, claims, execute)
            finally:
                self._places.release(places - len(claims))
            if len(claims) < len(delivery.ids):
                tell_of_revoked(main, set(delivery.ids) - {x.id for x in claims}, delivery.lane)

    def _start(self, whole: Delivery, claims: list[Claim], execute: Executor) -> None:
        main, jobs, check_at = self._main, [], time.monotonic() + _UNWATCHED_SECONDS
        for claim in claims:
            delivery, slot = whole._replace(ids=[claim.id], tickets=()), Slot()
            job = Job(self._loop.bridge, claim.task, claim.id)
            slot.excused_seconds = job.stalled_by_others
            slot.enter()
            slot.hold(delivery, [claim], None)
            assignment = Assignment(
                delivery=delivery,
                slot=slot,
                holding=NOTHING,
                take_over=partial(Remainder, main, delivery, slot, None),
                may_take_more=False,
                check_at=check_at,
            )
            main.supervisor.watch(assignment)
            self.running.add(assignment)
            if main.heartbeat.is_shutting_down:
                slot.note_shutdown()
            jobs.append((job, partial(self._run, assignment, claim, execute)))
        self._loop.run_jobs(jobs)

    def _run(self, assignment: Assignment, claim: Claim, execute: Executor) -> None:
        """Run one job. This is called on the event loop."""
        slot, delivery, job, is_committed = assignment.slot, assignment.delivery, None, False
        run = new_run(self._servers, claim, slot)
        try:
            if slot.begin(0):
                job = run_one(run, claim, execute)
                slot.close_set()
                if is_committed := not job.can_wait:
                    job = job if attempt.settle(self._servers, delivery, [job]) else None
        except Stopped:
            job = None
        except Exception as error:
            logger.exception("The attempt at job %r broke off", claim.id)
            self._main.record(delivery, delivery.all_ending(Outcome.LOST, f"it raised {error!r}"))
            job = None
        finally:
            run.transaction.close()
            self._done.put(_Done(assignment, claim, execute, job, is_committed))

    def _commit_some(self) -> float:
        found, by_token = [self._done.get()], defaultdict[str, list[_Done]](list)
        while not self._done.empty():
            found.append(self._done.get())
        for done in found:
            by_token[done.claim.token].append(done)
        began = time.monotonic()
        for group in by_token.values():
            try:
                self._commit(group)
            except Exception:  # their leases expire, and they run again
                logger.exception("Could not commit job %r and its set", group[0].claim.id)
            for done in group:
                self.running.discard(done.assignment)
                self._main.supervisor.release(done.assignment)
            self._places.release(len(group))
        time.sleep(max(began + _COMMIT_PAUSE - time.monotonic(), 0))
        return 0

    def _commit(self, group: list[_Done]) -> None:
        delivery, unsent = group[0].assignment.delivery, group[0].execute.events
        committed = [done.job for done in group if done.job and done.is_committed]
        if waiting := [done.job for done in group if done.job and not done.is_committed]:
            ids = [job.ending.id for job in waiting]
            committed += attempt.settle(self._servers, delivery._replace(ids=ids), waiting)
        if unsent:
            self._main.send_events([e for job in committed for e in unsent.pop(job.ending.id, ())])
        report = Report()
        report.jobs.update([done.claim.task for done in group])
        for job in committed if delivery.bot else ():
            report.note(succeeded_or_failed([job.ending]))
        self._main.count(delivery, report, None)
