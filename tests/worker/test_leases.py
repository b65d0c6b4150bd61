"""No effect is lost or doubled when a worker dies or freezes."""

import signal

import psutil
import pytest

from tests import project
from tests.project import effect
from tests.support import PATIENCE, effects, frozen, once_each, until


@pytest.mark.guarantee("at-least-once")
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


@pytest.mark.guarantee("commits-once")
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


@pytest.mark.guarantee("bounded-losses")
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


@pytest.mark.guarantee("commits-once")
def test_one_message_pushed_ten_times(world, cluster):
    cluster.relay()
    result = (effect.s("one") | effect.si("two")).delay()
    world.redis.lpush("celery", *[until(lambda: world.redis.lindex("celery", 0))] * 10)
    cluster.plain_worker()
    assert result.get(PATIENCE) == "two"
    assert not world.redis.llen("celery")
    assert [start["label"] for start in world.starts()] == ["one", "two"]


@pytest.mark.guarantee("fenced")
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


@pytest.mark.guarantee("fenced")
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
