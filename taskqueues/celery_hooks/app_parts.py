"""The parts of a Celery app that the outbox replaces. Each is mixed into the app's own class."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from celery.app.amqp import AMQP
from celery.app.control import Control
from celery.app.registry import TaskRegistry
from celery.utils.functional import maybe_list

from taskqueues.celery_hooks.task import adopt
from taskqueues.jobs import revoke
from taskqueues.parts import outbox_of
from taskqueues.producer.send import INTENT, capture_message


class OutboxAMQP(AMQP):  # type: ignore[misc]
    def Queues(self, *args: Any, **kwargs: Any) -> Any:  # noqa: N802 - Celery's name
        queues = super().Queues(*args, **kwargs)
        for name in self.app._system_queues:
            queues.select_add(queues.get(name) or queues.new_missing(name))
        return queues

    @cached_property
    def send_task_message(self) -> Callable[..., Any]:
        publish = self._create_task_sender()

        def send(producer: Any, name: str, message: Any, **options: Any) -> Any:
            if intent := options.pop(INTENT, None):
                return capture_message(intent, name, message, options)
            return publish(producer, name, message, **options)

        return send


class OutboxControl(Control):  # type: ignore[misc]
    def revoke(
        self, task_id: Any, destination: Any = None, terminate: bool = False, *a: Any, **kw: Any
    ) -> Any:
        revoke(outbox_of(self.app), maybe_list(task_id), terminate=terminate)
        return super().revoke(task_id, destination, terminate, *a, **kw)


class OutboxRegistry(TaskRegistry):  # type: ignore[misc]
    """Every task passes through here, whatever its base class and however it was declared."""

    def __setitem__(self, name: str, task: Any) -> None:
        adopt(task)
        super().__setitem__(name, task)
