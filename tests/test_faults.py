"""Nothing is lost, and no effect is doubled, when a process or a server fails."""

import json
import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from taskqueues import TaskQueuesError
from taskqueues.jobs.relay import lanes
from tests import project
from tests.project import add, effect
from tests.support import PATIENCE, frozen, restart, throughout, until


def once_each(count):
    return {str(n): 1 for n in range(count)}


def effects(count, *args):
    return [effect.s(str(n), *args) for n in range(count)]


@pytest.mark.parametrize(("how", "count"), [("restart", 100), ("flushall", 1000)])
def test_the_broker_loses_everything(world, cluster, redis, how, count):
    cluster.relay()
    world.enqueue_all(effects(count))
    until(lambda: world.redis.llen("celery") == count)
    restart(redis) if how == "restart" else world.redis.flushall()
    until(lambda: world.redis.llen("celery") == count)
    throughout(3, lambda: world.redis.llen("celery") == count)  # and no more, over several audits
    cluster.plain_worker()
    world.all_ended()
    assert world.effects() == once_each(count)
    assert len(world.starts()) == count


def test_a_wipe_overrides_the_back_off_of_resends(world, cluster):
    cluster.relay()
    world.reach(effect.delay("x"), "queued")
    until(lambda: world.redis.llen("celery"))
    world.sql("UPDATE taskqueues.jobs SET resends = 20")
    world.redis.delete("celery")
    throughout(3, lambda: not world.redis.llen("celery"))
    world.redis.flushall()
    until(lambda: world.redis.llen("celery"), patience=30)  # the back-off would take 60 s


def test_one_message_is_deleted_from_among_others(world, cluster):
    cluster.relay()
    world.enqueue_all(effects(10))
    until(lambda: world.redis.llen("celery") == 10)
    assert world.redis.lrem("celery", 1, world.redis.lindex("celery", 4)) == 1
    cluster.plain_worker()
    world.all_ended()
    assert world.effects() == once_each(10)


def test_a_lost_message_is_missed_behind_plain_celery_messages(world, cluster):
    for n in range(150):
        project.plain.delay(str(n))
    cluster.relay()
    effect.delay("job")
    until(lambda: world.redis.llen("celery") == 151)
    throughout(3, lambda: world.redis.llen("celery") == 151)
    world.redis.lpop("celery")
    until(lambda: world.redis.llen("celery") == 151)


def test_a_countdown_outlives_a_redis_restart(world, cluster, redis):
    cluster.standard()
    result = effect.apply_async(["x"], countdown=10)
    throughout(3, lambda: not world.redis.keys("celery*") and not world.redis.keys("unacked*"))
    restart(redis)
    job = world.reach(result, "succeeded")
    assert job.started_at >= job.due_at
    assert world.value("SELECT resends FROM taskqueues.jobs") == 0
    assert len(world.starts()) == 1


def test_countdown_and_running_time_beyond_the_visibility_timeout(world, cluster, monkeypatch):
    options = {"visibility_timeout": 1, "unacked_restore_interval": 0.2}
    options["unacked_restore_throttle"] = 1
    conf = {"broker_transport_options": options, "task_acks_late": True}
    monkeypatch.setenv("PROJECT_CONF", json.dumps(conf))
    cluster.standard("--concurrency=3")
    effect.delay("long", "gate")
    until(world.starts)
    delayed = effect.apply_async(["delayed"], countdown=3)
    project.plain.delay("plain", "gate")
    until(lambda: len(world.starts("plain")) > 1)  # the time-out has struck plain Celery's message
    world.open("gate")
    delayed.get(PATIENCE)
    world.all_ended()
    assert [len(world.starts(label)) for label in ("delayed", "long")] == [1, 1]


def test_a_worker_that_shuts_down_puts_back_the_messages_it_has_not_started(world, cluster):
    jobs = world.enqueue_all(effects(3, "gate"))
    relay = cluster.relay()
    until(lambda: world.redis.llen("celery") == 3)
    relay.stop()  # so that no audit makes up for a loss
    worker = cluster.worker("w", "--concurrency=1", "--prefetch-multiplier=4")
    until(lambda: world.starts() and not world.redis.llen("celery"))
    assert not world.redis.exists("unacked")
    worker.ask_to_stop()
    until(lambda: "Warm shutdown" in worker.output())
    world.open("gate")
    until(lambda: not worker.alive)
    assert world.redis.llen("celery") == 3 - len(world.starts()) > 0
    cluster.plain_worker("next")
    assert [world.reach(job, "succeeded").attempts for job in jobs] == [1, 1, 1]


def test_enqueueing_while_redis_is_frozen(world, cluster, redis):
    relay = cluster.relay()
    cluster.bot("b", "os=a")
    cluster.wait_ready()
    with frozen(redis):
        world.enqueue_all(effects(20), dimensions={"os": "a"})
        until(lambda: "Redis is unavailable" in relay.output())
    world.all_ended()
    assert world.effects() == once_each(20)


def test_a_killed_workers_job_is_finished_by_another(world, cluster, configure):
    configure(lease_seconds=2)
    first = cluster.standard()
    result = (effect.s("x", "gate") | effect.si("next")).delay()
    until(world.starts)
    first.signal_group(signal.SIGKILL)
    world.open("gate")
    cluster.plain_worker("second")
    assert result.get(PATIENCE) == "next"
    job = world.job(result.parent)
    assert (job.attempts, job.worker) == (2, "second@local")
    assert world.effects() == {"x": 1, "next": 1}


def test_a_worker_killed_between_a_chains_steps(world, cluster, configure):
    configure(lease_seconds=2)
    cluster.relay()
    first = cluster.plain_worker("first", env={"PROJECT_DIES_ON_SUCCESS": "1"})
    result = (effect.s("one") | effect.si("two")).delay()
    until(lambda: not first.alive)
    assert (len(world.starts()), world.effects()) == (1, {})
    cluster.plain_worker("second")
    assert result.get(PATIENCE) == "two"
    assert world.effects() == {"one": 1, "two": 1}


def test_a_task_that_kills_its_process_fails_after_five_deliveries(world, cluster):
    cluster.standard()
    poison = project.suicide.apply_async(["poison"], link_error=project.on_error.s())
    world.enqueue_all(effects(20))
    job = world.reach(poison, "failed")
    assert "gave up after 5 lost deliveries" in job.error
    assert "SIGKILL" in job.error
    assert job.attempts == len(world.starts("poison")) == 5
    world.all_ended()
    assert world.effects() == once_each(20)
    until(lambda: world.starts("errback TaskQueuesError"))


def test_one_message_pushed_ten_times(world, cluster):
    cluster.relay()
    result = (effect.s("one") | effect.si("two")).delay()
    world.redis.lpush("celery", *[until(lambda: world.redis.lindex("celery", 0))] * 10)
    worker = cluster.plain_worker()
    assert result.get(PATIENCE) == "two"
    until(lambda: worker.output().count("not this worker's") >= 10)
    assert [start["label"] for start in world.starts()] == ["one", "two"]


def test_a_frozen_owner_commits_nothing_blocks_nobody_and_is_stopped(world, cluster, configure):
    configure(lease_seconds=2)
    world.sql("INSERT INTO counters VALUES ('n', 0)")
    owner = cluster.standard()
    result = project.count_then_wait.delay("x", "gate")
    [start] = until(world.starts)
    with frozen(owner):
        cluster.plain_worker("successor")
        until(lambda: len(world.starts()) == 2)  # so it got the row lock that the owner held
    until(lambda: not psutil.pid_exists(start["pid"]))
    world.open("gate")
    assert world.reach(result, "succeeded").worker == "successor@local"
    assert (world.effects(), world.value("SELECT value FROM counters")) == ({"x": 1}, 1)


def test_a_thread_that_lost_its_lease_is_fenced(world, cluster, configure):
    configure(lease_seconds=2)
    owner = cluster.standard("--pool=threads")
    result = (effect.s("x", "gate") | effect.si("next")).delay()
    until(world.starts)
    with frozen(owner):
        world.open("gate")
        cluster.plain_worker("successor")
        assert result.get(PATIENCE) == "next"
    until(lambda: "nothing was committed" in owner.output())
    assert world.effects() == {"x": 1, "next": 1}


def test_a_relay_that_died_between_taking_and_publishing(world, cluster):
    world.enqueue_all(effects(20))
    assert len(lanes.take(world.outbox.db, lanes.pending_lanes(world.outbox.db), 10)) == 10
    cluster.standard()
    world.all_ended()
    assert world.effects() == once_each(20)


def test_two_relays_of_which_one_is_killed_again_and_again(world, cluster, configure):
    configure(broker_window=20)
    doomed, _ = cluster.relay("doomed"), cluster.relay("steady")
    cluster.plain_worker()
    cluster.wait_ready()
    for round in range(3):
        world.enqueue_all(effects(600)[round * 200 :][:200])
        until(lambda n=round: len(world.starts()) > n * 200 + 20)
        restart(doomed)
    world.all_ended()
    assert world.effects() == once_each(600)
    assert len(world.starts()) == 600


@pytest.mark.parametrize("how", ["crash", "freeze"])
def test_postgres_is_away_for_longer_than_a_lease(world, cluster, postgres, configure, how):
    configure(lease_seconds=3)
    cluster.relay()
    cluster.bot("b", "os=a", options=["-c", "4", "-Q", "celery"])
    long, ends_meanwhile = effect.delay("long", "gate"), effect.delay("meanwhile", "outage")
    until(lambda: len(world.starts()) == 2)
    world.enqueue_all(effects(300))
    until(lambda: len(world.starts()) > 30)

    def outage():
        world.open("outage")
        throughout(7, lambda: all(role.alive for role in cluster.roles))

    if how == "freeze":
        with frozen(postgres):
            outage()
    else:
        postgres.kill()
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(ends_meanwhile.get, PATIENCE)
            with pytest.raises(TaskQueuesError, match="PostgreSQL is unavailable"):
                add.delay(1, 2)
            outage()
            postgres.start()
            assert waiting.result() == "meanwhile"

    throughout(5, lambda: world.job(long).state == "running")
    world.open("gate")
    world.enqueue(effect.s("new kind"), dimensions={"os": "a"})
    world.all_ended()
    assert world.effects() == once_each(300) | {"long": 1, "meanwhile": 1, "new kind": 1}
    assert len(world.starts("long")) == len(world.starts("meanwhile")) == 1


def test_a_job_whose_session_broke_runs_again_and_is_no_failure(world, cluster, postgres):
    world.sql("INSERT INTO counters VALUES ('n', 0)")
    cluster.standard()
    result = project.count_then_wait.apply_async(("x", "gate"), link_error=project.on_error.s())
    until(world.starts)
    restart(postgres)
    world.open("gate")
    assert world.reach(result, "succeeded").attempts == 2
    assert world.value("SELECT value FROM counters") == 1
    assert [start["label"] for start in world.starts()] == ["x", "x"]


def produce(first):
    for n in range(first, first + 20):
        effect.delay(str(n))


def test_a_producer_that_forks_with_connections_open(world, cluster):
    cluster.standard()
    produce(0)
    context = multiprocessing.get_context("fork")
    children = [context.Process(target=produce, args=[first]) for first in (20, 40, 60)]
    for child in children:
        child.start()
    produce(80)
    for child in children:
        child.join(PATIENCE)
    assert [child.exitcode for child in children] == [0, 0, 0]
    world.all_ended()
    assert world.effects() == once_each(100)


def test_garbled_messages_are_dropped_and_their_jobs_sent_again(world, cluster):
    def changed(message, change):
        found = json.loads(message)
        change(found)
        return json.dumps(found)

    damage = [
        lambda _: b"\xff not JSON",
        lambda _: "[]",
        lambda m: changed(m, lambda found: found.update(body="bm90IEpTT04=")),
        lambda m: changed(m, lambda found: found.update(body="WzFd")),
        lambda m: changed(m, lambda found: found.update(headers=None)),
        lambda m: changed(m, lambda found: found["headers"].pop("id")),
        lambda m: changed(m, lambda found: found["headers"].update(taskqueues="?")),
        lambda m: changed(m, lambda found: found["headers"].update(timelimit=5)),
        lambda m: changed(m, lambda found: found["properties"].pop("delivery_tag")),
    ]
    cluster.relay()
    world.enqueue_all(effects(len(damage)))
    until(lambda: world.redis.llen("celery") == len(damage))
    for index, garble in enumerate(damage):
        world.redis.lset("celery", index, garble(world.redis.lindex("celery", index)))
    worker = cluster.plain_worker()
    world.all_ended()
    assert world.effects() == once_each(len(damage))
    assert len(world.starts()) == len(damage)
    assert worker.alive


def test_a_garbled_row_fails_alone(world, cluster):
    routed = "queue = 'dim.x', route = "
    damage = [
        "envelope = 'not JSON'",
        "envelope = '[]'",
        "body = 'not JSON'",
        "body = '[1, 2]'",
        f"{routed} '7'",
        f"""{routed} '{{"dimensions": {{"pool": ["other"]}}}}'""",
        """queue = '', slice = -1, review_at = now(), route = '{"slices": 1}'""",
    ]
    bad = world.enqueue_all([effect.s("bad")] * len(damage))
    for result, change in zip(bad, damage, strict=True):
        world.sql(f"UPDATE taskqueues.jobs SET {change} WHERE id = :id", id=result.id)
    world.enqueue_all(effects(10))
    cluster.standard()
    for result in bad:
        assert "garbled" in world.reach(result, "failed").error
    world.all_ended()
    assert world.effects() == once_each(10)


def test_a_worker_with_unacknowledged_messages_outlives_redis(world, cluster, redis, monkeypatch):
    monkeypatch.setenv("PROJECT_CONF", json.dumps({"task_acks_late": True}))
    worker = cluster.standard()
    effect.delay("held", "gate")
    until(world.starts)
    for losses in (1, 2):
        redis.kill()
        until(lambda n=losses: worker.output().count("Connection to broker lost") >= n)
        redis.start()
        effect.delay(f"held {losses}", f"gate {losses}")
        until(lambda n=losses: len(world.starts()) > n)
        world.open("gate")
    assert "Unrecoverable" not in worker.output()


def test_a_job_that_starts_as_redis_is_lost_keeps_its_lease(world, cluster, redis, configure):
    configure(lease_seconds=2)
    worker = cluster.standard("--concurrency=1")
    effect.delay("first")
    until(lambda: "succeeded in" in worker.output())
    inspect = world.app.control.inspect(timeout=PATIENCE, limit=1)
    until(lambda: inspect.active() == {"w@local": []})
    child = psutil.Process(world.starts()[0]["pid"])
    child.suspend()
    try:
        result = effect.delay("second", "gate")
        until(lambda: result.id in worker.output())
        for _ in range(2):  # a whole turn of the event loop, which writes the job to the pool
            assert inspect.ping()
        redis.kill()
        until(lambda: "Connection to broker lost" in worker.output())
    finally:
        child.resume()
    until(lambda: world.starts("second"))
    throughout(5, lambda: world.job(result).state == "running")
    world.open("gate")
    assert world.reach(result, "succeeded").attempts == 1
