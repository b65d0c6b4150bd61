"""Celery's consumer, extended to handle tickets."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import Celery, Task
from celery.app import trace
from celery.utils.imports import symbol_by_name
from celery.worker.consumer import Consumer
from celery.worker.state import active_requests, task_reserved
from celery.worker.strategy import default
from kombu import Message
from kombu.utils.limits import TokenBucket

from taskqueues.celery_hooks.patches import before_5_7, prefork
from taskqueues.errors import GARBLED, DatabaseUnavailable, TaskQueuesError
from taskqueues.model.attempts import Delivery, Outcome
from taskqueues.model.messages.envelope import call_of, message_of
from taskqueues.model.messages.ticket import HEADER, TICKET_TASK, ticket_in
from taskqueues.model.records import Lane
from taskqueues.model.text import first_line
from taskqueues.worker.main.intake import Intake
from taskqueues.worker.main.process import MainProcess, main_process_of
from taskqueues.worker.main.request import JobMessage, TurnRequest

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
        self.strategies[TICKET_TASK] = self._on_ticket
        # Celery's consumer has imported `build_tracer` by name, as soon as taskqueues was imported.
        # That can be before a library such as Sentry patches it. A prefork process builds its own.
        for name, task in self.app.tasks.items() if not self._main_process.has_processes else ():
            task.__trace__ = trace.build_tracer(name, task, None, self.hostname, app=self.app)

    def create_task_handler(self, **options: Any) -> Callable[[Message], None]:
        handle = super().create_task_handler(**options)

        def handle_or_reject(message: Message) -> None:
            try:
                if isinstance(message.headers, dict) and HEADER in message.headers:
                    message.headers["task"] = TICKET_TASK
                self.intake.note_message(message)
                handle(message)
            except GARBLED as error:  # Celery would let it crash the worker
                self.on_invalid_task(None, message, error)

        return handle_or_reject

    def on_unknown_task(self, body: object, message: Message, error: Exception) -> None:
        if isinstance(message, JobMessage):
            self._turn_down_unknown(message.delivery, error)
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
                delivery, reason = request.delivery, "its worker was shutting down"
                if main.is_remote:
                    main.record(delivery, delivery.all_ending(Outcome.REQUEUED, reason))
                elif request.assignment.waits_for_process:
                    main.give_back(delivery, delivery.ids)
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

    def _on_ticket(
        self, message: Message, _body: object, ack: _Callback, reject: _Callback, callbacks: Any
    ) -> None:
        if (ticket := ticket_in(message.headers)) is None:
            logger.warning("Dropped a garbled or outdated message; the relay sends its job again")
            message.ack()
            return
        lane = Lane(message.delivery_info["routing_key"], message.properties["priority"])
        delivery, task = Delivery.of([ticket], lane, self.hostname), self.app.tasks.get(ticket.task)
        if task is None:
            self._turn_down_unknown(delivery, repr(ticket.task))
            message.ack()
        elif has_own_strategy(task):
            # A producer that sends the task by its name cannot know that it has `outbox=False`. Its
            # job fails after `max_lost_deliveries`, as one with a garbled message does.
            logger.error("Job %r cannot run here: %s", ticket.ids[0], why_no_job(task.name))
            self._turn_down(delivery, Outcome.UNREADABLE, why_no_job(task.name))
            message.ack()
        elif not (ticket.needs_main_process or self._main_process.needs_request(task)):
            self._start_turn(task, delivery, ack, reject)
        else:
            try:
                whole = self._whole_message(delivery)
            except DatabaseUnavailable as error:  # the relay sends the job again
                logger.warning("Could not read job %r: %s", ticket.ids[0], error)
                message.ack()
                return
            if whole:
                self.strategies[task.name](whole, None, ack, reject, callbacks)
            else:  # the claim finds that the job is gone, or the pool fails it as garbled
                self._start_turn(task, delivery, ack, reject)
        if (bucket := self.task_buckets.get(ticket.task)) and bucket.contents:
            # The job is waiting for `rate_limit`. Have the heartbeat record that soon, or the relay
            # would resend it as lost, and the copy would use up the rate limit too.
            self._main_process.heartbeat.beat_soon()

    def _start_turn(
        self, task: Task, delivery: Delivery, ack: _Callback, reject: _Callback
    ) -> None:
        """Do what Celery's strategy does, except that the pool logs and announces the jobs."""
        request = TurnRequest(
            self._main_process,
            delivery,
            on_ack=ack,
            on_reject=reject,
            app=self.app,
            hostname=self.hostname,
            task=task,
            connection_errors=self.connection_errors,
        )
        if not self.disable_rate_limits and (bucket := self.task_buckets.get(task.name)):
            self._limit_task(request, bucket, 1)
            return
        task_reserved(request)
        for callback in self.on_task_message:
            callback(request)
        self.on_task_request(request)

    def _limit_task(self, request: object, bucket: TokenBucket, tokens: int) -> None:
        """Keep one timer for a `rate_limit`, where Celery would add one for each waiting job.

        If ten timers are due at once, kombu's loop sleeps for a second after it has fired them.
        """
        if bucket.contents:
            bucket.add((request, tokens))
        else:
            super()._limit_task(request, bucket, tokens)

    def _whole_message(self, delivery: Delivery) -> JobMessage | None:
        for payload in self._main_process.direct_servers.payloads(delivery.ids):
            with suppress(*GARBLED):
                call_of(payload)
                return JobMessage(delivery, payload.body, *message_of(payload))
        return None

    def _turn_down_unknown(self, delivery: Delivery, task: object) -> None:
        logger.warning("Job %r needs the task %s, which this worker lacks", delivery.ids[0], task)
        reason = f"a worker does not know the task {task}"
        self._turn_down(delivery, Outcome.UNKNOWN_TASK, reason)

    def _turn_down(self, delivery: Delivery, outcome: Outcome, reason: str) -> None:
        self._main_process.record(delivery, delivery.all_ending(outcome, reason))

    def _give_back_garbled(self, message: Message, error: Exception) -> None:
        # The stored job may be intact, so have it sent again. If that is garbled too, the job fails
        # after `max_lost_deliveries`.
        reason = f"its message was garbled ({first_line(error)})"
        if isinstance(message, JobMessage):
            self._turn_down(message.delivery, Outcome.UNREADABLE, reason)
        elif ticket := ticket_in(message.headers):
            delivery = Delivery.of([ticket], Lane("", 0), self.hostname)
            self._turn_down(delivery, Outcome.UNREADABLE, reason)
