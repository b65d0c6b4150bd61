"""Every error that the library raises on purpose."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

_Error = TypeVar("_Error", bound=type[Exception])


class TaskQueuesError(Exception):
    """The base class of the library's errors. The message says what is wrong and how to fix it."""


class DatabaseUnavailable(TaskQueuesError):
    """PostgreSQL cannot be reached, or is temporarily rejecting statements."""


class DatabaseRefuses(DatabaseUnavailable):
    """PostgreSQL will keep failing until an operator acts, as with a bad login or a full disk."""


class BrokerUnavailable(TaskQueuesError):
    """Redis cannot be reached, or is rejecting commands."""


class NotFound(TaskQueuesError):
    """The requested object does not exist."""


class JobNotFound(NotFound, LookupError):
    """No job has that id."""


class Forbidden(TaskQueuesError):
    """The gateway token does not allow this request."""


class AttemptGone(TaskQueuesError):
    """A remote worker has referred to an attempt that it does not own, or no longer owns."""


class GatewayUnavailable(DatabaseUnavailable):
    """The gateway cannot be reached, or is temporarily rejecting requests.

    It subclasses `DatabaseUnavailable`, so code that retries during a database outage also retries
    during a gateway outage.
    """


class TaskIdInUse(TaskQueuesError):
    """The `task_id` belongs to another job that has not ended."""


class WaitTimeout(TaskQueuesError, TimeoutError):
    """What a function waited for did not happen within its timeout."""


class TaskExited(TaskQueuesError):
    """A task raised `SystemExit`, or another exception that would have ended its pool process."""


def needs_the_database(what: str) -> TaskQueuesError:
    return TaskQueuesError(
        f"{what} needs the database, "
        "but TASKQUEUES_GATEWAY_URL leaves this process only the gateway"
    )


def refuse_on_windows(what: str, remedy: str) -> None:
    if sys.platform == "win32":
        raise TaskQueuesError(f"{what} does not work on Windows; {remedy}")


def stored_under(module: str) -> Callable[[_Error], _Error]:
    """Return a decorator that makes an exception class appear to be defined in `module`.

    A stored result records its exception's module, and Celery looks that name up in `sys.modules`.
    So an exception class must keep its module name from earlier releases, even after it has moved.
    """

    def pin(kind: _Error) -> _Error:
        kind.__module__ = module
        setattr(sys.modules.setdefault(module, ModuleType(module)), kind.__name__, kind)
        return kind

    return pin


# The exceptions that parsing a corrupt row or message can raise.
GARBLED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
