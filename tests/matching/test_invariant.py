"""Once the scans have run, the stored matches equal the brute-force answer."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from sqlalchemy import text

from taskqueues.local.demo.stage import satisfies
from taskqueues.model.dimensions import normalise_bot
from tests.support import after_each_statement, in_parallel, until

IDS = ["b1", "b2", "b3"]
BOTS = [
    {"id": name, "pool": pool, "os": os, "gpu": gpu}
    for name in IDS
    for pool in ("p", ["p", "q"])
    for os in ("a", "b", ["a", "b"])
    for gpu in (None, "x", "16", ["8", "80"])
]
TASKS = [
    {**home, "os": os, "gpu": gpu}
    for home in ({"pool": "p"}, {"pool": "q"}, {"id": "b1|b2"}, {"id": "b3", "pool": "q"})
    for os in (None, "a", "a|b", ["a", "b"])
    for gpu in (None, "x", {">=": 16}, {">": 8, "<": 80}, {"!=": "x"})
]


@pytest.fixture(autouse=True)
def small_pages_and_no_periodic_rescan(configure):
    configure(rescan_seconds=0, scan_page_size=2, first_poll_sets=2)


def test_any_sequence(app, world):
    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            world.delete_jobs()
            world.sql("DELETE FROM taskqueues.bots; DELETE FROM taskqueues.queues")

        @rule(task=st.sampled_from(TASKS))
        def register(self, task):
            app.matcher.assert_task(task, expiration=60)

        @rule(bot=st.sampled_from(BOTS))
        def poll(self, bot):
            numbers = app.matcher.assert_bot(bot)
            queues = world.sql("SELECT number, dimensions FROM taskqueues.queues")
            has = normalise_bot(bot)
            assert set(numbers) <= {q.number for q in queues if satisfies(has, q.dimensions)}

        @rule(bot_id=st.sampled_from(IDS))
        def leave(self, bot_id):
            app.matcher.cleanup_after_bot(bot_id)

        @rule(pick=st.integers(0, 50))
        def scan(self, pick):
            if waiting := world.pending_scans():
                world.run_scan(waiting[pick % len(waiting)])

        @rule(pick=st.integers(2, 4))
        def expire_some_and_tidy(self, pick):
            expire(world, f"id % {pick} = 0")
            world.tidy()

        def teardown(self):
            world.drain_scans()
            assert world.stored_matches() == world.brute_force_matches()

    run_state_machine_as_test(Machine, settings=settings(max_examples=30, stateful_step_count=30))


def expire(world, where="true"):
    world.sql(f"""
        UPDATE taskqueues.queues SET expires_at = now() - interval '1 hour'
        WHERE id IN (SELECT id FROM taskqueues.queues WHERE {where} FOR UPDATE SKIP LOCKED)
    """)


def test_real_concurrent_transactions(app, world):
    def actor(seed):
        rng = random.Random(seed)
        for _ in range(12):
            match rng.choice("ttbbbssxl"):
                case "t":
                    app.matcher.assert_task(rng.choice(TASKS))
                case "b":
                    app.matcher.assert_bot(rng.choice(BOTS))
                case "s":
                    for scan in world.pending_scans()[-3:]:
                        world.run_scan(scan)
                case "x":
                    expire(world, f"id % 3 = {rng.randrange(3)}")
                    world.tidy()
                case "l":
                    app.matcher.cleanup_after_bot(rng.choice(IDS))

    seen = 0
    for round in range(8):
        in_parallel(*[lambda seed=round * 6 + n: actor(seed) for n in range(6)])
        world.drain_scans()
        assert world.stored_matches() == world.brute_force_matches()
        seen += len(world.stored_matches())
    assert seen > 20


@contextmanager
def paused(call, *, after):
    """Run `call` in a thread, and hold it just after the statement that contains `after`."""
    reached, resume = threading.Event(), threading.Event()

    def hold(sql):
        if after in sql and not reached.is_set():
            reached.set()
            assert resume.wait(60)

    with after_each_statement(hold), ThreadPoolExecutor(1) as pool:
        done = pool.submit(call)
        try:
            assert reached.wait(60)
            yield
        finally:
            resume.set()
        done.result()


def test_a_scan_that_read_old_dimensions_adds_no_match(app, world):
    app.matcher.assert_bot({"id": "b", "os": "a"})
    world.drain_scans()
    app.matcher.assert_task({"os": "a"})
    [scan] = world.pending_scans()
    with paused(lambda: world.run_scan(scan), after="SELECT id FROM taskqueues.bots"):
        app.matcher.assert_bot({"id": "b", "os": "b"})
        world.run_scan(world.pending_scans()[-1])
    assert world.stored_matches() == set()


@pytest.mark.parametrize("which", ["update-bot-matches", "rescan-matching-task-sets"])
def test_a_scan_waits_for_a_bot_that_is_changing(app, world, which):
    app.matcher.assert_bot({"id": "b", "os": "a"})
    app.matcher.assert_task({"os": "a"})
    [scan] = [scan for scan in world.pending_scans() if scan[1] == which]
    change = {"id": "b", "os": "b"}
    with ThreadPoolExecutor(1) as pool:
        with paused(lambda: app.matcher.assert_bot(change), after="DELETE FROM"):
            scanning = pool.submit(world.run_scan, scan)
            until(lambda: world.blocked_backends() or scanning.done())
        scanning.result()
    world.drain_scans()
    assert world.stored_matches() == set()


def test_a_queue_tidied_and_made_again_during_a_poll_keeps_its_match(app, world):
    bot = {"id": "b", "os": "a"}
    app.matcher.assert_task({"os": "a"})
    app.matcher.assert_bot(bot)
    world.drain_scans()
    expire(world)
    with paused(lambda: app.matcher.assert_bot({**bot, "new": 1}), after="FOR UPDATE"):
        assert world.tidy().queues == 1
        app.matcher.assert_task({"os": "a"})
    world.drain_scans()
    assert len(world.stored_matches()) == 1


def test_a_queue_and_a_bot_that_commit_together_meet(app, world):
    with paused(lambda: app.matcher.assert_bot({"id": "b", "os": "a"}), after="AS bounded"):
        app.matcher.assert_task({"os": "a"})
        world.drain_scans()
        assert world.stored_matches() == set()
    world.drain_scans()
    assert len(world.stored_matches()) == 1


def test_tidy_checks_again_under_lock(app, world):
    app.matcher.assert_task({"os": "a"})
    expire(world)
    with paused(lambda: world.tidy(), after="SELECT expires_at, id"):
        app.matcher.assert_task({"os": "a"})
    assert world.count("queues") == 1


def test_a_deadlock_victim_is_run_again(world):
    world.sql("INSERT INTO counters VALUES ('a', 0), ('b', 0)")
    both_hold_one, tries = threading.Barrier(2), []

    def bump(connection, order):
        tries.append(order)
        for name in order:
            connection.execute(text(f"UPDATE counters SET value = value + 1 WHERE name = '{name}'"))
            if name == order[0] and tries.count(order) == 1:
                both_hold_one.wait(60)

    transact = world.db.transact
    in_parallel(*[lambda o=order: transact(lambda c: bump(c, o)) for order in ("ab", "ba")])
    assert len(tries) > 2
    assert world.sql("SELECT value FROM counters") == [(2,), (2,)]
