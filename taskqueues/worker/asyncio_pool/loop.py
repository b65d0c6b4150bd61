"""The event loop that the asyncio pool's jobs share, and the thread that watches it."""

import asyncio
import logging
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from typing import Any

from greenlet import getcurrent

from taskqueues.background import Loop
from taskqueues.db.session_places import SessionPlaces, session_places
from taskqueues.running.children import CLEAN_UP_SECONDS, children_of_current_job
from taskqueues.running.shared_clients import close_shared_clients
from taskqueues.settings import Settings
from taskqueues.worker.asyncio_pool.bridge import Bridge, Job, Runner, Threads

logger = logging.getLogger(__name__)

_TICK = 0.25
# The log names a job that blocks the loop for this long.
_NAMED_SECONDS = 0.5
# The loop counts as stuck for good once it has been blocked for this many leases.
_STUCK_LEASES = 2
# The threads for the library's calls. Each needs a connection, except on a remote worker.
_CALL_THREADS, _REMOTE_CALL_THREADS = 4, 64
# The threads for `asyncio.to_thread`. It is the most that Python would choose by itself.
_DEFAULT_THREADS = 32


class SharedLoop:
    def __init__(self, settings: Settings, on_stuck: Callable[[Job | None], None]) -> None:
        """`on_stuck` is called once, with the job that is to blame if that is known."""
        self._loop = loop = asyncio.new_event_loop()
        loop.set_task_factory(self._new_task)
        loop.set_default_executor(Threads(_DEFAULT_THREADS, "asyncio"))
        count = _REMOTE_CALL_THREADS if settings.gateway_url else _CALL_THREADS
        self.bridge = Bridge(loop, Threads(count, "taskqueues-call"), self._name_blocker)
        self._context = Context()
        patience = _STUCK_LEASES * settings.lease_seconds
        self._sessions = SessionPlaces(settings.asyncio_sessions, patience)
        self._context.run(session_places.set, self._sessions)
        self._tasks: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._run, name="event loop", daemon=True)
        self._on_stuck = on_stuck
        self._most_ticks = patience / _TICK
        # Ticks are counted instead of seconds, since the whole process may have been suspended.
        self._unanswered_ticks = 0
        self._named: Job | None = None
        self._watcher = Loop("watching the event loop", self._watch)
        self.is_stuck = False

    def start(self) -> None:
        self._thread.start()
        self._watcher.start()

    def run_jobs(self, jobs: Sequence[tuple[Job, Callable[[], None]]]) -> None:
        """Call each function in an asyncio task of its own. Any thread may call this."""

        def begin() -> None:
            for job, function in jobs:
                # Bypass the task factory, since `call` is bridged already.
                task = asyncio.Task(self.bridge.call(job, function), context=self._context.copy())
                self._tasks.add(task)  # a loop holds only weak references
                task.add_done_callback(self._tasks.discard)

        self._loop.call_soon_threadsafe(begin)

    def close(self) -> None:
        self._watcher.ask_to_stop()
        if self._thread.is_alive() and not self.is_stuck:
            closing = asyncio.run_coroutine_threadsafe(close_shared_clients(), self._loop)
            with suppress(TimeoutError):
                closing.result(CLEAN_UP_SECONDS)

    def _run(self) -> None:
        # asyncio lets these two out of the loop when a task raises them, and a job can stop it.
        while True:
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if (children := children_of_current_job()) is not None and isinstance(
            runner := getcurrent(), Runner
        ):
            job = runner.job
        else:
            job = Job(self.bridge, getattr(coroutine, "__qualname__", ""), None)
        task = self.bridge.new_task(job, coroutine, **options)
        return task if children is None else children.adopt(task)

    def _watch(self) -> float:
        job, seconds = self.bridge.current_step()
        if job and seconds > _NAMED_SECONDS and job is not self._named:
            self._named, frame = job, sys._current_frames()[self._thread.ident or 0]
            where = "".join(traceback.format_stack(frame, limit=5)).rstrip()
            logger.warning("%s is blocking the event loop, here:\n%s", _describe(job), where)
        if self._unanswered_ticks > self._most_ticks and not self.is_stuck:
            self.is_stuck = True
            logger.critical("%s has blocked the event loop for too long; exiting", _describe(job))
            self._on_stuck(job)
        self._sessions.check()
        self._unanswered_ticks += 1
        self._loop.call_soon_threadsafe(self._answer)
        return _TICK

    def _answer(self) -> None:
        self._unanswered_ticks = 0

    def _name_blocker(self, job: Job, seconds: float) -> None:
        self._named = None
        if seconds > _NAMED_SECONDS:
            logger.warning(
                "%s blocked the event loop for %.1f s; move that work to asyncio.to_thread",
                _describe(job),
                seconds,
            )


def _describe(job: Job | None) -> str:
    if job is None:
        return "A callback"
    return f"Job {job.id!r} of {job.task!r}" if job.id else f"The asyncio task {job.task!r}"
