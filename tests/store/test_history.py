"""Each job's attempts, and what a change of state writes."""

import signal
from itertools import pairwise

import pytest

from taskqueues import JobNotFound
from taskqueues.testing import drain
from tests.project import add, echo, effect, flaky
from tests.support import PATIENCE, until


def outcomes(app, result):
    return [(each.number, each.outcome) for each in app.jobs.history(result.id)]


@pytest.mark.guarantee("full-history")
def test_history_follows_a_job_from_worker_to_worker(app, cli, world, cluster, configure):
    configure(lease_seconds=2)
    result = effect.delay("x", "gate")
    assert app.jobs.history(result.id) == []
    first = cluster.standard()
    until(world.starts)
    [running] = app.jobs.history(result.id)
    assert (running.worker, running.ended_at, running.outcome) == ("w@local", None, None)
    first.signal_group(signal.SIGKILL)
    world.open("gate")
    cluster.plain_worker("second")
    result.get(PATIENCE)

    lost, done = app.jobs.history(result.id)
    assert (lost.number, lost.outcome, lost.error) == (1, "lost", "its worker's lease lapsed")
    assert (done.number, done.worker, done.outcome, done.error) == (
        2,
        "second@local",
        "succeeded",
        None,
    )
    assert running.started_at == lost.started_at < lost.ended_at < done.started_at < done.ended_at
    shown = cli("jobs", "show", result.id, "--json")["history"]
    assert [(each["worker"], each["outcome"]) for each in shown] == [
        ("w@local", "lost"),
        ("second@local", "succeeded"),
    ]
    assert "lease lapsed" in cli("jobs", "show", result.id)


def run_out(world):
    while drain(propagate=False):
        world.advance(1)


def test_a_retry_gives_the_whole_budget_back_and_keeps_the_history(app, world):
    result = flaky.delay("x", 9)
    run_out(world)
    app.jobs.retry(result.id)
    run_out(world)
    budget = ["retried"] * 3 + ["failed"]
    assert outcomes(app, result) == list(enumerate(budget * 2, 1))
    assert all("KeyError" in each.error for each in app.jobs.history(result.id))


@pytest.mark.guarantee("full-history")
def test_history_is_bounded_and_goes_with_its_job(app, world):
    result = flaky.delay("x", 9)
    for _ in range(8):
        run_out(world)
        app.jobs.retry(result.id)
    app.jobs.cancel(result.id)
    attempts = app.jobs.history(result.id)
    assert [each.number for each in attempts] == list(range(8, 33))
    assert all(earlier.ended_at <= later.started_at for earlier, later in pairwise(attempts))
    assert world.count("attempts") == 25
    world.advance(15 * 86_400)
    assert world.prune() == 1
    assert world.count("attempts") == world.count("payloads") == 0
    with pytest.raises(JobNotFound):
        app.jobs.history(result.id)


def test_a_new_job_under_an_old_id_has_no_history(app, world):
    flaky.apply_async(("x", 9), task_id="same")
    run_out(world)
    result = add.apply_async((1, 2), task_id="same")
    assert (outcomes(app, result), result.state) == ([], "PENDING")
    drain()
    assert (outcomes(app, result), result.get()) == ([(1, "succeeded")], 3)


def test_a_job_that_succeeds_at_once_writes_no_attempt_and_leaves_its_payload_alone(app, world):
    result = echo.delay("x" * 1000)
    version = world.sql("SELECT ctid, xmin FROM taskqueues.payloads")
    drain()
    assert outcomes(app, result) == [(1, "succeeded")]
    assert world.count("attempts") == 0
    assert world.sql("SELECT ctid, xmin FROM taskqueues.payloads") == version
