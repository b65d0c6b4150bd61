"""Roles reporting that they are alive. Only operators' views depend on it."""

import atexit
import os
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import text

from taskqueues.db.engine import Database, Rows
from taskqueues.errors import TaskQueuesError
from taskqueues.parts import Outbox

RELAY, BEAT, WORKER = "relay", "beat", "worker"

_MISSED_REPORTS = 3

_REPORT = text("""
    INSERT INTO taskqueues.presence (role, host, pid, queues, seen_at, alive_until)
    VALUES (:role, :host, :pid, :queues, taskqueues.now(),
        taskqueues.now() + :seconds * interval '1 second')
    ON CONFLICT (role, host, pid) DO UPDATE
        SET queues = :queues, seen_at = excluded.seen_at, alive_until = excluded.alive_until
""")
_LEAVE = text("DELETE FROM taskqueues.presence WHERE (role, host, pid) = (:role, :host, :pid)")
_FORGET = text(
    "DELETE FROM taskqueues.presence WHERE seen_at < taskqueues.now() - interval '1 day'"
)
_ALIVE = text(
    "SELECT role, host, queues FROM taskqueues.presence WHERE alive_until > taskqueues.now()"
)


def report(outbox: Outbox, role: str, queues: Sequence[str] = ()) -> None:
    seconds = _MISSED_REPORTS * outbox.settings.presence_seconds
    outbox.db.execute(_REPORT, **_this_process(role), queues=list(queues), seconds=seconds)


def leave(outbox: Outbox, role: str) -> None:
    with suppress(TaskQueuesError):  # then its report runs out
        outbox.db.execute(_LEAVE, **_this_process(role))


def keep_reporting(outbox: Outbox, role: str) -> None:
    """Report from a thread, for a role whose own loop sleeps for long."""

    def run() -> None:
        while True:
            with suppress(TaskQueuesError):
                report(outbox, role)
            time.sleep(outbox.settings.presence_seconds)

    threading.Thread(target=run, name="taskqueues-presence", daemon=True).start()
    atexit.register(leave, outbox, role)


def alive(db: Database) -> Rows:
    return db.execute(_ALIVE)


def forget_old(db: Database) -> None:
    db.execute(_FORGET)


def _this_process(role: str) -> dict[str, object]:
    return {"role": role, "host": socket.gethostname(), "pid": os.getpid()}
