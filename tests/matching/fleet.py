"""A simulated fleet, on which the real probation code runs in simulated time.

Only the jobs and the queue are simulated. Each bot has a real `FailureTracker`, and its streaks,
the evidence and the rules are the library's own, in PostgreSQL, under a clock that this moves.
"""

import heapq
import itertools
import json
import math
import uuid
from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace

from sqlalchemy import text

from taskqueues.matching import queues
from taskqueues.matching.identity import Bot, Needs
from taskqueues.matching.probation import streaks
from taskqueues.matching.probation.standing import out_of_service_parts
from taskqueues.model.attempts import Delivery, Ending, Outcome, succeeded_or_failed
from taskqueues.model.records import Lane
from taskqueues.model.resources import ONE
from taskqueues.model.service import WHOLE_BOT, units_in
from taskqueues.worker.bot.failures import FailureTracker

# How long a failure, a poll or the run before a wait takes, and the default `bot_poll_seconds`.
MOMENT, POLL_SECONDS = 0.02, 5

_CLOCK = """
    CREATE UNLOGGED TABLE clock AS SELECT now() AS origin, CAST(0 AS float8) AS seconds;
    CREATE FUNCTION moment(float8) RETURNS timestamptz LANGUAGE plpgsql STABLE
    AS $$ BEGIN RETURN (SELECT origin + $1 * interval '1 second' FROM public.clock); END $$;
    CREATE OR REPLACE FUNCTION taskqueues.now() RETURNS timestamptz LANGUAGE plpgsql STABLE
    AS $$ BEGIN RETURN (SELECT public.moment(seconds) FROM public.clock); END $$;
    CREATE FUNCTION record(at float8, the_queue text, attempts json) RETURNS void
    LANGUAGE plpgsql SET synchronous_commit = off AS $$
    DECLARE run record;
    BEGIN
        UPDATE clock SET seconds = at;
        FOR run IN SELECT * FROM json_to_recordset(attempts) AS given (
            id text, number int, token uuid, worker text, devices jsonb, began float8,
            ended float8, outcome text)
        LOOP
            INSERT INTO taskqueues.payloads (id, task, envelope, body, priority)
            VALUES (run.id, 'task', '', '', 0) ON CONFLICT DO NOTHING;
            DELETE FROM taskqueues.live_jobs WHERE id = run.id;
            IF run.outcome IS NULL THEN
                INSERT INTO taskqueues.live_jobs (id, task, queue, priority, routed, bytes, due_at,
                    queued_at, token, lease_expires_at, worker, devices, started_at)
                VALUES (run.id, 'task', the_queue, 0, true, 0, moment(0), moment(0), run.token,
                    'infinity', run.worker, run.devices, moment(run.began));
            ELSIF run.outcome IN ('succeeded', 'failed') THEN
                INSERT INTO taskqueues.ended_jobs (id, task, state, queue, due_at, attempts, lost,
                    outcome, worker, started_at, ended_at, attempt_token, devices)
                VALUES (run.id, 'task', run.outcome, the_queue, moment(0), run.number, 0,
                    run.outcome, run.worker, moment(run.began), moment(run.ended), run.token,
                    run.devices);
            ELSE
                INSERT INTO taskqueues.attempts
                    (job_id, number, worker, started_at, ended_at, outcome, token, devices)
                VALUES (run.id, run.number, run.worker, moment(run.began), moment(run.ended),
                    run.outcome, run.token, run.devices);
            END IF;
        END LOOP;
    END $$
"""
_RECORD = text("SELECT record(:now, :queue, CAST(:attempts AS json))")


@dataclass
class Job:
    seconds: float = 1
    # A bad input fails at once on every bot.
    is_bad: bool = False
    retries: int = 0
    # How its first attempts end. RETRIED stands for a poll. It returns after `away` seconds.
    waits: tuple[Outcome, ...] = ()
    away: float = 1
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    attempts: int = 0
    avoids: "Slot | None" = None


@dataclass(eq=False)
class Slot:
    """One process of a bot."""

    bot: str
    phone: str | None = None
    # From this time on, it fails every job at once.
    breaks_at: float = math.inf
    is_busy: bool = False
    is_on_trial: bool = False

    @property
    def devices(self):
        return {"phone": [self.phone]} if self.phone else None

    @property
    def parts(self):
        return [WHOLE_BOT, *units_in(self.devices)]


class Fleet:
    def __init__(self, world, slots):
        self.world, self.slots, self.now = world, [replace(slot) for slot in slots], 0
        self.failed = 0
        # The seconds for which free processes were kept from jobs that waited, added up.
        self.held_back = 0
        self._jobs, self._retries = deque(), []
        self._events, self._order, self._unrecorded = [], itertools.count(), []
        self._unfinished, self._have_streaks, self._next_ask = 0, set(), {}
        self._settings = world.parts.settings
        servers = SimpleNamespace(settings=self._settings, out_of_service_parts=self._ask)
        self._trackers = {
            slot.bot: FailureTracker(servers, slot.bot, lambda: None) for slot in slots
        }
        self._queue = self._register()

    @property
    def capacity(self):
        return 1 - self.held_back / (self.now * len(self.slots))

    def run(self, jobs, seconds=math.inf):
        """Work through a backlog of these jobs, until it is done or the time is up."""
        self._jobs.extend(jobs)
        self._unfinished = len(self._jobs)
        self._after(POLL_SECONDS, self._poll)
        while self._unfinished and self.now < seconds:
            for slot in self.slots:
                if not slot.is_busy and (job := self._take(slot)):
                    self._start(slot, job)
            moment, _, event = heapq.heappop(self._events)
            if self._jobs:
                self.held_back += (moment - self.now) * sum(not x.is_busy for x in self.slots)
            self.now = moment
            event()
        return self

    def _register(self):
        world = self.world
        resources = {"phone": ONE} if self.slots[0].phone else None
        for bot in self._trackers:
            phones = [slot.phone for slot in self.slots if slot.bot == bot and slot.phone]
            totals = {"phone": len(phones) * ONE} if phones else {}
            world.app.matcher._poll_as(Bot.of({"id": bot, "os": "mac"}, totals))
            devices = json.dumps({"phone": phones} if phones else {})
            world.sql("UPDATE taskqueues.bots SET devices = :x WHERE id = :id", x=devices, id=bot)
        needs = Needs.of({"os": "mac"}).refined(resources=resources)
        queues.register(world.db, self._settings, world.parts.hints, needs, 3600)
        world.drain_scans()
        world.sql(_CLOCK)
        return world.value("SELECT name FROM taskqueues.queues")

    def _after(self, seconds, event):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), event))

    def _take(self, slot):
        out = self._trackers[slot.bot].out_of_service()
        restricted = [part for part in slot.parts if part in out]
        on_trial = {
            part for x in self.slots if x.bot == slot.bot and x.is_on_trial for part in x.parts
        }
        if any(not out[part].trial_is_due or part in on_trial for part in restricted):
            return None
        for job in [] if restricted else self._retries:
            if (job.avoids.bot, job.avoids.phone) != (slot.bot, slot.phone):
                self._retries.remove(job)
                return job
        slot.is_on_trial = bool(restricted and self._jobs)
        return self._jobs.popleft() if self._jobs else None

    def _start(self, slot, job):
        slot.is_busy = True
        job.attempts += 1
        seconds, ending = MOMENT, Ending(job.id, Outcome.SUCCEEDED)
        if job.is_bad or self.now >= slot.breaks_at:
            ending = Ending(job.id, Outcome.RETRIED if job.retries else Outcome.FAILED, "OSError")
        elif job.waits:
            ending = Ending(job.id, job.waits[0], is_polling=job.waits[0] == Outcome.RETRIED)
        else:
            seconds = job.seconds
        # No two attempts start at the same instant.
        self.now += 1e-5
        attempt = {"id": job.id, "number": job.attempts, "token": str(uuid.uuid4())}
        attempt |= {"worker": slot.bot, "devices": slot.devices, "began": self.now}
        self._unrecorded.append(attempt)
        self._after(seconds, partial(self._end, slot, job, attempt, ending))

    def _end(self, slot, job, attempt, ending):
        slot.is_busy = slot.is_on_trial = False
        self._unrecorded.append(attempt | {"ended": self.now, "outcome": ending.outcome})
        delivery = Delivery([job.id], attempt["token"], slot.bot, lane=Lane(self._queue, 0))
        delivery = delivery._replace(is_matched=True, devices=slot.devices, bot=slot.bot)
        if ending.is_failure:
            self._record()
            self._have_streaks.add(slot.bot)
        if slot.bot in self._have_streaks:
            streaks.note(self.world.db, self._settings, delivery, [ending])
        tracker = self._trackers[slot.bot]
        tracker.note(delivery, succeeded_or_failed([ending]))
        if tracker._questions:
            self._wake(slot.bot)

        if ending.outcome in (Outcome.SUCCEEDED, Outcome.FAILED):
            self._unfinished -= 1
            self.failed += ending.outcome == Outcome.FAILED and not job.is_bad
        elif ending.is_failure:
            job.retries, job.avoids = job.retries - 1, slot
            self._retries.append(job)
        else:
            job.waits = job.waits[1:]
            self._after(job.away, partial(self._jobs.append, job))

    def _poll(self):
        for bot in sorted(self._have_streaks):
            tracker = self._trackers[bot]
            if not tracker.out_of_service():
                tracker._ask()
                self._wake(bot)
        rows = self._have_streaks and self.world.sql("SELECT * FROM taskqueues.streaks")
        self._have_streaks = {row.bot_id for row in rows if row.failures}
        self._after(POLL_SECONDS, self._poll)

    def _wake(self, bot, due=None):
        """Do what the tracker's thread does."""
        if due is None or due == self._next_ask[bot]:
            tracker = self._trackers[bot]
            seconds = tracker._ask_if_due()
            # To save time, a bot on probation asks only as often as it polls.
            seconds = POLL_SECONDS if seconds >= 1 else seconds
            self._next_ask[bot] = self.now + seconds
            if tracker.out_of_service():
                self._after(seconds, partial(self._wake, bot, self._next_ask[bot]))

    def _ask(self, bot):
        self._record()
        return out_of_service_parts(self.world.db, self._settings, bot)

    def _record(self):
        latest = {attempt["token"]: attempt for attempt in self._unrecorded}
        attempts, self._unrecorded = json.dumps(list(latest.values())), []
        self.world.db.execute(_RECORD, now=self.now, queue=self._queue, attempts=attempts)
