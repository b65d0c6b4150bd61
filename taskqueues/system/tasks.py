"""Registering the library's own tasks on every app, and scheduling the periodic ones.

Waiting jobs store these tasks' names and arguments, so a change to them needs a migration.
"""

import logging
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

from celery import Celery, Task

from taskqueues.cron.host import RUN_ENDED, TICK, Host, NoSuchCron, step_unless_locked
from taskqueues.cron.machine import TickTooEarly
from taskqueues.cron.sweep import sweep
from taskqueues.matching import pools, scans
from taskqueues.matching.tidy import tidy
from taskqueues.model.parsing.durations import DAY
from taskqueues.producer.send import KEY_FOR, producer_of
from taskqueues.producer.task_rules import is_async
from taskqueues.servers.connections import connections_of
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.prune import prune
from taskqueues.store.stats.record import COMMIT_SECONDS, record, record_ended
from taskqueues.store.system import FINISH_CHORD, REPORT_ENDS, SystemTask
from taskqueues.system import chords
from taskqueues.system.ends import report_ends

logger = logging.getLogger(__name__)

_TIDY = SystemTask("tidy-task-dimension-sets")
_PRUNE = SystemTask("taskqueues-prune")
_SWEEP = SystemTask("taskqueues-cron-sweep")
_RECORD = SystemTask("taskqueues-record-history")
_PERIODIC = (_TIDY, _PRUNE, _SWEEP, _RECORD)

_LONGEST_SCAN_PAUSE = 60


def register(app: Celery) -> None:
    for task, function in _FUNCTIONS.items():
        app.task(
            function,
            name=task.name,
            bind=True,
            shared=False,
            lazy=False,
            sends_with_completion=True,
            taskqueues_without_parts="an errback that is called in place",
            keep_log=False,
            # An app's defaults for its own tasks must not stop these from finishing.
            ignore_result=True,
            max_retries=None,
            rate_limit=0,
            serializer="json",
            soft_time_limit=DAY,
            time_limit=DAY,
            # The periodic tasks have a fixed deduplication key. So the calls from several beat
            # processes, and those that pile up while no worker is running, become one job.
            **{KEY_FOR: staticmethod(lambda: "beat")} if task in _PERIODIC else {},
        )


def beat_entries(settings: Settings) -> dict[str, dict[str, object]]:
    periods = {
        _TIDY: settings.tidy_seconds,
        _PRUNE: settings.prune_seconds,
        _SWEEP: settings.cron_sweep_seconds,
        _RECORD: settings.history_seconds,
    }
    return {
        name: {"task": name, "schedule": seconds, "options": {"queue": queue}}
        for (name, queue), seconds in periods.items()
    }


def _update_bot_matches(
    task: Task, queue_id: int, flats: list[list[str]], enqueued_at: str, after: str = ""
) -> None:
    logger.info("Matching queue %d, made at %s", queue_id, enqueued_at)
    parts = connections_of(task.app)
    with _resumed_in_a_retry(task, after):
        scans.update_bot_matches(parts.db, parts.settings, queue_id, flats, after)


def _rescan(task: Task, bot_id: str, counter: int, reason: str, after: int = 0) -> None:
    logger.info("Rescanning bot %r because of %r", bot_id, reason)
    parts = connections_of(task.app)
    with _resumed_in_a_retry(task, after):
        scans.rescan(parts.db, parts.settings, bot_id, counter, after)


@contextmanager
def _resumed_in_a_retry(task: Task, after: object) -> Iterator[None]:
    """If the scan in this block fails, retry the task from the position that the scan reached."""
    try:
        yield
    except Exception as error:
        backoff = min(2 ** min(task.request.retries, 10), _LONGEST_SCAN_PAUSE)
        pause = backoff * random.uniform(0.5, 1)
        resume = {"after": getattr(error, "after", after)}
        raise task.retry(exc=error, kwargs=resume, countdown=pause) from error


def _tidy(task: Task) -> dict[str, int]:
    parts = connections_of(task.app)
    return tidy(parts.db, parts.settings, parts.hints)._asdict()


def _prune(task: Task) -> int:
    parts = connections_of(task.app)
    try:
        record_ended(parts.db, pools.describe, _which_are_async(task.app))
    except Exception:
        logger.exception("Could not add to the history the jobs that are about to be pruned")
    # The history has none of the latest seconds' jobs yet.
    settings, least = parts.settings, COMMIT_SECONDS + 2
    settings = replace(
        settings,
        keep_succeeded_seconds=max(settings.keep_succeeded_seconds, least),
        keep_unsuccessful_seconds=max(settings.keep_unsuccessful_seconds, least),
    )
    return prune(parts.db, settings)


def _record_history(task: Task) -> None:
    record(connections_of(task.app).db, pools.describe, _which_are_async(task.app))


def _which_are_async(app: Celery) -> dict[str, bool]:
    return {name: is_async(task) for name, task in app.tasks.items()}


def _report_ends(task: Task, *job_ids: str) -> None:
    report_ends(task.app, connections_of(task.app).db, job_ids, task)


def _finish_chord(task: Task, chord_id: str) -> None:
    chords.finish(task, chord_id)


def _tick(task: Task, name: str, nonce: str) -> None:
    _advance_cron(task, name, lambda host: host.tick(int(nonce)))


def _run_ended(task: Task, name: str, slot: str, job_id: str) -> None:
    _advance_cron(task, name, lambda host: host.record_end(datetime.fromisoformat(slot), job_id))


def _advance_cron(task: Task, name: str, event: Callable[[Host], None]) -> None:
    """Apply an event to a cron job. If its row is locked, retry the task instead of waiting."""
    try:
        if not step_unless_locked(
            producer_of(task.app), connections_of(task.app).settings, name, event
        ):
            raise task.retry(countdown=min(0.02 * 2 ** min(task.request.retries, 10), 1))
    except NoSuchCron:
        logger.info("Cron job %r has been removed", name)
    except TickTooEarly as error:
        raise task.retry(exc=error, countdown=0.1) from error


def _sweep(task: Task) -> None:
    sweep(producer_of(task.app), connections_of(task.app).settings)


_FUNCTIONS: dict[SystemTask, Callable[..., object]] = {
    scans.UPDATE_BOT_MATCHES: _update_bot_matches,
    scans.RESCAN: _rescan,
    _TIDY: _tidy,
    _PRUNE: _prune,
    _RECORD: _record_history,
    REPORT_ENDS: _report_ends,
    FINISH_CHORD: _finish_chord,
    TICK: _tick,
    RUN_ENDED: _run_ended,
    _SWEEP: _sweep,
}
