"""No job is lost when Redis or a relay fails."""

import pytest

from taskqueues.relay.publishing.windows import FEWEST_TICKETS
from taskqueues.store.dispatch import lanes
from tests import project
from tests.project import effect
from tests.support import effects, frozen, once_each, restart, throughout, until


@pytest.mark.parametrize(("how", "count"), [("restart", 100), ("flushall", 300)])
@pytest.mark.guarantee("redis-is-disposable")
def test_the_broker_loses_everything(world, cluster, redis, how, count):
    cluster.relay()
    world.enqueue_all(effects(count))
    until(lambda: world.redis.llen("celery") == FEWEST_TICKETS)
    restart(redis) if how == "restart" else world.redis.flushall()
    until(lambda: world.redis.llen("celery") == FEWEST_TICKETS)
    throughout(
        3, lambda: world.redis.llen("celery") == FEWEST_TICKETS
    )  # and no more, over several audits
    cluster.plain_worker()
    world.all_ended()
    assert world.effects() == once_each(count)
    assert len(world.starts()) == count


def test_a_wipe_overrides_the_back_off_of_resends(world, cluster):
    cluster.relay()
    until(lambda: world.redis.exists("taskqueues:epoch"))
    world.reach(effect.delay("x"), "queued")
    until(lambda: world.redis.llen("celery"))
    world.sql("UPDATE taskqueues.live_jobs SET resends = 20")
    world.redis.delete("celery")
    throughout(3, lambda: not world.redis.llen("celery"))
    world.redis.flushall()
    until(lambda: world.redis.llen("celery"), patience=30)  # the back-off would take 60 s


@pytest.mark.guarantee("redis-is-disposable")
def test_one_message_is_deleted_from_among_others(world, cluster):
    cluster.relay()
    world.enqueue_all(effects(10))
    until(lambda: world.redis.llen("celery") == FEWEST_TICKETS)
    assert world.redis.lrem("celery", 1, world.redis.lindex("celery", 2)) == 1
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


@pytest.mark.guarantee("never-early")
def test_a_countdown_outlives_a_redis_restart(world, cluster, redis):
    cluster.standard()
    result = effect.apply_async(["x"], countdown=10)
    throughout(3, lambda: not world.redis.keys("celery*") and not world.redis.keys("unacked*"))
    restart(redis)
    job = world.reach(result, "succeeded")
    assert job.started_at >= job.due_at
    assert world.value("SELECT attempts FROM all_jobs") == 1
    assert len(world.starts()) == 1


def test_enqueueing_while_redis_is_frozen(world, cluster, redis):
    relay = cluster.relay()
    cluster.bot("b", "os=a")
    cluster.wait_ready()
    with frozen(redis):
        world.enqueue_all(effects(20), dimensions={"os": "a"})
        until(lambda: "Redis is unavailable" in relay.output())
    world.all_ended()
    assert world.effects() == once_each(20)


@pytest.mark.guarantee("at-least-once")
def test_a_relay_that_died_between_taking_and_publishing(world, cluster):
    world.enqueue_all(effects(20))
    assert len(lanes.take(world.db, [lanes.Room("celery", 0, 10)])) == 10
    cluster.standard()
    world.all_ended()
    assert world.effects() == once_each(20)


@pytest.mark.guarantee("at-least-once")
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
