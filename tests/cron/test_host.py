"""The cron host. Most tests move the database's clock, and play the system worker themselves."""

import json
import signal
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from taskqueues import TaskQueuesError
from taskqueues.cron.report import list_crons, list_slots
from taskqueues.cron.sweep import sweep
from tests.project import add, render, slot
from tests.support import PATIENCE, until


def at(time):
    return datetime.fromisoformat(f"2040-01-01T{time}Z")


class Timeline:
    def __init__(self, world):
        self.world = world

    def go(self, time):
        """Stop the clock at that time, and run the system jobs that are due."""
        self.world.stop_clock_at(at(time))
        is_due = "task LIKE 'taskqueues-cron%' AND state = 'pending' AND due_at <= taskqueues.now()"
        while due := self.world.delete_jobs(is_due):
            for job in due:
                self.world.app.tasks[job.task](*json.loads(job.body)[0])

    def slots(self, *states):
        found = reversed(list_slots(self.world.db, "c", 1000))
        return [f"{s['slot'].astimezone(UTC):%H:%M}" for s in found if s["state"] in states]

    def started(self):
        return self.slots("started")

    def claim(self):
        self.world.sql("UPDATE taskqueues.live_jobs SET attempts = 1 WHERE task LIKE 'tests%'")

    def end_runs(self, time):
        self.world.stop_clock_at(at(time))
        for row in self.world.sql("SELECT id FROM all_jobs WHERE task LIKE 'tests%'"):
            self.world.app.jobs.cancel(row.id)
        self.go(time)

    @property
    def next_at(self):
        return list_crons(self.world.db)[0]["next_at"]


@pytest.fixture
def line(world):
    made = Timeline(world)
    made.go("00:00")
    return made


def test_a_slot_missed_by_ten_seconds_runs_at_once(app, line):
    line.go("09:39:30")
    app.crons.start("c", "*/10 * * * *", slot.s())
    line.go("09:40:10")
    assert (line.started(), line.next_at) == (["09:40"], at("09:50"))


def test_no_run_for_the_time_of_a_pause(app, line):
    app.crons.start("c", "0 * * * *", slot.s())
    line.go("00:55")
    app.crons.pause("c")
    app.crons.start("c", "0 * * * *", slot.s())
    app.crons.start("c", "0 */1 * * *", slot.s())
    line.go("01:55")
    assert line.next_at is None
    app.crons.resume("c")
    line.go("01:59:59")
    assert (line.started(), line.next_at) == ([], at("02:00"))
    line.go("02:00")
    assert line.started() == ["02:00"]


def test_a_new_job_does_nothing_before_its_first_slot(app, line):
    line.go("07:59")
    app.crons.start("c", "0 9 * * *", slot.s(), timezone="Europe/Berlin")
    line.go("07:59:59")
    assert line.started() == []
    line.go("08:00")
    assert line.started() == ["08:00"]


def test_starting_again_keeps_the_timer_and_a_change_keeps_a_due_slot(app, world, line):
    app.crons.start("c", "with 30m interval", slot.s())
    line.go("00:20")
    app.crons.start("c", " WITH 30m  interval", slot.s())
    app.crons.start("c", "with 30m interval", slot.s("gate"))
    assert (line.next_at, world.count("jobs")) == (at("00:30"), 1)
    world.stop_clock_at(at("00:31"))
    app.crons.start("c", "@hourly", slot.s())
    line.go("00:32")
    assert (line.started(), line.next_at) == (["00:30"], at("01:00"))
    app.crons.start("c", "@hourly", slot.s(), timezone="Asia/Kolkata")
    assert line.next_at == at("01:30")


@pytest.mark.parametrize(
    ("catch_up", "runs", "skipped"),
    [
        ("latest", ["03:00"], ["01:00", "02:00"]),
        ("none", [], ["01:00", "02:00", "03:00"]),
        ("all", ["01:00", "02:00", "03:00"], []),
    ],
)
def test_catch_up(app, line, catch_up, runs, skipped):
    app.crons.start("c", "@hourly", slot.s(), catch_up=catch_up, overlap="allow")
    line.go("03:30")
    for run in runs:
        assert line.started() == [run]
        line.end_runs("03:31")
    assert (line.started(), line.slots("skipped")) == ([], skipped)
    line.go("04:00:01")
    assert line.started() == ["04:00"]


def test_catching_up_is_bounded(app, line):
    app.crons.start("c", "* * * * * * *", slot.s(), catch_up="all")
    line.go("23:00")
    assert (len(line.slots("started", "waiting")), line.slots("skipped")) == (100, ["00:00"])
    line.go("23:30")
    assert len(line.slots("waiting")) == 100


@pytest.mark.parametrize(
    ("overlap", "started", "skipped", "afterwards"),
    [
        ("skip", ["01:00"], ["02:00", "03:00"], []),
        ("queue", ["01:00"], ["03:00"], ["02:00"]),
        ("allow", ["01:00", "02:00", "03:00"], [], []),
    ],
)
def test_overlap(app, line, overlap, started, skipped, afterwards):
    app.crons.start("c", "@hourly", slot.s(), overlap=overlap)
    for time in ("01:00", "02:00", "03:00"):
        line.go(time)
        line.claim()
    assert (line.started(), line.slots("skipped")) == (started, skipped)
    line.end_runs("03:10")
    assert line.started() == afterwards


def test_a_run_that_never_started_expires_at_the_next_slot(app, world, line):
    app.crons.start("c", "@hourly", render.s("x"))
    line.go("01:00")
    line.go("02:00")
    assert (line.slots("expired"), line.started()) == (["01:00"], ["02:00"])
    assert world.count("jobs", "state = 'pending' AND queue LIKE 'dim.%gpu=nvidia%'") == 1


def test_a_relative_schedule_waits_from_its_own_runs_end(app, line):
    app.crons.start("c", "with 30m interval", slot.s(), overlap="allow")
    app.crons.trigger("c")
    line.end_runs("00:10")
    assert line.next_at == at("00:30")
    line.go("00:30")
    app.crons.pause("c")
    app.crons.resume("c")
    line.go("02:00")
    assert (line.started(), line.next_at) == (["00:30"], None)
    line.end_runs("02:05")
    assert line.next_at == at("02:35")


def test_continuously_backs_off_while_runs_fail(app, world, line):
    app.crons.start("c", "continuously", slot.s())
    waits = []
    for minute in range(1, 5):
        line.go(f"00:0{minute}")
        line.end_runs(f"00:0{minute}")
        due = world.value("SELECT due_at FROM all_jobs WHERE state = 'pending'")
        waits.append((due - at(f"00:0{minute}")).total_seconds())
    assert waits == [1, 2, 4, 8]


def test_jitter_is_stable_and_leaves_the_slot_round(app, line):
    app.crons.start("c", "30 * * * *", slot.s(), jitter=600)
    first = line.next_at
    assert at("00:30:01") < first < at("00:40")
    line.go("00:30")
    assert line.started() == []
    line.go("00:40")
    assert (line.started(), line.next_at) == (["00:30"], first + timedelta(hours=1))


def test_trigger_backfill_and_remove(app, world, line):
    line.go("03:30")
    app.crons.start("c", "@hourly", slot.s())
    line.go("04:00")
    line.go("04:10")
    app.crons.trigger("c")
    assert app.crons.backfill("c", at("01:00"), at("23:00")) == 3
    assert app.crons.backfill("c", at("01:00"), at("04:00")) == 0
    for expected in ("04:00", "04:10", "01:00", "02:00", "03:00"):
        assert line.started() == [expected]
        line.end_runs("04:20")
    app.crons.remove("c")
    line.go("05:00")
    assert world.count("jobs", "ended_at IS NULL") == world.count("cron_slots") == 0


def test_the_sweep_mends_a_lost_tick_and_forgets_old_slots(app, world, line):
    app.crons.start("c", "@hourly", slot.s())
    sweep(app._producer, world.parts.settings)
    [(tick,)] = world.sql("SELECT id FROM all_jobs")
    app.jobs.cancel(tick)
    sweep(app._producer, world.parts.settings)
    line.go("02:00")
    assert (line.started(), line.slots("skipped")) == (["02:00"], ["01:00"])
    world.stop_clock_at(at("02:00") + timedelta(days=15))
    sweep(app._producer, world.parts.settings)
    assert (line.started(), line.slots("skipped")) == (["02:00"], [])


def test_bad_input_is_refused_and_leaves_the_job_as_it_was(app, world):
    app.crons.start("c", "@hourly", slot.s())
    before = world.sql("SELECT * FROM taskqueues.crons")
    good = {"name": "c", "schedule": "@daily", "signature": slot.s()}
    for named, change in {
        "minute field": {"schedule": "61 * * * *"},
        "timezone": {"timezone": "Mars"},
        "name is ''": {"name": ""},
        "catch_up": {"catch_up": "some"},
        "overlap": {"overlap": "never"},
        "jitter": {"jitter": -1},
        "'os'": {"dimensions": {"os": 1.5}},
        "serialised": {"signature": slot.s(object())},
        "missing 2": {"signature": add.s()},
        "one task's": {"signature": slot.s() | slot.s()},
        "task_id": {"signature": slot.s().set(task_id="x")},
    }.items():
        with pytest.raises(TaskQueuesError, match=named):
            app.crons.start(**good | change)
    for call in (app.crons.pause, app.crons.resume, app.crons.trigger, app.crons.remove):
        with pytest.raises(TaskQueuesError, match="no cron job 'other'"):
            call("other")
    with pytest.raises(TaskQueuesError, match="10,000"):
        app.crons.backfill("c", datetime(2000, 1, 1, tzinfo=UTC), datetime.now(UTC))
    assert world.sql("SELECT * FROM taskqueues.crons") == before


def test_one_run_a_slot_through_a_wipe_and_a_kill(app, world, cluster, configure):
    configure(lease_seconds=2, cron_sweep_seconds=0.5)
    for n in (1, 2):
        cluster.relay(f"relay{n}"), cluster.beat(f"beat{n}"), cluster.plain_worker(f"w{n}")
    cluster.wait_ready()
    app.crons.start("c", "* * * * * * *", slot.s(), catch_up="all", overlap="allow")
    until(lambda: len(world.effects()) >= 2)
    world.redis.flushall()
    until(lambda: len(world.effects()) >= 4)
    for role in cluster.roles[:3]:
        role.signal_group(signal.SIGKILL)
    until(lambda: len(world.effects()) >= 10)
    app.crons.remove("c")
    world.all_ended()
    assert set(world.effects().values()) == {1}
    slots = sorted(map(datetime.fromisoformat, world.effects()))
    assert {later - earlier for earlier, later in pairwise(slots)} == {timedelta(seconds=1)}


def test_a_relative_job_on_a_bot_goes_on_after_failures(app, world, cluster):
    cluster.standard()
    cluster.bot("b", "os=a")
    app.crons.start("c", "with 300ms interval", slot.s(fail=True), dimensions={"os": "a"})
    until(lambda: world.count("jobs", "state = 'failed'") >= 3)
    runs = world.sql("SELECT * FROM all_jobs WHERE state = 'failed' ORDER BY due_at")
    assert {run.worker for run in runs} == {"b@local"}
    assert all(b.started_at - a.ended_at >= timedelta(seconds=0.3) for a, b in pairwise(runs))
    app.crons.start("manual", "triggered", add.s(1, 2))
    assert app.crons.trigger("manual").get(PATIENCE) == 3


def test_the_commands(app, cli):
    assert "did you mean" in cli("cron", "start", "c", "@daily", "tests.project.ad", code=1)
    cli("cron", "start", "c", "@daily", add.name, "--args=[1,2]", "--dimension=os=a", "--jitter=90")
    cli("cron", "pause", "c")
    [listed] = cli("cron", "list", "--json")
    assert (listed["name"], listed["task"], listed["paused"]) == ("c", add.name, True)
    job_id = cli("cron", "trigger", "c").strip()
    assert "os=a" in app.jobs.get(job_id).queue
    cli("cron", "resume", "c")
    old = "cron", "backfill", "c", "2020-01-01", "2020-01-03"
    assert "give --force" in cli(*old, code=1)
    assert cli(*old, "--force") == "Slots to run: 3.\n"
    assert "2020-01-02 00:00:00Z  backfill  waiting" in cli("cron", "list", "c")
    cli("cron", "remove", "c")
    assert cli("cron", "list") == "There is no cron job.\n"


def test_correcting_a_job_replaces_its_unserved_run(app, world, line):
    app.crons.start("c", "with 10m interval", slot.s(), dimensions={"os": "linux"})
    line.go("00:10")
    app.crons.start("c", "with 10m interval", slot.s(), dimensions={"os": "Linux"})
    line.go("00:11")
    assert line.started() == ["00:10"]
    assert world.count("live_jobs", "queue LIKE '%os=Linux%'") == 1


def test_a_backfill_costs_no_live_slot_and_a_late_tick_cancels_no_backfill(app, world, line):
    app.crons.start("c", "@hourly", slot.s())
    world.stop_clock_at(at("03:30"))
    assert app.crons.backfill("c", at("01:00"), at("03:00")) == 3
    line.go("03:30")
    line.go("04:00")
    for expected in ("01:00", "04:00", "02:00", "03:00"):
        assert line.started() == [expected]
        line.end_runs("04:10")


def test_a_slot_whose_job_was_retried_is_not_filled_in_again(app, world, line):
    app.crons.start("c", "@hourly", slot.s())
    line.go("01:00")
    line.go("02:00")
    app.jobs.retry(world.value("SELECT id FROM all_jobs WHERE state = 'expired'"))
    assert app.crons.backfill("c", at("01:00"), at("01:00")) == 0
    line.end_runs("02:10")
    assert app.crons.backfill("c", at("01:00"), at("01:00")) == 0


def test_a_backfill_of_slots_older_than_their_record_needs_force(app, world, line):
    app.crons.start("c", "@hourly", slot.s())
    for hour in ("01", "02"):
        line.go(f"{hour}:00"), line.end_runs(f"{hour}:10")
    world.stop_clock_at(at("03:30") + timedelta(days=14))
    sweep(app._producer, world.parts.settings)
    assert line.slots("cancelled") == ["02:00"]  # the latest run stays on record
    with pytest.raises(TaskQueuesError, match=r"2 slots, up to 2040-01-01 03:00.* only 14d"):
        app.crons.backfill("c", at("01:00"), at("05:00"))
    assert world.count("cron_slots") == 1
    assert app.crons.backfill("c", at("02:00"), at("02:00")) == 0
    assert app.crons.backfill("c", at("04:00"), at("05:00")) == 2
    assert app.crons.backfill("c", at("01:00"), at("05:00"), force=True) == 2


def test_jitter_brings_back_no_slot_from_before_the_start(app, line):
    line.go("00:30:01")
    app.crons.start("c", "30 * * * *", slot.s(), jitter=600)
    assert line.next_at > at("01:30")


@pytest.mark.filterwarnings("ignore::celery.exceptions.CDeprecationWarning")
def test_a_run_keeps_its_tasks_options_where_the_task_is_unknown(app, world):
    report = app.task(add.run, name="report", shared=False, queue="reports", priority=3)
    app.crons.start("c", "triggered", report.s(1, 2))
    del app.tasks["report"]
    app.crons.trigger("c")
    assert world.sql("SELECT queue, priority FROM all_jobs") == [("reports", 3)]
