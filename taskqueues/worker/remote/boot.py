"""The boot steps of a worker that has only the gateway."""

import atexit
from typing import Any

from celery import bootsteps
from celery.worker import WorkController
from celery.worker.consumer import Consumer

from taskqueues.celery_hooks.patches import before_5_7
from taskqueues.celery_hooks.results.backend import ResultBackend
from taskqueues.errors import TaskQueuesError
from taskqueues.model.resources import Inventory
from taskqueues.servers.client import Client
from taskqueues.worker.bot.boot import declared_in
from taskqueues.worker.bot.options import Declared
from taskqueues.worker.bot.resources import Stock
from taskqueues.worker.main.boot import JobsStep, refusing_to_start
from taskqueues.worker.main.process import main_process_of
from taskqueues.worker.remote.intake import RemoteIntake


class RemoteStep(bootsteps.Step):  # type: ignore[misc]
    requires = (JobsStep,)

    def __init__(self, worker: WorkController, **options: Any) -> None:
        app, main = worker.app, main_process_of(worker)
        if not main.is_remote:
            return
        with refusing_to_start():
            if options.get("queues"):
                raise TaskQueuesError("a remote worker takes only its pools' jobs; leave out -Q")
            if not isinstance(app.backend, ResultBackend):
                raise TaskQueuesError(
                    "a remote worker's results go to the gateway; unset result_backend"
                )
            declared = declared_in(options) or Declared({}, Inventory(), [])
            declared = declared.of_worker(worker.hostname, is_complete=not app._dimension_providers)
        owner = main.servers.settings.gateway_url, declared.dimensions["id"]
        main.stock = Stock(declared.inventory, owner, main.holdings)
        client = Client(main.servers.settings)
        worker.taskqueues_intake = RemoteIntake(main, client, declared, app._dimension_providers)


class ClaimStep(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def include_if(self, consumer: Consumer) -> bool:
        return main_process_of(consumer.controller).is_remote

    def start(self, consumer: Consumer) -> None:
        consumer.intake = intake = consumer.controller.taskqueues_intake
        # It is called after the main process's own, which sends the last endings and logs.
        atexit.register(intake.leave)
        main_process_of(consumer.controller).start()
        before_5_7.wake_for_other_threads(consumer.hub)
        intake.start(consumer)

    def stop(self, consumer: Consumer) -> None:
        consumer.controller.taskqueues_intake.stop_claiming()

    close = stop
