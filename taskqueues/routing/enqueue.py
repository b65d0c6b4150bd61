"""Enqueueing on the caller's own transaction."""

from collections.abc import Sequence
from typing import Any

from celery import Signature
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, scoped_session

from taskqueues._text import show
from taskqueues.db.engine import NO_SCHEMA, is_missing_schema
from taskqueues.dimensions import Dimensions
from taskqueues.errors import TaskQueuesError
from taskqueues.jobs.batch import Batch, gathering
from taskqueues.jobs.capture import send_signature, with_stand_in
from taskqueues.jobs.outbox import outbox_of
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
    if not isinstance(session, Session | scoped_session | Connection):
        raise TaskQueuesError(
            f"enqueue was given a {type(session).__name__}; give a SQLAlchemy Session or Connection"
        )
    if not isinstance(signature, Signature):
        raise TaskQueuesError(f"enqueue was given {show(signature)}; give a signature: task.s(...)")
    options.update(dimensions=dimensions, slices=slices, key=key)
    batch = Batch(outbox_of(signature.app), transactional=True)
    with gathering(batch):
        result = send_signature(signature, options)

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
    return with_stand_in(batch, result)
