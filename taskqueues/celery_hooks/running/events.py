"""Celery's events for a batch: its jobs show as themselves, and its message does not show."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from celery import states
from celery.app.trace import trace_ok_t
from celery.events import EventDispatcher
from celery.utils.saferepr import saferepr

from taskqueues.model.messages.payload import Decoded
from taskqueues.model.messages.stamp import BATCH_PREFIX

_SHORTEST_REPR = 1024


class JobEvents(NamedTuple):
    """What a pool process tells its main process of one job of a batch."""

    id: str
    received: Decoded
    last_event: str
    last: Decoded


def events_of(name: str, request: Decoded, traced: trace_ok_t) -> JobEvents:
    received = {key: request.get(key) for key in ("root_id", "parent_id", "retries", "expires")}
    received.update(name=name, args=request.get("argsrepr"), kwargs=request.get("kwargsrepr"))
    if traced.info is None or traced.info.state == states.IGNORED:
        last = {"result": traced.retstr, "runtime": traced.runtime}
        return JobEvents(request["id"], received, "task-succeeded", last)
    retried = traced.info.state == states.RETRY
    error = traced.info.retval.exc if retried else traced.info.retval
    last = {"exception": saferepr(error, _SHORTEST_REPR), "traceback": traced.retval.traceback}
    return JobEvents(request["id"], received, "task-retried" if retried else "task-failed", last)


def send_all(dispatcher: EventDispatcher, jobs: list[JobEvents]) -> None:
    for job in jobs:
        dispatcher.send("task-received", uuid=job.id, **job.received)
        dispatcher.send("task-started", uuid=job.id)
        dispatcher.send(job.last_event, uuid=job.id, **job.last)


def wants_task_events(dispatcher: EventDispatcher | None) -> bool:
    return bool(dispatcher and dispatcher.enabled and "task" in (dispatcher.groups or ["task"]))


def hide_batches(dispatcher: EventDispatcher | None) -> None:
    if dispatcher and "send" not in vars(dispatcher):
        dispatcher.send = partial(_unless_of_a_batch, dispatcher.send)


def _unless_of_a_batch(send: Callable[..., None], kind: str, **fields: object) -> None:
    if not str(fields.get("uuid")).startswith(BATCH_PREFIX):
        send(kind, **fields)
