"""Where a web framework, with a connection and transactions of its own, plugs in."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from taskqueues.db.callers import CallersTransaction
from taskqueues.db.held import HeldTransaction
from taskqueues.db.sql import Sql, Transaction
from taskqueues.errors import TaskQueuesError

T = TypeVar("T")

DJANGO_APP = "taskqueues.contrib.django"


class Framework:
    """This one stands for no framework. `contrib/django` installs a subclass."""

    def database_url(self, own: str | None) -> str | None:
        """Return the URL to use, given the library's own setting."""
        return own

    def transaction_on(self, connection: object) -> CallersTransaction | None:
        """Return None for a connection that is not the framework's."""
        return None

    def open_transaction(self, db: Sql) -> CallersTransaction | None:
        """Return this thread's open transaction, if it is on the same database as `db`."""
        return None

    def put_off(self, commit: Callable[[], object]) -> bool:
        """If a transaction is open, have `commit` called once that has committed, and say so."""
        return False

    def note_uncommitted(self, result_ids: Iterable[str], on: CallersTransaction | None) -> None:
        """Remember that these jobs wait for the commit of `on`, or with None for `put_off`'s."""

    def is_uncommitted(self, result_ids: set[str]) -> bool:
        """Say whether any of these waits for this thread to commit a transaction of its own."""
        return False

    def is_in_test_transaction(self) -> bool:
        """Such a transaction never commits, so only statements within it see the test's jobs."""
        return False

    def drop_old_connections(self) -> None:
        """Do for this thread what the framework does between two requests."""

    async def drop_old_async_connections(self) -> None:
        """The same for the thread in which the framework runs a coroutine's statements."""

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a transaction of the framework's, or in a savepoint if one is open."""
        raise _none_installed()

    def hold(self, db: Sql) -> HeldTransaction:
        """Begin a transaction of the framework's that lasts until a job is settled."""
        raise _none_installed()


def _none_installed() -> TaskQueuesError:
    return TaskQueuesError(f"atomic=True needs Django; add {DJANGO_APP!r} to INSTALLED_APPS")


_current = Framework()


def current() -> Framework:
    return _current


def install(framework: Framework) -> None:
    global _current
    _current = framework
