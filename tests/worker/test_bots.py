"""Workers as bots, and jobs with dimensions."""

import json

import pytest

from taskqueues.matching.identity import Needs
from taskqueues.store.system import SYSTEM_QUEUES
from tests.project import add, echo, effect, where
from tests.support import PATIENCE, restart, throughout, until
from tests.test_dimensions import VECTORS


def consumed(app, name):
    reply = until(lambda: app.control.inspect([f"{name}@local"], timeout=2).active_queues())
    return {queue["name"] for queue in reply[f"{name}@local"]}


def test_a_job_waits_in_postgres_for_a_late_worker_and_holds_up_no_other(app, world, cluster):
    cluster.standard()
    cluster.bot("linux", "os=Linux")
    late = world.enqueue_all([where.s()] * 30, dimensions={"os": "Mac"})
    assert world.enqueue(where.s(), dimensions={"os": "Linux"}).get(PATIENCE) == "linux"
    assert where.delay().get(PATIENCE) == "w"
    assert {world.job(result).state for result in late} == {"pending"}
    assert world.redis.keys("dim.*") == []

    mac = cluster.bot("mac", "os=Mac", "os=Mac-15")
    assert {result.get(PATIENCE) for result in late} == {"mac"}
    assert consumed(app, "mac") == {Needs.of({"os": "Mac"}).name}
    until(lambda: not world.count("jobs", "ended_at IS NULL"))
    assert world.count("jobs", "queue = task AND state = 'succeeded'") == 4
    assert world.stored_matches() == world.brute_force_matches()
    assert world.redis.keys("_kombu.*dim.*") == world.redis.keys("dim.*") == []

    mac.stop()
    assert world.sql("SELECT id FROM taskqueues.bots") == [("linux@local",)]


def test_tasks_with_one_queue_number_never_reach_each_others_workers(world, cluster):
    pair = VECTORS["collisions"][0]
    cluster.standard()
    for name in "ab":
        cluster.bot(name, *(f"{key}={values[0]}" for key, values in pair[name].items()))
    cluster.wait_ready()
    results = {name: world.enqueue_all([where.s()] * 20, dimensions=pair[name]) for name in "ab"}
    for name in "ab":
        assert {result.get(PATIENCE) for result in results[name]} == {name}


def test_a_new_queue_is_announced_so_a_bot_need_not_wait_for_its_poll(world, cluster, configure):
    configure(bot_poll_seconds=500)
    cluster.relay()
    cluster.bot("b", "os=a")
    cluster.wait_ready()
    assert world.enqueue(where.s(), dimensions={"os": "a"}).get(PATIENCE) == "b"


@pytest.mark.guarantee("right-machine")
def test_a_message_on_the_wrong_queue_or_the_wrong_worker_is_not_run(app, world, cluster):
    right, wrong = (Needs.of({"os": os}).name for os in "ab")
    app.matcher.assert_task({"os": "b"})
    app.matcher.assert_bot({"id": "not a worker", "os": "a"})
    cluster.relay()
    result = world.enqueue(effect.s("x"), dimensions={"os": "a"})
    message = until(lambda: world.redis.lindex(right, 0))
    world.redis.lpush(wrong, message, message.replace(right.encode(), wrong.encode()))
    bot, thief = cluster.bot("b", "os=b"), cluster.plain_worker("thief", "-Q", right)
    until(lambda: bot.output().count("not this worker's") == 2)
    until(lambda: "not this worker's" in thief.output())
    thief.stop()
    assert world.starts() == []
    cluster.bot("a", "os=a")
    assert world.reach(result, "succeeded").worker == "a@local"


@pytest.mark.guarantee("right-machine")
def test_dimensions_change_while_a_worker_runs(app, world, cluster, scratch):
    def have(text):
        (scratch / "next.json").write_text(text)
        (scratch / "next.json").replace(scratch / "dimensions.json")

    cluster.relay()
    bot = cluster.bot("b", "os=a", options=["-Q", "celery"])
    warm = world.enqueue(where.s(), dimensions={"os": "a", "cache": "warm"})
    assert add.delay(1, 2).get(PATIENCE) == 3
    assert world.job(warm).state == "pending"
    have('{"cache": "warm"}')
    assert warm.get(PATIENCE) == "b"

    have('{"cache": 1.5}')
    until(lambda: "the last ones stand" in bot.output())
    assert app.matcher.freshen_up_queues("b@local")
    have("{}")
    until(lambda: consumed(app, "b") == {"celery"})


def test_a_quarantined_worker_finishes_its_job_and_takes_no_other(app, world, cluster):
    cluster.relay()
    bot = cluster.bot("b", "os=a")
    running = world.enqueue(effect.s("running", "gate"), dimensions={"os": "a"})
    until(world.starts)
    app.matcher.quarantine("b@local")
    until(lambda: "No longer consuming" in bot.output())
    held = world.enqueue(where.s(), dimensions={"os": "a"})
    world.open("gate")
    assert running.get(PATIENCE) == "running"
    bot.stop()
    bot.start()
    bot.wait_ready()
    # A relay that has just found the queue served can still publish to it.
    throughout(1.5, lambda: world.job(held).state in ("pending", "queued"))
    app.matcher.release("b@local")
    assert held.get(PATIENCE) == "b"


def test_two_workers_with_one_id_are_reported_and_do_not_fight(world, cluster):
    cluster.relay()
    old = cluster.bot("old", "id=same", "os=a")
    old.wait_ready()
    new = cluster.bot("new", "id=same", "os=b")
    until(lambda: "has the same bot id 'same'" in old.output())
    assert "Took over the bot id 'same'" in new.output()
    assert world.enqueue(where.s(), dimensions={"os": "b"}).get(PATIENCE) == "new"
    throughout(1.5, lambda: world.count("jobs", "task LIKE 'rescan%'") == 2)
    new.stop()
    assert world.enqueue(where.s(), dimensions={"os": "a"}).get(PATIENCE) == "old"


def test_dimensions_from_the_environment_and_a_file(world, cluster, scratch):
    path = scratch / "bot.toml"
    path.write_bytes('cores = 8\r\nos = ["Mac", "Mac 15"]\r\n'.encode("utf-16"))
    env = {"TASKQUEUES_DIMENSIONS": "pool=farm,note=a, b c gpu=apple"}
    cluster.bot("b", "os=Darwin", options=["--dimensions-file", path], env=env).wait_ready()
    assert world.value("SELECT pairs FROM taskqueues.bots") == [
        *("cores:8", "gpu:apple", "id:b@local", "note:a, b c"),
        *("os:Darwin", "os:Mac", "os:Mac 15", "pool:farm"),
    ]


def test_after_three_quick_redis_restarts_workers_consume_only_their_matches(
    app, world, cluster, redis
):
    cluster.standard()
    for os in "ab":
        cluster.bot(os, f"os={os}", "new=1")
        assert world.enqueue(where.s(), dimensions={"os": os}).get(PATIENCE) == os
    for _ in range(3):
        restart(redis)
    for os in "ab":
        assert world.enqueue(where.s(), dimensions={"os": os, "new": 1}).get(PATIENCE) == os
        assert consumed(app, os) == {Needs.of({"os": os, "new": n}).name for n in (None, 1)}
    assert consumed(app, "w") == {"celery", *SYSTEM_QUEUES}


def test_a_job_outwaits_its_queues_expiry(world, cluster):
    relay = cluster.relay()
    cluster.system_worker()
    result = world.enqueue(where.s(), dimensions={"os": "rare"})
    until(lambda: world.count("queues", "scanned"))
    relay.stop()
    world.advance(3 * 86_400)
    assert world.tidy().queues == 0
    relay.start()
    cluster.bot("late", "os=rare")
    assert result.get(PATIENCE) == "late"


def test_a_failing_scan_is_retried_from_its_lowest_unfinished_page(app, world, cluster, configure):
    configure(scan_page_size=2)
    for n in range(7):
        app.matcher.assert_bot({"id": f"b{n}"})
    world.drain_scans()
    world.sql("ALTER TABLE taskqueues.matches ADD CONSTRAINT broken CHECK (bot_id <> 'b4')")
    app.matcher.assert_task({})
    cluster.standard()
    until(lambda: world.count("jobs", "status = 'RETRY'"))
    assert json.loads(world.value("SELECT body FROM all_jobs"))[1] == {"after": "b3"}
    assert (world.count("matches"), world.count("queues", "scanned")) == (5, 0)
    world.sql("ALTER TABLE taskqueues.matches DROP CONSTRAINT broken")
    until(lambda: world.count("queues", "scanned"))
    assert world.count("matches") == 7


def test_a_bot_with_many_queues_listens_to_few_and_misses_none(app, world, cluster, configure):
    configure(bot_poll_seconds=500)  # so it has its first poll and the announcements, and no more
    for n in range(60):
        app.matcher.assert_task({"n": n})
    app.matcher.assert_bot({"id": "not a worker", "n": 7})
    cluster.relay()
    early = world.enqueue(where.s(), dimensions={"n": 7})
    world.reach(early, "queued")
    cluster.bot("b", *(f"n={n}" for n in range(61)))
    assert early.get(PATIENCE) == "b"
    assert consumed(app, "b") == {Needs.of({"n": 7}).name}
    results = [world.enqueue(where.s(), dimensions={"n": n}) for n in range(61)]
    assert {result.get(PATIENCE) for result in results} == {"b"}


def test_a_bot_gets_through_more_busy_queues_than_it_listens_to(app, world, cluster):
    calls = [echo.s().set(dimensions={"a": a, "b": b}) for a in range(20) for b in range(15)]
    cluster.relay()
    cluster.bot("b", *(f"{key}={n}" for key in "ab" for n in range(20))).wait_ready()
    cluster.system_worker()
    world.enqueue_all(calls)
    world.all_ended()
    assert world.count("jobs", "state = 'succeeded' AND worker = 'b@local'") == 300
