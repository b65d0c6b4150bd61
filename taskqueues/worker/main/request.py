"""A ticket in the worker's main process, from its arrival until the pool reports back.

Celery keeps track of its pool through `Request` objects, so each turn has one. Usually that is a
`TurnRequest`, which only holds the turn's place. But some features need a real `Request` for every
job: a task's own `Request` class, the signal `task_received`, stamps, and a remote worker. Such a
job goes through Celery's own strategy, and its turn runs no other job.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery.concurrency.base import BasePool
from celery.exceptions import TaskRevokedError
from celery.platforms import signals as signal_names
from celery.worker import state as worker_state
from celery.worker.request import Request
from kombu import Message

from taskqueues.celery_hooks.patches import prefork, process_pool
from taskqueues.model.attempts import Delivery, Outcome
from taskqueues.model.messages.payload import Decoded
from taskqueues.worker.bot.resources import NOTHING
from taskqueues.worker.main.cuts import (
    Remainder,
    announce_revoked,
    describe_running,
    tell_of_revoked,
)
from taskqueues.worker.main.process import MainProcess
from taskqueues.worker.main.supervisor import Assignment, Cause
from taskqueues.worker.pool.outcome import exception_in
from taskqueues.worker.pool.taking import Permission
from taskqueues.worker.pool.turn import Handover, Report, run_turn


class JobMessage(Message):  # type: ignore[misc]
    """A job's whole Celery message, built in the worker. It is not acknowledged to any broker."""

    def __init__(
        self, delivery: Delivery, body: str, headers: Decoded, properties: Decoded
    ) -> None:
        super().__init__(
            body.encode(),
            content_type="application/json",
            content_encoding="utf-8",
            delivery_info={"exchange": "", "routing_key": delivery.lane.queue},
            properties={**properties, "priority": delivery.lane.priority},
            headers=headers,
        )
        self.delivery = delivery

    def ack(self, multiple: bool = False) -> None:
        pass

    def reject(self, requeue: bool = False) -> None:
        pass


class JobRequest(Request):  # type: ignore[misc]
    """It is mixed into each task's `Request`. For a plain Celery message it changes nothing."""

    main: MainProcess
    delivery: Delivery | None = None
    holding = NOTHING
    assignment: Assignment | None = None
    pending: Any = None

    def __init_subclass__(cls) -> None:
        """Wrap a subclass's `execute_using_pool`: Celery generates one that never calls ours."""
        if celerys := vars(cls).get("execute_using_pool"):
            cls.execute_using_pool = lambda self, pool, **options: (  # type: ignore[method-assign]
                self._hand_over(pool) if self.delivery else celerys(self, pool, **options)
            )

    def __init__(self, message: Message, *args: Any, **kwargs: Any) -> None:
        super().__init__(message, *args, **kwargs)
        if isinstance(message, JobMessage):
            self.delivery, self._source = message.delivery, self.main.last_source
            # Reserve resources at once, so that the next fetch asks only for jobs that still fit.
            self._take_resources()

    @property
    def store_errors(self) -> bool:
        return not self.delivery and bool(super().store_errors)

    def revoked(self) -> bool:
        """Ignore the worker's list of revoked ids for a job. The claim checks the job's row."""
        return not self.delivery and bool(super().revoked())

    def execute_using_pool(self, pool: BasePool, **options: Any) -> Any:
        if not self.delivery:
            return super().execute_using_pool(pool, **options)
        return self._hand_over(pool)

    def terminate(self, pool: BasePool, signal: str | int | None = None) -> None:
        if not self.delivery:
            super().terminate(pool, signal)
        elif self.assignment:
            self.stop_with(signal)
            self.main.supervisor.ask_to_stop(self.assignment, Cause.TERMINATED)

    def cancel(self, pool: BasePool, *args: Any, **options: Any) -> None:
        """Celery calls this in a cold shutdown."""
        if self.assignment:
            self.main.supervisor.ask_to_stop(self.assignment, Cause.SHUTDOWN)
        else:
            super().cancel(pool, *args, **options)

    def stop_with(self, signal: str | int | None) -> None:
        """Honour the `signal` that `revoke` was given."""
        if self.assignment and signal:
            self.assignment.stop_signal = signal_names.signum(signal)

    def leave_pool(self, cause: Cause | None = None) -> None:
        assert self.assignment
        self.main.supervisor.release(self.assignment, cause)
        self.main.handed_over.pop(self.assignment.delivery.token, None)
        self.assignment = self.pending = None  # they refer back to this request

    @property
    def _is_real(self) -> bool:
        return True

    def _hand_over(self, pool: BasePool) -> None:
        assert self.delivery
        # When Celery fails a request in the main process, it fails the chain and calls the
        # errbacks, without checking that the job is still ours. The store does that for jobs, so
        # hide them from Celery, now that `task_received` has seen them. The pool process reads
        # them from the claim.
        for name in ("errbacks", "chain", "chord") if self._is_real else ():
            (self.message.payload[2] or {}).pop(name, None)
        if self._is_revoked_by_stamp():
            self._give_up(Outcome.CANCELLED, "revoked")
        if self.main.supervisor.is_stopping_all:
            self._give_up(Outcome.INTERRUPTED, "its worker was shut down")
        # Reserve again. `MainProcess.holdings` does not count a request that waits for Celery's
        # `rate_limit`, so another job may have taken its resources.
        if not self._take_resources():
            self._give_up(
                Outcome.INTERRUPTED, "its worker's resources were in use, or out of service"
            )
        main, slot = self.main, self.main.supervisor.new_slot()
        is_matched = self.delivery.lane.queue in main.matched_queues
        max_lost = getattr(self.task, "max_lost_deliveries", None)
        self.delivery = delivery = self.delivery._replace(
            is_matched=is_matched,
            bot=main.bot_id if is_matched else None,
            devices=self.holding.devices,
            max_lost={self.task.name: max_lost} if max_lost else {},
        )
        handover = Handover(
            self.task,
            delivery,
            slot,
            self.holding,
            main.logs.capture_for(self.task),
            main.has_processes,
            self._permission(),
            self._fields() if self._is_real else None,
            main.sends_events and not self._is_real,
            main.patience,
            main.stand_in.before_claim if main.stand_in else None,
        )
        self.assignment = Assignment(
            delivery=delivery,
            slot=slot,
            holding=self.holding,
            take_over=partial(Remainder, main, delivery, slot, self if self._is_real else None),
            send_signal=partial(self._send_signal, pool),
            may_take_more=handover.permission is not None,
        )
        main.supervisor.watch(self.assignment)
        main.handed_over[delivery.token], self.holding = self, NOTHING
        if main.heartbeat.is_shutting_down:
            slot.note_shutdown()
        self.pending = pool.apply_async(
            run_turn,
            args=(handover,),
            accept_callback=self.on_accepted,
            callback=self._on_return,
            error_callback=self._on_death,
            timeout=0,  # the supervisor enforces the limits, since a pool would time a whole turn
            correlation_id=self.id,
        )
        if main.has_processes and self.pending:
            prefork.drop_time_limits(self.pending)
            process_pool.set_units(self.pending, handover.holding.locks)

    def _permission(self) -> Permission | None:
        return None

    def _fields(self) -> Decoded:
        """Return what the pool cannot read from the claim, or what the user may have changed."""
        return {k: v for k, v in self.request_dict.items() if k not in ("args", "kwargs")}

    def _on_return(self, report: object) -> None:
        assert self.delivery
        if not self.assignment:
            return
        if self.assignment.cause or not isinstance(report, Report):
            self._on_death(report if isinstance(report, ExceptionInfo) else None)
            return
        self.main.count(self.delivery, report, self.name)
        self.leave_pool()
        if report.outcome:
            self.on_success(report.outcome)
            self.main.on_free_place()
            return
        if revoked := [each for each in report.unclaimed if each in worker_state.revoked]:
            self._tell_of_revoked(revoked)
        self._drop()

    def _tell_of_revoked(self, ids: Sequence[str]) -> None:
        announce_revoked(self, signum=None)

    def _on_death(self, info: ExceptionInfo | None) -> None:
        """Handle a run that was stopped or died."""
        if self.assignment:
            self.assignment.death = exception_in(info) if info else None
            self.leave_pool(Cause.SHUTDOWN if self.main.heartbeat.is_shutting_down else Cause.DIED)
            self._drop()

    def _drop(self) -> None:
        worker_state.task_ready(self)
        self.main.on_free_place()
        self.acknowledge()

    def _give_up(self, outcome: Outcome, reason: str) -> None:
        assert self.delivery
        self.main.record(self.delivery, self.delivery.all_ending(outcome, reason))
        self._drop()
        raise TaskRevokedError(self.id)  # so that Celery frees the place that it took in the pool

    def _is_revoked_by_stamp(self) -> bool:
        """Apply a `revoke_by_stamped_headers` to a job that was sent after it, as Celery does.

        It does not apply to a job that an operator has retried.
        """
        assert self.delivery
        if not self.stamped_headers or any(each.was_revived for each in self.delivery.tickets):
            return False
        worker_state.revoked.discard(self.id)
        return bool(super().revoked())

    def _take_resources(self) -> bool:
        assert self.delivery
        if self.delivery.granted:  # the gateway has chosen its units
            self.holding = self.main.resources.holding_of("", self.delivery.devices or {})
            return True
        self.holding = NOTHING
        taken = self.main.resources.take(self.delivery.lane.queue, self._source)
        self.holding = taken or NOTHING
        return taken is not None

    def _send_signal(self, pool: BasePool, number: int) -> None:
        if self.main.has_processes:
            if (assignment := self.assignment) and (pid := assignment.slot.pid):
                pool.terminate_job(pid, number)
        elif pool.is_green:
            pool.terminate_job(self.worker_pid, number)


class TurnRequest(JobRequest):
    """Holds a turn's place in the pool. It has the first job's id and task, and nothing else."""

    def __init__(self, main: MainProcess, delivery: Delivery, **options: Any) -> None:
        self.main = main
        headers = {"id": delivery.ids[0], "task": delivery.tickets[0].task}
        message = JobMessage(delivery, "", headers, {})
        super().__init__(message, body=((), {}, {}), decoded=True, **options)

    def send_event(self, type: str, **fields: Any) -> None:
        """Send nothing. `worker/events.py` has the events of a turn's jobs."""

    def terminate(self, pool: BasePool, signal: str | int | None = None) -> None:
        """Another job may be running by now. The heartbeat stops a job whose row is cancelled."""

    def info(self, safe: bool = False) -> Any:
        """To `inspect`, a turn is the job that it is running."""
        found = self.assignment and describe_running(self.main, self.assignment.slot, safe)
        return found or super().info(safe)

    @property
    def _is_real(self) -> bool:
        return False

    def _permission(self) -> Permission | None:
        # Another job would need resources of its own, and a trial on probation is one job.
        if self.holding.amounts or self.holding.trials:
            return None
        permission: Permission | None = self.main.worker.consumer.intake.permission(self.task)
        return None if permission and self.name in permission.closed_tasks else permission

    def _tell_of_revoked(self, ids: Sequence[str]) -> None:
        assert self.delivery
        tell_of_revoked(self.main, ids, self.delivery.lane)
