"""Two parts of a Celery app that the library extends. Each is mixed into the app's own class."""

from typing import Any

from celery import Task
from celery.app.control import Control
from celery.app.registry import TaskRegistry
from celery.utils.functional import maybe_list

from taskqueues.celery_hooks.results.chords import is_failing_a_chord
from taskqueues.producer.task_rules import check_rules
from taskqueues.servers.interface import servers_of
from taskqueues.worker.pool.task import adopt


class OutboxControl(Control):  # type: ignore[misc]
    def broadcast(self, command: str, arguments: Any = None, *rest: Any, **options: Any) -> Any:
        """Record a `revoke` in the jobs' rows too: workers can miss a broadcast, or forget it."""
        if command == "revoke":
            if is_failing_a_chord.get():
                return None
            ids, terminate = list(maybe_list(arguments["task_id"])), arguments.get("terminate")
            recorded = servers_of(self.app).revoke(ids, terminate=bool(terminate))
            arguments = {**arguments, "taskqueues_recorded": recorded}
        return super().broadcast(command, arguments, *rest, **options)


class OutboxRegistry(TaskRegistry):  # type: ignore[misc]
    """Every task passes through here, whatever its base class and however it was declared."""

    def __setitem__(self, name: str, task: Task) -> None:
        check_rules(task, self.values())
        adopt(task)
        super().__setitem__(name, task)
