"""Which jobs a token may see and change, and how much of a job it is shown.

A token sees a job if it may send the job's task, and the job has all of the token's tags. Each
route asks here about the rows that it returns or has changed, after any wait.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from taskqueues.api.jobs import not_found
from taskqueues.db.sql import Sql
from taskqueues.errors import GARBLED, Forbidden
from taskqueues.model.batching import SHARED_LOG
from taskqueues.model.grants import Grant
from taskqueues.model.messages.exceptions import DETAILS
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import Job, Result
from taskqueues.model.tags import check_tags
from taskqueues.model.text import check_name, exception_line
from taskqueues.producer.options import take_own_or_handed_down
from taskqueues.store import results
from taskqueues.store.queries import remote
from taskqueues.store.queries.search import Filter
from taskqueues.store.system import is_reserved
from taskqueues.store.workflows.families import descendants, relatives

# Of a function's log, which has all of its attempts, an answer has this many characters.
_MOST_LOG = 2_000_000
_FRAMES = re.compile(
    r'^[ |]+File ".*", line \d+.*\n(?:[ |]{2,}  \S.*\n|[ |]+[~^]+\n)*', re.MULTILINE
)


def sees(grant: Grant, task: str, tags: Mapping[str, str]) -> bool:
    return grant.names(task) and not is_reserved(task) and grant.scope.items() <= tags.items()


def narrowed(which: Filter, grant: Grant) -> Filter:
    """Do as `sees` does, in SQL."""
    tags = which.tags or {}
    if any(tags.get(key, value) != value for key, value in grant.scope.items()):
        raise Forbidden("this token sees only the jobs that have its own tags")
    return which._replace(tags=tags | grant.scope, task_patterns=grant.task_patterns)


def visible(sql: Sql, grant: Grant, ids: Collection[str]) -> set[str]:
    """Return those of the ids that the token may see.

    A group, or a step that has no job, is visible if all of its workflow's jobs are. Such a step
    must also be going to have a job that the token can see.
    """
    jobs = _jobs_among(sql, grant, ids)
    found = {job_id for job_id, is_seen in jobs.items() if is_seen}
    others = set(ids) - jobs.keys()
    for workflow in remote.workflows_of(sql, others) if others else ():
        if (its_jobs := _jobs_among(sql, grant, workflow)) and all(its_jobs.values()):
            hidden = _hidden(grant, remote.later_signatures(sql, workflow), workflow)
            found |= others.intersection(workflow) - hidden
    return found


def check_visible(sql: Sql, grant: Grant, some_id: str) -> None:
    """Report a job that the token cannot see as not found, to hide that it exists."""
    if not visible(sql, grant, [check_name(some_id, "the job id")]):
        raise not_found(some_id)


def check_may_change(sql: Sql, grant: Grant, some_id: str) -> None:
    """A cancel or a retry can reach all of a workflow, so the token must see all of it.

    What a visible function has called belongs to that function, whatever its tasks are.
    """
    check_visible(sql, grant, some_id)
    family = relatives(sql, [some_id])
    jobs = _jobs_among(sql, grant, family)
    own = descendants(sql, (job_id for job_id, is_seen in jobs.items() if is_seen))
    seen = [each for each in family if jobs.get(each, each not in own)]
    hidden = jobs.keys() | _hidden(grant, remote.later_signatures(sql, family), family)
    if hidden - own or _hidden(grant, remote.callbacks(sql, seen), family):
        raise Forbidden("this job's workflow has jobs that this token cannot see")


def shown_job(job: Job) -> Decoded:
    """Leave out the worker's name, and all of the error but its type and message."""
    return asdict(job) | {"worker": None, "error": job.error and exception_line(job.error)}


def shown_log(log: str) -> str:
    """Leave out each traceback's frames, and all of a log that has other tenants' jobs in it."""
    return SHARED_LOG if log.startswith(SHARED_LOG) else _FRAMES.sub("", log[-_MOST_LOG:])


def shown_record(result: Result) -> str | None:
    """Return a result's record without its traceback, its attributes, and Celery's other fields."""
    if result.record is None:
        return None
    record = json.loads(result.record)
    value = None if result.status == "STARTED" else record.get("result")  # the worker's name
    if result.status in (*results.FAILED, "RETRY") and isinstance(value, dict) and DETAILS in value:
        value[DETAILS] = {k: v for k, v in value[DETAILS].items() if k in ("text", "bases")}
    kept = {"status": result.status, "result": value, "date_done": record.get("date_done")}
    return json.dumps(kept | {"traceback": None})


def _jobs_among(sql: Sql, grant: Grant, ids: Collection[str]) -> dict[str, bool]:
    return {
        job.id: any(sees(grant, task, job.tags) for task in (job.task, job.first_task) if task)
        for job in remote.labels(sql, ids)
    }


def _hidden(grant: Grant, steps: Iterable[Mapping[str, Any]], ids: Collection[str]) -> set[str]:
    """Return the steps whose jobs the token will not see, or all of `ids` if one is garbled.

    Inherited tags are visible ones.
    """
    try:
        return {
            step["options"].get("task_id")
            for step in steps
            for tags in [take_own_or_handed_down(dict(step["options"]), "tags")]
            if not sees(grant, step["task"], grant.scope if tags is None else check_tags(tags))
        }
    except GARBLED:
        return set(ids)
