"""Turning the error that a remote worker reports into an exception."""

import sys
from typing import cast

from celery import Celery, exceptions
from celery.exceptions import TaskPredicate

from taskqueues.errors import GARBLED, DatabaseUnavailable, TaskQueuesError
from taskqueues.gateway.bodies import Error
from taskqueues.gateway.signatures import as_python
from taskqueues.model.messages.exceptions import DETAILS, rebuild

# A module that never exists. When Celery reads a stored error whose module is not loaded, it
# creates a stand-in class instead of looking for the real one.
_NO_MODULE = "taskqueues.remote_errors"


def exception_of(app: Celery, given: str | Error) -> tuple[BaseException, str]:
    """Turn a worker's error report into an exception and the error's text.

    `get()` will raise this exception in another process, and the worker is not trusted. So we use
    the class that it names only if that is an ordinary, already loaded exception. Classes that
    affect control flow, such as `SystemExit`, Celery's `Retry` or `DatabaseUnavailable`, are
    replaced by a harmless stand-in.
    """
    if isinstance(given, str):
        given = Error(type="RemoteError", module=_NO_MODULE, args=[given], traceback=given)
    kind = getattr(sys.modules.get(given.module), "__dict__", {}).get(given.type)
    is_harmless = (
        isinstance(kind, type)
        and issubclass(kind, Exception)
        and not issubclass(kind, TaskPredicate | DatabaseUnavailable)
    )
    args = as_python(given.args)
    record = {"exc_type": given.type, "exc_module": given.module, "exc_message": args}
    # Our own backend checks the class when the error is read, so its name can be kept.
    if given.details and getattr(app.backend, "is_the_store", False):
        try:
            error: BaseException = rebuild(record | {DETAILS: as_python(given.details)})
        except GARBLED:
            raise TaskQueuesError("the error's details are garbled; leave them out") from None
    elif is_harmless:
        error = app.backend.exception_to_python(record)
    else:
        # Celery registers its stand-in classes in `celery.exceptions`, so the name must not clash
        # with a real class there, such as `Retry`.
        is_free = given.type.isidentifier() and not hasattr(exceptions, given.type)
        made_up = type(
            given.type if is_free else "RemoteError", (Exception,), {"__module__": _NO_MODULE}
        )
        error = made_up(*cast(list[object], args))
    return error, given.traceback or f"{given.type}: {', '.join(map(str, given.args))}"
