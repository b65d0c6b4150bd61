"""Polls, fetches and claims on behalf of a remote bot, as a local worker does for itself."""

import json
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from taskqueues.broker import lists, tickets
from taskqueues.broker.lists import Popped
from taskqueues.broker.tickets import Outgoing
from taskqueues.db.sql import Sql, Transaction
from taskqueues.errors import BrokerUnavailable, Forbidden, TaskQueuesError
from taskqueues.gateway.bodies import MAX_ANSWER_BYTES, Claims
from taskqueues.gateway.context import Context
from taskqueues.gateway.waiting import MessageDispatcher
from taskqueues.matching import bots
from taskqueues.matching.bots import Owner
from taskqueues.matching.identity import Bot
from taskqueues.model.attempts import Claim, Delivery, Outcome
from taskqueues.model.batching import SUSPECT_LOSSES
from taskqueues.model.detours import Detour, queue_behind
from taskqueues.model.dimensions import normalise_bot
from taskqueues.model.grants import Grant
from taskqueues.model.messages.ticket import ticket_of
from taskqueues.model.records import Lane
from taskqueues.model.resources import Inventory
from taskqueues.model.service import BotPart, OutOfService
from taskqueues.model.tags import check_word
from taskqueues.model.text import check_name, show
from taskqueues.store.lifecycle.claim import claim
from taskqueues.store.queries import remote
from taskqueues.store.tokens import digest_of
from taskqueues.worker.bot.resources import FreeResources, Holding
from taskqueues.worker.fetching import FetchPlanner
from taskqueues.worker.subscriptions import worth_probing

# Before claiming a message's job, poll again if the last poll is older than this.
_FRESH_SECONDS = 1
# A request pops up to this many more messages than the jobs it wants, because some messages may be
# stale: their jobs were cancelled or rescheduled.
_SPARE_MESSAGES = 20
# A bot counts as idle once it has received no message for this long.
_IDLE_SECONDS = 60


class ClaimedJob(NamedTuple):
    claim: Claim
    devices: dict[str, list[str]]
    losses: int


@dataclass
class _RemoteFailures:
    """Tells `FreeResources` which of a remote bot's parts are out of service.

    A local worker also counts its failures between polls. The gateway does not, so `failures` stays
    empty.
    """

    parts: OutOfService = field(default_factory=dict)
    failures: Counter[BotPart] = field(default_factory=Counter)

    def out_of_service(self) -> OutOfService:
        return self.parts


def id_of(grant: Grant, own: str) -> str:
    return Bot.of({"id": grant.bot_id(check_name(own.strip(), "bot"))}).id


class RemoteBot:
    """The gateway's view of one remote bot.

    Everything is read again from PostgreSQL on each claim request, so the next request can go to
    another gateway. The only state that matters between requests is the round-robin position among
    the bot's queues, which is harmless to lose.
    """

    def __init__(
        self, context: Context, dispatcher: MessageDispatcher, grant: Grant, body: Claims
    ) -> None:
        self._context, self._grant, self._max_lost = context, grant, body.max_lost_deliveries
        self._dispatcher = dispatcher
        self._shares_process = body.shares_process and context.settings.max_lost_deliveries > 1
        self._inventory = inventory = Inventory.of(body.resources, body.devices)
        only_for = [check_word(name, "only_for") for name in body.only_for]
        self._bot = Bot.of(_dimensions_of(grant, body), inventory.totals, only_for)
        self.id = self._bot.id
        self._tasks = frozenset(check_name(task, "a task") for task in body.tasks)
        # `Owner` identifies the process behind a bot. Derive it only from the token and the
        # request, so that all gateways agree on it, and so that it changes when the bot's tasks,
        # units or version do.
        tasks = sorted(self._tasks)
        digest = digest_of(json.dumps([tasks, inventory.units, body.version]))
        process = f"token {grant.name} ({digest[:8]})"
        self._owner = Owner(self.id, process, tasks, inventory.units, body.version, body.places)
        self._failures, self._holdings = _RemoteFailures(), list[Holding]()
        self._resources = FreeResources(
            inventory, None, lambda: self._holdings, self._failures, self.id
        )
        self._fetching: FetchPlanner | None = None
        self._matched: frozenset[str] = frozenset()
        self._detours: Sequence[str] = ()
        self._polled_at = self._idle_from = 0.0
        self._held_at_poll = 0
        self._kept_for: str | None = None
        self._lock = threading.Lock()

    @property
    def may_gain_capacity(self) -> bool:
        """True if the bot holds resources or has parts out of service, which may soon be freed."""
        return bool(self._holdings or self._failures.parts)

    @property
    def is_idle(self) -> bool:
        return time.monotonic() > self._idle_from

    def knows(self, name: str) -> bool:
        return name in self._matched or name in self._detours

    def claim_available(
        self, count: int, detours: Sequence[str]
    ) -> tuple[list[ClaimedJob], Mapping[str, Lane]]:
        """Claim up to `count` jobs that are in Redis now, without waiting.

        Return the jobs, and the lanes to wait on if there were none.
        """
        with self._lock:
            self._detours = detours
            self._poll()
            claimed, lanes = list[ClaimedJob](), dict[str, Lane]()
            try:
                for _ in range(count + _SPARE_MESSAGES):
                    if len(claimed) == count or not (lanes := self._plan()):
                        break
                    with self._dispatcher.broker.link() as link:
                        message = lists.pop(link, list(lanes))
                    if message is None:
                        break
                    claimed += self._claim(message, lanes[message.key])
                    if sum(each.claim.bytes for each in claimed) > MAX_ANSWER_BYTES:
                        break
                    # Such a job may have to wait in the worker, and no other should wait with it.
                    if self._shares_process and claimed and claimed[-1].losses >= SUSPECT_LOSSES:
                        break
            except BrokerUnavailable:
                if not claimed:
                    raise
            return claimed, lanes

    def claim_message(self, message: Popped, lane: Lane) -> list[ClaimedJob]:
        """Claim the job of a message that the dispatcher popped while the bot was waiting."""
        with self._lock:
            if time.monotonic() - self._polled_at > _FRESH_SECONDS:
                self._poll()
            return self._claim(message, lane)

    def _poll(self) -> None:
        servers = self._context.servers
        self._context.quotas.add_bot(self._grant, self.id)
        self._polled_at = time.monotonic()
        found = servers.poll(self._bot, self._owner, take_over=True)
        self._failures.parts = (
            servers.out_of_service_parts(self.id) if found.may_be_restricted else {}
        )
        busy = servers.busy_queues(worth_probing(found.names, found.resources))
        self._resources.follow(found.resources, busy)
        self._matched = frozenset(found.names)
        self._read_holdings(self._context.db, is_poll=True)

    def _read_holdings(self, sql: Sql, *, is_poll: bool = False) -> None:
        held = remote.held_by(sql, self.id) if self._resources.is_needed else []
        self._holdings = [self._resources.holding_of(run.queue, run.devices or {}) for run in held]
        if is_poll:
            self._held_at_poll = len(held)
        # The poll offers no trial while one is running. So only a job claimed since can be one, and
        # an older, long job must not keep the bot from its trial.
        if len(held) <= self._held_at_poll:
            self._holdings = [each._replace(trials=()) for each in self._holdings]

    def _plan(self) -> dict[str, Lane]:
        """Return the lanes that the bot can take a job from now, by Redis key, in fetch order."""
        names = sorted(self._matched) + [
            name
            for name in self._detours
            if queue_behind(name) in self._matched
            and Detour.named(name).is_for(self.id, self._tasks)
        ]
        steps = self._dispatcher.names.priority_steps
        self._fetching = self._fetching or FetchPlanner(self._resources, steps)
        lanes = {
            self._dispatcher.names.list_key(name, step): Lane(name, step)
            for step, names_in_turn in zip(steps, self._fetching.plan(names), strict=True)
            for name in names_in_turn
        }
        if self._resources.kept_for != self._kept_for:
            self._kept_for = self._resources.kept_for
            self._context.servers.report_kept_for(self.id, self._kept_for)
        return lanes

    def _claim(self, message: Popped, lane: Lane) -> list[ClaimedJob]:
        context, queue = self._context, queue_behind(lane.queue)
        # Drop a message that names no job. If it was meant to, the relay's audit resends the job.
        if (ticket := ticket_of(message.message)) is None:
            return []
        if queue not in self._matched:
            self._dispatcher.give_back(message)
            return []
        self._idle_from = time.monotonic() + _IDLE_SECONDS
        if self._fetching:
            self._fetching.note(lane, ticket.share, ticket.weight)
        # A remote bot takes a batch task's jobs one by one, so the others get tickets of their own.
        if rest := [Outgoing(ticket.only([each]), lane, place=0) for each in ticket.ids[1:]]:
            with self._dispatcher.broker.link() as link:
                tickets.push(
                    link, [each._replace(lane=lane._replace(queue=queue)) for each in rest]
                )
        task = ticket.task
        known = context.app.tasks.get(task)
        max_lost = (
            getattr(known, "max_lost_deliveries", None) if known else self._max_lost.get(task)
        )
        delivery = Delivery.of([ticket.only(ticket.ids[:1])], lane._replace(queue=queue), self.id)
        delivery = delivery._replace(
            is_matched=True,
            max_lost={task: max_lost} if max_lost else {},
            is_unconfirmed=True,
            shares_process=self._shares_process and ticket.losses <= SUSPECT_LOSSES,
        )
        if task not in self._tasks:
            reason = f"a worker does not know the task {task!r}"
            context.servers.settle(delivery, delivery.all_ending(Outcome.UNKNOWN_TASK, reason))
            return []
        if not self._resources.is_needed:
            return [ClaimedJob(each, {}, ticket.losses) for each in context.servers.claim(delivery)]

        def with_resources(transaction: Transaction) -> list[ClaimedJob] | None:
            # Lock the bot's row. Otherwise a concurrent request from the same bot, perhaps at
            # another gateway, could be given the same units.
            bots.lock(transaction, self.id)
            self._read_holdings(transaction)
            if (holding := self._resources.take(queue, lane.queue)) is None:
                return None
            held = delivery._replace(devices=holding.devices)
            claims, _ = claim(transaction, held, context.settings.lease_seconds)
            self._holdings += [holding for _ in claims]
            return [ClaimedJob(each, holding.devices, ticket.losses) for each in claims]

        if (claimed := context.db.transact(with_resources)) is None:
            self._dispatcher.give_back(message)
        return claimed or []


def _dimensions_of(grant: Grant, body: Claims) -> dict[str, list[str]]:
    """Return the bot's dimensions. If it names no pool, it is in all of its token's pools."""
    given = {key.strip(): value for key, value in body.dimensions.items()}
    if "id" in given:
        raise TaskQueuesError("a bot's id is not among its dimensions; give it as bot")
    has = normalise_bot(
        {**given, "pool": given.get("pool") or grant.pools, "id": id_of(grant, body.bot)}
    )
    if others := set(has["pool"]) - set(grant.pools):
        raise Forbidden(
            f"this token may not work in the pool {show(min(others))}; that needs --work"
        )
    return has
