"""`--pool asyncio`: many `async def` jobs at once, on one event loop in the worker's main process.

- `pool.py` is the pool that Celery sees. It counts places, and runs plain tasks on threads.
- `feeder.py` takes, claims and commits jobs in sets, on two threads beside the loop.
- `loop.py` runs the loop on its thread, and watches for a job that blocks it.
- `bridge.py` lets a job's synchronous code wait without blocking the loop.

Each job has its own slot, so the heartbeat and the supervisor treat it like any other run.
"""
