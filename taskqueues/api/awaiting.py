"""Enqueueing and waiting from asyncio.

Jobs are built in a thread, since Celery can be slow or call another result backend. They are
written from the caller's own asyncio task, so no statement runs after that task is cancelled.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, Unpack

from celery import current_app, current_task
from celery.exceptions import TimeoutError as Timeout

from taskqueues.api.enqueue import Built, build_many, build_one
from taskqueues.api.generics import AsyncResult
from taskqueues.api.options import Gettable, ManyOptions, Options, Sendable
from taskqueues.db.sessions import awaiting_on
from taskqueues.errors import DatabaseRefuses, DatabaseUnavailable, TaskQueuesError
from taskqueues.model.parsing.durations import Duration, to_seconds
from taskqueues.producer.destination import find_task
from taskqueues.producer.task_rules import rules_of
from taskqueues.running.children import sending_run

T = TypeVar("T")

_SHORTEST_POLL, _LONGEST_POLL = 0.005, 0.5


async def enqueue_async(
    session: object, signature: Sendable[T], **options: Unpack[Options]
) -> AsyncResult[T]:
    """The asyncio version of `enqueue`.

    `session` is SQLAlchemy's AsyncSession or AsyncConnection, or an asynchronous connection of
    asyncpg or psycopg 3.
    """
    [result] = await _enqueue(session, build_one, signature, dict(options))
    return result


async def enqueue_many_async(
    session: object, signatures: Iterable[Sendable[T]], **options: Unpack[ManyOptions]
) -> list[AsyncResult[T]]:
    """The asyncio version of `enqueue_many`. It takes the same sessions as `enqueue_async`."""
    return await _enqueue(session, build_many, signatures, dict(options))


async def get_async(
    result: Gettable[T], timeout: Duration | None = None, *, propagate: bool = True
) -> T:
    """Await `result.get()`, without blocking the event loop or tying up a thread while it waits."""
    patience = float("inf") if timeout is None else to_seconds(timeout, "timeout", least=0)
    _refuse_under_a_concurrency_limit(result)
    value: T = await _get(result, patience, propagate)
    return value


def _refuse_under_a_concurrency_limit(result: Any) -> None:
    """The awaited job, or any that it waits for in turn, may need the place that this job holds."""
    run = sending_run()
    for claim in run.claims[:1] if run and not run.has_ended else ():
        task = find_task(result.app or current_app, claim.task)
        for limit in rules_of(task).limits if task else ():
            if limit.concurrency is not None:
                raise TaskQueuesError(
                    f"{claim.task!r} holds a place in the limit {limit.name!r}, so get_async "
                    "could wait for ever for a job that needs that place; use job.call or a chain"
                )


async def _get(result: Any, patience: float, propagate: bool) -> Any:
    began = time.monotonic()
    while True:
        outage = None
        try:
            if await asyncio.to_thread(result.ready):
                break
        except DatabaseRefuses:
            raise
        except DatabaseUnavailable as error:  # wait through a restart of PostgreSQL
            outage = error
        if (waited := time.monotonic() - began) >= patience:
            raise Timeout("The operation timed out.") from outage
        await asyncio.sleep(min(max(waited / 4, _SHORTEST_POLL), _LONGEST_POLL, patience - waited))
    return await asyncio.to_thread(result.get, propagate=propagate, disable_sync_subtasks=False)


async def _enqueue(
    session: object, build: Callable[..., Built | None], what: object, options: dict[str, object]
) -> list[AsyncResult]:
    on_transaction = awaiting_on(session, "enqueue_async")
    # Celery's current task is thread-local, so read it here: the building thread cannot see it.
    if current_task and (parent := current_task.request).id:
        options = {"parent_id": parent.id, "root_id": parent.root_id, **options}
    built = await asyncio.to_thread(build, what, options)
    return [] if built is None else await on_transaction(built.write)
