"""PostgreSQL goes away, and processes fork with connections open."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

from taskqueues import TaskQueuesError
from tests.project import add, effect
from tests.support import PATIENCE, effects, frozen, once_each, throughout, until


def produce(first):
    for n in range(first, first + 20):
        effect.delay(str(n))


@pytest.mark.parametrize("how", ["crash", "freeze"])
@pytest.mark.guarantee("rides-out-outages")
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
