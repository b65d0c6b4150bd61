"""The boot steps that make a worker with dimensions a bot."""

from typing import Any

from celery import bootsteps
from celery.utils.collections import AttributeDict
from celery.worker import WorkController
from celery.worker.consumer import Consumer
from celery.worker.control import cancel_consumer, control_command

from taskqueues.broker.commands import QUEUE_ADDED, QUEUES_BUSY
from taskqueues.celery_hooks.parts import parts_of
from taskqueues.celery_hooks.running.steps import JobsStep, refusing_to_start
from taskqueues.matching.routes import is_routed
from taskqueues.worker.bot.options import read_declared
from taskqueues.worker.bot.poller import Poller
from taskqueues.worker.bot.stock import Stock


class BotStep(bootsteps.Step):  # type: ignore[misc]
    requires = (JobsStep,)

    def __init__(self, worker: WorkController, **options: Any) -> None:
        app, pool = worker.app, worker.taskqueues_pool
        flags = ("dimensions", "resources", "devices", "only_for")
        typed: dict[str, Any] = {name: options.get(f"taskqueues_{name}") or () for name in flags}
        with refusing_to_start():
            declared = read_declared(**typed, file=options.get("taskqueues_dimensions_file"))
            if declared is None:
                return
            declared = declared.of_worker(worker.hostname, is_complete=not app._dimension_providers)
            parts = parts_of(app)
            owner = parts.db.url, declared.dimensions["id"]
            pool.stock = Stock(declared.inventory, owner, pool.holdings)
            worker.taskqueues_poller = poller = Poller(
                parts.matcher,
                parts.worker_store,
                parts.settings.bot_poll_seconds,
                declared,
                pool.stock,
                app._dimension_providers,
                pool.is_busy,
            )
        pool.matched_queues = lambda: poller.matched
        pool.on_fetch = poller.note_fetch
        pool.fetch_anew = lambda: worker.taskqueues_heartbeat.later(
            lambda: parts.hints.attempt(
                lambda link: poller.subscriptions.end_waiting_fetch(link.producer.channel)
            )
        )
        queues = app.amqp.queues
        # `consume_from` gives all queues if none is selected, so only this tells of a -Q.
        if queues._consume_from is None:
            direct = f"{worker.hostname}.dq2"
            queues.deselect([name for name in queues.consume_from if name != direct])


class PollStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Celery stops and starts it around each reconnect, and closes it only to shut down."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def include_if(self, consumer: Consumer) -> bool:
        return _poller(consumer) is not None

    def create(self, consumer: Consumer) -> Poller | None:
        return _poller(consumer)

    def start(self, consumer: Consumer) -> None:
        self.obj.connect(consumer)

    def stop(self, consumer: Consumer) -> None:
        self.obj.disconnect()

    def close(self, consumer: Consumer) -> None:
        self.obj.leave()

    shutdown = close


def _poller(consumer: Consumer) -> Poller | None:
    return getattr(consumer.controller, "taskqueues_poller", None)


@control_command(name=QUEUE_ADDED, visible=False)  # type: ignore[untyped-decorator]
def _queue_added(state: AttributeDict, flats: list[list[str]]) -> None:
    if poller := _poller(state.consumer):
        poller.consider(flats)


@control_command(name=QUEUES_BUSY, visible=False)  # type: ignore[untyped-decorator]
def _queues_busy(state: AttributeDict, queues: list[str]) -> None:
    if poller := _poller(state.consumer):
        poller.note_busy(queues)


@control_command(name="cancel_consumer", args=[("queue", str)], signature="<queue>")  # type: ignore[untyped-decorator]
def _cancel_consumer(state: AttributeDict, queue: str, **options: object) -> object:
    """Tell worker(s) to stop consuming from task queue by name."""
    if _poller(state.consumer) and is_routed(queue):
        return {
            "error": "a bot takes every queue that it matches, so its next poll would undo this; "
            "use `taskqueues bots quarantine`, or change its dimensions"
        }
    return cancel_consumer(state, queue, **options)
