"""A tenant gains no turns by giving each of its jobs a queue of its own."""

import time
from collections import Counter

import pytest
from celery import shared_task

from tests.gateway.conftest import Gateway
from tests.project import note_start
from tests.support import until

HAS_TASKS = True


@shared_task(bind=True)
def takes_a_while(self):
    note_start(self, self.request.tags["tenant"])
    time.sleep(0.03)


@pytest.fixture
def by_tenant(configure):
    configure(fair_by="tenant")


@pytest.mark.usefixtures("by_tenant")
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_queue_for_each_job_wins_no_more_turns(app, world, cluster, cli, is_remote):
    gateway = Gateway(cluster, cli).start()
    env = gateway.client("office", "--work", "default").env if is_remote else {}
    cluster.bot("w", "os=Linux", env=env)
    plain = takes_a_while.s().set(dimensions={"os": "Linux"}, tags={"tenant": "plain"})
    world.enqueue_all([plain] * 400)
    until(world.starts)
    spread = plain.clone().set(tags={"tenant": "spread"})
    world.enqueue_all(
        [spread.clone().set(extra_dimensions={"os": f"Linux|{n}"}) for n in range(120)]
    )
    until(lambda: len(world.starts("spread")) >= 100)
    labels = [each["label"] for each in world.starts()]
    since = labels[labels.index("spread") :]
    for at in range(0, len(since) - 40, 10):
        assert Counter(since[at : at + 40])["spread"] <= 28, "".join(x[0] for x in since)
