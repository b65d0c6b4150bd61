"""Every transition, tried on a job in every state."""

import re
from datetime import UTC, datetime

import pytest

from taskqueues import JobNotFound, JobState
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import NewJob
from taskqueues.store.dispatch import expiry, lanes
from taskqueues.store.dispatch.expiry import Overdue, Placement
from taskqueues.store.dispatch.lanes import Room
from taskqueues.store.lifecycle import transitions
from taskqueues.store.lifecycle.add import add_jobs
from taskqueues.store.lifecycle.claim import claim
from taskqueues.store.lifecycle.conclude import conclude
from taskqueues.store.lifecycle.give_back import give_back
from taskqueues.store.lifecycle.revive import retry
from tests.support import ROOT, delivery_of

LISTED = {k: v for k, v in vars(transitions).items() if isinstance(v, transitions.Transition)}
FAR = datetime(2100, 1, 1, tzinfo=UTC)


class OneJob:
    def __init__(self, world, state):
        self.world, self.db = world, world.db
        world.delete_jobs()
        if state:
            self.add()
        if state not in (None, "pending"):
            self.publish()
        if state == "running":
            self.claim()
        if state in transitions.ENDED:
            self.conclude(Outcome(state))

    @property
    def state(self):
        try:
            return self.world.app.jobs.get("j").state
        except JobNotFound:
            return None

    @property
    def generation(self):
        return self.world.value("SELECT coalesce(max(generation), 0) FROM taskqueues.live_jobs")

    def add(self):
        add_jobs(self.db, [NewJob("j", "t", "{}", "[[],{},{}]", "q")], refuse_taken_ids=False)

    def place(self):
        job = Overdue("j", self.generation, -1, FAR, FAR, False, None)
        expiry.place(self.db, [(job, Placement("q", 0, FAR))])

    def publish(self):
        lanes.take(self.db, [Room("q", 0, 1)])

    def give_back(self):
        token = self.world.value("SELECT max(CAST(token AS text)) FROM taskqueues.live_jobs")
        give_back(self.db, delivery_of("j", self.generation, token=token), ["j"])

    def put_back(self):
        lanes.put_back(self.db, ["j"], [self.generation])

    def claim(self):
        claim(self.db, delivery_of("j", self.generation), lease=60)

    def conclude(self, outcome):
        settings = self.world.parts.settings
        self.db.transact(lambda sql: conclude(sql, settings, [Ending("j", outcome, "why")]))

    def again(self):
        self.conclude(Outcome.INTERRUPTED)

    def end(self):
        self.conclude(Outcome.CANCELLED)

    def revive(self):
        self.db.transact(lambda sql: retry(sql, ["j"]))

    def prune(self):
        self.world.sql("UPDATE taskqueues.ended_jobs SET ended_at = '2000-01-01'")
        self.world.prune()


@pytest.mark.parametrize("name", LISTED)
def test_a_transition_moves_a_job_from_its_sources_and_leaves_any_other_alone(world, name):
    sources, targets = LISTED[name]
    if name == "ADD":  # an ended job's id can be used again, for a new job
        sources = (None, *transitions.ENDED)
    for state in (None, *JobState):
        job = OneJob(world, state)
        assert job.state == state
        before = world.sql("SELECT * FROM all_jobs")
        getattr(job, name.lower())()
        if state in sources:
            assert job.state in (targets or [None]), state
            assert world.sql("SELECT * FROM all_jobs") != before, state
        else:
            assert world.sql("SELECT * FROM all_jobs") == before, state
        assert world.count("payloads") == world.count("live_jobs") + world.count("ended_jobs")


def test_the_architectures_diagram_names_every_transition():
    page = (ROOT / "docs/architecture.md").read_text()
    assert set(re.findall(r"--> .*: (\w+)$", page, re.MULTILINE)) == set(map(str.lower, LISTED))


def test_no_other_package_names_the_stores_tables():
    declarations = "".join(path.read_text() for path in (ROOT / "taskqueues/store").rglob("*.py"))
    ours = re.findall(r'Table\(\s*"(\w+)"', declarations)
    assert {"live_jobs", "chords", "presence"} <= set(ours)
    in_sql = re.compile(rf"(FROM|JOIN|INTO|UPDATE) taskqueues\.({'|'.join([*ours, 'jobs'])})\b")
    naming = [
        path for path in (ROOT / "taskqueues").rglob("*.py") if in_sql.search(path.read_text())
    ]
    assert {
        path.relative_to(ROOT).parts[1] for path in naming if "migrations" not in path.parts
    } == {"store"}
