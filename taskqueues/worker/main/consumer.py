"""Celery's consumer, extended for packs and for the jobs' messages that never become requests."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from celery import Celery, Task
from celery.app import trace
from celery.utils.imports import symbol_by_name
from celery.worker import strategy
from celery.worker.consumer import Consumer
from celery.worker.state import active_requests, task_reserved
from celery.worker.strategy import default
from kombu import Message

from taskqueues.celery_hooks.patches import before_5_7, prefork
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Outcome
from taskqueues.model.batching import batching_of
from taskqueues.model.messages.payload import GARBLED
from taskqueues.model.messages.ticket import PACK_PREFIX, stamp_in
from taskqueues.model.text import first_line
from taskqueues.worker.main.intake import Intake
from taskqueues.worker.main.packs import largest_pack
from taskqueues.worker.main.process import MainProcess, main_process_of
from taskqueues.worker.main.request import delivery_of

logger = logging.getLogger(__name__)

_Callback = Callable[..., None]


def has_own_strategy(task: Task) -> bool:
    """Say whether the task has its own `Strategy`, as those of celery-batches do.

    Such a task cannot be a job. It handles its messages itself, so nothing would claim the job, and
    the relay would send it again after it had run.
    """
    return symbol_by_name(task.Strategy) is not default


def refuse_own_strategies(app: Celery) -> None:
    for name, task in app.tasks.items():
        if has_own_strategy(task) and getattr(task, "outbox", True):
            raise TaskQueuesError(why_no_job(name))


def why_no_job(name: str) -> str:
    return (
        f"{name!r} has a Strategy of its own, so it cannot run as a job; declare it with "
        "outbox=False, also in each process that sends it"
    )


class JobConsumer(Consumer):  # type: ignore[misc]
    intake: Intake

    @property
    def _main_process(self) -> MainProcess:
        return main_process_of(self.controller)

    def update_strategies(self) -> None:
        super().update_strategies()
        for name, task in self.app.tasks.items():
            handle = self._fail_if_job if has_own_strategy(task) else self._on_message_of
            self.strategies[name] = partial(handle, task, self.strategies[name])

    def create_task_handler(self, **options: Any) -> Callable[[Message], None]:
        handle = super().create_task_handler(**options)

        def handle_or_reject(message: Message) -> None:
            try:
                self.intake.note_message(message)
                handle(message)
            except GARBLED as error:  # Celery would let it crash the worker
                self.on_invalid_task(None, message, error)

        return handle_or_reject

    def on_unknown_task(self, body: object, message: Message, error: Exception) -> None:
        reason = f"worker {self.hostname!r} does not know the task {error}"
        if job_id := self._give_back(message, Outcome.UNKNOWN_TASK, reason):
            logger.warning("Job %r needs the task %s, which this worker lacks", job_id, error)
            message.ack()
        else:
            super().on_unknown_task(body, message, error)

    def on_invalid_task(self, body: object, message: Message, error: Exception) -> None:
        self._give_back_garbled(message, error)
        super().on_invalid_task(body, message, error)

    def on_decode_error(self, message: Message, error: Exception) -> None:
        self._give_back_garbled(message, error)
        super().on_decode_error(message, error)

    def close(self) -> None:
        """The worker calls this first in a shutdown.

        Only a pool that is still open sends the rest of a message that was too large for one write.
        Celery flushes the pool after closing it, and then waits forever for that process.
        """
        self.on_close()

    def on_close(self) -> None:
        """The broker has been lost, or the worker is shutting down."""
        main, kept = self._main_process, []
        for request in list(main.handed_over.values()) if main.has_processes else ():
            if request.pending and prefork.keep_if_written(request.pending):
                kept.append(request.pending)
            else:
                request.leave_pool()
        with before_5_7.still_tracking(self.pool, kept):
            super().on_close()
        # Older versions of Celery forget here which requests still take up a place in the pool.
        for request in tuple(active_requests):
            task_reserved(request)

    def add_task_queue(self, queue: str, *args: Any, **options: Any) -> None:
        super().add_task_queue(queue, *args, **options)
        # Celery before 5.7 does not record a queue that it already knew as one that it serves.
        self.app.amqp.queues.select_add(self.app.amqp.queues[queue])

    def _fail_if_job(self, task: Task, its_own: _Callback, message: Message, *rest: object) -> None:
        """A producer that sends the task by its name cannot know that it has `outbox=False`.

        Its job fails after `max_lost_deliveries`, as one with a garbled message does.
        """
        if job_id := self._give_back(message, Outcome.UNREADABLE, why_no_job(task.name)):
            logger.error("Job %r cannot run here: %s", job_id, why_no_job(task.name))
            message.ack()
        else:
            its_own(message, *rest)

    def _on_message_of(
        self,
        task: Task,
        celerys: _Callback,
        message: Message,
        body: object,
        ack: _Callback,
        reject: _Callback,
        callbacks: object,
    ) -> None:
        bucket = self.task_buckets.get(task.name)
        is_pack = str(message.headers.get("id")).startswith(PACK_PREFIX)
        if is_pack and not batching_of(task) and self._refuse_pack(task, message):
            return
        if bucket or not is_pack:
            celerys(message, body, ack, reject, callbacks)
            if bucket and bucket.contents:
                # The message is waiting for `rate_limit`. Have the heartbeat record that soon, or
                # the relay would resend it as lost, and the copy would use up the rate limit too.
                self._main_process.heartbeat.beat_soon()
            return
        # Bypass Celery's strategy, which would log the pack and send its events as if it were a
        # task.
        request = symbol_by_name(task.Request)(
            message,
            on_ack=ack,
            on_reject=reject,
            app=self.app,
            hostname=self.hostname,
            eventer=self.event_dispatcher,
            task=task,
            connection_errors=self.connection_errors,
        )
        if strategy.logger.isEnabledFor(logging.INFO):
            for job_id in request.delivery.ids if request.delivery else ():
                about = {"id": job_id, "name": task.name, "args": "", "kwargs": "", "eta": None}
                strategy.logger.info(trace.LOG_RECEIVED, about, extra={"data": about})
        task_reserved(request)
        for callback in self.on_task_message:
            callback(request)
        self.on_task_request(request)

    def _refuse_pack(self, task: Task, message: Message) -> bool:
        """If this worker takes the task's jobs only one by one, have them sent that way."""
        main, queue = self._main_process, message.delivery_info["routing_key"]
        if largest_pack(main, task, queue) > 1 or not (stamp := stamp_in(message.headers)):
            return False
        main.timings.note(task.name, queue, 0, 0, most=1, was_pack=True)
        delivery = delivery_of(stamp, self.hostname)
        main.background_calls.add(
            partial(main.direct_servers.give_back, delivery, stamp.ids, 1, unclaimed_too=True)
        )
        message.ack()
        return True

    def _give_back_garbled(self, message: Message, error: Exception) -> None:
        # The stored job may be intact, so have it sent again. If that is garbled too, the job fails
        # after `max_lost_deliveries`.
        reason = f"its message was garbled ({first_line(error)})"
        self._give_back(message, Outcome.UNREADABLE, reason)

    def _give_back(self, message: Message, outcome: Outcome, reason: str) -> str | None:
        """Record `outcome` for the jobs of a message that this worker cannot run.

        Return the id of the first job, or None for a plain Celery message.
        """
        stamp = stamp_in(message.headers)
        delivery = (
            delivery_of(stamp, self.hostname) if stamp else getattr(message, "delivery", None)
        )
        if delivery:
            self._main_process.record(delivery, delivery.all_ending(outcome, reason))
        return delivery.ids[0] if delivery else None
