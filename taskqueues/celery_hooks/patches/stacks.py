"""Making `self.request` and `current_task` follow context variables.

Celery keeps them for each thread or greenlet. So they would be empty in `asyncio.to_thread`, and in
the asyncio pool they would be another job's in an asyncio task that a job has started.
"""

from contextvars import ContextVar
from typing import Any

from celery import Task
from celery._state import _task_stack
from celery.utils.threads import LocalStack


class _ContextStack(LocalStack):  # type: ignore[misc]
    items: ContextVar[tuple[Any, ...]]

    def push(self, item: object) -> None:
        self.items.set((*self.items.get(), item))

    def pop(self) -> Any:
        items = self.items.get()
        self.items.set(items[:-1])
        return items[-1] if items else None

    @property
    def stack(self) -> list[Any]:
        return list(self.items.get())

    @property
    def top(self) -> Any:
        items = self.items.get()
        return items[-1] if items else None

    def __len__(self) -> int:
        return len(self.items.get())


def follow_context(task: Task) -> None:
    """Convert the stacks in place, since Celery's modules have imported one of them by name."""
    for stack in (_task_stack, task.request_stack):
        if not isinstance(stack, _ContextStack):
            stack.items = ContextVar("celery_stack", default=())
            stack.__class__ = _ContextStack
