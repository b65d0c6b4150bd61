"""The library's own tasks, which every app carries."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from celery import Celery
from sqlalchemy import Connection

from taskqueues._durations import DAY
from taskqueues.parts import Outbox
from taskqueues.producer.collect import Batch, gathering
from taskqueues.settings import Settings

SYSTEM_QUEUE = "taskqueues-system"


@dataclass(frozen=True)
class SystemTask:
    name: str
    # Called with the bound Celery task first. What it sends commits with its completion.
    function: Callable[..., Any]
    queue: str = SYSTEM_QUEUE
    # How often beat enqueues it, if at all.
    every: Callable[[Settings], float] | None = None
    batch_size: int = 1

    def register(self, app: Celery) -> None:
        app.task(
            self.function,
            name=self.name,
            bind=True,
            shared=False,
            lazy=False,
            sends_with_completion=True,
            batch_size=self.batch_size,
            # An app's defaults for its own tasks must not stop these from finishing.
            ignore_result=True,
            max_retries=None,
            rate_limit=0,
            serializer="json",
            soft_time_limit=DAY,
            time_limit=DAY,
        )

    def send(self, app: Celery, *args: object, **options: Any) -> str:
        return _send(app, self.name, args, self.queue, options)

    def enqueue(self, outbox: Outbox, connection: Connection, *args: object, **options: Any) -> str:
        batch = Batch(outbox)
        with gathering(batch):
            job_id = self.send(outbox.app, *args, **options)
        batch.write(connection)
        return job_id

    def beat_entry(self, settings: Settings) -> dict[str, Any]:
        assert self.every
        # The key merges the ticks of several beats, and those that pile up while no worker runs.
        options = {"queue": self.queue, "key": "beat"}
        return {"task": self.name, "schedule": self.every(settings), "options": options}


def send_on_end(app: Celery, on_end: str | None) -> None:
    if on_end:
        name, *args = json.loads(on_end)
        _send(app, name, args, SYSTEM_QUEUE, {})


def _send(
    app: Celery, name: str, args: Sequence[object], queue: str, options: dict[str, Any]
) -> str:
    result = app.send_task(
        name, args, queue=queue, add_to_parent=False, ignore_result=True, **options
    )
    return str(result.id)
