"""The machine's host.

One transaction locks a cron job's row, steps the machine, writes its actions to the outbox and
saves the state. Every step first looks at how the job's runs stand, so none depends on a message
arriving, or arriving only once.
"""

import logging
import secrets
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, text

from taskqueues._text import first_line, show
from taskqueues.cron.definition import Definition
from taskqueues.cron.machine import Machine, StartInvocation, State, Step, TickLater, TickTooEarly
from taskqueues.cron.schedule import Absolute, Relative, parse_schedule
from taskqueues.cron.slots import Origin, Slots, latest_slots
from taskqueues.errors import TaskQueuesError
from taskqueues.parts import Outbox, outbox_of
from taskqueues.producer.collect import Batch, gathering
from taskqueues.producer.send import ON_END
from taskqueues.store import watch
from taskqueues.store.records import JobState
from taskqueues.store.system import SystemTask

T = TypeVar("T")

logger = logging.getLogger(__name__)

CATCH_UP_LIMIT = 100
# Under catch_up="none", a slot that is later than this was missed.
_GRACE = timedelta(seconds=30)
_MAX_BACKOFF = 300

_LOCK = text("SELECT * FROM taskqueues.crons WHERE name = :name FOR UPDATE")
_NOW = text("SELECT taskqueues.now()")
_SAVE = text("""
    UPDATE taskqueues.crons
    SET schedule = :schedule, timezone = :timezone, signature = :signature, catch_up = :catch_up,
        overlap = :overlap, jitter = :jitter, enabled = :enabled, generation = :generation,
        last_rewind = :last_rewind, tick_at = :tick_at, tick_nonce = :tick_nonce,
        failures = :failures
    WHERE name = :name
""")


class NoSuchCron(TaskQueuesError):
    def __init__(self, name: str) -> None:
        super().__init__(f"there is no cron job {show(name)}; see `taskqueues cron list`")


class Host:
    def __init__(self, outbox: Outbox, connection: Connection, row: Row[Any]) -> None:
        self._outbox = outbox
        self._connection = connection
        self._name: str = row.name
        self._failures: int = row.failures
        tick = row.tick_at and TickLater(row.tick_at, row.tick_nonce)
        self._state = State(row.enabled, row.generation, row.last_rewind, tick)
        self._slots = Slots(connection, row.name)
        # Read once the lock is held, which may have taken a while.
        self.now: datetime = connection.execute(_NOW).scalar_one()
        self._define(Definition.of_row(row))
        self._last_end = self.now
        self._close_ended_runs()

    def redefine(self, definition: Definition) -> None:
        old, tick = self._definition, self._state.live_tick
        if definition == old:
            return
        if tick and tick.when <= self._machine().now:  # a slot that is due outlives the change
            self.tick(tick.nonce)
        self._define(definition)
        if definition.signature != old.signature:
            self._start_over_unstarted()
        if self._state.enabled and definition.schedule != old.schedule:
            self.pause()
            self.resume()
        elif definition.timezone != old.timezone:
            self._take(self._machine().on_schedule_change(self._state))

    def pause(self) -> None:
        if self._state.enabled:
            self._take(self._machine().disable(self._state))

    def resume(self) -> None:
        machine = self._machine()
        if isinstance(self.schedule, Absolute):  # jitter must not bring back a slot that has passed
            machine = replace(machine, now=self.now)
        state, actions = machine.enable(self._state)
        if actions and isinstance(self.schedule, Relative) and self._slots.started():
            state, actions = replace(state, last_tick=None), []  # the wait begins when that ends
        self._take((state, actions))

    def tick(self, nonce: int) -> None:
        self._take(self._machine().on_timer_tick(self._state, nonce))

    def owe(self, slots: list[datetime], origin: Origin) -> list[str]:
        """Have these slots run, and return their jobs' ids."""
        rows = self._slots.owe(slots, origin)
        if self._definition.overlap == "allow" and origin in (Origin.SCHEDULE, Origin.TRIGGER):
            for row in rows:
                self._start(row)
        return [row.job_id for row in rows]

    def record_end(self, slot: datetime, job_id: str) -> None:
        """Correct the record of a closed slot, whose job an operator has retried."""
        self._close_ended_runs()
        for end in watch.ends_of(self._connection, [job_id]):
            self._slots.close(slot, end)

    def rearm(self) -> None:
        """Set the timer again if its job is gone, as when an operator cancelled it."""
        tick = self._state.live_tick
        if tick and watch.ends_of(self._connection, [_tick_id(tick)]):
            logger.warning("Cron job %r had lost its tick", self._name)
            self._set_timer(tick)

    def finish(self) -> None:
        origins = list(Origin) if self._state.enabled else [Origin.TRIGGER]
        while not (busy := self._slots.started()) and (owed := self._slots.waiting(origins, 1)):
            self._start(owed[0])
        if not busy:
            ended = replace(self._machine(), now=self._last_end - self._delay)
            self._take(ended.rewind_if_necessary(self._state))
        tick_at, tick_nonce = self._state.last_tick or (None, None)
        values = {"name": self._name, "tick_at": tick_at, "tick_nonce": tick_nonce}
        state = {k: v for k, v in vars(self._state).items() if k != "last_tick"}
        self._connection.execute(
            _SAVE, {**vars(self._definition), **state, **values, "failures": self._failures}
        )

    def _start_over_unstarted(self) -> None:
        """A run that waits for a bot that nobody has would block the corrected job for ever."""
        started = self._slots.started()
        ids = [row.job_id for row in started]
        expired = watch.expire_unstarted(self._outbox, self._connection, ids, "the job was changed")
        self._close_ended_runs()
        for row in started:
            if row.job_id in expired:
                self.owe([row.slot], Origin(row.origin))

    def _define(self, definition: Definition) -> None:
        self._definition = definition
        self._delay = definition.delay(self._name)
        self.schedule = parse_schedule(definition.schedule, definition.timezone)

    def _machine(self) -> Machine:
        # Jitter is a clock that runs behind, so slots keep their round times.
        return Machine(self.now - self._delay, self.schedule, lambda: secrets.randbits(63))

    def _take(self, step: Step) -> None:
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
        if self._failures and self.schedule == Relative(timedelta(0)):
            due += timedelta(seconds=min(2 ** min(self._failures - 1, 20), _MAX_BACKOFF))
        arguments = (self._name, str(tick.nonce))
        TICK.enqueue(self._outbox, self._connection, *arguments, eta=due, task_id=_tick_id(tick))

    def _fire(self, first: datetime) -> None:
        if not isinstance(self.schedule, Absolute):
            self._offer(first, "skip" if self._definition.overlap == "skip" else "queue")
            return
        now, catch_up = max(self._machine().now, first), self._definition.catch_up
        due = latest_slots(self.schedule, first, now, CATCH_UP_LIMIT) or [first]
        if due[0] != first:
            self._slots.skip([first], f"missed, as was every slot before {due[0].isoformat()}")
        behind = self._slots.waiting([Origin.CATCH_UP])
        if catch_up == "all" and (len(due) > 1 or behind):
            self.owe(due, Origin.CATCH_UP)
            owed = [*(row.slot for row in behind), *due]
            self._slots.skip(
                owed[:-CATCH_UP_LIMIT], f"over {CATCH_UP_LIMIT} slots behind", even_if_owed=True
            )
        elif catch_up == "none" and (len(due) > 1 or now - first > _GRACE):
            self._slots.skip(due, "missed")
        else:
            self._slots.skip(due[:-1], "missed")
            self._offer(due[-1], self._definition.overlap)

    def _offer(self, slot: datetime, overlap: str) -> None:
        if overlap == "skip":
            idle = [row.job_id for row in self._slots.started() if row.origin == Origin.SCHEDULE]
            watch.expire_unstarted(self._outbox, self._connection, idle, "the next slot came")
            self._close_ended_runs()
        origins = {row.origin for row in self._slots.started()}
        if overlap == "skip" and origins and origins <= {Origin.BACKFILL, Origin.CATCH_UP}:
            overlap = "queue"  # making up for old slots must not cost new ones
        if overlap == "skip" and origins:
            self._slots.skip([slot], "the last run had not ended")
        elif overlap == "queue" and self._slots.waiting([Origin.SCHEDULE], 1):
            self._slots.skip([slot], "another slot was already queued")
        else:
            self.owe([slot], Origin.SCHEDULE)

    def _start(self, owed: Row[Any]) -> None:
        batch = Batch(self._outbox, transactional=True)
        try:
            call = self._definition.call
            headers = {**(call["options"].get("headers") or {}), "cron_slot": owed.slot}
            options = {**call["options"], "headers": headers, "task_id": owed.job_id}
            options[ON_END] = [RUN_ENDED.name, self._name, owed.slot.isoformat(), owed.job_id]
            with gathering(batch):
                self._outbox.app.send_task(call["task"], call["args"], call["kwargs"], **options)
        except (TaskQueuesError, ValueError, TypeError, LookupError) as error:
            self._slots.skip(
                [owed.slot], f"it could not be enqueued: {first_line(error)}", even_if_owed=True
            )
            self._failures += 1
        else:
            batch.write(self._connection)
            self._slots.mark_started(owed.slot)

    def _close_ended_runs(self) -> None:
        started = {row.job_id: row.slot for row in self._slots.started()}
        for end in watch.ends_of(self._connection, list(started)):
            self._slots.close(started[end.id], end)
            self._failures = 0 if end.state == JobState.SUCCEEDED else self._failures + 1
            self._last_end = end.ended_at


def step_on(outbox: Outbox, connection: Connection, name: str, event: Callable[[Host], T]) -> T:
    row = connection.execute(_LOCK, {"name": name}).first()
    if row is None:
        raise NoSuchCron(name)
    host = Host(outbox, connection, row)
    result = event(host)
    host.finish()
    return result


def step(outbox: Outbox, name: str, event: Callable[[Host], T]) -> T:
    return outbox.db.transact(lambda connection: step_on(outbox, connection, name, event))


def _tick_id(tick: TickLater) -> str:
    return f"cron-tick-{tick.nonce}"


def _step_if_there(task: Any, name: str, event: Callable[[Host], None]) -> None:
    try:
        step(outbox_of(task.app), name, event)
    except NoSuchCron:
        logger.info("Cron job %r has been removed", name)
    except TickTooEarly as error:
        raise task.retry(exc=error, countdown=0.1) from error


def _tick(task: Any, name: str, nonce: str) -> None:
    _step_if_there(task, name, lambda host: host.tick(int(nonce)))


def _run_ended(task: Any, name: str, slot: str, job_id: str) -> None:
    _step_if_there(task, name, lambda host: host.record_end(datetime.fromisoformat(slot), job_id))


TICK = SystemTask("taskqueues-cron-tick", _tick)
RUN_ENDED = SystemTask("taskqueues-cron-run-ended", _run_ended)
