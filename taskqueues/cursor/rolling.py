"""`@app.rolling_cursor`: runs a cursor as a Celery task.

Beat regularly enqueues a "check" job, which enqueues one job for each scope that is due. Each of
those jobs runs one period, and enqueues another if the cursor is still behind.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from celery import Celery, Task
from sqlalchemy import text

from taskqueues.cursor.errors import AlreadyCompleted, CursorHeld, LockInUse
from taskqueues.cursor.runner import CursorRun, run_period
from taskqueues.cursor.terms import CursorKey, Terms
from taskqueues.db import clock
from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import show
from taskqueues.producer.collect import sending
from taskqueues.producer.send import KEY_FOR, producer_of
from taskqueues.settings import Settings

logger = logging.getLogger(__name__)

Scopes = Sequence[str] | Callable[[], Iterable[str]]

_RETRIES = 10
_NOT_DUE = text("""
    SELECT scope FROM taskqueues.cursors
    WHERE name = :name AND (held OR greatest(watermark, locked_until) > taskqueues.now())
""")


@dataclass(frozen=True)
class RollingCursor:
    name: str
    task_name: str
    scopes: Scopes
    terms: Terms
    function: Callable[[CursorRun], object]
    task_options: Mapping[str, object]

    def __post_init__(self) -> None:
        CursorKey.checked(self.name, "")
        if not callable(self.scopes) and not (
            isinstance(self.scopes, list | tuple) and self.current_scopes()
        ):
            raise TaskQueuesError(
                f"scopes are {show(self.scopes)}; give a list of strings, or a function"
            )

    def current_scopes(self) -> list[str]:
        found = self.scopes() if callable(self.scopes) else self.scopes
        if isinstance(found, str) or not isinstance(found, Iterable):
            raise TaskQueuesError(f"the scopes of {self.name!r} are {show(found)}; return a list")
        return [CursorKey.checked(self.name, scope).scope for scope in found]

    def check_distinct_from(self, other: "RollingCursor") -> None:
        if self.name != other.name or self.task_name == other.task_name:
            return
        ours, theirs = self.scopes, other.scopes
        if callable(ours) or callable(theirs) or set(ours) & set(theirs):
            raise TaskQueuesError(
                f"{self.task_name} and {other.task_name} would share the cursor {self.name!r}; "
                "give one of them another name="
            )

    def register(self, app: Celery) -> Task:
        # The check is the same task with `check=True`, and not a system task. So it is routed like
        # the cursor's other jobs, to a worker that has the cursor's code.
        def roll(task: Task, scope: str | None = None, *, check: bool = False) -> str | None:
            if check or (scope is None and callable(self.scopes)):
                self._check(task)
                return None
            return self._roll(task, self.current_scopes()[0] if scope is None else scope)

        roll.__module__, roll.__doc__ = self.function.__module__, self.function.__doc__
        options = {KEY_FOR: staticmethod(self._key), **self.task_options}
        options.pop("atomic", None)  # that transaction is the period's, and not the job's
        # A job is not tied to one period, so what it had saved could be used for another.
        options["taskqueues_without_parts"] = "a rolling cursor's function"
        return app.task(roll, name=self.task_name, bind=True, max_retries=None, **options)

    def beat_entries(self, settings: Settings) -> dict[str, dict[str, object]]:
        entry = {"task": self.task_name, "kwargs": {"check": True}}
        return {f"check {self.task_name}": {**entry, "schedule": settings.cursor_check_seconds}}

    def _key(self, scope: str | None = None, *, check: bool = False) -> str:
        """Return the job's `key`, which merges duplicate jobs while they wait.

        The key includes the routing. After a deploy that changes it, new jobs must not merge into
        an old job that is waiting in a queue that nobody serves any more.
        """
        route = map(self.task_options.get, ("dimensions", "slices", "queue"))
        return repr([check or scope, *route])

    def _check(self, task: Task) -> None:
        """Enqueue a job for each scope that is due, and is neither locked nor held."""
        producer, scopes = producer_of(task.app), self.current_scopes()
        not_due = set(producer.db.values(str, _NOT_DUE, name=self.name))
        with sending(producer.outbox):
            for scope in scopes:
                if scope not in not_due:
                    task.apply_async([scope], add_to_parent=False)

    def _roll(self, task: Task, scope: str) -> str | None:
        """Run just one period, so that each has its own job, timeout and turn in the queue."""
        db = producer_of(task.app).db
        # The scope may have been removed since this job was enqueued. A database-backed beat
        # scheduler can also keep sending entries from an older deploy.
        if scope not in self.current_scopes():
            logger.info("Cursor %r no longer has the scope %r", self.name, scope)
            return None
        key, atomic = CursorKey.checked(self.name, scope), self.task_options.get("atomic") is True
        try:
            done = run_period(db, key, self.terms, self.function, atomic=atomic)
        except AlreadyCompleted:
            return None
        except CursorHeld as error:
            logger.warning("%s", error)
            return None
        except LockInUse as error:
            # Retry only for about one check interval, after which beat's next check takes over.
            # Otherwise retrying jobs would pile up during a long run.
            if task.request.retries >= _RETRIES:
                return None
            pause = producer_of(task.app).settings.cursor_check_seconds / _RETRIES
            raise task.retry(exc=error, countdown=pause) from error
        if done + self.terms.interval <= clock.now(db):
            task.apply_async([scope], add_to_parent=False)
        return done.isoformat()
