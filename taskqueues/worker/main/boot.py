"""The boot steps that make a Celery worker run jobs."""

import atexit
import gc
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from celery import bootsteps, signals
from celery.utils.imports import symbol_by_name
from celery.worker import WorkController
from celery.worker.consumer import Consumer
from celery.worker.request import Request

from taskqueues.background import Loop
from taskqueues.celery_hooks.app_classes import mixed
from taskqueues.celery_hooks.patches import before_5_7, prefork, stacks
from taskqueues.celery_hooks.patches.green import prepare_pool
from taskqueues.celery_hooks.patches.process_pool import use_process_pool
from taskqueues.celery_hooks.results.backend import ResultBackend
from taskqueues.errors import TaskQueuesError
from taskqueues.producer.task_rules import rules_of_app
from taskqueues.servers.interface import servers_of
from taskqueues.worker import as_in_a_script
from taskqueues.worker.main import children, commands
from taskqueues.worker.main.consumer import JobConsumer, refuse_own_strategies
from taskqueues.worker.main.intake import Intake
from taskqueues.worker.main.process import MainProcess, main_process_of
from taskqueues.worker.main.request import JobRequest
from taskqueues.worker.main.windows import adapt_to_windows
from taskqueues.worker.places import places_of
from taskqueues.worker.pool.event_loop import close_own_loops
from taskqueues.worker.pool.task import adopt

logger = logging.getLogger(__name__)


@contextmanager
def refusing_to_start() -> Iterator[None]:
    """Exit with a one-line message on a `TaskQueuesError`, where Celery would print a traceback."""
    try:
        yield
    except TaskQueuesError as error:
        raise SystemExit(f"Error: {error}") from None


class JobsStep(bootsteps.Step):  # type: ignore[misc]
    """Checks the worker's configuration, and installs our consumer, requests and commands."""

    def __init__(self, worker: WorkController, **_: object) -> None:
        app = worker.app
        with refusing_to_start():
            adapt_to_windows(worker)
            prepare_pool(worker.pool_cls)
            refuse_own_strategies(app)
            servers = servers_of(app)
            servers.start(rules_of_app(app, servers.settings.fair_by))
        if not isinstance(app.backend, ResultBackend):
            logger.warning(
                "result_backend is set, so results and chords are not kept with the jobs and "
                "may be lost or stored before their commit; unset it once no producer needs it"
            )
        as_in_a_script.keep_working_folder_importable()
        worker.taskqueues = main = MainProcess(worker)
        worker.consumer_cls = mixed(JobConsumer, worker.consumer_cls)
        signals.worker_shutting_down.connect(main.note_shutdown, weak=False)
        signals.worker_shutdown.connect(close_own_loops)
        signals.worker_process_shutdown.connect(close_own_loops)
        if main.shares_loop:
            worker.pool_cls = type("AsyncioPool", (worker.pool_cls,), {"main": main})
        commands.install()
        if main.has_processes:
            # A batch allocates enough objects to trigger full garbage collections. Freeze what a
            # pool process inherits, so that those do not scan it. Freeing it would save no memory
            # anyway, as its pages are shared with the parent.
            os.register_at_fork(after_in_child=gc.freeze)
            children.watch_programs()
            use_process_pool(worker, lambda: main.resources.units)
        else:
            as_in_a_script.reset_signals_in_forks()
        if is_green := worker.pool_cls.is_green:
            as_in_a_script.keep_greenlets_out_of_forks()
        if os.getpid() == 1:
            Loop("reaping orphans", children.OrphanReaper().reap, beside_gevent=is_green).start()
        for task in app.tasks.values():
            adopt(task)  # a task from a ready-made registry has not been adopted yet
            stacks.follow_context(task)
            if symbol_by_name(task.Request) is not Request:
                main.customised.add(task.name)
            task.Request = type("Request", (mixed(JobRequest, task.Request),), {"main": main})
        # Turn prefetching off by default, so that a busy worker does not hold a job that an idle
        # one could run. gevent has no event loop to wake when a place comes free, so it keeps a
        # prefetch multiplier of 1.
        if app.conf.worker_disable_prefetch is None:
            app.conf.worker_disable_prefetch = main.takes_sets and worker.prefetch_multiplier == 1


class HealthStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Checks the worker's health from its start, even if Redis is away, until it has stopped."""

    requires = (JobsStep,)

    def start(self, worker: WorkController) -> None:
        main = main_process_of(worker)
        main.health.loop.start()
        # A step's `stop` can come while the pool is still finishing its jobs.
        signals.worker_shutdown.connect(self._finish, sender=worker, weak=False)
        atexit.register(self._finish, worker)

    def _finish(self, sender: WorkController, **_: object) -> None:
        main = main_process_of(sender)
        main.health.finish()
        if main.stand_in:
            main.stand_in.stop()


class ConnectedStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """On each connection to the broker, patches the channel and starts reporting the worker alive.

    The reports are timed by the event loop, so a worker whose loop is stuck shows as missing.
    """

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def include_if(self, consumer: Consumer) -> bool:
        return not main_process_of(consumer.controller).is_remote

    def start(self, consumer: Consumer) -> None:
        main = main_process_of(consumer.controller)
        with refusing_to_start():  # Redis may have been away when the worker began
            main.direct_servers.check_broker()
        main.start()
        if main.has_processes:
            prefork.watch_all_processes_anew(consumer.pool)
        before_5_7.wake_for_other_threads(consumer.hub)
        # Fix the set of queues to consume. Otherwise Celery before 5.7 adds each queue that this
        # process sends to, and would consume from it after the next reconnect.
        queues = consumer.app.amqp.queues
        queues.select(list(queues.consume_from))
        consumer.intake = Intake(consumer)
        self._report(consumer)
        seconds = main.servers.settings.presence_seconds
        self.obj = consumer.timer.call_repeatedly(seconds, self._report, (consumer,))

    def stop(self, consumer: Consumer) -> None:
        if self.obj:
            self.obj.cancel()

    def close(self, consumer: Consumer) -> None:
        self.stop(consumer)
        main = main_process_of(consumer.controller)
        main.background_calls.add(main.direct_servers.report_gone)

    def _report(self, consumer: Consumer) -> None:
        # This timer also drops the detours that are no longer being announced.
        consumer.intake.detours.refresh(())
        # Report only plain queues. A bot that has none need not report, as its polls show it alive.
        if queues := sorted(consumer.app.amqp.queues.consume_from):
            main = main_process_of(consumer.controller)
            main.background_calls.add(
                partial(
                    main.direct_servers.report_alive,
                    consumer.hostname,
                    queues,
                    sorted(consumer.app.tasks),
                    places_of(consumer),
                )
            )
