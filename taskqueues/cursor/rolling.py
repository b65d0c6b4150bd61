"""`@app.rolling_cursor`: a cursor as a task that beat keeps enqueueing."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from celery import Celery, Task

from taskqueues._text import show
from taskqueues.celery_hooks.parts import parts_of
from taskqueues.cursor.errors import AlreadyCompleted, CursorHeld, LockInUse
from taskqueues.cursor.runner import CursorRun, run_period
from taskqueues.cursor.terms import Key, Terms
from taskqueues.db import clock
from taskqueues.errors import TaskQueuesError
from taskqueues.producer.send import KEY_FOR
from taskqueues.settings import Settings

logger = logging.getLogger(__name__)

_RETRIES = 10


@dataclass(frozen=True)
class RollingCursor:
    name: str
    task_name: str
    scopes: Sequence[str]
    terms: Terms
    function: Callable[[CursorRun], object]
    task_options: Mapping[str, object]

    def __post_init__(self) -> None:
        if not isinstance(self.scopes, list | tuple) or not self.scopes:
            raise TaskQueuesError(f"scopes are {show(self.scopes)}; give a list of strings")
        for scope in self.scopes:
            Key.checked(self.name, scope)

    def check_distinct_from(self, other: "RollingCursor") -> None:
        shared = self.name == other.name and set(self.scopes) & set(other.scopes)
        if shared and self.task_name != other.task_name:
            raise TaskQueuesError(
                f"{self.task_name} and {other.task_name} would share the cursor {self.name!r}; "
                "give one of them another name="
            )

    def register(self, app: Celery) -> Task:
        def roll(task: Task, scope: str = self.scopes[0]) -> str | None:
            return self._roll(task, scope)

        roll.__module__, roll.__doc__ = self.function.__module__, self.function.__doc__
        options = {KEY_FOR: staticmethod(self._key), **self.task_options}
        return app.task(roll, name=self.task_name, bind=True, max_retries=None, **options)

    def beat_entries(self, settings: Settings) -> dict[str, dict[str, object]]:
        return {
            str(Key(self.name, scope)): {
                "task": self.task_name,
                "args": [scope],
                "schedule": settings.cursor_check_seconds,
            }
            for scope in self.scopes
        }

    def _key(self, scope: str | None = None) -> str:
        """Checks merge while they wait, but not into one that waits where the task used to go."""
        scope = self.scopes[0] if scope is None else scope
        return repr([scope, *map(self.task_options.get, ("dimensions", "slices", "queue"))])

    def _roll(self, task: Task, scope: str) -> str | None:
        """Do one period, so that each has a job, a timeout and a place in the queue of its own."""
        parts = parts_of(task.app)
        if scope not in self.scopes:  # a scheduler with a database keeps a removed scope's entry
            logger.info("Cursor %r no longer has the scope %r", self.name, scope)
            return None
        try:
            done = run_period(parts.db, Key.checked(self.name, scope), self.terms, self.function)
        except AlreadyCompleted:
            return None
        except CursorHeld as error:
            logger.warning("%s", error)
            return None
        except LockInUse as error:
            # Only until beat's next check takes over, or a long run would pile up retrying jobs.
            if task.request.retries >= _RETRIES:
                return None
            pause = parts.settings.cursor_check_seconds / _RETRIES
            raise task.retry(exc=error, countdown=pause) from error
        if done + self.terms.interval <= clock.now(parts.db):
            task.apply_async([scope], add_to_parent=False)
        return done.isoformat()
