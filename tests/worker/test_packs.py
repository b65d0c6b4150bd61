"""Many jobs in one message."""

import re
import signal

import pytest
from celery import group

from taskqueues import TaskQueuesError, enqueue_many
from tests.project import add, batched, effect
from tests.support import PATIENCE, throughout, until


def fill(world, hows, **options):
    with world.app.engine.begin() as connection:
        signatures = [batched.s(str(n), how) for n, how in enumerate(hows)]
        return enqueue_many(connection, signatures, **options)


def test_each_job_of_a_batch_keeps_its_own_state(app, world, cluster):
    hows = [None, "session", "fail", "retry", None, None, None] + [None] * 18
    results = fill(world, hows, headers={"tenant": "a"}, dimensions={"os": "a"})
    chained = world.enqueue(batched.s("first") | effect.si("second"), dimensions={"os": "a"})
    app.matcher.assert_bot({"id": "not a worker", "os": "a"})
    cluster.relay()
    queue = world.reach(chained.parent, "queued").queue
    until(lambda: world.redis.llen(queue) == 3)
    world.redis.lpush(queue, *world.redis.lrange(queue, 0, -1))
    app.jobs.cancel(results[4].id)
    world.sql("UPDATE taskqueues.payloads SET body = '?' WHERE id = :id", id=results[5].id)
    cluster.bot("b", "os=a")
    world.all_ended()

    states = [world.job(result).state for result in results]
    assert states[:6] == ["succeeded", "succeeded", "failed", "succeeded", "cancelled", "failed"]
    assert set(states[6:]) == {"succeeded"}
    assert results[0].get() == ["0", results[0].id, {"tenant": "a"}]
    assert world.effects() == {"1": 1, "second": 1}
    assert len(world.starts()) == 25 - 2 + 1 + 2
    assert world.enqueue(batched.s("lone"), dimensions={"os": "a"}).get(PATIENCE)[0] == "lone"


def test_a_lost_batch_comes_again_singly_so_only_the_culprit_fails(world, cluster, configure):
    configure(max_lost_deliveries=1)
    results = fill(world, ["session", None, "die", "session", None])
    cluster.standard()
    world.all_ended()
    assert [world.job(result).state == "failed" for result in results] == [0, 0, 1, 0, 0]
    assert world.effects() == {"0": 1, "3": 1}


def test_a_batch_keeps_its_leases_and_outlives_a_wipe_and_its_worker(world, cluster, configure):
    configure(lease_seconds=2)
    fill(world, ["wait", *["session"] * 9])
    cluster.relay()
    until(lambda: world.redis.llen("celery") == 1)
    world.redis.flushall()
    first = cluster.plain_worker("first")
    until(world.starts)
    throughout(5, lambda: world.count("jobs", "state = 'running' AND attempts = 1") == 10)
    first.signal_group(signal.SIGKILL)
    world.open("gate")
    cluster.plain_worker("second")
    world.all_ended()
    assert world.effects() == {str(n): 1 for n in range(1, 10)}


@pytest.mark.parametrize("limit", ["--time-limit=1", "--soft-time-limit=1"])
def test_a_time_limit_fails_only_the_job_that_overruns_it(world, cluster, limit):
    results = fill(world, ["session", "wait", "session"])
    cluster.standard(limit)
    world.all_ended()
    assert [world.job(result).state for result in results] == ["succeeded", "failed", "succeeded"]
    assert re.search("TimeLimitExceeded", world.job(results[1]).error)
    assert world.effects() == {"0": 1, "2": 1}


def test_a_job_with_a_limit_of_its_own_is_not_packed(app, world):
    group(batched.s("a").set(time_limit=5), batched.s("b").set(soft_time_limit=5)).delay()
    batched.delay("c")
    assert world.sql("SELECT batch_size FROM all_jobs ORDER BY generation") == [
        (1,),
        (1,),
        (10,),
    ]
    oversized = app.task(add.run, name="oversized", batch_size=501, shared=False)
    with pytest.raises(TaskQueuesError, match="batch_size is 501"):
        oversized.delay(1, 2)


def test_terminating_one_job_frees_the_rest_of_its_batch(app, world, cluster):
    hung, other = fill(world, ["wait", "session"])
    cluster.standard()
    until(world.starts)
    app.jobs.cancel(hung.id, terminate=True)
    assert world.reach(other, "succeeded").attempts == 2
