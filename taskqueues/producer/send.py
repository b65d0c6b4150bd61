"""Turning what Celery sends into jobs.

`send_task` takes the library's options off, and lets Celery route and build the message.
`capture_message` then stands where Celery would publish it.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from celery import signals
from celery.exceptions import QueueNotFound
from celery.utils.time import maybe_make_aware
from kombu.common import Broadcast

from taskqueues._durations import CENTURY, DAY, to_seconds
from taskqueues._text import check_name, first_line, show
from taskqueues.celery_hooks.canvas import prepare_links
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.routes import Route
from taskqueues.messages.envelope import shorten
from taskqueues.messages.payload import PayloadError, to_json
from taskqueues.parts import Outbox
from taskqueues.producer.collect import Batch, current_batch, sending
from taskqueues.producer.destination import (
    check_plain_task,
    find_task,
    names_queue,
    placing_in,
    take_route,
)
from taskqueues.store.add import PRIORITIES, NewJob
from taskqueues.store.ids import new_id
from taskqueues.worker.run import Run, current_run

INTENT = "taskqueues_intent"
# A private option: a system task's name and arguments, to enqueue when the job ends in any state.
ON_END = "taskqueues_on_end"
_MAX_BATCH_SIZE = 500

# Options about how to publish, which the relay decides, and two that are already headers.
# Any other becomes a message property.
_PUBLISHING_OPTIONS = frozenset(
    {
        *("confirm_timeout", "declare", "delivery_mode", "event_dispatcher", "exchange"),
        *("exchange_type", "expiration", "headers", "immediate", "mandatory", "queue", "retry"),
        *("retry_policy", "routing_key", "serializer", "timeout", "argsrepr", "kwargsrepr"),
    }
)


@dataclass(frozen=True)
class Intent:
    batch: Batch
    # The run that this message retries or replaces.
    succeeds: Run | None
    route: Route | None
    names_queue: bool
    columns: dict[str, Any]


def send_task(
    outbox: Outbox, celery_send: Callable[..., Any], name: str, options: dict[str, Any]
) -> Any:
    task = find_task(outbox.app, check_name(name, "the task's name"))
    run = current_run()
    succeeds = run if run and run.is_job(options.get("task_id")) else None
    if not succeeds and not getattr(task, "outbox", True):
        check_plain_task(outbox, task, options)
        if (batch := current_batch(outbox)) and batch.transactional:
            raise TaskQueuesError(
                f"{name!r} has outbox=False, so it cannot join a transaction; "
                "call .delay() after the commit"
            )
        return celery_send(name, **options)

    given_id = options.get("task_id")
    options["task_id"] = new_id() if given_id is None else check_name(given_id, "task_id")
    route = take_route(outbox, name, options, succeeds.claim if succeeds else None)
    prepare_links(outbox, options)
    on_end = options.pop(ON_END, None)
    columns = {
        "key_digest": digest_key(name, options.pop("key", None)),
        "on_end": on_end and json.dumps(on_end),
        **_take_times(task, options),
        "batch_size": _batch_size(task, options),
    }
    with sending(outbox) as batch:
        options[INTENT] = Intent(batch, succeeds, route, names_queue(task, options), columns)
        result = celery_send(name, **options)
    return with_stand_in(batch, result)


def send_signature(signature: Any, options: dict[str, Any]) -> Any:
    """Send into the batch that is being gathered, with Celery's refusals turned into ours."""
    if signature.app.conf.task_always_eager:
        raise TaskQueuesError(
            "task_always_eager would run the job before its transaction has committed; "
            "turn it off, and use taskqueues.testing to run jobs in tests"
        )
    try:
        return signature.apply_async(**{k: v for k, v in options.items() if v is not None})
    except (TypeError, ValueError, RecursionError, QueueNotFound) as error:
        raise TaskQueuesError(f"{signature.task!r} was refused: {first_line(error)}") from error


def with_stand_in(batch: Batch, result: Any) -> Any:
    """If a key merged the job into a waiting one, return that job's result instead."""
    if stand_in := batch.stand_ins.get(getattr(result, "id", "")):
        result.id = stand_in
    return result


def capture_message(intent: Intent, name: str, message: Any, options: dict[str, Any]) -> None:
    outbox = intent.batch.outbox
    if outbox.app.conf.task_protocol != 2:
        raise TaskQueuesError("task_protocol is 1; jobs need Celery's default, 2")
    if options.get("serializer") not in (None, "json"):
        raise PayloadError(
            f"{name!r} asks for the serializer {show(options['serializer'])}; jobs are JSON only"
        )
    if placing_in(options):
        raise TaskQueuesError(
            f"task_routes gives {name!r} dimensions or slices; give them to the task or the call"
        )
    headers, properties, body, _ = message
    headers = {header: value for header, value in headers.items() if value is not None}
    headers.update(options.get("headers") or {})
    properties.update((k, v) for k, v in options.items() if k not in _PUBLISHING_OPTIONS)
    route = intent.route or Route(_queue_name(outbox, options, intent.names_queue))
    priority = _lane_priority(properties.get("priority"))

    # Tracing libraries add their headers here, so it is sent while the caller's span is current.
    where = {"sender": name, "body": body, "exchange": "", "routing_key": route.queue}
    signals.before_task_publish.send(
        **where, headers=headers, properties=properties, declare=[], retry_policy={}
    )
    limit = outbox.settings.max_payload_bytes
    args, kwargs, embedded = body
    embedded = {option: value for option, value in embedded.items() if value is not None}
    encoded = to_json([args, kwargs, embedded], f"the arguments of {name!r}", limit)
    envelope = shorten(headers["id"], name, encoded, headers, properties)
    job = NewJob(
        id=headers["id"],
        task=name,
        body=encoded,
        envelope=to_json(envelope, f"the headers and options of {name!r}", max(limit, 2**16)),
        queue=route.queue,
        priority=priority,
        route=None if route.plan is None else json.dumps(route.plan),
        slice=route.first_slice,
        **intent.columns,
    )
    if intent.succeeds:
        intent.succeeds.successor = job
    else:
        intent.batch.jobs.append(job)
    signals.after_task_publish.send(**where, headers=headers)


def digest_key(name: str, key: object) -> str | None:
    if key is None:
        return None
    if not isinstance(key, str) or not key:
        raise TaskQueuesError(f"key is {show(key)}; give a string that is not empty")
    return hashlib.sha256(json.dumps([name, key]).encode()).hexdigest()


def _batch_size(task: Any, options: dict[str, Any]) -> int:
    size = getattr(task, "batch_size", 1)
    if isinstance(size, bool) or not isinstance(size, int) or not 1 <= size <= _MAX_BATCH_SIZE:
        raise TaskQueuesError(f"batch_size is {show(size)}; give 1 to {_MAX_BATCH_SIZE}")
    if size == 1:
        return 1
    # Celery applies limits to a message. A soft one would go off inside a job that is on time.
    soft = options.get("soft_time_limit") or task.soft_time_limit
    own_hard = options.get("time_limit") not in (None, task.time_limit)
    return 1 if (soft and soft < DAY) or own_hard or task.rate_limit else size


def _take_times(task: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Move the times into the row. In the message, workers would hold it or drop it themselves."""
    countdown, eta = options.pop("countdown", None), options.pop("eta", None)
    expires = options.get("expires", getattr(task, "expires", None))
    options["expires"] = None
    for limit in ("time_limit", "soft_time_limit"):
        if options.get(limit) is not None:
            options[limit] = to_seconds(options[limit], limit)
    relative = isinstance(expires, int | float | timedelta)
    return {
        "countdown": max(to_seconds(countdown or 0, "countdown", least=-CENTURY), 0),
        "eta": None if countdown else _moment(eta, "eta"),
        "expires_in": to_seconds(expires, "expires", least=-CENTURY) if relative else None,
        "expires_at": None if relative else _moment(expires, "expires"),
    }


def _moment(value: object, name: str) -> datetime | None:
    if value is None:
        return None
    try:
        parsed = datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        parsed = None
    if not isinstance(parsed, datetime) or not 1970 <= parsed.year < 9000:
        raise TaskQueuesError(f"{name} is {show(value)}; give a datetime from 1970 to 8999")
    aware: datetime = maybe_make_aware(parsed)  # as in Celery, a naive time is in UTC
    return aware


def _lane_priority(priority: object) -> int:
    if priority is None:
        return 0
    if isinstance(priority, bool) or not isinstance(priority, int):
        raise TaskQueuesError(f"priority is {show(priority)}; give 0 (most urgent) to 9")
    return min(max(priority, PRIORITIES[0]), PRIORITIES[-1])


def _queue_name(outbox: Outbox, options: dict[str, Any], named: bool) -> str:
    """Find the one queue that Celery's routing leads to. The relay publishes straight to it."""
    queue = options.get("queue")
    exchange = getattr(options.get("exchange"), "name", options.get("exchange"))
    if queue is None and not exchange:
        queue = outbox.app.amqp.default_queue
    elif not named and (routing_key := exchange and options.get("routing_key")):
        bound = [
            candidate
            for candidate in [queue, *outbox.app.amqp.queues.values()]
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
    if outbox.router.owns(name):
        raise TaskQueuesError(f"queue {show(name)} is deduced from dimensions; give dimensions=")
    return name
