import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from taskqueues import TaskQueuesError
from taskqueues.cursor import AlreadyCompleted, CursorHeld, LockInUse, LockLost
from taskqueues.cursor.report import list_cursors
from tests.support import frozen, in_parallel, throughout, until

DAY = timedelta(days=1)


def june(day, hour=0, minute=0):
    return datetime(2006, 6, day, hour, minute, tzinfo=UTC)


def record(run):
    label = f"{run.watermark:%d}"
    run.session.execute(text("INSERT INTO effects VALUES (:label, '')"), {"label": label})


def fail(run):
    record(run)
    run.session.commit()
    raise KeyError


@pytest.fixture
def roll(app):
    def call(fn=record, name="deposit", **options):
        options = {"scope": "com", "interval": DAY, "timeout": 1800, **options}
        return app.cursors.lock_run_and_roll_forward(name, fn, **options)

    return call


@pytest.fixture
def in_june(world, monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    monkeypatch.setenv("PGTZ", "America/New_York")
    time.tzset()
    world.stop_clock_at(june(6, 0, 30))
    yield
    monkeypatch.delenv("TZ")
    time.tzset()


def cursor(world):
    return list_cursors(world.db)[0]


@contextmanager
def mid_period(roll, **options):
    """Hold a run in a thread, after it has written. Yields its future."""
    entered, leave = threading.Event(), threading.Event()

    def wait(run):
        record(run)
        entered.set()
        assert leave.wait(60)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(roll, wait, **options)
        try:
            assert entered.wait(60)
            yield future
        finally:
            leave.set()


@pytest.mark.parametrize("exists", [True, False])
def test_it_runs_for_today_once(app, world, roll, in_june, exists):
    if exists:
        app.cursors.set("deposit", june(6), scope="com")
    assert roll() == june(6)
    assert cursor(world)["watermark"] == june(7)
    with pytest.raises(AlreadyCompleted):
        roll()
    assert world.effects() == {"06": 1}


def test_the_lock_is_per_scope(roll, in_june):
    with mid_period(roll) as running:
        with pytest.raises(LockInUse, match="'deposit' in scope 'com'"):
            roll()
        assert roll(scope="org") == june(6)
    assert running.result() == june(6)


def test_the_first_period_is_counted_from_utc_midnight(world, roll, in_june):
    world.stop_clock_at(june(6, 15, 10))
    assert roll(interval=timedelta(hours=7)) == june(6, 14)


def test_a_first_day_that_keeps_failing_is_not_lost(world, roll, in_june):
    for _ in range(2):
        with pytest.raises(KeyError):
            roll(fail, on_crash="hold")
    world.stop_clock_at(june(8))
    found = cursor(world)
    assert (found["attempts"], found["lag_seconds"], found["state"]) == (2, 2 * 86_400, "due")
    assert [roll(), roll(), roll()] == [june(6), june(7), june(8)]
    assert world.effects() == {"06": 1, "07": 1, "08": 1}


def test_nobody_takes_over_before_the_timeout_and_nothing_commits_after_it(world, roll, in_june):
    with mid_period(roll) as late:
        world.stop_clock_at(june(6, 0, 59))
        with pytest.raises(LockInUse):
            roll()
        world.stop_clock_at(june(6, 1, 1))
    assert isinstance(late.exception(), LockLost)
    assert (world.effects(), cursor(world)["watermark"]) == ({}, june(6))


def test_an_operators_move_fences_the_runner(app, world, roll, in_june):
    with mid_period(roll, on_crash="hold") as moved:
        app.cursors.set("deposit", june(3), scope="com")
        with pytest.raises(LockInUse):
            roll()
    assert isinstance(moved.exception(), LockLost)
    assert (roll(), world.effects()) == (june(3), {"03": 1})


def test_hold_stops_the_cursor_after_a_crash_until_an_operator_decides(world, roll, in_june, cli):
    with mid_period(roll, on_crash="hold") as dead:
        world.stop_clock_at(june(6, 2))
        for _ in range(2):
            with pytest.raises(CursorHeld, match="cursor resume"):
                roll(on_crash="hold")
    assert isinstance(dead.exception(), TaskQueuesError | DBAPIError)
    assert cli("cursor", "list", "--json")[0]["state"] == "held"
    assert "--scope" in cli("cursor", "set", "deposit", "2006-06-05", code=1)
    assert "held" in cli("cursor", "list", "--failing")
    cli("cursor", "resume", "deposit", "--scope=com")
    assert cli("cursor", "list", "--failing") == "No cursor is failing.\n"
    assert roll(on_crash="hold") == june(6)
    cli("cursor", "set", "deposit", "2006-06-05", "--scope=com")
    assert roll() == june(5)
    assert "did you mean 'com'?" in cli("cursor", "set", "deposit", "2006-06-05", "--scope=Com")
    assert "did you mean 'deposit'?" in cli("cursor", "set", "deposti", "2006-06-05")


def test_bad_input(world, roll):
    for named, options in {
        "name is ''": {"name": ""},
        "scope": {"scope": None},
        "interval": {"interval": 0},
        "timeout": {"timeout": "long"},
        "lease": {"lease": -1},
        "start": {"start": june(1).replace(tzinfo=None)},
        "on_crash": {"on_crash": "ignore"},
    }.items():
        with pytest.raises(TaskQueuesError, match=named):
            roll(**options)
    with pytest.raises(TaskQueuesError, match="scopes"):
        world.app.rolling_cursor(interval=1, timeout=1, scopes="com")(record)
    assert world.count("cursors") == 0


def test_racing_runners_some_failing_do_each_period_once_and_in_order(world, roll, in_june):
    world.stop_clock_at(june(30))
    seen = []

    def runner(seed):
        rng = random.Random(seed)

        def work(run):
            seen.append((run.fence, run.watermark))
            (fail if rng.random() < 0.3 else record)(run)

        with suppress(AlreadyCompleted):
            while True:
                with suppress(LockInUse, KeyError):
                    roll(work, start=june(1))

    in_parallel(*[lambda seed=seed: runner(seed) for seed in range(5)])
    assert world.effects() == {f"{day:02}": 1 for day in range(1, 31)}
    assert len(seen) > 30
    assert all(a[0] < b[0] and a[1] <= b[1] for a, b in pairwise(seen))


RUNNER = """
from sqlalchemy import text
from tests.project import app, wait_at
def work(run):
    run.session.execute(text("UPDATE counters SET value = value + 100"))
    run.session.commit()
    print("working", flush=True)
    wait_at("gate")
app.cursors.lock_run_and_roll_forward(
    "deposit", work, scope="com", interval=86400, timeout=600, lease=2)
"""


def test_a_frozen_runner_is_taken_over_and_commits_nothing_when_it_wakes(world, roll, cluster):
    def taken_over():
        with suppress(LockInUse):
            return roll(
                lambda run: run.session.execute(text("UPDATE counters SET value = value + 1"))
            )

    world.sql("INSERT INTO counters VALUES ('n', 0)")
    (world.folder / "runner.py").write_text(RUNNER)
    runner = cluster.role("runner", ["runner"], "working", {"PYTHONPATH": str(world.folder)})
    runner.wait_ready()
    throughout(4, lambda: not taken_over())  # its heartbeat keeps the short lease
    with frozen(runner):
        period = until(taken_over)
    world.open("gate")
    until(lambda: not runner.alive)
    assert "Traceback" in runner.output()
    assert world.value("SELECT value FROM counters") == 1
    assert cursor(world)["watermark"] == period + DAY


def test_a_rolling_cursor_catches_up_on_a_bot_and_a_hung_run_is_killed(
    app, world, cluster, configure, monkeypatch
):
    configure(cursor_check_seconds=1)
    monkeypatch.setenv("PROJECT_HAS_CURSOR", "1")
    world.advance((june(4, 12) - datetime.now(UTC)).total_seconds())
    app.cursors.set("deposit", june(1), scope="com")
    world.open("hang com 2006-06-02")
    cluster.relay(), cluster.beat("beat1"), cluster.beat("beat2")
    bot = cluster.bot("b", "os=a", options=["-c", "2"])
    until(lambda: [c["state"] for c in list_cursors(world.db)] == ["done", "done"])
    assert world.effects() == {f"com 2006-06-0{day}": 1 for day in (1, 2, 3, 4)} | {
        "org 2006-06-04": 1
    }
    days = [start["label"][-1] for start in world.starts() if "com" in start["label"]]
    assert days == ["1", "2", "2", "3", "4"]
    assert "Timeout" in bot.output()
    assert world.count("jobs", "state = 'failed'") == 0


def test_as_a_task_a_held_lock_is_retried_and_a_done_period_is_success(
    app, world, roll, in_june, cluster, configure, monkeypatch
):
    configure(cursor_check_seconds=600)
    monkeypatch.setenv("PROJECT_HAS_CURSOR", "1")
    cluster.relay(), cluster.bot("b", "os=a")
    cluster.wait_ready()
    with mid_period(roll):
        check = app.send_task("tests.project.deposit", ["com"], dimensions={"os": "a"})
        until(lambda: check.state == "RETRY")
    assert cursor(world)["watermark"] == june(7)
    world.stop_clock_at(june(6, 0, 32))
    world.reach(check, "succeeded")
    assert world.starts() == []


def test_a_move_made_before_a_dead_runners_lock_runs_out_is_the_decision(app, world, roll, in_june):
    with mid_period(roll, on_crash="hold"):
        app.cursors.set("deposit", june(5), scope="com")
        world.stop_clock_at(june(6, 2))
        assert roll(on_crash="hold") == june(5)


def test_checks_do_not_merge_into_one_that_waits_on_old_dimensions(app, world):
    for os in ("linux", "linux", "Linux"):
        task = app.rolling_cursor(interval=1, timeout=1, dimensions={"os": os}, shared=False)(
            record
        )
        task.delay()
        app.tasks.unregister(task.name)
    assert world.count("jobs") == 2


def test_a_call_in_a_chain_is_not_merged_into_a_waiting_one(app, world):
    task = app.rolling_cursor(interval=1, timeout=1, scopes=["a"], shared=False)(record)
    assert task.delay("a").id == task.delay("a").id
    (task.si("a") | task.si("a")).delay()
    assert world.count("jobs") == 2
