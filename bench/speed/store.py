"""PostgreSQL's part alone: what a job's changes of state cost."""

import os
import time

from bench.speed import ours
from bench.speed.rig import Figures, Rig, medians
from taskqueues import enqueue_many
from taskqueues.model.attempts import Delivery, Ending, Outcome
from taskqueues.model.messages.ticket import ticket_for
from taskqueues.model.records import Result
from taskqueues.servers.interface import direct_servers_of
from taskqueues.store.dispatch import lanes

_JOBS, _SET = 30_000, 100


def _run_through(rig: Rig, argument: str) -> tuple[float, float]:
    """Return the microseconds and the bytes of WAL to publish, claim and settle one job."""
    db, servers = ours.app._parts.db, direct_servers_of(ours.app)
    with ours.app.engine.begin() as connection:
        enqueue_many(connection, [ours.single.s(argument)] * _JOBS)
    position, began = rig.sql("SELECT pg_current_wal_insert_lsn()"), time.perf_counter()
    while jobs := lanes.take(db, [lanes.Room("celery", 0, _SET)]):
        delivery = Delivery.of([ticket_for([job]) for job in jobs], jobs[0].lane, "w")
        servers.claim(delivery)
        done = Ending(
            "", Outcome.SUCCEEDED, None, Result("SUCCESS"), traced=True, has_dependants=False
        )
        servers.settle(delivery, [done._replace(id=job_id) for job_id in delivery.ids])
    spent = time.perf_counter() - began
    return spent * 1e6 / _JOBS, float(
        rig.sql(f"SELECT pg_current_wal_insert_lsn() - '{position}'")
    ) / _JOBS


def tables(rig: Rig) -> Figures:
    rig.stack.retire(rig.stack.roles)
    small, large = "", os.urandom(600).hex()
    return {
        "microseconds a job": medians(
            small=lambda: _run_through(rig, small)[0], large=lambda: _run_through(rig, large)[0]
        ),
        "WAL bytes a job": medians(
            small=lambda: _run_through(rig, small)[1], large=lambda: _run_through(rig, large)[1]
        ),
    }
