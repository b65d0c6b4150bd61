"""The boot steps that make a Celery worker run jobs."""

import atexit
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from celery import Celery, bootsteps, signals
from celery.concurrency.prefork import TaskPool as Prefork
from celery.utils.collections import AttributeDict
from celery.utils.imports import symbol_by_name
from celery.worker import WorkController
from celery.worker import state as worker_state
from celery.worker.consumer import Consumer
from celery.worker.control import control_command
from celery.worker.request import Request
from kombu import Message
from kombu.utils.limits import TokenBucket

from taskqueues.broker.commands import CHECK_LEASES
from taskqueues.broker.result_hints import announce_ready
from taskqueues.broker.url import check_broker_url
from taskqueues.celery_hooks.parts import parts_of
from taskqueues.celery_hooks.patches import transport
from taskqueues.celery_hooks.patches.green import prepare_pool
from taskqueues.celery_hooks.results.backend import ResultBackend
from taskqueues.celery_hooks.running.events import hide_batches
from taskqueues.celery_hooks.running.pool import WorkerPool
from taskqueues.celery_hooks.running.request import JobRequest, delivery_of
from taskqueues.celery_hooks.running.task import adopt
from taskqueues.db.schema import check_schema
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Outcome
from taskqueues.model.messages.payload import GARBLED
from taskqueues.model.messages.stamp import stamp_in
from taskqueues.model.text import first_line
from taskqueues.worker.heartbeat import Heartbeat
from taskqueues.worker.settler import Settler

logger = logging.getLogger("taskqueues.celery_hooks.steps")

_EXIT_WAIT = 3


@contextmanager
def refusing_to_start() -> Iterator[None]:
    """End one of Celery's commands with one line, where it would print a traceback."""
    try:
        yield
    except TaskQueuesError as error:
        raise SystemExit(f"Error: {error}") from None


def check_ready(app: Celery) -> None:
    with refusing_to_start():
        check_schema(parts_of(app).db)
        check_broker_url(app)


class JobsStep(bootsteps.Step):  # type: ignore[misc]
    def __init__(self, worker: WorkController, **_: object) -> None:
        app = worker.app
        with refusing_to_start():
            prepare_pool(worker.pool_cls)
        check_ready(app)
        with refusing_to_start():
            app.limits._declare()
        if not isinstance(app.backend, ResultBackend):
            logger.warning(
                "result_backend is set, so results and chords are not kept with the jobs and "
                "may be lost or stored before their commit; unset it once no producer needs it"
            )
        parts = parts_of(app)
        settler = Settler(parts.worker_store, partial(announce_ready, parts.hints))
        worker.taskqueues_pool = pool = WorkerPool(worker, settler)
        # A warm shutdown waits for these ends as it does for running jobs.
        atexit.register(settler.finish, _is_cold)
        heartbeat = Heartbeat(parts.worker_store, pool, parts.settings.lease_seconds)
        worker.taskqueues_heartbeat = heartbeat
        atexit.register(heartbeat.finish_chores, _EXIT_WAIT)
        signals.worker_shutting_down.connect(lambda **_: heartbeat.note_shutdown(), weak=False)
        for task in app.tasks.values():
            adopt(task)  # one from a ready-made registry has not been yet
            theirs = symbol_by_name(task.Request)
            bases = (theirs,) if issubclass(theirs, JobRequest) else (JobRequest, theirs)
            task.Request = type(
                "Request", bases, {"heartbeat": heartbeat, "settler": settler, "worker_pool": pool}
            )
        # A busy worker should not sit on a job that an idle one could run. Only a prefork pool
        # wakes the event loop when a slot comes free, so the others keep one message a slot.
        if app.conf.worker_disable_prefetch is None:
            prefork = issubclass(worker.pool_cls, Prefork)
            app.conf.worker_disable_prefetch = prefork and worker.prefetch_multiplier == 1


class MessagesStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Answers for the messages that never become requests. Celery restarts it on reconnecting."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Consumer, **options: object) -> None:
        super().__init__(consumer, **options)
        consumer.on_unknown_task = partial(_on_unknown, consumer, consumer.on_unknown_task)
        consumer.on_invalid_task = partial(_on_invalid, consumer, consumer.on_invalid_task)
        consumer.on_decode_error = partial(_on_undecodable, consumer, consumer.on_decode_error)
        consumer.create_task_handler = partial(_handler, consumer, consumer.create_task_handler)
        consumer.update_strategies = partial(
            _update_strategies, consumer, consumer.update_strategies
        )
        consumer._limit_task = partial(_limit, consumer, consumer._limit_task)
        consumer.on_close = partial(
            consumer.controller.taskqueues_pool.keep_handed_over, consumer.on_close
        )

    def start(self, consumer: Consumer) -> None:
        pool = consumer.controller.taskqueues_pool
        pool.start()
        _heartbeat_of(consumer).start()
        transport.adapt(consumer.task_consumer.channel, pool.to_fetch_from)


class PresenceStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Reports from the event loop, so that a worker that has stopped consuming does not."""

    requires = (MessagesStep,)

    def start(self, consumer: Consumer) -> None:
        self._report(consumer)
        seconds = parts_of(consumer.app).settings.presence_seconds
        self.obj = consumer.timer.call_repeatedly(seconds, self._report, (consumer,))

    def stop(self, consumer: Consumer) -> None:
        if self.obj:
            self.obj.cancel()

    def close(self, consumer: Consumer) -> None:
        self.stop(consumer)
        _heartbeat_of(consumer).later(parts_of(consumer.app).worker_store.report_gone)

    def _report(self, consumer: Consumer) -> None:
        # A bot's matches are not among these, and its polls already say that it is alive.
        if queues := sorted(consumer.app.amqp.queues.consume_from):
            _heartbeat_of(consumer).later(
                partial(parts_of(consumer.app).worker_store.report_alive, queues)
            )


def _is_cold() -> bool:
    # It holds an exit code, which can be 0.
    return worker_state.should_terminate is not None and worker_state.should_terminate is not False


def _heartbeat_of(consumer: Consumer) -> Heartbeat:
    heartbeat: Heartbeat = consumer.controller.taskqueues_heartbeat
    return heartbeat


def _update_strategies(consumer: Consumer, celerys: Callable[[], None]) -> None:
    hide_batches(consumer.event_dispatcher)  # each strategy keeps the dispatcher's `send`
    celerys()


def _limit(
    consumer: Consumer,
    celerys: Callable[..., None],
    request: Request,
    bucket: TokenBucket,
    tokens: int,
) -> None:
    """Celery has no signal for a request that has to wait for its `rate_limit`."""
    celerys(request, bucket, tokens)
    if bucket.contents:  # else the relay would send a copy, which would spend a token too
        _heartbeat_of(consumer).beat_now()


def _on_unknown(
    consumer: Consumer,
    celerys: Callable[..., None],
    body: object,
    message: Message,
    error: Exception,
) -> None:
    if stamp := stamp_in(message.headers):
        logger.warning("Job %r needs the task %s, which this worker lacks", stamp.ids[0], error)
        reason = f"worker {consumer.hostname!r} does not know the task {error}"
        delivery = delivery_of(stamp, consumer.hostname)
        _heartbeat_of(consumer).abandon(delivery, Outcome.UNKNOWN_TASK, reason)
        message.ack()
    else:
        celerys(body, message, error)


def _on_invalid(
    consumer: Consumer,
    celerys: Callable[..., None],
    body: object,
    message: Message,
    error: Exception,
) -> None:
    _count_garbled(consumer, message, error)
    celerys(body, message, error)


def _on_undecodable(
    consumer: Consumer, celerys: Callable[..., None], message: Message, error: Exception
) -> None:
    _count_garbled(consumer, message, error)
    celerys(message, error)


def _count_garbled(consumer: Consumer, message: Message, error: Exception) -> None:
    # The row may be whole, so it is sent again; if not, its deliveries run out.
    if stamp := stamp_in(message.headers):
        reason = f"its message was garbled ({first_line(error)})"
        delivery = delivery_of(stamp, consumer.hostname)
        _heartbeat_of(consumer).abandon(delivery, Outcome.UNREADABLE, reason)


def _handler(
    consumer: Consumer, create: Callable[[], Callable[[Message], None]]
) -> Callable[[Message], None]:
    handle = create()

    def handle_or_reject(message: Message) -> None:
        try:
            handle(message)
        except GARBLED as error:  # Celery would let it end the worker
            consumer.on_invalid_task(None, message, error)

    return handle_or_reject


@control_command(name=CHECK_LEASES, visible=False)  # type: ignore[untyped-decorator]
def _check_leases(state: AttributeDict, job_id: str) -> None:
    """A job has been terminated."""
    pool: WorkerPool | None = getattr(state.consumer.controller, "taskqueues_pool", None)
    for delivery in pool.held() if pool else ():
        if job_id in delivery.ids:
            # A batch's token holds while any of its jobs does. The others come again singly.
            if pool and delivery.is_batch:
                pool.kill(delivery)
            _heartbeat_of(state.consumer).beat_now()
