"""Deciding which of a call's, a task's and a canvas's options say where a job runs."""

from collections.abc import Mapping
from typing import Any

from celery import Celery

from taskqueues.errors import TaskQueuesError
from taskqueues.jobs.batch import current_batch
from taskqueues.jobs.claim import Claim
from taskqueues.jobs.outbox import Outbox
from taskqueues.jobs.router import Route

PLACING_OPTIONS = ("dimensions", "slices")

# Celery would carry these along in silence, and the job would run on any worker.
_SLIPS = {"dimension": "dimensions", "dims": "dimensions", "slice": "slices"}


def find_task(app: Celery, name: str) -> Any:
    """Return the task if this process knows it; a producer need not."""
    return app.tasks.get(name) if app.finalized or app.autofinalize else None


def placing_in(options: Mapping[str, Any]) -> dict[str, Any]:
    for slip, meant in _SLIPS.items():
        if slip in options:
            raise TaskQueuesError(f"{slip}= is not an option; did you mean {meant}=?")
    return {name: options[name] for name in PLACING_OPTIONS if options.get(name) is not None}


def default_placing(app: Celery, name: str, kwargs: Any) -> dict[str, Any]:
    if name in ("celery.map", "celery.starmap"):  # these call another task in place
        name = kwargs["task"]["task"]
    task = find_task(app, name)
    return placing_in({option: getattr(task, option, None) for option in PLACING_OPTIONS})


def names_queue(task: Any, options: Mapping[str, Any]) -> bool:
    return options.get("queue") not in (None, getattr(task, "queue", None))


def route_for(outbox: Outbox, placing: Mapping[str, Any]) -> Route | None:
    if len(placing) > 1:
        raise TaskQueuesError("both dimensions= and slices= are given; give one of them")
    return (
        outbox.router.route(placing.get("dimensions"), placing.get("slices")) if placing else None
    )


def take_route(
    outbox: Outbox, name: str, options: dict[str, Any], retried: Claim | None
) -> Route | None:
    """Take the placing options off, and return the route; None leaves it to Celery's routing."""
    placing = placing_in(options)
    for option in PLACING_OPTIONS:
        options.pop(option, None)
    # Celery's retry names the queue that the message came from.
    if retried and options.get("queue") == retried.queue:
        if not placing and retried.route.plan is None:
            return None
        del options["queue"]
        return route_for(outbox, placing) or retried.route
    if not names_queue(find_task(outbox.app, name), options):
        return route_for(outbox, placing or default_placing(outbox.app, name, options["kwargs"]))
    if placing:
        raise TaskQueuesError(f"both queue= and {next(iter(placing))}= are given; give one of them")
    return None


def check_plain_task(outbox: Outbox, task: Any, options: Mapping[str, Any]) -> None:
    """Refuse what a task with `outbox=False` cannot honour."""
    wanted = [*placing_in(options), *default_placing(outbox.app, task.name, None)]
    if options.get("key") is not None:
        wanted.append("key")
    if wanted:
        raise TaskQueuesError(f"{task.name!r} has outbox=False, so it cannot take {wanted[0]}=")
    batch = current_batch(outbox)
    if batch and batch.transactional:
        raise TaskQueuesError(
            f"{task.name!r} has outbox=False, so it cannot join a transaction; "
            "call .delay() after the commit"
        )
