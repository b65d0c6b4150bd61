"""Limits and pauses against a simple model, through the relay's picker and the workers' claim."""

import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from taskqueues import Limit
from taskqueues.local.drain import backlog_of
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.relay.fairness.picker import JobPicker
from taskqueues.store.dispatch import lanes
from taskqueues.store.dispatch.lanes import Room
from taskqueues.store.flow_control import refile
from taskqueues.store.lifecycle.claim import claim
from taskqueues.store.lifecycle.conclude import conclude
from tests.support import declare, delivery_of

EACH, ALL = Limit("each", concurrency=2, per="tenant"), Limit("all", concurrency=3)
PACE = Limit("pace", rate="1/m", burst=2)
TASKS = {"a": [EACH], "b": [EACH, ALL], "c": [ALL, PACE], "free": []}


class Model:
    def __init__(self, world, seed):
        self.world, self.app, self.random = world, world.app, random.Random(seed)
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.jobs, self.running, self.messages, self.paused = {}, {}, [], set()
        self.allowed = {"each": 2, "all": 3}
        self.tokens, self.starts = PACE._most_tokens, 0
        self.wait(0)
        for name, limits in TASKS.items():
            declare(self.app, name, *limits)
        self.app.limits._declare()

    def buckets(self, job_id):
        task, tenant = self.jobs[job_id]
        return [(limit.name, limit.per and tenant) for limit in TASKS[task]]

    def may_start(self, job_id):
        held = Counter(bucket for each in self.running for bucket in self.buckets(each))
        return self.jobs[job_id][1] not in self.paused and all(
            self.tokens >= 1 if name == "pace" else held[name, key] < self.allowed[name]
            for name, key in self.buckets(job_id)
        )

    def send(self):
        task, tenant = self.random.choice(list(TASKS)), self.random.choice(["x", "y", None])
        self.jobs[self.app.send_task(task, tags={"tenant": tenant}).id] = task, tenant

    def publish(self):
        """A new picker each time stands for any number of relays."""
        picker, db = JobPicker(backlog_of(self.app), scan_fraction=math.inf), self.world.db
        list(refile.sweep(db))
        found = picker.look(lanes.pending_lanes(db, ["celery"]), None)
        rooms = [Room(lane.queue, lane.priority, 1000) for lane in found]
        more = bool(rooms)
        while more:
            taken, more = picker.take(rooms)
            self.messages += taken

    def deliver(self):
        if not self.messages:
            return
        job = self.messages.pop(self.random.randrange(len(self.messages)))
        is_live = self.world.count("live_jobs", "generation = :g", g=job.generation)
        expected = bool(is_live) and job.id not in self.running and self.may_start(job.id)
        claims, _ = claim(self.world.db, delivery_of(job.id, job.generation, job.task), 9e6)
        assert bool(claims) == expected
        if claims:
            self.running[job.id] = claims[0].token
            self.tokens -= ("pace", None) in self.buckets(job.id)
            self.starts += 1

    def finish(self, outcome=None):
        if not self.running:
            return
        job_id = self.random.choice(list(self.running))
        token = self.running.pop(job_id)
        ways = [Outcome.SUCCEEDED, Outcome.FAILED, Outcome.INTERRUPTED, Outcome.CANCELLED]
        outcome = outcome or self.random.choice(ways)
        if outcome == Outcome.CANCELLED:
            self.app.jobs.cancel(job_id)
        else:
            settings, endings = self.world.parts.settings, [Ending(job_id, outcome)]
            self.world.db.transact(lambda sql: conclude(sql, settings, endings, token))
        if outcome != Outcome.INTERRUPTED:
            del self.jobs[job_id]

    def wait(self, seconds=None):
        seconds = self.random.choice([7, 45, 200]) if seconds is None else seconds
        self.now += timedelta(seconds=seconds)
        self.tokens = min(self.tokens + seconds / 60, PACE._most_tokens)
        self.world.stop_clock_at(self.now)

    def override(self):
        name = self.random.choice(list(self.allowed))
        self.allowed[name] = self.random.randint(1, 4)
        self.app.limits.set(name, concurrency=self.allowed[name])

    def toggle_pause(self):
        (self.app.jobs.resume if self.paused else self.app.jobs.pause)(tags={"tenant": "x"})
        self.paused ^= {"x"}

    def settle(self):
        """Once nothing more starts, nothing that waits may have room."""
        self.wait(31)
        for _ in range(3):
            self.publish()
            while self.messages:
                self.deliver()
        assert not [job for job in self.jobs if job not in self.running and self.may_start(job)]


@pytest.mark.parametrize("seed", range(4))
def test_a_job_starts_exactly_when_the_model_lets_it(world, seed):
    model = Model(world, seed)
    steps = {model.send: 8, model.publish: 5, model.deliver: 8, model.finish: 5, model.wait: 2}
    steps |= {model.override: 1, model.toggle_pause: 1, model.settle: 1}
    for step in model.random.choices(list(steps), list(steps.values()), k=300):
        step()
        assert world.count("permits") == sum(len(model.buckets(job)) for job in model.running)
    assert model.starts > 30
