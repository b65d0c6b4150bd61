"""What the relay publishes, and when."""

import pytest
from celery.exceptions import TaskRevokedError

from taskqueues.store.dispatch import lanes
from taskqueues.store.dispatch.lanes import Room
from tests.project import add, echo, effect
from tests.support import PATIENCE, throughout, until


def test_a_delayed_job_stays_in_postgres_and_an_expired_one_never_runs(world, cluster):
    cluster.relay()
    never = world.enqueue(effect.s("never"), expires=1)
    later = world.enqueue(effect.s("later"), countdown=3600)
    assert world.reach(never, "expired").attempts == 0
    cluster.plain_worker()
    assert add.delay(1, 2).get(PATIENCE) == 3
    assert (world.job(later).state, world.starts()) == ("pending", [])
    with pytest.raises(TaskRevokedError):
        never.get()
    world.advance(3600)
    assert later.get(PATIENCE) == "later"


def test_the_broker_holds_a_window_and_an_urgent_job_passes_the_backlog(world, cluster, configure):
    configure(broker_window=3)
    world.enqueue_all([effect.s(str(n)) for n in range(100)], priority=6)
    cluster.relay()
    until(lambda: world.redis.llen("celery\x06\x166") == 3)
    world.reach(world.enqueue(effect.s("urgent"), priority=0), "queued")
    throughout(3, lambda: world.redis.llen("celery\x06\x166") == 3)  # several audits
    cluster.plain_worker("w", "--concurrency=1")
    world.all_ended()
    assert [start["label"] for start in world.starts()] == ["urgent", *map(str, range(100))]


def test_a_look_from_a_bookmark_finds_what_a_whole_one_does(app, world):
    world.enqueue_all([echo.s()] * 9)
    lanes.take(world.db, [Room("celery", 0, 2)])
    before = lanes.pending_lanes(world.db)
    taken = lanes.take(world.db, [Room("celery", 0, 3, start=before[0].start)])
    assert taken[0].generation == before[0].first_generation
    [whole], [marked] = lanes.pending_lanes(world.db), lanes.pending_from(world.db, before)
    assert marked._replace(wait=0) == whole._replace(wait=0)
    assert marked.jobs == 5
