"""Enqueueing on the caller's own transaction."""

from collections.abc import Iterable, Sequence

from celery import Signature
from celery.result import AsyncResult, GroupResult
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, scoped_session

from taskqueues._tags import Tags
from taskqueues._text import show
from taskqueues.db.engine import Database
from taskqueues.db.errors import refusal_for
from taskqueues.db.sql import Transaction
from taskqueues.dimensions import Dimensions
from taskqueues.errors import TaskQueuesError
from taskqueues.producer.collect import Collector, collecting
from taskqueues.producer.copies import Copier
from taskqueues.producer.send import producer_of, send_signature
from taskqueues.slices import Slice
from taskqueues.store.writes import write

AnySession = Session | scoped_session[Session] | Connection


def enqueue(
    session: AnySession,
    signature: Signature,
    *,
    dimensions: Dimensions | None = None,
    slices: Sequence[Slice] | None = None,
    key: str | None = None,
    on_key: str | None = None,
    tags: Tags | None = None,
    weight: float | None = None,
    **options: object,
) -> AsyncResult | GroupResult:
    """Add a job, a chain, a group or a chord to `session`'s transaction.

    It runs if, and only if, that transaction commits. `options` are those of Celery's
    `apply_async`, and so is the result. A refusal leaves the transaction usable.
    """
    options.update(dimensions=dimensions, slices=slices, key=key, on_key=on_key)
    options.update(tags=tags, weight=weight)
    _check(session, [signature])
    db = producer_of(signature.app).db
    collector = Collector(db.url, transactional=True)
    with collecting(collector):
        result = send_signature(signature, options)
    return write_on(session, db, collector, [result])[0]


def enqueue_many(
    session: AnySession,
    signatures: Iterable[Signature],
    *,
    dimensions: Dimensions | None = None,
    slices: Sequence[Slice] | None = None,
    **options: object,
) -> list[AsyncResult | GroupResult]:
    """Add many jobs with one statement, or none if one is refused. Return their results in order.

    The options apply to every signature, as they would in `enqueue`.
    """
    if isinstance(signatures, Signature) or not isinstance(signatures, Iterable):
        raise TaskQueuesError(f"enqueue_many was given {show(signatures)}; give a list of them")
    for name in ("key", "task_id"):
        if options.get(name) is not None:
            raise TaskQueuesError(f"{name}= would be every job's; give each its own with .set()")
    options.update(dimensions=dimensions, slices=slices)
    given = list(signatures)
    _check(session, given)
    if not given:
        return []
    producer = producer_of(given[0].app)
    collector = Collector(producer.db.url, transactional=True)
    copier, results = Copier(producer, collector, options), []
    for number, signature in enumerate(given):
        try:
            results.append(copier.send(signature))
        except TaskQueuesError as error:
            raise TaskQueuesError(f"signature {number}: {error}") from error
    return write_on(session, producer.db, collector, results)


def write_on(
    session: AnySession, db: Database, collector: Collector, results: list[AsyncResult]
) -> list[AsyncResult]:
    """Write what was collected, and point the result of each merged job at its twin."""
    connection = session if isinstance(session, Connection) else session.connection()
    if connection.dialect.name != "postgresql":
        raise TaskQueuesError(
            f"the session is on {connection.dialect.name}; give one on the app's database"
        )
    transaction = Transaction(connection)
    try:
        xid, twins = write(transaction, collector.writes)
    except DBAPIError as error:  # any other stays SQLAlchemy's, for the caller's own retries
        if refusal := refusal_for(error):
            raise refusal from error
        raise
    if xid and db.url:  # a producer need have no URL of its own, and relays also poll
        db.waker.wake_after_commit(connection, xid, transaction.woken)
    for result in results if twins else ():
        result.id = twins.get(result.id, result.id)
    return results


def _check(session: object, signatures: Sequence[object]) -> None:
    if not isinstance(session, Session | scoped_session | Connection):
        raise TaskQueuesError(
            f"enqueue was given a {type(session).__name__}; give a SQLAlchemy Session or Connection"
        )
    for signature in signatures:
        if not isinstance(signature, Signature):
            raise TaskQueuesError(
                f"enqueue was given {show(signature)}; give a signature: task.s(...)"
            )
