"""The implementation of `Servers` for a process that connects to PostgreSQL and Redis itself.

`interface.py` documents the methods.
"""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from taskqueues.broker import lists, result_hints, tickets
from taskqueues.broker.connection import Hints, RedisLink
from taskqueues.broker.tickets import Appetite, Outgoing, Source
from taskqueues.db.engine import Database
from taskqueues.db.fenced import FencedSession
from taskqueues.db.marks import Mark
from taskqueues.db.schema import check_schema
from taskqueues.db.sql import Sql
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.bots import Owner, Poll, note_draining, note_kept_for
from taskqueues.matching.identity import Bot
from taskqueues.matching.matcher import Matcher
from taskqueues.matching.probation import streaks
from taskqueues.matching.probation.standing import out_of_service_parts
from taskqueues.model.attempts import Claim, Delivery, Ending, Leases, Outcome
from taskqueues.model.limit import TaskRules
from taskqueues.model.logs import LogPiece
from taskqueues.model.messages.ticket import Ticket
from taskqueues.model.records import BusyQueue, Lane, Payload, Result, Writes
from taskqueues.model.saved import PartRequest, Saved
from taskqueues.model.service import OutOfService
from taskqueues.producer.commit import OutageRetry, commit
from taskqueues.servers.interface import ResultHints, SettleContext, StartBody
from taskqueues.settings import Settings
from taskqueues.store import logs, presence, results
from taskqueues.store.dispatch import lanes
from taskqueues.store.dispatch.queues import with_messages
from taskqueues.store.flow_control.rules import declare
from taskqueues.store.functions import requests
from taskqueues.store.functions import saved as saved_values
from taskqueues.store.lifecycle import history, leases
from taskqueues.store.lifecycle.claim import claim
from taskqueues.store.lifecycle.give_back import give_back, mark_running_alone
from taskqueues.store.lifecycle.settle import is_one_statement, settle, settle_and_claim
from taskqueues.store.queries import behind, report
from taskqueues.store.queries.stamps import stamped_with
from taskqueues.store.workflows import steps

logger = logging.getLogger(__name__)

# Cancels jobs as `app.jobs` does. The flag says whether to terminate the running ones.
Revoke = Callable[[Sequence[str], bool], object]


class Direct:
    def __init__(
        self,
        db: Database,
        settings: Settings,
        hints: Hints,
        events: Hints,
        revoke: Revoke,
        find_retry: Callable[[], OutageRetry | None],
    ) -> None:
        """`find_retry` returns the running job's `Run.retry_during_outage`, or None outside a job.

        `enqueue` uses it to retry during a database outage.
        """
        self._find_retry = find_retry
        self.settings = settings
        self.database_url = db.url
        self._db = db
        self._hints, self._events = hints, events
        self._matcher = Matcher(db, settings, hints)
        self._revoke = revoke

    def start(self, rules: Mapping[str, TaskRules]) -> None:
        check_schema(self._db)
        self.check_broker()
        declare(self._db, rules)

    def check_broker(self) -> None:
        self._hints.check_supported()

    def report_alive(
        self, node: str, queues: Sequence[str], tasks: Sequence[str], places: int
    ) -> None:
        every = self.settings.presence_seconds
        presence.report(
            self._db, presence.WORKER, every, queues, node=node, tasks=tasks, places=places
        )

    def report_gone(self) -> None:
        presence.leave(self._db, presence.WORKER)

    def report_trouble(self, node: str, trouble: str | None) -> None:
        presence.report_trouble(self._db, node, trouble)

    def with_own_connections(self) -> "Direct":
        db = self._db.with_own_pool()
        return Direct(db, self.settings, self._hints, self._events, self._revoke, self._find_retry)

    def poll(self, bot: Bot, owner: Owner, *, take_over: bool) -> Poll:
        return self._matcher._poll_as(bot, owner, take_over=take_over)

    def out_of_service_parts(self, bot_id: str) -> OutOfService:
        return out_of_service_parts(self._db, self.settings, bot_id)

    def busy_queues(self, queues: Collection[str]) -> list[BusyQueue]:
        return with_messages(self._db, queues)

    def report_kept_for(self, bot_id: str, queue: str | None) -> None:
        note_kept_for(self._db, bot_id, queue)

    def wake(self, queue: str) -> None:
        self._hints.attempt(lambda link: lists.wake(link.producer.channel, queue))

    def report_draining(self, bot_id: str, owner: Owner) -> None:
        note_draining(self._db, bot_id, owner.process)

    def leave(self, bot_id: str, owner: Owner) -> None:
        self._matcher._remove_bot(bot_id, owner.process)

    def claim(self, delivery: Delivery) -> list[Claim]:
        claims, locked = claim(self._db, delivery, self.settings.lease_seconds)
        # Whoever takes such a job alone can afford to wait for its lock.
        self._push_back(delivery.lane, [x._replace(patience=0) for x in delivery.only(locked)])
        return claims

    def payloads(self, ids: Collection[str]) -> list[Payload]:
        return report.payloads(self._db, ids)

    def send_events(self, events: Sequence[Mapping[str, object]]) -> None:
        self._events.attempt(lambda link: link.send_events(events))

    def take(
        self, sources: Sequence[Source], appetite: Appetite
    ) -> tuple[Lane | None, list[Ticket]]:
        found = self._hints.attempt(lambda link: tickets.pop(link, sources, appetite))
        return found or (None, [])

    def give_back(self, delivery: Delivery, ids: Sequence[str]) -> None:
        returned = give_back(self._db, delivery, ids)
        if returned and not self._push_back(delivery.lane, delivery.only(returned)):
            lanes.put_back(self._db, list(returned), list(returned.values()))
            self._db.wake_relays({delivery.lane.queue})

    def _push_back(self, lane: Lane, returned: Sequence[Ticket]) -> bool:
        def push(link: RedisLink) -> bool:
            tickets.push(link, [Outgoing(ticket, lane, place=0) for ticket in returned])
            return True

        return bool(returned and self._hints.attempt(push))

    def mark_running_alone(self, claim: Claim) -> bool:
        return mark_running_alone(self._db, claim.id, claim.token)

    def renew(self, deliveries: Collection[Delivery], *, stopping: bool) -> Leases:
        return leases.renew(self._db, deliveries, self.settings.lease_seconds, stopping=stopping)

    def postpone(self, deliveries: Collection[Delivery]) -> None:
        leases.postpone(self._db, deliveries, self.settings.lease_seconds)

    def transaction(self, token: str | None) -> FencedSession:
        return FencedSession(self._db, token, Mark.JOB)

    def closing_idle_connections_after(self, seconds: float) -> AbstractContextManager[None]:
        return self._db.watchdog.after(seconds, self._db.forget_connections)

    def save_progress(self, job_id: str, token: str | None, progress: Result) -> bool:
        if is_running := results.store_progress(self._db, job_id, token, progress):
            result_hints.announce_progress(self._hints, job_id, progress)
        return is_running

    def saved(self, claim: Claim) -> list[Saved]:
        return saved_values.read(self._db, claim.id)

    def save(
        self, claim: Claim, rows: Sequence[Saved], seconds: float, transaction: FencedSession | None
    ) -> bool:
        def work(sql: Sql) -> bool:
            return all(saved_values.save(sql, claim, row, seconds) for row in rows)

        return transaction.commit_and_continue(work) if transaction else work(self._db)

    def request_part(
        self, claim: Claim, part: PartRequest, transaction: FencedSession | None
    ) -> Saved | None:
        work = partial(requests.request, settings=self.settings, claim=claim, part=part)
        return transaction.commit_and_continue(work) if transaction else self._db.transact(work)

    def settle(
        self, delivery: Delivery, endings: Sequence[Ending], local: SettleContext | None = None
    ) -> set[str]:
        transaction, start_body = local or SettleContext()
        work = partial(
            settle,
            settings=self.settings,
            delivery=delivery,
            endings=endings,
            start_body=start_body,
        )
        if transaction:
            ours = transaction.commit_if(
                lambda sql: found if len(found := work(sql)) == len(endings) else set()
            )
        else:
            ours = work(self._db) if is_one_statement(endings) else self._db.transact(work)
        return self._after_settle(delivery, endings, ours)

    def settle_and_claim(
        self, delivery: Delivery, endings: Sequence[Ending], start_body: StartBody, then: Delivery
    ) -> tuple[set[str], list[Claim]]:
        db, settings = self._db, self.settings
        ours, claims = settle_and_claim(db, settings, delivery, endings, start_body, then)
        return self._after_settle(delivery, endings, ours), claims

    def _after_settle(
        self, delivery: Delivery, endings: Sequence[Ending], ours: set[str]
    ) -> set[str]:
        """Tell those who wait for the results. Return `ours`, with any that were settled before."""
        others = [ending for ending in endings if ending.id not in ours]
        leases.note_stopped(self._db, delivery.token, [ending.id for ending in others])
        for job_id in history.already_settled(self._db, delivery.token, others):
            # A terminate ends the job's row before its worker does.
            if any(each.id == job_id and each.outcome != Outcome.CANCELLED for each in others):
                logger.info("Job %r was committed, though the answer to that was lost", job_id)
            ours.add(job_id)
        ready = [name for ending in endings if ending.id in ours for name in _results_of(ending)]
        result_hints.announce_ready(self._hints, ready)
        try:
            streaks.note(self._db, self.settings, delivery, [x for x in endings if x.id in ours])
        # The endings are already committed, so this error must not make the settle fail.
        except (TaskQueuesError, SQLAlchemyError) as error:
            logger.warning("Could not count a failure of the bot %r: %s", delivery.bot, error)
        return ours

    def append_logs(self, pieces: Sequence[LogPiece]) -> None:
        self._db.transact(partial(logs.append, pieces=pieces))

    def revoke(self, ids: Sequence[str], *, terminate: bool) -> list[str]:
        self._revoke(ids, terminate)
        return steps.known(self._db, ids)

    def stamped_with(self, stamps: Mapping[str, Sequence[object]]) -> list[str]:
        return stamped_with(self._db, stamps)

    def runs_in_key_order(self, job_id: str) -> bool:
        return behind.runs_in_key_order(self._db, job_id)

    def enqueue(self, writes: Writes, *, apart: bool = False) -> dict[str, str]:
        twins = commit(self._db, writes, self._find_retry(), apart=apart)
        result_hints.announce_ready(self._hints, writes.results)
        return twins

    def read_results(self, ids: Collection[str]) -> dict[str, Result]:
        return results.read(self._db, ids)

    def follow_results(self, ids: Collection[str]) -> AbstractContextManager[ResultHints]:
        return result_hints.subscribed(self._hints, ids)

    def forget_result(self, result_id: str) -> None:
        results.forget(self._db, [result_id])


def _results_of(ending: Ending) -> list[str]:
    """Return the ids of the results that an ending stores, leaving out an ignored one."""
    ids = list(ending.follow_ups.results) if ending.follow_ups else []
    is_ignored = ending.result is not None and ending.result.record is None
    return ids if is_ignored else [ending.id, *ids]
