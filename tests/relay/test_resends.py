"""No job is sent again without end, and none fails only because it had to wait."""

import json

import pytest

from taskqueues.broker.connection import Broker
from taskqueues.relay.publishing.messages import publish
from taskqueues.relay.recovery.audit import Audit
from taskqueues.store.dispatch import lanes
from taskqueues.store.dispatch.resends import MOST_RESENDS
from tests.project import effect, plain
from tests.support import until

PLAIN_APP = """
import os
from celery import Celery
app = Celery(broker=os.environ["TASKQUEUES_BROKER_URL"])
@app.task(name={name!r})
def effect(label): pass
"""


@pytest.fixture
def resend(app, world):
    """Do as a relay would, over two audits and an hour. `meanwhile` can lose the message."""
    broker, settings = Broker(app, 60), world.parts.settings
    audit = Audit(world.db, settings, broker, lambda _: None, lambda _: None)
    audit.run_once()

    def once(meanwhile):
        world.advance(1)
        taken = lanes.take(world.db, [lanes.Room("celery", 0, 9, 9, 999)])
        publish(world.db, settings, broker, [[job] for job in taken])
        meanwhile()
        world.advance(3600)
        audit.run_once()
        audit.run_once()

    return once


def test_a_job_fails_if_a_plain_celery_worker_keeps_taking_it(world, cluster, resend):
    (world.folder / "plain_app.py").write_text(PLAIN_APP.format(name=effect.name))
    cluster.app_path, cluster.env["PYTHONPATH"] = "plain_app", str(world.folder)
    cluster.worker("plain", "--pool=solo").wait_ready()
    result = effect.delay("x")
    for _ in range(MOST_RESENDS):
        assert world.job(result).state == "pending"
        resend(lambda: until(lambda: not world.redis.llen("celery")))
    job = world.job(result)
    assert job.state == "failed"
    assert "'celery' is consumed by a plain Celery worker" in job.error


def test_wipes_of_redis_fail_no_job(world, resend):
    result = effect.delay("x")
    for _ in range(2 * MOST_RESENDS):
        resend(world.redis.flushall)
        assert world.job(result).state == "pending"


def test_a_wait_behind_very_many_plain_messages_fails_no_job(world, resend):
    world.redis.lpush("celery", *[json.dumps({"headers": {}})] * 1000)
    result = effect.delay("x")
    for _ in range(2 * MOST_RESENDS):
        resend(lambda: None)
        assert world.job(result).state == "pending"


def test_a_wait_in_a_busy_worker_fails_no_job(world, cluster, configure, resend):
    configure(presence_seconds=10**6)  # so that the moved clock does not make the worker look dead
    cluster.worker("w", "--concurrency=1", "--prefetch-multiplier=100").wait_ready()
    until(lambda: world.count("presence"))
    plain.delay("first", "gate")
    until(world.starts)
    result = effect.delay("waits")
    for _ in range(2 * MOST_RESENDS):
        resend(lambda: until(lambda: not world.redis.llen("celery")))
        assert world.job(result).state == "pending"
    resend(lambda: (world.open("gate"), world.reach(result, "succeeded")))
    assert len(world.starts("waits")) == 1
