"""The asyncio pool, as Celery sees it: Celery's threads pool, with an event loop beside it.

The worker's main process hands it a turn, as it does to any pool. A turn of a plain task runs on a
thread. A turn of an `async def` task runs on the loop, and has only one job. Meanwhile the `Feeder`
fills the pool's other places.
"""

import gc
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from celery.concurrency.base import apply_target
from celery.concurrency.thread import TaskPool as ThreadsPool
from celery.worker import state as worker_state

from taskqueues.blocking import off_loop
from taskqueues.model.batching import places_for
from taskqueues.worker.asyncio_pool.bridge import Job
from taskqueues.worker.asyncio_pool.feeder import Feeder
from taskqueues.worker.asyncio_pool.loop import SharedLoop
from taskqueues.worker.main.process import MainProcess
from taskqueues.worker.main.supervisor import Cause
from taskqueues.worker.pool.turn import Handover, run_turn

# Thousands of jobs are alive at once. With Python's 700, it would scan them over and over.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Waiting(NamedTuple):
    places: int
    needs_thread: bool
    start: Callable[[], object]


class Places:
    """Counts the pool's places. A job keeps its place until it has committed."""

    def __init__(self, limit: int, threads: int, on_freed: Callable[[], None]) -> None:
        self.limit = limit
        self._free, self._threads, self.busy_threads = limit, threads, 0
        self._on_freed = on_freed
        self._waiting: deque[_Waiting] = deque()
        self._changed = threading.Condition()

    @property
    def free(self) -> int:
        """It is 0 while a turn is waiting, so that no later job passes that one."""
        return 0 if self._waiting else self._free

    @property
    def are_all_free(self) -> bool:
        return self._free == self.limit

    def start_when_free(self, turn: _Waiting) -> None:
        with self._changed:
            self._waiting.append(turn)
            self._start_waiting()

    def take(self, most: int, patience: float) -> int:
        """Take up to `most` places, and return how many. Wait for the first."""
        with self._changed:
            count = min(self._changed.wait_for(lambda: self.free, patience), most)
            self._free -= count
            return count

    def release(self, places: int, *, with_thread: bool = False) -> None:
        with self._changed:
            self._free += places
            self.busy_threads -= with_thread
            self._start_waiting()
            self._changed.notify()
        self._on_freed()

    def drop_waiting(self) -> None:
        with self._changed:
            self._waiting.clear()

    def _start_waiting(self) -> None:
        while self._waiting:
            places, needs_thread, start = self._waiting[0]
            if places > self._free or self.busy_threads + needs_thread > self._threads:
                return
            self._waiting.popleft()
            self._free -= places
            self.busy_threads += needs_thread
            start()


class AsyncioPool(ThreadsPool):  # type: ignore[misc]
    # `JobsStep` sets this on a subclass.
    main: MainProcess
    shares_loop = True

    def on_start(self) -> None:
        settings = self.main.servers.settings
        self.executor = ThreadPoolExecutor(settings.asyncio_threads, "taskqueues-plain")
        self._places = Places(self.limit, settings.asyncio_threads, self._on_freed)
        self._shared = SharedLoop(settings, self._on_stuck)
        self.feeder = Feeder(self.main, self._shared, self._places)
        gc.freeze()
        gc.set_threshold(max(gc.get_threshold()[0], _OBJECTS_BETWEEN_COLLECTIONS))
        self._shared.start()

    @property
    def free_places(self) -> int:
        """How many jobs the main process may fetch. It leaves that to the feeder if it can."""
        return 0 if self.feeder.is_taking else self._places.free

    def on_apply(
        self,
        target: Callable[..., object],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        callback: Callable[..., None],
        accept_callback: Callable[..., None],
        **_: object,
    ) -> None:
        if target is not run_turn:  # a plain Celery message
            self._on_thread(
                1, partial(apply_target, target, args, kwargs, callback, accept_callback)
            )
            return
        handover: Handover = args[0]
        task, delivery = handover.task, handover.delivery
        places = places_for(delivery.losses, self.limit)
        runs_on_loop = self.main.runs_on_loop(task)
        # With `max_lost_deliveries=1` no job may start twice, so every loss has to count.
        may_repeat = self.main.servers.settings.max_lost_deliveries > 1
        delivery = delivery._replace(
            shares_process=places < self.limit and may_repeat, starts_at_once=runs_on_loop
        )
        handover = handover._replace(delivery=delivery)
        if not runs_on_loop:
            self._on_thread(
                places, partial(apply_target, run_turn, [handover], {}, callback, accept_callback)
            )
            return
        if handover.request:  # a real `Request` sends its events itself
            callback, accept_callback = off_loop(callback), off_loop(accept_callback)
        alone = [handover._replace(permission=None)]
        self._on_loop(
            places, handover, partial(apply_target, run_turn, alone, {}, callback, accept_callback)
        )
        if handover.permission:
            self.feeder.begin_turn(handover)

    def on_stop(self) -> None:
        """Wait for the running jobs. In a cold shutdown, wait only until their grace is over."""
        self._places.drop_waiting()
        main, grace = self.main, self.main.servers.settings.stop_grace_seconds
        deadline = time.monotonic() + grace
        while not (self._places.are_all_free or self._shared.is_stuck or self._only_stopped_left()):
            if not main.supervisor.is_stopping_all:
                deadline = time.monotonic() + grace
            elif time.monotonic() > deadline:
                break
            time.sleep(0.01)
        self._shared.close()
        self.executor.shutdown(wait=False)

    def on_terminate(self) -> None:
        self.main.note_shutdown("Cold")
        self.on_stop()

    def _only_stopped_left(self) -> bool:
        """Say whether all that still runs is coroutines that have ignored their cancellation."""
        runs, now = self.main.supervisor.assignments(), time.monotonic()
        is_busy = self.feeder.is_taking or self._places.busy_threads
        return bool(runs and not is_busy and all(x.cause and x.kill_at < now for x in runs))

    def _on_thread(self, places: int, call: Callable[[], None]) -> None:
        def run() -> None:
            try:
                call()
            finally:
                self._places.release(places, with_thread=True)

        self._places.start_when_free(_Waiting(places, True, partial(self.executor.submit, run)))

    def _on_loop(self, places: int, handover: Handover, call: Callable[[], None]) -> None:
        def run() -> None:
            try:
                call()
            finally:
                self._places.release(places)

        def start() -> None:
            job = Job(self._shared.bridge, handover.task.name, handover.delivery.ids[0])
            handover.slot.excused_seconds = job.stalled_by_others
            self._shared.run_jobs([(job, run)])

        self._places.start_when_free(_Waiting(places, False, start))

    def _on_freed(self) -> None:
        if not self.feeder.is_taking:
            self.main.on_free_place()

    def _on_stuck(self, blocker: Job | None) -> None:
        """Shut the worker down cold. Only the job at fault has a lost attempt."""
        supervisor = self.main.supervisor
        for each in supervisor.assignments():
            if blocker and each.has_any({blocker.id or ""}):
                each.death = TimeoutError("it blocked the event loop")
                supervisor.ask_to_stop(each, Cause.DIED)
        self.main.note_shutdown("Cold")
        # Celery would exit with 0, after which systemd's `Restart=on-failure` restarts nothing.
        worker_state.should_terminate = self.main.worker.exitcode = 1
        self.main.in_event_loop(lambda: None)
