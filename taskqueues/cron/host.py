"""Runs the cron state machine (`machine.py`) against PostgreSQL.

Each event is handled in one transaction: lock the cron job's row, step the machine, enqueue the
resulting timer and runs, and save the new state. Every step starts by reading the state of the cron
job's unfinished runs. So it does no harm if the message that a run has ended is lost or arrives
twice.
"""

import logging
import secrets
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TypeVar

from sqlalchemy import text

from taskqueues.cron.definition import Definition, StoredCron
from taskqueues.cron.machine import Machine, StartInvocation, State, Step, TickLater
from taskqueues.cron.schedule import Absolute, Relative, parse_schedule
from taskqueues.cron.slots import NOT_ENQUEUED, Origin, Slot, Slots, latest_slots
from taskqueues.db import clock
from taskqueues.db.sql import Transaction
from taskqueues.errors import NotFound, TaskQueuesError
from taskqueues.model.records import JobState
from taskqueues.model.text import first_line, show
from taskqueues.producer.collect import Collector, collecting
from taskqueues.producer.options import NO_SENDERS_TAGS
from taskqueues.producer.send import ON_END, Producer
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.add import add_jobs
from taskqueues.store.lifecycle.cancel import expire_unstarted
from taskqueues.store.lifecycle.writes import write
from taskqueues.store.queries import ends
from taskqueues.store.system import SystemTask, on_end

T = TypeVar("T")

logger = logging.getLogger(__name__)

TICK = SystemTask("taskqueues-cron-tick")
RUN_ENDED = SystemTask("taskqueues-cron-run-ended")

CATCH_UP_LIMIT = 100
# With catch_up="none", a slot is skipped as missed if its tick is more than this late.
_GRACE = timedelta(seconds=30)
_MAX_BACKOFF = 300

_LOCK = text("SELECT * FROM taskqueues.crons WHERE name = :name FOR UPDATE")
_FREE_OR_GONE = text("""
    SELECT 1 WHERE EXISTS (SELECT FROM taskqueues.crons WHERE name = :name FOR UPDATE SKIP LOCKED)
        OR NOT EXISTS (SELECT FROM taskqueues.crons WHERE name = :name)
""")
_SAVE = text("""
    UPDATE taskqueues.crons
    SET schedule = :schedule, timezone = :timezone, signature = :signature, catch_up = :catch_up,
        overlap = :overlap, jitter = :jitter, enabled = :enabled, generation = :generation,
        last_rewind = :last_rewind, tick_at = :tick_at, tick_nonce = :tick_nonce,
        failures = :failures
    WHERE name = :name
""")


class NoSuchCron(NotFound):
    def __init__(self, name: str) -> None:
        super().__init__(f"there is no cron job {show(name)}; see `taskqueues cron list`")


class Host:
    """One cron job, for the length of a transaction that has locked its row.

    `step_on` creates a `Host`, calls one event method such as `tick` or `pause`, and then calls
    `finish`.
    """

    def __init__(
        self, transaction: Transaction, producer: Producer, settings: Settings, row: StoredCron
    ) -> None:
        self._transaction = transaction
        self._producer = producer
        self._settings = settings
        self._name = row.name
        self._failures = row.failures
        tick = TickLater(row.tick_at, row.tick_nonce or 0) if row.tick_at else None
        self._state = State(row.enabled, row.generation, row.last_rewind, tick)
        self._slots = Slots(transaction, row.name)
        # Read the time only now, because we may have waited a while for the row lock.
        self.now = clock.now(transaction)
        self._define(row.definition)
        self._last_end = self.now
        self._close_ended_runs()

    def redefine(self, definition: Definition) -> None:
        old, tick = self._definition, self._state.live_tick
        if definition == old:
            return
        # If a slot is already due, fire it first, so that the change does not lose it.
        if tick and tick.when <= self._machine().now:
            self.tick(tick.nonce)
        self._define(definition)
        if definition.signature != old.signature:
            self._restart_unstarted_runs()
        if self._state.enabled and definition.schedule != old.schedule:
            self.pause()
            self.resume()
        elif definition.timezone != old.timezone:
            self._apply(self._machine().on_schedule_change(self._state))

    def pause(self) -> None:
        if self._state.enabled:
            self._apply(self._machine().disable(self._state))

    def resume(self) -> None:
        machine = self._machine()
        # Use the real time, not the jittered clock, which could schedule a slot from the past.
        if isinstance(self.schedule, Absolute):
            machine = replace(machine, now=self.now)
        state, actions = machine.enable(self._state)
        if actions and isinstance(self.schedule, Relative) and self._slots.started():
            # A run is unfinished. The interval starts when that run ends, so set no timer yet.
            state, actions = replace(state, last_tick=None), []
        self._apply((state, actions))

    def tick(self, nonce: int) -> None:
        self._apply(self._machine().on_timer_tick(self._state, nonce))

    def request_runs(self, slots: list[datetime], origin: Origin) -> list[str]:
        """Record that these slots should run, and return the ids that their jobs will have.

        With overlap="allow", scheduled and triggered runs are enqueued at once. Otherwise `finish`
        enqueues them one at a time.
        """
        rows = self._slots.add_waiting(slots, origin)
        if self._definition.overlap == "allow" and origin in (Origin.SCHEDULE, Origin.TRIGGER):
            for row in rows:
                self._start(row)
        return [row.job_id for row in rows]

    def forgotten(self, slots: list[datetime]) -> list[datetime]:
        """Return the slots that may have run, but are so old that their records would be gone."""
        kept = self._settings.keep_unsuccessful_seconds
        return self._slots.without_record(
            [slot for slot in slots if (self.now - slot).total_seconds() > kept]
        )

    def record_end(self, slot: datetime, job_id: str) -> None:
        """Record how a run ended.

        This also updates a slot that was already closed, because an operator may have retried its
        job since.
        """
        self._close_ended_runs()
        for end in ends.ends_of(self._transaction, [job_id]):
            self._slots.close(slot, end)

    def rearm(self) -> None:
        """Set the timer again if its job ended without firing, as when an operator cancels it."""
        tick = self._state.live_tick
        if tick and ends.ends_of(self._transaction, [_tick_id(tick)]):
            logger.warning("Cron job %r had lost its tick", self._name)
            self._set_timer(tick)

    def finish(self) -> None:
        """Start the next waiting slot if no run is unfinished, set a timer if needed, and save."""
        origins = list(Origin) if self._state.enabled else [Origin.TRIGGER]
        while not (busy := self._slots.started()) and (owed := self._slots.waiting(origins, 1)):
            self._start(owed[0])
        if not busy:
            ended = replace(self._machine(), now=self._last_end - self._delay)
            self._apply(ended.rewind_if_necessary(self._state))
        tick_at, tick_nonce = self._state.last_tick or (None, None)
        values = {"name": self._name, "tick_at": tick_at, "tick_nonce": tick_nonce}
        state = {k: v for k, v in vars(self._state).items() if k != "last_tick"}
        self._transaction.execute(
            _SAVE, **vars(self._definition), **state, **values, failures=self._failures
        )

    def _restart_unstarted_runs(self) -> None:
        """After the task call has changed, replace the runs that no worker has started yet.

        Suppose a typo in the dimensions meant that no bot matched the last run. That run would wait
        for ever, and block the corrected cron job.
        """
        started = self._slots.started()
        ids = [row.job_id for row in started]
        expired = expire_unstarted(self._transaction, self._settings, ids, "the job was changed")
        self._close_ended_runs()
        for row in started:
            if row.job_id in expired:
                self.request_runs([row.slot], Origin(row.origin))

    def _define(self, definition: Definition) -> None:
        self._definition = definition
        self._delay = definition.delay(self._name)
        self.schedule = parse_schedule(definition.schedule, definition.timezone)

    def _machine(self) -> Machine:
        # We implement jitter by giving the machine a clock that runs behind by the delay. Slots
        # then keep their round times, such as 03:00, and only the timer fires later.
        return Machine(self.now - self._delay, self.schedule, lambda: secrets.randbits(63))

    def _apply(self, step: Step) -> None:
        """Adopt the machine's new state, and carry out its actions."""
        fired = self._state.last_tick
        self._state, actions = step
        for action in actions:
            if isinstance(action, StartInvocation):
                assert fired
                self._fire(fired.when)
            else:
                self._set_timer(action)

    def _set_timer(self, tick: TickLater) -> None:
        due = tick.when + self._delay
        # A "continuously" job that keeps failing would spin, so back off exponentially.
        if self._failures and self.schedule == Relative(timedelta(0)):
            due += timedelta(seconds=min(2 ** min(self._failures - 1, 20), _MAX_BACKOFF))
        timer = TICK.job(self._name, str(tick.nonce), job_id=_tick_id(tick), eta=due)
        add_jobs(self._transaction, [timer])

    def _fire(self, first: datetime) -> None:
        """Handle the tick for the slot `first`, applying `catch_up` if later slots are due too."""
        if not isinstance(self.schedule, Absolute):
            self._run_or_skip(first, "skip" if self._definition.overlap == "skip" else "queue")
            return
        now, catch_up = max(self._machine().now, first), self._definition.catch_up
        due = latest_slots(self.schedule, first, now, CATCH_UP_LIMIT) or [first]
        if due[0] != first:
            self._slots.skip([first], f"missed, as was every slot before {due[0].isoformat()}")
        behind = self._slots.waiting([Origin.CATCH_UP])
        if catch_up == "all" and (len(due) > 1 or behind):
            self.request_runs(due, Origin.CATCH_UP)
            owed = [*(row.slot for row in behind), *due]
            self._slots.skip(
                owed[:-CATCH_UP_LIMIT], f"over {CATCH_UP_LIMIT} slots behind", even_if_waiting=True
            )
        elif catch_up == "none" and (len(due) > 1 or now - first > _GRACE):
            self._slots.skip(due, "missed")
        else:
            self._slots.skip(due[:-1], "missed")
            self._run_or_skip(due[-1], self._definition.overlap)

    def _run_or_skip(self, slot: datetime, overlap: str) -> None:
        """Apply the overlap policy to a due slot: request a run, or record it as skipped."""
        if overlap == "skip":
            idle = [row.job_id for row in self._slots.started() if row.origin == Origin.SCHEDULE]
            expire_unstarted(self._transaction, self._settings, idle, "the next slot came")
            self._close_ended_runs()
        origins = {row.origin for row in self._slots.started()}
        if overlap == "skip" and origins and origins <= {Origin.BACKFILL, Origin.CATCH_UP}:
            # Only backfill or catch-up runs are in the way. They must not get a new slot skipped.
            overlap = "queue"
        if overlap == "skip" and origins:
            self._slots.skip([slot], "the last run had not ended")
        elif overlap == "queue" and self._slots.waiting([Origin.SCHEDULE], 1):
            self._slots.skip([slot], "another slot was already queued")
        else:
            self.request_runs([slot], Origin.SCHEDULE)

    def _start(self, owed: Slot) -> None:
        collector = Collector(self._producer.db.url, transactional=True)
        try:
            call = self._definition.call
            headers = {**(call["options"].get("headers") or {}), "cron_slot": owed.slot}
            options = {**call["options"], "headers": headers, "task_id": owed.job_id}
            options[ON_END] = on_end(RUN_ENDED, [self._name, owed.slot.isoformat(), owed.job_id])
            options[NO_SENDERS_TAGS] = True
            with collecting(collector):
                self._producer.app.send_task(call["task"], call["args"], call["kwargs"], **options)
        except (TaskQueuesError, ValueError, TypeError, LookupError) as error:
            self._slots.skip(
                [owed.slot], f"{NOT_ENQUEUED}: {first_line(error)}", even_if_waiting=True
            )
            self._failures += 1
        else:
            write(self._transaction, collector.writes)
            self._slots.mark_started(owed.slot)

    def _close_ended_runs(self) -> None:
        started = {row.job_id: row.slot for row in self._slots.started()}
        for end in ends.ends_of(self._transaction, list(started)):
            self._slots.close(started[end.id], end)
            self._failures = 0 if end.state == JobState.SUCCEEDED else self._failures + 1
            self._last_end = end.ended_at


def step_on(
    transaction: Transaction,
    producer: Producer,
    settings: Settings,
    name: str,
    event: Callable[[Host], T],
) -> T:
    """Lock the cron job's row, apply `event` to it and save it, in the caller's transaction."""
    row = transaction.row(StoredCron, _LOCK, name=name)
    if row is None:
        raise NoSuchCron(name)
    host = Host(transaction, producer, settings, row)
    result = event(host)
    host.finish()
    return result


def step(producer: Producer, settings: Settings, name: str, event: Callable[[Host], T]) -> T:
    return producer.db.transact(lambda sql: step_on(sql, producer, settings, name, event))


def step_unless_locked(
    producer: Producer, settings: Settings, name: str, event: Callable[[Host], None]
) -> bool:
    """Like `step`, but do nothing and return False if another transaction has locked the row.

    A user's transaction can hold that lock for a long time. A system worker that waited for it
    could not serve the other cron jobs meanwhile.
    """

    def work(transaction: Transaction) -> bool:
        if is_free := bool(transaction.execute(_FREE_OR_GONE, name=name)):
            step_on(transaction, producer, settings, name, event)
        return is_free

    return producer.db.transact(work)


def _tick_id(tick: TickLater) -> str:
    return f"cron-tick-{tick.nonce}"
