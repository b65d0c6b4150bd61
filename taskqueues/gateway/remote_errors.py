"""Turning the error that a remote worker reports into an exception that can only fail its readers.

The worker is not trusted, and the exception will be raised in other processes, as in a function
that has called the job. So no class that Celery would act on is used, and no constructor is called.
"""

import traceback

from celery.exceptions import SoftTimeLimitExceeded, TimeLimitExceeded

from taskqueues.db.session_places import NoSessionFree
from taskqueues.gateway.bodies import Error
from taskqueues.gateway.signatures import as_python
from taskqueues.model.messages.exceptions import DETAILS, describe, rebuild
from taskqueues.model.messages.payload import to_json
from taskqueues.model.text import shortened

# A module that never exists, so that every reader makes a stand-in class.
_NO_MODULE = "taskqueues.remote_errors"
_MOST_BYTES = 2**20


def exception_of(given: str | Error) -> tuple[Exception, str]:
    """Return the exception, and the error's text."""
    if isinstance(given, str):
        given = Error(type="RemoteError", module=_NO_MODULE, args=[given], traceback=given)
    text = shortened(given.traceback or f"{given.type}: {', '.join(map(str, given.args))}")
    record = {"exc_type": given.type, "exc_module": given.module}
    try:
        data = {"exc_message": as_python(given.args), DETAILS: as_python(given.details or {})}
        # It is stored, and then read again. So try all that a reader will do with it.
        error = rebuild(describe(rebuild(record | data)))
        to_json(describe(error), "the error", _MOST_BYTES)
        traceback.format_exception(error), repr(error), str(error)
        if _is_ordinary(error):
            return error, text
    except Exception:  # noqa: BLE001 - its class's own methods can raise anything
        text = f"{text}\n(Its arguments or attributes were left out.)"
    name = given.type if given.type.isidentifier() else "RemoteError"
    message = shortened(", ".join(map(str, given.args)))
    return rebuild({"exc_type": name, "exc_module": _NO_MODULE, "exc_message": [message]}), text


def _is_ordinary(error: BaseException) -> bool:
    """A worker's main process acts on its pool's errors, and we act on some of our own."""
    if isinstance(error, ExceptionGroup):
        return all(map(_is_ordinary, error.exceptions))
    if isinstance(error, TimeLimitExceeded | SoftTimeLimitExceeded):
        return True
    is_pools = any(kind.__module__ == "billiard.exceptions" for kind in type(error).__mro__)
    return not (is_pools or isinstance(error, NoSessionFree))
