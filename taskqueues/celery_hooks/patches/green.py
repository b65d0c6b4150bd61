"""Support for gevent's pool, where a call to PostgreSQL must yield to the other greenlets."""

import time

import psycopg2
from celery.concurrency.base import BasePool
from psycopg2 import extensions

from taskqueues.db.prepared import Driver
from taskqueues.errors import TaskQueuesError


def prepare_pool(pool_class: type[BasePool]) -> None:
    kind = pool_class.__module__.rpartition(".")[2]
    if kind == "eventlet":
        raise TaskQueuesError("the eventlet pool is not supported; use --pool=gevent or threads")
    # Without a wait callback, psycopg2 blocks the whole process. A job that waited for another
    # job's lock would then wait forever.
    if kind == "gevent" and extensions.get_wait_callback() is None:
        extensions.set_wait_callback(_wait)


def is_gevent_error(error: BaseException) -> bool:
    """Say whether gevent raised this error to stop the task. The pool reports those itself."""
    return type(error).__module__.startswith(("gevent", "greenlet"))


def _wait(connection: Driver) -> None:
    """psycopg2's wait callback: let other greenlets run until the connection is ready."""
    from gevent.socket import wait_read, wait_write

    began = time.monotonic()
    while (state := connection.poll()) != extensions.POLL_OK:
        # In this mode libpq leaves `connect_timeout` to its caller.
        connecting = connection.status not in (extensions.STATUS_READY, extensions.STATUS_BEGIN)
        limit = (
            float(connection.get_dsn_parameters().get("connect_timeout", 0)) if connecting else 0
        )
        wait = wait_read if state == extensions.POLL_READ else wait_write
        left = max(began + limit - time.monotonic(), 0) if limit else None
        wait(connection.fileno(), left, psycopg2.OperationalError("timeout expired"))
