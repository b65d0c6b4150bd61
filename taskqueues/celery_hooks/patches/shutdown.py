"""Keeping a cold shutdown from stopping the pool inside its signal handler.

The handler can interrupt the event loop halfway through a write to a pool process, or a read from
one. Celery then waits there for a process that in turn waits for the rest of its message.
"""

from celery.bootsteps import RUN
from celery.worker import WorkController


def stop_pool_after_the_loop(worker: WorkController) -> None:
    """Have the pool stop where it does in a warm shutdown: once, when the event loop has ended."""
    pool, celerys = worker.pool, worker.pool.stop

    def stop() -> None:
        if worker.blueprint.state == RUN:
            pool.terminate = stop  # the next call that the pool gets in a cold shutdown
        else:
            pool.stop = lambda: None  # a signal may come while this call waits
            celerys()

    pool.stop = stop
