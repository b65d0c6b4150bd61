"""Putting a prefork pool's time limits off by as long as a job has waited for the library.

Celery counts from the moment that a process accepts a message, and has no hook on its timers. Those
call the pool's `_on_soft_timeout` and `_on_hard_timeout`, which are wrapped here.
"""

from collections.abc import Callable
from functools import partial

from celery.concurrency.asynpool import AsynPool
from kombu.asynchronous import Hub

from taskqueues.worker.board import Readings

_SHORTEST_TIMER = 0.05


def install(pool: AsynPool, hub: Hub) -> Readings:
    """Return where the pool's processes are to keep their readings."""
    readings = Readings()
    on_timer = partial(_on_timer, pool, hub, readings)
    pool._on_soft_timeout = partial(on_timer, True, pool._on_soft_timeout)
    pool._on_hard_timeout = partial(on_timer, False, pool._on_hard_timeout)
    return readings


def _on_timer(
    pool: AsynPool,
    hub: Hub,
    readings: Readings,
    soft: bool,
    strike: Callable[..., None],
    number: int,
    *rest: object,
) -> None:
    pending = pool._cache.get(number)
    request = pending and getattr(pending._accept_callback, "__self__", None)
    if delivery := getattr(request, "delivery", None):
        limit = pending._soft_timeout if soft else pending._timeout
        if (left := limit - readings.seconds_used(delivery.token)) > 0:
            again = partial(_on_timer, pool, hub, readings, soft, strike, number, *rest)
            pool._tref_for_id[number] = hub.call_later(max(left, _SHORTEST_TIMER), again)
            return
    strike(number, *rest)
