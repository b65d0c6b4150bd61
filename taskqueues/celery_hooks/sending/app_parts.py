"""Two parts of a Celery app that the library extends. Each is mixed into the app's own class."""

from typing import Any

from celery import Task
from celery.app.control import Control
from celery.app.registry import TaskRegistry
from celery.utils.functional import maybe_list

from taskqueues.celery_hooks.results.chords import is_failing_a_chord
from taskqueues.celery_hooks.running.task import adopt
from taskqueues.producer.task_rules import check_rules


class OutboxControl(Control):  # type: ignore[misc]
    def revoke(
        self, task_id: Any, destination: Any = None, terminate: bool = False, *a: Any, **kw: Any
    ) -> Any:
        if is_failing_a_chord.get():
            return None
        self.app.jobs._revoke(maybe_list(task_id), terminate=terminate)
        return super().revoke(task_id, destination, terminate, *a, **kw)


class OutboxRegistry(TaskRegistry):  # type: ignore[misc]
    """Every task passes through here, whatever its base class and however it was declared."""

    def __setitem__(self, name: str, task: Task) -> None:
        check_rules(task, self.values())
        adopt(task)
        super().__setitem__(name, task)
