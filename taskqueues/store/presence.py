"""The table in which relays, beats, gateways and workers regularly report that they are alive.

Operators' views read it. So do relays, to learn whether a gateway is up, and whether a queue
without dimensions has a live worker. Bots report to a table of their own, in `matching/`.
"""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Column, Integer, Table, Text, text
from sqlalchemy.dialects.postgresql import ARRAY

from taskqueues.db.schema import Moment, Name, metadata
from taskqueues.db.sql import Sql
from taskqueues.errors import TaskQueuesError
from taskqueues.version import VERSION

RELAY, BEAT, WORKER, GATEWAY = "relay", "beat", "worker", "gateway"
# A worker that is stuck has a row of this role too, for as long as it is.
STUCK = "stuck worker"

_MISSED_REPORTS = 3
_STUCK_SECONDS = 15

# One row for each process that has reported recently. `queues` has the queues without dimensions
# that a worker consumes.
presence = Table(
    "presence",
    metadata,
    Column("role", Name, primary_key=True),
    Column("host", Name, primary_key=True),
    Column("pid", Integer, primary_key=True),
    Column("queues", ARRAY(Text), nullable=False),
    Column("seen_at", Moment, nullable=False),
    Column("alive_until", Moment, nullable=False),
    # What is wrong with a stuck worker, or with a relay of which a loop is failing.
    Column("trouble", Text),
    # A worker's node name, and the tasks that it has registered.
    Column("node", Text),
    Column("tasks", ARRAY(Text)),
    Column("version", Text),
    # How many jobs a worker can run at once.
    Column("places", Integer),
)

_REPORT = text("""
    INSERT INTO taskqueues.presence
        (role, host, pid, queues, trouble, node, tasks, version, places, seen_at, alive_until)
    VALUES (:role, :host, :pid, :queues, :trouble, :node, :tasks, :version, :places,
        taskqueues.now(), taskqueues.now() + :seconds * interval '1 second')
    ON CONFLICT (role, host, pid) DO UPDATE
        SET queues = :queues, trouble = :trouble, node = :node, tasks = :tasks, version = :version,
            places = :places, seen_at = excluded.seen_at, alive_until = excluded.alive_until
""")
_LEAVE = text("DELETE FROM taskqueues.presence WHERE (role, host, pid) = (:role, :host, :pid)")
_FORGET = text(
    "DELETE FROM taskqueues.presence WHERE seen_at < taskqueues.now() - interval '1 day'"
)
_OTHER_STUCK = text(f"""
    WITH expired AS (
        DELETE FROM taskqueues.presence WHERE role = '{STUCK}' AND alive_until <= taskqueues.now())
    SELECT count(*) FROM taskqueues.presence
    WHERE role = '{STUCK}' AND alive_until > taskqueues.now() AND node ^@ :prefix AND node <> :node
""")
_ALIVE = text("""
    SELECT role, host, queues, trouble, node FROM taskqueues.presence
    WHERE alive_until > taskqueues.now()
""")
# A subquery for the live workers that consume `given.queue`, which is a queue without dimensions.
CONSUMERS = """
    SELECT coalesce(node, host || pid) AS node, tasks, places FROM taskqueues.presence
    WHERE alive_until > taskqueues.now() AND queues @> ARRAY[given.queue]
"""

# A bot is in `bots`, and is in `presence` too if it also consumes queues without dimensions.
# Counting distinct names avoids counting it twice.
_VERSIONS = text(f"""
    SELECT role, version, count(DISTINCT name) FROM (
        SELECT role, version, coalesce(node, host || pid) AS name FROM taskqueues.presence
        WHERE alive_until > taskqueues.now() AND role <> '{STUCK}'
        UNION ALL
        SELECT '{WORKER}', version, node FROM taskqueues.bots
        WHERE node IS NOT NULL AND seen_at > taskqueues.now() - :seconds * interval '1 second'
    ) AS alive GROUP BY 1, 2 ORDER BY 1, 2
""")


class Presence(NamedTuple):
    role: str
    host: str
    queues: list[str]
    trouble: str | None
    node: str | None


def report(
    sql: Sql,
    role: str,
    every: float,
    queues: Sequence[str] = (),
    trouble: str | None = None,
    node: str | None = None,
    tasks: Sequence[str] = (),
    places: int | None = None,
) -> None:
    """Record that this process is alive, and that its next report is due in `every` seconds."""
    seconds = _MISSED_REPORTS * every
    sql.execute(
        _REPORT,
        **_this_process(role),
        queues=list(queues),
        trouble=sql.storable(trouble),
        seconds=seconds,
        node=node,
        tasks=list(tasks),
        version=VERSION,
        places=places,
    )


def report_trouble(sql: Sql, node: str, trouble: str | None) -> None:
    """Record why a worker is stuck, or with None that it no longer is. Repeat it every 5 seconds.

    The row is filed under the worker's name, since a remote worker's host and pid are not known.
    """
    who = {"role": STUCK, "host": node, "pid": 0}
    if not trouble:
        sql.execute(_LEAVE, **who)
        return
    said = {"trouble": sql.storable(trouble), "node": node, "seconds": _STUCK_SECONDS}
    sql.execute(_REPORT, **who, **said, queues=[], tasks=[], version=VERSION, places=None)


def count_other_stuck(sql: Sql, prefix: str, node: str) -> int:
    """Count the stuck workers whose names have the prefix, and delete the expired reports."""
    return sql.value(int, _OTHER_STUCK, prefix=prefix, node=node) or 0


def leave(sql: Sql, role: str) -> None:
    # If this fails, the process's last report expires by itself.
    with suppress(TaskQueuesError):
        sql.execute(_LEAVE, **_this_process(role))


def alive(sql: Sql) -> list[Presence]:
    return sql.rows(Presence, _ALIVE)


def versions(sql: Sql, bot_silent_seconds: float) -> dict[str, dict[str, int]]:
    """Count the live processes by role and release.

    Releases before 0.4.0, and remote workers in other languages, are counted as "unknown".
    """
    found: dict[str, dict[str, int]] = {}
    for role, version, count in sql.fetch(_VERSIONS, {"seconds": bot_silent_seconds}).rows:
        found.setdefault(role, {})[version or "unknown"] = count
    return found


def forget_old(sql: Sql) -> None:
    sql.execute(_FORGET)


def _this_process(role: str) -> dict[str, object]:
    return {"role": role, "host": socket.gethostname(), "pid": os.getpid()}
