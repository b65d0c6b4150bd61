"""A job whose ticket vanishes is sent again, however often that happens."""

import json

import pytest

from taskqueues.broker.connection import Broker
from taskqueues.relay.publishing.messages import publish
from taskqueues.relay.recovery.audit import Audit
from taskqueues.store.dispatch import lanes
from tests.project import effect
from tests.support import PATIENCE, until

PLAIN_APP = """
import os
from celery import Celery
app = Celery(broker=os.environ["TASKQUEUES_BROKER_URL"])
@app.task(name={name!r})
def effect(label): print('the task ran')
"""


@pytest.fixture
def resend(app, world):
    """Do as a relay would, over two audits and an hour. `meanwhile` can lose the message."""
    broker, settings = Broker(app, 60), world.parts.settings
    audit = Audit(world.db, settings, broker, lambda _: None, lambda _: None)
    audit.run_once()

    def once(meanwhile):
        world.advance(1)
        taken = lanes.take(world.db, [lanes.Room("celery", 0, 9)])
        publish(world.db, broker, [[job] for job in taken])
        meanwhile()
        world.advance(3600)
        audit.run_once()
        audit.run_once()

    return once


def test_wipes_of_redis_fail_no_job(world, resend):
    result = effect.delay("x")
    for _ in range(12):
        resend(world.redis.flushall)
        assert world.job(result).state == "pending"


def test_a_wait_behind_very_many_plain_messages_fails_no_job(world, resend):
    world.redis.lpush("celery", *[json.dumps({"headers": {}})] * 1000)
    result = effect.delay("x")
    for _ in range(12):
        resend(lambda: None)
        assert world.job(result).state == "pending"


def test_a_plain_celery_worker_cannot_run_a_job_and_status_says_so(world, cluster, cli, resend):
    (world.folder / "plain_app.py").write_text(PLAIN_APP.format(name=effect.name))
    ours = cluster.app_path, dict(cluster.env)
    cluster.app_path, cluster.env["PYTHONPATH"] = "plain_app", str(world.folder)
    (worker := cluster.worker("plain", "--pool=solo")).wait_ready()
    result = effect.delay("x")
    for _ in range(12):
        resend(lambda: until(lambda: not world.redis.llen("celery")))
    assert "only a worker of a taskqueues.App can run it" in worker.output()
    assert "the task ran" not in worker.output()
    for command in (["status"], ["explain", result.id]):
        assert "plain Celery worker" in " ".join(cli(*command, code=3).split())
    cluster.retire([worker])
    cluster.app_path, cluster.env = ours
    cluster.standard()
    assert result.get(PATIENCE) == "x"
