"""The Celery boot steps that turn a worker with dimensions into a bot."""

from typing import Any

from celery import bootsteps
from celery.worker import WorkController
from celery.worker import state as worker_state
from celery.worker.consumer import Consumer

from taskqueues.matching.identity import Bot
from taskqueues.worker.bot.failures import FailureTracker
from taskqueues.worker.bot.options import Declared, read_declared
from taskqueues.worker.bot.poller import Poller
from taskqueues.worker.bot.resources import FreeResources
from taskqueues.worker.bot.units import UnitLocks
from taskqueues.worker.main.boot import JobsStep, refusing_to_start
from taskqueues.worker.main.process import main_process_of


def declared_in(options: dict[str, Any]) -> Declared | None:
    """Read what the worker has, given Celery's parsed options. Return None if it is not a bot."""
    flags = ("dimensions", "resources", "devices", "only_for")
    typed: dict[str, Any] = {name: options.get(f"taskqueues_{name}") or () for name in flags}
    return read_declared(**typed, file=options.get("taskqueues_dimensions_file"))


class BotStep(bootsteps.Step):  # type: ignore[misc]
    """Gives the worker's main process its poller, its resources and its failure tracker."""

    requires = (JobsStep,)

    def __init__(self, worker: WorkController, **options: Any) -> None:
        app, main = worker.app, main_process_of(worker)
        if main.is_remote:
            return
        with refusing_to_start():
            declared = declared_in(options)
            if declared is None:
                return
            declared = declared.of_worker(worker.hostname, is_complete=not app._dimension_providers)
            main.failure_tracker = FailureTracker(
                main.direct_servers, Bot.of(declared.dimensions).id, main.fetch_anew
            )
            main.resources = FreeResources(
                declared.inventory,
                UnitLocks(),
                main.holdings,
                main.failure_tracker,
                worker.hostname,
            )
            main.poller = Poller(
                main.direct_servers,
                declared,
                main.resources,
                main.failure_tracker,
                app._dimension_providers,
                lambda: bool(worker_state.active_requests or main.supervisor.assignments()),
                lambda: main.heartbeat.is_shutting_down,
            )
        queues = app.amqp.queues
        # Without -Q, a bot takes only the queues that it matches. Only the private field shows
        # whether -Q was given: without it, the public `consume_from` returns all queues.
        if queues._consume_from is None:
            direct = f"{worker.hostname}.dq2"
            queues.deselect([name for name in queues.consume_from if name != direct])


class PollStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Connects the poller to Celery's consumer.

    Celery calls `stop` and `start` around each reconnect, and `close` only when it shuts down.
    """

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def include_if(self, consumer: Consumer) -> bool:
        return main_process_of(consumer.controller).poller is not None

    def create(self, consumer: Consumer) -> Poller | None:
        return main_process_of(consumer.controller).poller

    def start(self, consumer: Consumer) -> None:
        self.obj.connect(consumer)

    def stop(self, consumer: Consumer) -> None:
        self.obj.disconnect()

    def close(self, consumer: Consumer) -> None:
        self.obj.leave()

    shutdown = close
