"""The interface for all that a worker asks of PostgreSQL and Redis, apart from fetching.

Its calls take and return plain data, except for the job's own transaction and `Local`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, cast

from taskqueues.db.fenced import FencedSession
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.bots import Owner, Poll
from taskqueues.matching.identity import Bot
from taskqueues.model.attempts import Claim, Delivery, Ending, Leases
from taskqueues.model.limit import TaskRules
from taskqueues.model.logs import LogPiece
from taskqueues.model.records import BusyQueue, Payload, ReadyChord, Result, Writes
from taskqueues.model.saved import Saved, Wait
from taskqueues.model.service import OutOfService
from taskqueues.producer.collect import Outbox
from taskqueues.settings import Settings

StartBody = Callable[[ReadyChord], Writes | None]


class Local(NamedTuple):
    """The arguments of a settle that are not plain data, and need a direct database connection."""

    # The open transaction of the job, or of its batch. It commits with all the endings or none.
    transaction: FencedSession | None = None
    # Builds a chord's body inside the settle, if one of the jobs is the last member to finish.
    start_body: StartBody = lambda _: None


class ResultHints(Protocol):
    """Hints that results have changed. Some may be lost, so whoever waits also polls."""

    @property
    def is_live(self) -> bool: ...

    def next(self, timeout: float) -> tuple[str, Result | None] | None:
        """Return an id with its progress, or with None if its result is ready."""


class Servers(Outbox, Protocol):
    """During an outage, a call raises `DatabaseUnavailable` and is safe to repeat."""

    @property
    def settings(self) -> Settings: ...

    # As a worker

    def start(self, rules: Mapping[str, TaskRules]) -> None:
        """Check the schema and the broker's URL, and store the rules that the tasks declare."""

    def with_own_connections(self) -> "Servers":
        """Return a copy that shares no connection and no lock with this one."""

    # For an attempt

    def renew(self, deliveries: Collection[Delivery], *, stopping: bool) -> Leases: ...

    def postpone(self, deliveries: Collection[Delivery]) -> None:
        """Record that this worker is delaying these messages, so that they are not resent."""

    def transaction(self, token: str | None) -> FencedSession:
        """Return the transaction behind `self.session`. It opens on first use."""

    def resting_after(self, seconds: float) -> AbstractContextManager[None]:
        """Close this process's idle connections if the `with` block runs longer than `seconds`."""

    def save_progress(self, job_id: str, token: str | None, progress: Result) -> bool:
        """Store what `update_state` gave. Return False if no such job is running."""

    def saved(self, claim: Claim) -> list[Saved]: ...

    def save(
        self, claim: Claim, saved: Saved, seconds: float, transaction: FencedSession | None
    ) -> bool:
        """Commit a value that took `seconds` to compute, together with the open `transaction`.

        Return False, and commit nothing, if the job is no longer running under the claim.
        """

    def wait(self, claim: Claim, wait: Wait, transaction: FencedSession | None) -> Saved | None:
        """Begin a wait unless it has begun, and end it if it is over. It commits as `save` does.

        Return None if the job is no longer running under the claim.
        """

    def settle(
        self, delivery: Delivery, endings: Sequence[Ending], local: Local | None = None
    ) -> set[str]:
        """Commit the endings of those jobs that are still running under the delivery's token.

        Return their ids. A job also counts if an earlier call committed the same outcome for it, so
        the call can be repeated when its reply was lost.
        """

    def append_logs(self, pieces: Sequence[LogPiece]) -> None:
        """Add text to attempts' logs. An attempt need not be running any more."""

    def revoke(self, ids: Sequence[str], *, terminate: bool) -> list[str]:
        """Record Celery's `revoke`. Return the ids that belong to jobs, or to unreached steps."""

    # For results

    def read_results(self, ids: Collection[str]) -> dict[str, Result]: ...

    def follow_results(self, ids: Collection[str]) -> AbstractContextManager[ResultHints]: ...

    def forget_result(self, result_id: str) -> None: ...


class DirectServers(Servers, Protocol):
    """What a worker asks besides, if it fetches from Redis itself. For others, the gateway does."""

    def report_alive(self, node: str, queues: Sequence[str], tasks: Sequence[str]) -> None:
        """Say that this worker is consuming. `queues` are its queues without dimensions."""

    def report_gone(self) -> None: ...

    def poll(self, bot: Bot, owner: Owner, *, take_over: bool) -> Poll: ...

    def standing(self, bot_id: str) -> OutOfService:
        """Judge the bot by the failures that it has settled, and say what may not take jobs.

        Unless a poll says that the bot `is_watched`, the answer is empty.
        """

    def busy_queues(self, queues: Collection[str]) -> list[BusyQueue]:
        """Return those of the queues that have messages, in the order in which to serve them."""

    def report_kept_for(self, bot_id: str, queue: str | None) -> None:
        """Say for which queue's jobs the bot keeps resources free, so that `explain` can tell."""

    def wake(self, queue: str) -> None:
        """Interrupt this worker's blocking fetch, by pushing a message to its private `queue`."""

    def report_draining(self, bot_id: str, owner: Owner) -> None:
        """Say that the bot is alive, but only finishes the jobs that it has."""

    def leave(self, bot_id: str, owner: Owner) -> None: ...

    def claim(self, delivery: Delivery) -> list[Claim]:
        """Claim those of a message's jobs that may start. A repeat returns the same claims."""

    # For packs

    def give_back(
        self, delivery: Delivery, ids: Sequence[str], size: int, *, unclaimed_too: bool = False
    ) -> None:
        """Return jobs that have not begun to the front of their queue, in packs of `size`."""

    def mark_running_alone(self, delivery: Delivery, job_id: str) -> Payload | None:
        """Record that this job is all that is left of its pack, and return its payload."""

    def report_pack_size(self, task: str, queue: str, node: str, size: int) -> None: ...


def direct_servers_of(app: object) -> DirectServers:
    return cast(DirectServers, servers_of(app))


def servers_of(app: object) -> Servers:
    servers: Servers | None = getattr(app, "_servers", None)
    if servers is None:
        raise TaskQueuesError(f"{app!r} is a plain Celery app; make it with taskqueues.App")
    return servers
