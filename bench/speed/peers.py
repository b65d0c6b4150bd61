"""Procrastinate and PgQueuer: `python -m bench.speed.peers NAME install | fill JOBS | work`.

With `work PLACES`, PgQueuer runs that many jobs at a time, and each waits for 20 ms.
"""

import asyncio
import logging
import os
import sys

import asyncpg
import procrastinate
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.models import Job

from bench.speed import marks


async def run_procrastinate(url: str, action: str, jobs: int) -> None:
    app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url, max_size=10))

    async def job(mark: int | None) -> None:
        marks.job(mark)

    task = app.task(name="job")(job)
    async with app.open_async():
        if action == "install":
            await app.schema_manager.apply_schema_async()
        elif action == "fill":
            await task.batch_defer_async(*({"mark": mark} for mark in marks.marks_for(jobs)))
        else:
            await app.run_worker_async(concurrency=8)


async def run_pgqueuer(url: str, action: str, jobs: int) -> None:
    queries = Queries(AsyncpgDriver(await asyncpg.connect(url)))
    if action == "install":
        await queries.install()
    elif action == "fill":
        payloads = [None if mark is None else b"%d" % mark for mark in marks.marks_for(jobs)]
        await queries.enqueue(["job"] * jobs, payloads, [0] * jobs)
    else:

        async def job(given: Job) -> None:
            mark = int(given.payload) if given.payload else None
            await marks.waits(mark, 0.02) if jobs else marks.job(mark)

        manager = QueueManager(queries)
        manager.entrypoint("job")(job)
        size = int(os.environ["BENCH_BATCH"])
        await manager.run(batch_size=size, max_concurrent_tasks=jobs or None)


if __name__ == "__main__":
    logging.getLogger("procrastinate").setLevel(logging.ERROR)
    name, action, *count = sys.argv[1:]
    run = {"procrastinate": run_procrastinate, "pgqueuer": run_pgqueuer}[name]
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(
            run(os.environ["TASKQUEUES_DATABASE_URL"], action, int(count[0]) if count else 0)
        )
