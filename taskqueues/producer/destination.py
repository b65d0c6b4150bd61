"""Deciding where a job runs.

The first of these that is given wins: the call's `dimensions=` or `slices=`, the call's `queue=`,
the task's default, the default of a canvas around it, and Celery's own routing. A call's slices
also get the task's own dimensions.
"""

from collections.abc import Mapping
from dataclasses import replace

from celery import Celery, Task
from kombu.common import Broadcast

from taskqueues.errors import TaskQueuesError
from taskqueues.matching.routes import (
    is_routed,
    needs_of,
    refined,
    route_by_dimensions,
    route_by_slices,
)
from taskqueues.model.attempts import Claim
from taskqueues.model.dimensions import overridden
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import Route
from taskqueues.model.resources import check_amounts
from taskqueues.model.slices import check_slices
from taskqueues.model.text import check_name, show
from taskqueues.producer.keys import KEYS
from taskqueues.producer.options import HANDED_DOWN, take_own_or_handed_down

# A dict with either `dimensions` or `slices` as the caller gave it, or an empty one.
Destination = dict[str, object]
DESTINATION_OPTIONS = ("dimensions", "slices")
# The option in which a signature carries its default destination, which is used if nothing else
# gives one. Stored chains contain this name, so it must not change.
FALLBACK = "taskqueues_fallback"

# An entry of the index `live_jobs_pending` can have 2,704 bytes. The `flow` column can take 1,681
# of them, and the queue's name must fit in the rest.
_MOST_QUEUE_BYTES = 900

# Likely misspellings. Celery would accept them silently, and the job would run on any worker.
_MISSPELLINGS = {
    "dimension": "dimensions",
    "dims": "dimensions",
    "slice": "slices",
    "resource": "resources",
}


def find_task(app: Celery, name: str) -> Task | None:
    """Return the task, or None: a producer can send a task that it has not imported."""
    return app.tasks.get(name) if app.finalized or app.autofinalize else None


def destination_in(options: Mapping[str, object]) -> Destination:
    for misspelling, meant in _MISSPELLINGS.items():
        if misspelling in options:
            raise TaskQueuesError(f"{misspelling}= is not an option; did you mean {meant}=?")
    return {name: options[name] for name in DESTINATION_OPTIONS if options.get(name) is not None}


def working_task(app: Celery, name: str, kwargs: Decoded) -> Task | None:
    """Return the task whose code a job runs. For Celery's map and starmap, the mapped task."""
    if name not in ("celery.map", "celery.starmap"):
        return find_task(app, name)
    task = find_task(app, kwargs["task"]["task"])
    if task and getattr(task, "limits", None):
        raise TaskQueuesError(
            f"{task.name!r} has limits, which map, starmap and chunks would bypass; send a group"
        )
    return task


def default_destination(app: Celery, name: str, kwargs: Decoded) -> Destination:
    return _own_destination(working_task(app, name, kwargs))


def add_own_dimensions_to_slices(app: Celery, name: str, options: Decoded, kwargs: Decoded) -> None:
    """Give each of the call's slices those of the task's dimensions that it does not name itself.

    Otherwise a job with slices could run on a machine that lacks what its task needs.
    """
    if options.get("slices") is None:
        return
    if own := default_destination(app, name, kwargs).get("dimensions"):
        options["slices"] = [
            replace(each, dimensions=overridden(own, each.dimensions))
            for each in check_slices(options["slices"])
        ]


def names_queue(task: Task | None, options: Mapping[str, object]) -> bool:
    """Return whether the call has a `queue=` that differs from the task's own default queue."""
    return options.get("queue") not in (None, getattr(task, "queue", None))


def route_to(destination: Destination) -> Route | None:
    if len(destination) > 1:
        raise TaskQueuesError("both dimensions= and slices= are given; give one of them")
    if "slices" in destination:
        return route_by_slices(destination["slices"])
    return route_by_dimensions(destination["dimensions"]) if destination else None


def own_refinements(task: Task | None) -> Decoded:
    """Return a task's `resources` as options to store in its signature.

    The worker that later sends the signature may not have the task, and could not look them up.
    """
    own = getattr(task, "resources", None)
    return {} if own is None else {HANDED_DOWN["resources"]: own}


def take_route(app: Celery, name: str, options: Decoded, retried: Claim | None) -> Route | None:
    """Remove the destination options, and return their route, or None if Celery is to route."""
    task = find_task(app, name)
    given = [each for each in ("extra_dimensions", "resources") if options.get(each)]
    working = working_task(app, name, options["kwargs"])
    own = None if retried and retried.plan else getattr(working, "resources", None)
    if own and options.get("resources") is None:
        given.append("resources")
    if own is not None:
        options[HANDED_DOWN["resources"]] = own
    extra, resources = (
        take_own_or_handed_down(options, k) for k in ("extra_dimensions", "resources")
    )
    amounts = None if resources is None else check_amounts(resources)
    if amounts is None and retried and retried.plan:
        amounts = needs_of(retried.plan, retried.slice).resources or None

    route = _take_destination(app, name, options, retried)
    if route is None and names_queue(task, options):
        if given and not retried:
            raise TaskQueuesError(f"both queue= and {given[0]}= are given; give one of them")
        if not given:
            return None
        del options["queue"]
    if route is None and not (extra or amounts):
        return None
    if route is None:
        return refined(route_by_dimensions(extra or {}), None, amounts)
    return refined(route, extra, amounts)


def _take_destination(
    app: Celery, name: str, options: Decoded, retried: Claim | None
) -> Route | None:
    add_own_dimensions_to_slices(app, name, options, options["kwargs"])
    destination, fallback = destination_in(options), options.pop(FALLBACK, {})
    for option in DESTINATION_OPTIONS:
        options.pop(option, None)
    # Celery's `retry` passes the queue that the message came from, which is not the user's choice.
    if retried and options.get("queue") == retried.queue:
        if not destination and retried.plan is None:
            return None
        del options["queue"]
        return route_to(destination) or retried.route
    if not names_queue(find_task(app, name), options):
        return route_to(
            destination or default_destination(app, name, options["kwargs"]) or fallback
        )
    if destination:
        given = next(iter(destination))
        raise TaskQueuesError(f"both queue= and {given}= are given; give one of them")
    return None


def celerys_route(app: Celery, options: Decoded, named: bool) -> Route:
    """Find the one queue that Celery's routing has led to. The relay publishes straight to it."""
    queue = options.get("queue")
    exchange = getattr(options.get("exchange"), "name", options.get("exchange"))
    if queue is None and not exchange:
        queue = app.amqp.default_queue
    elif not named and (routing_key := exchange and options.get("routing_key")):
        bound = [
            candidate
            for candidate in [queue, *app.amqp.queues.values()]
            if candidate is not None
            and (candidate.exchange.name, candidate.routing_key) == (exchange, routing_key)
        ]
        queue = bound[0] if bound else None
    if queue is None or isinstance(queue, Broadcast):
        raise TaskQueuesError(
            "the task's route does not lead to one named queue, and a job runs once; "
            "give queue=, or declare the task with outbox=False"
        )
    name = check_name(queue.name, "queue")
    if (size := len(name.encode())) > _MOST_QUEUE_BYTES:
        raise TaskQueuesError(
            f"queue {show(name)} has a name of {size:,} bytes; give one of {_MOST_QUEUE_BYTES} "
            "at most"
        )
    if is_routed(name):
        raise TaskQueuesError(f"queue {show(name)} is deduced from dimensions; give dimensions=")
    return Route(name)


def check_plain_task(task: Task, options: Decoded) -> None:
    """Raise an error if a task with `outbox=False` is given an option that only jobs support."""
    wanted = [*destination_in(options), *_own_destination(task), *options.get(FALLBACK, ())]
    ours = (*KEYS, "max_delay", "deadline", *HANDED_DOWN)
    wanted += [name for name in ours if options.get(name) is not None]
    if own_refinements(task):
        wanted.append("resources")
    if wanted:
        raise TaskQueuesError(f"{task.name!r} has outbox=False, so it cannot take {wanted[0]}=")


def _own_destination(task: Task | None) -> Destination:
    return destination_in({option: getattr(task, option, None) for option in DESTINATION_OPTIONS})
