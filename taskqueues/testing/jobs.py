"""Looking at the jobs that a test has enqueued, and running them."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from celery import Task, current_app
from kombu.utils.json import loads

from taskqueues.app import App
from taskqueues.errors import TaskQueuesError
from taskqueues.local.drain import run_due_jobs
from taskqueues.matching.identity import Needs
from taskqueues.model.dimensions import Dimensions, normalise_task
from taskqueues.model.records import Job, JobState
from taskqueues.model.resources import Inventory
from taskqueues.servers.connections import connections_of
from taskqueues.store.queries.report import waiting_calls


def assert_enqueued(
    task: Task | str,
    args: Sequence[object] | None = None,
    kwargs: Mapping[str, object] | None = None,
    *,
    dimensions: Dimensions | None = None,
    count: int = 1,
    app: App | None = None,
) -> list[Job]:
    """Assert that exactly `count` jobs of a task are waiting to run, and return them.

    `task` is a task or its name. Arguments and dimensions are compared only if you give them.
    """
    __tracebackhide__ = True
    app = app or getattr(task, "app", current_app)
    wanted = {
        "task": getattr(task, "name", task),
        "args": args if args is None else list(args),
        "kwargs": kwargs,
        "dimensions": dimensions if dimensions is None else normalise_task(dimensions),
    }
    wanted = {name: value for name, value in wanted.items() if value is not None}
    waiting = {}
    for row in waiting_calls(connections_of(app).db):
        has_args, has_kwargs, _ = loads(row.body)
        found = {"task": row.task, "args": has_args, "kwargs": has_kwargs}
        needs = loads(row.plan or "{}").get("dimensions")
        waiting[row.id] = found | {
            "dimensions": needs and Needs(needs).refined(None, {}).dimensions
        }
    ids = [job_id for job_id, job in waiting.items() if all(job[k] == wanted[k] for k in wanted)]
    if len(ids) != count:
        listing = "".join(f"\n  {job}" for job in list(waiting.values())[:20]) or " nothing"
        raise AssertionError(f"expected {count} of {wanted}, found {len(ids)}; waiting:{listing}")
    return [app.jobs.get(job_id) for job_id in ids]


def drain(
    dimensions: Dimensions | None = None,
    *,
    resources: Mapping[str, float] | None = None,
    devices: Mapping[str, Sequence[str]] | None = None,
    propagate: bool = True,
    limit: int = 10_000,
    app: App | None = None,
) -> list[Job]:
    """Run due jobs in this process until none is left. Return each job as it was after its run.

    It runs every job without dimensions, and those that a bot with `dimensions`, `resources` and
    `devices` would get. With `propagate`, a job's failure is raised. Limits, fair shares and pauses
    apply; time limits and Celery's own `rate_limit` do not.
    """
    app = app or current_app
    connections_of(app)
    ran: list[Job] = []
    with closing(
        run_due_jobs(app, dimensions, Inventory.of(resources or {}, devices or {}))
    ) as attempts:
        for job_id, error in attempts:
            ran.append(app.jobs.get(job_id))
            if propagate and ran[-1].state == JobState.FAILED:
                raise error or TaskQueuesError(ran[-1].error)
            if len(ran) > limit:
                raise TaskQueuesError(
                    f"over {limit} jobs ran; do they enqueue each other for ever?"
                )
    return ran
