"""Celery's task events, for the jobs that have no `Request` in the worker's main process.

The pool sends a set's events in one message, after its commit. If a job runs long, the main process
sends `task-received` and `task-started` for it when it cuts the set.
"""

import os
import time

from celery.app.trace import trace_ok_t
from celery.exceptions import Ignore, Retry
from celery.utils.saferepr import saferepr
from celery.utils.time import utcoffset

from taskqueues.model.attempts import Claim
from taskqueues.model.messages.payload import Decoded
from taskqueues.servers.interface import DirectServers
from taskqueues.worker.pool.outcome import exception_in

_LONGEST_REPR = 1024


def of_start(claim: Claim, request: Decoded, at: float) -> list[Decoded]:
    received = {
        "type": "task-received",
        "uuid": claim.id,
        "timestamp": at,
        "name": request.get("shadow") or claim.task,
        "args": request.get("argsrepr"),
        "kwargs": request.get("kwargsrepr"),
        "root_id": request.get("root_id"),
        "parent_id": request.get("parent_id"),
        "retries": request.get("retries"),
        "eta": None,
        "expires": request.get("expires"),
    }
    return [received, {"type": "task-started", "uuid": claim.id, "timestamp": at}]


def of_end(claim: Claim, traced: trace_ok_t) -> Decoded:
    event = {"uuid": claim.id, "timestamp": time.time()}
    error = exception_in(traced.retval) if traced.info else None
    if error is None or isinstance(error, Ignore):
        return event | {
            "type": "task-succeeded",
            "result": traced.retstr,
            "runtime": traced.runtime,
        }
    kind, cause = (
        ("task-retried", error.exc) if isinstance(error, Retry) else ("task-failed", error)
    )
    exception = saferepr(cause, _LONGEST_REPR)
    return event | {"type": kind, "exception": exception, "traceback": traced.retval.traceback}


def send(servers: DirectServers, hostname: str, events: list[Decoded]) -> None:
    if events:
        sender = {"hostname": hostname, "utcoffset": utcoffset(), "pid": os.getpid()}
        servers.send_events([event | sender for event in events])
