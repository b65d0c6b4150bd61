"""Publishing the batches that have waited for more jobs (`store/dispatch/batches.py`)."""

from collections.abc import Callable, Sequence

from taskqueues.db.sql import Sql
from taskqueues.model.records import Taken
from taskqueues.store.dispatch import batches, lanes


def send_due_batches(sql: Sql, publish: Callable[[Sequence[Taken]], object], pause: float) -> float:
    """Publish each batch that is full or may wait no longer. Return the seconds to sleep."""
    for gathering in batches.gatherings(sql):
        if gathering.wait > 0:
            pause = min(pause, gathering.wait)
        elif jobs := lanes.take_gathered(sql, gathering):
            publish([job._replace(wait_left=0) for job in jobs])
            pause = 0
    return pause
