"""All that a worker asks of the store."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager

from taskqueues.db.engine import Database
from taskqueues.db.fenced import FencedSession
from taskqueues.db.marks import Mark
from taskqueues.db.sql import Transaction
from taskqueues.model.attempts import Claim, Delivery, Ending, Outcome
from taskqueues.model.records import ReadyChord, Result
from taskqueues.model.writes import Writes
from taskqueues.settings import Settings
from taskqueues.store import presence
from taskqueues.store.dispatch import queues
from taskqueues.store.lifecycle import history, leases
from taskqueues.store.lifecycle.claim import claim
from taskqueues.store.lifecycle.conclude import conclude, conclude_waiting
from taskqueues.store.lifecycle.settle import StartBody, settle

__all__ = ["ReadyChord", "StartBody", "WorkerStore", "Writes"]


class WorkerStore:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self.database_url = db.url

    def claim(self, delivery: Delivery, *, durably: bool = True) -> list[Claim]:
        return claim(self._db, delivery, self._settings.lease_seconds, durably=durably)

    def rest_after(self, seconds: float) -> AbstractContextManager[None]:
        """If the block lasts that long, close this process's idle connections."""
        return self._db.watchdog.after(seconds, self._db.forget_connections)

    def renew(self, deliveries: Collection[Delivery], *, stopping: bool) -> set[str]:
        """Return the tokens of the deliveries that still hold a job, or can still claim one."""
        return leases.renew(self._db, deliveries, self._settings.lease_seconds, stopping=stopping)

    def hold(self, deliveries: Collection[Delivery]) -> None:
        leases.hold(self._db, deliveries, self._settings.lease_seconds)

    def session(self, token: str | None) -> FencedSession:
        return FencedSession(self._db, token, Mark.JOB)

    def finish(self, token: str | None, endings: Sequence[Ending]) -> set[str]:
        """End jobs that have nothing else to commit and no dependants, with one statement."""
        return conclude(self._db, self._settings, endings, token)

    def settle(
        self,
        token: str,
        endings: Sequence[Ending],
        writes: Writes,
        start_body: StartBody,
        session: FencedSession | None = None,
    ) -> set[str]:
        """Commit attempts' ends with all that they wrote and sent. Return those that were ours."""
        ours: set[str] = set()

        def fenced(transaction: Transaction) -> bool:
            nonlocal ours
            ours = settle(transaction, self._settings, token, endings, writes, start_body)
            return bool(ours)

        session.commit_if(fenced) if session else self._db.transact(fenced)
        return ours

    def outcome_of(self, claim: Claim) -> str | None:
        """Return what has been recorded of a claim's attempt."""
        attempts = history.read(self._db, claim.id)
        return next((each.outcome for each in attempts if each.number == claim.number), None)

    def abandon(
        self, delivery: Delivery, outcome: Outcome, error: str, result: Result | None = None
    ) -> None:
        """Say what became of a message whose jobs, claimed or not, no run will settle."""
        endings = [Ending(job_id, outcome, error, result) for job_id in delivery.ids]

        def work(transaction: Transaction) -> None:
            conclude(transaction, self._settings, endings, delivery.token)
            if outcome != Outcome.FAILED:  # only an attempt can fail
                conclude_waiting(transaction, self._settings, endings, delivery.generations)

        self._db.transact(work)

    def queues_with_messages(self, names: Collection[str]) -> dict[str, int]:
        return queues.with_messages(self._db, names)

    def report_alive(self, consumed: Sequence[str]) -> None:
        presence.report(self._db, presence.WORKER, self._settings.presence_seconds, consumed)

    def report_gone(self) -> None:
        presence.leave(self._db, presence.WORKER)
