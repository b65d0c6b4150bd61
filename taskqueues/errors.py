"""Every error that the library raises on purpose."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

_Error = TypeVar("_Error", bound=type[Exception])


class TaskQueuesError(Exception):
    """A refusal. Its text names the input and the remedy."""


class DatabaseUnavailable(TaskQueuesError):
    """PostgreSQL cannot be reached, or takes no work for now."""


class DatabaseRefuses(DatabaseUnavailable):
    """PostgreSQL will take no work until an operator acts."""


class BrokerUnavailable(TaskQueuesError):
    """Redis cannot be reached, or takes no work for now."""


class NotFound(TaskQueuesError):
    pass


class JobNotFound(NotFound, LookupError):
    """No job has that id."""


class Forbidden(TaskQueuesError):
    """A token of the gateway does not allow that."""


class AttemptGone(TaskQueuesError):
    """The attempt is not, or is no longer, that remote worker's."""


class GatewayUnavailable(DatabaseUnavailable):
    """The gateway cannot be reached, or takes no work for now. It is waited out like PostgreSQL."""


class TaskIdInUse(TaskQueuesError):
    """A job that has not ended has that `task_id`."""


class WaitTimeout(TaskQueuesError, TimeoutError):
    """The event that a job waited for was not emitted in time."""


class TaskExited(TaskQueuesError):
    """A task raised `SystemExit`, or something else that Celery would let end its process."""


def needs_the_database(what: str) -> TaskQueuesError:
    return TaskQueuesError(
        f"{what} needs the database, "
        "but TASKQUEUES_GATEWAY_URL leaves this process only the gateway"
    )


def stored_under(module: str) -> Callable[[_Error], _Error]:
    """Keep the name that a class had in an earlier release.

    A stored result names its exception's module, and Celery looks that up in `sys.modules`.
    """

    def pin(kind: _Error) -> _Error:
        kind.__module__ = module
        setattr(sys.modules.setdefault(module, ModuleType(module)), kind.__name__, kind)
        return kind

    return pin
