"""Cancelling and revoking jobs."""

from celery import Celery

from tests.project import add, effect
from tests.support import PATIENCE, throughout, until


def log_of(cluster, result):
    return "\n".join(line for line in cluster.roles[-1].output().splitlines() if result.id in line)


def test_cancelling_before_the_start_ends_the_chain(app, world, cluster):
    cluster.relay()
    steps = (effect.s("a") | effect.s()).delay()
    revoked = effect.delay("revoked")
    world.reach(revoked, "queued")
    assert app.jobs.cancel(steps.parent.id) is True
    assert app.jobs.cancel(steps.parent.id) is False
    revoked.revoke()  # no worker is there to hear it
    cluster.plain_worker()
    assert add.delay(1, 2).get(PATIENCE) == 3
    assert (world.job(steps.parent).state, steps.state) == ("cancelled", "REVOKED")
    assert (world.job(revoked).state, world.starts()) == ("cancelled", [])


def test_cancelling_a_running_job_fences_it_and_terminate_kills_it(app, world, cluster, configure):
    configure(lease_seconds=2)
    cluster.standard()
    fenced, killed = effect.delay("fenced", "gate"), effect.delay("killed", "never")
    until(lambda: len(world.starts()) == 2)
    app.jobs.cancel(fenced.id)
    app.jobs.cancel(killed.id, terminate=True)
    assert add.delay(1, 2).get(PATIENCE) == 3  # so the killed one's slot is free
    throughout(3, lambda: "stopping it" not in log_of(cluster, fenced))
    world.open("gate")
    until(lambda: "nothing was committed" in log_of(cluster, fenced))
    assert world.effects() == {}
    assert world.job(fenced).state == world.job(killed).state == "cancelled"


def test_a_plain_clients_revoke_ends_the_row_and_a_retry_overrules_it(app, world, cluster, redis):
    worker = cluster.standard()
    waiting, running = effect.apply_async(["w"], countdown=3600), effect.delay("r", "never")
    until(world.starts)
    with Celery(broker=redis.url, set_as_current=False) as plain:
        plain.control.revoke([waiting.id, running.id], terminate=True)
    assert world.reach(running, "cancelled").attempts == 1
    world.advance(3600)
    world.reach(waiting, "cancelled")
    app.jobs.retry(waiting.id)
    assert app.AsyncResult(waiting.id).get(PATIENCE) == "w"
    assert worker.alive
