"""How a remote worker gets its jobs.

A thread asks the gateway to claim as many jobs as the pool has room for, in a long poll. It wraps
each job in a kombu message, and passes that to Celery's consumer as if it had come from a broker.
"""

import atexit
import json
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from celery import bootsteps
from celery.worker import WorkController
from celery.worker.consumer import Consumer
from kombu import Message
from kombu.transport import memory

from taskqueues.background import Loop
from taskqueues.celery_hooks.patches import before_5_7
from taskqueues.celery_hooks.results.backend import ResultBackend
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.identity import Bot
from taskqueues.model.attempts import Claim, Delivery, Outcome
from taskqueues.model.dimensions import Dimensions
from taskqueues.model.messages.payload import Decoded, from_json
from taskqueues.model.records import HIDES_RESULT
from taskqueues.model.remote import NEEDS_RESULT, read_attempt_name
from taskqueues.model.resources import Inventory, as_numbers
from taskqueues.servers.client import Client
from taskqueues.version import VERSION
from taskqueues.worker.bot.boot import declared_in
from taskqueues.worker.bot.options import Declared, merge
from taskqueues.worker.bot.resources import FreeResources
from taskqueues.worker.bot.units import UnitLocks
from taskqueues.worker.main.boot import JobsStep, refusing_to_start
from taskqueues.worker.main.intake import free_places
from taskqueues.worker.main.process import MainProcess, main_process_of
from taskqueues.worker.main.request import JobMessage
from taskqueues.worker.places import places_of

logger = logging.getLogger(__name__)

# The long poll's duration in seconds. It is below the idle timeouts of proxies and NAT.
_WAIT = 20
# How long the worker waits for the gateway when it starts, in seconds.
_LONGEST_REGISTRATION = 5
_MOST_AT_A_TIME = 64
_TICK, _LONGEST_PAUSE = 0.1, 1


class NoBroker(memory.Transport):  # type: ignore[misc]
    """An in-memory transport that claims to be asynchronous, so that Celery runs its event loop."""

    implements = memory.Transport.implements.extend(asynchronous=True)


class RemoteIntake:
    def __init__(
        self,
        main: MainProcess,
        client: Client,
        declared: Declared,
        providers: Sequence[Callable[[], Dimensions | None]],
    ) -> None:
        self._main = main
        self._client = client
        self._declared = declared
        self._providers = providers
        self._bot = str(declared.dimensions["id"][0])
        self._provided: list[Dimensions] = []
        self._is_leaving = False
        self._tried_to_register = threading.Event()
        self._loop = Loop("claiming jobs", self._claim_some, longest_pause=_LONGEST_PAUSE)
        main.on_free_place = self._loop.wake
        main.health.report = self._report_trouble

    def start(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._loop.start()
        # Wait, so that "ready" in the log means registered.
        self._tried_to_register.wait(_LONGEST_REGISTRATION)

    def note_message(self, message: Message) -> None:
        """Do nothing. The gateway decides in which order a remote bot's queues are served."""

    def stop_claiming(self) -> None:
        self._is_leaving = True

    def leave(self) -> None:
        with suppress(TaskQueuesError):  # if this fails, the bot times out instead
            self._client.call("leave", {"bot": self._bot})

    def _report_trouble(self, trouble: str | None) -> None:
        self._client.call("trouble", {"bot": self._bot, "trouble": trouble})

    def _claim_some(self) -> float:
        if self._is_leaving or self._main.heartbeat.is_shutting_down:
            self._loop.ask_to_stop()
            return 0
        if not self._tried_to_register.is_set():
            try:
                self._client.call("claims", self._claim_for(0))
            finally:  # if this has failed, the first claim for jobs registers the bot
                self._tried_to_register.set()
        if (room := self._room()) <= 0:
            return _TICK
        found = self._client.call("claims", self._claim_for(room), patience=2 * _WAIT)
        arriving = [self._delivery_of(attempt) for attempt in found["attempts"]]
        with self._main.heartbeat.keeping(arriving):
            for attempt, delivery in zip(found["attempts"], arriving, strict=True):
                self._deliver(attempt, delivery)
        return 0

    def _room(self) -> int:
        """Return how many more jobs the worker can take now."""
        consumer = self._consumer
        if not (consumer.task_consumer and consumer.task_consumer.on_message):  # still starting
            return 0
        # A job that waits for Celery's `rate_limit` has been claimed, and so takes up a place too.
        delayed = sum(len(each.contents) for each in consumer.task_buckets.copy().values() if each)
        return free_places(consumer) - delayed

    def _claim_for(self, room: int) -> Decoded:
        """Return the body of a request for up to `room` jobs."""
        try:
            provided = [ask() or {} for ask in self._providers]
            Bot.of(merge([self._declared.dimensions, *provided]))
            self._provided = provided
        except Exception as error:  # noqa: BLE001 - users' code
            logger.error("bot_dimensions failed, so the last ones stand: %r", error)
        has = self._declared
        totals, units = has.inventory.totals, has.inventory.units
        dimensions = merge([has.dimensions, *self._provided])
        # Dimensions that can change must be reported as often as a local bot would poll.
        poll_seconds = self._main.servers.settings.bot_poll_seconds
        wait = min(_WAIT, poll_seconds) if self._providers else _WAIT
        return {
            "bot": self._bot,
            "dimensions": {key: values for key, values in dimensions.items() if key != "id"},
            "resources": as_numbers({k: v for k, v in totals.items() if k not in units}),
            "devices": self._units_to_offer(),
            "only_for": has.only_for,
            "tasks": sorted(self._consumer.app.tasks),
            "max_lost_deliveries": {
                name: most
                for name, task in self._consumer.app.tasks.items()
                if (most := getattr(task, "max_lost_deliveries", None))
            },
            "version": VERSION,
            "places": places_of(self._consumer),
            "count": min(room, _MOST_AT_A_TIME),
            "wait": wait,
        } | ({"shares_process": True} if self._main.shares_loop else {})

    def _units_to_offer(self) -> dict[str, list[str]]:
        """Return the units in the order in which the gateway should hand them out.

        It knows only of this bot's own jobs. So those units come last that another worker on the
        host is using, and those with a program that cannot be killed are left out.
        """
        resources, stuck = self._main.resources, self._main.health.stuck_units
        own = {unit for holding in self._main.holdings() for unit in holding.locks}
        assert resources.locks
        others = {x for x in resources.units if x not in own and resources.locks.is_held(x)}
        offered: dict[str, list[str]] = {}
        for unit in sorted(resources.units, key=others.__contains__):
            if unit not in stuck:
                offered.setdefault(unit.device, []).append(unit.unit)
        return offered

    def _deliver(self, attempt: Decoded, delivery: Delivery) -> None:
        """Pass a claimed job to Celery, or give it back if the worker is shutting down.

        This blocks until the event loop has taken the job, so that the next `_room` counts it.
        """
        has_run, handled = threading.Event(), threading.Event()

        def hand_to_celery() -> None:
            try:
                if not (self._is_leaving or self._main.supervisor.is_stopping_all):
                    self._consumer.task_consumer.on_message(self._message_of(attempt, delivery))
                    handled.set()
            finally:
                has_run.set()

        if self._consumer.hub and not self._is_leaving:
            self._consumer.call_soon(hand_to_celery)
        else:  # with gevent there is no event loop, and this thread is a greenlet
            hand_to_celery()
        while not (has_run.wait(_TICK) or self._is_leaving):
            continue
        if not handled.is_set():
            endings = delivery.all_ending(Outcome.REQUEUED, "its worker was shutting down")
            self._main.record(delivery, endings)
        self._main.heartbeat.beat_soon()  # the first renewal confirms the claim

    def _delivery_of(self, attempt: Decoded) -> Delivery:
        job_id, token = read_attempt_name(attempt["attempt"]) or ("", "")
        body = json.dumps([attempt["args"], attempt["kwargs"], {}])
        is_hidden = attempt["hides_result"]
        claim = Claim(
            job_id,
            attempt["task"],
            token,
            attempt["number"],
            queue="",
            priority=0,
            slice=None,
            plan=None,
            expires_at=None,
            has_dependants=False,
            redelivered=attempt["redelivered"],
            bytes=len(body),
            tags=attempt["tags"],
            weight=None,
            envelope='{"headers":{' + (HIDES_RESULT if is_hidden else "") + '},"properties":{}}',
            body=body,
        )
        hostname, devices = self._consumer.hostname, attempt["devices"]
        losses = attempt["losses"]
        return Delivery([job_id], token, hostname, devices=devices, granted=claim, losses=losses)

    def _message_of(self, attempt: Decoded, delivery: Delivery) -> Message:
        assert delivery.granted
        headers = from_json(json.dumps(attempt["headers"])) | {
            NEEDS_RESULT: attempt["has_next_step"]
        }
        return JobMessage(
            delivery, delivery.granted.body, headers, {"correlation_id": attempt["id"]}
        )


class RemoteStep(bootsteps.Step):  # type: ignore[misc]
    """The boot step that checks a remote worker's options, and creates its `RemoteIntake`."""

    requires = (JobsStep,)

    def __init__(self, worker: WorkController, **options: Any) -> None:
        app, main = worker.app, main_process_of(worker)
        if not main.is_remote:
            return
        with refusing_to_start():
            if options.get("queues"):
                raise TaskQueuesError("a remote worker takes only its pools' jobs; leave out -Q")
            if not isinstance(app.backend, ResultBackend):
                raise TaskQueuesError(
                    "a remote worker's results go to the gateway; unset result_backend"
                )
            declared = declared_in(options) or Declared({}, Inventory(), [])
            declared = declared.of_worker(worker.hostname, is_complete=not app._dimension_providers)
        main.resources = FreeResources(declared.inventory, UnitLocks(), main.holdings)
        client = Client(main.servers.settings)
        worker.taskqueues_intake = RemoteIntake(main, client, declared, app._dimension_providers)


class ClaimStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """The boot step that starts and stops claiming, together with Celery's consumer."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def include_if(self, consumer: Consumer) -> bool:
        return main_process_of(consumer.controller).is_remote

    def start(self, consumer: Consumer) -> None:
        consumer.intake = intake = consumer.controller.taskqueues_intake
        # Exit handlers run in reverse order. Register this one before `MainProcess.start` registers
        # its own, so that the bot leaves only after its last outcomes and logs have been sent.
        atexit.register(intake.leave)
        main_process_of(consumer.controller).start()
        before_5_7.wake_for_other_threads(consumer.hub, has_broker=False)
        intake.start(consumer)

    def stop(self, consumer: Consumer) -> None:
        consumer.controller.taskqueues_intake.stop_claiming()

    close = stop
