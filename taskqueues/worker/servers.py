"""All that a worker process asks of the servers. Plain data goes in and comes out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from taskqueues.db.fenced import FencedSession
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.bots import Owner, Poll
from taskqueues.matching.identity import Bot
from taskqueues.model.attempts import Claim, Delivery, Ending, Leases
from taskqueues.model.limit import TaskRules
from taskqueues.model.records import ReadyChord, Result
from taskqueues.model.writes import Writes
from taskqueues.producer.collect import Outbox
from taskqueues.settings import Settings

StartBody = Callable[[ReadyChord], Writes | None]


class Local(NamedTuple):
    """The part of a settle that is not plain data, and needs a connection to the database."""

    # The job's own open transaction. The endings commit with it.
    transaction: FencedSession | None = None
    # Builds a chord's body inside the settle, if one of the jobs is the last member to finish.
    start_body: StartBody = lambda _: None


class News(Protocol):
    """Hints that results have changed. Some may be lost, so whoever waits also polls."""

    @property
    def is_live(self) -> bool: ...

    def next(self, timeout: float) -> tuple[str, Result | None] | None:
        """Return an id with its progress, or with None if its result is ready."""


class Servers(Outbox, Protocol):
    """While the servers are away, a call raises `DatabaseUnavailable` and can be made again."""

    @property
    def settings(self) -> Settings: ...

    # As a worker

    def start(self, rules: Mapping[str, TaskRules]) -> None:
        """Refuse servers that cannot be used, and put the rules of the worker's tasks in force."""

    def report_alive(self, queues: Sequence[str]) -> None:
        """Say that this worker is consuming. `queues` are its queues without dimensions."""

    def report_gone(self) -> None: ...

    def with_own_connections(self) -> "Servers":
        """Return a copy that shares no connection and no lock with this one."""

    # As a bot

    def poll(self, bot: Bot, owner: Owner, *, take_over: bool) -> Poll: ...

    def busy_queues(self, queues: Collection[str]) -> dict[str, int]:
        """Return the queues that have messages, each with its most urgent priority."""

    def wake(self, queue: str) -> None:
        """End this worker's wait for a message, which listens to that private queue too."""

    def leave(self, bot_id: str, owner: Owner) -> None: ...

    # For an attempt

    def claim(self, delivery: Delivery) -> list[Claim]:
        """Take those of a message's jobs that may start. Asking again gives the same answer."""

    def renew(self, deliveries: Collection[Delivery], *, stopping: bool) -> Leases: ...

    def postpone(self, deliveries: Collection[Delivery]) -> None:
        """Say that these messages wait in this worker on purpose, and have not been lost."""

    def transaction(self, token: str | None) -> FencedSession:
        """Return the transaction behind `self.session`. It opens on first use."""

    def resting_after(self, seconds: float) -> AbstractContextManager[None]:
        """If the block lasts that long, close this process's idle connections."""

    def save_progress(self, job_id: str, token: str | None, progress: Result) -> bool:
        """Store what `update_state` gave. Return False if no such job is running."""

    def settle(
        self, delivery: Delivery, endings: Sequence[Ending], local: Local | None = None
    ) -> set[str]:
        """Commit the endings of those jobs that are still running under the delivery's token.

        Return their ids, with those for which an earlier call has committed the same outcome.
        """

    def revoke(self, ids: Sequence[str], *, terminate: bool) -> list[str]:
        """Record Celery's `revoke`. Return the ids that belong to jobs, or to steps to come."""

    # For results

    def read_results(self, ids: Collection[str]) -> dict[str, Result]: ...

    def follow_results(self, ids: Collection[str]) -> AbstractContextManager[News]: ...

    def forget_result(self, result_id: str) -> None: ...


def servers_of(app: object) -> Servers:
    servers: Servers | None = getattr(app, "_servers", None)
    if servers is None:
        raise TaskQueuesError(f"{app!r} is a plain Celery app; make it with taskqueues.App")
    return servers
