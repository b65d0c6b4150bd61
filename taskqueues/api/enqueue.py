"""Enqueueing on the caller's own transaction: first build and check the jobs, then write them."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar, Unpack

from celery import Signature

from taskqueues.api.generics import AsyncResult
from taskqueues.api.options import CeleryOptions, Sendable, SharedOptions
from taskqueues.db.callers import CallersTransaction
from taskqueues.db.engine import Database
from taskqueues.db.sessions import transaction_on
from taskqueues.errors import TaskQueuesError
from taskqueues.model.dimensions import Dimensions
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.parsing.durations import Duration
from taskqueues.model.slices import Slice
from taskqueues.model.tags import Tags
from taskqueues.model.text import show
from taskqueues.producer.collect import Collector, collecting
from taskqueues.producer.commit import write_on
from taskqueues.producer.copies import Copier
from taskqueues.producer.keys import KEYS
from taskqueues.producer.send import producer_of, send_signature

T = TypeVar("T")


def enqueue(
    session: object,
    signature: Sendable[T],
    *,
    dimensions: Dimensions | None = None,
    slices: Sequence[Slice] | None = None,
    key: str | None = None,
    on_key: str | None = None,
    max_delay: Duration | None = None,
    idempotency_key: str | None = None,
    tags: Tags | None = None,
    weight: float | None = None,
    extra_dimensions: Dimensions | None = None,
    resources: Mapping[str, float] | None = None,
    deadline: Duration | datetime | None = None,
    **options: Unpack[CeleryOptions],
) -> AsyncResult[T]:
    """Add a job, a chain, a group or a chord to `session`'s transaction.

    It runs if, and only if, that transaction commits. `session` is SQLAlchemy's Session or
    Connection, or a connection of Django, psycopg2 or psycopg 3. `options` and the return value are
    those of Celery's `apply_async`. If the call is refused, with a `TaskQueuesError`, the
    transaction is still usable.
    """
    given: Decoded = dict(options, dimensions=dimensions, slices=slices, key=key, on_key=on_key)
    given.update(max_delay=max_delay, idempotency_key=idempotency_key, deadline=deadline)
    given.update(tags=tags, weight=weight, extra_dimensions=extra_dimensions, resources=resources)
    transaction = transaction_on(session)
    return build_one(signature, given).write(transaction)[0]


def enqueue_many(
    session: object,
    signatures: Iterable[Sendable[T]],
    *,
    dimensions: Dimensions | None = None,
    slices: Sequence[Slice] | None = None,
    **options: Unpack[SharedOptions],
) -> list[AsyncResult[T]]:
    """Add many jobs to `session`'s transaction at once, and return their results in order.

    If any signature is refused, no job is added. The options apply to every signature, as they
    would in `enqueue`.
    """
    given: Decoded = dict(options, dimensions=dimensions, slices=slices)
    transaction, built = transaction_on(session), build_many(signatures, given)
    return built.write(transaction) if built else []


class Built(NamedTuple):
    """Jobs that have been built and validated, but not yet written."""

    db: Database
    collector: Collector
    results: list[AsyncResult]

    def write(self, transaction: CallersTransaction) -> list[AsyncResult]:
        """Write the jobs, and return their results.

        If a job's key merged it into an earlier job, its result gets that job's id.
        """
        twins = write_on(transaction, self.db, self.collector.writes)
        if twins:
            for result in self.results:
                result.id = twins.get(result.id, result.id)
        return self.results


def build_one(signature: Signature, options: Decoded) -> Built:
    _check([signature])
    db = producer_of(signature.app).db
    collector = Collector(db.url, transactional=True)
    with collecting(collector):
        return Built(db, collector, [send_signature(signature, options)])


def build_many(signatures: Iterable[Signature], options: Decoded) -> Built | None:
    if isinstance(signatures, Signature) or not isinstance(signatures, Iterable):
        raise TaskQueuesError(f"enqueue_many was given {show(signatures)}; give a list of them")
    for name in (*KEYS, "task_id"):
        if options.get(name) is not None:
            raise TaskQueuesError(
                f"{name}= would be every job's, but each needs its own; "
                f"give it to each signature with .set({name}=...)"
            )
    given = list(signatures)
    _check(given)
    if not given:
        return None
    producer = producer_of(given[0].app)
    collector = Collector(producer.db.url, transactional=True)
    copier, results = Copier(producer, collector, options), []
    for number, signature in enumerate(given):
        try:
            results.append(copier.send(signature))
        except TaskQueuesError as error:
            raise TaskQueuesError(f"signature {number}: {error}") from error
    return Built(producer.db, collector, results)


def _check(signatures: Sequence[object]) -> None:
    for signature in signatures:
        if not isinstance(signature, Signature):
            raise TaskQueuesError(
                f"enqueue was given {show(signature)}; give a signature: task.s(...)"
            )
