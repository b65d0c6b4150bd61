"""The boot steps that make a worker with dimensions a bot."""

from pathlib import Path
from typing import Any

from celery import bootsteps
from celery.worker.control import control_command

from taskqueues.celery_hooks.steps import JobsStep, refusing_to_start
from taskqueues.matching.queues import QUEUE_ADDED
from taskqueues.parts import outbox_of
from taskqueues.relay.announce import QUEUES_BUSY
from taskqueues.worker.bot import Follower
from taskqueues.worker.options import fixed_dimensions, with_default_id


class BotStep(bootsteps.Step):  # type: ignore[misc]
    requires = (JobsStep,)

    def __init__(
        self,
        worker: Any,
        taskqueues_dimensions: tuple[str, ...] = (),
        taskqueues_dimensions_file: Path | None = None,
        **_: object,
    ) -> None:
        app = worker.app
        with refusing_to_start():
            fixed = fixed_dimensions(taskqueues_dimensions, taskqueues_dimensions_file)
            if fixed is None:
                return
            worker.taskqueues_follower = Follower(
                outbox_of(app),
                worker.taskqueues_keeper,
                with_default_id(fixed, worker.hostname),
                app._dimension_providers,
            )
        queues = app.amqp.queues
        if queues._consume_from is None:  # there was no -Q
            direct = f"{worker.hostname}.dq2"
            queues.deselect([name for name in queues.consume_from if name != direct])


class FollowStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Celery stops and starts it around each reconnect, and closes it only to shut down."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def include_if(self, consumer: Any) -> bool:
        return _follower(consumer) is not None

    def create(self, consumer: Any) -> Follower | None:
        return _follower(consumer)

    def start(self, consumer: Any) -> None:
        self.obj.connect(consumer)

    def stop(self, consumer: Any) -> None:
        self.obj.disconnect()

    def close(self, consumer: Any) -> None:
        self.obj.leave()

    shutdown = close


def _follower(consumer: Any) -> Follower | None:
    return getattr(consumer.controller, "taskqueues_follower", None)


@control_command(name=QUEUE_ADDED, visible=False)  # type: ignore[untyped-decorator]
def _queue_added(state: Any, flats: list[list[str]]) -> None:
    if follower := _follower(state.consumer):
        follower.consider(flats)


@control_command(name=QUEUES_BUSY, visible=False)  # type: ignore[untyped-decorator]
def _queues_busy(state: Any, queues: list[str]) -> None:
    if follower := _follower(state.consumer):
        follower.subscriptions.note_busy(queues)
