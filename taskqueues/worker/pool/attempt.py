"""Calling a job's task as the current `Run`, and committing how that ended."""

import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from sqlalchemy.exc import SQLAlchemyError

from taskqueues.db.outage import retry_during_outage
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim, Delivery, Ending, Outcome
from taskqueues.model.records import ReadyChord, Writes
from taskqueues.model.text import first_line
from taskqueues.producer.collect import Collector, collecting
from taskqueues.running.run import Run, Stopped, running
from taskqueues.running.slot import Slot
from taskqueues.servers.interface import DirectServers, Servers, SettleContext, StartBody

T = TypeVar("T")

logger = logging.getLogger(__name__)

# Runs the task, and returns its ending. It discards from the `Run` whatever must not be committed
# with that ending.
Execute = Callable[[Run, Claim], Ending]


class Finished(NamedTuple):
    # The jobs of a batch share one.
    run: Run
    ending: Ending
    start_body: StartBody | None = None

    @property
    def can_wait(self) -> bool:
        """Say whether its commit can wait for other jobs, and be made by another process.

        An open transaction cannot, and its locks could block the next job. Nor could another
        process call the functions that wait for the commit.
        """
        return not (self.run.transaction.is_open or self.run.after_commit)


def new_run(servers: Servers, claim: Claim, slot: Slot) -> Run:
    # The next step's argument is this job's result.
    follow_ups = Collector(
        servers.database_url,
        continues=True,
        max_bytes=2 * servers.settings.max_result_bytes,
        writes=Writes(cause_id=claim.id),
    )
    return Run(servers, claim, servers.transaction(claim.token), follow_ups, slot)


def run_one(run: Run, claim: Claim, execute: Execute) -> Finished:
    ending = timed(run, lambda: execute(run, claim))
    if ending.traced:
        follow_ups = run.follow_ups.writes or None
        ending = ending._replace(follow_ups=follow_ups, has_dependants=claim.has_dependants)
    else:
        run.after_commit.clear()
    if run.parts:
        ending, run.parts = run.parts.completed(ending), None
    return Finished(run, ending, run.start_body if ending.traced else None)


def timed(run: Run, call: Callable[[], T]) -> T:
    """Call the task's code, as the run that is current. The slot's stopwatch has been started."""
    claimer = os.getpid()
    try:
        with running(run), collecting(run.follow_ups):
            value = call()
    finally:
        leave_if_forked(claimer)
        run.slot.reset_stopwatch()
        run.has_ended = True
    if run.slot.is_stopped:  # the task has caught the exception that was to stop it
        logger.warning("Job %r was stopped; nothing was committed", run.claims[0].id)
        raise Stopped
    return value


def settle(servers: Servers, delivery: Delivery, jobs: list[Finished]) -> list[Finished]:
    """Commit the jobs, and call what waited for that. Return those that were this worker's."""
    committed = _settle(servers, delivery, jobs)
    for run in dict.fromkeys(job.run for job in committed):
        run.call_after_commit()
    return committed


def settle_and_claim(
    servers: DirectServers, delivery: Delivery, jobs: list[Finished], upcoming: Delivery
) -> tuple[list[Finished], list[Claim]]:
    """Commit jobs that `can_wait`, and try to claim the `upcoming` ones in the same commit."""
    endings = [job.ending for job in jobs]
    try:
        ours, claims = servers.settle_and_claim(
            delivery, endings, partial(_start_body, jobs), upcoming
        )
    except (TaskQueuesError, SQLAlchemyError):
        return settle(servers, delivery, jobs), []
    return _only(ours, jobs), claims


def _settle(servers: Servers, delivery: Delivery, jobs: list[Finished]) -> list[Finished]:
    """Commit the jobs' endings, and return the jobs that were still this worker's."""
    run, endings = jobs[0].run, [job.ending for job in jobs]
    local = SettleContext(start_body=lambda chord: _start_body(jobs, chord))
    has_writes = run.transaction.is_open
    try:
        # Try only once: an error ends the task's transaction, and its writes cannot be replayed.
        if has_writes:
            ours = servers.settle(delivery, endings, local._replace(transaction=run.transaction))
        else:
            ours = retry_during_outage(lambda: servers.settle(delivery, endings, local))
    except (TaskQueuesError, SQLAlchemyError) as error:
        if len(jobs) > 1 and not has_writes:  # one at a time, so that only the job at fault fails
            return [each for job in jobs for each in _settle(servers, delivery, [job])]
        failure = Ending("", Outcome.FAILED, f"its commit failed ({first_line(error)})")
        if _settle_instead(servers, delivery, jobs, run.ending_if_not_at_fault(error) or failure):
            return []
        # The jobs are no longer running under our token, so this settle writes nothing. It only
        # finds out whether the first commit went through after all.
        ours = retry_during_outage(lambda: servers.settle(delivery, endings))
    if has_writes and len(jobs) > 1 and not ours:
        reason = "its batch was rolled back, since one of its jobs was cancelled or lost"
        _settle_instead(servers, delivery, jobs, Ending("", Outcome.INTERRUPTED, reason))
        return []
    return _only(ours, jobs)


def _only(ours: set[str], jobs: list[Finished]) -> list[Finished]:
    for job in jobs:
        if job.ending.id not in ours:
            logger.warning(
                "Job %r is no longer this worker's; nothing was committed", job.ending.id
            )
    return [job for job in jobs if job.ending.id in ours]


def _settle_instead(
    servers: Servers, delivery: Delivery, jobs: list[Finished], ending: Ending
) -> set[str]:
    """Roll the jobs' writes back, and give each of them this ending."""
    jobs[0].run.transaction.close()
    endings = [ending._replace(id=job.ending.id) for job in jobs]
    ours = retry_during_outage(lambda: servers.settle(delivery, endings))
    for job_id in ours:
        logger.warning("Job %r committed nothing: %s", job_id, ending.error)
    return ours


def _start_body(jobs: list[Finished], chord: ReadyChord) -> Writes | None:
    members = {member.id for member in chord.members}
    start = next((job.start_body for job in reversed(jobs) if job.ending.id in members), None)
    return start(chord) if start else None


def leave_if_forked(claimer: int) -> None:
    """Exit if this is a child process that the task forked, and it has left the task's code.

    The child shares its parent's claim and connections, so it must neither settle nor roll back.
    `claimer` is the parent's pid.
    """
    if os.getpid() == claimer:
        return
    error = sys.exception()
    code = error.code if isinstance(error, SystemExit) else error and 1
    if error and not isinstance(error, SystemExit):
        logger.error("A process that the task had forked failed", exc_info=error)
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        stream.flush()
    os._exit(code if isinstance(code, int) else int(bool(code)))
