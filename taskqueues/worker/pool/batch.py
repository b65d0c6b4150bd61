"""Running a batch: one call of the function, and then an ending for each of its jobs.

Afterwards each job goes through Celery's tracer, with its element in place of the function. So it
has its own hooks, signals, retry, result and next step.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from types import TracebackType
from typing import cast

from celery import Task, signals, states
from celery.app import trace
from celery.exceptions import SoftTimeLimitExceeded

from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.batching import BATCH_OVERRAN
from taskqueues.model.messages.envelope import Call
from taskqueues.model.messages.payload import GARBLED
from taskqueues.model.records import Result
from taskqueues.producer.collect import Collector
from taskqueues.running.run import Run
from taskqueues.running.slot import SharedSlot
from taskqueues.servers.interface import servers_of
from taskqueues.worker.logs.jobs import Capture
from taskqueues.worker.pool.attempt import Execute, Finished, Stopped, new_run, run_one, timed
from taskqueues.worker.pool.batch_task import RetryAll
from taskqueues.worker.pool.outcome import CutShort
from taskqueues.worker.pool.task import as_job

_SUCCESS = Result(states.SUCCESS)
_HOOKS = ("before_start", "on_success", "after_return", "__call__")


class Batch:
    def __init__(
        self,
        task: Task,
        slot: SharedSlot,
        devices: Mapping[str, list[str]],
        call_for: Callable[[Claim], Call],
        capture: Capture | None,
    ) -> None:
        self._task, self._servers, self._slot = task, servers_of(task.app), slot
        self._devices, self._call_for, self._capture = devices, call_for, capture

    def run(
        self, execute: Execute, is_quiet: bool, untraced: list[Ending], claims: Sequence[Claim]
    ) -> Iterator[list[Finished]]:
        """With `is_quiet`, no events are wanted. It adds the endings of its own to `untraced`."""
        servers, together = self._servers, list[Finished]()
        shared = Run(
            servers,
            None,
            servers.transaction(claims[0].token),
            Collector(servers.database_url),
            self._slot,
            self._devices,
            batch=claims,
        )
        is_quiet = is_quiet and not self._has_listeners()
        with closing(shared.transaction):
            calls = self._sound_calls(claims)
            elements = self._call(shared, calls) if calls else {}
            for claim in claims:
                element = elements.get(claim.id)
                if ending := self._without_tracer(claim, calls.get(claim.id), element, is_quiet):
                    untraced.append(ending)
                    together.append(Finished(shared, ending))
                    continue
                run = new_run(servers, claim, self._slot)
                run.element = partial(_give, element, getattr(element, "__traceback__", None))
                with closing(run.transaction):
                    self._slot.start_stopwatch(0)
                    job = run_one(run, claim, execute)
                    if run.transaction.is_open and not shared.transaction.is_open:
                        yield [job]
                        continue
                    # Two transactions cannot commit as one. This has only what a hook has written.
                    if run.transaction.is_open:
                        run.transaction.commit_if(lambda _: True)
                shared.after_commit += run.after_commit
                together.append(job._replace(run=shared))
            if together:
                yield together

    def _sound_calls(self, claims: Sequence[Claim]) -> dict[str, Call]:
        """Leave out a garbled job, and one with other arguments. The tracer fails those alone."""
        calls = {}
        for claim in claims:
            with suppress(*GARBLED):
                if len((call := self._call_for(claim)).args) == 1 and not call.kwargs:
                    calls[claim.id] = call
        return calls

    def _call(self, shared: Run, calls: Mapping[str, Call]) -> dict[str, object]:
        """Return each job's element. An exception that is raised is the element of them all."""
        task, items = self._task, [call.args[0] for call in calls.values()]
        requests = [call.request for call in calls.values()]
        task.push_request(
            called_directly=False,
            hostname=requests[0].get("hostname"),
            retries=max(each.get("retries", 0) for each in requests),
        )
        self._slot.start_stopwatch(0)
        try:
            with self._capture(shared.batch[0]) if self._capture else nullcontext():
                call = partial(as_job, task, shared, partial(task.taskqueues_call_with, items))
                elements = cast(list[object], timed(shared, call))
        except Exception as error:  # noqa: BLE001 - each job's tracer gets it
            shared.transaction.close()
            shared.after_commit.clear()
            if self._slot.is_stopped:
                raise Stopped from None
            if isinstance(error, SoftTimeLimitExceeded) and len(shared.batch) > 1:
                return dict.fromkeys(calls, CutShort(Ending("", Outcome.LOST, BATCH_OVERRAN)))
            return dict.fromkeys(calls, error)
        finally:
            task.pop_request()
        return dict(zip(calls, elements, strict=True))

    def _without_tracer(
        self, claim: Claim, call: Call | None, element: object, is_quiet: bool
    ) -> Ending | None:
        """Return the job's ending if the tracer would have nothing to store, send or call."""
        if isinstance(element, CutShort):
            return element.ending._replace(id=claim.id)
        if not (is_quiet and call) or isinstance(element, Exception) or claim.has_dependants:
            return None
        request = call.request
        if request.get("chain") or request.get("callbacks"):
            return None
        if request.get("ignore_result") is not True:
            return None
        return Ending(
            claim.id, Outcome.SUCCEEDED, None, _SUCCESS, traced=True, has_dependants=False
        )

    def _has_listeners(self) -> bool:
        kind = type(self._task)
        return bool(
            any(getattr(kind, hook) is not getattr(Task, hook) for hook in _HOOKS)
            or signals.task_prerun.receivers
            or signals.task_success.receivers
            or signals.task_postrun.receivers
            or trace.logger.isEnabledFor(logging.INFO)
        )


def _give(element: object, traceback: TracebackType | None) -> object:
    if isinstance(element, RetryAll):
        return element.retry()
    if isinstance(element, Exception):
        raise element.with_traceback(traceback)  # or it would gather each job's frames
    return element
