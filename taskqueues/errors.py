"""Every error that the library raises on purpose."""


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


class TaskExited(TaskQueuesError):
    """A task raised `SystemExit`, or something else that Celery would let end its process."""
