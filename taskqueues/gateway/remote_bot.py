"""Doing for a remote bot what a local worker does for itself: polling, fetching and claiming."""

import json
import threading
import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from taskqueues.broker import lists
from taskqueues.broker.lists import Popped
from taskqueues.db.sql import Sql, Transaction
from taskqueues.errors import BrokerUnavailable, Forbidden, TaskQueuesError
from taskqueues.gateway.bodies import Claims
from taskqueues.gateway.context import Context
from taskqueues.gateway.waiting import MessageDispatcher
from taskqueues.matching import bots
from taskqueues.matching.bots import Owner
from taskqueues.matching.identity import Bot
from taskqueues.model.attempts import Claim, Delivery, Outcome
from taskqueues.model.detours import Detour, queue_behind
from taskqueues.model.dimensions import normalise_bot
from taskqueues.model.grants import Grant
from taskqueues.model.messages.stamp import stamp_of
from taskqueues.model.records import Lane
from taskqueues.model.resources import Inventory
from taskqueues.model.service import BotPart, OutOfService
from taskqueues.model.tags import check_word
from taskqueues.model.text import check_name, show
from taskqueues.store.lifecycle.claim import claim
from taskqueues.store.queries import remote
from taskqueues.store.tokens import digest_of
from taskqueues.worker.bot.resources import FreeResources, Holding
from taskqueues.worker.fetching import Fetching

# A poll that is older than this is repeated before a claim.
_FRESH_SECONDS = 1
# A claim looks at this many messages more than it asks for, since some may be dead.
_SPARE_MESSAGES = 20
# A bot is idle if no message has come for it in this long.
_IDLE_SECONDS = 60


class ClaimedJob(NamedTuple):
    task: str
    claim: Claim
    devices: dict[str, list[str]]


@dataclass
class _RemoteFailures:
    out_of_service: OutOfService = field(default_factory=dict)
    failures: Counter[BotPart] = field(default_factory=Counter)

    def bars(self) -> OutOfService:
        return self.out_of_service


def id_of(grant: Grant, own: str) -> str:
    return Bot.of({"id": grant.bot_id(check_name(own.strip(), "bot"))}).id


class RemoteBot:
    """All that it knows is read anew at each claim, except whose turn it is among its queues."""

    def __init__(
        self, context: Context, dispatcher: MessageDispatcher, grant: Grant, body: Claims
    ) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._inventory = inventory = Inventory.of(body.resources, body.devices)
        only_for = [check_word(name, "only_for") for name in body.only_for]
        self._bot = Bot.of(_dimensions_of(grant, body), inventory.totals, only_for)
        self.id = self._bot.id
        self._tasks = frozenset(check_name(task, "a task") for task in body.tasks)
        # Every gateway must see the same owner, and a new one if what it reports changes.
        tasks = sorted(self._tasks)
        digest = digest_of(json.dumps([tasks, inventory.units, body.version]))
        process = f"token {grant.name} ({digest[:8]})"
        self._owner = Owner(self.id, process, tasks, inventory.units, body.version)
        self._failures, self._holdings = _RemoteFailures(), list[Holding]()
        self._resources = FreeResources(
            inventory, None, lambda: self._holdings, self._failures, self.id
        )
        self._fetching: Fetching | None = None
        self._matched: frozenset[str] = frozenset()
        self._detours: Sequence[str] = ()
        self._polled_at = self._idle_from = 0.0
        self._kept_for: str | None = None
        self._lock = threading.Lock()

    @property
    def may_gain_capacity(self) -> bool:
        """Say whether it may soon be able to take what it cannot take now."""
        return bool(self._holdings or self._failures.out_of_service)

    @property
    def is_idle(self) -> bool:
        return time.monotonic() > self._idle_from

    def knows(self, name: str) -> bool:
        return name in self._matched or name in self._detours

    def claim_available(
        self, count: int, detours: Sequence[str]
    ) -> tuple[list[ClaimedJob], Mapping[str, Lane]]:
        """Claim what waits. Return that, and the lists on which to wait if it is nothing."""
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
            except BrokerUnavailable:
                if not claimed:
                    raise
            return claimed, lanes

    def claim_message(self, message: Popped, lane: Lane) -> list[ClaimedJob]:
        """Claim the job of a message that the hub has handed over."""
        with self._lock:
            if time.monotonic() - self._polled_at > _FRESH_SECONDS:
                self._poll()
            return self._claim(message, lane)

    def _poll(self) -> None:
        servers = self._context.servers
        self._polled_at = time.monotonic()
        found = servers.poll(self._bot, self._owner, take_over=True)
        self._failures.out_of_service = servers.standing(self.id) if found.is_watched else {}
        self._resources.follow(found.resources, servers.busy_queues(found.resources))
        self._matched = frozenset(found.names)
        self._read_holdings(self._context.db)

    def _read_holdings(self, sql: Sql) -> None:
        held = remote.held_by(sql, self.id) if self._resources.is_needed else []
        self._holdings = [self._resources.holding_of(run.queue, run.devices or {}) for run in held]

    def _plan(self) -> dict[str, Lane]:
        names = sorted(self._matched) + [
            name
            for name in self._detours
            if queue_behind(name) in self._matched
            and Detour.named(name).is_for(self.id, self._tasks)
        ]
        steps = self._dispatcher.names.priority_steps
        self._fetching = self._fetching or Fetching(self._resources, steps)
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
        if (stamp := stamp_of(message.message)) is None:
            return []
        if queue not in self._matched:
            self._dispatcher.give_back(message)
            return []
        self._idle_from = time.monotonic() + _IDLE_SECONDS
        if self._fetching:
            self._fetching.note(lane, stamp.share, stamp.weight)
        task = json.loads(message.message)["headers"].get("task")
        delivery = Delivery(
            stamp.ids[:1],
            stamp.generations,
            str(uuid.uuid4()),
            self.id,
            queue,
            fetches_payloads=True,
            max_lost=getattr(context.app.tasks.get(task), "max_lost_deliveries", None),
            is_unconfirmed=True,
        )
        # A remote bot takes one job per message, so requeue the rest of a pack.
        if stamp.ids[1:]:
            context.servers.give_back(delivery, stamp.ids[1:], 1, unclaimed_too=True)
        if task not in self._tasks:
            reason = f"bot {self.id!r} does not know the task {task!r}"
            context.servers.settle(delivery, delivery.all_ending(Outcome.UNKNOWN_TASK, reason))
            return []
        if not self._resources.is_needed:
            return [ClaimedJob(task, each, {}) for each in context.servers.claim(delivery)]

        def with_resources(transaction: Transaction) -> list[ClaimedJob] | None:
            # Another claim of this bot, at any gateway, must not be given the same units.
            bots.lock(transaction, self.id)
            self._read_holdings(transaction)
            if (holding := self._resources.take(queue, lane.queue)) is None:
                return None
            held = delivery._replace(devices=holding.devices)
            claims = claim(transaction, held, context.settings.lease_seconds)
            self._holdings += [holding for _ in claims]
            return [ClaimedJob(task, each, holding.devices) for each in claims]

        if (claimed := context.db.transact(with_resources)) is None:
            self._dispatcher.give_back(message)
        return claimed or []


def _dimensions_of(grant: Grant, body: Claims) -> dict[str, list[str]]:
    """A bot that names no pool is in all of its token's."""
    given = {key.strip(): value for key, value in body.dimensions.items()}
    if "id" in given:
        raise TaskQueuesError("a bot's id is not among its dimensions; give it as bot")
    has = normalise_bot(
        {**given, "pool": given.get("pool") or grant.pools, "id": id_of(grant, body.bot)}
    )
    if others := set(has["pool"]) - set(grant.pools):
        raise Forbidden(f"this token may not work in the pool {show(min(others))}")
    return has
