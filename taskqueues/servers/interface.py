"""`Servers`: everything that a worker asks of PostgreSQL and Redis, except fetching messages.

The methods take and return plain data, so that they can also be implemented over HTTP. The
exceptions are the job's own transaction and `SettleContext`. `model/attempts.py` defines delivery,
claim, lease and settle.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, cast

from taskqueues.broker.tickets import Appetite, Source
from taskqueues.db.fenced import FencedSession
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.bots import Owner, Poll
from taskqueues.matching.identity import Bot
from taskqueues.model.attempts import Claim, Delivery, Ending, Leases
from taskqueues.model.limit import TaskRules
from taskqueues.model.logs import LogPiece
from taskqueues.model.messages.ticket import Ticket
from taskqueues.model.records import BusyQueue, Lane, Payload, ReadyChord, Result, Writes
from taskqueues.model.saved import PartRequest, Saved
from taskqueues.model.service import OutOfService
from taskqueues.producer.collect import Outbox
from taskqueues.settings import Settings

StartBody = Callable[[ReadyChord], Writes | None]


class SettleContext(NamedTuple):
    """The arguments of a settle that are not plain data, and need a direct database connection."""

    # The open transaction of the job, or of its batch. It commits only if this worker still owns
    # every one of the jobs.
    transaction: FencedSession | None = None
    # Builds a chord's body inside the settle, if one of the jobs is the last member to finish.
    start_body: StartBody = lambda _: None


class ResultHints(Protocol):
    """Notifications that results have changed. Some may be lost, so the caller must also poll."""

    @property
    def is_live(self) -> bool: ...

    def next(self, timeout: float) -> tuple[str, Result | None] | None:
        """Wait up to `timeout` seconds for a hint, and return None if none comes.

        A hint is a result id with its progress, or with None if the result is ready.
        """


class Servers(Outbox, Protocol):
    """What every worker and producer needs.

    During an outage, a method raises `DatabaseUnavailable`, and it is safe to call it again.
    """

    @property
    def settings(self) -> Settings: ...

    # As a worker

    def start(self, rules: Mapping[str, TaskRules]) -> None:
        """Check the schema and the broker, and store the rules that the tasks declare."""

    def with_own_connections(self) -> "Servers":
        """Return a copy that shares no connection and no lock with this one."""

    # For an attempt

    def renew(self, deliveries: Collection[Delivery], *, stopping: bool) -> Leases:
        """Extend the leases of running jobs. `stopping` says that the worker is shutting down."""

    def postpone(self, deliveries: Collection[Delivery]) -> None:
        """Record that this worker is delaying these messages, so that they are not resent."""

    def transaction(self, token: str | None) -> FencedSession:
        """Return the transaction behind `self.session`. It opens on first use."""

    def closing_idle_connections_after(self, seconds: float) -> AbstractContextManager[None]:
        """Close this process's idle connections if the `with` block runs longer than `seconds`."""

    def save_progress(self, job_id: str, token: str | None, progress: Result) -> bool:
        """Store what `update_state` gave. Return False if no such job is running."""

    def saved(self, claim: Claim) -> list[Saved]:
        """Return the checkpoint, the steps and the waits that the job has saved."""

    def save(
        self, claim: Claim, rows: Sequence[Saved], seconds: float, transaction: FencedSession | None
    ) -> bool:
        """Commit a step that took `seconds`, or a checkpoint, together with the open `transaction`.

        There are several rows only with a transaction. Return False, and commit nothing, if the job
        is no longer running under the claim.
        """

    def request_part(
        self, claim: Claim, part: PartRequest, transaction: FencedSession | None
    ) -> Saved | None:
        """Begin the part if it is new, end it if it is awaited and over, and return its row.

        It commits together with the open `transaction`. Return None, and commit nothing, if the job
        is no longer running under the claim.
        """

    def settle(
        self, delivery: Delivery, endings: Sequence[Ending], local: SettleContext | None = None
    ) -> set[str]:
        """Commit the endings of those jobs that are still running under the delivery's token.

        Return their ids. A job also counts if an earlier call committed the same outcome for it, so
        the call can be repeated when its reply was lost.
        """

    def append_logs(self, pieces: Sequence[LogPiece]) -> None:
        """Add text to attempts' logs. An attempt need not be running any more."""

    def revoke(self, ids: Sequence[str], *, terminate: bool) -> list[str]:
        """Record Celery's `revoke`. Return the ids of jobs, and of canvas tasks with no job yet."""

    def stamped_with(self, stamps: Mapping[str, Sequence[object]]) -> list[str]:
        """Return the ids of the unfinished jobs and future steps that have any of these stamps."""

    def runs_in_key_order(self, job_id: str) -> bool:
        """Say whether later jobs with the same key must wait for this running job."""

    # For results

    def read_results(self, ids: Collection[str]) -> dict[str, Result]: ...

    def follow_results(self, ids: Collection[str]) -> AbstractContextManager[ResultHints]: ...

    def forget_result(self, result_id: str) -> None: ...


class DirectServers(Servers, Protocol):
    """The extra methods for a worker that fetches from Redis itself.

    A remote worker does not need them, because the gateway polls and claims on its behalf.
    """

    def check_broker(self) -> None:
        """Raise if Redis answers, and is of a kind that cannot be used."""

    def report_alive(
        self, node: str, queues: Sequence[str], tasks: Sequence[str], places: int
    ) -> None:
        """Say that this worker is consuming. `queues` are its queues without dimensions."""

    def report_gone(self) -> None: ...

    def report_trouble(self, node: str, trouble: str | None) -> None:
        """Say why this worker is stuck, or with None that it no longer is."""

    def poll(self, bot: Bot, owner: Owner, *, take_over: bool) -> Poll: ...

    def out_of_service_parts(self, bot_id: str) -> OutOfService:
        """Return which of the bot and its device units must not take jobs.

        This also begins or ends their probation, based on their recent failures (see
        `matching/probation/`). The result is empty unless a poll has reported `may_be_restricted`.
        """

    def busy_queues(self, queues: Collection[str]) -> list[BusyQueue]:
        """Return those of the queues that have messages, in the order in which to serve them."""

    def report_kept_for(self, bot_id: str, queue: str | None) -> None:
        """Record the queue for whose next job the bot is reserving resources, for `explain`."""

    def wake(self, queue: str) -> None:
        """Interrupt this worker's blocking fetch, by pushing a message to its private `queue`."""

    def report_draining(self, bot_id: str, owner: Owner) -> None:
        """Record that the bot is alive but shutting down, and takes no new jobs."""

    def leave(self, bot_id: str, owner: Owner) -> None: ...

    def claim(self, delivery: Delivery) -> list[Claim]:
        """Claim those of the jobs that may start. Repeating it returns the same claims."""

    def payloads(self, ids: Collection[str]) -> list[Payload]: ...

    def send_events(self, events: Sequence[Mapping[str, object]]) -> None:
        """Publish Celery's task events. They are dropped if Redis is unavailable."""

    # For taking several jobs

    def take(
        self, sources: Sequence[Source], appetite: Appetite
    ) -> tuple[Lane | None, list[Ticket]]:
        """Pop tickets, as `broker.tickets.pop` does. Take none if Redis is unavailable."""

    def settle_and_claim(
        self, delivery: Delivery, endings: Sequence[Ending], start_body: StartBody, then: Delivery
    ) -> tuple[set[str], list[Claim]]:
        """Do as `settle` does, and try to claim the jobs of `then` in the same commit."""

    def give_back(self, delivery: Delivery, ids: Sequence[str]) -> None:
        """Return jobs that have not begun to the front of their queue, with no attempt counted."""

    def mark_running_alone(self, claim: Claim) -> bool:
        """Record that this job of a set has begun. Return False if it is not ours any more."""


def direct_servers_of(app: object) -> DirectServers:
    return cast(DirectServers, servers_of(app))


def servers_of(app: object) -> Servers:
    servers: Servers | None = getattr(app, "_servers", None)
    if servers is None:
        raise TaskQueuesError(f"{app!r} is a plain Celery app; make it with taskqueues.App")
    return servers
