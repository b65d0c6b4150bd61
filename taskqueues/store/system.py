"""The names and queues of the library's own *system tasks*, and building jobs for them.

The tasks themselves are in `taskqueues/system/tasks.py`.
"""

import json
from collections.abc import Sequence
from datetime import datetime
from importlib.resources import files
from typing import NamedTuple

from taskqueues.model.ids import new_id
from taskqueues.model.records import NewJob

SYSTEM_QUEUE = "taskqueues-system"
MATCH_QUEUE = "update-bot-matches"
RESCAN_QUEUE = "rescan-matching-task-sets"
SYSTEM_QUEUES = (RESCAN_QUEUE, SYSTEM_QUEUE, MATCH_QUEUE)

_ENVELOPE = '{"headers":{"ignore_result":true},"properties":{}}'


class SystemTask(NamedTuple):
    name: str
    queue: str = SYSTEM_QUEUE

    def job(self, *args: object, job_id: str | None = None, eta: datetime | None = None) -> NewJob:
        """Return a new job of this task. The arguments must be plain JSON values."""
        body = json.dumps([args, {}, {}], separators=(",", ":"))
        return NewJob(job_id or new_id(), self.name, _ENVELOPE, body, self.queue, eta=eta)


# Takes the ids of jobs that ended outside Celery's tracer, such as expired or lost ones. It calls
# their errbacks and sends their signals on a worker, as Celery would have.
REPORT_ENDS = SystemTask("taskqueues-report-ends")
# Takes a chord's id, and sends the chord's body or fails the chord. It is used when the last member
# to finish could not do that itself, usually because a member has failed.
FINISH_CHORD = SystemTask("taskqueues-finish-chord")


def is_reserved(task: str) -> bool:
    """Return whether the task belongs to Celery or to this library.

    Gateway clients may not send these. Some of them, like `celery.map`, run any task that is named
    in their arguments, which would bypass a token's permissions.
    """
    return task.startswith(("celery.", "taskqueues-", "tidy-task-dimension-sets", *SYSTEM_QUEUES))


def on_end(task: SystemTask, args: Sequence[object]) -> str:
    """Return a value for `payloads.on_end`, to enqueue `task` when the job ends in any state."""
    return json.dumps([task.name, *args])


def job_for_on_end(stored: str) -> NewJob:
    name, *args = json.loads(stored)
    return SystemTask(name).job(*args)


def routines() -> str:
    """Return the SQL that creates or replaces the store's functions. `migrate` runs it."""
    names = (
        "flow_control/flows.sql",
        "lifecycle/behind.sql",
        "lifecycle/change_twin.sql",
        "lifecycle/add_jobs.sql",
        "lifecycle/attempts.sql",
    )
    sources = (files(__package__) / name for name in names)
    return ";\n".join(source.read_text("utf-8") for source in sources)
