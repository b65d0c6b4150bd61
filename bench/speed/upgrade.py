"""`migrate` on a million jobs, and what an application that keeps enqueueing notices of it."""

import threading
import time
from contextlib import closing
from pathlib import Path

import psycopg2

from bench.speed.rig import Figures, Rig
from taskqueues import App

_RELEASED = Path(__file__).parents[2] / "tests/released"
_ENQUEUE = """
    SELECT taskqueues.add_jobs(CAST(json_agg(json_build_object(
        'id', gen_random_uuid(), 'task', 't', 'envelope', '{}', 'body', '[]', 'queue', 'q'
    )) AS text), true)
    FROM generate_series(1, %s)
"""
_RENEW = "UPDATE taskqueues.live_jobs SET renewed = true WHERE id = 'running'"
_MORE_OF_0003 = """
    INSERT INTO taskqueues.jobs (id, task, state, envelope, body, queue, priority, due_at, ended_at)
    SELECT gen_random_uuid(), task, state, envelope, body, queue, priority, due_at, ended_at
    FROM taskqueues.jobs, generate_series(1, 500000) WHERE id IN ('succeeded', 'delayed')
"""
_END_ALL = """
    WITH gone AS (DELETE FROM taskqueues.live_jobs WHERE task = 't' RETURNING *)
    INSERT INTO taskqueues.ended_jobs (id, task, queue, state, due_at, ended_at, attempts, lost)
    SELECT id, task, queue, 'succeeded', due_at, due_at, 1, 0 FROM gone
"""


def upgrade(rig: Rig) -> Figures:
    rig.stack.retire(rig.stack.roles)
    return {
        f"from revision {revision}": _upgrade_from(rig, revision)
        for revision in ("0003", "0007", "0015")
    }


def _upgrade_from(rig: Rig, revision: str) -> Figures:
    url, stop, waits = _million_jobs(rig, revision), threading.Event(), list[float]()

    def use_the_tables() -> None:
        with closing(psycopg2.connect(url)) as connection:
            while not stop.wait(0.01):
                began = time.perf_counter()
                with connection:
                    connection.cursor().execute(f"{_ENQUEUE}; {_RENEW}", [1])
                waits.append(time.perf_counter() - began)

    user = threading.Thread(target=use_the_tables)
    if revision != "0003":  # that release's producers must be stopped
        user.start()
    with App(database_url=url, set_as_current=False) as app:
        began = time.perf_counter()
        app._migrate()
        seconds = time.perf_counter() - began
    stop.set()
    if not waits:
        return {"seconds": seconds}
    user.join()
    return {"seconds": seconds, "longest enqueue and renewal, ms": max(waits) * 1000}


def _million_jobs(rig: Rig, revision: str) -> str:
    """Return the URL of a database of that revision. Half of its jobs have ended."""
    assert rig.stack.postgres
    rig.sql(f"CREATE DATABASE r{revision}")
    url = rig.stack.postgres.url(f"r{revision}")
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute((_RELEASED / f"r{revision}/dump.sql").read_text())
        if revision == "0003":
            cursor.execute(_MORE_OF_0003)
        else:
            for after in (_END_ALL, "SELECT"):
                for _ in range(50):
                    cursor.execute(_ENQUEUE, [10_000])
                cursor.execute(after)
    return url
