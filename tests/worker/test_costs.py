"""What a job pays when its worker is shut down, and when its task leaves in an odd way."""

import os
import signal

import pytest

from tests import project
from tests.project import effect
from tests.support import PATIENCE, until


def cold(worker, world):
    os.kill(worker.pid, signal.SIGQUIT)


def grace_runs_out(worker, world):
    worker.ask_to_stop()
    until(lambda: world.count("live_jobs", "worker_stopping"))
    worker.signal_group(signal.SIGKILL)


@pytest.mark.parametrize(
    ("pool", "ways"),
    [
        ("prefork", [cold, grace_runs_out, cold]),
        ("threads", [grace_runs_out]),
        ("solo", [grace_runs_out]),
    ],
)
@pytest.mark.guarantee("bounded-losses")
def test_a_shutdown_costs_a_job_nothing(app, world, cluster, configure, pool, ways):
    configure(lease_seconds=2, max_lost_deliveries=1)
    cluster.relay()
    result = effect.delay("x", "gate")
    for number, shut_down in enumerate(ways, 1):
        worker = cluster.worker(f"w{number}", "--concurrency=1", f"--pool={pool}")
        until(lambda number=number: len(world.starts()) == number)
        shut_down(worker, world)
        until(lambda worker=worker: not worker.alive)
    world.open("gate")
    cluster.plain_worker()
    assert result.get(PATIENCE) == "x"
    assert world.outcomes(result) == ["interrupted"] * len(ways) + ["succeeded"]


def test_an_exit_fails_once_and_a_requeue_is_free(app, world, cluster, configure):
    configure(max_lost_deliveries=1)
    cluster.standard()
    exits, requeued = project.misbehave.delay("exit"), project.requeues.delay(3)
    assert "SystemExit: 0" in world.reach(exits, "failed").error
    assert "Traceback" in world.job(exits).error
    assert (world.outcomes(exits), world.effects()) == (["failed"], {})
    requeued.get(PATIENCE)
    assert world.outcomes(requeued) == ["requeued"] * 3 + ["succeeded"]
    *_, third, fourth = app.jobs.history(requeued.id)
    assert (fourth.started_at - third.ended_at).total_seconds() >= 0.75
