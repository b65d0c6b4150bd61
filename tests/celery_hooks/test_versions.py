"""What only newer versions of Celery and kombu do themselves holds on all of them."""

import socket
import threading

import pytest
from celery import shared_task
from kombu.asynchronous import Hub

from taskqueues.celery_hooks.patches.before_5_7 import wake_for_other_threads
from tests.project import add, effect
from tests.support import PATIENCE, restart, throughout, until

HAS_TASKS = True

pytestmark = pytest.mark.old_celery


@shared_task
def sends_elsewhere():
    add.apply_async((1, 2), queue="elsewhere")


def test_another_thread_wakes_the_event_loop():
    hub, called = Hub(), []
    wake_for_other_threads(hub)
    hub.call_later(10 * PATIENCE, print)  # or the loop would wake by itself each second
    idle, other_end = socket.socketpair()
    hub.add_reader(idle, print)
    other = threading.Thread(target=hub.call_soon, args=(called.append, True))
    hub.on_tick.add(lambda: other.ident or other.start())
    while not called:
        hub.run_once()
    for each in (hub, idle, other_end):
        each.close()


def test_a_job_that_runs_across_a_reconnect_keeps_its_place_in_the_pool(app, world, cluster, redis):
    worker = cluster.standard("--concurrency=1")
    first = effect.delay("first", "gate")
    until(world.starts)
    restart(redis)
    until(lambda: worker.output().count("Connected to redis") > 1)
    second = effect.delay("second")
    until(lambda: world.redis.llen("celery"))
    throughout(1.5, lambda: world.redis.llen("celery"))
    world.open("gate")
    assert [world.reach(job, "succeeded").attempts for job in (first, second)] == [1, 1]


def test_a_worker_does_not_come_to_serve_a_queue_that_it_sends_to(app, world, cluster, redis):
    worker = cluster.standard("--pool=threads")
    sends_elsewhere.delay().get(PATIENCE)
    restart(redis)
    until(lambda: worker.output().count("Connected to redis") > 1)
    assert add.delay(1, 2).get(PATIENCE) == 3
    [queues] = until(app.control.inspect(timeout=5, limit=1).active_queues).values()
    assert "elsewhere" not in [queue["name"] for queue in queues]
