"""Deciding where a job runs.

The first of these that is given wins: the call's `dimensions=` or `slices=`, the call's `queue=`,
the task's default, the default of a canvas around it, and Celery's own routing.
"""

from collections.abc import Mapping
from typing import Any

from celery import Celery

from taskqueues.errors import TaskQueuesError
from taskqueues.matching.routes import Route
from taskqueues.parts import Outbox
from taskqueues.store.claim import Claim

PLACING_OPTIONS = ("dimensions", "slices")
# The option in which a signature carries a default. Stored chains hold it, so its name is fixed.
FALLBACK = "taskqueues_fallback"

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
    if not placing:
        return None
    return outbox.router.route(placing.get("dimensions"), placing.get("slices"))


def take_route(
    outbox: Outbox, name: str, options: dict[str, Any], retried: Claim | None
) -> Route | None:
    """Take the placing options off, and return the route; None leaves it to Celery's routing."""
    placing, fallback = placing_in(options), options.pop(FALLBACK, {})
    for option in PLACING_OPTIONS:
        options.pop(option, None)
    # Celery's retry names the queue that the message came from.
    if retried and options.get("queue") == retried.queue:
        if not placing and retried.route.plan is None:
            return None
        del options["queue"]
        return route_for(outbox, placing) or retried.route
    if not names_queue(find_task(outbox.app, name), options):
        default = placing or default_placing(outbox.app, name, options["kwargs"])
        return route_for(outbox, default or fallback)
    if placing:
        raise TaskQueuesError(f"both queue= and {next(iter(placing))}= are given; give one of them")
    return None


def check_plain_task(outbox: Outbox, task: Any, options: Mapping[str, Any]) -> None:
    """Refuse the options that a task with `outbox=False` cannot honour."""
    wanted = [*placing_in(options), *default_placing(outbox.app, task.name, None)]
    wanted += options.get(FALLBACK, ())
    if options.get("key") is not None:
        wanted.append("key")
    if wanted:
        raise TaskQueuesError(f"{task.name!r} has outbox=False, so it cannot take {wanted[0]}=")
