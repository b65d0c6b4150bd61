"""Enqueueing on the caller's own transaction."""

from collections.abc import Iterable, Sequence
from typing import Any

from celery import Signature
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, scoped_session

from taskqueues._text import show
from taskqueues.db.engine import NO_SCHEMA, is_missing_schema
from taskqueues.dimensions import Dimensions
from taskqueues.errors import TaskQueuesError
from taskqueues.parts import outbox_of
from taskqueues.producer.collect import Batch
from taskqueues.producer.copies import Sender
from taskqueues.producer.send import with_stand_in
from taskqueues.slices import Slice

Transaction = Session | scoped_session[Any] | Connection


def enqueue(
    session: Transaction,
    signature: Signature,
    *,
    dimensions: Dimensions | None = None,
    slices: Sequence[Slice] | None = None,
    key: str | None = None,
    **options: Any,
) -> Any:
    """Add a job, a chain, a group or a chord to `session`'s transaction.

    It runs if, and only if, that transaction commits. `options` are those of Celery's
    `apply_async`, and so is the result. A refusal leaves the transaction usable.
    """
    options.update(dimensions=dimensions, slices=slices, key=key)
    return _enqueue(session, [signature], options)[0]


def enqueue_many(
    session: Transaction,
    signatures: Iterable[Signature],
    *,
    dimensions: Dimensions | None = None,
    slices: Sequence[Slice] | None = None,
    **options: Any,
) -> list[Any]:
    """Add many jobs with one statement, or none if one is refused. Return their results in order.

    The options apply to every signature, as they would in `enqueue`.
    """
    if isinstance(signatures, Signature) or not isinstance(signatures, Iterable):
        raise TaskQueuesError(f"enqueue_many was given {show(signatures)}; give a list of them")
    for name in ("key", "task_id"):
        if options.get(name) is not None:
            raise TaskQueuesError(f"{name}= would be every job's; give each its own with .set()")
    options.update(dimensions=dimensions, slices=slices)
    return _enqueue(session, list(signatures), options)


def _enqueue(session: Transaction, signatures: list[Any], options: dict[str, Any]) -> list[Any]:
    if not isinstance(session, Session | scoped_session | Connection):
        raise TaskQueuesError(
            f"enqueue was given a {type(session).__name__}; give a SQLAlchemy Session or Connection"
        )
    for signature in signatures:
        if not isinstance(signature, Signature):
            raise TaskQueuesError(
                f"enqueue was given {show(signature)}; give a signature: task.s(...)"
            )
    if not signatures:
        return []
    batch = Batch(outbox_of(signatures[0].app), transactional=True)
    sender = Sender(batch, options)
    results = []
    for number, signature in enumerate(signatures):
        try:
            results.append(sender.send(signature))
        except TaskQueuesError as error:
            if len(signatures) == 1:
                raise
            raise TaskQueuesError(f"signature {number}: {error}") from error

    connection = session if isinstance(session, Connection) else session.connection()
    if connection.dialect.name != "postgresql":
        raise TaskQueuesError(
            f"the session is on {connection.dialect.name}; give one on the app's database"
        )
    try:
        batch.write(connection)
    except DBAPIError as error:  # any other stays SQLAlchemy's, for the caller's own retries
        if is_missing_schema(error):
            raise TaskQueuesError(NO_SCHEMA) from error
        raise
    return [with_stand_in(batch, result) for result in results] if batch.stand_ins else results
