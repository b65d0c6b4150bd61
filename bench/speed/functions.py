"""Workflows as functions: their steps, their waking, and what the waiting ones cost the others."""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import Table

from bench.speed import latency, marks, ours
from bench.speed.rig import Figures, Rig, in_turn, summary
from taskqueues import enqueue_many
from taskqueues.store.functions.tables import awaited, saved
from taskqueues.store.lifecycle import tables

_STEPS, _STEP_ROUNDS = 100, 15
_SAMPLES, _WAKING_ROUNDS = 60, 5
_JOBS, _SUSPENDED, _SUSPENDED_ROUNDS = 3000, 1_000_000, 5
_PATIENCE = 60
_NOT_SUSPENDED = "taskqueues.live_jobs WHERE task = 'waiting' AND due_at <= now()"
_events = map("event {}".format, itertools.count())


def functions(rig: Rig) -> Figures:
    with rig.worker("-Q", "celery"):
        return _against_dbos(rig) | _waking(rig)


def _against_dbos(rig: Rig) -> Figures:
    from bench.speed import peer_dbos  # the other scenarios do not need it installed

    def our_function(steps: int, writes: bool) -> int:
        return int(ours.function.delay(steps, writes).get(_PATIENCE))

    def milliseconds(function: Callable[[int, bool], int], writes: bool) -> float:
        rig.sql("DELETE FROM bench_rows")
        began = time.perf_counter()
        total = function(_STEPS, writes)
        spent = time.perf_counter() - began
        assert total == sum(range(_STEPS))
        assert rig.sql("SELECT count(*) FROM bench_rows") == (_STEPS if writes else 0)
        return spent * 1000

    assert rig.stack.postgres
    rig.sql("CREATE TABLE bench_rows (id bigserial PRIMARY KEY, number int)")
    figures = {}
    with peer_dbos.launched(rig.stack.postgres.url()) as their_function:
        for kind, writes in (("do nothing", False), ("write a row", True)):
            measures = {
                "ours": partial(milliseconds, our_function, writes),
                "dbos": partial(milliseconds, their_function, writes),
            }
            in_turn(2, **measures)  # to warm both up
            rounds = in_turn(_STEP_ROUNDS, **measures)
            figures[f"ms for {_STEPS} steps that {kind}"] = summary(rounds, "ours", "dbos")
    return figures


def _suspend(rig: Rig, count: int) -> list[str]:
    """Return the events that this many new jobs wait for. Each job marks its number after that."""
    events = list(itertools.islice(_events, count))
    with ours.app.engine.begin() as connection:
        enqueue_many(connection, [ours.waiting.s(name, n) for n, name in enumerate(events)])
    rig.wait_until_none(_NOT_SUSPENDED)
    return events


def _waking(rig: Rig) -> Figures:
    def median(send: Callable[[int], float]) -> float:
        return statistics.median(latency.milliseconds(send, _SAMPLES, 0.025))

    def after_emit() -> float:
        # `latency.milliseconds` sends number 0 twice, the first time to warm up.
        events = iter(_suspend(rig, 1) + _suspend(rig, _SAMPLES))

        def emit(_mark: int) -> float:
            with ours.app.engine.connect() as connection:
                ours.app.jobs.emit(next(events), session=connection)
                began = time.time()
                connection.commit()
            return began

        return median(emit)

    marks.clear()
    plain = partial(median, lambda mark: latency.commit(mark, None))
    rounds = in_turn(_WAKING_ROUNDS, emit=after_emit, enqueue=plain)
    return {"ms from the commit until the job runs": summary(rounds, "emit", "enqueue")}


def suspended(rig: Rig) -> Figures:
    """Each side has a database, and roles only while it is measured, so it costs the other none."""
    with rig.worker("-Q", "celery"):
        _suspend(rig, 1)
    rig.stack.retire(rig.stack.roles)
    for database in ("crowded", "empty"):
        rig.copy_database(database)
    with rig.on_database("crowded"):
        for table in (tables.payloads, tables.live_jobs, tables.attempts, saved, awaited):
            rig.sql(_copies_of_the_job(table))
        rig.sql("VACUUM ANALYZE")
        rig.sql("CHECKPOINT")

    def rate(database: str, waiting: int) -> float:
        with rig.on_database(database):
            rig.start_roles()
            rig.fill(ours.single, _JOBS)
            with rig.worker("-Q", "celery"):
                found = marks.drain_rate(_JOBS)
                time.sleep(1)  # for the unmarked jobs after the last marked one
            rig.stack.retire(rig.stack.roles)
            count = "SELECT count(*) FROM taskqueues.live_jobs WHERE task = 'waiting'"
            assert rig.sql(f"{count} AND attempts = 1") == waiting
        return found

    rounds = in_turn(
        _SUSPENDED_ROUNDS,
        crowded=partial(rate, "crowded", _SUSPENDED + 1),
        empty=partial(rate, "empty", 1),
    )
    return {"jobs a second": summary(rounds, "crowded", "empty")}


def _copies_of_the_job(table: Table) -> str:
    """Each copy has an id of its own, and waits for an event of its own."""
    key = "id" if "id" in table.c else "job_id"
    changed = {name: f"{name} || ' ' || copy" for name in (key, "name", "target")}
    changed["generation"] = "generation + copy"
    names = [column.name for column in table.c]
    return f"""
        INSERT INTO {table.fullname} ({", ".join(names)})
        SELECT {", ".join(changed.get(name, name) for name in names)}
        FROM {table.fullname}, generate_series(1, {_SUSPENDED}) AS copy
        WHERE {key} = (SELECT min(id) FROM taskqueues.payloads WHERE task = 'waiting')
    """
