"""Building results, in Celery's format, that make `AsyncResult.get` raise an exception."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

from taskqueues.errors import TaskQueuesError, WaitTimeout
from taskqueues.model.records import Result
from taskqueues.model.text import shortened


def revoked(reason: str) -> Result:
    return of_exception("REVOKED", "celery.exceptions", "TaskRevokedError", [shortened(reason)])


def failure(reason: str) -> Result:
    return of_exception(
        "FAILURE", TaskQueuesError.__module__, "TaskQueuesError", [shortened(reason)]
    )


def timeout(reason: str) -> Result:
    return of_exception("FAILURE", WaitTimeout.__module__, "WaitTimeout", [reason])


def of_exception(status: str, module: str, name: str, args: Sequence[object]) -> Result:
    """Return a result that makes `AsyncResult.get` raise `module.name(*args)`."""
    return of_record(status, {"exc_type": name, "exc_module": module, "exc_message": args})


def of_record(status: str, exception: object, traceback: str | None = None) -> Result:
    done = datetime.now(UTC).isoformat()
    record = {"status": status, "result": exception, "traceback": traceback, "date_done": done}
    return Result(status, json.dumps(record))
