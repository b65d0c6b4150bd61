"""Redis holds about a second's worth of each queue, and nothing starves."""

import pytest

from taskqueues import Slice, enqueue_many
from taskqueues.matching.identity import Needs
from taskqueues.relay.publishing.windows import FEWEST_TICKETS, Windows
from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import PendingLane
from tests import project
from tests.project import batched, echo, effect, where
from tests.support import PATIENCE, effects, throughout, until


def fill(app, signatures, **options):
    with app.engine.begin() as connection:
        return enqueue_many(connection, signatures, **options)


@pytest.mark.parametrize("rate", [0, 2, 50, 600, 20_000])
def test_a_window_settles_at_a_seconds_worth_and_keeps_workers_fed(rate):
    now, held, wanted, fed = 0, 0, 0, 0
    made = Windows(Settings(), lambda: now)
    while now < 20:
        room = made.room_in(PendingLane("q", 0, "~", -1, 1, held))
        made.note_published(room.lane, room.jobs)
        held += room.jobs
        peak, pause = held, made.pause_for(room.lane)
        now, wanted = now + pause, wanted % 1 + rate * pause
        fed += min(held, int(wanted))
        held -= min(held, int(wanted))
    assert 0.8 * min(max(rate, 4), 1000) <= peak <= 1.2 * min(max(rate, 4), 1000)
    assert fed >= 0.95 * 20 * rate


def test_a_queue_that_nobody_consumes_has_a_few_messages_and_few_bytes(app, world, cluster):
    fill(app, effects(50), queue="single")
    fill(app, [batched.s(str(n)) for n in range(200)], queue="batched")
    fill(app, [echo.s("x" * 600_000)] * 4, queue="large")
    cluster.relay()

    def lengths():
        return [world.redis.llen(queue) for queue in ("single", "batched", "large")]

    until(lambda: lengths() == [FEWEST_TICKETS, FEWEST_TICKETS, 4])
    throughout(3, lambda: lengths() == [FEWEST_TICKETS, FEWEST_TICKETS, 4])
    assert world.redis.memory_usage("large") < 5000


def test_every_free_slot_gets_a_job(app, world, cluster):
    fill(app, effects(100, "never"))
    cluster.standard("--pool=threads", "--concurrency=60")
    until(lambda: len(world.starts()) == 60)


def test_a_backlog_drains_through_a_small_redis(app, world, cluster):
    world.redis.config_set("maxmemory", "8mb")
    fill(app, [project.quiet.s("x" * 2000)] * 2400)
    cluster.relay()
    until(lambda: world.redis.llen("celery"))
    cluster.plain_worker("w", "--loglevel=WARNING")
    world.all_ended()
    assert world.count("ended_jobs", "state = 'succeeded'") == 2400
    assert "errorstat_OOM" not in world.redis.info("errorstats")


def test_dead_messages_do_not_pile_up_even_behind_a_live_one(app, world, cluster):
    cluster.relay()
    project.plain.delay("plain")
    alive = effect.delay("alive")
    for _ in range(4):
        wave = fill(app, effects(50), expires=3600)
        world.reach(wave[0], "queued")
        world.advance(3600)
        world.reach(wave[-1], "expired")
    until(lambda: world.redis.llen("celery") == 2)
    assert alive.id.encode() in world.redis.lindex("celery", 0)
    app.jobs.cancel(alive.id)
    until(lambda: world.redis.llen("celery") == 1)


def test_a_bots_queues_take_turns_while_its_subscriptions_change(app, world, cluster):
    backlog = fill(app, [project.sleeps.s(0.05)] * 2000, dimensions={"n": "backlog"})
    cluster.relay()
    cluster.bot("b", "n=backlog", *(f"n={n}" for n in range(12)))
    world.reach(backlog[0], "succeeded")
    others = []
    for n in range(12):
        others += fill(app, [where.s()] * 2, dimensions={"n": n})
        until(lambda n=n: Needs.of({"n": n}).name in cluster.roles[1].output())
    assert {result.get(PATIENCE) for result in others} == {"b"}
    assert world.job(backlog[-1]).state == "pending"


def test_a_flood_of_expiries_holds_up_neither_placing_nor_publishing(app, world, cluster):
    steps = project.add.s(1, 2)
    for _ in range(20):
        steps |= project.add.s(1)
    chained = world.enqueue(steps, expires=0, queue="none")
    fill(app, [echo.s()] * 30_000, expires=0, queue="none")
    app.matcher.assert_bot({"id": "b", "os": "a"})
    sliced, plain = world.enqueue(where.s(), slices=[Slice({"os": "a"}, 60)]), where.delay()
    cluster.relay()
    until(lambda: not world.count("live_jobs", "queue = 'none'"))
    published = "SELECT max(queued_at) FROM taskqueues.live_jobs WHERE id IN (:sliced, :plain)"
    published_at = world.value(published, sliced=sliced.id, plain=plain.id)
    assert (world.job(sliced).state, world.job(plain).state) == ("queued", "queued")
    assert world.count("ended_jobs", "ended_at > :at", at=published_at) > 15_000
    assert chained.state == "REVOKED"
