import time
from datetime import timedelta

import pytest

from taskqueues import App, Slice, TaskQueuesError
from taskqueues.matching.identity import Needs
from tests import project
from tests.support import after_each_statement, frozen, in_parallel, until

HOUR = 3600
UBUNTU = {"cpu": "x86-64", "os": "Ubuntu-16.04", "pool": "default"}
BOT = {"id": "bot1", "cpu": ["x86-64", "x64"], "os": ["Ubuntu-16.04", "Ubuntu"], "pool": "default"}


def row_versions(world, table):
    return world.sql(f"SELECT xmin::text, xmax::text FROM taskqueues.{table}")


@pytest.mark.parametrize("bot_first", [True, False])
def test_task_and_bot_meet_in_either_order(app, world, bot_first):
    if bot_first:
        assert app.matcher.assert_bot(BOT) == []
    app.matcher.assert_task(UBUNTU)
    assert app.matcher.assert_bot(BOT) == [2980491642]
    world.drain_scans()
    assert app.matcher.assert_bot(BOT) == [2980491642]
    assert app.matcher.freshen_up_queues("bot1") == [2980491642]


def test_or_dimensions(app, world):
    bot1, bot2 = {"id": 1, "os": ["v1", "v2"], "gpu": "nv"}, {"id": 2, "os": "v2", "gpu": "amd"}
    for bot in (bot1, bot2):
        app.matcher.assert_bot(bot)
    app.matcher.assert_task({"os": "v1|v2", "gpu": "nv|amd"})
    app.matcher.assert_task({"os": "v1", "gpu": "nv|amd"})
    world.drain_scans()
    assert app.matcher.assert_bot(bot1) == [787294789, 1873318153]
    assert app.matcher.assert_bot(bot2) == [787294789]


def test_order_of_operands_does_not_matter(app, world):
    app.matcher.assert_task({"os": "v1|v2|v3"})
    app.matcher.assert_task({"os": "v3|v2|v1"})
    world.drain_scans()
    for os in ("v1", "v2", "v3"):
        assert app.matcher.assert_bot({"id": os, "os": os}) == [1060356668]


def test_a_lost_dimension_loses_its_queue_in_the_same_call(app, world):
    app.matcher.assert_task({"cpu": "x86-64", "os": "Amiga"})
    world.drain_scans()
    assert app.matcher.assert_bot({"id": "b", "cpu": "x86-64", "os": "Amiga"}) == [2828582055]
    assert app.matcher.assert_bot({"id": "b", "cpu": "x86-64", "os": "Atari"}) == []
    assert world.pending_scans()[-1][2][2] == "+os:Atari -os:Amiga"


def test_tasks_that_name_bots(app, world):
    bots = [{"id": name, "os": "Ubuntu"} for name in ("bot-id", "w1", "w2")]
    for bot in bots:
        app.matcher.assert_bot(bot)
    world.drain_scans()
    app.matcher.assert_task({"os": "Ubuntu", "pool": "default"})
    app.matcher.assert_task({"os": "Ubuntu", "pool": "default", "id": "bot-id"})
    app.matcher.assert_task({"id": "w1|w2"})
    world.drain_scans()
    assert app.matcher.assert_bot(bots[0]) == [203088291, 3402762422]
    either = sorted([203088291, Needs.of({"id": "w1|w2"}).number])
    assert app.matcher.assert_bot(bots[1]) == app.matcher.assert_bot(bots[2]) == either


def test_a_shared_number_is_reported_once(app):
    for image in ("img-23181", "img-67219"):
        app.matcher.assert_task({"image": image, "os": "Linux", "pool": "ci"})
    bot = {"id": "b", "image": ["img-23181", "img-67219"], "os": "Linux", "pool": "ci"}
    assert app.matcher.assert_bot(bot) == [3584587903]


def test_a_fresh_queue_is_not_written_and_an_old_one_gets_no_new_scan(app, world):
    app.matcher.assert_task(UBUNTU, expiration=timedelta(minutes=1))
    first = world.value("SELECT expires_at FROM taskqueues.queues")
    lifetime = first - world.value("SELECT created_at FROM taskqueues.queues")
    assert timedelta(hours=4, seconds=59) < lifetime < timedelta(hours=4, minutes=31, seconds=1)
    versions = row_versions(world, "queues")

    world.advance(1.5 * HOUR)
    app.matcher.assert_task(UBUNTU, expiration=60)
    assert row_versions(world, "queues") == versions

    world.advance(6 * HOUR)
    app.matcher.assert_task(UBUNTU, expiration=60)
    assert world.value("SELECT expires_at FROM taskqueues.queues") > first + timedelta(hours=6)
    assert world.count("jobs") == 1


def test_deadlines_of_slices_add_up(app, world, configure):
    configure(queue_jitter_seconds=0, queue_extension_seconds=0)
    app.matcher.assert_task([Slice({"a": 1}, 100), Slice({"b": 1}, 200)])
    lifetimes = world.sql("SELECT expires_at - created_at FROM taskqueues.queues ORDER BY id")
    assert [row[0].total_seconds() for row in lifetimes] == [100, 300]


def test_racing_producers_leave_one_queue_and_racing_polls_one_rescan(app, world):
    for round in range(5):
        in_parallel(*[lambda n=round: app.matcher.assert_task({"round": n})] * 8)
        in_parallel(*[lambda n=round: app.matcher.assert_bot({"id": n})] * 8)
    assert world.count("queues") == world.count("jobs", "task = 'update-bot-matches'") == 5
    assert world.count("bots") == world.count("jobs", "task = 'rescan-matching-task-sets'") == 5


def test_a_repeat_poll_is_one_statement_and_writes_only_the_last_seen_time(app, world):
    app.matcher.assert_task(UBUNTU)
    app.matcher.assert_bot(BOT)
    world.drain_scans()
    versions, statements = row_versions(world, "bots"), []
    with after_each_statement(statements.append):
        assert app.matcher.assert_bot(BOT) == [2980491642]
    assert len([sql for sql in statements if "pg_notify" not in sql]) == 1
    assert row_versions(world, "bots") == versions

    world.advance(31)
    app.matcher.assert_bot(BOT)
    assert world.count("bots", "seen_at > taskqueues.now() - interval '25 seconds'") == 1
    assert world.pending_scans() == []


def test_a_rescans_reason_is_the_pairs_added_and_removed(app, world):
    app.matcher.assert_bot({"id": "b", "os": "old", "gpu": "nv"})
    world.drain_scans()
    app.matcher.assert_bot({"id": "b", "os": "new", "gpu": "nv"})
    assert [args for _, _, args in world.pending_scans()] == [["b", 2, "+os:new -os:old"]]
    assert world.value("SELECT rescan_reason FROM taskqueues.bots") == "+os:new -os:old"


def test_the_periodic_rescan(app, world):
    app.matcher.assert_bot(BOT)
    world.drain_scans()
    assert world.count("bots", "rescan_finished_at > rescan_enqueued_at") == 1
    world.advance(19 * 60)
    app.matcher.assert_bot(BOT)
    assert world.pending_scans() == []
    world.advance(22 * 60)
    app.matcher.assert_bot(BOT)
    app.matcher.assert_bot(BOT)
    assert [args for _, _, args in world.pending_scans()] == [["bot1", 2, "periodic"]]


def test_the_first_poll_reads_a_bounded_number_of_sets_and_the_rescan_the_rest(
    app, world, configure
):
    configure(first_poll_sets=3, scan_page_size=2)
    for n in range(7):
        app.matcher.assert_task({"n": n})
    world.drain_scans()
    bot = {"id": "b", "n": list(range(7))}
    assert len(app.matcher.assert_bot(bot)) == 3
    world.drain_scans()
    assert len(app.matcher.assert_bot(bot)) == 7


def test_a_rescan_from_before_a_cleanup_retires(app, world):
    app.matcher.assert_bot(BOT)
    [old] = world.pending_scans()
    app.matcher.cleanup_after_bot("bot1")
    assert app.matcher.freshen_up_queues("bot1") == []
    app.matcher.assert_bot(BOT)
    world.run_scan(old)
    assert world.count("bots", "rescan_finished_at IS NULL") == 1


def test_tidy_removes_expired_queues_their_keys_and_dead_bots(app, world, configure):
    configure(scan_page_size=2)
    for n in range(5):
        app.matcher.assert_task({**UBUNTU, "n": n}, expiration=60)
        app.matcher.assert_bot({**BOT, "id": n, "n": n})
    app.matcher.assert_task({"long": True}, expiration=10 * HOUR)
    name = Needs.of({**UBUNTU, "n": 0}).name
    world.redis.lpush(name, "left over")
    world.redis.lpush(f"{name}\x06\x166", "left over")
    world.drain_scans()
    assert world.tidy() == (0, 0)

    world.advance(5 * HOUR)
    assert app.matcher.assert_bot({**BOT, "id": 0, "n": 0}) == []
    assert world.tidy() == (5, 4)
    assert (world.count("queues"), world.count("bots"), world.count("matches")) == (1, 1, 0)
    assert world.redis.keys("dim.*") == []


def test_tidy_waits_out_the_grace_and_spares_a_queue_with_a_job(app, world, configure):
    configure(queue_jitter_seconds=0, queue_extension_seconds=0)
    for os in ("used", "unused"):
        app.matcher.assert_task({"os": os}, expiration=60)
    world.enqueue(project.add.s(1, 2), dimensions={"os": "used"})
    world.advance(60 + 250)
    assert world.tidy().queues == 0
    world.advance(100)
    assert world.tidy().queues == 1
    assert app.matcher.assert_bot({"id": "b", "os": "used"}) == [Needs.of({"os": "used"}).number]


def test_quarantine_outlasts_a_restart(app, world):
    app.matcher.assert_task(UBUNTU)
    app.matcher.assert_bot(BOT)
    app.matcher.quarantine("bot1", "disk\0full")
    assert app.matcher.assert_bot(BOT) == []
    assert app.matcher.has_capacity(UBUNTU) is False
    assert world.count("bots") == 1
    app.matcher.cleanup_after_bot("bot1")
    assert app.matcher.assert_bot(BOT) == []
    assert app.matcher.release("bot1") is True
    assert app.matcher.assert_bot(BOT) == [2980491642]
    assert app.matcher.release("bot1") is False


def test_a_promise_of_capacity_expires_and_is_never_shortened(app, world):
    assert app.matcher.probably_has_capacity(UBUNTU) is None
    app.matcher.set_has_capacity(UBUNTU, 2)
    began = time.monotonic()
    [key] = world.redis.keys("taskqueues:*")
    assert world.redis.pttl(key) <= 2000
    until(lambda: app.matcher.probably_has_capacity(UBUNTU) is None)
    assert time.monotonic() - began > 1

    app.matcher.set_has_capacity(UBUNTU, 500)
    app.matcher.set_has_capacity(UBUNTU, 1)
    assert world.redis.ttl(key) > 400
    assert app.matcher.probably_has_capacity(UBUNTU) is True


def test_many_bots_write_their_queues_entry_once(app, world):
    app.matcher.assert_task(UBUNTU)
    for n in range(20):
        with App(set_as_current=False) as other_process:
            other_process.matcher.assert_bot({**BOT, "id": n})
    assert app.matcher.probably_has_capacity(UBUNTU) is True
    assert world.redis.info("commandstats")["cmdstat_set"]["calls"] <= 2
    assert 60 < world.redis.ttl(world.redis.keys("taskqueues:seen:*")[0]) <= 75


def test_has_capacity_asks_postgres_and_caches_only_a_yes(app, world):
    assert app.matcher.has_capacity(UBUNTU) is False
    app.matcher.assert_bot(BOT)
    assert app.matcher.probably_has_capacity(UBUNTU) is None
    assert app.matcher.has_capacity(UBUNTU) is True
    assert app.matcher.probably_has_capacity(UBUNTU) is True
    world.redis.flushall()
    world.advance(601)
    assert app.matcher.has_capacity(UBUNTU) is False


def test_polls_go_on_while_redis_is_frozen_or_down(app, redis):
    app.matcher.set_has_capacity(UBUNTU, 60)
    with frozen(redis):
        assert app.matcher.probably_has_capacity(UBUNTU) is None
        app.matcher.assert_task(UBUNTU)
        assert app.matcher.assert_bot(BOT) == [2980491642]
    redis.kill()
    assert app.matcher.has_capacity(UBUNTU) is True
    with pytest.raises(TaskQueuesError, match="Redis is unavailable"):
        app.matcher.set_has_capacity(UBUNTU, 60)
