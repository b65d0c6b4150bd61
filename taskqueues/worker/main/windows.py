"""What a worker refuses on Windows, and what it does differently there."""

import sys

from celery.concurrency.prefork import TaskPool as Prefork
from celery.worker import WorkController

from taskqueues.errors import refuse_on_windows
from taskqueues.worker.bot.options import read_declared


def adapt_to_windows(worker: WorkController) -> None:
    """Call this from a boot step's `__init__`, before Celery creates its timer and its hub."""
    if sys.platform != "win32":
        return
    # Its processes share slots and pipes with the main process through Unix descriptors and locks.
    if issubclass(worker.pool_cls, Prefork):
        refuse_on_windows("the prefork pool", "start the worker with --pool threads")
    declared = read_declared(
        devices=worker.options.get("taskqueues_devices") or (),
        file=worker.options.get("taskqueues_dimensions_file"),
    )
    # A unit is locked with `flock`.
    if declared and declared.inventory.units:
        refuse_on_windows(
            "--device", "declare an amount such as --resource gpu=1, with one worker for each unit"
        )
    # Celery turns its event loop off on Windows, where `select` cannot watch the prefork pool's
    # pipes. The other pools have only sockets. Without the loop, no thread could wake the worker
    # when a place in the pool comes free, and the next job could wait for up to two seconds.
    worker.use_eventloop = not worker.pool_cls.is_green
