"""The boot steps that make a Celery worker run jobs."""

import atexit
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import redis
from celery import bootsteps
from celery.concurrency.prefork import TaskPool as Prefork
from celery.utils.imports import symbol_by_name
from celery.worker.control import control_command

from taskqueues._text import first_line
from taskqueues.broker import check_broker_url
from taskqueues.celery_hooks.backend import ResultBackend
from taskqueues.celery_hooks.request import JobRequest, delivery_of
from taskqueues.celery_hooks.task import adopt
from taskqueues.celery_hooks.transport import skip_receipts
from taskqueues.db.schema import check_schema
from taskqueues.errors import TaskQueuesError
from taskqueues.jobs import CHECK_LEASES
from taskqueues.messages.payload import GARBLED
from taskqueues.parts import outbox_of
from taskqueues.store import presence
from taskqueues.store.conclude import lose, release_unknown
from taskqueues.worker.heartbeat import Keeper

logger = logging.getLogger(__name__)

_EXIT_WAIT = 3


@contextmanager
def refusing_to_start() -> Iterator[None]:
    """End one of Celery's commands with one line, where it would print a traceback."""
    try:
        yield
    except TaskQueuesError as error:
        raise SystemExit(f"Error: {error}") from None


def check_ready(app: Any) -> None:
    with refusing_to_start():
        check_schema(outbox_of(app).db)
        check_broker_url(app)


class JobsStep(bootsteps.Step):  # type: ignore[misc]
    def __init__(self, worker: Any, **_: object) -> None:
        app = worker.app
        check_ready(app)
        if not isinstance(app.backend, ResultBackend):
            logger.warning(
                "result_backend is set, so results and chords are not kept with the jobs and "
                "may be lost or stored before their commit; unset it once no producer needs it"
            )
        worker.taskqueues_keeper = keeper = Keeper(outbox_of(app), worker)
        atexit.register(keeper.finish_chores, _EXIT_WAIT)
        for task in app.tasks.values():
            adopt(task)  # one from a ready-made registry has not been yet
            theirs = symbol_by_name(task.Request)
            bases = (theirs,) if issubclass(theirs, JobRequest) else (JobRequest, theirs)
            task.Request = type("Request", bases, {"keeper": keeper})
        # A busy worker should not sit on a job that an idle one could run. Only a prefork pool
        # wakes the event loop when a slot comes free, so the others keep one message a slot.
        if issubclass(worker.pool_cls, Prefork) and not any(
            map(app.conf.value_set_for, ("worker_disable_prefetch", "worker_prefetch_multiplier"))
        ):
            app.conf.worker_disable_prefetch = True


class MessagesStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Answers for the messages that never become requests. Celery restarts it on reconnecting."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: object) -> None:
        super().__init__(consumer, **options)
        consumer.on_unknown_task = partial(_on_unknown, consumer, consumer.on_unknown_task)
        consumer.on_invalid_task = partial(_on_invalid, consumer, consumer.on_invalid_task)
        consumer.on_decode_error = partial(_on_undecodable, consumer, consumer.on_decode_error)
        consumer.create_task_handler = partial(_handler, consumer, consumer.create_task_handler)
        consumer.on_close = partial(_on_close, consumer, consumer.on_close)

    def start(self, consumer: Any) -> None:
        keeper_of(consumer).start()
        channel = consumer.task_consumer.channel
        channel.handlers["BRPOP"] = partial(_read_or_drop, channel.handlers["BRPOP"])
        channel._get_pool = partial(_pool_unless_gone, channel, channel._get_pool)
        skip_receipts(channel)


class PresenceStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Reports from the event loop, so that a worker that has stopped consuming does not."""

    requires = (MessagesStep,)

    def start(self, consumer: Any) -> None:
        self._report(consumer)
        seconds = outbox_of(consumer.app).settings.presence_seconds
        self.obj = consumer.timer.call_repeatedly(seconds, self._report, (consumer,))

    def stop(self, consumer: Any) -> None:
        if self.obj:
            self.obj.cancel()

    def close(self, consumer: Any) -> None:
        self.stop(consumer)
        keeper_of(consumer).later(presence.leave, presence.WORKER)

    def _report(self, consumer: Any) -> None:
        # A bot's matches are not among these, and its polls already say that it is alive.
        if queues := sorted(consumer.app.amqp.queues.consume_from):
            keeper_of(consumer).later(presence.report, presence.WORKER, queues)


def keeper_of(consumer: Any) -> Keeper:
    keeper: Keeper = consumer.controller.taskqueues_keeper
    return keeper


def _on_unknown(
    consumer: Any, celerys: Callable[..., None], body: Any, message: Any, error: Exception
) -> None:
    if delivery := delivery_of(message, consumer.hostname):
        logger.warning("Job %r needs the task %s, which this worker lacks", delivery.ids[0], error)
        keeper_of(consumer).later(release_unknown, delivery)
        message.ack()
    else:
        celerys(body, message, error)


def _on_invalid(
    consumer: Any, celerys: Callable[..., None], body: Any, message: Any, error: Exception
) -> None:
    _count_garbled(consumer, message, error)
    celerys(body, message, error)


def _on_undecodable(
    consumer: Any, celerys: Callable[..., None], message: Any, error: Exception
) -> None:
    _count_garbled(consumer, message, error)
    celerys(message, error)


def _count_garbled(consumer: Any, message: Any, error: Exception) -> None:
    # The row may be whole, so it is sent again; if not, its deliveries run out.
    if delivery := delivery_of(message, consumer.hostname):
        reason = f"its message was garbled ({first_line(error)})"
        keeper_of(consumer).later(lose, delivery, reason)


def _handler(consumer: Any, create: Callable[[], Callable[[Any], None]]) -> Callable[[Any], None]:
    handle = create()

    def handle_or_reject(message: Any) -> None:
        try:
            handle(message)
        except GARBLED as error:  # Celery would let it end the worker
            consumer.on_invalid_task(None, message, error)

    return handle_or_reject


def _on_close(consumer: Any, celerys: Callable[[], None]) -> None:
    # On losing Redis, a prefork pool drops what it has not heard to be accepted. A job that it has
    # already written to a process runs all the same, and must stay in view to keep its lease.
    for request in list(keeper_of(consumer).handed_over):
        pending = request._apply_result and request._apply_result()
        if getattr(pending, "_write_to", None):
            pending.discard = lambda: None
    celerys()


def _read_or_drop(read: Callable[[], object]) -> object:
    try:
        return read()
    except GARBLED:  # not even kombu's envelope; if it was a job's, the relay's audit resends it
        logger.exception("Dropped a garbled message")
        return None


def _pool_unless_gone(channel: Any, get_pool: Callable[..., object], **options: object) -> object:
    # After losing Redis, Celery still acknowledges and restores messages on the old channel. It
    # expects a connection error then, and the AttributeError that it would get ends the worker.
    if channel.connection is None or channel.connection.client is None:
        raise redis.ConnectionError("the message came on a connection that has since been lost")
    return get_pool(**options)


@control_command(name=CHECK_LEASES, visible=False)  # type: ignore[untyped-decorator]
def _check_leases(state: Any, job_id: str) -> None:
    if keeper := getattr(state.consumer.controller, "taskqueues_keeper", None):
        keeper.check_lease(job_id)
