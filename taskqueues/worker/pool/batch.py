"""Running a batch: one call of the function, and then an ending for each of its jobs.

Afterwards each job goes through Celery's tracer, with its element in place of the function. So it
has its own hooks, signals, retry, result and next step.

If the function raises, the batch is split until the jobs at fault are alone.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import cast

from celery import Task, signals, states
from celery.app import trace
from celery.exceptions import SoftTimeLimitExceeded, TaskPredicate

from taskqueues.errors import GARBLED, TaskQueuesError
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.batching import BATCH_OVERRAN, SHARED_LOG
from taskqueues.model.messages.envelope import Call
from taskqueues.model.records import Result
from taskqueues.producer.collect import Collector
from taskqueues.running.run import Run, Stopped
from taskqueues.running.slot import Slot
from taskqueues.servers.interface import servers_of
from taskqueues.worker.logs import capture as log_capture
from taskqueues.worker.pool.attempt import Finished, new_run, run_one, timed
from taskqueues.worker.pool.batch_task import RetryAll, hide_errbacks
from taskqueues.worker.pool.execute import Executor
from taskqueues.worker.pool.outcome import CutShort
from taskqueues.worker.pool.task import as_job

logger = logging.getLogger(__name__)

_SUCCESS = Result(states.SUCCESS)
_HOOKS = ("before_start", "on_success", "after_return", "__call__")
# When splitting has found no call that succeeds, this many more single jobs are tried. If they fail
# too, the cause is probably an outage and not an item, so the rest fail without a call.
_PROBES = 3
_WITHHELD = "its batch failed; the details may hold other jobs' data, so see the worker's log"


class Batch:
    def __init__(
        self,
        task: Task,
        slot: Slot,
        devices: Mapping[str, list[str]],
        execute: Executor,
        commit: Callable[[list[Finished]], None],
    ) -> None:
        self._task, self._servers, self._slot = task, servers_of(task.app), slot
        self._devices, self._execute = devices, execute
        self._commit = commit
        self._calls: dict[str, Call] = {}
        own_most_lost = getattr(task, "max_lost_deliveries", None)
        self._may_repeat = (own_most_lost or self._servers.settings.max_lost_deliveries) > 1
        self._needs_tracer = (execute.sends_events and task.send_events) or _has_listeners(task)

    def run(self, claims: Sequence[Claim]) -> list[Finished]:
        """Run the jobs, and return those that are yet to commit."""
        for claim in claims:
            with suppress(*GARBLED):
                if len((call := self._execute.call_for(claim)).args) == 1 and not call.kwargs:
                    self._calls[claim.id] = call
        sound = [claim for claim in claims if claim.id in self._calls]
        # The tracer fails a garbled job, and one with other arguments.
        self._finish([claim for claim in claims if claim.id not in self._calls], {}, at_once=True)
        with self._execute.log_of(claims[0]):
            if _have_mixed_tags(claims):
                log_capture.add_to_log(SHARED_LOG)
            return self._run_splitting(sound) if sound else []

    def _run_splitting(self, claims: list[Claim]) -> list[Finished]:
        groups, waiting = [claims], list[Finished]()
        # One bad item costs as many failed calls in a row as the batch can be halved.
        failures, usual_failures = 0, (len(claims) - 1).bit_length() + 1
        while groups:
            group = groups.pop()
            if failures >= usual_failures and groups:
                groups.append(group)
                group = [groups[0].pop()]
                groups = list(filter(None, groups))
            with closing((shared := self._new_run(group)).transaction):
                found = self._call(shared, group)
                if not isinstance(found, Exception):
                    failures = 0
                    if sound := self._to_run_again(shared, group, found):
                        groups.append(sound)
                    else:
                        waiting = self._finish(group, found, shared, at_once=bool(groups))
                    continue
            failures += 1
            is_outage = failures >= usual_failures + _PROBES
            if len(group) > 1 and self._is_worth_splitting(found) and not is_outage:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
                continue
            if is_outage:
                group, groups = [*group, *(claim for each in groups for claim in each)], []
            waiting = self._fail(group, found, at_once=bool(groups))
        return waiting

    def _new_run(self, claims: Sequence[Claim]) -> Run:
        servers = self._servers
        transaction, sent = servers.transaction(claims[0].token), Collector(servers.database_url)
        return Run(servers, None, transaction, sent, self._slot, self._devices, batch=claims)

    def _call(self, shared: Run, claims: Sequence[Claim]) -> dict[str, object] | Exception:
        """Call the function, and return each job's element, or else what the function raised."""
        task, calls = self._task, [self._calls[claim.id] for claim in claims]
        task.push_request(
            called_directly=False,
            hostname=calls[0].request.get("hostname"),
            retries=max([call.request.get("retries", 0) for call in calls]),
        )
        function = partial(task.taskqueues_call_with, [call.args[0] for call in calls])
        self._slot.start_stopwatch(in_job=True)
        try:
            elements = cast(list[object], timed(shared, partial(as_job, task, shared, function)))
        except Exception as error:  # noqa: BLE001 - each job's tracer gets it
            if self._slot.is_stopped:
                raise Stopped from None
            if isinstance(error, SoftTimeLimitExceeded) and len(claims) > 1:
                return CutShort(Ending("", Outcome.LOST, BATCH_OVERRAN))
            if isinstance(error, CutShort) and _have_mixed_tags(claims):
                logger.warning(
                    "The batch of job %r broke off: %s", claims[0].id, error.ending.error
                )
                return CutShort(_without_details(error.ending))
            return error
        finally:
            task.pop_request()
        return dict(zip([claim.id for claim in claims], elements, strict=True))

    def _is_worth_splitting(self, error: Exception) -> bool:
        """Say no for `Reject` and the like, and for a misuse of the library.

        After `self.retry`, say yes only if the jobs would otherwise fail.
        """
        if isinstance(error, RetryAll):
            return self._may_repeat and error.is_last_try
        return self._may_repeat and not isinstance(error, TaskPredicate | TaskQueuesError)

    def _to_run_again(
        self, shared: Run, claims: list[Claim], elements: dict[str, object]
    ) -> list[Claim]:
        """Deal with a call that has both written through its session and failed some jobs.

        Nobody can tell which writes were for those jobs, and their retries would repeat them. So
        roll them all back. Return the other jobs, for which the function must be called again.
        """
        failed = [claim for claim in claims if isinstance(elements[claim.id], Exception)]
        if not (failed and shared.transaction.has_written()):
            return []
        shared.transaction.close()
        shared.after_commit.clear()
        sound = [claim for claim in claims if not isinstance(elements[claim.id], Exception)]
        if sound and self._may_repeat:
            self._finish(failed, elements, at_once=True)
            return sound
        reason = "its batch was rolled back, since another of its jobs failed"
        elements.update((claim.id, TaskQueuesError(reason)) for claim in sound)
        return []

    def _fail(self, claims: list[Claim], error: Exception, *, at_once: bool) -> list[Finished]:
        elements = dict.fromkeys([claim.id for claim in claims], error)
        return self._finish(claims, elements, at_once=at_once)

    def _finish(
        self,
        claims: Sequence[Claim],
        elements: Mapping[str, object],
        shared: Run | None = None,
        *,
        at_once: bool,
    ) -> list[Finished]:
        """Give each job its element. Commit the jobs, or return them if that can wait."""
        if not claims:
            return []
        shared, together = shared or self._new_run(claims), list[Finished]()
        withheld = _sharing_an_error_across_tags(claims, elements)
        for claim in claims:
            element = elements.get(claim.id)
            if ending := self._without_tracer(claim, element):
                together.append(Finished(shared, ending))
                continue
            run = new_run(self._servers, claim, self._slot)
            run.element = partial(_give, element, getattr(element, "__traceback__", None))
            with closing(run.transaction):
                self._slot.start_stopwatch(in_job=True)
                if claim.id in withheld:
                    job = self._run_withholding(run, claim, run.element)
                else:
                    job = run_one(run, claim, self._execute)
                if run.transaction.is_open and not shared.transaction.is_open:
                    self._commit([job])
                    continue
                # Two transactions cannot commit as one. This has only what a hook has written.
                if run.transaction.is_open:
                    run.transaction.commit_if(lambda _: True)
            shared.after_commit += run.after_commit
            together.append(job._replace(run=shared))
        if together and (at_once or not together[0].can_wait):
            self._commit(together)
            return []
        return together

    def _run_withholding(self, run: Run, claim: Claim, give: Callable[[], object]) -> Finished:
        """Run a job whose error may quote another tenant's item, and store it without details.

        The tracer would pass the whole error to the job's errbacks, which may show it to the
        tenant. So leave those to the store, which calls them with the error that it has stored.
        """

        def give_without_errbacks() -> object:
            hide_errbacks(self._task)
            return give()

        run.element = give_without_errbacks
        job = run_one(run, claim, self._execute)
        ending = _without_details(job.ending)
        if ending.outcome is Outcome.FAILED and self._calls[claim.id].request.get("errbacks"):
            ending = ending._replace(traced=False, follow_ups=None)
        return job._replace(ending=ending)

    def _without_tracer(self, claim: Claim, element: object) -> Ending | None:
        """Return the job's ending if the tracer would have nothing to store, send or call."""
        if isinstance(element, CutShort):
            return element.ending._replace(id=claim.id)
        if self._needs_tracer or isinstance(element, Exception) or claim.has_dependants:
            return None
        request = call.request if (call := self._calls.get(claim.id)) else {}
        if request.get("ignore_result") is not True:
            return None
        if request.get("chain") or request.get("callbacks"):
            return None
        return Ending(
            claim.id, Outcome.SUCCEEDED, None, _SUCCESS, traced=True, has_dependants=False
        )


def _has_listeners(task: Task) -> bool:
    return bool(
        any(getattr(type(task), hook) is not getattr(Task, hook) for hook in _HOOKS)
        or signals.task_prerun.receivers
        or signals.task_success.receivers
        or signals.task_postrun.receivers
        or trace.logger.isEnabledFor(logging.INFO)
    )


def _have_mixed_tags(claims: Sequence[Claim]) -> bool:
    return any(claim.tags != claims[0].tags for claim in claims)


def _sharing_an_error_across_tags(
    claims: Sequence[Claim], elements: Mapping[str, object]
) -> set[str]:
    """Return the ids of the jobs that have the same exception as a job with other tags.

    The function has either raised it, or returned it in several places.
    """
    by_error = defaultdict(list)
    for claim in claims:
        if isinstance(element := elements.get(claim.id), Exception):
            by_error[id(element)].append(claim)
    return {claim.id for its in by_error.values() if _have_mixed_tags(its) for claim in its}


def _without_details(ending: Ending) -> Ending:
    """Keep only the class of an error that several tenants' jobs have shared.

    Its message and traceback may quote another tenant's item, and a tenant can read its own jobs.
    """

    def scrubbed(result: Result) -> Result:
        record = json.loads(result.record or "{}")
        if not (isinstance(raised := record.get("result"), dict) and "exc_type" in raised):
            return result
        kind = {name: raised[name] for name in ("exc_type", "exc_module")}
        record |= {"result": kind | {"exc_message": [_WITHHELD]}, "traceback": None}
        return result._replace(record=json.dumps(record))

    if not ending.error:
        return ending
    result, sent = ending.result and scrubbed(ending.result), ending.follow_ups
    raised = json.loads(result.record).get("result") if result and result.record else None
    name = raised.get("exc_type") if isinstance(raised, dict) else None
    if sent:
        sent = replace(sent, results={key: scrubbed(each) for key, each in sent.results.items()})
    error = f"{name}: {_WITHHELD}" if name else _WITHHELD
    return ending._replace(error=error, result=result, follow_ups=sent)


def _give(element: object, traceback: TracebackType | None) -> object:
    if isinstance(element, RetryAll):
        return element.retry()
    if isinstance(element, Exception):
        raise element.with_traceback(traceback)  # or it would gather each job's frames
    return element
