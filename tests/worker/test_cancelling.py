"""Cancelling and revoking jobs."""

import pytest
from celery import Celery, chord

from taskqueues.testing import drain
from tests.project import add, effect
from tests.support import PATIENCE, command, throughout, until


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


def test_a_revoked_jobs_id_can_be_used_again(app, world, cluster):
    cluster.standard()
    effect.apply_async(["old"], task_id="x", countdown=3600).revoke()
    app.control.revoke("never used")
    inspect = app.control.inspect(timeout=PATIENCE, limit=1)
    until(lambda: len(inspect.revoked()["w@local"]) == 2)
    for name in ("x", "never used"):
        assert world.reach(effect.apply_async([name], task_id=name), "succeeded")


@pytest.mark.old_celery
def test_a_revoked_step_runs_once_it_is_retried_and_a_revoked_callback_does_not(
    app, world, cluster
):
    cluster.standard()
    callback = effect.si("callback").set(task_id="callback")
    second = (effect.s("a", "gate").set(link=callback) | effect.si("b")).delay()
    until(world.starts)
    app.control.revoke([second.id, "callback"])
    app.jobs.retry(second.id)
    until(lambda: app.AsyncResult("callback").state == "REVOKED")
    world.open("gate")
    assert second.get(PATIENCE) == "b"
    assert (app.jobs.get("callback").state, world.effects()) == ("cancelled", {"a": 1, "b": 1})


def test_celerys_command_revokes_in_the_row_with_no_worker_there(app, world):
    result = effect.delay("x")
    argv = ["-A", "tests.project", "control", "--timeout=0.1", "revoke", result.id]
    command(*argv, module="celery")
    assert world.job(result).state == "cancelled"


@pytest.mark.old_celery
def test_a_revoke_by_stamp_is_stored_with_no_worker_there(app, world):
    def step(label, run=None):
        made = effect.si(label)
        if run:
            made.stamp(run=run)
        return made

    step("job", "7").delay()
    step("other stamp", "8").delay()
    (step("first") | step("later step", ["6", "7"])).delay()
    chord([step("member")], step("body", "7")).delay()
    app.control.revoke_by_stamped_headers({"run": "7"})
    drain()
    assert world.effects().keys() == {"other stamp", "first", "member"}


def test_a_revoke_by_stamp_holds_until_the_job_is_retried(app, world, cluster):
    cluster.standard()
    app.control.broadcast(
        "revoke_by_stamped_headers",
        {"headers": {"run": "7"}},
        reply=True,
        timeout=PATIENCE,
        limit=1,
    )
    stamped = effect.s("x")
    stamped.stamp(run="7")
    result = stamped.delay()
    world.reach(result, "cancelled")
    app.jobs.retry(result.id)
    assert world.reach(result, "succeeded")


def test_a_revoked_message_and_a_terminated_run_each_send_task_revoked(app, world, cluster):
    cluster.env["PROJECT_NOTES_SIGNALS"] = "1"
    cluster.standard("--concurrency=1", "--prefetch-multiplier=2")
    running, queued = effect.delay("x", "never"), effect.delay("y")
    until(world.starts)
    world.fetched(queued)
    app.control.revoke([queued.id, running.id], terminate=True)
    for result in (running, queued):
        until(lambda job=result: world.starts(f"{effect.name} {job.id} revoked, expired=False"))


def test_terminate_stops_a_greenlet(app, world, cluster):
    cluster.standard("--pool=gevent", "--concurrency=1")
    result = effect.delay("x", "never")
    until(world.starts)
    app.jobs.cancel(result.id, terminate=True)
    assert add.delay(1, 2).get(PATIENCE) == 3
