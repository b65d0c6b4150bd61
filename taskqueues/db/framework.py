"""The hooks for a web framework that has its own database connection and transactions.

Django is the only such framework. These hooks let the core work with it without importing it.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from taskqueues.db.callers import CallersTransaction
from taskqueues.db.held import HeldTransaction
from taskqueues.db.sql import Sql, Transaction
from taskqueues.errors import TaskQueuesError

T = TypeVar("T")

DJANGO_APP = "taskqueues.contrib.django"


class Framework:
    """The default hooks, for an app with no framework. `contrib/django` installs a subclass."""

    def database_url(self, own: str | None) -> str | None:
        """Return the database URL to use. `own` is the one from the library's settings, if any."""
        return own

    def transaction_on(self, connection: object) -> CallersTransaction | None:
        """Wrap one of the framework's connections. Return None for any other object."""
        return None

    def open_transaction(self, db: Sql) -> CallersTransaction | None:
        """Return this thread's open transaction. Raise if it is not on the database of `db`."""
        return None

    def after_commit(self, function: Callable[[], None]) -> None:
        """Call the function once this thread's open transaction has committed."""
        function()

    def note_uncommitted(self, result_ids: Iterable[str], on: CallersTransaction) -> None:
        """Record that these jobs cannot start until the transaction `on` commits."""

    def is_uncommitted(self, result_ids: set[str]) -> bool:
        """Return whether any of these jobs waits for this thread's open transaction to commit.

        Calling `get()` on such a job would block forever.
        """
        return False

    def is_in_test_transaction(self) -> bool:
        """Return whether a test has wrapped this thread in a transaction that never commits.

        If so, every statement must run in that transaction, or it would not see the test's jobs.
        """
        return False

    def drop_old_connections(self) -> None:
        """Close this thread's stale connections, as the framework does between two requests."""

    async def drop_old_async_connections(self) -> None:
        """Do the same for the thread in which the framework runs the queries of async code."""

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a transaction of the framework's, or in a savepoint if one is open."""
        raise _none_installed()

    def hold(self, db: Sql) -> HeldTransaction:
        """Begin a transaction on the framework's connection, for a task with `atomic=True`.

        It stays open until the job's outcome is committed in it.
        """
        raise _none_installed()


def _none_installed() -> TaskQueuesError:
    return TaskQueuesError(f"atomic=True needs Django; add {DJANGO_APP!r} to INSTALLED_APPS")


_current = Framework()


def current() -> Framework:
    return _current


def install(framework: Framework) -> None:
    global _current
    _current = framework
